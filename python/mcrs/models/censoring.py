"""Staying under observation, as one more action that the target always takes.

After each step that does not end it, an episode may be cut. One that stays gets the ratio 1 / P(staying), and one
that is cut gets 0.
"""

from typing import NamedTuple

import numpy as np

from mcrs.core.arguments import first_true
from mcrs.core.record import Record
from mcrs.core.table import Table
from mcrs.core.types import Codes, Flags, Floats, Ints
from mcrs.logs.horizon import Estimand, Horizon
from mcrs.logs.log import Log
from mcrs.models.support import CONTRADICTION
from mcrs.models.tabular import share

BY_STATE = "state"
LEARNED = "the fitted probability of staying"  # the column that a learner's predictions become
LEAST_STAYING = 1e-9
MISCALIBRATION = 0.05  # of the cuts that a column expects


class Risks(NamedTuple):
    at_risk: Flags
    """The rows after which an episode might have been cut."""
    cut_rows: Ints
    """Those after which it was."""


class Censoring(Record):
    """Which cuts are censoring, and the probability of escaping them."""

    last_step: int | None
    """The length at which a time limit stops episodes, if one does."""
    falls_short: bool
    """Whether that is before the question's end. Nothing makes up for those episodes."""
    hidden_ending: int | None
    """The length at which a cut takes the place of an ending, if there is one."""
    column: str | None
    by_state: Table | None = None
    """The probability of staying: one or the other, once it is fitted."""
    goes_by_next_state: bool = False
    doubt: str = ""

    @staticmethod
    def of(horizon: Horizon, estimand: Estimand) -> Censoring | None:
        """`None` if there is nothing to make up for."""
        falls_short, limit = horizon.falls_short(estimand), horizon.time_limit(estimand)
        if falls_short and not estimand.is_markov:
            raise ValueError(
                f"every episode that goes on is cut after {horizon.longest:,} steps, so none shows what follows, and "
                "censoring cannot make up for it. Ask policy_value for the return within "
                f"time_limit={horizon.longest}, or assume markov=True"
            )
        column = None if (estimand.censoring or BY_STATE).casefold() == BY_STATE else estimand.censoring
        if column is None and horizon.cut_at in (None, limit):
            return None
        hidden_ending = horizon.longest if horizon.hides_endings(estimand) else None
        last_step = horizon.longest if falls_short else limit
        return Censoring(last_step, falls_short, hidden_ending, column)

    def risks(self, log: Log) -> Risks:
        is_cut, last_rows = log.truncated & (log.lengths != self.last_step), log.offsets[1:] - 1
        at_risk = np.ones(log.n_steps, bool)
        at_risk[last_rows] = is_cut | (log.lengths == self.hidden_ending)
        return Risks(at_risk, last_rows[is_cut])

    @property
    def reweighs_models(self) -> bool:
        """A fitted model makes up by itself only for cuts that follow a step, and depend on the state."""
        return self.column is not None or self.hidden_ending is not None

    @property
    def assumption(self) -> str:
        if self.column == LEARNED:
            return "that being cut depends only on a step's features and action, and that the censoring model fits it"
        if self.column is not None:
            return f"that {self.column!r} holds the true probabilities of staying under observation"
        which = "leads to" if self.goes_by_next_state else "is in"
        return f"that being cut depends only on the state that a step {which}"

    def count(self, log: Log) -> Table:
        """What `fitted` needs. It adds up, by label, over the parts of a log.

        For each state: the steps from it that were at risk, and those cut; then the same for the steps into it, with
        a NaN if some went to an unknown state; and last the first of those, with no sampling weights. For a column: the
        cuts seen, those expected, and their variance.
        """
        risks = self.risks(log)
        if self.column is not None:
            staying = self.probabilities(log, risks)
            return Table(np.array([[len(risks.cut_rows), (1 - staying).sum(), staying @ (1 - staying)]]), [range(1)])
        if log.state is None:
            raise ValueError(
                "censoring='state' needs the log's states, and it has none: name their column with "
                "from_frame(state=...), or pass censoring= a column of probabilities"
            )
        weights = risks.at_risk * (1.0 if (by_row := log.step_weights) is None else by_row)
        sums, size, cut_rows = [], len(log.states) + 1, risks.cut_rows
        for states in (log.spec.state, _next_states(log) % size):
            sums += [np.bincount(states, weights, size), np.bincount(states[cut_rows], weights[cut_rows], size)]
        by_state = np.array([*sums, np.bincount(log.spec.state, risks.at_risk, size)], float).T
        if by_state[-1, 2] > 0:
            by_state[0, 2:4] = np.nan
        return Table(by_state[:-1], [log.states])

    def fitted(self, counts: Table) -> Censoring:
        """By the state that a step is from or, where that is known and explains the cuts better, the one it is into."""
        from scipy.special import xlogy

        if self.column is not None:
            return self._checked(*counts.values[0].tolist())
        *sums, steps = counts.values.T
        mean_weight = sums[0].sum() / max(steps.sum(), 1) or 1
        at_risk, cuts = np.array(sums[0::2]) / mean_weight, np.array(sums[1::2]) / mean_weight
        hazards = share(cuts, at_risk).clip(0, 1)
        likelihoods = (xlogy(cuts, hazards) + xlogy((at_risk - cuts) * (hazards < 1), 1 - hazards)).sum(axis=1)
        scores = likelihoods - np.count_nonzero(at_risk, axis=1) / 2  # less what each parameter gains by chance
        is_next = bool(scores[1] > scores[0])
        return self._replace(by_state=Table(1 - hazards[int(is_next)], counts.labels), goes_by_next_state=is_next)

    def _checked(self, cuts: float, expected: float, variance: float) -> Censoring:
        if abs(cuts - expected) <= CONTRADICTION * variance**0.5 + MISCALIBRATION * expected + 1:
            return self
        if self.column == LEARNED:
            return self._replace(
                doubt=f"{cuts:,.0f} episodes were cut, but the censoring model expects {expected:,.0f}"
            )
        return self._replace(
            doubt=f"{cuts:,.0f} episodes were cut, but by column {self.column!r} it should be about {expected:,.0f}: "
            "censoring takes the probability of staying under observation after each step"
        )

    def probabilities(self, log: Log, risks: Risks) -> Floats:
        """Of staying after each row."""
        if self.by_state is not None:
            states = _next_states(log) if self.goes_by_next_state else log.spec.state
            return np.where(risks.at_risk, self.by_state.under("censoring", log.space)[states], 1.0)
        staying = np.where(risks.at_risk, log.column("censoring", self.column), 1.0)
        is_wrong = (staying < LEAST_STAYING) | (staying > 1 + 1e-6)
        is_wrong[risks.cut_rows] = (staying[risks.cut_rows] < 0) | (staying[risks.cut_rows] >= 1)
        if (row := first_true(is_wrong)) is not None:
            raise ValueError(
                f"column {self.column!r} has {staying[row]:g} at {log.where(row)}, after which the episode "
                f"{'was cut' if row in risks.cut_rows else 'went on'}. censoring takes the probability of staying "
                "under observation after each step"
            )
        return staying

    def ratios(self, log: Log, *, counts_limit: bool = True) -> Floats:
        """If it `counts_limit`, the episodes that a time limit stops too soon lose their weight too."""
        risks = self.risks(log)
        ratios: Floats = 1 / self.probabilities(log, risks).clip(LEAST_STAYING, 1)
        ratios[log.offsets[1:][log.truncated] - 1 if counts_limit and self.falls_short else risks.cut_rows] = 0
        return ratios


def _next_states(log: Log) -> Codes:
    """With −1 where it is unknown, and after an ending."""
    return log.next_states(np.where(log.truncated, log.last_state, -1))
