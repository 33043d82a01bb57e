"""q and v for the doubly robust estimators: the user's, or those of a fitted model."""

from collections.abc import Sequence

import numpy as np

from mcrs.core.policy_table import PolicyTable
from mcrs.core.space import Space
from mcrs.core.table import Table
from mcrs.core.types import Floats, Ints
from mcrs.engine.records import Lookup, ValueModel
from mcrs.models.ratios import WeightedLog, by_row
from mcrs.models.tabular import TabularModel

NEEDS_TABLE = (
    "markov=True, model, magic, dr and wdr fit a model, which needs the target policy as a table and not as a column. "
    "Choose another estimator, such as wis or wpdis, or give dr and wdr q= and v= columns"
)


def from_table(q: Floats, target: PolicyTable) -> ValueModel:
    return ValueModel(Lookup("pair", q.ravel()), Lookup("state", (q * target.probabilities).sum(axis=1)))


def from_given_table(q: Table, target: PolicyTable, space: Space) -> ValueModel:
    table = q.under("q", space)
    # One of mcrs's own estimates may have gaps: whatever fills them, the estimate stays unbiased.
    needed = (target.probabilities > 0) & space.live[:, None]
    if (wrong := needed & (np.isinf(table) if q.gamma is not None else ~np.isfinite(table))).any():
        state, action = np.argwhere(wrong)[0]
        raise ValueError(f"{space.place(state, action)}: q is {table[state, action]}, but must be finite")
    return from_table(np.nan_to_num(table, posinf=0, neginf=0), target)


def given_on_log(weighted: WeightedLog, q: Table | str, v: str | None) -> ValueModel:
    """The user's q, and the v that goes with it."""
    log = weighted.log
    if isinstance(q, str):
        return _unbiased(ValueModel(Lookup("row", log.column("q", q)), Lookup("row", log.column("v", v))), weighted)
    if weighted.target is None:
        raise ValueError(
            "v follows from a table q only with the target policy as a table. Give that, or q= and v= columns"
        )
    return _unbiased(from_given_table(q, weighted.target, log.space), weighted)


def cross_fitted(weighted: WeightedLog, models: Sequence[TabularModel], units: Ints) -> ValueModel:
    """The `units` go into the folds in turn, and each gets the model that was fitted without its fold."""
    q, v = np.empty(weighted.log.n_steps), np.empty(weighted.log.n_steps)
    for fold, model in enumerate(models):
        model.fill(weighted.log, units % len(models) == fold, q, v)
    return _unbiased(ValueModel(Lookup("row", q), Lookup("row", v)), weighted)


def _unbiased(model: ValueModel, weighted: WeightedLog) -> ValueModel:
    """Where the target defers, its probabilities of the other actions are unknown. Taking v = q leaves no bias."""
    if not weighted.deferred.any():
        return model
    q, v = by_row(model.q, weighted.log), by_row(model.v, weighted.log)
    return ValueModel(Lookup("row", q), Lookup("row", np.where(weighted.deferred[weighted.log.spec.state], q, v)))
