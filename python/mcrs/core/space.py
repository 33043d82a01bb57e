"""The states and actions of an environment, a log or a table."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from mcrs.core.arguments import shown
from mcrs.core.errors import Labelling
from mcrs.core.labels import Labels
from mcrs.core.layout import Layout
from mcrs.core.record import Record
from mcrs.core.types import Flags


class Space(Record):
    states: Labels
    actions: Labels
    allowed: Flags | None = None
    layout: Layout | None = None
    observe: Callable[[object], Any] | None = None
    """Finds the index of a raw observation, where its label is not the observation itself; or, if open, its label."""
    is_ordered: bool = True
    """Whether users know the order of the labels, so that a bare array can follow it."""
    find_live: Callable[[], Flags] | None = None
    is_model: bool = False
    is_open: bool = False
    """Whether the states are found as they come, so that none is listed here."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.states), len(self.actions)

    @cached_property
    def acts(self) -> Flags:
        """The states that have an action."""
        if self.allowed is None or self.allowed.all():
            return np.ones(len(self.states), bool)
        return np.asarray(self.allowed.any(axis=1))

    @cached_property
    def is_masked(self) -> bool:
        """Whether any state has some actions, but not all."""
        return self.allowed is not None and bool(np.count_nonzero(self.allowed) < self.acts.sum() * len(self.actions))

    @cached_property
    def live(self) -> Flags:
        """The states in which episodes can need an action, as far as is known."""
        return self.acts if self.find_live is None else self.find_live()

    @cached_property
    def labelling(self) -> Labelling:
        return Labelling(self.states, self.actions)

    def place(self, state: int, action: int | None = None) -> str:
        return self.labelling.place(state, action)

    def bare_labels(self, name: str, shape: tuple[int | None, ...]) -> list[Labels]:
        """What the axes of an array without labels stand for. An axis whose size is `None` has labels of its own."""
        axes = list(zip((self.states, self.actions), shape, ("state", "action"), strict=False))
        if any(size not in (None, len(axis)) for axis, size, _ in axes):
            wanted = " and ".join(f"{len(axis)} {what}s" for axis, _, what in axes)
            raise ValueError(f"{name} has the shape {shape}, but there are {wanted}".replace("None", "…"))
        return [axis for axis, _, _ in axes]

    def check_is_by_state(self, name: str, labels: Labels) -> None:
        """Only a log has rows, whose index in a frame can pass for states."""


class HasSpace:
    """An environment or a log."""

    space: Space


def not_an_environment(given: object) -> TypeError:
    is_gymnasium = hasattr(given, "step") or isinstance(given, str)
    hint = ". Wrap a Gymnasium environment with mcrs.from_gymnasium" if is_gymnasium else ""
    return TypeError(f"expected an MDP or a Simulator, not {shown(given)}{hint}")
