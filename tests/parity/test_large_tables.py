"""Large tables list their visits, and improve their policy on several threads. The answers stay the same."""

from functools import partial

import mcrs
import numpy as np
import pytest
from support import assert_same_bits, random_mdp, random_policy

APART = 8192  # states this far apart compete for one place in a list's index


@pytest.mark.parametrize("estimator", ["is", "wis", "pdis", "wdais"])
@pytest.mark.parametrize("visits", ["first", "every"])
def test_states_far_apart_have_the_values_of_states_side_by_side(estimator, visits):
    env = random_mdp(0, 7, 3)
    log, target = mcrs.rollout(env, random_policy(env, 0), episodes=3000, rng=0), random_policy(env, 1)
    frame = log.to_frame()[["episode", "state", "action", "reward", "behavior_prob"]]
    wide = mcrs.Episodes.from_frame(frame.assign(state=frame.state * APART))
    wide = mcrs.Episodes(wide.log.recoded(range(8 * APART), wide.actions))  # from_frame would close the gaps
    values = partial(mcrs.action_values, gamma=0.9, estimator=estimator, visits=visits)
    compact, spread = values(log, target), values(wide, np.repeat(target, APART, axis=0))
    for name in ("value", "standard_error", "count"):
        np.testing.assert_allclose(getattr(spread, name)[::APART][:7], getattr(compact, name)[:7], rtol=1e-9)


@pytest.fixture(scope="module")
def large():
    states, rng = 40_000, np.random.default_rng(0)
    state, action, branch = np.indices((states, 3, 5)).reshape(3, -1)
    onward, rewards = rng.integers(states, size=len(state)), rng.normal(size=len(state))
    chances, start = np.full(len(state), 0.2), np.full(states, 1 / states)
    return mcrs.MDP.from_outcomes(state, action, onward, chances, rewards, branch == 0, start=start)


@pytest.mark.parametrize("method", ["on_policy", "exploring_starts", "off_policy"])
def test_control_ends_greedy_with_the_same_bits_on_any_threads(method, large):
    learn = partial(getattr(mcrs.control, method), large, episodes=300_000, rng=0)
    learned = learn(threads=3)
    assert_same_bits(learned, learn(threads=1))
    q, greedy = learned.checkpoint.state.q, learned.checkpoint.state.greedy
    np.testing.assert_allclose(q[np.arange(len(q)), greedy], q.max(axis=1), rtol=1e-11)
