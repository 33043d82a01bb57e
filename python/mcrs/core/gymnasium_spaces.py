"""The values of Gymnasium's finite spaces, which environments and Minari's datasets both have."""

import itertools
import math
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike

MAX_LABELS = 10_000_000


def space_values(space: object) -> Sequence[Hashable]:
    """Every value of a finite space, as `plain` labels."""
    from gymnasium import spaces

    def product(parts: list[Sequence[Hashable]]) -> list[tuple[Hashable, ...]]:
        _check_size(math.prod(map(len, parts)))
        return list(itertools.product(*parts))

    def grid(starts: ArrayLike, sizes: ArrayLike) -> Sequence[Hashable]:
        starts, sizes = np.asarray(starts), np.asarray(sizes)
        if sizes.ndim == 0:
            _check_size(int(sizes))
            return range(int(starts), int(starts) + int(sizes))
        return product([grid(start, size) for start, size in zip(starts, sizes, strict=True)])

    match space:
        case spaces.Discrete():
            return grid(space.start, space.n)
        case spaces.MultiDiscrete():
            return grid(space.start, space.nvec)
        case spaces.MultiBinary():
            return grid(np.zeros(space.shape), np.full(space.shape, 2))
        case spaces.Tuple():
            return product([space_values(part) for part in space.spaces])
        case spaces.Dict():
            return product([space_values(space[key]) for key in sorted(space.spaces)])
    raise ValueError(
        f"the observations from {space} cannot be listed: pass observe=, which gives an index for each, and n_states="
    )


def _check_size(size: int) -> None:
    if size > MAX_LABELS:
        raise ValueError(
            f"the space has {size:,} values, and at most {MAX_LABELS:,} can be labelled: pass observe= and n_states="
        )
