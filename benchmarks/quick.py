"""A minute's look, for daily use: the yardstick's workloads at a quarter of their size, and some calls on logs."""

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from . import operations
from .cases import Calls
from .simulation import simulation_workloads
from .timing import against, duration, in_turn, median_ratio, print_table

ON_LOGS = "`policy_value`, wis", "`policy_value`, model", "`compare`, five estimators, 15-step episodes"


def main(only: str = "") -> None:
    ratios = []

    def row(name: str, calls: Calls) -> list[str]:
        own, theirs = in_turn(calls, 2)
        ratios.append(median_ratio(theirs, own))
        return [name, duration(min(own)), duration(min(theirs)), against(ratios[-1:])]

    def simulations() -> Iterator[list[str]]:
        for name, episodes, ours, yardstick, _ in simulation_workloads():
            if only in name:
                call = partial(ours, episodes=episodes // 4, rng=1, threads=1, progress=False)
                yield row(name, (call, partial(yardstick, episodes // 4)))

    header = "Call", "mcrs", "Its rival", "Ratio"
    print_table("Simulation", header, simulations())
    if ratios:
        print(f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}x, least {min(ratios):.1f}x.")
    chosen = (it for it in operations.cases(Path()) if it.name in ON_LOGS and only in it.name)
    with np.errstate(all="ignore"):
        print_table("A million rows of a log", header, (row(it.name, it.calls(it.sizes[1])) for it in chosen))
