"""Reads the tables and policies that users give, in any of their forms, as far as can be done without a source."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mcrs.core.arguments import floats, shown, starts_with
from mcrs.core.labels import Labels, as_labels, is_blank, pandas_labels, spelling
from mcrs.core.origin import HasOrigin, Origin
from mcrs.core.policy_table import PolicyTable
from mcrs.core.rules import Guide, HasCode, Rule
from mcrs.core.space import Space
from mcrs.core.table import Choices, Table, TracedArray, aligned, allowed_mask
from mcrs.core.types import LabelsLike

type ReadPolicy = (
    PolicyTable | Table | Rule | Guide | Mapping[Hashable, object] | list[object] | Callable[[Hashable], object]
)


class HasTable(HasOrigin):
    """A public object that stands for a table."""

    @property
    def table(self) -> Table | PolicyTable:
        raise NotImplementedError

    @property
    def origin(self) -> Origin:  # type: ignore[override]
        """Whether the numbers were estimated, and which episodes they were learned from."""
        return self.table.origin


class ByRow(HasOrigin):
    """A policy that only a log's rows can give probabilities."""


def not_a_table(policy: ByRow) -> TypeError:
    return TypeError(
        f"this needs a policy that is a table by state, but one goes by the rows of a log: {policy}. That can be "
        "judged on a log, or be its behavior"
    )


class SeriesRule(dict[Hashable, object]):
    """A pandas Series of actions, whose index may turn out to be that of a frame's rows."""

    def __init__(self, index: Labels, actions: list[object]) -> None:
        super().__init__(zip(index, actions, strict=True))
        self.index = index


def read_table(name: str, given: object, axes: int | None = None) -> Table:
    """From an array, a pandas Series or DataFrame, a dict by state, or one of mcrs's own tables."""
    given = given.table if isinstance(given, HasTable) else given
    if isinstance(given, Table):
        table = given
    elif isinstance(given, (PolicyTable, TracedArray)):
        table = given.as_table()
    elif isinstance(given, Mapping) and axes != 2:
        table = Table(floats(name, list(given.values()), (None,)), (as_labels(name, list(given)),))
    else:
        table = Table(floats(name, given), tuple(pandas_labels(given)))
    if axes is not None:
        floats(name, table.values, (None,) * axes)
    return table


def read_probabilities(
    probabilities: object, states: LabelsLike = None, actions: LabelsLike = None, allowed: ArrayLike | None = None
) -> PolicyTable:
    given = read_table("a policy's probabilities", probabilities, 2)
    table, own = given.values, given.labels or (None, None)
    if table.size == 0:
        raise ValueError(f"a policy needs at least one state and one action, not the shape {table.shape}")
    rows = as_labels("states", own[0] if states is None else states, len(table))
    columns = as_labels("actions", own[1] if actions is None else actions, table.shape[1])
    if hasattr(probabilities, "iloc"):
        table = aligned("the table", probabilities, [rows, columns])
    space = Space(rows, columns, None if allowed is None else allowed_mask(allowed, rows, columns).copy())
    policy = PolicyTable.over(space, table, given.origin)
    if actions is None and not given.labels:
        return policy._replace(has_bare_actions=True, is_bare=states is None)
    return policy


def read_policy(policy: Any, name: str = "policy") -> ReadPolicy:
    """It is done once, and not again for each part of a log."""
    if isinstance(policy, HasCode):
        return policy.code
    if isinstance(policy, HasTable) and isinstance(policy.table, PolicyTable):
        return policy.table
    if isinstance(policy, ByRow):
        raise not_a_table(policy)
    if hasattr(policy, "predict"):
        raise TypeError(
            f"{name} is a model, {shown(policy)}: wrap a fitted one in Policy.from_model, to use it on a log"
        )
    if isinstance(policy, (PolicyTable, Table, Rule, Guide, Mapping)) or callable(policy):
        return policy  # type: ignore[no-any-return]
    if policy is None or isinstance(policy, (str, HasTable)):
        raise TypeError(f"{name} must be a Policy, an array, a dict or a function of the state, not {shown(policy)}")
    if hasattr(policy, "iloc") and policy.ndim == 1:
        actions = [None if is_blank(action) else action for action in policy.tolist()]
        if spelling(policy.index.name) == "state":
            return dict(zip(as_labels("a pandas index", policy.index.tolist()), actions, strict=True))
        if labels := pandas_labels(policy):
            return SeriesRule(labels[0], actions)
        if any(isinstance(action, str) for action in actions):
            return actions
        policy = [np.nan if action is None else action for action in actions]
    if starts_with(policy, str):
        return list(policy)
    table = read_table(name, policy)
    return read_probabilities(table) if table.labels and not isinstance(table, Choices) else table
