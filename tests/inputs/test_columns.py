"""Nothing is lost on the way from a frame's columns to a log."""

import datetime
import io

import mcrs
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from judging import ACTION, REWARD, STATE, bandit_log, read, stays

BIG = 2**60
FROM_ARROW = {
    "pyarrow": lambda table: table,
    "polars": pl.from_arrow,
    "pandas": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.mark.parametrize("wide", [lambda column: column[:, None], lambda column: column[:, None].tolist()])
def test_columns_one_wide(wide):
    log = bandit_log(state=wide(STATE), action=wide(ACTION), reward=wide(REWARD))
    assert mcrs.policy_value(log, {0: 1, 1: 1}, behavior=mcrs.Policy.estimate(log)).value == pytest.approx(0.8)


@pytest.mark.parametrize(
    "frame",
    [
        pa.table({"action": pa.array(["treat", None, "wait"]).dictionary_encode(), "reward": [1.0, 0, 1]}),
        pa.table({"action": pa.DictionaryArray.from_arrays([0, 1, 0], pa.array([7, None])), "reward": [1.0, 0, 1]}),
        {"action": pa.array([5, None, 6]).dictionary_encode(), "reward": [1.0, 0, 1]},
        pl.DataFrame({"action": pl.Series(["treat", None, "wait"], dtype=pl.Categorical), "reward": [1.0, 0, 1]}),
        pd.DataFrame({"action": pd.Categorical([3, None, 4]), "reward": [1.0, 0, 1]}),
        {"action": [0, 1, 0], "reward": np.ma.array([1.0, -999, 3], mask=[0, 1, 0])},
        {"action": np.ma.array([0, 1, 0], mask=[0, 1, 0]), "reward": [1.0, 0, 1]},
    ],
)
def test_missing_values_are_not_filled_in(frame):
    with pytest.raises(ValueError, match="row 1: a null"):
        read(frame, episode=None)


@pytest.mark.parametrize("convert", [*FROM_ARROW.values(), lambda table: table.to_pydict()])
def test_large_integers_beside_a_null(convert):
    columns = {"episode": [1, 1, 2], "state": [BIG + 1, BIG + 2, BIG + 3], "next_state": [BIG + 2, None, BIG + 1]}
    log = read(convert(pa.table({**columns, "terminated": [False, True, False], "reward": [1.0, 2, 3]})))
    assert log.states[log.last_state[1]] == BIG + 1


def test_floats_that_have_lost_digits_are_no_ids():
    with pytest.raises(ValueError, match="lost digits"):
        read({"episode": np.array([BIG, BIG + 1], float), "reward": [0, 1]})


def test_integers_of_128_bits():
    ids = pl.Series([2**100 + 1, 2**100, 2**100 + 1], dtype=pl.Int128)
    log = read(pl.DataFrame({"episode": ids, "step": pl.Series([1, 0, 0], dtype=pl.Int128), "reward": [1, 2, 4]}))
    assert (log.ids.tolist(), log.returns(0.5).tolist()) == ([2**100, 2**100 + 1], [2, 4.5])


@pytest.mark.parametrize("library", FROM_ARROW)
@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
@pytest.mark.parametrize("kind", ["duration", "naive", "Asia/Tokyo"])
def test_times_in_any_unit_or_zone(kind, unit, library, tmp_path):
    hours = [datetime.timedelta(hours=it) for it in (2, 1, 1)]
    zone = datetime.UTC if "/" in kind else None
    times = hours if kind == "duration" else [datetime.datetime(2020, 1, 1, tzinfo=zone) + it for it in hours]
    column = pa.array(times, pa.duration(unit) if kind == "duration" else pa.timestamp(unit, kind if zone else None))
    frame = FROM_ARROW[library](pa.table({"episode": [0, 0, 1], "step": column, "state": column, "reward": [1, 2, 4]}))
    log = read(frame)
    assert log.returns(0.5).tolist() == [2.5, 4]
    assert mcrs.state_values(log)[times[0]].value == 1
    assert read(frame, episode="state", step="episode")[1].id == times[0]
    mcrs.save(tmp_path / "log", log)
    assert mcrs.load(tmp_path / "log").states == (times[1], times[0])
    with pytest.raises(ValueError, match="a time, and not a number"):
        read(frame, reward="state")


def test_string_views_and_record_batches():
    text = pa.array(["b", "a", "b"], pa.string_view())
    batch = pa.record_batch({"episode": text, "step": [1, 0, 0], "state": text, "reward": [1, 2, 4]})
    for frame in (batch, pa.Table.from_batches([batch])):
        assert mcrs.state_values(read(frame))["b"].value == 5


def test_repeated_names_matter_only_where_they_are_used():
    names, columns = ["note", "reward", "note"], [[0, 0], [1.0, 2], [1, 1]]
    for frame in (pa.table(columns, names=names), pd.DataFrame(np.transpose(columns), columns=names)):
        assert read(frame, episode=None).returns().tolist() == [1, 2]
        with pytest.raises(ValueError, match="2 columns named 'note'"):
            read(frame, episode="note")


@pytest.mark.parametrize(
    "states",
    [
        pd.cut([20, 70.5, 20], [0, 65, 120]),
        pd.cut(pd.to_datetime(["2020-01-02", "2021-06-01", "2020-01-02"]), 2),
        pd.to_timedelta([1, 3, 1], "ns"),
        pd.period_range("2020-01", periods=2, freq="M")[[0, 1, 0]],
    ],
)
def test_labels_of_pandas_own_kinds_are_saved(states, tmp_path):
    values = mcrs.state_values(read(pd.DataFrame({"state": states, "reward": [1, 5, 2]}), episode=None))
    mcrs.save(tmp_path / "values", values)
    loaded = mcrs.load(tmp_path / "values")
    assert loaded.states == values.states
    assert loaded[values.states[0]].value == 1.5


def test_the_cell_at_fault_is_named():
    with pytest.raises(ValueError, match="'#DIV/0!' in row 2"):
        read(pd.read_csv(io.StringIO("episode,reward\n1,0.5\n2,1.5\n3,#DIV/0!\n4,2\n")))


def test_flags_and_steps_under_other_names(lake):
    log = mcrs.rollout(lake, mcrs.exact.solve(lake).policy, episodes=300, time_limit=20, rng=0)
    frame = log.to_frame().rename(columns={"terminated": "is_terminated", "truncated": "isTruncated"})
    found = read(frame.rename(columns={"step": "Time Step"}).iloc[::-1])
    assert np.array_equal(found.truncated, log.truncated)
    assert np.array_equal(found.state, log.state)
    assert np.array_equal(read(frame.rename(columns={"step": "t"})).state, log.state)
    with pytest.raises(ValueError, match="step='t'"):
        read(frame.rename(columns={"step": "t"}).iloc[::-1])


def cut_by_step(frame):
    return [frame[frame.step >= 5], frame[frame.step < 5]]


def cut_by_row(frame):
    return [frame.iloc[first : first + 1000] for first in range(0, len(frame), 1000)]


@pytest.mark.parametrize(
    "divide",
    [
        cut_by_step,
        lambda frame: cut_by_row(frame.drop(columns="step")),
        lambda frame: cut_by_step(frame[["episode", "step", "reward"]]),
        lambda frame: cut_by_row(
            frame.assign(step=pd.to_datetime(frame.step, unit="D"), episode=frame.episode.astype(str))
        ),
    ],
)
def test_episodes_that_span_parts(divide):
    parts, whole = [read(it) for it in divide(stays())], mcrs.policy_value(read(stays()), gamma=0.9)
    found = mcrs.policy_value(parts, gamma=0.9)
    assert (found.episodes, found.value) == (3000, pytest.approx(whole.value))
    with pytest.raises(ValueError, match="more than one part"):
        mcrs.policy_value(iter(parts), tail=0)


def test_parts_that_share_episodes():
    frame = stays()
    log, first, second = read(frame), read(frame[frame.episode < 2000]), read(frame[frame.episode >= 1900])
    for parts in ([log, log], [log[:2], log[1:3]], [log, read(frame)], iter([first, second])):
        with pytest.raises(ValueError, match="count twice"):
            mcrs.policy_value(parts)


@pytest.mark.parametrize("label", [int, "s{}".format])
def test_parts_that_bring_new_labels(label):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"episode": range(6000), "state": np.arange(6000) // 2, "action": rng.integers(2, size=6000)})
    frame = frame.assign(state=frame.state.map(label), reward=rng.random(6000), behavior_prob=0.5)
    whole, parts = read(frame), [read(frame.iloc[first : first + 200]) for first in range(5800, -1, -200)]
    policy = mcrs.Policy.uniform(whole)
    np.testing.assert_allclose(mcrs.action_values(parts, policy).value, mcrs.action_values(whole, policy).value)
    for estimator in ("wis", "model", "mis"):
        one, other = (mcrs.policy_value(it, policy, estimator=estimator) for it in (whole, parts))
        assert (other.value, *other.confidence_interval) == pytest.approx((one.value, *one.confidence_interval))
