"""One number, with its error bar and a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from mcrs import _native
from mcrs.core.arguments import choice
from mcrs.core.types import Axes, Floats
from mcrs.display.estimates import plot_balance, plot_calibration, plot_largest_weights, plot_sample_sizes
from mcrs.display.result import Column, Result, Rows, text
from mcrs.results.pooling import pool
from mcrs.results.sums import TableSums
from mcrs.results.verdict import MIN_EFFECTIVE_SAMPLE_SIZE, Basis, Numbers, percent, verdict


class Interval(NamedTuple):
    """The ends of a confidence interval, as a named tuple. Either may be infinite.

    Attributes
    ----------
    low : float or ndarray
        The lower end.
    high : float or ndarray
        The upper end.
    """

    low: Numbers
    high: Numbers


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """What an `Estimate` rests on.

    The weights W are those of whole episodes, unclipped; on-policy they are all 1. With `markov=True`, the effective
    sample size and the mean weight are those of the steps' weights, and there is no Pareto k. What does not
    apply, or was not kept, is NaN or empty.

    Attributes
    ----------
    effective_sample_size : float
        (ΣW)² / ΣW². Unless it is exact, a reliable estimate needs 100, or 30 with weights of a known bound.
    mean_weight : float
        Near 1 if the log covers the target policy and its probabilities are right.
    mean_weight_standard_error : float
        The standard error of `mean_weight`.
    pareto_k : float
        The shape of the weights' tail, or −∞ if they have none. From 0.7 on, their mean cannot be trusted.
    variance_support : float
        About how many episodes make up the variance.
    effective_sample_size_by_step : ndarray
        The effective sample size of the products of the ratios up to each step, after any `clip`.
    influential_episodes : dict
        The ids of the episodes that move the estimate most, each with the amount that it adds.
    largest_weights : ndarray
        The shares of the total weight that the heaviest episodes have, in falling order.
    unseen_mass : float
        For "model" and "magic": in the fitted model, the probability of meeting a pair that the log never shows.
    trapped_mass : float
        For "model" and "magic": in the fitted model, the probability of never ending.
    clusters : int or None
        How many there are, if the log has any.
    markov_p_value : float
        With `markov=True`: that of the test of the assumption, which is rejected under 0.01. NaN if no pair has
        enough visits to test.
    missing_pairs : dict
        With `markov=True`: the `(state, action)` pairs whose absence from the log widens the interval most, each
        with the target's expected visits to it in an episode.
    overlap : dict
        With features, or a behaviour policy that goes by row: for each of a few small probabilities, the share of the
        target's choices that the behaviour policy makes less often than that.
    calibration : ndarray
        For a behaviour policy that goes by row. The actions of all rows, taken or not, are put in ten bins by their
        probabilities. Each row has a bin's mean probability, the share that were taken, and how many there are.
    balance : dict
        For each feature, `(before, after)` weighting: how far its mean over the steps that acted as the target would
        lies from its mean over all steps, in standard deviations. Under 0.1 is usually thought balanced. A feature
        with categories or nulls has those of its worst level.
    """

    effective_sample_size: float
    mean_weight: float = 1.0
    mean_weight_standard_error: float = 0.0
    pareto_k: float = -np.inf
    variance_support: float = np.nan
    effective_sample_size_by_step: Floats = field(default_factory=lambda: np.empty(0))
    influential_episodes: dict[Any, float] = field(default_factory=dict)
    largest_weights: Floats = field(default_factory=lambda: np.empty(0))
    unseen_mass: float = np.nan
    trapped_mass: float = np.nan
    clusters: int | None = None
    markov_p_value: float = np.nan
    missing_pairs: dict[Any, float] = field(default_factory=dict)
    overlap: dict[float, float] = field(default_factory=dict)
    calibration: Floats = field(default_factory=lambda: np.empty((0, 3)))
    balance: dict[str, tuple[float, float]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Result):
    """One number, with its error bar and a verdict.

    `reliable` says whether `value` and `standard_error` can be taken at face value, and `reasons` why not.
    `float(estimate)` is the value.

    Attributes
    ----------
    value : float
        The estimate. A weighted one with no weight is NaN.
    standard_error : float
        NaN where there is no spread to judge by, unless a model shows that the value is exact.
    confidence_interval : Interval or None
        `None` with `interval=None`.
    confidence_level : float
        That of the interval.
    episodes : int
        How many episodes were played or read.
    diagnostics : Diagnostics
        What the estimate rests on.
    reasons : tuple of str
        Why it is not reliable, such as too few effective episodes, a heavy tail or missing weight.
    doubts : tuple of str
        Those of the `reasons` that undermine the interval too. Without any, it holds even if this is not reliable.
    assumptions : tuple of str
        What no data could check, such as that the episodes are independent.
    remarks : tuple of str
        What would narrow the interval, such as `max_ratio`, or the pairs that the log lacks.
    description : str
        What was estimated, and how.
    time_limit : int or None
        The limit that the return is within.
    converged : bool or None
        Whether the `tolerance` was met, if there was one.
    sums : object
        For mcrs's own use, and may change in any release.
    """

    value: float
    standard_error: float
    confidence_interval: Interval | None
    episodes: int
    diagnostics: Diagnostics
    reasons: tuple[str, ...]
    confidence_level: float
    description: str
    time_limit: int | None = None
    assumptions: tuple[str, ...] = ()
    converged: bool | None = None
    doubts: tuple[str, ...] = ()
    sums: TableSums | None = None
    remarks: tuple[str, ...] = ()

    @property
    def reliable(self) -> bool:
        """Whether `value` and `standard_error` can be taken at face value. `reasons` says why not."""
        return not self.reasons

    def __float__(self) -> float:
        return self.value

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else str(self)

    def merge(self, other: Estimate) -> Estimate:
        """Pool two on-policy simulations of one policy's value.

        Both need the t interval, as by default, and an estimator other than "dr", "wdr", "model", "mis",
        "magic" and "drl". For logs, pass a list of them as the source instead.

        Parameters
        ----------
        other : Estimate
            The answer to the same question, from another seed.

        Returns
        -------
        Estimate
        """
        if not isinstance(other, Estimate) or self.sums is None or other.sums is None:
            raise ValueError(
                "only on-policy simulations with the t interval can be merged. For logs, pass a list of them "
                "as the source"
            )
        return episode_estimate(pool(self.sums, other.sums))

    def plot(self, ax: Axes | None = None, *, kind: str = "steps") -> Axes:
        """Draw the weights of an estimate from a log, or from off-policy simulation.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw, by default in a new figure.
        kind : {"steps", "weights", "balance", "calibration"}
            Their effective sample size by step; the share that the heaviest episodes have; or those `diagnostics`.

        Returns
        -------
        matplotlib.axes.Axes
        """
        found, kind = self.diagnostics, choice("kind", kind, ("steps", "weights", "balance", "calibration"))
        if not len(found.largest_weights):
            raise ValueError(
                "this estimate has no importance weights to plot: policy_value on a log, or with behavior=, has"
            )
        if kind == "balance":
            return plot_balance(found.balance, ax)
        if kind == "calibration":
            return plot_calibration(found.calibration, ax)
        if kind == "steps":
            return plot_sample_sizes(found.effective_sample_size_by_step, MIN_EFFECTIVE_SAMPLE_SIZE, ax)
        return plot_largest_weights(found.largest_weights, self.episodes, ax)

    def _heading(self) -> str:
        return self.description + scope_of(self)

    def _table_columns(self, rows: Rows) -> dict[str, Column]:
        return estimate_columns([self])

    def _notes(self) -> list[str]:
        found, notes = self.diagnostics, convergence_note(self.converged)
        if len(found.largest_weights):
            size, mean = text(found.effective_sample_size), text(found.mean_weight)
            tail = f", Pareto k {found.pareto_k:.2f}" if np.isfinite(found.pareto_k) else ""
            notes.insert(0, f"Effective sample size {size}, mean weight {mean}{tail}.")
        return [*notes, *fit_notes(found), *verdict_notes(self.assumptions, self.reasons), *self.remarks]


def fit_notes(found: Diagnostics) -> list[str]:
    notes = []
    if found.overlap:
        notes.append(f"Overlap: {percent(found.overlap[0.01])} of the target's choices had a probability under 0.01.")
    if len(found.calibration):
        predicted, taken, counts = found.calibration.T
        error = np.average(np.abs(predicted - taken), weights=counts)
        notes.append(f"Calibration: the behaviour probabilities are off by {error:.3f} on average.")
    if found.balance:
        before, after = (max(found.balance, key=lambda name: abs(found.balance[name][it])) for it in (0, 1))
        notes.append(
            f"Balance: the worst feature is off by {abs(found.balance[before][0]):.2f} standard deviations before "
            f"weighting ({before}), and by {abs(found.balance[after][1]):.2f} after ({after})."
        )
    return [" ".join(notes)] if notes else []


def verdict_notes(assumptions: Sequence[str], reasons: Sequence[str]) -> list[str]:
    notes = [f"Assumes {'; '.join(assumptions)}."] if assumptions else []
    return notes + [f"Not reliable: {reason}." for reason in reasons]


def convergence_note(converged: bool | None) -> list[str]:
    if converged is None:
        return []
    if converged:
        return ["The tolerance was met."]
    return ["The tolerance was NOT met, by an interval that holds, within the cap."]


def scope_of(estimate: Estimate) -> str:
    limit = "" if estimate.time_limit is None else f", within the time limit of {estimate.time_limit:,} steps"
    level = "" if estimate.confidence_interval is None else f", {100 * estimate.confidence_level:g}% interval"
    return f"{limit}, from {estimate.episodes:,} episodes{level}"


def estimate_columns(estimates: Sequence[Estimate]) -> dict[str, Column]:
    low, high = map(list, zip(*(it.confidence_interval or (np.nan, np.nan) for it in estimates), strict=True))
    value, errors = [it.value for it in estimates], [it.standard_error for it in estimates]
    reliable = [it.reliable for it in estimates]
    return {"value": value, "standard_error": errors, "low": low, "high": high, "reliable": reliable}


def entry_estimate(sums: TableSums, basis: Basis, description: str) -> Estimate:
    """For the entry of a table that has this `basis`."""
    own = Basis._make(it if isinstance(it, (str, bool)) else float(it) for it in basis)
    found = verdict(own).adding(*sums.doubts, undermine_interval=True)
    weights = own.mean_weight, own.mean_weight_error, -np.inf if sums.question["on-policy"] else np.nan
    return Estimate(
        own.value,
        own.standard_error,
        Interval(*map(float, sums.interval(basis))),
        sums.episodes,
        Diagnostics(own.effective_sample_size, *weights, own.variance_support),
        found.reasons,
        sums.confidence_level,
        description,
        assumptions=sums.assumptions,
        doubts=found.doubts,
    )


def episode_estimate(sums: TableSums) -> Estimate:
    """For the table of one cell that holds the return of whole episodes."""
    basis = sums.basis(())._replace(variance_support=_native.variance_support(sums.moments.sums))
    estimate = entry_estimate(sums, basis, sums.description)
    return replace(estimate, time_limit=sums.question["time_limit"], converged=sums.converged, sums=sums)
