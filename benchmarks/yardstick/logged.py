"""Point estimates from a log with states, as Numba loops and NumPy. They check no input, and give no error bars."""

from typing import NamedTuple

import numpy as np
from numba import njit


class Log(NamedTuple):
    offsets: np.ndarray
    state: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    behavior_prob: np.ndarray


@njit
def _tallies(log, shape, first, stride):
    visits, rewards, moves = np.zeros(shape), np.zeros(shape), np.zeros((*shape, shape[0]))
    for episode in range(first, len(log.offsets) - 1, stride):
        end = log.offsets[episode + 1]
        for row in range(log.offsets[episode], end):
            state, action = log.state[row], log.action[row]
            visits[state, action] += 1
            rewards[state, action] += log.reward[row]
            if row + 1 < end:
                moves[state, action, log.state[row + 1]] += 1
    return np.maximum(visits, 1), rewards, moves


def _fitted_q(log: Log, target: np.ndarray, gamma: float, first: int = 0, stride: int = 1) -> np.ndarray:
    visits, rewards, moves = _tallies(log, target.shape, first, stride)
    chain = np.einsum("sa,sat->st", target / visits, moves)
    values = np.linalg.solve(np.eye(len(chain)) - gamma * chain, (target * rewards / visits).sum(axis=1))
    return (rewards + gamma * moves @ values) / visits


def model(log: Log, target: np.ndarray, gamma: float) -> float:
    return (_fitted_q(log, target, gamma) * target).sum(axis=1)[log.state[log.offsets[:-1]]].mean()


@njit
def _wdr(log, target, gamma, q, v):
    episodes, longest = len(log.offsets) - 1, np.diff(log.offsets).max()
    sums, value = np.zeros((longest + 1, 3)), 0.0  # weights, weighted errors, weights of the episodes just ended
    for episode in range(episodes):
        first, end, half, weight = log.offsets[episode], log.offsets[episode + 1], episode % 2, 1.0
        value += v[half, log.state[first]] / episodes
        for row in range(first, end):
            state, action = log.state[row], log.action[row]
            weight *= target[state, action] / log.behavior_prob[row]
            onward = v[half, log.state[row + 1]] if row + 1 < end else 0.0
            sums[row - first, 0] += weight
            sums[row - first, 1] += weight * (log.reward[row] + gamma * onward - q[half, state, action])
        sums[end - first, 2] += weight
    return value + (gamma ** np.arange(longest + 1) * sums[:, 1] / (sums[:, 0] + sums[:, 2].cumsum())).sum()


def wdr(log: Log, target: np.ndarray, gamma: float) -> float:
    """Each half of the episodes is judged with the model of the other."""
    q = np.array([_fitted_q(log, target, gamma, first, 2) for first in (1, 0)])
    return _wdr(log, target, gamma, q, (q * target).sum(axis=2))


@njit
def mis(log, target, gamma):
    rows, ends, value, discount = log.offsets[:-1].copy(), log.offsets[1:].copy(), 0.0, 1.0
    reach = np.bincount(log.state[rows], minlength=len(target)) / len(rows)
    while len(rows):
        share, reach = reach / np.maximum(np.bincount(log.state[rows], minlength=len(target)), 1), np.zeros_like(reach)
        for row, end in zip(rows, ends):  # noqa: B905 (Numba has no strict=)
            mass = share[log.state[row]] * target[log.state[row], log.action[row]] / log.behavior_prob[row]
            value += discount * mass * log.reward[row]
            if row + 1 < end:
                reach[log.state[row + 1]] += mass
        going = rows + 1 < ends
        rows, ends, discount = rows[going] + 1, ends[going], discount * gamma
    return value


@njit
def action_values(log, target, gamma):
    """Weighted importance sampling, at every visit."""
    sums, weights = np.zeros_like(target), np.zeros_like(target)
    for episode in range(len(log.offsets) - 1):
        value, weight = 0.0, 1.0
        for row in range(log.offsets[episode + 1] - 1, log.offsets[episode] - 1, -1):
            state, action, value = log.state[row], log.action[row], log.reward[row] + gamma * value
            sums[state, action] += weight * value
            weights[state, action] += weight
            weight *= target[state, action] / log.behavior_prob[row]
    return sums / weights


@njit
def _sweep(log, greedy, gamma, q):
    weights = np.zeros_like(q)
    for episode in range(len(log.offsets) - 1):
        value, weight = 0.0, 1.0
        for row in range(log.offsets[episode + 1] - 1, log.offsets[episode] - 1, -1):
            state, action, value = log.state[row], log.action[row], log.reward[row] + gamma * value
            weights[state, action] += weight
            q[state, action] += (value - q[state, action]) * weight / weights[state, action]
            if action != greedy[state]:
                break
            weight /= log.behavior_prob[row]


def control(log: Log, target: np.ndarray, gamma: float) -> np.ndarray:
    """Sweeps until the greedy policy repeats, or 100 times. `target` gives only the shape."""
    q, greedy, seen = np.zeros_like(target), np.zeros(len(target), int), set()
    while len(seen) < 100 and greedy.tobytes() not in seen:
        seen.add(greedy.tobytes())
        _sweep(log, greedy, gamma, q)
        greedy = q.argmax(axis=1)
    return greedy


@njit
def weights_and_returns(log, target, gamma):
    weights, returns = np.ones(len(log.offsets) - 1), np.zeros(len(log.offsets) - 1)
    for episode in range(len(weights)):
        for row in range(log.offsets[episode + 1] - 1, log.offsets[episode] - 1, -1):
            weights[episode] *= target[log.state[row], log.action[row]] / log.behavior_prob[row]
            returns[episode] = log.reward[row] + gamma * returns[episode]
    return weights, returns


def distribution(log: Log, target: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    weights, returns = weights_and_returns(log, target, gamma)
    order = returns.argsort()
    return returns[order], weights[order].cumsum() / weights.sum()


def counts(log: Log, target: np.ndarray, gamma: float) -> list[np.ndarray]:
    """Of the pairs, their rewards and their moves. `target` gives only the shape."""
    pairs = log.state * target.shape[1] + log.action
    moves = pairs[:-1] * len(target) + log.state[1:]
    return [np.bincount(pairs), np.bincount(pairs, log.reward), np.bincount(moves)]
