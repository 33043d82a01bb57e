"""Checks that the parts of a log make one log, and joins the episodes that lie across them."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from mcrs.core.arguments import first_true
from mcrs.core.labels import SPARE_ACTIONS, SPARE_STATES, LabelIndex, hashes, in_order, plain, spelling
from mcrs.core.origin import COINCIDENCE, Fingerprints
from mcrs.core.types import Array, Flags, Hashes, Ints
from mcrs.logs.log import BY_EPISODE, Log, Reading, SpeltNames, concatenated

SAMPLED = 1024  # episodes of each part, to see whether it repeats another
DESIGN = "cluster", "weight"
REPEATED = "some episodes are in more than one part of the source, and would count twice"


class Ends(NamedTuple):
    """What a part shows of where its episodes begin and end."""

    ids: Array
    truncated: Flags
    reading: Reading


class Spellings:
    def __init__(self) -> None:
        self._labels: dict[tuple[str, str], Hashable] = {}

    def add(self, names: SpeltNames) -> None:
        for role, labels in names:
            for label in labels:
                if (other := self._labels.setdefault((role, spelling(label)), label)) != label:
                    raise ValueError(
                        f"one part has the {role} {other!r} and another {label!r}. Spell them alike or, if they are "
                        "really two, read the parts with exact_labels=True"
                    )


class PartChecker:
    def __init__(self) -> None:
        self._ends: list[Ends] = []
        self._samples: list[Fingerprints] = []
        self._places: dict[object, list[Ints]] = {}
        self._has_column: dict[str, bool] = {}
        self._features: list[str] = []
        self._is_estimated = False

    def add(self, part: Log) -> None:
        for name in DESIGN:
            has_column = getattr(part, name) is not None
            if self._has_column.setdefault(name, has_column) != has_column:
                raise ValueError(f"only some parts of the source have a {name}: read them all with the same {name}=")
        if not self._samples:
            self._features, self._is_estimated = list(part.features), part.is_estimated
        if part.is_estimated != self._is_estimated:
            raise ValueError("only some parts of the source have estimated probabilities: read all with estimated=True")
        if set(part.features) != set(self._features):
            raise ValueError(
                f"one part of the source has the features {self._features}, and another {list(part.features)}"
            )
        self._ends += _ends([part])
        self._places.setdefault(part.family, []).append(part.places)
        chosen = np.argpartition(hashes(part.ids), SAMPLED)[:SAMPLED] if len(part) > SAMPLED else None
        self._samples.append((part if chosen is None else part.rows_of(chosen, part.lengths[chosen])).fingerprints)

    def check(self) -> None:
        if len(self._samples) < 2:
            return
        self.check_repeats()
        pieces, continues = _continuations(self._ends)
        if continues.any():
            raise ValueError(
                f"episode {_id(self._ends, pieces[continues.argmax()])!r} lies in more than one part. Each part must "
                "hold whole episodes, unless the source is a list of the parts, which are then joined"
            )

    def check_repeats(self) -> None:
        for selections in self._places.values():
            if len(selections) > 1:
                distinct = [np.unique(places) for places in selections]
                if len(np.unique(np.concatenate(distinct))) < sum(map(len, distinct)):
                    raise ValueError(REPEATED)
        # New episodes may have old ids. But if all those of a part with old ids have the old steps too, they are old.
        ids, contents = (np.concatenate(column) for column in zip(*self._samples, strict=True))
        part = np.repeat(np.arange(len(self._samples)), [len(sample.ids) for sample in self._samples])
        (first_of_id, namesakes), (first_of_both, _), (_, alike) = map(_groups, (ids, ids ^ contents, contents))
        is_shared, is_repeated = part[first_of_id] < part, part[first_of_both] < part
        chances = np.log(((namesakes - 1) * alike / len(ids)).clip(1e-300, 1)) * is_shared
        is_unlikely = np.bincount(part, chances) < math.log(COINCIDENCE / len(self._samples) ** 2)
        if (is_unlikely & (np.bincount(part, is_shared > is_repeated) == 0)).any():
            raise ValueError(REPEATED)


def _groups(keys: Hashes) -> tuple[Ints, Ints]:
    """For each key, where it first stands, and how many times."""
    _, first, which, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    return first[which], counts[which]


def _ends(logs: Sequence[Log]) -> list[Ends]:
    return [Ends(log.ids, log.truncated, log.reading) for log in logs if log.reading and log.reading.has_ids]


def _id(ends: list[Ends], piece: int) -> object:
    return [plain(it) for part in ends for it in part.ids][piece]


def _continuations(ends: list[Ends]) -> tuple[Ints, Flags]:
    """The pieces of episodes in order of id and step, and whether each continues the one before it.

    Pieces with one id are one episode if their steps count on, or if flags show that just those had not ended. They
    are two if the first has ended, if their steps start alike, or if their parts each number episodes afresh.
    """
    keys = np.concatenate([np.empty(0, np.uint64), *(hashes(part.ids) for part in ends)])
    if (np.diff(np.sort(keys)) != 0).all():
        return np.empty(0, np.int64), np.empty(0, bool)
    part = np.repeat(np.arange(len(ends)), [len(it.ids) for it in ends])
    spans = [it.reading.steps for it in ends if it.reading.steps is not None]
    has_steps = len(spans) == len(ends) and len({span.dtype.kind in "mM" for span in spans}) == 1
    first, last = np.concatenate(spans).T if has_steps else (part, part)
    pieces = np.lexsort((part, first, keys))
    before, after = pieces[:-1], pieces[1:]
    is_flagged = np.concatenate([it.reading.is_flagged for it in ends])
    is_namesake = keys[before] == keys[after]
    is_open = is_namesake & ~is_flagged[before] & (first[after] > first[before])
    follows = is_open & (first[after] > last[before])
    _, couple = np.unique(part[before] * len(ends) + part[after], return_inverse=True)

    def in_same_parts(pairs: Flags) -> Ints:
        return np.bincount(couple[pairs], minlength=len(couple))[couple]

    if has_steps and first.dtype.kind in "iu" and (first[after] == last[before] + 1)[is_open].all():
        continues = is_open
    else:
        reuses_ids = in_same_parts(is_namesake & ~follows) > 0
        shared, is_dense = _shared_ids(part, np.union1d(before[is_namesake], after[is_namesake]))
        # A cut between two rows leaves a part with at most two shared ids, one at each end.
        is_several = (in_same_parts(is_namesake) > 1) | (np.maximum(shared[before], shared[after]) > 2)
        is_renumbered = is_several & is_dense[before] & is_dense[after]
        # Where times follow on, the same ids may as well be one panel in periods.
        is_open &= ~(is_renumbered & (reuses_ids | (not has_steps)))
        is_unfinished = np.concatenate([it.truncated for it in ends]) & ~is_flagged
        is_abandoned = is_unfinished.copy()
        is_abandoned[before[follows]] = False
        all_resume = (np.bincount(part, is_abandoned) == 0)[part[before]]
        is_counted = has_steps and first.dtype.kind in "iu" and first.min() in (0, 1)
        continues = follows & is_unfinished[before] & all_resume & ~reuses_ids & ~is_renumbered & (not is_counted)
    if (unclear := is_open & ~continues).any():
        raise ValueError(
            f"episode {_id(ends, after[unclear.argmax()])!r} is in more than one part, and nothing shows whether those "
            "are pieces of one episode. If they are, concatenate the frames and read them as one. If not, give each "
            "episode an id of its own, or add a step column that counts from 0 in each"
        )
    return pieces, np.concatenate([[False], continues])


def _shared_ids(part: Ints, shared: Ints) -> tuple[Ints, Flags]:
    """For each piece: how many of its part's pieces are `shared`, and whether nearly all are, up to the last such."""
    counts, reach = np.bincount(part[shared], minlength=part[-1] + 1), np.zeros(part[-1] + 1, np.int64)
    np.maximum.at(reach, part[shared], shared - np.searchsorted(part, part[shared]) + 1)
    return counts[part], (counts >= 0.9 * reach)[part]


def joined(logs: list[Log]) -> Log:
    """The episodes of all the parts, in order, under all their labels."""
    states, actions = LabelIndex(logs[0].states), LabelIndex(logs[0].actions)
    for log in logs:
        states.add(log.states)
        actions.add(log.actions)
    labels = in_order(states.labels, SPARE_STATES), in_order(actions.labels, SPARE_ACTIONS)
    return concatenated([log.recoded(*labels) for log in logs])


def rejoined(logs: list[Log]) -> Log | list[Log]:
    """The parts as one log, if episodes lie across them."""
    pieces, continues = _continuations(_ends(logs))
    if not continues.any() or len(_ends(logs)) < len(logs):
        return logs
    checker, spellings = PartChecker(), Spellings()
    for log in logs:
        checker.add(log)
        spellings.add(log.names)
    checker.check_repeats()
    whole = joined(logs)
    # Episodes stay in the order of their first pieces.
    heads = pieces[np.flatnonzero(~continues)[np.cumsum(~continues) - 1]]
    order = np.argsort(heads, kind="stable")
    pieces, starts = pieces[order], np.flatnonzero(~continues[order])
    log, ends = whole.rows_of(pieces, whole.lengths[pieces]), np.append(starts[1:], len(pieces))
    by_episode = {name: column[ends - 1] for name in BY_EPISODE if (column := getattr(log, name)) is not None}
    for name in by_episode.keys() & DESIGN:
        if (piece := first_true(by_episode[name].repeat(ends - starts) != getattr(log, name))) is not None:
            raise ValueError(f"the {name} of episode {plain(log.ids[piece])!r} changes from one part to another")
    return log._replace(offsets=log.offsets[np.append(0, ends)], **by_episode)
