"""The models of double reinforcement learning. Each fold of episodes gets q, v and the ratio of occupancies w from
the tabular model of the other folds."""

from functools import partial
from typing import NamedTuple

import numpy as np

from mcrs.core.policy_table import PolicyTable
from mcrs.core.record import Record
from mcrs.core.types import Floats
from mcrs.logs.propensities import Propensities
from mcrs.models.dynamics import Solver
from mcrs.models.tabular import TabularModel, fitted_within, share
from mcrs.models.tallies import Tallies

SMOOTHING = 1.0  # episodes' worth. Without it, a pair that was seen once can trap the policy in a loop
RESIDUAL = 1e-6  # beside the largest value


class Shortfall(NamedTuple):
    """What the states and pairs that a log lacks could do."""

    lost: float
    """The share of the target's episodes that go where the log cannot follow."""
    heaviest: float
    """The weight of a step, seen or not, as a share of all the episodes'."""
    visits: Floats
    """Of the target, to each pair that adds to either."""


class FoldModels(Record):
    by_move: Floats
    """For each fold and move: w of its state, and what turns its reward into its residual."""
    values: Floats
    """For each fold, v at the first step."""
    whole: TabularModel
    """Of all the folds, with no smoothing. It is never solved."""
    occupancy: Floats
    next_values: Floats
    trapped_mass: float
    """Those three are means over the folds."""
    unknown_mass: float
    """The share of the target's episodes that come to a state which the other folds have never left."""

    @staticmethod
    def fit(
        tallies: Tallies,
        target: PolicyTable | None,
        logged: Propensities | None,
        gamma: float,
        limit: int | None,
        is_reached: bool,
    ) -> FoldModels:
        moves, n_folds, solver = tallies.moves, len(tallies.counts), Solver(RESIDUAL, is_shared=True)
        whole = TabularModel(tallies.pooled(), target, gamma, None)
        total = float(tallies.starts.sum())
        ratios = _ratios(whole, target, logged)
        fit = partial(TabularModel, smoothing=SMOOTHING * tallies.mean_weight, solver=solver, ratios=ratios)

        by_move, values = np.empty((n_folds, len(moves.keys), 2)), np.empty(tallies.starts.shape)
        occupancy, next_values, trapped_mass, unknown_mass = (
            np.zeros(moves.shape[0]),
            np.zeros(len(moves.links.ends)),
            0.0,
            0.0,
        )
        for fold in range(n_folds):
            model = fitted_within(limit, is_reached, partial(fit, tallies.pooled(without=fold), target, gamma))
            limit, is_reached = model.horizon, True  # what suits the first suits the others
            weights, is_unknown = share(model.occupancy * model.tallies.starts.sum(), model.visits), model.visits == 0
            guess = float(share(model.occupancy @ model.values, model.occupancy @ ~is_unknown))
            per_known_outcome = share(model.visits, model.of_outcomes.counts.sum(axis=1))
            by_move[fold, :, 0] = weights[moves.states]
            by_move[fold, :, 1] = model.offsets(model.next_values, per_known_outcome[:, None], guess)
            values[fold] = np.where(is_unknown, guess, model.values)

            occupancy += model.occupancy / n_folds
            next_values += model.next_values / n_folds
            trapped_mass += model.trapped_mass / n_folds
            into = np.flatnonzero(np.append(is_unknown[moves.links.ends], False)[moves.links.of_moves])
            arrivals = tallies.counts[fold, into] * weights[moves.states[into]] * ratios.flat[moves.pairs[into]]
            unknown_mass += float(gamma * arrivals.sum() + tallies.starts[fold, is_unknown].sum()) / total
        return FoldModels(by_move, values, whole, occupancy, next_values, trapped_mass, unknown_mass)

    @property
    def target_visits(self) -> Floats:
        """To each pair, in an episode."""
        return self.occupancy[:, None] * self.whole.target

    @property
    def typical_value(self) -> float:
        """Of the states that the target visits."""
        return float(share(self.occupancy @ self.values.mean(axis=0), self.occupancy.sum()))

    def shortfall(self, ratios: Floats, heaviest: float) -> Shortfall:
        """`ratios` bounds ρ in each state, and `heaviest` is the most that a step seen weighs.

        An action that the log lacks is no loss if it had a known chance to be taken, as the steps that took others
        then make up for it on average. It only calls for room for one more step of its weight.
        """
        visits = self.target_visits * (self.whole.of_rewards.counts == 0)
        visits[self.whole.visits == 0] = 0
        by_state, is_lost = visits.sum(axis=1), np.broadcast_to(np.isinf(ratios), self.occupancy.shape)
        # The room that such a step gets is about twice its weight, and need not pass all the visits that are missing.
        weights = np.minimum(share(self.occupancy, self.whole.visits) * np.where(is_lost, 0, ratios), by_state / 2)
        visits *= (is_lost | (weights > heaviest))[:, None]
        lost = float(by_state @ is_lost + self.unknown_mass)
        return Shortfall(lost, max(heaviest, float(weights.max())), visits)


def _ratios(whole: TabularModel, target: PolicyTable | None, logged: Propensities | None) -> Floats:
    """The mean ratio of each pair's steps, and 1 where the target acts like the log's own policy."""
    if target is None or logged is None:
        return np.ones(whole.target.shape)
    ratios = whole.target * share(logged.inverses, logged.rows)
    if target.fallback is not None:
        ratios[target.fallback.unseen] = 1
    return ratios
