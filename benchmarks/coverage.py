"""How often the default interval holds the exact value, over a grid of problems, log sizes and targets."""

from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import gymnasium
import mcrs
import numpy as np

from .efficiency import efficiency_bound
from .timing import print_table

SIZES = 200, 2000, 10_000
RUNS = 1000


class Problem(NamedTuple):
    env: mcrs.MDP
    behavior: mcrs.Policy
    targets: dict[str, mcrs.Policy]
    return_range: tuple[float, float]
    hide: Callable[[np.ndarray], np.ndarray] = lambda state: state
    """What the log shows of a state."""


def icu_sepsis() -> Problem:
    env, clinician = mcrs.envs.icu_sepsis(), mcrs.envs.icu_sepsis_clinician()
    greedy = mcrs.exact.solve(env, allowed=clinician.probabilities >= 0.05).policy
    targets = {f"{share:.0%} greedy": clinician.mix(greedy, share) for share in (0.1, 0.3, 1)}
    return Problem(env, clinician, {"behaviour": clinician, **targets}, (0, 1))


def softened(env: mcrs.MDP, epsilons: tuple[float, ...], return_range: tuple[float, float]) -> Problem:
    best = mcrs.exact.solve(env, gamma=0.99).policy
    targets = {f"ε = {epsilon:g}": best.soften(epsilon) for epsilon in epsilons[1:]}
    return Problem(env, best.soften(epsilons[0]), {"behaviour": best.soften(epsilons[0]), **targets}, return_range)


def hidden_state() -> Problem:
    """Six symptoms, and a frailty that the clinician sees but the log does not."""
    rng = np.random.default_rng(0)
    symptoms, transitions = rng.dirichlet(np.ones(6), (6, 2, 3)), np.zeros((13, 3, 13))
    for symptom, frail, action in product(range(6), range(2), range(3)):
        transitions[2 * symptom + frail, action, frail:12:2] = 0.85 * symptoms[symptom, frail, action]
    transitions[:12, :, 12] = 0.15
    rewards = np.zeros((13, 3, 13))
    rewards[:12, :, 12] = rng.uniform(0.3, 0.7, (12, 3)) + np.tile([[0.3, 0, -0.3], [-0.3, 0, 0.3]], (6, 1))
    env = mcrs.MDP.from_arrays(transitions, rewards, start=[1 / 12] * 12 + [0], terminal=[12])
    behavior = mcrs.Policy(np.tile([[0.5, 0.3, 0.2], [0.2, 0.3, 0.5]], (7, 1))[:13])
    uniform = mcrs.Policy.uniform(env)
    targets = {"uniform": uniform, "50% one action": uniform.mix([0] * 13, 0.5), "one action": uniform.mix([0] * 13, 1)}
    return Problem(env, behavior, {"behaviour": behavior, **targets}, (0, 1), lambda state: state // 2)


PROBLEMS = {
    "ICU-Sepsis": cache(icu_sepsis),
    "FrozenLake": cache(lambda: softened(mcrs.from_gymnasium("FrozenLake-v1"), (0.4, 0.35, 0.2, 0), (0, 1))),
    "Rainy Taxi": cache(
        lambda: softened(
            mcrs.from_gymnasium(gymnasium.make("Taxi-v4", is_rainy=True)), (0.3, 0.27, 0.15, 0), (-2000, 20)
        )
    ),
    "Hidden state": cache(hidden_state),
}


def columns_of(problem: Problem, size: int, seed: int) -> dict[str, np.ndarray]:
    """A log, as users would have it. `true_state` is there for targets that are columns."""
    played = mcrs.rollout(problem.env, problem.behavior, episodes=size, rng=[size, seed], threads=1)
    ends = np.zeros(played.n_steps, bool)
    ends[played.offsets[1:][~played.truncated] - 1] = True
    columns = {
        "episode": np.repeat(played.ids, played.lengths),
        "state": problem.hide(played.state),
        "terminated": ends,
    }
    columns |= {"action": played.action, "reward": played.reward, "behavior_prob": played.behavior_prob}
    return columns | {"true_state": played.state}


def repeated(trial: Callable[[int], Any], runs: int) -> np.ndarray:
    """The results for each seed, along a last axis."""
    with ProcessPoolExecutor() as pool:
        return np.moveaxis(np.array(list(pool.map(trial, range(runs), chunksize=10)), float), 0, -1)


def covered(ends: np.ndarray, truth: np.ndarray | float) -> np.ndarray:
    """`ends` has a row of low ends and a row of high ones for each kind of interval."""
    return ((ends[0::2] <= truth) & (truth <= ends[1::2])).mean(axis=1)


def widths(ends: np.ndarray) -> np.ndarray:
    return np.median(ends[1::2] - ends[0::2], axis=1)


def trial(name: str, size: int, seed: int) -> list[list[float]]:
    """For each target: the ends of five intervals, the estimate and its error, and whether it is reliable."""
    problem = PROBLEMS[name]()
    columns = columns_of(problem, size, seed)
    extra = {key: it.probabilities[columns["true_state"], columns["action"]] for key, it in problem.targets.items()}
    log = mcrs.Episodes.from_frame(columns | extra, extra=extra)
    is_hidden, results = problem.hide(np.int32(1)) == 0, []
    value = partial(mcrs.policy_value, log, threads=1)
    for target, policy in problem.targets.items():
        is_column = is_hidden and target == "behaviour"
        table = target if is_column else policy.probabilities[:: 1 + is_hidden]
        free = value(table)
        others = (
            value(table, return_range=problem.return_range),
            value(target),
            free if is_column else value(table, estimator="dr"),
        )
        intervals = [end for it in (free, *others, value(target, interval="t")) for end in it.confidence_interval]
        results.append([*intervals, free.value, free.standard_error, free.reliable])
    return results


def main(only: str = "", runs: int = RUNS) -> None:
    reliable_hits, least = [], np.ones(4)

    def rows() -> Iterator[list[str]]:
        for name, size in product((it for it in PROBLEMS if only in it), SIZES):
            problem, found = PROBLEMS[name](), repeated(partial(trial, name, size), runs)
            for (target, policy), results in zip(problem.targets.items(), found, strict=True):
                truth, ends = mcrs.exact.policy_value(problem.env, policy), results[:10]
                assert (ends[1:8:2] > ends[0:8:2]).all(), "an interval is a single point"
                value, error, reliable = results[10:]
                reliable_hits.extend((np.abs(value - truth) <= 1.96 * error)[reliable == 1])
                np.minimum(least, covered(ends, truth)[:4], out=least)
                bound = 2 * 1.96 * efficiency_bound(problem.env, policy, problem.behavior) / np.sqrt(size)
                cells = (
                    f"{100 * it:.1f} / {width / bound:.3g}"
                    for it, width in zip(covered(ends, truth), widths(ends), strict=True)
                )
                yield [name, f"{size:,}", target, f"{bound:.3g}", *cells, f"{reliable.mean():.1%}"]

    calls = ["`wis`", "With range", "As a column", "`dr`", '`interval="t"`']
    heading = ["Problem", "Episodes", "Target", "Efficiency bound", *calls, "Reliable"]
    print_table(f"Percent covering / median width over the bound, {runs:,} runs each", heading, rows())
    print(f"\nLeast coverage of the default interval: {least.min():.1%}.")
    print(
        f"Of {len(reliable_hits):,} reliable estimates, {np.mean(reliable_hits):.1%} are within 1.96 standard errors."
    )
