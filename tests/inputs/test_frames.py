"""Frames as people have them, and the errors for bad ones."""

import mcrs
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from mcrs import Episodes, Policy
from mcrs.logs import sorting
from support import random_mdp, random_policy

ENV = random_mdp(0, time_limit=8)
TARGET = random_policy(ENV, 1)
LOG = mcrs.rollout(ENV, random_policy(ENV, 0), episodes=150, rng=0)
CLEAN = LOG.to_frame().drop(columns=["truncated"])
HUGE = 2**62 + 1


def answer(log, policy=TARGET):
    estimates = mcrs.compare(log, {"new": policy}).estimates.values()
    return [number for it in estimates for number in (it.value, it.standard_error, *it.confidence_interval)]


def shuffled(frame):
    return frame.sample(frac=1, random_state=0)


def with_empty_rows(frame):
    return frame.convert_dtypes().set_axis(np.arange(len(frame)) * 2).reindex(range(2 * len(frame)))


FORMS = {
    "shuffled": shuffled,
    "interleaved": lambda frame: frame.sort_values(["step", "episode"]),
    "steps from 1": lambda frame: shuffled(frame.assign(step=frame.step + 1)),
    "timestamps": lambda frame: shuffled(
        frame.assign(step=pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(frame.step, "h"))
    ),
    "no steps": lambda frame: frame.drop(columns="step"),
    "string ids": lambda frame: shuffled(frame.assign(episode=frame.episode.map("stay{}".format))),
    "categories": lambda frame: frame.astype(dict.fromkeys(["episode", "state", "action"], "category")),
    "huge ids": lambda frame: shuffled(frame.assign(episode=frame.episode + HUGE)),
    "whole floats": lambda frame: frame.astype(float),
    "flags as 0 and 1": lambda frame: frame.astype({"terminated": int}),
    "log-probabilities": lambda frame: frame.assign(behavior_logp=np.log(frame.behavior_prob)).drop(
        columns="behavior_prob"
    ),
    "extra columns": lambda frame: frame.assign(note="text", gap=np.nan),
    "letter case": lambda frame: frame.rename(columns=str.upper),
    "empty rows": with_empty_rows,
    "empty rows and huge ids": lambda frame: with_empty_rows(frame.assign(episode=frame.episode + HUGE)),
    "repeated index": lambda frame: shuffled(frame).set_axis(["x"] * len(frame)),
}
LIBRARIES = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "pyarrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "lists": lambda frame: frame.to_dict("list"),
}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("form", FORMS)
def test_the_same_answer_as_the_clean_log(form, library):
    assert answer(Episodes.from_frame(LIBRARIES[library](FORMS[form](CLEAN)))) == pytest.approx(answer(LOG), rel=1e-9)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize("ids", [int, "stay {:06}".format])
def test_a_shuffled_log_of_several_piles(ids, library):
    log = mcrs.rollout(ENV, random_policy(ENV, 0), episodes=20_000, rng=1)
    assert log.n_steps > 3 * sorting.BUCKET_ROWS
    frame = shuffled(log.to_frame()).reset_index(drop=True)
    frame = frame.assign(episode=frame.episode.map(ids))
    read = Episodes.from_frame(LIBRARIES[library](frame))
    for column in ("offsets", "state", "action", "reward", "behavior_prob"):
        assert np.array_equal(getattr(read, column), getattr(log, column))
    row = int(frame.episode.argmax())
    frame.loc[row, "reward"] = np.inf
    with pytest.raises(ValueError, match=f"'reward' has inf in row {row} "):
        Episodes.from_frame(LIBRARIES[library](frame))


def test_columns_in_the_index_and_episodes_from_flags():
    assert answer(Episodes.from_frame(shuffled(CLEAN).set_index(["episode", "step"]))) == pytest.approx(answer(LOG))
    assert answer(Episodes.from_frame(LOG.to_frame().drop(columns="episode"), episode=None)) == pytest.approx(
        answer(LOG)
    )


@pytest.mark.parametrize(
    "relabel",
    [
        "s{}".format,
        lambda it: HUGE - it,
        lambda it: it + 1,
        lambda it: it - 2,
        lambda it: it / 2,
        lambda it: 10**30 + it,
    ],
)
def test_labels_meet_labels(relabel):
    frame = CLEAN.assign(**{name: CLEAN[name].map(relabel) for name in ("state", "action", "next_state")})
    rows = pd.DataFrame(
        [(relabel(state), relabel(action), TARGET[state, action]) for state, action in np.ndindex(6, 3)],
        columns=["state", "action", "probability"],
    )
    by_state = {
        relabel(state): {relabel(action): it for action, it in enumerate(row)} for state, row in enumerate(TARGET)
    }
    log = Episodes.from_frame(frame)
    for policy in (Policy.from_frame(shuffled(rows)), by_state, by_state.__getitem__):
        assert answer(log, policy) == pytest.approx(answer(LOG), rel=1e-9)
    assert answer(log, Policy.uniform(log)) == pytest.approx(answer(LOG, Policy.uniform(ENV)), rel=1e-9)


def test_a_bare_array_is_indexed_by_the_integers_as_written():
    frame = CLEAN.assign(state=CLEAN.state * 40_000, next_state=CLEAN.next_state * 40_000)
    table = np.zeros((240_001, 3))
    table[::40_000] = TARGET
    assert answer(Episodes.from_frame(frame), table) == pytest.approx(answer(LOG), rel=1e-9)
    with pytest.raises(ValueError, match="bare array"):
        answer(
            Episodes.from_frame(frame.assign(state=frame.state.astype(str), next_state=frame.next_state.astype(str)))
        )


def test_several_columns_make_a_state(game):
    log = mcrs.rollout(game, Policy.uniform(game), episodes=500, rng=0)
    frame = log.to_frame().drop(columns="next_state")
    frame[["player", "dealer", "ace"]] = frame.pop("state").tolist()
    best = mcrs.exact.solve(game).policy
    assert answer(Episodes.from_frame(frame, state=["player", "dealer", "ace"]), best) == pytest.approx(
        answer(log, best)
    )


def spoilt(column, value, row=3):
    frame = CLEAN.copy()
    frame[column] = frame[column].astype(object).where(frame.index != row, value).infer_objects()
    return frame


ROW_3 = rf"in row 3 \(episode {CLEAN.episode[3]}\)"
NOT_LAST = int(CLEAN.index[CLEAN.step == 1][0]) - 1


@pytest.mark.parametrize("library", ["pandas", "lists", "polars"])
@pytest.mark.parametrize(
    ("frame", "keywords", "message"),
    [
        (CLEAN, {"reward": "gain"}, r"'gain'.*no such column.*'episode', 'step'"),
        (CLEAN.drop(columns="reward"), {}, r"no 'reward' column.*'state'"),
        (CLEAN.drop(columns="episode"), {}, "episode=None"),
        (spoilt("reward", np.nan), {}, f"'reward' has .* {ROW_3}: a null or NaN"),
        (spoilt("reward", np.inf), {}, f"'reward' has inf {ROW_3}"),
        (spoilt("state", None), {}, f"'state' has .* {ROW_3}: a null"),
        (spoilt("episode", None), {}, "'episode' has .* in row 3: a null"),
        (spoilt("behavior_prob", 0), {}, f"'behavior_prob' has 0.* {ROW_3}"),
        (spoilt("behavior_prob", 1.2), {}, f"'behavior_prob' has 1.2 {ROW_3}.*above 1"),
        (CLEAN.assign(behavior_prob=np.log(CLEAN.behavior_prob)), {}, "'behavior_prob'.*row 0.*behavior_logp="),
        (CLEAN, {"behavior_logp": "behavior_prob"}, "row 0.*behavior_prob="),
        (spoilt("step", 1, NOT_LAST), {}, r"'step' has 1 in row \d+ \(episode \d+\): this step is repeated"),
        (spoilt("terminated", True, NOT_LAST), {}, f"'terminated' has .* in row {NOT_LAST} .*more rows after"),
        (CLEAN.rename(columns={"terminated": "Done"}), {}, "terminated='Done'.*truncated='Done'.*terminated=None"),
        (shuffled(CLEAN).drop(columns="step"), {}, "'episode'.*step="),
        (CLEAN.assign(step=CLEAN.step.astype(str)), {}, "'step'.*not text"),
        (CLEAN[:0], {}, "no rows"),
    ],
)
def test_errors_name_the_column_and_the_row(frame, keywords, message, library):
    with pytest.raises(ValueError, match=message):
        Episodes.from_frame(LIBRARIES[library](frame), **keywords)


def test_labels_that_the_policy_does_not_know():
    with pytest.raises(ValueError, match=r"state column has 5 at step \d+ of episode \d+.*does not know"):
        mcrs.policy_value(Episodes.from_frame(CLEAN), dict(enumerate(TARGET[:5])))
    with pytest.raises(ValueError, match=r"'Wait'.*match exactly"):
        mcrs.policy_value(
            Episodes.from_frame(CLEAN.assign(action=CLEAN.action.map({0: "wait", 1: "go", 2: "run"}))),
            lambda state: "Wait",
        )


def test_cut_episodes_are_never_taken_for_whole_ones():
    with pytest.raises(ValueError, match=rf"{LOG.truncated.sum()} of the log's 150 episodes were cut.*tail="):
        mcrs.state_values(LOG)
    with pytest.raises(ValueError, match="next_state="):
        mcrs.state_values(Episodes.from_frame(CLEAN, next_state=None), tail=np.zeros(6))
    assert mcrs.policy_value(LOG).time_limit == 8
    uneven = Episodes.from_frame(CLEAN[(CLEAN.episode != LOG.lengths.argmax()) | (CLEAN.step < 5)])
    for keywords in ({}, {"time_limit": 6}, {"time_limit": None}):
        with pytest.raises(ValueError, match=r"cut short after 5 steps.*time_limit=5"):
            mcrs.policy_value(uneven, **keywords)
    assert mcrs.policy_value(uneven, time_limit=4).value == pytest.approx(CLEAN.reward[CLEAN.step < 4].sum() / 150)
    assert mcrs.policy_value(uneven, tail=10).value == pytest.approx((uneven.returns() + 10 * uneven.truncated).mean())


def test_several_objectives_from_one_log():
    log = Episodes.from_frame(CLEAN.assign(cost=-2 * CLEAN.reward), extra=["cost"])
    assert mcrs.policy_value(log, TARGET, reward="cost").value == pytest.approx(
        -2 * mcrs.policy_value(log, TARGET).value
    )
    np.testing.assert_allclose(
        mcrs.state_values(log, reward="cost", tail=0).value, -2 * mcrs.state_values(log, tail=0).value
    )


def test_a_log_without_probabilities_needs_an_explicit_choice():
    log = Episodes.from_frame(CLEAN, behavior_prob=None)
    with pytest.raises(ValueError, match=r"Policy.estimate"):
        mcrs.policy_value(log, TARGET)
    found = mcrs.policy_value(log, Policy.estimate(log), behavior=Policy.estimate(log))
    assert found.value == pytest.approx(log.returns().mean())
    assert "the state holds all" in repr(found)


def test_a_policy_is_not_judged_on_the_episodes_that_taught_it():
    train, test = LOG.split(0.5, rng=0)
    assert sorted([*train.ids, *test.ids]) == list(range(150))
    for learned in (mcrs.control.off_policy(train).policy, Policy.greedy(mcrs.action_values(train, tail=0))):
        assert mcrs.policy_value(test, learned.soften(0.5)).episodes == 75
        for log in (train, LOG, Episodes.from_frame(CLEAN)):
            with pytest.raises(ValueError, match="split"):
                mcrs.policy_value(log, learned.soften(0.5))


def test_the_verdict_says_why():
    def reasons(rewards, weights, **keywords):
        rows = {
            "reward": rewards,
            "behavior_prob": np.full(len(rewards), 0.01),
            "new": np.broadcast_to(weights, len(rewards)) / 100,
        }
        found = mcrs.policy_value(Episodes.from_frame(rows, episode=None, extra="new"), "new", **keywords)
        return " ".join(found.reasons), np.isfinite(found.confidence_interval).all()

    varied = np.random.default_rng(0).random(1000)
    assert reasons(varied, 1.0) == ("", True)
    for (text, is_bounded), (words, bounded) in [
        (reasons(varied, 0.5), ("declare return_range", False)),
        (reasons(varied, 0.5, return_range=(0, 1)), ("lacks episodes", True)),
        (reasons(varied, 2.0), ("probabilities may be wrong", True)),
        (reasons(varied, 0.0), ("cannot tell", False)),
        (reasons(varied[:50], 1.0), ("effective sample size is 50", True)),
        (reasons(varied * 0, 1.0), ("no spread", False)),
        (reasons(np.arange(1000) < 3, 1.0), ("rests on about 3", True)),
    ]:
        assert words in text
        assert is_bounded == bounded
    with pytest.raises(ValueError, match="return_range is"):
        reasons(varied, 1.0, return_range=(0, 0.5))


def test_the_model_reports_unseen_and_trapped_mass():
    rows = {
        "episode": [0, 0, 1],
        "state": [0, 0, 0],
        "action": [0, 1, 1],
        "reward": [0, 1, 1],
        "behavior_prob": [0.4] * 3,
    }
    log = Episodes.from_frame(rows)
    trapped, unseen = (mcrs.policy_value(log, [row], estimator="model") for row in ([1, 0, 0], [0, 0.75, 0.25]))
    assert (trapped.diagnostics.trapped_mass, unseen.diagnostics.unseen_mass, unseen.value) == pytest.approx(
        (1, 0.25, 1)
    )
    assert "never end" in repr(trapped)
    assert "never shows" in repr(unseen)


def test_probabilities_without_labels_must_cover_the_actions_as_written():
    log = Episodes.from_frame(CLEAN.assign(action=CLEAN.action + 1))
    for policy in (dict(enumerate(TARGET)), Policy(TARGET, states=range(7)).soften(0.1), TARGET):
        with pytest.raises(ValueError, match="the log has the action 3"):
            mcrs.policy_value(log, policy)


def test_the_labels_of_pandas_count():
    log, tail = Episodes.from_frame(CLEAN), np.arange(7.0)
    assert answer(log, pd.DataFrame(TARGET).iloc[::-1, ::-1]) == pytest.approx(answer(LOG))
    assert answer(log, pd.Series([0, 1, 2, 0, 1, 2])[::-1]) == pytest.approx(
        answer(LOG, [0, 1, 2, 0, 1, 2, 0]), nan_ok=True
    )
    assert mcrs.policy_value(log, tail=pd.Series(tail)[::-1]).value == mcrs.policy_value(log, tail=tail).value


def test_signs_of_lost_rows_and_forgotten_flags_are_errors():
    lost = CLEAN.drop(CLEAN.index[(CLEAN.step == 1) & (CLEAN.state != CLEAN.next_state) & ~CLEAN.terminated][0])
    for frame, keywords, message in [
        (lost, {"next_state": None}, "'step' has 2 .* step before it is missing"),
        (lost, {"step": None}, "'next_state' has .* rows missing"),
        (CLEAN.assign(behavior_logp=-5.0), {}, "disagrees"),
        (LOG.to_frame().rename(columns={"truncated": "timeouts"}), {"episode": None}, "truncated='timeouts'"),
    ]:
        with pytest.raises(ValueError, match=message):
            Episodes.from_frame(frame, **keywords)
