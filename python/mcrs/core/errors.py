"""The errors that callers act on, and the translation of the engine's."""

import importlib
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from types import ModuleType
from typing import Any

from mcrs import _native


class NonTerminatingError(ValueError):
    """A policy may never end its episodes, so that its undiscounted return has no value.

    It is a `ValueError`. An `MDP` finds that out beforehand, and names a state; a simulator finds out when an
    episode passes `max_steps`. Use `gamma` < 1, ask `policy_value` with a `time_limit`, or make the limit a real
    ending with `env.with_clock()`.
    """


class SupportError(ValueError):
    """The target policy takes an action that the behaviour policy never does.

    It is a `ValueError`, and names the state and the action. Soften the behaviour policy, or use `Policy.restrict`.
    On a log, `policy_value`, `compare` and `return_distribution` put this in `reasons` instead.
    """


class TruncatedError(ValueError):
    """A simulator cut an episode of its own accord, where whole ones were expected."""


_KINDS = {"NonTerminating": NonTerminatingError, "Truncated": TruncatedError}


class Interrupted(KeyboardInterrupt):
    """The `KeyboardInterrupt` that ends a run on Ctrl-C, with the work so far in `partial`.

    At a prompt, that is `sys.last_value.partial`.
    """

    def __init__(self, finish: Callable[[], object] = lambda: None) -> None:
        super().__init__()
        self._finish = finish

    def __str__(self) -> str:
        return "the work done so far is in this KeyboardInterrupt's `partial`"

    @cached_property
    def partial(self) -> Any:
        """The result of the work that was finished, or `None`; made on first use, so that stopping is quick."""
        return self._finish()


class Labelling(AbstractContextManager["Labelling"]):
    """A context in which the engine's errors, which carry indices, come out with labels."""

    def __init__(self, states: Sequence[Hashable], actions: Sequence[Hashable]) -> None:
        self._states, self._actions = states, actions

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, _native.Fault):
            message = str(error)
            if error.state is not None and error.state < len(self._states):
                message = f"{self.place(error.state, error.action)}: {message}"
            raise _KINDS.get(error.kind, ValueError)(message) from None

    def place(self, state: int, action: int | None = None) -> str:
        return f"state {self._states[state]!r}" + ("" if action is None else f", action {self._actions[action]!r}")


def require(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing(extra) from error


def missing(extra: str) -> ImportError:
    return ModuleNotFoundError(f"this needs {extra}: pip install {extra} (it is the '{extra}' extra of mcrs-rl)")
