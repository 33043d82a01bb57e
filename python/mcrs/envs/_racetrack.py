"""The racetrack of exercise 5.12 of Sutton and Barto."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mcrs.core.arguments import MAX_SIZE, number, shown, whole
from mcrs.core.draws import Random
from mcrs.core.layout import Layout
from mcrs.environments.environment import laid_out
from mcrs.environments.mdp import MDP
from mcrs.environments.simulator import Simulator

TRACK = """
####..........F
##............F
#.............F
#......########
......#########
.....##########
.....##########
.....##########
#....##########
#....##########
#....##########
#SSSS##########
"""
ACCELERATIONS = list(itertools.product((-1, 0, 1), repeat=2))


class Car(NamedTuple):
    row: int
    """Counted from the top of the track."""
    column: int
    up: int
    right: int


def racetrack(track: str = TRACK, *, noise: float = 0.1, max_speed: int = 4) -> MDP:
    """The racetrack of exercise 5.12 of Sutton and Barto.

    Drive from the start line to the finish, at a reward of −1 a step. A state is a named tuple
    `(row, column, up, right)`: the car's place, with rows counted from the top, and its speeds. An action
    `(up, right)` changes each speed by −1, 0 or 1. Only on the start line are both speeds 0. A car whose path meets
    a wall before the finish starts again.

    Parameters
    ----------
    track : str, optional
        One line a row: "." is road, "S" the start line, "F" the finish, and "#" or a space a wall. Cars only drive
        up and to the right. The default is a right turn, of 12 rows by 15 columns.
    noise : float
        The probability that an action fails, and leaves the speeds as they were. It must be under 1.
    max_speed : int
        Each speed stays from 0 to this, which is at most 20.

    Returns
    -------
    MDP
    """
    noise, max_speed = number("noise", noise, 0, 1, ends="[)"), whole("max_speed", max_speed, high=20)
    cells = _read(track)
    starts = [Car(*place, 0, 0) for place, cell in cells.items() if cell == "S"]

    def legal(car: Car) -> Iterator[tuple[int, ...]]:
        for action in ACCELERATIONS:
            up, right = car.up + action[0], car.right + action[1]
            if 0 <= up <= max_speed and 0 <= right <= max_speed and up + right > 0:
                yield action

    def step(car: Car, action: tuple[int, ...], rng: Random) -> tuple[Car, int, bool]:
        up, right = (car.up, car.right) if rng.random() < noise else (car.up + action[0], car.right + action[1])
        for rows, columns in _path(up, right):
            if (cell := cells.get((car.row - rows, car.column + columns))) in ("F", None):
                return car if cell else rng.choice(starts), -1, cell == "F"
        return Car(car.row - up, car.column + right, up, right), -1, False

    race = Simulator(lambda rng: rng.choice(starts), step, actions=ACCELERATIONS, legal=legal)
    mdp = race.to_mdp(max_outcomes=MAX_SIZE)
    if not mdp.outcomes.terminated.any():
        raise ValueError("the finish cannot be reached: cars only drive up and to the right")
    row, column, *_ = np.array(mdp.states).T
    row_ticks, column_ticks = (tuple(map(str, range(last + 1))) for last in np.max(list(cells), axis=0))
    finish = tuple((*place, cell) for place, cell in cells.items() if cell == "F")
    return laid_out(mdp, Layout(row, column, row_ticks, column_ticks, tuple("↙↓↘←·→↖↑↗"), "row", "column", finish))


def _read(track: str) -> dict[tuple[int, int], str]:
    """The cells that are not walls."""
    if not isinstance(track, str):
        raise TypeError(f"track must be text, with one line a row, not {shown(track)}")
    lines = [line.rstrip().upper() for line in track.splitlines() if line.strip()]
    margin = min((len(line) - len(line.lstrip()) for line in lines), default=0)
    cells = {(row, column): cell for row, line in enumerate(lines) for column, cell in enumerate(line[margin:])}
    for (row, column), cell in cells.items():
        if cell not in ".SF# ":
            advice = "use '.' for road, '#' for wall, 'S' and 'F'"
            raise ValueError(f"track has {cell!r} in row {row}, column {column}: {advice}")
    if not {"S", "F"} <= {*cells.values()}:
        raise ValueError("track needs a start line of 'S' and a finish line of 'F'")
    return {place: cell for place, cell in cells.items() if cell in ".SF"}


@functools.cache
def _path(up: int, right: int) -> list[tuple[int, int]]:
    """The cells that a straight line between two cells' centres runs through, in order. A corner that it only
    touches is not one."""
    crossings = sorted({(edge + 0.5) / speed for speed in (up, right) for edge in range(speed)} | {1.0})
    middles = [(before + after) / 2 for before, after in itertools.pairwise(crossings)]
    return [(round(up * middle), round(right * middle)) for middle in middles]
