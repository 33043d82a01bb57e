"""Reads a Minari dataset."""

import numbers
from collections.abc import Hashable
from typing import Any

import numpy as np

from mcrs.core.arguments import number, shown
from mcrs.core.errors import require
from mcrs.core.gymnasium_spaces import space_values
from mcrs.core.labels import Labels, as_labels, find, plain
from mcrs.core.types import DEFAULT, Array, Codes
from mcrs.logs.frames import read_episodes
from mcrs.logs.log import Log
from mcrs.logs.matching import logged_behavior
from mcrs.logs.roles import ROLES, Keywords


def read_minari(source: object, behavior_prob: object) -> Log:
    minari = require("minari", "minari")
    try:
        dataset = minari.load_dataset(source) if isinstance(source, str) else source
    except FileNotFoundError:
        message = f"there is no local Minari dataset {source!r}: fetch it with minari.download_dataset"
        raise ValueError(message) from None
    if not isinstance(dataset, minari.MinariDataset):
        raise TypeError(f"expected a Minari dataset or the id of a local one, not {shown(dataset)}")
    states = as_labels("states", space_values(dataset.observation_space))
    actions = as_labels("actions", space_values(dataset.action_space))
    episodes = sorted(filter(len, dataset.iterate_episodes()), key=lambda episode: episode.id)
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
    state, last_state = np.concatenate([codes[:-1] for codes in visited]), np.array([codes[-1] for codes in visited])
    log = read_episodes(columns, Keywords(dict.fromkeys(ROLES, DEFAULT)))._replace(reading=None, is_ordered=True)
    action = np.concatenate([_codes(episode.actions, actions, episode.id) for episode in episodes])
    log = log._replace(states=states, actions=actions, state=state, action=action, last_state=last_state)
    if behavior_prob is None or "behavior_prob" in columns:
        return log
    wider, behavior = logged_behavior(log, behavior_prob)
    return log._replace(behavior_prob=behavior.probabilities.ravel()[wider.pairs])


def _by_step(values: object) -> list[Hashable]:
    """Minari keeps a tuple or dict of columns, where the space has a tuple or dict for each step."""
    if isinstance(values, (tuple, dict)):
        parts = [values[key] for key in sorted(values)] if isinstance(values, dict) else values
        return list(zip(*map(_by_step, parts), strict=True))
    return list(plain(values))


def _codes(values: object, labels: Labels, episode: int) -> Codes:
    steps = _by_step(values)
    codes = [find(labels, label) for label in steps]
    if None in codes:
        unknown = steps[codes.index(None)]
        raise ValueError(f"episode {episode} has {shown(unknown)}, which is not in the dataset's space")
    return np.array(codes, np.int32)


def _info(episode: Any, key: str) -> Array:
    if key not in (known := list(episode.infos or ())):
        raise ValueError(f"behavior_prob={key!r}, but the infos of episode {episode.id} have only {known}")
    return np.asarray(episode.infos[key])[-len(episode) :]  # the first may be that of `reset`
