"""Policies that are code and no table, so that they need not know the states beforehand."""

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any

import numpy as np

from mcrs.core.arguments import shown, table_size
from mcrs.core.branching import Branching, BudgetPassed
from mcrs.core.labels import Labels, locate, plain, rearranged
from mcrs.core.policy_table import PolicyTable, choices
from mcrs.core.record import Record
from mcrs.core.space import Space
from mcrs.core.types import Flags, Floats

type Row = int | list[float] | None
"""The index of an action, the probabilities of all, or `None` where there is no rule."""

ON_POLICY_ONLY = (
    "a policy from from_rule has no probabilities, so it can only be played in an environment and judged by its own "
    "episodes. For this, use a function of the state's label, which may give probabilities"
)
RULE_PATHS = 1_000_000


class Rule(Record):
    """Chooses an action from the whole state and an `rng`."""

    function: Callable[[Any, Any], Hashable]

    def table(self, space: Space, name: str) -> PolicyTable:
        """In a model, whose labels are its whole states."""
        if not space.is_model:
            raise TypeError(ON_POLICY_ONLY)
        rng, table = Branching(RULE_PATHS + len(space.states)), np.zeros(space.shape)
        for state in np.flatnonzero(space.acts).tolist():
            label = space.states[state]
            try:
                for probability, action in rng.paths(partial(self.function, label, rng)):
                    what = f"the action of {name} in state {label!r}"
                    table[state, locate(space.actions, plain(action), what)] += probability
            except BudgetPassed:
                raise ValueError(f"{name} makes over {RULE_PATHS:,} random choices, too many for a model") from None
        return PolicyTable.over(space, table)


class Guide(Record):
    """Gives the probabilities in a state, from its label and the mask of its legal actions."""

    actions: Labels
    row: Callable[[Any, bytes], Row] | None
    """`None` takes every legal action alike."""
    observe: Callable[[object], Hashable] | None = None
    """Finds the label of a raw observation."""

    def probabilities(self, label: Hashable, allowed: bytes) -> list[float]:
        row = spread(allowed) if self.row is None else self.row(label, allowed)
        return row if isinstance(row, list) else [float(action == row) for action in range(len(allowed))]

    def rows(self, labels: Iterable[Hashable], allowed: Flags) -> Floats:
        if self.row is None:
            return np.asarray(allowed / allowed.sum(axis=1, keepdims=True))
        rows = [self.probabilities(label, mask.tobytes()) for label, mask in zip(labels, allowed, strict=True)]
        return np.array(rows, float).reshape(allowed.shape)

    def table(self, space: Space, name: str) -> PolicyTable:
        table_size(len(space.states), len(self.actions))
        table = np.zeros((len(space.states), len(self.actions)))
        allowed = rearranged(choices(space.allowed, space.shape).T, [space.actions], [self.actions], False).T
        if not allowed.any():
            raise ValueError(f"{name} has the actions {shown(self.actions)}, and none of them is here")
        asked = np.flatnonzero((space.acts if space.is_ordered else space.live) & allowed.any(axis=1))
        table[asked] = self.rows(map(space.states.__getitem__, asked.tolist()), allowed[asked])
        return PolicyTable.over(space if self.actions == space.actions else Space(space.states, self.actions), table)

    def mixed(self, other: Guide, share: float) -> Guide:
        return self._replace(row=partial(_mixed, self, other, share))

    def softened(self, epsilon: float) -> Guide:
        return self.mixed(Guide(self.actions, None), epsilon) if epsilon else self


class HasCode:
    """A public policy that is a `Rule` or a `Guide`."""

    code: Rule | Guide


def spread(weights: bytes | list[float]) -> list[float]:
    total = sum(weights)
    return [weight / total for weight in weights]


def _mixed(first: Guide, second: Guide, share: float, label: Hashable, allowed: bytes) -> Row:
    own, other = first.probabilities(label, allowed), second.probabilities(label, allowed)
    if not (any(own) and any(other)):
        return None
    return [(1 - share) * mine + share * theirs for mine, theirs in zip(own, other, strict=True)]
