"""One-step logs in memory and in Parquet files, on each engine and on a Dask cluster. It writes 2 GB of files."""

import multiprocessing
import os
import resource
import statistics
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import mcrs
import numpy as np

from .timing import duration, in_turn, median_ratio, print_table, seconds

FILE_ROWS, SMALL, LARGE = 2_000_000, 10, 100  # files
ENGINES = "Polars", "PyArrow", "DuckDB", "Dask"
STATES, ACTIONS = 100, 10


def clicks(rows: int, seed: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(seed)
    logger = np.random.default_rng(0).dirichlet(np.full(ACTIONS, 5.0), STATES)
    state = rng.integers(STATES, size=rows)
    action = (logger.cumsum(axis=1)[:, :-1][state] < rng.random((rows, 1))).sum(axis=1)
    return {
        "state": state,
        "action": action,
        "reward": (rng.random(rows) < 0.02 + 0.01 * action).astype(float),
        "behavior_prob": logger[state, action],
        "target": np.where(action == state % ACTIONS, 0.55, 0.05),
    }


def prices(rows: int, seed: int) -> dict[str, np.ndarray]:
    """Two actions and no states. No two rows have the same probability or reward."""
    rng = np.random.default_rng(seed)
    logged, wanted = rng.uniform(0.1, 0.9, (2, rows))
    action = rng.random(rows) < logged
    behavior_prob, target = (np.where(action, it, 1 - it) for it in (logged, wanted))
    return {"action": action * 1, "reward": rng.normal(action), "behavior_prob": behavior_prob, "target": target}


def two_lines(columns: dict[str, np.ndarray]) -> float:
    weights = columns["target"] / columns["behavior_prob"]
    return (weights * columns["reward"]).sum() / weights.sum()


def memory_rows() -> Iterator[list[str]]:
    """A log keeps what it has worked out of its own columns, so each first call gets a fresh copy."""
    for name, make in ("Clicks", clicks), ("Continuous", prices):
        for rows in 1_000_000, 10_000_000, 40_000_000:
            log = mcrs.Episodes.from_frame(columns := make(rows, 1), episode=None, extra="target")
            value = partial(mcrs.policy_value, policy="target", threads=1, progress=False)
            first = statistics.median(seconds(partial(value, log[:])) for _ in range(5))
            ours, theirs = in_turn([partial(value, log), partial(two_lines, columns)], 9)
            by_row = (duration(it / rows) for it in (first, statistics.median(ours), statistics.median(theirs)))
            yield [name, f"{rows:,}", *by_row, f"{median_ratio(ours, theirs):.2f}x"]


def opened(engine: str, paths: list[str]) -> Any:
    if engine == "Polars":
        import polars

        return polars.scan_parquet(paths)
    if engine == "PyArrow":
        from pyarrow import dataset

        return dataset.dataset(paths)
    if engine == "DuckDB":
        import duckdb

        connection = duckdb.connect(config={"threads": len(os.sched_getaffinity(0))})
        return connection.execute("SET enable_progress_bar = false").read_parquet(paths)
    import dask.dataframe

    return dask.dataframe.read_parquet(paths)


def judged(engine: str, paths: list[str]) -> float:
    scan = mcrs.Episodes.scan(opened(engine, paths), episode=None, extra="target")
    return mcrs.policy_value(scan, "target", progress=False).value


def queried(paths: list[str]) -> float:
    import polars

    weight = polars.col("target") / polars.col("behavior_prob")
    query = polars.scan_parquet(paths).select((weight * polars.col("reward")).sum() / weight.sum())
    return query.collect(engine="streaming").item()


def against_query(engine: str, paths: list[str]) -> list[str]:
    np.testing.assert_allclose(judged(engine, paths), queried(paths), rtol=1e-9)
    ours, theirs = in_turn([partial(judged, engine, paths), partial(queried, paths)])
    by_row = (duration(statistics.median(it) / (FILE_ROWS * len(paths))) for it in (ours, theirs))
    return [*by_row, f"{median_ratio(ours, theirs):.2f}x"]


def peak_megabytes(engine: str, paths: list[str]) -> float:
    """Of the whole process."""
    judged(engine, paths)
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def in_new_process(cores: int, function: Callable[..., Any], *arguments: object) -> Any:
    """Engines count the cores when they are imported."""
    chosen = sorted(os.sched_getaffinity(0))[:cores]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), os.sched_setaffinity, (0, chosen)) as pool:
        return pool.submit(function, *arguments).result()


def parquet_rows(paths: list[str]) -> Iterator[list[str]]:
    for engine in ENGINES:
        one, two = (in_new_process(cores, against_query, engine, paths[: 2 * SMALL]) for cores in (1, 2))
        small, large = (in_new_process(2, peak_megabytes, engine, paths[:files]) for files in (SMALL, LARGE))
        yield [engine, *one, *two, f"{small:.0f} / {large:.0f}"]


def cluster_row(paths: list[str]) -> list[str]:
    from distributed import Client, LocalCluster

    def run(client: Client) -> None:
        with client.as_current():
            judged("Dask", paths)

    options = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, **options) as alone,
        LocalCluster(n_workers=2, **options) as pair,
        Client(alone) as first,
        Client(pair) as second,
    ):
        one, two = in_turn([partial(run, first), partial(run, second)], 3)
        before = resource.getrusage(resource.RUSAGE_SELF)
        run(second)
        own = sum(resource.getrusage(resource.RUSAGE_SELF)[:2]) - sum(before[:2])
    times = (duration(statistics.median(it)) for it in (one, two))
    return [f"{FILE_ROWS * len(paths):,}", *times, f"{median_ratio(one, two):.2f}x", duration(own / len(paths))]


def main() -> None:
    import pyarrow
    from pyarrow import parquet

    heading = "Log", "Rows", "First call", "Later calls", "NumPy", "Later calls over NumPy"
    print_table("One-step logs in memory: time a row, on one thread", heading, memory_rows())
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{number:03}.parquet" for number in range(LARGE)]
        for number, path in enumerate(paths):
            parquet.write_table(pyarrow.table(clicks(FILE_ROWS, number)), path)
        heading = "Engine", "One core", "The query", "Ours over it", "Two cores", "The query", "Ours over it"
        print_table("From Parquet: time a row", [*heading, "Peak MB: 20 / 200 million rows"], parquet_rows(paths))
        heading = "Rows", "One worker", "Two workers", "Gain", "Client and scheduler, for each partition"
        print_table("On a Dask cluster", heading, [cluster_row(paths)])
