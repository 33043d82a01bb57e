"""Simulators as people write them, with models that were worked out by hand."""

import functools
import itertools
from typing import NamedTuple

import mcrs
import numpy as np
from scipy import stats

ROOM, DEMAND, CLOSING = 8, 2.5, 0.1


def empty(rng):
    return 0


def sell(stock, order, rng):
    sold = min(stock + order, rng.poisson(DEMAND))
    left = stock + order - sold
    return left, 4.0 * sold - 2 * order - (order > 0) - 0.25 * left, rng.random() < CLOSING


def orders(stock):
    return range(ROOM + 1 - stock)


@functools.cache
def shop(**options):
    return mcrs.Simulator(empty, sell, actions=range(ROOM + 1), legal=orders, **options)


def refill(under, to):
    return {stock: to - stock if stock < under else 0 for stock in range(ROOM + 1)}


def shop_by_hand(time_limit=None):
    rows, allowed = [], np.add.outer(range(ROOM + 1), range(ROOM + 1)) <= ROOM
    for stock, order in np.argwhere(allowed).tolist():
        held = stock + order
        for sold, closes in itertools.product(range(held + 1), (False, True)):
            chance = stats.poisson.pmf(sold, DEMAND) if sold < held else stats.poisson.sf(held - 1, DEMAND)
            reward = 4 * sold - 2 * order - (order > 0) - 0.25 * (held - sold)
            rows.append((stock, order, held - sold, chance * (CLOSING if closes else 1 - CLOSING), reward, closes))
    return mcrs.MDP.from_outcomes(*zip(*rows, strict=True), start=0, allowed=allowed, time_limit=time_limit)


class Cell(NamedTuple):
    row: int
    column: int


def corner(rng):
    return Cell(0, rng.integers(2))


def slip(cell, move, rng):
    if rng.random() < 0.2:
        move = ("down", "right", "up")[rng.integers(3)]
    after = Cell(min(max(cell.row + (move == "down") - (move == "up"), 0), 3), min(cell.column + (move == "right"), 3))
    return after, -1.0 - 4 * (after == Cell(1, 1)), after == Cell(3, 3)


@functools.cache
def grid(**options):
    return mcrs.Simulator(corner, slip, actions=["down", "right", "up"], **options)


def grid_by_hand():
    cells, moves, rows = (
        list(itertools.product(range(4), repeat=2))[:-1],
        {"down": (1, 0), "right": (0, 1), "up": (-1, 0)},
        [],
    )
    for cell, chosen, made in itertools.product(cells, moves, moves):
        after = tuple(np.clip(np.add(cell, moves[made]), 0, 3).tolist())
        chance, ends = 0.2 / 3 + 0.8 * (chosen == made), after == (3, 3)
        rows.append((cell, chosen, cell if ends else after, chance, -5 if after == (1, 1) else -1, ends))
    return mcrs.MDP.from_outcomes(*zip(*rows, strict=True), start={(0, 0): 0.5, (0, 1): 0.5}, states=cells)


def wander(cell):
    return {"down": 0.5, "right": 0.4, "up": 0.1} if cell[0] < 3 else "right"
