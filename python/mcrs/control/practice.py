"""Where a learner's episodes come from: an environment whose states are known, or one that finds them as it plays."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple

import numpy as np

from mcrs import _native
from mcrs.control.state import ControlSpec, Epsilon, LearnerState, Opening
from mcrs.core.guides import guide_of
from mcrs.core.labels import Labels, find
from mcrs.core.origin import Origin
from mcrs.core.policy_table import Fallback, PolicyTable
from mcrs.core.rules import Guide
from mcrs.core.space import Space
from mcrs.core.table import Table
from mcrs.core.types import Floats, Ints
from mcrs.engine.records import GreedySpec, LearningSpec
from mcrs.engine.run import ALONE, Run
from mcrs.environments.black_box import FunctionSampler
from mcrs.environments.discovery import Discovery, Found, reader, scouted
from mcrs.environments.rollout import as_log, read_tape, record_all
from mcrs.environments.sampler import Sampler, Use
from mcrs.logs.log import Log
from mcrs.policy import Policy

SURVEY_EPISODES, SURVEY_EPSILON = 1000, 0.5  # at most, to see where a simulator's actions lead


class Lesson(NamedTuple):
    """Episodes for the engine to learn from."""

    source: object
    episodes: int
    batch: int | None
    epsilon: Epsilon
    run: Run


class Practice:
    def __init__(self, sampler: Sampler, spec: ControlSpec, state: LearnerState, run: Run) -> None:
        self.sampler, self.spec, self.state, self.run = sampler, spec, state, run

    def lessons(self, episodes: int, epsilon: Epsilon, learning: Callable[[], LearningSpec]) -> Iterator[Lesson]:
        """Each must be learned before the next is asked for. By then, the state has a row for all that it visits."""
        spec = self.spec
        play = self.sampler.play(spec.behavior or self.sampler.uniform, spec.start, spec.max_steps, use=Use.LEARNING)
        yield Lesson(play, episodes, spec.batch, epsilon, self.run)

    def explorer(self) -> Floats:
        """The probabilities of the policy that plays when the greedy one does not."""
        return (self.spec.behavior or self.sampler.uniform).probabilities

    def labelling(self) -> AbstractContextManager[object]:
        return self.sampler.space.labelling

    def check_support(self) -> None:
        if self.spec.behavior is not None:
            self.sampler.uniform.require_support(self.spec.behavior, np.any(self.state.tried, axis=1))

    def survey(self) -> Log:
        """Some episodes near the learned policy, in place of the model that a simulator lacks."""
        spec, space, episodes = self.spec, self.sampler.space, min(SURVEY_EPISODES, self.state.counts.episodes)
        explorer = Policy(PolicyTable.choosing(space, self.state.tried_actions())).soften(SURVEY_EPSILON).table
        play = self.sampler.play(explorer, spec.start, spec.max_steps, use=Use.SCOUTING)
        return record_all(space, explorer, play, episodes, spec.seed, _native.Counts(), Run(ALONE))

    def finish(self, actions: Ints, origin: Origin) -> tuple[PolicyTable, ControlSpec]:
        """The policy that takes these `actions`, and the settings to go on with."""
        return PolicyTable.choosing(self.sampler.space, actions, origin), self.spec


class OpenPractice(Practice):
    """It plays each batch onto a tape, and makes room for the states that were new."""

    def __init__(self, sampler: Sampler, spec: ControlSpec, state: LearnerState, run: Run, space: Space) -> None:
        super().__init__(sampler, spec, state, run)
        assert isinstance(sampler, FunctionSampler)
        actions, known = sampler.space.actions, Found(sampler, space.states, np.asarray(space.allowed))
        opening = spec.opening or Opening(space, behavior=guide_of(spec.behavior, actions) if spec.behavior else None)
        self._opening = opening
        self._explorer, self._rows = opening.behavior or Guide(actions, None), np.empty((0, 0))
        self._first_choice = Guide(actions, partial(_first_choice, opening, actions))
        explores = spec.start is None and spec.method in ("exploring_starts", "policy_iteration")
        if explores and not space.states:
            known = scouted(known, spec.batch or 10**9, spec.seed, run)
        self._discovery = Discovery(known, self._explorer, spec.start, spec.max_steps, use=Use.LEARNING)
        self._discovery.explores = "pairs" if explores else None
        self._make_room()

    def lessons(self, episodes: int, epsilon: Epsilon, learning: Callable[[], LearningSpec]) -> Iterator[Lesson]:
        discovery, state, counts = self._discovery, self.state, self.state.counts
        last = counts.episodes + episodes
        while counts.episodes < last:
            batch = _native.next_batch(learning(), state.arrays(), counts, epsilon)
            usual, greedy = batch.pop("default_size"), GreedySpec(**batch)
            size = min(self.spec.batch or min(usual, discovery.largest_wave(counts)) or 1, last - counts.episodes)
            if self._opening.behavior is None and self._is_informed:
                discovery.guide = self._first_choice.softened(greedy.epsilon)
            tape = discovery.play(size, self.spec.seed, counts, self.run, None if self._opening.behavior else greedy)
            self._make_room()
            yield Lesson(tape, size, size, epsilon, reader(self.run))

    @property
    def _is_informed(self) -> bool:
        return self._opening.policy is not None or isinstance(self._opening.q, Table)

    def _make_room(self) -> None:
        discovery, first, q = self._discovery, len(self.state.q), self._opening.q
        if first == len(discovery):
            return
        allowed, seed = discovery.allowed(first), self.spec.seed + first
        if isinstance(q, Table):
            rows = [_initial_row(q, discovery.actions, label) for label in discovery.labels[first:]]
            more = LearnerState.blank(allowed, np.array(rows), None, seed)
        else:
            more = LearnerState.blank(allowed, q, None, seed)
        if self._is_informed:
            more.greedy[:] = self._first_choice.rows(discovery.labels[first:], allowed).argmax(axis=1)
        self.state.extend(more)

    def explorer(self) -> Floats:
        if len(self._rows) < len(self._discovery):
            self._rows = self._discovery.census.probabilities().reshape(len(self._discovery), -1)
        return self._rows

    def labelling(self) -> AbstractContextManager[object]:
        return self._discovery.labelling()

    def check_support(self) -> None:
        if self._opening.behavior is not None:
            space = self._discovery.space
            PolicyTable.uniform(space).require_support(
                PolicyTable.over(space, self.explorer()), self.state.tried.any(axis=1)
            )

    def survey(self) -> Log:
        discovery, state, counts, run = self._discovery, self.state, _native.Counts(), Run(ALONE)
        episodes = min(SURVEY_EPISODES, state.counts.episodes)
        pairs = np.arange(len(state.q)) * len(discovery.actions) + state.tried_actions()
        greedy = None if self._opening.behavior else GreedySpec(pairs.astype(np.uint32), SURVEY_EPSILON)
        columns = read_tape(
            discovery, discovery.play(episodes, self.spec.seed ^ 1, counts, run, greedy), episodes, counts, run
        )
        self._make_room()
        return as_log(columns, Space(range(len(discovery)), discovery.actions, discovery.allowed()), None, 0)

    def finish(self, actions: Ints, origin: Origin) -> tuple[PolicyTable, ControlSpec]:
        """It sorts the state's rows by their labels. In a state that it never found, the policy is uniform."""
        known = len(actions)
        self._make_room()  # Ctrl-C may have come first
        actions = np.append(actions, self.state.greedy[known:])
        (order, found), spec, n_actions = self._discovery.sorted(), self.spec, len(self._discovery.actions)
        fallback = Fallback(np.zeros(len(order), bool), np.full(n_actions, 1 / n_actions))
        if self._opening.behavior is not None:
            spec = spec._replace(behavior=PolicyTable.over(found.space, self.explorer()[order], fallback=fallback))
        if (start := spec.start) is not None:
            width = n_actions if start.by_pair else 1
            cells = (np.argsort(order)[start.cells // width] * width + start.cells % width).astype(np.uint32)
            spec = spec._replace(
                start=_native.Start(np.sort(cells), start.probabilities[cells.argsort()], start.by_pair)
            )
        self.state = self.state.reordered(order)
        return PolicyTable.choosing(found.space, actions[order], origin, fallback), spec


def _initial_row(q: Table, actions: Labels, label: object) -> Floats:
    """The table has the columns of `actions`. What it lacks is 0."""
    state = find(q.labels[0], label)
    return np.zeros(len(actions)) if state is None else np.asarray(q.values[state])


def _first_choice(opening: Opening, actions: Labels, label: object, allowed: bytes) -> int:
    if opening.policy is not None:
        scores = np.array(opening.policy.probabilities(label, allowed))
    else:
        scores = _initial_row(opening.q, actions, label)  # type: ignore[arg-type]
    return int(np.where(np.frombuffer(allowed, bool), scores, -np.inf).argmax())
