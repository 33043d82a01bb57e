"""q and v for the doubly robust estimators: the user's, or those of a fitted model."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from mcrs.core.arguments import first_true
from mcrs.core.policy_table import PolicyTable
from mcrs.core.space import Space
from mcrs.core.table import Table
from mcrs.core.types import Array, Flags, Floats, Ints
from mcrs.engine.records import Lookup, ValueModel
from mcrs.logs.log import Log
from mcrs.models.ratios import WeightedLog, by_row
from mcrs.models.tabular import TabularModel

NEEDS_TABLE = (
    "markov=True, model, magic, dr and wdr fit a model, which needs the target policy as a table and not as a column. "
    "Choose another estimator, such as wis or wpdis, give dr and wdr q= and v= columns, or give "
    "all its probabilities, with Policy.from_columns"
)


def from_table(q: Floats, target: PolicyTable) -> ValueModel:
    return ValueModel(Lookup("pair", q.ravel()), Lookup("state", (q * target.probabilities).sum(axis=1)))


def from_given_table(q: Table, target: PolicyTable, space: Space) -> ValueModel:
    table = q.under("q", space)
    needed = (target.probabilities > 0) & space.live[:, None]
    if (wrong := needed & _is_unusable(table, q)).any():
        state, action = np.argwhere(wrong)[0]
        raise ValueError(f"{space.place(state, action)}: q is {table[state, action]}, but must be finite")
    return from_table(np.nan_to_num(table, posinf=0, neginf=0), target)


def given_on_log(weighted: WeightedLog, q: Table | str, v: str | None) -> ValueModel:
    """The user's q, and the v that goes with it."""
    log = weighted.log
    if isinstance(q, str):
        return _unbiased(ValueModel(Lookup("row", log.column("q", q)), Lookup("row", log.column("v", v))), weighted)
    if weighted.target_rows is not None:
        table = q.under("q", log.space)
        return _by_row(
            weighted, lambda rows, actions: _finite(table[log.spec.state[rows], actions], q, log, rows, actions)
        )
    if weighted.target is None:
        raise ValueError(
            "v follows from a table q only with the target policy as a table. Give that, or q= and v= columns"
        )
    return _unbiased(from_given_table(q, weighted.target, log.space), weighted)


def cross_fitted(weighted: WeightedLog, models: Sequence[TabularModel], units: Ints) -> ValueModel:
    """The `units` go into the folds in turn, and each gets the model that was fitted without its fold."""
    if weighted.target_rows is not None:
        return _by_row(weighted, partial(_of_folds, weighted.log, models, units))
    log, folds = weighted.log, (units % len(models)).astype(np.uint8)
    if models[0].horizon is None:
        q_tables, v_tables = (np.column_stack(it).ravel() for it in zip(*(it.tables() for it in models), strict=True))
        of_rows = folds.repeat(log.lengths), len(models)
        return _unbiased(ValueModel(Lookup("pair", q_tables, of_rows), Lookup("state", v_tables, of_rows)), weighted)
    q, v = np.empty(log.n_steps), np.empty(log.n_steps)
    for fold, model in enumerate(models):
        episodes = np.flatnonzero(folds == fold)
        for step in range(log.longest):
            episodes = episodes[log.lengths[episodes] > step]
            rows, (by_pair, by_state) = log.offsets[episodes] + step, model.tables(step)
            q[rows], v[rows] = by_pair[log.pairs[rows]], by_state[log.spec.state[rows]]
    return _unbiased(ValueModel(Lookup("row", q), Lookup("row", v)), weighted)


def _by_row(weighted: WeightedLog, q_of: Callable[[Ints, Array], Floats]) -> ValueModel:
    """For a target that goes by row, given q of any rows and actions. A step that it never takes needs none."""
    assert weighted.target_rows is not None
    rows, actions, probabilities = weighted.target_rows.entries
    by_entry, is_taken = np.zeros(len(rows)), probabilities > 0
    by_entry[is_taken] = q_of(rows[is_taken], actions[is_taken])
    v = weighted.target_rows.means(by_entry)
    q, is_logged = v.copy(), is_taken & (actions == weighted.log.spec.action[rows])
    q[rows[is_logged]] = by_entry[is_logged]
    return ValueModel(Lookup("row", q), Lookup("row", v))


def _finite(values: Floats, q: Table, log: Log, rows: Ints, actions: Array) -> Floats:
    if (entry := first_true(_is_unusable(values, q))) is not None:
        place = log.space.place(log.spec.state[rows[entry]], actions[entry])
        raise ValueError(f"{place}: q is {values[entry]}, but must be finite")
    return np.nan_to_num(values)


def _is_unusable(values: Floats, q: Table) -> Flags:
    """One of mcrs's own estimates may have gaps: whatever fills them, the estimate stays unbiased."""
    return np.asarray(np.isinf(values) if q.gamma is not None else ~np.isfinite(values))


def _of_folds(log: Log, models: Sequence[TabularModel], units: Ints, rows: Ints, actions: Array) -> Floats:
    """The values of the log's own policy, which a table can follow. An action that they lack gets its state's mean."""
    found, folds = np.empty(len(rows)), (units % len(models)).repeat(log.lengths)[rows]
    steps = np.zeros(len(rows), int) if models[0].horizon is None else log.step[rows]
    keys = steps * len(models) + folds
    order = np.argsort(keys, kind="stable")
    for chosen in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        table = models[folds[chosen[0]]].q(int(steps[chosen[0]]))
        table = np.column_stack([table, table.mean(axis=1)])
        found[chosen] = table[log.spec.state[rows[chosen]], actions[chosen].clip(max=table.shape[1] - 1)]
    return found


def _unbiased(model: ValueModel, weighted: WeightedLog) -> ValueModel:
    """Where the target defers, its probabilities of the other actions are unknown. Taking v = q leaves no bias."""
    if not weighted.deferred.any():
        return model
    q, v = by_row(model.q, weighted.log), by_row(model.v, weighted.log)
    return ValueModel(Lookup("row", q), Lookup("row", np.where(weighted.deferred[weighted.log.spec.state], q, v)))
