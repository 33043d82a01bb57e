"""Policies and tables go by labels, however those are coded."""

import tracemalloc

import mcrs
import numpy as np
import pandas as pd
import pytest
from judging import ACTION, REWARD, ROW, STATE, bandit_log, read, stays, trial
from mcrs import MDP, Policy, exact
from support import random_arrays


@pytest.mark.parametrize(
    "form",
    [
        lambda actions: actions,
        lambda actions: actions.tolist(),
        lambda actions: np.eye(2)[actions],
        lambda actions: pd.Series(actions, index=3 * ROW),
        lambda actions: pd.DataFrame(np.eye(2)[1 - actions], columns=[1, 0]),
    ],
)
def test_one_recommendation_for_each_row(form):
    recommended = form(1 * (ROW >= 40))  # as from model.predict(X)
    assert mcrs.policy_value(trial(), recommended).value == pytest.approx(0.794)
    assert mcrs.state_values(trial(), recommended).value == pytest.approx([0.794] * 2)


def test_an_array_that_may_be_by_row_is_never_taken_by_state():
    log, recommended = trial(), 1 * (ROW >= 40)
    shuffled = read(log.to_frame().sample(frac=1, random_state=0))
    for source, policy, options in [
        (shuffled, recommended, {}),
        (log[:100], recommended, {}),
        ([log[:30], log[30:60]], recommended[:60], {}),
        (log, recommended == ACTION, {}),
        (log, Policy(np.eye(2)[recommended]), {}),
        (log, [1, 1], {"estimator": "dr", "q": np.ones((4000, 2))}),
        (log, [1, 1], {"behavior": np.full((4000, 2), 0.5)}),
    ]:
        with pytest.raises(ValueError, match="one for each row"):
            mcrs.policy_value(source, policy, **options)


def test_pandas_labels_reach_every_constructor():
    always_1 = pd.DataFrame([[1.0, 0], [1.0, 0]], columns=[1, 0])
    for policy in (
        always_1,
        Policy(always_1),
        Policy(always_1, actions=[0, 1]),
        Policy.greedy(always_1),
        Policy.softmax(always_1, 1e-3),
        Policy.greedy([[1, 0], [1, 0]], allowed=always_1 > 0),
    ):
        assert mcrs.policy_value(trial(), policy).value == pytest.approx(0.8)

    transitions, _, _ = random_arrays(0, 2, 2)
    rewards = pd.DataFrame(np.arange(6.0).reshape(3, 2), index=["a", "b", "end"], columns=["x", "y"])
    ends, allowed = pd.Series([False, False, True], rewards.index), rewards != 1
    plain = MDP.from_arrays(transitions, rewards.values, start=0, terminal=[2], allowed=allowed.values)
    options = {"start": "a", "terminal": ends[::-1], "states": rewards.index, "actions": rewards.columns}
    labelled = MDP.from_arrays(transitions, rewards.iloc[::-1, ::-1], allowed=allowed.iloc[::-1, ::-1], **options)
    np.testing.assert_array_equal(labelled.outcomes, plain.outcomes)
    assert exact.solve(labelled, allowed=(rewards != 3).iloc[::-1]).policy.act("b") == "x"
    assert MDP.from_arrays(transitions, rewards, start="a", terminal=["end"]).actions == ("x", "y")


def test_softening_spreads_over_the_actions_that_there_are():
    policy = Policy.from_frame({"state": [0, 1], "action": [1, 1], "probability": [1, 1]})
    assert mcrs.policy_value(trial(), policy.soften(0.5)).value == pytest.approx(0.65)
    train, test = trial(ACTION + 1)[:2000], trial(ACTION + 1)[2000:]
    softened = Policy.greedy(mcrs.action_values(train)).soften(0.5)
    assert mcrs.policy_value(test, softened, estimator="is").value == pytest.approx(0.65)


def test_greedy_never_takes_a_forbidden_action():
    allowed = np.array([[True, False, True], [False, False, False]])
    policy = Policy.greedy(np.array([[1.0, 5, 2], [0, 1, 9]]), allowed=allowed)
    assert policy.probabilities.tolist() == [[0, 0, 1], [0, 0, 0]]


def test_a_label_spelt_in_two_ways():
    action = np.array(["wait", "treat"], object)[ACTION]
    action[np.flatnonzero((ACTION == 1) & (REWARD == 0))[:200]] = "treat "
    with pytest.warns(UserWarning, match="'treat' and 'treat '"):
        log = trial(action)
    assert mcrs.policy_value(log, {0: "treat", 1: "treat"}, behavior=Policy.estimate(log)).value == pytest.approx(0.8)

    cased = {"action": ["Treat", "treat"], "reward": [0, 1]}
    with pytest.raises(ValueError, match=r"'Treat' and 'treat'.*exact_labels"):
        read(cased, episode=None)
    assert read(cased, episode=None, exact_labels=True).actions == ("Treat", "treat")
    with pytest.raises(ValueError, match="'Treat' and another 'treat'"):
        mcrs.policy_value([bandit_log(action=[it], reward=[1]) for it in cased["action"]])
    assert len(bandit_log(state=["X  ", " X "], reward=[0, 1]).states) == 2


def test_a_slice_that_lacks_the_last_action():
    log = bandit_log(state=[0] * 4, action=[0, 1, 0, 2], reward=[1.0, 0, 1, 0])
    assert Policy.estimate(log[:3]).probabilities[0] == pytest.approx([2 / 3, 1 / 3, 0])
    assert Policy.uniform(log[:3]).probabilities[0] == pytest.approx([1 / 3] * 3)


def test_merge_goes_by_labels():
    first, second = (
        bandit_log(state=[it] * 2, action=["x", "y"], reward=[2.0, 0], behavior_prob=[0.5] * 2) for it in "ab"
    )
    one, other = (
        Policy(rows, states=["a", "b"], actions=["x", "y"])
        for rows in ([[0.5, 0.5], [0.2, 0.8]], [[0.2, 0.8], [0.5, 0.5]])
    )
    assert mcrs.state_values(first, one).merge(mcrs.state_values(second, one))["b"].value == pytest.approx(0.4)
    with pytest.raises(ValueError, match="differ in the policy"):
        mcrs.state_values(first, one).merge(mcrs.state_values(second, other))


@pytest.mark.parametrize("code", [int, "s{}".format, lambda it: 5000 * it])
def test_a_learned_policy_acts_like_the_log_in_states_that_it_never_saw(code, sepsis):
    frame = stays(5000).drop(columns="next_state")
    train, test = read(frame.assign(state=frame.state.map(code))).split(0.5, rng=0)
    usual = Policy.estimate(train)
    nudge = usual.mix(Policy.greedy(mcrs.action_values(train), allowed=usual.probabilities >= 0.05), 0.1)
    found = mcrs.compare(test, {"nudge": nudge}, return_range=(0, 1))["nudge", "wis"]

    is_new = ~np.isin(test.state, train.state)
    ratios = np.where(is_new, 1, np.asarray(nudge)[test.state, test.action] / test.behavior_prob)
    assert is_new.any()
    assert found.value == pytest.approx(
        np.average(test.returns(), weights=np.multiply.reduceat(ratios, test.offsets[:-1]))
    )
    assert f"{100 * is_new.mean():.2g}% of the steps" in found.assumptions[-1]
    if code is int:
        assert found.confidence_interval.low < exact.policy_value(sepsis, nudge) < found.confidence_interval.high
    later = read(frame[frame.episode.isin(test.ids)].assign(state=frame.state.map(code)))
    assert mcrs.policy_value(later, nudge).value == pytest.approx(found.value)
    assert mcrs.policy_value(later, mcrs.control.off_policy(train).policy).episodes == 2500


@pytest.mark.parametrize("estimator", ["wis", "is", "wdr", "model", "mis"])
def test_a_regime_needs_no_rule_where_it_cannot_go(estimator):
    columns = {"episode": np.arange(8).repeat(2), "state": ["new", "after a"] * 4 + ["new", "after b"] * 4}
    columns["action"] = [*"abab", *"aaaa", *"baba", *"bbbb"]
    log = read({**columns, "reward": [0, 3.0] * 2 + [0, 1] * 2 + [0, 5] * 4, "behavior_prob": [0.5] * 16})
    assert mcrs.policy_value(log, {"new": "a", "after a": "b"}, estimator=estimator).value == pytest.approx(3)
    assert mcrs.state_values(log, {"new": "a", "after a": "b"})["new"].value == 3
    with pytest.raises(ValueError, match=r"'after b'.*does not know"):
        mcrs.policy_value(log, {"new": "b", "after a": "b"}, estimator=estimator)


def test_memory_follows_the_ids_present():
    log = trial(1 + 500 * ACTION, 1 + 60_000 * STATE)
    expected = mcrs.compare(trial(), {"new": [0, 1]})
    tracemalloc.start()
    found = mcrs.compare(log, {"new": {1: 1, 60_001: 501}})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6
    assert repr(found) == repr(expected)


def test_with_as_many_actions_as_states_the_layout_is_asked_for():
    transitions, rewards, start = random_arrays(0, 2, 3)
    with pytest.raises(ValueError, match="layout='state-first'"):
        MDP.from_arrays(transitions, rewards, start=start, terminal=[2])
    one = MDP.from_arrays(transitions, rewards, start=start, terminal=[2], layout="state-first")
    swapped = (it.transpose(1, 0, 2) for it in (transitions, rewards))
    other = MDP.from_arrays(*swapped, start=start, terminal=[2], layout="action-first")
    np.testing.assert_array_equal(one.outcomes, other.outcomes)


def test_an_absorbing_state_ends_episodes():
    model = MDP.from_arrays(np.array([[[0.0, 1]], [[0, 1]]]), [[2.0], [0]], start=0)
    assert exact.solve(model).state_values.tolist() == [2, 0]


def test_the_argmax_of_exact_values_is_a_position_though_actions_are_numbers():
    env = mcrs.MDP.from_arrays(np.ones((1, 3, 1)), [[0.0, 1, 2]], start=0, actions=[-1, 0, 1])
    for q in (mcrs.exact.action_values(env, {0: 0}, gamma=0), mcrs.exact.solve(env, gamma=0).action_values):
        assert mcrs.exact.policy_value(env, q.argmax(axis=1), gamma=0) == 2


@pytest.mark.parametrize("actions", [("left", "right"), (-1, 1), (1, 0)])
@pytest.mark.parametrize("in_parts", [False, True])
def test_on_a_rollout_a_bare_array_follows_the_environments_order(actions, in_parts):
    walk = MDP.from_outcomes(*mcrs.envs.random_walk().outcomes, start=2, actions=actions)
    target, behavior = np.tile([0.2, 0.8], (5, 1)), np.tile([0.4, 0.6], (5, 1))
    log = mcrs.rollout(walk, behavior, episodes=3000, rng=0)
    source = [log[:1000], log[1000:]] if in_parts else log

    def labelled(table):
        return Policy(table, states=walk.states, actions=actions)

    forms = [(target, labelled(target)), (Policy(target), labelled(target))]
    second = 1 if isinstance(actions[1], str) else actions[1]  # numbers are labels, where the labels are numbers
    forms.append(([second] * 5, dict.fromkeys(range(5), actions[1])))
    for call in (mcrs.policy_value, mcrs.state_values, mcrs.action_values):
        for bare, named in forms:
            np.testing.assert_array_equal(call(source, bare).value, call(source, named).value)
            np.testing.assert_array_equal(
                call(source, bare, behavior=behavior).value, call(source, named, behavior=labelled(behavior)).value
            )
    bare, named = (mcrs.control.off_policy(source, behavior=it) for it in (behavior, labelled(behavior)))
    np.testing.assert_array_equal(bare.q, named.q)


def test_a_logs_columns_and_labels_cannot_be_replaced():
    log = trial()
    for name in ("reward", "states"):
        with pytest.raises(AttributeError, match="frozen"):
            setattr(log, name, getattr(log, name)[::-1])
