"""An environment as every layer handles it: what it takes to play episodes in it, and what is known beforehand."""

import abc
import enum
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mcrs import _native
from mcrs._native import Start
from mcrs.core.arguments import MAX_STEPS, first_true, flag, floats, frozen, step_limit, table_size
from mcrs.core.labels import Labels, Names, locate, pandas_labels
from mcrs.core.layout import coordinate_layout
from mcrs.core.policy_table import PolicyTable
from mcrs.core.space import Space
from mcrs.core.table import aligned
from mcrs.core.types import DEFAULT, Flags, Floats, Ints, StartLike, StepLimit
from mcrs.engine.records import PlaySpec
from mcrs.engine.run import Resources, Run


class Use(enum.Enum):
    """What episodes are played for. Each use has luck of its own: one seed must not judge a policy on the very luck
    that it learned from."""

    JUDGING = 0
    LEARNING = 1
    PAIRING = 2
    SCOUTING = 3


class Sampler(abc.ABC):
    default_max_steps: int
    is_parallel = True
    is_one_signed = False
    """Whether it is known that no reward is positive, or that none is negative."""
    own_start: Start | None = None
    fixed_start_reason: str | None = None
    """Why episodes cannot be made to start in a chosen state, if they cannot."""

    def __init__(self, space: Space, time_limit: int | None) -> None:
        self.allowed: Flags = frozen(np.asarray(space.allowed))
        self.space = space._replace(layout=coordinate_layout(space.states, space.actions))
        self.time_limit = step_limit("time_limit", time_limit)

    @abc.abstractmethod
    def world(self, limit: int | None, is_paired: bool) -> object:
        """What the engine plays, for a question about the return within `limit`."""

    @property
    @abc.abstractmethod
    def digest(self) -> int:
        """Equal for equal environments."""

    def run(self, resources: Resources) -> Run:
        return Run(resources, parallel=self.is_parallel)

    def acted_by(self, policy: object, *, needs_states: bool) -> tuple[Sampler, object]:
        """The sampler and policy to play in place of these, for a question about the policy's own episodes."""
        return self, policy

    def reached(self, policy: PolicyTable, start: Start | None) -> Ints | None:
        """The states in which `policy` can come to act, if that can be known beforehand."""
        return None

    def may_never_end(self, policy: PolicyTable, start: Start | None, gamma: float, name: str = "the policy") -> bool:
        """Whether episodes need cutting for their discounted return. With γ = 1, endless ones are an error."""
        return gamma < 1

    def require_defined(self, policy: PolicyTable, start: Start | None) -> None:
        has_gaps = not policy.is_defined_everywhere and (self.space.acts > policy.defined).any()
        if has_gaps and (reached := self.reached(policy, start)) is not None:
            policy.require_defined(reached)

    def play(
        self,
        policy: PolicyTable | _native.Census,
        start: Start | None,
        cut_at: int | None,
        max_steps: StepLimit = DEFAULT,
        *,
        accepts_truncation: bool = True,
        use: Use = Use.JUDGING,
    ) -> PlaySpec:
        most = max(self.default_max_steps, cut_at or 0) if max_steps is DEFAULT else step_limit("max_steps", max_steps)
        if isinstance(policy, PolicyTable):
            self.require_defined(policy, start)
        native = policy.native if isinstance(policy, PolicyTable) else policy
        is_paired = use is Use.PAIRING
        world = self.world(cut_at if accepts_truncation else None, is_paired)
        return PlaySpec(world, native, start, cut_at, most or MAX_STEPS, accepts_truncation, use.value, is_paired)

    def limit(self, time_limit: StepLimit) -> int | None:
        return self.time_limit if time_limit is DEFAULT else step_limit("time_limit", time_limit)

    def start(
        self, start: StartLike, first_action: object = None, exploring_starts: bool = False, *, by_pair: bool = True
    ) -> Start | None:
        """The distribution that the keywords describe. Only if `by_pair` may it set the first action."""
        if start is None and first_action is None and exploring_starts is False:
            return self.own_start
        space = self.space
        if self.explores(start, first_action, exploring_starts):
            return self._any_pair if by_pair else start_by(space.live / np.count_nonzero(space.live), space)
        if (chosen := self.own_start if start is None else read_start(start, space)) is None:
            raise ValueError("on a Simulator, first_action needs a start to go with it")
        if first_action is not None and chosen.by_pair:
            raise ValueError("start is a distribution over pairs, which sets the first action: leave out first_action")
        if first_action is not None:
            pairs = chosen.cells * len(space.actions) + locate(space.actions, first_action, "first_action")
            chosen = start_at(pairs, chosen.probabilities, space, by_pair=True)
        if chosen.by_pair and not by_pair:
            raise ValueError(
                "V follows the policy from the first step, so the first action cannot be set: use action_values"
            )
        return chosen

    def explores(self, start: StartLike, first_action: object, exploring_starts: bool) -> bool:
        """Checks that the keywords go together, and that this environment can obey them."""
        is_chosen = start is not None or first_action is not None
        if self.fixed_start_reason and (is_chosen or exploring_starts is not False):
            raise ValueError(
                f"chosen and exploring starts need to set the state, and {self.fixed_start_reason}. Or use the "
                "environment's own starts: in control, that is on_policy or off_policy"
            )
        if flag("exploring_starts", exploring_starts) and is_chosen:
            raise ValueError("exploring_starts=True chooses the starts itself: leave out start and first_action")
        return bool(exploring_starts)

    @cached_property
    def _any_pair(self) -> Start:
        pairs = self.allowed & self.space.live[:, None]
        return start_by(pairs / np.count_nonzero(pairs), self.space)

    @cached_property
    def uniform(self) -> PolicyTable:
        """The policy that control plays in every call."""
        return PolicyTable.uniform(self.space)

    def clock(self, time_limit: int | None) -> tuple[int, Labels]:
        """The limit of a clock, and the states with it."""
        if (limit := step_limit("time_limit", time_limit) or self.time_limit) is None:
            raise ValueError("a clock needs a time limit, and there is none: pass with_clock(time_limit)")
        table_size(limit * len(self.space.states), len(self.space.actions))
        return limit, Names((step, state) for step in range(limit) for state in self.space.states)

    @property
    def ending_advice(self) -> str:
        if self.time_limit is None:
            return "Use gamma < 1 or, if episodes end in some state, mark it as terminal"
        return "If only the time limit ends episodes, make it part of the state with env.with_clock(), or use gamma < 1"


def read_start(start: Any, space: Space) -> _native.Start:
    """From one state's label, a dict by state, or an array by state or by pair."""
    if isinstance(start, Mapping) or len(pandas_labels(start)) == 1:
        by_label, start = dict(start), np.zeros(len(space.states))
        states = [locate(space.states, label, "a state of start") for label in by_label]
        start[states] = floats("start", list(by_label.values()), (len(states),))
    if not isinstance(start, (list, np.ndarray)) and not (hasattr(start, "__array__") and np.ndim(start)):
        return start_at([locate(space.states, start, "start")], np.ones(1), space, by_pair=False)
    table = floats("start", aligned("start", start, [space.states, space.actions]))
    if table.shape not in (space.shape, space.shape[:1]):
        raise ValueError(
            f"as a list or array, start is a distribution, of shape {space.shape[:1]} over states or {space.shape} "
            f"over pairs, not {table.shape}. Or give one state's label, or a dict of probabilities by label"
        )
    return start_by(table, space)


def start_by(table: Floats, space: Space) -> _native.Start:
    cells = np.flatnonzero(table)
    return start_at(cells, table.ravel()[cells], space, by_pair=table.ndim == 2)


def start_at(cells: ArrayLike, probabilities: Floats, space: Space, *, by_pair: bool) -> _native.Start:
    cells = np.asarray(cells, np.uint32)
    with space.labelling:
        start = _native.Start(cells, probabilities, by_pair)
    if (wrong := first_true(~(np.asarray(space.allowed).ravel() if by_pair else space.acts)[cells])) is not None:
        place = space.place(*divmod(int(cells[wrong]), len(space.actions))) if by_pair else space.place(cells[wrong])
        raise ValueError(f"{place}: episodes cannot start here, as it is {'not allowed' if by_pair else 'terminal'}")
    return start
