"""A log's states and actions, and whether an array that meets them is by state or by row."""

from functools import cached_property

import numpy as np

from mcrs import _native
from mcrs.core.labels import Labels, places
from mcrs.core.space import Space
from mcrs.core.types import Codes, Flags

BY_ROW_ADVICE = (
    "Numbers by row go in a column of the frame: keep it with from_frame(extra=...), and pass its name. For a policy, "
    "that column holds its probability of the logged action"
)


class LogSpace(Space, kw_only=True):
    state: Codes
    """Of each row."""
    sizes: tuple[int, ...]
    """The numbers of rows and of episodes, in the log and in the data that it came from."""
    known_live: Flags | None

    @cached_property
    def live(self) -> Flags:
        return _native.present(self.state, len(self.states)) if self.known_live is None else self.known_live

    def bare_labels(self, name: str, shape: tuple[int | None, ...]) -> list[Labels]:
        """Without a known order, the integers as written."""
        if self.is_ordered:
            return super().bare_labels(name, shape)
        if shape[0] is not None and self._may_be_by_row(shape[0]):
            raise ValueError(
                f"{name} has {shape[0]:,} entries, which looks like one for each row or episode of the data, but an "
                f"array is a table by state. {BY_ROW_ADVICE}. If this is a table by state, give it labels, as in "
                "Policy(table, states=range(len(table))) or a dict"
            )
        axes = (self.states, self.live, "state"), (self.actions, np.ones(len(self.actions), bool), "action")
        for (axis, is_used, what), size in zip(axes, shape, strict=False):
            if size is not None and len(outside := np.flatnonzero((places(axis, range(size)) < 0) & is_used)):
                raise ValueError(
                    f"the log has the {what} {axis[outside[-1]]!r}, but {name} is a bare array, indexed by the {what}s "
                    f"0 to {size - 1}. Give it labels: a dict by {what}, or Policy.from_frame, will do"
                )
        return [range(size or 0) for size in shape]

    def check_is_by_state(self, name: str, labels: Labels) -> None:
        """Refuses whole numbers, one for each row or episode, that are too many to be the log's states.

        A plain range is also what an environment's tables have, so it takes far more of those.
        """
        if self.is_ordered or len(labels) not in self.sizes:
            return
        most = 8 * self._indexed_states + 16 if isinstance(labels, range) else 1.05 * self._indexed_states + 1
        if len(labels) > most and all(type(it) is int for it in labels):
            raise ValueError(
                f"{name} has {len(labels):,} labels, one for each row or episode of the data, but its labels must be "
                f"states. {BY_ROW_ADVICE}. If this is a table by state, leave out some state that the log lacks"
            )

    def may_be_by_state(self, length: int) -> bool:
        if self.is_ordered:
            return length == len(self.states)
        return self._indexed_states <= length <= 8 * self._indexed_states + 16

    def _may_be_by_row(self, length: int) -> bool:
        if length > 1.05 * self._indexed_states + 1:
            return length in self.sizes or length >= max(1000, 50 * self._indexed_states)
        has_own_states = length == len(self.state) > 8 and int(np.count_nonzero(self.live)) > 0.9 * length
        return length in self.sizes and has_own_states and not np.array_equal(self.state, np.arange(length))

    @cached_property
    def _indexed_states(self) -> float:
        """The rows that a bare array needs: infinity, unless the states are whole numbers."""
        if isinstance(self.states, range):
            return len(self.states)
        return max(self.states) + 1 if all(type(state) is int for state in self.states) else np.inf
