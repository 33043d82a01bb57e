"""A scan gives what the same table gives in memory, on each engine, however its rows are stored."""

import functools

import clinic
import mcrs
import numpy as np
import pandas as pd
import pytest
from mcrs import Episodes, Policy
from mcrs.estimators.registry import ESTIMATORS
from mcrs.logs.scans import scanned
from sklearn.linear_model import LinearRegression, LogisticRegression
from stored import ENGINES, assert_alike, opened, written
from support import assert_near, random_mdp, random_policy

ENV = random_mdp(0, stop=0.3)
BEHAVIOR, TARGET = random_policy(ENV, 0, 20), random_policy(ENV, 1, 20)
FRAME = mcrs.rollout(ENV, BEHAVIOR, episodes=1500, rng=0).to_frame().drop(columns=["next_state", "truncated"])
SHUFFLED = FRAME.sample(frac=1, random_state=0)
LAYOUTS = {
    "in order": (FRAME, {}),
    "shuffled": (SHUFFLED, {}),
    "text ids": (SHUFFLED.assign(episode="stay " + SHUFFLED["episode"].astype(str)), {}),
    "categories": (SHUFFLED.assign(episode=SHUFFLED["episode"].astype(str).astype("category")), {}),
    "no steps, ids falling": (FRAME.drop(columns="step").assign(episode=-FRAME["episode"]), {}),
    "flags alone": (FRAME.drop(columns=["episode", "step"]), {"episode": None}),
    "one step": (FRAME.drop(columns=["episode", "step", "terminated"]), {"episode": None}),
    "clusters": (
        SHUFFLED.assign(ward=SHUFFLED["episode"] % 97, size=1 + SHUFFLED["episode"] % 3),
        {"cluster": "ward", "weight": "size"},
    ),
}
every_engine = pytest.mark.parametrize("engine", ENGINES)


def both(engine, frame, folder, files=4, **options):
    scan = Episodes.scan(opened(engine, written(frame, folder, files)), part_rows=len(frame) // 5, **options)
    return scan, Episodes.from_frame(frame, **options)


@every_engine
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_estimator(engine, layout, tmp_path):
    frame, options = LAYOUTS[layout]
    scan, log = both(engine, frame, tmp_path, **options)
    found, expected = (mcrs.compare(it, {"new": TARGET}, estimators=list(ESTIMATORS)) for it in (scan, log))
    for key, estimate in expected.estimates.items():
        assert_alike(found[key], estimate)
        assert found[key].diagnostics.influential_episodes.keys() == estimate.diagnostics.influential_episodes.keys()
    assert_alike(found.improvement["new"], expected.improvement["new"])


@every_engine
def test_an_episode_that_is_longer_than_a_part(engine, tmp_path):
    frame = pd.DataFrame({"episode": np.repeat([0, 1, 2, 3], [2, 90, 1, 7]), "reward": np.arange(100.0)})
    scan, log = both(engine, frame, tmp_path, files=10)
    assert scan.collect().returns().tolist() == log.returns().tolist()
    assert len(scan) == 4


@pytest.mark.parametrize("engine", ["polars", "dask"])
def test_all_that_takes_a_log(engine, tmp_path):
    frame = SHUFFLED.assign(site=SHUFFLED["episode"] % 2, state="s" + SHUFFLED["state"].astype(str))
    scan, log = both(engine, frame, tmp_path, extra="site")
    target = Policy.from_function(scan, lambda state: [0.5, 0.3, 0.2])
    for call in (
        lambda it: Policy.estimate(it).probabilities,
        lambda it: Policy.uniform(it).probabilities,
        lambda it: mcrs.state_values(it, target).value,
        lambda it: mcrs.action_values(it, target, estimator="dr").standard_error,
        lambda it: mcrs.return_distribution(it, target).knots,
        lambda it: mcrs.policy_value(it, target, behavior=Policy.estimate(it), markov=True).confidence_interval,
        lambda it: mcrs.policy_value(it, target, interval="bootstrap", rng=0).confidence_interval,
        lambda it: mcrs.policy_value(it, target, interval="betting", return_range=(-99, 99)).confidence_interval,
        lambda it: mcrs.compare(it, {"a": target}, by="site").groups[1].improvement["a"].confidence_interval,
        lambda it: mcrs.sensitivity(it, target, strengths=1.5, markov=True).low,
        lambda it: mcrs.control.improve(it).policy.probabilities,
        lambda it: mcrs.control.off_policy(it).policy.probabilities,
    ):
        assert np.asarray(call(scan)) == pytest.approx(np.asarray(call(log)), rel=1e-8, nan_ok=True)


@every_engine
def test_a_split_keeps_clusters_whole_and_episodes_held_out(engine, tmp_path):
    frame, options = LAYOUTS["clusters"]
    scan, log = both(engine, frame, tmp_path, **options)
    train, test = scan.split(0.6, rng=0)
    wards = [set(it.collect().cluster) for it in (train, test)]
    assert len(train) + len(test) == len(log)
    assert not wards[0] & wards[1]
    assert abs(len(wards[0]) - 0.6 * 97) < 4 * np.sqrt(97 * 0.6 * 0.4)
    policy = mcrs.control.improve(train).policy
    assert mcrs.policy_value(test, policy).episodes == len(test)
    assert mcrs.policy_value(test.collect(), policy).episodes == len(test)
    for seen in train, scan, log, scan.split(0.5, rng=1)[0]:
        with pytest.raises(ValueError, match="learned from these same episodes"):
            mcrs.policy_value(seen, policy)


def test_a_pool_has_the_shares_of_the_whole_log(tmp_path):
    other = mcrs.rollout(ENV, TARGET, episodes=500, rng=1).to_frame()[FRAME.columns]
    frame = pd.concat([FRAME.assign(logger="a"), other.assign(logger="b", episode=other["episode"] + 5000)])
    pool = Policy.pooled({"a": BEHAVIOR, "b": TARGET}, by="logger")
    assert_alike(
        *(mcrs.policy_value(it, TARGET, behavior=pool) for it in both("polars", frame, tmp_path, extra="logger"))
    )


@pytest.mark.parametrize(("engine", "steps"), [("polars", 3), ("dask", 1)])
def test_learners_are_fitted_to_a_sample(engine, steps, tmp_path, monkeypatch):
    class Counting(LogisticRegression):
        def fit(self, features, actions):
            sizes.append(len(actions))
            return super().fit(features, actions)

    frame, sizes = pd.DataFrame(clinic.patients(6000, steps=steps)), []
    scan, log = both(engine, frame, tmp_path, features=clinic.FEATURES)
    call = functools.partial(
        mcrs.policy_value, policy=Policy.always("treat"), behavior=Counting(), q=LinearRegression()
    )
    assert_alike(call(scan), call(log))
    monkeypatch.setattr(scanned, "TRAINING_STEPS", len(frame) // 3)
    sizes.clear()
    found = call(scan)
    assert len(sizes) == 5
    assert max(sizes) < len(frame) // 3
    assert found.episodes == len(log)
    assert_near(found, clinic.value_of_treating(steps))
    assert found.standard_error < 1.3 * call(log).standard_error


@every_engine
def test_odd_names_stay_names_and_other_columns_are_not_read(engine, tmp_path):
    names = {
        "episode": 'the "id"; DROP TABLE x; --',
        "step": "^s.*$",
        "reward": "it's a.b",
        "action": "*",
        "state": "#1",
    }
    frame = SHUFFLED.rename(columns=names).assign(unread=[[1]] * len(FRAME))
    scan, log = both(engine, frame, tmp_path, **names)
    assert "unread" not in scan.columns
    assert_alike(mcrs.policy_value(scan, TARGET), mcrs.policy_value(log, TARGET))


@every_engine
@pytest.mark.parametrize("layout", ["in order", "text ids", "no steps, ids falling", "flags alone", "one step"])
def test_empty_rows_are_dropped_and_no_others(engine, layout, tmp_path):
    frame, options = LAYOUTS[layout]
    gapped = (
        frame.convert_dtypes()
        .assign(note="x")
        .reset_index(drop=True)
        .reindex(np.insert(np.arange(len(frame)), [0, 9, 9], -1))
    )
    scan, _ = both(engine, gapped, tmp_path / "empty", **options)
    assert_alike(mcrs.policy_value(scan, TARGET), mcrs.policy_value(Episodes.from_frame(frame, **options), TARGET))
    scan = Episodes.scan(opened(engine, written(gapped.assign(note="x"), tmp_path / "noted")), **options)
    with pytest.raises(ValueError, match="a null or NaN, where every row needs a value"):
        mcrs.policy_value(scan, TARGET)


@every_engine
@pytest.mark.parametrize("layout", ["in order", "text ids", "one step"])
def test_a_bad_value_comes_with_its_episode(engine, layout, tmp_path):
    frame, options = LAYOUTS[layout]
    frame = frame.reset_index(drop=True)
    frame.loc[3000, "behavior_prob"] = 1.5
    where = "row 3000" if options else rf"\(episode '?{frame['episode'][3000]}'?\)"
    scan = Episodes.scan(opened(engine, written(frame, tmp_path)), part_rows=1000, **options)
    with pytest.raises(ValueError, match=rf"'behavior_prob' has 1.5 in .*{where}: a probability cannot be above 1"):
        mcrs.policy_value(scan, TARGET)


@every_engine
def test_rows_that_are_apart_need_steps(engine, tmp_path):
    frame = pd.concat([FRAME, FRAME[:1]]).drop(columns=["step", "terminated"])
    with pytest.raises(ValueError, match=r"\(episode 0\): this episode's rows are apart"):
        mcrs.policy_value(Episodes.scan(opened(engine, written(frame, tmp_path))))


@every_engine
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("missing", "part-2"),
        ("damaged", "(?i)parquet"),
        ("no column", "reward"),
        ("text", "reward"),
        ("fractions", "reward|truncated"),
    ],
)
def test_a_faulty_file(engine, fault, cause, tmp_path):
    frame = FRAME.assign(reward=FRAME["reward"].round().astype(int))
    scan, path = Episodes.scan(opened(engine, written(frame, tmp_path))), tmp_path / "part-2.parquet"
    part = pd.read_parquet(path)
    if fault == "missing":
        path.unlink()
    elif fault == "damaged":
        path.write_bytes(path.read_bytes()[:-100])
    else:
        rewards = {"no column": None, "text": "high", "fractions": 0.25}[fault]
        written(part.assign(reward=rewards) if rewards else part.drop(columns="reward"), tmp_path / "new", 1)
        (tmp_path / "new" / "part-0.parquet").replace(path)
    if (engine, fault) == ("dask", "fractions"):  # which it reads as they are
        assert 0.25 in scan.collect().reward
        return
    with pytest.raises((ValueError, OSError), match=cause):
        mcrs.policy_value(scan, TARGET)


@every_engine
@pytest.mark.parametrize("change", ["rewards", "rows"])
def test_a_source_that_changes_between_passes(engine, change, tmp_path):
    scan = Episodes.scan(opened(engine, written(FRAME, tmp_path, 1)))
    changed = (
        FRAME.assign(reward=FRAME["reward"][::-1].to_numpy()) if change == "rewards" else FRAME[FRAME["episode"] > 0]
    )

    def rewriting(state):
        written(changed, tmp_path, 1)
        return [0.4, 0.3, 0.3]

    # Polars and Arrow keep a file's old footer, and so find its new pages damaged.
    with pytest.raises((ValueError, OSError), match=r"gave other episodes when it was read again|[Pp]age"):
        mcrs.policy_value(scan, rewriting, estimator="wdr")


def test_what_a_scan_is_not(tmp_path):
    scan, log = both("polars", FRAME, tmp_path)
    for call, message in (
        (lambda: Episodes.scan(FRAME), "from_frame"),
        (lambda: Episodes.from_frame(opened("polars", tmp_path)), "Episodes.scan"),
        (lambda: Episodes.from_frame(opened("dask", tmp_path)), "Episodes.scan"),
        (lambda: mcrs.policy_value(opened("dask", tmp_path)), "Episodes.scan"),
        (lambda: mcrs.policy_value(opened("duckdb", tmp_path)), "Episodes.scan"),
        (lambda: mcrs.policy_value([scan, log]), "one scan of all the files"),
        (lambda: mcrs.save(tmp_path / "log", scan), "collect"),
    ):
        with pytest.raises(TypeError, match=message):
            call()
    with pytest.raises(ValueError, match="reward='gain', but there is no such column"):
        Episodes.scan(opened("polars", tmp_path), reward="gain")
    with pytest.raises(ValueError, match="holds no episodes"):
        mcrs.policy_value(Episodes.scan(opened("polars", tmp_path).head(0)))


@every_engine
def test_progress_and_the_result_so_far(engine, tmp_path, capsys, monkeypatch):
    scan, log = both(engine, FRAME, tmp_path, files=12)
    mcrs.policy_value(scan, TARGET, progress=True)
    assert "100%" in capsys.readouterr().err
    advance = mcrs.engine.run.Run.advance

    def interrupting(run, done):
        if done:
            raise KeyboardInterrupt
        advance(run, done)

    monkeypatch.setattr(mcrs.engine.run.Run, "advance", interrupting)
    with pytest.raises(mcrs.Interrupted) as stop:
        mcrs.policy_value(scan, TARGET)
    assert 0 < stop.value.partial.episodes < len(log)
    assert_near(stop.value.partial, mcrs.exact.policy_value(ENV, TARGET))
