"""A Dask frame, whose partitions are read and worked on by Dask's workers."""

import uuid
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from mcrs.logs.scans.tables import POSITION, LazyTable, alias, engine_errors, unlike_files

type Delayed = Any
KEY = "key"
MERGED_AT_ONCE, MOST_RETURNED = 4, 64


class DaskTable(LazyTable):
    @property
    def names(self) -> list[Hashable]:
        return list(self.native.columns)

    def partitions(self, places: Sequence[int], key: int | None = None, rows: Sequence[int] = ()) -> list[Delayed]:
        """Frames like the batches of a `StreamedTable`. A `key` needs the count of the `rows` that have one in each
        partition."""
        import dask
        import pandas

        frame = self.native[[self.names[it] for it in places]]
        kinds, starts = dict(frame.dtypes), np.cumsum([0, *rows])
        empty = pandas.DataFrame({name: pandas.Series(dtype=kind) for name, kind in kinds.items()})
        # Tuning would join files into partitions by the columns that are read, which differ from pass to pass.
        with engine_errors(), dask.config.set({"optimization.tune.active": False}):
            meta = _aliased(empty, places, kinds, key, starts)
            frame = frame.map_partitions(_aliased, places, kinds, key, starts, meta=meta, enforce_metadata=False)
            if key is not None:
                frame = frame.sort_values([KEY, POSITION])  # which divides the rows by the first alone
            return list(frame.to_delayed())


def _aliased(
    frame: Any,
    places: Sequence[int],
    kinds: dict[Hashable, Any],
    key: int | None,
    starts: Any,
    partition_info: Any = None,
) -> Any:
    from pandas.api.types import infer_dtype, is_numeric_dtype

    number = 0 if partition_info is None else partition_info["number"]
    for name, kind in kinds.items():
        own = frame[name].dtype if name in frame.columns else None
        is_text = own is not None and infer_dtype(frame[name]) == "string" and frame[name].notna().any()
        if own is None or (is_text and is_numeric_dtype(kind)) or (is_numeric_dtype(own) and kind == "string"):
            raise unlike_files(name, f"partition {number}", own, kind)
    frame = frame[list(kinds)].set_axis(list(map(alias, places)), axis=1).reset_index(drop=True)
    if key is None:
        return frame
    frame = frame.dropna(subset=alias(key))
    keys = frame[alias(key)]
    if keys.dtype.kind not in "biufmM" and not is_numeric_dtype(getattr(keys.dtype, "categories", keys)):
        text = keys.astype("string").str.strip()
        keys = text.str.len().astype("string").str.zfill(6) + text
    elif keys.dtype.name == "category":
        keys = keys.astype(keys.dtype.categories.dtype)
    return frame.assign(**{KEY: keys, POSITION: starts[number] + np.arange(len(frame))})


def later(function: Callable[..., object], *arguments: object) -> Delayed:
    import dask

    return dask.delayed(function, name=f"mcrs-{uuid.uuid4().hex}", traverse=False)(*arguments)


def shared(value: object) -> Delayed:
    """It goes into the graph only once, however many tasks take it."""
    import dask

    return dask.delayed(value, name=f"mcrs-{uuid.uuid4().hex}", traverse=False)


def merged(states: list[Delayed], merge: Callable[[list[Any]], object]) -> list[Delayed]:
    """Runs of the `states`, in order. They are enough to show progress by, and few enough to bring back."""
    merge = shared(merge)
    while True:
        runs = range(0, len(states), MERGED_AT_ONCE)
        states = [merge(states[first : first + MERGED_AT_ONCE]) for first in runs]
        if len(states) <= MOST_RETURNED:
            return states


def compute(tasks: list[Delayed], finished: Callable[[int, Any], None]) -> None:
    """Hands over the place and result of each as soon as it is there. An error or Ctrl-C cancels the rest."""
    from dask.base import get_scheduler

    client = getattr(get_scheduler(collections=tasks), "__self__", None)
    with engine_errors(ValueError, TypeError):
        if hasattr(client, "gather"):
            _on_cluster(tasks, finished, client)
        else:
            _on_this_machine(tasks, finished)


def results(tasks: list[Delayed]) -> list[Any]:
    found: dict[int, Any] = {}
    compute(tasks, found.__setitem__)
    return [found[place] for place in range(len(tasks))]


def _on_cluster(tasks: list[Delayed], finished: Callable[[int, Any], None], client: Any) -> None:
    import distributed

    places = {future: place for place, future in enumerate(client.compute(tasks))}
    try:
        for future in distributed.as_completed(places, loop=client.loop):
            finished(places[future], future.result())
    finally:
        for future in places:
            future.release()


def _on_this_machine(tasks: list[Delayed], finished: Callable[[int, Any], None]) -> None:
    import dask

    places = {it.key: place for place, it in enumerate(tasks)}

    def after_task(key: object, result: object, *_: object) -> None:
        if key in places:
            finished(places.pop(key), result)

    found = dask.compute(*tasks, callbacks=[(None, None, None, after_task, None)])
    for place in places.values():
        finished(place, found[place])
