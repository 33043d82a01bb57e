"""The passes that keep a few numbers for each episode, until `summary` puts stand-ins in the place of most."""

import functools
import itertools
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self, cast

import numpy as np

from mcrs import _native
from mcrs.core.arguments import first_true
from mcrs.core.labels import plain
from mcrs.core.types import Array, Floats, Ints
from mcrs.engine.records import Ranking, StepMeans, Term
from mcrs.estimators.bins import ReturnBins
from mcrs.estimators.bulk import NO_BULK, Bulk
from mcrs.estimators.point import SIMPLE, Design
from mcrs.estimators.sample import Part, Pass, Round, Sample
from mcrs.estimators.weights import LONGEST_TAIL, EpisodeWeights
from mcrs.logs.log import Clusters

EXTREMES = 8  # episodes that a summary keeps from each end of a range


class ByEpisode(Pass):
    """Its arrays have the episodes along their last axis, and merge by going end to end. So do its tuples. Any
    other field has a `merged`."""

    bulk: Bulk
    summed: ClassVar[tuple[str, ...]] = ()
    """The fields that estimators add up."""

    @property
    def can_be_summarised(self) -> bool:
        return bool(self.summed)

    @property
    def size(self) -> int:
        return int(next(it for name in self._fields if isinstance(it := getattr(self, name), np.ndarray)).shape[-1])

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        if len(states) == 1:
            return states[0]
        bulk = Bulk.merge([it.bulk for it in states], [it.size for it in states])
        return cls(bulk, *(_joined(states, name) for name in cls._fields[1:]))

    def columns(self, sample: Ints) -> list[Term]:
        """Those whose sums and products a summary must keep."""
        arrays = (getattr(self, name) for name in self.summed)
        return [Term(row) for it in arrays if it is not None for row in np.atleast_2d(it)]

    def rankings(self) -> list[Ranking]:
        """The episodes that it must keep."""
        return []

    def summary(self, kept: Ints, bulk: Bulk, stand_ins: list[Term]) -> Self:
        """The `stand_ins` are for its `columns`. In any other array they are 0."""
        arrays = {
            name: np.concatenate([it[..., kept], np.zeros((*it.shape[:-1], len(bulk.counts)))], axis=-1)
            for name in self._fields
            if isinstance(it := getattr(self, name), np.ndarray)
        }
        rows = (row for name in self.summed if name in arrays for row in np.atleast_2d(arrays[name]))
        for row, term in zip(rows, stand_ins, strict=False):
            row[len(kept) :] = term.values
        return self._replace(bulk=bulk, **arrays)


def _joined(states: Sequence[ByEpisode], name: str) -> object:
    pieces: list[Any] = [getattr(it, name) for it in states]
    if hasattr(pieces[0], "merged"):
        return functools.reduce(type(pieces[0]).merged, pieces)
    if isinstance(pieces[0], tuple):
        return tuple(itertools.chain(*pieces))
    if all(it is None for it in pieces):
        return None
    columns = [(it.bulk, np.zeros(it.size) if own is None else own) for it, own in zip(states, pieces, strict=True)]
    real, stand_ins = ([part(bulk, column) for bulk, column in columns] for part in (Bulk.real, Bulk.stand_ins))
    return np.concatenate([*real, *stand_ins], axis=-1)


class Sampling(ByEpisode):
    """Which episodes they are, and how they were sampled."""

    is_shared, summed = True, ("weights",)
    ids: tuple[Array, ...]
    clusters: tuple[Clusters, ...]
    """Both by part."""
    weights: Floats | None

    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        log = part.log
        return cls(NO_BULK, (log.ids,), () if log.clusters is None else (log.clusters,), log.weight)

    @property
    def size(self) -> int:
        return sum(map(len, self.ids)) + len(self.bulk.counts)

    @property
    def can_be_summarised(self) -> bool:
        """Any part may have more of a cluster."""
        return not self.clusters

    def summary(self, kept: Ints, bulk: Bulk, stand_ins: list[Term]) -> Self:
        starts = np.cumsum([0, *map(len, self.ids[:-1])])
        by_part = zip(self.ids, np.split(kept, np.searchsorted(kept, starts[1:])), starts, strict=True)
        ids = tuple(ids[rows - start] for ids, rows, start in by_part if len(rows))
        return super().summary(kept, bulk, stand_ins)._replace(ids=ids)

    @cached_property
    def design(self) -> Design:
        if self.weights is None and not self.clusters and not self.bulk:
            return SIMPLE
        return Design(self.weights, Clusters.joined(self.clusters).places if self.clusters else None, self.bulk)

    def id_of(self, episode: int) -> Hashable:
        for ids in self.ids:
            if episode < len(ids):
                break
            episode -= len(ids)
        return cast(Hashable, plain(ids[episode]))


class Influence(ByEpisode):
    """Each episode's part in the error of an estimate that is known by now."""

    round, summed = Round.INFLUENCE, ("values",)
    values: Floats


class WeightedReturns(ByEpisode):
    """Each episode's weight W and return G. Every weight starts from the episode's sampling weight."""

    mantissas: Floats
    scales: Floats | None
    returns: Floats
    summed: ClassVar[tuple[str, ...]] = ("mantissas",)
    weighted: ClassVar[tuple[str, ...]] = ("returns",)
    """These count only times W. A stand-in's entry is whatever makes that product right."""

    @cached_property
    def weights(self) -> EpisodeWeights:
        return EpisodeWeights(self.mantissas, self.scales, self.bulk)

    @property
    def can_be_summarised(self) -> bool:
        return self.weights.top == 0

    def columns(self, sample: Ints) -> list[Term]:
        weights, (_, *others) = self.weights.relative, super().columns(sample)
        # Measuring from one of the values keeps equal values exactly equal.
        heavy, arrays = sample[weights[sample].argmax()], (getattr(self, name) for name in self.weighted)
        return [Term(weights), *others, *(Term(it, weights, it[heavy]) for it in arrays if it is not None)]

    def summary(self, kept: Ints, bulk: Bulk, stand_ins: list[Term]) -> Self:
        summary, names = (
            super().summary(kept, bulk, stand_ins),
            [it for it in self.weighted if getattr(self, it) is not None],
        )
        weights = bulk.stand_ins(summary.mantissas)
        weights[weights == 0] = np.abs(weights).max() * 2.0**-60
        for name, (products, _, shift) in zip(names, stand_ins[-len(names) :], strict=True):
            quotients = np.divide(products, weights, out=np.zeros(len(weights)), where=weights != 0)
            bulk.stand_ins(getattr(summary, name))[:] = shift + quotients
        return summary


class EpisodeTerms(WeightedReturns):
    """And its terms in the estimators that are means. Those that no estimator needs are `None`."""

    totals: _native.StepTotals
    per_decision: Floats | None = None
    """Σ γᵗ W_t R_{t+1}."""
    first_values: Floats | None = None
    corrections: Floats | None = None
    residuals: Floats | None = None
    """v(S₀) times the sampling weight; Σ γᵗ W_t (R_{t+1} + γ v(S_{t+1}) − q(S_t, A_t)); and that without W_t."""
    staying: Floats | None = None
    """Under censoring, the part of W that is for staying under observation."""
    bins: ReturnBins | None = None
    """For a distribution, the episodes of the bulk."""
    summed, weighted = ("mantissas", "per_decision", "first_values", "corrections"), ("returns", "residuals")

    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        log, terms = part.log, part.terms
        if (bound := sample.query.max_ratio) is not None:
            ratios = part.weighted.step_ratios(clip=np.inf, staying=None)
            if (row := first_true(ratios > bound * (1 + 1e-6))) is not None:
                raise ValueError(f"max_ratio is {bound:g}, but the ratio at {log.where(row)} is {ratios[row]:.6g}")
        if terms["first_values"] is not None:
            terms = terms | {"first_values": Design(log.weight).weighted(terms["first_values"])}
        return cls(NO_BULK, **terms, staying=part.staying, bins=ReturnBins() if sample.needs_distribution else None)

    @property
    def heaviest(self) -> float:
        """The largest weight that the ratio of any step but the first was applied to."""
        return self.totals.heaviest

    @cached_property
    def whole_returns(self) -> Floats:
        """A censored episode has no weight, and its part of a return must not pass for a whole one."""
        if self.staying is None or not self.staying.any():
            return self.returns
        returns = self.returns.copy()
        self.bulk.real(returns)[self.bulk.real(self.staying) == 0] = self.returns[self.staying.argmax()]
        return returns

    @cached_property
    def by_step(self) -> StepMeans:
        return StepMeans(**self.totals.by_step())

    def rankings(self) -> list[Ranking]:
        weights, ranges = self.weights.relative, [self.whole_returns]
        if self.staying is not None:
            ranges.append(self.staying)
        if self.residuals is not None:
            ranges += [self.residuals, np.where(weights > 0, self.residuals, 0)]
        ends = (Ranking(it, sign, EXTREMES) for it in ranges for sign in (-1, 1))
        return [Ranking(weights, 1, LONGEST_TAIL + 1), *ends]

    def summary(self, kept: Ints, bulk: Bulk, stand_ins: list[Term]) -> Self:
        summary = super().summary(kept, bulk, stand_ins)
        if self.bins is None:
            return summary
        returns, weights = (np.delete(self.bulk.real(it), kept) for it in (self.returns, self.weights.relative))
        return summary._replace(bins=self.bins.merged(ReturnBins.of(returns, weights)))


class UnclippedTerms(EpisodeTerms):
    """With `clip`, the weights that the log is judged by."""

    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        spec = part.spec._replace(ratios=part.spec.ratios._replace(clip=np.inf), value_model=None)
        return cls(
            NO_BULK, **_native.episode_terms(spec, False) | {"returns": part.terms["returns"]}, staying=part.staying
        )


class LoggedTerms(EpisodeTerms):
    """For the policy that made the log. It has no sums by step, so it serves only the weighted mean of the returns."""

    is_shared = True

    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        weights = Design(part.log.weight).weighted(np.ones(len(part.log)) if part.staying is None else part.staying)
        return cls(NO_BULK, weights, None, part.terms["returns"], _native.StepTotals(), staying=part.staying)

    @property
    def heaviest(self) -> float:
        return float(self.bulk.real(self.mantissas).max())


def unclipped_terms(sample: Sample) -> EpisodeTerms:
    return sample[EpisodeTerms] if sample.query.clip is None else sample[UnclippedTerms]


def design_of(sample: Sample) -> Design:
    return sample[Sampling].design
