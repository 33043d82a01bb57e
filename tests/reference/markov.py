"""Double reinforcement learning. `counts` are the episodes' sampling weights.

An episode that was cut on the way to a state that the log does not name has `stopped_in=SOMEWHERE`. If such cuts
come at the time limit, the endings there are no fair sample either: all that reach it have `stopped_in=HIDDEN`.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

FOLDS = 5
SOMEWHERE, HIDDEN = -1, -2


class Move(NamedTuple):
    count: float
    state: int
    action: int
    reward: float
    after: int | None
    """`None` is an ending."""


def moves_of(episode, count):
    afters = [step.state for step in episode.steps[1:]] + [episode.stopped_in]
    return [Move(count, *step[:3], after) for step, after in zip(episode.steps, afters, strict=True)]


def size(moves):
    return sum(move.count for move in moves)


def shown(moves):
    return [move for move in moves if move.after != HIDDEN]


def mean(moves, of):
    return sum(move.count * of(move) for move in moves) / size(moves) if moves else 0


class Model:
    """The target in the counted model, where each pair has `smoothing` more visits like its state's logged average.

    A state that the episodes never leave is worth 0 inside the model. With the `ratios` of the pairs, the target's
    visits follow the logged steps, weighted by those.
    """

    def __init__(self, episodes, counts, target, gamma, time_limit, smoothing, ratios=None):
        self.gamma, self.smoothing, self.states, self.episodes = gamma, smoothing, range(len(target)), sum(counts)
        self.moves, self.start = defaultdict(list), np.zeros(len(target))
        for episode, count in zip(episodes, counts, strict=True):
            self.start[episode.steps[0].state] += count / self.episodes
            for move in moves_of(episode, count):
                self.moves[move.state].append(move)
                self.moves[move.state, move.action].append(move)
        self.rewards, self.chain = np.zeros(len(target)), np.zeros((len(target), len(target)))
        self.reward, self.arrivals = {}, {}
        for state in self.states:
            for action, probability in enumerate(target[state]):
                own, logged = self.moves[state, action], self.moves[state]
                self.reward[state, action] = self.smoothed(own, logged, lambda move: move.reward)
                self.arrivals[state, action] = self.smoothed(shown(own), shown(logged), self.destination)
                self.rewards[state] += probability * self.reward[state, action]
                self.chain[state] += gamma * probability * self.arrivals[state, action]
        self.flows = (
            self.chain if ratios is None else gamma * np.array([self.flow(it, target, ratios) for it in self.states])
        )
        self.v, self.visits, self.later = self.unlimited() if time_limit is None else self.within(time_limit)

    def flow(self, state, target, ratios):
        """One more visit, of the ratio that the target typically has, is like the logged average."""
        moves, typical = (
            shown(self.moves[state]),
            sum(p * ratios[state, action] for action, p in enumerate(target[state])),
        )
        extra = self.smoothing * max(typical, 1) / size(moves) if moves else 0
        weighted = [move._replace(count=move.count * (ratios[state, move.action] + extra)) for move in moves]
        return np.zeros(len(self.states)) + mean(weighted, self.destination)

    def smoothed(self, own, logged, of):
        trust = size(own) / (size(own) + self.smoothing) if own else 0
        return trust * mean(own, of) + (1 - trust) * mean(logged, of)

    def onward(self, key):
        return [move for move in self.moves[key] if move.after not in (None, SOMEWHERE, HIDDEN)]

    def destination(self, move):
        """As a distribution over states. A cut step goes on as its pair's other steps do, or else as its state's."""
        if move.after == SOMEWHERE:
            return mean(self.onward((move.state, move.action)) or self.onward(move.state), self.destination)
        return np.array([float(state == move.after) for state in self.states])

    def unlimited(self):
        """v, an episode's discounted visits, and for each state the values of the states that may follow it."""
        identity = np.eye(len(self.states))
        v = np.linalg.solve(identity - self.chain, self.rewards)
        return v, np.linalg.solve(identity - self.flows.T, self.start), [v for _ in self.states]

    def within(self, limit):
        """Here what follows a state has a value for each step, which is averaged over the target's visits."""
        values, visits = [np.zeros(len(self.states))], [self.start]
        for _ in range(limit):
            values.insert(0, self.rewards + self.chain @ values[0])
            visits.append(visits[-1] @ self.flows)
        total = sum(visits[:limit])
        later = [
            sum(visits[t][state] * values[t + 1] for t in range(limit)) / total[state] if total[state] else values[0]
            for state in self.states
        ]
        return values[0], total, later

    def w(self, state):
        return self.visits[state] * self.episodes / size(self.moves[state]) if self.moves[state] else 0

    def or_typical(self, values):
        """With the mean value, over the target's visits, for each state that the episodes never leave."""
        known = [state for state in self.states if self.moves[state]]
        typical = sum(self.visits[it] * self.v[it] for it in known) / sum(self.visits[it] for it in known)
        return np.array([values[state] if state in known else typical for state in self.states])

    def residual(self, move, later, finishing, makes_up=True):
        """R + γ v(S′) − q(S, A), where q backs up `later` and v is `finishing`.

        A cut step gets what its pair expects if it goes on. The steps of its state that were seen to go on stand in
        for it, in how far they differ from that. If it `makes_up`, steps whose outcome shows do so for the hidden ones.
        """
        pair, value = (move.state, move.action), 0
        surprise = move.reward - self.reward[pair]
        if move.after == HIDDEN:
            return surprise
        if move.after is not None:
            value = np.sum(self.destination(move._replace(after=SOMEWHERE)) * later)
        if move.after not in (None, SOMEWHERE):
            cuts = [it for it in self.moves[move.state] if it.after == SOMEWHERE]
            value += (1 + (size(cuts) / size(self.onward(move.state)) if cuts else 0)) * (finishing[move.after] - value)
        logged = self.moves[move.state]
        scale = size(logged) / size(shown(logged)) if makes_up and shown(logged) else 1 - makes_up
        return surprise + scale * self.gamma * (value - np.sum(self.arrivals[pair] * later))


def fold_models(episodes, counts, units, target, gamma, time_limit=None):
    """For each fold, the model of the others. `units` numbers each episode, or its cluster."""
    seen, models = defaultdict(list), []
    for state, action, _, behavior_prob in (step for steps, _ in episodes for step in steps):
        seen[state, action].append(target[state][action] / behavior_prob)
    ratios = defaultdict(float, {pair: sum(own) / len(own) for pair, own in seen.items()})
    for fold in range(FOLDS):
        others = [i for i, unit in enumerate(units) if unit % FOLDS != fold]
        own = [episodes[i] for i in others], [counts[i] for i in others]
        models.append(Model(*own, target, gamma, time_limit, sum(counts) / len(counts), ratios))
    return models


def step_weights(steps, model, target):
    return [model.w(step.state) * target[step.state][step.action] / step.behavior_prob for step in steps]


def terms(episodes, units, models, target):
    """v(S₀) + Σ w(S_t) ρ_t δ_t for each episode."""
    found = []
    for episode, unit in zip(episodes, units, strict=True):
        model = models[unit % FOLDS]
        term = model.or_typical(model.v)[episode.steps[0].state]
        for move, weight in zip(moves_of(episode, 1), step_weights(episode.steps, model, target), strict=True):
            term += weight * model.residual(move, model.later[move.state], model.or_typical(model.later[move.state]))
        found.append(term)
    return found
