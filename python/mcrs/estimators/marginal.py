"""Marginalised importance sampling (Xie, Ma and Wang, 2019). No two ratios of one episode are ever multiplied."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from mcrs import _native
from mcrs.core.types import Array, Floats, Ints
from mcrs.estimators.bulk import NO_BULK
from mcrs.estimators.estimator import Estimator
from mcrs.estimators.point import Design, PointEstimate
from mcrs.estimators.sample import Part, Pass, Sample, once
from mcrs.estimators.terms import Influence
from mcrs.logs.log import Log
from mcrs.models.tabular import share
from mcrs.results.verdict import MARKOV

if TYPE_CHECKING:
    from scipy.sparse import coo_array, csr_array


class NodeSums(Pass):
    """Sums over the nodes (t, s) that a log visits, and over the moves between them. `map` gives each row a node of
    its own, and `merge` adds those that are the same."""

    needs_common_labels = True
    n_states: int
    nodes: Ints
    visits: Array
    rewards: Array
    moves: coo_array | csr_array

    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        from scipy import sparse

        log, visits = part.weighted.log, _sampling_weights(part.log)
        ratios = visits * part.weighted.step_ratios()
        moved = np.delete(np.arange(log.n_steps), log.offsets[1:] - 1)
        moves = sparse.coo_array((ratios[moved], (moved, moved + 1)), shape=(log.n_steps, log.n_steps))
        return cls(len(log.states), _nodes(log), visits, ratios * log.reward, moves)

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        return functools.reduce(cls._summed, states[1:], cls._summed(states[0]))

    @classmethod
    def _summed(cls, *states: Self) -> Self:
        from scipy import sparse

        nodes, places = _native.ranked(np.concatenate([it.nodes for it in states]))
        visits = np.bincount(places, np.concatenate([it.visits for it in states]))
        rewards = np.bincount(places, np.concatenate([it.rewards for it in states]))
        own_places = np.split(places, np.cumsum([len(it.nodes) for it in states[:-1]], dtype=int))
        own_moves = [it.moves.tocoo() for it in states]
        origins = np.concatenate([own[it.row] for own, it in zip(own_places, own_moves, strict=True)])
        arrivals = np.concatenate([own[it.col] for own, it in zip(own_places, own_moves, strict=True)])
        ratios = np.concatenate([it.data for it in own_moves])
        moves = sparse.csr_array((ratios, (origins, arrivals)), shape=(len(nodes), len(nodes)))
        return cls(states[0].n_states, nodes, visits, rewards, moves)


def _nodes(log: Log) -> Ints:
    return log.step * len(log.states) + log.spec.state


def _sampling_weights(log: Log) -> Floats:
    return np.ones(log.n_steps) if (weights := log.step_weights) is None else weights


class NodeValues(NamedTuple):
    estimate: float
    values: Floats
    reach: Floats
    """Each node's discounted probability."""
    episodes: float


@once
def _solved(sample: Sample) -> NodeValues:
    from scipy import sparse
    from scipy.sparse import linalg

    sums, size = sample[NodeSums], len(sample[NodeSums].nodes)
    starts = np.where(sums.nodes < sums.n_states, sums.visits, 0)
    # Nodes are sorted by step, so the system is triangular.
    system = (
        sparse.eye_array(size) - sparse.diags_array(share(sample.estimand.gamma, sums.visits)) @ sums.moves
    ).tocsr()
    system.indices, system.indptr = system.indices.astype(np.int32), system.indptr.astype(np.int32)  # for SuperLU
    values = linalg.spsolve_triangular(system, share(sums.rewards, sums.visits), lower=False, unit_diagonal=True)
    reach = linalg.spsolve_triangular(system.T, starts / starts.sum(), lower=True, unit_diagonal=True)
    return NodeValues(float(starts @ values / starts.sum()), values, reach, float(starts.sum()))


class NodeInfluence(Influence):
    """By the delta method."""

    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        log, sums, (estimate, values, reach, episodes) = part.weighted.log, sample[NodeSums], _solved(sample)
        here = _native.ranked(np.concatenate([sums.nodes, _nodes(log)]))[1][len(sums.nodes) :]
        onward = np.roll(values[here], -1)
        onward[log.offsets[1:] - 1] = 0
        returns = part.weighted.step_ratios() * (log.reward + sample.estimand.gamma * onward)
        terms, firsts = share(reach, sums.visits)[here] * (returns - values[here]), log.offsets[:-1]
        influence = np.add.reduceat(terms, firsts) + (values[here[firsts]] - estimate) / episodes
        return cls(NO_BULK, Design(log.weight).weighted(influence))


class Marginalised(Estimator):
    """Σ γᵗ d_t(S_t) ρ_t R_{t+1} / n_t(S_t) over all steps, where n_t(s) episodes are in s at step t, and the target's
    state distribution is carried forward by d_{t+1}(s') = Σ d_t(S_t) ρ_t / n_t(S_t) over the steps into s'."""

    passes, assumptions = (NodeSums, NodeInfluence), (MARKOV,)

    def estimate(self, sample: Sample) -> PointEstimate:
        return PointEstimate(_solved(sample).estimate, sample[NodeInfluence].values)
