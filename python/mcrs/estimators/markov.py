"""Double reinforcement learning (Kallus and Uehara, 2019), with its interval and the test of its assumption.

If the state holds all that the future depends on, a step needs only the weight w(S_t) ρ_t, where w is the ratio of the
target's visits to the state to the log's. No two ratios of one episode are multiplied.
"""

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from mcrs import _native
from mcrs.core.record import Record
from mcrs.core.types import Floats
from mcrs.estimators.bulk import NO_BULK
from mcrs.estimators.doubly_robust import Folds
from mcrs.estimators.estimator import Estimator, point_of
from mcrs.estimators.evidence import basis_of_weights, evidence
from mcrs.estimators.model_based import trapped_reasons
from mcrs.estimators.point import Design, Exposure, PointEstimate, mean_of
from mcrs.estimators.sample import Part, Pass, Round, Sample, once
from mcrs.estimators.support import Support
from mcrs.estimators.terms import ByEpisode, design_of
from mcrs.models.history import Finding, MarkovTest
from mcrs.models.occupancy import RESIDUAL, FoldModels
from mcrs.results.estimate import Diagnostics
from mcrs.results.verdict import MARKOV, MAX_GAP_PULL, Basis, departs_from_one, room

TEST_LEVEL = 0.01
MAX_STEP_PULL = 1.5  # standard errors. Beyond it, the bias of the fitted models shows too
LISTED, PRINTED = 10, 3  # pairs


class FiveFolds(Folds):
    count = 5


@once
def _models(sample: Sample) -> FoldModels:
    steps = sample.horizon.of_model(sample.estimand)
    logged = None if (known := sample[Support].probabilities) is None else known.logged
    return FoldModels.fit(sample[FiveFolds].tallies, sample.target, logged, sample.estimand.gamma, *steps)


@once
def _test(sample: Sample) -> MarkovTest:
    return MarkovTest.of(_models(sample))


class StepSums(Record):
    weight: float
    squared_weight: float
    heaviest: float
    """Of the steps' weights w ρ."""
    history: Floats

    def merged(self, other: StepSums) -> StepSums:
        weights = self.weight + other.weight, self.squared_weight + other.squared_weight
        return StepSums(*weights, max(self.heaviest, other.heaviest), self.history + other.history)


class StepTerms(ByEpisode):
    round, summed = Round.INFLUENCE, ("terms", "excesses")
    terms: Floats
    excesses: Floats
    """For each episode, with its sampling weight: v(S₀) + Σ w ρ δ, and Σ w (ρ − 1), whose mean should be 0."""
    totals: StepSums

    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        log, models, folds = part.log, _models(sample), part.units % FiveFolds.count
        spec = part.moves.spec(log, models.whole.tallies.moves, folds)
        sums = _native.model_effects(spec, models.by_move.ravel(), part.model_ratios, _test(sample).spec)
        first_values = models.values[folds, log.spec.state[log.offsets[:-1]]]
        terms = sums.pop("effects") + Design(log.weight).weighted(first_values)
        return cls(NO_BULK, terms, sums.pop("excesses"), StepSums(**sums))


class Overlap(NamedTuple):
    """How well the log's steps cover the target's."""

    effective_sample_size: float
    mean_weight: float
    mean_weight_error: float
    heaviest: float
    """The weight of a step, seen or not, as a share of all the episodes'."""
    lost: float
    """The share of the target's episodes that get the worst return on one side, and the best on the other."""
    missing_pairs: dict[Hashable, float]


@once
def _overlap(sample: Sample) -> Overlap:
    own, support, design = sample[StepTerms].totals, sample[Support], design_of(sample)
    total, mean_weight, error = design.total(support.episodes), 1.0, 0.0
    if not support.is_estimated:  # frequencies balance by construction
        excess = mean_of(sample[StepTerms].excesses, design)
        expected = own.weight / total - excess.value or 1
        mean_weight, error = 1 + excess.value / expected, float(np.nan_to_num(excess.standard_error)) / expected
    ratios = np.ones(1) if support.probabilities is None else support.probabilities.by_state
    if support.is_estimated or departs_from_one(mean_weight, error, 3)[0]:
        ratios = np.full(1, np.inf)
    lost, heaviest, by_pair = _models(sample).shortfall(ratios, own.heaviest / total)
    size = support.episodes * own.weight**2 / (support.steps * own.squared_weight) if own.weight else 0.0
    lost = min(max(lost, support.unsupported_share), 1)
    return Overlap(size, mean_weight, error, heaviest, lost, _worst_pairs(by_pair, sample))


def _worst_pairs(visits: Floats, sample: Sample) -> dict[Hashable, float]:
    if sample.target is None:
        return {}
    (states, actions), pairs = sample.target.labels, np.flatnonzero(visits)
    worst = np.unravel_index(pairs[np.argsort(-visits.flat[pairs], kind="stable")[:LISTED]], visits.shape)
    return {
        (states[state], actions[action]): float(visits[state, action]) for state, action in np.transpose(worst).tolist()
    }


@once
def _finding(sample: Sample) -> Finding:
    return _test(sample).finding(sample[StepTerms].totals.history)


def _is_rejected(sample: Sample) -> bool:
    return _finding(sample).p_value < TEST_LEVEL


class DoubleReinforcement(Estimator):
    """mean [v(S₀) + Σ w(S_t) ρ_t δ_t], where each episode gets w, q and v from the model of the other folds."""

    passes: tuple[type[Pass], ...] = FiveFolds, StepTerms
    needs_markov = explains_returns = True
    assumptions, precision = (MARKOV,), 10 * RESIDUAL

    def estimate(self, sample: Sample) -> PointEstimate:
        return mean_of(sample[StepTerms].terms, design_of(sample))

    def bounded_by(self, sample: Sample) -> Estimator | None:
        return None if _is_rejected(sample) else DRL

    def exposure(self, sample: Sample) -> Exposure:
        seen, overlap = evidence(sample), _overlap(sample)
        _, below, above, *_ = seen.exposure(point_of(sample, DRL).value)
        if seen.lacks_spread:
            return Exposure(math.inf, below, above)
        # What is lost has been given the value of some state.
        _, from_state_below, from_state_above, *_ = seen.exposure(_models(sample).typical_value)
        lost = overlap.lost * max(below, from_state_below), overlap.lost * max(above, from_state_above)
        return Exposure(overlap.heaviest, below, above, *lost, is_fitted=True)

    def difference_in_weight(self, sample: Sample, other: Sample) -> float:
        own, whole = _models(sample), _models(sample).whole
        if other is not sample.logged:
            others = _models(other).target_visits
        elif sample.censoring is None and sample.estimand.gamma == 1:
            others = whole.of_rewards.counts / whole.tallies.starts.sum()
        else:
            return 1.0
        # A pair that the log lacks counts as if it had been seen once.
        counts = np.maximum(whole.of_rewards.counts, whole.tallies.mean_weight)
        first, second = own.target_visits / counts, others / counts
        return float(np.abs(first - second).max() / (np.maximum(first, second).max() or 1))

    def basis(self, sample: Sample) -> Basis:
        if _is_rejected(sample):
            return super().basis(sample)
        seen, overlap, common = evidence(sample), _overlap(sample), basis_of_weights(sample)
        value, (least, most) = point_of(sample, DRL).value, seen.seen_range
        unsupported = min(sample[Support].unsupported_share, overlap.lost)
        return Basis(
            value,
            math.nan,
            math.nan,
            overlap.effective_sample_size,
            max(value - least, 0),
            max(most - value, 0),
            *room(value, seen.return_range, sample.known),
            is_bounded=common.is_bounded,
            mean_of_returns=value,
            error_of_returns=math.nan if seen.lacks_spread else 1.0,
            mean_weight=overlap.mean_weight,
            mean_weight_error=overlap.mean_weight_error,
            unsupported=unsupported,
            unseen=overlap.lost - unsupported,
            gap=_gap(overlap) or common.gap or "it comes to states that the log has too seldom",
            episodes_with_bounded_weights=common.episodes_with_bounded_weights,
            has_weights_of_episodes=False,
            clusters=common.clusters,
        )

    def reasons(self, sample: Sample, point: PointEstimate) -> list[str]:
        if _is_rejected(sample):
            p_value, summary = _finding(sample)
            return [
                f"the Markov test rejects the assumption (p = {p_value:.1g}): what follows a state and action depends "
                f"on {summary} too. The default interval is then the one that assumes nothing"
            ]
        reasons = trapped_reasons(_models(sample).trapped_mass)
        exposure, error = self.exposure(sample), point_of(sample, DRL).standard_error
        if MAX_STEP_PULL * error < (pull := exposure.weight * max(exposure.below, exposure.above)) < math.inf:
            reasons.append(
                f"the target relies on rare pairs: one step could move the value by {pull / error:.1f} standard errors"
            )
        return reasons

    def remarks(self, sample: Sample, point: PointEstimate) -> list[str]:
        overlap, exposure = _overlap(sample), self.exposure(sample)
        missing = min(sum(overlap.missing_pairs.values()), overlap.lost + overlap.heaviest)
        reach = missing * (exposure.below + exposure.above)
        if _is_rejected(sample) or not reach > MAX_GAP_PULL * point.standard_error:
            return []
        return [f"The interval is wider because {_gap(overlap)}. diagnostics.missing_pairs has more."]

    def diagnosed(self, sample: Sample, common: Diagnostics) -> Diagnostics:
        common = replace(common, markov_p_value=_finding(sample).p_value)
        if _is_rejected(sample):
            return common
        overlap = _overlap(sample)
        return replace(
            common,
            effective_sample_size=overlap.effective_sample_size,
            mean_weight=overlap.mean_weight,
            mean_weight_standard_error=overlap.mean_weight_error,
            pareto_k=math.nan,
            trapped_mass=_models(sample).trapped_mass,
            missing_pairs=overlap.missing_pairs,
        )


def _gap(overlap: Overlap) -> str:
    worst = [f"{pair!r} ({visits:.2g} visits an episode)" for pair, visits in overlap.missing_pairs.items()]
    return f"the log lacks pairs of state and action, above all {', '.join(worst[:PRINTED])}" if worst else ""


class UnderMarkov(DoubleReinforcement):
    """Another estimator that rests on the assumption, with this one's interval, test and verdict."""

    def __init__(self, own: Estimator) -> None:
        self.own, self.passes, self.needs_value_model = own, (*DRL.passes, *own.passes), own.needs_value_model

    def estimate(self, sample: Sample) -> PointEstimate:
        return self.own.estimate(sample)

    def reasons(self, sample: Sample, point: PointEstimate) -> list[str]:
        drl = point_of(sample, DRL)
        if abs(point.value - drl.value) > np.nan_to_num(drl.standard_error) + 1e-6 * abs(drl.value):
            return [*super().reasons(sample, point), f"it is over a standard error from drl, {drl.value:.4g}"]
        return super().reasons(sample, point)


DRL = DoubleReinforcement()
