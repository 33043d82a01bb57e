"""Policies that see the whole state."""

import gymnasium
import mcrs
import numpy as np
import pytest
from mcrs import Policy, Simulator, exact
from problems import ROOM, shop, shop_by_hand
from support import assert_near, assert_same_bits

SHOP = shop_by_hand()


def hesitant(stock, rng):
    return rng.integers(ROOM + 1 - stock) if stock < 3 and rng.random() < 0.7 else 0


RULE = Policy.from_rule(hesitant)
TABLE = Policy.uniform(SHOP).mix(Policy.always(0), 0.3).probabilities.copy()
TABLE[3:] = np.eye(9)[0]


@pytest.mark.parametrize("options", [{}, {"compile": True}, {"n_states": 9}, {"n_states": 9, "compile": True}])
def test_a_rule_is_worth_what_its_table_is(options):
    env, many = shop(**options), {"episodes": 5000, "rng": 0}
    assert_near(mcrs.policy_value(env, RULE, **many), exact.policy_value(SHOP, TABLE))
    assert_near(mcrs.action_values(env, RULE, **many), exact.action_values(SHOP, TABLE))
    log = mcrs.rollout(env, RULE, **many)
    assert log.behavior_prob is None
    assert_same_bits(log, mcrs.rollout(shop(), RULE, **many))
    assert mcrs.return_distribution(env, RULE, **many).quantile(0.5) == mcrs.return_distribution(log).quantile(0.5)
    with pytest.raises(ValueError, match="state 5: the rule chose 5, which is not a legal action"):
        mcrs.policy_value(env, Policy.from_rule(lambda stock, rng: 5), start=5, **many)


def test_on_a_model_it_is_tabulated():
    assert exact.policy_value(SHOP, RULE) == pytest.approx(exact.policy_value(SHOP, TABLE), abs=1e-12)
    assert RULE.act(5) == RULE(5) == 0


@pytest.mark.parametrize("compile", [False, True])
def test_it_sees_what_observe_hides_and_needs_no_labels(compile):
    def guess(secret, action, rng):
        return secret, 1.0 * (action == "high") * secret, True

    rule = Policy.from_rule(lambda secret, rng: "high" if secret > 0 else "low")
    for options in ({}, {"observe": lambda secret: 0}):
        env = Simulator(
            lambda rng: rng.normal(), guess, actions=["low", "high"], compile=compile, max_states=1, **options
        )
        assert_near(mcrs.policy_value(env, rule, episodes=5000, rng=0), 1 / np.sqrt(2 * np.pi))
    assert_near(mcrs.state_values(env, rule, episodes=5000, rng=0), 1 / np.sqrt(2 * np.pi))


def test_it_has_no_probabilities():
    log, options = mcrs.rollout(SHOP, TABLE, episodes=5, rng=0), {"episodes": 5}
    for call in (
        lambda: mcrs.policy_value(log, RULE),
        lambda: mcrs.policy_value(shop(), RULE, behavior=TABLE, **options),
        lambda: mcrs.policy_value(shop(n_states=9), TABLE, behavior=RULE, **options),
        lambda: mcrs.state_values(shop(), RULE, estimator="dr", **options),
        lambda: RULE.soften(0.1),
    ):
        with pytest.raises(TypeError, match="from_rule has no probabilities"):
            call()
    with pytest.raises(TypeError, match="two arguments"):
        Policy.from_rule(lambda state: 0)


def test_on_gymnasium_it_sees_the_raw_observation():
    env, lengths = gymnasium.make("CartPole-v1"), []
    for seed in range(600):
        (observation, _), length, is_over = env.reset(seed=seed), 0, False
        while not is_over:
            observation, _, is_over, _, _ = env.step(int(observation[2] > 0))
            length += 1
        lengths.append(length)
    rule = Policy.from_rule(lambda observation, rng: observation[2] > 0)
    found = mcrs.policy_value(mcrs.from_gymnasium(env), rule, episodes=600, rng=0)
    assert abs(found.value - np.mean(lengths)) < 4.5 * np.sqrt(2) * found.standard_error


def test_gymnasium_takes_an_observe_that_gives_labels():
    env = mcrs.from_gymnasium("CartPole-v1", observe=lambda it: np.sign(it[2:]).astype(int))
    learned = mcrs.control.on_policy(env, episodes=200, gamma=0.9, rng=0)
    assert learned.policy.states == ((-1, -1), (-1, 1), (1, -1), (1, 1))
    assert (learned.policy.act([0, 0, 0.1, 0.5] * np.ones(4)), learned.policy.act(-np.ones(4))) == (1, 0)

    taxi = gymnasium.make("Taxi-v4")
    masked = mcrs.from_gymnasium(taxi, observe=lambda it: tuple(taxi.unwrapped.decode(it)), action_mask=True)
    log = mcrs.rollout(masked, Policy.uniform(masked), episodes=5, rng=0)
    assert log.reward.min() == -1
    assert len(log.states[0]) == 4
