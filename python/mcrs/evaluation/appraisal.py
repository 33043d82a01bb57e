"""One policy's estimates from a log, gathered over one or two passes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mcrs import _native
from mcrs.arguments import MAX_STEPS, Floats
from mcrs.evaluation.weights import Evidence, Weights
from mcrs.keywords import TABLE_ESTIMATORS, Keywords
from mcrs.matching import widened
from mcrs.scrutiny import Scrutiny
from mcrs.sources.episodes import Episodes
from mcrs.sources.records import Logged
from mcrs.weighting import Column, Weighted, Weighting, given_value_model, ratio_column, weighted, without_deferred

if TYPE_CHECKING:
    from mcrs.evaluation.fitted import Fitted, Folds
    from mcrs.evaluation.marginal import Marginal

ESTIMATORS = (*TABLE_ESTIMATORS, "wpdis", "wdr", "model", "mis", "magic")
MAGIC_HORIZONS = 8
MAGIC_WIDTH = 1.645  # standard errors: the 90% interval of wdr, from which each blend's bias is measured


class Pass(NamedTuple):
    log: Logged
    weighting: Weighting
    gamma: float
    threads: int


class Fit(NamedTuple):
    """An estimate, and each episode's part in its error: the variance is about the sum of their squares."""

    value: float
    deviations: Floats
    unit: float = 1.0
    """What turns the deviations into those parts."""
    weights: Floats | None = None
    """For a weighted mean, whose bootstrap must divide by each resample's own total."""

    @property
    def influence(self) -> Floats:
        return self.deviations * self.unit


def mean_of(terms: Floats) -> Fit:
    with np.errstate(invalid="ignore", over="ignore"):
        value = float(terms.mean())
        return Fit(value, terms - value, 1 / len(terms))


def weighted_mean_of(weights: Weights, values: Floats) -> Fit:
    if weights.total == 0:
        return Fit(math.nan, np.zeros(len(values)), 1.0, weights.relative)
    # Measuring from one of the values keeps equal values exactly equal.
    shift = values[weights.relative.argmax()]
    influence = values - shift
    excess = np.einsum("i,i", weights.relative, influence) / weights.total
    influence -= excess
    influence *= weights.relative
    return Fit(float(shift + excess), influence, 1 / weights.total, weights.relative)


class Needs:
    """What some estimators need of a log."""

    def __init__(self, estimators: Collection[str], keywords: Keywords) -> None:
        self.estimators = {*estimators} | ({"wdr", "model"} if {"model", "magic"} & {*estimators} else set())
        self.value_model = bool({"dr", "wdr"} & self.estimators)
        self.folds = "model" in self.estimators or (self.value_model and keywords.q is None)
        self.common_labels = self.folds or "mis" in self.estimators
        self.second_pass = bool({"wpdis", "wdr", "mis"} & self.estimators)
        self.rereads = self.common_labels or self.second_pass


class Appraisal:
    def __init__(self, policy: Any, keywords: Keywords, needs: Needs, threads: int, *, played: bool) -> None:
        keywords.check_value_model()
        self.policy, self._keywords, self._needs, self._threads = policy, keywords, needs, threads
        self.scrutiny = Scrutiny(policy, keywords, played=played)
        self._totals, self._unclipped_totals = _native.Totals(), _native.Totals()
        self._columns = defaultdict[Any, list[Floats]](list)
        self._latest: tuple[Episodes, int, Weighted, Pass] | None = None
        self._halves: list[Fitted] = []
        self.model: Fitted | None = None
        self._marginal: Marginal | None = None
        if "mis" in needs.estimators:
            from mcrs.evaluation import marginal

            self._marginal = marginal.Marginal(keywords.gamma)

    def fit_models(self, folds: Folds, space: Episodes, horizon: int | None) -> None:
        from mcrs.evaluation.fitted import Fitted

        target = None if self.policy is None else widened(space, self.policy)[1]
        self._halves = folds.models(target, self._keywords.gamma, horizon)
        if "model" in self._needs.estimators:
            self.model = Fitted(folds.halves[0] + folds.halves[1], target, self._keywords.gamma, horizon)

    def _open(self, log: Episodes, before: int) -> tuple[Weighted, Pass]:
        """Matches a part to the policy. A log of one part is matched only once."""
        if self._latest is None or self._latest[0] is not log or self._latest[1] != before:
            found = weighted(log, self.policy, self._keywords)
            value_model = without_deferred(self._value_model(found, before), found) if self._needs.value_model else None
            self._latest = (
                log,
                before,
                found,
                Pass(found.log._logged, Weighting(found.ratios, value_model), self._keywords.gamma, self._threads),
            )
        return self._latest[2:]

    def _value_model(self, found: Weighted, before: int) -> tuple[Column, Column]:
        if self._keywords.q is not None:
            return given_value_model(self._keywords.q, self._keywords.v, found.log, found.target)
        from mcrs.evaluation.fitted import cross_fitted_columns

        return cross_fitted_columns(self._halves, found.log, before)

    def first_pass(self, log: Episodes, before: int) -> None:
        found, part = self._open(log, before)
        self._check_max_ratio(found)
        self.scrutiny.read(found)
        names = "mantissas", "scales", "returns", "per_decision", "first_values", "corrections"
        columns = dict(zip(names, self._totals.weigh(part).reshape(-1, len(log)), strict=False))
        if {"dais", "wdais"} & self._needs.estimators:
            columns |= zip(
                ("aware_mantissas", "aware_scales", "aware_values"),
                _native.discount_aware(part).reshape(3, -1),
                strict=True,
            )
        if self._keywords.clip is not None:
            unclipped = part._replace(weighting=Weighting(found.ratios._replace(clip=np.inf)))
            columns |= zip(
                ("whole_mantissas", "whole_scales"),
                self._unclipped_totals.weigh(unclipped).reshape(4, -1),
                strict=False,
            )
        if self._marginal is not None:
            self._marginal.read(found.log, ratio_column(found))
        for name, column in columns.items():
            self._columns[name].append(column)

    def _check_max_ratio(self, found: Weighted) -> None:
        if (bound := self._keywords.max_ratio) is not None:
            ratios = ratio_column(found, clipped=False)
            for row in np.flatnonzero(ratios > bound * (1 + 1e-6))[:1]:
                raise ValueError(
                    f"max_ratio is {bound:g}, but the ratio at {found.log._where(row)} is {ratios[row]:.6g}"
                )

    def second_pass(self, log: Episodes, before: int) -> None:
        (found, part), estimators = self._open(log, before), self._needs.estimators
        if "wpdis" in estimators:
            self._columns["wpdis"].append(self._totals.influence(part, False, MAX_STEPS))
        for horizon in [MAX_STEPS] * ("wdr" in estimators) + (self._magic_horizons if "magic" in estimators else []):
            self._columns[horizon].append(self._totals.influence(part, True, horizon))
        if self.model is not None:
            self._columns["model"].append(self.model.influence(found.log))
        if self._marginal is not None:
            self._columns["mis"].append(self._marginal.influence(found.log, ratio_column(found)))

    def shares(self, log: Episodes, before: int, estimator: str) -> Floats:
        """The records that `resampled_by_step` takes the sums of."""
        return self._totals.shares(self._open(log, before)[1], estimator == "wdr")

    def resampled_by_step(self, sums: Floats) -> Floats:
        """wpdis or wdr in each resample, with its own normalisers."""
        estimates, ended = sums[:, 0] / len(self.returns), np.zeros(len(sums))
        for step, fall in enumerate([*self.by_step[3], 0.0]):
            weights, signals, last = sums[:, 1 + 3 * step : 4 + 3 * step].T
            estimates += signals / (weights + ended)
            ended = (ended + last) * fall
        return estimates

    def _column(self, name: Any) -> Floats:
        parts = self._columns[name]
        parts[:] = parts if len(parts) == 1 else [np.concatenate(parts)]
        return parts[0]

    @property
    def returns(self) -> Floats:
        return self._column("returns")

    @cached_property
    def weights(self) -> Weights:
        """As the estimators use them, after any clipping."""
        return Weights(self._column("mantissas"), self._column("scales"))

    @cached_property
    def ratio_bound(self) -> float:
        if self.policy is None:
            return 1.0
        if self._keywords.interval is None or self.scrutiny.gaps()["unsupported"]:
            return math.inf
        return self._keywords.max_ratio or self.scrutiny.behavior.ratio_bound()

    @cached_property
    def evidence(self) -> Evidence:
        clipped = self._keywords.clip is not None
        weights = Weights(self._column("whole_mantissas"), self._column("whole_scales")) if clipped else self.weights
        heaviest = (self._unclipped_totals if clipped else self._totals).heaviest
        return Evidence(weights, self.returns, self._keywords.return_range, heaviest * self.ratio_bound)

    @cached_property
    def by_step(self) -> list[Floats]:
        return self._totals.by_step()

    @cached_property
    def mean_return(self) -> Fit:
        """Under the whole, unclipped weights."""
        return weighted_mean_of(self.evidence.weights, self.returns)

    def fit(self, estimator: str) -> Fit:
        if estimator == "wis" and self._keywords.clip is None:
            return self.mean_return
        baseline = self._keywords.baseline or 0.0
        match estimator:
            case "is" | "wis" | "dais" | "wdais":
                aware = estimator.endswith("dais")
                weights = (
                    Weights(self._column("aware_mantissas"), self._column("aware_scales")) if aware else self.weights
                )
                values = self._column("aware_values") if aware else self.returns
                if estimator.startswith("w"):
                    return weighted_mean_of(weights, values)
                return mean_of(weights.times(values - baseline) + baseline if baseline else weights.times(values))
            case "pdis":
                terms = self._column("per_decision")
                return mean_of(terms + baseline - self.weights.times(baseline) if baseline else terms)
            case "dr":
                return mean_of(self._column("first_values") + self._column("corrections"))
            case "wpdis":
                return Fit(float(self.by_step[0].sum()), self._column("wpdis"))
            case "wdr":
                return self._partly_weighted(MAX_STEPS)
            case "magic":
                return self._magic()
        solved = self.model if estimator == "model" else self._marginal
        assert solved is not None
        return Fit(solved.value, self._column(estimator))

    def _partly_weighted(self, horizon: int) -> Fit:
        """wdr for the first `horizon` steps, and the value model from there on."""
        first = mean_of(self._column("first_values"))
        influence = first.influence + self._column(horizon)
        return Fit(first.value + float(self.by_step[1][:horizon].sum()), influence)

    @cached_property
    def _magic_horizons(self) -> list[int]:
        steps = int(np.isfinite(self.by_step[1]).sum())
        return np.unique(np.geomspace(1, steps, MAGIC_HORIZONS).round().astype(int)).tolist() if steps else []

    def _magic(self) -> Fit:
        """The blend of those returns with the least estimated squared error (Thomas and Brunskill, 2016)."""
        from scipy.optimize import nnls

        fits = [self._partly_weighted(horizon) for horizon in self._magic_horizons]
        # Each return leans on the model, whose own error no spread over episodes shows: so none is surer than it.
        fits.insert(0, self.fit("model"))
        model = fits[0].influence
        values, influences = np.array([fit.value for fit in fits]), np.array([fit.influence for fit in fits])
        covariance = influences @ influences.T
        bias = (np.abs(values - values[-1]) - MAGIC_WIDTH * math.sqrt(covariance[-1, -1])).clip(0) * np.sign(
            values - values[-1]
        )
        error = covariance + np.outer(bias, bias)
        scales, axes = np.linalg.eigh(error / max(error.max(), 1e-300))
        # The least |Lx|² + (Σx − 1)² over x ≥ 0 is in proportion to the least |Lx|² over the simplex.
        system = np.vstack([np.sqrt(scales.clip(0))[:, None] * axes.T, np.ones(len(fits))])
        blend = nnls(system, np.eye(len(fits) + 1)[-1], maxiter=1000)[0]
        influence = max(blend @ influences / blend.sum(), model, key=lambda influence: float(influence @ influence))
        return Fit(float(blend @ values / blend.sum()), influence)
