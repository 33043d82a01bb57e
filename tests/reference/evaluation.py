"""The value of a policy from logs. `counts` says how often each episode is in the sample, which lets a
test differentiate an estimate by one episode's presence."""

import math
from collections import Counter, defaultdict

from .tables import product, terms


def weight(steps, target, t):
    """W_t. An episode that has ended keeps its last weight."""
    return product(target[step.state][step.action] / step.behavior_prob for step in steps[: t + 1])


def first_step_terms(estimator, steps, target, gamma, q=None):
    """The numerator, denominator and weight of a whole episode, for the estimators that tables have too."""
    ratios = [target[it.state][it.action] / it.behavior_prob for it in steps]
    qs = [0 if q is None else q[it.state][it.action] for it in steps]
    vs = [0 if q is None else sum(p * x for p, x in zip(target[it.state], q[it.state], strict=True)) for it in steps]
    return terms(estimator, [it.reward for it in steps], ratios, gamma, qs, vs, 0)


def first_step(estimator, episodes, counts, target, gamma, q=None):
    each = [first_step_terms(estimator, steps, target, gamma, q) for steps, _ in episodes]
    numerator, denominator = (sum(count * it[k] for count, it in zip(counts, each, strict=True)) for k in (0, 1))
    return numerator / denominator


def per_step_weighted(episodes, counts, target, gamma, q=None):
    """wpdis or, with `q`, wdr."""

    def share(steps, t):
        return weight(steps, target, t) / sum(
            count * weight(other, target, t) for (other, _), count in zip(episodes, counts, strict=True)
        )

    total = 0
    for (steps, _), count in zip(episodes, counts, strict=True):
        for t, (state, action, reward, _) in enumerate(steps):
            total += count * gamma**t * share(steps, t) * reward
            if q is not None:
                v = sum(p * value for p, value in zip(target[state], q[state], strict=True))
                total += count * gamma**t * (share(steps, t - 1) * v - share(steps, t) * q[state][action])
    return total


def marginalised(episodes, counts, target, gamma):
    distribution, total = defaultdict(float), 0
    for (steps, _), count in zip(episodes, counts, strict=True):
        distribution[steps[0].state] += count / sum(counts)
    for t in range(max(len(steps) for steps, _ in episodes)):
        running = [(steps, count) for (steps, _), count in zip(episodes, counts, strict=True) if len(steps) > t]
        following = defaultdict(float)
        for steps, count in running:
            state, action, reward, behavior_prob = steps[t]
            present = sum(other_count for other, other_count in running if other[t].state == state)
            mass = distribution[state] * count / present * target[state][action] / behavior_prob
            total += gamma**t * mass * reward
            if len(steps) > t + 1:
                following[steps[t + 1].state] += mass
        distribution = following
    return total


def fitted_action_values(episodes, counts, target, gamma, horizon, staying=None):
    """Q in the fitted model, with 1 to `horizon` steps to go. An unseen pair is the logged average of its state."""
    outcomes = defaultdict(list)
    for number, (steps, stopped_in) in enumerate(episodes):
        for t, (step, after) in enumerate(zip(steps, [it.state for it in steps[1:]] + [stopped_in], strict=True)):
            if count := counts[number] * (staying[number][t] if staying else 1):
                outcomes[step.state, step.action].append((count, step.reward, after))
                outcomes[step.state].append((count, step.reward, after))

    def mean(seen, v):
        total = sum(count * (reward + (0 if after is None else gamma * v[after])) for count, reward, after in seen)
        return total / sum(count for count, _, _ in seen) if seen else 0

    v, tables = [0] * len(target), []
    for _ in range(horizon):
        tables.append(
            [
                [mean(outcomes[state, action] or outcomes[state], v) for action in range(len(row))]
                for state, row in enumerate(target)
            ]
        )
        v = [sum(p * value for p, value in zip(*rows, strict=True)) for rows in zip(target, tables[-1], strict=True)]
    return tables


def model(episodes, counts, target, gamma, horizon, staying=None):
    """Steps count by any ratios for `staying`."""
    q = fitted_action_values(episodes, counts, target, gamma, horizon, staying)[-1]
    firsts = [
        sum(p * value for p, value in zip(target[steps[0].state], q[steps[0].state], strict=True))
        for steps, _ in episodes
    ]
    return sum(count * first for count, first in zip(counts, firsts, strict=True)) / sum(counts)


def likelihood_lower_bound(x, chi_squared):
    """The largest m at which 2 max over 0 ≤ λ ≤ 1/m of Σ log(1 + λ (x − m)) reaches `chi_squared`."""
    repeats, least = Counter(x).items(), min(x)

    def statistic(m):
        low, high = 0, 1 / m
        for _ in range(60):
            stake = (low + high) / 2
            rising = 1 + stake * (least - m) > 0 and sum(n * (it - m) / (1 + stake * (it - m)) for it, n in repeats) > 0
            low, high = (stake, high) if rising else (low, stake)
        return 2 * sum(n * math.log1p(low * (it - m)) for it, n in repeats)

    low, high = 0, sum(x) / len(x)
    for _ in range(50 * (high > 0)):
        middle = (low + high) / 2
        low, high = (middle, high) if statistic(middle) >= chi_squared else (low, middle)
    return low


def likelihood_interval(weights, returns, low, high, chi_squared):
    weights = [it / max(1, sum(weights) / len(weights)) for it in weights]
    above = likelihood_lower_bound([w * (g - low) for w, g in zip(weights, returns, strict=True)], chi_squared)
    below = likelihood_lower_bound([w * (high - g) for w, g in zip(weights, returns, strict=True)], chi_squared)
    return low + above, high - below
