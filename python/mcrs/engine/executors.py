"""Sends chunks to the workers of any `concurrent.futures.Executor`.

An executor cannot address its workers. So tasks go without the model, a worker that lacks it says
so, and that task goes again with it. A worker that joins or restarts is served in the same way.
"""

import functools
import importlib
import itertools
import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from mcrs.core.record import Record
from mcrs.core.types import Executor
from mcrs.engine.records import Worker

if TYPE_CHECKING:
    from concurrent.futures import Future

TASK_SECONDS = 0.1
TASKS_IN_FLIGHT = 64
JOBS_KEPT = 4
futures = functools.partial(importlib.import_module, "concurrent.futures")  # it would add 4 ms to every first call


class Job(Record):
    run: Callable[[Worker], list[bytes]]
    check: Callable[[], None] | None


_jobs: dict[str, Job] = {}
_process = os.urandom(16).hex()


class Reply(Record):
    worker: str
    results: list[bytes] | None
    seconds: float


def serve(key: str, job: Job | None, role: Worker, ticket: int) -> Reply:
    """Runs on a worker. The `ticket` keeps Dask from taking a repeated task for one that it has done."""
    worker = f"{_process} {os.getpid()}"
    if job is not None and job.check is not None and key not in _jobs:
        job.check()
    job = _jobs.get(key) if job is None else _jobs.setdefault(key, job)
    for old in list(_jobs)[:-JOBS_KEPT]:
        _jobs.pop(old, None)
    began = time.perf_counter()
    return Reply(worker, None if job is None else job.run(role), time.perf_counter() - began)


class Dispatcher:
    """Gives the results of a job's chunks, in order."""

    def __init__(self, executor: Executor, job: Job) -> None:
        self._executor, self._job, self._key = executor, job, os.urandom(16).hex()
        self._tickets = itertools.count()
        self._workers: set[str] = set()
        self._chunks_a_task = 1
        self._running: dict[Future[Reply], tuple[Worker, str | None]] = {}
        """Each task, and the worker that it carries the job for, if any."""

    def __call__(self, order: bytes, chunks: int) -> Iterator[bytes]:
        unsent, due = 0, deque[int]()
        finished: dict[int, list[bytes]] = {}
        held: list[Worker] = []
        while unsent < chunks or due:
            in_flight = max(TASKS_IN_FLIGHT, 4 * len(self._workers))
            while unsent < chunks and len(due) < in_flight:
                size = max(1, min(self._chunks_a_task, (chunks - unsent) // in_flight))
                self._submit(Worker(order, unsent, unsent + size))
                due.append(unsent)
                unsent += size
            done = futures().wait(self._running, TASK_SECONDS, futures().FIRST_COMPLETED).done
            for future in [it for it in self._running if it in done]:  # in order, or the job may be sent twice
                (role, carried_for), reply = self._running.pop(future), future.result()
                self._workers.add(reply.worker)
                if reply.results is not None:
                    finished[role.first] = reply.results
                    self._chunks_a_task = int(TASK_SECONDS * len(reply.results) / max(reply.seconds, 1e-6))
                elif any(reply.worker == worker for _, worker in self._running.values()):
                    held.append(role)
                else:
                    self._submit(role, reply.worker)
                while carried_for and held:
                    self._submit(held.pop(0))
            while due and due[0] in finished:
                yield from finished.pop(due.popleft())

    def _submit(self, role: Worker, carried_for: str | None = None) -> None:
        job = self._job if carried_for else None
        self._running[self._executor.submit(serve, self._key, job, role, next(self._tickets))] = role, carried_for

    def close(self) -> None:
        for future in self._running:
            future.cancel()
        _jobs.pop(self._key, None)


def work_through[Item, T](
    executor: Executor, task: Callable[[int, Item], T], items: Sequence[Item], finished: Callable[[int, T], None]
) -> None:
    """Hands over the place of each item, with the `task`'s result, as soon as that is there."""
    running, unsent = dict[Any, int](), enumerate(items)
    try:
        while True:
            for place, item in itertools.islice(unsent, TASKS_IN_FLIGHT - len(running)):
                running[executor.submit(task, place, item)] = place
            if not running:
                return
            for future in futures().wait(running, TASK_SECONDS, futures().FIRST_COMPLETED).done:
                finished(running.pop(future), future.result())
    finally:
        for future in running:
            future.cancel()
