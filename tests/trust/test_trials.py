"""On randomised trials the default interval is as sharp as the t interval, and differences hold together."""

import pickle

import mcrs
import numpy as np
import pytest
from judging import assert_seldom_falsely_confident, covers, read
from scipy import stats
from support import assert_near, assert_share_at_least

ROWS, STATES = 2000, 4


def design(actions):
    """The state matters far more than the noise, and the action somewhat."""
    means = 4.0 * np.arange(STATES)[:, None] + np.linspace(0, 1, actions)
    uniform = np.full(means.shape, 1 / actions)
    return means, {"last": np.eye(actions)[[-1] * STATES], "nudge": 0.9 * uniform + 0.1 * np.eye(actions)[0]}


def trial(actions, seed=0, **columns):
    (means, targets), rng = design(actions), np.random.default_rng(seed)
    state, action = rng.integers(STATES, size=ROWS), rng.integers(actions, size=ROWS)
    extra = {name: it[state, action] for name, it in targets.items()} | {"q": means[state, action]}
    extra |= {f"v_{name}": (it * means).sum(axis=1)[state] for name, it in targets.items()}
    rows = {"state": state, "action": action, "reward": rng.normal(extra["q"]), "behavior_prob": [1 / actions] * ROWS}
    return read(rows | extra, episode=None, extra=list(extra), **columns)


def widths(comparison):
    estimates = *comparison.estimates.values(), *comparison.improvement.values(), *comparison.difference.values()
    return np.array([np.ptp(it.confidence_interval) for it in estimates])


@pytest.mark.parametrize("actions", [2, 10])
@pytest.mark.parametrize("estimator", ["wis", "is", "dr"])
@pytest.mark.parametrize("as_column", [False, True])
@pytest.mark.parametrize("is_estimated", [False, True])
def test_the_default_is_about_as_narrow_as_the_t_interval(actions, estimator, as_column, is_estimated):
    log, targets = trial(actions), design(actions)[1]
    options = {"estimators": estimator, "behavior": mcrs.Policy.estimate(log) if is_estimated else None}
    if as_column:
        targets = {name: name for name in targets}
        options |= {"q": "q", "v": {name: f"v_{name}" for name in targets}} if estimator == "dr" else {}
    default, student = (widths(mcrs.compare(log, targets, interval=it, **options)) for it in ("auto", "t"))
    assert (default < 1.2 * student).all()


def test_a_good_value_model_narrows_it():
    wis, dr = (mcrs.compare(trial(2), design(2)[1], estimators=it).improvement["last"] for it in ("wis", "dr"))
    assert np.ptp(dr.confidence_interval) < np.ptp(wis.confidence_interval) / 3
    assert "(dr," in dr.description


@pytest.mark.parametrize("is_estimated", [False, True])
def test_improvements_and_differences_hold_together(is_estimated):
    means, targets = design(3)
    values = {name: (it * means).sum(axis=1).mean() for name, it in targets.items()}
    hits = []
    for log in (trial(3, seed, state=None) for seed in range(400)):
        policies = {"last": mcrs.Policy.always(2), "nudge": mcrs.Policy.always(0).soften(0.9)}
        found = mcrs.compare(
            log, policies, estimators="wis", behavior=mcrs.Policy.estimate(log) if is_estimated else None
        )
        gains = [covers(it, values[name] - means.mean()) for name, it in found.improvement.items()]
        hits.append(all(gains) and covers(found.difference["last", "nudge"], values["last"] - values["nudge"]))
    assert_share_at_least(hits, 0.95)


def test_the_luck_of_the_actions_counts_in_an_improvement_on_frequencies():
    """With rewards that the action decides, all of the error is in the log's own mean."""
    action = np.random.default_rng(0).integers(2, size=ROWS)
    log = read({"action": action, "reward": action}, episode=None)
    even = mcrs.Policy.always(0).soften(1)
    gain = mcrs.compare(log, {"even": even}, estimators="wis", behavior=mcrs.Policy.estimate(log)).improvement["even"]
    assert gain.standard_error == pytest.approx(action.std(ddof=1) / np.sqrt(ROWS))
    assert np.ptp(gain.confidence_interval) > 3.9 * gain.standard_error


@pytest.mark.parametrize("interval", ["auto", "t", "bootstrap", "betting", None])
def test_differences_go_by_the_chosen_interval(interval):
    options = {"estimators": "wis", "return_range": (-9, 22), "rng": 0}
    found = mcrs.compare(trial(2), design(2)[1], interval=interval, **options)
    forth, back = found.difference["last", "nudge"], found.difference["nudge", "last"]
    assert forth.value == -back.value == pytest.approx(found["last", "wis"].value - found["nudge", "wis"].value)
    if interval is None:
        assert forth.confidence_interval is found.improvement["last"].confidence_interval is None
        return
    assert forth.confidence_interval.low == -back.confidence_interval.high
    assert covers(forth, forth.value)
    other = mcrs.compare(trial(2), design(2)[1], interval="t" if interval == "auto" else "auto", **options)
    assert (widths(found) != widths(other)).all()


def test_differences_that_move_together_need_less_than_bonferronis_correction():
    policies = {action: mcrs.Policy.always(action) for action in range(2)}
    found = mcrs.compare(trial(2, state=None), policies, estimators="wis", interval="t").difference[0, 1]
    alone, bonferroni = 1.96, 2.39
    assert alone < np.ptp(found.confidence_interval) / (2 * found.standard_error) < (alone + bonferroni) / 2


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
def test_the_frame_has_the_differences(backend):
    found = mcrs.compare(trial(2), design(2)[1])
    frame = found.to_frame(backend)
    assert len(frame) == len(found.estimates)
    assert float(np.asarray(frame["improvement_low"])[0]) == found.improvement["last"].confidence_interval.low
    assert float(np.asarray(frame["difference[last]"])[3]) == found.difference["nudge", "last"].value
    assert np.asarray(frame["effective_sample_size"])[3] == found["nudge", "wis"].diagnostics.effective_sample_size
    assert list(np.asarray(frame["reasons"])) == ["; ".join(it.reasons) for it in found.estimates.values()]


def test_many_candidates_have_their_differences_on_demand():
    policies = {share: mcrs.Policy.always(0).mix(mcrs.Policy.always(1), share / 11) for share in range(12)}
    found = mcrs.compare(trial(2), policies, estimators="wis")
    assert len(found.difference) == 12 * 11
    assert pickle.loads(pickle.dumps(found)).difference[9, 2].value == found.difference[9, 2].value
    with pytest.raises(KeyError, match="two of the policies"):
        found.difference[3, 3]


def test_simulated_policies_have_differences_too():
    env = mcrs.envs.random_walk()
    policies = dict.fromkeys("ab", mcrs.Policy.uniform(env))
    assert_near(mcrs.compare(env, policies, estimators="wis", episodes=2000, rng=0).difference["a", "b"], 0)


@pytest.mark.parametrize("logging", ["two actions", "epsilon-greedy", "softmax"])
def test_probabilities_that_depend_on_more_than_the_state(logging):
    rng, actions = np.random.default_rng(0), 2 if logging == "two actions" else 4
    behavior = rng.dirichlet(np.ones(actions), ROWS) / 2 + 0.5 / actions
    if logging == "epsilon-greedy":
        behavior = 0.4 * np.eye(actions)[behavior.argmax(axis=1)] + 0.15
    action = (rng.random((ROWS, 1)) > behavior.cumsum(axis=1)).sum(axis=1)
    rows = {"action": action, "reward": rng.normal(size=ROWS), "behavior_prob": behavior[np.arange(ROWS), action]}
    log = read(rows | {"first": action == 0}, episode=None, extra="first")
    default, student, told = (mcrs.policy_value(log, "first", **it) for it in ({}, {"interval": "t"}, {"max_ratio": 8}))
    is_sharp = np.ptp(default.confidence_interval) < 1.2 * np.ptp(student.confidence_interval)
    assert is_sharp == ("max_ratio" not in str(default)) == (logging != "softmax")
    assert np.ptp(told.confidence_interval) < 1.2 * np.ptp(student.confidence_interval)
    assert not told.remarks


def test_a_column_that_gives_weight_to_an_action_never_logged_gets_no_bound():
    rng = np.random.default_rng(0)
    rows = {"action": rng.integers(2, size=ROWS), "reward": rng.random(ROWS), "behavior_prob": [0.5] * ROWS}
    log = read(rows | {"new": np.where(rows["action"], 0.97, 0)}, episode=None, extra="new")
    found = mcrs.policy_value(log, "new", return_range=(-50, 1))
    assert covers(found, 0.97 * 0.5 - 0.03 * 50)


def test_a_small_trial_in_two_stages_is_reliable():
    def estimate(rng):
        action = rng.integers(2, size=400)
        rows = {"episode": np.arange(200).repeat(2), "action": action, "behavior_prob": [0.5] * 400}
        return mcrs.policy_value(read(rows | {"reward": rng.normal(action)}), mcrs.Policy.always(1))

    assert_share_at_least([it.reliable for it in assert_seldom_falsely_confident(estimate, 2)], 0.9)


def test_a_policy_that_needs_no_state(tmp_path):
    game, stick = mcrs.envs.blackjack(), mcrs.Policy.always("stick")
    value = mcrs.exact.policy_value
    assert value(game, stick) == value(game, lambda hand: "stick")
    assert value(game, stick.soften(1)) == pytest.approx(value(game, mcrs.Policy.uniform(game)))
    mixed = value(game, lambda hand: {"stick": 0.75, "hit": 0.25})
    assert value(game, stick.mix(mcrs.Policy.always("hit"), 0.25)) == pytest.approx(mixed)
    assert value(game, mcrs.Policy.uniform(game).mix(stick, 0.5)) == pytest.approx(mixed)
    assert value(game, stick.mix(mcrs.Policy.uniform(game), 0.5)) == pytest.approx(mixed)
    mcrs.save(tmp_path / "stick.mcrs", stick)
    assert mcrs.load(tmp_path / "stick.mcrs")("anything") == "stick"
    with pytest.raises(ValueError, match="'fold'"):
        value(game, mcrs.Policy.always("fold"))


def test_a_softened_policy_spreads_over_the_whole_logs_actions():
    log, policy = trial(3), mcrs.Policy.always(0).soften(0.6)
    parts = [read(log.to_frame()[is_first], episode=None) for is_first in (log.action < 2, log.action == 2)]
    assert mcrs.policy_value(parts, policy, estimator="is").value == pytest.approx(
        mcrs.policy_value(log, policy, estimator="is").value
    )
    np.testing.assert_allclose(mcrs.state_values(parts, policy), mcrs.state_values(log, policy))
    with pytest.raises(ValueError, match="parts have different ones"):
        mcrs.policy_value(iter(parts), policy)
    with pytest.raises(ValueError, match="no probabilities"):
        policy.act(0)
    assert list(policy.to_frame()["probability"]) == pytest.approx([0.4, 0.6])


@pytest.mark.parametrize("rate", [0.002, 0.003, 0.006])
@pytest.mark.parametrize("estimator", ["wis", "dr"])
def test_the_interval_holds_for_a_handful_of_clicks(rate, estimator):
    """Exactly, over the number of clicks among the 1,000 rows that count."""
    coverage = 0
    for clicks in range(25):
        rows = {"action": np.arange(ROWS) < 1000, "reward": np.arange(ROWS) < clicks, "behavior_prob": [0.5] * ROWS}
        found = mcrs.policy_value(
            read(rows, episode=None), mcrs.Policy.always(1), estimator=estimator, return_range=(0, 1)
        )
        coverage += stats.binom.pmf(clicks, 1000, rate) * covers(found, rate)
    assert coverage >= 0.93


def test_a_model_that_the_propensities_contradict_is_not_reliable():
    def estimate(rng):
        frail = rng.random(ROWS) < 0.5
        action = rng.random(ROWS) < 0.3 + 0.4 * frail
        rows = {
            "action": action,
            "reward": rng.normal(0.3 * frail),
            "behavior_prob": np.where(action == frail, 0.7, 0.3),
        }
        return mcrs.policy_value(read(rows, episode=None), mcrs.Policy.always(1), estimator="model")

    assert_seldom_falsely_confident(estimate, 0.15, runs=100)
