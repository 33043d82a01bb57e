"""Merges the states of a log's parts as they come."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

State = TypeVar("State")


class Reduction(Generic[State]):
    """`merge` is pure, and takes one or more states, in order. They wait until they are as large as the total so far,
    so that time follows the sum of their sizes, and memory the size of the total."""

    def __init__(self, merge: Callable[[Sequence[State]], State]) -> None:
        self._merge, self._states, self._spare = merge, list[State](), 0

    def __bool__(self) -> bool:
        return bool(self._states)

    def add(self, state: State) -> None:
        self._states.append(state)
        if len(self._states) > 1:
            self._spare += _size(state)
            if self._spare >= _size(self._states[0]):
                self._states, self._spare = [self.total()], 0

    def total(self) -> State:
        return self._merge(self._states)


def _size(state: object) -> int:
    """About how many numbers it holds."""
    if isinstance(state, dict):
        return sum(map(_size, state.values()))
    if dataclasses.is_dataclass(state):
        return _size(vars(state))
    return len(state) if isinstance(state, tuple) else getattr(state, "size", 0)
