"""The simulator that runs is the one that the user wrote."""

import itertools
import multiprocessing
import random
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import gymnasium
import mcrs
import numba
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from support import assert_near

CHANCE, PRIZES, THIS_MODULE = 0.2, np.ones(1), sys.modules[__name__]


@numba.njit
def prize():
    return PRIZES[0]


def wins(rng):
    return rng.random() < THIS_MODULE.CHANCE


def toss(state, action, rng):
    return 0, prize() * wins(rng), True


def plain_toss(state, action, rng):
    return 0, float(rng.random() < CHANCE), True


def begin(rng):
    return 0


def one_state(step, **options):
    return mcrs.Simulator(begin, step, n_states=1, **{"n_actions": 1} | options)


def value(env, **options):
    return mcrs.policy_value(env, mcrs.Policy.uniform(env), **{"episodes": 2000, "rng": 0} | options)


def test_compiled_simulator_after_a_parameter_changes(monkeypatch):
    first = one_state(toss, compile=True)
    assert_near(value(first), 0.2)
    monkeypatch.setitem(globals(), "CHANCE", 0.9)
    for simulator in (first, one_state(toss, compile=True)):
        assert_near(value(simulator), 0.9)
    monkeypatch.setitem(globals(), "PRIZES", np.ones(1))
    PRIZES[0] = 10
    assert_near(value(first), 9)


@pytest.mark.parametrize("compile", [False, True])
def test_a_worker_with_other_parameters_is_caught(monkeypatch, compile):
    monkeypatch.setitem(globals(), "CHANCE", 0.9)
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        pytest.raises(ValueError, match="differently on a worker"),
    ):
        value(one_state(plain_toss, compile=compile), executor=pool, episodes=100_000)


@pytest.mark.parametrize("compile", [False, True])
def test_actions_labelled_by_numbers(compile):
    def order(state, action, rng):
        return 0, action + rng.normal(), True

    with pytest.raises(ValueError, match=r"index.*Leave out n_actions"):
        one_state(order, n_actions=3, actions=[10, 20, 30])
    orders = one_state(order, n_actions=None, actions=[10, 20, 30], compile=compile)
    assert_near(mcrs.policy_value(orders, lambda state: 20, episodes=1000, rng=0), 20)
    with pytest.raises(ValueError, match="observe="):
        one_state(order, states=[5])


def test_only_runs_of_one_simulator_merge():
    def run(prize, seed):
        return value(one_state(lambda state, action, rng: (0, prize[0] + rng.random(), True)), rng=seed)

    assert run([0.0], 0).merge(run([0.0], 1)).episodes == 4000
    with pytest.raises(ValueError, match="differ in the environment"):
        run([0.0], 0).merge(run([100.0], 1))


class Shop:
    def reset(self, rng):
        self.takings = 0
        return 0

    def step(self, state, action, rng):
        self.takings += rng.random()
        return 0, self.takings, rng.random() < 0.2


def test_state_kept_elsewhere_is_caught_before_it_is_shared_out():
    deck, shop = itertools.count(), Shop()
    for env in (
        one_state(lambda state, action, rng: (0, random.random(), True)),
        one_state(lambda state, action, rng: (0, next(deck), True)),
        mcrs.Simulator(shop.reset, shop.step, n_states=1, n_actions=1),
    ):
        assert value(env).episodes == 2000
        with ThreadPoolExecutor(2) as pool:
            for sharing in ({"threads": 2}, {"executor": pool}):
                with pytest.raises(ValueError, match="Keep all its state in `state`"):
                    value(env, **sharing)


class Twice(gymnasium.Wrapper):
    def step(self, action):
        first = self.env.step(action)
        if first[2] or first[3]:
            return first
        second = self.env.step(action)
        return second[0], first[1] + second[1], *second[2:]


class Fine(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward - truncated, terminated, truncated, info


def test_the_time_limit_is_live_under_outer_wrappers():
    inner_steps = wrappers.TransformReward(gymnasium.make("MountainCar-v0", max_episode_steps=20), lambda reward: 1.0)
    env = Twice(wrappers.TransformObservation(inner_steps, lambda observation: 0, spaces.Discrete(1)))
    assert value(mcrs.from_gymnasium(env), episodes=20).value == 20
    fined = mcrs.from_gymnasium(Fine(gymnasium.make("FrozenLake-v1", max_episode_steps=1)))
    assert value(fined, episodes=20).value == value(fined.with_clock(), episodes=20).value == -1


def lake_with_costly_holes():
    lake = gymnasium.make("FrozenLake-v1")
    lake.reset(seed=0)
    return wrappers.TransformReward(lake, lambda reward: reward - (lake.unwrapped.s in (5, 7, 11, 12)))


def test_where_a_copy_will_not_do_a_factory_does():
    with pytest.raises(ValueError, match=r"copy.*lambda"):
        mcrs.from_gymnasium(lake_with_costly_holes())
    assert_near(value(mcrs.from_gymnasium(lake_with_costly_holes), episodes=5000, threads=2), 2 * 0.01394 - 1)
    locked = lake_with_costly_holes()
    locked.lock = threading.Lock()
    with pytest.raises(ValueError, match="cannot copy"):
        mcrs.from_gymnasium(locked)
    with pytest.raises(ValueError, match="same one twice"):
        mcrs.from_gymnasium(lambda: locked)


class Coin(gymnasium.Env, gymnasium.utils.EzPickle):
    def __init__(self, render_mode=None):
        gymnasium.utils.EzPickle.__init__(self, render_mode)
        self.chance, self.observation_space, self.action_space = 0.5, spaces.Discrete(1), spaces.Discrete(1000)
        self.render_mode, self.tosses = render_mode, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        assert self.render_mode is None
        self.tosses += 1
        return 0, float(self.action_space.sample() < 1000 * self.chance), True, False, {}


def test_copies_keep_settings_seed_their_spaces_and_do_not_render():
    env = Coin("human")
    env.chance = 0.9
    runs = [value(mcrs.from_gymnasium(env)) for _ in range(3)]
    assert_near(runs[0], 0.9)
    assert len({run.value for run in runs}) == 1
    assert (env.render_mode, env.tosses) == ("human", 0)
