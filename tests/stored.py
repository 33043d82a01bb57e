"""Logs in Parquet files, and each engine's way to open them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ENGINES = "polars", "pyarrow", "duckdb", "dask"


def written(frame, folder, files=4):
    folder.mkdir(parents=True, exist_ok=True)
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    edges = np.linspace(0, len(frame), files + 1).astype(int)
    for number in range(files):
        pq.write_table(table[edges[number] : edges[number + 1]], folder / f"part-{number}.parquet")
    return folder


def opened(engine, folder):
    paths = sorted(map(str, folder.glob("*.parquet")))
    if engine == "polars":
        import polars

        return polars.scan_parquet(paths)
    if engine == "pyarrow":
        from pyarrow import dataset

        return dataset.dataset(paths)
    if engine == "duckdb":
        import duckdb

        return duckdb.connect().read_parquet(paths)
    import dask.dataframe

    return dask.dataframe.read_parquet(paths)


def assert_alike(found, expected):
    """The same estimate and verdict, and ends within 0.5% of the width."""
    error = np.nan_to_num(expected.standard_error)
    assert found.value == pytest.approx(
        expected.value, rel=1e-14, abs=1e-9 * min(abs(expected.value) + error, 1), nan_ok=True
    )
    assert found.standard_error == pytest.approx(expected.standard_error, rel=1e-6, nan_ok=True)
    low, high = expected.confidence_interval
    width = high - low if np.isfinite(high - low) else 0
    assert found.confidence_interval == pytest.approx((low, high), abs=0.005 * width, rel=0)
    assert (found.episodes, found.reliable, found.time_limit) == (
        expected.episodes,
        expected.reliable,
        expected.time_limit,
    )
    assert found.assumptions == expected.assumptions
