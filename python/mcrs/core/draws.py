"""The `rng` that simulators and rules are given. The engine draws single numbers; here is all that is made of them.

The functions are compiled by Numba too, so they keep to what it knows.
"""

import math
import numbers
from collections.abc import MutableSequence, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mcrs import _native
from mcrs.core.arguments import shown
from mcrs.core.types import Array, Floats, Ints

type Size = int | tuple[int, ...] | None

NEEDS = {
    "random": "rng.random takes only a size",
    "integers": "rng.integers needs whole numbers, with low under high",
    "uniform": "rng.uniform needs finite numbers, with low at most high",
    "normal": "rng.normal needs numbers, with a scale of at least 0",
    "exponential": "rng.exponential needs a scale of at least 0",
    "poisson": "rng.poisson needs a lam from 0 to 1e18",
    "binomial": "rng.binomial needs a whole n of at least 0, and a p from 0 to 1",
}
PARAMETERS = {
    "random": (),
    "integers": ("low", "high"),
    "uniform": ("low", "high"),
    "normal": ("loc", "scale"),
    "exponential": ("scale",),
    "poisson": ("lam",),
    "binomial": ("n", "p"),
}


def checked_total(n: int, p: Sequence[float]) -> float:
    total = 0.0
    for share in p:
        total += share if share >= 0 else math.nan
    if len(p) != n or not abs(total - 1) <= 1e-6:
        raise ValueError("rng.choice needs a p with a probability for each choice, and they must sum to 1")
    return total


def weighted(rng: Draws, p: Sequence[float] | Floats, total: float) -> int:
    """An index, in proportion to `p`."""
    fraction, reached, last = rng.random(), 0.0, 0
    for place in range(len(p)):
        if p[place] > 0:
            reached, last = reached + p[place], place
            if fraction < reached / total:
                break
    return last


def picks(rng: Draws, n: int, count: int, replace: bool, p: Any) -> Ints:
    """So many indices under `n`."""
    found = np.empty(count, np.int64)
    if count > n and (n == 0 or not replace):
        raise ValueError("rng.choice is asked for more than there are to choose from")
    if p is not None:
        total, left = checked_total(n, p), np.array([1.0 * share for share in p])
        for place in range(count):
            if total <= 0:
                raise ValueError("rng.choice is asked for more than there are with a probability above 0")
            found[place] = weighted(rng, left, total)
            if not replace:
                left[found[place]] = 0
                total = left.sum()
    elif replace:
        for place in range(count):
            found[place] = rng.integers(n)
    else:
        pool = np.arange(n)
        for place in range(count):
            other = rng.integers(place, n)
            found[place], pool[other] = pool[other], pool[place]
    return found


def shuffle_items(rng: Draws, items: MutableSequence[Any]) -> None:
    for last in range(len(items) - 1, 0, -1):
        other = rng.integers(last + 1)
        items[last], items[other] = items[other], items[last]


class Draws:
    """For a class that can draw single numbers."""

    random: Any
    integers: Any

    def several(self, name: str, first: Any, second: Any, size: Size) -> Array:
        """A draw whose arguments are not single valid numbers, or that has a `size`."""
        given = {key: it for key, it in zip(PARAMETERS[name], (first, second), strict=False) if it is not None}
        draw, are_single = getattr(self, name), all(map(np.isscalar, given.values()))
        if size is None and (are_single or not any(map(np.ndim, given.values()))):
            arguments = ", ".join(f"{key}={shown(it)}" for key, it in given.items())
            raise ValueError(f"{NEEDS[name]}, not {arguments}")
        shape = np.broadcast_shapes(*map(np.shape, given.values())) if size is None else size
        if are_single:
            values = [draw(**given) for _ in range(np.empty(shape, bool).size)]
        else:
            columns = (np.broadcast_to(it, shape).ravel().tolist() for it in given.values())
            values = [draw(**dict(zip(given, row, strict=True))) for row in zip(*columns, strict=True)]
        return np.array(values, int if name in ("integers", "poisson", "binomial") else None).reshape(shape)

    def integers_as(self, low: Any, high: Any, size: Size, dtype: DTypeLike | None, endpoint: bool) -> object:
        low, high = (0, low) if high is None else (low, high)
        drawn = self.integers(low, np.add(high, endpoint) if np.ndim(high) else high + endpoint, size)
        return drawn if dtype is None else np.array(drawn, dtype)[()]

    def pick(self, n: int, p: Sequence[float]) -> int:
        return weighted(self, p, checked_total(n, p))

    def choice(self, a: Any, size: Size = None, replace: bool = True, p: Any = None) -> Any:
        """One of a sequence's own items, or of the integers under `a`. With `size`, an array of them."""
        if type(a) not in (list, tuple, range):
            if isinstance(a, numbers.Integral):
                a = range(int(a))
            elif isinstance(a, (set, frozenset, dict)) or not hasattr(a, "__getitem__"):
                raise TypeError(f"rng.choice needs a sequence or an integer, not {shown(a)}")
        if size is not None:
            places = np.empty(size, np.int64)
            places.flat = picks(self, len(a), places.size, replace, p)
            return np.asarray(a)[places]
        if not len(a):
            raise ValueError("rng.choice has nothing to choose from")
        return a[self.integers(len(a)) if p is None else self.pick(len(a), p)]

    def shuffle(self, x: Any) -> None:
        """In place, along the first axis."""
        if isinstance(x, np.ndarray):
            x[...] = self.permutation(x)
        else:
            shuffle_items(self, x)

    def permutation(self, x: Any) -> Array:
        items = np.arange(int(x)) if isinstance(x, numbers.Integral) else np.asarray(x)
        order = list(range(len(items)))
        shuffle_items(self, order)
        return np.asarray(items[order])


class Random(_native.Random, Draws):
    """Has NumPy's random, integers, uniform, normal, exponential, poisson, binomial, choice, shuffle, permutation."""
