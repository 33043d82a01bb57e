"""Merges the states of a log's parts as they come."""

from collections.abc import Callable, Sequence

from mcrs.core.record import Record

LEAST_WAITING = 1 << 18  # numbers
MOST_FIELDS = 32  # a longer tuple holds labels


class Reduction[State]:
    """`merge` is pure, and takes one or more states, in order. They wait until they are as large as the total so far,
    so that time follows the sum of their sizes, and memory the size of the total."""

    def __init__(self, merge: Callable[[Sequence[State]], State]) -> None:
        self.states: list[State] = []
        self.merge, self._room = merge, LEAST_WAITING

    def add(self, state: State) -> None:
        self.states.append(state)
        if len(self.states) > 1:
            self._room -= _size(state)
        if self._room < 0:
            self.states = [self.total()]
            self._room = max(_size(self.states[0]), LEAST_WAITING)

    def total(self) -> State:
        return self.merge(self.states)


def _size(state: object) -> int:
    """About how many numbers it holds."""
    if isinstance(state, (dict, Record)):
        return sum(map(_size, (state if isinstance(state, dict) else vars(state)).values()))
    if isinstance(state, tuple) and len(state) <= MOST_FIELDS:
        return sum(map(_size, state))
    return len(state) if isinstance(state, tuple) else getattr(state, "size", 0)
