"""Marginalised importance sampling (Xie, Ma and Wang, 2019). No two ratios of one episode are ever multiplied."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from mcrs import _native
from mcrs.core.types import Array, Floats, Ints
from mcrs.engine.records import NodeSpec
from mcrs.estimators.bulk import NO_BULK
from mcrs.estimators.estimator import Estimator
from mcrs.estimators.point import Design, PointEstimate
from mcrs.estimators.sample import Part, Pass, Sample, once
from mcrs.estimators.terms import Influence
from mcrs.models.dynamics import chain_spec
from mcrs.models.tabular import share
from mcrs.results.verdict import MARKOV

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class NodeSums(Pass):
    """Sums over the nodes (t, s) that a log visits, and over the moves between them."""

    needs_common_labels = True
    n_states: int
    nodes: Ints
    visits: Array
    rewards: Array
    moves: csr_array

    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        from scipy import sparse

        log, (nodes, places) = part.weighted.log, part.weighted.log.nodes
        sums = _native.node_sums(NodeSpec(log.spec, places, part.step_ratios), len(nodes))
        moves = sparse.csr_array((sums["ratios"], sums["arrivals"], sums["offsets"]), shape=(len(nodes), len(nodes)))
        if not part.whole.is_one_log:
            moves.sum_duplicates()  # or the state would be as large as the part
        return cls(len(log.states), nodes, sums["visits"], sums["rewards"], moves)

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        return functools.reduce(cls._summed, states)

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


class NodeValues(NamedTuple):
    estimate: float
    by_node: Floats
    """Its discounted probability for each visit, and its value."""
    episodes: float


@once
def _solved(sample: Sample) -> NodeValues:
    sums = sample[NodeSums]
    starts, per_visit = np.where(sums.nodes < sums.n_states, sums.visits, 0), share(1.0, sums.visits)
    # Nodes are sorted by step, so every move goes to a later one.
    moves, episodes = chain_spec(sums.moves, sample.estimand.gamma), float(starts.sum())
    values, reach = _native.node_values(moves, per_visit, share(sums.rewards, sums.visits), starts / episodes)
    return NodeValues(float(starts @ values / episodes), np.column_stack([reach * per_visit, values]), episodes)


class NodeInfluence(Influence):
    """By the delta method."""

    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        log, (estimate, by_node, episodes) = part.weighted.log, _solved(sample)
        (nodes, places), known = log.nodes, sample[NodeSums].nodes
        own = by_node if len(nodes) == len(known) else by_node[np.searchsorted(known, nodes)]
        spec = NodeSpec(log.spec, places, part.step_ratios)
        influence = _native.node_influence(spec, own.ravel(), sample.estimand.gamma)
        influence += (own[places[log.offsets[:-1]], 1] - estimate) / episodes
        return cls(NO_BULK, Design(log.weight).weighted(influence))


class Marginalised(Estimator):
    """Σ γᵗ d_t(S_t) ρ_t R_{t+1} / n_t(S_t) over all steps, where n_t(s) episodes are in s at step t, and the target's
    state distribution is carried forward by d_{t+1}(s') = Σ d_t(S_t) ρ_t / n_t(S_t) over the steps into s'."""

    passes, assumptions = (NodeSums, NodeInfluence), (MARKOV,)

    def estimate(self, sample: Sample) -> PointEstimate:
        return PointEstimate(_solved(sample).estimate, sample[NodeInfluence].values)
