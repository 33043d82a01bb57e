"""Where episodes begin: distributions over states, or over pairs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mcrs import _native
from mcrs.core.arguments import first_true, floats
from mcrs.core.labels import locate, pandas_labels
from mcrs.core.space import Space
from mcrs.core.table import aligned
from mcrs.core.types import Floats


def read_start(start: Any, space: Space) -> _native.Start:
    """From one state's label, a dict by state, or an array by state or by pair."""
    if isinstance(start, Mapping) or len(pandas_labels(start)) == 1:
        by_label, start = dict(start), np.zeros(len(space.states))
        states = [locate(space.states, label, "a state of start") for label in by_label]
        start[states] = floats("start", list(by_label.values()), (len(states),))
    if not isinstance(start, (list, np.ndarray)) and not (hasattr(start, "__array__") and np.ndim(start)):
        return start_at([locate(space.states, start, "start")], np.ones(1), space, by_pair=False)
    table = floats("start", aligned("start", start, [space.states, space.actions]))
    if table.shape not in (space.shape, space.shape[:1]):
        raise ValueError(
            f"as a list or array, start is a distribution, of shape {space.shape[:1]} over states or {space.shape} "
            f"over pairs, not {table.shape}. Or give one state's label, or a dict of probabilities by label"
        )
    return start_by(table, space)


def start_by(table: Floats, space: Space) -> _native.Start:
    cells = np.flatnonzero(table)
    return start_at(cells, table.ravel()[cells], space, by_pair=table.ndim == 2)


def start_at(cells: ArrayLike, probabilities: Floats, space: Space, *, by_pair: bool) -> _native.Start:
    cells = np.asarray(cells, np.uint32)
    with space.labelling:
        start = _native.Start(cells, probabilities, by_pair)
    if (wrong := first_true(~(np.asarray(space.allowed).ravel() if by_pair else space.acts)[cells])) is not None:
        place = space.place(*divmod(int(cells[wrong]), len(space.actions))) if by_pair else space.place(cells[wrong])
        raise ValueError(f"{place}: episodes cannot start here, as it is {'not allowed' if by_pair else 'terminal'}")
    return start
