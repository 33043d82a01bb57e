"""The distribution of a policy's return."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mcrs.arguments import DEFAULT, Default
from mcrs.evaluation.judgement import Judgement
from mcrs.evaluation.value import judge, settle
from mcrs.keywords import Keywords
from mcrs.policy import PolicyLike
from mcrs.results.distribution import Distribution
from mcrs.table import Table
from mcrs.verdict import IN_RANGE, Basis

if TYPE_CHECKING:
    from concurrent.futures import Executor

MAX_KNOTS = 200


def return_distribution(
    source: Any,
    policy: PolicyLike | str | None = None,
    *,
    episodes: int | None = None,
    gamma: float = 1.0,
    start: Any = None,
    first_action: Any = None,
    exploring_starts: bool = False,
    time_limit: int | Default | None = DEFAULT,
    max_steps: int | Default | None = DEFAULT,
    reward: str | None = None,
    behavior: PolicyLike | None = None,
    tail: Any = None,
    confidence_level: float = 0.95,
    return_range: tuple[float, float] | None = None,
    max_ratio: float | None = None,
    rng: Any = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Distribution:
    """The CDF of an episode's return: at x, the `wis` value of [G ≤ x]. Its band holds at all x together.

    >>> from mcrs import Episodes
    >>> returns = return_distribution(Episodes.from_frame({"reward": [1, 2, 3, 6]}, episode=None))
    >>> returns.cdf(2), returns.quantile(0.75), returns.cvar(0.5)
    (0.5, 3.0, 1.5)
    """
    keywords = Keywords(**locals())
    settle(keywords, ["wis"], "likelihood")
    with keywords.run() as run:
        return judge(keywords, {None: policy}, ["wis"], run, lambda judgement: _distribution(judgement, keywords))


def _distribution(judgement: Judgement, keywords: Keywords) -> Distribution:
    if isinstance(keywords.tail, Table) and judgement.timing.is_finished_by_tail:
        raise ValueError(
            "tail gives the mean of what follows a cut, which says nothing of its distribution. Ask for the return "
            "within a time_limit that all episodes reach"
        )
    evidence = judgement.appraisals[None].evidence
    weights = evidence.weights
    returns, which = np.unique(evidence.returns, return_inverse=True)
    masses = np.bincount(which, weights.relative)
    returns, masses = (returns[masses > 0], masses[masses > 0]) if weights.total else (returns[:1], np.full(1, np.nan))
    cumulative = masses.cumsum() / masses.cumsum()[-1]

    # The likelihood interval at some knots, with Bonferroni's correction. A CDF cannot fall, which fills in the rest.
    # The first knot is just under the least return: it bounds the mass of returns worse than any seen.
    count = min(MAX_KNOTS, 2 * math.isqrt(int(weights.effective_sample_size)) + 2)
    spaced = np.searchsorted(cumulative, np.linspace(0, 1, count)).clip(max=len(returns) - 1)
    chosen = returns if len(returns) <= count else np.unique(returns[spaced])
    knots = np.unique(np.concatenate([chosen, np.nextafter(chosen if len(returns) <= count else chosen[:1], -np.inf)]))
    level = 1 - (1 - keywords.confidence_level) / len(knots)
    indicators = (
        replace(evidence, returns=(evidence.returns <= knot).astype(float), return_range=(0.0, 1.0)) for knot in knots
    )
    low, high = np.array([indicator.interval(level) for indicator in indicators]).clip(0, 1).T
    low, high = np.maximum.accumulate(low), np.minimum.accumulate(high[::-1])[::-1].copy()

    # The band rests on no range of returns. So the verdict is that of the CDF where it is least sure, at a half.
    size, half = weights.effective_sample_size, 0.5 if weights.total else math.nan
    basis = Basis(half, 0.5 / math.sqrt(size or 1), size - 1, size, room_below=0.5, room_above=0.5, is_bounded=True)
    basis = basis._replace(mean_weight=weights.mean[0], mean_weight_error=weights.mean[1])
    gaps = judgement.appraisals[None].scrutiny.gaps()
    found = judgement.verdict(None, basis._replace(**gaps))
    if gaps["unsupported"] and not found.reasons:
        found = found.adding(f"some of the target's episodes go where the log cannot follow: {gaps['gap']}")
    assumptions = tuple(it for it in judgement.assumptions(None) if it != IN_RANGE)
    details = judgement.episodes, keywords.confidence_level, keywords.return_range, judgement.timing.limit
    return Distribution(returns, cumulative, knots, low, high, *details, found.reasons, assumptions)
