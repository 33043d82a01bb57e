"""Bounds on a policy's value under hidden confounding."""

import math
from dataclasses import dataclass

import numpy as np

from mcrs.core.types import Axes, Floats
from mcrs.display.estimates import plot_sensitivity
from mcrs.display.result import Column, Result, Rows, text
from mcrs.results.estimate import Estimate, Interval, scope_of, verdict_notes

STRONGEST = 64


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Result):
    """What a policy could be worth if something unrecorded swayed the logged actions, as `sensitivity` gives.

    Attributes
    ----------
    strengths : ndarray
        The factors Λ by which that may have changed the odds of each action, in the order given.
    low : ndarray
        By strength, an estimate of the least that the value can be.
    high : ndarray
        The same for the most.
    confidence_interval : Interval or None
        Of arrays by strength: those bounds with their sampling error. `None` with `interval=None`.
    breaking_point : float
        The least strength at which the policy may be no better than the log's own, with sampling error allowed for.
        It is 1 if the log shows no gain to begin with, and infinite if the gain stands at 64.
    behavior_value : float
        The log's mean return, which no confounding changes.
    estimate : Estimate
        The ordinary one, at strength 1.
    assumptions : tuple of str
        What no data could check.
    """

    strengths: Floats
    low: Floats
    high: Floats
    confidence_interval: Interval | None
    breaking_point: float
    behavior_value: float
    estimate: Estimate
    assumptions: tuple[str, ...]

    @property
    def reliable(self) -> bool:
        """Whether the ordinary estimate is, which the bounds start from."""
        return self.estimate.reliable

    @property
    def reasons(self) -> tuple[str, ...]:
        """Why it is not."""
        return self.estimate.reasons

    @property
    def verdict(self) -> str:
        """The breaking point, in words."""
        if self.breaking_point == 1:
            return "Even with no hidden confounding, this log does not show the policy to be better than its own."
        if math.isinf(self.breaking_point):
            return f"The gain stands even if something unrecorded changed the odds of each action {STRONGEST}-fold."
        return (
            "The gain over the log's own policy stands unless something unrecorded changed the odds of the actions by "
            f"a factor of {self.breaking_point:.3g} or more."
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the bounds and their interval against the strength, with the log's own value and the breaking point.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw, by default in a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        table = self._table_columns(lambda _: np.argsort(self.strengths))
        return plot_sensitivity(table, self.behavior_value, self.breaking_point, ax)

    def _heading(self) -> str:
        return f"Bounds on the policy's value under hidden confounding{scope_of(self.estimate)}"

    def _table_columns(self, rows: Rows) -> dict[str, Column]:
        low, high = self.confidence_interval or np.full((2, len(self.strengths)), np.nan)
        columns = {
            "strength": self.strengths,
            "low": self.low,
            "high": self.high,
            "interval_low": low,
            "interval_high": high,
        }
        return {name: column[rows(len(column))] for name, column in columns.items()}

    def _notes(self) -> list[str]:
        earned = f"The policy that made the log earned {text(self.behavior_value)}."
        return [earned, self.verdict, *verdict_notes(self.assumptions, self.reasons)]
