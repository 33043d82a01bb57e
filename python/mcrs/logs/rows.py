"""Policies that come as one recommendation for each row of a log, as a fitted model's predictions do."""

from typing import Any

import numpy as np

from mcrs.core.labels import Labels, find, pandas_labels, plain
from mcrs.core.origin import origin_of
from mcrs.core.types import Array, Floats
from mcrs.logs.log import Log


def with_row_policy(log: Log, policy: Any) -> tuple[Log, object]:
    """If `policy` can only be by row: the log with its probabilities as an `extra` column, and that column's name.

    Where the array might be by state, or the rows have been put in another order, matching refuses it later.
    """
    is_series = hasattr(policy, "to_numpy") and hasattr(policy, "__len__")
    if not (is_series or isinstance(policy, (list, tuple, np.ndarray))) or getattr(policy, "ndim", 1) == 0:
        return log, policy
    if len(policy) != log.n_steps or log.action is None or origin_of(policy):
        return log, policy
    labels = pandas_labels(policy)
    has_state_index = labels and np.asarray(policy.index).dtype.kind not in "iu"
    if has_state_index or (log.state is not None and log.space.may_be_by_state(log.n_steps)):
        return log, policy
    array = np.asarray(policy, object if isinstance(policy, (list, tuple)) else None)
    is_in_order = log.reading is None or log.reading.keeps_order
    if not is_in_order or (labels and policy.index.name is not None) or array.ndim > 2:
        return log, policy if not labels or policy.index.name is not None else array
    column = _of_actions(array, log) if array.ndim == 1 else _of_distributions(array, labels[1:], log)
    if column is None:
        return log, array
    name = f"policy {len(log.extra)}, by row"
    return log.changed(extra={**log.extra, name: column}), name


def _of_actions(actions: Array, log: Log) -> Floats | None:
    """Floats and flags may be probabilities of the logged action, and a label that the log lacks may be a slip."""
    labels = actions.tolist()
    if any(type(label) in (float, bool, list, dict) for label in labels):
        return None
    places = {label: find(log.actions, plain(label)) for label in set(labels)}
    return None if None in places.values() else 1.0 * (np.array([places[it] for it in labels]) == log.action)


def _of_distributions(table: Array, labels: list[Labels], log: Log) -> Floats | None:
    if table.dtype.kind not in "biuf":
        return None
    columns = [find(labels[0] if labels else range(table.shape[1]), action) for action in log.actions]
    if None in columns or not ((table >= 0).all() and np.allclose(table.sum(axis=1), 1, rtol=0, atol=1e-5)):
        return None
    return np.asarray(table[np.arange(len(table)), np.array(columns)[log.action]], float)
