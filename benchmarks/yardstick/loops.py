"""Tuned single-thread Numba loops: the fastest alternative to mcrs that we have measured.

They check no input and guard against no overflow. Each public function builds its tables and
returns a function of the amount of work, so that only the loop itself is timed.
"""

import numpy as np
from numba import int64, njit, uint64

from .workloads import Model

inline = njit(inline="always")
SEED = tuple(np.random.SeedSequence(1).generate_state(4, np.uint64))


@inline
def _rotate(x, k):
    return (x << uint64(k)) | (x >> uint64(64 - k))


@inline
def _next(rng):
    """xoshiro256++, its state kept in registers."""
    a, b, c, d = rng
    word = _rotate(a + d, 23) + a
    shifted = b << uint64(17)
    c ^= a
    d ^= b
    return word, (a ^ d, b ^ c, c ^ shifted, _rotate(d, 45))


@inline
def _below(word, n):
    return ((word >> uint64(32)) * uint64(n)) >> uint64(32)


@inline
def _draw(word, row, table):
    """The alias slot and side that `word` selects in `row`."""
    offsets, threshold = table[0], table[1]
    first = uint64(offsets[row])
    slot = first + _below(word, uint64(offsets[row + uint64(1)]) - first)
    return slot, uint64((word & uint64(0xFFFFFFFF)) > uint64(threshold[slot]))


@njit
def _alias(offsets, probability):
    keep, other = np.ones(len(probability)), np.arange(len(probability))
    for row in range(len(offsets) - 1):
        first, last = offsets[row], offsets[row + 1]
        scaled = probability[first:last] * (last - first) / probability[first:last].sum()
        small = [i for i in range(last - first) if scaled[i] < 1]
        large = [i for i in range(last - first) if scaled[i] >= 1]
        while small and large:
            i, j = small.pop(), large.pop()
            keep[first + i], other[first + i] = scaled[i], first + j
            scaled[j] -= 1 - scaled[i]
            (small if scaled[j] < 1 else large).append(j)
    return keep, other


def _table(row, probability, code, reward=None):
    """Alias rows whose slots hold both sides' code and reward."""
    offsets = np.searchsorted(row, np.arange(row.max() + 2))
    keep, other = _alias(offsets, probability)
    sides = np.column_stack([np.arange(len(row)), other])
    reward = np.zeros(len(row)) if reward is None else reward
    threshold = (keep * (2**32 - 1)).astype(np.uint32)
    return offsets.astype(np.uint32), threshold, code[sides].astype(np.uint32), reward[sides]


def choice_table(probabilities):
    row, column = np.nonzero(probabilities)
    return _table(row, probabilities[row, column], column)


def outcome_table(model):
    row = model.state * model.shape[1] + model.action
    return _table(row, model.probability, model.next_state * 2 + model.terminated, model.reward)


@njit
def _state_values(episodes, gamma, n_states, start, chain, rng):
    moments, stamp = np.zeros((n_states, 3)), np.full(n_states, -1)
    states, rewards, first = np.empty(1 << 20, np.uint32), np.empty(1 << 20), np.empty(1 << 20)
    for episode in range(episodes):
        word, rng = _next(rng)
        state, length = uint64(start[2][_draw(word, uint64(0), start)]), 0
        while True:
            word, rng = _next(rng)
            drawn, t = _draw(word, state, chain), uint64(length)
            states[t], rewards[t], first[t] = state, chain[3][drawn], stamp[state] != episode
            stamp[state] = episode
            length += 1
            code = uint64(chain[2][drawn])
            state = code >> uint64(1)
            if code & uint64(1):
                break
        total = 0.0
        for back in range(length - 1, -1, -1):
            t = uint64(back)
            total = rewards[t] + gamma * total
            moments[states[t], 0] += first[t]
            moments[states[t], 1] += first[t] * total
            moments[states[t], 2] += first[t] * total * total
    return moments[:, 1] / moments[:, 0]


def state_values(model: Model, policy: np.ndarray, gamma: float):
    """First-visit V, with the policy folded into the transitions and equal outcomes merged."""
    probability = model.probability * policy[model.state, model.action]
    code = model.next_state * 2 + model.terminated
    order = np.lexsort((model.reward, code, model.state))
    order = order[probability[order] > 0]
    state, code, reward = model.state[order], code[order], model.reward[order]
    new = np.flatnonzero(np.r_[True, (np.diff(state) != 0) | (np.diff(code) != 0) | (np.diff(reward) != 0)])
    chain = _table(state[new], np.add.reduceat(probability[order], new), code[new], reward[new])
    start = choice_table(model.start[None])
    return lambda episodes: _state_values(episodes, gamma, model.shape[0], start, chain, SEED)


@njit
def _action_values(episodes, gamma, ratio, n_actions, start, behavior, outcomes, rng):
    moments, stamp = np.zeros((len(ratio), 4)), np.full(len(ratio), -1)
    pairs, rewards, first = np.empty(1 << 20, np.uint32), np.empty(1 << 20), np.empty(1 << 20)
    for episode in range(episodes):
        word, rng = _next(rng)
        state, length = uint64(start[2][_draw(word, uint64(0), start)]), 0
        while True:
            word, rng = _next(rng)
            pair = state * uint64(n_actions) + uint64(behavior[2][_draw(word, state, behavior)])
            word, rng = _next(rng)
            drawn, t = _draw(word, pair, outcomes), uint64(length)
            pairs[t], rewards[t], first[t] = pair, outcomes[3][drawn], stamp[pair] != episode
            stamp[pair] = episode
            length += 1
            code = uint64(outcomes[2][drawn])
            state = code >> uint64(1)
            if code & uint64(1):
                break
        total, weight = 0.0, 1.0
        for back in range(length - 1, -1, -1):
            t = uint64(back)
            total = rewards[t] + gamma * total
            counted = first[t] * weight
            moments[pairs[t], 0] += counted
            moments[pairs[t], 1] += counted * total
            moments[pairs[t], 2] += counted * total * total
            moments[pairs[t], 3] += counted * counted
            weight *= ratio[pairs[t]]
    return moments[:, 1] / moments[:, 0]


def action_values(model: Model, policy: np.ndarray, behavior: np.ndarray, gamma: float):
    """First-visit Q by weighted importance sampling; on-policy where `behavior` is `policy`."""
    tables = choice_table(model.start[None]), choice_table(behavior), outcome_table(model)
    ratio = (policy / behavior).ravel()
    return lambda episodes: _action_values(episodes, gamma, ratio, model.shape[1], *tables, SEED).reshape(model.shape)


@njit
def _on_policy_control(episodes, gamma, epsilon, n_states, n_actions, start, outcomes, rng):
    q, visits = np.zeros(n_states * n_actions), np.zeros(n_states * n_actions)
    greedy, stamp = np.zeros(n_states, np.uint32), np.full(n_states * n_actions, -1)
    states, pairs = np.empty(1 << 20, np.uint32), np.empty(1 << 20, np.uint32)
    rewards, first = np.empty(1 << 20), np.empty(1 << 20, np.bool_)
    explore, width = uint64(epsilon * 2**32), uint64(n_actions)
    for episode in range(episodes):
        word, rng = _next(rng)
        state, length = uint64(start[2][_draw(word, uint64(0), start)]), 0
        while True:
            word, rng = _next(rng)
            action = _below(word, n_actions) if word & uint64(0xFFFFFFFF) < explore else uint64(greedy[state])
            pair = state * width + action
            word, rng = _next(rng)
            drawn, t = _draw(word, pair, outcomes), uint64(length)
            states[t], pairs[t], rewards[t], first[t] = state, pair, outcomes[3][drawn], stamp[pair] != episode
            stamp[pair] = episode
            length += 1
            code = uint64(outcomes[2][drawn])
            state = code >> uint64(1)
            if code & uint64(1):
                break
        total = 0.0
        for back in range(length - 1, -1, -1):
            t = uint64(back)
            total = rewards[t] + gamma * total
            if first[t]:
                visits[pairs[t]] += 1
                q[pairs[t]] += (total - q[pairs[t]]) / visits[pairs[t]]
                row, best = uint64(states[t]) * width, uint64(0)
                for action in range(uint64(1), width):
                    best = action if q[row + action] > q[row + best] else best
                greedy[states[t]] = best
    return greedy


def on_policy_control(model: Model, epsilon: float, gamma: float):
    """First-visit epsilon-greedy control, improving after every episode; gives the greedy actions."""
    tables = choice_table(model.start[None]), outcome_table(model)
    return lambda episodes: _on_policy_control(episodes, gamma, epsilon, *model.shape, *tables, SEED)


@inline
def _deal(hard, ace, rng):
    word, rng = _next(rng)
    card = min(int64(_below(word, 13)) + 1, 10)
    return hard + card, ace | (card == 1), rng


@inline
def _total(hard, ace):
    return hard + 10 * (ace & (hard <= 11))


@njit
def _blackjack(episodes, learn, rng):
    q, visits, squares = np.zeros(400), np.zeros(400), np.zeros(400)
    hits, pairs = (np.arange(200) < 160).astype(np.uint8), np.empty(32, np.uint64)
    for _ in range(episodes):
        if learn:
            word, rng = _next(rng)
            pair = int64(_below(word, 400))
            hit, ace, shown = pair & 1, pair & 2 != 0, (pair >> 2) % 10 + 1
            hard = pair // 40 + 12 - 10 * ace
        else:
            shown, _, rng = _deal(0, False, rng)
            hard, ace, rng = _deal(0, False, rng)
            hard, ace, rng = _deal(hard, ace, rng)
            while _total(hard, ace) < 12:
                hard, ace, rng = _deal(hard, ace, rng)
            hit = 0
        length = 0
        while True:
            player = _total(hard, ace)
            state = uint64(((player - 12) * 10 + shown - 1) * 2 + (player != hard))
            if length or not learn:
                hit = int64(hits[state])
            pairs[length] = state * uint64(2) + uint64(hit)
            length += 1
            if not hit:
                dealer, dealer_ace, rng = _deal(shown, shown == 1, rng)
                while _total(dealer, dealer_ace) < 17:
                    dealer, dealer_ace, rng = _deal(dealer, dealer_ace, rng)
                dealer = _total(dealer, dealer_ace)
                dealer = 0 if dealer > 21 else dealer
                reward = float(int64(player > dealer) - int64(player < dealer))
                break
            hard, ace, rng = _deal(hard, ace, rng)
            if hard > 21:
                reward = -1.0
                break
        for t in range(length):
            pair = pairs[t]
            visits[pair] += 1
            if learn:
                q[pair] += (reward - q[pair]) / visits[pair]
                state = pair >> uint64(1)
                hits[state] = q[state * uint64(2) + uint64(1)] > q[state * uint64(2)]
            else:
                q[pair] += reward
                squares[pair] += reward * reward
    return (q if learn else q / visits).reshape(10, 10, 2, 2)


def blackjack(learn: bool):
    """Exploring starts, or prediction for sticking on 20; gives Q[sum - 12, dealer - 1, ace, hit]."""
    return lambda episodes: _blackjack(episodes, learn, SEED)


@njit(error_model="numpy")
def _five_estimators(length, gamma, behavior_prob, target_prob, reward, q, v):
    episodes = len(reward) // length
    discount, weighted, weights = gamma ** np.arange(length), np.zeros(length), np.zeros(length)
    terms, ordinary, robust = np.empty(episodes), 0.0, 0.0
    for episode in range(episodes):
        weight, total, per_decision, corrected = 1.0, 0.0, 0.0, 0.0
        for t in range(uint64(length)):
            i = uint64(episode * length) + t
            before = weight
            weight *= target_prob[i] / behavior_prob[i]
            gain = discount[t] * reward[i]
            total += gain
            per_decision += weight * gain
            weighted[t] += weight * gain
            weights[t] += weight
            corrected += discount[t] * (weight * (reward[i] - q[i]) + before * v[i])
        terms[episode] = per_decision
        ordinary += weight * total
        robust += corrected
    values = ordinary / episodes, ordinary / weights[-1], terms.mean(), (weighted / weights).sum(), robust / episodes
    return values, terms


def five_estimators(log: dict[str, np.ndarray], length: int, gamma: float):
    """Gives (is, wis, pdis, wpdis, dr) and each episode's pdis term."""
    columns = [log[name] for name in ("behavior_prob", "target_prob", "reward", "q", "v")]
    return lambda: _five_estimators(length, gamma, *columns)


@njit
def _bootstrap(terms, resamples, rng):
    means = np.empty(resamples)
    for resample in range(resamples):
        total = 0.0
        for _ in range(len(terms)):
            word, rng = _next(rng)
            total += terms[_below(word, len(terms))]
        means[resample] = total / len(terms)
    return means


def pdis_bootstrap(log: dict[str, np.ndarray], length: int, gamma: float):
    """The 95% percentile interval of pdis."""
    estimate = five_estimators(log, length, gamma)
    return lambda resamples: np.quantile(_bootstrap(estimate()[1], resamples, SEED), [0.025, 0.975])
