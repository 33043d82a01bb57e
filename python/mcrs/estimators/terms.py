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
from mcrs.core.types import Array, Floats
from mcrs.engine.records import StepMeans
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
    """Each episode's weight W and return G, and its terms in the estimators that are means."""

    mantissas: Floats
    scales: Floats
    returns: Floats
    per_decision: Floats
    """Σ γᵗ W_t R_{t+1}."""
    first_values: Floats
    corrections: Floats
    """v(S₀), and Σ γᵗ W_t (R_{t+1} + γ v(S_{t+1}) − q(S_t, A_t)): `None` without a value model."""
    totals: _native.StepTotals
    ids: tuple[Array, ...]
    """Of each part."""

    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        spec = part.spec
        if (bound := sample.query.max_ratio) is not None:
            ratios = part.weighted.step_ratios(clipped=False)
            if (row := first_true(ratios > bound * (1 + 1e-6))) is not None:
                raise ValueError(f"max_ratio is {bound:g}, but the ratio at {part.log.where(row)} is {ratios[row]:.6g}")
        return cls(**_native.episode_terms(spec), ids=(part.log.ids,))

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
