"""Importance sampling. W_t is the product of the ratios up to step t, W the whole episode's, and b the baseline."""

from typing import Self

from mcrs import _native
from mcrs.core.arguments import MAX_STEPS
from mcrs.core.types import Floats
from mcrs.estimators.estimator import Estimator, PointEstimate, mean_of, mean_return, weighted_mean_of
from mcrs.estimators.sample import Part, Sample
from mcrs.estimators.terms import ByEpisode, EpisodeTerms, Influence
from mcrs.estimators.weights import EpisodeWeights


class DiscountAwareTerms(ByEpisode):
    """The discount as a chance of ending: W̃ = Σ_h p_h W_h, with p_h the chance of ending after h steps, and G̃ the
    mean of the flat returns to each h, weighted by p_h W_h."""

    mantissas: Floats
    scales: Floats
    values: Floats

    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        return cls(**_native.discount_aware(part.spec))

    @property
    def weights(self) -> EpisodeWeights:
        return EpisodeWeights(self.mantissas, self.scales)


class RewardInfluence(Influence):
    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        return cls(sample[EpisodeTerms].totals.influence(part.spec, "reward", MAX_STEPS))


def _ordinary(weights: EpisodeWeights, returns: Floats, baseline: float | None) -> PointEstimate:
    return mean_of(weights.times(returns - baseline) + baseline if baseline else weights.times(returns))


class Ordinary(Estimator):
    """b + mean W (G − b)."""

    takes_baseline = is_plain_mean = True
    recursion = "is"

    def estimate(self, sample: Sample) -> PointEstimate:
        return _ordinary(sample[EpisodeTerms].weights, sample[EpisodeTerms].returns, sample.query.baseline)


class Weighted(Estimator):
    """Σ W G / Σ W."""

    is_plain_mean, recursion = True, "wis"

    def estimate(self, sample: Sample) -> PointEstimate:
        terms = sample[EpisodeTerms]
        return mean_return(sample) if sample.query.clip is None else weighted_mean_of(terms.weights, terms.returns)


class PerDecision(Estimator):
    """mean [Σ γᵗ W_t R_{t+1} + b (1 − W)] (Precup, Sutton and Singh, 2000)."""

    takes_baseline = is_plain_mean = True
    recursion = "per decision"

    def estimate(self, sample: Sample) -> PointEstimate:
        terms, baseline = sample[EpisodeTerms], sample.query.baseline
        return mean_of(
            terms.per_decision + baseline - terms.weights.times(baseline) if baseline else terms.per_decision
        )


class DiscountAware(Estimator):
    """b + mean W̃ (G̃ − b) (Sutton and Barto, section 5.8)."""

    passes = (DiscountAwareTerms,)
    takes_baseline = is_plain_mean = True
    recursion = "dais"

    def estimate(self, sample: Sample) -> PointEstimate:
        return _ordinary(sample[DiscountAwareTerms].weights, sample[DiscountAwareTerms].values, sample.query.baseline)


class WeightedDiscountAware(Estimator):
    """Σ W̃ G̃ / Σ W̃."""

    passes = (DiscountAwareTerms,)
    is_plain_mean, recursion = True, "wdais"

    def estimate(self, sample: Sample) -> PointEstimate:
        return weighted_mean_of(sample[DiscountAwareTerms].weights, sample[DiscountAwareTerms].values)


class WeightedPerDecision(Estimator):
    """Σ_t γᵗ (Σ W_t R_{t+1} / Σ W_t), where an episode that has ended keeps its last weight."""

    passes = (RewardInfluence,)
    is_plain_mean, normalised_signal = True, "reward"

    def estimate(self, sample: Sample) -> PointEstimate:
        return PointEstimate(float(sample[EpisodeTerms].by_step.reward.sum()), sample[RewardInfluence].values)
