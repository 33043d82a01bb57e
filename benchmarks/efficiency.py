"""The efficiency bound: the least standard deviation that one episode's worth of any estimator can have."""

from collections.abc import Iterator

import mcrs
import numpy as np
from scipy import sparse

NEGLIGIBLE = 1e-12


def _chain(env: mcrs.MDP, policy: mcrs.Policy, staying: np.ndarray | float = 1.0) -> sparse.csr_array:
    state, action, next_state, probability, _, terminated = env.outcomes
    size = len(env.states)
    mass = probability * policy.probabilities[state, action] * ~terminated * np.broadcast_to(staying, size)[state]
    return sparse.csr_array((mass, (state, next_state)), shape=(size, size))


def _occupancies(env: mcrs.MDP, chain: sparse.csr_array) -> Iterator[np.ndarray]:
    mass, step = np.asarray(env.start), 0
    while mass.sum() > NEGLIGIBLE and step != env.time_limit:
        yield mass
        mass, step = mass @ chain, step + 1


def visits(env: mcrs.MDP, policy: mcrs.Policy, staying: np.ndarray | float = 1.0) -> np.ndarray:
    """To each pair, in an episode that goes on being seen with the probability `staying` after each state."""
    return sum(_occupancies(env, _chain(env, policy, staying)))[:, None] * policy.probabilities


def efficiency_bound(
    env: mcrs.MDP, target: mcrs.Policy, behavior: mcrs.Policy, staying: np.ndarray | float = 1.0
) -> float:
    """For γ = 1, within the time limit. The dynamics are known to be the same at every step."""
    state, action, next_state, probability, reward, terminated = env.outcomes
    chain, taken = _chain(env, target), target.probabilities[state, action]
    occupancies, rewards = (
        list(_occupancies(env, chain)),
        np.bincount(state, probability * taken * reward, len(env.states)),
    )
    values = [np.zeros(len(env.states))]
    for _ in occupancies:
        values.append(rewards + chain @ values[-1])
    occupancy, later = np.array(occupancies), np.array(values[-2::-1])
    # What one more of each outcome does to the value.
    effects = taken * (occupancy.sum(axis=0)[state] * reward + ~terminated * (occupancy.T @ later)[state, next_state])
    pair, logged = state * len(env.actions) + action, visits(env, behavior, staying).ravel()
    noise = np.bincount(
        pair, probability * (effects - np.bincount(pair, probability * effects)[pair]) ** 2, logged.size
    )
    start, is_seen = np.asarray(env.start), logged > 0
    return float(np.sqrt(start @ (values[-1] - start @ values[-1]) ** 2 + noise[is_seen] @ (1 / logged[is_seen])))
