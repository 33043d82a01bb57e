"""False confidence: how often a result is called reliable, yet the truth is outside its interval or more than two
standard errors from its value."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from typing import Any, NamedTuple

import mcrs
import numpy as np
from scipy import stats

from .coverage import PROBLEMS
from .timing import print_table

RUNS = 1000
KINDS = "Estimate", "Improvement", "Distribution", "V", "Q"
FEWEST_VISITS = 10  # on average, for an entry to be scored
Scores = dict[str, np.ndarray]
"""For each kind of result and each of its entries: whether it is reliable, covers the truth, and is near it."""

RETURNS = {
    "normal": stats.norm(),
    "exponential": stats.expon(),
    "2% clicks": stats.bernoulli(0.02),
    "0.3% clicks": stats.bernoulli(0.003),
    "lognormal, σ = 1.5": stats.lognorm(1.5),
    "lognormal, σ = 2": stats.lognorm(2),
    "Pareto, 1.5": stats.lomax(1.5),
    "Pareto, 2.5": stats.lomax(2.5),
    "Weibull, 0.3": stats.weibull_min(0.3),
}


class Setting(NamedTuple):
    name: str
    episodes: int
    play: Callable[[int, np.random.Generator], Scores]


def score(result: mcrs.Estimate | mcrs.Values, truth: Any) -> np.ndarray:
    (low, high), error = result.confidence_interval, np.abs(np.asarray(result.value) - truth)
    scores = [
        result.reliable,
        (low <= truth + 1e-9) & (truth - 1e-9 <= high),
        error <= 2 * result.standard_error + 1e-9,
    ]
    if isinstance(result, mcrs.Estimate):
        return np.array([*scores, FEWEST_VISITS], float)[:, None]
    return np.array([*np.where(np.isnan(result.value), np.nan, scores), result.count]).reshape(4, -1)


def score_band(found: mcrs.Distribution, points: np.ndarray, truth: np.ndarray) -> np.ndarray:
    low, high = found.band(points)
    holds = ((low <= truth + 1e-9) & (truth - 1e-9 <= high)).all()
    return np.array([found.reliable, holds, True, FEWEST_VISITS], float)[:, None]


def on_policy(returns: str, episodes: int, rng: np.random.Generator) -> Scores:
    law, zeros = RETURNS[returns], np.zeros(episodes, int)
    log = mcrs.Episodes.from_frame({"state": zeros, "action": zeros, "reward": law.rvs(episodes, rng)}, episode=None)
    points = law.ppf(np.linspace(0.01, 0.999, 30))
    return {
        "Estimate": score(mcrs.policy_value(log, threads=1), law.mean()),
        "Distribution": score_band(mcrs.return_distribution(log, threads=1), points, law.cdf(points)),
        "V": score(mcrs.state_values(log, threads=1), law.mean()),
        "Q": score(mcrs.action_values(log, threads=1), law.mean()),
    }


BEHAVIOR = np.array([[0.6, 0.3, 0.1], [0.2, 0.5, 0.3]])
TARGET = np.array([[0.2, 0.4, 0.4], [0.5, 0.4, 0.1]])
SCALES = np.array([[1.0, 1.5, 2], [2, 1, 0.5]])


def bandit(returns: str, is_estimated: bool, episodes: int, rng: np.random.Generator) -> Scores:
    """Two states and three actions, which scale the return."""
    law, state = RETURNS[returns], rng.integers(2, size=episodes)
    action = (rng.random((episodes, 1)) > BEHAVIOR.cumsum(axis=1)[state]).sum(axis=1)
    columns = {"state": state, "action": action, "reward": law.rvs(episodes, rng) * SCALES[state, action]}
    log = mcrs.Episodes.from_frame(columns | {"behavior_prob": BEHAVIOR[state, action]}, episode=None)
    options = {"behavior": mcrs.Policy.estimate(log) if is_estimated else None, "threads": 1}
    q, points = law.mean() * SCALES, law.ppf(np.linspace(0.01, 0.999, 30))
    v, cdf = (TARGET * q).sum(axis=1), law.cdf(points[:, None] / SCALES.ravel()) @ TARGET.ravel() / 2
    found = mcrs.compare(log, {"new": TARGET}, estimators=["wis"], **options)
    return {
        "Estimate": score(found["new", "wis"], v.mean()),
        "Improvement": score(found.improvement["new"], ((TARGET - BEHAVIOR) * q).sum() / 2),
        "Distribution": score_band(mcrs.return_distribution(log, TARGET, **options), points, cdf),
        "V": score(mcrs.state_values(log, TARGET, **options), v),
        "Q": score(mcrs.action_values(log, TARGET, **options), q),
    }


@cache
def truths(name: str, target: str) -> tuple[np.ndarray, np.ndarray, float, float]:
    env, behavior, targets, *_ = PROBLEMS[name]()
    value = partial(mcrs.exact.policy_value, env, time_limit=None)
    v, q = (call(env, targets[target]) for call in (mcrs.exact.state_values, mcrs.exact.action_values))
    return v, q, value(targets[target]), value(behavior)


def sequential(name: str, target: str, source: str, episodes: int, rng: np.random.Generator) -> Scores:
    """From the model, from a log of it, or from such a log with its propensities estimated. Returns are 0 or 1."""
    (env, behavior, targets, *_), (v, q, value, logged) = PROBLEMS[name](), truths(name, target)
    options: dict[str, Any] = {"behavior": behavior, "episodes": episodes, "rng": rng, "time_limit": None, "threads": 1}
    if source != "model":
        env = mcrs.rollout(env, behavior, episodes=episodes, time_limit=None, rng=rng, threads=1)
        options = {"behavior": mcrs.Policy.estimate(env) if source == "estimated" else None, "threads": 1}
    found = mcrs.compare(env, {"new": targets[target]}, estimators=["wis"], **options)
    returns = mcrs.return_distribution(env, targets[target], **options)
    return {
        "Estimate": score(found["new", "wis"], value),
        "Improvement": score(found.improvement["new"], value - logged),
        "Distribution": score_band(returns, np.array([0.0]), np.array([1 - value])),
        "V": score(mcrs.state_values(env, targets[target], **options), v),
        "Q": score(mcrs.action_values(env, targets[target], **options), q),
    }


@cache
def hazard() -> mcrs.MDP:
    """Five steps of small rewards. Once in 1,000, one leads to a repair that costs 5 a step, for 100 steps or so."""
    outcomes = [(5, 0, 5, 0.99, -5, False), (5, 0, 5, 0.01, -5, True)]
    for state in range(5):
        outcomes += [(state, 0, min(state + 1, 4), 0.4999, reward, state == 4) for reward in (0, 1)]
        outcomes += [(state, 0, 5, 0.0002, 0, False)]
    return mcrs.MDP.from_outcomes(*zip(*outcomes, strict=True), start=0)


def rare_outcome(episodes: int, rng: np.random.Generator) -> Scores:
    env, policy = hazard(), [0] * 6
    options, v = {"episodes": episodes, "rng": rng, "threads": 1}, mcrs.exact.state_values(env, policy)
    return {
        "Estimate": score(mcrs.policy_value(env, policy, **options), v[0]),
        "V": score(mcrs.state_values(env, policy, **options), v),
        "Q": score(mcrs.action_values(env, policy, **options), v[:, None]),
    }


def lognormal_step(state: int, action: int, rng: Any) -> tuple[int, float, bool]:
    return 0, math.exp(2 * rng.normal()), True


def simulator(episodes: int, rng: np.random.Generator) -> Scores:
    env = mcrs.Simulator(lambda rng: 0, lognormal_step, n_states=1, n_actions=1)
    calls = {"Estimate": mcrs.policy_value, "V": mcrs.state_values, "Q": mcrs.action_values}
    return {kind: score(call(env, [0], episodes=episodes, rng=rng), math.exp(2)) for kind, call in calls.items()}


def settings() -> Iterator[Setting]:
    ordinary = {"normal": [300], "exponential": [500], "2% clicks": [5000]}
    for name in RETURNS:
        for episodes in ordinary.get(name, [500, 5000]):
            yield Setting(f"On-policy, {name}", episodes, partial(on_policy, name))
    for name in ("normal", "2% clicks", "0.3% clicks", "lognormal, σ = 2", "Pareto, 1.5"):
        for is_estimated, propensities in enumerate(("logged", "estimated")):
            yield Setting(f"Bandit, {name}, {propensities}", 5000, partial(bandit, name, bool(is_estimated)))
    for name, target, episodes in [
        ("FrozenLake", "ε = 0.35", 2000),
        ("FrozenLake", "ε = 0.2", 10_000),
        ("FrozenLake", "ε = 0", 10_000),
        ("ICU-Sepsis", "10% greedy", 2000),
        ("ICU-Sepsis", "30% greedy", 10_000),
    ]:
        for source in ("logged", "estimated", "model"):
            yield Setting(f"{name}, {target}, {source}", episodes, partial(sequential, name, target, source))
    for episodes in (500, 2000, 20_000):
        yield Setting("A model's rare outcome", episodes, rare_outcome)
    yield Setting("Simulator, lognormal, σ = 2", 2000, simulator)


def run(place: int, seed: int) -> Scores:
    setting = list(settings())[place]
    return setting.play(setting.episodes, np.random.default_rng([place, seed]))


def shares(scores: np.ndarray) -> tuple[float, float, float]:
    """Reliable, covering and falsely confident, over the runs and those entries that are not almost unvisited."""
    reliable, covers, is_near = scores[:, :3, scores[:, 3].mean(axis=0) >= FEWEST_VISITS].transpose(1, 0, 2)
    return np.nanmean(reliable), np.nanmean(covers), np.nanmean(reliable * (1 - covers * is_near))


def main(only: str = "") -> None:
    most_false, least_covered = 0.0, 1.0

    def rows() -> Iterator[list[str]]:
        nonlocal most_false, least_covered
        for place, setting in enumerate(settings()):
            if only not in setting.name:
                continue
            with ProcessPoolExecutor() as pool:
                runs = list(pool.map(partial(run, place), range(RUNS), chunksize=20))
            found = {kind: shares(np.array([scores[kind] for scores in runs])) for kind in runs[0]}
            most_false = max(most_false, *(it[2] for it in found.values()))
            least_covered = min(least_covered, found["V"][1], found["Q"][1])
            cells = {kind: f"{100 * it[0]:.0f} / {100 * it[1]:.1f} / {100 * it[2]:.1f}" for kind, it in found.items()}
            yield [setting.name, f"{setting.episodes:,}", *(cells.get(kind, "") for kind in KINDS)]

    title = f"Percent reliable / covering / falsely confident, {RUNS:,} runs each"
    print_table(title, ["Setting", "Episodes", *KINDS], rows())
    print(f"\nMost false confidence: {most_false:.1%}. Least coverage of a table: {least_covered:.1%}.")
