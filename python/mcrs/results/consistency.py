"""Checks what a file claims, before the engine relies on it. Models and policies check themselves when built."""

from typing import Any, TypeVar

import numpy as np

from mcrs import _native
from mcrs.arguments import MAX_EPISODES, MAX_SIZE, number, step_limit, table_size, whole
from mcrs.control.result import Control
from mcrs.labels import Names
from mcrs.policy import Policy
from mcrs.results.values import Values
from mcrs.sources.episodes import Episodes
from mcrs.weighting import MIN_PROBABILITY

T = TypeVar("T")


def check(obj: T) -> T:
    if isinstance(obj, Episodes):
        _check_episodes(obj)
    elif isinstance(obj, Values):
        shape = (len(obj.states), len(obj.actions))[: obj._moments.ndim - 1]
        _array("moments", obj._moments, np.float64, (*shape, obj._moments.shape[-1]))
        _expect(obj._moments.shape[-1] in ((4, 6, 9, 12, 24) if shape else (8,)), "moments")
        if obj._exact is not None:
            _array("exact", obj._exact, np.bool_, shape)
    elif isinstance(obj, Control):
        _check_control(obj)
    return obj


def _expect(holds: Any, name: str) -> None:
    if not holds:
        raise ValueError(f"its {name} do not fit the rest")


def _array(
    name: str, array: Any, dtype: Any, shape: tuple[int, ...], low: float | None = None, high: float = np.inf
) -> None:
    _expect(isinstance(array, np.ndarray) and array.dtype == dtype and array.shape == shape, name)
    _expect(low is None or low <= array.min() <= array.max() <= high, name)


def _check_episodes(log: Episodes) -> None:
    _expect(
        all(isinstance(labels, (range, Names)) and 0 < len(labels) <= MAX_SIZE for labels in (log.states, log.actions)),
        "labels",
    )
    episodes, steps, largest = (len(log),), (log.n_steps,), float(np.finfo(float).max)
    _array("offsets", log.offsets, np.int64, (len(log) + 1,), 0, log.n_steps)
    _expect(log.offsets[0] == 0 and log.offsets[-1] == log.n_steps and log.lengths.min() > 0, "offsets")
    _array("flags", log.truncated, np.bool_, episodes)
    _array("ids", log.ids, log.ids.dtype, episodes)
    _array("last states", log.last_state, np.int32, episodes, -1, len(log.states) - 1)
    for name, column in (("rewards", log.reward), *log.extra.items()):
        _array(name, column, np.float64, steps, -largest, largest)
    for name, codes, labels in (("states", log.state, log.states), ("actions", log.action, log.actions)):
        if codes is not None:
            _array(name, codes, np.int32, steps, 0, len(labels) - 1)
    if log.behavior_prob is not None:
        _array("probabilities", log.behavior_prob, np.float64, steps, MIN_PROBABILITY, 1 + 1e-6)
    if log.allowed is not None:
        _array("masks", log.allowed, np.bool_, (len(log.states), len(log.actions)))
    step_limit("time_limit", log.time_limit)


def _check_control(control: Control) -> None:
    memory, settings, shape = control._memory, control._settings, control.policy.probabilities.shape
    table_size(*shape)
    _array("values", memory.q, np.float64, shape, -np.inf)
    _array("weights", memory.weights, np.float64, (*shape, 2), -1e300, 1e300)
    _array("history", memory.history, np.float64, (_native.HISTORY_POINTS, 5))
    _array("counts", memory.counts, np.uint64, (3,), 1, 1000 * MAX_EPISODES)
    allowed = np.isfinite(memory.q)
    _array("actions", memory.greedy, np.uint32, shape[:1], 0, shape[1] - 1)
    _expect((allowed[np.arange(shape[0]), memory.greedy] | ~allowed.any(axis=1)).all(), "actions")
    if (start := settings.start) is not None:
        _expect(np.ravel(allowed if start.by_pair else allowed.any(axis=1))[start.cells].all(), "starts")
    if not isinstance(control._behavior, Policy | None):
        number("epsilon", control._behavior, 0, 1)
    _expect(
        settings.behavior is None
        or (isinstance(settings.behavior, Policy) and settings.behavior.probabilities.shape == shape),
        "policies",
    )
    (
        number("gamma", settings.gamma, 0, 1),
        number("recency", settings.recency, 0, 12),
        number("epsilon", settings.epsilon or 0, 0, 1),
    )
    (
        step_limit("max_steps", settings.max_steps),
        whole("batch", 1 if settings.batch is None else settings.batch),
        whole("seed", settings.seed, 0, 2**64 - 1),
    )
