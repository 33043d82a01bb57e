"""The rng of a simulator: NumPy's distributions and arguments, and the same numbers plain or compiled."""

import mcrs
import numpy as np
import pytest
from mcrs import Simulator
from mcrs.core.draws import Random
from scipy import stats
from support import FALSE_ALARM

N = 40_000
WEIGHTS, GRID = np.array([0.1, 0.0, 0.6, 0.3]), np.arange(6).reshape(3, 2)


@pytest.mark.parametrize(
    ("draw", "truth"),
    [
        (lambda rng: rng.random(), stats.uniform()),
        (lambda rng: rng.uniform(-2, high=5), stats.uniform(-2, 7)),
        (lambda rng: rng.normal(3, scale=0.5), stats.norm(3, 0.5)),
        (lambda rng: rng.exponential(4), stats.expon(scale=4)),
    ],
)
def test_continuous_draws(draw, truth):
    rng = Random(0)
    assert stats.kstest([draw(rng) for _ in range(N)], truth.cdf).pvalue > FALSE_ALARM


@pytest.mark.parametrize(
    ("draw", "truth"),
    [
        (lambda rng: rng.integers(6), stats.randint(0, 6)),
        (lambda rng: rng.integers(-3, 4), stats.randint(-3, 4)),
        (lambda rng: rng.integers(1, 6, endpoint=True), stats.randint(1, 7)),
        (lambda rng: rng.integers(2, 5, size=(2, 2))[1, 0], stats.randint(2, 5)),
        *((lambda rng, lam=lam: rng.poisson(lam), stats.poisson(lam)) for lam in (0.05, 1, 7.5, 29.9, 30, 4000)),
        (lambda rng: rng.poisson([100, 2])[1], stats.poisson(2)),
        (lambda rng: rng.binomial(12, 0.8), stats.binom(12, 0.8)),
        (lambda rng: rng.binomial(n=5000, p=0.3), stats.binom(5000, 0.3)),
        (lambda rng: rng.choice(4, p=WEIGHTS), stats.rv_discrete(values=(range(4), WEIGHTS))),
        (lambda rng: rng.choice([7, 8, 9]), stats.randint(7, 10)),
        (lambda rng: sum(rng.choice(10, 4, replace=False) < 3), stats.hypergeom(10, 3, 4)),
        (lambda rng: int(rng.choice(2, 2, False, [0.2, 0.8])[1]), stats.bernoulli(0.2)),
        (lambda rng: rng.permutation(5)[4], stats.randint(0, 5)),
    ],
)
def test_discrete_draws(draw, truth):
    rng = Random(0)
    drawn = np.sort([draw(rng) for _ in range(N // 4)])
    values = np.arange(drawn[0] - 1, drawn[-1] + 1)
    distance = np.abs(np.searchsorted(drawn, values, "right") / len(drawn) - truth.cdf(values)).max()
    assert distance < np.sqrt(np.log(2 / FALSE_ALARM) / (2 * len(drawn)))  # Dvoretzky, Kiefer and Wolfowitz


def test_every_order_of_a_shuffle_is_as_likely():
    rng, orders = Random(0), []
    for _ in range(6000):
        rng.shuffle(cards := ["a", "b", "c"])
        orders.append("".join(cards))
    counts = np.unique(orders, return_counts=True)[1]
    assert len(counts) == 6
    assert stats.chisquare(counts).pvalue > FALSE_ALARM


def everything(state, action, rng):
    cards, rows, row = [1, 2, 3, 4], GRID.copy(), np.arange(5)
    rng.shuffle(cards), rng.shuffle(rows), rng.shuffle(row)
    total = rng.random() + rng.random(3)[2] + rng.uniform() + rng.uniform(1, 3, size=2)[1] + rng.normal(scale=2.0)
    total += rng.exponential(2) + rng.normal(WEIGHTS, 1.0)[3] + rng.poisson(lam=3) + rng.poisson(50.0, (2, 2))[1, 1]
    total += rng.integers(9) + rng.integers(-4, 9) + rng.integers(1, 6, endpoint=True) + rng.integers(5, size=2).sum()
    total += rng.integers(3, dtype=np.int32) + rng.binomial(20, 0.4) + rng.choice(7) + rng.choice(range(10, 30, 5))
    total += rng.choice((2, 4), p=(0.9, 0.1)) + rng.choice(cards) + rng.choice(WEIGHTS, p=WEIGHTS) + rng.choice(GRID)[1]
    total += rng.choice(9, 3, replace=False)[2] + rng.choice(row, size=(2, 2))[1, 0] + rng.permutation(6)[0]
    total += rng.choice(4, size=2, replace=False, p=WEIGHTS)[1] + rng.permutation(row)[1]
    return state + 1, total + cards[0] + 10 * rows[0, 1] + 100 * row[0], state == 3


def test_compiled_code_draws_what_plain_code_does():
    plain, compiled = (
        mcrs.rollout(Simulator(lambda rng: 0, everything, n_actions=1, compile=it), [0] * 4, episodes=50, rng=0)
        for it in (False, True)
    )
    assert len(np.unique(plain.reward)) == 200
    np.testing.assert_allclose(plain.reward, compiled.reward, rtol=1e-14)


def wrong_draw(state, action, rng):
    if action < 3:
        value = rng.integers(3, 3) if action == 0 else rng.poisson(-1) if action == 1 else rng.binomial(3, 1.5)
        return 0, 1.0 * value, True
    if action < 6:
        return (
            0,
            rng.normal(0, -1) if action == 3 else rng.exponential(np.nan) if action == 4 else rng.uniform(2, 1),
            True,
        )
    return 0, 1.0 * (rng.choice(2, p=(0.5, 0.6)) if action == 6 else rng.choice(0)), True


@pytest.mark.parametrize("compile", [False, True])
def test_wrong_arguments_name_the_draw(compile):
    env = Simulator(lambda rng: 0, wrong_draw, n_states=1, n_actions=8, compile=compile)
    names = "integers", "poisson", "binomial", "normal", "exponential", "uniform", "choice", "choice"
    for action, name in enumerate(names):
        with pytest.raises(ValueError, match=f"rng.{name} "):
            mcrs.policy_value(env, [action], episodes=1)
