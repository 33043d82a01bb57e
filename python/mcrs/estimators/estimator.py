"""What an estimator is, and the means that most are made of."""

import abc
import math
from functools import cached_property

import numpy as np

from mcrs import _native
from mcrs.core.record import Record
from mcrs.core.types import Floats
from mcrs.engine.records import Recursion, Signal, Spread
from mcrs.estimators.sample import Pass, Sample, once
from mcrs.estimators.terms import unclipped_terms
from mcrs.estimators.weights import EpisodeWeights, Evidence
from mcrs.results.estimate import Diagnostics
from mcrs.results.verdict import check_range

INFLUENTIAL = 5  # episodes that are listed


class PointEstimate(Record):
    """A value, and each episode's influence on it: the variance is about the sum of their squares."""

    value: float
    deviations: Floats
    unit: float = 1.0
    """What turns the deviations into influences."""
    weights: Floats | None = None
    """For a weighted mean, whose bootstrap must divide by each resample's own total."""
    resamples: Floats | None = None
    """The values in a bootstrap's resamples."""

    @property
    def influence(self) -> Floats:
        return self.deviations * self.unit

    @cached_property
    def spread(self) -> Spread:
        return Spread(**_native.spread(self.deviations, self.unit, self.value, INFLUENTIAL))


class Estimator(abc.ABC):
    """A pure function of a `Sample`, which declares what it needs. `registry` gives each its name."""

    passes: tuple[type[Pass], ...] = ()
    """Beside `EpisodeTerms` and `Support`, which every sample has."""
    needs_value_model = takes_q = takes_baseline = False
    assumptions: tuple[str, ...] = ()
    is_plain_mean = False
    """Whether it is the mean return when every ratio is 1, so that a simulation need keep no episodes."""
    recursion: Recursion | None = None
    """The engine's, if it serves value tables too. A subclass with another formula must set it back to `None`."""
    normalised_signal: Signal | None = None
    """What it normalises step by step, if anything. The bootstrap then does so in each resample."""

    @abc.abstractmethod
    def estimate(self, sample: Sample) -> PointEstimate: ...

    def reasons(self, sample: Sample, point: PointEstimate) -> list[str]:
        """Its own reasons not to rely on `point`."""
        return []

    def diagnosed(self, sample: Sample, common: Diagnostics) -> Diagnostics:
        """With any fields of its own."""
        return common


def mean_of(terms: Floats) -> PointEstimate:
    with np.errstate(invalid="ignore", over="ignore"):
        value = float(terms.mean())
        return PointEstimate(value, terms - value, 1 / len(terms))


def weighted_mean_of(weights: EpisodeWeights, values: Floats) -> PointEstimate:
    if weights.total == 0:
        return PointEstimate(math.nan, np.zeros(len(values)), 1.0, weights.relative)
    # Measuring from one of the values keeps equal values exactly equal.
    shift = values[weights.relative.argmax()]
    influence = values - shift
    excess = np.einsum("i,i", weights.relative, influence) / weights.total
    influence -= excess
    influence *= weights.relative
    return PointEstimate(float(shift + excess), influence, 1 / weights.total, weights.relative)


@once
def evidence(sample: Sample) -> Evidence:
    terms = unclipped_terms(sample)
    seen = Evidence(terms.weights, terms.returns, sample.estimand.return_range)
    check_range(seen.return_range, *seen.seen_range)
    return seen


@once
def mean_return(sample: Sample) -> PointEstimate:
    """Under the whole, unclipped weights."""
    return weighted_mean_of(evidence(sample).weights, evidence(sample).returns)
