"""Black boxes that can only be played."""

import copy
import numbers
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mcrs.core.arguments import MAX_SIZE, flag, shown, table_size, whole
from mcrs.core.docstrings import documented
from mcrs.core.labels import Labels, Names, as_labels
from mcrs.core.space import Space
from mcrs.core.table import allowed_mask
from mcrs.core.types import Flags, LabelsLike
from mcrs.environments.actions import Plain
from mcrs.environments.arrays import terminal_mask
from mcrs.environments.black_box import FunctionSampler, open_space
from mcrs.environments.enumeration import model_of
from mcrs.environments.environment import Environment
from mcrs.environments.functions import Functions, Moves
from mcrs.environments.mdp import MDP


@documented("model")
class Simulator(Environment):
    """An environment from two functions: a black box that can only be played.

    Draw all randomness from `rng`, and keep all state in `state`. Results then depend on the seed alone, and the
    functions are safe on any thread or worker. `rng` has NumPy's `random`, `integers`, `uniform`, `normal`,
    `exponential`, `poisson`, `binomial`, `choice`, `shuffle` and `permutation`, with their arguments.

    States are any hashable labels, which are found as they come: a result lists those that its episodes met, in
    order. With `n_states` they are indices, and all are known beforehand.

    Parameters
    ----------
    reset : callable
        `reset(rng)` gives a first state.
    step : callable
        `step(state, action, rng)` gives `(next_state, reward, terminated[, truncated])`.
    n_states : int, optional
        The number of states, if they are indices. `states`, `allowed` and `terminal` need it.
    n_actions : int, optional
        The number of actions. With it, `step` is given an index; without it, one of the labels in `actions`.
    legal : callable, optional
        `legal(state)` gives the actions that may be taken, by default all.
    observe : callable, optional
        `observe(state)` gives the state's label, or with `n_states` its index. Without it, the state is its own. The
        state that an episode terminates in is never observed.
    reset_to : callable, optional
        `reset_to(label, rng)` gives a state that has that label or index. Chosen and exploring starts need it where
        there is an `observe`.
    compile : bool
        Run the functions through Numba, on all cores. Labels must then be integers, or tuples or named tuples of
        them. The functions are compiled again whenever a value that they read has changed. Plain ones run on one
        thread unless a call asks for more. Nothing can stop an endless loop inside a compiled function, so try them
        plain first.
    terminal : labels or array_like of bool
        The states that cannot be played from, or a mask of them. Exploring starts begin in all the others.
    max_states : int, optional
        The most states that a run may find. By default 5,000,000, or fewer if that would be 40,000,000 pairs.

    Attributes
    ----------
    states : sequence or None
        The states' labels, or `None` if they are found as they come.
    actions : sequence
        The actions' labels.
    allowed : ndarray of bool or None
        The (S, A) mask of the actions available, likewise.
    time_limit : int or None
        The steps after which an episode is cut.
    sampler, space : object
        For mcrs's own use, and may change in any release.

    Examples
    --------
    >>> from mcrs import Policy, Simulator, state_values
    >>> def step(left, taken, rng):
    ...     return left - taken, 1, taken == left
    >>> pile = Simulator(lambda rng: 3, step, actions=[1, 2], legal=lambda left: range(1, min(left, 2) + 1))
    >>> values = state_values(pile, Policy.always(1), episodes=10)
    >>> values.states, values.value
    ((1, 2, 3), array([1., 2., 3.]))
    """

    sampler: FunctionSampler

    def __init__(
        self,
        reset: Callable[[Any], object],
        step: Callable[[Any, Any, Any], tuple[object, ...]],
        *,
        n_states: int | None = None,
        n_actions: int | None = None,
        legal: Callable[[Any], Iterable[Any]] | None = None,
        observe: Callable[[Any], Hashable] | None = None,
        reset_to: Callable[[Any, Any], object] | None = None,
        compile: bool = False,
        terminal: object = (),
        time_limit: int | None = None,
        allowed: ArrayLike | None = None,
        states: LabelsLike = None,
        actions: LabelsLike = None,
        max_states: int | None = None,
    ) -> None:
        functions = Functions(reset, step, observe, reset_to, legal)
        for name, function in functions._asdict().items():
            if not callable(function) and (function is not None or name in ("reset", "step")):
                raise TypeError(f"{name} must be a function, not {shown(function)}")
        moves = _moves(actions, n_actions)
        if n_states is None:
            if states is not None or allowed is not None or not (isinstance(terminal, tuple) and terminal == ()):
                raise TypeError(
                    "states, allowed and terminal go by index, so they need n_states. Without it, a state is its own "
                    "label, legal= gives its actions, and step says when an episode ends"
                )
            space = open_space(moves.labels)
        elif max_states is not None:
            raise TypeError("max_states makes no sense with n_states, which says how many there are")
        else:
            n_states = whole("n_states", n_states)
            table_size(n_states, len(moves.labels))
            labels = as_labels("states", states, n_states)
            space = Space(labels, moves.labels, _mask(functions, labels, moves, allowed, terminal))
            functions = functions._replace(legal=None)
        most = None if max_states is None else whole("max_states", max_states, high=MAX_SIZE)
        sampler = FunctionSampler(functions, moves.are_indexed, space, time_limit, most)
        if flag("compile", compile):
            sampler.compile()
        super().__init__(sampler)

    def to_mdp(self, *, max_outcomes: int = 1_000_000) -> MDP:
        """The exact model, by following every random choice from every state that can be reached.

        It gives exact answers, and the engine's full speed. `random()` and `uniform()` may be scaled, shifted,
        compared and rounded down. The tails of a count are cut where they are under 1e-14 of its likeliest value.
        With `observe`, the states that share a label must all behave alike.

        Parameters
        ----------
        max_outcomes : int
            The most ways that the choices may go, over all the states and actions.

        Returns
        -------
        MDP
            With this simulator's labels, legal actions and time limit.

        Raises
        ------
        ValueError
            If a continuous draw is used in another way, which names its line; or the model passes `max_outcomes`.

        Examples
        --------
        >>> from mcrs import Simulator, exact
        >>> def step(rolls, action, rng):
        ...     return rolls, 1, rng.integers(1, 7) == 6
        >>> round(exact.policy_value(Simulator(lambda rng: "rolling", step, n_actions=1).to_mdp(), [0]), 9)
        6.0
        """
        return model_of(self.sampler, whole("max_outcomes", max_outcomes, high=MAX_SIZE))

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


def _moves(actions: LabelsLike, n_actions: int | None) -> Moves:
    if n_actions is None and actions is None:
        raise TypeError("give n_actions, for actions that are indices, or actions=, their labels")
    labels = as_labels("actions", actions, None if n_actions is None else whole("n_actions", n_actions))
    table_size(1, len(labels))
    if not labels:
        raise ValueError("actions is empty")
    if n_actions is not None and _are_other_numbers(labels):
        raise ValueError(
            "with n_actions, step is given an action's index, but these actions are labelled by other numbers. "
            "Leave out n_actions, and step is given the labels; or label the actions with text"
        )
    return Moves(labels, n_actions is not None)


def _mask(functions: Functions, states: Labels, moves: Moves, allowed: ArrayLike | None, terminal: object) -> Flags:
    if functions.observe is None and _are_other_numbers(states):
        raise ValueError(
            "without observe=, a state is its own index, but these states are labelled by other numbers. Pass "
            "observe=, which gives a state's index; or label the states with text"
        )
    shape = len(states), len(moves.labels)
    mask = np.ones(shape, bool) if allowed is None else allowed_mask(allowed, states, moves.labels).copy()
    mask[terminal_mask(terminal, states)] = False
    if functions.legal is not None:
        if functions.observe is not None and functions.reset_to is None:
            raise TypeError(
                "with n_states and observe, legal needs a reset_to to find each state: or leave out n_states"
            )
        plain = Plain(functions, moves)
        for index in np.flatnonzero(mask.any(axis=1)).tolist():
            mask[index] &= plain.mask_at(index)
    if not mask.any():
        raise ValueError("allowed permits no action in any state")
    return mask
