"""The tabular model that a log suggests, and the values of a policy in it."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mcrs import _native
from mcrs.core.policy_table import PolicyTable
from mcrs.core.types import Array, Flags, Floats
from mcrs.models.dynamics import Solver, chain_spec
from mcrs.models.tallies import CUT, ENDED, ONWARD, UNKNOWN, Tallies

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_TIMED_VALUES = 200_000_000
NEGLIGIBLE_MASS = 1e-9


def share(part: Array | float, whole: Array | float) -> Floats:
    """0 where the whole is."""
    return np.asarray(part / np.where(whole > 0, whole, np.inf))


class Averaging(NamedTuple):
    """How what follows each pair is estimated: by the mean over its own steps, and `smoothing` more steps that are
    like its state's logged average."""

    counts: Floats
    logged: Floats
    own: Floats
    """The share of the estimate that is the pair's own mean."""

    @staticmethod
    def of(counts: Floats, smoothing: float) -> Averaging:
        return Averaging(counts, share(counts, _by_state(counts)[:, None]), share(counts, counts + smoothing))

    def means(self, sums: Floats) -> Floats:
        own = share(sums, self.counts)
        return np.asarray(self.own * own + (1 - self.own) * _by_state(self.logged * own)[:, None])

    def step_weights(self, target: Floats) -> Floats:
        """Of one step of each pair, in the target's mean of the `means`."""
        played = target * self.own
        return share(played + (1 - _by_state(played))[:, None].clip(0) * self.logged, self.counts)


class Solution(NamedTuple):
    chain: csr_array
    values: Floats
    """With a row for each step, if there is a horizon."""
    trapped: Flags


class TabularModel:
    """A policy in the fitted model, over `horizon` steps or without a limit.

    A pair that the log never shows acts like the logged average of its state, and so does the policy where it has no
    rule. A state that the log never leaves is worth 0, and so is one where the fitted model traps the policy for ever.
    A step that was cut on the way to an unknown state goes on as its pair's other steps do, or else as its state's.
    """

    def __init__(
        self,
        tallies: Tallies,
        target: PolicyTable | None,
        gamma: float,
        horizon: int | None,
        smoothing: float = 0.0,
        solver: Solver | None = None,
        ratios: Floats | None = None,
    ) -> None:
        """Given the `ratios` of the pairs, the policy's visits follow the logged steps, weighted by those."""
        self._ratios, self._smoothing = ratios, smoothing
        self.tallies, self.gamma, self.horizon, self._solver = tallies, gamma, horizon, solver or Solver()
        moves, size = tallies.moves, tallies.moves.shape[0] * tallies.moves.shape[1]
        by_kind = np.bincount(moves.kinds * size + moves.pairs, tallies.counts, 4 * size).reshape(4, *moves.shape)
        self._onward, self._cuts = by_kind[ONWARD], by_kind[CUT] if by_kind[CUT].any() else None
        self.of_rewards = self.of_outcomes = Averaging.of(by_kind.sum(axis=0), smoothing)
        if by_kind[UNKNOWN].any():
            self.of_outcomes = Averaging.of(by_kind[:UNKNOWN].sum(axis=0), smoothing)
        self.visits, logged = _by_state(self.of_rewards.counts), self.of_rewards.logged
        self.target = logged if target is None else target.probabilities
        if target is not None and target.fallback is not None:
            self.target = np.where((target.fallback.unseen & (self.visits > 0))[:, None], logged, self.target)

        self._reward_sums = moves.by_pair(tallies.rewards)

    @cached_property
    def _solution(self) -> Solution:
        rewards = _by_state(self.of_rewards.step_weights(self.target) * self._reward_sums)
        chain, trapped = self._chain_under(self.of_outcomes.step_weights(self.target)), np.zeros(len(rewards), bool)
        if self.horizon is None:
            if self.gamma == 1 and (trapped := _never_leaks(chain)).any():
                chain.data *= ~trapped[self.tallies.moves.links.origins]
            return Solution(chain, self._solver.solve(chain, self.gamma, rewards * ~trapped)[None], trapped)
        if self.horizon * len(rewards) > MAX_TIMED_VALUES:
            raise ValueError(
                f"a fitted model of {len(rewards):,} states over {self.horizon:,} steps has too many values: the limit "
                f"is {MAX_TIMED_VALUES:,}"
            )
        return Solution(
            chain,
            _native.timed_values(chain_spec(chain, self.gamma), rewards, self.horizon).reshape(self.horizon + 1, -1),
            trapped,
        )

    def _chain_under(self, step_weights: Floats) -> csr_array:
        """The transitions between states, if each logged step of a pair has this weight."""
        from scipy import sparse

        moves, n_states = self.tallies.moves, len(self.visits)
        if self._cuts is not None:
            cuts = step_weights * self._cuts
            borrowed = share(_by_state(cuts * (self._onward == 0)), _by_state(self._onward))
            step_weights = step_weights + share(cuts, self._onward) + borrowed[:, None]
        flows = self.tallies.counts * step_weights.ravel()[moves.pairs]
        probabilities = np.bincount(moves.links.of_moves, flows)[: len(moves.links.ends)]
        return sparse.csr_array((probabilities, moves.links.ends, moves.links.offsets), shape=(n_states, n_states))

    @property
    def values(self) -> Floats:
        """At the first step."""
        return np.asarray(self._solution.values[0])

    @cached_property
    def start(self) -> Floats:
        return share(self.tallies.starts, self.tallies.starts.sum())

    @property
    def value(self) -> float:
        return float(self.start @ self.values)

    def lasts_for(self, steps: int) -> bool:
        """Whether a limit of so many steps would make any difference."""
        chain, _, trapped = self._solution
        return bool(trapped.any()) or _native.lasts_for(
            chain_spec(chain, self.gamma), self.start, steps, NEGLIGIBLE_MASS
        )

    # For other policies, with no horizon and a discount under 1.

    def values_of(self, policy: Floats, bonus: Floats) -> Floats:
        """With a `bonus` to the reward in each state."""
        rewards = _by_state(self.of_rewards.step_weights(policy) * self._reward_sums) + bonus
        return self._solver.solve(self._chain_under(self.of_outcomes.step_weights(policy)), self.gamma, rewards)

    def following(self, values: Floats) -> Floats:
        """For each move, the discounted value of what follows it, if the states have these."""
        by_move, moves = self._by_move(values[self.tallies.moves.links.ends]), self.tallies.moves
        if self._cuts is None:
            return by_move
        return np.where(moves.kinds == CUT, self._means(by_move)[1].ravel()[moves.pairs], by_move)

    # As a value model.

    def q(self, step: int = 0) -> Floats:
        """It should be near the truth everywhere, so unknown states get the mean of the others."""
        later = self._solution.values[min(step + 1, len(self._solution.values) - 1)]
        q = self._mean_rewards + self._means(self._by_move(later[self.tallies.moves.links.ends]))[0]
        q[self.visits == 0] = share((q * self.of_rewards.counts).sum(), self.visits.sum())
        return q

    def tables(self, step: int = 0) -> tuple[Floats, Floats]:
        """q by pair, and v."""
        table = self.q(step)
        return table.ravel(), (table * self.target).sum(axis=1)

    @cached_property
    def _mean_rewards(self) -> Floats:
        return self.of_rewards.means(self._reward_sums)

    def _by_move(self, by_link: Floats) -> Floats:
        """The discounted value of what follows each move."""
        return np.append(self.gamma * by_link, 0.0)[self.tallies.moves.links.of_moves]

    def _means(self, by_move: Floats) -> tuple[Floats, Floats]:
        """For each pair: over all its steps, and, if any were cut, over those that go on."""
        sums = self.tallies.moves.by_pair(self.tallies.counts * by_move)
        if self._cuts is None:
            return self.of_outcomes.means(sums), sums
        of_states = share(_by_state(sums), _by_state(self._onward))
        if_onward = np.where(self._onward > 0, share(sums, self._onward), of_states[:, None])
        return self.of_outcomes.means(sums + self._cuts * if_onward), if_onward

    # Where the policy goes, and how each step bears on its value.

    def _occupancy_in(self, chain: csr_array) -> tuple[Floats, Floats]:
        links = self.tallies.moves.links
        if self.horizon is None:
            return self._solver.solve(chain, self.gamma, self.start, transposed=True).clip(0), self.values[links.ends]
        visits, sums = _native.timed_visits(chain_spec(chain, self.gamma), self.start, self._solution.values.ravel())
        # A state that the policy never comes to has no steps to average over.
        return visits, np.where(visits[links.origins] > 0, share(sums, visits[links.origins]), self.values[links.ends])

    @cached_property
    def _occupancy(self) -> tuple[Floats, Floats]:
        if self._ratios is None:
            return self._occupancy_in(self._solution.chain)
        # Smoothing by pair would tilt the visits to common actions as it does the values, and the two biases multiply.
        counts, extra = self.of_outcomes.counts, self._smoothing * np.maximum(_by_state(self.target * self._ratios), 1)
        weights = self._ratios + share(extra, _by_state(counts))[:, None]
        weights *= share(~self._solution.trapped, _by_state(weights * counts))[:, None]
        return self._occupancy_in(self._chain_under(weights))

    @property
    def occupancy(self) -> Floats:
        """An episode's discounted visits to each state."""
        return self._occupancy[0]

    @property
    def next_values(self) -> Floats:
        """For each link, the value of its end. With a horizon, that is averaged over the visits to its origin."""
        return self._occupancy[1]

    def offsets(self, next_values: Floats, outcome_weights: Floats, unknown_value: float = 0.0) -> Floats:
        """What turns each move's reward into its residual, R + γ v(S′) − q(S, A). Where a time limit hides some
        outcomes, the others have these weights, by pair."""
        moves, onward = self.tallies.moves, self._by_move(next_values)
        means, if_onward = self._means(onward)
        if unknown_value and (is_unknown := self.visits[moves.links.ends] == 0).any():
            onward = self._by_move(np.where(is_unknown, unknown_value, next_values))
        if self._cuts is not None:
            # The moves from a state stand in for its cuts, in what they show beyond that the episode went on.
            expected = if_onward.ravel()[moves.pairs] * (moves.kinds != ENDED)
            stand_ins = 1 + share(_by_state(self._cuts), _by_state(self._onward))
            onward = expected + (moves.kinds == ONWARD) * stand_ins[moves.states] * (onward - expected)
        if self.of_outcomes is self.of_rewards:
            onward -= (means + self._mean_rewards).ravel()[moves.pairs]
            return onward
        weights = (moves.kinds != UNKNOWN) * np.broadcast_to(outcome_weights, moves.shape).ravel()[moves.pairs]
        return np.asarray(weights * (onward - means.ravel()[moves.pairs]) - self._mean_rewards.ravel()[moves.pairs])

    @cached_property
    def effects(self) -> Floats:
        """For each move, the weight of its residual in the error of `value`, and its offset: the delta method."""
        by_reward, by_outcome = (it.step_weights(self.target) for it in (self.of_rewards, self.of_outcomes))
        weights = (self.occupancy * ~self._solution.trapped)[:, None] * by_reward
        offsets = self.offsets(self.next_values, share(by_outcome, by_reward))
        return np.column_stack([weights.ravel()[self.tallies.moves.pairs], offsets])

    @cached_property
    def unseen_mass(self) -> float:
        """The (discounted) probability of meeting an unseen pair."""
        seen = self.target * (self.of_rewards.counts > 0) * ~self._solution.trapped[:, None]
        visits, _ = self._occupancy_in(self._chain_under(share(seen, self.of_outcomes.counts)))
        unseen = np.where(self.target.any(axis=1), _by_state(self.target * (self.of_rewards.counts == 0)), 1.0)
        return float(np.clip(visits @ unseen, 0, 1))

    @property
    def trapped_mass(self) -> float:
        return float(np.clip(self.occupancy @ self._solution.trapped, 0, 1)) if self._solution.trapped.any() else 0.0


def fitted_within(limit: int | None, is_reached: bool, fit: Callable[[int | None], TabularModel]) -> TabularModel:
    """The model that `fit` gives for a horizon of `limit`. Without a horizon it is far quicker, and often the same."""
    if limit is None or is_reached:
        return fit(limit)
    unlimited = fit(None)
    return fit(limit) if unlimited.lasts_for(limit) else unlimited


def _by_state(table: Floats) -> Floats:
    """Quicker than `sum` over so short an axis."""
    return np.asarray(np.einsum("ij->i", table))


def _never_leaks(chain: csr_array) -> Flags:
    """The states from which all probability stays in the chain."""
    from scipy.sparse import csgraph

    leaks = chain @ np.ones(chain.shape[0]) < 1 - 1e-12
    if not leaks.any() or (leaks | (chain @ leaks > 0)).all():
        return np.full(len(leaks), not leaks.any())
    backward = chain.T.tocsr()
    backward.eliminate_zeros()
    return np.asarray(np.isinf(csgraph.dijkstra(backward, indices=leaks.nonzero()[0], unweighted=True, min_only=True)))
