"""Gymnasium environments and Minari datasets."""

import gymnasium
import mcrs
import minari
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from mcrs import Policy, exact
from support import assert_near, assert_same_bits


class Corridor(gymnasium.Env):
    """Three cells, seen through any space. Action 6 goes on, for 1; action 5 gives up. Action 7 is illegal."""

    action_space = spaces.Discrete(3, start=5)

    def __init__(self, space, show):
        self.observation_space, self.show = space, show

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return self.show(0), {"action_mask": np.array([1, 1, 0], np.int8)}

    def step(self, action):
        assert action in (5, 6)
        self.cell += 1
        return (
            self.show(self.cell % 3),
            float(action == 6),
            action == 5 or self.cell == 3,
            False,
            {"action_mask": np.array([1, 1, 0], np.int8)},
        )


@pytest.mark.parametrize(
    ("space", "show", "label", "options"),
    [
        (spaces.Discrete(3, start=-1), lambda cell: np.int64(cell - 1), 0, {}),
        (spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2, start=7)]), lambda cell: (cell, 8), (1, 8), {}),
        (spaces.MultiDiscrete([2, 3], start=[1, 0]), lambda cell: np.array([2, cell]), (2, 1), {}),
        (
            spaces.Dict(b=spaces.Discrete(3), a=spaces.MultiBinary(1)),
            lambda cell: {"b": cell, "a": np.ones(1, np.int8)},
            ((1,), 1),
            {},
        ),
        (
            spaces.Box(0, 1),
            lambda cell: np.array([cell / 3 + 0.1]),
            1,
            {"observe": lambda it: int(3 * it[0]), "n_states": 3},
        ),
    ],
)
def test_spaces_masks_and_acting_on_raw_observations(space, show, label, options):
    env = Corridor(space, show)
    source = mcrs.from_gymnasium(env, action_mask=True, **options)
    assert mcrs.state_values(source, lambda state: 6, episodes=5)[label].value == 2
    learned = mcrs.control.on_policy(source, episodes=500, epsilon=0.5, rng=0)
    assert np.isnan(learned.q[:, 2]).all()
    (observation, _), total, terminated = env.reset(), 0, False
    while not terminated:
        observation, reward, terminated, _, _ = env.step(learned.policy.act(observation))
        total += reward
    assert total == 3


def test_blackjack_v1_agrees_with_the_exact_values():
    def policy(hand):
        return int(hand[0] < 18)

    source, game = mcrs.from_gymnasium("Blackjack-v1"), mcrs.envs.blackjack(natural=True)
    assert_near(mcrs.policy_value(source, policy, episodes=30_000, rng=0), exact.policy_value(game, policy))
    assert_near(
        mcrs.state_values(source, policy, episodes=30_000, rng=0)[20, 10, 0],
        exact.state_values(game, policy)[game.states.index((20, 10, False))],
    )
    with pytest.raises(ValueError, match="reset_to"):
        mcrs.control.exploring_starts(source, episodes=10)


@pytest.mark.skipif("Taxi-v4" not in gymnasium.registry, reason="this Gymnasium has an older Taxi")
def test_taxi_is_a_model_unless_the_passenger_is_fickle():
    assert isinstance(mcrs.from_gymnasium(gymnasium.make("Taxi-v4", is_rainy=True)), mcrs.MDP)
    assert not mcrs.from_gymnasium("Taxi-v4", action_mask=True).allowed.all()
    assert isinstance(mcrs.from_gymnasium(gymnasium.make("Taxi-v4", fickle_passenger=True)), mcrs.Simulator)


def test_p_is_read_only_where_it_is_the_whole_truth():
    class Subclass(gymnasium.envs.toy_text.FrozenLakeEnv):
        def step(self, action):
            return super().step(0)

    assert isinstance(mcrs.from_gymnasium(Subclass()), mcrs.Simulator)
    assert isinstance(mcrs.from_gymnasium(Subclass(), trust_p=True), mcrs.MDP)
    with pytest.raises(ValueError, match="observe="):
        mcrs.control.on_policy(mcrs.from_gymnasium("CartPole-v1"), episodes=10)
    with pytest.raises(ValueError, match="Discrete actions"):
        mcrs.from_gymnasium("Pendulum-v1")


def test_a_wrapped_environment_is_stepped_with_its_smallest_limit_lifted_for_tables(lake):
    def reset_to(env, state):
        env.unwrapped.s = state
        return state

    env = wrappers.TimeLimit(
        wrappers.TransformReward(gymnasium.make("FrozenLake-v1", max_episode_steps=9), lambda it: 3 * it), 50
    )
    source, policy = mcrs.from_gymnasium(env, reset_to=reset_to), exact.solve(lake).policy.soften(0.2)
    assert source.time_limit == 9
    assert_near(
        mcrs.policy_value(source, policy, episodes=10_000, start=9, rng=0),
        3 * exact.policy_value(lake, policy, start=9, time_limit=9),
    )
    values = mcrs.state_values(source, policy, episodes=3000, rng=0)
    assert_near(values, 3 * exact.state_values(lake, policy))
    assert_same_bits(values, mcrs.state_values(source, policy, episodes=3000, rng=0, threads=3))
    assert env.env.env._max_episode_steps == 9  # noqa: SLF001


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "limit"), [("FrozenLake-v1", 6), ("Blackjack-v1", None)])
def test_a_real_minari_dataset(name, limit, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, rng, played = minari.DataCollector(gymnasium.make(name, max_episode_steps=limit)), np.random.default_rng(0), []
    for seed in range(30):
        (state, _), over = env.reset(seed=seed), False
        while not over:
            action = int(rng.integers(env.action_space.n))
            after, reward, terminated, truncated, _ = env.step(action)
            played.append((seed, state, action, reward, terminated))
            state, over = after, terminated or truncated
    dataset = env.create_dataset("test/uniform-v0")
    chance = 1 / env.action_space.n
    for source, behavior_prob in [(dataset, chance), ("test/uniform-v0", Policy.uniform(mcrs.from_gymnasium(name)))]:
        log = mcrs.Episodes.from_minari(source, behavior_prob=behavior_prob)
        assert (
            list(
                log.to_frame()[["episode", "state", "action", "reward", "terminated"]].itertuples(
                    index=False, name=None
                )
            )
            == played
        )
        assert log.truncated.any() == bool(limit)
        np.testing.assert_allclose(log.behavior_prob, chance)
