"""A simulator's functions, and those that are built around them. Their code is part of a simulator's digest."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from mcrs.core.labels import Labels
from mcrs.core.types import Flags

type Clocked = tuple[int, object]  # a step's number, and a state


class Functions(NamedTuple):
    reset: Callable[..., Any]
    step: Callable[..., Sequence[Any]]
    observe: Callable[..., Any] | None
    reset_to: Callable[..., object] | None
    legal: Callable[..., Iterable[Any]] | None = None
    rule: Callable[..., Any] | None = None
    """Chooses the actions, in place of a policy."""


class Moves(NamedTuple):
    """How a simulator's functions speak of its actions."""

    labels: Labels
    are_indexed: bool
    """Whether `step` is given an index, and not a label."""
    allowed: Flags | None = None
    """By the index of a state, for a rule to keep to."""

    @property
    def given(self) -> Labels:
        return range(len(self.labels)) if self.are_indexed else self.labels


class Derived:
    """The functions that `make` builds around others. They are closures, so this pickles as the recipe for them."""

    def __init__(self, make: Callable[..., Functions], *arguments: object) -> None:
        self._recipe = make, *arguments
        self.reset, self.step, self.observe, self.reset_to, self.legal, self.rule = make(*arguments)

    def __reduce__(self) -> tuple[object, ...]:
        return Derived, self._recipe


def functions_of(source: Functions | Derived) -> Functions:
    return Functions(source.reset, source.step, source.observe, source.reset_to, source.legal, source.rule)


def ruled(functions: Functions | Derived, rule: Callable[..., Hashable]) -> Functions:
    return functions_of(functions)._replace(rule=rule)


def blind(functions: Functions | Derived) -> Functions:
    """With one state in the table."""
    return functions_of(functions)._replace(observe=lambda state: 0, reset_to=None)


def _same(state: Any) -> Any:
    return state


def _at_label(label: object, rng: object) -> object:
    return label


def with_clock(functions: Functions | Derived, n_states: int | None, limit: int, can_be_placed: bool) -> Functions:
    own_reset, own_step, own_legal = functions.reset, functions.step, functions.legal
    own_observe, own_reset_to = functions.observe or _same, functions.reset_to or _at_label

    def reset(rng: object) -> Clocked:
        return 0, own_reset(rng)

    def step(state: Clocked, action: object, rng: object) -> tuple[Clocked, float, bool, bool]:
        answer = own_step(state[1], action, rng)
        is_over = bool(answer[2]) or state[0] + 1 == limit
        return (state[0] + 1, answer[0]), answer[1], is_over, len(answer) > 3 and bool(answer[-1])

    if n_states is None:
        return Functions(
            reset,
            step,
            functions.observe and (lambda state: (state[0], own_observe(state[1]))),
            functions.reset_to and (lambda label, rng: (label[0], own_reset_to(label[1], rng))),
            own_legal and (lambda state: own_legal(state[1])),
        )

    def observe(state: Clocked) -> int:
        index = own_observe(state[1])
        return state[0] * n_states + index if 0 <= index < n_states else -1

    def reset_to(index: int, rng: object) -> Clocked:
        return index // n_states, own_reset_to(index % n_states, rng)

    return Functions(reset, step, observe, reset_to if can_be_placed else None)


def observe_clocked(observe: Callable[..., Any], n_states: int | None, observation: Clocked) -> Hashable:
    own = observe(observation[1])
    return (observation[0], own) if n_states is None else int(observation[0] * n_states + own)
