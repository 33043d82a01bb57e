"""What a simulator, a Gymnasium environment or a table holds outside its arguments counts, and is left alone."""

import argparse
import collections
import dataclasses
import fractions
import functools
import os
import subprocess
import sys

import gymnasium
import mcrs
import numba
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces, wrappers
from mcrs.environments import parameters
from numba.experimental import jitclass
from numba.extending import overload, register_jitable
from scipy import sparse, stats

PRIZE = 1.0


def one_state(step, **options):
    return mcrs.Simulator(lambda rng: 0, step, n_states=1, n_actions=1, **options)


def run(env, **options):
    return mcrs.policy_value(env, mcrs.Policy.uniform(env), **{"episodes": 20, "rng": 0} | options)


class HiddenClock:
    def reset(self, rng):
        self.time = 0
        return 0

    def step(self, state, action, rng):
        self.time += 1
        return 0, rng.random(), self.time >= 300


class HiddenTotal:
    def reset(self, rng):
        self.total = 0
        return 0

    def step(self, state, action, rng):
        self.total += rng.random()
        return state + 1, self.total * (state == 59), state == 59


@pytest.mark.parametrize("game", [HiddenClock(), HiddenTotal()])
def test_hidden_state_that_shows_late_is_caught(game):
    with pytest.raises(ValueError, match="Keep all its state in `state`"):
        run(mcrs.Simulator(game.reset, game.step, n_states=60, n_actions=1), threads=2)


def test_the_replay_of_an_endless_simulator_ends():
    assert run(one_state(lambda state, action, rng: (0, 1.0, False)), time_limit=3, threads=2).value == 3


def test_helpers_keep_their_signatures_and_overloads():
    @numba.njit("int64(float64)")
    def half(x):
        return x / 2

    @numba.njit("int64(int64)")
    def whole(n):
        return n

    def line(x):
        return float(np.polyval([1, 2], x))

    overload(line)(lambda x: lambda x: x + 2.0)
    assert run(one_state(lambda s, a, rng: (0, half(3.0) + whole(2.5) + line(3), True), compile=True)).value == 8


@pytest.mark.filterwarnings("ignore:First-class function type")
def test_helpers_in_tuples_and_defaults_follow_their_parameters(monkeypatch):
    prize, inlined = numba.njit(lambda: PRIZE), register_jitable(lambda: PRIZE)
    held = (prize,)
    env = one_state(lambda s, a, rng, given=prize: (0, held[0]() + given() + inlined(), True), compile=True)
    before = run(env)
    monkeypatch.setitem(globals(), "PRIZE", 2.0)
    assert (before.value, run(env).value) == (3, 6)
    with pytest.raises(ValueError, match="differ in the environment"):
        before.merge(run(env, rng=1))


def overloaded():
    def helper(x): ...

    overload(helper)(lambda x: lambda x: x + PRIZE)
    return helper


def through_a_class():
    @jitclass([("x", numba.float64)])
    class Ticket:
        def __init__(self, x):
            self.x = x + PRIZE

    return lambda x: Ticket(x).x


@pytest.mark.parametrize(
    "make",
    [
        overloaded,
        through_a_class,
        lambda: numba.vectorize(lambda x: x + PRIZE),
        lambda: numba.cfunc("float64(float64)")(lambda x: x + PRIZE),
    ],
)
def test_helpers_that_cannot_be_compiled_again_refuse_new_parameters(monkeypatch, make):
    helper = make()
    env = one_state(lambda state, action, rng: (0, helper(1.0), True), compile=True)
    assert run(env).value == 2
    monkeypatch.setitem(globals(), "PRIZE", 2.0)
    with pytest.raises(ValueError, match="Numba keeps the old one"):
        run(env)


@dataclasses.dataclass(slots=True)
class Slotted:
    x: int


@dataclasses.dataclass
class Described:
    x: int
    description = "a shop"


@pytest.mark.parametrize(
    "hold",
    [
        lambda x: pd.DataFrame({"x": [x], "name": ["a"]}),
        lambda x: pd.Series({"x": x}),
        lambda x: sparse.csr_array([[x]]),
        lambda x: argparse.Namespace(x=x),
        lambda x: collections.deque([x]),
        lambda x: {(0, 1): [(0.5, x)]}.get,
        lambda x: (np.log, np.exp)[x - 1],
        lambda x: (min, max)[x - 1],
        stats.norm,
        fractions.Fraction,
        Slotted,
        Described,
    ],
)
def test_runs_merge_only_where_the_parameters_agree(hold):
    def run_with(held, seed):
        return run(one_state(lambda state, action, rng: (0, float(held is None), True)), rng=seed)

    assert run_with(hold(1), 0).merge(run_with(hold(1), 1)).episodes == 40
    with pytest.raises(ValueError, match="differ in the environment"):
        run_with(hold(1), 0).merge(run_with(hold(2), 1))


def test_a_simulator_that_fills_caches_stays_the_same_one():
    class Game:
        def __init__(self):
            self.memo, self.calls = {}, 0

        @functools.cached_property
        def prize(self):
            return 1.0

        def step(self, state, action, rng):
            self.calls += 1
            return 0, self.memo.setdefault(rng.integers(5000), self.prize), True

    env = one_state(Game().step)
    assert run(env).merge(run(env, rng=1)).episodes == 40
    assert run(env.with_clock(2)).merge(run(env.with_clock(2), rng=1)).episodes == 40


def test_a_table_of_plain_data_is_not_walked():
    table = {(state, action): [(0.5, state, 1.0, False)] for state in range(1000) for action in range(4)}
    assert len(list(parameters.reached(lambda: table))) < 20


def test_digests_agree_between_processes():
    script = (
        "import logging, pandas, scipy.stats; from mcrs.environments.parameters import digest; print(digest([["
        "set('abcde')], scipy.stats.norm(1), "
        "pandas.DataFrame({'a': ['b']}), logging.getLogger(), {'a': {'b', 'c', 'd'}}]))"
    )
    environments = [os.environ | {"PYTHONHASHSEED": seed} for seed in "12"]
    assert len({subprocess.check_output([sys.executable, "-c", script], env=it) for it in environments}) == 1


class Walk(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(7), spaces.Discrete(2)

    def __init__(self):
        self.place, self.history = np.zeros(1, int), []

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place[:] = 3
        return 3, {}

    def step(self, action):
        self.place += 2 * action - 1
        self.history.append(place := int(self.place[0]))
        return place, float(place == 6), place in (0, 6), False, {}


class Slippery(Walk):
    def step(self, action):
        return super().step(action if np.random.random() < 0.8 else 1 - action)  # noqa: NPY002


class OneWay(Walk):
    def step(self, action):
        if action == 0:
            raise ValueError("illegal move")
        return super().step(action)


def test_the_users_environment_is_left_as_it_was():
    env = wrappers.RecordEpisodeStatistics(Walk())
    env.reset()
    run(mcrs.from_gymnasium(env))
    assert (len(env.return_queue), env.unwrapped.place[0], env.unwrapped.history) == (0, 3, [])


def test_an_environment_may_refuse_moves_that_the_policy_never_makes():
    assert mcrs.policy_value(mcrs.from_gymnasium(OneWay()), [1] * 7, episodes=5, rng=0).value == 1


def test_an_environment_that_draws_from_numpy_merges_with_itself():
    assert run(mcrs.from_gymnasium(Slippery())).merge(run(mcrs.from_gymnasium(Slippery()), rng=1)).episodes == 40


def test_a_function_that_refers_to_the_original_is_refused():
    car, walk = gymnasium.make("MountainCar-v0"), Walk()
    place = walk.place
    for env in (
        wrappers.TransformReward(car, lambda reward: reward + 100 * (car.unwrapped.state[0] >= 0.5)),
        wrappers.TransformReward(walk, lambda reward: reward + place[0]),
    ):
        with pytest.raises(ValueError, match=r"refers to the original.*lambda"):
            mcrs.from_gymnasium(env, observe=lambda observation: 0, n_states=1)


def test_a_function_may_share_a_constant_table_with_the_original():
    walk = OneWay()
    walk.scale = scale = np.array([5.0])
    env = mcrs.from_gymnasium(wrappers.TransformReward(walk, lambda reward: reward * scale[0]))
    assert mcrs.policy_value(env, [1] * 7, episodes=5, rng=0).value == 5


def test_frames_of_transitions_go_by_their_labels():
    def values(transitions, rewards, start="a"):
        model = mcrs.MDP.from_arrays(transitions, rewards, start=start, layout="action-first")
        solved = np.asarray(mcrs.exact.solve(model, gamma=0.5).state_values)
        return [value for _, value in sorted(zip(model.states, solved, strict=True))]

    states, shuffled = list("abc"), list("bac")
    moves = [pd.DataFrame(np.eye(3)[to], index=states, columns=states) for to in ([1, 2, 2], [2, 2, 2])]
    rewards = pd.DataFrame([[1.0, 0], [2, 3], [0, 0]], index=states, columns=["x", "y"])
    by_outcome = [frame.mul(rewards[action], axis=0) for frame, action in zip(moves, "xy", strict=True)]
    expected = pytest.approx([2.5, 3, 0])
    assert values(moves, rewards.loc[shuffled]) == expected
    assert values([frame[shuffled] for frame in moves], rewards) == expected
    assert values([moves[0][shuffled], moves[1].iloc[::-1]], rewards.to_numpy(), 0) == expected
    assert values(moves, [frame.loc[shuffled, ::-1] for frame in by_outcome], 0) == expected
    with pytest.raises(ValueError, match="states="):
        values([frame.to_numpy() for frame in moves], rewards.set_axis([1, 2, 3]), 1)


def test_a_function_may_read_a_constant_of_the_original():
    lake = gymnasium.make("FrozenLake-v1", is_slippery=False)
    rows = gymnasium.wrappers.TransformObservation(
        lake, lambda cell: cell // lake.unwrapped.ncol, gymnasium.spaces.Discrete(4)
    )
    assert mcrs.rollout(mcrs.from_gymnasium(rows), [1] * 4, episodes=1).state.tolist() == [0, 1, 2]


class Forgetful(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(1)
    prize = 0.0

    def __deepcopy__(self, memo):
        return Forgetful()

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.prize, True, False, {}


def test_a_copy_that_forgets_is_refused():
    env = Forgetful()
    env.prize = 5.0
    with pytest.raises(ValueError, match="does not play as the original"):
        mcrs.from_gymnasium(env)
