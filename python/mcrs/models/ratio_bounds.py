"""The largest ratio that any action can have, logged or not, as far as a log shows it."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from mcrs import _native
from mcrs.core.record import Record
from mcrs.core.table import Table, merge_tables
from mcrs.core.types import Floats
from mcrs.logs.propensities import Propensities, few
from mcrs.logs.row_policies import Distributions, sums_before
from mcrs.models.ratios import WeightedLog, by_row
from mcrs.models.support import ROUNDED, SURELY_SEEN
from mcrs.results.verdict import ROUNDING

HEAVIEST = 1e100


class RatioBound(NamedTuple):
    ratio: float = math.inf
    is_loose: bool = False
    """Whether it allows for the target preferring the rarest action, though the log offers that action everywhere."""


class HeavyWeights(NamedTuple):
    """Where both policies are known in each row: the heaviest weights that its actions could have given, logged or not.

    The very heaviest may have had next to no chance. One more episode can only weigh, on average, what those do whose
    chances add up to 1.
    """

    ratio: float
    """The largest of any step."""
    weights: Floats
    chances: Floats

    @staticmethod
    def of(weighted: WeightedLog) -> HeavyWeights | None:
        log, behavior = weighted.log, weighted.behavior_rows
        if behavior is None and weighted.behavior is not None and weighted.target_rows is not None:
            behavior = Distributions.of_table(weighted.behavior, log)
        if behavior is None:
            return None
        if (target := weighted.target_distributions()) is None:  # any other action may have all that is left
            (rows, actions, chances), logged = behavior.entries, by_row(weighted.ratios.target, log)
            wanted = np.where(actions == log.spec.action[rows], logged[rows], 1 - logged[rows])
        else:
            rows, actions, wanted = target.entries
            chances = behavior.at(rows, actions)
        ratios = np.divide(wanted, chances, out=np.zeros(len(rows)), where=chances >= _native.MIN_PROBABILITY)
        ratios = ratios.clip(max=HEAVIEST)
        before = np.exp(
            sums_before(np.log(weighted.step_ratios(clip=np.inf).clip(1e-300)), log).clip(max=np.log(HEAVIEST))
        )
        weights = ratios * (before if log.weight is None else before * log.step_weights)[rows]
        return HeavyWeights(float(ratios.max(initial=0)), weights, chances * (weights > 0)).trimmed()

    def merge(self, other: HeavyWeights) -> HeavyWeights:
        weights, chances = np.append(self.weights, other.weights), np.append(self.chances, other.chances)
        return HeavyWeights(max(self.ratio, other.ratio), weights, chances).trimmed()

    def trimmed(self) -> HeavyWeights:
        order = np.argsort(-self.weights)
        kept = order[: np.searchsorted(self.chances[order].cumsum(), 1) + 1]
        return HeavyWeights(self.ratio, self.weights[kept], self.chances[kept])

    @property
    def mean(self) -> float:
        shares = np.diff(self.chances.cumsum().clip(max=1), prepend=0)
        return float(self.weights @ shares / (shares.sum() or 1))


class Probabilities(Record):
    """What the rows show of the behaviour policy's and the target's probabilities."""

    pairs: Table | None
    """Along a last axis: the `Propensities`; and if those depend on the pair alone, the target's greatest
    probability, and 1 over its least."""
    is_column: bool
    """Whether the target is."""
    is_estimated: bool
    """Whether the behaviour policy is."""
    of_two_actions: float
    """The largest ratio, if the action that was not taken has all the probability that is left."""
    distinct: Counter[float] | None
    """How often each behaviour probability comes, if there are only a few."""
    heavy: HeavyWeights | None

    @staticmethod
    def of(weighted: WeightedLog, is_whole_log: bool) -> Probabilities | None:
        if weighted.ratios.behavior is None:
            return None
        log, behavior, pairs, is_tabular = weighted.log, weighted.behavior, None, False
        if log.action is not None:
            logged = log.propensities if behavior is None else Propensities.of(log.pair_counts, behavior.probabilities)
            is_tabular = logged.depend_on_pair_alone
            of_target = _of_target(weighted, logged) if is_tabular else np.ones((2, *logged.rows.shape))
            pairs = Table(np.array([*logged, *of_target]).transpose(1, 2, 0), [log.states, log.actions])
        is_estimated = behavior is not None and behavior.origin.is_estimated
        own = Probabilities(pairs, weighted.target is None, is_estimated, math.inf, None, HeavyWeights.of(weighted))
        if own.heavy is not None or behavior is not None or (is_tabular and is_whole_log):
            return own
        if log.action is not None and np.count_nonzero(log.offered) <= 2:
            plain = weighted.ratios._replace(clip=math.inf, staying=None)
            own = own._replace(of_two_actions=_native.largest_of_two_actions(log.spec, plain, ROUNDING))
        return own._replace(distinct=_distinct(logged) if is_tabular else log.distinct_probabilities)

    @staticmethod
    def merge(parts: Sequence[Probabilities]) -> Probabilities:
        tables = [it.pairs for it in parts if it.pairs is not None]
        counters = [it.distinct for it in parts if it.distinct is not None]
        distinct = sum(counters, Counter[float]())
        heavy = [it.heavy for it in parts if it.heavy is not None]
        return parts[0]._replace(
            heavy=reduce(HeavyWeights.merge, heavy) if len(heavy) == len(parts) else None,
            pairs=merge_tables(tables, Propensities.added) if len(tables) == len(parts) else None,
            of_two_actions=max(it.of_two_actions for it in parts),
            distinct=few(distinct) if len(counters) == len(parts) else None,
        )

    @cached_property
    def logged(self) -> Propensities | None:
        return None if self.pairs is None else Propensities(*self.pairs.values.transpose(2, 0, 1)[:-2])

    @cached_property
    def lacks_pairs(self) -> bool:
        """Whether some state that the log has lacks an action that it has."""
        if self.logged is None:
            return False
        is_seen = self.logged.rows > 0
        return bool(np.count_nonzero(is_seen) < is_seen.any(axis=1).sum() * is_seen.any(axis=0).sum())

    @cached_property
    def bound(self) -> RatioBound:
        if self.heavy is not None:
            return RatioBound(self.heavy.ratio)
        by_pair = RatioBound(float(self.by_state.max()), self.is_column)
        if self.logged is not None and self.logged.depend_on_pair_alone:
            return by_pair
        n_actions = 0 if self.logged is None else np.count_nonzero(self.logged.rows.any(axis=0))
        of_two_actions = RatioBound(self.of_two_actions if n_actions == 2 else math.inf)
        return min(by_pair, of_two_actions, RatioBound(_of_rarest(self.distinct), True))

    @cached_property
    def by_state(self) -> Floats:
        """It is finite if the behaviour policy depends on the state alone. The actions that it is not known to take
        in a state then count as one, with the probability that is left over. An estimated policy leaves none, so
        those actions are gaps, which are counted elsewhere."""
        if self.pairs is None or self.logged is None or not self.logged.depend_on_pair_alone:
            return np.full(1, np.inf)
        behavior, (most, inverse_least) = self.logged.greatest, self.pairs.values.transpose(2, 0, 1)[-2:]
        left, slack = 1 - behavior.sum(axis=1), ROUNDED * np.count_nonzero(behavior, axis=1)
        target, wanted = most, (most * (behavior == 0)).sum(axis=1)
        if self.is_column:
            # An action can have whatever the others leave. And what none of them ever has is some other's.
            least = 1 / np.where(inverse_least > 0, inverse_least, np.inf)
            spare = (1 - least.sum(axis=1)).clip(0)
            target = np.maximum(most, least + spare[:, None])
            is_shown = ((self.logged.rows >= SURELY_SEEN) | (behavior == 0)).all(axis=1)
            wanted = np.where(left > slack, spare, is_shown * (1 - most.sum(axis=1) - slack).clip(0))
        bounds = _native.pair_ratios(target.ravel(), behavior.ravel(), math.inf).reshape(behavior.shape).max(axis=1)
        if not self.is_estimated:
            bounds = np.maximum(bounds, wanted / left.clip(ROUNDING))
            bounds[(left < -slack) | ((wanted > 0) & (left < ROUNDING))] = np.inf
        return np.where(self.logged.rows.any(axis=1), bounds, 0.0)


def _of_target(weighted: WeightedLog, logged: Propensities) -> tuple[Floats, Floats]:
    if weighted.target_rows is not None:
        seen = weighted.log.summarised(by_row(weighted.ratios.target, weighted.log))
        return seen.greatest, seen.greatest_inverse
    if weighted.target is None:
        log, name = weighted.log, str(weighted.column)
        seen = log.probability_columns[name] = log.probability_columns[name] or log.summarised(
            log.column("policy", name)
        )
        return seen.greatest, seen.greatest_inverse
    table = weighted.target.probabilities * weighted.log.live[:, None]
    table[weighted.deferred] = logged.greatest[weighted.deferred]
    return table, table


def _distinct(logged: Propensities) -> Counter[float] | None:
    """Of a part whose probabilities depend on the pair alone."""
    is_seen = logged.rows > 0
    values, places = np.unique(logged.greatest[is_seen], return_inverse=True)
    return few(
        Counter(dict(zip(values.tolist(), np.bincount(places, logged.rows[is_seen]).astype(int).tolist(), strict=True)))
    )


def _of_rarest(counts: Counter[float] | None) -> float:
    """Under uniform or ε-greedy logging, what each probability leaves is a whole number of the least. A rarer action
    then has no room, short of one so common that it would have been seen."""
    if not counts or counts[least := min(counts)] < SURELY_SEEN:
        return math.inf
    multiples = [(1 - it) / least for it in counts if least < it < 1] or [1 / least]
    return 1 / least if all(abs(it - round(it)) <= ROUNDED * it for it in multiples) else math.inf
