"""That a table was estimated, or learned from some episodes, is not forgotten."""

import pickle

import mcrs
import numpy as np
import pandas as pd
import pytest
from judging import read, stays, trial
from mcrs import Policy, exact
from support import assert_near


def coins(seed=0):
    """Every policy is worth 0.5."""
    rng = np.random.default_rng(seed)
    columns = {name: rng.integers(size, size=6000) for name, size in (("state", 500), ("action", 2), ("reward", 2))}
    return pd.DataFrame({"episode": 7 * np.arange(6000), **columns, "behavior_prob": 0.5})


FRAME = coins()
LOG = read(FRAME)
Q = mcrs.action_values(LOG)
LUCKY = Policy.greedy(Q)
DERIVED = {
    "soften": lambda: LUCKY.soften(0.1),
    "mix": lambda: Policy.uniform(LOG).mix(LUCKY, 0.5),
    "restrict": lambda: LUCKY.restrict(Policy.uniform(LOG), 1.5),
    "probabilities": lambda: Policy(0.5 * LUCKY.probabilities + 0.25),
    "value": lambda: Policy.softmax(np.where(Q.count > 1, Q.value, 0.5), 0.1),
    "argmax": lambda: np.nan_to_num(Q.value).argmax(axis=1),
    "control": lambda: mcrs.control.off_policy(LOG).policy,
    "control.q": lambda: Policy.greedy(mcrs.control.off_policy(LOG).q),
    "initial": lambda: mcrs.control.off_policy(read(coins(1)), initial=LUCKY).policy,
    "another table": lambda: Policy.greedy(mcrs.action_values(read(coins(1)), LUCKY)),
    "a lower bound": lambda: Policy.greedy(np.nan_to_num(Q.confidence_interval[0]).clip(-9, 9) + Q.count),
    "act": lambda: LUCKY.act,
    "pickle": lambda: Policy.greedy(pickle.loads(pickle.dumps(Q.value))),
}
SOURCES = {
    "a slice": lambda: LOG[:5],
    "filtered": lambda: read(FRAME.iloc[::2]),
    "corrected": lambda: read(FRAME.assign(reward=FRAME.reward.mask(FRAME.index < 5, 2))),
    "shuffled": lambda: read(FRAME.sample(frac=1, random_state=0)),
    "parts": lambda: [read(FRAME.iloc[:3000]), read(FRAME.iloc[3000:])],
    "small parts": lambda: (read(FRAME.iloc[first : first + 3]) for first in range(0, 60, 3)),
    "with new ones": lambda: read(pd.concat([FRAME[:100], coins(1).assign(episode=FRAME.episode + 1)])),
    "beside new ones under old ids": lambda: [read(coins(1)), read(FRAME[:3000])],
}


@pytest.mark.parametrize("route", DERIVED)
def test_a_derived_policy_is_not_judged_on_the_episodes_that_taught_it(route):
    with pytest.raises(ValueError, match="split"):
        mcrs.policy_value(LOG, DERIVED[route]())


@pytest.mark.parametrize("call", [mcrs.policy_value, mcrs.state_values, mcrs.action_values, mcrs.return_distribution])
@pytest.mark.parametrize("source", SOURCES)
def test_those_episodes_are_known_again(source, call):
    with pytest.raises(ValueError, match="split"):
        call(SOURCES[source](), LUCKY)


def test_they_are_known_from_a_file_and_under_new_ids(tmp_path):
    frame = stays()
    mcrs.save(tmp_path / "policy", Policy.greedy(mcrs.action_values(read(frame))))
    with pytest.raises(ValueError, match="split"):
        mcrs.policy_value(
            read(frame[frame.episode % 2 == 0].eval("episode = 5 - episode")), mcrs.load(tmp_path / "policy")
        )


@pytest.mark.parametrize("seed", range(1, 6))
def test_new_episodes_under_old_ids_are_not_refused(seed):
    for frame in (coins(seed), coins(seed).assign(state=FRAME.state), coins(seed)[:4]):
        assert mcrs.policy_value(read(frame), LUCKY).episodes == len(frame)
        assert mcrs.policy_value([LOG, read(frame)]).episodes == 6000 + len(frame)
    assert_near(mcrs.policy_value(read(coins(seed)), LUCKY), 0.5)


def test_an_estimated_policy_stays_estimated():
    log = trial()
    usual = Policy.estimate(log)
    for behavior in (usual, usual.soften(0), usual.mix(usual, 0.5), usual.probabilities, Policy(usual.probabilities)):
        for call in (mcrs.policy_value, mcrs.state_values):
            assert "is estimated" in " ".join(call(log, [1, 1], behavior=behavior).assumptions)


@pytest.fixture(scope="module")
def cut(lake):
    return mcrs.rollout(lake, exact.solve(lake).policy, episodes=20_000, time_limit=10, rng=0)


def test_a_mean_cannot_finish_a_distribution(lake, cut):
    with pytest.raises(ValueError, match="nothing of its distribution"):
        mcrs.return_distribution(cut, tail=exact.solve(lake).state_values)


def test_tail_under_another_discount(lake, cut):
    best = exact.solve(lake).policy
    values = mcrs.state_values(lake, best, gamma=0.9, episodes=1000, rng=0)
    for tail in (values, values.value, exact.state_values(lake, best, gamma=0.9)):
        with pytest.raises(ValueError, match=r"gamma=0\.9, but"):
            mcrs.policy_value(cut, gamma=0.99, tail=tail)
    truth = exact.state_values(lake, best, gamma=0.99)
    assert_near(mcrs.policy_value(cut, gamma=0.99, tail=truth), truth[0])


def test_tables_fitted_to_the_same_log_are_not_taken_as_the_truth(cut):
    train, test = cut.split(0.5, rng=0)
    tail = np.nan_to_num(mcrs.state_values(train, tail=0).value)
    assert "tail was fitted" in mcrs.policy_value(train, tail=tail).doubts[0]
    assert "tail was fitted" in mcrs.state_values(train, tail=tail)[0].doubts[0]
    assert not mcrs.policy_value(test, tail=tail).doubts
    assert "q was fitted" in " ".join(mcrs.policy_value(LOG, Policy.uniform(LOG), estimator="dr", q=Q).reasons)


def test_no_message_offers_tail_0_without_a_warning(cut):
    uneven = [cut, mcrs.rollout(mcrs.envs.random_walk(), [[0.5, 0.5]] * 5, episodes=50, time_limit=3, rng=0)]
    timed = mcrs.Simulator(lambda rng: 0, lambda state, action, rng: (0, 1, False, True), n_states=1, n_actions=1)
    for call in (
        lambda: mcrs.state_values(cut),
        lambda: mcrs.policy_value(uneven),
        lambda: mcrs.state_values(timed, [0], episodes=1),
    ):
        with pytest.raises(ValueError, match=r"tail=0 .* changes the question"):
            call()
