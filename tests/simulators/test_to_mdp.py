"""The exact model of a simulator."""

import random

import mcrs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcrs import Policy, Simulator, exact
from problems import grid, grid_by_hand, shop, shop_by_hand
from support import assert_near, walk


def one_step(reward, **options):
    return Simulator(lambda rng: 0, lambda state, action, rng: (0, reward(rng), True), n_actions=1, **options)


@pytest.mark.parametrize(
    ("env", "model"),
    [(shop(), shop_by_hand()), (shop(n_states=9), shop_by_hand()), (grid(), grid_by_hand())],
)
def test_it_is_the_model_worked_out_by_hand(env, model):
    found = env.to_mdp()
    assert (found.states, found.actions) == (model.states, model.actions)
    np.testing.assert_array_equal(found.allowed, model.allowed)
    np.testing.assert_allclose(found.start, model.start, atol=1e-15)
    for gamma in (1, 0.5):
        np.testing.assert_allclose(
            *(exact.solve(it, gamma=gamma).action_values for it in (found, model)), rtol=0, atol=1e-10
        )


def test_the_gambler():
    def bet(capital, stake, rng):
        capital += stake if rng.random() < 0.4 else -stake
        return capital, capital == 100, capital in (0, 100)

    env = Simulator(lambda rng: 50, bet, actions=range(1, 51), legal=lambda it: range(1, min(it, 100 - it) + 1))
    values = exact.solve(env.to_mdp()).state_values
    np.testing.assert_allclose(values[[24, 49, 74]], [0.16, 0.4, 0.64], rtol=0, atol=1e-10)


def test_putermans_inventory():
    def month(stock, order, rng):
        held = stock + order
        sold = min(held, rng.choice(3, p=[0.25, 0.5, 0.25]))
        return held - sold, 8 * sold - held - (4 + 2 * order) * (order > 0), False

    env = Simulator(lambda rng: 0, month, n_actions=4, legal=lambda stock: range(4 - stock), time_limit=3)
    for model in (env.to_mdp().with_clock(), env.with_clock().to_mdp()):
        assert exact.policy_value(model, exact.solve(model).policy) == pytest.approx(67 / 16, abs=1e-10)


def tosses(rng):
    count = 1
    while rng.random() > 0.25:
        count += 1
    return count


def by_subtraction(rng):
    left = rng.random()
    for value, probability in ((1, 0.2), (2, 0.3), (10, 0.5)):
        left -= probability
        if left < 0:
            return value
    return np.nan


def top_card(rng):
    rng.shuffle(cards := [1, 2, 3, 10])
    return cards[0] * cards[1]


@pytest.mark.parametrize(
    ("reward", "mean"),
    [
        (tosses, 4),
        (by_subtraction, 5.8),
        (top_card, (16**2 - 114) / 12),
        (lambda rng: rng.poisson(300.0) ** 2, 300 + 300**2),
        (lambda rng: rng.poisson(0) + rng.binomial(5, 1.0) + rng.binomial(5, 0) + rng.binomial(0, 0.5), 5),
        (lambda rng: rng.binomial(40, 0.3) ** 2, 40 * 0.21 + 144),
        (lambda rng: rng.integers(1, 6, size=2, endpoint=True).max(), 161 / 36),
        (lambda rng: int(rng.uniform(-2, 4)), 5 / 6),
        (lambda rng: 0.2 < rng.random() <= 0.7, 0.5),
        (lambda rng: np.float64(0.3) > 1 - rng.random(), 0.3),
        (lambda rng: (rng.random(3) < 0.1).sum(), 0.3),
        (lambda rng: np.searchsorted([0.1, 0.4], rng.random()), 1.5),
        (lambda rng: (rng.random() > np.array([0.1, 0.4])).sum(), 1.5),
        (lambda rng: rng.choice([1, 2, 6], 2, replace=False, p=[0.5, 0.5, 0]).sum(), 3),
    ],
)
def test_each_way_of_drawing(reward, mean):
    assert exact.policy_value(one_step(reward).to_mdp(), [0]) == pytest.approx(mean, rel=1e-12)


DRAWS = [
    lambda rng, a, b: rng.integers(a, a + b + 1),
    lambda rng, a, b: int(rng.random() < (a + 1) / 5),
    lambda rng, a, b: int(rng.uniform(-a, b + 1) > 0.5),
    lambda rng, a, b: min(rng.poisson(a / 2), 3),
    lambda rng, a, b: rng.binomial(a, b / 3),
    lambda rng, a, b: rng.choice([a, b, 3], p=[0.2, 0.1, 0.7]),
    lambda rng, a, b: int(rng.permutation([a, b, 0])[1]),
]
instructions = st.lists(
    st.tuples(st.integers(0, len(DRAWS) - 1), st.integers(0, 3), st.booleans()), min_size=1, max_size=2
)


@settings(max_examples=25)
@given(programs=st.tuples(instructions, instructions))
def test_random_programs_agree_with_their_own_sampling(programs):
    def step(state, action, rng):
        value = state
        for draw, constant, is_conditional in programs[action]:
            if not is_conditional or value % 2:
                value += DRAWS[draw](rng, value % 4, constant)
        return value % 4, value + (state == 1) + rng.integers(2), rng.random() < 0.4

    env = Simulator(lambda rng: rng.choice(4), step, n_actions=2)
    uniform = Policy.uniform(env)
    assert_near(
        mcrs.policy_value(env, uniform, episodes=3000, rng=0), exact.policy_value(model := env.to_mdp(), uniform)
    )
    assert_near(mcrs.action_values(env, uniform, episodes=3000, rng=0), exact.action_values(model, uniform))


def test_observed_states_may_change_in_place_if_they_behave_alike():
    def deal(hand, action, rng):
        hand.append(rng.integers(1, 3))
        return hand, 1, sum(hand) >= 4

    model = Simulator(lambda rng: [], deal, n_actions=1, observe=sum).to_mdp()
    assert (model.states, exact.policy_value(model, [0] * 4)) == (range(4), 2.875)
    with pytest.raises(ValueError, match=r"label \d to \[.*\] and \[.*\], which do not behave alike"):
        Simulator(lambda rng: [], deal, n_actions=1, observe=len).to_mdp()
    with pytest.raises(TypeError, match=r"state \[\] is not hashable"):
        Simulator(lambda rng: [], deal, n_actions=1).to_mdp()


def drift(position, action, rng):
    push = rng.uniform(0, 1)
    return position + push, 0, False


def for_ever(rng):
    while True:
        rng.integers(1)


OWN = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (walk(), r"rng.normal is continuous.*support.py, line \d+: return state, \(state == 5\)"),
        (one_step(lambda rng: 2 * rng.random()), r"other than in a comparison.*line \d+: .*2 \* rng.random"),
        (one_step(lambda rng: np.log(rng.random()) < 0), "other than in a comparison"),
        (one_step(lambda rng: rng.random() < rng.random()), "other than in a comparison"),
        (Simulator(lambda rng: 0, drift, n_actions=1), r"line \d+: push = rng.uniform"),
        (Simulator(lambda rng: 0, drift, n_actions=1, observe=round), r"line \d+: push = rng.uniform"),
        (one_step(lambda rng: rng.integers(10**12)), "max_outcomes=5,000"),
        (one_step(lambda rng: rng.poisson(1e15)), "max_outcomes=5,000"),
        (Simulator(lambda rng: 0, lambda it, a, rng: (it + 1, 0, False), n_actions=1), "5,000 states have been found"),
        (one_step(for_ever), "may never end"),
        (one_step(lambda rng: random.random() < 0.1), "draw all randomness from rng"),
        (one_step(lambda rng: OWN.integers(2)), "draw all randomness from rng"),
        (Simulator(lambda rng: 0, lambda it, a, rng: (0, 0, False, True), n_actions=1), "cuts the episode short"),
        (Simulator(lambda rng: 5, drift, n_actions=1, legal=lambda it: []), "state 5: legal gives no action"),
    ],
)
def test_refusals(env, message):
    with pytest.raises(ValueError, match=message):
        env.to_mdp(max_outcomes=5000)
