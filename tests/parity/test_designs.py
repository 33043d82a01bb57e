"""Sampling weights and clusters against the reference, and against statsmodels."""

import mcrs
import numpy as np
import pytest
from gathered import ESTIMATORS, assert_table_matches, sample
from reference import designs, evaluation, tables
from statsmodels.regression.linear_model import WLS

DESIGNS = "weights", "clusters", "weights and clusters"


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(("design", "gamma", "time_limit"), [(DESIGNS[2], 0.7, None), *((it, 1, 3) for it in DESIGNS)])
def test_values_and_delta_method_errors(estimator, design, gamma, time_limit):
    drawn = sample(0, 21, design, time_limit=time_limit)
    estimate = drawn.estimate(estimator, gamma, time_limit or 40)
    found = mcrs.policy_value(drawn.log(), drawn.target, gamma=gamma, **drawn.options(estimator))
    assert found.value == pytest.approx(estimate(drawn.counts), abs=1e-10)
    error = designs.standard_error(designs.influences(estimate, drawn.counts), drawn.clusters)
    assert found.standard_error == pytest.approx(error, rel=1e-5)


@pytest.mark.parametrize("design", DESIGNS)
def test_the_default_value_model_is_fitted_to_the_other_half_of_the_units(design):
    drawn, terms = sample(1, 60, design), {}
    for half in (0, 1):
        others = [i for i, unit in enumerate(drawn.units) if unit % 2 != half]
        episodes, counts = [drawn.episodes[i] for i in others], [drawn.counts[i] for i in others]
        q = evaluation.fitted_action_values(episodes, counts, drawn.target, 0.7, 40)[-1]
        for i in set(range(60)) - set(others):
            terms[i] = evaluation.first_step_terms("dr", drawn.episodes[i].steps, drawn.target, 0.7, q)[0]
    value, influences = designs.weighted_mean([terms[i] for i in range(60)], drawn.counts)
    found = mcrs.policy_value(drawn.log(), drawn.target, estimator="dr", gamma=0.7)
    assert (found.value, found.standard_error) == pytest.approx(
        (value, designs.standard_error(influences, drawn.clusters)), abs=1e-10
    )


@pytest.mark.parametrize("estimator", [*ESTIMATORS, "magic", "drl"])
def test_equal_weights_and_clusters_of_one_change_nothing(estimator):
    drawn = sample(2, 60)
    plain, designed = (
        mcrs.policy_value(it.log(), it.target, estimator=estimator)
        for it in (drawn, drawn._replace(counts=[7] * 60, clusters=list(range(60, 0, -1))))
    )
    assert (designed.value, designed.standard_error) == pytest.approx((plain.value, plain.standard_error), rel=1e-6)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("estimator", [None, *ESTIMATORS[:6]])
@pytest.mark.parametrize("visits", ["first", "every"])
def test_tables(estimator, design, visits):
    drawn = sample(3, 60, design)
    target, log = estimator and drawn.target, drawn.log()
    options = {"gamma": 0.9, "visits": visits} | drawn.options(estimator or "wis")
    for by_pair, call in enumerate((mcrs.state_values, mcrs.action_values)):
        expected = tables.values(
            drawn.episodes, target, by_pair=by_pair, counts=drawn.counts, clusters=drawn.clusters, **options
        )
        assert_table_matches(call(log, target, **options), expected)


def test_the_distribution_of_returns():
    drawn = sample(4, 60, "weights and clusters")
    weights = np.multiply(drawn.counts, [evaluation.weight(it, drawn.target, len(it)) for it, _ in drawn.episodes])
    returns = [sum(step.reward for step in steps) for steps, _ in drawn.episodes]
    found = mcrs.return_distribution(drawn.log(), drawn.target)
    for x in np.linspace(-3, 3, 13):
        assert found.cdf(x) == pytest.approx(designs.weighted_mean([it <= x for it in returns], weights)[0], abs=1e-12)


@pytest.mark.parametrize("design", DESIGNS)
def test_one_step_errors_agree_with_statsmodels(design):
    rng, size = np.random.default_rng(0), 2000
    unit, action = (100 * rng.random(size) ** 2).astype(int), rng.integers(2, size=size)
    reward = rng.normal(size=100)[unit] * (1 + action) + rng.normal(size=size)
    weight = rng.lognormal(0, 0.7, size) if "weights" in design else np.ones(size)
    log = mcrs.Episodes.from_frame(
        {"state": 0 * unit, "action": action, "reward": reward, "behavior_prob": [0.5] * size, "u": unit, "w": weight},
        episode=None,
        cluster="u" if "clusters" in design else None,
        weight="w" if "weights" in design else None,
    )
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": unit}} if "clusters" in design else {"cov_type": "HC1"}
    mean, arms = (WLS(reward, x, weight).fit(**errors) for x in (np.ones(size), np.eye(2)[action]))
    compared = mcrs.compare(log, {it: mcrs.Policy.always(it) for it in (0, 1)}, estimators="wis")
    for found, fit, contrast in [
        (mcrs.policy_value(log), mean, [1]),
        (mcrs.state_values(log), mean, [1]),
        (compared[0, "wis"], arms, [1, 0]),
        (compared[1, "wis"], arms, [0, 1]),
        (compared.difference[1, 0], arms, [-1, 1]),
    ]:
        expected = fit.t_test(contrast)
        assert found.value == pytest.approx(expected.effect.item(), rel=1e-10)
        assert found.standard_error == pytest.approx(expected.sd.item(), rel=0.02)
    assert mcrs.action_values(log).standard_error[0] == pytest.approx(arms.bse, rel=0.02)
