"""What a log itself shows of its behaviour policy: actions that it never takes, probabilities that cannot be right,
and the largest ratio."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcrs import _native
from mcrs.arguments import Flags, Floats, Ints
from mcrs.errors import Labelling
from mcrs.labels import Labels, rearranged
from mcrs.sources.episodes import Episodes
from mcrs.sources.records import Propensities
from mcrs.table import GrowingTable, Table
from mcrs.verdict import ROUNDING
from mcrs.weighting import Weighted, by_row, require_probabilities

SURELY_SEEN = 12  # an action expected this many times is missing by a chance of 6e-6
CLEARLY_WANTED = 5  # steps
CONTRADICTION = 4.5  # standard errors
ROUNDED = 1e-3  # by which probabilities may be too small, having been written to few digits


class Gaps(NamedTuple):
    """From each row on, the probability that the target comes to take an action that the log cannot show."""

    unsupported: Floats | None
    unseen: Floats | None
    """As in `verdict.Basis`, or `None` where there are none."""
    example: str
    is_declared: bool
    """Whether by the behaviour policy that the user gave, so that even the least is no matter of rounding."""


class WholeLog:
    """What all the parts of a source show of each pair: an action that one part lacks, another may have."""

    def __init__(self, source: object) -> None:
        self._parts = source if isinstance(source, (list, tuple)) else None
        self.is_known = self._parts is not None or isinstance(source, Episodes)
        """An iterator cannot be read ahead."""

    def counts(self, part: Episodes) -> Floats | Ints:
        return part._pair_counts if self._parts is None else self._under(self._counts, part)

    def propensities(self, part: Episodes) -> Propensities:
        if self._parts is None:
            return part._propensities
        return Propensities(*np.moveaxis(self._under(self._propensities, part), -1, 0))

    @cached_property
    def _counts(self) -> Table:
        return self._gathered(np.add, lambda part: part._pair_counts.astype(float))

    @cached_property
    def _propensities(self) -> Table:
        return self._gathered(_merged, lambda part: np.stack(require_probabilities(part)._propensities, axis=-1))

    def _gathered(self, merge: Callable[[Floats, Floats], Floats], cells: Callable[[Episodes], Floats]) -> Table:
        total = GrowingTable(merge)
        for part in self._parts or ():
            total.add(cells(part._tabular()), [part.states, part.actions])
        assert total.table is not None
        return total.table

    @staticmethod
    def _under(table: Table, part: Episodes) -> Floats:
        return rearranged(table.values, table.labels, [part.states, part.actions], 0.0)


def find_gaps(found: Weighted, whole: WholeLog) -> Gaps | None:
    log, behavior = found.log, found.behavior
    if found.ratios.behavior is None:
        return None
    is_estimated = behavior is not None and behavior._origin.is_estimated
    masses, by_state = np.zeros((2, 0, 0)), np.zeros((2, len(log.states)))
    if found.target is not None:
        masses = found.target._probabilities * np.stack(_missing_pairs(found, whole))
        by_state = masses @ np.ones(len(log.actions))
        by_state[0] += found.undefined
        by_state[by_state <= ROUNDING] = 0

    # An action that was taken with probability 1 shows that no other could be. Pairs may have shown that already.
    certainty = np.zeros(by_state.shape, bool)
    if behavior is None:
        certainty[0] = log._has_certain_actions and (found.target is None or not log._propensities.depend_on_pair_alone)
    elif found.target is None:
        certainty[0] = whole.counts(log).sum(axis=1) >= 2 * SURELY_SEEN if is_estimated else True
        certainty[1] = ~certainty[0]

    onward: list[Floats | None] = [None, None]
    for kind in np.flatnonzero(by_state.any(axis=1) | certainty.any(axis=1)).tolist():
        sums = _native.onward_gaps(log._logged, found.ratios, by_state[kind], certainty[kind])
        onward[kind] = sums if sums.any() else None
    if onward[0] is None and onward[1] is None:
        return None
    kind = int(onward[0] is None)
    example = _example(found, by_state[kind], masses[kind], "the log" if kind else "the behaviour policy")
    return Gaps(onward[0], onward[1], example, behavior is not None and not is_estimated)


def _missing_pairs(found: Weighted, whole: WholeLog) -> tuple[Flags, Flags]:
    """The pairs that the behaviour policy never takes, and those that the log only happens to lack."""
    log, behavior = found.log, found.behavior
    assert found.target is not None
    if behavior is not None and not behavior._origin.is_estimated:
        never = (behavior._probabilities == 0) & log._live[:, None]
        return never, np.zeros_like(never)
    logged = whole.propensities(log) if behavior is None else None
    counts = whole.counts(log) if logged is None else logged.rows
    visits = counts.sum(axis=1, keepdims=True)
    is_wanted = visits * found.target._probabilities >= CLEARLY_WANTED
    is_expected = is_wanted & (visits >= SURELY_SEEN * max(int(np.count_nonzero(counts.any(axis=0))), 2))
    if logged is None:
        assert behavior is not None
        missing = (behavior._probabilities == 0) & (visits > 0)
        return missing & is_expected, missing & ~is_expected
    if logged.depend_on_pair_alone:
        left = 1 - logged.greatest.sum(axis=1, keepdims=True)
        # The missing actions share what is left; and among many pairs, one may be missing by chance.
        is_overdue = visits * left >= SURELY_SEEN * (counts == 0).sum(axis=1, keepdims=True) + math.log(counts.size)
        never = (left <= ROUNDING) | (is_wanted & is_overdue & whole.is_known)
    else:
        never = is_wanted & (visits >= SURELY_SEEN * logged.greatest_inverse.max()) & whole.is_known
    return (counts == 0) & never, (counts == 0) & ~never & is_expected & whole.is_known


def _example(found: Weighted, by_state: Floats, by_pair: Floats, lacking: str) -> str:
    log = found.log
    if not by_state.any():
        target, behavior = (by_row(column, log) for column in found.ratios[:2])
        where = log._where(int(np.argmax((behavior >= 1 - 1e-12) * (1 - target))))
        return f"at {where}, the logged action had probability 1, so the behaviour policy never takes the target's"
    state = int(np.argmax(by_state * log._pair_counts.sum(axis=1)))
    if found.undefined[state]:
        return f"the policy has no rule for {log._labelling.place(state)}"
    place = log._labelling.place(state, int(by_pair[state].argmax()))
    return f"in {place}, the target policy takes this action, but {lacking} never does"


class BehaviorRecord:
    """The probabilities of each pair under the behaviour policy and the target, over all the parts of a log."""

    def __init__(self) -> None:
        self._pairs = GrowingTable(_merged)
        self._knows_all = True
        """Whether all that a bound on the ratios needs has been there."""

    def read(self, found: Weighted) -> None:
        log, behavior, target = found.log, found.behavior, found.target
        self._knows_all &= target is not None and not (behavior and behavior._origin.is_estimated)
        if log.action is None or found.ratios.behavior is None:
            return
        logged = log._propensities if behavior is None else Propensities.of(log._pair_counts, behavior._probabilities)
        wanted = np.zeros(logged.rows.shape) if target is None else target._probabilities * log._live[:, None]
        wanted[found.deferred] = logged.greatest[found.deferred]
        self._pairs.add(np.moveaxis(np.stack([*logged, wanted]), 0, -1), [log.states, log.actions])

    def _totals(self) -> tuple[Propensities, Floats, list[Labels]] | None:
        if (table := self._pairs.table) is None:
            return None
        *logged, wanted = np.moveaxis(table.values, -1, 0)
        return Propensities(*logged), wanted, list(table.labels)

    def contradiction(self) -> str | None:
        """Over the rows that took an action, Σ 1/b is expected to be at most the rows that might have."""
        if (totals := self._totals()) is None:
            return None
        logged, _, (states, actions) = totals
        by_pair = np.stack([logged.rows, logged.inverses, logged.squared_inverses])
        for rows, sums, squares in (by_pair, by_pair.sum(axis=1, keepdims=True)):
            visits = rows.sum(axis=1, keepdims=True)
            with np.errstate(invalid="ignore"):
                wrong = sums - (1 + ROUNDED) * visits > CONTRADICTION * np.sqrt(np.abs(squares - sums))
            if wrong.any():
                state, action = np.argwhere(wrong)[0]
                place = (
                    Labelling(states, actions).place(state, action) if len(rows) > 1 else f"action {actions[action]!r}"
                )
                return (
                    f"the behaviour probabilities cannot be right: {place} was taken in "
                    f"{rows[state, action] / visits[state, 0]:.1%} of {visits[state, 0]:,.0f} steps, with a "
                    f"probability of about {rows[state, action] / sums[state, action]:.3g}"
                )
        # Where b leaves little for the other actions, they should have been seen with as little.
        least = np.divide(1, logged.greatest_inverse, out=np.full(logged.rows.shape, np.inf), where=logged.rows > 0)
        excess = least + least.min(axis=1, keepdims=True) > 1 + ROUNDED
        for state, action in np.argwhere(excess & (logged.inverses - logged.rows >= SURELY_SEEN))[:1]:
            return (
                f"the behaviour probabilities cannot be right: {Labelling(states, actions).place(state, action)} has "
                f"at least {least[state, action]:.3g}, yet no step in that state has under {least[state].min():.3g}"
            )
        return None

    def ratio_bound(self) -> float:
        """The largest ratio that any action can have, if the behaviour policy depends on the state alone. The actions
        that it is not known to take in a state then count as one, with the probability that is left over."""
        totals = self._totals() if self._knows_all else None
        if totals is None or not totals[0].depend_on_pair_alone:
            return math.inf
        is_live = totals[0].rows.any(axis=1)
        behavior, target = totals[0].greatest[is_live], totals[1][is_live]
        left, wanted = 1 - behavior.sum(axis=1), (target * (behavior == 0)).sum(axis=1)
        if (left < -ROUNDING).any() or (left[wanted > 0] < ROUNDING).any():
            return math.inf
        seen = (target / np.where(behavior > 0, behavior, np.inf)).max()
        return float(max(seen, (wanted / left.clip(ROUNDING)).max()))


def _merged(first: Floats, second: Floats) -> Floats:
    """The first three fields are sums, and the others maxima."""
    return np.concatenate([first[..., :3] + second[..., :3], np.maximum(first[..., 3:], second[..., 3:])], axis=-1)
