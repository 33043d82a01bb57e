"""Value tables from a log, and what the log shows about whether they can be trusted."""

from functools import partial

import numpy as np

from mcrs import _native
from mcrs.core.labels import Labels, places, plain, union
from mcrs.core.origin import origin_of
from mcrs.core.policy_table import PolicyTable
from mcrs.core.reading import read_table
from mcrs.core.reduction import Reduction
from mcrs.core.space import Space
from mcrs.core.table import Table
from mcrs.engine.moments import Moments
from mcrs.engine.records import Cells, ValueModel
from mcrs.engine.run import Run
from mcrs.estimators.doubly_robust import Folds, fit_value_model
from mcrs.estimators.sample import Part, Sample
from mcrs.estimators.support import Support, assumptions, doubts, value_model_reasons
from mcrs.evaluation.passes import read_policies
from mcrs.evaluation.request import Request
from mcrs.evaluation.tables import empty_sums, prediction_spec
from mcrs.logs.horizon import TAIL_ADVICE, finishing_values
from mcrs.logs.log import Log
from mcrs.logs.partitions import Partitions, Parts
from mcrs.models.support import Gaps
from mcrs.models.value_models import NEEDS_TABLE
from mcrs.results.pooling import in_label_order, merge_sums, with_labels
from mcrs.results.sums import LostWeight, TableSums
from mcrs.results.values import Values


def tabulate_log(source: Parts, request: Request, cells: Cells, run: Run) -> Values:
    source, queries = read_policies(source, request.queries)
    request, log = request._replace(source=source, queries=queries), Partitions(source, trace=True)
    sample, origin = Sample(request.query, request.estimand, {}), origin_of(request.query.policy)
    sums, support, first = Reduction(merge_sums), Reduction(Support.merge), None
    log.require_held_out(origin)
    for piece in log:
        if request.estimand.tail is None:
            _require_uncut(piece)
        part = Part(piece.tabular(actions=cells == "pairs").rewarded(request.estimand.reward), 0, log, sample)
        sums.add(own := _tabulate(part, request, cells, run))
        support.add(Support.map(part, sample))
        first = first or own.space
    if not isinstance(source, Log):
        log.require_held_out(origin)
    assert first is not None
    sample = sample._replace(states={Support: support.total()}, provenance=log.provenance)
    return Values(_with_findings(in_label_order(sums.total(), first), sample))


def _require_uncut(log: Log) -> None:
    if cut := np.count_nonzero(log.truncated):
        raise ValueError(
            f"{cut:,} of the log's {len(log):,} episodes were cut short (the first is episode "
            f"{plain(log.ids[log.truncated.argmax()])!r}, by its terminated or truncated column), so their returns are "
            f"incomplete. {TAIL_ADVICE}"
        )


def _tabulate(part: Part, request: Request, cells: Cells, run: Run) -> TableSums:
    log, ratios, target, behavior, *_ = part.weighted
    if target is not None and behavior is not None and not behavior.origin.is_estimated:
        target.require_support(behavior, log.live)
    if request.estimand.tail is not None:
        finishing_values("tail", request.estimand.tail, log)
    model = _value_model(part) if request.estimator.needs_value_model else None
    spec = prediction_spec(request, cells, log.space, None if request.query.policy is None else ratios, model, None)
    sums, counts = empty_sums(request, spec, log, target), _native.Counts()
    with log.space.labelling:
        run.drive(partial(_native.predict, log.spec, spec), 0, counts, len(log), sums.moments.sums.ravel())
    run.offset += len(log)
    known, lost = target and _target_table(target), part.gaps and _lost_weight(part.gaps, log, sums.moments)
    return sums._replace(episodes=counts.episodes, steps=counts.steps, target=known, lost=lost).in_range()


def _value_model(part: Part) -> ValueModel:
    """Each part is cross-fitted by itself."""
    sample, weighted = part.sample, part.weighted
    if sample.query.q is None:
        if isinstance(sample.query.policy, str):
            raise ValueError(NEEDS_TABLE)
        folds = Folds.map(part._replace(log=weighted.log), sample)
        sample = sample._replace(states={Folds: folds}, target=weighted.target)
    return fit_value_model(sample)(part)


def _with_findings(sums: TableSums, sample: Sample) -> TableSums:
    """With what only the whole log shows."""
    support, policy, estimand = sample[Support], sample.query.policy, sample.estimand
    sums = sums._replace(
        assumptions=assumptions(sample),
        doubts=(*doubts(sample, support.has_cuts or estimand.lookahead is not None), *value_model_reasons(sample)),
        lost=sums.lost if support.has_gaps else None,
        logs=tuple(sample.provenance),
        inputs=origin_of(policy) | origin_of(sample.query.q) | origin_of(estimand.tail),
    )
    if isinstance(policy, (PolicyTable, Table)):
        sums = with_labels(sums, *_labels_beside(read_table("policy", policy), sums.space, not support.is_from_frame))
    if isinstance(policy, PolicyTable) and not policy.has_bare_actions and policy.uniform_share is None:
        return sums._replace(target=_target_table(policy))
    return sums


def _labels_beside(policy: Table, space: Space, is_ordered: bool) -> list[Labels]:
    """A table has an entry for each of the policy's too. So beside a bare array, it is indexed as that is."""
    if policy.labels:
        return [union(space.states, policy.labels[0]), space.actions]
    labels = [space.states, space.actions]
    for axis, size in enumerate(policy.values.shape):
        if not is_ordered and (places(labels[axis], range(size)) >= 0).all():
            labels[axis] = range(size)
    return labels


def _target_table(target: PolicyTable) -> Table:
    is_known = target.defined if target.fallback is None else target.defined & ~target.fallback.unseen
    return Table(np.where(is_known[:, None], target.probabilities, np.nan), target.labels)


def _lost_weight(gaps: Gaps, log: Log, moments: Moments) -> LostWeight:
    """Each entry's share is the mean over all its rows. For Q the first action is given, so it cannot be lost."""
    by_pair, sums = len(moments.shape) == 2, np.zeros((*moments.shape, 2))
    rows = log.pair_counts if by_pair else np.bincount(log.spec.state, minlength=len(log.states))
    for kind, onward in enumerate((gaps.unsupported, gaps.unseen)):
        if onward is None:
            continue
        if by_pair:
            onward = np.roll(onward, -1)
            onward[log.offsets[1:] - 1] = 0
        totals = np.bincount(log.pairs if by_pair else log.spec.state, onward, rows.size).reshape(rows.shape)
        sums[..., kind] = (totals / rows.clip(1)).clip(max=1) * moments.summary.visits
    return LostWeight(sums, gaps.example)
