"""Simulators as people write them, each in every form that mcrs takes, against the loops in yardstick/stepped.py."""

import itertools
import statistics
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import mcrs
import numpy as np

from .timing import against, duration, in_turn, print_table
from .yardstick import stepped


class Problem(NamedTuple):
    reset: Callable
    step: Callable
    shape: tuple[int, ...]
    """Each state is a tuple of integers under these."""
    n_actions: int
    policy: Callable | None
    """The probabilities in a state, for V; or `None`, for control."""

    @property
    def n_states(self) -> int:
        return int(np.prod(self.shape))

    @property
    def index(self) -> Callable:
        _, b, c = (*self.shape, 1)[:3]
        return (lambda it: it[0] * b + it[1]) if len(self.shape) == 2 else lambda it: (it[0] * b + it[1]) * c + it[2]

    def rows(self) -> np.ndarray:
        policy = self.policy or (lambda state: [1 / self.n_actions] * self.n_actions)
        return np.array([policy(state) for state in itertools.product(*map(range, self.shape))])


def slip(state, action, rng):
    if rng.random() < 0.2:
        action = rng.integers(4)
    row = min(max(state[0] + (action == 0) - (action == 1), 0), 11)
    column = min(max(state[1] + (action == 2) - (action == 3), 0), 11)
    return (row, column), -1.0, row == 11 and column == 11


def sell(state, order, rng):
    stock, week = state
    stock = min(stock + 3 * order, 20)
    sold = min(stock, rng.poisson(4.0))
    return (stock - sold, week + 1), 5.0 * sold - 6.0 * order - 0.1 * stock, week == 25


def pig(state, action, rng):
    banked, held, turn = state
    roll = rng.integers(6) + 1 if action == 1 else 0
    if roll > 1:
        has_won = banked + held + roll >= 30
        return (banked, held + roll, turn), 1.0 * (held + roll) * has_won, has_won
    kept = held * (roll == 0)
    return (banked + kept, 0, turn + 1), 1.0 * kept, turn == 3


def route(state, action, rng):
    first, second = state
    event = rng.random()
    if event < 0.45:
        first, second = min(first + (action == 0), 14), min(second + (action == 1), 14)
    elif event < 0.75:
        first = max(first - 1, 0)
    elif event < 0.98:
        second = max(second - 1, 0)
    return (first, second), -0.1 * (first + second), event >= 0.98


PROBLEMS = {
    "V, a slippery grid": Problem(lambda rng: (0, 0), slip, (12, 12), 4, lambda state: [0.35, 0.15, 0.35, 0.15]),
    "V, an inventory": Problem(
        lambda rng: (0, 0), sell, (21, 26), 4, lambda state: [0.1, 0.2, 0.3, 0.4] if state[0] < 6 else [0.8, 0.2, 0, 0]
    ),
    "Control, the dice game Pig": Problem(lambda rng: (0, 0, 0), pig, (30, 30, 4), 2, None),
    "Control, two queues": Problem(lambda rng: (rng.integers(5), 0), route, (15, 15), 2, None),
}
STEPS, PLAIN_STEPS = 2e7, 1e6


def row(name: str, problem: Problem) -> list[str]:
    def ours(env, policy, episodes):
        options = {"episodes": episodes, "rng": 0, "threads": 1, "progress": False}
        found = mcrs.state_values(env, policy, **options) if problem.policy else mcrs.control.on_policy(env, **options)
        return found.steps

    def step_times(steps, *loops):
        """Learners differ in their episodes' lengths, so each time is for a step."""
        episodes = int(steps / (loops[0](20_000) / 20_000))
        times = in_turn([partial(loop, episodes) for loop in loops], 3)
        return [statistics.median(own) / loop(episodes) for own, loop in zip(times, loops, strict=True)]

    make = partial(mcrs.Simulator, problem.reset, problem.step, n_actions=problem.n_actions)
    indexed, labelled = make(n_states=problem.n_states, observe=problem.index, compile=True), make(compile=True)
    own = [
        partial(ours, indexed, problem.rows()),
        *(partial(ours, it, problem.policy) for it in (labelled, make().to_mdp())),
    ]
    rivals = [stepped.numba_loop(problem, kind) for kind in ("tuned", "ordinary", "dict")]
    compiled, hashed, model, tuned, ordinary, typed = step_times(STEPS, *own, *rivals)
    plain, python = step_times(
        PLAIN_STEPS, partial(ours, make(), problem.policy), partial(stepped.python_loop, problem)
    )
    pairs = [(compiled, [tuned, ordinary]), (hashed, [typed]), (plain, [python]), (model, [tuned])]
    return [name, *(f"{duration(time)}: {against(it / time for it in others)}" for time, others in pairs)]


def trade(stock, order, rng):
    sold = min(stock + order, rng.poisson(5))
    left = stock + order - sold
    return left, 8.0 * sold - 3 * order - 6 * (order > 0) - 0.4 * left, False


def pairing(rules: list[tuple[int, int]], runs: int = 10_000) -> list[str]:
    """For two rules that refill a shop to one level when it is under another."""
    shop = mcrs.Simulator(
        lambda rng: 0, trade, n_states=21, n_actions=21, legal=lambda it: range(21 - it), time_limit=52, compile=True
    )
    policies = {rule: [rule[1] - stock if stock < rule[0] else 0 for stock in range(21)] for rule in rules}
    truth = np.subtract(*(mcrs.exact.policy_value(shop.to_mdp(), it) for it in policies.values()))
    gains, hits = [], 0
    for seed in range(runs):
        found = mcrs.compare(shop, policies, estimators="wis", episodes=500, rng=seed, threads=1)
        difference = found.difference[tuple(rules)]
        gains.append(sum(it.standard_error**2 for it in found.estimates.values()) / difference.standard_error**2)
        hits += difference.confidence_interval.low <= truth <= difference.confidence_interval.high
    return [" and ".join(map(str, rules)), f"{statistics.median(gains):.1f}x", f"{hits / runs:.1%}"]


def main(only: str = "") -> None:
    header = [
        "Simulator",
        "Compiled, against tuned / ordinary Numba",
        "With tuple labels, against a typed dict",
        "Plain with labels, against a dict",
        "`to_mdp`, against tuned Numba",
    ]
    print_table("A step of a simulator", header, (row(*it) for it in PROBLEMS.items() if only in it[0]))
    if only in "Pairing":
        neighbours = [(5, 14), (5, 15)], [(5, 14), (6, 14)], [(10, 10), (11, 11)]
        print_table("Pairing", ["Rules (s, S)", "Fewer episodes", "Covered"], map(pairing, neighbours))
