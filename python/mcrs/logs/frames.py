"""Reads logs and policies from data frames."""

import datetime
import numbers
from collections.abc import Hashable, Mapping

import numpy as np

from mcrs._native import MIN_PROBABILITY, outside
from mcrs.core.arguments import shown, table_size
from mcrs.core.labels import SPARE_ACTIONS, SPARE_STATES, Labels, are_own_indices, as_labels, find, union
from mcrs.core.policy_table import PolicyTable
from mcrs.core.space import Space
from mcrs.core.types import DEFAULT, Array, Codes, Flags, Floats, Ints
from mcrs.logs.columns import WHOLE_FRAME, Frame, Stretch, are_hashable, coded, missing, normalised
from mcrs.logs.log import Log, Reading
from mcrs.logs.roles import LABEL_ROLES, TIMESTAMPS, Columns, Keywords, Roles, find_roles, named
from mcrs.logs.sorting import BucketSort

EARLIEST_UNIX_TIME = 1e9
ROUNDING = 1e-6  # by which a probability may pass 1
MAX_WEIGHT = 1e30
FEWEST_CONTINUOUS, OWN_STATES = 20, 0.8  # states, and their share of the rows
IMPOSSIBLE_ACTION = "an action that was taken cannot have had a probability of 0"
APART = "this episode's rows are apart, so their order is unclear. Name a step= column"
NO_ROWS = "the frame has no rows"
NO_COLUMN = range(1), None  # the labels and codes of states or actions that a log lacks


def read_episodes(frame: object, keywords: Keywords) -> Log:
    table = Frame(frame, exact_labels=keywords.exact_labels)
    if (log := _read(table, find_roles(table, keywords))) is None:
        raise ValueError(NO_ROWS)
    return log


def read_part(frame: object, roles: Roles, stretch: Stretch) -> Log | None:
    """`None` if no row counts."""
    return _read(Frame(frame, exact_labels=roles.keywords.exact_labels, stretch=stretch), roles)


def _read(table: Frame, roles: Roles) -> Log | None:
    names, (given, _, _, exact_labels, is_estimated) = roles.columns, roles.keywords
    state_names, action_names, next_names = (roles.several[role] for role in LABEL_ROLES)
    extra_names, feature_names = roles.several["extra"], roles.several["features"]
    _refuse_ambiguous_flags(table, roles.maybe_flags)
    if not table.drop_empty_rows(names["reward"]):
        return None
    offsets, ids, steps = None, None, None
    if names["episode"] is not None:
        offsets, ids, steps = _sort_into_episodes(table, names["episode"], names["step"])
        _refuse_other_orders(table, roles.maybe_steps, offsets)
    offsets, truncated, is_flagged = _endings(table, names["terminated"], names["truncated"], offsets)
    reward = table.numbers(names["reward"])
    probabilities = _probabilities(table, names["behavior_prob"], names["behavior_logp"], given)
    if is_estimated and probabilities is None:
        raise ValueError("estimated=True is about the behaviour probabilities: name their column with behavior_prob=")
    extras = {str(name): table.labels(name) if table.holds_text(name) else table.numbers(name) for name in extra_names}
    actions, action = coded("actions", table.keys(action_names), SPARE_ACTIONS) if action_names else NO_COLUMN
    states, state = coded("states", table.keys(state_names), SPARE_STATES) if state_names else NO_COLUMN
    _refuse_continuous_states(table, state_names, len(states))
    last_state = np.full(len(truncated), -1, np.int32)
    if state_names and next_names:
        _check_continuity(table, state_names, next_names, offsets)
        if truncated.any():
            last_rows = offsets[1:][truncated] - 1
            states, last_state[truncated] = _last_states(table, next_names, state_names, last_rows, states)
    reading = Reading(table.length, table.keeps_order, exact_labels, ids is not None, is_flagged, steps)
    ids = np.arange(table.stretch.first_id, table.stretch.first_id + len(truncated)) if ids is None else ids
    columns = offsets, reward, truncated, last_state, ids
    cluster, weight = _clusters(table, roles.several["cluster"], offsets), _weights(table, names["weight"], offsets)
    by_step = state, action, probabilities, extras
    log = Log(*columns, states, actions, *by_step, cluster=cluster, weight=weight, reading=reading)
    return log._replace(
        features={str(name): table.feature(name) for name in feature_names},
        categories={str(name): it for name in feature_names if (it := table.categories(name)) is not None},
        is_estimated=is_estimated,
    )


def _refuse_continuous_states(table: Frame, names: Columns, n_states: int) -> None:
    if n_states < max(FEWEST_CONTINUOUS, OWN_STATES * table.length):
        return
    for name in names:
        if (column := table.raw(name)).dtype.kind == "f" and (column != np.rint(column)).any():
            raise ValueError(
                f"the floats in column {name!r} give {table.length:,} rows {n_states:,} different states, so no state "
                f"recurs to learn from. Pass features={names} for models to fit, or put the numbers in bins"
            )


def _clusters(table: Frame, names: Columns, offsets: Ints) -> Array | None:
    if not names:
        return None
    numbers, distinct = table.keys(names)
    numbers = _by_episode(table, names[0], numbers, offsets, "an episode must lie in one cluster")
    return numbers if distinct is None else distinct[numbers]


def _weights(table: Frame, name: Hashable, offsets: Ints) -> Floats | None:
    if name is None:
        return None
    weights = table.numbers(name)
    table.refuse(name, weights < 0, "a sampling weight cannot be negative")
    is_extreme = (weights > 0) & ((weights < 1 / MAX_WEIGHT) | (weights > MAX_WEIGHT))
    table.refuse(name, is_extreme, f"sampling weights other than 0 must be from {1 / MAX_WEIGHT:g} to {MAX_WEIGHT:g}")
    if not weights.any() and table.stretch is WHOLE_FRAME:
        raise ValueError(f"every sampling weight in column {name!r} is 0")
    return _by_episode(table, name, weights, offsets, "a sampling weight belongs to a whole episode")


def _by_episode(table: Frame, name: Hashable, column: Array, offsets: Ints, rule: str) -> Array:
    changes = np.concatenate([[False], column[1:] != column[:-1]])
    changes[offsets[:-1]] = False
    table.refuse(name, changes, f"that changes within the episode, but {rule}")
    return column[offsets[:-1]]


def _refuse_other_orders(table: Frame, candidates: Columns, offsets: Ints) -> None:
    """Without a step column the rows are taken in their order, which a column that looks like a time may contradict."""
    for name in candidates:
        column = table.raw(name)
        if column.dtype.kind in "iufmM" or all(hasattr(it, "year") for it in column):
            try:
                falls = np.concatenate([[False], column[1:] < column[:-1]])
            except TypeError:
                continue
            falls[offsets[:-1]] = False
            if falls.any() and (normalised(name) in TIMESTAMPS or _is_an_order(column, falls, offsets)):
                advice = f"Pass step=None if the rows are in order as they are, or step={name!r} to sort them by it"
                table.refuse(name, falls, f"that looks like a time, and the row before is later. {advice}")


def _is_an_order(column: Array, falls: Flags, offsets: Ints) -> bool:
    """Timestamps are. So are numbers that differ within each episode, if they count from one origin or only fall."""
    if column.dtype.kind in "MO" or (column.dtype.kind != "m" and np.nanmin(column).item() > EARLIEST_UNIX_TIME):
        return True
    lengths = np.diff(offsets)
    episode = np.repeat(np.arange(len(lengths)), lengths)
    ordered, is_inner = column[np.lexsort((column, episode))], episode[1:] == episode[:-1]
    if (ordered[1:] == ordered[:-1])[is_inner].mean() > 0.01:
        return False
    origins = ordered[offsets[:-1][lengths > 1]]
    return bool((origins == np.sort(origins)[len(origins) // 2]).mean() > 2 / 3 or falls[1:][is_inner].mean() > 0.99)


def _refuse_ambiguous_flags(table: Frame, candidates: Columns) -> None:
    for name in candidates:
        if table.holds_flags(name):
            raise ValueError(
                f"the column {name!r} means different things in different tools. Pass terminated={name!r} if it marks "
                f"real endings, truncated={name!r} if it marks episodes that were cut short, or terminated=None if "
                "every episode ran to its end"
            )


def _sort_into_episodes(table: Frame, episode: Hashable, step: Hashable) -> tuple[Ints, Array, Array | None]:
    """Sorts the table by episode and step, unless it already is. Gives the offsets, and each episode's id and its
    first and last step."""
    key, distinct = table.keys([episode], are_ids=True)
    table.describe_episodes(key, distinct)
    time = None if step is None else _times(table, step)

    def boundaries() -> tuple[Flags, Ints]:
        changes = key[1:] != key[:-1]
        return changes, np.concatenate([[0], np.flatnonzero(changes) + 1, [len(key)]])

    changes, offsets = boundaries()
    heads = key[offsets[:-1]]
    if time is None and (positions := table.stretch.positions) is not None and table.keeps_order:
        table.refuse(episode, np.append(False, (np.diff(positions) != 1) & ~changes), APART)
    if not ((heads[1:] > heads[:-1]).all() and (time is None or ((time[1:] > time[:-1]) | changes).all())):
        if time is None and len(np.unique(heads)) < len(heads):
            resumed = np.delete(offsets[:-1], np.unique(heads, return_index=True)[1])
            table.refuse(episode, np.arange(len(key)) == resumed[0], APART)
        table.sorting = BucketSort()
        key, time = table.sorting.fit(key, time)
        table.describe_episodes(key, distinct)
        changes, offsets = boundaries()
        if time is not None:
            table.refuse(step, np.concatenate([[False], (time[1:] == time[:-1]) & ~changes]), "this step is repeated")
    if time is not None and time.dtype.kind in "iuf":
        _check_counting(table, step, time, offsets)
    steps = None if time is None else np.stack([time[offsets[:-1]], time[offsets[1:] - 1]], axis=1)
    return offsets, key[offsets[:-1]] if distinct is None else distinct, steps


def _check_counting(table: Frame, name: Hashable, steps: Array, offsets: Ints) -> None:
    """Steps that mostly count up by one, from 0 or 1, show where rows are missing."""
    first, last = steps[offsets[:-1]], steps[offsets[1:] - 1]
    if (origin := first.min()) not in (0, 1) or (last - origin + 1 == np.diff(offsets)).all():
        return
    expected = np.roll(steps, 1) + 1
    expected[offsets[:-1]] = origin
    if min((steps == expected).mean(), (first == origin).mean()) > 2 / 3:
        advice = "If no rows are lost, number the steps afresh; if this is part of a log, cut it between episodes"
        table.refuse(name, steps != expected, f"the step before it is missing. {advice}")


def _check_continuity(table: Frame, states: Columns, next_states: Columns, offsets: Ints) -> None:
    if len(next_states) != len(states):
        raise ValueError(f"state is made of the columns {states}, so next_state needs as many, not {next_states}")
    inner = np.delete(np.arange(offsets[-1]), offsets[1:] - 1)
    for state, next_state in zip(states, next_states, strict=True):
        claimed, wrong = table.raw(next_state)[inner], np.zeros(offsets[-1], bool)
        given = ~missing(claimed)
        claimed, following = claimed[given], table.raw(state)[inner[given] + 1]
        has_arrays = any(column.dtype.kind == "O" and not are_hashable(column) for column in (claimed, following))
        wrong[inner[given]] = True if has_arrays else claimed != following
        # Labels may be written in more than one way.
        if len(rows := np.flatnonzero(wrong)):
            labels = table.labels_at(next_state, rows, state), table.labels_at(state, rows + 1, state)
            wrong[rows] = [one != other for one, other in zip(*labels, strict=True)]
        table.refuse(next_state, wrong, f"the next row's {state!r} is another. Are rows missing, or out of order?")


def _times(table: Frame, name: Hashable) -> Array:
    column = table.complete(name)
    if column.dtype.kind in "iufmM":
        return column
    values = column.tolist()
    is_text = np.array([isinstance(value, (str, bytes)) for value in values])
    table.refuse(name, is_text, "steps must be numbers or timestamps, not text")
    try:
        if all(isinstance(value, datetime.date) for value in values):
            return np.array([_naive(value) for value in values], "M8[us]")
        if all(isinstance(it, numbers.Number) and not isinstance(it, numbers.Complex) for it in values):  # Decimals
            return column.astype(float)
        return np.unique(column, return_inverse=True)[1].astype("m8[s]")  # an order, like timestamps, and no count
    except TypeError, ValueError:
        raise ValueError(f"column {name!r} holds steps that cannot be put in order: {shown(values)}") from None


def _naive(moment: datetime.date) -> datetime.date:
    if isinstance(moment, datetime.datetime) and moment.tzinfo is not None:
        return moment.astimezone(datetime.UTC).replace(tzinfo=None)
    return moment


def _endings(table: Frame, ended: Hashable, cut: Hashable, offsets: Ints | None) -> tuple[Ints, Flags, Flags]:
    """The offsets, from the flags if need be; which episodes were cut; and which end in a flag."""
    flags = {name: table.flags(name) for name in (ended, cut) if name is not None}
    if not flags:
        offsets = np.arange(table.length + 1) if offsets is None else offsets
        return offsets, np.zeros(len(offsets) - 1, bool), np.zeros(len(offsets) - 1, bool)
    if offsets is None:
        ends = np.logical_or.reduce(list(flags.values()))
        offsets = np.concatenate([[0], np.flatnonzero(ends[:-1]) + 1, [table.length]])
        if ended is None:
            return offsets, np.ones(len(offsets) - 1, bool), ends[offsets[1:] - 1]
    last = offsets[1:] - 1
    for name, flag in flags.items():
        if np.count_nonzero(flag) > np.count_nonzero(flag[last]):
            early = flag.copy()
            early[last] = False
            table.refuse(name, early, "the episode has more rows after this flag")
    is_flagged = np.logical_or.reduce([flag[last] for flag in flags.values()])
    return offsets, is_flagged.copy() if ended is None else ~flags[ended][last], is_flagged


def _probabilities(table: Frame, name: Hashable, log_name: Hashable, roles: Mapping[str, object]) -> Floats | None:
    if isinstance(roles["behavior_prob"], str) and isinstance(roles["behavior_logp"], str):
        raise ValueError("give behavior_prob or behavior_logp, not both")
    if log_name is not None and (name is None or roles["behavior_logp"] is not DEFAULT):
        logs = table.numbers(log_name)
        complaint = "a log-probability cannot be positive. For probabilities, use behavior_prob="
        table.refuse(log_name, logs > ROUNDING, complaint)
        table.refuse(log_name, logs < np.log(MIN_PROBABILITY), IMPOSSIBLE_ACTION)
        return np.asarray(np.exp(logs.clip(max=0)))
    if name is None:
        return None
    values = table.numbers(name)
    if log_name is not None and roles["behavior_prob"] is DEFAULT:
        differs = ~np.isclose(np.exp(table.numbers(log_name).clip(max=1)), values, rtol=1e-3, atol=0)
        table.refuse(log_name, differs, f"that disagrees with {name!r}. Name the one to use")
    if outside(values, MIN_PROBABILITY, 1):
        table.refuse(name, values < 0, "a probability cannot be negative. For log-probabilities, use behavior_logp=")
        table.refuse(name, values < MIN_PROBABILITY, IMPOSSIBLE_ACTION)
        table.refuse(name, values > 1 + ROUNDING, "a probability cannot be above 1")
        return values.clip(max=1)
    return values


def _last_states(table: Frame, names: Columns, like: Columns, rows: Ints, states: Labels) -> tuple[Labels, Codes]:
    """The states in `rows`, or −1 for nulls; and the labels, with any that are new."""
    fields = [table.labels_at(name, rows, state) for name, state in zip(names, like, strict=True)]
    labels = [None if None in row else row if len(names) > 1 else row[0] for row in zip(*fields, strict=True)]
    new = [label for label in dict.fromkeys(labels) if label is not None and find(states, label) is None]
    indices = [it for it in new if type(it) is int and it >= 0 and are_own_indices(it, len(states), SPARE_STATES)]
    as_written = isinstance(states, range) and len(indices) == len(new)
    states = union(states, range(max(indices, default=0) + 1) if as_written else as_labels("next_state", new))
    return states, np.array([-1 if label is None else find(states, label) for label in labels], np.int32)


def read_policy_rows(frame: object, state: str, action: str, probability: str) -> PolicyTable:
    table = Frame(frame)
    column = table.require("probability", probability)
    if not table.drop_empty_rows(column):
        raise ValueError(NO_ROWS)
    (states, rows), (actions, columns) = (
        coded(role, table.keys(named(table, role, name) or [table.require(role, None)]), None)
        for role, name in (("state", state), ("action", action))
    )
    table_size(len(states), len(actions))
    table.describe_row = lambda row: f" (state {states[rows[row]]!r}, action {actions[columns[row]]!r})"
    repeated = np.ones(len(rows), bool)
    repeated[np.unique(rows * len(actions) + columns, return_index=True)[1]] = False
    table.refuse(column, repeated, "this pair has a row already")
    probabilities = np.zeros((len(states), len(actions)))
    probabilities[rows, columns] = table.numbers(column)
    policy = PolicyTable.over(Space(states, actions), probabilities)
    policy.require_defined(policy.malformed)
    return policy._replace(uniform_share=np.zeros(len(states)))
