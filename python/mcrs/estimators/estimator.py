"""What an estimator is."""

import abc

import numpy as np

from mcrs.engine.records import Recursion, Signal
from mcrs.estimators.evidence import basis_of_weights, evidence, weight_differences
from mcrs.estimators.point import Exposure, PointEstimate
from mcrs.estimators.sample import Pass, Sample, once
from mcrs.estimators.support import largest_ratio
from mcrs.estimators.terms import design_of
from mcrs.models.support import SURELY_SEEN
from mcrs.results.estimate import Diagnostics
from mcrs.results.verdict import Basis


class Estimator(abc.ABC):
    """A pure function of a `Sample`, which declares what it needs. `registry` gives each its name."""

    passes: tuple[type[Pass], ...] = ()
    """Beside `Sampling`, `EpisodeTerms` and `Support`, which every sample has."""
    needs_value_model = needs_per_decision = takes_q = takes_baseline = False
    needs_markov = False
    """Whether choosing it is to say `markov=True`."""
    explains_returns = False
    """Whether by a model, so that an extreme return need not be influential."""
    assumptions: tuple[str, ...] = ()
    precision = 0.0
    """Of its solves, beside the largest return. No smaller difference is told from none."""
    is_plain_mean = False
    """Whether it is the mean return when every ratio is 1, so that a simulation need keep no episodes."""
    recursion: Recursion | None = None
    """The engine's, if it serves value tables too. A subclass with another formula must set it back to `None`."""
    normalised_signal: Signal | None = None
    """What it normalises step by step, if anything. The bootstrap then does so in each resample."""

    @abc.abstractmethod
    def estimate(self, sample: Sample) -> PointEstimate: ...

    def bounded_by(self, sample: Sample) -> Estimator | None:
        """An estimator whose influences may narrow the default interval. It must have no bias, given what the call
        assumes. With `None` that interval rests on the weighted returns alone."""
        return None

    def exposure(self, sample: Sample) -> Exposure:
        """For one that others are `bounded_by`."""
        return evidence(sample).exposure(basis_of_weights(sample).mean_of_returns)

    def difference_in_weight(self, sample: Sample, other: Sample) -> float:
        """The most that two policies' weights can differ by, as a share of the most that either can be.

        Where they differ in enough episodes for each action to have come up, those show it.
        """
        both = evidence(sample), evidence(other)
        differences, ratio = weight_differences(*both), max(largest_ratio(it).ratio for it in (sample, other))
        bulk = design_of(sample).bulk
        with np.errstate(over="ignore", invalid="ignore"):
            if not np.square(bulk.sampled_sum(differences)) > SURELY_SEEN * ratio * bulk.sum_of_squares(differences):
                return 1.0
        return float(bulk.real(differences).max() / max(it.weights.greatest for it in both))

    def basis(self, sample: Sample) -> Basis:
        """What it rests on, apart from its own value and spread."""
        return basis_of_weights(sample)

    def reasons(self, sample: Sample, point: PointEstimate) -> list[str]:
        """Its own reasons not to rely on `point`."""
        return []

    def remarks(self, sample: Sample, point: PointEstimate) -> list[str]:
        """What would narrow its interval."""
        return []

    def diagnosed(self, sample: Sample, common: Diagnostics) -> Diagnostics:
        """With any fields of its own."""
        return common


@once
def point_of(sample: Sample, estimator: Estimator) -> PointEstimate:
    point, design = estimator.estimate(sample), design_of(sample)
    return point if point.design is design else point._replace(design=design)
