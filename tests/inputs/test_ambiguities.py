"""What can be read in two ways is read in the right one, or refused with the cause."""

import mcrs
import numpy as np
import pandas as pd
import pytest
from judging import ACTION, REWARD, ROW, STATE, read, stays, trial
from mcrs import MDP, Policy, exact

ROWS = pd.DataFrame({"episode": ROW, "state": STATE, "action": ACTION, "reward": REWARD, "behavior_prob": 0.5})
DAY = pd.Timestamp("2024-01-01"), pd.Timestamp("2024-01-02")


def with_nans_filled(table):
    table = table.copy()
    table[np.isnan(table)] = -1
    return table


@pytest.mark.parametrize("states", [(0, 1), (1, -1), ("x", "y")])
@pytest.mark.parametrize("actions", [(0, 1), (1, 2), (-1, 0), (1, -1), (0, 50), (0, 0.5), ("b", "a")])
def test_argmax_holds_positions_among_its_tables_actions(actions, states):
    log = trial(np.array(actions)[ACTION], np.array(states)[STATE])
    q = mcrs.action_values(log[:2000]).value
    for best in (np.nanargmax(q, axis=1), np.nan_to_num(q).argmax(1), np.argmin(-with_nans_filled(q), -1)):
        assert mcrs.policy_value(log[2000:], best).value == pytest.approx(0.8)
        with pytest.raises(ValueError, match="same episodes"):
            mcrs.policy_value(log[:2000], best)


def test_argmax_in_a_model_whose_actions_are_numbers():
    transitions = np.array([[[0.0, 1]] * 3] * 2)
    model = MDP.from_arrays(transitions, [[0.0, 5, 1], [0, 0, 0]], start=0, terminal=[1], actions=[-1, 0, 1])
    q = mcrs.action_values(model, Policy.uniform(model), episodes=50, rng=0).value
    assert exact.policy_value(model, q.argmax(axis=1)) == 5


def test_numbers_that_may_be_actions_or_their_positions():
    signed, doses = trial(ACTION - 1), trial(50 * ACTION)
    for log in (signed, doses):
        with pytest.raises(ValueError, match=r"position.*dict"):
            mcrs.policy_value(log, [1, 1])
    q = mcrs.action_values(doses[:2000]).value
    for log, policy, value in [
        (signed, [-1, 0], 0.5),
        (signed, pd.Series([0, 0]).rename_axis("state"), 0.8),
        (doses, [0, 0], 0.2),
        (doses[2000:], 50 * q.argmax(axis=1), 0.8),
    ]:
        assert mcrs.policy_value(log, policy).value == pytest.approx(value)


def test_the_index_of_a_filtered_frame_is_not_taken_for_states():
    frame = ROWS.set_index("episode", drop=False).query("index % 10 != 9")
    log, table = read(frame), pd.DataFrame({1: 1.0 * frame.action, 0: 1.0 - frame.action})
    for call in (
        lambda: mcrs.policy_value(log, frame.action),
        lambda: mcrs.policy_value(log[:100], frame.action),
        lambda: mcrs.policy_value(log, Policy(table)),
        lambda: mcrs.policy_value(log, Policy(table.reset_index(drop=True))),
        lambda: log.advantages(frame.reward),
    ):
        with pytest.raises(ValueError, match="one for each row"):
            call()
    assert mcrs.policy_value(trial(), pd.Series(1, np.arange(9000)[::-1])).value == pytest.approx(0.8)


def test_a_pandas_mask_goes_by_the_episodes_ids():
    frame = stays(200)
    log, mask = read(frame), frame.groupby("episode").size().sort_values() > 5
    assert log[mask].ids.tolist() == sorted(mask.index[mask])
    assert log[::-1][mask.sort_index()].lengths.min() > 5
    assert log[::-1][pd.Series(log.lengths[::-1] > 5)].lengths.min() > 5
    for source, wrong in ((log, mask.rename(lambda it: it + 1)), (read(frame, episode=None, step=None), mask)):
        with pytest.raises(ValueError, match="mask's index"):
            source[wrong]


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA])
@pytest.mark.parametrize("actions", [(0, 1), ("a", "b")])
@pytest.mark.parametrize("states", [(0, 1, 2), (2, 1, 0), ("new", "A", "B")])
def test_a_null_in_a_series_is_no_rule(blank, actions, states):
    columns = {"state": np.array(states)[[0, 1, 0, 2]], "action": np.array(actions)[[0, 0, 1, 1]]}
    log = read({**columns, "episode": [0, 0, 1, 1], "reward": [0, 1, 0, 3], "behavior_prob": [0.5] * 4})
    assert mcrs.policy_value(log, pd.Series([actions[1], blank, actions[1]], states)).value == 3
    with pytest.raises(ValueError, match="does not know"):
        mcrs.policy_value(log, pd.Series([actions[0], blank, actions[1]], states))


def test_parts_that_number_their_episodes_afresh():
    first, second, third = ROWS[:1000], ROWS[:1000].assign(reward=1.0).drop(index=5), ROWS[:1000].assign(reward=0.0)
    for more in ({}, {"step": 0}, {"terminated": True}):
        assert mcrs.policy_value([read(it.assign(**more)) for it in (first, second, third)]).episodes == 2999
    ended = [it.assign(step=day, terminated=it.index != 7) for it, day in zip((first, second), DAY, strict=True)]
    assert mcrs.policy_value([read(it) for it in ended], tail=0).episodes == 1999


def test_pieces_that_may_or_may_not_be_one_episode():
    first, second = ROWS[:1000], ROWS[:1000].assign(reward=1.0)
    for frames in (
        [first.assign(step=DAY[0]), second.assign(step=DAY[1])],
        [first.assign(step=DAY[0]), second.assign(step=DAY[1]).drop(index=5)],
        [first, second.assign(episode=second.episode + 999)],
        [first, second[::3]],
    ):
        with pytest.raises(ValueError, match=r"more than one part.*concatenate.*id of its own"):
            mcrs.policy_value([read(it) for it in frames])


def test_covariates_named_like_steps_or_flags():
    frame, rng = stays(200)[["episode", "step", "reward"]], np.random.default_rng(0)
    bare = frame.drop(columns="step")
    for covariate in (rng.integers(9, size=len(frame)), rng.random(len(frame))):
        assert len(read(bare.assign(steps=covariate, time=covariate, timeout=covariate))) == 200
    assert len(read(bare.assign(censored=rng.choice(["T1", "T2"], len(frame))))) == 200
    for order in (frame.step ^ 1, 1.7e9 + rng.random(len(frame)), -0.5 * frame.index):
        with pytest.raises(ValueError, match=r"step=None.*step='time'"):
            read(bare.assign(time=order))
    with pytest.raises(ValueError, match="terminated='censored'"):
        read(bare.assign(censored=rng.choice(["Yes", "No", None], len(frame))))


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize("label", [int, str, lambda it: 2**60 + it, lambda it: 2**63 + it])
def test_a_frame_keeps_the_states_that_episodes_were_cut_in(label, backend):
    columns = {"episode": [0, 0, 1], "reward": [1, 2, 3], "terminated": [False, True, False]}
    log = read({**columns, "state": [label(it) for it in (0, 1, 0)], "next_state": [label(1), None, label(2)]})
    again = read(log.to_frame(backend))
    assert again.states == log.states
    assert mcrs.policy_value(again, tail={label(2): 10}).value == 8


def test_an_extra_column_does_not_displace_the_logs_own():
    frame = read(ROWS.assign(net=5.0), reward="net", extra=["reward", "behavior_prob"]).to_frame()
    assert (frame.reward == 5).all()
    assert frame.filter(like="extra").to_dict("list") == {"extra_reward": REWARD.tolist()}


@pytest.mark.parametrize("backend", ["polars", "pyarrow"])
@pytest.mark.parametrize("states", [[(1, "a"), (2, "b")], [1, "none"]])
def test_labels_that_a_library_has_no_type_for(states, backend):
    with pytest.raises(ValueError, match=r"'state'.*backend='pandas'"):
        read({"state": states, "reward": [0, 1]}, episode=None).to_frame(backend)
