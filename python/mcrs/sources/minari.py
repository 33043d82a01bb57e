"""Reads a Minari dataset."""

import numbers
from typing import Any

import numpy as np

from mcrs.arguments import Codes, number, shown
from mcrs.errors import require
from mcrs.labels import Labels, as_labels, find, plain
from mcrs.sources.episodes import Episodes
from mcrs.sources.gymnasium import space_values
from mcrs.weighting import logged_behavior


def read_minari(dataset: Any, behavior_prob: Any) -> Episodes:
    minari = require("minari", "minari")
    try:
        dataset = minari.load_dataset(dataset) if isinstance(dataset, str) else dataset
    except FileNotFoundError:
        raise ValueError(
            f"there is no local Minari dataset {dataset!r}: fetch it with minari.download_dataset"
        ) from None
    if not isinstance(dataset, minari.MinariDataset):
        raise TypeError(f"expected a Minari dataset or the id of a local one, not {shown(dataset)}")
    states, actions = (
        as_labels("states", space_values(dataset.observation_space)),
        as_labels("actions", space_values(dataset.action_space)),
    )
    episodes = sorted(
        (episode for episode in dataset.iterate_episodes() if len(episode)), key=lambda episode: episode.id
    )
    if not episodes:
        raise ValueError("the dataset has no episodes")

    # An episode has one more observation than it has steps.
    visited = [_codes(episode.observations, states, episode.id) for episode in episodes]
    columns = {
        "episode": np.repeat([episode.id for episode in episodes], list(map(len, episodes))),
        "reward": np.concatenate([episode.rewards for episode in episodes]),
        "terminated": np.concatenate([episode.terminations for episode in episodes]),
    }
    if isinstance(behavior_prob, str):
        columns["behavior_prob"] = np.concatenate([_info(episode, behavior_prob) for episode in episodes])
    elif isinstance(behavior_prob, numbers.Real):
        columns["behavior_prob"] = np.full(len(columns["reward"]), number("behavior_prob", behavior_prob))
    fields = Episodes.from_frame(columns).__getstate__() | {
        "_reading": None,
        "state": np.concatenate([codes[:-1] for codes in visited]),
        "action": np.concatenate([_codes(episode.actions, actions, episode.id) for episode in episodes]),
        "last_state": np.array([codes[-1] for codes in visited]),
        "states": states,
        "actions": actions,
        "_ordered": True,
    }
    if behavior_prob is not None and "behavior_prob" not in columns:
        log, behavior = logged_behavior(Episodes._of(**fields), behavior_prob)
        fields["behavior_prob"] = behavior.probabilities.ravel()[log._pairs]
    return Episodes._of(**fields)


def _by_step(values: Any) -> list[Any]:
    """Minari keeps a tuple or dict of columns, where the space has a tuple or dict for each step."""
    if isinstance(values, (tuple, dict)):
        parts = [values[key] for key in sorted(values)] if isinstance(values, dict) else values
        return list(zip(*map(_by_step, parts), strict=True))
    return list(plain(values))


def _codes(values: Any, labels: Labels, episode: int) -> Codes:
    steps = _by_step(values)
    codes = [find(labels, label) for label in steps]
    if None in codes:
        raise ValueError(
            f"episode {episode} has {shown(steps[codes.index(None)])}, which is not in the dataset's space"
        )
    return np.array(codes, np.int32)


def _info(episode: Any, key: str) -> Any:
    if key not in (episode.infos or {}):
        raise ValueError(
            f"behavior_prob={key!r}, but the infos of episode {episode.id} have only {list(episode.infos or ())}"
        )
    return np.asarray(episode.infos[key])[-len(episode) :]  # the first may be that of `reset`
