"""States that are found as they come."""

import dataclasses
import enum
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import mcrs
import numpy as np
import pytest
from mcrs import Policy, Simulator, control, exact
from problems import Cell, grid, grid_by_hand, refill, shop, shop_by_hand, wander
from scipy import stats
from support import FALSE_ALARM, assert_near, assert_same_bits, walk, walk_reset, walk_step

both_ways = pytest.mark.parametrize("compile", [False, True])
GRID, SHOP = grid_by_hand(), shop_by_hand()


def by_label(table, model, found):
    return np.asarray(table)[[model.states.index(state) for state in found.states]]


@both_ways
def test_tables_have_the_labels_that_were_met(compile):
    env, options = grid(compile=compile), {"episodes": 20_000, "rng": 0}
    values = mcrs.state_values(env, wander, **options)
    assert values.states == GRID.states
    assert type(values.states[0]) is Cell
    assert values[Cell(1, 2)].value == values[1, 2].value == values.value[6]
    assert_near(values, exact.state_values(GRID, wander))
    for more in ({"visits": "every", "gamma": 0.9}, {"exploring_starts": True}, {"start": {Cell(2, 1): 1}}):
        q = mcrs.action_values(env, wander, **options, **more)
        assert_near(q, by_label(exact.action_values(GRID, wander, gamma=more.get("gamma", 1)), GRID, q))
    tails = dict(zip(GRID.states, exact.state_values(GRID, wander), strict=True))
    assert_near(mcrs.state_values(env, wander, lookahead=2, tail=tails, **options), list(tails.values()))
    assert mcrs.state_values(env, wander, tolerance=0.5, rng=0).converged


@pytest.mark.parametrize("estimator", ["wis", "pdis", "dr"])
def test_off_policy(estimator):
    env, options = grid(compile=True), {"episodes": 40_000, "rng": 0, "estimator": estimator}
    behavior = Policy.from_function(env, wander).soften(0.3)
    assert_near(mcrs.action_values(env, wander, behavior=behavior, **options), exact.action_values(GRID, wander))
    assert_near(mcrs.policy_value(env, wander, behavior=behavior, **options), exact.policy_value(GRID, wander))
    for call in (mcrs.policy_value, mcrs.state_values):
        with pytest.raises(mcrs.SupportError, match="state Cell"):
            call(env, Policy.uniform(env), behavior=wander, **options)


@both_ways
def test_every_form_of_policy_keeps_to_the_legal_actions(compile):
    env, rule = shop(compile=compile), refill(3, 7)
    table = Policy.from_function(SHOP, rule.get)
    same = [rule, rule.get, list(rule.values()), table, table.probabilities, Policy.from_function(env, rule.get)]
    found = [mcrs.policy_value(env, it, episodes=3000, rng=0) for it in same]
    assert len({it.value for it in found}) == 1
    assert_near(found[0], exact.policy_value(SHOP, rule))
    softened = {
        Policy.uniform(env): Policy.uniform(SHOP),
        Policy.always(0).soften(0.4): Policy.always(0).soften(0.4),
        table.soften(0.4): table.soften(0.4),
        same[-1].mix(Policy.uniform(env), 0.4): table.soften(0.4),
    }
    for own, truth in softened.items():
        assert_near(mcrs.policy_value(env, own, episodes=10_000, rng=0), exact.policy_value(SHOP, truth))
        assert exact.policy_value(SHOP, own) == pytest.approx(exact.policy_value(SHOP, truth))
    options = {"start": 4, "first_action": 2, "time_limit": 3}
    for estimator in ("wis", "wpdis"):
        found = mcrs.policy_value(
            env, rule, episodes=3000, rng=0, estimator=estimator, interval="likelihood", **options
        )
        assert_near(found, exact.policy_value(SHOP, rule, **options))


@pytest.mark.parametrize("labels", [(1, 0, 3), ("b", "a", "c")])
def test_a_results_arrays_keep_to_their_states(labels):
    def step(state, action, rng):
        place = labels.index(state)
        return labels[(place + 1) % 3], action == place, place == 2

    env = Simulator(lambda rng: labels[0], step, n_actions=3)
    q, learned = (
        mcrs.action_values(env, Policy.uniform(env), episodes=2000, rng=0),
        control.on_policy(env, episodes=2000, rng=0),
    )
    solved = exact.solve(env.to_mdp())
    for policy in (
        q.value.argmax(axis=1),
        learned.policy.probabilities,
        Policy.greedy(learned.q),
        Policy.greedy(solved.action_values),
    ):
        assert mcrs.policy_value(env, policy, episodes=5).value == 3


def test_labels_change_no_episode():
    numbered, policy = walk(), [[0.3, 0.7]] * 5
    logs = [
        mcrs.rollout(env, policy, episodes=3000, rng=0, time_limit=6)
        for env in (numbered, *(Simulator(walk_reset, walk_step, n_actions=2, compile=it) for it in (False, True)))
    ]
    for name in ("state", "action", "reward", "behavior_prob", "truncated", "last_state", "offsets"):
        np.testing.assert_array_equal(getattr(logs[0], name), getattr(logs[1], name))
        np.testing.assert_array_equal(getattr(logs[0], name), getattr(logs[2], name))


def far(rng):
    return 0, (0, False)


def roam(state, action, rng):
    step, (place, _) = state
    place += action * 10**12 + rng.integers(-20, 21)
    return (step + 1, (place, place > 0)), rng.random() + action * (place % 3), step == 7


@both_ways
def test_one_seed_gives_the_same_bits_on_any_threads_or_workers(compile):
    env = Simulator(far, roam, n_actions=2, compile=compile)
    uniform, episodes = Policy.uniform(env), 20_000 if compile else 1500
    with ThreadPoolExecutor(3) as threads, ProcessPoolExecutor(2) as processes:
        for call in (
            lambda **where: mcrs.action_values(env, uniform, episodes=episodes, rng=1, **where),
            lambda **where: mcrs.rollout(env, uniform, episodes=episodes, rng=1, **where),
            lambda **where: control.on_policy(env, episodes=episodes, batch=episodes // 5, rng=1, **where),
        ):
            first = call(threads=1)
            for where in ({"threads": 3}, {"executor": threads}, {"executor": processes}):
                assert_same_bits(first, call(**where))
    assert list(first.policy.states) == sorted(first.policy.states)
    assert len(first.policy.states) > 1000
    assert type(first.policy.states[0][1][1]) is bool


@pytest.mark.parametrize(
    ("learn", "options"),
    [
        (control.on_policy, {}),
        (control.on_policy, {"initial": 50, "visits": "every", "start": 5}),
        (control.on_policy, {"initial": refill(2, 5)}),
        (control.on_policy, {"initial": exact.action_values(SHOP, refill(2, 5))}),
        (control.exploring_starts, {}),
        (control.off_policy, {"epsilon": lambda n: 0.2}),
        (control.off_policy, {"behavior": Policy.uniform(shop()), "gamma": 0.99}),
        (control.policy_iteration, {"episodes_per_iteration": 4000, "iterations": 5}),
    ],
)
def test_control_learns_as_well_as_with_numbered_states(learn, options):
    options = options if learn is control.policy_iteration else {**options, "episodes": 20_000}
    values = []
    for env in (shop(compile=True, n_states=9), shop(compile=True)):
        policies = [learn(env, rng=seed, threads=1, **options).policy for seed in range(12)]
        values.append([exact.policy_value(SHOP, it) for it in policies])
    assert policies[0].states == range(9)
    np.testing.assert_array_equal(policies[0].allowed, SHOP.allowed)
    assert stats.ttest_ind(*values, equal_var=False).pvalue > FALSE_ALARM


def test_off_policy_control_weighs_a_new_state_by_how_it_was_played():
    """Each state is met once, and its returns are known, so Q is right only if the greedy tail is."""
    env = Simulator(
        lambda rng: (rng.integers(10**9), 0), lambda it, a, rng: ((it[0], it[1] + 1), a, it[1] == 1), n_actions=2
    )
    learned = control.off_policy(env, episodes=2000, epsilon=0.5, initial=lambda state: 1, rng=0)
    q = dict(zip(learned.policy.states, learned.q, strict=True))
    weights = dict(zip(learned.policy.states, learned.checkpoint.state.weights[..., 0], strict=True))
    firsts = [state for state in q if state[1] == 0 and not np.isnan(q[state]).all()]
    assert 0.7 < len(firsts) / 2000 < 0.8  # 0.75 take the greedy last action, with a standard error of 0.01
    for state in firsts:
        assert np.nanmax(q[state] - [0, 1]) == 1
        assert weights[state].sum() / weights[state[0], 1].sum() == pytest.approx(1 / 0.75)


def test_a_learner_goes_on_after_saving_and_acts_in_states_that_it_never_met(tmp_path):
    env = Simulator(far, roam, n_actions=2, legal=lambda state: [0] if state[0] == 3 else [0, 1])
    learned = control.on_policy(env, episodes=200, start=(2, (5, True)), rng=0)
    mcrs.save(tmp_path / "run", learned)
    more = learned.resume(episodes=200)
    assert_same_bits(more, mcrs.load(tmp_path / "run").resume(episodes=200, env=env))
    assert set(learned.policy.states) < set(more.policy.states)
    assert min(more.policy.states) == (2, (5, True))
    assert more.policy.act((0, (12345, True)), rng=0) in (0, 1)
    log = mcrs.rollout(env, more.policy, episodes=200, rng=1)
    assert not log.action[log.offsets[:-1] + 3].any()
    assert set(more.policy.states) <= set(more.evaluate(episodes=100, rng=0).states)


def test_runs_merge_by_label():
    first, second = (mcrs.state_values(grid(), wander, episodes=5, rng=seed) for seed in (0, 1))
    merged = first.merge(second)
    assert set(merged.states) == {*first.states, *second.states} != set(first.states)
    assert merged.count.sum() == first.count.sum() + second.count.sum()
    with pytest.raises(ValueError, match="the policy"):
        first.merge(mcrs.state_values(grid(), Policy.uniform(grid()), episodes=5, rng=1))


@both_ways
def test_a_clock(compile):
    env, model = shop(compile=compile, time_limit=3).with_clock(), shop_by_hand(3).with_clock()
    values = mcrs.state_values(env, lambda state: refill(3, 7)[state[1]], episodes=5000, rng=0)
    assert_near(values, by_label(exact.state_values(model, lambda state: refill(3, 7)[state[1]]), model, values))
    assert repr(pickle.loads(pickle.dumps(env))) == "<Simulator: states found as they come, 9 actions>"


@dataclasses.dataclass(frozen=True)
class Frozen:
    count: int


class Light(enum.Enum):
    RED, GREEN = range(2)


@pytest.mark.parametrize(
    "labels",
    [
        ["s2", "s10"],
        [Frozen(0), Frozen(1)],
        [Light.GREEN, Light.RED],
        [(np.int64(1), None), (np.int64(2), 0.5)],
        [3, "three"],
        [frozenset({1}), frozenset({1, 2})],
    ],
)
def test_any_hashable_will_do(labels):
    env = Simulator(lambda rng: labels[0], lambda state, action, rng: (labels[1], 1, state == labels[1]), n_actions=1)
    values = mcrs.state_values(env, Policy.uniform(env), episodes=40, threads=2)
    assert (len(values.states), values[labels[0]].value, values[labels[1]].value) == (2, 2, 1)


@dataclasses.dataclass(unsafe_hash=True)
class Hashed:
    count: int = 0


class Bare:
    def __init__(self, count=0):
        self.count = count

    def __repr__(self):
        return f"Bare({self.count})"


def in_place(state, action, rng):
    state.count += 1
    return state, 1, state.count == 3


def onward(state, action, rng):
    return (state[0] + 1, 7), 1.0, state[0] == 9


def start(rng):
    return 0, 7


@pytest.mark.parametrize(
    ("reset", "step", "message"),
    [
        (lambda rng: [1, 2], onward, r"state \[1, 2\] is not hashable"),
        (lambda rng: (0, np.zeros(2)), onward, r"state \(0, array\(\[0., 0.\]\)\) is not hashable"),
        (lambda rng: Hashed(), in_place, r"Hashed\(count=\d\) has been changed in place"),
        (lambda rng: Bare(), in_place, r"Bare\(\d\) has been changed in place"),
        (
            lambda rng: Bare(),
            lambda it, action, rng: (Bare(1), 1, it.count == 1),
            r"Bare\(0\) hold the same but are not",
        ),
    ],
)
def test_what_cannot_be_a_label_is_shown(reset, step, message):
    env = Simulator(reset, step, n_actions=1)
    with pytest.raises((TypeError, ValueError), match=message):
        mcrs.state_values(env, Policy.uniform(env), episodes=20)


def troubled(state):
    return range(state[0] != 2, 2 * (state[0] != 4) + (state[0] == 6))


@both_ways
def test_faults_show_the_state(compile):
    env = Simulator(start, onward, n_actions=2, legal=troubled, max_states=3, compile=compile)
    for first, policy, message in [
        (0, Policy.always(1), r"state \(3, 7\): .* pass max_states=3"),
        (3, Policy.always(1), r"state \(4, 7\): legal gives no action"),
        (5, Policy.always(1), r"state \(6, 7\): legal gives 2, which is not one of the actions"),
        (2, Policy.always(0), r"state \(3, 7\), action 0: the policy takes this action, which is not allowed"),
        (7, Policy.always(0), r"state \(7, 7\), action 0: the policy takes this action, which is not allowed"),
        (7, {(7, 7): 1}, r"state \(8, 7\): .* gives no probabilities"),
        (7, lambda state: [0, 1 / (state[0] - 6)], r"state \(8, 7\): the policy's probabilities"),
        (2, Policy.from_rule(lambda state, rng: 0), r"state \(3, 7\): the rule chose 0, which is not a legal"),
    ]:
        with pytest.raises(ValueError, match=message):
            mcrs.state_values(env, policy, episodes=5, start=(first, 7), threads=1)


@both_ways
def test_states_that_share_a_label_must_share_their_legal_actions(compile):
    env = Simulator(start, onward, n_actions=2, legal=troubled, observe=lambda state: state[1], compile=compile)
    with pytest.raises(ValueError, match="state 7: observe gives this label to states whose legal actions differ"):
        mcrs.state_values(env, Policy.uniform(env), episodes=5)


def test_keywords_that_do_not_suit():
    env = shop()
    for call, message in [
        (lambda: Simulator(start, onward, n_actions=1, terminal=[3]), "need n_states"),
        (lambda: Simulator(start, onward, n_actions=1, n_states=2, max_states=3), "max_states makes no sense"),
        (lambda: mcrs.policy_value(env, refill(1, 2), episodes=5, exploring_starts=True), "found as they come"),
        (lambda: mcrs.state_values(env, refill(1, 2), episodes=5, start=[0.5, 0.5]), "no order"),
        (
            lambda: control.on_policy(
                Simulator(start, onward, n_actions=2, legal=lambda it: [True, False]), episodes=1
            ),
            "mask",
        ),
        (lambda: mcrs.save("never written", Policy.from_function(env, lambda stock: 0)), "code"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_legal_with_numbered_states_is_their_mask():
    np.testing.assert_array_equal(shop(n_states=9).allowed, SHOP.allowed)


def untyped(state, action, rng):
    return state, len({"a": 1, 2: []}), True


def gamma(state, action, rng):
    return state, rng.gamma(2.0), True


def helper(state):
    return state.colour


def attribute(state, action, rng):
    return state, helper(state), True


def added(state, action, rng):
    return state, state + "text", True


def imports(state, action, rng):
    import math

    return state, math.pi, True


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (gamma, r"rng has no gamma, only random.*line \d+: return state, rng.gamma"),
        (attribute, r"Unknown attribute 'colour'.*line \d+: return state.colour"),
        (added, r"no implementation of add\(.*line \d+: return state, state \+"),
        (untyped, r"line \d+: return state, len"),
        (imports, r"IMPORT_NAME.*line \d+: import math"),
        (lambda state, action, rng: ((state, 1), 0.0, False), "one type of state"),
        (lambda state, action, rng: (state, 0.0), "step must return"),
    ],
)
def test_a_failure_to_compile_names_its_cause_and_line(step, message):
    with pytest.raises(TypeError, match=message) as caught:
        Simulator(lambda rng: 0, step, n_actions=1, compile=True)
    assert (step is gamma) == ("rng has" in str(caught.value))
    assert "test_labels_found.py" in str(caught.value)
    assert "\n" not in str(caught.value)
