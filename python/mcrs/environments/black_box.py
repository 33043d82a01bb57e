"""The sampler of a simulator's functions."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from mcrs.core.arguments import MAX_SIZE
from mcrs.core.errors import require
from mcrs.core.labels import Labels
from mcrs.core.matching import is_stateless
from mcrs.core.policy_table import ANY_STATE
from mcrs.core.rules import Guide, HasCode, Rule
from mcrs.core.space import Space
from mcrs.engine.run import Resources, Run
from mcrs.environments import parameters
from mcrs.environments.actions import Plain
from mcrs.environments.functions import (
    Derived,
    Functions,
    Moves,
    blind,
    functions_of,
    observe_clocked,
    ruled,
    with_clock,
)
from mcrs.environments.replay import Replay, check_parameters
from mcrs.environments.sampler import Sampler

USUAL_MAX_STATES, USUAL_MAX_PAIRS = 5_000_000, 40_000_000


def open_space(actions: Labels, observe: Callable[..., object] | None = None) -> Space:
    return Space(range(0), actions, np.zeros((0, len(actions)), bool), observe=observe, is_open=True)


class FunctionSampler(Sampler):
    default_max_steps = 1_000_000
    has_own_sessions = False
    """Whether the functions keep each thread's episode apart, outside `state`."""

    def __init__(
        self,
        functions: Functions | Derived,
        are_indexed: bool,
        space: Space,
        time_limit: int | None,
        max_states: int | None = None,
    ) -> None:
        super().__init__(space, time_limit)
        self.functions = self.limited_functions = functions
        """The second are for episodes that stay within the time limit."""
        self.moves = Moves(space.actions, are_indexed, None if self.allowed.all() else self.allowed)
        usual = min(USUAL_MAX_STATES, USUAL_MAX_PAIRS // len(space.actions))
        self.max_states = min(max_states or usual, MAX_SIZE // len(space.actions))
        self.is_parallel = False
        self.compiled: Any = None
        if functions.observe is not None and functions.reset_to is None:
            given = "label" if space.is_open else "index"
            self.fixed_start_reason = f"observe cannot be run backward: give Simulator a reset_to({given}, rng)"

    def compile(self, *, is_derived: bool = False) -> None:
        world = require("mcrs.environments.compiled.world", "numba")
        make = world.recently_compiled if is_derived else world.Compiled
        self.compiled, self.is_parallel = make(self.functions, self.moves, self.space.is_open), True

    def functions_within(self, limit: int | None) -> Functions | Derived:
        return self.limited_functions if limit is not None and limit <= (self.time_limit or 0) else self.functions

    def world(self, limit: int | None, is_paired: bool) -> object:
        if self.compiled is not None:
            return self.compiled.refreshed()
        return Plain(self.functions_within(limit), self.moves, reseeds=is_paired and self.has_own_sessions)

    @property
    def digest(self) -> int:
        functions = self.first_digest if self.compiled is None else self.compiled.refreshed().digest
        return parameters.digest((self.allowed, self.moves.given, functions))

    @cached_property
    def first_digest(self) -> int:
        """Worked out once, as plain functions may read a great deal, and may fill caches as they play."""
        return parameters.digest(functions_of(self.functions))

    def run(self, resources: Resources) -> Run:
        run = super().run(resources)
        if self.compiled is not None:
            if run.executor is not None:
                run.check_worker = partial(check_parameters, self.functions, self.compiled.refreshed().digest)
        elif run.executor is not None or run.threads > 1:
            replay = Replay(Plain(self.functions, self.moves), self.time_limit)
            run.check_worker = partial(replay.check_elsewhere, replay.checked(interleaved=not self.has_own_sessions))
        return run

    def acted_by(self, policy: object, *, needs_states: bool) -> tuple[Sampler, object]:
        """A rule becomes one of the functions. If nothing needs the states, none is kept."""
        rule = policy.code if isinstance(policy, HasCode) else None
        is_rule, actions = isinstance(rule, Rule), self.space.actions
        is_blind = self.space.is_open and not needs_states
        is_blind &= is_rule or (is_stateless(policy) and self.functions.legal is None)
        if not (is_rule or is_blind):
            return self, policy
        own = [self.functions, self.limited_functions]
        if isinstance(rule, Rule):
            own = [Derived(ruled, it, rule.function) for it in own]
        space = Space(ANY_STATE, actions, np.ones((1, len(actions)), bool)) if is_blind else self.space
        acted = self._derived([Derived(blind, it) for it in own] if is_blind else own, space, self.time_limit, rule)
        if is_rule:
            return acted, Guide(actions, None) if space.is_open else acted.uniform
        return acted, policy

    def with_clock(self, time_limit: int | None) -> FunctionSampler:
        limit, states = self.clock(time_limit)
        n_states = None if self.space.is_open else len(self.space.states)
        functions = Derived(with_clock, self.functions_within(limit), n_states, limit, not self.fixed_start_reason)
        observe = self.space.observe and partial(observe_clocked, self.space.observe, n_states)
        space = Space(states, self.space.actions, np.tile(self.allowed, (limit, 1)), observe=observe)
        space = open_space(space.actions, observe) if n_states is None else space
        return self._derived([functions, functions], space, None, limit)

    def _derived(
        self, functions: list[Any], space: Space, time_limit: int | None, difference: object
    ) -> FunctionSampler:
        derived = FunctionSampler(functions[0], self.moves.are_indexed, space, time_limit, self.max_states)
        derived.space, derived.limited_functions = derived.space if space is not self.space else space, functions[1]
        derived.has_own_sessions, derived.fixed_start_reason = self.has_own_sessions, self.fixed_start_reason
        if self.compiled is None:
            derived.first_digest = parameters.digest((self.first_digest, difference))
        else:
            derived.compile(is_derived=True)
        return derived
