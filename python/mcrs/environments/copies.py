"""Copies of a Gymnasium environment that play as the original does, and draw nothing on screen."""

import contextlib
import copy
import inspect
import itertools
import random
import sys
import types
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from mcrs.environments import parameters

if TYPE_CHECKING:
    import gymnasium

    type Env = gymnasium.Env[Any, Any]
else:
    Env = object
REPLAY_STEPS, REPLAY_EPISODE = 300, 50
PLAIN = (type(None), bool, int, float, str, tuple, list, dict, np.ndarray, np.generic)
USE_A_FACTORY = "Pass a function that makes the environment, as in from_gymnasium(lambda: make_env())"


def layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, and then the environment itself."""
    while env is not env.unwrapped:
        yield env
        env = env.env
    yield env


def without_rendering(env: Env) -> Any:
    """Takes out the wrappers that render, in place."""
    from gymnasium import wrappers

    kinds = wrappers.RecordVideo, wrappers.HumanRendering, wrappers.RenderCollection
    kept = [layer for layer in layers(env) if not isinstance(layer, kinds)]
    for outer, inner in itertools.pairwise(kept):
        outer.env = inner
    if kept[-1].render_mode is not None:
        kept[-1].render_mode = None
    return kept[0]


@contextlib.contextmanager
def temporarily_unrendered(env: Env) -> Iterator[Env]:
    """The user's own environment, without rendering. Its attributes are put back afterwards."""
    before = [(layer, dict(vars(layer))) for layer in layers(env)]
    try:
        yield without_rendering(env)
    finally:
        for layer, attributes in before:
            vars(layer).clear()
            vars(layer).update(attributes)


class Copier:
    """Makes copies of an environment as it is now."""

    def __init__(self, env: Env) -> None:
        with temporarily_unrendered(env) as original:
            try:
                self._template, self._settings = copy.deepcopy((original, _settings(original.unwrapped)))
            except Exception as error:
                raise ValueError(f"mcrs cannot copy this environment ({error}). {USE_A_FACTORY}") from error
            if _copy_reads(original):
                raise ValueError(
                    "mcrs plays copies of this environment, but a function in it, such as a wrapper's, refers to the "
                    f"original, which would stand still while a copy plays. {USE_A_FACTORY}"
                )
            copied, played = replay(self()), _replay_original(original)
            if played not in (None, copied) and played == _replay_original(original):
                problem = "a copy of this environment does not play as the original does, and mcrs plays copies"
                raise ValueError(f"{problem}. {USE_A_FACTORY}")

    def __call__(self) -> Env:
        return _copied(self._template, self._settings, {})


def _copied(original: Env, settings: dict[str, object], copies: dict[int, object]) -> Env:
    """`copies` gets the copy of each part, by the part's id."""
    env, settings = copy.deepcopy((original, settings), copies)
    vars(env.unwrapped).update(settings)
    return env


def _settings(env: Env) -> dict[str, object]:
    """What a copy would lack. EzPickle makes the environment afresh, and so forgets what has been set since."""
    from gymnasium.utils import EzPickle

    own = dict(vars(env)) if isinstance(env, EzPickle) else {}
    try:
        copy.deepcopy(own)
    except Exception:  # it holds something like a physics engine, which has to be made afresh
        return {name: it for name, it in own.items() if name[0] != "_" and _is_data(it)}
    return own


def _copy_reads(original: Env) -> bool:
    """Whether a copy refers to a layer of the original, or to a part of one that changes in play. Functions are
    not copied, so they can."""
    copies: dict[int, object] = {}
    env = _copied(original, _settings(original.unwrapped), copies)
    held = [it for layer in layers(env) for it in (type(layer), *vars(layer).values())]
    harmless = [it for it in held if inspect.isfunction(it) and _reads_only_constants(it, original)]
    shared = {id(it) for it in parameters.reached(held, harmless)} & copies.keys()
    if not shared.isdisjoint(map(id, layers(original))):
        return True
    if not (parts := [copies[it] for it in shared]):
        return False
    before = parameters.digest(parts)
    replay(env)
    return parameters.digest(parts) != before


def _reads_only_constants(function: types.FunctionType, original: Env) -> bool:
    """Whether the attributes of the environment that a function names are data that play leaves as it is."""
    named = parameters.names_in(function.__code__)[1] - {"unwrapped", "observation_space", "action_space"}
    names = [name for name in named if any(hasattr(layer, name) for layer in layers(original))]
    values = [vars(original.unwrapped).get(name) for name in names]
    if not values or not all(it is not None and isinstance(it, PLAIN) for it in values):
        return False
    env, seen = copy.deepcopy(original), set()
    with contextlib.suppress(Exception):
        seen = {parameters.digest([getattr(env.unwrapped, name) for name in names]) for _ in _random_play(env)}
    return seen == {parameters.digest(values)}


def _replay_original(original: Env) -> int | None:
    """The layers themselves play, but on copies of what they hold. `None` where that cannot be copied."""
    with temporarily_unrendered(original):
        kept = {id(layer): layer for layer in layers(original)}
        for layer in layers(original):
            try:
                vars(layer).update(copy.deepcopy(vars(layer), kept))
            except Exception:
                return None
        return replay(original)


def _is_data(value: object) -> bool:
    if isinstance(value, (list, dict)):
        return all(map(_is_data, value.values() if isinstance(value, dict) else value))
    return isinstance(value, PLAIN)


def made(make: Callable[[], Env], *, lift_limits: bool) -> Env:
    from gymnasium.wrappers import TimeLimit

    env: Env = without_rendering(make())
    for layer in layers(env):
        if lift_limits and isinstance(layer, TimeLimit):
            layer._max_episode_steps = sys.maxsize  # noqa: SLF001
    return env


def seeded_reset(env: Env, seed: int) -> tuple[object, dict[str, Any]]:
    """Environments and wrappers may sample from their spaces too. Those can be the class's, so each is copied."""
    for number, layer in enumerate(layers(env)):
        for place, name in enumerate(("action_space", "observation_space")):
            if layer is env.unwrapped or getattr(layer, f"_{name}", None) is not None:
                space = getattr(layer, name)
                space = copy.deepcopy(space) if hasattr(space, "spaces") else copy.copy(space)
                space.seed((seed + 1 + 2 * number + place) % 2**63)
                with contextlib.suppress(AttributeError):  # a property
                    setattr(layer, name, space)
    return env.reset(seed=seed)


def fingerprint(make: Callable[[], Env]) -> str:
    """What tells one environment from another: its name, its options and, if a seed settles that, how it plays."""
    env, twin = made(make, lift_limits=False), made(make, lift_limits=False)
    played = replay(env)
    return f"{env} {getattr(env.spec, 'kwargs', '')} {played if played == replay(twin) else ''}"


def replay(env: Env) -> int:
    """A digest of some play from a fixed seed. A fault ends it: if a policy ever meets that, the engine reports it."""
    # Some environments draw from the global generators, so those are seeded, and put back afterwards.
    record, pythons, numpys = [], random.getstate(), np.random.get_state()  # noqa: NPY002
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    try:
        with contextlib.suppress(Exception):
            for outcome in _random_play(env):
                record.append(parameters.digest(outcome))
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)  # noqa: NPY002
    return parameters.digest(record)


def _random_play(env: Any) -> Iterator[object]:
    """With actions that any mask allows."""
    rng, space, (observation, info) = np.random.default_rng(0), env.action_space, seeded_reset(env, 0)
    yield observation
    length = 0
    for _ in range(REPLAY_STEPS):
        mask = np.asarray(info.get("action_mask", np.ones(space.n)), bool)
        action = rng.choice(np.flatnonzero(mask | ~mask.any()))
        observation, reward, terminated, truncated, info = env.step(int(space.start + action))
        yield observation, float(reward), bool(terminated), bool(truncated)
        length += 1
        if terminated or truncated or length == REPLAY_EPISODE:
            (observation, info), length = env.reset(), 0
