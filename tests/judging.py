"""What counts as an honest answer, and logs whose answers are known."""

import functools

import mcrs
import numpy as np
from support import assert_share_at_least

ROW = np.arange(4000)
STATE, ACTION = ROW % 2, ROW // 2 % 2
REWARD = 1.0 * (np.where(ACTION, 8, 2) > ROW // 4 % 10)  # action 1 earns exactly 0.8, and action 0 earns 0.2
read = mcrs.Episodes.from_frame


def bandit_log(**columns):
    return read(columns, episode=None, extra=[name for name in columns if name.startswith("x_")])


def trial(action=ACTION, state=STATE):
    return bandit_log(state=state, action=action, reward=REWARD, behavior_prob=np.full(4000, 0.5))


@functools.cache
def stays(episodes=3000):
    return mcrs.rollout(mcrs.envs.icu_sepsis(), mcrs.envs.icu_sepsis_clinician(), episodes=episodes, rng=0).to_frame()


def covers(estimate, truth):
    low, high = estimate.confidence_interval
    return low <= truth <= high


def assert_seldom_falsely_confident(estimate, truth, runs=300):
    """Of `estimate(rng)` over many samples, at most 8% are reliable and yet far from the truth. Gives them all."""
    results = [estimate(np.random.default_rng(seed)) for seed in range(runs)]
    is_right = [abs(it.value - truth) <= 2 * it.standard_error and covers(it, truth) for it in results]
    assert_share_at_least([right or not it.reliable for it, right in zip(results, is_right, strict=True)], 0.92)
    return results
