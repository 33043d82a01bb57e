"""Where states lie in a picture."""

from collections.abc import Mapping

import numpy as np

from mcrs.core.labels import Labels
from mcrs.core.record import Record
from mcrs.core.types import Ints

MAX_SIDE = 200
ARROWS = dict(zip(("up", "down", "left", "right", "north", "south", "west", "east"), "↑↓←→" * 2, strict=True))


class Layout(Record):
    """Places each state in a cell of a grid. States that share a cell are averaged."""

    row: Ints
    """Counted from the top, or −1 for a state that is not shown."""
    column: Ints
    row_ticks: tuple[str, ...]
    column_ticks: tuple[str, ...]
    symbols: tuple[str, ...] = ()
    """How to write each action in a cell."""
    row_title: str = ""
    column_title: str = ""
    marks: tuple[tuple[int, int, str], ...] = ()
    """The row, column and letter of cells where nothing is decided: holes, cliffs and goals."""


def grid_layout(shape: tuple[int, ...], symbols: str, letters: Mapping[int, str] | None = None) -> Layout:
    """States that are numbered row by row, of which some are marked with `letters`."""
    row, column = np.divmod(np.arange(shape[0] * shape[1]), shape[1])
    marks = tuple((*divmod(state, shape[1]), letter) for state, letter in (letters or {}).items())
    row_ticks, column_ticks = (tuple(map(str, range(size))) for size in shape[:2])
    return Layout(row, column, row_ticks, column_ticks, tuple(symbols), marks=marks)


def coordinate_layout(states: Labels, actions: Labels) -> Layout | None:
    """For states that are all labelled (row, column)."""
    if isinstance(states, range) or not all(
        isinstance(state, tuple) and len(state) == 2 and type(state[0]) is type(state[1]) is int for state in states
    ):
        return None
    rows, columns = (range(min(axis), max(axis) + 1) for axis in zip(*states, strict=True))
    if max(rows.stop - rows.start, columns.stop - columns.start) > MAX_SIDE:
        return None
    row, column = np.array([(row - rows.start, column - columns.start) for row, column in states]).T
    symbols = tuple(ARROWS.get(str(action).casefold(), str(action)[:2]) for action in actions)
    return Layout(row, column, tuple(map(str, rows)), tuple(map(str, columns)), symbols, "row", "column")
