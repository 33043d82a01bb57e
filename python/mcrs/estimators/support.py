"""What a log shows about a query, whatever the estimator: its gaps, its doubts and its assumptions."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Self

from mcrs.core.origin import origin_of
from mcrs.core.table import Table, merge_tables
from mcrs.estimators.sample import Part, Pass, Sample, once
from mcrs.logs.log import Propensities
from mcrs.models.support import contradiction, pair_probabilities, ratio_bound
from mcrs.results import verdict


class Support(Pass):
    episodes: int
    steps: int
    deferred_steps: int
    is_from_frame: bool
    has_cuts: bool
    probabilities: Table | None
    shows_ratio_bound: bool
    """Whether the target is a table, and the behaviour policy not estimated."""
    unsupported: float
    unseen: float
    """The episodes' worth of the two kinds of gap in `verdict.Basis`."""
    gap: str
    is_gap_declared: bool

    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        weighted, log, gaps = part.weighted, part.weighted.log, part.gaps
        onward = (None, None) if gaps is None else (gaps.unsupported, gaps.unseen)
        unsupported, unseen = (0.0 if it is None else float(it[log.offsets[:-1]].sum()) for it in onward)
        return cls(
            len(log),
            log.n_steps,
            int(log.pair_counts[weighted.deferred].sum()) if weighted.deferred.any() else 0,
            not log.is_ordered,
            sample.estimand.tail is not None and bool(log.truncated.any()),
            pair_probabilities(weighted),
            weighted.target is not None and not origin_of(weighted.behavior).is_estimated,
            unsupported,
            unseen,
            "" if gaps is None else gaps.example,
            gaps is not None and (gaps.is_declared or bool(weighted.undefined.any())),
        )

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        if len(states) == 1:
            return states[0]
        tables = [it.probabilities for it in states if it.probabilities is not None]
        gapped = [it for it in states if it.gap] or states
        return cls(
            sum(it.episodes for it in states),
            sum(it.steps for it in states),
            sum(it.deferred_steps for it in states),
            any(it.is_from_frame for it in states),
            any(it.has_cuts for it in states),
            merge_tables(tables, Propensities.added) if tables else None,
            all(it.shows_ratio_bound for it in states),
            functools.reduce(operator.add, (it.unsupported for it in states)),
            functools.reduce(operator.add, (it.unseen for it in states)),
            max(gapped, key=lambda it: it.unsupported > 0).gap,
            gapped[-1].is_gap_declared,
        )

    @property
    def has_gaps(self) -> bool:
        """Less than one episode's worth is no more than any sample leaves out."""
        return self.is_gap_declared or self.unsupported + self.unseen >= 1

    @property
    def unsupported_share(self) -> float:
        return min(self.unsupported / self.episodes, 1) if self.is_gap_declared or self.unsupported >= 1 else 0.0

    def with_gaps(self, basis: verdict.Basis) -> verdict.Basis:
        unseen = min(self.unseen / self.episodes, 1)
        return basis._replace(unsupported=self.unsupported_share, unseen=unseen, gap=self.gap)


@once
def largest_ratio(sample: Sample) -> float:
    """That any action can have, logged or not."""
    support = sample[Support]
    if sample.query.policy is None:
        return 1.0
    if support.unsupported_share:
        return math.inf
    if sample.query.max_ratio is None and support.shows_ratio_bound and support.probabilities is not None:
        return ratio_bound(support.probabilities)
    return sample.query.max_ratio or math.inf


@once
def doubts(sample: Sample, uses_tail: bool) -> list[str]:
    """Reasons that undermine the interval."""
    support, found = sample[Support], []
    if support.deferred_steps == support.steps:
        raise ValueError("the policy was learned from a log that has none of this log's states")
    if support.probabilities and not sample.is_simulated and (wrong := contradiction(support.probabilities)):
        found.append(wrong)
    if uses_tail and sample.has_taught(sample.estimand.tail):
        found.append("tail was fitted to these same episodes, and the error bars leave out its own error")
    return found


def value_model_reasons(sample: Sample) -> list[str]:
    if sample.has_taught(sample.query.q):
        return ["q was fitted to these same episodes, which hides part of the error: leave it out, to cross-fit one"]
    return []


def assumptions(sample: Sample) -> tuple[str, ...]:
    support, query, found = sample[Support], sample.query, []
    if not sample.is_simulated:
        found.append(verdict.INDEPENDENT)
    if support.is_from_frame:
        found.append(verdict.ENDED)
    if sample.estimand.return_range is None and not (sample.known and sample.known.is_complete):
        found.append(verdict.IN_RANGE)
    if origin_of(query.behavior).is_estimated:
        found.append(verdict.ESTIMATED_BEHAVIOR)
    elif query.policy is not None and (support.is_from_frame or query.behavior is not None):
        found.append(verdict.TRUE_PROBABILITIES)
    if sample.estimand.tail is not None:
        found.append(verdict.TRUE_TAIL)
    if support.deferred_steps:
        found.append(
            "that the policy acts like the log's own in the states that it never saw, which is "
            f"{100 * support.deferred_steps / support.steps:.2g}% of the steps"
        )
    return tuple(found)
