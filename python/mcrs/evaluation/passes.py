"""Reads a log into a `Sample` for each policy: the passes that the estimators need, in as few rounds as they allow."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from mcrs.core.origin import origin_of
from mcrs.core.policy_table import PolicyTable
from mcrs.core.reading import read_policy
from mcrs.core.reduction import Reduction
from mcrs.core.space import Space
from mcrs.engine.run import Run, draw_seed
from mcrs.estimators.censoring import Cuts, fitted_censoring
from mcrs.estimators.doubly_robust import Folds, fit_value_model
from mcrs.estimators.estimator import Estimator
from mcrs.estimators.frequencies import LoggedPairs
from mcrs.estimators.markov import FiveFolds
from mcrs.estimators.resampling import Resampling
from mcrs.estimators.sample import Part, Pass, Query, Round, Sample
from mcrs.estimators.summary import summarised
from mcrs.estimators.support import Support
from mcrs.estimators.terms import ByEpisode, EpisodeTerms, LoggedTerms, Sampling, UnclippedTerms
from mcrs.evaluation.request import Request
from mcrs.logs.log import Log
from mcrs.logs.matching import widened, with_row_policy
from mcrs.logs.partitions import Partitions, Parts
from mcrs.logs.row_policies import RowRule
from mcrs.logs.whole import Whole
from mcrs.models.censoring import Censoring
from mcrs.models.value_models import NEEDS_TABLE
from mcrs.results.verdict import MARKOV

type Samples = dict[Hashable, Sample]
type Key = tuple[Hashable, type[Pass]]
"""The name of a policy, and a pass."""
type States = dict[Key, Pass]


def read_log(source: Parts, request: Request, run: Run, *, is_simulated: bool = False) -> Samples:
    """After Ctrl-C, the samples are of the parts that were read, if the estimators need only one reading."""
    source, queries = read_policies(source, request.queries)
    request, estimand = request._replace(queries=queries), request.estimand
    tables = [estimand.tail, *(table for query in queries.values() for table in (query.policy, query.q))]
    trace = any(origin_of(it).learned_from for it in tables)
    partitions = Partitions(source, estimand, trace=trace, run=None if is_simulated else run)
    samples = {
        name: Sample(
            query,
            estimand,
            {},
            1 if partitions.is_on_workers else run.threads,
            is_simulated,
            balances_models=all(it.policy is not None for it in queries.values()),
            needs_per_decision=any(it.needs_per_decision for it in request.estimators.values()),
            needs_distribution=request.needs_distribution,
        )
        for name, query in queries.items()
    }
    passes, samples = _planned(partitions, request, samples)

    method = request.uncertainty.method
    keeps_episodes = request.keeps_episodes or (request.needs_distribution and partitions.is_one_log)
    reader = _Reader(partitions, passes, run, not keeps_episodes and (method is None or method.takes_summary))
    if Cuts in passes:
        samples = {
            name: it._replace(censoring=fitted_censoring(it))
            for name, it in reader.read(Round.CENSORING, samples).items()
        }
    samples = reader.read(Round.FIT, samples)
    samples = {name: _fitted(it, request, partitions.has_probabilities) for name, it in samples.items()}
    samples = reader.read(Round.WEIGH, samples)
    for query in queries.values():
        partitions.require_held_out(origin_of(query.policy))  # it has seen every part by now
    samples = reader.finished(reader.read(Round.INFLUENCE, samples))

    logged = _of_logged_policy(next(iter(samples.values()))) if request.is_comparison else None
    if method is not None and method.needs_resamples:
        resampling = Resampling(request.uncertainty.n_resamples, draw_seed(request.rng), run)
        for name, sample in samples.items():
            resamples = {
                key: resampling.of_estimator(estimator, sample, reader.parts(name, sample))
                for key, estimator in request.estimators.items()
            }
            samples[name] = sample._replace(resamples=resamples)
        if logged is not None:
            own = resampling.of_logged_policy(request.estimator, logged)
            logged = logged._replace(resamples=dict.fromkeys(request.estimators, own))
    return samples if logged is None else {name: it._replace(logged=logged) for name, it in samples.items()}


def _planned(partitions: Partitions, request: Request, samples: Samples) -> tuple[list[type[Pass]], Samples]:
    """The passes, and the samples with what those need to know of the whole log beforehand."""
    passes, estimand = passes_of(request.estimators.values(), request.query), request.estimand
    policies = [it.policy for it in request.queries.values()]
    if rereads(passes):
        readers = [name for name, it in request.estimators.items() if rereads(passes_of([it], request.query))]
        partitions.require_rereading(" or ".join(readers))
        if any(issubclass(it, Folds) for it in passes) and any(isinstance(it, str) for it in policies):
            raise ValueError(NEEDS_TABLE)
        if any(isinstance(it, RowRule) for it in policies):
            _refuse_markov(request.estimators)
        if any(it.needs_common_labels for it in passes):
            samples = _under_common_labels(partitions, samples)
    partitions.offer_alike([request.query.behavior, *policies])
    if estimand.allows_censoring:
        partitions.require_rereading("censoring")
        partitions.survey()
        if (censoring := Censoring.of(partitions.horizon, estimand)) is not None:
            samples = {name: it._replace(censoring=censoring) for name, it in samples.items()}
            passes.append(Cuts)
    if request.is_comparison:
        passes += [LoggedPairs, LoggedTerms]
    return passes, samples


def _refuse_markov(estimators: Mapping[str, Estimator]) -> None:
    if names := [name for name, it in estimators.items() if MARKOV in it.assumptions]:
        raise ValueError(
            f"{names[0]} assumes that the state holds all that matters, so it needs the policy as a table by "
            "state, and not by row. Choose another estimator, such as wdr, and leave out markov=True"
        )


def _fitted(sample: Sample, request: Request, has_probabilities: bool) -> Sample:
    """With the models that the log has been counted for."""
    if sample.estimand.is_markov and sample.target and sample.query.behavior is None and not has_probabilities:
        tallies, (states, actions) = sample[FiveFolds].tallies, sample.target.labels
        behavior = PolicyTable.frequencies(Space(states, actions), tallies.moves.by_pair(tallies.pooled().counts))
        sample = sample._replace(query=sample.query._replace(behavior=behavior))
    if any(it.needs_value_model for it in request.estimators.values()):
        sample = sample._replace(value_model_of=fit_value_model(sample))
    return sample


def _of_logged_policy(sample: Sample) -> Sample:
    """The same episodes for the policy that made them, which takes no more reading."""
    states = {
        Sampling: sample[Sampling],
        EpisodeTerms: sample[LoggedTerms],
        Support: sample[Support].of_logged_policy(),
    }
    return sample._replace(query=Query(None), derived={}, states=states, target=None, value_model_of=None)


def read_policies(source: Parts, queries: Mapping[Hashable, Query]) -> tuple[Parts, dict[Hashable, Query]]:
    """A policy that comes by row becomes a column of the log."""
    read = {}
    for name, query in queries.items():
        policy = query.policy
        if isinstance(source, Log):
            source, policy = with_row_policy(source, policy)
        is_read = isinstance(policy, str | RowRule | None)
        read[name] = query._replace(policy=policy if is_read else read_policy(policy))
    return source, read


def passes_of(estimators: Iterable[Estimator], query: Query) -> list[type[Pass]]:
    passes: list[type[Pass]] = [EpisodeTerms, Sampling, Support]
    if query.clip is not None:
        passes.append(UnclippedTerms)
    for estimator in estimators:
        passes += estimator.passes
        if estimator.needs_value_model and query.q is None:
            passes.append(Folds)
    return list(dict.fromkeys(passes))


def rereads(passes: Iterable[type[Pass]]) -> bool:
    return any(it.needs_common_labels or it.round is not Round.WEIGH for it in passes)


def _under_common_labels(partitions: Partitions, samples: Samples) -> Samples:
    policies = {name: it.query.policy for name, it in samples.items() if not isinstance(it.query.policy, str | None)}
    behavior = next(iter(samples.values())).query.behavior
    labelled = partitions.unify([*policies.values()] if behavior is None else [*policies.values(), behavior])
    tables = {name: it for name, it in policies.items() if not isinstance(it, RowRule)}
    return samples | {name: samples[name]._replace(target=widened(labelled, it)[1]) for name, it in tables.items()}


def _mapped(
    keys: Sequence[Key],
    samples: Samples,
    takes_summary: bool,
    log: Log,
    whole: Whole,
    parts: dict[Hashable, Part] | None = None,
) -> States:
    """Any `parts` keep what has been worked out, for the next round."""
    parts = {} if parts is None else parts
    for name, sample in samples.items():
        parts.setdefault(name, Part(log, whole, sample))
    states = {(name, kind): kind.map(parts[name], samples[name]) for name, kind in keys}
    return _summarised(states, next(iter(samples.values())).threads) if takes_summary else states


def _merged(takes_summary: bool, threads: int, by_part: Sequence[States]) -> States:
    states = {(name, kind): kind.merge([states[name, kind] for states in by_part]) for name, kind in by_part[0]}
    return _summarised(states, threads) if takes_summary and len(by_part) > 1 else states


def _summarised(states: States, threads: int) -> States:
    if any(isinstance(it, LoggedPairs) and it for it in states.values()):
        return states
    return states | summarised({key: it for key, it in states.items() if isinstance(it, ByEpisode)}, threads)


class _Reader:
    """All the columns by episode must be of the same episodes. So parts are summarised as they are read, and in a later
    round their earlier columns are made again; but one log is summarised only at the end."""

    def __init__(self, partitions: Partitions, passes: Sequence[type[Pass]], run: Run, takes_summary: bool) -> None:
        self._partitions, self._passes, self._run, self._takes_summary = partitions, passes, run, takes_summary
        self._states: States = {}
        self._parts: dict[Hashable, Part] = {}
        """Of a log that is only one, which is then matched to each policy only once."""

    def read(self, round: Round, samples: Samples) -> Samples:
        """Maps each part with each of the round's passes, and merges their states."""
        partitions, first = self._partitions, next(iter(samples))
        if not (passes := [it for it in self._passes if it.round is round]):
            return samples
        takes_summary = self._takes_summary and round is Round.WEIGH and not partitions.is_one_log
        if round is Round.INFLUENCE and samples[first][Sampling].bulk:
            passes, takes_summary = [*passes, *(it for it in self._passes if _is_weighed_by_episode(it))], True
        if partitions.is_surveyed:
            samples = {name: it._replace(horizon=partitions.horizon) for name, it in samples.items()}
        keys = [(name, it) for name in samples for it in passes if name == first or not it.is_shared]
        map = partial(_mapped, keys, samples, takes_summary)
        reduction = Reduction(partial(_merged, takes_summary, samples[first].threads))
        with self._run.until_interrupted():
            partitions.reduce(partial(map, parts=self._parts) if partitions.is_one_log else map, reduction)
        if self._run.is_interrupted:
            if rereads(self._passes) or not reduction.states:
                raise KeyboardInterrupt
            partitions.checker.check()  # if the parts so far make no log, `Interrupted` has no result
        if round in (Round.CENSORING, Round.FIT):
            self._parts = {}  # they know nothing of the models
        self._states |= reduction.total()
        known = {"horizon": partitions.horizon, "provenance": partitions.provenance}
        limit = partitions.horizon.time_limit(samples[first].estimand)
        return {name: it._replace(time_limit=limit, **known) for name, it in self._with_states(samples).items()}

    def finished(self, samples: Samples) -> Samples:
        if not (self._takes_summary and self._partitions.is_one_log):
            return samples
        self._states, self._parts = _summarised(self._states, self._run.threads), {}
        return self._with_states(samples)

    def _with_states(self, samples: Samples) -> Samples:
        states = self._states.items()
        return {
            name: it._replace(states={kind: state for (own, kind), state in states if kind.is_shared or own == name})
            for name, it in samples.items()
        }

    def parts(self, name: Hashable, sample: Sample) -> Iterator[Part]:
        for log, whole in self._partitions.located():
            yield self._parts.get(name) or Part(log, whole, sample)


def _is_weighed_by_episode(kind: type[Pass]) -> bool:
    return issubclass(kind, ByEpisode) and kind.round is Round.WEIGH
