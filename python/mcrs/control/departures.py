"""What `improve` gives: a policy, and where it departs from the log's."""

from dataclasses import dataclass

import numpy as np

from mcrs.core.types import Axes, Floats, Ints
from mcrs.display.estimates import plot_departures
from mcrs.display.result import Column, Result, Rows, pick
from mcrs.policy import Policy
from mcrs.results.verdict import MARKOV, percent

LISTED = 0.05  # of a state's probability, moved
PLOTTED = 20


@dataclass(frozen=True, eq=False, repr=False)
class Improvement(Result):
    """A policy that `control.improve` has learned, with where it departs from the log's own and on what evidence.

    It prints, and `to_frame()` has, a row for each state in which at least 5% of the probability has moved, with those
    that change the most steps first. `action` is the one that gains most there, and `instead_of` the one that loses
    most. The arrays have a row for each of the log's states, which come first in `policy.states`.

    Attributes
    ----------
    policy : Policy
        In a state that the log lacks, it acts like `behavior`, if that was a table; or else like the policy of the
        log that it is judged on; or else takes the actions as often as this log did.
    logged : ndarray
        The (S, A) probabilities of the policy that made the log, as far as they are known.
    count : ndarray of int
        The steps of each pair.
    advantage : ndarray
        By how much each action beats the logged policy's choice in the fitted model, with the new policy followed
        afterwards. It is NaN for a pair that the log lacks. The actions were chosen for looking good, so theirs are
        too high: only held-out episodes can judge the policy.
    standard_error : ndarray
        Of each advantage, as if the steps were independent.
    """

    policy: Policy
    logged: Floats
    count: Ints
    advantage: Floats
    standard_error: Floats

    @property
    def share_changed(self) -> float:
        """The share of the log's steps at which the policy would have acted otherwise."""
        return float(np.average(self._changes.clip(0).sum(axis=1), weights=self.count.sum(axis=1)))

    @property
    def _changes(self) -> Floats:
        return np.asarray(self.policy.table.probabilities[: len(self.logged)] - self.logged)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the departures that change the most steps: the advantage of each, with two standard errors.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw, by default in a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return plot_departures(self._table_columns(lambda _: slice(PLOTTED)), ax)

    def _heading(self) -> str:
        return (
            f"A policy that departs from the log's at {percent(self.share_changed)} of its {self.count.sum():,} steps"
        )

    def _table_columns(self, rows: Rows) -> dict[str, Column]:
        changes, visits = self._changes, self.count.sum(axis=1)
        moved = changes.clip(0).sum(axis=1)
        states = np.flatnonzero((moved >= LISTED) & (visits > 0))
        states = states[np.argsort(-(moved * visits)[states], kind="stable")][rows(len(states))]
        gains, loses = changes[states].argmax(axis=1), changes[states].argmin(axis=1)
        return {
            "state": pick(self.policy.states, states),
            "visits": visits[states],
            "action": pick(self.policy.actions, gains),
            "instead_of": pick(self.policy.actions, loses),
            "logged_probability": self.logged[states, gains].round(3),
            "probability": self.policy.table.probabilities[states, gains].round(3),
            "count": self.count[states, gains],
            "advantage": self.advantage[states, gains],
            "standard_error": self.standard_error[states, gains],
        }

    def _notes(self) -> list[str]:
        return [
            f"Assumes {MARKOV}, and that nothing unrecorded swayed the logged actions. Judge the policy with compare, "
            "on episodes that it was not learned from."
        ]
