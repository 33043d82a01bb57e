"""How far hidden confounding could lower a policy's value, in the marginal sensitivity model (Tan, 2006).

At strength Λ, what follows a pair is worth at least the mean of y − (1 − b)(1 − 1/Λ) L(y − ξ), where L(d) is d above 0
and −Λ d below. That holds for any ξ, and is sharp at the quantile 1 / (1 + Λ) of y (Dorn, Guo and Kallus, 2021). Each
episode gets its ξ from other folds, so a pair with few steps cannot understate its own tail.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcrs import _native
from mcrs.core.record import Record
from mcrs.core.types import Array, Floats, Ints
from mcrs.logs.log import Log
from mcrs.models.tabular import Averaging, share
from mcrs.models.tallies import CUT, ENDED, ONWARD, MovesOfRows

FOLDS_OF_ONE_STEP, FOLDS = 5, 2
ROWS_IN_A_BIN, MOST_BINS, FEW_OUTCOMES = 200, 50, 10
RESORTING = 0.3  # the share by which the steps to go grow before outcomes are sorted again
SETTLED, NEGLIGIBLE_MASS = 1e-4, 1e-6


def loss(deviations: Floats, strength: float) -> Floats:
    return (1 - 1 / strength) * np.maximum(deviations, -strength * deviations)


def _order_within(groups: Ints, numbers: Floats) -> Ints:
    """By group, then number, then row. Keys that never tie need no stable sort, which makes `lexsort` slow."""
    order = rows = np.arange(len(groups))
    for keys in (np.unique(numbers, return_inverse=True)[1], groups):
        order = order[np.sort(keys[order] * len(rows) + rows) % len(rows)]
    return order


class Ranking(NamedTuple):
    """Weighted outcomes, in order of their cells and then of themselves."""

    outcomes: Floats
    passed: Floats
    """The weight up to and including each."""
    totals: Floats
    """Of each cell."""

    @staticmethod
    def of(cells: Array, n_cells: int, outcomes: Floats, weights: Floats) -> Ranking:
        return Ranking(outcomes, weights.cumsum(), np.asarray(np.bincount(cells, weights, n_cells), float))

    def limits(self, level: float) -> Floats:
        """The weight passed where each cell has had this share of its own."""
        return np.asarray(self.totals.cumsum() - (1 - level) * self.totals)

    def quantiles(self, level: float) -> Floats:
        """NaN for a cell with no weight."""
        places = np.searchsorted(self.passed, self.limits(level)).clip(max=len(self.passed) - 1)
        return np.where(self.totals > 0, self.outcomes[places], np.nan)


class OneStep(Record):
    """Rows are alike if they have one pair, and a like `score`: their value under a model, or their probability."""

    log: Log
    behavior: Floats
    q: Floats | None
    is_known: Array
    """Whether each row's reward is."""
    units: Ints

    @cached_property
    def _cells(self) -> Ints:
        pairs = _native.ranked(self.log.spec.state * np.int64(len(self.log.actions)) + self.log.spec.action)[1].astype(
            int
        )
        scores = self.behavior if self.q is None else self.q
        order, counts = _order_within(pairs, scores), np.bincount(pairs)
        ranks, bins = np.empty(len(pairs), int), (counts // ROWS_IN_A_BIN).clip(1, MOST_BINS)
        ranks[order] = np.arange(len(pairs)) - (counts.cumsum() - counts)[pairs[order]]
        return np.asarray((bins.cumsum() - bins)[pairs] + ranks * bins[pairs] // counts[pairs])

    @cached_property
    def _outcomes(self) -> Floats:
        """The quantiles of continuous rewards move with q."""
        is_shifted = self.q is not None and len(np.unique(self.log.reward)) > FEW_OUTCOMES
        return self.log.reward - self.q if self.q is not None and is_shifted else self.log.reward

    @cached_property
    def _rankings(self) -> list[tuple[Ranking, float]]:
        """For each fold: those of the others, and their mean."""
        order = _order_within(self._cells, self._outcomes)
        cells, outcomes, folds = self._cells[order], self._outcomes[order], self.units[order] % FOLDS_OF_ONE_STEP
        weights = (self.is_known * (1.0 if self.log.weight is None else self.log.weight))[order]
        others = (weights * (folds != fold) for fold in range(FOLDS_OF_ONE_STEP))
        return [
            (Ranking.of(cells, cells[-1] + 1, outcomes, it), float(share(it @ outcomes, it.sum()))) for it in others
        ]

    @cached_property
    def _places(self) -> Ints:
        return self._cells * FOLDS_OF_ONE_STEP + self.units % FOLDS_OF_ONE_STEP

    def losses(self, strength: float, sign: int) -> Floats:
        """For each episode. The upper bound is the lower one of the rewards times a `sign` of −1."""
        level = (1 if sign > 0 else strength) / (1 + strength)
        guesses = np.column_stack([np.nan_to_num(it.quantiles(level), nan=mean) for it, mean in self._rankings])
        return (1 - self.behavior) * loss(sign * (self._outcomes - guesses.ravel()[self._places]), strength)


class Outcomes(Record):
    """A log's distinct pairs with a reward and a next state, in order of their pairs."""

    shape: tuple[int, int]
    pairs: Ints
    rewards: Floats
    ends: Ints
    """The next state, or their number after an ending."""
    of_rows: Array
    row_weights: Floats
    """A step that went to an unknown state has none, and those of its pair that went on stand for it."""

    @staticmethod
    def of(log: Log, rows: MovesOfRows) -> Outcomes:
        moves, (rewards, codes) = rows.moves, np.unique(log.reward, return_inverse=True)
        keys, of_rows = _native.ranked(rows.places.astype(np.int64) * len(rewards) + codes)
        of_moves, codes = np.divmod(keys, len(rewards))
        weights = np.ones(log.n_steps) if log.weight is None else (log.weight / log.weight.mean()).repeat(log.lengths)
        weights = weights if rows.staying is None else weights * rows.staying
        counts = np.bincount(rows.places, weights, len(moves.keys))
        onward, ended, cut = (
            moves.by_pair(counts * (moves.kinds == it)).ravel()[moves.pairs] for it in (ONWARD, ENDED, CUT)
        )
        # A pair that only ever came at the time limit is an ending.
        factors = np.where(
            moves.kinds == ONWARD, 1 + share(cut, onward), (moves.kinds == ENDED) | (onward + ended == 0)
        )
        ends = np.where(moves.kinds == ONWARD, moves.outcomes, moves.shape[0])
        return Outcomes(
            moves.shape, moves.pairs[of_moves], rewards[codes], ends[of_moves], of_rows, weights * factors[rows.places]
        )

    @cached_property
    def states(self) -> Ints:
        return self.pairs // self.shape[1]

    def by_pair(self, numbers: Floats) -> Floats:
        return np.asarray(np.bincount(self.pairs, numbers, math.prod(self.shape)), float).reshape(self.shape)


class Backup(NamedTuple):
    """The worst that confounding can do, given some values of the next states."""

    flows: Floats
    """The target's probability of each outcome, in its state."""
    errors: Floats
    losses: Floats
    """Of each outcome: y − q, and what that falls by for each unit of 1 − b."""


class WorstModel(Record):
    """The model of some of the folds, in which each pair's outcomes are tilted against the target at every step."""

    outcomes: Outcomes
    counts: Floats
    starts: Floats
    free: Floats
    """Of each pair: 1 − b, the share of its outcomes that confounding can tilt."""
    target: Floats
    gamma: float
    strength: float
    sign: int

    @cached_property
    def _averaging(self) -> Averaging:
        return Averaging.of(self.outcomes.by_pair(self.counts), 1.0)

    @cached_property
    def visits(self) -> Floats:
        return np.asarray(self._averaging.counts.sum(axis=1))

    def _backup(self, values: Floats) -> Backup:
        own, strength = self.outcomes, self.strength
        returns, counts = self.sign * own.rewards + self.gamma * np.append(values, 0)[own.ends], self.counts
        quantiles = np.zeros(self.target.size)
        if strength > 1:
            order = np.argsort(own.pairs + (returns - returns.min()) / (2 * np.ptp(returns) or 1), kind="stable")
            ranking = Ranking.of(own.pairs, self.target.size, returns[order], ranked := counts[order])
            quantiles, limits = ranking.quantiles(level := 1 / (1 + strength)), ranking.limits(level)
            shares = np.empty(len(order))  # of each outcome's weight, that lies under its pair's quantile
            shares[order] = share(limits[own.pairs] - ranking.passed + ranked, ranked).clip(0, 1)
            counts = counts * (
                1 + self.free.ravel()[own.pairs] * (1 / strength - 1 + (strength - 1 / strength) * shares)
            )
        q = self._averaging.means(own.by_pair(counts * returns)).ravel()
        losses = loss(returns - np.where(np.isnan(quantiles), q, quantiles)[own.pairs], strength)
        return Backup(
            counts * self._averaging.step_weights(self.target).ravel()[own.pairs], returns - q[own.pairs], losses
        )

    def solved(self, most_steps: int) -> tuple[Floats, Floats, Floats]:
        """The values at the first step; and for each outcome, its `errors` and `losses` times the target's visits to
        its state."""
        from scipy import sparse

        own, n_states = self.outcomes, len(self.starts)
        offsets = np.searchsorted(own.states, np.arange(n_states + 1))

        def chain_of(backup: Backup) -> sparse.csr_array:
            return sparse.csr_array((self.gamma * backup.flows, own.ends, offsets), shape=(n_states, n_states + 1))

        values, stretches, steps = np.zeros(n_states), [], 0
        while steps < most_steps:
            length = min(max(int(RESORTING * steps), 1), most_steps - steps)
            stretches.append((before := values, length))
            chain = chain_of(backup := self._backup(values))
            rewards = self.sign * np.bincount(own.states, backup.flows * own.rewards, n_states)
            for _ in range(length):
                values = rewards + chain @ np.append(values, 0)
                values[self.visits == 0] = share(values @ self.visits, self.visits.sum())
            steps += length
            if np.abs(values - before).max() <= SETTLED * np.ptp(np.append(values, 0)):
                break

        mass, errors, losses = share(self.starts, self.starts.sum()), np.zeros(len(own.pairs)), np.zeros(len(own.pairs))
        for later, length in reversed(stretches):
            visits, onward = np.zeros(n_states), chain_of(backup := self._backup(later)).T
            for _ in range(length):
                visits, mass = visits + mass, (onward @ mass)[:-1]
            errors += visits[own.states] * backup.errors
            losses += visits[own.states] * backup.losses
            if mass.sum() < NEGLIGIBLE_MASS:
                break
        return values, errors, losses


class Sequences(Record):
    """Double reinforcement learning of the worst model."""

    log: Log
    outcomes: Outcomes
    behavior: Floats
    ratios: Floats
    target: Floats
    gamma: float
    most_steps: int
    units: Ints

    def losses(self, strength: float, sign: int) -> Floats:
        """For each episode. The upper bound is the lower one of the rewards times a `sign` of −1."""
        return sign * self._unconfounded - self._terms(strength, sign)

    @cached_property
    def _unconfounded(self) -> Floats:
        return self._terms(1.0, 1)

    def _terms(self, strength: float, sign: int) -> Floats:
        log, own, folds = self.log, self.outcomes, self.units % FOLDS
        firsts, terms = log.spec.state[log.offsets[:-1]], np.zeros(len(log))
        episode_weights = np.ones(len(log)) if log.weight is None else log.weight / log.weight.mean()
        free = 1 - share(*(own.by_pair(np.bincount(own.of_rows, it).astype(float)) for it in (self.behavior, None)))
        for fold in range(FOLDS):
            is_other = folds != fold
            counts = np.bincount(own.of_rows, own.row_weights * is_other.repeat(log.lengths)).astype(float)
            starts = np.bincount(firsts, episode_weights * is_other, own.shape[0]).astype(float)
            model = WorstModel(own, counts, starts, free, self.target, self.gamma, strength, sign)
            values, errors, losses = model.solved(self.most_steps)
            weights = share(starts.sum(), model.visits)[log.spec.state] * own.row_weights * self.ratios
            corrections = weights * (errors[own.of_rows] - (1 - self.behavior) * losses[own.of_rows])
            sums = np.add.reduceat(corrections, log.offsets[:-1]) / episode_weights
            terms = np.where(is_other, terms, values[firsts] + sums)
        return terms
