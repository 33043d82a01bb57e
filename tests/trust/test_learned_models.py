"""scikit-learn estimators as `behavior`, `q` and `censoring`."""

import itertools

import mcrs
import numpy as np
import pandas as pd
import pytest
from causaldata import nhefs_complete
from clinic import FEATURES, TREAT, WAIT, patients, read, value_of_treating
from judging import covers
from scipy.special import expit
from sklearn.base import BaseEstimator, clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, PolynomialFeatures, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from support import assert_near, assert_same_bits, assert_share_at_least, z_limit

LINEAR = {"behavior": LogisticRegression(), "q": LinearRegression(), "estimator": "dr", "threads": 1}
FRAME = patients(1000)
LOG = read(FRAME)


@pytest.mark.parametrize("steps", [1, 3])
def test_dr_is_the_textbooks_on_given_folds(steps):
    frame = patients(400, steps=steps).assign(fold=lambda it: it["episode"] % 3)
    tables, terms = [table.set_index("episode") for _, table in frame.groupby("step")], np.zeros(400)
    for fold in range(3):
        behavior = LogisticRegression().fit((others := frame[frame["fold"] != fold])[FEATURES], others["action"])
        later = doubly_robust = 0
        for table in reversed(tables):
            is_treated = table["action"] == "treat"
            rows = is_treated & (table["fold"] != fold)
            outcomes = table["reward"] + 0.9 * later
            later = LinearRegression().fit(table[FEATURES][rows], outcomes[rows]).predict(table[FEATURES])
            ratios = is_treated / behavior.predict_proba(table[FEATURES])[:, 0]
            doubly_robust = later + ratios * (table["reward"] + 0.9 * doubly_robust - later)
        terms[fold::3] = doubly_robust[fold::3]
    found = mcrs.policy_value(read(frame), TREAT, folds="fold", gamma=0.9, **LINEAR)
    assert found.value == pytest.approx(terms.mean(), rel=1e-6)
    assert found.standard_error == pytest.approx(terms.std(ddof=1) / 20, rel=1e-6)


@pytest.mark.parametrize(("steps", "runs"), [(1, 100), (5, 30)])
def test_dr_covers_under_confounding(steps, runs):
    results = [mcrs.policy_value(read(patients(2000, seed, steps)), TREAT, **LINEAR) for seed in range(runs)]
    assert_share_at_least([covers(it, value_of_treating(steps)) for it in results], 0.92)
    widths = [np.ptp(it.confidence_interval) / (3.92 * it.standard_error) for it in results]
    assert np.median(widths) < (1.1 if steps == 1 else 3)


def test_a_good_value_model_makes_up_for_a_wrong_behaviour_model_on_episodes_of_any_length():
    log, truth = read(patients(10_000, steps=12, ends=0.5)), value_of_treating(12, 0.5)
    found = mcrs.compare(log, {"treat": TREAT}, behavior=DummyClassifier(), q=LinearRegression())
    assert_near(found["treat", "wdr"], truth)
    assert "feature 'x' unbalanced" in found["treat", "wis"].doubts[0]
    assert not found["treat", "wdr"].reliable


class Remembering(BaseEstimator):
    """It fails if it is asked about a patient that it was fitted to."""

    def fit(self, frame, outcomes):
        self.seen_, self.classes_ = set(frame["patient"]), np.unique(outcomes)
        return self

    def predict_proba(self, frame):
        assert not self.seen_ & set(frame["patient"])
        return np.full((len(frame), len(self.classes_)), 1 / len(self.classes_))


def test_no_row_is_scored_by_a_model_that_saw_its_cluster():
    frame = FRAME.assign(patient=FRAME["episode"] % 97, reward=FRAME["reward"] > 0, truncated=FRAME["x"] > 1)
    options = dict.fromkeys(("behavior", "q", "censoring"), learner := Remembering())
    assert np.isfinite(mcrs.policy_value(read(frame, ["patient"], cluster="patient"), TREAT, **options).value)
    assert not hasattr(learner, "seen_")
    with pytest.raises(ValueError, match="AssertionError"):
        mcrs.policy_value(read(frame, ["patient"]), TREAT, **options)


def test_a_result_is_the_same_on_any_threads_and_follows_rng():
    forest = RandomForestClassifier(5, min_samples_leaf=50)
    first, second, other = (
        mcrs.policy_value(LOG, TREAT, behavior=forest, **it) for it in ({"threads": 1}, {"threads": 3}, {"rng": 1})
    )
    assert_same_bits(first, second)
    assert other.value != first.value


def test_a_censoring_model_makes_up_for_patients_who_leave():
    frame = patients(20_000, steps=2)
    leaves = (frame["step"] == 0) & (np.random.default_rng(1).random(len(frame)) < expit(frame["x"] - 1))
    frame = frame.assign(truncated=leaves)[~(frame["episode"].isin(frame["episode"][leaves]) & (frame["step"] == 1))]
    for options in LINEAR, {"behavior": LogisticRegression()}:
        found = mcrs.policy_value(read(frame), TREAT, censoring=LogisticRegression(), **options)
        assert_near(found, value_of_treating(2))
        assert any("censoring model" in it for it in found.assumptions)
    stayed = mcrs.policy_value(read(frame[~frame["episode"].isin(frame["episode"][leaves])]), TREAT, **LINEAR)
    assert stayed.value - value_of_treating(2) > z_limit() * stayed.standard_error


def test_sampling_weights_reach_the_behaviour_model():
    frame = patients(30_000)
    frame = frame.assign(weight=np.where(frame["action"] == "wait", 4, 1))
    frame = frame[(frame["action"] == "treat") | (frame["episode"] % 4 == 0)]
    behavior = make_pipeline(StandardScaler(), LogisticRegression())
    assert_near(mcrs.policy_value(read(frame, weight="weight"), TREAT, behavior=behavior, estimator="is"), 1)
    with pytest.raises(ValueError, match="takes no sample_weight"):
        mcrs.policy_value(read(frame, weight="weight"), TREAT, behavior=KNeighborsClassifier())


def test_rows_that_the_question_leaves_out_change_nothing():
    frame = patients(500, steps=3).assign(weight=lambda it: 1 * (it["episode"] % 5 > 0))
    found = mcrs.policy_value(read(frame, weight="weight"), TREAT, time_limit=2, **LINEAR)
    expected = mcrs.policy_value(read(frame[(frame["weight"] > 0) & (frame["step"] < 2)]), TREAT, **LINEAR)
    assert found.value == pytest.approx(expected.value, rel=1e-6)


def test_tables_and_distributions_take_learners():
    log = read(patients(8000), state="sex")
    assert_near(mcrs.state_values(log, TREAT, **LINEAR), 1)
    low, high = mcrs.return_distribution(log, TREAT, behavior=LogisticRegression()).band(1)
    assert low < 0.5 < high < low + 0.1


def test_the_markov_interval_allows_for_actions_that_go_by_features():
    options = {"episode": "stay_id", "step": "charttime", "action": "treatment", "reward": "survived"}
    columns = mcrs.envs.sepsis_ward_export(5000, transfers=False, rng=0)
    columns |= {"old": columns["age"] >= 70, "lactate": np.nan_to_num(columns["lactate"], nan=2.5)}
    columns["level"] = np.argmax(columns["severity"][:, None] == ["mild", "moderate", "severe", "critical"], axis=1)
    options |= {"state": ["severity", "old"], "features": ["level", "lactate", "pressure"], "cluster": "patient_id"}
    log, policy = mcrs.Episodes.from_frame(columns, **options), mcrs.Policy.always("wait")
    played = mcrs.envs.sepsis_ward_export(100_000, policy=policy, transfers=False, rng=1)
    truth = played["survived"].sum() / len(np.unique(played["stay_id"]))
    found = mcrs.policy_value(log, policy, behavior=make_pipeline(StandardScaler(), LogisticRegression()), markov=True)
    assert found.diagnostics.markov_p_value > 1e-5
    assert abs(found.value - truth) < z_limit() * np.hypot(found.standard_error, 0.5 / 100_000**0.5)
    by_state = mcrs.policy_value(log, policy, behavior=mcrs.Policy.estimate(log), markov=True)
    assert by_state.value - truth > z_limit() * by_state.standard_error


def test_the_diagnostics_are_their_definitions():
    found = mcrs.policy_value(read(FRAME, behavior_prob="logged", estimated=True), TREAT)
    treated, x = FRAME["action"] == "treat", (FRAME["x"] - FRAME["x"].mean()) / FRAME["x"].std(ddof=0)
    expected = x[treated].mean(), np.average(x[treated], weights=1 / FRAME["logged"][treated])
    assert found.diagnostics.balance["x"] == pytest.approx(expected)
    assert found.diagnostics.overlap[0.1] == pytest.approx((FRAME["p_treat"] < 0.1).mean())
    chances, taken = np.r_[FRAME["p_treat"], FRAME["p_wait"]], np.r_[treated, ~treated]
    last = chances >= np.floor(10 * chances.max()) / 10
    assert found.diagnostics.calibration[-1] == pytest.approx([chances[last].mean(), taken[last].mean(), last.sum()])
    assert any("estimated behaviour model" in it for it in found.assumptions)


def test_an_improvement_allows_for_the_fitting_of_the_behaviour_model():
    own = mcrs.Policy.from_columns(probabilities={"treat": "p_treat", "wait": "p_wait"})
    gains = [
        mcrs.compare(
            read(patients(1000, seed)), {"own": own}, behavior=LogisticRegression(), estimators="wis", threads=1
        )
        for seed in range(80)
    ]
    assert_share_at_least([covers(it.improvement["own"], 0) for it in gains], 0.92)


def test_quitting_smoking_in_nhefs():
    """The known answer is 3.44 kg, from about 2.4 to 4.5."""
    frame, numbers = nhefs_complete.load_pandas().data, ["age", "smokeintensity", "smokeyrs", "wt71"]
    levels = ["sex", "race", "education", "exercise", "active"]
    squares = [(make_pipeline(StandardScaler(), PolynomialFeatures(include_bias=False)), [it]) for it in numbers]
    columns = make_column_transformer((OneHotEncoder(drop="first"), levels), *squares)
    model = make_pipeline(columns, LogisticRegression(alpha=0, tol=1e-8, max_iter=1000))
    chances = clone(model).fit(frame, frame["qsmk"]).predict_proba(frame)
    frame["own"] = chances[np.arange(len(frame)), frame["qsmk"].astype(int)]
    options = {"action": "qsmk", "reward": "wt82_71", "features": levels + numbers, "terminated": None}
    log = mcrs.Episodes.from_frame(frame, episode=None, behavior_prob="own", estimated=True, **options)
    policies = {"quit": mcrs.Policy.always(1), "go on": mcrs.Policy.always(0)}
    own, crossed = (mcrs.compare(log, policies, behavior=it).difference["quit", "go on"] for it in (None, model))
    assert round(own.value, 2) == 3.44
    assert own.value + 1.96 * own.standard_error * np.array([-1, 1]) == pytest.approx([2.4, 4.5], abs=0.05)
    assert abs(crossed.value - own.value) < own.standard_error / 2
    assert min(own.confidence_interval.low, crossed.confidence_interval.low) > 2


class Failing(DummyRegressor):
    def predict(self, frame):
        return np.full(len(frame), np.nan)


WITH_A_RARE_ACTION = FRAME.assign(action=FRAME["action"].mask(FRAME.index == 8, "rare"), fold=FRAME.index % 5)


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (read(FRAME.assign(x=np.nan)), {}, r"behavior=LogisticRegression\(\) in fold 0 failed: ValueError.*NaN"),
        (LOG, {"q": Failing()}, r"q=Failing\(\) for the action 'treat' in fold 0 failed.*NaN"),
        (LOG, {"behavior": LinearSVC()}, "has no predict_proba, so no fold can give any action"),
        (LOG, {"behavior": DecisionTreeClassifier()}, r"fold \d gives a probability of 0 to the action '(treat|wait)'"),
        (read(WITH_A_RARE_ACTION), {"folds": "fold"}, "in fold 3 would never see the action 'rare'"),
        (read(FRAME, ()), {}, r"from_frame\(features="),
        (LOG[:4], {}, "5 folds need as many"),
        (LOG, {"folds": 1}, "folds must be from 2"),
        (read(FRAME, cluster="advice"), {"folds": "sex"}, "divides a cluster"),
        (iter([LOG]), {}, "needs the whole log in memory"),
        (LOG, {"behavior": LogisticRegression}, r"is a class.*LogisticRegression\(\)"),
        (LOG, {"behavior": TREAT.soften(1), "q": None, "folds": 3}, "folds makes no sense"),
    ],
)
def test_what_goes_wrong_with_a_learner_is_named(log, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mcrs.policy_value(log, TREAT, **LINEAR | options)


def test_a_fold_that_lacks_an_action_for_q_is_a_reason():
    log, policy = read(WITH_A_RARE_ACTION, behavior_prob="logged"), TREAT.mix(mcrs.Policy.always("rare"), 0.001)
    found = mcrs.policy_value(log, policy, q=LinearRegression(), folds="fold")
    assert any("the action 'rare' in fold 3" in it for it in found.reasons)


def test_a_probability_of_0_for_an_action_that_was_not_taken_is_a_reason():
    log = read(FRAME.assign(action=FRAME["action"].mask(FRAME["z"] > 1, "wait"), z=FRAME["z"] > 1), ["z"])
    for estimator, policy in itertools.product(("wis", "wdr"), (TREAT, mcrs.Policy.from_columns(action="advice"))):
        found = mcrs.policy_value(log, policy, behavior=DecisionTreeClassifier(), estimator=estimator)
        assert any("the action 'treat', to which the behaviour model of fold" in it for it in found.reasons)
    assert mcrs.policy_value(log, WAIT, behavior=DecisionTreeClassifier()).reliable


def test_a_bar_counts_the_folds(capsys):
    mcrs.policy_value(LOG, TREAT, progress=True, **LINEAR)
    assert " folds" in capsys.readouterr().err


def test_a_behaviour_model_that_is_too_smooth_is_a_doubt_for_wis_and_not_for_dr():
    """It leaves each of many features a little unbalanced, and all of them in the direction of the return."""
    rng, names = np.random.default_rng(0), [f"x{it}" for it in range(20)]
    x = rng.normal(size=(4000, 20))
    risk = x.sum(axis=1) / np.sqrt(20)
    rows = {"action": np.where(rng.random(4000) < expit(risk), "treat", "wait"), "reward": risk + rng.normal(size=4000)}
    log = mcrs.Episodes.from_frame(rows | dict(zip(names, x.T, strict=True)), episode=None, features=names)
    smooth = LogisticRegression(alpha=333)
    weighted = mcrs.policy_value(log, TREAT, behavior=smooth)
    assert weighted.value > 3 * weighted.standard_error
    assert "the features that predict the return" in weighted.doubts[0]
    robust = mcrs.policy_value(log, TREAT, behavior=smooth, q=LinearRegression())
    assert not robust.doubts
    assert_near(robust, 0)


def test_improve_allows_for_features_without_being_given_a_model():
    rng = np.random.default_rng(0)
    x, state = rng.normal(size=8000), rng.integers(3, size=8000)
    treated = rng.random(8000) < expit(x + state - 1)
    rows = {"state": state, "x": x + 5 * state, "action": 1 * treated, "reward": 2 * x - 0.5 * treated}
    log = mcrs.Episodes.from_frame(rows, episode=None, features="x")
    assert (mcrs.control.improve(log).policy.probabilities[:, 0] > 0.9).all()
    by_state = mcrs.control.improve(log, behavior=mcrs.Policy.estimate(log))
    assert (by_state.policy.probabilities[:, 1] > 0.9).all()


def test_a_model_gets_flags_with_gaps_as_the_frame_had_them():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"flag": pd.Series(rng.random(300) < 0.5, dtype=object).mask(rng.random(300) < 0.3)})
    best = np.where(frame["flag"].eq(True), "treat", "wait")
    frame["action"] = rng.choice(["treat", "wait"], 300)
    frame = frame.assign(reward=1.0 * (frame["action"] == best), behavior_prob=0.5)
    log = mcrs.Episodes.from_frame(frame, episode=None, features="flag")
    for first in "passthrough", FunctionTransformer(lambda it: it.astype(str)):
        model = make_pipeline(first, OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
        assert mcrs.policy_value(log, mcrs.Policy.from_model(model.fit(frame[["flag"]], best))).value == 1
