"""The test of the Markov property: within a pair, no summary of the past predicts a step's residual."""

import math
from collections import defaultdict

from .markov import Model, moves_of, size

FEWEST_VISITS, PAIRS_APART, MAX_RATIO = 10, 50, 5


def chi_squared_tail(x, degrees):
    """By the recurrence of the incomplete gamma function."""
    tail = math.erfc(math.sqrt(x / 2)) if degrees % 2 else 0
    return tail + sum(
        (x / 2) ** (k / 2) * math.exp(-x / 2) / math.gamma(k / 2 + 1) for k in range(degrees % 2, degrees, 2)
    )


def summaries(residuals, tilts, values, t):
    """At step t: the last residual and their sum, the last ratio and their sum, the last value, t and its own ratio."""
    last_residual, last_tilt, last_value = (it[t - 1] if t else 0 for it in (residuals, tilts, values))
    root = math.sqrt(t + 1)
    return last_residual, sum(residuals[:t]) / root, last_tilt, sum(tilts[:t]) / root, last_value, t / root, tilts[t]


def score(rows, summary):
    """The sum of residual × centred summary, and its variance: by its own squares, and if the two are independent."""
    total = sum(count for count, _, _ in rows)
    centre = sum(count * x[summary] for count, _, x in rows) / total
    spread = sum(count * (x[summary] - centre) ** 2 for count, _, x in rows)
    if spread <= 1e-4 * sum(count * x[summary] ** 2 for count, _, x in rows):
        return None
    products = [count * residual * (x[summary] - centre) for count, residual, x in rows]
    return sum(products), sum(it**2 for it in products), noise(rows) * spread / total


def noise(rows):
    return sum((count * residual) ** 2 for count, residual, _ in rows)


def p_value(episodes, counts, models, target):
    """Values and visits are the means over the folds' `models`. Residuals have a mean of 0 in each pair."""
    whole = Model(episodes, counts, target, models[0].gamma, 1, smoothing=0)
    visits = sum(model.visits for model in models) / len(models)
    later = [sum(model.later[state] for model in models) / len(models) for state in whole.states]
    v = sum(model.or_typical(model.v) for model in models) / len(models)
    logged = [size(whole.moves[state]) for state in whole.states]
    v -= v @ logged / sum(logged)

    rows = defaultdict(list)
    for episode, count in zip(episodes, counts, strict=True):
        steps = episode.steps
        residuals = [
            whole.residual(it, later[it.state], later[it.state], makes_up=False) for it in moves_of(episode, count)
        ]
        tilts = [min(target[it.state][it.action] / it.behavior_prob, MAX_RATIO) - 1 for it in steps]
        values = [v[it.state] for it in steps]
        for t, step in enumerate(steps):
            rows[step[:2]].append((count, residuals[t], summaries(residuals, tilts, values, t)))

    weights = {
        (state, action): visits[state] * target[state][action] / size(whole.moves[state, action])
        for state, action in rows
        if target[state][action] and size(whole.moves[state, action]) >= FEWEST_VISITS * sum(counts) / len(counts)
    }
    foremost = sorted(weights, key=lambda pair: -weights[pair] * noise(rows[pair]))[:PAIRS_APART]
    p_values = []
    for summary in range(7):
        if scores := {pair: found for pair in weights if (found := score(rows[pair], summary))}:
            pooled = sum(math.sqrt(weights[pair]) * it[0] for pair, it in scores.items())
            variance = max(sum(weights[pair] * it[kind] for pair, it in scores.items()) for kind in (1, 2))
            apart = [it[0] ** 2 / max(it[1:]) for pair, it in scores.items() if pair in foremost]
            p_values += chi_squared_tail(pooled**2 / variance, 1), chi_squared_tail(sum(apart), max(len(apart), 1))
    return min(len(p_values) * min(p_values), 1) if p_values else math.nan
