"""How a job is run: its seed, its threads or executor, its progress bar, and what Ctrl-C leaves."""

import contextlib
import functools
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Self

import numpy as np

from mcrs import _native
from mcrs.core.arguments import flag, shown, whole
from mcrs.core.errors import Interrupted
from mcrs.core.types import Executor, Seed
from mcrs.engine.executors import Dispatcher, Job, futures
from mcrs.engine.records import Driver, Host

BAR_DELAY = 2.0  # seconds
_cores = functools.cache(_native.cores)


class Resources(NamedTuple):
    threads: int | None = None
    executor: Executor | None = None
    progress: bool | None = None


ALONE = Resources(threads=1, progress=False)


def generator(rng: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)  # type: ignore[arg-type]
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng must be a seed or a NumPy generator, not {shown(rng)} ({error})") from None


def draw_seed(rng: Seed) -> int:
    first, second = generator(rng).bit_generator.random_raw(2).tolist()  # MT19937 gives only 32 bits at a time
    return int(first ^ second << 32) & (2**64 - 1)


class Run:
    """The resources of one call, as a context. Ctrl-C leaves it as `Interrupted`.

    A loop that has a state to show stands in `with run.until_interrupted():`, and hands that state back either way.
    """

    def __init__(self, resources: Resources, *, parallel: bool = True) -> None:
        threads, executor, progress = resources
        if executor is not None and not isinstance(executor, futures().Executor):
            wanted = "a concurrent.futures.Executor (for Dask, client.get_executor())"
            raise TypeError(f"executor must be {wanted}, not {shown(executor)}")
        if executor is not None and threads is not None:
            raise ValueError("give threads or executor, not both: an executor's workers take the place of threads")
        self.threads = (_cores() if parallel else 1) if threads is None else whole("threads", threads, high=1024)
        self.executor = executor
        self.check_worker: Callable[[], None] | None = None
        """Runs on each of the executor's workers, before its first task."""
        self.total: int | None = None
        self.unit, self.offset = "episodes", 0
        """What the bar counts, and what it adds to the engine's count."""
        self.is_interrupted = False
        self._wants_bar = None if progress is None else flag("progress", progress)
        self._bar: Any = None
        self._shown: Callable[[int], int] = int
        self._began, self._done, self._runs_python = time.monotonic(), 0, not parallel

    def __enter__(self) -> Self:
        # A user's functions may swallow a KeyboardInterrupt, as NumPy does inside Gymnasium's Blackjack.
        # So the signal is noted too, and raised again at the next sign of progress.
        may_swallow = self._runs_python and threading.current_thread() is threading.main_thread()
        if may_swallow and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, self._interrupt)
        return self

    def _interrupt(self, *_: object) -> None:
        self.is_interrupted = True
        raise KeyboardInterrupt

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._runs_python and signal.getsignal(signal.SIGINT) == self._interrupt:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        was_interrupted, self.is_interrupted = self.is_interrupted, False
        if self._bar is not None:
            self._bar.update(self._done - self._bar.n)
            self._bar.close()
        if (was_interrupted or isinstance(error, KeyboardInterrupt)) and not isinstance(error, Interrupted):
            raise Interrupted from error

    def until_interrupted(self) -> _UntilInterrupted:
        return _UntilInterrupted(self)

    def finish[T](self, result: Callable[[], T], *, has_work: bool = True) -> T:
        """Gives `result()`. After Ctrl-C, it raises `Interrupted`, whose `partial` works that out on first use."""
        if not self.is_interrupted:
            with self.until_interrupted():
                finished = result()
                if not self.is_interrupted:
                    return finished
                raise Interrupted(lambda: finished)
        raise Interrupted(result) if has_work else Interrupted

    def drive(self, task: Callable[..., list[bytes]], seed: int, counts: _native.Counts, *arguments: object) -> None:
        """Calls one of the engine's jobs, which `task` gives its description."""
        dispatcher = None if self.executor is None else Dispatcher(self.executor, Job(task, self.check_worker))
        try:
            task(Driver(seed, self.threads, counts, Host(self.advance, dispatcher)), *arguments)
        finally:
            if dispatcher is not None:
                dispatcher.close()
        self.advance(counts.episodes)

    def begin(self, total: int | None, unit: str) -> None:
        """The bar starts again, for other work."""
        self.total, self.unit, self.offset = total, unit, 0
        if self._bar is not None:
            self._bar.unit = f" {unit}"
            self._bar.total = total
            self._bar.reset()
        self.advance(0)

    @contextlib.contextmanager
    def showing(self, shown: Callable[[int], int]) -> Iterator[None]:
        """Within it, the bar shows this function of the engine's count."""
        self._shown = shown
        try:
            yield
        finally:
            self._shown = int

    def advance(self, done: int) -> None:
        if self.is_interrupted:
            raise KeyboardInterrupt
        self._done = self.offset + self._shown(done)
        if self._bar is not None:
            self._bar.update(self._done - self._bar.n)
        elif self._wants_bar or (self._wants_bar is None and time.monotonic() - self._began > BAR_DELAY):
            if self._wants_bar or "ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty()):
                unit = f" {self.unit}"
                self._bar = _bar_class()(total=self.total, initial=self._done, unit=unit, unit_scale=True, miniters=1)
            else:
                self._wants_bar = False


class _UntilInterrupted(AbstractContextManager["_UntilInterrupted"]):
    def __init__(self, run: Run) -> None:
        self.run = run

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> bool:
        self.run.is_interrupted |= kind is KeyboardInterrupt
        return kind is KeyboardInterrupt


@functools.cache
def _bar_class() -> type:
    from tqdm.auto import tqdm

    return type("Bar", (tqdm,), {"monitor_interval": 0})  # tqdm's monitor thread would outlive the call
