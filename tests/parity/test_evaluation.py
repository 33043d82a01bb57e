"""`policy_value` against the reference, on the same episodes."""

import mcrs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcrs.estimators.registry import ESTIMATORS
from reference import evaluation, tables
from scipy import stats
from support import as_reference, random_mdp, random_policy, z_limit


def setting(seed, episodes, time_limit=None):
    env = random_mdp(seed, 3, 2, stop=0.35, time_limit=time_limit)
    log = mcrs.rollout(env, random_policy(env, seed), episodes=episodes, rng=seed)
    return log, random_policy(env, seed + 1), np.random.default_rng(seed).normal(size=(4, 2))


def test_the_three_episodes():
    rows = {"episode": [0, 1, 1, 2, 2, 2], "reward": [1, 0, 2, 1, 0, 4], "behavior_prob": [0.25] * 6}
    extra = {"new": np.array([2, 0.5, 2, 1, 0.5, 3]) / 4, "q": [0.5] * 6, "v": [1] * 6}
    known = {"is": 23 / 6, "wis": 23 / 9, "pdis": 11 / 3, "wpdis": 58 / 21, "dr": 17 / 4, "wdr": 145 / 42}
    found = mcrs.compare(
        mcrs.Episodes.from_frame(rows | extra, extra=extra), {"new": "new"}, estimators=known, q="q", v="v"
    )
    assert {name: found["new", name].value for name in known} == pytest.approx(known, rel=1e-14)


@pytest.mark.parametrize("estimator", ["is", "wis", "pdis", "dais", "wdais", "dr"])
@given(seed=st.integers(0, 10**6), gamma=st.sampled_from([0, 0.9, 1]), data=st.data())
def test_the_tables_estimators_at_the_first_step(estimator, seed, gamma, data):
    log, target, q = setting(seed, 30)
    options = {"estimator": estimator, "gamma": gamma} | ({"q": q} if estimator == "dr" else {})
    options |= data.draw(st.sampled_from([{}, {"clip": 1.1}, {"lookahead": 2, "tail": np.arange(4.0)}]))
    options |= data.draw(st.sampled_from([{}, {"baseline": 2}])) if estimator in ("is", "pdis", "dais") else {}
    # With a state of their own for the first step, the episodes' terms are that state's.
    episodes = [
        it._replace(steps=[it.steps[0]._replace(state=it.steps[0].state + 4), *it.steps[1:]])
        for it in as_reference(log)
    ]
    twice = {name: np.concatenate([it, it]) for name, it in options.items() if name == "q"}
    each = [
        tables.values([it], np.concatenate([target, target]), by_pair=False, window=1, **options | twice)
        for it in episodes
    ]
    terms = np.array([next(iter(it.values()))[0] for it in each])
    found = mcrs.policy_value(log, target, **options)
    if not estimator.startswith("w"):
        assert found.value == pytest.approx(terms.mean(), abs=1e-12)
        assert found.standard_error == pytest.approx(stats.sem(terms), rel=1e-10)
    one_start = log[log.state[log.offsets[:-1]] == log.state[0]]
    expected = tables.values(as_reference(one_start), target, by_pair=False, window=1, **options)[log.state[0]]
    assert mcrs.policy_value(one_start, target, **options).value == pytest.approx(expected[0], abs=1e-12)


@pytest.mark.parametrize("estimator", ["wpdis", "wdr", "mis", "model"])
@pytest.mark.parametrize(("gamma", "time_limit"), [(0.7, None), (1, 3)])
@settings(max_examples=3)
@given(seed=st.integers(0, 10**6))
def test_values_and_delta_method_errors(estimator, gamma, time_limit, seed):
    log, target, q = setting(seed, 25, time_limit)
    episodes, plain = as_reference(log), (target.tolist(), gamma)
    horizon = time_limit if log.truncated.any() else 150
    estimate = {
        "wpdis": lambda counts: evaluation.per_step_weighted(episodes, counts, *plain),
        "wdr": lambda counts: evaluation.per_step_weighted(episodes, counts, *plain, q),
        "mis": lambda counts: evaluation.marginalised(episodes, counts, *plain),
        "model": lambda counts: evaluation.model(episodes, counts, *plain, horizon),
    }[estimator]
    found = mcrs.policy_value(log, target, estimator=estimator, gamma=gamma, **({"q": q} if estimator == "wdr" else {}))
    value = estimate([1] * 25)
    assert found.value == pytest.approx(value, abs=1e-12)
    influences = np.array([(estimate((1 + 1e-6 * row).tolist()) - value) / 1e-6 for row in np.eye(25)])
    assert found.standard_error == pytest.approx(np.sqrt(influences @ influences * 25 / 24), rel=1e-4)
    most = int(np.abs(influences).argmax())
    assert found.diagnostics.influential_episodes[most] == pytest.approx(influences[most], rel=1e-4)


@pytest.mark.parametrize("estimator", ["is", "wis", "pdis", "wpdis", "dr", "wdr"])
def test_a_run_of_one_step_episodes_counts_as_it_does_among_longer_ones(estimator):
    log, target, q = setting(0, 12_000, None)
    assert (log.lengths == 1).sum() > 1100  # two blocks and a part
    mixed, grouped = (
        mcrs.policy_value(it, target, estimator=estimator, gamma=0.7, **({"q": q} if "dr" in estimator else {}))
        for it in (log, log[np.argsort(-log.lengths)])
    )
    assert (grouped.value, grouped.standard_error) == pytest.approx((mixed.value, mixed.standard_error), rel=1e-9)
    assert grouped.confidence_interval == pytest.approx(mixed.confidence_interval, rel=1e-6)
    np.testing.assert_allclose(
        grouped.diagnostics.effective_sample_size_by_step, mixed.diagnostics.effective_sample_size_by_step
    )


@pytest.mark.parametrize("time_limit", [None, 3])
def test_the_default_value_model_judges_each_half_with_the_others_model(time_limit):
    log, target, _ = setting(0, 200, time_limit)
    episodes, terms = as_reference(log), []
    for half in (0, 1):
        qs = evaluation.fitted_action_values(
            episodes[1 - half :: 2], [1] * 100, target.tolist(), 0.7, time_limit or 120
        )
        for steps, _ in episodes[half::2]:
            q = [np.array(qs[-1 - t if time_limit else -1][step.state]) for t, step in enumerate(steps)]
            ratios = [target[step.state, step.action] / step.behavior_prob for step in steps]
            columns = (
                [row[step.action] for row, step in zip(q, steps, strict=True)],
                [row @ target[step.state] for row, step in zip(q, steps, strict=True)],
            )
            terms.append(tables.terms("dr", [step.reward for step in steps], ratios, 0.7, *columns, 0)[0])
    assert mcrs.policy_value(log, target, estimator="dr", gamma=0.7).value == pytest.approx(np.mean(terms), abs=1e-12)


@given(
    seed=st.integers(0, 10**6), episodes=st.integers(2, 60), spread=st.sampled_from([0, 0.3, 3]), zeros=st.booleans()
)
def test_the_likelihood_interval(seed, episodes, spread, zeros):
    rng = np.random.default_rng(seed)
    weights = rng.lognormal(0, spread, episodes).clip(max=1000) * (rng.random(episodes) < 1 - 0.3 * zeros)
    returns = rng.random(episodes).round(0 if zeros else 3)
    rows = {"reward": returns, "behavior_prob": np.full(episodes, 1e-3), "new": weights / 1000}
    found = mcrs.policy_value(mcrs.Episodes.from_frame(rows, episode=None, extra="new"), "new", return_range=(0, 1))
    expected = evaluation.likelihood_interval(weights.tolist(), returns.tolist(), 0, 1, stats.chi2.ppf(0.95, 1))
    assert found.confidence_interval == pytest.approx(expected, abs=1e-8)
    assert found.confidence_interval.low < found.confidence_interval.high


@pytest.mark.parametrize("estimator", ["pdis", "wis", "wpdis", "wdr"])
@pytest.mark.parametrize("in_parts", [False, True])
def test_the_bootstrap_against_resampling_the_log_itself(estimator, in_parts):
    log, target, q = setting(1, 45)
    options = {"estimator": estimator} | ({"q": q} if estimator == "wdr" else {})
    rng, resamples = np.random.default_rng(0), 1000
    values = np.array(
        [
            mcrs.policy_value(log[rng.integers(45, size=45)], target, interval=None, **options).value
            for _ in range(resamples)
        ]
    )
    source = [log[:13], log[13:]] if in_parts else log
    found = mcrs.policy_value(
        source, target, interval="bootstrap", n_resamples=50_000, confidence_level=0.6, rng=0, **options
    )
    for end, share in zip(found.confidence_interval, (0.2, 0.8), strict=True):
        assert abs((values < end).mean() - share) < z_limit(2) * np.sqrt(0.16 * (1 / resamples + 1 / 50_000))


def test_a_log_in_parts_with_labels_of_their_own_gives_the_same_answers():
    log, target, _ = setting(3, 400, time_limit=6)
    frame = log.to_frame().assign(
        state=lambda rows: rows.state.map("s{}".format), next_state=lambda rows: rows.next_state.map("s{}".format)
    )
    policy = {f"s{state}": row for state, row in enumerate(target)}
    whole = mcrs.compare(mcrs.Episodes.from_frame(frame), {"new": policy}, estimators=ESTIMATORS)
    parts = [mcrs.Episodes.from_frame(part) for _, part in frame.groupby(np.digitize(frame.episode, [1, 2, 5, 100]))]
    streamed = mcrs.compare(parts, {"new": policy}, estimators=ESTIMATORS)
    for key, estimate in whole.estimates.items():
        found = streamed[key]
        assert (found.value, found.standard_error, *found.confidence_interval) == pytest.approx(
            (estimate.value, estimate.standard_error, *estimate.confidence_interval), rel=1e-8
        )
    assert mcrs.policy_value(iter(parts), policy).value == pytest.approx(whole["new", "wis"].value)
    with pytest.raises(ValueError, match="wpdis needs more than one pass"):
        mcrs.policy_value(iter(parts), policy, estimator="wpdis")


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_k_finds_the_shape_of_a_tail(shape):
    weights = stats.genpareto.rvs(shape, size=400_000, random_state=0)
    rows = {
        "reward": np.ones(len(weights)),
        "behavior_prob": np.full(len(weights), 1 / weights.max()),
        "new": weights / weights.max(),
    }
    found = mcrs.policy_value(mcrs.Episodes.from_frame(rows, episode=None, extra="new"), "new")
    assert abs(found.diagnostics.pareto_k - shape) < z_limit() * (1 + shape) / np.sqrt(3 * np.sqrt(len(weights)))
