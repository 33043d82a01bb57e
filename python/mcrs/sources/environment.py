"""What models and simulators have in common: they can be played."""

from __future__ import annotations

import abc
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mcrs import _native
from mcrs.arguments import (
    DEFAULT,
    MAX_STEPS,
    Default,
    Flags,
    Floats,
    Ints,
    flag,
    floats,
    frozen,
    shown,
    step_limit,
    table_size,
)
from mcrs.errors import Labelling
from mcrs.labels import Labels, Names, locate, pandas_labels
from mcrs.layout import Layout, coordinate_layout
from mcrs.running import Run
from mcrs.table import aligned

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from mcrs.policy import Policy


class Play(NamedTuple):
    """A policy in an environment, as the engine takes it."""

    world: object
    policy: _native.Policy
    start: _native.Start | None
    cut_at: int | None
    max_steps: int
    accepts_truncation: bool


class Environment(abc.ABC):
    """`states` and `actions` are the labels, `allowed` is the (S, A) mask of the actions available,
    and `time_limit` is the number of steps after which an episode is cut, or `None`."""

    _ordered = True
    _observe: Callable[[Any], int] | None = None
    """Finds the state of a raw observation, where its label is not the observation itself."""
    _layout: Layout | None
    _default_max_steps: int
    _is_parallel = True
    _is_one_signed = False
    """Whether it is known that no reward is positive, or that none is negative."""

    def __init__(self, states: Labels, actions: Labels, allowed: Flags, time_limit: int | None) -> None:
        self.states, self.actions, self.allowed = states, actions, frozen(allowed)
        self.time_limit = step_limit("time_limit", time_limit)
        n_allowed = np.count_nonzero(allowed, axis=1)
        self._acts: Flags = n_allowed > 0
        self._is_masked = bool((self._acts & (n_allowed < len(actions))).any())
        self._labelling = Labelling(states, actions)
        self._layout = coordinate_layout(states, actions)

    @property
    def n_states(self) -> int:
        return len(self.states)

    @property
    def n_actions(self) -> int:
        return len(self.actions)

    def __repr__(self) -> str:
        limit = "" if self.time_limit is None else f", time limit {self.time_limit:,}"
        return f"<{type(self).__name__}: {self.n_states:,} states, {self.n_actions:,} actions{limit}>"

    @abc.abstractmethod
    def with_clock(self, time_limit: int | None = None) -> Environment:
        """The same problem with states `(step, state)`, in which the time limit is a real ending."""

    def _clock_limit(self, time_limit: int | None) -> int:
        limit = step_limit("time_limit", time_limit) or self.time_limit
        if limit is None:
            raise ValueError("a clock needs a time limit, and there is none: pass with_clock(time_limit)")
        table_size(limit * self.n_states, self.n_actions)
        return limit

    def _clocked_states(self, limit: int) -> Labels:
        return Names((step, state) for step in range(limit) for state in self.states)

    @property
    def _ending_advice(self) -> str:
        if self.time_limit is None:
            return "Use gamma < 1 or, if episodes end in some state, mark it as terminal"
        return "If only the time limit ends episodes, make it part of the state with env.with_clock(), or use gamma < 1"

    def _has_rows(self, length: int) -> bool:
        return False

    def _run(self, threads: int | None, executor: Executor | None, progress: bool | None) -> Run:
        return Run(threads, executor, progress, parallel=self._is_parallel)

    @abc.abstractmethod
    def _world(self, limit: int | None) -> object:
        """What the engine plays, for a question about the return within `limit`."""

    @property
    @abc.abstractmethod
    def _live(self) -> Flags:
        """The states that episodes can come to, under any actions, as far as is known."""

    @property
    @abc.abstractmethod
    def _digest(self) -> int:
        """Equal for equal environments."""

    @abc.abstractmethod
    def _own_start(self) -> _native.Start | None: ...

    def _fixed_start_reason(self) -> str | None:
        """Why episodes cannot be made to start in a chosen state, if they cannot."""
        return None

    def _reached(self, policy: Policy, start: _native.Start | None) -> Ints | None:
        """The states in which `policy` can come to act, if that can be known beforehand."""
        return None

    def _may_never_end(
        self, policy: Policy, start: _native.Start | None, gamma: float, name: str = "the policy"
    ) -> bool:
        """Whether episodes need cutting for their discounted return. With γ = 1, endless ones are an error."""
        return gamma < 1

    def _play(
        self,
        policy: Policy,
        start: _native.Start | None,
        cut_at: int | None,
        max_steps: int | Default | None = DEFAULT,
        *,
        accepts_truncation: bool = True,
    ) -> Play:
        if max_steps is DEFAULT:
            max_steps = max(self._default_max_steps, cut_at or 0)
        self._check_defined(policy, start)
        return Play(
            self._world(cut_at if accepts_truncation else None),
            policy._table,
            start,
            cut_at,
            step_limit("max_steps", max_steps) or MAX_STEPS,
            accepts_truncation,
        )

    def _check_defined(self, policy: Policy, start: _native.Start | None) -> None:
        if (self._acts > policy._defined).any() and (reached := self._reached(policy, start)) is not None:
            for state in reached[~policy._defined[reached]][:1]:
                policy._refuse(state)

    def _start(
        self, start: Any = None, first_action: Any = None, exploring_starts: bool = False, *, by_pair: bool = True
    ) -> _native.Start | None:
        """The distribution that the keywords describe. Only if `by_pair` may it set the first action."""
        if start is None and first_action is None and exploring_starts is False:
            return self._own_start()
        if reason := self._fixed_start_reason():
            raise ValueError(
                f"chosen and exploring starts need to set the state, and {reason}. Or use the environment's own "
                "starts: in control, that is on_policy or off_policy"
            )
        if flag("exploring_starts", exploring_starts):
            if start is not None or first_action is not None:
                raise ValueError("exploring_starts=True chooses the starts itself: leave out start and first_action")
            return self._any_pair if by_pair else self._distribution(self._live / np.count_nonzero(self._live))
        if start is not None:
            chosen = self._start_from(start)
        elif (own := self._own_start()) is not None:
            chosen = own
        else:
            raise ValueError("on a Simulator, first_action needs a start to go with it")
        if first_action is not None:
            if chosen.by_pair:
                raise ValueError(
                    "start is a distribution over pairs, which sets the first action: leave out first_action"
                )
            pairs = chosen.cells * self.n_actions + locate(self.actions, first_action, "first_action")
            chosen = self._checked_start(pairs, chosen.probabilities, by_pair=True)
        if chosen.by_pair and not by_pair:
            raise ValueError(
                "V follows the policy from the first step, so the first action cannot be set: use action_values"
            )
        return chosen

    def _start_from(self, start: Any) -> _native.Start:
        if isinstance(start, Mapping) or len(pandas_labels(start)) == 1:
            by_label, start = dict(start), np.zeros(self.n_states)
            states = [locate(self.states, label, "a state of start") for label in by_label]
            start[states] = floats("start", list(by_label.values()), (len(states),))
        if not isinstance(start, (list, np.ndarray)) and not (hasattr(start, "__array__") and np.ndim(start)):
            return self._checked_start([locate(self.states, start, "start")], np.ones(1), by_pair=False)
        table = floats("start", aligned("start", start, [self.states, self.actions]))
        if table.shape not in (self.allowed.shape, self.allowed.shape[:1]):
            raise ValueError(
                f"as a list or array, start is a distribution, of shape ({self.n_states},) over states or "
                f"{self.allowed.shape} over pairs, not {table.shape}. Or give one state's label, or a dict of "
                "probabilities by label"
            )
        return self._distribution(table)

    def _distribution(self, table: Floats) -> _native.Start:
        cells = np.flatnonzero(table)
        return self._checked_start(cells, table.ravel()[cells], by_pair=table.ndim == 2)

    def _checked_start(self, cells: Any, probabilities: Floats, *, by_pair: bool) -> _native.Start:
        cells = np.asarray(cells, np.uint32)
        with self._labelling:
            start = _native.Start(cells, probabilities, by_pair)
        playable = (self.allowed.ravel() if by_pair else self._acts)[cells]
        if not playable.all():
            cell = int(cells[playable.argmin()])
            place = self._labelling.place(*divmod(cell, self.n_actions)) if by_pair else self._labelling.place(cell)
            raise ValueError(
                f"{place}: episodes cannot start here, as {'it is not allowed' if by_pair else 'it is terminal'}"
            )
        return start

    @cached_property
    def _any_pair(self) -> _native.Start:
        pairs = self.allowed & self._live[:, None]
        return self._distribution(pairs / np.count_nonzero(pairs))

    @cached_property
    def _explorer(self) -> Policy:
        """The uniform policy, which control plays in every call."""
        from mcrs.policy import Policy

        return Policy.uniform(self)

    def _limit(self, time_limit: int | Default | None) -> int | None:
        return self.time_limit if time_limit is DEFAULT else step_limit("time_limit", time_limit)


def as_environment(env: object) -> Environment:
    if not isinstance(env, Environment):
        hint = (
            ". Wrap a Gymnasium environment with mcrs.from_gymnasium"
            if hasattr(env, "step") or isinstance(env, str)
            else ""
        )
        raise TypeError(f"expected an MDP or a Simulator, not {shown(env)}{hint}")
    return env


LabelsLike = Iterable[Hashable] | None
