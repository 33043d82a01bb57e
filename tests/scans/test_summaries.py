"""A summary gives what the episodes themselves would, in a size that does not grow."""

import functools
import itertools
import pickle

import mcrs
import numpy as np
import pytest
from mcrs import Episodes, Policy
from mcrs.estimators import bins, distribution, summary
from mcrs.estimators.registry import ESTIMATORS
from mcrs.evaluation import passes
from stored import assert_alike
from support import random_mdp, random_policy

ROWS = 600_000
ENV = random_mdp(0, stop=0.4)
BEHAVIOR, TARGET, OTHER = (random_policy(ENV, seed, 8) for seed in range(3))


@functools.cache
def one_step(rewards, ratios="bounded", size=ROWS, seed=0):
    rng = np.random.default_rng(seed)
    chance = {"bounded": rng.choice([0.1, 0.4], size), "heavy": rng.random(size) ** 0.7}[ratios]
    reward = {
        "clicks": rng.random(size) < 0.08,
        "rare": rng.random(size) < 1e-4,
        "skewed": rng.lognormal(0, 2, size),
        "offset": 1e9 + rng.normal(size=size),
        "rising": np.sort(rng.exponential(size=size)),
        "constant": np.full(size, 0.3),
    }[rewards]
    new = (rng.random(size) < 0.25) * 1.0 if ratios == "bounded" else rng.random(size) * 0.6
    new = new * chance * 4 * 0.6 + 0.4 * chance if ratios == "bounded" else new
    return {"reward": reward * 1.0, "behavior_prob": chance, "new": new.clip(max=1), "size": rng.gamma(2, size=size)}


def read(columns, parts=1, **options):
    edges = np.linspace(0, len(columns["reward"]), parts + 1).astype(int)
    frames = [{name: it[first:end] for name, it in columns.items()} for first, end in itertools.pairwise(edges)]
    logs = [Episodes.from_frame(it, episode=None, extra=["new", "behavior_prob"], **options) for it in frames]
    return logs[0] if parts == 1 else logs


def in_full(monkeypatch, call):
    with monkeypatch.context() as patch:
        patch.setattr(summary, "FEWEST", 10**9)
        return call()


@pytest.mark.parametrize("ratios", ["bounded", "heavy"])
@pytest.mark.parametrize("rewards", ["clicks", "rare", "skewed", "offset", "rising", "constant"])
def test_one_step_logs(rewards, ratios, monkeypatch):
    columns = one_step(rewards, ratios)
    for design, options in ({}, {}), ({"weight": "size"}, {"estimator": "is"}), ({}, {"clip": 2}):
        expected = in_full(monkeypatch, lambda: mcrs.policy_value(read(columns, **design), "new", **options))  # noqa: B023
        for parts in 1, 7:
            found = mcrs.policy_value(read(columns, parts, **design), "new", **options)
            assert_alike(found, expected)
            own, exact = found.diagnostics, expected.diagnostics
            assert own.pareto_k == exact.pareto_k
            assert own.variance_support == pytest.approx(exact.variance_support, rel=0.25, nan_ok=True)
            assert list(own.influential_episodes.values()) == pytest.approx(
                list(exact.influential_episodes.values()), rel=1e-5
            )


@pytest.mark.parametrize("markov", [False, True])
def test_every_estimator_and_difference(markov, monkeypatch):
    log = mcrs.rollout(ENV, BEHAVIOR, episodes=1_200_000, rng=0)
    names = [it for it in ESTIMATORS if it in ("drl", "model") or not markov] if markov else list(ESTIMATORS)[:-1]
    call = functools.partial(mcrs.compare, policies={"a": TARGET, "b": OTHER}, estimators=names, markov=markov)
    expected = in_full(monkeypatch, lambda: call(log))
    for source in log, [log[:500_000], log[500_000:510_000], log[510_000:]]:
        found = call(source)
        for key, estimate in expected.estimates.items():
            assert_alike(found[key], estimate)
        assert_alike(found.difference["a", "b"], expected.difference["a", "b"])
        assert_alike(found.improvement["a"], expected.improvement["a"])


def test_censored_episodes(monkeypatch):
    columns = one_step("skewed") | {"staying": np.full(ROWS, 0.8), "truncated": np.arange(ROWS) % 5 == 0}
    log = Episodes.from_frame(columns | {"episode": np.arange(ROWS)}, extra=["new", "staying"])
    call = functools.partial(mcrs.compare, policies={"a": "new"}, censoring="staying")
    expected = in_full(monkeypatch, lambda: call(log))
    for source in log, [log[:200_000], log[200_000:]]:
        assert_alike(call(source)["a", "wis"], expected["a", "wis"])
        assert_alike(call(source).improvement["a"], expected.improvement["a"])


def test_equal_policies_differ_by_exactly_nothing():
    found = mcrs.compare(read(one_step("skewed"), 3), {"a": "new", "b": "new", "own": "behavior_prob"})
    assert found.difference["a", "b"].value == found.improvement["own"].value == 0


def test_a_sample_that_overstates_the_variance_loses_no_rare_episode(monkeypatch):
    columns = {name: it.copy() for name, it in one_step("rare").items()}
    columns["reward"][summary._sample(ROWS)[:3]] = 5  # noqa: SLF001
    monkeypatch.setattr(summary, "LEVERAGE", 2.0**-9)  # which the clicks pass only by their true variance
    monkeypatch.setattr(summary, "LEADERS", 1)
    expected = in_full(monkeypatch, lambda: mcrs.policy_value(read(columns)))
    assert_alike(mcrs.policy_value(read(columns)), expected)


def test_the_size_does_not_grow(monkeypatch):
    sizes, merged = [], passes._merged  # noqa: SLF001

    def measured(*arguments):
        sizes.append(len(pickle.dumps(states := merged(*arguments))))
        return states

    monkeypatch.setattr(passes, "_merged", measured)
    totals = []
    for parts in 4, 16:
        mcrs.policy_value((read(one_step.__wrapped__("skewed", seed=seed)) for seed in range(parts)), "new")
        totals.append(sizes[-1])
    assert totals[1] < 1.2 * totals[0] < 1e6


@pytest.mark.parametrize("rewards", ["clicks", "skewed"])
@pytest.mark.parametrize("design", [{}, {"weight": "size"}])
def test_a_distribution(rewards, design, monkeypatch):
    monkeypatch.setattr(bins, "MOST_BINS", 1 << 15)
    columns = one_step(rewards, size=300_000)
    expected = mcrs.return_distribution(read(columns, **design), "new")
    found = mcrs.return_distribution(read(columns, 2, **design), "new")
    assert (found.episodes, found.reasons) == (expected.episodes, expected.reasons)
    assert len(found.returns) < 1.5 * bins.MOST_BINS
    assert found.cumulative == pytest.approx(expected.cdf(found.returns), abs=1e-9)
    levels = [0.1, 0.5, 0.95]
    assert found.quantile(levels) == pytest.approx(expected.quantile(levels), rel=2.0**-9)
    own, exact = found.knots, expected.knots
    margins = [np.array([it.low, it.high]) - whole.cdf(it.returns) for it, whole in ((own, found), (exact, expected))]
    assert np.abs(margins[0] - margins[1]).max() <= 0.005 * (exact.high - exact.low).max()


@pytest.mark.parametrize("max_ratio", [None, 100])
@pytest.mark.parametrize(("spread", "length"), [(0.3, 1), (1, 1), (0.5, 6), (None, 2)])
def test_a_band_from_stand_ins_is_that_from_every_episode(spread, length, max_ratio, monkeypatch):
    rng, rows = np.random.default_rng(0), 3000 * length
    ratios = 2.0 * rng.integers(2, size=rows) if spread is None else rng.lognormal(-(spread**2) / 2, spread, rows)
    columns = {"episode": np.arange(rows) // length, "reward": (rng.normal(size=rows) + ratios / 3).round(1)}
    log = Episodes.from_frame(columns | {"behavior_prob": np.full(rows, 0.01), "new": ratios / 100}, extra="new")
    assert len(log) > distribution.MOST_READ
    found = mcrs.return_distribution(log, "new", max_ratio=max_ratio).knots
    monkeypatch.setattr(distribution, "MOST_READ", len(log))
    expected = mcrs.return_distribution(log, "new", max_ratio=max_ratio).knots
    assert np.array_equal(found.returns, expected.returns)
    errors = np.abs([found.low - expected.low, found.high - expected.high])
    assert (errors <= 1e-3 * (expected.high - expected.low)).all()


def test_a_table_policy_whose_action_one_part_lacks():
    action = np.arange(400_000) % 2 * (np.arange(400_000) > 200_000)
    columns = {"action": action, "reward": np.arange(400_000) % 3, "behavior_prob": np.where(action, 0.25, 0.75)}
    parts = [
        Episodes.from_frame({k: v[half] for k, v in columns.items()}, episode=None)
        for half in (slice(200_000), slice(200_000, None))
    ]
    assert_alike(
        mcrs.policy_value(parts, Policy.always(1)),
        mcrs.policy_value(Episodes.from_frame(columns, episode=None), Policy.always(1)),
    )
