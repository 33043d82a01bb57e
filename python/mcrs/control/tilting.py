"""Tilts a log's policy towards the actions that its evidence favours. docs/methods.md has the method."""

from typing import NamedTuple

import numpy as np

from mcrs.core.types import Flags, Floats
from mcrs.models.tabular import TabularModel, share

ROUNDS = 8
STEP_UP, STEP_DOWN = 3.0, 6.0  # log-odds for each standard error of advantage, above and below 0
SHARPENING = 3.0  # the most by which the power of the behaviour probabilities passes 1
CAUTION = 1.0  # standard errors that added probability pays
NEGLIGIBLE = 1e-4  # of the likeliest action's probability
TINY = 1e-100


class Evidence(NamedTuple):
    """For each pair, under some values of the states."""

    q: Floats
    errors: Floats


class Tilted(NamedTuple):
    policy: Floats
    advantages: Floats
    errors: Floats
    """Of each action over the behaviour policy's, if the new policy is followed afterwards."""


def tilted(model: TabularModel, squares: Floats, sizes: Floats, behavior: Floats) -> Tilted:
    """`squares` has the sum of each pair's squared rewards, and `sizes` its effective number of steps. The policy keeps
    to the logged actions that `behavior` has, wherever there are any."""
    from scipy.special import ndtr

    choices = (behavior > 0) & (sizes > 0)
    has_choices, nothing = choices.any(axis=1, keepdims=True), np.zeros(len(behavior))

    def softmax(scores: Floats) -> Floats:
        scores = np.where(choices, scores, -1e300)
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return np.where(has_choices, odds / _total(odds), behavior)

    def valued(policy: Floats, penalty: Floats, before: Floats) -> Floats:
        """A state that the log never leaves is worth what the others are, on average."""
        return model.values_of(policy, np.where(model.visits > 0, -penalty, before @ model.visits / model.visits.sum()))

    policy, values = behavior, valued(behavior, nothing, nothing)
    q, errors = _evidence(model, squares, sizes, values)
    # One test over the whole log: are the commoner actions the better ones?
    shifts = _total(sizes) * (softmax(2 * np.log(behavior.clip(1e-300))) - behavior)
    power = 1 + SHARPENING * ndtr((shifts * q).sum() / (np.linalg.norm(shifts * errors) + TINY))
    # An action's probability says what was meant, and its count what is known. It starts from both.
    logs = np.log((behavior * sizes).clip(1e-300)) / 2
    for round in range(ROUNDS):
        scores = (q - _total(policy * q)) / np.sqrt(errors**2 + _total((policy * errors) ** 2))
        step = softmax(power * logs + np.where(scores > 0, STEP_UP, STEP_DOWN) * scores)
        policy = (policy + step) / 2 if round else step
        values = valued(policy, CAUTION * _total((policy - behavior).clip(0) * errors)[:, 0], values)
        q, errors = _evidence(model, squares, sizes, values)
    policy = np.where(has_choices & (policy < NEGLIGIBLE * policy.max(axis=1, keepdims=True)), 0, policy)
    policy = share(policy, _total(policy))
    variances = (1 - 2 * behavior) * errors**2 + _total((behavior * errors) ** 2)
    return Tilted(policy, q - _total(behavior * q), np.sqrt(variances.clip(0)))


def odds_in_general(advantages: Floats, is_tried: Flags) -> Floats:
    """For states that the log lacks: under 1 for an action that is clearly worse than others, over the states where it
    has been tried beside one."""
    is_compared = is_tried & (is_tried.sum(axis=1, keepdims=True) > 1)
    states, advantages = is_compared.sum(axis=0), advantages * is_compared
    means, overall = share(advantages.sum(axis=0), states), advantages.sum() / max(int(states.sum()), 1)
    variance = (((advantages - means) * is_compared) ** 2).sum() / max(int(states.sum() - np.count_nonzero(states)), 1)
    return np.asarray(np.exp(((means - overall) * np.sqrt(states / (variance + TINY)) + 1).clip(-20, 0)))


def _evidence(model: TabularModel, squares: Floats, sizes: Floats, values: Floats) -> Evidence:
    """A pair's steps are taken to vary as its state's do, and the whole log counts as one more step of each state."""
    tallies, counts, following = model.tallies, model.of_rewards.counts, model.following(values)
    sums = tallies.rewards + tallies.counts * following
    q = model.of_rewards.means(tallies.moves.by_pair(sums))
    second = _total(squares)[:, 0] + np.bincount(tallies.moves.states, (tallies.rewards + sums) * following, len(q))
    steps, means = _total(sizes)[:, 0], share(_total(counts * q)[:, 0], model.visits)
    deviations, freedom = steps * (share(second, model.visits) - means**2).clip(0), (steps - 1).clip(0)
    variances = (deviations + deviations.sum() / max(freedom.sum(), 1)) / (freedom + 1)
    floor = TINY + (1e-7 * np.abs(q).max()) ** 2  # under which differences are rounding
    return Evidence(q, np.sqrt((variances[:, None] + floor) / np.where(sizes > 0, sizes, 1)))


def _total(table: Floats) -> Floats:
    return np.asarray(np.einsum("ij->i", table)[:, None])
