"""A log with the importance ratio of each step. The engine does the dividing."""

from typing import Any, NamedTuple

import numpy as np

from mcrs import _native
from mcrs.core.arguments import first_true
from mcrs.core.policy_table import PolicyTable
from mcrs.core.types import Flags, Floats
from mcrs.engine.records import Lookup, Ratios, StepColumn
from mcrs.logs.log import Log
from mcrs.logs.matching import deferring, logged_behavior, require_known, widened


class WeightedLog(NamedTuple):
    """A log, with the ratios for one target policy."""

    log: Log
    ratios: Ratios
    target: PolicyTable | None
    """`None` where there is no table: the target is a column, or the policy that made the log."""
    behavior: PolicyTable | None
    deferred: Flags
    """The states that a learned target never saw, in which it acts like the log's own policy."""
    undefined: Flags
    """The states for which the target has no rule, as it never goes there."""
    column: str | None = None
    """The target's, if it is one."""

    def step_ratios(self, **changes: Any) -> Floats:
        """With any `changes` to the fields of `ratios`."""
        return _native.step_ratios(self.log.spec, self.ratios._replace(**changes))


def weigh(log: Log, policy: object, behavior: object, clip: float | None) -> WeightedLog:
    nowhere = np.zeros(len(log.states), bool)
    if policy is None:
        return WeightedLog(log, Ratios(1.0), None, None, nowhere, nowhere)
    target = actor = None
    if not isinstance(policy, str):
        log, target = widened(log, policy)
    if behavior is not None:
        log, actor = logged_behavior(log, behavior)
    denominator = behavior_column(log, actor)
    if target is None:
        ratios = Ratios(Lookup("row", _probability_column(log, policy)), denominator, clip or np.inf)
        return WeightedLog(log, ratios, None, actor, nowhere, nowhere, str(policy))

    target, deferred = deferring(target.under(log.states, log.actions), log, actor)
    numerator = Lookup("pair", target.probabilities.ravel())
    if deferred.any() and actor is None:
        numerator = Lookup("row", np.where(deferred[log.spec.state], denominator.values, by_row(numerator, log)))
    ratios = Ratios(numerator, denominator, clip or np.inf)
    weighted = WeightedLog(log, ratios, target, actor, deferred, log.live & ~target.defined)
    if weighted.undefined.any():
        zeros_before = np.concatenate([[0], (weighted.step_ratios() == 0).cumsum()[:-1]])
        require_known(log, target, "policy", zeros_before == np.repeat(zeros_before[log.offsets[:-1]], log.lengths))
    return weighted


def table_ratios(target: PolicyTable, behavior: PolicyTable, clip: float | None) -> Ratios:
    ratios = _native.pair_ratios(target.probabilities.ravel(), behavior.probabilities.ravel(), clip or np.inf)
    return Ratios(Lookup("pair", ratios))


def behavior_column(log: Log, behavior: PolicyTable | None) -> Lookup:
    return Lookup("row", log.probabilities()) if behavior is None else Lookup("pair", behavior.probabilities.ravel())


def by_row(column: StepColumn | None, log: Log) -> Floats:
    if not isinstance(column, Lookup):
        return np.full(log.n_steps, 1.0 if column is None else column)
    return column.values if column.by == "row" else column.values[log.pairs if column.by == "pair" else log.spec.state]


def _probability_column(log: Log, name: object) -> Floats:
    column = log.column("policy", name)
    if name not in log.probability_columns and (row := first_true((column < 0) | (column > 1 + 1e-6))) is not None:
        raise ValueError(
            f"column {name!r} has {column[row]} at {log.where(row)}, but the target's probabilities must be from 0 to 1"
        )
    log.probability_columns.setdefault(str(name), None)
    return column
