"""Builds a model from the rules of a game."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

import numpy as np

from mcrs.environments.mdp import MDP

type Outcome[State: Hashable] = tuple[float, State | None, float]
"""A probability, the next state or `None` if the episode ends, and a reward."""
type Rules[State: Hashable, Action: Hashable] = Callable[[State, Action], Iterable[Outcome[State]]]


def reachable_states[State: Hashable, Action: Hashable](
    start: Iterable[State], actions: Sequence[Action], outcomes: Rules[State, Action]
) -> list[State]:
    states = list(start)
    known: set[State | None] = set(states)
    for state in states:
        following = dict.fromkeys(after for action in actions for _, after, _ in outcomes(state, action))
        states += [after for after in following if after is not None and after not in known]
        known.update(following)
    return states


def from_rules[State: Hashable, Action: Hashable](
    states: Sequence[State], actions: Sequence[Action], start: Mapping[State, float], outcomes: Rules[State, Action]
) -> MDP:
    """An action with no `outcomes` is not allowed. An ending names the state that it came from as its next."""
    place: dict[State | None, int] = {state: index for index, state in enumerate(states)}
    merged = defaultdict[tuple[int, int, int, float, bool], float](float)
    for index, state in enumerate(states):
        for move, action in enumerate(actions):
            for probability, next_state, reward in outcomes(state, action):
                merged[index, move, place.get(next_state, index), reward, next_state is None] += probability
    from_state, moves, next_states, rewards, terminated = zip(*merged, strict=True)
    allowed = np.zeros((len(states), len(actions)), bool)
    allowed[from_state, moves] = True
    first = [start.get(state, 0.0) for state in states]
    columns = from_state, moves, next_states, list(merged.values()), rewards, terminated
    return MDP.from_outcomes(*columns, start=first, allowed=allowed, states=states, actions=actions)
