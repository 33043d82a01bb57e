"""Where a table's numbers came from, and whether two sets of episodes are in part the same."""

import math
from collections import defaultdict
from collections.abc import Sequence
from types import MethodType
from typing import NamedTuple

import numpy as np

from mcrs.core.record import Record
from mcrs.core.types import Hashes, Ints

COINCIDENCE = 1e-3  # a match that is less likely than this is not by chance
SAMPLED = 1 << 14  # of a large log's episodes, about this many are compared
MOST_TRACED = 1 << 15  # episodes of a scan
FEWEST_IN_A_PART = 100
CORRECTED = 0.01  # the share of episodes that may have been edited, in what is still the same log


class Provenance(NamedTuple):
    """Which episodes these are: their `places` in the original log, and hashes of their ids and their steps."""

    digest: int
    places: Ints
    ids: Hashes | None = None
    contents: Hashes | None = None

    def by_id(self) -> Provenance:
        """With places that do not depend on the other episodes, for `thinned`."""
        assert self.ids is not None
        return self._replace(places=(self.ids >> np.uint64(1)).astype(np.int64))


def thinned(parts: Sequence[Provenance]) -> Provenance:
    """Of one log's parts, `by_id`. Keeping the least places keeps the same episodes of any logs that share some."""
    places, (ids, contents) = np.concatenate([it.places for it in parts]), Fingerprints.of(parts)
    kept = np.argpartition(places, MOST_TRACED)[:MOST_TRACED] if len(places) > MOST_TRACED else slice(None)
    return Provenance(sum(it.digest for it in parts) % 2**64, places[kept], ids[kept], contents[kept])


class Origin(Record):
    """It passes to whatever is derived from the table."""

    is_estimated: bool = False
    """Whether these are the frequencies of a log, standing in for probabilities."""
    learned_from: tuple[Provenance, ...] = ()

    def __bool__(self) -> bool:
        return self.is_estimated or bool(self.learned_from)

    def __or__(self, other: Origin) -> Origin:
        if not self or not other or self is other:
            return self or other
        episodes = {id(it): it for it in (*self.learned_from, *other.learned_from)}
        return Origin(self.is_estimated or other.is_estimated, tuple(episodes.values()))


GIVEN = Origin()


class HasOrigin:
    origin: Origin = GIVEN


def origin_of(table: object) -> Origin:
    """A method, such as `policy.act`, has that of its owner."""
    owner = table.__self__ if isinstance(table, MethodType) else table
    return owner.origin if isinstance(owner, HasOrigin) else GIVEN


class Fingerprints(NamedTuple):
    ids: Hashes
    contents: Hashes

    @staticmethod
    def of(logs: Sequence[Provenance]) -> Fingerprints:
        known = [(it.ids, it.contents) for it in logs if it.ids is not None and it.contents is not None]
        return Fingerprints(*(np.concatenate([np.empty(0, np.uint64), *(it[i] for it in known)]) for i in (0, 1)))


def share_episodes(old: Sequence[Provenance], new: Sequence[Provenance]) -> bool:
    """Whether any of the `new` episodes are among the `old`.

    Selections from one log are known exactly. Otherwise it takes more agreement than chance would give, since
    new episodes may well have old ids, and short ones often have the same steps.
    """
    if not old or not new:
        return False
    if _share_places(old, new):
        return True
    if len({it.digest for it in (*old, *new)}) == 1:
        return False
    before, after = Fingerprints.of(old), Fingerprints.of(new)
    if not len(before.ids) or not len(after.ids):
        return False
    cutoff = np.uint64(min(2**64 - 1, 2**64 * SAMPLED // min(len(before.ids), len(after.ids))))
    matches = _Matches(before, cutoff)
    large_parts = (Fingerprints.of([it]) for it in new if len(new) > 1 and len(it.places) >= FEWEST_IN_A_PART)
    if matches.under_same_ids(after, 1) or any(matches.under_same_ids(it, FEWEST_IN_A_PART) for it in large_parts):
        return True
    return _share_unique_steps(before.contents[before.contents <= cutoff], after.contents[after.contents <= cutoff])


def _share_places(old: Sequence[Provenance], new: Sequence[Provenance]) -> bool:
    by_digest = defaultdict[int, tuple[list[Provenance], list[Provenance]]](lambda: ([], []))
    for side, logs in enumerate((old, new)):
        for log in logs:
            by_digest[log.digest][side].append(log)
    for sides in filter(all, by_digest.values()):
        before, after = (np.concatenate([it.places for it in side]) for side in sides)
        shared = np.isin(after, before)
        if not shared.any():
            continue
        # The digest leaves out labels, so the steps must agree too.
        contents = [Fingerprints.of(side).contents for side in sides]
        if (len(contents[0]), len(contents[1])) != (len(before), len(after)):
            return True
        if np.isin(contents[1][shared][:SAMPLED], contents[0]).any():
            return True
    return False


class _Matches:
    """The old episodes whose ids hash to at most `cutoff`, sorted for looking up."""

    def __init__(self, old: Fingerprints, cutoff: np.uint64) -> None:
        ids, contents = (column[old.ids <= cutoff] for column in old)
        self._ids, self._contents, self._both = np.sort(ids), np.sort(contents), np.sort(ids ^ contents)
        self._cutoff = cutoff

    def under_same_ids(self, new: Fingerprints, fewest: int) -> bool:
        ids, contents = (column[new.ids <= self._cutoff] for column in new)
        namesakes = _count_in(self._ids, ids)
        is_shared = namesakes > 0
        ids, contents, namesakes = ids[is_shared], contents[is_shared], namesakes[is_shared]
        if len(ids) < fewest:
            return False
        is_same = _count_in(self._both, ids ^ contents) > 0
        chances = (namesakes * _count_in(self._contents, contents) / len(self._contents)).clip(max=1)
        if np.count_nonzero(~is_same) > CORRECTED * (1 - chances).sum():
            return False
        return bool(np.log(chances[is_same]).sum() < math.log(COINCIDENCE))


def _count_in(ordered: Hashes, wanted: Hashes) -> Ints:
    return np.searchsorted(ordered, wanted, "right") - np.searchsorted(ordered, wanted, "left")


def _share_unique_steps(old: Hashes, new: Hashes) -> bool:
    """Under any ids: nearly all of one log's one-of-a-kind episodes are such in the other too.

    Between independent samples, Good and Turing's estimate and the Cauchy–Schwarz inequality put their number at
    no more than 2 √(d₁ d₂), where d counts the kinds of episode that a sample has twice.
    """
    singles, doubles = [], []
    for contents in (old, new):
        kinds, counts = np.unique(contents, return_counts=True)
        singles.append(kinds[counts == 1])
        doubles.append(np.count_nonzero(counts == 2) + 3)
    shared = len(np.intersect1d(singles[0], singles[1], assume_unique=True))
    return shared > 6 * math.sqrt(math.prod(doubles)) and shared >= 0.9 * min(map(len, singles))
