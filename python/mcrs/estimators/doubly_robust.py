"""Importance sampling of a value model's residuals, δ_t = R_{t+1} + γ v(S_{t+1}) − q(S_t, A_t)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

import numpy as np

from mcrs.core.arguments import MAX_STEPS
from mcrs.core.table import Table
from mcrs.core.types import Floats
from mcrs.engine.records import Recursion, ValueModel
from mcrs.estimators.bulk import NO_BULK
from mcrs.estimators.estimator import Estimator
from mcrs.estimators.evidence import basis_of_weights, evidence
from mcrs.estimators.point import Exposure, PointEstimate, mean_of
from mcrs.estimators.sample import Part, Pass, Round, Sample
from mcrs.estimators.support import Support, value_model_reasons
from mcrs.estimators.terms import EpisodeTerms, Influence, design_of
from mcrs.models.tabular import TabularModel
from mcrs.models.tallies import Tallies
from mcrs.models.value_models import cross_fitted, given_on_log
from mcrs.results.verdict import Basis

ENOUGH_RESIDUALS = 100
SMOOTHED_RATIO, SMOOTHED_WEIGHT, NOISY_WEIGHT = 0.95, 0.75, 1.5  # means, of a step's ratio and an episode's weight


class Folds(Pass):
    """The units of a log go into the folds in turn."""

    round, is_shared, needs_common_labels, count = Round.FIT, True, True, 2
    tallies: Tallies

    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        return cls(Tallies.count(part.log, part.moves, part.units % cls.count, cls.count))

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        return cls(Tallies.merge([it.tallies for it in states]))


def fit_value_model(sample: Sample) -> Callable[[Part], ValueModel]:
    """q and v for the steps of any part: the user's, or else cross-fitted to the `Folds`."""
    if isinstance(q := sample.query.q, Table | str):
        return partial(_given, q)
    tallies, gamma, horizon = sample[Folds].tallies, sample.estimand.gamma, sample.horizon.clock(sample.estimand)
    models = [TabularModel(tallies.pooled(without=it), sample.target, gamma, horizon) for it in range(Folds.count)]
    return partial(_cross_fitted, models)


def _given(q: Table | str, part: Part) -> ValueModel:
    return given_on_log(part.weighted, q, part.sample.query.v)


def _cross_fitted(models: Sequence[TabularModel], part: Part) -> ValueModel:
    return cross_fitted(part.weighted, models, part.units)


class ResidualInfluence(Influence):
    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        return cls(NO_BULK, sample[EpisodeTerms].totals.influence(part.spec, "residual", [MAX_STEPS]))


def partly_weighted(sample: Sample, steps: int, influence: Floats) -> PointEstimate:
    """Normalised residuals for the first `steps`, which have that `influence`, and the value model from there on."""
    terms = sample[EpisodeTerms]
    assert terms.first_values is not None
    first = mean_of(terms.first_values, design_of(sample))
    return PointEstimate(first.value + float(terms.by_step.residual[:steps].sum()), first.influence + influence)


def _is_within_model_error(sample: Sample) -> bool:
    """Whether the mean weight is as near to 1 as a fitted behaviour model leaves it. Smoothing lowers it and noise
    raises it, and the value model makes up for both."""
    support = sample[Support]
    least = max(SMOOTHED_RATIO ** (support.steps / support.episodes), SMOOTHED_WEIGHT)
    return support.is_fitted and least <= evidence(sample).mean_weight[0] <= NOISY_WEIGHT


class DoublyRobust(Estimator):
    """mean [v(S₀) + Σ γᵗ W_t δ_t] (Jiang and Li, 2016)."""

    needs_value_model = takes_q = explains_returns = True
    recursion: Recursion | None = "per decision"

    def estimate(self, sample: Sample) -> PointEstimate:
        terms = sample[EpisodeTerms]
        assert terms.first_values is not None
        assert terms.corrections is not None
        return mean_of(terms.first_values + terms.corrections, design_of(sample))

    def bounded_by(self, sample: Sample) -> Estimator | None:
        return None if sample.has_taught(sample.query.q) else self

    def exposure(self, sample: Sample) -> Exposure:
        """Without a declared range, the residuals seen stand for the others, as the returns seen would."""
        centre, terms = basis_of_weights(sample).mean_of_returns, sample[EpisodeTerms]
        exposure = evidence(sample).exposure(centre, may_fall_short=_is_within_model_error(sample))
        if sample.estimand.return_range is not None:
            return exposure
        # The model need not be good for actions that the target never takes.
        assert terms.residuals is not None
        seen, is_taken = terms.bulk.real(terms.residuals), terms.bulk.real(terms.mantissas) > 0
        residuals = seen[is_taken] if np.count_nonzero(is_taken) >= ENOUGH_RESIDUALS else seen
        exposure = exposure._replace(below=-float(residuals.min(initial=0)), above=float(residuals.max(initial=0)))
        return exposure if sample[Support].heavy is None else evidence(sample).tempered(exposure, terms.residuals)

    def basis(self, sample: Sample) -> Basis:
        basis = super().basis(sample)
        return basis._replace(mean_weight=1.0) if _is_within_model_error(sample) else basis

    def reasons(self, sample: Sample, point: PointEstimate) -> list[str]:
        return value_model_reasons(sample)


class WeightedDoublyRobust(DoublyRobust):
    """mean v(S₀) + Σ_t γᵗ (Σ W_t δ_t / Σ W_t) (Thomas and Brunskill, 2016)."""

    passes = (ResidualInfluence,)
    recursion, normalised_signal = None, "residual"

    def estimate(self, sample: Sample) -> PointEstimate:
        return partly_weighted(sample, MAX_STEPS, sample[ResidualInfluence].values)


WDR = WeightedDoublyRobust()
