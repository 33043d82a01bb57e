"""Importance sampling of a value model's residuals, δ_t = R_{t+1} + γ v(S_{t+1}) − q(S_t, A_t)."""

from collections.abc import Callable, Sequence
from typing import Self

from mcrs.core.arguments import MAX_STEPS
from mcrs.core.types import Floats
from mcrs.engine.records import Recursion, ValueModel
from mcrs.estimators.estimator import Estimator, PointEstimate, mean_of
from mcrs.estimators.sample import Part, Pass, Round, Sample
from mcrs.estimators.support import value_model_reasons
from mcrs.estimators.terms import EpisodeTerms, Influence
from mcrs.models.tabular import TabularModel, Tallies
from mcrs.models.value_models import cross_fitted, given_on_log


class Folds(Pass):
    """The tallies of every other episode, and of the rest."""

    round, needs_common_labels = Round.FIT, True
    even: Tallies
    odd: Tallies

    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        return cls(*(Tallies.count(part.log, (half + part.first_episode) % 2, 2) for half in (0, 1)))

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        return cls(Tallies.merge(it.even for it in states), Tallies.merge(it.odd for it in states))


def fit_value_model(sample: Sample) -> Callable[[Part], ValueModel]:
    """q and v for the steps of any part: the user's, or else cross-fitted to the `Folds`."""
    if (q := sample.query.q) is not None:
        return lambda part: given_on_log(part.weighted, q, part.sample.query.v)
    folds, gamma = sample[Folds], sample.estimand.gamma
    halves = [TabularModel(it, sample.target, gamma, sample.horizon.cut_at) for it in (folds.even, folds.odd)]
    return lambda part: cross_fitted(part.weighted, halves, part.first_episode)


class ResidualInfluence(Influence):
    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        return cls(sample[EpisodeTerms].totals.influence(part.spec, "residual", MAX_STEPS))


def partly_weighted(terms: EpisodeTerms, steps: int, influence: Floats) -> PointEstimate:
    """Normalised residuals for the first `steps`, which have that `influence`, and the value model from there on."""
    first = mean_of(terms.first_values)
    return PointEstimate(first.value + float(terms.by_step.residual[:steps].sum()), first.influence + influence)


class DoublyRobust(Estimator):
    """mean [v(S₀) + Σ γᵗ W_t δ_t] (Jiang and Li, 2016)."""

    needs_value_model = takes_q = True
    recursion: Recursion | None = "per decision"

    def estimate(self, sample: Sample) -> PointEstimate:
        return mean_of(sample[EpisodeTerms].first_values + sample[EpisodeTerms].corrections)

    def reasons(self, sample: Sample, point: PointEstimate) -> list[str]:
        return value_model_reasons(sample)


class WeightedDoublyRobust(DoublyRobust):
    """mean v(S₀) + Σ_t γᵗ (Σ W_t δ_t / Σ W_t) (Thomas and Brunskill, 2016)."""

    passes = (ResidualInfluence,)
    recursion, normalised_signal = None, "residual"

    def estimate(self, sample: Sample) -> PointEstimate:
        return partly_weighted(sample[EpisodeTerms], MAX_STEPS, sample[ResidualInfluence].values)
