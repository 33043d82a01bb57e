"""mcrs against the yardstick's simulation loops."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import mcrs
import numpy as np

from .timing import TWO_THREADS, duration, in_turn, median_ratio, print_table, seconds, two_threads
from .yardstick import floors, loops, workloads

LONG_RUN = 0.7  # seconds


class Workload(NamedTuple):
    name: str
    episodes: int
    ours: Callable[..., Any]
    yardstick: Callable[[int], object]
    floor: Callable[[int], object]


def as_mdp(model: workloads.Model) -> mcrs.MDP:
    return mcrs.MDP.from_outcomes(*model[:6], start=model.start)


def simulation_workloads() -> Iterator[Workload]:
    game = mcrs.envs.blackjack()
    stick_on_20 = mcrs.Policy.from_function(game, lambda hand: "stick" if hand.player >= 20 else "hit")
    yield Workload(
        "V, Blackjack",
        30_000_000,
        partial(mcrs.state_values, game, stick_on_20),
        loops.blackjack(False),
        floors.steps(len(game.outcomes.state), 200),
    )
    yield Workload(
        "Exploring starts, Blackjack",
        30_000_000,
        partial(mcrs.control.exploring_starts, game),
        loops.blackjack(True),
        floors.steps(len(game.outcomes.state), 400),
    )
    for name, model, episodes in [
        ("FrozenLake 8x8", workloads.gymnasium_model("FrozenLake8x8-v1"), 2_000_000),
        ("Taxi", workloads.gymnasium_model("Taxi-v4"), 24_000),
        ("ICU-Sepsis", workloads.icu_sepsis_model(), 3_000_000),
        ("200,000 random states", workloads.random_model(200_000), 100_000),
    ]:
        mdp, uniform = as_mdp(model), np.full(model.shape, 1 / model.shape[1])
        tilted = (
            0.9 * uniform
            + 0.1 * np.eye(model.shape[1])[np.random.default_rng(0).integers(model.shape[1], size=len(uniform))]
        )
        behavior, target = mcrs.Policy(uniform), mcrs.Policy(tilted)
        by_state, by_pair = (floors.steps(len(model.state), cells) for cells in (len(uniform), uniform.size))
        fewer = episodes // (4 if name == "ICU-Sepsis" else 2)
        yield Workload(
            f"V, {name}",
            episodes,
            partial(mcrs.state_values, mdp, behavior),
            loops.state_values(model, uniform, 1.0),
            by_state,
        )
        yield Workload(
            f"Q, {name}",
            fewer,
            partial(mcrs.action_values, mdp, behavior),
            loops.action_values(model, uniform, uniform, 1.0),
            by_pair,
        )
        weighted = partial(mcrs.action_values, mdp, target, behavior=behavior)
        yield Workload(
            f"Weighted Q, {name}", fewer, weighted, loops.action_values(model, tilted, uniform, 1.0), by_pair
        )
        # The yardstick never cuts an episode, so on Taxi its first greedy policies overrun its buffers.
        if name != "Taxi":
            control = partial(mcrs.control.on_policy, mdp, epsilon=0.1, gamma=0.99)
            yield Workload(
                f"ε-greedy control, {name}", fewer // 2, control, loops.on_policy_control(model, 0.1, 0.99), by_pair
            )


def main(only: str = "") -> None:
    ratios = []

    def rows() -> Iterator[list[str]]:
        for name, episodes, ours, yardstick, floor in simulation_workloads():
            if only in name:
                call = partial(ours, episodes=episodes, rng=1, threads=1, progress=False)
                steps = call().steps
                theirs, own, least = in_turn([partial(yardstick, episodes), call, partial(floor, steps)])
                ratios.append(median_ratio(theirs, own))
                longer = episodes
                while (time := seconds(partial(call, episodes=longer))) < LONG_RUN:
                    longer = int(longer * 1.1 * LONG_RUN / time)
                step = statistics.median(own) / steps
                times = map(duration, (statistics.median(theirs), statistics.median(own), step))
                yield [
                    name,
                    f"{episodes:,}",
                    *times,
                    f"{ratios[-1]:.1f}x",
                    f"{median_ratio(own, least):.1f}x",
                    *two_threads(partial(call, episodes=longer)),
                ]

    print_table(
        "Simulation",
        ["Workload", "Episodes", "Yardstick", "mcrs", "A step", "Ratio", "Over the floor", *TWO_THREADS],
        rows(),
    )
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}x, least {min(ratios):.1f}x.")
