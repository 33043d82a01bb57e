"""How a log was gathered: sampling weights, clusters, censoring and unrecorded probabilities."""

import math
from collections import Counter
from itertools import pairwise


def numbered(labels):
    """By first appearance."""
    numbers = {}
    return [numbers.setdefault(label, len(numbers)) for label in labels]


def influences(estimate, counts, nudge=1e-7):
    """The delta method: how fast `estimate(counts)` moves as each episode's sampling weight grows in proportion."""
    value = estimate(counts)
    return [
        (estimate([*counts[:i], count * (1 + nudge), *counts[i + 1 :]]) - value) / nudge
        for i, count in enumerate(counts)
    ]


def weighted_mean(terms, weights):
    """With its influences."""
    total = sum(weights)
    value = sum(weight * term for weight, term in zip(weights, terms, strict=True)) / total
    return value, [weight * (term - value) / total for weight, term in zip(weights, terms, strict=True)]


def standard_error(influences, clusters=None):
    sums = Counter()
    for unit, influence in zip(clusters or range(len(influences)), influences, strict=True):
        sums[unit] += influence
    return math.sqrt(sum(it**2 for it in sums.values()) * len(sums) / (len(sums) - 1))


def with_frequencies(episodes, counts):
    """With each action's frequency in its state for its probability."""
    seen = Counter()
    for (steps, _), count in zip(episodes, counts, strict=True):
        for step in steps:
            seen[step.state] += count
            seen[step[:2]] += count
    return [
        episode._replace(steps=[it._replace(behavior_prob=seen[it[:2]] / seen[it.state]) for it in episode.steps])
        for episode in episodes
    ]


def risks(episode, time_limit):
    """For each step that does not end the episode: its state, the next, and whether the episode stayed."""
    steps, stopped_in = episode
    found = [(step.state, after.state, True) for step, after in pairwise(steps)]
    is_censored = stopped_in is not None and len(steps) != time_limit
    return found + [(steps[-1].state, stopped_in, False)] * is_censored


def staying_by_state(episodes, counts, time_limit, by_next_state):
    """For each step, the share of those at risk in its state, or its next, that stayed."""
    at_risk, stayed = Counter(), Counter()
    for episode, count in zip(episodes, counts, strict=True):
        for *states, stays in risks(episode, time_limit):
            at_risk[states[by_next_state]] += count
            stayed[states[by_next_state]] += count * stays
    return [
        [stayed[risk[by_next_state]] / at_risk[risk[by_next_state]] for risk in risks(episode, time_limit)]
        for episode in episodes
    ]


def staying_ratios(episodes, staying, time_limit):
    """Staying is one more action, which the target always takes. `staying` has its probabilities, by episode."""
    found = []
    for episode, probabilities in zip(episodes, staying, strict=True):
        ratios = [1 / probabilities[t] if stays else 0 for t, (*_, stays) in enumerate(risks(episode, time_limit))]
        found.append(ratios + [1] * (len(episode.steps) - len(ratios)))
    return found


def with_staying(episodes, ratios):
    """With the `staying_ratios` in each step's behaviour probability, and so in its ratio."""
    return [
        episode._replace(
            steps=[
                step._replace(behavior_prob=step.behavior_prob / ratio if ratio else math.inf)
                for step, ratio in zip(episode.steps, own, strict=True)
            ]
        )
        for episode, own in zip(episodes, ratios, strict=True)
    ]
