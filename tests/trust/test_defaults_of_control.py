"""Control does not fail quietly under its default settings."""

import gymnasium
import mcrs
import numpy as np
import pytest
from judging import bandit_log
from mcrs import control, exact
from support import assert_near, assert_share_at_least


@pytest.mark.parametrize("method", [control.on_policy, control.off_policy])
@pytest.mark.parametrize("size", ["4x4", "8x8"])
def test_a_sparse_reward_is_found(size, method):
    lake = mcrs.from_gymnasium(gymnasium.make("FrozenLake-v1", map_name=size, is_slippery=False))
    learned = (method(lake, episodes=50_000, gamma=0.99, rng=seed) for seed in range(20))
    assert_share_at_least([exact.policy_value(lake, it.policy) > 0.99 for it in learned], 0.99)


def test_a_first_policy_is_followed_though_its_values_tie():
    lake = mcrs.from_gymnasium(gymnasium.make("FrozenLake-v1", map_name="8x8", is_slippery=False))
    best = exact.solve(lake, gamma=0.9).policy
    assert control.on_policy(lake, episodes=5, epsilon=0, initial=best, gamma=0.9, rng=0).history.mean_return.all()


def shop_step(stock, order, rng):
    demand = rng.integers(2) + rng.integers(2)
    reward = 8 * min(demand, stock + order) - (4 + 2 * order) * (order > 0) - (stock + order)
    return max(stock + order - demand, 0), reward, False


def inventory(can_close=False):
    """The three-month inventory problem of Puterman's section 4.6.1. With a clock in the state, the best is 67/16."""
    transitions, rewards = np.zeros((5, 5, 5)), np.zeros((5, 5))
    transitions[:, 4, 4] = can_close
    for stock in range(4):
        for order in range(4 - stock):
            rewards[stock, order] = -(4 + 2 * order) * (order > 0) - (stock + order)
            for demand, chance in enumerate((0.25, 0.5, 0.25)):
                transitions[stock, order, max(stock + order - demand, 0)] += chance
                rewards[stock, order] += 8 * chance * min(demand, stock + order)
    options = {"start": 0, "terminal": [4], "time_limit": 3, "layout": "state-first"}
    return mcrs.MDP.from_arrays(transitions, rewards, allowed=transitions.sum(2) > 0, **options)


@pytest.mark.parametrize("can_close", [False, True])
def test_a_model_that_is_played_to_its_time_limit_needs_a_clock(can_close):
    shop = inventory(can_close)
    for call in (lambda: control.exploring_starts(shop, episodes=50_000, rng=0), lambda: exact.solve(shop)):
        with pytest.raises(mcrs.NonTerminatingError, match="with_clock"):
            call()
    clocked = shop.with_clock()
    for found in (exact.solve(clocked), control.exploring_starts(clocked, episodes=500_000, rng=0)):
        assert exact.policy_value(clocked, found.policy) == pytest.approx(67 / 16)
        assert [found.policy.act((step, 0)) for step in (0, 1)] == [3, 2]


@pytest.mark.parametrize("compile", [False, True])
def test_so_does_a_simulator(compile):
    allowed = np.add.outer(range(4), range(4)) < 4
    shop = mcrs.Simulator(
        lambda rng: 0, shop_step, n_states=4, n_actions=4, allowed=allowed, time_limit=3, compile=compile
    )
    with pytest.raises(mcrs.NonTerminatingError, match="with_clock"):
        control.on_policy(shop, episodes=1000, rng=0)
    clocked = shop.with_clock()
    learned = control.exploring_starts(clocked, episodes=300_000, rng=0)
    assert_near(mcrs.policy_value(clocked, learned.policy, episodes=50_000, rng=1), 67 / 16)


def test_off_policy_control_on_a_full_size_track():
    spans = [(16, 32), (13, 32), (12, 32), *[(11, 32)] * 4, (12, 32), (13, 32), (14, 30), (14, 27), (14, 26), (14, 24)]
    spans += [(left, 23) for left in (*range(14, -1, -1), 0, 0)]
    rows = ["#" * left + "." * (right - left) + "#" * (32 - right) for left, right in spans]
    track = mcrs.envs.racetrack(
        "\n".join([row[:-1] + "F" for row in rows[:9]] + rows[9:-1] + [rows[-1].replace(".", "S")])
    )
    for seed in range(3):
        learned = control.off_policy(track, episodes=100_000, rng=seed)
        assert exact.policy_value(track, learned.policy, time_limit=1000) > -12  # the best is -8.9


def test_control_on_a_log_does_not_act_on_a_few_lucky_episodes():
    lake = mcrs.from_gymnasium(gymnasium.make("FrozenLake8x8-v1", success_rate=0.75))
    behavior = exact.solve(lake, gamma=0.95).policy.soften(0.3)
    for seed in range(10):
        log = mcrs.rollout(lake, behavior, episodes=10_000, time_limit=None, rng=seed)
        policies = control.off_policy(log, gamma=0.95).policy, behavior
        assert np.diff([exact.policy_value(lake, it, gamma=0.95) for it in policies]) <= 0


@pytest.mark.parametrize(("lucky", "chosen"), [(4, 0), (40, 1)])
def test_but_it_acts_on_many(lucky, chosen):
    action = np.repeat([0, 1], [1000, lucky])
    reward, chance = action | np.arange(len(action)) % 2, np.where(action, 0.02, 0.98)
    log = bandit_log(state=0 * action, action=action, reward=reward, behavior_prob=chance)
    assert control.off_policy(log).policy.act(0) == chosen


PAYS = np.array([[1.0, -5, 0], [2, 0, 0]])  # to stay, to move, and to quit


def test_a_way_to_end_does_not_hide_that_the_time_limit_decides():
    def step(state, action, rng):
        return (state + action) % 2, PAYS[state, action], action == 2

    outcomes = [
        (state, action, (state + action) % 2, chance, PAYS[state, action], chance < 0.5)
        for state in (0, 1)
        for action in (0, 1)
        for chance in (0.999, 0.001)
    ]
    seldom_ending = mcrs.MDP.from_outcomes(*zip(*outcomes, strict=True), start=0, time_limit=4)
    for env in (mcrs.Simulator(lambda rng: 0, step, n_states=2, n_actions=3, time_limit=4), seldom_ending):
        with pytest.raises(mcrs.NonTerminatingError, match="with_clock"):
            control.on_policy(env, episodes=20_000, rng=1)
        learned = control.on_policy(env.with_clock(), episodes=20_000, rng=1).policy
        assert [learned.act((step, 0)) for step in range(4)] == [0] * 4


def test_one_of_many_rare_actions_is_not_taken_for_being_lucky():
    chances, stays = np.array([0.62, *[0.02] * 19]), []
    for rng in map(np.random.default_rng, range(200)):
        action = rng.choice(20, 600, p=chances)
        reward = 1.0 * (rng.random(600) < np.where(action, 0.5, 0.6))
        log = bandit_log(state=np.zeros(600, int), action=action, reward=reward, behavior_prob=chances[action])
        stays.append(control.off_policy(log).policy.act(0) == 0)
    assert_share_at_least(stays, 0.99)


def test_a_learned_policy_prints_in_a_windows_console():
    assert "gamma" in str(control.on_policy(mcrs.envs.blackjack(), episodes=100, rng=0)).encode("cp1252").decode(
        "cp1252"
    )
