"""Policies that come as one recommendation for each row of a log, as a fitted model's predictions do."""

from typing import Any

import numpy as np

from mcrs.labels import find, pandas_labels, plain
from mcrs.origin import origin_of
from mcrs.sources.episodes import Episodes


def with_row_policy(log: Episodes, policy: Any) -> tuple[Episodes, Any]:
    """If `policy` can only be by row: the log with its probabilities as an `extra` column, and that column's name.

    Where the array might be by state, or the rows have been put in another order, matching refuses it later.
    """
    is_array = isinstance(policy, (list, tuple, np.ndarray)) or (
        hasattr(policy, "to_numpy") and hasattr(policy, "__len__")
    )
    if not is_array or getattr(policy, "ndim", 1) == 0:
        return log, policy
    if len(policy) != log.n_steps or log.action is None or origin_of(policy):
        return log, policy
    labels = pandas_labels(policy)
    if labels and np.asarray(policy.index).dtype.kind not in "iu":
        return log, policy
    if log.state is not None and not log._cannot_be_by_state(log.n_steps):
        return log, policy
    array = np.asarray(policy, object if isinstance(policy, (list, tuple)) else None)
    is_in_order = log._reading is None or log._reading.keeps_order
    if not is_in_order or (labels and policy.index.name is not None) or array.ndim > 2:
        return log, policy if not labels or policy.index.name is not None else array
    column = _of_actions(array, log) if array.ndim == 1 else _of_distributions(array, labels[1:], log)
    if column is None:
        return log, array
    name = f"policy {len(log.extra)}, by row"
    return log._with(extra={**log.extra, name: column}), name


def _of_actions(actions: Any, log: Episodes) -> Any:
    """Floats and flags may be probabilities of the logged action, and a label that the log lacks may be a slip."""
    labels = actions.tolist()
    if any(type(label) in (float, bool, list, dict) for label in labels):
        return None
    places = {label: find(log.actions, plain(label)) for label in set(labels)}
    return None if None in places.values() else 1.0 * (np.array([places[it] for it in labels]) == log.action)


def _of_distributions(table: Any, labels: Any, log: Episodes) -> Any:
    if table.dtype.kind not in "biuf":
        return None
    columns = [find(labels[0] if labels else range(table.shape[1]), action) for action in log.actions]
    if None in columns or not ((table >= 0).all() and np.allclose(table.sum(axis=1), 1, rtol=0, atol=1e-5)):
        return None
    return table[np.arange(len(table)), np.array(columns)[log.action]].astype(float)
