"""A log with the importance ratio of each step. The engine does the dividing."""

from typing import Any, NamedTuple

import numpy as np

from mcrs import _native
from mcrs.core.labels import as_labels
from mcrs.core.policy_table import PolicyTable
from mcrs.core.types import Flags, Floats
from mcrs.engine.records import Lookup, Ratios, StepColumn
from mcrs.logs.log import Log
from mcrs.logs.matching import deferring, logged_behavior, require_known, widened
from mcrs.logs.row_policies import Distributions, RowRule, check_behavior, distributions_of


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
    target_rows: Distributions | None = None
    behavior_rows: Distributions | None = None
    """Under the log's actions, for a policy that goes by row."""
    rule: RowRule | None = None
    """The behaviour policy's. The `log` then has its probabilities."""

    @property
    def is_estimated(self) -> bool:
        """Whether the behaviour probabilities that the ratios have are."""
        if self.ratios.behavior is None:
            return False
        return self.log.is_estimated if self.behavior is None else self.behavior.origin.is_estimated

    @property
    def is_fitted(self) -> bool:
        """Whether they are a model's predictions for each row."""
        return self.is_estimated and self.behavior is None

    def step_ratios(self, **changes: Any) -> Floats:
        """With any `changes` to the fields of `ratios`."""
        return _native.step_ratios(self.log.spec, self.ratios._replace(**changes))

    def target_distributions(self) -> Distributions | None:
        """`None` if only its probabilities of the logged actions are known."""
        if self.target is None:
            return self.target_rows or _of_two_actions(self.log, by_row(self.ratios.target, self.log))
        found = Distributions.of_table(self.target, self.log)
        if self.behavior_rows is None or not self.deferred.any():
            return found
        defers = self.deferred[self.log.spec.state]
        return Distributions.blend([found, self.behavior_rows], np.array([~defers, defers], float))


def weigh(log: Log, policy: object, behavior: object, clip: float | None) -> WeightedLog:
    nowhere = np.zeros(len(log.states), bool)
    if policy is None:
        return WeightedLog(log, Ratios(1.0), None, None, nowhere, nowhere)
    target = target_rows = None
    if isinstance(policy, RowRule):
        target_rows = distributions_of(policy, log, "policy")
        log = log.in_one_state().with_actions(target_rows.actions)
    elif not isinstance(policy, str):
        log, target = widened(log, policy)
    weighted = with_behavior(log, behavior, clip or np.inf)
    log, ratios = weighted.log, weighted.ratios
    if target_rows is not None:
        target_rows = target_rows.under(log.actions)
        ratios = ratios._replace(target=Lookup("row", target_rows.of_logged(log)))
        return weighted._replace(ratios=ratios, target_rows=target_rows)
    if target is None:
        ratios = ratios._replace(target=Lookup("row", _probability_column(log, policy)))
        return weighted._replace(ratios=ratios, column=str(policy))

    target, deferred = deferring(target.under(log.states, log.actions), log, weighted.behavior)
    numerator = Lookup("pair", target.probabilities.ravel())
    if deferred.any() and weighted.behavior is None:
        numerator = Lookup("row", np.where(deferred[log.spec.state], log.probabilities(), by_row(numerator, log)))
    ratios, undefined = ratios._replace(target=numerator), log.live & ~target.defined
    weighted = weighted._replace(ratios=ratios, target=target, deferred=deferred, undefined=undefined)
    if undefined.any():
        zeros_before = np.concatenate([[0], (weighted.step_ratios() == 0).cumsum()[:-1]])
        require_known(log, target, "policy", zeros_before == np.repeat(zeros_before[log.offsets[:-1]], log.lengths))
    return weighted


def with_behavior(log: Log, behavior: object, clip: float) -> WeightedLog:
    """So far with no target."""
    table = rule = rows = None
    if isinstance(behavior, RowRule):
        rule, rows = behavior, distributions_of(behavior, log, "behavior").under(log.actions)
        check_behavior(log, logged := rows.of_logged(log), rule, must_agree=rule.agrees_with_log)
        log = log.in_one_state().with_probabilities(logged, rule.origin.is_estimated)
    elif behavior is not None:
        log, table = logged_behavior(log, behavior)
    elif log.is_estimated:
        rows = _of_two_actions(log := log.in_one_state(), log.probabilities())
    ratios, nowhere = Ratios(1.0, behavior_column(log, table), clip), np.zeros(len(log.states), bool)
    return WeightedLog(log, ratios, None, table, nowhere, nowhere, behavior_rows=rows, rule=rule)


def _of_two_actions(log: Log, of_logged: Floats) -> Distributions | None:
    """If there are only two, the one that was not taken has the rest."""
    if log.action is None or np.count_nonzero(log.offered) != 2:
        return None
    is_logged = log.action[:, None] == (offered := np.flatnonzero(log.offered))
    table = np.where(is_logged, of_logged[:, None], (1 - of_logged[:, None]).clip(0))
    return Distributions.of(as_labels("actions", [log.actions[it] for it in offered]), table).under(log.actions)


def table_ratios(target: PolicyTable, behavior: PolicyTable, clip: float | None) -> Ratios:
    ratios = _native.pair_ratios(target.probabilities.ravel(), behavior.probabilities.ravel(), clip or np.inf)
    return Ratios(Lookup("pair", ratios))


def behavior_column(log: Log, behavior: PolicyTable | None) -> Lookup:
    return Lookup("row", log.probabilities()) if behavior is None else Lookup("pair", behavior.probabilities.ravel())


def by_row(column: StepColumn | None, log: Log) -> Floats:
    if not isinstance(column, Lookup):
        return np.full(log.n_steps, 1.0 if column is None else column)
    if column.by == "row":
        return column.values
    cells = log.pairs if column.by == "pair" else log.spec.state
    if column.folds is None:
        return column.values[cells]
    folds, count = column.folds
    return column.values.reshape(-1, count)[cells, folds]


def _probability_column(log: Log, name: object) -> Floats:
    column = log.column("policy", name)
    if name not in log.probability_columns and _native.outside(column, 0, 1 + 1e-6):
        row = int(np.argmax((column < 0) | (column > 1 + 1e-6)))
        raise ValueError(
            f"column {name!r} has {column[row]} at {log.where(row)}, but the target's probabilities must be from 0 to 1"
        )
    log.probability_columns.setdefault(str(name), None)
    return column
