"""Several policies and estimators side by side."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from mcrs.core.types import Axes
from mcrs.display.estimates import plot_comparison
from mcrs.display.result import Column, Result, Rows, rounded, text
from mcrs.results.estimate import Estimate, convergence_note, estimate_columns, scope_of, verdict_notes


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """Several policies and estimators side by side, as `compare` gives.

    `c["name", "wis"]` is an `Estimate`.

    Attributes
    ----------
    estimates : dict
        The `Estimate` for each `(name, estimator)`.
    improvement : dict
        By name, an `Estimate` of the policy's "wis" value minus the log's mean return. The intervals hold for all
        the policies together. It is empty on an environment without `behavior`.
    behavior_value : float or None
        The log's mean return, or `None` on an environment without `behavior`.
    converged : bool or None
        Whether the `tolerance` was met, if there was one. Without `behavior` it is `None`, and each estimate has
        its own.
    """

    estimates: dict[tuple[Any, str], Estimate]
    improvement: dict[Any, Estimate]
    behavior_value: float | None
    converged: bool | None = None

    def __getitem__(self, key: tuple[Hashable, str]) -> Estimate:
        if key not in self.estimates:
            raise KeyError(f"{key!r} is not among the (policy, estimator) pairs {list(self.estimates)}")
        return self.estimates[key]

    __iter__ = None

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the estimates and their intervals. Hollow markers are not reliable.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw, by default in a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return plot_comparison(self._table_columns(), self.behavior_value, ax)

    def _heading(self) -> str:
        return f"Policy values{scope_of(next(iter(self.estimates.values())))}"

    def _table_columns(self, rows: Rows | None = None) -> dict[str, Column]:
        policy, estimator = map(list, zip(*self.estimates, strict=True))
        return {"policy": policy, "estimator": estimator, **estimate_columns(list(self.estimates.values()))}

    def _notes(self) -> list[str]:
        notes = ["Without behavior=, there is no improvement on it."]
        if self.behavior_value is not None:
            notes = [f"The policy that made the log earned {text(self.behavior_value)}."]
        notes += [f"{name}: improvement {_judged(gain)}" for name, gain in self.improvement.items()]
        assumptions = dict.fromkeys(assumption for it in self.estimates.values() for assumption in it.assumptions)
        common = [it for it in assumptions if all(it in estimate.assumptions for estimate in self.estimates.values())]
        notes += verdict_notes(common, ())
        notes += [f"Some estimates assume {assumption}." for assumption in assumptions if assumption not in common]
        if not all(it.reliable for it in self.estimates.values()):
            notes.append("Each estimate's `reasons` says why it is not reliable.")
        return notes + convergence_note(self.converged)


def _judged(gain: Estimate) -> str:
    value = rounded(gain.value, gain.standard_error)
    if gain.confidence_interval is None:
        return value
    low, high = gain.confidence_interval
    verdict = "this log cannot tell"
    if gain.doubts:
        verdict = f"the interval may not hold, as {gain.doubts[0]}"
    elif low > 0 or high < 0:
        verdict = "better" if low > 0 else "worse"
    return f"{value} ({rounded(low, gain.standard_error)} to {rounded(high, gain.standard_error)}): {verdict}."
