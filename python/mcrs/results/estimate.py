"""One number, with its error bar and a verdict."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mcrs.arguments import Floats
from mcrs.results.display import Column, Result, text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from mcrs.results.values import Values


class Interval(NamedTuple):
    low: Any
    high: Any


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """What an estimate rests on. The weights are those of whole episodes, unclipped; on-policy they are all 1."""

    effective_sample_size: float
    """(ΣW)² / ΣW²."""
    mean_weight: float = 1.0
    """Near 1 if the log covers the target policy and its probabilities are right."""
    mean_weight_standard_error: float = 0.0
    pareto_k: float = -np.inf
    """The shape of the weights' tail. From 0.7 on, their mean cannot be trusted."""
    variance_support: float = np.nan
    """About how many episodes make up the variance."""
    effective_sample_size_by_step: Floats = field(default_factory=lambda: np.empty(0))
    influential_episodes: dict[Any, float] = field(default_factory=dict)
    """The ids of the episodes that move the estimate most, each with the amount that it adds."""
    largest_weights: Floats = field(default_factory=lambda: np.empty(0))
    """The shares of the total weight that the heaviest episodes have, in falling order."""
    unseen_mass: float = np.nan
    """In the fitted model, the probability of meeting a pair that the log never shows."""
    trapped_mass: float = np.nan
    """In the fitted model, the probability of never ending."""


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Result):
    """`reliable` says whether `value` and `standard_error` can be taken at face value, and `reasons` why not.

    Where there is no spread to judge by, the standard error is NaN.
    """

    value: float
    standard_error: float
    confidence_interval: Interval | None
    episodes: int
    diagnostics: Diagnostics
    reasons: tuple[str, ...]
    confidence_level: float
    description: str
    """What was estimated, and how."""
    time_limit: int | None = None
    assumptions: tuple[str, ...] = ()
    converged: bool | None = None
    """Whether the `tolerance` was met, if there was one."""
    _pool: Values | None = None
    doubts: tuple[str, ...] = ()
    """Those of the `reasons` that undermine the interval too. Without any, it holds even if this is not reliable."""

    @property
    def reliable(self) -> bool:
        return not self.reasons

    def __float__(self) -> float:
        return self.value

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else str(self)

    def merge(self, other: Estimate) -> Estimate:
        """Pools two on-policy simulations of one policy's value."""
        if not isinstance(other, Estimate) or self._pool is None or other._pool is None:
            raise ValueError(
                "only on-policy simulations with the t interval can be merged. For logs, pass a list of them "
                "as the source"
            )
        return self._pool.merge(other._pool)._only_entry()

    def plot(self, ax: Axes | None = None, *, kind: str = "steps") -> Axes:
        """The weights of an off-policy estimate: their effective sample size by step, or with
        `kind="weights"` the share that the heaviest episodes have."""
        from mcrs.plots.estimates import plot_weights

        return plot_weights(self, kind, ax)

    def _row(self) -> dict[str, Any]:
        low, high = self.confidence_interval or (np.nan, np.nan)
        return {
            "value": self.value,
            "standard_error": self.standard_error,
            "low": low,
            "high": high,
            "reliable": self.reliable,
        }

    def _heading(self) -> str:
        return self.description + self._basis()

    def _basis(self) -> str:
        limit = "" if self.time_limit is None else f", within the time limit of {self.time_limit:,} steps"
        level = "" if self.confidence_interval is None else f", {100 * self.confidence_level:g}% interval"
        return f"{limit}, from {self.episodes:,} episodes{level}"

    def _table_columns(self, rows: Callable[[int], Any]) -> dict[str, Column]:
        return {name: [value] for name, value in self._row().items()}

    def _notes(self) -> list[str]:
        found, notes = self.diagnostics, []
        if len(found.largest_weights):
            notes.append(
                f"Effective sample size {text(found.effective_sample_size)}, mean weight {text(found.mean_weight)}"
                + (f", Pareto k {found.pareto_k:.2f}." if np.isfinite(found.pareto_k) else ".")
            )
        notes += convergence_note(self.converged)
        return notes + verdict_notes(self.assumptions, self.reasons)


def verdict_notes(assumptions: Sequence[str], reasons: Sequence[str]) -> list[str]:
    notes = [f"Assumes {'; '.join(assumptions)}."] if assumptions else []
    return notes + [f"Not reliable: {reason}." for reason in reasons]


def convergence_note(converged: bool | None) -> list[str]:
    return (
        []
        if converged is None
        else [
            "The tolerance was met."
            if converged
            else "The tolerance was NOT met, by an interval that holds, within the cap."
        ]
    )
