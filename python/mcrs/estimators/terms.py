"""The passes that keep a few numbers for each episode."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from mcrs import _native
from mcrs.core.arguments import first_true
from mcrs.core.labels import plain
from mcrs.core.types import Array, Floats, Ints
from mcrs.engine.records import StepMeans
from mcrs.estimators.point import SIMPLE, Design
from mcrs.estimators.sample import Part, Pass, Round, Sample
from mcrs.estimators.weights import EpisodeWeights


class ByEpisode(Pass):
    """Merges by putting each field end to end."""

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        if len(states) == 1:
            return states[0]
        return cls(*(_joined([getattr(state, name) for state in states]) for name in cls._fields))


def _joined(pieces: list[Any]) -> object:
    if isinstance(pieces[0], _native.StepTotals):
        return functools.reduce(_native.StepTotals.merged, pieces)
    if isinstance(pieces[0], tuple):
        return tuple(itertools.chain(*pieces))
    return None if pieces[0] is None else np.concatenate(pieces, axis=-1)


class Influence(ByEpisode):
    """Each episode's part in the error of an estimate that is known by now."""

    round = Round.INFLUENCE
    values: Floats


class EpisodeTerms(ByEpisode):
    """Each episode's weight W and return G, and its terms in the estimators that are means. Every W_t starts from the
    episode's sampling weight."""

    mantissas: Floats
    scales: Floats
    returns: Floats
    per_decision: Floats
    """Σ γᵗ W_t R_{t+1}."""
    first_values: Floats
    corrections: Floats
    residuals: Floats
    """v(S₀), Σ γᵗ W_t (R_{t+1} + γ v(S_{t+1}) − q(S_t, A_t)), and that without W_t: `None` without a value model."""
    totals: _native.StepTotals
    ids: tuple[Array, ...]
    """Of each part."""
    sampling_weights: Floats | None = None
    clusters: Ints | None = None
    staying: Floats | None = None
    """Under censoring, the part of W that is for staying under observation."""

    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        spec, log, staying = part.spec, part.log, part.spec.ratios.staying
        if (bound := sample.query.max_ratio) is not None:
            ratios = part.weighted.step_ratios(clip=np.inf, staying=None)
            if (row := first_true(ratios > bound * (1 + 1e-6))) is not None:
                raise ValueError(f"max_ratio is {bound:g}, but the ratio at {log.where(row)} is {ratios[row]:.6g}")
        if staying is not None:
            with np.errstate(over="ignore", invalid="ignore"):
                staying = np.nan_to_num(np.multiply.reduceat(staying, log.offsets[:-1]), posinf=1e100)
        terms = _native.episode_terms(spec)
        return cls(**terms, ids=(log.ids,), sampling_weights=log.weight, clusters=part.clusters, staying=staying)

    @cached_property
    def design(self) -> Design:
        if self.sampling_weights is None and self.clusters is None:
            return SIMPLE
        return Design(self.sampling_weights, self.clusters)

    @property
    def heaviest(self) -> float:
        """The largest weight that the ratio of any step but the first was applied to."""
        return self.totals.heaviest if self.totals else float(self.mantissas.max())

    @property
    def whole_returns(self) -> Floats:
        """A censored episode has no weight, and its part of a return must not pass for a whole one."""
        if self.staying is None or not self.staying.any():
            return self.returns
        return np.where(self.staying > 0, self.returns, self.returns[self.staying.argmax()])

    def of_logged_policy(self) -> Self:
        """With no sums by step, so only for the weighted mean of the returns."""
        weights = self.design.weighted(np.ones(len(self.returns)) if self.staying is None else self.staying)
        return self._replace(mantissas=weights, scales=np.zeros(len(weights)), totals=None)

    @cached_property
    def weights(self) -> EpisodeWeights:
        return EpisodeWeights(self.mantissas, self.scales)

    @cached_property
    def by_step(self) -> StepMeans:
        return StepMeans(**self.totals.by_step())

    def id_of(self, episode: int) -> Hashable:
        for ids in self.ids:
            if episode < len(ids):
                break
            episode -= len(ids)
        return cast(Hashable, plain(ids[episode]))


class UnclippedTerms(EpisodeTerms):
    """With `clip`, the weights that the log is judged by."""

    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        spec = part.spec._replace(ratios=part.spec.ratios._replace(clip=np.inf), value_model=None)
        return cls(**_native.episode_terms(spec), ids=())


def unclipped_terms(sample: Sample) -> EpisodeTerms:
    return sample[EpisodeTerms] if sample.query.clip is None else sample[UnclippedTerms]
