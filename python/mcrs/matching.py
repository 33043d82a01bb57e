"""Matches the policies and tables that users give, in any of their forms, to an environment or a log."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mcrs.arguments import Floats, floats, integers, is_several, shown, starts_with, table_size
from mcrs.errors import Labelling, SupportError
from mcrs.labels import (
    Labels,
    Names,
    Space,
    as_labels,
    bare_labels,
    check_is_by_state,
    find,
    find_or_index,
    locate,
    pandas_labels,
    places,
    plain,
    rearranged,
    sample,
    spelling,
    union,
)
from mcrs.policy import Policy, PolicyLike
from mcrs.results.values import Values
from mcrs.sources.columns import is_null
from mcrs.sources.environment import Environment, as_environment
from mcrs.sources.episodes import Episodes
from mcrs.table import Choices, Table


class SeriesRule(dict[Any, Any]):
    """A pandas Series of actions, whose index may turn out to be that of a frame's rows."""

    def __init__(self, index: Labels, actions: list[Any]) -> None:
        super().__init__(zip(index, actions, strict=True))
        self.index = index


def as_space(source: object) -> Environment | Episodes:
    return source._tabular() if isinstance(source, Episodes) else as_environment(source)


def read_policy(policy: Any, name: str = "policy") -> Any:
    """All that can be done without knowing the source, so that it is not done again for each part of a log."""
    if isinstance(policy, (Policy, Table, Mapping)) or callable(policy):
        return policy
    if policy is None or isinstance(policy, (str, Values)):
        raise TypeError(f"{name} must be a Policy, an array, a dict or a function of the state, not {shown(policy)}")
    if hasattr(policy, "iloc") and policy.ndim == 1:
        actions = [None if _is_blank(action) else action for action in policy.tolist()]
        if spelling(policy.index.name) == "state":
            return dict(zip(as_labels("a pandas index", policy.index.tolist()), actions, strict=True))
        if labels := pandas_labels(policy):
            return SeriesRule(labels[0], actions)
        if any(isinstance(action, str) for action in actions):
            return actions
        policy = [np.nan if action is None else action for action in actions]
    if starts_with(policy, str):
        return list(policy)
    table = Table.read(name, policy)
    return Policy(table) if table.labels and not isinstance(table, Choices) else table


def tabulated(policy: PolicyLike | Table, space: Space, name: str = "policy") -> Policy:
    """`policy` as a `Policy`. On a log it may take actions that the log lacks."""
    policy = read_policy(policy, name)
    if isinstance(policy, Policy):
        return policy
    if isinstance(policy, list):
        policy = dict(zip(bare_labels(name, (len(policy),), space)[0], policy, strict=True))
    if isinstance(policy, SeriesRule):
        check_is_by_state(name, policy.index, space)
    if isinstance(policy, Mapping):
        if space._ordered:
            policy = {space.states[locate(space.states, key, f"a state of {name}")]: it for key, it in policy.items()}
        return _from_rule(policy.get, space, name)
    if not isinstance(policy, Table):
        return _from_rule(policy, space, name)
    if policy.values.ndim != 1:
        floats(name, policy.values, (None, None))
    states = policy.labels_in(name, space)[0]  # first, since a wrong shape explains any wrong sums
    if isinstance(policy, Choices):
        return _from_choices(policy, states, space, name)
    if policy.values.ndim == 1 and not policy.labels:
        _check_are_labels(policy.values, space, name)
    # A bare array may have far more rows than a log has scattered ids.
    is_scattered = not space._ordered and isinstance(space.states, Names)
    values = rearranged(policy.values, [states], [space.states], np.nan) if is_scattered else policy.values
    states = space.states if is_scattered else states
    if values.ndim == 1:
        found = _from_actions(values, states, space, name)
    else:
        found = Policy(replace(policy, values=values), states=states if is_scattered else None)
    found._origin = policy._origin
    return found


def _from_choices(choices: Choices, states: Labels, space: Space, name: str) -> Policy:
    actions = choices.actions
    if actions is None:
        if not space._ordered:  # another log may have had other actions
            return tabulated(Table(choices.values, choices.labels, choices._origin), space, name)
        actions = space.actions
    if all(isinstance(labels, range) for labels in (states, actions, space.states, space.actions)):
        found = _from_actions(choices.values, states, space, name)
    else:
        chosen = zip(states, integers(name, choices.values).tolist(), strict=True)
        found = tabulated({state: actions[it] if 0 <= it < len(actions) else it for state, it in chosen}, space, name)
    found._origin = choices._origin
    return found


def _check_are_labels(numbers: Floats, space: Space, name: str) -> None:
    """That a bare array of a log's actions cannot be one of positions among them, which would mean something else."""
    actions = space.actions
    if space._ordered or not (isinstance(actions, Names) and actions.has_integers):
        return
    given = np.unique(numbers[~np.isnan(numbers)])
    if np.isin(given, np.arange(len(actions))).all():
        for number in (int(it) for it in given if find(actions, it) != it):
            raise ValueError(
                f"{name} holds {number}, which may be the action {number} or, as from argmax, the position of "
                f"{actions[number]!r} among the actions {sample(actions)}. Give a dict of actions by state"
            )


def _from_actions(actions: Floats, states: Labels, space: Space, name: str) -> Policy:
    """One action for each state: its index, unless the labels are numbers. Rows that hold neither are left blank, if
    no episode can need them."""
    if isinstance(space.actions, Names) and space.actions.has_integers:
        named = {state: it for state, it in zip(states, actions.tolist(), strict=True) if it == it}
        return tabulated({state: int(it) if it.is_integer() else it for state, it in named.items()}, space, name)
    valid = (
        (actions >= 0) & (actions < (len(space.actions) if space._ordered else 2**31)) & (actions == np.rint(actions))
    )
    if not valid.all():
        wrong = ~valid & ~np.isnan(actions) & rearranged(space._live, [space.states], [states], False)
        if wrong.any():
            state = int(wrong.argmax())
            raise ValueError(
                f"{name} takes the action {actions[state]:g} in state {states[state]!r}, but the indices of "
                f"the actions are 0 to {len(space.actions) - 1}"
            )
    chosen = integers(name, actions[valid])
    width = max(len(space.actions), chosen.max(initial=0) + 1)
    table_size(len(actions), width)
    table = np.zeros((len(actions), width))
    table[valid, chosen] = 1
    return Policy(table, states=None if space._ordered or isinstance(states, range) else states)


def _from_rule(rule: Callable[[Any], Any], space: Space, name: str) -> Policy:
    """Asks `rule` about each state that has actions. It may answer `None` or NaN where the policy never goes."""
    actions = space.actions
    asked = space._live if not space._ordered or space.allowed is None else space.allowed.any(axis=1)
    entries: list[tuple[int, int, Any]] = []

    def place(action: Any, state: int) -> int:
        nonlocal actions
        if space._ordered:
            return locate(actions, action, f"the action of {name} in state {space.states[state]!r}")
        actions = union(actions, as_labels("actions", [action])) if find(actions, action) is None else actions
        return locate(actions, action, "the action")

    for state in np.flatnonzero(asked).tolist():
        answer = rule(space.states[state])
        if _is_blank(answer):
            continue
        if isinstance(answer, Mapping):
            entries += [(state, place(action, state), probability) for action, probability in answer.items()]
        elif isinstance(answer, (list, tuple, np.ndarray)) and is_several(answer) and not _is_action(answer, actions):
            size = len(actions) if space._ordered else None
            row = floats(f"the probabilities of {name} in state {space.states[state]!r}", answer, (size,))
            if not space._ordered and not (isinstance(actions, range) or actions.has_integers):
                raise ValueError(
                    f"{name} gives a list of probabilities, but a log's actions have no order: give a dict by action"
                )
            if not space._ordered:
                bare_labels(f"a list of probabilities from {name}", (None, len(row)), space)
            columns = range(len(row)) if space._ordered else [place(action, state) for action in range(len(row))]
            entries += zip([state] * len(row), columns, row.tolist(), strict=True)
        else:
            entries.append((state, place(plain(answer), state), 1.0))
    if not entries:
        raise ValueError(f"{name} knows none of the states {sample(space.states)}")
    table_size(len(space.states), len(actions))
    table = np.zeros((len(space.states), len(actions)))
    rows, columns, probabilities = zip(*entries, strict=True)
    table[rows, columns] = floats(f"the probabilities of {name}", probabilities, (len(rows),))
    if actions is space.actions:
        return Policy._over(space, table)
    return Policy(table, states=space.states, actions=actions)


def _is_blank(answer: Any) -> bool:
    return not isinstance(answer, str) and is_null(answer)


def _is_action(answer: Any, actions: Labels) -> bool:
    return isinstance(actions, Names) and find_or_index(actions, plain(answer)) is not None


def as_policy(policy: PolicyLike, space: Environment | Episodes, name: str = "policy") -> Policy:
    """`policy` under the labels of `space`, with every row either blank or a distribution over allowed actions.

    A log must first be `widened` for the policy.
    """
    if isinstance(policy, Policy) and policy._fitted and policy._fitted[0]() is space:
        return policy._fitted[1] or policy
    given = tabulated(policy, space, name)
    own = _labels(given, space, name)
    for action in np.flatnonzero(places(own[1], space.actions) < 0).tolist():
        if given._probabilities[:, action].any():
            raise ValueError(f"{name} takes the action {own[1][action]!r}, which is not among {sample(space.actions)}")
    fitted = given._meeting(space, own)
    if isinstance(space, Episodes):
        space._check_known(fitted, name)
        return fitted
    if len(fitted._malformed) and (wrong := space._live[fitted._malformed]).any():
        fitted._refuse(fitted._malformed[wrong.argmax()])
    if space._is_masked:
        illegal = (fitted._probabilities > 0) & ~space.allowed & space._acts[:, None]
        if illegal.any() and (wrong := illegal & space._live[:, None]).any():
            state, action = np.argwhere(wrong)[0]
            raise ValueError(f"{space._labelling.place(state, action)}: {name} takes this action, which is not allowed")
        if illegal.any():
            fitted = fitted._derived(fitted._probabilities * ~illegal.any(axis=1, keepdims=True), fitted)
    given._fitted = (weakref.ref(space), None if fitted is given else fitted)
    return fitted


def _labels(policy: Policy, space: Space, name: str) -> Sequence[Labels]:
    if policy._has_bare_actions and not policy._is_bare:
        return [policy.states, bare_labels(name, (None, len(policy.actions)), space)[1]]
    if policy._is_bare and len(policy.states) == len(space.states) and not space._ordered:
        # Being a `Policy`, it is by state, even if the log has as many rows as states.
        bare_labels(name, (None, len(policy.actions)), space)
        if isinstance(space.states, range):
            return [policy.states, policy.actions]
    return policy._as_table().labels_in(name, space)


def widened(log: Episodes, policy: PolicyLike, name: str = "policy") -> tuple[Episodes, Policy]:
    """The log with the policy's actions after its own, which leaves its columns as they are; and the policy under
    the log's labels."""
    given = tabulated(policy, log._tabular(), name)
    states, actions = own = _labels(given, log, name)
    if given._has_bare_actions and isinstance(log.actions, Names):
        actions = as_labels("actions", np.flatnonzero(given._probabilities.any(axis=0)).tolist())
    _check_actions_meet(log.actions, actions, name)
    log = log._relabelled(log.states, union(log.actions, actions))
    fitted = given._meeting(log, own)
    if fitted._fallback is not None and isinstance(states, Names):
        for state in np.flatnonzero(fitted._fallback.unseen & log._live).tolist():
            label = log.states[state]
            if find(states, label) is None and not log._has_exact_labels and spelling(label) in states.spellings:
                raise ValueError(
                    f"the log has the state {label!r}, but {name} has {states.spellings[spelling(label)]!r}: labels "
                    "must match exactly"
                )
    return log, fitted


def _check_actions_meet(logged: Labels, own: Labels, name: str) -> None:
    """A policy need not list the actions that it never takes, nor keep to those that were logged.
    But one that is spelt differently, or is text where the others are numbers, is a slip."""
    if logged == own:
        return
    spellings = {spelling(action) for action in logged}
    kinds = {isinstance(action, str) for action in logged}
    for action in own:
        is_near = spelling(action) in spellings or isinstance(action, str) not in kinds
        if is_near and find(logged, action) is None:
            raise ValueError(
                f"{name} has the action {action!r}, but the log's actions are {sample(logged)}: labels must "
                "match exactly"
            )


def check_support(target: Policy, behavior: Policy, states: Any) -> None:
    """Raises `SupportError` if, in one of `states`, the target takes an action that the behaviour policy never does."""
    uncovered = (target._probabilities[states] > 0) & (behavior._probabilities[states] == 0)
    if uncovered.any():
        row, action = np.argwhere(uncovered)[0]
        place = Labelling(target.states, target.actions).place(np.arange(len(target.states))[states][row], action)
        raise SupportError(
            f"{place}: the target policy takes this action, but the behaviour policy never does, so no episode can "
            "show what follows it. Soften the behaviour policy, or use policy.restrict(behavior, max_ratio)"
        )
