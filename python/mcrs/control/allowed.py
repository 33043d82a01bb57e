"""The actions that a learned policy may take, in each form that users give them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mcrs.core.arguments import as_list, flags
from mcrs.core.labels import Labels, as_labels, find, places, plain, sample
from mcrs.core.reading import read_table
from mcrs.core.types import Flags
from mcrs.logs.log import Log
from mcrs.logs.matching import check_actions_meet


class Mask(NamedTuple):
    labels: list[Labels]
    allowed: Flags
    """A state or action that the labels leave out is allowed."""


def read_mask(given: Any, log: Log) -> Mask:
    if given is None:
        return Mask([log.states, log.actions], np.ones(log.space.shape, bool))
    if isinstance(given, Mapping):
        return _from_lists(given, log)
    if callable(given):
        return _from_lists({it: given(it) for it, is_live in zip(log.states, log.live, strict=True) if is_live}, log)
    table = read_table("allowed", given, 2)
    states, actions = table.labels_in("allowed", log.space)
    if not (_meet(states, log.states) and _meet(actions, log.actions)):
        raise ValueError(
            f"allowed has the states {sample(states)} and the actions {sample(actions)}, which are not the log's"
        )
    return Mask([states, actions], flags("allowed", table.values))


def _from_lists(lists: Mapping[Any, object], log: Log) -> Mask:
    states = as_labels("the states of allowed", list(lists))
    if lists and not _meet(states, log.states):
        raise ValueError(f"allowed has the states {sample(states)}, but the log's are {sample(log.states)}")
    mask = np.zeros((len(states), len(log.actions)), bool)
    for row, listed in zip(mask, lists.values(), strict=True):
        is_one_action = find(log.actions, plain(listed)) is not None
        actions = as_labels("allowed", list(dict.fromkeys(map(plain, [listed] if is_one_action else as_list(listed)))))
        check_actions_meet(log.actions, actions, "allowed")
        found = places(actions, log.actions)
        row[found[found >= 0]] = True
    return Mask([states, log.actions], mask)


def _meet(labels: Labels, others: Labels) -> bool:
    return any(find(others, it) is not None for it in labels)
