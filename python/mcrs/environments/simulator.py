"""Black boxes that can only be played."""

import copy
import numbers
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mcrs.core.arguments import flag, shown, table_size, whole
from mcrs.core.docstrings import documented
from mcrs.core.errors import require
from mcrs.core.labels import Labels, Names, as_labels
from mcrs.core.space import Space
from mcrs.core.table import allowed_mask
from mcrs.core.types import LabelsLike
from mcrs.engine.run import Resources, Run
from mcrs.environments import parameters
from mcrs.environments.arrays import terminal_mask
from mcrs.environments.environment import Environment
from mcrs.environments.functions import Derived, Functions, functions_of, given_labels, observe_clocked, with_clock
from mcrs.environments.replay import Replay, check_parameters
from mcrs.environments.sampler import Sampler


class FunctionSampler(Sampler):
    """The sampler of a black box."""

    default_max_steps = 1_000_000
    has_own_sessions = False
    """Whether the functions keep each thread's episode apart, outside `state`."""

    def __init__(self, functions: Functions | Derived, space: Space, time_limit: int | None, compile: bool) -> None:
        super().__init__(space, time_limit)
        self.functions, self.is_parallel = functions, compile
        # That module cannot load without Numba.
        self._compiled = require("mcrs.environments.compiled", "numba").Compiled(functions) if compile else None
        if functions.observe is not None and functions.reset_to is None:
            self.fixed_start_reason = "observe cannot be run backward: give Simulator a reset_to(index, rng)"

    def functions_within(self, limit: int | None) -> Functions | Derived:
        return self.functions

    def world(self, limit: int | None) -> object:
        return self.functions_within(limit) if self._compiled is None else self._compiled.refreshed()

    @property
    def digest(self) -> int:
        functions = self.first_digest if self._compiled is None else self._compiled.refreshed().digest
        return parameters.digest((self.allowed, functions))

    @cached_property
    def first_digest(self) -> int:
        """Worked out once, as plain functions may read a great deal, and may fill caches as they play."""
        return parameters.digest(functions_of(self.functions))

    def run(self, resources: Resources) -> Run:
        run = super().run(resources)
        if self._compiled is not None:
            if run.executor is not None:
                run.check_worker = partial(check_parameters, self.functions, self._compiled.refreshed().digest)
        elif run.executor is not None or run.threads > 1:
            replay = Replay(self.functions, self.allowed, self.time_limit)
            run.check_worker = partial(replay.check_elsewhere, replay.checked(interleaved=not self.has_own_sessions))
        return run

    def with_clock(self, time_limit: int | None) -> FunctionSampler:
        limit, states = self.clock(time_limit)
        n_states = len(self.space.states)
        functions = Derived(with_clock, self.functions_within(limit), n_states, limit, not self.fixed_start_reason)
        observe = self.space.observe and partial(observe_clocked, self.space.observe, n_states)
        space = Space(states, self.space.actions, np.tile(self.allowed, (limit, 1)), observe=observe)
        clocked = FunctionSampler(functions, space, None, self.is_parallel)
        clocked.has_own_sessions, clocked.fixed_start_reason = self.has_own_sessions, self.fixed_start_reason
        if self._compiled is None:
            clocked.first_digest = parameters.digest((self.first_digest, limit))
        return clocked


@documented("model")
class Simulator(Environment):
    """An environment from two functions: a black box that can only be played.

    Draw all randomness from `rng`, which has `random()`, `integers(n)` and `normal()`, and keep all state in
    `state`. Results then depend on the seed alone, and the functions are safe on any thread or worker.

    Parameters
    ----------
    reset : callable
        `reset(rng)` gives a first state.
    step : callable
        `step(state, action, rng)` gives `(next_state, reward, terminated[, truncated])`.
    n_states : int
        The number of states in the table.
    n_actions : int, optional
        The number of actions. With it, `step` is given an index; without it, one of the labels in `actions`.
    observe : callable, optional
        `observe(state)` gives the state's index in the table. Without it, the state is its own index. The state
        that an episode terminates in is never observed.
    reset_to : callable, optional
        `reset_to(index, rng)` gives a state that has that index. Chosen and exploring starts need it where there
        is an `observe`.
    compile : bool
        Run the functions through Numba, on all cores. They are compiled again whenever a value that they read has
        changed. Plain functions run on one thread unless a call asks for more. Nothing can stop an endless loop
        inside a compiled function, so try them plain first.
    terminal : labels or array_like of bool
        The states that cannot be played from, or a mask of them. Exploring starts begin in all the others.

    Attributes
    ----------
    states : sequence
        The states' labels.
    actions : sequence
        The actions' labels.
    allowed : ndarray of bool
        The (S, A) mask of the actions available.
    time_limit : int or None
        The steps after which an episode is cut.
    sampler, space : object
        For mcrs's own use, and may change in any release.
    """

    sampler: FunctionSampler

    def __init__(
        self,
        reset: Callable[[Any], object],
        step: Callable[[Any, Any, Any], tuple[object, ...]],
        *,
        n_states: int,
        n_actions: int | None = None,
        observe: Callable[[Any], int] | None = None,
        reset_to: Callable[[int, Any], object] | None = None,
        compile: bool = False,
        terminal: object = (),
        time_limit: int | None = None,
        allowed: ArrayLike | None = None,
        states: LabelsLike = None,
        actions: LabelsLike = None,
    ) -> None:
        functions = Functions(reset, step, observe, reset_to)
        for name, function in functions._asdict().items():
            if not callable(function) and (function is not None or name in ("reset", "step")):
                raise TypeError(f"{name} must be a function, not {shown(function)}")
        if n_actions is None and actions is None:
            raise TypeError("give n_actions, for actions that are indices, or actions=, their labels")
        n_states = whole("n_states", n_states)
        moves = as_labels("actions", actions, None if n_actions is None else whole("n_actions", n_actions))
        table_size(n_states, len(moves))
        labels = as_labels("states", states, n_states)
        if n_actions is not None and _are_other_numbers(moves):
            raise ValueError(
                "with n_actions, step is given an action's index, but these actions are labelled by other numbers. "
                "Leave out n_actions, and step is given the labels; or label the actions with text"
            )
        if observe is None and _are_other_numbers(labels):
            raise ValueError(
                "without observe=, a state is its own index, but these states are labelled by other numbers. Pass "
                "observe=, which gives a state's index; or label the states with text"
            )
        mask = np.ones((n_states, len(moves)), bool) if allowed is None else allowed_mask(allowed, labels, moves).copy()
        mask[terminal_mask(terminal, labels)] = False
        if not mask.any():
            raise ValueError("allowed permits no action in any state")
        is_labelled = n_actions is None and isinstance(moves, Names)
        own = Derived(given_labels, functions, tuple(moves)) if is_labelled else functions
        super().__init__(FunctionSampler(own, Space(labels, moves, mask), time_limit, flag("compile", compile)))

    def with_clock(self, time_limit: int | None = None) -> Simulator:
        """The simulator whose states are `(step, state)`, and whose time limit is a real ending.

        Steps count from 0. Its policies can act on the time that is left.

        Parameters
        ----------
        time_limit : int, optional
            The steps after which episodes end, by default the environment's own limit.

        Returns
        -------
        Simulator
        """
        return simulator_of(self.sampler.with_clock(time_limit), copy.copy(self))


def simulator_of(sampler: FunctionSampler, shell: Simulator | None = None) -> Simulator:
    simulator = shell or object.__new__(Simulator)
    Environment.__init__(simulator, sampler)
    return simulator


def _are_other_numbers(labels: Labels) -> bool:
    numbered = enumerate(labels) if isinstance(labels, Names) else ()
    return any(isinstance(label, numbers.Real) and label != place for place, label in numbered)
