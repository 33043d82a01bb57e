"""Matches a policy, in any of its forms, to the states and actions of a `Space`."""

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from mcrs.core.arguments import first_true, floats, integers, is_several, table_size
from mcrs.core.labels import Labels, Names, as_labels, find, is_blank, locate, places, plain, rearranged, sample, union
from mcrs.core.policy_table import PolicyTable
from mcrs.core.reading import HasTable, SeriesRule, read_policy, read_probabilities
from mcrs.core.rules import Guide, HasCode, Rule
from mcrs.core.space import Space
from mcrs.core.table import Choices, Table
from mcrs.core.types import Floats

# Each policy's latest match, or `None` where that is the policy itself.
_latest = weakref.WeakKeyDictionary[PolicyTable, tuple[weakref.ref[Space], PolicyTable | None]]()


def playable(policy: object, space: Space, name: str = "policy") -> PolicyTable:
    """`policy` under an environment's labels, with every row either blank or a distribution over allowed actions."""
    given = tabulated(policy, space, name)
    if (latest := _latest.get(given)) and latest[0]() is space:
        return latest[1] or given
    found = matched(given, space, name)
    if len(found.malformed):
        found.require_defined(found.malformed[space.live[found.malformed]])
    if space.is_masked:
        illegal = (found.probabilities > 0) & ~np.asarray(space.allowed) & space.acts[:, None]
        if illegal.any():
            if len(wrong := np.argwhere(illegal & space.live[:, None])):
                raise ValueError(f"{space.place(*wrong[0])}: {name} takes this action, which is not allowed")
            found = found.derived(found.probabilities * ~illegal.any(axis=1, keepdims=True), found)
    _latest[given] = weakref.ref(space), None if found is given else found
    return found


def matched(policy: PolicyTable, space: Space, name: str) -> PolicyTable:
    """`policy` under the labels of `space`."""
    return policy.completed(own_labels(policy, space, name), space)


def own_labels(policy: PolicyTable, space: Space, name: str) -> Sequence[Labels]:
    """Those of `labels_of`, in a space that must have all the actions that the policy takes."""
    own = labels_of(policy, space, name)
    for action in np.flatnonzero(places(own[1], space.actions) < 0).tolist():
        if policy.probabilities[:, action].any():
            raise ValueError(f"{name} takes the action {own[1][action]!r}, which is not among {sample(space.actions)}")
    return own


def labels_of(policy: PolicyTable, space: Space, name: str) -> Sequence[Labels]:
    """What the policy's rows and columns stand for in `space`."""
    n_states, n_actions = policy.space.shape
    if policy.has_bare_actions and not policy.is_bare:
        return [policy.space.states, space.bare_labels(name, (None, n_actions))[1]]
    if policy.is_bare and n_states == len(space.states) and not space.is_ordered:
        # Being a `Policy`, it is by state, even if the log has as many rows as states.
        space.bare_labels(name, (None, n_actions))
        if isinstance(space.states, range):
            return policy.labels
    return policy.as_table().labels_in(name, space)


def is_stateless(policy: object) -> bool:
    table = policy.table if isinstance(policy, HasTable) and not isinstance(policy, HasCode) else policy
    return isinstance(table, PolicyTable) and table.is_stateless


def side_by_side(first: PolicyTable, other: object, name: str) -> tuple[PolicyTable, PolicyTable]:
    """Two policies under the same labels."""
    second, is_broadcast = read_policy(other, name), first.is_stateless or is_stateless(other)
    if first.is_stateless:
        if not isinstance(second, PolicyTable):
            raise TypeError(f"this policy has no states to apply {name} to, so {name} must be a Policy")
        first = first if second.is_stateless else first.in_states(second.space.states)
    else:
        second = tabulated(second, first.space._replace(find_live=lambda: first.defined), name)
    if is_broadcast:  # its one action is a label, so the columns of a bare table are too
        first, second = (it._replace(is_bare=False) for it in (first, second))
    if first.is_bare or second.is_bare:
        if first.space.shape != second.space.shape:
            raise ValueError(f"{name} has the shape {second.space.shape}, not {first.space.shape}")
        return first, second
    labels = first.space.states, union(first.space.actions, second.space.actions)
    return first.under(*labels), second.under(*labels)


def tabulated(given: object, space: Space, name: str = "policy") -> PolicyTable:
    """A policy as a table, under its own labels. On a log it may take actions that the log lacks."""
    policy = read_policy(given, name)
    if isinstance(policy, PolicyTable):
        return policy.in_states(space.states) if policy.is_stateless else policy
    if isinstance(policy, Rule | Guide):
        return policy.table(space, name)
    if isinstance(policy, list):
        policy = dict(zip(space.bare_labels(name, (len(policy),))[0], policy, strict=True))
    if isinstance(policy, SeriesRule):
        space.check_is_by_state(name, policy.index)
    if isinstance(policy, Mapping):
        if space.is_ordered:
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
    values, labels = policy.values, None
    if not space.is_ordered and isinstance(space.states, Names):
        values = rearranged(values, [states], [space.states], np.nan)
        states = labels = space.states
    if values.ndim == 1:
        return _from_actions(values, states, space, name)._replace(origin=policy.origin)
    return read_probabilities(policy._replace(values=values), labels)


def _from_choices(choices: Choices, states: Labels, space: Space, name: str) -> PolicyTable:
    actions = choices.actions
    if actions is None:
        if not space.is_ordered:  # another log may have had other actions
            return tabulated(Table(choices.values, choices.labels, choices.origin), space, name)
        actions = space.actions
    if all(isinstance(labels, range) for labels in (states, actions, space.states, space.actions)):
        found = _from_actions(choices.values, states, space, name)
    else:
        chosen = zip(states, integers(name, choices.values).tolist(), strict=True)
        found = tabulated({state: actions[it] if 0 <= it < len(actions) else it for state, it in chosen}, space, name)
    return found._replace(origin=choices.origin)


def _check_are_labels(numbers: Floats, space: Space, name: str) -> None:
    """That a bare array of a log's actions cannot be one of positions among them, which would mean something else."""
    actions = space.actions
    if space.is_ordered or not (isinstance(actions, Names) and actions.has_integers):
        return
    given = np.unique(numbers[~np.isnan(numbers)])
    unclear = [it for it in given if find(actions, it) != it]
    if unclear and np.isin(given, np.arange(len(actions))).all():
        number = int(unclear[0])
        raise ValueError(
            f"{name} holds {number}, which may be the action {number} or, as from argmax, the position of "
            f"{actions[number]!r} among the actions {sample(actions)}. Give a dict of actions by state"
        )


def _from_actions(actions: Floats, states: Labels, space: Space, name: str) -> PolicyTable:
    """One action for each state: its index, unless the labels are numbers. Rows that hold neither are left blank, if
    no episode can need them."""
    if isinstance(space.actions, Names) and space.actions.has_integers:
        named = {state: it for state, it in zip(states, actions.tolist(), strict=True) if it == it}
        return tabulated({state: int(it) if it.is_integer() else it for state, it in named.items()}, space, name)
    limit = len(space.actions) if space.is_ordered else 2**31
    valid = (actions >= 0) & (actions < limit) & (actions == np.rint(actions))
    if not valid.all():
        wrong = ~valid & ~np.isnan(actions) & rearranged(space.live, [space.states], [states], False)
        if (state := first_true(wrong)) is not None:
            raise ValueError(
                f"{name} takes the action {actions[state]:g} in state {states[state]!r}, but the indices of "
                f"the actions are 0 to {len(space.actions) - 1}"
            )
    chosen = integers(name, actions[valid])
    width = max(len(space.actions), int(chosen.max(initial=0)) + 1)
    table_size(len(actions), width)
    table = np.zeros((len(actions), width))
    table[valid, chosen] = 1
    return read_probabilities(table, None if space.is_ordered or isinstance(states, range) else states)


def _from_rule(rule: Callable[[Hashable], object], space: Space, name: str) -> PolicyTable:
    """Asks `rule` about each state that has actions. It may answer `None` or NaN where the policy never goes."""
    actions = space.actions
    asked = space.live if not space.is_ordered or space.allowed is None else space.allowed.any(axis=1)
    entries: list[tuple[int, int, object]] = []

    def place(action: Hashable, state: int) -> int:
        nonlocal actions
        if space.is_ordered:
            return locate(actions, action, f"the action of {name} in state {space.states[state]!r}")
        actions = union(actions, as_labels("actions", [action])) if find(actions, action) is None else actions
        return locate(actions, action, "the action")

    for state in np.flatnonzero(asked).tolist():
        answer = rule(space.states[state])
        if is_blank(answer):
            continue
        if isinstance(answer, Mapping):
            entries += [(state, place(action, state), probability) for action, probability in answer.items()]
        elif is_probabilities(answer, actions):
            size = len(actions) if space.is_ordered else None
            row = floats(f"the probabilities of {name} in state {space.states[state]!r}", answer, (size,))
            if not space.is_ordered:
                if isinstance(actions, Names) and not actions.has_integers:
                    problem = f"{name} gives a list of probabilities, but a log's actions have no order"
                    raise ValueError(f"{problem}: give a dict by action")
                space.bare_labels(f"a list of probabilities from {name}", (None, len(row)))
            columns = range(len(row)) if space.is_ordered else [place(action, state) for action in range(len(row))]
            entries += zip([state] * len(row), columns, row.tolist(), strict=True)
        else:
            entries.append((state, place(plain(answer), state), 1.0))
    if not entries:
        raise ValueError(f"{name} knows none of the states {sample(space.states)}")
    table_size(len(space.states), len(actions))
    table = np.zeros((len(space.states), len(actions)))
    states, chosen, probabilities = zip(*entries, strict=True)
    table[states, chosen] = floats(f"the probabilities of {name}", probabilities, (len(states),))
    return PolicyTable.over(space if actions is space.actions else Space(space.states, actions), table)


def is_probabilities(answer: object, actions: Labels) -> bool:
    is_sequence = isinstance(answer, (list, tuple, np.ndarray)) and is_several(answer)
    return is_sequence and (isinstance(actions, range) or find(actions, plain(answer)) is None)
