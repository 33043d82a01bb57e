"""How a job is run: its seed, its threads or executor, its progress bar, and what Ctrl-C leaves."""

from __future__ import annotations

import functools
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcrs import _native
from mcrs.arguments import flag, shown, whole
from mcrs.errors import Interrupted

if TYPE_CHECKING:
    from concurrent.futures import Executor

_cores = functools.cache(_native.cores)
BAR_DELAY = 2.0  # seconds


class Host(NamedTuple):
    progress: Callable[[int], None] | None
    farm: Callable[[bytes, int], Iterator[bytes]] | None


class Driver(NamedTuple):
    seed: int
    threads: int
    counts: NDArray[np.uint64]
    host: Host


def new_counts() -> NDArray[np.uint64]:
    """The episodes, steps and chunks that a run has done."""
    return np.zeros(3, np.uint64)


def generator(rng: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng must be a seed or a NumPy generator, not {shown(rng)} ({error})") from None


def draw_seed(rng: Any) -> int:
    first, second = generator(rng).bit_generator.random_raw(2).tolist()  # MT19937 gives only 32 bits at a time
    return int(first ^ second << 32) & (2**64 - 1)


class Run:
    """The resources of one call, as a context.

    `partial` makes a result of the work done so far, for the `Interrupted` that Ctrl-C raises.
    """

    def __init__(
        self,
        threads: int | None = None,
        executor: Executor | None = None,
        progress: bool | None = None,
        *,
        parallel: bool = True,
    ) -> None:
        if executor is not None:
            from concurrent.futures import Executor

            if not isinstance(executor, Executor):
                raise TypeError(
                    "executor must be a concurrent.futures.Executor (for Dask, client.get_executor()), not "
                    f"{shown(executor)}"
                )
            if threads is not None:
                raise ValueError("give threads or executor, not both: an executor's workers take the place of threads")
        self.threads = (_cores() if parallel else 1) if threads is None else whole("threads", threads, high=1024)
        self.executor = executor
        self.partial: Callable[[], object] = lambda: None
        self.check_worker: Callable[[], None] | None = None
        """Runs on each of the executor's workers, before its first task."""
        self.total: int | None = None
        self.unit = "episodes"
        self.offset = 0
        """What to add to the engine's count, for the bar."""
        self._wanted = None if progress is None else flag("progress", progress)
        self._began = time.monotonic()
        self._bar: Any = None
        self._done = 0
        self._runs_python, self._is_interrupted = not parallel, False

    def __enter__(self) -> Run:
        # A user's functions may swallow a KeyboardInterrupt, as NumPy does inside Gymnasium's Blackjack.
        # So the signal is noted too, and raised again at the next sign of progress.
        if (
            self._runs_python
            and threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        ):
            signal.signal(signal.SIGINT, self._interrupt)
        return self

    def _interrupt(self, *_: object) -> None:
        self._is_interrupted = True
        raise KeyboardInterrupt

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._runs_python and signal.getsignal(signal.SIGINT) == self._interrupt:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        was_interrupted, self._is_interrupted = self._is_interrupted, False
        if self._bar is not None:
            self._bar.update(self._done - self._bar.n)
            self._bar.close()
        # It often refers back to this run, and such a cycle would keep the call's arrays alive.
        partial, self.partial = self.partial, lambda: None
        if was_interrupted or isinstance(error, KeyboardInterrupt):
            raise Interrupted(partial) from error

    def drive(self, task: Callable[..., object], seed: int, counts: NDArray[np.uint64], *arguments: object) -> None:
        """Calls one of the engine's jobs, which `task` gives its description."""
        farm = None
        if self.executor is not None:
            from mcrs.farming import Farm

            farm = Farm(self.executor, task, self.check_worker)
        try:
            task(Driver(seed, self.threads, counts, Host(self.advance, farm)), *arguments)
        finally:
            if farm is not None:
                farm.close()
        self.advance(int(counts[0]))

    def advance(self, done: int) -> None:
        if self._is_interrupted:
            raise KeyboardInterrupt
        self._done = self.offset + done
        if self._bar is not None:
            self._bar.update(self._done - self._bar.n)
        elif self._wanted or (self._wanted is None and time.monotonic() - self._began > BAR_DELAY):
            if self._wanted or "ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty()):
                self._bar = _bar_class()(
                    total=self.total, initial=self._done, unit=f" {self.unit}", unit_scale=True, miniters=1
                )
            else:
                self._wanted = False


@functools.cache
def _bar_class() -> Any:
    from tqdm.auto import tqdm

    return type("Bar", (tqdm,), {"monitor_interval": 0})  # tqdm's monitor thread would outlive the call
