"""The truth for an `MDP`, to hold estimates against."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mcrs.arguments import DEFAULT, Default, Flags, Floats, Ints, frozen, number
from mcrs.dynamics import Dynamics
from mcrs.errors import NonTerminatingError
from mcrs.matching import as_policy
from mcrs.origin import GIVEN
from mcrs.policy import Policy, PolicyLike
from mcrs.results.display import Column, Result
from mcrs.sources.mdp import MDP
from mcrs.table import allowed_mask, traced

__all__ = ["Solution", "action_values", "policy_value", "solve", "state_values"]

SWEEPS = 20  # of value iteration between exact evaluations
TIE = 1e-11  # beside the size of the values


def state_values(mdp: MDP, policy: PolicyLike, *, gamma: float = 1.0) -> Floats:
    """V, without the time limit. Terminal states are 0.

    A state that has no value is NaN if the policy cannot reach it, and otherwise an error.

    >>> state_values(MDP.from_outcomes([0, 0], [0, 0], [0, 0], [0.5, 0.5], [1, 1], [False, True], start=0), [0])
    array([2.])
    """
    dynamics, gamma = Dynamics.of(mdp), number("gamma", gamma, 0, 1)
    return _discounted(_state_values(mdp, dynamics, as_policy(policy, mdp), gamma, mdp._first), gamma)


def _discounted(values: Floats, gamma: float) -> Floats:
    """So that they are not taken for a `tail` under another discount."""
    marked: Floats = traced(values, GIVEN, gamma=gamma)
    return marked


def _state_values(mdp: MDP, dynamics: Dynamics, policy: Policy, gamma: float, start: Any) -> Floats:
    mdp._may_never_end(policy, start, gamma)
    unknown = mdp._model.ill_defined_states(policy._table, gamma == 1) & mdp._acts
    values = dynamics.values(policy._probabilities * ~unknown[:, None], gamma)
    if unknown.any():
        outcomes = mdp.outcomes
        is_terminal = ~policy._defined & np.isin(np.arange(mdp.n_states), outcomes.next_state[outcomes.terminated])
        values[unknown & (mdp._live | ~is_terminal)] = np.nan
    return values


def action_values(mdp: MDP, policy: PolicyLike, *, gamma: float = 1.0) -> Floats:
    """Q, without the time limit. Terminal states are 0, and other actions that are not allowed NaN."""
    dynamics, gamma = Dynamics.of(mdp), number("gamma", gamma, 0, 1)
    values = _state_values(mdp, dynamics, as_policy(policy, mdp), gamma, mdp._first)
    return _discounted(_masked(mdp, dynamics.backup(values, gamma), mdp.allowed), gamma)


def _masked(mdp: MDP, q: Floats, allowed: Flags) -> Floats:
    return np.where(allowed | ~mdp._acts[:, None], q, np.nan)


def policy_value(
    mdp: MDP,
    policy: PolicyLike,
    *,
    gamma: float = 1.0,
    time_limit: int | Default | None = DEFAULT,
    start: Any = None,
    first_action: Any = None,
) -> float:
    """The expected return of an episode, within the time limit: by default the model's own, and `None` for none."""
    dynamics, gamma = Dynamics.of(mdp), number("gamma", gamma, 0, 1)
    player, limit, first = as_policy(policy, mdp), mdp._limit(time_limit), mdp._start(start, first_action)
    assert first is not None
    if limit is None:
        values = _state_values(mdp, dynamics, player, gamma, first)
    else:
        mdp._check_defined(player, first)
        transitions, rewards = dynamics.chain(player._probabilities)
        values = np.zeros(mdp.n_states)
        for _ in range(limit - first.by_pair):
            before, values = values, rewards + gamma * (transitions @ values)
            if np.array_equal(before, values):
                break
    return float(
        first.probabilities @ (dynamics.backup(values, gamma).ravel() if first.by_pair else values)[first.cells]
    )


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Result):
    """An optimal deterministic policy, with V* and Q*."""

    policy: Policy
    state_values: Floats
    action_values: Floats

    def _heading(self) -> str:
        return "Optimal actions and values, without any time limit"

    def _table_columns(self, rows: Callable[[int], Any]) -> dict[str, Column]:
        return self.policy._choice_columns(np.arange(len(self.state_values)), rows, self.action_values, "value")


def solve(mdp: MDP, *, gamma: float = 1.0, allowed: ArrayLike | None = None) -> Solution:
    """The best policy that keeps to the `allowed` actions, by policy iteration.

    With γ = 1 it is the best of those that end their episodes. States from which none does are NaN.
    """
    dynamics, gamma = Dynamics.of(mdp), number("gamma", gamma, 0, 1)
    permitted = mdp.allowed if allowed is None else mdp.allowed & allowed_mask(allowed, mdp.states, mdp.actions)
    for state in np.flatnonzero(mdp._live & ~permitted.any(axis=1))[:1]:
        raise ValueError(f"{mdp._labelling.place(state)}: allowed leaves no action in this state")
    permitted = np.where(permitted.any(axis=1, keepdims=True), permitted, mdp.allowed)

    # The shortest way out is a start that ends, and strict improvements keep it so.
    actions = mdp._model.ending_actions(np.where(permitted, 0.0, np.inf).ravel())
    doomed = (actions < 0) & mdp._acts & (gamma == 1)
    for state in np.flatnonzero(doomed & (mdp.start > 0))[:1]:
        raise NonTerminatingError(
            f"{mdp._labelling.place(state)}: no policy is sure to end from this state. {mdp._ending_advice}"
        )
    actions = np.where(actions < 0, permitted.argmax(axis=1), actions)
    risky = (dynamics.transitions @ doomed.astype(float)).reshape(permitted.shape) > 0
    penalty = np.where(permitted & ~risky & ~doomed[:, None], 0.0, -np.inf)

    values = np.zeros(mdp.n_states)
    while True:
        policy = Policy._choosing(mdp, actions)
        if gamma == 1 and (endless := mdp._model.ill_defined_states(policy._table, True) & mdp._acts & ~doomed).any():
            raise NonTerminatingError(
                f"{mdp._labelling.place(int(endless.argmax()))}: a loop from here gains reward without end. "
                f"{mdp._ending_advice}"
            )
        values = dynamics.values(policy._probabilities * ~doomed[:, None], gamma, values)
        if not _improve(dynamics, gamma, penalty, actions, values):
            values[doomed] = np.nan
            q = _masked(mdp, dynamics.backup(values, gamma), permitted)
            return Solution(policy, frozen(_discounted(values, gamma)), frozen(_discounted(q, gamma)))


def _improve(dynamics: Dynamics, gamma: float, penalty: Floats, actions: Ints, values: Floats) -> bool:
    """A few sweeps of value iteration on `actions` and `values`. Says whether any action changed."""
    states = np.arange(len(values))
    for sweep in range(SWEEPS):
        q = dynamics.backup(values, gamma)
        best = (q + penalty).argmax(axis=1)
        kept, gained = q[states, actions], q[states, best] + penalty[states, best]
        better = gained > kept + TIE * np.abs(values).max()
        if not better.any():
            return sweep > 0
        actions[better] = best[better]
        values[:] = np.where(np.isfinite(gained), np.where(better, gained, kept), 0.0)
    return True
