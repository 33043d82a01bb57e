"""The numbers that the engine reads beside each step: ratios, value models and tails."""

from __future__ import annotations

import numbers
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mcrs.arguments import Flags, Floats, number
from mcrs.keywords import Keywords
from mcrs.labels import Space
from mcrs.matching import check_support, widened
from mcrs.policy import Policy
from mcrs.sources.episodes import Episodes
from mcrs.table import Table

MIN_PROBABILITY = 1e-250  # the engine's ratios must stay within 2^±890
NEEDS_TABLE = (
    "model, magic, dr and wdr fit a model, which needs the target policy as a table and not as a column. "
    "Choose other estimators, such as estimators=['wis', 'wpdis'], or give dr and wdr q= and v= columns"
)

Column: TypeAlias = float | tuple[str, Floats]
"""A constant, or numbers by "state", by "pair" or by "row"."""


class Ratios(NamedTuple):
    target: Column
    behavior: Column | None = None
    """`None` where `target` is the finished ratio."""
    clip: float = np.inf


class Weighting(NamedTuple):
    ratios: Ratios | None = None
    value_model: tuple[Column, Column] | None = None
    """q and v."""


class Weighted(NamedTuple):
    """A log, with the ratios for one target policy."""

    log: Episodes
    ratios: Ratios
    target: Policy | None
    """`None` where there is no table: the target is a column, or the policy that made the log."""
    behavior: Policy | None
    deferred: Flags
    """The states that a learned target never saw, in which it acts like the log's own policy."""
    undefined: Flags
    """The states for which the target has no rule, as it never goes there."""


def table_ratios(target: Policy, behavior: Policy, clip: float | None) -> Ratios:
    played = behavior._probabilities > 0
    ratios = np.divide(
        target._probabilities, behavior._probabilities.clip(MIN_PROBABILITY), out=np.zeros(played.shape), where=played
    )
    return Ratios(("pair", ratios.clip(max=clip or np.inf).ravel()))


def weighted(log: Episodes, policy: Any, keywords: Keywords) -> Weighted:
    """Matches `policy` and the keywords `behavior` and `clip` to a log."""
    nowhere, clip = np.zeros(len(log.states), bool), keywords.clip or np.inf
    if policy is None:
        keywords.refuse("without a policy: the question is then about the policy that made the log", "behavior", "clip")
        return Weighted(log, Ratios(1.0), None, None, nowhere, nowhere)
    target = behavior = None
    if not isinstance(policy, str):
        log, target = widened(log, policy)
    if keywords.behavior is not None:
        log, behavior = logged_behavior(log, keywords.behavior)
    else:
        require_probabilities(log)
    denominator = behavior_column(log, behavior)
    if target is None:
        ratios = Ratios(("row", _probability_column(log, policy)), denominator, clip)
        return Weighted(log, ratios, None, behavior, nowhere, nowhere)

    target, deferred = _deferring(target._under(log.states, log.actions), log, behavior)
    numerator: Column = "pair", target._probabilities.ravel()
    if deferred.any() and behavior is None:
        numerator = "row", np.where(deferred[log._logged.state], by_row(denominator, log), by_row(numerator, log))
    found = Weighted(
        log, Ratios(numerator, denominator, clip), target, behavior, deferred, log._live & ~target._defined
    )
    if found.undefined.any():
        is_off_course = (ratio_column(found) == 0).cumsum()
        before = np.concatenate([[0], is_off_course[:-1]])
        log._check_known(target, "policy", needed=before == np.repeat(before[log.offsets[:-1]], log.lengths))
    return found


def _deferring(policy: Policy, log: Episodes, behavior: Policy | None) -> tuple[Policy, Flags]:
    """The policy with the log's own in the states that it never saw, and those states."""
    unseen = log._live & (False if policy._fallback is None else policy._fallback.unseen)
    if not unseen.any():
        return policy, unseen
    table = policy._as_given().copy()
    own = log._pair_counts[unseen] if behavior is None else behavior._probabilities[unseen]
    table[unseen] = own / own.sum(axis=1, keepdims=True)
    deferring = Policy(table, states=log.states, actions=log.actions)
    deferring._origin, deferring._fallback = policy._origin, policy._fallback
    return deferring, unseen


def by_row(column: Column | None, log: Episodes) -> Any:
    if not isinstance(column, tuple):
        return 1.0 if column is None else column
    if column[0] == "row":
        return column[1]
    return column[1][log._pairs if column[0] == "pair" else log._logged.state]


def ratio_column(found: Weighted, *, clipped: bool = True) -> Floats:
    """The ratio of each step."""
    (target, behavior, clip), log = found.ratios, found.log
    ratios = np.minimum(by_row(target, log) / by_row(behavior, log), clip if clipped else np.inf)
    return np.broadcast_to(ratios, log.n_steps)


def require_probabilities(log: Episodes) -> Episodes:
    if log.behavior_prob is None:
        raise ValueError(
            "the log has no behaviour probabilities. Name their column with from_frame(behavior_prob=...), or pass "
            "behavior= the policy that acted; if that is unknown, behavior=Policy.estimate(log) estimates it"
        )
    return log


def behavior_column(log: Episodes, behavior: Policy | None) -> Column:
    if behavior is not None:
        return "pair", behavior._probabilities.ravel()
    assert log.behavior_prob is not None
    return "row", log.behavior_prob


def logged_behavior(log: Episodes, policy: Any) -> tuple[Episodes, Policy]:
    """The behaviour policy as a table, which must agree with the log."""
    log, behavior = widened(log, policy, "behavior")
    log._check_known(behavior, "behavior")
    behavior, is_estimated = _deferring(behavior, log, None)[0], behavior._origin.is_estimated
    given = behavior._probabilities.ravel()[log._pairs]
    for row in np.flatnonzero(given < MIN_PROBABILITY)[:1]:
        raise ValueError(
            f"behavior gives no probability to the action that the log has at {log._where(row)}"
            + (". Estimate it from the episodes that are being judged" if is_estimated else "")
        )
    if log.behavior_prob is not None and not is_estimated:
        for row in np.flatnonzero(~np.isclose(given, log.behavior_prob, rtol=1e-4, atol=0))[:1]:
            raise ValueError(
                f"at {log._where(row)} the log has the probability {log.behavior_prob[row]:.6g}, but behavior gives "
                f"{given[row]:.6g}. Leave out behavior=, or read the log with behavior_prob=None"
            )
    return log, behavior


def check_log_support(found: Weighted) -> None:
    if found.target is not None and found.behavior is not None and not found.behavior._origin.is_estimated:
        check_support(found.target, found.behavior, found.log._live)


def _probability_column(log: Episodes, name: str) -> Floats:
    column = log._column("policy", name)
    checked = vars(log).setdefault("_probability_columns", set())
    if name not in checked and not 0 <= column.min() <= column.max() <= 1 + 1e-6:
        row = int(np.argmax((column < 0) | (column > 1 + 1e-6)))
        raise ValueError(
            f"column {name!r} has {column[row]} at {log._where(row)}, but the target's probabilities must be "
            "from 0 to 1"
        )
    checked.add(name)
    return column


def tail_column(tail: Any, space: Space) -> Column:
    if tail is None or isinstance(tail, numbers.Real):
        return 0.0 if tail is None else number("tail", tail)
    return "state", Table.read("tail", tail, 1).under("tail", space)


def state_column(name: str, table: Any, log: Episodes) -> Floats:
    """The value of each step's state."""
    values: Floats = Table.read(name, table, 1).under(name, log._tabular(actions=False))[log.state]
    for row in np.flatnonzero(~np.isfinite(values))[:1]:
        raise ValueError(f"{name} has no finite value for the state at {log._where(row)}")
    return values


def finishing_values(name: str, table: Any, log: Episodes) -> Floats:
    """For each episode, the value of the state that it was cut in, or 0 if it terminated."""
    if isinstance(table, numbers.Real):
        return np.where(log.truncated, number(name, table), 0.0)
    check_last_states(log)
    values = np.where(
        log.truncated, Table.read(name, table, 1).under(name, log._tabular(actions=False))[log.last_state], 0.0
    )
    for episode in np.flatnonzero(~np.isfinite(values))[:1]:
        raise ValueError(
            f"{log._labelling.place(log.last_state[episode])}: an episode was cut here, but {name} has no "
            "finite value for it"
        )
    return values


def check_last_states(log: Episodes) -> None:
    if (log.truncated & (log.last_state < 0)).any():
        raise ValueError(
            "finishing cut episodes needs the state that each stopped in: name its column with "
            "from_frame(next_state=...)"
        )


def given_value_model(q: Table | str, v: str | None, space: Space, target: Policy | None) -> tuple[Column, Column]:
    """The user's q, and the v that goes with it."""
    if isinstance(q, str):
        assert isinstance(space, Episodes)
        return ("row", space._column("q", q)), ("row", space._column("v", v))
    if target is None:
        raise ValueError(
            "v follows from a table q only with the target policy as a table. Give that, or q= and v= columns"
        )
    table = q.under("q", space)
    # One of mcrs's own estimates may have gaps: whatever fills them, the estimate stays unbiased.
    needed = (target._probabilities > 0) & space._live[:, None]
    wrong = needed & (np.isinf(table) if q.gamma is not None else ~np.isfinite(table))
    for state, action in np.argwhere(wrong)[:1]:
        raise ValueError(
            f"state {space.states[state]!r}, action {space.actions[action]!r}: q is {table[state, action]}, but "
            "must be finite"
        )
    return table_value_model(np.nan_to_num(table, posinf=0, neginf=0), target)


def table_value_model(q: Floats, target: Policy) -> tuple[Column, Column]:
    return ("pair", q.ravel()), ("state", (q * target._probabilities).sum(axis=1))


def without_deferred(value_model: tuple[Column, Column], found: Weighted) -> tuple[Column, Column]:
    """Where the target defers, its probabilities of the other actions are unknown. Taking v = q leaves no bias."""
    if not found.deferred.any():
        return value_model
    q, v = (by_row(column, found.log) for column in value_model)
    return ("row", q), ("row", np.where(found.deferred[found.log._logged.state], q, v))
