"""With γ = 1 a learned policy must end its episodes, unless it pays to last until the time limit."""

import numpy as np

from mcrs import _native, exact
from mcrs.control.practice import Practice
from mcrs.control.state import LearnerState
from mcrs.core.errors import NonTerminatingError
from mcrs.core.policy_table import PolicyTable
from mcrs.core.types import Flags, Floats, Ints
from mcrs.environments.environment import Environment
from mcrs.environments.mdp import MDP
from mcrs.models.tallies import Tallies
from mcrs.policy import Policy

ENOUGH_TO_END = 100  # episodes


def ending_in_model(env: MDP, state: LearnerState, actions: Ints, may_refuse: bool) -> Ints:
    """A policy that does better by playing on until the time limit must not be made to end."""
    mended = ending(env.sampler.model, state, actions)
    if may_refuse and _is_mostly_cut(env, state):
        _check_within_limit(env, state, env.outcomes.reward, env.outcomes.terminated)
    if may_refuse and env.time_limit is not None and (mended != actions).any():
        finite, endless = (
            exact.policy_value(env, Policy(PolicyTable.choosing(env.space, it))) for it in (mended, actions)
        )
        if endless > max(finite, 0) + 1e-9 * abs(finite) and _gains_without_end(env):
            raise _lasting_pays(env)
    return mended


def _is_mostly_cut(env: Environment, state: LearnerState) -> bool:
    return env.time_limit is not None and state.stretches.cut[-1] > state.stretches.episodes[-1] / 2


def _check_within_limit(env: Environment, state: LearnerState, reward: Floats, terminated: Flags) -> None:
    """That Q counts on no more than an episode has time to earn. If every step pays alike, that does no harm."""
    on_the_way = reward[~terminated]
    most = (env.time_limit or 0) * on_the_way.max(initial=0) + reward[terminated].max(initial=0)
    if (on_the_way != on_the_way[:1]).any() and on_the_way.max() > 0 and (state.q[state.tried] > most).any():
        raise _lasting_pays(env)


def _lasting_pays(env: Environment) -> NonTerminatingError:
    return NonTerminatingError(
        f"it pays to go on for ever, or far past the time limit, so with gamma=1 the actions have no values within "
        f"it. {env.sampler.ending_advice}"
    )


def _gains_without_end(env: MDP) -> bool:
    try:
        exact.solve(env)
    except NonTerminatingError:
        return True
    return False


def ending_in_simulator(env: Environment, practice: Practice, actions: Ints) -> Ints:
    state = practice.state
    episodes, cut = state.stretches.episodes, state.stretches.cut
    if cut.sum() == episodes.sum() >= ENOUGH_TO_END:
        raise NonTerminatingError(
            f"none of {episodes.sum():,.0f} episodes ended before it was cut, so with gamma=1 the actions have no "
            f"values. {env.sampler.ending_advice}"
        )
    best = state.q[state.tried.any(axis=1)]
    if not cut.any() and np.count_nonzero(best == best.max(axis=1, keepdims=True)) == len(best):
        return actions  # it has always ended, and not by way of ties that were drawn afresh
    log, actions = practice.survey(), state.tried_actions()  # the survey may have found more states
    if _is_mostly_cut(env, state):
        terminated = np.zeros(log.n_steps, bool)
        terminated[log.offsets[1:] - 1] = ~log.truncated
        _check_within_limit(env, state, log.reward, terminated)
        if state.stretches.reward[-1] > 0:
            return actions  # it has learned to last until the time limit, which pays
    return ending(Tallies.count(log).as_model(), state, actions)


def ending(model: _native.Model, state: LearnerState, actions: Ints) -> Ints:
    """Where `actions` may never end their episodes, the least regrettable ones that do."""
    chosen = np.arange(state.q.shape[1]) == actions[:, None]
    endless = model.ill_defined_states(_native.Policy(chosen.ravel().astype(float), chosen.shape[1]), True)
    scores = np.where(state.tried, state.q, -1e300)
    regret = np.where(np.isfinite(state.q), scores.max(axis=1, keepdims=True) - scores, np.inf)
    mended = model.ending_actions(np.where(endless[:, None], regret, np.where(chosen, 0.0, np.inf)).ravel())
    return np.where(mended < 0, actions, mended)
