"""Cuts a lazy table into parts of whole episodes, in the order that `from_frame` would give them."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from mcrs.core.arguments import shown
from mcrs.core.record import Record
from mcrs.logs.arrays import library
from mcrs.logs.columns import Frame, Stretch
from mcrs.logs.frames import read_part
from mcrs.logs.log import Log
from mcrs.logs.roles import Keywords, Roles, find_roles
from mcrs.logs.scans import dask_table
from mcrs.logs.scans.dask_table import DaskTable, Delayed, later
from mcrs.logs.scans.outline import Boundaries, Outline, are_in_order
from mcrs.logs.scans.tables import (
    POSITION,
    ArrowTable,
    Batch,
    DuckTable,
    LazyTable,
    PolarsTable,
    StreamedTable,
    alias,
    as_batch,
)

CHANGED = "the source gave other episodes when it was read again, so it has changed, or its rows come in no fixed order"


def lazy_table(table: Any) -> LazyTable:
    package = type(table).__module__.lstrip("_").partition(".")[0]
    if package == "polars" and hasattr(table, "lazy"):
        return PolarsTable(table.lazy())
    if package == "pyarrow" and hasattr(table, "get_fragments"):
        return ArrowTable(table)
    if package == "duckdb" and hasattr(table, "project"):
        return DuckTable(table)
    if package == "dask" and hasattr(table, "columns"):
        return DaskTable(table)
    advice = (
        ". Read a table that is in memory with Episodes.from_frame" if library(table) or hasattr(table, "keys") else ""
    )
    raise TypeError(
        f"scan takes a Polars LazyFrame, a PyArrow dataset, a DuckDB relation or a Dask frame, not "
        f"{shown(table)}{advice}"
    )


class PartReader(NamedTuple):
    """What makes a `Log` of a batch, wherever that is."""

    roles: Roles
    aliases: dict[Hashable, str]
    is_sorted_by_engine: bool

    def __call__(self, pieces: Sequence[Batch], first_row: int, first_id: int) -> Log | None:
        if not (pieces := [it for it in pieces if len(it)]):
            return None
        batch = _joined(pieces)
        positions = batch.get_column(POSITION).to_numpy() if self.is_sorted_by_engine else None
        stretch = Stretch(None if self.is_sorted_by_engine else first_row, first_id, positions)
        return read_part(_columns(batch, self.aliases), self.roles, stretch)


class Reading(Record):
    """One call's. What it finds out about the table is not trusted in the next."""

    table: LazyTable
    keywords: Keywords
    part_rows: int

    @cached_property
    def roles(self) -> Roles:
        return find_roles(Frame(dict.fromkeys(self.table.names)), self.keywords)

    @property
    def is_distributed(self) -> bool:
        return isinstance(self.table, DaskTable)

    @property
    def rows(self) -> int | None:
        """If they have been counted."""
        return sum(it.known for it in self._outlines) or None

    def __iter__(self) -> Iterator[Log]:
        if isinstance(self.table, StreamedTable):
            return self._streamed(self.table)
        import dask

        parts = self._on_parts(_itself)
        parts = dask.persist(*parts) if self._key is not None else parts  # or each would repeat the shuffle
        return (log for it in parts for log in dask_table.results([it]) if log is not None)

    def on_workers[T](
        self, task: Callable[[int, Log | None], T], merge: Callable[[list[T]], T], finished: Callable[[int, T], None]
    ) -> None:
        """For a Dask frame. As each run of parts is `finished`, that gets its place among the runs and its state."""
        dask_table.compute(dask_table.merged(self._on_parts(task), merge), finished)

    def _places(self, names: Iterable[Hashable]) -> list[int]:
        return sorted(map(self.table.names.index, names))

    @cached_property
    def _aliases(self) -> dict[Hashable, str]:
        return {name: alias(self.table.names.index(name)) for name in self.roles.needed}

    @cached_property
    def _boundaries(self) -> Boundaries:
        own, aliases = self.roles.columns, self._aliases
        flags = [aliases[own[it]] for it in ("terminated", "truncated") if own[it] is not None]
        return Boundaries(aliases.get(own["episode"]), flags, aliases[own["reward"]])

    def _mapped[T](self, places: Sequence[int], function: Callable[[Batch], T]) -> list[T]:
        """Over the table as it is stored."""
        if isinstance(self.table, StreamedTable):
            return list(map(function, self.table.batches(places)))
        assert isinstance(self.table, DaskTable)
        own = dask_table.shared(partial(_on_batch, function))
        return dask_table.results([own(it) for it in self.table.partitions(places)])

    @cached_property
    def _outlines(self) -> list[Outline]:
        """A stream without ids needs none."""
        if self._boundaries.episode is None and not self.is_distributed:
            return []
        names = [name for name, it in self._aliases.items() if it in self._boundaries.columns]
        outlines = self._mapped(self._places(names), self._boundaries.outline)
        if any(it.known < it.rows for it in outlines):
            self._check_empty_rows()
        return outlines

    @cached_property
    def _key(self) -> int | None:
        """The column that the engine must sort by, if the rows are not in order as they are."""
        return None if are_in_order(self._outlines) else self.table.names.index(self.roles.columns["episode"])

    def _check_empty_rows(self) -> None:
        """A row is dropped only if the columns that are not otherwise read are empty too."""
        aliases = {name: alias(place) for place, name in enumerate(self.table.names)}
        self._mapped(range(len(aliases)), partial(_check_empty_rows, aliases, self.roles))

    def _streamed(self, table: StreamedTable) -> Iterator[Log]:
        read, rows, episodes, steps = PartReader(self.roles, self._aliases, self._key is not None), 0, 0, 0
        last: Outline | None = None
        for batch in _cut(table.batches(self._places(self._aliases), self._key), self.part_rows, self._boundaries):
            if self._outlines and self._key is None:
                ends = self._boundaries.outline(_joined([batch[:1], batch[len(batch) - 1 :]]))
                if last is not None and not are_in_order([last, ends]):
                    raise ValueError(CHANGED)
                last = ends
            log, rows = read([batch], rows, episodes), rows + len(batch)
            if log is not None:
                episodes, steps = episodes + len(log), steps + log.n_steps
                yield log
        if self._outlines and steps != (self.rows or 0):
            raise ValueError(CHANGED)
        if not self._outlines and steps < rows:
            self._check_empty_rows()

    def _on_parts(self, task: Callable[[int, Log | None], object]) -> list[Delayed]:
        """A part for each partition. An episode that lies across several goes with the last."""
        assert isinstance(self.table, DaskTable)
        outlines, places = self._outlines, self._places(self._aliases)
        run = dask_table.shared(partial(_on_part, PartReader(self.roles, self._aliases, self._key is not None), task))
        if self._key is not None:
            frames = self.table.partitions(places, self._key, [it.known for it in outlines])
            return [run(place, [it]) for place, it in enumerate(frames)]
        parts, carried, row, episode = list[Delayed](), list[Delayed](), 0, 0
        for frame, outline, held, end in zip(
            self.table.partitions(places),
            outlines,
            _held_back(outlines),
            itertools.accumulate(it.rows for it in outlines),
            strict=True,
        ):
            if held < outline.rows:
                parts.append(run(len(parts), [*carried, frame], row, episode, (outline.rows, 0, outline.rows - held)))
                carried, row, episode = [], end - held, episode + outline.endings
            if held:
                carried.append(later(_rows, frame, outline.rows, outline.rows - held, outline.rows))
        return [*parts, run(len(parts), carried, row, episode)]


def _on_batch[T](function: Callable[[Batch], T], frame: object) -> T:
    return function(as_batch(frame))


def _on_part[T](
    read: PartReader,
    task: Callable[[int, Log | None], T],
    place: int,
    frames: list[object],
    first_row: int = 0,
    first_id: int = 0,
    rows_of_last: tuple[int, int, int] | None = None,
) -> T:
    """All in one task, since each costs the scheduler some milliseconds."""
    if rows_of_last is not None:
        frames = [*frames[:-1], _rows(frames[-1], *rows_of_last)]
    return task(place, read(list(map(as_batch, frames)), first_row, first_id))


def _itself(place: int, log: Log | None) -> Log | None:
    return log


def _held_back(outlines: Sequence[Outline]) -> list[int]:
    """The rows at the end of each partition whose episode goes on in a later one."""
    held, following = [], None
    for outline in reversed(outlines):
        held.append(outline.open_rows if outline.last in (None, following) else 0)
        following = outline.first or following
    return held[::-1]


def _rows(frame: object, expected: int, first: int, end: int) -> Batch:
    if len(batch := as_batch(frame)) != expected:
        raise ValueError(CHANGED)
    return batch[first:end]


def _cut(batches: Iterable[Batch], rows: int, boundaries: Boundaries) -> Iterator[Batch]:
    """At the last ending within every so many `rows`, wherever the engine's own batches end."""
    pieces, size, wanted = list[Batch](), 0, rows
    for batch in batches:
        pieces, size = [*pieces, batch], size + len(batch)
        while size > wanted:
            whole = _joined(pieces)
            end = wanted - boundaries.open_rows(whole[:wanted])
            if end:
                yield whole[:end]
            pieces, size, wanted = [whole[end:]], size - end, rows if end else 2 * wanted
    if size:
        yield _joined(pieces)


def _joined(pieces: Sequence[Batch]) -> Batch:
    import narwhals

    return pieces[0] if len(pieces) == 1 else narwhals.concat(pieces)


def _columns(batch: Batch, aliases: dict[Hashable, str]) -> dict[Hashable, object]:
    return {name: batch.get_column(it).to_native() for name, it in aliases.items()}


def _check_empty_rows(aliases: dict[Hashable, str], roles: Roles, batch: Batch) -> None:
    table = Frame(_columns(batch, aliases), stretch=Stretch(None))
    if table.drop_empty_rows(roles.columns["reward"]):
        if (episode := roles.columns["episode"]) is not None:
            table.describe_episodes(table.complete(episode))
        table.complete(roles.columns["reward"])
