"""Gymnasium environments, as models where their `P` can be trusted and otherwise as simulators."""

import copy
import itertools
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mcrs import _native
from mcrs.core.arguments import flag, shown, table_size, whole
from mcrs.core.errors import require
from mcrs.core.gymnasium_spaces import space_values
from mcrs.core.labels import Labels, as_labels, find, plain
from mcrs.core.layout import Layout, grid_layout
from mcrs.core.space import Space
from mcrs.core.types import Array, Flags
from mcrs.environments.black_box import FunctionSampler, open_space
from mcrs.environments.copies import Copier, Env, fingerprint, layers, made, seeded_reset
from mcrs.environments.environment import laid_out
from mcrs.environments.functions import Functions
from mcrs.environments.mdp import MDP
from mcrs.environments.simulator import Simulator, simulator_of

MASK_PATIENCE = 10_000  # the search for masks ends after this many steps with no new state
MASK_BUDGET = 500_000
type Rng = _native.Random | np.random.Generator


def from_gymnasium(
    env_or_id: str | Env | Callable[[], Env],
    *,
    observe: Callable[..., Hashable] | None = None,
    n_states: int | None = None,
    action_mask: bool = False,
    reset_to: Callable[..., object] | None = None,
    trust_p: bool = False,
) -> MDP | Simulator:
    """A Gymnasium environment, as an `MDP` or a `Simulator`.

    It is an `MDP` where the environment's `P` tells the whole truth. That is known for FrozenLake, CliffWalking and
    Taxi, unless the passenger is fickle or a wrapper may change what happens. Otherwise, or with `observe` or
    `reset_to`, it is a `Simulator` that steps copies, and leaves your own environment as it was.

    Observations from `Discrete`, `MultiDiscrete`, `MultiBinary`, `Tuple` and `Dict` spaces are the states' labels,
    as integers or tuples (a dict's values go in the order of its sorted keys). Actions must be `Discrete`. A
    `TimeLimit` wrapper gives the `time_limit`.

    Parameters
    ----------
    env_or_id : gymnasium.Env, str or callable
        An environment, its id, or a function that makes a new one each time, for where a copy will not do.
    observe : callable, optional
        For other spaces, such as a `Box`: `observe(observation)` gives a hashable label, and the states are found as
        they come. Without it, such an environment can be played only by a policy that needs no table, such as one
        from `Policy.from_rule`.
    n_states : int, optional
        With `observe`, the number of states. It must then give an index under this.
    action_mask : bool
        Honour `info["action_mask"]`. Where the states are known beforehand, a stepped environment is first played
        at random to collect the masks. In a state which that misses, every action counts as allowed, and an illegal
        one is replaced by a random legal one.
    reset_to : callable, optional
        `reset_to(env, state)` puts a freshly reset environment in a state, and gives its observation. Chosen and
        exploring starts in a stepped environment need it.
    trust_p : bool
        Vouch for the `P` and `initial_state_distrib` of another environment, so that it becomes an `MDP`.

    Returns
    -------
    MDP or Simulator
    """
    gymnasium = require("gymnasium", "gymnasium")
    try:
        source: Any = gymnasium.make(env_or_id) if isinstance(env_or_id, str) else env_or_id
    except (gymnasium.error.Error, ImportError) as error:
        raise ValueError(f"Gymnasium cannot make {env_or_id!r}: {error}") from None
    is_factory = callable(source) and not isinstance(source, gymnasium.Env)
    env = source() if is_factory else source
    if not isinstance(env, gymnasium.Env):
        raise TypeError(f"expected a Gymnasium environment, its id or a function that makes one, not {shown(env)}")
    if not isinstance(env.action_space, gymnasium.spaces.Discrete):
        raise ValueError(f"mcrs needs Discrete actions, not {env.action_space}")
    if observe is None and n_states is not None:
        raise ValueError("n_states needs observe: observe(observation) then gives an index under n_states")
    for name, function in (("observe", observe), ("reset_to", reset_to)):
        if function is not None and not callable(function):
            raise TypeError(f"{name} must be a function, not {shown(function)}")

    actions = as_labels("actions", space_values(env.action_space))
    states = range(whole("n_states", n_states)) if n_states is not None else None if observe else _listed(env)
    limits = [it._max_episode_steps for it in layers(env) if isinstance(it, gymnasium.wrappers.TimeLimit)]  # noqa: SLF001
    time_limit, action_mask = min(limits, default=None), flag("action_mask", action_mask)
    result: MDP | Simulator
    if states is not None and observe is None and reset_to is None and _follows_p(env, flag("trust_p", trust_p)):
        result = _read(env.unwrapped, states, actions, time_limit, action_mask)
    elif trust_p:
        raise ValueError(
            "trust_p needs an environment with P and initial_state_distrib, and no wrapper, observe or "
            "reset_to that changes it"
        )
    else:
        if is_factory and source().unwrapped is env.unwrapped:
            raise ValueError("the function must make a new environment each time, but it gave the same one twice")
        adapter = Adapter(source if is_factory else Copier(env), states, actions, observe, reset_to, action_mask)
        result = simulator_of(GymnasiumSampler(adapter, time_limit))
    return laid_out(result, _layout(env.unwrapped, states or range(0)) or result.space.layout)


def _listed(env: Env) -> Labels | None:
    """All the observations, unless they are too many."""
    try:
        return as_labels("states", space_values(env.observation_space))
    except ValueError:
        return None


def _follows_p(env: Env, trusted: bool) -> bool:
    """Whether playing `env` is drawing from its `P`."""
    from gymnasium import wrappers
    from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

    inner = env.unwrapped
    harmless = wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, wrappers.RecordEpisodeStatistics
    methods = [getattr(method, "__func__", None) for method in (inner.step, inner.reset)]
    known = any(methods == [kind.step, kind.reset] for kind in (FrozenLakeEnv, CliffWalkingEnv, TaxiEnv))
    has_p = known or (trusted and hasattr(inner, "P") and hasattr(inner, "initial_state_distrib"))
    is_unchanged = all(type(wrapper) in harmless for wrapper in list(layers(env))[:-1])
    return has_p and is_unchanged and not getattr(inner, "fickle_passenger", False)


def _read(env: Any, states: Labels, actions: Labels, time_limit: int | None, action_mask: bool) -> MDP:
    rows = [
        (state, action, find(states, next_state), probability, reward, terminated)
        for (state, label), (action, move) in itertools.product(enumerate(states), enumerate(actions))
        for probability, next_state, reward, terminated in env.P[label][move]
    ]
    if action_mask and not hasattr(env, "action_mask"):
        raise ValueError("action_mask=True, but this environment has no action masks")
    allowed = [env.action_mask(state) for state in states] if action_mask else None
    start = np.asarray(env.initial_state_distrib)
    return MDP.from_outcomes(
        *zip(*rows, strict=True), start=start, time_limit=time_limit, allowed=allowed, states=states, actions=actions
    )


def _layout(env: Env, states: Labels) -> Layout | None:
    from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv

    if isinstance(env, FrozenLakeEnv) and len(states) == np.size(env.desc):
        cells = np.ravel(env.desc).astype(str).tolist()
        return grid_layout(np.shape(env.desc), "←↓→↑", {at: cell for at, cell in enumerate(cells) if cell in "HG"})
    if isinstance(env, CliffWalkingEnv) and len(states) == env.nS:
        return grid_layout(env.shape, "↑→↓←", {**dict.fromkeys(range(37, 47), "C"), 47: "G"})
    return None


@dataclass(eq=False, repr=False)
class Adapter:
    """A simulator's functions for an environment. Their state is its observation.

    Each thread steps an environment of its own, from `make`."""

    make: Callable[[], Env]
    states: Labels | None
    actions: Labels
    observe: Callable[..., Any] | None
    place: Callable[..., object] | None  # the user's `reset_to`
    action_mask: bool
    lifts_limits: bool = True

    def __post_init__(self) -> None:
        self._description = fingerprint(self.make)
        self.sessions: dict[int, Session] = {}

    def mcrs_identity(self) -> object:
        return self._description, self.observe, self.place

    @property
    def functions(self) -> Functions:
        legal = self.legal if self.action_mask and self.states is None else None
        return Functions(self.reset, self.step, self.index, self.reset_to if self.place else None, legal)

    @property
    def index(self) -> Callable[..., Any]:
        """Gives an observation's index or, if the states are not listed, its label."""
        if self.states is None:
            return partial(_label_of, self.observe)
        return self.observe or (int if isinstance(self.states, range) else self.look_up)

    def legal(self, observation: object) -> list[Hashable]:
        info = self.sessions[threading.get_ident()].info
        if info is None:
            raise ValueError("reset_to gives no info, so with action_mask=True it needs n_states")
        return [self.actions[action] for action in np.flatnonzero(self.mask(info))]

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "sessions": {}}

    def look_up(self, observation: object) -> int:
        assert self.states is not None
        state = find(self.states, observation)
        if state is None and (state := find(self.states, plain(observation))) is None:
            raise ValueError(
                f"the environment gave the observation {shown(observation)}, which is not in its observation space"
            )
        return state

    def reset(self, rng: Rng) -> object:
        thread = threading.get_ident()
        if (session := self.sessions.get(thread)) is None:
            session = self.sessions[thread] = Session(made(self.make, lift_limits=self.lifts_limits))
        # Each chunk of episodes brings a new `rng`, and seeds the environment from it.
        is_seeded, session.rng = session.rng is rng, rng
        env = session.env
        observation, session.info = env.reset() if is_seeded else seeded_reset(env, int(rng.integers(2**62)))
        return observation

    def reset_to(self, state: Any, rng: Rng) -> object:
        assert self.place is not None
        self.reset(rng)
        session = self.sessions[threading.get_ident()]
        session.info = None
        return self.place(session.env, state if self.states is None else self.states[state])

    def step(self, state: object, action: int, rng: Rng) -> tuple[object, float, bool, bool]:
        session = self.sessions[threading.get_ident()]
        if self.action_mask and session.info is not None and not self.mask(session.info)[action]:
            legal = np.flatnonzero(self.mask(session.info))
            action = legal[rng.integers(len(legal))]
        observation, reward, terminated, truncated, session.info = session.env.step(self.actions[action])
        return observation, reward, terminated, truncated

    @staticmethod
    def mask(info: dict[str, Array]) -> Array:
        if "action_mask" not in info:
            raise ValueError("action_mask=True, but the environment's info has no 'action_mask'")
        return info["action_mask"]

    def find_masks(self, n_states: int, time_limit: int | None) -> Flags:
        """The masks of the states that random play finds. In other states every action counts as allowed,
        and `step` replaces an illegal one by a legal one at random."""
        allowed, index = np.zeros((n_states, len(self.actions)), bool), self.index
        rng, idle, length, observation = np.random.default_rng(0), 0, 0, None
        for _ in range(MASK_BUDGET):
            state = index(observation if length else self.reset(rng))
            idle = idle + 1 if allowed[state].any() else 0
            if idle > MASK_PATIENCE:
                break
            allowed[state] |= np.asarray(self.mask(self.sessions[threading.get_ident()].info), bool)
            observation, _, terminated, truncated = self.step(state, int(rng.integers(len(self.actions))), rng)
            length = 0 if terminated or truncated else (length + 1) % (time_limit or 1000)
        return allowed | ~allowed.any(axis=1, keepdims=True)


def _label_of(observe: Callable[..., Hashable] | None, observation: object) -> Hashable:
    if observe is None:
        raise ValueError(
            f"observations such as {shown(observation)} cannot be listed: give from_gymnasium an observe= that makes "
            "a label of each, or use a policy from Policy.from_rule"
        )
    label: Hashable = plain(observe(observation))
    return label


class Session:
    rng: object

    def __init__(self, env: Any) -> None:
        self.env, self.rng = env, None
        self.info: Any = None


class GymnasiumSampler(FunctionSampler):
    has_own_sessions = True

    def __init__(self, adapter: Adapter, time_limit: int | None) -> None:
        if adapter.states is None:
            space = open_space(adapter.actions, adapter.observe and adapter.index)
        else:
            shape = len(adapter.states), len(adapter.actions)
            table_size(*shape)
            allowed = adapter.find_masks(shape[0], time_limit) if adapter.action_mask else np.ones(shape, bool)
            space = Space(adapter.states, adapter.actions, allowed, observe=adapter.observe)
        super().__init__(adapter.functions, True, space, time_limit)
        limited = copy.copy(adapter)  # with the `TimeLimit` wrappers live, as those outside them may count on
        limited.lifts_limits = False
        self.limited_functions = limited.functions
        if adapter.place is None:
            self.fixed_start_reason = "Gymnasium has no way to do that: give from_gymnasium a reset_to(env, state)"
