"""Models and policies in every form, and the errors for bad ones."""

import mcrs
import numpy as np
import pytest
from mcrs import MDP, Policy
from scipy import sparse
from support import assert_same_bits, random_mdp, random_policy, stick_on_20

RNG = np.random.default_rng(0)
P = RNG.multinomial(16, [0.25] * 4, (4, 2)) / 16  # exact in single precision
R, PI = RNG.integers(-3, 4, (4, 2, 4)).astype(float), np.array([[0.25, 0.75], [1, 0], [0.5, 0.5], [0.5, 0.5]])
COMMON = {"start": [0.5, 0.25, 0.25, 0], "terminal": [3]}


def result(env=None, policy=PI):
    return mcrs.action_values(env or MDP.from_arrays(P, R, **COMMON), policy, episodes=500, rng=0)


def changed(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda a: np.repeat(a, 2, axis=0)[::2],
        lambda a: a.astype(np.float32),
        lambda a: a.astype(">f8"),
        np.ndarray.tolist,
    ],
    ids=["transposed", "strided", "float32", "big-endian", "list"],
)
def test_any_array_gives_the_same_bits(form):
    assert_same_bits(result(MDP.from_arrays(form(P), form(R), **COMMON), form(PI)), result())


def test_every_layout_gives_the_same_bits():
    by_action = P.transpose(1, 0, 2), R.transpose(1, 0, 2)
    outcomes = MDP.from_arrays(P, R, **COMMON).outcomes
    order = RNG.permutation(len(outcomes.state))
    for env in [
        MDP.from_arrays(*by_action, layout="action-first", **COMMON),
        MDP.from_arrays(
            *([sparse.csr_matrix(part) for part in it] for it in by_action), layout="action-first", **COMMON
        ),
        MDP.from_arrays(sparse.coo_array(P), sparse.csr_array(R.reshape(8, 4)), **COMMON),
        MDP.from_arrays(changed(P, 3, np.nan), R, start=COMMON["start"], terminal=np.arange(4) == 3),
        MDP.from_outcomes(*(column[order].astype(float).tolist() for column in outcomes), start=COMMON["start"]),
    ]:
        assert_same_bits(result(env), result())
    by_pair = MDP.from_arrays(P, (P * R).sum(axis=2), **COMMON)
    assert mcrs.exact.policy_value(by_pair, PI) == pytest.approx(
        mcrs.exact.policy_value(MDP.from_arrays(P, R, **COMMON), PI)
    )


def test_every_form_of_policy_gives_the_same_bits(game):
    table = Policy.from_function(game, stick_on_20).probabilities
    frame = Policy.from_function(game, stick_on_20).to_frame().sample(frac=1, random_state=0)
    forms = [
        table,
        table.argmax(axis=1),
        [stick_on_20(hand) for hand in game.states],
        {tuple(hand): stick_on_20(hand) for hand in game.states},
        lambda hand: [hand.player >= 20, hand.player < 20],
        lambda hand: {stick_on_20(hand): 1.0},
        Policy(table[::-1, ::-1], states=game.states[::-1], actions=["hit", "stick"]),
        Policy.from_frame(frame),
    ]
    for form in forms:
        assert_same_bits(result(game, form), result(game, stick_on_20))


@pytest.mark.parametrize("row", [[0, 0], [np.nan, np.nan], [-7, 99]])
def test_rows_of_terminal_states_may_hold_anything(row):
    assert_same_bits(result(policy=Policy(changed(PI, 3, row))), result())
    assert mcrs.exact.state_values(MDP.from_arrays(P, R, **COMMON), changed(PI, 3, row))[3] == 0


def test_labels():
    env = MDP.from_outcomes(
        ["a", "a", "b"],
        ["go", "stay", "go"],
        ["b", "a", "b"],
        [1, 1, 1],
        [1, 0, 2],
        [0, 0, 1],
        start="a",
        states=["b", "a"],
        actions=["stay", "go"],
        allowed=[[0, 1], [1, 1]],
    )
    q = mcrs.action_values(env, {"a": "go", "b": "go"}, episodes=10, exploring_starts=True, rng=0)
    assert (q["a", "stay"].value, float(q["b", "go"])) == (3, 2)
    assert np.isnan(np.asarray(q)[0, 0])
    assert Policy.greedy(q).soften(0.5)["b"].tolist() == [0, 1]
    with pytest.raises(KeyError, match="'c' is not among"):
        q["c", "go"]
    with pytest.raises(ValueError, match=r"state 'b', action 'stay'.*not allowed"):
        result(env, ["stay", "go"])
    with pytest.raises(ValueError, match=r"state 'b'.*no probabilities"):
        result(env, {"a": "go"})
    with pytest.raises(mcrs.NonTerminatingError, match="state 'a'"):
        result(env, ["go", "stay"])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: MDP.from_arrays(changed(P, (1, 0), 0.2), R, **COMMON),
            r"state 1, action 0: the probabilities sum to 0.8",
        ),
        (lambda: MDP.from_arrays(changed(P, (1, 0), 0), R, **COMMON), r"state 1, action 0.*sum to 0.*allowed="),
        (lambda: MDP.from_arrays(changed(P, 1, 0), R, **COMMON), r"state 1.*terminal="),
        (lambda: MDP.from_arrays(changed(P, (2, 1, 0), np.nan), R, **COMMON), r"state 2, action 1.*NaN"),
        (lambda: MDP.from_arrays(changed(P, (0, 1), [1.5, -0.5, 0, 0]), R, **COMMON), r"state 0, action 1.*-0.5"),
        (lambda: MDP.from_arrays(P, changed(R, 0, np.inf), **COMMON), r"state 0, action 0: a reward is inf"),
        (lambda: MDP.from_arrays(P.transpose(1, 0, 2), R, **COMMON), r"\(S, A, S\).*action-first"),
        (lambda: MDP.from_arrays(P, R[:, :, :2], **COMMON), "rewards must have the shape"),
        (lambda: MDP.from_arrays(P, R, start=[0.5, 0, 0, 0], terminal=[3]), "start sum to 0.5"),
        (lambda: MDP.from_arrays(P, R, start=3, terminal=[3]), "terminal"),
        (lambda: MDP.from_arrays(P, R, start=9), "start is 9"),
        (lambda: MDP.from_outcomes([0], [0], [5], [1], [0], [1], start=[1.0]), "next_state is 5 in row 0"),
        (lambda: MDP.from_outcomes([0, -1], [0, 0], [0, 0], [1, 1], [0, 0], [1, 1], start=0), "state is -1 in row 1"),
        (lambda: MDP.from_outcomes([0], [0], [1], [1], [0], [0], start=0), "mark it as terminal"),
        (lambda: MDP.from_outcomes([0], [0, 1], [0], [1], [0], [1], start=0), "action must have the shape"),
        (lambda: result(policy=changed(PI, 1, 0.3)), "state 1: the policy's probabilities sum to 0.6"),
        (lambda: result(policy=changed(PI, (2, 0), np.nan)), "state 2.*NaN"),
        (lambda: result(policy=changed(PI, 0, [2, -1])), "state 0.*-1"),
        (lambda: result(policy=PI.T), r"shape \(2, 4\)"),
        (lambda: result(policy=[0, 2, 0, 0]), "action 2 in state 1"),
        (lambda: Policy([[0.5, 0.4]]), "sum to 0.9"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.filterwarnings("ignore:.*latest versioned environment")
@pytest.mark.parametrize("call", [mcrs.state_values, mcrs.policy_value, mcrs.rollout])
def test_a_policy_that_never_ends(call):
    cliff = mcrs.from_gymnasium("CliffWalking")
    with pytest.raises(mcrs.NonTerminatingError, match="never end"):
        call(cliff, [0] * 48, episodes=1)
    with pytest.raises(mcrs.NonTerminatingError, match="max_steps=50"):
        call(cliff, Policy.uniform(cliff), episodes=100, max_steps=50, rng=0)


def test_an_episode_of_exactly_max_steps_is_whole():
    env = mcrs.envs.random_walk(599)
    assert mcrs.rollout(env, [1] * 599, episodes=50, max_steps=300).lengths.tolist() == [300] * 50
    assert not mcrs.rollout(env, [1] * 599, episodes=50, time_limit=300).truncated.any()
    assert mcrs.rollout(env, [1] * 599, episodes=50, time_limit=299).truncated.all()


def test_a_behaviour_policy_that_does_not_cover_the_target(game):
    log = mcrs.rollout(game, stick_on_20, episodes=1000, rng=0)
    for call in [
        lambda: mcrs.state_values(game, ["stick"] * 200, behavior=stick_on_20, episodes=10),
        lambda: mcrs.action_values(log, ["stick"] * 200, behavior=stick_on_20),
        lambda: mcrs.policy_value(game, ["stick"] * 200, behavior=stick_on_20, episodes=10),
        lambda: mcrs.control.off_policy(game, behavior=stick_on_20, episodes=10),
    ]:
        with pytest.raises(mcrs.SupportError, match=r"state Hand\(player=1\d.*action 'stick'"):
            call()
    assert "never does" in " ".join(mcrs.policy_value(log, ["stick"] * 200, behavior=stick_on_20).reasons)


@pytest.mark.parametrize(
    "keywords",
    [
        {"time_limit": 5},
        {"first_action": 0},
        {"reward": "cost"},
        {"clip": 2},
        {"baseline": 1},
        {"q": PI},
        {"tail": 0},
        {"lookahead": 2},
        {"gamma": 1.1},
        {"visits": "all"},
    ],
)
def test_a_keyword_that_makes_no_sense_is_an_error(keywords):
    with pytest.raises(ValueError, match=next(iter(keywords)).replace("_", ".")):
        mcrs.state_values(MDP.from_arrays(P, R, **COMMON), PI, episodes=10, **keywords)


def test_merge_pools_runs_and_refuses_what_it_must():
    env, policy = random_mdp(0), random_policy(random_mdp(0), 0)
    for call in (mcrs.state_values, mcrs.policy_value):
        first, second = call(env, policy, episodes=100, rng=0), call(random_mdp(0), policy, episodes=300, rng=1)
        weights = [getattr(it, "count", it.episodes) for it in (first, second)]
        pooled = first.merge(second)
        assert pooled.episodes == 400
        np.testing.assert_allclose(pooled.value * sum(weights), first.value * weights[0] + second.value * weights[1])
        for other, message in [
            (call(env, policy, episodes=50, rng=0), "share a seed"),
            (call(env, policy, episodes=50, gamma=0.5), "gamma"),
            (call(env, Policy.uniform(env), episodes=50), "policy"),
            (call(random_mdp(1), policy, episodes=50), "environment"),
        ]:
            with pytest.raises(ValueError, match=message):
                pooled.merge(other)


def test_policy_constructors():
    q = [[1, np.nan, 3], [0, 0, np.log(2)]]
    np.testing.assert_allclose(Policy.greedy(q).probabilities, [[0, 0, 1]] * 2)
    np.testing.assert_allclose(Policy.epsilon_greedy(q, 0.3).probabilities, [[0.15, 0, 0.85], [0.1, 0.1, 0.8]])
    np.testing.assert_allclose(Policy.softmax(q, 1)[1], [0.25, 0.25, 0.5])
    np.testing.assert_allclose(Policy.softmax(np.array(q) * 1e300, 1e-20).probabilities, [[0, 0, 1]] * 2)
    np.testing.assert_allclose(Policy([[1, 0]]).mix([[0, 1]], 0.25).probabilities, [[0.75, 0.25]])


def test_restrict_scales_what_is_not_capped():
    target, behavior = RNG.dirichlet(np.full(5, 0.4), (2, 200))
    table = Policy(target).restrict(behavior, 1.5).probabilities
    scale = (table / target).max(axis=1, keepdims=True)
    np.testing.assert_allclose(table, np.minimum(scale * target, 1.5 * behavior), atol=1e-12)
    np.testing.assert_allclose(table.sum(axis=1), 1)


def test_changing_an_input_afterwards_changes_nothing():
    arrays = [
        P.copy(),
        R.copy(),
        np.array(COMMON["start"]),
        np.ones((4, 2), bool),
        PI.copy(),
        np.arange(3.0),
        np.arange(3, dtype=np.int32),
    ]
    env, policy = MDP.from_arrays(*arrays[:2], start=arrays[2], allowed=arrays[3], terminal=[3]), Policy(arrays[4])
    log = mcrs.Episodes.from_frame(
        {"episode": arrays[6], "reward": arrays[5], "state": arrays[6], "cost": arrays[5]}, extra="cost"
    )
    for array in arrays:
        array[...] = 0
    assert_same_bits(result(env, policy), result())
    assert all(column.tolist() == [0, 1, 2] for column in (log.ids, log.reward, log.state, log.extra["cost"]))
    for owned in (env.allowed, env.start, policy.probabilities, log.reward, result().value):
        assert not owned.flags.writeable


def test_labels_from_the_columns_and_numbers_as_labels():
    env = MDP.from_outcomes(
        [(0, 0), (0, 0), (0, 1)],
        [0, 1, 0],
        [(0, 1), (0, 1), (1, 1)],
        [1] * 3,
        [1, 5, 2],
        [0, 0, 1],
        start={(0, 1): 0.5, (0, 0): 0.5},
        actions=[1, 0],
        allowed=[[1, 1], [1, 0], [0, 0]],
    )
    assert env.states == ((0, 0), (0, 1), (1, 1))
    assert mcrs.exact.policy_value(env, [0, 1, 1]) == mcrs.exact.policy_value(env, {(0, 0): 0, (0, 1): 1}) == 4.5
