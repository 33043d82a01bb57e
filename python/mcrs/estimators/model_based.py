"""Estimators that rest on the tabular model of the whole log."""

import math
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from mcrs import _native
from mcrs.engine.records import Ratios
from mcrs.estimators.bulk import NO_BULK
from mcrs.estimators.doubly_robust import WDR, Folds, ResidualInfluence, partly_weighted
from mcrs.estimators.estimator import Estimator, point_of
from mcrs.estimators.point import Design, PointEstimate
from mcrs.estimators.sample import Part, Pass, Sample, once
from mcrs.estimators.support import value_model_reasons
from mcrs.estimators.terms import EpisodeTerms, Influence, design_of
from mcrs.models.tabular import TabularModel, fitted_within
from mcrs.results.estimate import Diagnostics
from mcrs.results.verdict import MARKOV

MAX_UNSEEN_MASS, MAX_TRAPPED_MASS = 0.01, 0.001
MAGIC_HORIZONS = 8
MAGIC_WIDTH = 1.645  # standard errors: the 90% interval of wdr, from which each blend's bias is measured


@once
def whole_model(sample: Sample) -> TabularModel:
    fit = partial(TabularModel, sample[Folds].tallies.pooled(), sample.target, sample.estimand.gamma)
    return fitted_within(*sample.horizon.of_model(sample.estimand), fit)


def trapped_reasons(mass: float) -> list[str]:
    return [f"in the fitted model, {mass:.1%} of episodes never end"] if mass >= MAX_TRAPPED_MASS else []


class ModelInfluence(Influence):
    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        log, model = part.log, whole_model(sample)
        spec = part.moves.spec(log, model.tallies.moves)
        effects = _native.model_effects(spec, model.effects.ravel(), Ratios(1.0), None)
        first = (model.values[log.spec.state[log.offsets[:-1]]] - model.value) / model.tallies.starts.sum()
        return cls(NO_BULK, effects["effects"] + Design(log.weight).weighted(first))


class ModelBased(Estimator):
    """Σ_s p̂(S₀ = s) V̂(s), where V̂ is the policy's exact value in the fitted model. wdr checks it."""

    passes: tuple[type[Pass], ...] = Folds, ModelInfluence, ResidualInfluence
    needs_value_model, explains_returns, assumptions = True, True, (MARKOV,)

    def estimate(self, sample: Sample) -> PointEstimate:
        return PointEstimate(whole_model(sample).value, sample[ModelInfluence].values)

    def bounded_by(self, sample: Sample) -> Estimator | None:
        return WDR.bounded_by(sample)

    def reasons(self, sample: Sample, point: PointEstimate) -> list[str]:
        model, wdr, reasons = whole_model(sample), point_of(sample, WDR), []
        if model.unseen_mass >= MAX_UNSEEN_MASS:
            reasons.append(
                f"in the fitted model, {model.unseen_mass:.1%} of episodes meet a pair that the log never shows"
            )
        reasons += trapped_reasons(model.trapped_mass)
        # Their errors are mostly the same ones, so a smaller gap may be beyond chance too, and enough to matter.
        paired = max(3 * point.minus(wdr).standard_error, point.standard_error / 2)
        if math.isnan(wdr.value):
            reasons.append("wdr, which would check it, has no weight left")
        elif abs(point.value - wdr.value) > np.nan_to_num(np.fmin(2 * wdr.standard_error, paired)) + 1e-9 * abs(
            point.value
        ):
            reasons.append(
                f"it disagrees with wdr, {wdr.value:.4g}, which does not rest on the model: the state may hide "
                "something"
            )
        return reasons

    def diagnosed(self, sample: Sample, common: Diagnostics) -> Diagnostics:
        model = whole_model(sample)
        return replace(common, unseen_mass=model.unseen_mass, trapped_mass=model.trapped_mass)


def _horizons(terms: EpisodeTerms) -> list[int]:
    steps = int(np.isfinite(terms.by_step.residual).sum())
    return np.unique(np.geomspace(1, steps, MAGIC_HORIZONS).round().astype(int)).tolist() if steps else []


class HorizonInfluence(Influence):
    """With a row for each of the horizons."""

    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        terms = sample[EpisodeTerms]
        influences = terms.totals.influence(part.spec, "residual", horizons := _horizons(terms))
        return cls(NO_BULK, influences.reshape(len(part.log), len(horizons)).T.copy())


class Magic(ModelBased):
    """Σ_j x_j g_j, where g_j is wdr for j steps and the model from there on, and the x on the simplex have the least
    estimated squared error (Thomas and Brunskill, 2016)."""

    passes = (*ModelBased.passes, HorizonInfluence)

    def estimate(self, sample: Sample) -> PointEstimate:
        from scipy.optimize import nnls

        terms, model = sample[EpisodeTerms], super().estimate(sample)
        horizons = zip(_horizons(terms), sample[HorizonInfluence].values, strict=True)
        points = [model, *(partly_weighted(sample, steps, influence) for steps, influence in horizons)]
        values, influences = np.array([it.value for it in points]), np.array([it.influence for it in points])
        design = design_of(sample)
        by_unit = design.bulk.for_products(np.array([design.by_unit(it) for it in influences]))
        covariance, gaps = by_unit @ by_unit.T, values - values[-1]
        bias = (np.abs(gaps) - MAGIC_WIDTH * math.sqrt(covariance[-1, -1])).clip(0) * np.sign(gaps)
        error = covariance + np.outer(bias, bias)
        scales, axes = np.linalg.eigh(error / max(error.max(), 1e-300))
        # The least |Lx|² + (Σx − 1)² over x ≥ 0 is in proportion to the least |Lx|² over the simplex.
        system = np.vstack([np.sqrt(scales.clip(0))[:, None] * axes.T, np.ones(len(points))])
        blend = nnls(system, np.eye(len(points) + 1)[-1], maxiter=1000)[0]
        # Each return leans on the model, whose own error no spread over episodes shows: so none is surer than it.
        blend /= blend.sum()
        influence = blend @ influences if blend @ covariance @ blend >= covariance[0, 0] else model.influence
        return PointEstimate(float(blend @ values), influence)

    def reasons(self, sample: Sample, point: PointEstimate) -> list[str]:
        return super().reasons(sample, point) + value_model_reasons(sample)
