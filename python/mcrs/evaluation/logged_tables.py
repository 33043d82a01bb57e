"""Value tables from a log, and what the log shows about whether they can be trusted."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from mcrs import _native
from mcrs.core.labels import Labels, places, plain, union
from mcrs.core.origin import origin_of
from mcrs.core.policy_table import PolicyTable
from mcrs.core.reading import read_table
from mcrs.core.reduction import Reduction
from mcrs.core.space import Space
from mcrs.core.table import Table, merge_tables
from mcrs.engine.moments import Moments
from mcrs.engine.records import Cells, ClusteredSpec, PredictionSpec, Ratios, ValueModel
from mcrs.engine.run import ALONE, Resources, Run
from mcrs.estimators.doubly_robust import Folds, fit_value_model
from mcrs.estimators.sample import Part, Sample
from mcrs.estimators.support import Support, assumptions, doubts, value_model_reasons
from mcrs.evaluation.passes import read_policies
from mcrs.evaluation.request import Request
from mcrs.evaluation.tables import empty_sums, prediction_spec
from mcrs.logs.episodes import as_log
from mcrs.logs.horizon import TAIL_ADVICE, Estimand, Horizon, finishing_values
from mcrs.logs.log import Log
from mcrs.logs.matching import widened
from mcrs.logs.partitions import Partitions, Parts, in_memory
from mcrs.logs.row_policies import RowRule
from mcrs.logs.scans.scanned import Scanned
from mcrs.logs.whole import Whole
from mcrs.models.censoring import Censoring
from mcrs.models.support import Gaps
from mcrs.models.value_models import NEEDS_TABLE
from mcrs.results.pooling import in_label_order, merge_sums, with_labels
from mcrs.results.sums import LostWeight, TableSums, Units
from mcrs.results.values import Values


class _Tabulated(NamedTuple):
    sums: TableSums
    support: Support
    first: Space
    """That of the first part."""

    @staticmethod
    def merge(parts: Sequence[_Tabulated]) -> _Tabulated:
        sums, supports, spaces = zip(*parts, strict=True)
        return _Tabulated(merge_sums(sums), Support.merge(supports), spaces[0])


def tabulate_log(source: Parts, request: Request, cells: Cells, run: Run) -> Values:
    source, queries = read_policies(_with_whole_clusters(source), request.queries)
    request, log = (
        request._replace(source=(), queries=queries, resources=ALONE),
        Partitions(source, trace=True, run=run),
    )
    log.offer_alike([request.query.policy, request.query.behavior])
    censoring = None if request.estimand.censoring is None else _fitted_censoring(log, request.estimand)
    sample, origin = Sample(request.query, request.estimand, {}, censoring=censoring), origin_of(request.query.policy)
    log.require_held_out(origin)
    if request.estimator.needs_value_model and request.query.q is None:
        sample = _with_folds(log, sample, cells)
    runner = run if log.is_one_log else Resources(1 if log.is_on_workers else run.threads, None, False)
    reduction = Reduction(_Tabulated.merge)
    with run.until_interrupted():
        log.reduce(partial(_tabulated, request, cells, sample, runner), reduction)

    def result() -> Values:
        if not log.is_one_log:
            log.require_held_out(origin)
        sums, support, first = reduction.total()
        seen = sample._replace(states={Support: support}, provenance=log.provenance)
        return Values(_with_findings(in_label_order(sums, first), seen, request.estimator.takes_q))

    return run.finish(result, has_work=bool(reduction.states))


def _with_whole_clusters(source: Parts) -> Parts:
    """A table must have all of a cluster's episodes at once."""
    if isinstance(source, Scanned):
        return source.collected() if source.reading.roles.several["cluster"] else source
    has_clusters = isinstance(source, list | tuple) and source and as_log(source[0]).cluster is not None
    return in_memory(source, "a table") if has_clusters else source


def _fitted_censoring(log: Partitions, estimand: Estimand) -> Censoring | None:
    log.require_rereading("censoring")
    horizon = log.total(partial(Horizon.of, estimand=estimand), partial(reduce, Horizon.merge))
    if (censoring := Censoring.of(horizon, estimand._replace(time_limit=None))) is None:
        return None
    return censoring.fitted(log.total(censoring.count, partial(merge_tables, merge=np.add)))


def _with_folds(log: Partitions, sample: Sample, cells: Cells) -> Sample:
    """With the value model of all the parts, if there are several and they can be read again."""
    policy, behavior = sample.query.policy, sample.query.behavior
    if isinstance(policy, str):
        raise ValueError(NEEDS_TABLE)
    if log.is_one_log or not log.can_be_read_again:
        return sample
    log.require_rereading("dr")
    labelled = log.unify([it for it in (policy, behavior) if it is not None])
    target = None if isinstance(policy, RowRule | None) else widened(labelled, policy)[1]
    folds = log.reduce(partial(_folds, cells, sample), Reduction(Folds.merge)).total()
    return sample._replace(value_model_of=fit_value_model(sample._replace(states={Folds: folds}, target=target)))


def _folds(cells: Cells, sample: Sample, log: Log, whole: Whole) -> Folds:
    return Folds.map(_part(cells, sample, log, whole), sample)


def _part(cells: Cells, sample: Sample, log: Log, whole: Whole) -> Part:
    if sample.estimand.tail is None and sample.censoring is None:
        _require_uncut(log)
    return Part(_by_cluster(log.tabular(actions=cells == "pairs")).rewarded(sample.estimand.reward), whole, sample)


def _tabulated(
    request: Request, cells: Cells, sample: Sample, runner: Run | Resources, log: Log, whole: Whole
) -> _Tabulated:
    part = _part(cells, sample, log, whole)
    sums = _tabulate(part, request, cells, runner if isinstance(runner, Run) else Run(runner))
    return _Tabulated(sums, Support.map(part, sample), sums.space)


def _by_cluster(log: Log) -> Log:
    """With each cluster's episodes together."""
    if log.clusters is None:
        return log
    chosen = np.argsort(log.clusters.places, kind="stable")
    return log.selection(chosen, log.lengths[chosen])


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
    is_plain = request.query.policy is None and ratios.staying is None and log.weight is None and log.clusters is None
    spec = prediction_spec(request, cells, log.space, None if is_plain else ratios, model, None)
    if log.weight is not None:
        spec = spec._replace(sampling_weights=log.step_weights)
    sums = _summed(empty_sums(request, spec, log, target), spec, log, run)
    run.offset += len(log)
    if ratios.staying is not None:
        sums = sums._replace(question=sums.question | {"on-policy": False, "censoring": request.estimand.censoring})
    visits = None
    if log.weight is not None:
        counting = spec._replace(recursion="wis", ratios=Ratios(1.0), value_model=None, sampling_weights=None)
        visits = _summed(empty_sums(request, counting, log, target), counting, log, run).visits
    known, lost = target and _target_table(target), part.gaps and _lost_weight(part.gaps, log, sums.moments)
    return sums._replace(target=known, lost=lost, units=Units(visits, log.clusters and log.clusters.hashes)).in_range()


def _summed(sums: TableSums, spec: PredictionSpec, log: Log, run: Run) -> TableSums:
    """Adds the log to the empty `sums`."""
    source, counts = log.spec, _native.Counts()
    bounds = None if log.clusters is None else np.append(0, np.bincount(log.clusters.places).cumsum())
    task = partial(_native.predict, source if bounds is None else ClusteredSpec(source, bounds), spec)
    with log.space.labelling:
        run.drive(task, 0, counts, len(log) if bounds is None else len(bounds) - 1, sums.moments.sums.ravel())
    return sums._replace(
        episodes=counts.episodes if bounds is None else int(bounds[counts.episodes]), steps=counts.steps
    )


def _value_model(part: Part) -> ValueModel:
    """Without a model of the whole log, each part is cross-fitted by itself."""
    sample, weighted = part.sample, part.weighted
    if sample.value_model_of is not None:
        return sample.value_model_of(part)
    if sample.query.q is None:
        folds = Folds.map(part._replace(log=weighted.log), sample)
        sample = sample._replace(states={Folds: folds}, target=weighted.target)
    return fit_value_model(sample)(part)


def _with_findings(sums: TableSums, sample: Sample, is_doubly_robust: bool) -> TableSums:
    """With what only the whole log shows."""
    support, policy, estimand = sample[Support], sample.query.policy, sample.estimand
    found = doubts(sample, support.has_cuts or estimand.lookahead is not None, is_doubly_robust)
    sums = sums._replace(
        assumptions=assumptions(sample),
        doubts=(*found, *(value_model_reasons(sample) if is_doubly_robust else ())),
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
