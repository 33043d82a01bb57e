"""A simulator's functions, and those that are built around them. Their code is part of a simulator's digest."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

type Clocked = tuple[int, object]  # a step's number, and a state


class Functions(NamedTuple):
    reset: Callable[..., Any]
    step: Callable[..., Sequence[Any]]
    observe: Callable[..., int] | None
    reset_to: Callable[..., object] | None


class Derived:
    """The functions that `make` builds around others. They are closures, so this pickles as the recipe for them."""

    def __init__(self, make: Callable[..., Functions], *arguments: object) -> None:
        self._recipe = make, *arguments
        self.reset, self.step, self.observe, self.reset_to = make(*arguments)

    def __reduce__(self) -> tuple[object, ...]:
        return Derived, self._recipe


def functions_of(source: Functions | Derived) -> Functions:
    return Functions(source.reset, source.step, source.observe, source.reset_to)


def given_labels(functions: Functions, labels: tuple[Any, ...]) -> Functions:
    own_step = functions.step
    if {type(label) for label in labels} == {int, float}:
        labels = tuple(map(float, labels))  # compiled code can index only a tuple of one type

    def step(state: object, action: int, rng: object) -> Sequence[object]:
        return own_step(state, labels[action], rng)

    return functions._replace(step=step)


def _same(state: Any) -> Any:
    return state


def _at_index(index: int, rng: object) -> int:
    return index


def with_clock(functions: Functions | Derived, n_states: int, limit: int, can_be_placed: bool) -> Functions:
    own_reset, own_step = functions.reset, functions.step
    own_observe, own_reset_to = functions.observe or _same, functions.reset_to or _at_index

    def reset(rng: object) -> Clocked:
        return 0, own_reset(rng)

    def step(state: Clocked, action: int, rng: object) -> tuple[Clocked, float, bool, bool]:
        answer = own_step(state[1], action, rng)
        is_over = bool(answer[2]) or state[0] + 1 == limit
        return (state[0] + 1, answer[0]), answer[1], is_over, len(answer) > 3 and bool(answer[-1])

    def observe(state: Clocked) -> int:
        index = own_observe(state[1])
        return state[0] * n_states + index if 0 <= index < n_states else -1

    def reset_to(index: int, rng: object) -> Clocked:
        return index // n_states, own_reset_to(index % n_states, rng)

    return Functions(reset, step, observe, reset_to if can_be_placed else None)


def observe_clocked(observe: Callable[..., int], n_states: int, observation: Clocked) -> int:
    return int(observation[0] * n_states + observe(observation[1]))
