"""Turns the actions that `legal` and a rule give into indices, for plain and compiled simulators alike."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from mcrs.core.arguments import shown
from mcrs.core.draws import Random
from mcrs.core.labels import Labels, find_or_index, plain
from mcrs.core.types import Flags
from mcrs.environments.functions import Derived, Functions, Moves, functions_of

UNKNOWN, ILLEGAL, MASK, NOTHING_LEGAL = range(4)
PROBLEMS = (
    "legal gives {}, which is not one of the actions",
    "the rule chose {}, which is not a legal action here",
    "legal gives {}, but it must give the legal actions themselves, and not a mask",
    "legal gives no action here, but the episode has not ended: have step say that it has",
)


class ActionError(ValueError):
    """Compiled code cannot write a message, so this takes the state, the action and the number of the problem."""

    def __str__(self) -> str:
        state, action, problem = self.args
        return f"state {state!r}: {PROBLEMS[problem].format(shown(action))}"


def indexed(
    functions: Functions, moves: Moves, place: Callable[[Any], int], compiled: Callable[[Any], Any] = lambda it: it
) -> Functions:
    """`place` gives the index of an action, or −1."""
    own_legal, own_rule, allowed = functions.legal, functions.rule, moves.allowed
    observe = functions.observe or compiled(lambda state: state)
    has_flags = any(isinstance(label, bool) for label in moves.labels)

    def legal(state: object) -> list[int]:
        found = []
        for action in own_legal(state):  # type: ignore[misc]
            if isinstance(action, (bool, np.bool_)) and not has_flags:
                raise ActionError(state, action, MASK)
            index = place(action)
            if index < 0:
                raise ActionError(state, action, UNKNOWN)
            found.append(index)
        return found

    def is_in_legal(state: object, index: int) -> bool:
        count = 0
        for action in own_legal(state):  # type: ignore[misc]
            if isinstance(action, (bool, np.bool_)) and not has_flags:
                raise ActionError(state, action, MASK)
            if place(action) == index:
                return True
            count += 1
        if count == 0:
            raise ActionError(state, index, NOTHING_LEGAL)
        return False

    def is_in_mask(state: object, index: int) -> bool:
        return bool(allowed[observe(state), index])  # type: ignore[index]

    is_legal = compiled(is_in_legal if own_legal else (lambda state, index: True) if allowed is None else is_in_mask)

    def rule(state: object, rng: object) -> int:
        action = own_rule(state, rng)  # type: ignore[misc]
        index = place(action)
        if index < 0 or not is_legal(state, index):
            raise ActionError(state, action, ILLEGAL)
        return index

    return functions._replace(legal=own_legal and compiled(legal), rule=own_rule and compiled(rule))


def place_finder(labels: Labels) -> Callable[[Any], int]:
    places = {label: place for place, label in enumerate(labels)}

    def place(action: object) -> int:
        try:
            return places[action]
        except KeyError, TypeError:
            found = find_or_index(labels, plain(action))
            return -1 if found is None else found

    return place


def _listed(legal: Callable[[object], object], state: object) -> Iterable[object]:
    if not hasattr(actions := legal(state), "__iter__"):
        raise TypeError(f"state {state!r}: legal must give the actions that may be taken, not {shown(actions)}")
    return actions


class Plain:
    """Plain functions, as the engine takes them."""

    random = Random

    def __init__(self, functions: Functions | Derived, moves: Moves, reseeds: bool = False) -> None:
        self._recipe, self.actions, self.reseeds = (functions, moves, reseeds), tuple(moves.given), reseeds
        own = functions_of(functions)
        own = own._replace(legal=own.legal and partial(_listed, own.legal))
        own = indexed(own, moves, place_finder(moves.labels))
        self.reset, self.step, self.observe, self.reset_to, self.legal, self.rule = own
        self._allowed = moves.allowed

    def __reduce__(self) -> tuple[object, ...]:
        return Plain, self._recipe

    def label_of(self, state: object) -> Any:
        return state if self.observe is None else self.observe(state)

    def legal_in(self, state: object) -> list[int]:
        """In order, and each once."""
        if self.legal is not None:
            return sorted(set(self.legal(state)))
        if self._allowed is None:
            return list(range(len(self.actions)))
        found: list[int] = np.flatnonzero(self._allowed[int(self.label_of(state))]).tolist()
        return found

    def mask_at(self, label: object) -> Flags:
        """Of the legal actions in the state with this label or index."""
        mask = np.full(len(self.actions), self.legal is None)
        if self.legal is not None:
            mask[self.legal_in(label if self.reset_to is None else self.reset_to(label, Random(0)))] = True
        return mask
