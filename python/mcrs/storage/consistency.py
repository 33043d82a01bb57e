"""Checks what a file claims, before the engine relies on it. Models and policies check themselves when built."""

import numpy as np
from numpy.typing import DTypeLike

from mcrs import _native
from mcrs.control.result import Control
from mcrs.core.arguments import MAX_EPISODES, MAX_SIZE, number, step_limit, table_size, whole
from mcrs.core.labels import Names
from mcrs.core.types import Array
from mcrs.logs.log import Log
from mcrs.policy import Policy
from mcrs.results.sums import TableSums


def checked_sums(sums: TableSums) -> TableSums:
    moments, shape = sums.moments, sums.space.shape[: len(sums.moments.shape)]
    _array("moments", moments.sums, np.float64, (*shape, _native.MOMENT_WIDTHS[moments.kind]))
    _expect((moments.kind == "return") == (not shape), "moments")
    if sums.exact is not None:
        _array("exact", sums.exact, np.bool_, shape)
    return sums


def _expect(holds: object, name: str) -> None:
    if not holds:
        raise ValueError(f"its {name} do not fit the rest")


def _array(
    name: str, array: Array, dtype: DTypeLike, shape: tuple[int, ...], low: float | None = None, high: float = np.inf
) -> None:
    _expect(isinstance(array, np.ndarray) and array.dtype == dtype and array.shape == shape, name)
    _expect(low is None or low <= array.min() <= array.max() <= high, name)


def checked_log(log: Log) -> Log:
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
        _array("probabilities", log.behavior_prob, np.float64, steps, _native.MIN_PROBABILITY, 1 + 1e-6)
    if log.allowed is not None:
        _array("masks", log.allowed, np.bool_, (len(log.states), len(log.actions)))
    step_limit("time_limit", log.time_limit)
    return log


def checked_control(control: Control) -> Control:
    state, spec, shape = control.checkpoint.state, control.checkpoint.spec, control.policy.probabilities.shape
    table_size(*shape)
    _array("values", state.q, np.float64, shape, -np.inf)
    _array("weights", state.weights, np.float64, (*shape, 2), -1e300, 1e300)
    _array("history", state.history, np.float64, (_native.HISTORY_POINTS, len(_native.HISTORY_FIELDS)))
    _expect(
        all(1 <= it <= 1000 * MAX_EPISODES for it in (control.episodes, control.steps, state.counts.chunks)), "counts"
    )
    allowed = np.isfinite(state.q)
    _array("actions", state.greedy, np.uint32, shape[:1], 0, shape[1] - 1)
    _expect((allowed[np.arange(shape[0]), state.greedy] | ~allowed.any(axis=1)).all(), "actions")
    if (start := spec.start) is not None:
        _expect(np.ravel(allowed if start.by_pair else allowed.any(axis=1))[start.cells].all(), "starts")
    if not isinstance(control.checkpoint.behavior, Policy | None):
        number("epsilon", control.checkpoint.behavior, 0, 1)
    _expect(spec.behavior is None or spec.behavior.space.shape == shape, "policies")
    number("gamma", spec.gamma, 0, 1)
    number("recency", spec.recency, 0, 12)
    number("epsilon", spec.epsilon or 0, 0, 1)
    step_limit("max_steps", spec.max_steps)
    whole("batch", 1 if spec.batch is None else spec.batch)
    whole("seed", spec.seed, 0, 2**64 - 1)
    return control
