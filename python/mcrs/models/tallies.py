"""What a log shows of a tabular model: how often each move was made, in each fold of its episodes."""

from collections.abc import Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from mcrs import _native
from mcrs.core.record import Record
from mcrs.core.types import Array, Codes, Floats, Ints
from mcrs.engine.records import FoldedSpec, Outcomes
from mcrs.logs.log import Log

ONWARD, ENDED, CUT, UNKNOWN = range(1 + _native.STOPS)
"""A move goes on to a known state; or ends; or goes on to an unknown state; or may have done any of those."""


class Links(NamedTuple):
    """The distinct steps from state to state, as the rows of a sparse matrix."""

    offsets: Codes
    origins: Ints
    ends: Codes
    of_moves: Ints
    """Each move's link, or their number if it has none."""


class Moves(Record):
    """The distinct pairs with an outcome, in order."""

    keys: Ints
    shape: tuple[int, int]

    @cached_property
    def pairs(self) -> Ints:
        return self.keys // (self.shape[0] + _native.STOPS)

    @cached_property
    def states(self) -> Ints:
        return self.pairs // self.shape[1]

    @cached_property
    def outcomes(self) -> Ints:
        """The next state, for an `ONWARD` move."""
        return self.keys - self.pairs * (self.shape[0] + _native.STOPS)

    @cached_property
    def kinds(self) -> Ints:
        return (self.outcomes - (self.shape[0] - 1)).clip(ONWARD)

    @cached_property
    def links(self) -> Links:
        n_states = self.shape[0]
        keys = np.where(self.kinds == ONWARD, self.states * n_states + self.outcomes, n_states**2)
        distinct, places = _native.ranked(keys)
        origins, ends = np.divmod(distinct[distinct < n_states**2], n_states)
        offsets = np.searchsorted(origins, np.arange(n_states + 1))
        return Links(offsets.astype(np.int32), origins, ends.astype(np.int32), places.astype(np.int64))

    def by_pair(self, numbers: Floats) -> Floats:
        return np.asarray(np.bincount(self.pairs, numbers, self.shape[0] * self.shape[1]), float).reshape(self.shape)


class MovesOfRows(NamedTuple):
    moves: Moves
    places: Array
    staying: Floats | None = None
    """By which the rows count, where their censoring or their actions depend on more than the states."""

    @staticmethod
    def of(log: Log, time_limit: int | None = None) -> MovesOfRows:
        """If the log hides where some episodes were at the limit, the endings there are no fair sample either."""
        is_blind = False
        if time_limit is not None:
            last_states = log.last_state[log.truncated & (log.lengths == time_limit)]
            is_blind = len(last_states) == 0 or bool((last_states < 0).any())
        distinct, places = log.moves(time_limit if is_blind else None)
        return MovesOfRows(Moves(distinct, (len(log.states), len(log.actions))), places)

    def spec(self, log: Log, among: Moves, folds: Array | None = None) -> FoldedSpec:
        """`among` has these moves, and may have others."""
        places = self.places
        if len(among.keys) > len(self.moves.keys):
            places = np.searchsorted(among.keys, self.moves.keys).astype(np.uint32)[places]
        own_folds = np.zeros(len(log), np.uint8) if folds is None else folds.astype(np.uint8)
        return FoldedSpec(log.spec, places, len(among.keys), own_folds, self.staying)


class Tallies(Record):
    """They add up over the parts of a log. Episodes count by their sampling weights.

    The arrays have a first axis of folds, unless these are `pooled`.
    """

    moves: Moves
    counts: Floats
    rewards: Floats
    """By move."""
    starts: Floats
    episodes: int

    @staticmethod
    def count(log: Log, rows: MovesOfRows | None = None, folds: Array | None = None, n_folds: int = 1) -> Tallies:
        rows = rows or MovesOfRows.of(log)
        spec, n_states = rows.spec(log, rows.moves, folds), len(log.states)
        counts, rewards = (it.reshape(n_folds, -1) for it in _native.tally(spec, n_folds))
        firsts = spec.folds * np.int64(n_states) + log.spec.state[log.offsets[:-1]]
        starts = np.bincount(firsts, log.weight, n_folds * n_states).reshape(n_folds, -1)
        return Tallies(rows.moves, counts, rewards, starts.astype(float), len(log))

    @staticmethod
    def merge(tallies: Sequence[Tallies]) -> Tallies:
        if len(tallies) == 1:
            return tallies[0]
        keys, places = _native.ranked(np.concatenate([it.moves.keys for it in tallies]))
        counts, rewards = (
            np.array([np.bincount(places, fold) for fold in np.concatenate(each, axis=1)], float)
            for each in ([it.counts for it in tallies], [it.rewards for it in tallies])
        )
        starts, episodes = np.sum([it.starts for it in tallies], axis=0), sum(it.episodes for it in tallies)
        return Tallies(Moves(keys, tallies[0].moves.shape), counts, rewards, starts, episodes)

    @property
    def mean_weight(self) -> float:
        """Of an episode. Leaving out a fold spoils it, as `episodes` counts them all."""
        return float(self.starts.sum()) / self.episodes

    def pooled(self, without: int | None = None) -> Tallies:
        """Over all the folds, or all but one."""
        kept = [fold for fold in range(len(self.counts)) if fold != without]
        counts, rewards, starts = (
            reduce(np.add, (sums[fold] for fold in kept)) for sums in (self.counts, self.rewards, self.starts)
        )
        return Tallies(self.moves, counts, rewards, starts, self.episodes)

    def as_model(self) -> _native.Model:
        """For its graph alone. A pair that was never seen through, and a state that was never left, count as
        endings."""
        moves, counts = self.moves, self.pooled().counts
        is_onward, n_actions = moves.kinds == ONWARD, moves.shape[1]
        known = moves.by_pair(counts * (moves.kinds <= ENDED)).ravel()
        endings = np.where(known > 0, moves.by_pair(counts * (moves.kinds == ENDED)).ravel(), 1.0)
        pair = np.concatenate([moves.pairs[is_onward], np.arange(len(known))])
        next_state = np.concatenate([moves.outcomes[is_onward], np.zeros(len(known), np.int64)])
        probability = np.concatenate([counts[is_onward], endings]) / np.where(known > 0, known, 1)[pair]
        ends = np.arange(len(pair)) >= np.count_nonzero(is_onward)
        outcomes = Outcomes(pair // n_actions, pair % n_actions, next_state, probability, np.zeros(len(pair)), ends)
        return _native.Model(outcomes._asdict(), *moves.shape, None)
