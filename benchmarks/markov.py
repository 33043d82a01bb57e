"""`markov=True`: coverage and width where the state holds everything, and what comes back where it does not."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import product

import mcrs
import numpy as np
from scipy import optimize

from .coverage import PROBLEMS, RUNS, SIZES, Problem, columns_of, covered, repeated, widths
from .efficiency import efficiency_bound, visits
from .timing import print_table

MARKOV = "ICU-Sepsis", "FrozenLake", "Rainy Taxi"
CENSORED = 0.4


@cache
def staying(name: str) -> np.ndarray:
    """After each state. The worse the state, the likelier a cut, up to five times."""
    env, behavior, *_ = PROBLEMS[name]()
    values = np.nan_to_num(mcrs.exact.state_values(env, behavior))
    risk, outcomes = 1 - 0.8 * values.argsort().argsort() / len(values), env.outcomes
    going_on = np.zeros(behavior.probabilities.shape)
    np.add.at(going_on, (outcomes.state, outcomes.action), outcomes.probability * ~outcomes.terminated)

    def excess(rate: float) -> float:
        return rate * risk @ (visits(env, behavior, 1 - rate * risk) * going_on).sum(axis=1) - CENSORED

    return 1 - optimize.brentq(excess, 0, 1) * risk


def censored(columns: dict[str, np.ndarray], staying: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Each episode up to the first step after which it leaves."""
    leaves = rng.random(len(staying)) > staying
    before = leaves.cumsum() - leaves
    is_kept = before == before[np.searchsorted(columns["episode"], columns["episode"])]
    return {name: column[is_kept] for name, column in columns.items()}


def trial(name: str, size: int, seed: int) -> list[list[float]]:
    """For each target: the ends of six intervals, and the test's p-value for the whole and the censored log."""
    problem, rng = PROBLEMS[name](), np.random.default_rng([size, seed, 1])
    columns = columns_of(problem, size, seed)
    logs = columns, censored(columns, staying(name)[columns["state"]], rng)
    whole, cut = (mcrs.Episodes.from_frame(it) for it in logs)
    whole_unknown, cut_unknown = (mcrs.Episodes.from_frame(it, behavior_prob=None) for it in logs)
    calls = [
        (whole, True),
        (whole, False),
        (whole_unknown, True),
        (whole_unknown, False),
        (cut, False),
        (cut_unknown, True),
    ]
    results = []
    for target in problem.targets.values():
        value = partial(mcrs.policy_value, policy=target, markov=True, time_limit=problem.env.time_limit, threads=1)
        found = [value(log, return_range=problem.return_range if is_bounded else None) for log, is_bounded in calls]
        p_values = [found[place].diagnostics.markov_p_value for place in (1, 4)]
        results.append([*(end for it in found for end in it.confidence_interval), *p_values])
    return results


def markov_rows(runs: int, only: str) -> Iterator[list[str]]:
    for name, size in product((it for it in MARKOV if only in it), SIZES):
        problem, found = PROBLEMS[name](), repeated(partial(trial, name, size), runs)
        for (target, policy), results in zip(problem.targets.items(), found, strict=True):
            truth, ends = mcrs.exact.policy_value(problem.env, policy), results[:12]
            whole, cut = (efficiency_bound(problem.env, policy, problem.behavior, it) for it in (1.0, staying(name)))
            bounds = 2 * 1.96 / np.sqrt(size) * np.array([whole] * 4 + [cut] * 2)
            cells = [
                f"{100 * it:.1f} / {width:.3g}"
                for it, width in zip(covered(ends, truth), widths(ends) / bounds, strict=True)
            ]
            alarms = " / ".join(f"{100 * it:.1f}" for it in (results[12:] < 0.01).mean(axis=1))
            yield [name, f"{size:,}", target, f"{bounds[0]:.3g}", *cells, alarms]


def merged(name: str, size: int, share: float) -> Problem:
    """The log shows only which run of `size` states each is in. So the target, too, must go by that."""
    env, behavior, _, return_range, _ = PROBLEMS[name]()
    groups, counts = np.arange(len(env.states)) // size, visits(env, behavior) + 1e-9
    usual = np.add.reduceat(counts, np.arange(0, len(groups), size))[groups]
    usual = mcrs.Policy(usual / usual.sum(axis=1, keepdims=True))
    target = usual.mix(mcrs.Policy.greedy(usual.probabilities), share)
    return Problem(env, usual, {f"{share:.0%} commonest": target}, return_range, lambda state: state // size)


def forgotten_choice() -> Problem:
    """After ModelFail (Thomas and Brunskill, 2016): the first action decides the reward, but no state shows it."""
    outcomes = [(0, 0, 2, 1.0, 0, False), (0, 1, 3, 1.0, 0, False)]
    for state, action, reward in product((2, 3), (0, 1), (0, 1)):
        outcomes.append((state, action, 0, 0.6 if reward == state - 2 else 0.4, reward, True))
    env = mcrs.MDP.from_outcomes(*zip(*outcomes, strict=True), start=0)
    behavior, target = mcrs.Policy([[0.7, 0.3]] * 4), mcrs.Policy([[0.2, 0.8]] * 4)
    return Problem(env, behavior, {"80% the rarer": target}, (0, 1), lambda state: state // 2)


HIDDEN = {
    "Hidden state": PROBLEMS["Hidden state"],
    "Forgotten choice": cache(forgotten_choice),
    "FrozenLake, by twos": cache(partial(merged, "FrozenLake", 2, 0.5)),
    "ICU-Sepsis, by twenties": cache(partial(merged, "ICU-Sepsis", 20, 0.3)),
}


def visible_targets(problem: Problem) -> dict[str, mcrs.Policy]:
    return {name: it for name, it in problem.targets.items() if name != "behaviour"}


def hidden_trial(name: str, size: int, seed: int) -> list[list[float]]:
    problem, results = HIDDEN[name](), []
    log = mcrs.Episodes.from_frame(columns_of(problem, size, seed))
    _, firsts = np.unique(problem.hide(np.arange(len(problem.env.states))), return_index=True)
    for target in visible_targets(problem).values():
        value = partial(
            mcrs.policy_value, log, target.probabilities[firsts], time_limit=problem.env.time_limit, threads=1
        )
        found = value(markov=True)
        regardless = found.value + 1.96 * found.standard_error * np.array([-1, 1])
        results.append([*found.confidence_interval, *regardless, found.diagnostics.markov_p_value])
    return results


def hidden_rows(runs: int, only: str) -> Iterator[list[str]]:
    for name, size in product((it for it in HIDDEN if only in f"hidden {it}"), SIZES[1:]):
        problem, found = HIDDEN[name](), repeated(partial(hidden_trial, name, size), runs)
        for (target, policy), results in zip(visible_targets(problem).items(), found, strict=True):
            shares = (results[4] < 0.01).mean(), *covered(results[:4], mcrs.exact.policy_value(problem.env, policy))
            yield [name, f"{size:,}", target, *(f"{it:.1%}" for it in shares)]


def main(only: str = "", runs: int = RUNS) -> None:
    calls = [
        "Logged, range",
        "Logged",
        "Estimated, range",
        "Estimated",
        "Censored, logged",
        "Censored, estimated, range",
    ]
    heading = ["Problem", "Episodes", "Target", "Efficiency bound", *calls, "False alarms, whole / censored"]
    print_table(f"Percent covering / median width over the bound, {runs:,} runs each", heading, markov_rows(runs, only))
    heading = ["Problem", "Episodes", "Target", "Rejected", "Covers", "drl ± 1.96 standard errors covers"]
    print_table(f"Where the state hides something, {runs:,} runs each", heading, hidden_rows(runs, only))
