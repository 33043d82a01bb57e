"""`markov=True` against the reference, on the same episodes."""

import mcrs
import numpy as np
import pytest
from gathered import censored, sample
from mcrs.results.verdict import MIN_VARIANCE_SUPPORT
from reference import designs, history, intervals, markov
from scipy import stats

DESIGNS = "", "weights", "clusters", "weights and clusters"


def check(drawn, found, gamma, time_limit=None):
    episodes, target, _, counts, clusters = drawn
    models = markov.fold_models(episodes, counts, drawn.units, target, gamma, time_limit)
    value, influences = designs.weighted_mean(markov.terms(episodes, drawn.units, models, target), counts)
    assert found.value == pytest.approx(value, abs=1e-6)
    assert found.standard_error == pytest.approx(designs.standard_error(influences, clusters), rel=1e-5)
    p_value = history.p_value(episodes, counts, models, target)
    assert found.diagnostics.markov_p_value == pytest.approx(p_value, rel=1e-3, abs=0, nan_ok=True)
    return models, influences


def with_memory(drawn, strength):
    """Each reward depends on the action before, which no state shows. That keeps the p-value from being 1."""
    episodes = [
        episode._replace(
            steps=[
                step._replace(reward=step.reward + strength * (t > 0 and episode.steps[t - 1].action))
                for t, step in enumerate(episode.steps)
            ]
        )
        for episode in drawn.episodes
    ]
    return drawn._replace(episodes=episodes)


def without_last_states(drawn, time_limit):
    episodes = [it if it.stopped_in is None else it._replace(stopped_in=markov.SOMEWHERE) for it in drawn.episodes]
    episodes = [it._replace(stopped_in=markov.HIDDEN) if len(it.steps) == time_limit else it for it in episodes]
    return drawn._replace(episodes=episodes)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(("gamma", "time_limit"), [(1, None), (0.8, None), (1, 3), (0.8, 4)])
def test_the_value_its_error_and_the_p_value(design, gamma, time_limit):
    drawn = with_memory(sample(0, 80, design, time_limit=time_limit), 1)
    found = mcrs.policy_value(drawn.log(), drawn.target, markov=True, gamma=gamma)
    check(drawn, found, gamma, time_limit)
    assert found.diagnostics.markov_p_value < 1


@pytest.mark.parametrize(("gamma", "time_limit"), [(1, None), (0.8, 3)])
@pytest.mark.parametrize("seed", range(3))
def test_states_and_pairs_that_the_other_folds_lack(seed, gamma, time_limit):
    drawn = sample(seed, 15, "weights", states=16, time_limit=time_limit)
    found = mcrs.policy_value(drawn.log(), drawn.target, markov=True, gamma=gamma, time_limit=time_limit)
    models, _ = check(drawn, found, gamma, time_limit)
    steps = [(models[i % 5], step) for i, episode in enumerate(drawn.episodes) for step in episode.steps]
    assert any(not model.moves[step.state] for model, step in steps)
    assert any(model.moves[step.state] and not model.moves[step[:2]] for model, step in steps)


@pytest.mark.parametrize("design", ["", "weights"])
@pytest.mark.parametrize("time_limit", [None, 4])
def test_censored_episodes(design, time_limit):
    drawn = censored(with_memory(sample(1, 100, design, time_limit=time_limit), 1))
    found = mcrs.policy_value(drawn.log(), drawn.target, markov=True, gamma=0.9, time_limit=time_limit)
    check(drawn, found, 0.9, time_limit)


@pytest.mark.parametrize("design", ["", "weights"])
@pytest.mark.parametrize(("is_censored", "time_limit"), [(True, None), (False, 3), (True, 3)])
def test_episodes_that_were_cut_on_the_way_to_an_unknown_state(design, is_censored, time_limit):
    drawn = with_memory(sample(1, 100, design, time_limit=time_limit), 1)
    drawn = censored(drawn) if is_censored else drawn
    log = drawn.log(without=["next_state"])
    found = mcrs.policy_value(log, drawn.target, markov=True, gamma=0.9, time_limit=time_limit)
    check(without_last_states(drawn, time_limit), found, 0.9, time_limit)


@pytest.mark.parametrize("design", DESIGNS)
def test_without_probabilities_the_ratios_come_from_the_frequencies(design):
    drawn = with_memory(sample(2, 80, design), 1)
    found = mcrs.policy_value(drawn.log(without=["behavior_prob"]), drawn.target, markov=True)
    check(drawn._replace(episodes=designs.with_frequencies(drawn.episodes, drawn.counts)), found, 1)


@pytest.mark.parametrize("design", ["", "weights and clusters"])
@pytest.mark.parametrize("has_probabilities", [True, False])
def test_a_log_in_parts(design, has_probabilities):
    drawn = censored(with_memory(sample(3, 80, design, time_limit=4), 1))
    without = [] if has_probabilities else ["behavior_prob"]
    parts = [drawn.log(without, range(*ends)) for ends in [(0, 13), (13, 47), (47, 80)]]
    found = mcrs.policy_value(parts, drawn.target, markov=True, time_limit=4)
    if not has_probabilities:
        drawn = drawn._replace(episodes=designs.with_frequencies(drawn.episodes, drawn.counts))
    check(drawn, found, 1, 4)


def test_the_p_value_where_only_some_pairs_are_tested_apart():
    drawn = with_memory(sample(4, 400, states=32), 0.8)
    found = mcrs.policy_value(drawn.log(), drawn.target, markov=True)
    check(drawn, found, 1)
    visits = np.unique([step[:2] for steps, _ in drawn.episodes for step in steps], axis=0, return_counts=True)[1]
    assert history.PAIRS_APART < (visits >= history.FEWEST_VISITS).sum() < len(visits)
    assert found.diagnostics.markov_p_value < 1


def test_the_interval_has_room_for_one_more_step_as_heavy_as_any_seen():
    def has_many_events(drawn):
        """Or the interval would be widened for that too."""
        return mcrs.policy_value(drawn.log(), drawn.target).diagnostics.variance_support >= MIN_VARIANCE_SUPPORT

    drawn, (low, high) = next(filter(has_many_events, (sample(seed, 150) for seed in range(5, 25)))), (-12, 12)
    found = mcrs.policy_value(drawn.log(), drawn.target, markov=True, return_range=(low, high))
    models, influences = check(drawn, found, 1)
    heaviest = max(
        max(markov.step_weights(steps, models[i % 5], drawn.target)) for i, (steps, _) in enumerate(drawn.episodes)
    )
    reach = heaviest * (found.value - low), heaviest * (high - found.value)
    expected = intervals.bounded_interval(found.value, influences, *reach, stats.chi2.ppf(0.95, 1))
    below, above = np.hypot(
        stats.norm.isf(0.025) * found.standard_error, stats.chi2.ppf(0.95, 1) / 2 * np.array(reach) / 150
    )
    expected = min(expected[0], found.value - below), max(expected[1], found.value + above)
    assert found.confidence_interval == pytest.approx(expected, abs=1e-5)


def test_a_rejected_log_gets_the_interval_that_assumes_nothing():
    drawn = with_memory(sample(5, 150), 3)
    found = mcrs.policy_value(drawn.log(), drawn.target, markov=True)
    check(drawn, found, 1)
    assert found.diagnostics.markov_p_value < 0.01
    assert not found.reliable
    assert found.confidence_interval == mcrs.policy_value(drawn.log(), drawn.target).confidence_interval


def test_differences_are_paired():
    drawn = sample(6, 80, "weights and clusters")
    episodes, first, _, counts, clusters = drawn
    targets = {"first": first, "second": [row[::-1] for row in first]}
    found = mcrs.compare(drawn.log(), targets, markov=True)
    terms = {
        name: np.array(
            markov.terms(episodes, drawn.units, markov.fold_models(episodes, counts, drawn.units, it, 1), it)
        )
        for name, it in targets.items()
    }
    returns = [sum(step.reward for step in steps) for steps, _ in episodes]
    for estimate, others in (
        (found.difference["first", "second"], terms["second"]),
        (found.improvement["first"], returns),
    ):
        value, influences = designs.weighted_mean(terms["first"] - others, counts)
        expected = value, designs.standard_error(influences, clusters)
        assert (estimate.value, estimate.standard_error) == pytest.approx(expected, abs=1e-6)
