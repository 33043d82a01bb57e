"""Clusters, sampling weights and censoring: right answers, and clear errors."""

import mcrs
import numpy as np
import pytest
from judging import covers, read
from support import assert_near, assert_same_bits, assert_share_at_least, random_mdp, random_policy

TREAT = mcrs.Policy.always(1)
ENV = random_mdp(1, 5, 2, 0.25)
BEHAVIOR = mcrs.Policy.uniform(ENV)
TARGET = BEHAVIOR.mix(random_policy(ENV, 1), 0.5)


def wards(seed=0, clusters=100):
    """Treatment is worth 1, give or take each ward's own response."""
    rng = np.random.default_rng(seed)
    ward = np.arange(clusters).repeat(np.ceil(rng.lognormal(2, 0.8, clusters)).astype(int))
    action, response = rng.integers(2, size=len(ward)), rng.normal(1, 1, clusters)[ward]
    rows = {"episode": np.arange(len(ward)), "state": 0 * ward, "action": action, "ward": ward}
    return rows | {"reward": rng.normal(action * response), "behavior_prob": np.full(len(ward), 0.5)}


def test_intervals_hold_with_unequal_clusters():
    hits = []
    for log in (read(wards(seed), cluster="ward") for seed in range(300)):
        found = mcrs.compare(log, {"treat": TREAT}, estimators=["wis", "dr"])
        own = *found.estimates.values(), mcrs.state_values(log, TREAT)[0]
        hits.append([*(covers(it, 1) for it in own), covers(found.improvement["treat"], 0.5)])
    for column in np.transpose(hits):
        assert_share_at_least(column, 0.94)


@pytest.mark.parametrize(("clusters", "holds"), [(1, False), (5, False), (20, True)])
def test_too_few_clusters_are_a_reason(clusters, holds):
    log = read(wards(clusters=clusters), cluster="ward")
    found = mcrs.policy_value(log, return_range=(-9, 9))
    assert found.diagnostics.clusters == clusters
    assert bool(found.doubts) != holds
    for estimate in (found, mcrs.state_values(log)[0], mcrs.return_distribution(log)):
        assert any("clusters, under 30" in it for it in estimate.reasons)


def test_the_labels_of_clusters_change_nothing_and_clusters_may_span_parts():
    rows = wards()
    log, named = (
        read(rows | {"ward": it}, cluster="ward") for it in (rows["ward"], [f"w{-it}" for it in rows["ward"]])
    )
    expected = mcrs.policy_value(log, TREAT, estimator="dr")
    assert_same_bits(mcrs.policy_value(named, TREAT, estimator="dr"), expected)
    parts = [named[:300], named[300:]]
    assert mcrs.policy_value(parts, TREAT, estimator="dr").standard_error == pytest.approx(expected.standard_error)
    assert mcrs.state_values(parts).standard_error == pytest.approx(mcrs.state_values(log).standard_error)
    with pytest.raises(ValueError, match="cluster lies in more than one part"):
        mcrs.state_values(iter([named[::2], named[1::2]]))
    with pytest.raises(ValueError, match="only some parts"):
        mcrs.policy_value([read(wards(1)), log])


def test_split_keeps_clusters_whole_and_files_keep_both_columns(tmp_path):
    rows = wards()
    log = read(rows | {"share": rows["ward"] % 3}, cluster="ward", weight="share")
    first, second = log.split(0.3, rng=0)
    assert not set(first.cluster) & set(second.cluster)
    assert abs(len(first) - 0.3 * len(log)) <= np.bincount(rows["ward"]).max() / 2 + 1
    assert (first.weight == first.cluster % 3).all()
    for result in (first, mcrs.action_values(first), mcrs.compare(first, {"treat": TREAT, "as logged": None})):
        mcrs.save(tmp_path / "kept.mcrs", result)
        assert mcrs.load(tmp_path / "kept.mcrs").to_frame().equals(result.to_frame())
    with pytest.raises(ValueError, match="one cluster"):
        read(wards(clusters=1), cluster="ward").split(0.5)


@pytest.mark.parametrize(
    ("role", "column", "message"),
    [
        ("cluster", ["a", "b", "c"], r"'b' in row 1 \(episode 0\): that changes within the episode"),
        ("cluster", ["a", "a", None], "a null"),
        ("weight", [1, 2, 3], "changes within the episode"),
        ("weight", [1, 1, -3], "row 2.* cannot be negative"),
        ("weight", [0, 0, 0], "is 0"),
        ("weight", [1, 1, 1e300], "must be from"),
    ],
)
def test_bad_columns_are_named(role, column, message):
    with pytest.raises(ValueError, match=message):
        read({"episode": [0, 0, 1], "reward": [1, 2, 3], "x": column}, **{role: "x"})


def test_columns_called_weight_or_cluster_mean_nothing_by_themselves():
    log = read({"episode": [0, 1], "reward": [1, 3], "weight": [80, 60], "cluster": [1, 1]})
    assert (log.weight, log.cluster, mcrs.policy_value(log).value) == (None, None, 2)


def with_dropouts(by, episodes=30_000):
    frame = mcrs.rollout(ENV, BEHAVIOR, episodes=episodes, rng=0).to_frame()
    frame["stays"] = 1 - 0.08 * frame[by].fillna(0).astype(float)
    leaves = np.random.default_rng(0).random(len(frame)) > frame["stays"]
    return frame[(leaves.groupby(frame["episode"]).cumsum() - leaves) == 0]


@pytest.mark.parametrize(("by", "censoring"), [("state", "state"), ("next_state", "state"), ("next_state", "stays")])
def test_censoring_is_made_up_for(by, censoring):
    log, names = read(with_dropouts(by), extra="stays"), ["wis", "is", "pdis", "wdais", "wdr", "model", "mis"]
    truth, logged = (mcrs.exact.policy_value(ENV, it) for it in (TARGET, BEHAVIOR))
    found = mcrs.compare(log, {"new": TARGET}, censoring=censoring, estimators=names)
    for estimate in found.estimates.values():
        assert_near(estimate, truth)
    assert_near(found.improvement["new"], truth - logged)
    assert_near(mcrs.action_values(log, TARGET, censoring=censoring), mcrs.exact.action_values(ENV, TARGET))
    assert ("leads to" in str(found)) == ((by, censoring) == ("next_state", "state"))


def test_an_outcome_that_is_missing_is_censored():
    rng = np.random.default_rng(0)
    state = rng.integers(2, size=4000)
    is_seen = rng.random(4000) < 0.9 - 0.6 * state
    log = read(
        {"episode": np.arange(4000), "state": state, "reward": is_seen * rng.normal(state), "terminated": is_seen}
    )
    assert_near(mcrs.policy_value(log, censoring="state"), 0.5)


def test_a_time_limit_is_no_censoring():
    frame = with_dropouts("state")
    found = mcrs.policy_value(read(frame[frame["step"] < 4]), censoring="state")
    assert found.time_limit == 4
    assert_near(found, mcrs.exact.policy_value(ENV, BEHAVIOR, time_limit=4))


def test_what_cannot_go_with_censoring():
    frame = with_dropouts("state", 1000)
    log = read(frame.assign(leaves=1.01 - frame["stays"], sure=1.0), extra=["leaves", "sure"])
    assert "probability of staying" in mcrs.policy_value(log, censoring="leaves").doubts[-1]
    for source, options, message in [
        (log, {}, "censoring='state'"),
        (log, {"censoring": "sure"}, "after which the episode was cut"),
        (log, {"censoring": "state", "tail": 0}, "tail makes no sense"),
        (log, {"censoring": 0.5}, "name of an extra column"),
        (iter([log]), {"censoring": "state"}, "more than one pass"),
        (read(frame, state=None), {"censoring": "state"}, "needs the log's states"),
        (ENV, {"censoring": "state", "policy": TARGET, "episodes": 9}, "on an environment"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            mcrs.policy_value(source, **options)


@pytest.mark.parametrize("options", [{"censoring": "state"}, {"markov": True}])
def test_the_scale_of_the_weights_and_episodes_with_none_change_nothing(options):
    frame = with_dropouts("state", 600).assign(share=lambda it: it["episode"] % 3)
    others = frame.assign(share=frame["share"] / 1e6), frame[frame["share"] > 0]
    expected, *found = (mcrs.policy_value(read(it, weight="share"), TARGET, **options) for it in (frame, *others))
    for estimate in found:
        assert estimate.confidence_interval == pytest.approx(expected.confidence_interval)
        assert estimate.assumptions == expected.assumptions


@pytest.mark.parametrize("estimator", ["wis", "model", "drl"])
def test_a_column_makes_up_for_cuts_that_depend_on_a_next_state_that_the_log_lacks(estimator):
    rng = np.random.default_rng(0)
    worsens = rng.random(4000) < 0.5
    stays = np.where(worsens, 0.4, 0.9)
    rows = {"episode": np.arange(4000).repeat(2), "state": np.column_stack([0 * worsens, 1 + worsens]).ravel()}
    rows |= {"action": np.zeros(8000), "reward": 1.0 * (rows["state"] == 1), "terminated": rows["state"] > 0}
    is_kept = np.column_stack([stays > 0, rng.random(4000) < stays]).ravel()
    log = read({name: it[is_kept] for name, it in (rows | {"stays": stays.repeat(2)}).items()}, extra="stays")
    found = mcrs.policy_value(log, censoring="stays", estimator=estimator)
    assert_near(found, 0.5)
    assert not found.doubts
    completers = mcrs.policy_value(log[~log.truncated], censoring="stays")
    assert_near(completers, 0.5)
    assert any("0 episodes were cut" in it for it in completers.doubts)
    with pytest.raises(ValueError, match="not among the log's extra columns"):
        mcrs.policy_value(log[~log.truncated], censoring="lost")


def test_one_cluster_cannot_tell_under_the_markov_assumption():
    log = read(with_dropouts("state", 50).assign(site=0), cluster="site")
    assert mcrs.compare(log, {"a": TARGET, "b": BEHAVIOR}, markov=True).difference["a", "b"].doubts
