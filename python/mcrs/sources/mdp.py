"""Known models."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mcrs import _native
from mcrs.arguments import (
    DEFAULT,
    MAX_SIZE,
    Default,
    Flags,
    Floats,
    Ints,
    flags,
    floats,
    frozen,
    integers,
    starts_with,
    table_size,
)
from mcrs.errors import Labelling, NonTerminatingError
from mcrs.labels import Labels, as_labels, locate, plain
from mcrs.sources.environment import Environment, LabelsLike
from mcrs.table import allowed_mask
from mcrs.verdict import ModelSpread

if TYPE_CHECKING:
    from mcrs.policy import Policy

LEAST_BUDGET, STEPS_AN_OUTCOME = 1 << 21, 64  # for the variance of returns, in outcomes examined
SPREADS_KEPT = 8


class Outcomes(NamedTuple):
    """One row for each outcome."""

    state: Ints
    action: Ints
    next_state: Ints
    probability: Floats
    reward: Floats
    terminated: Flags


class Returns(NamedTuple):
    target: _native.Policy
    behavior: _native.Policy
    gamma: float
    limit: int | None
    by_pair: bool


class MDP(Environment):
    """A known model: a list of outcomes for each state and action. Build one with `from_outcomes` or `from_arrays`.

    Termination belongs to the outcome, so one next state may appear with several rewards.
    A terminal state has no allowed actions.
    """

    _default_max_steps = 10_000_000

    def __init__(
        self,
        outcomes: Outcomes,
        start: Any,
        states: Labels,
        actions: Labels,
        allowed: ArrayLike | None,
        time_limit: int | None,
    ) -> None:
        if not isinstance(outcomes, Outcomes):
            raise TypeError("build an MDP with MDP.from_outcomes or MDP.from_arrays")
        states, actions = as_labels("states", states), as_labels("actions", actions)
        shape = len(states), len(actions)
        table_size(*shape)
        if 0 in shape or len(outcomes.state) == 0:
            raise ValueError("a model needs at least one state, action and outcome")
        mask = None if allowed is None else allowed_mask(allowed, states, actions).ravel()
        with Labelling(states, actions):
            self._model = _native.Model(outcomes, *shape, mask)
        super().__init__(states, actions, self._model.allowed().reshape(shape), time_limit)
        self._is_one_signed = self._model.is_one_signed()
        self._spreads: dict[tuple[object, ...], ModelSpread] = {}
        self._first = self._start_from(start)
        if self._first.by_pair:
            raise ValueError(f"a model's start is a state, or a distribution of shape ({len(states)},)")

    @classmethod
    def from_outcomes(
        cls,
        state: ArrayLike,
        action: ArrayLike,
        next_state: ArrayLike,
        probability: ArrayLike,
        reward: ArrayLike,
        terminated: ArrayLike,
        *,
        start: Any,
        time_limit: int | None = None,
        allowed: ArrayLike | None = None,
        states: LabelsLike = None,
        actions: LabelsLike = None,
    ) -> MDP:
        """A model from equally long columns, with one outcome a row, in any order.

        States and actions are indices; or strings or tuples, which become the labels. A state with no rows
        is terminal. `start` is a state, or a list, array or dict of each state's probability.

        >>> MDP.from_outcomes([0, 0], [0, 0], [0, 0], [0.5, 0.5], [0, 1], [False, True], start=0)
        <MDP: 1 states, 1 actions>
        """
        state_labels, action_labels = _labels("states", states, state, next_state), _labels("actions", actions, action)
        from_state = _indices("state", state, state_labels, None)
        shape = from_state.shape
        outcomes = Outcomes(
            from_state,
            _indices("action", action, action_labels, len(from_state)),
            _indices("next_state", next_state, state_labels, len(from_state)),
            floats("probability", probability, shape),
            floats("reward", reward, shape),
            flags("terminated", terminated, shape),
        )
        mask = None if allowed is None else flags("allowed", allowed, (None, None))
        if state_labels is None:
            if mask is not None or isinstance(start, (list, np.ndarray)):
                state_labels = range(len(floats("start", start, (None,)) if mask is None else mask))
            else:
                state_labels = range(int(max(outcomes.state.max(initial=0), outcomes.next_state.max(initial=0))) + 1)
        if action_labels is None:
            action_labels = range(int(outcomes.action.max(initial=0)) + 1 if mask is None else mask.shape[1])
        return cls(outcomes, start, state_labels, action_labels, allowed, time_limit)

    @classmethod
    def from_arrays(
        cls,
        transitions: Any,
        rewards: Any,
        *,
        start: Any,
        terminal: Any = (),
        layout: str | Default = DEFAULT,
        time_limit: int | None = None,
        allowed: ArrayLike | None = None,
        states: LabelsLike = None,
        actions: LabelsLike = None,
    ) -> MDP:
        """A model from dense or sparse `transitions`, of shape (S, A, S).

        `layout="action-first"` takes (A, S, S). Either may also be a list of sparse matrices, and
        state-first one sparse (S·A, S) matrix. `rewards` is (S, A) in both layouts, or shaped like
        `transitions`. Episodes end on entering a `terminal` state (labels, or a mask), whose own rows are ignored.
        They also end in a state that no action leaves and where nothing is earned.

        `layout` is "state-first" if left out. With as many actions as states, only you can say, so it is needed.
        """
        from mcrs.sources.arrays import read_arrays

        outcomes, state_labels, action_labels, mask = read_arrays(
            transitions, rewards, terminal, layout, states, actions, allowed
        )
        return cls(outcomes, start, state_labels, action_labels, mask, time_limit)

    @property
    def outcomes(self) -> Outcomes:
        """The columns that `from_outcomes` takes."""
        return Outcomes(*self._model.outcomes())

    @cached_property
    def start(self) -> Floats:
        """The probability of starting in each state."""
        start = np.zeros(self.n_states)
        start[self._first.cells] = self._first.probabilities
        return frozen(start)

    def _world(self, limit: int | None) -> _native.Model:
        return self._model

    @cached_property
    def _live(self) -> Flags:
        live = np.zeros(self.n_states, bool)
        live[self._model.reachable(None, self._first)] = True
        return live

    @cached_property
    def _doomed(self) -> Flags:
        """The states from which no policy is sure to end."""
        return (self._model.ending_actions(np.where(self.allowed, 0.0, np.inf).ravel()) < 0) & self._acts

    @cached_property
    def _digest(self) -> int:
        return self._model.digest()

    def _own_start(self) -> _native.Start:
        return self._first

    def _reached(self, policy: Policy, start: _native.Start | None) -> Ints:
        return self._model.reachable(policy._table, start or self._first)

    def _may_never_end(
        self, policy: Policy, start: _native.Start | None, gamma: float, name: str = "the policy"
    ) -> bool:
        self._check_defined(policy, start)
        trap = self._model.may_never_end(policy._table, start or self._first)
        if trap is not None and gamma == 1:
            raise NonTerminatingError(
                f"{self._labelling.place(trap)}: {name} can reach this state and never end from it, so with gamma=1 "
                "its return has no value. Use gamma < 1, soften the policy, or ask policy_value with a time_limit. If "
                "episodes end in this state, mark it as terminal"
            )
        return trap is not None

    def _spread(
        self, target: Policy, behavior: Policy, gamma: float, limit: int | None, *, by_pair: bool, steps: int
    ) -> ModelSpread:
        """What the model knows of the returns from each state or pair, at a small share of the cost of `steps`."""
        budget = max(LEAST_BUDGET, 1 << (steps // STEPS_AN_OUTCOME).bit_length())
        key = target._digest, behavior._digest, gamma, limit, by_pair, budget
        if (known := self._spreads.get(key)) is None:
            moments = self._model.return_moments(Returns(target._table, behavior._table, gamma, limit, by_pair), budget)
            mean = variance = None
            if moments is not None:
                mean, variance = moments.reshape(-1, 2).T.copy().reshape(2, *self.allowed.shape[: 1 + by_pair])
            least, most = self._model.reward_range(target._table)
            if len(self._spreads) >= SPREADS_KEPT:
                self._spreads.clear()
            known = self._spreads[key] = ModelSpread(mean, variance, most - least)
        return known

    def _episode_spread(
        self, target: Policy, behavior: Policy, gamma: float, limit: int | None, start: _native.Start, steps: int
    ) -> ModelSpread:
        """The same, for the return of a whole episode."""
        known = self._spread(target, behavior, gamma, limit, by_pair=start.by_pair, steps=steps)
        if known.mean is None or known.variance is None:
            return known
        cells, chances = start.cells, start.probabilities
        means, variances = known.mean.ravel()[cells], known.variance.ravel()[cells]
        mean = chances @ means
        return ModelSpread(np.array(mean), np.array(chances @ (variances + (means - mean) ** 2)), known.reward_span)

    def with_clock(self, time_limit: int | None = None) -> MDP:
        """The model whose states are `(step, state)`, with steps from 0, and in which the time limit is a real ending.

        Its policies can act on the time that is left, so `exact.solve` gives the best one within the limit.
        """
        limit = self._clock_limit(time_limit)
        state, action, next_state, probability, reward, terminated = self.outcomes
        if limit * len(state) > MAX_SIZE:
            raise ValueError(f"with a clock there would be {limit * len(state):,} outcomes: the limit is {MAX_SIZE:,}")
        step, size = np.arange(limit)[:, None], self.n_states
        columns = (
            step * size + state,
            action,
            np.minimum(step + 1, limit - 1) * size + next_state,
            probability,
            reward,
            terminated | (step == limit - 1),
        )
        outcomes = Outcomes(*(np.broadcast_to(column, (limit, len(state))).ravel() for column in columns))
        start, allowed = np.pad(self.start, (0, (limit - 1) * size)), np.tile(self.allowed, (limit, 1))
        return MDP(outcomes, start, self._clocked_states(limit), self.actions, allowed, None)


def _labels(name: str, given: LabelsLike, *columns: Any) -> Labels | None:
    if given is None and all(starts_with(column, (str, tuple)) for column in columns):
        given = dict.fromkeys(plain(label) for column in columns for label in column)
    return None if given is None else as_labels(name, given)


def _indices(name: str, column: Any, labels: Labels | None, length: int | None) -> Ints:
    if labels is not None and starts_with(column, (str, tuple)):
        column = [locate(labels, label, f"{name} in row {row}") for row, label in enumerate(column)]
    return integers(name, column, (length,))
