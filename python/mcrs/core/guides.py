"""Reads a policy, in any of its forms, for states that are not known beforehand."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial

import numpy as np

from mcrs.core.arguments import floats
from mcrs.core.labels import Labels, find, is_blank, locate, plain, sample
from mcrs.core.matching import is_probabilities, own_labels, tabulated
from mcrs.core.policy_table import PolicyTable
from mcrs.core.reading import read_policy
from mcrs.core.rules import ON_POLICY_ONLY, Guide, Row, Rule, spread
from mcrs.core.space import Space
from mcrs.core.table import Table
from mcrs.core.types import Floats


def guide_of(given: object, actions: Labels, name: str = "policy") -> Guide:
    """An array without labels is indexed by the states, which must then be integers."""
    policy = read_policy(given, name)
    if isinstance(policy, Rule):
        raise TypeError(ON_POLICY_ONLY)
    if isinstance(policy, Guide):
        if policy.actions != actions:
            raise ValueError(f"{name} was made for the actions {sample(policy.actions)}, not {sample(actions)}")
        return policy
    if isinstance(policy, Table):
        rows = floats(name, policy.values, (None,) if policy.values.ndim == 1 else (None, None))
        policy = tabulated(policy, Space(policy.labels[0] if policy.labels else range(len(rows)), actions), name)
    if isinstance(policy, PolicyTable):
        return _of_table(policy, actions, name)
    answers = dict[Hashable, object](enumerate(policy)) if isinstance(policy, list) else policy
    places = {action: place for place, action in enumerate(actions)}
    return Guide(actions, partial(_answered, answers, actions, places, name))


def _answered(
    rule: Callable[[Hashable], object] | Mapping[Hashable, object],
    actions: Labels,
    places: dict[object, int],
    name: str,
    label: Hashable,
    allowed: bytes,
) -> Row:
    answer = rule(label) if callable(rule) else rule.get(label)
    if type(answer) in (int, str, bool) and answer in places:
        return places[answer]
    if is_blank(answer):
        return None
    if is_probabilities(answer, actions):
        found: list[float] = floats(f"the probabilities of {name} in state {label!r}", answer, (len(actions),)).tolist()
        return found
    what = f"the action of {name} in state {label!r}"
    if not isinstance(answer, Mapping):
        return locate(actions, plain(answer), what)
    row = [0.0] * len(actions)
    for action, probability in answer.items():
        row[locate(actions, action, what)] = float(probability)
    return row


def _of_table(policy: PolicyTable, actions: Labels, name: str) -> Guide:
    states, own = own_labels(policy, Space(policy.space.states, actions), name)
    policy = policy._replace(space=Space(states, own)).under(states, actions)
    shares = np.zeros(len(states)) if policy.uniform_share is None else policy.uniform_share
    if policy.is_stateless and shares[0] == 1:
        return Guide(actions, None)
    rows, usual = (policy.as_given - shares[:, None] / len(actions)).round(15), None
    # In each state, its only action; or −1 if it has several, and −2 if it has none.
    certain = np.where(policy.probabilities.max(axis=1) == 1, rows.argmax(axis=1), np.where(rows.any(axis=1), -1, -2))
    certain[shares > 0] = -1
    if policy.fallback is not None:
        certain[policy.fallback.unseen], usual = -2, policy.fallback.usual.tolist()
    return Guide(actions, partial(_looked_up, None if policy.is_stateless else states, certain, rows, shares, usual))


def _looked_up(
    states: Labels | None,
    certain: Floats,
    rows: Floats,
    shares: Floats,
    usual: list[float] | None,
    label: Hashable,
    allowed: bytes,
) -> Row:
    state = 0 if states is None else find(states, label)
    if state is None or (action := certain.item(state)) == -2:
        if usual is None:
            return None
        weights = [share * is_allowed for share, is_allowed in zip(usual, allowed, strict=True)]
        return spread(weights if any(weights) else allowed)
    if action >= 0:
        return int(action)
    share = shares.item(state)
    return [own + share * even for own, even in zip(rows[state].tolist(), spread(allowed), strict=True)]
