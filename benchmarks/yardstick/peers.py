"""What a user would write with NumPy and SciPy, where there is no tuned loop. They check no input."""

import numpy as np
from numba import njit, uint64
from scipy import sparse
from scipy.sparse import linalg

from .loops import SEED, _draw, _next, choice_table, outcome_table
from .workloads import Model


def exact_values(model: Model, policy: np.ndarray, gamma: float) -> np.ndarray:
    n_states, share = len(model.start), model.probability * policy[model.state, model.action]
    chain = sparse.csr_array((gamma * share * ~model.terminated, (model.state, model.next_state)), (n_states,) * 2)
    rewards = np.bincount(model.state, share * model.reward, n_states)
    return linalg.bicgstab(sparse.eye_array(n_states, format="csr") - chain, rewards, rtol=1e-12)[0]


def value_iteration(model: Model, gamma: float) -> np.ndarray:
    (n_states, n_actions), pair = model.shape, model.state * model.shape[1] + model.action
    onward = sparse.csr_array(
        (gamma * model.probability * ~model.terminated, (pair, model.next_state)), (n_states * n_actions, n_states)
    )
    rewards, values = np.bincount(pair, model.probability * model.reward), np.zeros(n_states)
    while True:
        before, values = values, (rewards + onward @ values).reshape(n_states, n_actions).max(axis=1)
        if np.abs(values - before).max() < 1e-11:
            return values


@njit
def _rollout(episodes, room, limit, n_actions, start, behavior, probabilities, outcomes, rng):
    states, actions, rewards, chances = (
        np.empty(room, np.int32),
        np.empty(room, np.int32),
        np.empty(room),
        np.empty(room),
    )
    offsets, row = np.zeros(episodes + 1, np.int64), 0
    for episode in range(episodes):
        word, rng = _next(rng)
        code = uint64(start[2][_draw(word, uint64(0), start)]) << uint64(1)
        while not code & uint64(1) and row < room:
            state = code >> uint64(1)
            word, rng = _next(rng)
            action = uint64(behavior[2][_draw(word, state, behavior)])
            word, rng = _next(rng)
            drawn = _draw(word, state * uint64(n_actions) + action, outcomes)
            states[row], actions[row], rewards[row], chances[row] = (
                state,
                action,
                outcomes[3][drawn],
                probabilities[state, action],
            )
            code, row = uint64(outcomes[2][drawn]), row + 1
            if limit is not None and row - offsets[episode] == limit:  # Numba drops the test where there is no limit
                break
        offsets[episode + 1] = row
    return offsets, states[:row], actions[:row], rewards[:row], chances[:row]


def rollout(model: Model, policy: np.ndarray, time_limit: int | None = None):
    """Gives a function of the episodes, and of the steps to leave room for."""
    tables = choice_table(model.start[None]), choice_table(policy), policy, outcome_table(model)
    return lambda episodes, room: _rollout(episodes, room, time_limit, model.shape[1], *tables, SEED)


def padded_estimate(estimator: str, log: dict[str, np.ndarray], length: int, gamma: float) -> float:
    """A point estimate from equally long episodes."""
    reward, target, behavior, q, v = (
        log[name].reshape(-1, length) for name in ("reward", "target_prob", "behavior_prob", "q", "v")
    )
    weights, discount = np.cumprod(target / behavior, axis=1), gamma ** np.arange(length)
    if estimator.endswith("dais"):
        weights = weights * discount * np.append(np.full(length - 1, 1 - gamma), 1)
        return (weights * reward.cumsum(axis=1)).sum() / (weights.sum() if estimator == "wdais" else len(reward))
    if estimator.startswith("w"):
        weights = weights / weights.mean(axis=0)
    if estimator in ("is", "wis"):
        return (weights[:, -1] * (reward @ discount)).mean()
    if estimator.endswith("pdis"):
        return ((weights * reward) @ discount).mean()
    return ((weights * (reward - q) + np.column_stack([np.ones(len(v)), weights[:, :-1]]) * v) @ discount).mean()
