"""A log that comes in parts, and can be read more than once."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from mcrs.core.arguments import is_several, shown
from mcrs.core.labels import SPARE_ACTIONS, SPARE_STATES, Labels, in_order, rearranged
from mcrs.core.origin import Origin, Provenance, share_episodes, thinned
from mcrs.core.policy_table import PolicyTable
from mcrs.core.reduction import Reduction
from mcrs.core.table import Table, merge_tables
from mcrs.core.types import Flags, Ints
from mcrs.engine.executors import work_through
from mcrs.engine.run import ALONE, Run
from mcrs.logs.episodes import Episodes, Scan, as_log
from mcrs.logs.horizon import Estimand, Horizon
from mcrs.logs.joining import PartChecker, Spellings, joined, rejoined
from mcrs.logs.log import Clusters, Log, concatenated
from mcrs.logs.matching import widened
from mcrs.logs.propensities import Propensities
from mcrs.logs.row_policies import RowRule
from mcrs.logs.scans.reading import CHANGED
from mcrs.logs.scans.scanned import NO_EPISODES, Scanned
from mcrs.logs.tasks import Arrivals, Note, Outcome, Preparation, Task
from mcrs.logs.whole import ONE_LOG, LacksPairs, Whole, pairs_of

FEWEST_BATCH_STEPS = 1 << 16
ENVIRONMENTS = "an MDP, a Simulator, "
type Parts = Log | Iterable[Episodes | Log]


def as_parts(source: object, others: str = "") -> Parts:
    """An error says what `others` the caller takes."""
    if isinstance(source, Episodes):
        return source.log
    if isinstance(source, Scan):
        return source.scanned.afresh()
    if (
        hasattr(source, "keys")
        or hasattr(type(source), "columns")
        or hasattr(source, "schema")
        or not is_several(source)
    ):
        raise TypeError(
            f"expected {others}Episodes, a scan or an iterable of Episodes, not {shown(source)}. Read a data frame "
            "with Episodes.from_frame, and a lazy one with Episodes.scan"
            + (". A Gymnasium environment needs from_gymnasium" if others else "")
        )
    return source


def in_memory(source: Parts, reader: str) -> Log:
    """As one log."""
    if isinstance(source, Log):
        return source
    if isinstance(source, Scanned):
        return source.collected()
    if not isinstance(source, (list, tuple)):
        raise ValueError(f"{reader} needs the whole log in memory: pass Episodes, a list of them, or a scan")
    return joined(list(Partitions(source)))


class Partitions:
    """Yields or reduces the parts of `source`, each brought to the horizon of any `estimand`.

    The first reading checks that the parts make one log. If it is to `trace` them, it notes their `provenance`.
    A `run` has any executor, and shows the progress.
    """

    def __init__(
        self, source: Parts, estimand: Estimand | None = None, *, trace: bool = False, run: Run | None = None
    ) -> None:
        self._source = rejoined(list(map(as_log, source))) if isinstance(source, (list, tuple)) else source
        self._run, self._is_scan = run or Run(ALONE), isinstance(source, Scanned)
        self.is_one_log, self._is_list = isinstance(self._source, Log), isinstance(self._source, list)
        self._whole = ONE_LOG if self.is_one_log else Whole(False, self._is_list or self._is_scan)
        self._preparation = Preparation(estimand, traces=trace, is_scan=self._is_scan)
        self._notes: dict[int, Note] = {}
        self.is_surveyed = self.is_one_log
        """Whether the `horizon`, and the rest that the notes show, are those of the whole log."""
        self._forget()
        if isinstance(self._source, Log):
            self._source, note = self._preparation.prepared(self._source, is_whole=True)
            self._take(0, note)
        elif isinstance(self._source, list):
            sizes = sum(map(len, self._source)), sum(part.n_steps for part in self._source)
            self._preparation = self._preparation._replace(sizes=sizes)

    def _forget(self) -> None:
        self._notes, self._spellings, self.checker = {}, Spellings(), PartChecker()
        self.horizon, self.has_probabilities = Horizon(), False
        self.provenance: list[Provenance] = []

    @property
    def steps(self) -> int:
        return sum(it.steps for it in self._notes.values())

    @property
    def is_on_workers(self) -> bool:
        if isinstance(self._source, Scanned):
            return self._source.reading.is_distributed
        return self._is_list and self._run.executor is not None

    # Readings.

    def __iter__(self) -> Iterator[Log]:
        if isinstance(self._source, Log):
            return iter([self._source])
        parts = self._parts(self._source)
        return parts if self._preparation.labels is None else self._batches(parts, *self._preparation.labels)

    def reduce[State](self, map: Callable[[Log, Whole], State], reduction: Reduction[State]) -> Reduction[State]:
        """Adds the state of each part, in order. After Ctrl-C, the `reduction` has those that were finished."""
        with contextlib.suppress(LacksPairs):
            return self._reduce(map, reduction)
        self.require_rereading("counting the pairs")
        self._whole = self._whole._replace(
            by_pair=self.total(pairs_of, partial(merge_tables, merge=Propensities.added))
        )
        reduction.states.clear()
        return self._reduce(map, reduction)

    def _reduce[State](self, map: Callable[[Log, Whole], State], reduction: Reduction[State]) -> Reduction[State]:
        if self.is_on_workers:
            self._on_workers(map, reduction)
            return reduction
        for part, whole in self.located():
            reduction.add(map(part, whole))
        return reduction

    def total[State](self, map: Callable[[Log], State], merge: Callable[[Sequence[State]], State]) -> State:
        """For a `map` that needs nothing but the part."""
        return self.reduce(partial(_alone, map), Reduction(merge)).total()

    def survey(self) -> None:
        if not self.is_surveyed:
            self.total(bool, any)

    def located(self) -> Iterator[tuple[Log, Whole]]:
        """Each part, with what it may know of the rest."""
        first_episode = 0
        for part in self:
            yield part, self._whole if self.is_one_log else self._whole_for(first_episode, part.clusters)
            first_episode += len(part)

    def _whole_for(self, first_episode: int, clusters: Clusters | None) -> Whole:
        numbers = None
        if clusters is not None and self.is_surveyed and self._preparation.is_read_again:
            known, order = self._clusters
            numbers = order[np.searchsorted(known, clusters.hashes)]
        return self._whole._replace(first_episode=first_episode, cluster_numbers=numbers)

    @cached_property
    def _clusters(self) -> tuple[np.ndarray, Ints]:
        """Their hashes in order, and the number of each."""
        hashes = Clusters.joined([it.clusters for _, it in sorted(self._notes.items()) if it.clusters]).hashes
        return np.sort(hashes), np.argsort(hashes)

    def _parts(self, source: Iterable[Episodes | Log]) -> Iterator[Log]:
        self._begin()
        count = done = 0
        for count, raw in enumerate(map(as_log, source), 1):
            if not (self.is_surveyed or self._is_scan):
                self.checker.add(raw)
            part, note = self._preparation.prepared(raw)
            self._take(count - 1, note)
            yield part
            self._run.advance(done := done + note.steps)
        self._end(count)

    def _batches(self, parts: Iterator[Log], states: Labels, actions: Labels) -> Iterator[Log]:
        """Under common labels each part costs a whole table, so small ones are joined."""
        batch, steps = [], 0
        for part in parts:
            batch.append(part)
            steps += part.n_steps
            if steps >= max(len(states) * len(actions), FEWEST_BATCH_STEPS):
                yield self._preparation.placed(concatenated(batch))
                batch, steps = [], 0
        if batch:
            yield self._preparation.placed(concatenated(batch))

    def _on_workers[State](self, map: Callable[[Log, Whole], State], reduction: Reduction[State]) -> None:
        self._begin()
        places = sorted(self._notes)
        firsts = itertools.accumulate((self._notes[it].episodes for it in places), initial=0)
        wholes = {
            it: self._whole_for(first, self._notes[it].clusters) for it, first in zip(places, firsts, strict=False)
        }
        task = Task(self._preparation, map, self._whole, wholes)
        arrivals = Arrivals(partial(self._add, reduction), self._run)
        try:
            if isinstance(self._source, Scanned):
                self._source.on_workers(task, partial(Outcome.merge, reduction.merge), arrivals.add)
            else:
                assert isinstance(self._source, list) and self._run.executor is not None  # noqa: PT018
                for part in () if self.is_surveyed else self._source:
                    self.checker.add(part)
                work_through(self._run.executor, task, self._source, arrivals.add)
        except KeyboardInterrupt:
            arrivals.flush()
            raise
        self._end(arrivals.parts)

    def _add[State](self, reduction: Reduction[State], outcome: Outcome[State]) -> None:
        for place, note in outcome.notes.items():
            self._take(place, note)
        for state in outcome.states:
            reduction.add(state)

    def _begin(self) -> None:
        if not self.is_surveyed:
            self._forget()
        total = self.steps or sum(self._preparation.sizes[1:])
        if not total and isinstance(self._source, Scanned) and not self._source.changes:
            total = self._source.reading.rows or 0
        self._run.begin(total or None, "steps")

    def _take(self, place: int, note: Note) -> None:
        if self.is_surveyed and not self.is_one_log:
            if not note.is_like(self._notes.get(place)):
                raise ValueError(CHANGED)
            return
        self._notes[place] = note._replace(names=(), provenance=None)
        self._spellings.add(note.names)
        self.has_probabilities |= note.has_probabilities
        if note.provenance is not None:
            self.provenance.append(note.provenance)
            self.provenance = [thinned(self.provenance)] if self._is_scan else self.provenance
        if (estimand := self._preparation.estimand) is not None:
            self.horizon = self.horizon.merge(note.horizon)
            self.horizon.check(estimand)

    def _end(self, count: int) -> None:
        if not count:
            advice = "the source holds no episodes. If it is an iterator, it may have been used up"
            raise ValueError(NO_EPISODES if self._is_scan else advice)
        if count != len(self._notes):
            raise ValueError(CHANGED)
        if not self.is_surveyed:
            self.checker.check()
        self.is_surveyed = True

    # What the parts must have in common.

    def unify(self, policies: Sequence[object]) -> Log:
        """Gives all parts one set of labels: theirs, and the actions of the `policies`.

        The result is some of the log under those labels, in which the states and actions of all parts count as logged.
        """
        if isinstance(self._source, Log):
            self._source = _widened(self._source, policies)
            return self._source
        live, offered, first = self.total(partial(_labels_of, policies), _merged_labels)
        states, is_live = _sorted(live, SPARE_STATES, first.is_ordered)
        actions, is_offered = _sorted(offered, SPARE_ACTIONS, first.is_ordered)
        self._preparation = self._preparation._replace(labels=(states, actions), offered=is_offered)
        known = {"whole_live": is_live, "whole_offered": is_offered, "whole_sizes": self._preparation.sizes}
        return first.recoded(states, actions).changed(**known)

    def offer_alike(self, policies: Sequence[object]) -> None:
        """A softened policy spreads over a part's actions, so those must be the whole log's."""
        if self.is_one_log or not any(isinstance(it, PolicyTable | RowRule) and it.is_softened for it in policies):
            return
        if isinstance(self._source, Iterator):
            self._source = _with_same_actions(self._source)
        elif self._preparation.labels is None:
            self.require_rereading("a softened policy")
            self.unify([it for it in policies if isinstance(it, PolicyTable | RowRule)])

    @property
    def can_be_read_again(self) -> bool:
        return not isinstance(self._source, Iterator)

    def require_rereading(self, reader: str) -> None:
        if not self.can_be_read_again:
            raise ValueError(
                f"{reader} needs more than one pass over the episodes, and an iterator gives only one. "
                "Pass a list of Episodes, or an object whose __iter__ reads the parts afresh"
            )
        self._preparation = self._preparation._replace(is_read_again=not self.is_one_log)

    def require_held_out(self, policy: Origin) -> None:
        if share_episodes(policy.learned_from, self.provenance):
            raise ValueError(
                "this policy was learned from these same episodes, and would look far better on them than it is. "
                "Use train, test = log.split(0.5): learn from one part, and judge on the other"
            )


def _alone[State](map: Callable[[Log], State], part: Log, whole: Whole) -> State:
    return map(part)


def _with_same_actions(parts: Iterator[Episodes | Log]) -> Iterator[Log]:
    first = None
    for part in map(as_log, parts):
        actions = {action for action, is_offered in zip(part.actions, part.offered, strict=True) if is_offered}
        if actions != (first := first or actions):
            raise ValueError(
                "the policy is softened over the log's actions, but its parts have different ones. Pass a list of the "
                "parts, or give the policy a probability for every action"
            )
        yield part


def _labels_of(policies: Sequence[object], part: Log) -> tuple[Table, Table, Log]:
    """Which states are live, which actions are offered, and an episode."""
    part = _widened(part, policies)
    live, offered = Table(part.live.astype(float), [part.states]), Table(part.offered.astype(float), [part.actions])
    return live, offered, part.rows_of(np.zeros(1, int), part.lengths[:1])


def _merged_labels(parts: Sequence[tuple[Table, Table, Log]]) -> tuple[Table, Table, Log]:
    live, offered, episodes = zip(*parts, strict=True)
    return merge_tables(live, np.maximum), merge_tables(offered, np.maximum), episodes[0]


def _sorted(flags: Table, spare: int, is_ordered: bool) -> tuple[Labels, Flags]:
    labels = flags.labels[0] if is_ordered else in_order(flags.labels[0], spare)
    return labels, rearranged(flags.values, flags.labels, [labels], 0.0) > 0


def _widened(log: Log, policies: Sequence[object]) -> Log:
    for policy in policies:
        log = log.in_one_state() if isinstance(policy, RowRule) else widened(log, policy)[0]
    return log.tabular()
