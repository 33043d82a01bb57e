"""An estimated distribution of returns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mcrs.core.arguments import floats, number
from mcrs.core.types import Axes, Floats
from mcrs.display.estimates import plot_distribution
from mcrs.display.result import Column, Result, Rows
from mcrs.results.estimate import Interval, verdict_notes
from mcrs.results.verdict import Numbers


class Knots(NamedTuple):
    """The returns at which the band was worked out, and its ends there."""

    returns: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Distribution(Result):
    """An estimated distribution of returns, as `return_distribution` gives.

    The CDF steps up to `cumulative` at each of `returns`. The band, and every interval here, hold together.

    Attributes
    ----------
    returns : ndarray
        The distinct returns that have any weight, in rising order.
    cumulative : ndarray
        The CDF at each of them.
    episodes : int
        How many episodes were played or read.
    confidence_level : float
        That of the band.
    return_range : (float, float) or None
        The bounds of a return, if they were given.
    time_limit : int or None
        The limit that the return is within.
    reasons : tuple of str
        Why it is not reliable.
    assumptions : tuple of str
        What no data could check, such as that the episodes are independent.
    knots : object
        For mcrs's own use, and may change in any release.
    """

    returns: Floats
    cumulative: Floats
    knots: Knots
    episodes: int
    confidence_level: float
    return_range: tuple[float, float] | None
    time_limit: int | None
    reasons: tuple[str, ...]
    assumptions: tuple[str, ...] = ()

    @property
    def reliable(self) -> bool:
        """Whether the CDF can be taken at face value. `reasons` says why not."""
        return not self.reasons

    def cdf(self, x: ArrayLike) -> Numbers:
        """The probability of a return of at most `x`.

        Parameters
        ----------
        x : float or array_like
            A return, or several.

        Returns
        -------
        float or ndarray
            Shaped like `x`.
        """
        below = 0 * self.cumulative[:1]
        return _like(np.append(below, self.cumulative)[np.searchsorted(self.returns, _points(x), "right")])

    def band(self, x: ArrayLike) -> Interval:
        """The bounds on `cdf(x)`, which hold at all `x` together.

        Parameters
        ----------
        x : float or array_like
            A return, or several.

        Returns
        -------
        Interval
            With ends shaped like `x`.
        """
        x, (least, most) = _points(x), self._range
        low = np.append(0.0, self.knots.low)[np.searchsorted(self.knots.returns, x, "right")]
        high = np.append(self.knots.high, 1.0)[np.searchsorted(self.knots.returns, x, "left")]
        return Interval(*(_like(np.where(x < least, 0.0, np.where(x >= most, 1.0, end))) for end in (low, high)))

    def quantile(self, p: ArrayLike) -> Numbers:
        """The least return whose `cdf` is at least `p`.

        Parameters
        ----------
        p : float or array_like
            A probability, or several.

        Returns
        -------
        float or ndarray
            Shaped like `p`.
        """
        place = np.searchsorted(self.cumulative, _probabilities(p) - 1e-12).clip(max=len(self.returns) - 1)
        return _like(self.returns[place] + 0 * self.cumulative[place])

    def quantile_interval(self, p: ArrayLike) -> Interval:
        """The bounds on `quantile(p)` that the band gives.

        Parameters
        ----------
        p : float or array_like
            A probability, or several.

        Returns
        -------
        Interval
            With ends shaped like `p`. Without `return_range`, an end may be infinite.
        """
        least, most = self._range
        low = np.append(least, self.knots.returns)[np.searchsorted(self.knots.high, _probabilities(p))]
        high = np.append(self.knots.returns, most)[np.searchsorted(self.knots.low, _probabilities(p))]
        return Interval(_like(low.clip(least)), _like(high))

    def cvar(self, alpha: float) -> float:
        """The conditional value at risk: the mean of the worst `alpha` of returns, which are the lowest.

        Parameters
        ----------
        alpha : float
            The share of the returns, above 0 and up to 1.

        Returns
        -------
        float
        """
        return _tail_mean(self.returns, self.cumulative, alpha)

    def cvar_interval(self, alpha: float) -> Interval:
        """The bounds on `cvar(alpha)` that the band gives.

        Without `return_range` it has no lower end: a return worse than any seen could be anything.

        Parameters
        ----------
        alpha : float
            The share of the returns, above 0 and up to 1.

        Returns
        -------
        Interval
        """
        least, most = self._range
        low = _tail_mean(np.append(least, self.knots.returns.clip(least)), np.append(self.knots.high, 1.0), alpha)
        high = _tail_mean(np.append(self.knots.returns, most), np.append(self.knots.low, 1.0), alpha)
        return Interval(low, high)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the CDF in its band.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw, by default in a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return plot_distribution(self.returns, lambda x: (self.cdf(x), *self.band(x)), self.confidence_level, ax)

    @property
    def _range(self) -> tuple[float, float]:
        return self.return_range or (-np.inf, np.inf)

    def _heading(self) -> str:
        limit = "" if self.time_limit is None else f", within the time limit of {self.time_limit:,} steps"
        band = f"{100 * self.confidence_level:g}% band"
        return f"Distribution of the return{limit}, from {self.episodes:,} episodes, {band}"

    def _table_columns(self, rows: Rows) -> dict[str, Column]:
        returns = self.returns[rows(len(self.returns))]
        return {"return": returns, "cdf": self.cdf(returns), **self.band(returns)._asdict()}

    def _notes(self) -> list[str]:
        return verdict_notes(self.assumptions, self.reasons)


def _points(x: ArrayLike) -> Floats:
    points = floats("x", x)
    if np.isnan(points).any():
        raise ValueError("x must be a return, not NaN")
    return points


def _probabilities(p: ArrayLike) -> Floats:
    probabilities = floats("p", p)
    if not ((probabilities >= 0) & (probabilities <= 1)).all():
        raise ValueError(f"p must be from 0 to 1, not {p!r}")
    return probabilities


def _like(values: Floats) -> Numbers:
    return values if np.ndim(values) else float(values)


def _tail_mean(returns: Floats, cumulative: Floats, alpha: float) -> float:
    alpha = number("alpha", alpha, 0, 1, ends="(]")
    masses = np.diff(cumulative.clip(max=alpha), prepend=0.0)
    with np.errstate(invalid="ignore"):
        return float(masses[masses != 0] @ returns[masses != 0] / alpha)
