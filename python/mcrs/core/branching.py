"""Follows every random choice of a function, by running it again with an `rng` that replays a path of choices."""

import functools
import inspect
import itertools
import linecache
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from mcrs.core.draws import Draws, Random, Size, checked_total

type Options = tuple[Sequence[Any], Sequence[float] | None]
"""Values and their probabilities, which are `None` where all are alike."""

NEGLIGIBLE_COUNT = 1e-14  # beside the likeliest one
NEGLIGIBLE_PATH, LONG_PATH = 1e-18, 16  # a probability, and choices: a loop of draws ends there
MAX_DRAWS = 100_000
FORECAST_EVERY, SURE_TO_PASS = 100_000, 10  # paths of one call; and times the budget
_checker = Random(0)


class BudgetPassed(Exception):
    pass


class _Negligible(BaseException):
    """Gives up a path. The user's code must not catch it."""


class Fork:
    """A choice on the current path."""

    __slots__ = "chance", "place", "probabilities", "values"

    def __init__(self, options: Options, chance: float) -> None:
        """`chance` is that of getting here."""
        (self.values, self.probabilities), self.chance, self.place = options, chance, 0

    @property
    def chance_beyond(self) -> float:
        return self.chance * (1 / len(self.values) if self.probabilities is None else self.probabilities[self.place])


class Branching(Draws):
    """An `rng` whose draws are all the possible ones in turn."""

    def __init__(self, budget: int) -> None:
        self.budget, self.spent = budget, 0
        """In paths, counting those that are waiting."""
        self._forks: list[Fork] = []
        self._depth = self._draws = 0

    def paths[T](self, run: Callable[[], T]) -> Iterator[tuple[float, T]]:
        """The probability and result of each way that `run` can go."""
        forks = self._forks = []
        self._spend(1)
        total = 0.0
        for count in itertools.count(1):
            if count % FORECAST_EVERY == 0 and count > SURE_TO_PASS * self.budget * self._progress():
                raise BudgetPassed
            try:
                result = self.again(run)
            except _Negligible:
                forks.pop()
            else:
                chance = forks[-1].chance_beyond if forks else 1.0
                total += chance
                yield chance, result
            while forks:
                forks[-1].place += 1
                if forks[-1].place < len(forks[-1].values):
                    break
                forks.pop()
            if not forks:
                break
        if total < 1 - 1e-9:
            raise ValueError(f"with probability {1 - total:.3g}, one call goes on drawing for ever")

    def _progress(self) -> float:
        """The share of the paths that come before this one, if every branch has as many."""
        share = 0.0
        for fork in reversed(self._forks):
            share = (fork.place + share) / len(fork.values)
        return share

    def again[T](self, run: Callable[[], T]) -> T:
        """Along the current path."""
        self._depth = self._draws = 0
        result = run()
        if self._depth != len(self._forks):
            raise ValueError(NOT_REPEATABLE)
        return result

    def fork(self, options: Callable[..., Options], *arguments: object) -> Any:
        depth, forks = self._depth, self._forks
        self._depth = depth + 1
        if depth == len(forks):
            forks.append(Fork(options(*arguments), forks[-1].chance_beyond if forks else 1.0))
            self._spend(len(forks[-1].values) - 1)
            if depth >= LONG_PATH and forks[-1].chance < NEGLIGIBLE_PATH:
                raise _Negligible
            if depth > MAX_DRAWS:
                raise _endless()
        fork = forks[depth]
        return fork.values[fork.place]

    def _spend(self, paths: int) -> None:
        self.spent += paths
        if self.spent > self.budget:
            raise BudgetPassed

    def _counts(self, name: str, *arguments: float) -> Options:
        getattr(_checker, name)(*arguments)
        return _counts(name, arguments, self.budget)

    def random(self, size: Size = None) -> Any:
        return self.several("random", None, None, size) if size is not None else self._continuous(0.0, 1.0)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Size = None) -> Any:
        if size is not None or _is_array(low) or _is_array(high):
            return self.several("uniform", low, high, size)
        _checker.uniform(low, high)
        return low if low == high else self._continuous(low, high - low)

    def _continuous(self, low: float, width: float) -> Continuous:
        self._draws += 1
        if self._draws > MAX_DRAWS:
            raise _endless()
        return Continuous(self, [0.0, 1.0], low, width, _caller())

    def normal(self, loc: object = 0.0, scale: object = 1.0, size: Size = None) -> NoReturn:
        raise _refusal("rng.normal is continuous", _caller())

    def exponential(self, scale: object = 1.0, size: Size = None) -> NoReturn:
        raise _refusal("rng.exponential is continuous", _caller())

    def integers(
        self, low: Any, high: Any = None, size: Size = None, dtype: DTypeLike | None = None, endpoint: bool = False
    ) -> Any:
        if dtype is not None or endpoint:
            return self.integers_as(low, high, size, dtype, endpoint)
        if size is not None or _is_array(low) or _is_array(high):
            return self.several("integers", low, high, size)
        return self.fork(_integers, low, high)

    def poisson(self, lam: Any = 1.0, size: Size = None) -> Any:
        if size is not None or _is_array(lam):
            return self.several("poisson", lam, None, size)
        return self.fork(self._counts, "poisson", lam)

    def binomial(self, n: Any, p: Any, size: Size = None) -> Any:
        if size is not None or _is_array(n) or _is_array(p):
            return self.several("binomial", n, p, size)
        return self.fork(self._counts, "binomial", n, p)

    def pick(self, n: int, p: Sequence[float]) -> int:
        return int(self.fork(_possible, n, p))


NOT_REPEATABLE = (
    "the same choices did not give the same result twice. Keep all state in `state`, leave the state that is given "
    "as it was, and draw all randomness from rng"
)


def _is_array(value: object) -> bool:
    return isinstance(value, (list, tuple, np.ndarray))


def _integers(low: int, high: int | None) -> Options:
    _checker.integers(low, high)
    return range(low) if high is None else range(low, high), None


def _possible(n: int, p: Sequence[float]) -> Options:
    total, places = checked_total(n, p), [place for place, share in enumerate(p) if share > 0]
    return places, [float(p[place] / total) for place in places]


def _two_ways(chance: float) -> Options:
    return (True, False), (chance, 1 - chance)


@functools.lru_cache(maxsize=4096)
def _counts(name: str, arguments: tuple[float, ...], most: int) -> Options:
    """A Poisson or binomial distribution, outward from its mode."""
    if name == "poisson":
        mode, last = int(arguments[0]), math.inf

        def ratio(count: int) -> float:
            return arguments[0] / (count + 1)
    else:
        last, p = arguments
        mode = int(min((last + 1) * p, last))

        def ratio(count: int) -> float:
            return (last - count) * p / ((count + 1) * (1 - p)) if p < 1 else math.inf

    below, above = [1.0], [1.0]
    while len(below) <= mode and (share := below[-1] / ratio(mode - len(below))) > NEGLIGIBLE_COUNT:
        below.append(share)
        if len(below) > most:
            raise BudgetPassed
    while mode + len(above) <= last and (share := above[-1] * ratio(mode + len(above) - 1)) > NEGLIGIBLE_COUNT:
        above.append(share)
    shares = below[:0:-1] + above
    total = math.fsum(shares)
    return range(mode + 1 - len(below), mode + len(above)), [share / total for share in shares]


type Line = tuple[str, int]


def _caller() -> Line:
    """The line of the user's code that is drawing."""
    frame: FrameType | None = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename in _OWN_FILES:
        frame = frame.f_back
    return ("", 0) if frame is None else (frame.f_code.co_filename, frame.f_lineno)


_OWN_FILES = frozenset((_caller.__code__.co_filename, checked_total.__code__.co_filename))


def _at(line: Line) -> str:
    text = linecache.getline(*line).strip()
    return f"{line[0]}, line {line[1]}" + (f": {text}" if text else "")


def _refusal(problem: str, line: Line) -> ValueError:
    return ValueError(
        f"{problem}, so its outcomes cannot be listed ({_at(line)}). Draw from integers, poisson, binomial or choice, "
        "or only compare random() with a number; or play the simulator itself"
    )


def _endless() -> ValueError:
    return ValueError(f"one call has drawn {MAX_DRAWS:,} times, and may never end ({_at(_caller())})")


OPERATIONS: dict[np.ufunc, Callable[..., object]] = {
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
}


class Continuous:
    """`shift` + `scale` × a uniform fraction, of which only what comparisons have shown is settled."""

    __slots__ = "_bounds", "_line", "_rng", "_scale", "_shift"

    def __init__(self, rng: Branching, bounds: list[float], shift: float, scale: float, line: Line) -> None:
        self._rng, self._bounds, self._shift, self._scale, self._line = rng, bounds, shift, scale, line

    def refuse(self, *_: object) -> NoReturn:
        raise _refusal("a continuous draw is used other than in a comparison", self._line)

    def __lt__(self, limit: Any) -> Any:
        if limit is self:
            return False
        if _is_array(limit):
            return np.array([self < it for it in limit])
        fraction, (low, high) = (float(limit) - self._shift) / self._scale, self._bounds
        if low < fraction < high:
            is_under = self._rng.fork(_two_ways, (fraction - low) / (high - low))
            self._bounds[is_under] = fraction
        else:
            is_under = fraction >= high
        return is_under == (self._scale > 0)

    def __gt__(self, limit: Any) -> Any:
        return limit is not self and (self < limit) ^ True

    def _moved(self, shift: float, scale: float) -> Continuous | float:
        return Continuous(self._rng, self._bounds, shift, scale, self._line) if scale else shift

    def __add__(self, number: float) -> Continuous | float:
        return self._moved(self._shift + float(number), self._scale)

    def __mul__(self, number: float) -> Continuous | float:
        return self._moved(self._shift * float(number), self._scale * float(number))

    def __sub__(self, number: float) -> Continuous | float:
        return self + -float(number)

    def __rsub__(self, number: float) -> Continuous | float:
        return self._moved(float(number) - self._shift, -self._scale)

    def __truediv__(self, number: float) -> Continuous | float:
        return self._moved(self._shift / float(number), self._scale / float(number))

    def __neg__(self) -> Continuous | float:
        return self * -1

    def __floor__(self) -> int:
        whole = math.floor(min(self._shift + self._scale * it for it in self._bounds))
        while self > whole + 1:
            whole += 1
        return whole

    def __int__(self) -> int:
        whole = math.floor(self)
        return whole + (whole < 0)

    __le__, __ge__, __radd__, __rmul__ = __lt__, __gt__, __add__, __mul__
    __float__ = __index__ = __bool__ = __round__ = __abs__ = __pow__ = __rpow__ = __rtruediv__ = refuse
    __mod__ = __floordiv__ = __eq__ = __hash__ = __reduce_ex__ = refuse

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: object) -> object:
        """NumPy's numbers do as Python's do, and its other functions are refused."""
        if (operation := OPERATIONS.get(ufunc)) is None or method != "__call__" or options:
            self.refuse()
        left, right = (it.tolist() if isinstance(it, (np.ndarray, np.generic)) else it for it in inputs)
        return operation(left, right)
