"""Times rivals in turn, so that a drift in the machine's speed falls on all alike."""

import ctypes
import math
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

TWO_THREADS = "A long run", "Two threads", "Two calls"


def seconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def in_turn(calls: Sequence[Callable[[], object]], repeats: int = 5) -> list[list[float]]:
    """The times of each call, after one untimed round."""
    rounds = [[seconds(call) for call in calls] for _ in range(repeats + 1)]
    return [list(times) for times in zip(*rounds[1:], strict=True)]


def median_ratio(slow: Sequence[float], fast: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(slow, fast, strict=True))


def duration(time: float) -> str:
    scale, unit = next(
        pair for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")) if time >= pair[0] or pair[1] == "ns"
    )
    return f"{time / scale:.{max(0, 2 - math.floor(math.log10(max(time / scale, 0.1))))}f} {unit}"


def against(ratios: Iterable[float]) -> str:
    """With losses in bold."""
    return " / ".join(f"**{ratio:.2f}**" if ratio < 1 else f"{ratio:.1f}" for ratio in ratios)


def megabytes(peaks: Iterable[int]) -> str:
    return " / ".join(f"{peak / 1e6:.0f}" for peak in peaks)


def two_threads(call: Callable[..., object], repeats: int = 7) -> list[str]:
    """The gain of two threads over one; and that of two whole calls at once, which is all that the machine has."""

    def twice() -> None:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda _: call(threads=1), range(2)))

    one, two, both = in_turn([partial(call, threads=1), partial(call, threads=2), twice], repeats)
    return [duration(statistics.median(one)), f"{median_ratio(one, two):.2f}x", f"{2 * median_ratio(one, both):.2f}x"]


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, a row at a time."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def peak_bytes(call: Callable[[], object]) -> int:
    """How far the call raises the resident memory. Linux only."""

    def kilobytes(field: str) -> int:
        return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = kilobytes("VmRSS")
    call()
    return 1024 * (kilobytes("VmHWM") - before)


def typical(*calls: Callable[[], object], budget: float = 0.5) -> list[float]:
    """The median time of each call, from as many rounds as fit the budget, and at least three of the first call.

    Slow calls are not taken in turn: each is timed straight after an untimed run of itself. A virtual machine may
    hand memory that has been free for a second or two back to its host, and touching it again can cost 40 times more.
    """
    calls[0]()
    own = statistics.median(seconds(calls[0]) for _ in range(3))
    times = [own, *(min(seconds(call), seconds(call)) for call in calls[1:])]
    if (rounds := int(budget / sum(times))) < 3:
        return times
    return list(map(statistics.median, in_turn(calls, min(200, rounds))))
