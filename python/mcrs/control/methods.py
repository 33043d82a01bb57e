"""The four methods of control."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from mcrs.arguments import (
    DEFAULT,
    MAX_EPISODES,
    MAX_STEPS,
    Default,
    Flags,
    choice,
    floats,
    number,
    starts_with,
    step_limit,
    whole,
)
from mcrs.control.result import Control, learn, learn_from_log
from mcrs.control.state import Memory, Settings
from mcrs.errors import NonTerminatingError
from mcrs.labels import Space
from mcrs.matching import as_policy, check_support
from mcrs.origin import origin_of
from mcrs.policy import Policy, PolicyLike
from mcrs.results.values import Values
from mcrs.running import Run, draw_seed
from mcrs.sources.environment import Environment, as_environment
from mcrs.sources.episodes import Episodes, check_is_log
from mcrs.sources.mdp import MDP
from mcrs.sources.stream import Stream
from mcrs.table import Table
from mcrs.weighting import check_last_states, logged_behavior, require_probabilities

if TYPE_CHECKING:
    from concurrent.futures import Executor

MAX_RECENCY = 12


def exploring_starts(
    env: Environment,
    *,
    episodes: int,
    gamma: float = 1.0,
    visits: str = "first",
    start: Any = None,
    max_steps: int | Default | None = DEFAULT,
    initial: Any = None,
    batch: int | None = None,
    recency: float = 2.0,
    rng: Any = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Control:
    """Each episode begins at a uniformly drawn reachable pair, and then follows the greedy policy.

    `start` narrows the beginnings: to states, with any allowed first action, or to a distribution over pairs.
    `initial` is a number or a table for Q, or a policy to begin with. `batch=1, recency=0` is the textbook's algorithm.
    """
    return _simulate("exploring_starts", **locals())


def on_policy(
    env: Environment,
    *,
    episodes: int,
    epsilon: float | Callable[[int], float] = 0.1,
    gamma: float = 1.0,
    visits: str = "first",
    start: Any = None,
    max_steps: int | Default | None = DEFAULT,
    initial: Any = None,
    batch: int | None = None,
    recency: float = 2.0,
    rng: Any = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Control:
    """Plays and evaluates the ε-greedy policy. A function `epsilon` gets the number, from 1, of each batch's first
    episode."""
    return _simulate("on_policy", **locals())


def off_policy(
    source: Any,
    *,
    episodes: int | None = None,
    behavior: PolicyLike | None = None,
    epsilon: float | Callable[[int], float] | Default = DEFAULT,
    gamma: float = 1.0,
    visits: str = "every",
    start: Any = None,
    max_steps: int | Default | None = DEFAULT,
    initial: Any = None,
    batch: int | None = None,
    recency: float | Default = DEFAULT,
    rng: Any = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Control:
    """Evaluates the greedy policy by weighted importance sampling, from the tails of episodes that follow it.

    On an environment, `behavior` plays: by default the ε-greedy policy, with `epsilon=0.1` and `recency=2.0`.
    On a log, all the episodes are swept until the policy settles.
    """
    arguments = dict(locals())
    if isinstance(arguments.pop("source"), Environment):
        if behavior is not None and epsilon is not DEFAULT:
            raise ValueError("epsilon makes no sense with behavior=, which takes the place of the ε-greedy policy")
        if episodes is None:
            raise ValueError("on an environment, say how many episodes= to play")
        arguments["epsilon"] = (0.1 if behavior is None else 1.0) if epsilon is DEFAULT else epsilon
        arguments["recency"] = 2.0 if recency is DEFAULT else recency
        return _simulate("off_policy", source, **arguments)

    check_is_log(source)
    for name in ("episodes", "epsilon", "start", "max_steps", "batch", "recency", "executor"):
        if arguments[name] is not None and arguments[name] is not DEFAULT:
            raise ValueError(f"{name} makes no sense on a log, whose episodes are already there")

    def checked(log: Episodes) -> Episodes:
        check_last_states(log)
        return require_probabilities(log) if behavior is None else logged_behavior(log, behavior)[0]

    stream = Stream(source, trace=True)
    stream.require_rereading("control")
    space = stream.unify(checked)
    table = None if behavior is None else as_policy(behavior, space, "behavior")
    if table is not None and not table._origin.is_estimated:
        check_support(Policy.uniform(space), table, space._live)
    seed = draw_seed(0 if rng is None else rng)
    settings = Settings("off_policy", number("gamma", gamma, 0, 1), _visits(visits), None, None, seed, 1.0, table)
    counts = np.asarray(sum(log._pair_counts for log in stream))
    if settings.gamma == 1 and all(log.truncated.all() for log in stream):
        raise NonTerminatingError(
            "every episode of the log was cut, so with gamma=1 its actions have no values. Use gamma < 1 or, if the "
            "time limit is a real ending, make the step part of the state and mark the last rows as terminated"
        )
    memory = _memory(space, counts > 0, initial, seed)
    if not memory.has_policy:
        # Only episodes that follow the policy teach it, and the commonest actions are followed longest.
        memory.greedy[:] = (counts + 0.5 * (np.arange(counts.shape[1]) == memory.greedy[:, None])).argmax(axis=1)
    with Run(threads, None, progress) as run:
        return learn_from_log(stream, space, counts, settings, memory, run, origin_of(initial))


def policy_iteration(
    env: Environment,
    *,
    episodes_per_iteration: int,
    iterations: int,
    gamma: float = 1.0,
    visits: str = "first",
    start: Any = None,
    max_steps: int | Default | None = DEFAULT,
    initial: Any = None,
    rng: Any = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Control:
    """Evaluates a frozen policy afresh from exploring starts, and then makes it greedy.

    An action changes only where the gain stands clear of its standard error. Without `initial`, the
    first policy is the uniform one.
    """
    arguments = dict(locals())
    batch = whole("episodes_per_iteration", arguments.pop("episodes_per_iteration"))
    episodes = batch * whole("iterations", arguments.pop("iterations"), high=MAX_EPISODES // batch)
    return _simulate("policy_iteration", episodes=episodes, batch=batch, recency=0.0, **arguments)


def _simulate(
    method: str,
    env: Environment,
    *,
    episodes: int,
    gamma: float,
    visits: str,
    start: Any,
    max_steps: int | Default | None,
    initial: Any,
    batch: int | None,
    recency: float,
    rng: Any,
    threads: int | None,
    executor: Executor | None,
    progress: bool | None,
    epsilon: float | Callable[[int], float] = 0.0,
    behavior: PolicyLike | None = None,
) -> Control:
    env, gamma = as_environment(env), number("gamma", gamma, 0, 1)
    explores = method in ("exploring_starts", "policy_iteration")
    first = env._start(start, None, explores and start is None)
    if gamma == 1 and isinstance(env, MDP):
        _check_can_end(env)
    if explores and first is not None and not first.by_pair:
        pairs = np.zeros(env.allowed.shape)
        pairs[first.cells] = env._explorer.probabilities[first.cells] * first.probabilities[:, None]
        first = env._distribution(pairs)
    table = None if behavior is None else as_policy(behavior, env, "behavior")
    if table is not None and (reached := env._reached(table, first)) is not None:
        env._check_defined(table, first)
        check_support(env._explorer, table, reached)
    settings = Settings(
        method,
        gamma,
        _visits(visits),
        first,
        _default_max_steps(env, gamma) if max_steps is DEFAULT else step_limit("max_steps", max_steps),
        draw_seed(rng),
        epsilon
        if callable(epsilon)
        else number("epsilon", epsilon, 0, 1, ends="(]" if method == "off_policy" else "[]"),
        table,
        None if batch is None else whole("batch", batch),
        number("recency", recency, 0, MAX_RECENCY),
    )
    with env._run(threads, executor, progress) as run:
        memory = _memory(env, env.allowed, initial, settings.seed)
        return learn(env, settings, memory, whole("episodes", episodes), run, origin_of(initial))


def _check_can_end(env: MDP) -> None:
    if (doomed := env._doomed & (env.start > 0)).any():
        raise NonTerminatingError(
            f"{env._labelling.place(int(doomed.argmax()))}: no policy is sure to end from this state, so with gamma=1 "
            f"its actions have no values. {env._ending_advice}"
        )


def _visits(visits: str) -> str:
    return choice("visits", visits, ("first", "every"))


def _default_max_steps(env: Environment, gamma: float) -> int:
    """The time limit; or else the steps that take the discount to 1%."""
    if env.time_limit is not None:
        return env.time_limit
    if gamma == 1:
        return max(1000, min(2 * env.n_states, MAX_STEPS))
    return min(math.ceil(math.log(0.01) / math.log(gamma)), env._default_max_steps) if gamma > 0 else 1


def _memory(space: Environment | Episodes, allowed: Flags, initial: Any, seed: int) -> Memory:
    """`initial` is Q if it is a number or an (S, A) table, and otherwise a policy."""
    if initial is None or isinstance(initial, numbers.Real):
        return Memory.blank(allowed, 0.0 if initial is None else number("initial", initial), None, seed)
    is_array = isinstance(initial, (list, tuple, np.ndarray)) and not starts_with(initial, str)
    is_frame = hasattr(initial, "columns") and not np.allclose(floats("initial", initial).sum(axis=1), 1)
    if isinstance(initial, Values) or is_frame or (is_array and floats("initial", initial).ndim == 2):
        return Memory.blank(allowed, _initial_q(space, allowed, initial), None, seed)
    return Memory.blank(allowed, 0.0, as_policy(initial, space, "initial"), seed)


def _initial_q(space: Space, allowed: Flags, initial: Any) -> Any:
    q = Table.read("initial", initial, 2).under("initial", space)
    if np.isinf(q[allowed]).any():
        raise ValueError("initial must be finite for every allowed action; NaN counts as 0")
    return np.nan_to_num(q)
