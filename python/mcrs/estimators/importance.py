"""Importance sampling. W_t is the product of the ratios up to step t, W the whole episode's, and b the baseline."""

from typing import Self

from mcrs import _native
from mcrs.core.arguments import MAX_STEPS
from mcrs.estimators.bulk import NO_BULK
from mcrs.estimators.estimator import Estimator
from mcrs.estimators.evidence import evidence
from mcrs.estimators.point import Exposure, PointEstimate, mean_of
from mcrs.estimators.sample import Part, Sample
from mcrs.estimators.terms import EpisodeTerms, Influence, WeightedReturns, design_of
from mcrs.estimators.weights import weighted_mean_of


class DiscountAwareTerms(WeightedReturns):
    """The discount as a chance of ending: W̃ = Σ_h p_h W_h, with p_h the chance of ending after h steps, and G̃ the
    mean of the flat returns to each h, weighted by p_h W_h."""

    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        return cls(NO_BULK, **_native.discount_aware(part.spec))


class RewardInfluence(Influence):
    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        return cls(NO_BULK, sample[EpisodeTerms].totals.influence(part.spec, "reward", [MAX_STEPS]))


class Unnormalised(Estimator):
    """A plain mean of weighted terms, which puts missing weight at the baseline."""

    takes_baseline = is_plain_mean = True

    def bounded_by(self, sample: Sample) -> Estimator:
        return self

    def exposure(self, sample: Sample) -> Exposure:
        return evidence(sample).exposure(sample.query.baseline or 0.0)


def _ordinary(terms: WeightedReturns, sample: Sample) -> PointEstimate:
    baseline, returns = sample.query.baseline or 0.0, terms.returns
    return mean_of(terms.weights.times(returns - baseline if baseline else returns), design_of(sample), baseline)


class Ordinary(Unnormalised):
    """b + mean W (G − b)."""

    recursion = "is"

    def estimate(self, sample: Sample) -> PointEstimate:
        return _ordinary(sample[EpisodeTerms], sample)


class Weighted(Estimator):
    """Σ W G / Σ W."""

    is_plain_mean, recursion = True, "wis"

    def estimate(self, sample: Sample) -> PointEstimate:
        terms = sample[EpisodeTerms]
        if sample.query.clip is None:
            return evidence(sample).mean_return
        return weighted_mean_of(terms.weights, terms.returns, design_of(sample))


class PerDecision(Unnormalised):
    """mean [Σ γᵗ W_t R_{t+1} + b (1 − W)] (Precup, Sutton and Singh, 2000)."""

    needs_per_decision, recursion = True, "per decision"

    def estimate(self, sample: Sample) -> PointEstimate:
        terms, baseline = sample[EpisodeTerms], sample.query.baseline
        assert terms.per_decision is not None
        sums = terms.per_decision - terms.weights.times(baseline) if baseline else terms.per_decision
        return mean_of(sums, design_of(sample), baseline or 0.0)


class DiscountAware(Unnormalised):
    """b + mean W̃ (G̃ − b) (Sutton and Barto, section 5.8)."""

    passes = (DiscountAwareTerms,)
    recursion = "dais"

    def estimate(self, sample: Sample) -> PointEstimate:
        return _ordinary(sample[DiscountAwareTerms], sample)


class WeightedDiscountAware(Estimator):
    """Σ W̃ G̃ / Σ W̃."""

    passes = (DiscountAwareTerms,)
    is_plain_mean, recursion = True, "wdais"

    def estimate(self, sample: Sample) -> PointEstimate:
        terms = sample[DiscountAwareTerms]
        return weighted_mean_of(terms.weights, terms.returns, design_of(sample))


class WeightedPerDecision(Estimator):
    """Σ_t γᵗ (Σ W_t R_{t+1} / Σ W_t), where an episode that has ended keeps its last weight."""

    passes = (RewardInfluence,)
    is_plain_mean, normalised_signal = True, "reward"

    def estimate(self, sample: Sample) -> PointEstimate:
        return PointEstimate(float(sample[EpisodeTerms].by_step.reward.sum()), sample[RewardInfluence].values)


WIS = Weighted()
