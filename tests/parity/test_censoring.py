"""`censoring=` against the reference, on the same episodes."""

import mcrs
import numpy as np
import pytest
from gathered import ESTIMATORS, STAYING, assert_table_matches, censored, sample
from reference import designs, evaluation, tables

KINDS = "column", "state", "next state"


def is_censored(episode, time_limit):
    return episode.stopped_in is not None and len(episode.steps) != time_limit


def setting(kind, size, design="", time_limit=None):
    """The sample, its log, the argument for `censoring`, and each step's ratio for staying."""
    samples = (
        censored(sample(seed, size, design, time_limit=time_limit), kind == "next state") for seed in range(5, 25)
    )
    drawn = next(it for it in samples if sum(is_censored(episode, time_limit) for episode in it.episodes) >= 5)
    if kind == "column":
        staying = [[STAYING[step.state] - 0.1 * step.action for step in steps] for steps, _ in drawn.episodes]
        log, name = drawn.log(stays=staying), "stays"
    else:
        staying = designs.staying_by_state(drawn.episodes, drawn.counts, time_limit, kind == "next state")
        log, name = drawn.log(), "state"
    ratios = designs.staying_ratios(drawn.episodes, staying, time_limit)
    assert sum(own[-1] == 0 for own in ratios) >= 5
    return drawn, log, name, ratios


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(("design", "time_limit"), [("", None), ("weights and clusters", 3)])
def test_values_and_errors_given_the_probabilities(estimator, kind, design, time_limit):
    drawn, log, name, ratios = setting(kind, 30, design, time_limit)
    weighted = drawn._replace(episodes=designs.with_staying(drawn.episodes, ratios))
    estimate = weighted.estimate(estimator, 0.6, time_limit or 40, ratios if kind == "column" else None)
    options = {"gamma": 0.6, "censoring": name, "time_limit": time_limit} | drawn.options(estimator)
    found = mcrs.policy_value(log, drawn.target, **options)
    assert found.value == pytest.approx(estimate(drawn.counts), abs=1e-10)
    error = designs.standard_error(designs.influences(estimate, drawn.counts), drawn.clusters)
    assert found.standard_error == pytest.approx(error, rel=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("estimator", [None, *ESTIMATORS[:6]])
@pytest.mark.parametrize(("design", "visits"), [("", "every"), ("weights and clusters", "first")])
def test_tables(estimator, kind, design, visits):
    drawn, log, name, ratios = setting(kind, 90, design)
    target, options = estimator and drawn.target, {"gamma": 0.9, "visits": visits} | drawn.options(estimator or "wis")
    gathering = {"counts": drawn.counts, "clusters": drawn.clusters, "staying": ratios}
    for by_pair, call in enumerate((mcrs.state_values, mcrs.action_values)):
        expected = tables.values(drawn.episodes, target, by_pair=by_pair, **gathering, **options)
        assert_table_matches(call(log, target, censoring=name, **options), expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("design", ["", "weights and clusters"])
def test_the_logs_own_policy_is_weighted_too(kind, design):
    drawn, log, name, ratios = setting(kind, 90, design)
    returns = np.array([sum(step.reward for step in steps) for steps, _ in drawn.episodes])
    logged = np.multiply(drawn.counts, [tables.product(own) for own in ratios])
    weights = logged * [evaluation.weight(steps, drawn.target, len(steps)) for steps, _ in drawn.episodes]
    (old, of_old), (new, of_new) = (designs.weighted_mean(returns, it) for it in (logged, weights))

    found = mcrs.compare(log, {"new": drawn.target}, estimators="wis", censoring=name)
    assert found.behavior_value == pytest.approx(old, abs=1e-12)
    for estimate, value, influences in [
        (mcrs.policy_value(log, censoring=name), old, of_old),
        (found.improvement["new"], new - old, np.subtract(of_new, of_old)),
    ]:
        expected = value, designs.standard_error(influences, drawn.clusters)
        assert (estimate.value, estimate.standard_error) == pytest.approx(expected, abs=1e-12)
    below = designs.weighted_mean(returns <= 0.1, weights)[0]
    assert mcrs.return_distribution(log, drawn.target, censoring=name).cdf(0.1) == pytest.approx(below, abs=1e-12)
