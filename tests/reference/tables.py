"""Value tables, from the sums that define each estimator."""

import math
from collections import defaultdict


def product(numbers):
    return math.prod(numbers, start=1)


def terms(estimator, rewards, ratios, gamma, q, v, baseline):
    """The numerator, the denominator and the importance weight of a visit, from the steps that follow it."""
    length = len(rewards)
    discounted = sum(gamma**k * rewards[k] for k in range(length))
    weight = product(ratios)
    if estimator in ("is", "wis"):
        numerator = weight * discounted
    elif estimator in ("dais", "wdais"):
        # Discounting is a chance of stopping: each flat partial return has only the ratios up to its horizon.
        chances = [(1 - gamma) * gamma ** (h - 1) if h < length else gamma ** (h - 1) for h in range(1, length + 1)]
        parts = [chance * product(ratios[:h]) for h, chance in enumerate(chances, 1)]
        numerator, weight = sum(part * sum(rewards[:h]) for h, part in enumerate(parts, 1)), sum(parts)
    else:
        numerator = sum(
            gamma**k * (product(ratios[: k + 1]) * (rewards[k] - q[k]) + product(ratios[:k]) * v[k])
            for k in range(length)
        )
    if estimator in ("wis", "wdais"):
        return numerator, weight, weight
    return numerator + baseline * (1 - weight), 1, weight


def values(
    episodes,
    target=None,
    *,
    by_pair,
    estimator="wis",
    gamma=1,
    visits="first",
    q=None,
    clip=None,
    baseline=0,
    lookahead=None,
    tail=None,
    window=None,
    counts=None,
    clusters=None,
    staying=None,
):
    """For each cell that was visited: its value, standard error, number of visits and effective sample size.

    By episode, `counts` has the sampling weights, `clusters` the independent units, and `staying` each step's ratio
    for staying under observation.
    """
    units = defaultdict(dict)
    for number, (steps, stopped_in) in enumerate(episodes):
        count, unit = counts[number] if counts else 1, clusters[number] if clusters else number
        visited = set()
        for t, step in enumerate(steps[:window]):
            cell = (step.state, step.action) if by_pair else step.state
            if visits == "first" and cell in visited:
                continue
            visited.add(cell)
            ahead = steps[t : t + (lookahead or len(steps))]
            rewards = [it.reward for it in ahead]
            last_state = steps[t + len(ahead)].state if t + len(ahead) < len(steps) else stopped_in
            if last_state is not None and tail is not None:
                rewards[-1] += gamma * tail[last_state]
            ratios = [1 if target is None else target[it.state][it.action] / it.behavior_prob for it in ahead]
            ratios = [ratio if clip is None else min(ratio, clip) for ratio in ratios]
            qs = [0 if q is None else q[it.state][it.action] for it in ahead]
            vs = [
                0 if q is None else sum(p * value for p, value in zip(target[it.state], q[it.state], strict=True))
                for it in ahead
            ]
            if by_pair:
                ratios[0], qs[0], vs[0] = 1, 0, 0
            if staying:
                ratios = [ratio * staying[number][t + k] for k, ratio in enumerate(ratios)]
            visit = *(count * it for it in terms(estimator, rewards, ratios, gamma, qs, vs, baseline)), 1
            units[cell][unit] = [a + b for a, b in zip(units[cell].get(unit, [0] * 4), visit, strict=True)]
    return {cell: summary(*zip(*sums.values(), strict=True)) for cell, sums in units.items()}


def summary(numerators, denominators, weights, visits):
    """A ratio of sums over independent units, with the delta method's standard error."""
    n, total = len(numerators), sum(denominators)
    size = sum(weights) ** 2 / sum(weight**2 for weight in weights) if any(weights) else 0
    if total == 0:
        return math.nan, math.nan, sum(visits), size
    value = sum(numerators) / total
    squares = sum(
        ((numerator - value * denominator) / total) ** 2
        for numerator, denominator in zip(numerators, denominators, strict=True)
    )
    return value, math.sqrt(squares * n / (n - 1)) if n > 1 else math.nan, sum(visits), size


def advantages(episodes, v, gamma, lam):
    result = []
    for steps, stopped_in in episodes:
        following = [v[step.state] for step in steps[1:]] + [0 if stopped_in is None else v[stopped_in]]
        errors = [step.reward + gamma * after - v[step.state] for step, after in zip(steps, following, strict=True)]
        result += [sum((gamma * lam) ** k * error for k, error in enumerate(errors[t:])) for t in range(len(steps))]
    return result
