"""`markov=True`: narrow where the state holds everything, and honest where it does not."""

import mcrs
import numpy as np
import pytest
from judging import covers, read
from support import assert_near, assert_share_at_least, random_mdp, random_policy

ENV = random_mdp(0, 8, 3, 0.1)
BEHAVIOR, TARGET = mcrs.Policy(random_policy(ENV, 0)), mcrs.exact.solve(ENV).policy
TRUTH = mcrs.exact.policy_value(ENV, TARGET)


def width(estimate):
    return np.ptp(estimate.confidence_interval)


def frame_of(episodes=2000, seed=0, env=ENV, **options):
    return mcrs.rollout(env, BEHAVIOR, episodes=episodes, rng=seed, **options).to_frame()


@pytest.mark.parametrize("time_limit", [None, 6])
def test_it_holds_with_few_false_alarms_and_is_far_narrower(time_limit):
    options = {"behavior": BEHAVIOR, "time_limit": time_limit, "markov": True, "episodes": 1000}
    runs = [mcrs.policy_value(ENV, TARGET, rng=seed, threads=1, **options) for seed in range(200)]
    truth = mcrs.exact.policy_value(ENV, TARGET, time_limit=time_limit)
    assert_share_at_least([covers(it, truth) for it in runs], 0.95)
    assert_share_at_least([it.diagnostics.markov_p_value >= 0.01 for it in runs], 0.99)
    assert_share_at_least([it.reliable for it in runs], 0.9)
    studied = mcrs.study(ENV, TARGET, runs=9, rng=0, **options)
    assert studied.estimators == ("drl", "wis")
    assert studied.median_width[0] < studied.median_width[1] / 3


def test_it_needs_neither_probabilities_nor_whole_episodes():
    frame = frame_of(20_000)
    leaves = np.random.default_rng(0).random(len(frame)) < 0.02 * frame["state"]
    kept = frame[(leaves.groupby(frame["episode"]).cumsum() - leaves) == 0]
    for rows in (kept, kept.drop(columns="next_state")):
        found = mcrs.policy_value(read(rows, behavior_prob=None), TARGET, markov=True)
        assert_near(found, TRUTH)
        assert found.reliable
        assert found.time_limit is None
        assert any("estimated" in it for it in found.assumptions)


def test_episodes_of_one_length_with_no_flags_have_a_clock():
    env = random_mdp(0, 8, 3, 0.0, time_limit=12)
    log = read(frame_of(env=env)[["episode", "state", "action", "reward", "behavior_prob"]])
    found = mcrs.policy_value(log, TARGET, markov=True)
    assert_near(found, mcrs.exact.policy_value(env, TARGET))
    assert found.reliable


def test_a_discounted_value_past_the_logs_own_limit():
    log = mcrs.rollout(ENV, BEHAVIOR, episodes=10_000, time_limit=4, rng=0)
    found = mcrs.policy_value(log, TARGET, markov=True, gamma=0.9, time_limit=None)
    assert_near(found, mcrs.exact.policy_value(ENV, TARGET, gamma=0.9))
    with pytest.raises(ValueError, match="none shows what follows"):
        mcrs.policy_value(log, TARGET, censoring="state", time_limit=None)


@pytest.mark.parametrize("estimator", ["drl", "model"])
def test_a_limit_that_no_logged_episode_reached_still_binds_the_target(estimator):
    """Each wait pays 1. The log's policy soon stops, and the target hardly ever does."""
    env = mcrs.MDP.from_outcomes([0, 0], [0, 1], [0, 0], [1, 1], [1, 0], [False, True], start=0, time_limit=40)
    log, patient = mcrs.rollout(env, [[0.5, 0.5]], episodes=2000, rng=0), [[0.99, 0.01]]
    assert not log.truncated.any()
    found = mcrs.policy_value(log, patient, estimator=estimator)
    assert found.value == pytest.approx(mcrs.exact.policy_value(env, patient), rel=0.01)


def test_a_state_that_hides_something_gets_the_interval_that_assumes_nothing():
    first = np.random.default_rng(0).integers(2, size=(2000, 2))
    rows = {"episode": np.arange(2000).repeat(2), "state": np.tile([0, 1], 2000), "action": first.ravel()}
    log = read(rows | {"reward": (first[:, :1] * [0, 1]).ravel(), "behavior_prob": np.full(4000, 0.5)})
    policy, options = [[0.1, 0.9]] * 2, {"return_range": (0, 1), "confidence_level": 0.9999}
    found = mcrs.policy_value(log, policy, markov=True, **options)
    assert "Markov test rejects" in found.reasons[0]
    assert found.confidence_interval == mcrs.policy_value(log, policy, **options).confidence_interval
    assert covers(found, 0.9)
    assert not found.doubts
    assert mcrs.policy_value(log, policy, markov=True, interval="t").doubts
    assert covers(mcrs.compare(log, {"new": policy}, markov=True, **options).improvement["new"], 0.4)


def test_a_deterministic_problem_raises_no_alarm():
    env = mcrs.envs.racetrack("..F\nS..", max_speed=1, noise=0)
    uniform = mcrs.Policy.uniform(env)
    found = mcrs.policy_value(
        env, uniform.mix(mcrs.exact.solve(env).policy, 0.5), behavior=uniform, markov=True, episodes=3000, rng=0
    )
    assert not found.diagnostics.markov_p_value < 0.01


def test_the_pairs_that_the_log_lacks_are_listed_and_paid_for():
    frame = frame_of().drop(columns="next_state").replace({"state": {it: f"s{it}" for it in range(8)}})
    policy = {f"s{state}": TARGET(state) for state in range(8)}
    lacking = frame["episode"][(frame["state"] == "s3") & (frame["action"] == policy["s3"])]
    log = read(frame[~frame["episode"].isin(lacking)], behavior_prob=None)
    found, whole = (mcrs.policy_value(it, policy, markov=True, return_range=(-99, 99)) for it in (log, read(frame)))
    assert list(found.diagnostics.missing_pairs) == [("s3", policy["s3"])]
    assert "'s3'" in found.remarks[0]
    assert not found.reliable
    assert width(found) > 10 * width(whole)
    assert not whole.diagnostics.missing_pairs


def test_other_markov_estimators_share_the_interval():
    found = mcrs.compare(read(frame_of()), {"best": TARGET}, markov=True, estimators=["model", "drl", "wis"])
    model, drl, wis = found.estimates.values()
    assert model.confidence_interval == drl.confidence_interval != wis.confidence_interval
    assert model.value != drl.value
    assert found.improvement["best"].confidence_interval.low > 0


@pytest.mark.parametrize("markov", [False, True])
def test_the_difference_of_close_policies_is_sharp(markov):
    close = {name: BEHAVIOR.mix(TARGET, share) for name, share in (("a", 0.101), ("b", 0.1))}
    comparison = mcrs.compare(read(frame_of()), close, markov=markov)
    found = comparison.difference["a", "b"]
    assert_near(found, np.subtract(*(mcrs.exact.policy_value(ENV, it) for it in close.values())))
    assert width(found) < width(comparison.improvement["a"]) / 20


def test_a_model_of_many_states_is_sparse():
    """Copies of one problem, so many that a dense matrix of their states would take 50 GB."""
    size, (state, action, next_state, *others) = 10_000, ENV.outcomes
    shift = ENV.n_states * np.arange(size).repeat(len(state))
    outcomes = np.tile(state, size) + shift, np.tile(action, size), np.tile(next_state, size) + shift
    start = np.pad(ENV.start, (0, (size - 1) * ENV.n_states))
    env = mcrs.MDP.from_outcomes(
        *outcomes, *(np.tile(it, size) for it in others), start=start, states=range(len(start))
    )
    behavior, target = (np.tile(it.probabilities, (size, 1)) for it in (BEHAVIOR, TARGET))
    found = mcrs.policy_value(mcrs.rollout(env, behavior, episodes=2000, rng=0), target, markov=True)
    assert_near(found, TRUTH)
    assert found.reliable


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"state": None, "next_state": None}, {"policy": mcrs.Policy.always(0)}, "markov=True.* no states"),
        ({"extra": "behavior_prob"}, {"policy": "behavior_prob"}, "as a table"),
        ({}, {"estimator": "wis"}, "choose drl"),
        ({}, {"clip": 2}, "clip makes no sense"),
        ({}, {"tail": 0}, "tail makes no sense"),
        ({}, {"markov": "yes"}, "markov"),
    ],
)
def test_what_cannot_go_with_it(columns, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mcrs.policy_value(read(frame_of(50), **columns), **{"policy": TARGET, "markov": True} | options)
