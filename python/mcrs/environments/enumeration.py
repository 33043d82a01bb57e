"""The exact model of a simulator, from all the ways that its random choices can go."""

import math
import pickle
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

import numpy as np

from mcrs._native import is_plain
from mcrs.core.arguments import shown
from mcrs.core.branching import NOT_REPEATABLE, Branching, BudgetPassed
from mcrs.core.draws import Random
from mcrs.core.labels import Labels, find, sorted_labels
from mcrs.engine.records import Outcomes
from mcrs.environments.actions import NOTHING_LEGAL, ActionError, Plain
from mcrs.environments.black_box import FunctionSampler
from mcrs.environments.environment import laid_out
from mcrs.environments.functions import Functions, functions_of
from mcrs.environments.mdp import MDP
from mcrs.environments.watch import Watch

type Distribution = dict[tuple[int, float], float]
"""The probability of each next state, or `END`, with its reward."""

END = -1
REPEATS = 200  # of the first path, to see that nothing else is random; later ones get fewer
CHECKED = 20_000  # pairs, after which only some are
SURE_TO_PASS = 1.25  # times the budget, at which a forecast of the size is believed


class Frozen(bytes):
    """The pickle of a state that may change."""

    __slots__ = ()


class Explorer:
    """Numbers the whole states as it finds them."""

    def __init__(self, functions: Plain, budget: int) -> None:
        self.functions, self.rng, self.watch = functions, Branching(budget), Watch()
        self.keys: list[Hashable] = []
        self.moves: dict[int, dict[int, Distribution]] = {}
        """For each state that has been explored, by action."""
        self._waiting: list[int] = []
        self._numbers: dict[Hashable, int] = {}
        self._runs = 0

    def state(self, number: int) -> Any:
        key = self.keys[number]
        return pickle.loads(key) if isinstance(key, Frozen) else key  # it was pickled here

    def number(self, state: Hashable) -> int:
        key, is_doubtful = state, not is_plain(state)
        if is_doubtful and self.functions.observe is not None:
            key, is_doubtful = Frozen(pickle.dumps(state)), False
        try:
            number = self._numbers.setdefault(key, len(self.keys))
        except TypeError:
            raise TypeError(
                f"the state {shown(state)} is not hashable, so it cannot be a label. Make it a tuple, or give the "
                "simulator an observe= that does"
            ) from None
        if number == len(self.keys):
            self.keys.append(key)
            self._waiting.append(number)
            if is_doubtful:
                self.watch.add(key)
        return number

    def distribution(self, run: Callable[[], tuple[int, float]]) -> Distribution:
        found: Distribution = {}
        self._runs += 1
        repeats = REPEATS // self._runs + (self._runs < CHECKED or self._runs % 16 == 0)
        for probability, outcome in self.rng.paths(run):
            if repeats and not found and any(self.rng.again(run) != outcome for _ in range(repeats)):
                self.watch.check()
                raise ValueError(NOT_REPEATABLE)
            found[outcome] = found.get(outcome, 0.0) + probability
        return found

    def _step(self, number: int, action: int) -> tuple[int, float]:
        answer = self.functions.step(self.state(number), self.functions.actions[action], self.rng)
        if not isinstance(answer, tuple) or len(answer) not in (3, 4):
            raise TypeError(f"step must return (next_state, reward, terminated[, truncated]), not {shown(answer)}")
        if not math.isfinite(reward := float(answer[1])):
            raise ValueError(f"state {self.state(number)!r}: step gave the reward {reward}, but it must be finite")
        if answer[2]:
            return END, reward
        if len(answer) == 4 and answer[3]:
            raise ValueError(
                f"state {self.state(number)!r}: step cuts the episode short, which a model cannot. Use time_limit=, or "
                "have it terminate"
            )
        return self.number(answer[0]), reward

    def explore(self) -> Distribution:
        """Gives the distribution of the first state."""
        start = self.distribution(lambda: (self.number(self.functions.reset(self.rng)), 0.0))
        spent_on_start, order = self.rng.spent, Random(0)
        while self._waiting:
            # In no order, as that finds new states soonest, and shows what a usual one costs.
            place = order.integers(len(self._waiting))
            self._waiting[place], self._waiting[-1] = self._waiting[-1], self._waiting[place]
            number = self._waiting.pop()
            if not (legal := self.functions.legal_in(self.state(number))):
                raise ActionError(self.state(number), None, NOTHING_LEGAL)
            self.moves[number] = {action: self.distribution(partial(self._step, number, action)) for action in legal}
            forecast = (self.rng.spent - spent_on_start) / len(self.moves) * len(self.keys)
            if forecast > SURE_TO_PASS * self.rng.budget and self.rng.spent > self.rng.budget / 20:
                raise BudgetPassed
        self.watch.check()
        return start


def model_of(sampler: FunctionSampler, budget: int) -> MDP:
    if sampler.has_own_sessions:
        raise TypeError("a Gymnasium environment draws from a generator of its own, so its choices cannot be followed")
    uncompiled = Functions._make(getattr(it, "py_func", it) for it in functions_of(sampler.functions))
    explorer = Explorer(Plain(uncompiled, sampler.moves), budget)
    try:
        first = explorer.explore()
    except BudgetPassed:
        raise ValueError(
            f"this model would pass max_outcomes={budget:,}: {len(explorer.keys):,} states have been found so far, and "
            f"following {len(explorer.moves):,} of them has given {explorer.rng.spent:,} outcomes. Raise "
            "max_outcomes, bound the states, or play the simulator itself"
        ) from None
    states, indices = _labelled(explorer, sampler)
    rows = list(_rows(explorer, states, indices))
    state, action, following, probability, reward = map(np.array, zip(*rows, strict=True))
    outcomes = Outcomes(
        state, action, np.where(following == END, state, following), probability, reward, following == END
    )
    start = np.bincount([indices[number] for number, _ in first], list(first.values()), len(states))
    allowed = np.zeros((len(states), len(sampler.space.actions)), bool)
    allowed[state, action] = True
    model = MDP(outcomes, start, states, sampler.space.actions, allowed, sampler.time_limit)
    return laid_out(model, sampler.space.layout or model.space.layout)


def _labelled(explorer: Explorer, sampler: FunctionSampler) -> tuple[Labels, list[int]]:
    """The model's states, and the index among them of each whole state."""
    labels = [explorer.functions.label_of(explorer.state(number)) for number in range(len(explorer.keys))]
    states = known = range(len(sampler.space.states))
    if sampler.space.is_open:
        try:
            states = known = sorted_labels(list(dict.fromkeys(labels)))[1]  # type: ignore[assignment]
        except TypeError as error:
            raise TypeError(f"observe must give labels that are hashable ({error})") from None
    indices = [find(known, label) for label in labels]
    if None in indices:
        raise ValueError(
            f"the simulator gave the state index {labels[indices.index(None)]!r}, outside 0 to {len(known) - 1}"
        )
    return states if sampler.space.is_open else sampler.space.states, indices  # type: ignore[return-value]


def _rows(explorer: Explorer, states: Labels, indices: list[int]) -> Iterator[tuple[int, int, int, float, float]]:
    firsts: dict[int, tuple[int, dict[tuple[int, int, float], float]]] = {}
    for number, moves in explorer.moves.items():
        index, own = indices[number], dict[tuple[int, int, float], float]()
        for action, distribution in moves.items():
            for (following, reward), probability in distribution.items():
                key = action, END if following == END else indices[following], reward
                own[key] = own.get(key, 0.0) + probability
        first, expected = firsts.setdefault(index, (number, own))
        if first == number:
            yield from ((index, action, after, it, reward) for (action, after, reward), it in own.items())
        elif any(abs(own.get(key, 0) - expected.get(key, 0)) > 1e-12 for key in own.keys() | expected.keys()):
            raise ValueError(
                f"observe gives the label {states[index]!r} to {shown(explorer.state(first))} and "
                f"{shown(explorer.state(number))}, which do not behave alike, so no model has these labels as its "
                "states. Have observe tell them apart, or leave it out"
            )
