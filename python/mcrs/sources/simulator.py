"""Black boxes that can only be played."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mcrs.arguments import Flags, flag, shown, table_size, whole
from mcrs.labels import Labels, Names, as_labels
from mcrs.running import Run
from mcrs.sources import parameters
from mcrs.sources.arrays import terminal_mask
from mcrs.sources.environment import Environment, LabelsLike
from mcrs.sources.functions import Derived, Functions, functions_of, given_labels, observe_clocked, with_clock
from mcrs.sources.replay import Replay, check_parameters
from mcrs.table import allowed_mask

if TYPE_CHECKING:
    from concurrent.futures import Executor


class Simulator(Environment):
    """An environment from two functions.

    - `reset(rng)` gives a first state.
    - `step(state, action, rng)` gives `(next_state, reward, terminated[, truncated])`. With `n_actions`, `action` is
      an index; without it, one of the labels in `actions`.
    - `observe(state)` gives the state's index in the table. Without it, the state is its own index.
      The state that an episode terminates in is never observed.
    - `reset_to(index, rng)` gives a state that has that index. Chosen and exploring starts need it
      where there is an `observe`.

    Exploring starts begin in every state but those listed as `terminal`.

    `rng` has `random()`, `integers(n)` and `normal()`. With `compile=True` the functions run through
    Numba, on all cores, and are compiled again whenever a value that they read has changed. Plain functions run on
    one thread unless a call asks for more.
    """

    _default_max_steps = 1_000_000
    _has_own_sessions = False
    """Whether the functions keep each thread's episode apart, outside `state`."""

    def __init__(
        self,
        reset: Callable[[Any], Any],
        step: Callable[[Any, Any, Any], tuple[Any, ...]],
        *,
        n_states: int,
        n_actions: int | None = None,
        observe: Callable[[Any], int] | None = None,
        reset_to: Callable[[int, Any], Any] | None = None,
        compile: bool = False,
        terminal: Any = (),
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
        self._set_up(own, labels, moves, mask, time_limit, flag("compile", compile))

    def _set_up(
        self,
        functions: Functions | Derived,
        states: Labels,
        actions: Labels,
        allowed: Flags,
        time_limit: int | None,
        compile: bool,
    ) -> None:
        Environment.__init__(self, states, actions, allowed, time_limit)
        self._functions, self._is_parallel = functions, compile
        self._compiled: Any = None
        if compile:
            from mcrs.sources.compiled import Compiled

            self._compiled = Compiled(functions)

    def with_clock(self, time_limit: int | None = None) -> Simulator:
        """The simulator whose states are `(step, state)`, with steps from 0, and whose time limit is a real ending."""
        limit, clocked = self._clock_limit(time_limit), copy.copy(self)
        vars(clocked).pop("_explorer", None), vars(clocked).pop("_any_pair", None)
        functions = Derived(
            with_clock, self._functions_within(limit), self.n_states, limit, self._fixed_start_reason() is None
        )
        states, allowed = self._clocked_states(limit), np.tile(self.allowed, (limit, 1))
        clocked._set_up(functions, states, self.actions, allowed, None, self._is_parallel)
        if self._compiled is None:
            clocked._first_digest = parameters.digest((self._first_digest, limit))
        clocked._observe = self._observe and partial(observe_clocked, self._observe, self.n_states)
        return clocked

    def _functions_within(self, limit: int | None) -> Functions | Derived:
        return self._functions

    def _world(self, limit: int | None) -> object:
        return self._functions_within(limit) if self._compiled is None else self._compiled.refreshed()

    @property
    def _live(self) -> Flags:
        return self._acts

    @property
    def _digest(self) -> int:
        functions = self._first_digest if self._compiled is None else self._compiled.refreshed().digest
        return parameters.digest((self.allowed, functions))

    @cached_property
    def _first_digest(self) -> int:
        """Worked out once, as plain functions may read a great deal, and may fill caches as they play."""
        return parameters.digest(functions_of(self._functions))

    def _own_start(self) -> None:
        return None

    def _fixed_start_reason(self) -> str | None:
        if self._functions.observe is not None and self._functions.reset_to is None:
            return "observe cannot be run backward: give Simulator a reset_to(index, rng)"
        return None

    def _run(self, threads: int | None, executor: Executor | None, progress: bool | None) -> Run:
        run = super()._run(threads, executor, progress)
        if self._compiled is not None:
            if executor is not None:
                run.check_worker = partial(check_parameters, self._functions, self._compiled.refreshed().digest)
        elif executor is not None or run.threads > 1:
            replay = Replay(self._functions, self.allowed, self.time_limit)
            run.check_worker = partial(replay.check_elsewhere, replay.checked(interleaved=not self._has_own_sessions))
        return run


def _are_other_numbers(labels: Labels) -> bool:
    return isinstance(labels, Names) and any(
        isinstance(label, numbers.Real) and label != place for place, label in enumerate(labels)
    )
