"""A table of calls at a small, a usual and a ten-times size, each beside its best alternative."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from .timing import against, duration, megabytes, peak_bytes, print_table, typical

HEADER = (
    "Operation",
    "Usual size",
    "Time: small / usual / ten times",
    "Growth",
    "Peak MB: usual / ten times",
    "Against",
    "Its time over ours",
    "Its peak MB",
)
type Calls = tuple[Callable[[], object], Callable[[], object]]


class Case(NamedTuple):
    name: str
    unit: str
    sizes: tuple[int, ...]
    rival: str
    calls: Callable[[int], Calls]
    """Takes a size, and gives our call and the rival's."""


def print_cases(title: str, cases: Iterable[Case]) -> dict[str, float]:
    """Gives each one's ratio at the usual size."""
    ratios = {}

    def row(case: Case) -> list[str]:
        times, peaks = [], []
        for size in case.sizes:
            ours, theirs = case.calls(size)
            times.append(typical(ours, theirs, budget=0.4))
            peaks.append(peak_bytes(ours))
        ratios[case.name] = times[1][1] / times[1][0]
        return [
            case.name,
            f"{case.sizes[1]:,} {case.unit}",
            " / ".join(duration(own) for own, _ in times),
            f"{times[2][0] / times[1][0]:.1f}x",
            megabytes(peaks[1:]),
            case.rival,
            against(other / own for own, other in times),
            megabytes([peak_bytes(theirs)]),
        ]

    with np.errstate(all="ignore"):
        print_table(title, HEADER, map(row, cases))
    return ratios
