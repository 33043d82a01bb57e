"""The quantity that a call estimates."""

from typing import NamedTuple

from mcrs.core.table import Table
from mcrs.core.types import DEFAULT, StepLimit


class Estimand(NamedTuple):
    """Which return is meant, and what is known of it."""

    gamma: float = 1.0
    time_limit: StepLimit = DEFAULT
    reward: str | None = None
    lookahead: int | None = None
    tail: Table | float | None = None
    return_range: tuple[float, float] | None = None
    visits: str = "first"
