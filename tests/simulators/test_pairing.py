"""Policies that are compared on the same luck."""

import mcrs
import numpy as np
import pytest
from mcrs import Policy, Simulator, exact
from problems import refill, shop, shop_by_hand
from scipy import stats
from support import FALSE_ALARM, assert_near, assert_same_bits, walk

MODEL = shop_by_hand()
RULES = {"to 6": refill(3, 6), "to 7": refill(3, 7)}
GAP = exact.policy_value(MODEL, RULES["to 7"]) - exact.policy_value(MODEL, RULES["to 6"])


@pytest.mark.parametrize("env", [shop(), shop(compile=True), shop(n_states=9), MODEL], ids=repr)
def test_the_difference_is_right_and_far_more_precise(env):
    found = mcrs.compare(env, RULES, estimators="wis", episodes=5000, rng=0)
    difference = found.difference["to 7", "to 6"]
    assert_near(difference, GAP)
    assert difference.value == pytest.approx(found["to 7", "wis"].value - found["to 6", "wis"].value)
    assert_near(found["to 6", "wis"], exact.policy_value(MODEL, RULES["to 6"]))
    assert sum(it.standard_error**2 for it in found.estimates.values()) > 10 * difference.standard_error**2
    assert_same_bits(found, mcrs.compare(env, RULES, estimators="wis", episodes=5000, rng=0, threads=3))


def test_its_interval_covers():
    runs = [
        mcrs.compare(shop(n_states=9, compile=True), RULES, estimators="wis", episodes=500, rng=it) for it in range(600)
    ]
    hits = sum(low <= GAP <= high for low, high in (it.difference["to 7", "to 6"].confidence_interval for it in runs))
    assert stats.binomtest(hits, len(runs), 0.95).pvalue > FALSE_ALARM


def test_the_world_is_lined_up_again_at_each_step():
    def step(count, action, rng):
        luck = rng.normal()
        rng.random(size=action * 5)
        return count + 1, 100 * luck + action * rng.random(), count == 3

    env = Simulator(lambda rng: 0, step, n_actions=2)
    policies = {"none": Policy.always(0), "some": Policy.from_rule(lambda count, rng: rng.integers(2, size=9)[count])}
    difference = mcrs.compare(env, policies, episodes=2000, rng=0).difference["some", "none"]
    assert_near(difference, 1)
    assert difference.standard_error < 0.02  # of the policy's own draws alone, it is 0.0144


def test_tolerance_is_for_the_differences():
    found = mcrs.compare(shop(compile=True), {**RULES, "never": refill(0, 0)}, tolerance=0.5, rng=0)
    assert found.converged
    assert max(np.diff(it.confidence_interval)[0] for it in found.difference.values()) <= 1
    close = mcrs.compare(shop(compile=True), RULES, tolerance=0.5, rng=0)
    assert close.converged
    assert np.diff(close["to 6", "wis"].confidence_interval) > 1
    assert mcrs.compare(shop(), RULES, tolerance=0.001, episodes=1500, rng=0).converged is False
    unpaired = mcrs.compare(MODEL, RULES, tolerance=2, estimators="wdr", rng=0)
    assert np.diff(unpaired.difference["to 6", "to 7"].confidence_interval) <= 4


def test_policies_that_never_part():
    twins = mcrs.compare(
        MODEL, {"a": refill(3, 6), "b": refill(3, 6) | {7: 1}}, estimators="wis", tolerance=0.01, rng=0
    )
    assert (twins.difference["a", "b"].confidence_interval, twins.converged) == ((0, 0), True)
    # A simulator might still come to the state where they differ, and only the values' own intervals can say.
    unsure = mcrs.compare(shop(), {"a": refill(3, 6), "b": refill(3, 6) | {7: 1}}, episodes=5000, rng=0)
    low, high = unsure.difference["a", "b"].confidence_interval
    assert unsure.difference["a", "b"].reliable
    assert -np.inf < low < 0 < high < np.inf


def test_gymnasium_episodes_share_their_seeds():
    rules = {limit: Policy.from_rule(lambda hand, rng, limit=limit: hand[0] < limit) for limit in (17, 18)}
    found = mcrs.compare(mcrs.from_gymnasium("Blackjack-v1"), rules, episodes=1500, rng=0)
    assert found.difference[17, 18].standard_error < 0.7 * found[17, "wis"].standard_error


def test_judging_has_other_luck_than_learning():
    seen = []
    env = Simulator(lambda rng: seen.append(rng.random()) or 0, lambda it, a, rng: (0, a, True), n_actions=2)
    mcrs.policy_value(env, mcrs.control.on_policy(env, episodes=50, rng=0).policy, episodes=50, rng=0)
    assert len(set(seen)) == len(seen) >= 100


def test_other_estimators_take_as_many_episodes():
    found = mcrs.compare(walk(), {"left": [0] * 5, "right": [1] * 5}, tolerance=0.05, rng=0)
    assert [name for _, name in found.estimates] == ["wis", "wdr", "model"] * 2
    assert len({it.episodes for it in found.estimates.values()}) == 1
