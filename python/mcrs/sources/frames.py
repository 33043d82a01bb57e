"""Reads logs and policies from data frames."""

import datetime
import decimal
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcrs.arguments import DEFAULT, Codes, Flags, Floats, Ints, as_list, shown, table_size
from mcrs.labels import SPARE_ACTIONS, SPARE_STATES, Labels, are_own_indices, as_labels, find, plain, spelling, union
from mcrs.policy import Policy
from mcrs.sources.columns import Frame, are_hashable, coded, folded, missing
from mcrs.sources.episodes import Episodes
from mcrs.sources.records import Reading
from mcrs.sources.sorting import Sorting
from mcrs.weighting import MIN_PROBABILITY

# Columns' names are compared as `folded`.
OTHER_NAMES = {
    "terminated": {"isterminated", "terminateds", "termination", "terminations", "wasterminated"},
    "truncated": {"istruncated", "truncateds", "truncation", "truncations", "wastruncated", "timelimittruncated"},
    "step": {"timestep", "timesteps", "stepid", "stepidx", "stepindex", "stepno", "stepnum", "stepnumber"},
}
AMBIGUOUS_FLAGS = {
    f"{prefix}{word}{ending}"
    for word in ("done", "last", "terminal", "timeout", "timedout", "censored", "ended", "finished", "trunc")
    for prefix in ("", "is", "episode")
    for ending in ("", "s")
} - {"last", "lasts"}
FLAG_SPELLINGS = {"0", "1", "0.0", "1.0", "true", "false", "t", "f", "yes", "no", "y", "n"}
TIMESTAMPS = {"ts", "timestamp", "datetime", "date"}
MAYBE_STEPS = TIMESTAMPS | {"t", "time", "steps", "bloc", "turn", "round", "period", "stage"}
EARLIEST_UNIX_TIME = 1e9
ROUNDING = 1e-6  # by which a probability may pass 1


def read_episodes(frame: Any, given: dict[str, Any], extra: str | Iterable[str], exact_labels: bool) -> Episodes:
    table = Frame(frame, exact_labels=exact_labels)
    composite = {role: _several(table, role, given.pop(role)) for role in ("state", "action", "next_state")}
    names = {role: table.find(role, name) for role, name in given.items()}
    names["reward"] = table.require("reward", given["reward"])
    if given["episode"] is not None:
        table.require(
            "episode", given["episode"], ", or pass episode=None if flags end the episodes or each row is one"
        )
    elif given["step"] not in (None, DEFAULT):
        raise ValueError("step makes no sense with episode=None, which takes the rows in their order")
    extras = _several(table, "extra", extra)
    used = {*names.values(), *extras, *(name for several in composite.values() for name in several)}
    for role, others in OTHER_NAMES.items():
        if names[role] is None and given[role] is DEFAULT:
            names[role] = _under_another_name(
                table, role, [it for it in table.names if folded(it) in others and it not in used]
            )
    # Where flags are all that ends episodes, a forgotten one would join two of them.
    open_roles = ("terminated",) if names["episode"] is not None else ("terminated", "truncated")
    if given["terminated"] is not None and any(names[role] is None and given[role] is DEFAULT for role in open_roles):
        _refuse_ambiguous_flags(table, used)

    table.drop_empty_rows(names["reward"])
    offsets, ids, steps = None, None, None
    if names["episode"] is not None:
        offsets, ids, steps = _sort_into_episodes(table, names["episode"], names["step"])
        if names["step"] is None and given["step"] is DEFAULT:
            _refuse_other_orders(
                table, [it for it in table.names if folded(it) in MAYBE_STEPS and it not in used], offsets
            )
    offsets, truncated, is_flagged = _endings(table, names["terminated"], names["truncated"], offsets)
    fields: dict[str, Any] = {
        "ids": np.arange(len(truncated)) if ids is None else ids,
        "reward": table.numbers(names["reward"]),
        "behavior_prob": _probabilities(table, names, given),
        "extra": {str(name): table.numbers(name) for name in extras},
        "states": range(1),
        "actions": range(1),
        "last_state": np.full(len(truncated), -1, np.int32),
    }
    if composite["action"]:
        fields["actions"], fields["action"] = coded("actions", table.keys(composite["action"]), SPARE_ACTIONS)
    if composite["state"]:
        fields["states"], fields["state"] = coded("states", table.keys(composite["state"]), SPARE_STATES)
        _check_continuity(table, composite["state"], composite["next_state"], offsets)
        if composite["next_state"] and truncated.any():
            fields["states"], fields["last_state"][truncated] = _last_states(
                table, composite["next_state"], composite["state"], offsets[1:][truncated] - 1, fields["states"]
            )
    reading = Reading(table.length, table.keeps_order, exact_labels, ids is not None, is_flagged, steps)
    return Episodes._of(**fields, offsets=offsets, truncated=truncated, _reading=reading)


def _under_another_name(table: Frame, role: str, candidates: list[Any]) -> Any:
    if len(candidates) > 1:
        raise ValueError(f"the columns {candidates} could each be {role}: name one, with {role}=")
    return candidates[0] if candidates else None


def _refuse_other_orders(table: Frame, candidates: list[Any], offsets: Ints) -> None:
    """Without a step column the rows are taken in their order, which a column that looks like a time may contradict."""
    for name in candidates:
        column = table.raw(name)
        if column.dtype.kind in "iufmM" or all(hasattr(it, "year") for it in column):
            try:
                falls = np.concatenate([[False], column[1:] < column[:-1]])
            except TypeError:
                continue
            falls[offsets[:-1]] = False
            if falls.any() and (folded(name) in TIMESTAMPS or _is_an_order(column, falls, offsets)):
                advice = f"Pass step=None if the rows are in order as they are, or step={name!r} to sort them by it"
                table.refuse(name, falls, f"that looks like a time, and the row before is later. {advice}")


def _is_an_order(column: NDArray[Any], falls: Flags, offsets: Ints) -> bool:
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


def _several(table: Frame, role: str, names: Any) -> list[Any]:
    return [found for name in as_list(names) if (found := table.find(role, name)) is not None]


def _refuse_ambiguous_flags(table: Frame, used: set[Any]) -> None:
    for name in table.names:
        if folded(name) in AMBIGUOUS_FLAGS and name not in used and _holds_flags(table.raw(name)):
            raise ValueError(
                f"the column {name!r} means different things in different tools. Pass terminated={name!r} if it marks "
                f"real endings, truncated={name!r} if it marks episodes that were cut short, or "
                "terminated=None if every "
                "episode ran to its end"
            )


def _holds_flags(column: NDArray[Any]) -> bool:
    given = column[~missing(column)]
    values = given if given.dtype.kind == "O" else np.unique(given)
    return len(values) > 0 and all(spelling(value) in FLAG_SPELLINGS for value in values)


def _sort_into_episodes(table: Frame, episode: Any, step: Any) -> tuple[Ints, NDArray[Any], NDArray[Any] | None]:
    """Sorts the table by episode and step, unless it already is. Gives the offsets, and each episode's id and its
    first and last step."""
    key, distinct = table.keys([episode], are_ids=True)
    table.describe_row = lambda row: f" (episode {plain(key[row] if distinct is None else distinct[key[row]])!r})"
    time = None if step is None else _times(table, step)

    def boundaries() -> tuple[Flags, Ints]:
        changes = key[1:] != key[:-1]
        return changes, np.concatenate([[0], np.flatnonzero(changes) + 1, [len(key)]])

    changes, offsets = boundaries()
    heads = key[offsets[:-1]]
    if not ((heads[1:] > heads[:-1]).all() and (time is None or ((time[1:] > time[:-1]) | changes).all())):
        if time is None and len(np.unique(heads)) < len(heads):
            resumed = np.delete(offsets[:-1], np.unique(heads, return_index=True)[1])
            table.refuse(
                episode,
                np.arange(len(key)) == resumed[0],
                "this episode's rows are apart, so their order is unclear. Name a step= column",
            )
        table.sorting, key, time = Sorting.by(key, time)
        changes, offsets = boundaries()
        if time is not None:
            table.refuse(step, np.concatenate([[False], (time[1:] == time[:-1]) & ~changes]), "this step is repeated")
    if time is not None and time.dtype.kind in "iuf":
        _check_counting(table, step, time, offsets)
    steps = None if time is None else np.stack([time[offsets[:-1]], time[offsets[1:] - 1]], axis=1)
    return offsets, key[offsets[:-1]] if distinct is None else distinct, steps


def _check_counting(table: Frame, name: Any, steps: NDArray[Any], offsets: Ints) -> None:
    """Steps that mostly count up by one, from 0 or 1, show where rows are missing."""
    first, last = steps[offsets[:-1]], steps[offsets[1:] - 1]
    if (origin := first.min()) not in (0, 1) or (last - origin + 1 == np.diff(offsets)).all():
        return
    expected = np.roll(steps, 1) + 1
    expected[offsets[:-1]] = origin
    if min((steps == expected).mean(), (first == origin).mean()) > 2 / 3:
        advice = "If no rows are lost, number the steps afresh; if this is part of a log, cut it between episodes"
        table.refuse(name, steps != expected, f"the step before it is missing. {advice}")


def _check_continuity(table: Frame, states: list[Any], next_states: list[Any], offsets: Ints) -> None:
    if next_states and len(next_states) != len(states):
        raise ValueError(f"state is made of the columns {states}, so next_state needs as many, not {next_states}")
    inner = np.delete(np.arange(offsets[-1]), offsets[1:] - 1) if next_states else offsets[:0]
    for state, next_state in zip(states, next_states, strict=False):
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


def _times(table: Frame, name: Any) -> NDArray[Any]:
    column = table.complete(name)
    if column.dtype.kind in "iufmM":
        return column
    values = column.tolist()
    is_text = np.array([isinstance(value, (str, bytes)) for value in values])
    table.refuse(name, is_text, "steps must be numbers or timestamps, not text")
    try:
        if all(isinstance(value, datetime.date) for value in values):
            return np.array([_naive(value) for value in values], "M8[us]")
        if all(isinstance(value, decimal.Decimal) for value in values):
            return column.astype(float)
        return np.unique(column, return_inverse=True)[1].astype("m8[s]")  # an order, like timestamps, and no count
    except (TypeError, ValueError):
        raise ValueError(f"column {name!r} holds steps that cannot be put in order: {shown(values)}") from None


def _naive(moment: Any) -> Any:
    has_zone = getattr(moment, "tzinfo", None) is not None
    return moment.astimezone(datetime.UTC).replace(tzinfo=None) if has_zone else moment


def _endings(table: Frame, terminated: Any, truncated: Any, offsets: Ints | None) -> tuple[Ints, Flags, Flags]:
    """The offsets, from the flags if need be; which episodes were cut; and which end in a flag."""
    flags = {name: table.flags(name) for name in (terminated, truncated) if name is not None}
    if offsets is None:
        ends = np.logical_or.reduce(list(flags.values())) if flags else np.ones(table.length, bool)
        offsets = np.concatenate([[0], np.flatnonzero(ends[:-1]) + 1, [table.length]])
        if flags and terminated is None:
            return offsets, np.ones(len(offsets) - 1, bool), ends[offsets[1:] - 1]
    last = offsets[1:] - 1
    for name, flag in flags.items():
        if np.count_nonzero(flag) > np.count_nonzero(flag[last]):
            early = flag.copy()
            early[last] = False
            table.refuse(name, early, "the episode has more rows after this flag")
    is_flagged = np.logical_or.reduce([np.zeros(len(last), bool), *(flag[last] for flag in flags.values())])
    return offsets, is_flagged.copy() if terminated is None else ~flags[terminated][last], is_flagged


def _probabilities(table: Frame, names: dict[str, Any], given: dict[str, Any]) -> Floats | None:
    plain_name, log_name = names["behavior_prob"], names["behavior_logp"]
    if isinstance(given["behavior_prob"], str) and isinstance(given["behavior_logp"], str):
        raise ValueError("give behavior_prob or behavior_logp, not both")
    if log_name is not None and (plain_name is None or given["behavior_logp"] is not DEFAULT):
        logs = table.numbers(log_name)
        table.refuse(
            log_name, logs > ROUNDING, "a log-probability cannot be positive. For probabilities, use behavior_prob="
        )
        table.refuse(
            log_name, logs < np.log(MIN_PROBABILITY), "an action that was taken cannot have had a probability of 0"
        )
        return np.asarray(np.exp(logs.clip(max=0)))
    if plain_name is None:
        return None
    numbers = table.numbers(plain_name)
    if log_name is not None and given["behavior_prob"] is DEFAULT:
        differs = ~np.isclose(np.exp(table.numbers(log_name).clip(max=1)), numbers, rtol=1e-3, atol=0)
        table.refuse(log_name, differs, f"that disagrees with {plain_name!r}. Name the one to use")
    if numbers.min() < MIN_PROBABILITY or numbers.max() > 1:
        table.refuse(
            plain_name, numbers < 0, "a probability cannot be negative. For log-probabilities, use behavior_logp="
        )
        table.refuse(
            plain_name, numbers < MIN_PROBABILITY, "an action that was taken cannot have had a probability of 0"
        )
        table.refuse(plain_name, numbers > 1 + ROUNDING, "a probability cannot be above 1")
        return numbers.clip(max=1)
    return numbers


def _last_states(table: Frame, names: list[Any], like: list[Any], rows: Ints, states: Labels) -> tuple[Labels, Codes]:
    """The states in `rows`, or −1 for nulls; and the labels, with any that are new."""
    fields = [table.labels_at(name, rows, state) for name, state in zip(names, like, strict=True)]
    labels = [None if None in row else row if len(names) > 1 else row[0] for row in zip(*fields, strict=True)]
    new: list[Any] = [label for label in dict.fromkeys(labels) if label is not None and find(states, label) is None]
    as_written = isinstance(states, range) and all(
        type(label) is int and label >= 0 and are_own_indices(label, len(states), SPARE_STATES) for label in new
    )
    states = union(states, range(max(new, default=0) + 1) if as_written else as_labels("next_state", new))
    return states, np.array([-1 if label is None else find(states, label) for label in labels], np.int32)


def read_policy(frame: Any, state: Any, action: Any, probability: Any) -> Policy:
    table = Frame(frame)
    probability = table.require("probability", probability)
    table.drop_empty_rows(probability)
    (states, rows), (actions, columns) = (
        coded(role, table.keys(_several(table, role, name) or [table.require(role, None)]), None)
        for role, name in (("state", state), ("action", action))
    )
    table_size(len(states), len(actions))
    table.describe_row = lambda row: f" (state {states[rows[row]]!r}, action {actions[columns[row]]!r})"
    repeated = np.ones(len(rows), bool)
    repeated[np.unique(rows * len(actions) + columns, return_index=True)[1]] = False
    table.refuse(probability, repeated, "this pair has a row already")
    probabilities = np.zeros((len(states), len(actions)))
    probabilities[rows, columns] = table.numbers(probability)
    policy = Policy(probabilities, states=states, actions=actions)
    for malformed in policy._malformed[:1]:
        policy._refuse(malformed)
    policy._uniform_share = np.zeros(len(states))
    return policy
