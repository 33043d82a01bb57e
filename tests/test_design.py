"""What the design promises beyond the layers, which `make lint` checks."""

import ast
import copy
import pickle
import re
import sys
from pathlib import Path

import mcrs
import numpy as np
import pytest
from mcrs.core import reduction
from mcrs.core.types import Floats
from mcrs.estimators.bulk import NO_BULK
from mcrs.estimators.estimator import Estimator
from mcrs.estimators.point import mean_of
from mcrs.estimators.registry import ESTIMATORS
from mcrs.estimators.sample import Pass
from mcrs.estimators.terms import ByEpisode
from support import assert_same_bits, random_mdp, random_policy

SOURCES = {path: path.read_text("utf-8") for path in Path(mcrs.__file__).parent.rglob("*.py")}
ENV = random_mdp(0)
TARGET = mcrs.Policy(random_policy(ENV, 1))
LOG = mcrs.rollout(ENV, random_policy(ENV, 0), episodes=40_000, rng=0)
PARTS = [LOG[first : first + 4000] for first in range(0, len(LOG), 4000)]
CENSORED_PARTS = [*PARTS[:3], mcrs.rollout(ENV, random_policy(ENV, 0), episodes=100, time_limit=2, rng=1), PARTS[3]]


def test_only_third_parties_are_imported_inside_functions():
    inner = set()
    for source in SOURCES.values():
        for function in (it for it in ast.walk(ast.parse(source)) if isinstance(it, ast.FunctionDef)):
            for node in ast.walk(function):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    inner.add((getattr(node, "module", None) or node.names[0].name).partition(".")[0])
    assert "scipy" in inner
    assert not inner & {"mcrs", *sys.stdlib_module_names}


def test_no_bag_of_locals_and_few_untyped_values():
    text = "".join(SOURCES.values())
    assert "locals()" not in text
    assert len(re.findall(r"\bAny\b", text)) < 0.02 * text.count("\n")


class FirstRewards(ByEpisode):
    terms: Floats

    @classmethod
    def map(cls, part, sample):
        return cls(NO_BULK, (part.weighted.step_ratios() * part.log.reward)[part.log.offsets[:-1]])


class FirstReward(Estimator):
    passes = (FirstRewards,)

    def estimate(self, sample):
        return mean_of(sample[FirstRewards].terms)


def test_a_new_estimator_takes_its_classes_and_one_entry_in_the_registry(monkeypatch):
    monkeypatch.setitem(ESTIMATORS, "first", FirstReward())
    expected = mcrs.policy_value(LOG, TARGET, estimator="pdis", gamma=0, interval="t")
    compared = mcrs.compare(iter(PARTS), {"new": TARGET}, estimators=["first", "wis"], gamma=0, interval="t")
    assert compared["new", "first"].value == pytest.approx(expected.value, rel=1e-12)
    assert compared["new", "first"].confidence_interval == pytest.approx(expected.confidence_interval, rel=1e-9)
    options = {"behavior": random_policy(ENV, 0), "gamma": 0, "interval": "bootstrap", "n_resamples": 50, "rng": 0}
    studied = mcrs.study(ENV, TARGET, estimators=["first", "pdis"], episodes=100, runs=3, **options)
    np.testing.assert_allclose(studied.low[0], studied.low[1])


def kinds_of_pass(base=Pass):
    for kind in base.__subclasses__():
        yield from [kind] if vars(kind).keys() & {"map", "count"} else []
        yield from kinds_of_pass(kind)


def test_states_pickle_and_may_be_merged_at_any_time(monkeypatch):
    def compared():
        found = mcrs.compare(PARTS, {"a": TARGET, "b": None}, estimators=list(ESTIMATORS))
        estimated = mcrs.compare(PARTS, {"a": TARGET}, estimators="wis", behavior=mcrs.Policy.estimate(LOG))
        return [*found.estimates.values(), found.difference["a", "b"], estimated.improvement["a"]]

    def clipped():
        return mcrs.policy_value(CENSORED_PARTS, TARGET, clip=2, censoring="state")

    expected, mapped = [*compared(), clipped()], set()
    for kind, own in [(kind, kind.map) for kind in kinds_of_pass()]:

        def sent(part, sample, kind=kind, own=own):
            mapped.add(kind)
            return pickle.loads(pickle.dumps(own(part, sample)))

        monkeypatch.setattr(kind, "map", sent)
    monkeypatch.setattr(reduction, "LEAST_WAITING", 0)
    for found, before in zip([*compared(), clipped()], expected, strict=True):
        assert_same_bits(found, before)
    assert mapped == {*kinds_of_pass()} - {FirstRewards}


def partial_of(call, *arguments, **keywords):
    with pytest.raises(mcrs.Interrupted) as stop:
        call(*arguments, **keywords)
    return stop.value.partial


def interrupted(parts):
    yield from parts
    raise KeyboardInterrupt


def test_ctrl_c_between_parts_leaves_the_estimate_of_those_that_were_read_if_they_make_a_log():
    expected = mcrs.policy_value(iter(PARTS[:3]), TARGET)
    assert_same_bits(partial_of(mcrs.policy_value, interrupted(PARTS[:3]), TARGET), expected)
    assert partial_of(mcrs.policy_value, interrupted([PARTS[0]] * 3), TARGET) is None


def test_ctrl_c_among_simulated_policies_leaves_a_comparison():
    def step(state, action, rng):
        if action == 1:
            raise KeyboardInterrupt
        return 0, rng.random(), True

    env = mcrs.Simulator(lambda rng: 0, step, n_states=1, n_actions=2)
    found = partial_of(mcrs.compare, env, {"first": [0], "second": [1]}, estimators="wis", episodes=50, rng=0)
    assert list(found.estimates) == [("first", "wis")]


def test_an_assignment_takes_effect_or_is_refused():
    env, values = random_mdp(0), mcrs.state_values(LOG)
    for public, name in ((env, "allowed"), (TARGET, "states"), (LOG, "reward"), (values, "confidence_level")):
        with pytest.raises(AttributeError):
            setattr(public, name, getattr(public, name))
    limited = copy.copy(env)
    limited.time_limit = 2
    assert mcrs.rollout(limited, TARGET, episodes=100, rng=0).lengths.max() == 2
    assert mcrs.rollout(env, TARGET, episodes=100, rng=0).lengths.max() > 2


class Counting(mcrs.Simulator):
    def __init__(self):
        self.steps, self.actions = 0, ["only"]
        super().__init__(lambda rng: 0, self.step, n_states=1, actions=self.actions)

    def step(self, state, action, rng):
        self.steps += 1
        return 0, 1.0, True


def test_a_subclass_keeps_attributes_of_its_own():
    env = Counting()
    assert mcrs.rollout(env, [0], episodes=7).n_steps == env.steps
    assert type(env.with_clock(3)) is Counting
