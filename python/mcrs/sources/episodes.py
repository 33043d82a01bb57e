"""Experience that is already there: flat columns and offsets, never padded."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mcrs import _native
from mcrs.arguments import (
    DEFAULT,
    Codes,
    Default,
    Flags,
    Floats,
    Ints,
    flag,
    frozen,
    is_several,
    number,
    shown,
    table_size,
)
from mcrs.errors import Labelling
from mcrs.labels import Labels, Names, hashes, places, plain
from mcrs.origin import Fingerprints, Provenance
from mcrs.results.display import Column, Result, pick
from mcrs.running import generator
from mcrs.sources.records import Logged, Propensities, Reading

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from mcrs.policy import Policy

Name = str | Default | None


@dataclass(frozen=True, eq=False)
class Episode:
    """One episode of a log. Its length is its number of steps."""

    id: Any
    state: Codes | None
    action: Codes | None
    reward: Floats
    behavior_prob: Floats | None
    truncated: bool

    def __len__(self) -> int:
        return len(self.reward)


class Episodes(Result):
    """A log. Get one from `rollout`, `Episodes.from_frame` or `Episodes.from_minari`.

    Episode `i` is rows `offsets[i]:offsets[i + 1]` of `state`, `action`, `reward`, `behavior_prob` and
    the columns in `extra`. States and actions are indices into the labels `states` and `actions`.
    `ids`, `truncated` and `last_state` (−1 where unknown) have one entry an episode. Columns that the
    log lacks are `None`, and all are read-only.
    """

    offsets: Ints
    reward: Floats
    truncated: Flags
    last_state: Codes
    ids: NDArray[Any]
    states: Labels
    actions: Labels
    state: Codes | None = None
    action: Codes | None = None
    behavior_prob: Floats | None = None
    extra: Mapping[str, Floats] = {}
    allowed: Flags | None = None
    time_limit: int | None = None
    _ordered = False
    _lineage: Provenance | None = None
    """For a selection, its places in the original log."""
    _reading: Reading | None = None
    _lengths_of_whole: tuple[int, ...] | None = None
    """For a part, the episodes and steps of the whole log, if they are known."""

    _BY_STEP = "state", "action", "reward", "behavior_prob"
    _BY_EPISODE = "truncated", "last_state", "ids"
    _SHARED = "states", "actions", "allowed", "time_limit", "_ordered", "_layout"
    _FIELDS = (*_BY_STEP, *_BY_EPISODE, *_SHARED, "offsets", "extra", "_lineage", "_reading")

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError(
            "get Episodes from Episodes.from_frame (a dict of columns will do), Episodes.from_minari or rollout"
        )

    @classmethod
    def _of(cls, **fields: Any) -> Episodes:
        """From fields that have been checked, and that nothing else refers to."""
        log = object.__new__(cls)
        log.__setstate__(fields)
        return log

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        for column in (*fields.values(), *self.extra.values()):
            if isinstance(column, np.ndarray):
                frozen(column)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._FIELDS}

    @staticmethod
    def from_frame(
        frame: Any,
        *,
        episode: Name = DEFAULT,
        step: Name = DEFAULT,
        state: Name | Iterable[str] = DEFAULT,
        action: Name | Iterable[str] = DEFAULT,
        reward: Name = DEFAULT,
        behavior_prob: Name = DEFAULT,
        behavior_logp: Name = DEFAULT,
        next_state: Name | Iterable[str] = DEFAULT,
        terminated: Name = DEFAULT,
        truncated: Name = DEFAULT,
        extra: str | Iterable[str] = (),
        exact_labels: bool = False,
    ) -> Episodes:
        """Reads a pandas, Polars or PyArrow table, or a dict of columns, with one step a row.

        Each keyword names a column. Left out, it means the column of its own name, in any letter case,
        if there is one; `None` means that there is none. Several columns may make up a state or an action.
        Only episodes and rewards are needed. `extra` keeps more numeric columns, for other calls to name.

        With `episode=None` the flags end the episodes or, without flags, each row is one. With a
        `terminated` column, an episode whose last row is false was cut.

        Labels that differ only in surrounding spaces are one, and those that differ only in letter case are refused.
        `exact_labels=True` keeps them all apart.

        >>> log = Episodes.from_frame({"episode": ["a", "b", "a"], "step": [1, 0, 0], "reward": [2, 5, 1]})
        >>> log.returns(gamma=0.5)
        array([2., 5.])
        """
        from mcrs.sources.frames import read_episodes

        names = dict(locals())
        return read_episodes(frame, {role: names[role] for role in ROLES}, extra, flag("exact_labels", exact_labels))

    @staticmethod
    def from_minari(dataset: Any, *, behavior_prob: Any = None) -> Episodes:
        """Reads a Minari dataset, or the local one with this id, whose spaces are finite.

        `behavior_prob` is the probability of every logged action: a number, the key of `infos` that
        holds it, or the behaviour policy in any form.
        """
        from mcrs.sources.minari import read_minari

        return read_minari(dataset, behavior_prob)

    def __len__(self) -> int:
        return len(self.truncated)

    @property
    def n_steps(self) -> int:
        return len(self.reward)

    @cached_property
    def lengths(self) -> Ints:
        return frozen(np.diff(self.offsets))

    @cached_property
    def step(self) -> Ints:
        """Each row's place in its episode, from 0."""
        return frozen(np.arange(self.n_steps) - np.repeat(self.offsets[:-1], self.lengths))

    @cached_property
    def next_state(self) -> Codes | None:
        if self.state is None:
            return None
        following = np.roll(self.state, -1)
        following[self.offsets[1:] - 1] = self.last_state
        return frozen(following)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice | ArrayLike) -> Episodes: ...
    def __getitem__(self, index: Any) -> Episode | Episodes:
        """One `Episode`; or, for a slice, a mask or several indices, a log of those episodes.

        A pandas mask goes by its index, which holds the episodes' ids, unless that is the default one.
        """
        if isinstance(index, (int, np.integer)) and not isinstance(index, np.timedelta64):
            if not -len(self) <= index < len(self):
                raise IndexError(f"there is no episode at place {index}: the log has {len(self):,}")
            place = int(index) % len(self)
            rows = slice(*self.offsets[place : place + 2])
            columns: Any = {
                name: None if (column := getattr(self, name)) is None else column[rows] for name in self._BY_STEP
            }
            return Episode(plain(self.ids[place]), **columns, truncated=bool(self.truncated[place]))
        if hasattr(index, "iloc") and index.ndim == 1 and index.dtype.kind == "b":
            index = self._aligned(index)
        try:
            chosen = np.arange(len(self))[index]
        except (IndexError, TypeError, ValueError, OverflowError):
            raise IndexError(f"{shown(index)} is no slice, mask or list of places in {len(self):,} episodes") from None
        if chosen.ndim != 1 or len(chosen) == 0:
            raise ValueError(f"{shown(index)} selects no list of episodes")
        return self._selection(chosen, self.lengths[chosen])

    def _aligned(self, mask: Any) -> list[Any]:
        """A pandas mask, in the order of the episodes."""
        labels, flags = list(map(plain, mask.index.tolist())), list(mask.tolist())
        has_ids = self._reading is None or self._reading.has_ids
        if labels == list(range(len(labels))) and (mask.index.name is None or not has_ids):
            return flags
        by_id, ids = dict(zip(labels, flags, strict=True)), list(map(plain, self.ids))
        if not has_ids or len(by_id) < len(labels) or by_id.keys() != set(ids):
            raise ValueError(
                "the mask's index is not the ids of the log's episodes. Index it by those, or pass mask.to_numpy() if "
                "it is in the order of log.ids"
            )
        return [by_id[it] for it in ids]

    def __iter__(self) -> Iterator[Episode]:
        return (self[place] for place in range(len(self)))

    def returns(self, gamma: float = 1.0) -> Floats:
        """The discounted sum of each episode's logged rewards."""
        return self._discounted(self.reward, number("gamma", gamma, 0, 1))[self.offsets[:-1]]

    def advantages(self, v: Any, gamma: float = 1.0, lam: float = 1.0) -> Floats:
        """The generalised advantage estimate of each step: Σ_k (γλ)ᵏ δ_{t+k}, where δ_t = R_{t+1} + γ v(S_{t+1}) −
        v(S_t).

        `v` is a table of state values, or the name of an `extra` column. It is 0 after termination, and
        a cut episode is finished with the value of the state that it stopped in.

        >>> Episodes.from_frame({"episode": [0, 0], "state": [0, 1], "reward": [1, 2]}).advantages([1, 4], 1, 0.5)
        array([ 3., -2.])
        """
        from mcrs.weighting import finishing_values, state_column

        gamma, lam = number("gamma", gamma, 0, 1), number("lam", lam, 0, 1)
        values = self._column("v", v) if isinstance(v, str) else state_column("v", v, self)
        following = np.roll(values, -1)
        if isinstance(v, str) and self.truncated.any():
            raise ValueError("a column holds no value for the state that a cut episode stopped in: give v as a table")
        following[self.offsets[1:] - 1] = 0 if isinstance(v, str) else finishing_values("v", v, self)
        return self._discounted(self.reward + gamma * following - values, gamma * lam)

    def split(self, fraction: float, rng: Any = None) -> tuple[Episodes, Episodes]:
        """Two logs: a random `fraction` of the episodes, and the rest."""
        size = round(number("fraction", fraction, 0, 1, ends="()") * len(self))
        if not 0 < size < len(self):
            raise ValueError(f"a fraction of {fraction} of {len(self):,} episodes leaves one part empty")
        first = generator(rng).permutation(len(self)) < size
        return self[first], self[~first]

    def plot(self, ax: Axes | None = None, *, episodes: int = 5) -> Axes:
        """The paths of the first few episodes: on the map of a grid or racetrack, or else against time."""
        from mcrs.plots.tables import plot_paths

        return plot_paths(self._tabular(), episodes, ax)

    def _discounted(self, terms: Floats, factor: float) -> Floats:
        return _native.discounted_sums(self.offsets, terms, factor)

    def _selection(self, chosen: Ints, lengths: Ints) -> Episodes:
        """The first `lengths` steps of the `chosen` episodes, which remember the log that they came from."""
        log = self._rows_of(chosen, lengths)
        lineage, reading = Provenance(self._digest, self._places[chosen]), self._reading and self._reading.of(chosen)
        shared = {name: getattr(self, name) for name in ("_family", "_offered", "_lengths_of_whole")}
        log.__setstate__({"_lineage": lineage, "_reading": reading, **shared})
        return log

    def _head(self, episodes: int) -> Episodes:
        """The first few episodes, which share this log's memory."""
        steps = self.offsets[episodes]
        fields = {name: getattr(self, name) for name in self._SHARED}
        fields |= {name: column[:steps] for name in self._BY_STEP if (column := getattr(self, name)) is not None}
        fields |= {name: getattr(self, name)[:episodes] for name in self._BY_EPISODE}
        extra = {name: column[:steps] for name, column in self.extra.items()}
        return Episodes._of(**fields, offsets=self.offsets[: episodes + 1], extra=extra)

    def _rows_of(self, chosen: Ints, lengths: Ints) -> Episodes:
        offsets = np.concatenate([[0], lengths.cumsum()])
        rows = np.arange(offsets[-1]) + np.repeat(self.offsets[chosen] - offsets[:-1], lengths)
        fields = {name: getattr(self, name) for name in self._SHARED}
        fields |= {name: column[rows] for name in self._BY_STEP if (column := getattr(self, name)) is not None}
        fields |= {name: getattr(self, name)[chosen] for name in self._BY_EPISODE}
        shortened = lengths < self.lengths[chosen]
        fields["truncated"] |= shortened
        fields["last_state"][shortened] = (
            -1 if self.state is None else self.state[(self.offsets[chosen] + lengths)[shortened]]
        )
        extra = {name: column[rows] for name, column in self.extra.items()}
        return Episodes._of(**fields, offsets=offsets, extra=extra)

    def _with(self, **fields: Any) -> Episodes:
        """The same episodes, with some fields changed. The log that they came from stays the same."""
        log = copy.copy(self)
        log.__setstate__({"_lengths_of_whole": self._lengths_of_whole, **fields, "_parent": self})
        return log

    def _rewarded(self, name: str | None) -> Episodes:
        """With the `extra` column of this name as the reward."""
        return self if name is None else self._with(reward=self._column("reward", name))

    def _relabelled(self, states: Labels, actions: Labels) -> Episodes:
        """With labels that start with the present ones."""
        if (len(states), len(actions)) == (len(self.states), len(self.actions)):
            return self
        table_size(len(states), len(actions))
        return self._with(states=states, actions=actions, allowed=None, _layout=None)

    def _recoded(self, states: Labels, actions: Labels) -> Episodes:
        """With labels that include the present ones."""
        if (self.states, self.actions) == (states, actions):
            return self
        table_size(len(states), len(actions))
        state_codes, action_codes = (
            np.append(places(*pair), -1).astype(np.int32) for pair in ((self.states, states), (self.actions, actions))
        )
        log = copy.copy(self)
        columns = {
            "state": None if self.state is None else state_codes[self.state],
            "action": None if self.action is None else action_codes[self.action],
            "last_state": state_codes[self.last_state],
            "_lengths_of_whole": self._lengths_of_whole,
        }
        log.__setstate__({**columns, "states": states, "actions": actions, "allowed": None, "_layout": None})
        return log

    def _column(self, role: str, name: object) -> Floats:
        if not isinstance(name, str):
            raise TypeError(f"{role} must be the name of an extra column, not {shown(name)}")
        for known in (name, *(known for known in self.extra if known.casefold() == name.casefold())):
            if known in self.extra:
                return self.extra[known]
        raise ValueError(
            f"{role}={name!r} is not among the log's extra columns {list(self.extra)}: keep it with "
            f"from_frame(extra=[{name!r}])"
        )

    def _tabular(self, *, actions: bool = True) -> Episodes:
        for name in ("state", "action")[: 1 + actions]:
            if getattr(self, name) is None:
                raise ValueError(
                    f"this needs the log's {name}s, and it has none: name their column with from_frame({name}=...)"
                )
        table_size(len(self.states), len(self.actions))
        return self

    def _where(self, row: int) -> str:
        episode = int(np.searchsorted(self.offsets, row, "right")) - 1
        return f"step {row - self.offsets[episode]} of episode {plain(self.ids[episode])!r}"

    def _check_known(self, policy: Policy, name: str, needed: Flags | None = None) -> None:
        """That the policy is defined in all the log's states, or else in those of the rows that are `needed`."""
        undefined = self._live & ~policy._defined
        if not undefined.any():
            return
        if undefined[policy._malformed].any():
            policy._refuse(policy._malformed[undefined[policy._malformed].argmax()])
        wrong = undefined[self._logged.state] & (True if needed is None else needed)
        if wrong.any():
            row = int(wrong.argmax())
            raise ValueError(
                f"the state column has {self.states[self._logged.state[row]]!r} at {self._where(row)}, but {name} does "
                "not know that state"
            )

    @property
    def _lengths_of_data(self) -> tuple[int, ...]:
        """The numbers of rows and of episodes, in this log and in the data that it came from."""
        if self._lengths_of_whole is not None:
            return self._lengths_of_whole
        return self.n_steps, len(self), *([self._reading.rows] if self._reading else [])

    def _has_row_index(self, labels: Labels) -> bool:
        """Whether these are whole numbers, one for each row or episode, and too many to be the log's states.

        A plain range is also what an environment's tables have, so it takes far more of those.
        """
        most = 8 * self._indexed_states + 16 if isinstance(labels, range) else 1.05 * self._indexed_states + 1
        return len(labels) > most and len(labels) in self._lengths_of_data and all(type(it) is int for it in labels)

    def _has_rows(self, length: int) -> bool:
        """Whether an array this long may be by row or by episode."""
        size, lengths = self._indexed_states, self._lengths_of_data
        if length > 1.05 * size + 1:
            return length in lengths or length >= max(1000, 50 * size)
        has_own_states = length == self.n_steps > 8 and int(np.count_nonzero(self._live)) > 0.9 * length
        return length in lengths and has_own_states and not np.array_equal(self._logged.state, np.arange(length))

    def _cannot_be_by_state(self, length: int) -> bool:
        if self._ordered:
            return length != len(self.states)
        return not self._indexed_states <= length <= 8 * self._indexed_states + 16

    @cached_property
    def _indexed_states(self) -> float:
        """The rows that a bare array needs: infinity, unless the states are whole numbers."""
        if isinstance(self.states, range):
            return len(self.states)
        return max(self.states) + 1 if all(type(state) is int for state in self.states) else np.inf

    @property
    def _has_exact_labels(self) -> bool:
        return self._reading is None or self._reading.has_exact_labels

    @property
    def _labelling(self) -> Labelling:
        return Labelling(self.states, self.actions)

    @cached_property
    def _logged(self) -> Logged:
        state, action = (
            np.zeros(self.n_steps, np.int32) if column is None else column for column in (self.state, self.action)
        )
        return Logged(self.offsets, state, action, self.reward, self.truncated, self.last_state, len(self.actions))

    @property
    def _root(self) -> Episodes:
        """The log that this one is `_with`. It keeps what is worked out from the columns that they share."""
        parent: Episodes | None = vars(self).get("_parent")
        return self if parent is None else parent._root

    def _padded(self, table: NDArray[Any]) -> NDArray[Any]:
        """One of the root's tables, with zeros for the labels that have been added since."""
        more = (0, len(self.states) - table.shape[0]), (0, len(self.actions) - table.shape[1])
        return np.pad(table, more) if more != ((0, 0), (0, 0)) else table

    @cached_property
    def _live(self) -> Flags:
        live = np.zeros(len(self.states), bool)
        parent = vars(self).get("_parent")
        if parent is None:
            live[self._logged.state] = True
        else:
            live[: len(parent.states)] = parent._live
        return live

    @cached_property
    def _offered(self) -> Flags:
        """The actions that there are. Whole numbers may leave gaps, which are no actions at all."""
        offered = np.full(len(self.actions), self._ordered or not isinstance(self.actions, range))
        if (parent := vars(self).get("_parent")) is not None:
            offered[: len(parent.actions)] = parent._offered
        elif not offered.all():
            offered[self._logged.action] = True
        return offered

    @property
    def _logged_actions(self) -> Flags | None:
        if self.allowed is not None or self._offered.all():
            return self.allowed
        return np.broadcast_to(self._offered, (len(self.states), len(self.actions)))

    @cached_property
    def _propensities(self) -> Propensities:
        if self._root is not self:
            return Propensities(*map(self._padded, self._root._propensities))
        table_size(len(self.states), len(self.actions))
        fields = _native.propensities(self._logged, ("row", self.behavior_prob), len(self.states))
        return Propensities(*fields.reshape(-1, 5).T.copy().reshape(5, len(self.states), -1))

    @cached_property
    def _has_certain_actions(self) -> bool:
        if self._root is not self:
            return self._root._has_certain_actions
        return self.behavior_prob is not None and bool(self.behavior_prob.max() >= 1 - 1e-12)

    @cached_property
    def _is_one_signed(self) -> bool:
        return bool(self.reward.min() >= 0 or self.reward.max() <= 0)

    @cached_property
    def _pairs(self) -> Codes:
        state, action = self._tabular()._logged[1:3]
        return state * np.int32(len(self.actions)) + action

    @cached_property
    def _pair_counts(self) -> Ints:
        if self._root is not self:
            return self._padded(self._root._pair_counts)
        return np.bincount(self._pairs, minlength=len(self.states) * len(self.actions)).reshape(len(self.states), -1)

    @cached_property
    def _family(self) -> object:
        """The same object for a log and all the selections from it."""
        return object() if self._root is self else self._root._family

    @property
    def _places(self) -> Ints:
        return np.arange(len(self)) if self._lineage is None else self._lineage.places

    @cached_property
    def _digest(self) -> int:
        """Of the original log."""
        if self._root is not self:
            return self._root._digest
        if self._lineage is not None:
            return self._lineage.digest
        columns = [column for column in (self.offsets, self.state, self.action, self.reward) if column is not None]
        digests = np.array([_native.digest(column.view(np.uint8)) for column in columns], np.uint64)
        return _native.digest(digests.view(np.uint8))

    @property
    def _fingerprints(self) -> Fingerprints:
        log = self._root
        return Fingerprints(hashes(log.ids), _native.fingerprints(log._logged, hashes(log.states), hashes(log.actions)))

    @cached_property
    def _provenance(self) -> Provenance:
        if self._root is not self:
            return self._root._provenance
        return Provenance(self._digest, self._places, *self._fingerprints)

    def _heading(self) -> str:
        cut = f", {count:,} of them cut short" if (count := np.count_nonzero(self.truncated)) else ""
        return f"{len(self):,} episodes{cut}, with {self.n_steps:,} steps"

    def _table_columns(self, rows: Callable[[int], Any]) -> dict[str, Column]:
        shown_rows = np.arange(self.n_steps)[rows(self.n_steps)]
        episode = np.searchsorted(self.offsets, shown_rows, "right") - 1
        is_last = shown_rows == self.offsets[episode + 1] - 1
        columns: dict[str, Column] = {"episode": self.ids[episode], "step": shown_rows - self.offsets[episode]}
        for name, labels in (
            ("state", self.states),
            ("action", self.actions),
            ("reward", None),
            ("behavior_prob", None),
        ):
            if (column := getattr(self, name)) is not None:
                columns[name] = column[shown_rows] if labels is None else pick(labels, column[shown_rows])
        if self.next_state is not None and (is_known := self.last_state >= 0).any():
            labels = self.states if is_known.all() else Names([*self.states, None])  # −1 picks the null
            columns["next_state"] = pick(labels, self.next_state[shown_rows])
        columns |= {"terminated": is_last & ~self.truncated[episode], "truncated": is_last & self.truncated[episode]}
        for name, column in self.extra.items():
            heading = name
            while heading in columns or (heading != name and heading in self.extra):
                heading = f"extra_{heading}"
            if name not in ("reward", "behavior_prob") or not np.array_equal(column, getattr(self, name)):
                columns[heading] = column[shown_rows]
        return columns


ROLES = (
    "episode",
    "step",
    "state",
    "action",
    "reward",
    "behavior_prob",
    "behavior_logp",
    "next_state",
    "terminated",
    "truncated",
)


def as_log(log: object) -> Episodes:
    if not isinstance(log, Episodes):
        raise TypeError(f"expected Episodes, not {shown(log)}. Read a data frame with Episodes.from_frame")
    return log


def check_is_log(source: Any) -> None:
    is_foreign = isinstance(source, Mapping) or hasattr(source, "columns")
    if is_foreign or not is_several(source):
        raise TypeError(
            f"the source must be an MDP, a Simulator, Episodes or an iterable of Episodes, not {shown(source)}. "
            "Read a data frame with Episodes.from_frame, and a Gymnasium environment with from_gymnasium"
        )


def parts(source: Any) -> Iterator[Episodes]:
    """The logs that make up a source which is no environment."""
    if isinstance(source, Episodes):
        yield source
        return
    count = 0
    for count, part in enumerate(source, 1):  # noqa: B007
        yield as_log(part)
    if count == 0:
        raise ValueError("the source holds no episodes. If it is an iterator, it may have been used up")
