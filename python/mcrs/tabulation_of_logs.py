"""Value tables from a log, and what the log shows about whether they can be trusted."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from mcrs import _native
from mcrs.keywords import Keywords
from mcrs.labels import Labels, places, union
from mcrs.matching import read_policy
from mcrs.origin import GIVEN, origin_of
from mcrs.policy import Policy
from mcrs.results.values import LostWeight, Values, pooled
from mcrs.running import Run, new_counts
from mcrs.scrutiny import Scrutiny
from mcrs.sources.episodes import Episodes
from mcrs.sources.rows import with_row_policy
from mcrs.sources.stream import Stream
from mcrs.support import Gaps
from mcrs.table import Table
from mcrs.tabulation import as_values, identity_of, pose
from mcrs.verdict import TAIL_ADVICE
from mcrs.weighting import (
    Weighted,
    Weighting,
    check_log_support,
    finishing_values,
    given_value_model,
    weighted,
    without_deferred,
)


def tabulate_logs(keywords: Keywords, cells: str, run: Run) -> Values:
    source, policy = keywords.source, keywords.policy
    if isinstance(source, Episodes):
        source, policy = with_row_policy(source, policy)
    policy = policy if policy is None or isinstance(policy, str) else read_policy(policy)
    behavior = None if keywords.behavior is None else read_policy(keywords.behavior, "behavior")
    keywords = replace(keywords, source=source, policy=policy, behavior=behavior)
    stream, scrutiny = Stream(source, trace=True), Scrutiny(policy, keywords)
    stream.check_held_out(origin_of(policy))
    values = pooled(_tabulate(log, keywords, cells, run, scrutiny) for log in stream)
    if not isinstance(source, Episodes):
        stream.check_held_out(origin_of(policy))
    inputs = GIVEN | origin_of(policy) | origin_of(keywords.q) | origin_of(keywords.tail)
    values = replace(
        values,
        assumptions=scrutiny.assumptions(),
        _doubts=(
            *scrutiny.doubts(stream, scrutiny.has_cuts or keywords.lookahead is not None),
            *scrutiny.value_model_reasons(stream),
        ),
        _lost=values._lost if scrutiny.has_gaps else None,
        _logs=tuple(stream.provenance),
        _inputs=inputs,
    )
    if isinstance(policy, (Policy, Table)):
        values = values._under(*_with_labels_of(policy, values))
    if isinstance(policy, Policy) and not policy._has_bare_actions and policy._uniform_share is None:
        values = replace(values, _target=_target_table(policy))
    return values


def _with_labels_of(policy: Policy | Table, values: Values) -> tuple[Labels, Labels]:
    """A table has an entry for each of the policy's too. So beside a bare array, it is indexed as that is."""
    table, labels = Table.read("policy", policy), [values.states, values.actions]
    if table.labels:
        return union(values.states, table.labels[0]), values.actions
    for axis, size in enumerate(table.values.shape):
        is_within = (places(labels[axis], range(size)) >= 0).all()
        labels[axis] = range(size) if is_within else labels[axis]
    return labels[0], labels[1]


def _tabulate(log: Episodes, keywords: Keywords, cells: str, run: Run, scrutiny: Scrutiny) -> Values:
    if keywords.tail is None and (cut := np.count_nonzero(log.truncated)):
        raise ValueError(
            f"{cut:,} of the log's {len(log):,} episodes were cut short (the first is episode "
            f"{log[int(log.truncated.argmax())].id!r}, by its terminated or truncated column), so their returns are "
            f"incomplete. {TAIL_ADVICE}"
        )
    found = weighted(log._tabular(actions=cells == "pairs")._rewarded(keywords.reward), keywords.policy, keywords)
    log, value_model = found.log, None
    check_log_support(found)
    gaps = scrutiny.read(found)
    if keywords.tail is not None:
        finishing_values("tail", keywords.tail, log)
    if keywords.estimator == "dr":
        from mcrs.evaluation.fitted import cross_fitted

        if keywords.q is None:
            value_model = without_deferred(cross_fitted(found, keywords.gamma), found)
        else:
            value_model = without_deferred(given_value_model(keywords.q, keywords.v, log, found.target), found)
    question = pose(keywords, cells, log, Weighting(None if keywords.policy is None else found.ratios, value_model))
    identity = identity_of(keywords, found.target) | {"what the table is of": cells}

    moments, counts = question.empty_moments(), new_counts()
    with log._labelling:
        run.drive(partial(_native.predict, log._logged, question), 0, counts, len(log), moments.ravel())
    run.offset += len(log)
    values = as_values(
        keywords, log, moments, counts, identity, (), _target=found.target and _target_table(found.target)
    )
    return values if gaps is None else replace(values, _lost=_lost_weight(gaps, found, values))


def _target_table(target: Policy) -> Table:
    is_known = target._defined if target._fallback is None else target._defined & ~target._fallback.unseen
    return Table(np.where(is_known[:, None], target._probabilities, np.nan), (target.states, target.actions))


def _lost_weight(gaps: Gaps, found: Weighted, values: Values) -> LostWeight:
    """Each entry's share is the mean over all its rows. For Q the first action is given, so it cannot be lost."""
    log, by_pair = found.log, len(values.shape) == 2
    cells = log._pairs if by_pair else log._logged.state

    rows = log._pair_counts if by_pair else np.bincount(cells, minlength=len(log.states))
    sums = np.zeros((*values.shape, 2))
    for kind, onward in enumerate(gaps[:2]):
        if onward is not None:
            if by_pair:
                onward[log.offsets[:-1]] = 0
            totals = (
                np.bincount(cells[:-1], onward[1:], rows.size) if by_pair else np.bincount(cells, onward, rows.size)
            )
            sums[..., kind] = (totals.reshape(rows.shape) / rows.clip(1)).clip(max=1) * values.count
    return LostWeight(sums, gaps.example)
