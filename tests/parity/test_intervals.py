"""Intervals with a bound on the ratios, and paired differences, against the reference."""

import mcrs
import numpy as np
import pytest
from gathered import sample
from reference import designs, evaluation, intervals
from scipy import stats

CHI_SQUARED = stats.chi2.ppf(0.95, 1)
BEHAVIOR, TARGET, OTHER = np.array([[0.6, 0.3, 0.1], [0.1, 0.2, 0.7], [0.3, 0.6, 0.1]])
Q = np.array([[0.1, 0.2, 0.3], [0.6, 0.7, 0.8]])


def trial(seed, size):
    """One step, with returns from 0 to 1 that `Q` explains most of."""
    rng = np.random.default_rng(seed)
    state, action = rng.integers(2, size=size), rng.choice(3, size, p=BEHAVIOR)
    reward = Q[state, action] + rng.choice([-0.1, 0.02, 0.08], size)
    rows = {"state": state, "action": action, "reward": reward, "behavior_prob": BEHAVIOR[action]}
    return mcrs.Episodes.from_frame(rows, episode=None)


def weights_of(log, policy):
    return (policy / BEHAVIOR)[log.action]


def tighter(first, second):
    return max(first[0], second[0]), min(first[1], second[1])


def wis_interval(weights, returns, bound, low, high):
    """The plain ends count only where one more episode could move the value by over 1 / z standard errors."""
    value, influences = designs.weighted_mean(returns, weights)
    reach = bound * (value - low), bound * (high - value)
    bounded = intervals.bounded_interval(value, influences, *reach, CHI_SQUARED)
    if max(reach) / len(returns) * CHI_SQUARED**0.5 <= designs.standard_error(influences):
        return bounded
    return tighter(bounded, evaluation.likelihood_interval(weights, returns, low, high, CHI_SQUARED))


@pytest.mark.parametrize("size", [40, 300])
@pytest.mark.parametrize("return_range", [(0, 1), (-3, 2)])
def test_wis_on_one_step(size, return_range):
    log = trial(0, size)
    found = mcrs.policy_value(log, [TARGET] * 2, return_range=return_range)
    weights, returns = weights_of(log, TARGET).tolist(), log.reward.tolist()
    expected = wis_interval(weights, returns, max(TARGET / BEHAVIOR), *return_range)
    assert found.confidence_interval == pytest.approx(expected, abs=1e-7)


def test_on_several_steps_the_bound_is_the_largest_ratio_times_the_largest_weight_that_met_one():
    drawn = sample(0, 150, time_limit=3)
    episodes, target = [steps for steps, _ in drawn.episodes], drawn.target
    ratio = max(target[it.state][it.action] / it.behavior_prob for steps in episodes for it in steps)
    heaviest = max(evaluation.weight(steps, target, t - 1) for steps in episodes for t in range(len(steps)))
    weights = [evaluation.weight(steps, target, len(steps)) for steps in episodes]
    returns = [sum(it.reward for it in steps) for steps in episodes]
    found = mcrs.policy_value(drawn.log(), target, return_range=(-8, 8))
    assert found.confidence_interval == pytest.approx(wis_interval(weights, returns, ratio * heaviest, -8, 8), abs=1e-7)
    plain = evaluation.likelihood_interval(weights, returns, -8, 8, CHI_SQUARED)
    assert np.ptp(found.confidence_interval) < np.ptp(plain)


def test_max_ratio_gives_the_bound_where_the_log_shows_none():
    rng = np.random.default_rng(0)
    behavior, weights, returns = rng.uniform(0.1, 0.3, 100), rng.uniform(0, 2, 100), rng.random(100)
    rows = {"reward": returns, "behavior_prob": behavior, "new": weights * behavior}
    log = mcrs.Episodes.from_frame(rows, episode=None, extra="new")
    found = mcrs.policy_value(log, "new", return_range=(0, 1), max_ratio=3)
    expected = wis_interval(weights.tolist(), returns.tolist(), 3, 0, 1)
    assert found.confidence_interval == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("return_range", [(0, 1), None])
def test_a_good_value_model_narrows_the_interval(return_range):
    log = trial(1, 300)
    weights, residuals = weights_of(log, TARGET), log.reward - Q[log.state, log.action]
    value, influences = designs.weighted_mean(((Q @ TARGET)[log.state] + weights * residuals).tolist(), [1] * 300)
    centre = np.average(log.reward, weights=weights)
    reach = (centre, 1 - centre) if return_range else (-residuals.min(), residuals.max())
    expected = intervals.bounded_interval(value, influences, *max(TARGET / BEHAVIOR) * np.array(reach), CHI_SQUARED)
    found = mcrs.policy_value(log, [TARGET] * 2, estimator="dr", q=Q, return_range=return_range)
    assert found.confidence_interval == pytest.approx(expected, abs=1e-7)
    by_returns = mcrs.policy_value(log, [TARGET] * 2, return_range=return_range)
    assert np.ptp(expected) < np.ptp(by_returns.confidence_interval)


def test_a_bad_value_model_leaves_the_interval_of_the_weighted_returns():
    log = trial(1, 300)
    found = mcrs.policy_value(log, [TARGET] * 2, estimator="dr", q=-5 * Q, return_range=(0, 1))
    expected = wis_interval(weights_of(log, TARGET).tolist(), log.reward.tolist(), max(TARGET / BEHAVIOR), 0, 1)
    assert found.confidence_interval == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("design", ["", "weights and clusters"])
@pytest.mark.parametrize("estimator", ["is", "wis", "pdis", "dr", "wpdis", "mis", "model"])
def test_improvements_and_differences_are_paired(estimator, design):
    first = sample(1, 21, design)
    second = first._replace(target=[row[::-1] for row in first.target])
    options = {"q": first.q} if estimator == "dr" else {}
    found = mcrs.compare(first.log(), {1: first.target, 2: second.target}, estimators=estimator, gamma=0.7, **options)
    returns = [sum(0.7**t * it.reward for t, it in enumerate(steps)) for steps, _ in first.episodes]
    estimates = first.estimate(estimator, 0.7), second.estimate(estimator, 0.7)
    own, other = ((it(first.counts), designs.influences(it, first.counts)) for it in estimates)
    logged = designs.weighted_mean(returns, first.counts)
    assert found.behavior_value == pytest.approx(logged[0], abs=1e-12)
    for estimate, (value, influences), (less, of_less) in [
        (found.improvement[1], own, logged),
        (found.improvement[2], other, logged),
        (found.difference[1, 2], own, other),
        (found.difference[2, 1], other, own),
    ]:
        assert estimate.value == pytest.approx(value - less, abs=1e-10)
        error = designs.standard_error(np.subtract(influences, of_less), first.clusters)
        assert estimate.standard_error == pytest.approx(error, rel=1e-5)


def test_plain_paired_intervals_hold_together():
    rng = np.random.default_rng(0)
    behavior, returns = rng.uniform(0.1, 0.3, 80), rng.random(80)
    weights = {"a": rng.uniform(0, 2.2, 80), "b": rng.uniform(0.3, 1.5, 80), "logged": np.ones(80)}
    rows = {"reward": returns, "behavior_prob": behavior} | {name: it * behavior for name, it in weights.items()}
    log = mcrs.Episodes.from_frame(rows, episode=None, extra=["a", "b"])
    found = mcrs.compare(log, {"a": "a", "b": "b"}, return_range=(0, 1))
    z = intervals.simultaneous_quantile([designs.weighted_mean(returns, it)[1] for it in weights.values()], 0.95)
    for estimate, names in (found.improvement["a"], ("a", "logged")), (found.difference["b", "a"], ("b", "a")):
        expected = intervals.paired_interval(*(weights[it].tolist() for it in names), returns.tolist(), 0, 1, z**2)
        assert estimate.confidence_interval == pytest.approx(expected, abs=1e-6)


def test_the_simultaneous_quantile_holds_for_normal_errors_and_beats_bonferroni():
    rng = np.random.default_rng(0)
    influences = rng.normal(size=(4, 6)) * [[1], [1], [3], [0.3]]
    z = intervals.simultaneous_quantile(influences.tolist(), 0.95)
    differences = np.array([influences[i] - influences[j] for i in range(4) for j in range(i)])
    errors = rng.normal(size=(100_000, 6)) @ differences.T / np.linalg.norm(differences, axis=1)
    assert np.quantile(np.abs(errors).max(axis=1), 0.95) < z < stats.norm.isf(0.025 / 6)


@pytest.mark.parametrize("size", [60, 600])
def test_bounded_paired_intervals(size):
    """One more episode may have the largest weight of either policy, or of their difference if enough rows show it."""
    log, policies = trial(2, size), {"a": TARGET, "b": OTHER, "logged": BEHAVIOR}
    found = mcrs.compare(log, {it: [policies[it]] * 2 for it in "ab"}, estimators="wis", return_range=(0, 1))
    weights = {name: weights_of(log, it).tolist() for name, it in policies.items()}
    means = {name: designs.weighted_mean(log.reward.tolist(), it) for name, it in weights.items()}
    z = intervals.simultaneous_quantile([influences for _, influences in means.values()], 0.95)
    for estimate, other in (found.improvement["a"], "logged"), (found.difference["a", "b"], "b"):
        (value, influences), (less, of_less) = means["a"], means[other]
        bound, other_bound = max(TARGET / BEHAVIOR), max(policies[other] / BEHAVIOR)
        reach = np.maximum(bound * np.array([value, 1 - value]), other_bound * np.array([1 - less, less]))
        if size == 600:
            reach *= min(max(abs(TARGET - policies[other]) / BEHAVIOR) / max(bound, other_bound), 1)
        expected = intervals.bounded_interval(value - less, np.subtract(influences, of_less).tolist(), *reach, z**2)
        if size == 60:
            plain = intervals.paired_interval(weights["a"], weights[other], log.reward.tolist(), 0, 1, z**2)
            expected = tighter(expected, plain)
        assert estimate.confidence_interval == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("design", ["", "weights and clusters"])
@pytest.mark.parametrize("estimator", ["is", "wis"])
def test_an_improvement_allows_for_estimated_propensities_where_that_adds_to_its_error(estimator, design):
    added = []
    for seed in range(4):
        drawn = sample(seed, 30, design)
        log = drawn.log(without=["behavior_prob"])
        found = mcrs.compare(log, {"new": drawn.target}, behavior=mcrs.Policy.estimate(log), estimators=estimator)
        fixed, refitted = (
            designs.standard_error(designs.influences(gain(drawn, estimator, it), drawn.counts), drawn.clusters)
            for it in (False, True)
        )
        assert found.improvement["new"].value == pytest.approx(gain(drawn, estimator, False)(drawn.counts), abs=1e-12)
        assert found.improvement["new"].standard_error == pytest.approx(max(fixed, refitted), rel=1e-5)
        added.append(refitted > fixed)
    assert any(added)


def gain(drawn, estimator, refits):
    """The improvement as a function of the sampling weights, which the frequencies follow if it `refits`."""
    returns = [sum(it.reward for it in steps) for steps, _ in drawn.episodes]

    def of(counts):
        episodes = designs.with_frequencies(drawn.episodes, counts if refits else drawn.counts)
        value = evaluation.first_step(estimator, episodes, counts, drawn.target, 1)
        return value - designs.weighted_mean(returns, counts)[0]

    return of
