"""A log as every layer handles it: flat columns and offsets, never padded, and what is worked out from them."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple, Self

import numpy as np

from mcrs import _native
from mcrs.core.arguments import first_true, frozen, shown, table_size
from mcrs.core.labels import Labels, Names, hashes, places, plain, union
from mcrs.core.layout import Layout
from mcrs.core.origin import Fingerprints, Provenance
from mcrs.core.record import Record
from mcrs.core.types import Array, Codes, Flags, Floats, Hashes, Ints
from mcrs.engine.records import LogSpec
from mcrs.logs.columns import not_numbers
from mcrs.logs.propensities import Propensities, distinct_probabilities
from mcrs.logs.space import LogSpace

BY_STEP = "state", "action", "reward", "behavior_prob"
BY_EPISODE = "truncated", "last_state", "ids", "cluster", "weight"
SHARED = "states", "actions", "allowed", "time_limit", "is_ordered", "layout", "categories", "is_estimated"
NAMED = "extra", "features"
type SpeltNames = tuple[tuple[str, Names], ...]


class Reading(NamedTuple):
    """What a log remembers of the frame that it was read from."""

    rows: int
    keeps_order: bool
    has_exact_labels: bool
    has_ids: bool
    is_flagged: Flags
    """For each episode, whether a flag marks its end."""
    steps: Array | None
    """For each episode, the first and the last entry of the step column."""

    def of(self, chosen: Ints) -> Self:
        keeps_order = self.keeps_order and bool((chosen[1:] > chosen[:-1]).all())
        steps = None if self.steps is None else self.steps[chosen]
        return self._replace(keeps_order=keeps_order, is_flagged=self.is_flagged[chosen], steps=steps)


class Clusters(NamedTuple):
    """In the order that they first come, so that their labels change no result."""

    hashes: Hashes
    places: Ints
    """Of each episode's, among those."""

    def without_places(self) -> Self:
        return self._replace(places=self.places[:0].copy())

    @staticmethod
    def joined(parts: Sequence[Clusters]) -> Clusters:
        if len(parts) == 1:
            return parts[0]
        distinct, numbers = _native.by_first_appearance(np.concatenate([it.hashes for it in parts]))
        by_part = np.split(numbers, np.cumsum([len(it.hashes) for it in parts[:-1]]))
        return Clusters(distinct, np.concatenate([own[it.places] for own, it in zip(by_part, parts, strict=True)]))


class LogColumns(Record):
    """What a log and its `Episodes` both have. `Episodes` describes them."""

    offsets: Ints
    reward: Floats
    truncated: Flags
    last_state: Codes
    ids: Array
    states: Labels
    actions: Labels
    state: Codes | None = None
    action: Codes | None = None
    behavior_prob: Floats | None = None
    extra: Mapping[str, Array] = {}  # never changed
    allowed: Flags | None = None
    time_limit: int | None = None
    cluster: Array | None = None
    weight: Floats | None = None
    features: Mapping[str, Array] = {}

    def __len__(self) -> int:
        return len(self.truncated)

    @property
    def n_steps(self) -> int:
        """The number of steps, in all episodes together."""
        return len(self.reward)


class Log(LogColumns):
    """Its columns have been checked, and nothing else refers to them."""

    is_ordered: bool = False
    layout: Layout | None = None
    lineage: Provenance | None = None
    """For a selection, its places in the original log."""
    reading: Reading | None = None
    categories: Mapping[str, tuple[Hashable, ...]] = {}
    """Of the features that the frame had as categories, in its order."""
    is_estimated: bool = False
    """Whether `behavior_prob` is."""
    # The rest is neither saved nor pickled.
    parent: Log | None = None
    """The log that this one is `changed` from. It keeps what is worked out from the columns that they share."""
    whole_family: object = None
    whole_sizes: tuple[int, ...] | None = None
    whole_live: Flags | None = None
    whole_offered: Flags | None = None
    """What is known of the whole log that this is a part of: its `family`, its episodes and steps, its states and
    its actions."""

    def __reduce__(self) -> tuple[object, ...]:
        return Log, tuple(getattr(self, name) for name in self._fields[: self._fields.index("parent")])

    @cached_property
    def lengths(self) -> Ints:
        return frozen(np.diff(self.offsets))

    @property
    def longest(self) -> int:
        return 1 if len(self) == self.n_steps else int(self.lengths.max())

    @cached_property
    def step(self) -> Ints:
        return frozen(np.arange(self.n_steps) - np.repeat(self.offsets[:-1], self.lengths))

    @cached_property
    def spec(self) -> LogSpec:
        """With zeros for states or actions that the log lacks."""
        state, action = (np.zeros(self.n_steps, np.int32) if it is None else it for it in (self.state, self.action))
        columns = self.offsets, state, action, self.reward, self.truncated, self.last_state
        return LogSpec(*columns, len(self.actions), self.weight)

    @property
    def step_weights(self) -> Floats | None:
        """Each row's sampling weight, if the episodes have any."""
        return None if self.weight is None else self.weight.repeat(self.lengths)

    def next_states(self, last_states: Codes) -> Codes:
        """Of each row, given those of the episodes' last rows."""
        following = np.roll(self.spec.state, -1)
        following[self.offsets[1:] - 1] = last_states
        return following

    def named(self, role: str, name: object) -> Array:
        """An extra column or a feature, of numbers or of labels."""
        if not isinstance(name, str):
            raise TypeError(f"{role} must be the name of an extra column, not {shown(name)}")
        columns = {**self.features, **self.extra}
        alike = [known for known in columns if known.casefold() == name.casefold()]
        if alike:
            return columns[name if name in alike else alike[0]]
        raise ValueError(
            f"{role}={name!r} is not among the log's extra columns {list(self.extra)}: keep it with "
            f"from_frame(extra=[{name!r}])"
            + (". If it is an action, compare takes policies by name: {'new': policy}" if name in self.actions else "")
        )

    def column(self, role: str, name: object) -> Floats:
        """The same, with a number in every row."""
        column = self.named(role, name)
        if column.dtype.kind == "f" and name in self.extra:
            return column
        if (row := first_true(not_numbers(column) if column.dtype.kind == "O" else np.isnan(column))) is not None:
            raise ValueError(
                f"column {name!r} has {shown(plain(column[row]))} at {self.where(row)}, but {role} needs numbers"
            )
        return column.astype(float)

    def by_episode(self, role: str, name: object) -> Array:
        """The same, which must not change within an episode."""
        column = self.named(role, name)
        if len(self) == self.n_steps:
            return column
        firsts = column[self.offsets[:-1]]
        repeated = firsts.repeat(self.lengths)
        if (
            row := first_true((column != repeated) & (column == column) | (column != column) & (repeated == repeated))
        ) is not None:
            raise ValueError(
                f"{role}={name!r} must be the same in all the rows of an episode, but it changes at {self.where(row)}. "
                "Make a column of its value at the first step"
            )
        return firsts

    def tabular(self, *, actions: bool = True) -> Self:
        """This log, which must have states and actions."""
        if self.state is None or (actions and self.action is None):
            lacking = "state" if self.state is None else "action"
            raise ValueError(
                f"this needs the log's {lacking}s, and it has none: name their column with from_frame({lacking}=...)"
            )
        table_size(len(self.states), len(self.actions))
        return self

    def probabilities(self) -> Floats:
        if self.behavior_prob is None:
            raise ValueError(
                "the log has no behaviour probabilities. Name their column with from_frame(behavior_prob=...), or pass "
                "behavior= the policy that acted; if that is unknown, behavior=Policy.estimate(log) estimates it "
                "from the states, and a scikit-learn classifier from the features"
            )
        return self.behavior_prob

    def where(self, row: int) -> str:
        episode = int(np.searchsorted(self.offsets, row, "right")) - 1
        return f"step {row - self.offsets[episode]} of episode {plain(self.ids[episode])!r}"

    @cached_property
    def probability_columns(self) -> dict[str, Propensities | None]:
        """The names of the extra columns that are known to hold probabilities, with their summaries by pair."""
        return {}

    @cached_property
    def clusters(self) -> Clusters | None:
        if self.parent is not None:
            return self.parent.clusters
        return None if self.cluster is None else Clusters(*_native.by_first_appearance(hashes(self.cluster)))

    @property
    def has_exact_labels(self) -> bool:
        return self.reading is None or self.reading.has_exact_labels

    @property
    def names(self) -> SpeltNames:
        """By role, the labels that another part must not spell in another way."""
        both = ("state", self.states), ("action", self.actions)
        return tuple((role, it) for role, it in both if isinstance(it, Names) and not self.has_exact_labels)

    # Other logs of the same episodes.

    def changed(self, **changes: object) -> Self:
        """With other rewards, extra columns or more labels."""
        return self._replace(**{"whole_live": None, "whole_offered": None, "parent": self} | changes)

    def in_one_state(self) -> Self:
        """If it has no states, for a policy that needs none."""
        return self if self.state is not None else self._in_one_state

    @cached_property
    def _in_one_state(self) -> Self:
        return self._replace(state=self.spec.state)

    def with_actions(self, actions: Labels) -> Self:
        """Any that it lacks go after its own, which leaves its columns as they are."""
        actions = union(self.actions, actions)
        return (
            self
            if len(actions) == len(self.actions)
            else self.changed(actions=actions, allowed=None, layout=None).tabular()
        )

    def with_probabilities(self, behavior_prob: Floats, is_estimated: bool) -> Self:
        own = {"parent": None, "whole_live": self.live, "whole_offered": self.offered, "whole_family": self.family}
        return self._replace(behavior_prob=behavior_prob, is_estimated=is_estimated, **own)

    def rewarded(self, name: str | None) -> Self:
        """With the `extra` column of this name as the reward."""
        return self if name is None else self.changed(reward=self.column("reward", name))

    def recoded(self, states: Labels, actions: Labels) -> Self:
        """With labels that include the present ones."""
        if (self.states, self.actions) == (states, actions):
            return self
        table_size(len(states), len(actions))
        state_codes = np.append(places(self.states, states), -1).astype(np.int32)
        state = None if self.state is None else state_codes[self.state]
        action = None if self.action is None else places(self.actions, actions).astype(np.int32)[self.action]
        columns = self.offsets, self.reward, self.truncated, state_codes[self.last_state], self.ids
        names = "time_limit", "cluster", "weight", "features", "categories", "is_estimated", "is_ordered", "whole_sizes"
        kept = {name: getattr(self, name) for name in names}
        return type(self)(*columns, states, actions, state, action, self.behavior_prob, self.extra, **kept)

    # Logs of some of the episodes.

    def selection(self, chosen: Ints, lengths: Ints) -> Self:
        """The first `lengths` steps of the `chosen` episodes, which remember the log that they came from."""
        lineage, reading = Provenance(self.digest, self.places[chosen]), self.reading and self.reading.of(chosen)
        whole = {"whole_family": self.family, "whole_sizes": self.whole_sizes, "whole_offered": self.offered}
        return self.rows_of(chosen, lengths, lineage=lineage, reading=reading, **whole)

    @property
    def sampled(self) -> Self:
        """Without the episodes whose sampling weight is 0."""
        if self.weight is None or self.weight.all():
            return self
        if not len(chosen := np.flatnonzero(self.weight)):
            raise ValueError("every one of these episodes has a sampling weight of 0")
        return self.selection(chosen, self.lengths[chosen])

    def rows_of(self, chosen: Ints, lengths: Ints, **others: Any) -> Self:
        offsets, starts = np.concatenate([[0], lengths.cumsum()]), self.offsets[chosen]
        rows = starts
        if offsets[-1] > len(chosen):
            rows = np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths)
        log, is_cut = self._taken(offsets, rows, chosen, **others), lengths < self.lengths[chosen]
        if np.count_nonzero(is_cut):
            log.truncated[is_cut] = True
            log.last_state[is_cut] = -1 if self.state is None else self.state[(starts + lengths)[is_cut]]
        return log

    def head(self, episodes: int) -> Self:
        """The first few episodes, which share this log's memory."""
        return self._taken(self.offsets[: episodes + 1], slice(self.offsets[episodes]), slice(episodes))

    def _taken(self, offsets: Ints, rows: Ints | slice, episodes: Ints | slice, **others: Any) -> Self:
        own = {name: getattr(self, name) for name in SHARED}
        own |= {name: column[rows] for name in BY_STEP if (column := getattr(self, name)) is not None}
        own |= {name: column[episodes] for name in BY_EPISODE if (column := getattr(self, name)) is not None}
        own |= {kind: {name: column[rows] for name, column in getattr(self, kind).items()} for kind in NAMED}
        return type(self)(offsets, **own, **others)

    # What the states, actions and probabilities show.

    @cached_property
    def space(self) -> LogSpace:
        allowed = self.allowed
        if allowed is None and not self.offered.all():
            allowed = np.broadcast_to(self.offered, (len(self.states), len(self.actions)))
        sizes = self.n_steps, len(self), *([self.reading.rows] if self.reading else [])
        sizes = sizes if self.whole_sizes is None else self.whole_sizes
        labels = self.states, self.actions, allowed, self.layout, None, self.is_ordered
        known = self.parent.live if self.whole_live is None and self.parent is not None else self.whole_live
        return LogSpace(*labels, state=self.spec.state, sizes=sizes, known_live=known)

    @property
    def live(self) -> Flags:
        return self.space.live

    @cached_property
    def offered(self) -> Flags:
        """The actions that there are. Whole numbers may leave gaps, which are no actions at all."""
        offered = np.full(len(self.actions), self.is_ordered or not isinstance(self.actions, range))
        known = self.parent.offered if self.whole_offered is None and self.parent is not None else self.whole_offered
        if known is not None:
            offered[: len(known)] = known
        elif not offered.all():
            offered |= _native.present(self.spec.action, len(offered))
        return offered

    @cached_property
    def pairs(self) -> Codes:
        return self.tabular().spec.state * np.int32(len(self.actions)) + self.spec.action

    @cached_property
    def pair_counts(self) -> Ints:
        if self.parent is not None:
            return self._padded(self.parent.pair_counts)
        return np.bincount(self.pairs, minlength=len(self.states) * len(self.actions)).reshape(len(self.states), -1)

    @cached_property
    def propensities(self) -> Propensities:
        if self.parent is not None:
            return Propensities(*map(self._padded, self.parent.propensities))
        return self.summarised(self.probabilities())

    @cached_property
    def distinct_probabilities(self) -> Counter[float] | None:
        return (
            distinct_probabilities(self.probabilities()) if self.parent is None else self.parent.distinct_probabilities
        )

    def summarised(self, probabilities: Floats) -> Propensities:
        """Of any policy's probabilities of the logged actions."""
        table_size(len(self.states), len(self.actions))
        sums = _native.propensities(self.spec, probabilities, len(self.states))
        return Propensities(**{name: column.reshape(len(self.states), -1) for name, column in sums.items()})

    def _padded(self, table: Array) -> Array:
        more = len(self.actions) - table.shape[1]
        return np.pad(table, ((0, 0), (0, more))) if more else table

    @cached_property
    def moves(self) -> Callable[[int | None], tuple[Ints, Array]]:
        """Given the steps after which nothing is known: the keys of the distinct moves, and each row's place there."""
        return lru_cache(1)(partial(_native.moves, self.tabular().spec, len(self.states)))

    @cached_property
    def nodes(self) -> tuple[Ints, Array]:
        """The distinct keys of a step's number and state, and each row's place among them."""
        return _native.nodes(self.spec, len(self.states))

    @cached_property
    def has_certain_actions(self) -> bool:
        if self.parent is not None:
            return self.parent.has_certain_actions
        return self.behavior_prob is not None and bool(self.behavior_prob.max() >= 1 - 1e-12)

    @cached_property
    def is_one_signed(self) -> bool:
        return bool(self.reward.min() >= 0 or self.reward.max() <= 0)

    # Which episodes these are.

    @cached_property
    def family(self) -> object:
        """The same object for a log and all the selections from it."""
        return self.whole_family or (self.parent.family if self.parent else object())

    @property
    def places(self) -> Ints:
        return np.arange(len(self)) if self.lineage is None else self.lineage.places

    @cached_property
    def digest(self) -> int:
        """Of the original log."""
        if (original := self.parent or self.lineage) is not None:
            return original.digest
        return _digest(self.offsets, self.state, self.action, self.reward)

    @property
    def checksum(self) -> int:
        """Of all its numbers."""
        named = (it for it in (*self.extra.values(), *self.features.values()) if it.dtype.kind != "O")
        labels, by_step = (hashes(self.states), hashes(self.actions)), (getattr(self, name) for name in BY_STEP)
        return _digest(self.offsets, self.truncated, self.last_state, self.weight, *labels, *by_step, *named)

    @property
    def fingerprints(self) -> Fingerprints:
        contents = _native.fingerprints(self.spec, hashes(self.states), hashes(self.actions))
        return Fingerprints(hashes(self.ids), contents)

    @cached_property
    def provenance(self) -> Provenance:
        return self.parent.provenance if self.parent else Provenance(self.digest, self.places, *self.fingerprints)


def _digest(*columns: Array | None) -> int:
    digests = [_native.digest(np.ascontiguousarray(it).view(np.uint8)) for it in columns if it is not None]
    return _native.digest(np.array(digests, np.uint64).view(np.uint8))


def concatenated(logs: Sequence[Log]) -> Log:
    """Of logs that have the same labels."""
    if len(logs) == 1:
        return logs[0]
    columns = {name: [getattr(log, name) for log in logs] for name in (*BY_STEP, *BY_EPISODE)}
    for name in ("ids", "cluster"):
        if len({labels.dtype for labels in columns[name] if labels is not None}) > 1:
            columns[name] = [labels if labels is None else labels.astype(object) for labels in columns[name]]
    own = {name: getattr(logs[0], name) for name in SHARED}
    own |= {name: np.concatenate(each) for name, each in columns.items() if all(it is not None for it in each)}
    for kind in NAMED:
        first, *others = each = [getattr(log, kind) for log in logs]
        names = [name for name in first if all(name in it for it in others)]
        own[kind] = {name: np.concatenate([it[name] for it in each]) for name in names}
    return Log(np.concatenate([[0], *(log.lengths for log in logs)]).cumsum(), **own)
