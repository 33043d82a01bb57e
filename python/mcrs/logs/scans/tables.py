"""The lazy tables of Polars, PyArrow and DuckDB, as streams of small frames.

Columns are asked for by place, and come back under an `alias`. So no name of the user's is ever part of a query.
"""

import abc
import contextlib
import functools
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import narwhals

type Batch = narwhals.DataFrame[Any]
POSITION = "position"
BATCH_ROWS = 1 << 17
PARQUET_PATH = r"'(?:[^']|'')*\.parquet'"  # in SQL


def alias(place: int) -> str:
    return f"c{place}"


def as_batch(frame: Any) -> Batch:
    import narwhals

    batch: Batch = narwhals.from_native(frame, eager_only=True)
    return batch


@contextlib.contextmanager
def engine_errors(*others: type[Exception]) -> Iterator[None]:
    """Each engine has exceptions of its own, which become a `ValueError`. `OSError` and these `others` stay."""
    try:
        yield
    except Exception as error:
        if isinstance(error, (OSError, MemoryError, *others)):
            raise
        raise ValueError(f"the table cannot be read. {type(error).__name__}: {error}") from error


def unlike_files(name: Hashable, file: object, kind: object, expected: object) -> ValueError:
    found = f"lacks the column {name!r}" if kind is None else f"has the column {name!r} as {kind}"
    return ValueError(
        f"{file} {found}, which the table takes to be {expected}. Give every partition the same columns and types"
    )


class LazyTable(abc.ABC):
    def __init__(self, native: Any) -> None:
        self.native = native

    @property
    @abc.abstractmethod
    def names(self) -> list[Hashable]: ...


class StreamedTable(LazyTable):
    def batches(self, places: Sequence[int], key: int | None = None) -> Iterator[Batch]:
        """With a `key`, they have only the rows that have one, and each one's `POSITION` among those. They are sorted
        by the two, and text as `labels.order` has it."""
        self.check_files(places)
        with engine_errors():
            yield from map(as_batch, self._batches(places, key))

    @abc.abstractmethod
    def _batches(self, places: Sequence[int], key: int | None) -> Iterable[Any]: ...

    def check_files(self, places: Sequence[int]) -> None:
        """For an engine that would fill in a missing column, or round one to the first file's type."""


class PolarsTable(StreamedTable):
    @functools.cached_property
    def names(self) -> list[Hashable]:
        with engine_errors():
            return list(self.native.collect_schema().names())

    def _batches(self, places: Sequence[int], key: int | None) -> Iterable[Any]:
        import polars

        aliases = {self.names[it]: alias(it) for it in places}
        query = self.native.select(polars.nth(places))
        if key is None:  # a bare scan, since any step after it would hold a dozen row groups in its buffers
            return (it.rename(aliases) for it in query.collect_batches(engine="streaming"))
        query, keys = query.rename(aliases), [column := polars.col(alias(key))]
        if query.collect_schema()[alias(key)] in (polars.String, polars.Categorical, polars.Enum):
            keys = [(text := column.cast(polars.String).str.strip_chars()).str.len_chars(), text]
        query = query.filter(column.is_not_null()).with_row_index(POSITION).sort(*keys, POSITION)
        batches: Iterable[Any] = query.collect_batches(engine="streaming")
        return iter(batches)


class ArrowTable(StreamedTable):
    @property
    def names(self) -> list[Hashable]:
        return list(self.native.schema.names)

    def _batches(self, places: Sequence[int], key: int | None) -> Iterable[Any]:
        import pyarrow
        from pyarrow import compute

        columns = {alias(it): compute.field(self.names[it]) for it in places}
        if key is None:
            batches = self.native.to_batches(columns=columns, batch_readahead=2, fragment_readahead=1)
            return (pyarrow.Table.from_batches([it]) for it in batches)
        table = self.native.to_table(columns=columns, filter=columns[alias(key)].is_valid())
        column = table[alias(key)]
        keys = [column.cast(column.type.value_type) if pyarrow.types.is_dictionary(column.type) else column]
        if "string" in str(keys[0].type):
            keys = [compute.utf8_length(text := compute.utf8_trim_whitespace(keys[0].cast("large_string"))), text]
        names = list(map(str, range(len(keys))))
        order = compute.sort_indices(pyarrow.table(keys, names), [(it, "ascending") for it in names])  # which is stable
        table = table.append_column(POSITION, [np.arange(len(table))]).combine_chunks()
        return (table.take(order[first : first + BATCH_ROWS]) for first in range(0, len(order), BATCH_ROWS))

    def check_files(self, places: Sequence[int]) -> None:
        from pyarrow import dataset

        if not isinstance(self.native, dataset.FileSystemDataset):
            return
        with engine_errors():
            files = [(it.path, it.physical_schema, it.partition_expression) for it in self.native.get_fragments()]
        for path, schema, partition in files:
            for field in map(self.native.schema.field, places):
                kind = schema.field(field.name).type if field.name in schema.names else None
                if _loses(str(kind), str(field.type)) and field.name not in dataset.get_partition_keys(partition):
                    raise unlike_files(field.name, path, kind, field.type)


class DuckTable(StreamedTable):
    @property
    def names(self) -> list[Hashable]:
        return list(self.native.columns)

    def _batches(self, places: Sequence[int], key: int | None) -> Iterable[Any]:
        import pyarrow

        query = self.native.project(", ".join(f"#{it + 1} AS {alias(it)}" for it in places))
        if key is not None:
            keys = alias(key)
            if self.native.types[key].id in ("varchar", "enum", "uuid"):
                text = f"trim({keys}::VARCHAR, ' \t\r\n')"
                keys = f"length({text}), {text}"
            query = query.filter(f"{alias(key)} IS NOT NULL").project(f"*, row_number() OVER () AS {POSITION}")
            query = query.order(f"{keys}, {POSITION}")
        return (pyarrow.Table.from_batches([it]) for it in query.to_arrow_reader(BATCH_ROWS))

    def check_files(self, places: Sequence[int]) -> None:
        import duckdb

        with engine_errors():
            query = self.native.sql_query()
        if re.search(r"union_by_name\s*:?=\s*true", query, re.IGNORECASE):
            return
        names, first = [self.names[it] for it in places], dict[tuple[str, str], str]()
        # The user's own connection may reach files that this one cannot.
        with duckdb.connect(config={"autoload_known_extensions": False}) as own, contextlib.suppress(duckdb.Error):
            for listed in re.findall(rf"{PARQUET_PATH}(?:\s*,\s*{PARQUET_PATH})*", query):
                paths = [it[1:-1].replace("''", "'") for it in re.findall(PARQUET_PATH, listed)]
                columns = own.execute("SELECT file_name, name, duckdb_type FROM parquet_schema(?)", [paths])
                for file, name, kind in columns.fetchall():
                    if kind and name in names and _loses(kind, first.setdefault((listed, name), kind)):
                        raise unlike_files(name, file, kind, first[listed, name])


def _loses(kind: str, read_as: str) -> bool:
    """Whether a column of one type may change if it is read as the other."""
    kind, read_as = (it.casefold().replace("large_", "") for it in (kind, read_as))
    is_widened = ("int" in kind and "int" in read_as) or (read_as == "double" and ("int" in kind or kind == "float"))
    return kind not in (read_as, "null") and not is_widened
