"""Which of a table's columns has which role in a log. Only their names decide that."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from mcrs.core.arguments import as_list
from mcrs.core.types import DEFAULT, Default
from mcrs.logs.columns import Frame, normalised

LABEL_ROLES = "state", "action", "next_state"  # which may each take several columns
COLUMN_ROLES = "episode", "step", "reward", "behavior_prob", "behavior_logp", "terminated", "truncated"
ROLES = *LABEL_ROLES, *COLUMN_ROLES, "cluster", "weight"
# Columns' names are compared as `normalised`.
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
TIMESTAMPS = {"ts", "timestamp", "datetime", "date"}
MAYBE_STEPS = TIMESTAMPS | {"t", "time", "steps", "bloc", "turn", "round", "period", "stage"}

type Name = str | Default | None
type Columns = list[Hashable]  # by name


class Keywords(NamedTuple):
    """Those of `Episodes.from_frame`."""

    names: Mapping[str, object]
    """By role."""
    extra: object = ()
    features: object = ()
    exact_labels: bool = False
    is_estimated: bool = False


class Roles(NamedTuple):
    keywords: Keywords
    columns: Mapping[str, Hashable]
    """For the roles that take one column: its name, or `None`."""
    several: Mapping[str, Columns]
    maybe_flags: Columns
    maybe_steps: Columns
    """Columns with no role, whose names and contents may show that they should have one."""

    @property
    def needed(self) -> Columns:
        lists = self.columns.values(), *self.several.values(), self.maybe_flags, self.maybe_steps
        return list(dict.fromkeys(name for names in lists for name in names if name is not None))


def find_roles(table: Frame, keywords: Keywords) -> Roles:
    given = keywords.names
    several = {role: named(table, role, given[role]) for role in LABEL_ROLES}
    names = {role: table.find(role, given[role]) for role in COLUMN_ROLES}
    table.require("reward", given["reward"])
    if given["episode"] is not None:
        advice = ", or pass episode=None if flags end the episodes or each row is one"
        table.require("episode", given["episode"], advice)
    elif given["step"] not in (None, DEFAULT):
        raise ValueError("step makes no sense with episode=None, which takes the rows in their order")
    several["extra"], features = named(table, "extra", keywords.extra), named(table, "features", keywords.features)
    for name in features:
        if name in (*several["action"], names["reward"], *several["next_state"]):
            raise ValueError(f"{name!r} cannot be among the features, which must be known before the action is chosen")
    several["cluster"], names["weight"] = (
        named(table, "cluster", given["cluster"]),
        table.find("weight", given["weight"]),
    )
    used = {*names.values(), *(name for it in several.values() for name in it)}
    # A feature may still be the step, or show that the rows are out of order.
    unused = [name for name in table.names if name not in used]
    for role, others in OTHER_NAMES.items():
        if names[role] is None and given[role] is DEFAULT:
            candidates = [name for name in unused if normalised(name) in others]
            if len(candidates) > 1:
                raise ValueError(f"the columns {candidates} could each be {role}: name one, with {role}=")
            names[role] = candidates[0] if candidates else None

    # Where flags are all that ends episodes, a forgotten one would join two of them.
    open_roles = ("terminated",) if names["episode"] is not None else ("terminated", "truncated")
    is_open = given["terminated"] is not None and any(names[it] is None and given[it] is DEFAULT for it in open_roles)
    lacks_step = names["episode"] is not None and names["step"] is None and given["step"] is DEFAULT
    maybe_flags = [name for name in unused if is_open and name not in features and normalised(name) in AMBIGUOUS_FLAGS]
    maybe_steps = [name for name in unused if lacks_step and normalised(name) in MAYBE_STEPS]
    return Roles(keywords, names, several | {"features": features}, maybe_flags, maybe_steps)


def named(table: Frame, role: str, names: object) -> Columns:
    return [found for name in as_list(names) if (found := table.find(role, name)) is not None]
