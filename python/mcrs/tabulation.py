"""Puts a question about a value table to the engine."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mcrs import _native
from mcrs.arguments import MAX_EPISODES, MAX_STEPS, Flags, Floats
from mcrs.keywords import Keywords
from mcrs.labels import Space
from mcrs.matching import as_policy, check_support
from mcrs.policy import Policy
from mcrs.results.estimate import Estimate
from mcrs.results.values import Values
from mcrs.running import Run, draw_seed, new_counts
from mcrs.sources.environment import Environment, Play
from mcrs.sources.mdp import MDP
from mcrs.table import Table
from mcrs.verdict import IN_RANGE, TRUE_TAIL, ModelSpread
from mcrs.weighting import Column, Ratios, Weighting, given_value_model, table_ratios, tail_column

NEGLIGIBLE_DISCOUNT = 1e-9
FIRST_CHECK = 1000  # episodes, before `tolerance` is first looked at


class Question(NamedTuple):
    cells: str
    """"states", "pairs", or "episode" for the one return of a whole episode."""
    n_states: int
    n_actions: int
    gamma: float
    every_visit: bool = False
    recursion: str = "return"
    window: int | None = None
    tail: Column = 0.0
    lookahead: int | None = None
    baseline: float = 0.0
    weighting: Weighting = Weighting()
    keeps_extremes: bool = False
    """The least and the most return of each entry. The quickest tables of a model go by its variance instead."""

    def empty_moments(self) -> Floats:
        shape = {"states": (self.n_states,), "pairs": (self.n_states, self.n_actions), "episode": ()}[self.cells]
        widths = {"return": 6, "wis": 12} if self.keeps_extremes else {"return": 4, "wis": 9}
        width = (widths | {"wdais": 12}).get(self.recursion, 24) if shape else 8
        return np.zeros((*shape, width))


def pose(keywords: Keywords, cells: str, space: Space, weighting: Weighting, window: int | None = None) -> Question:
    """Without `ratios`, every estimator but `dr` is the plain mean."""
    every_visit, recursion = keywords.visits == "every", keywords.estimator
    ratios, value_model = weighting
    if ratios is None and recursion != "dr":
        recursion = "wis" if every_visit else "return"
    if recursion == "pdis":
        value_model = 0.0, 0.0
    ratios = None if recursion == "return" else ratios or Ratios(1.0)
    tail, baseline = tail_column(keywords.tail, space), keywords.baseline or 0.0
    shape = len(space.states), len(space.actions)
    return Question(
        cells,
        *shape,
        keywords.gamma,
        every_visit,
        recursion,
        window,
        tail,
        keywords.lookahead,
        baseline,
        Weighting(ratios, value_model),
        every_visit or keywords.lookahead is not None or not isinstance(space, MDP),
    )


def negligible_after(gamma: float) -> int:
    """The steps that take the discount under 1e-9."""
    return min(math.ceil(math.log(NEGLIGIBLE_DISCOUNT) / math.log(gamma)), MAX_STEPS // 2) if gamma > 0 else 1


def tabulate_simulation(keywords: Keywords, cells: str, run: Run) -> Values:
    env: Environment = keywords.source
    target = as_policy(keywords.policy, env)
    behavior = target if keywords.behavior is None else as_policy(keywords.behavior, env, "behavior")
    start = env._start(keywords.start, keywords.first_action, keywords.exploring_starts, by_pair=cells == "pairs")
    if isinstance(env, MDP) and keywords.lookahead is None:
        keywords.refuse("on a model without lookahead=, as its episodes run to their end", "tail")

    # Every state that the behaviour policy reaches gets a value, so the target must be sound in all of them.
    endless = env._may_never_end(behavior, start, keywords.gamma, "the policy" if behavior is target else "behavior")
    if behavior is not target and (reached := env._reached(behavior, start)) is not None and len(reached):
        check_support(target, behavior, reached)
        everywhere = env._checked_start(np.sort(reached), np.full(len(reached), 1 / len(reached)), by_pair=False)
        endless |= env._may_never_end(target, everywhere, keywords.gamma)
    window = negligible_after(keywords.gamma) if endless else None
    play = env._play(
        behavior, start, window and 2 * window, keywords.max_steps, accepts_truncation=keywords.tail is not None
    )

    seed, value_model = draw_seed(keywords.rng), None
    if keywords.estimator == "dr":
        from mcrs.evaluation.fitted import independent_value_model

        value_model = (
            given_value_model(keywords.q, None, env, target)
            if keywords.q is not None
            else independent_value_model(keywords, target, behavior, play, seed, run)
        )
    ratios = None if keywords.behavior is None else table_ratios(target, behavior, keywords.clip)
    question = pose(keywords, cells, env, Weighting(ratios, value_model), window)
    remarks = (
        () if env.time_limit is None else (f"These are values without the time limit of {env.time_limit:,} steps.",)
    )
    identity = identity_of(keywords, target) | {"the environment": env._digest, "what the table is of": cells}

    def result(moments: Floats, counts: Any) -> Values:
        model = None
        if isinstance(env, MDP) and keywords.lookahead is None:
            model = env._spread(target, behavior, keywords.gamma, None, by_pair=cells == "pairs", steps=int(counts[1]))
        assumptions = simulated_assumptions(keywords, model)
        values = as_values(
            keywords, env, moments, counts, identity, remarks, assumptions=assumptions, _seeds=(seed,), _model=model
        )
        if isinstance(env, MDP):
            if keywords.lookahead is None:
                value, error = values._summary[1:3].reshape(2, -1)
                exact = env._model.exact_entries(target._table, keywords.gamma, value, error, cells == "pairs")
                object.__setattr__(values, "_exact", exact.reshape(values.shape))
        elif behavior is not target:
            visited = values.count.reshape(env.n_states, -1).any(axis=1)
            check_support(target, behavior, visited)
            for state in np.flatnonzero(visited & ~target._defined)[:1]:
                target._refuse(state)
        return values

    return simulate(keywords, play, question, seed, run, result, lambda: _reachable_entries(env, behavior, play, cells))


def simulate_returns(keywords: Keywords, policy: Policy, play: Play, time_limit: int | None, run: Run) -> Estimate:
    """The mean return of whole episodes, as a table of one cell."""
    env, seed, start = keywords.source, draw_seed(keywords.rng), play.start
    if isinstance(env, MDP) and play.cut_at is None:
        keywords.refuse("where no episode is cut short", "tail")
    question = pose(replace(keywords, estimator="wis"), "episode", env, Weighting())
    starts = start and _native.digest(
        np.concatenate([start.cells, start.probabilities, [start.by_pair]]).view(np.uint8)
    )
    identity = identity_of(keywords, policy) | {
        "what the table is of": "episode",
        "the environment": env._digest,
        "start": starts,
        "time_limit": time_limit,
    }

    def result(moments: Floats, counts: Any) -> Values:
        model = None
        if isinstance(env, MDP) and start and keywords.tail is None:
            model = env._episode_spread(policy, policy, keywords.gamma, time_limit, start, int(counts[1]))
        assumptions = simulated_assumptions(keywords, model)
        values = as_values(
            keywords, env, moments, counts, identity, (), assumptions=assumptions, _seeds=(seed,), _model=model
        )
        if model is not None and np.isnan(values._summary[2]):
            exact = env._model.always_returns(policy._table, keywords.gamma, start, time_limit, values._summary[1])
            object.__setattr__(values, "_exact", np.array(exact))
        return values

    try:
        return simulate(keywords, play, question, seed, run, result)._only_entry()
    finally:
        table = run.partial
        run.partial = lambda: found._only_entry() if isinstance(found := table(), Values) else None


def simulate(
    keywords: Keywords,
    play: Play,
    question: Question,
    seed: int,
    run: Run,
    result: Callable[[Floats, Any], Values],
    reachable: Callable[[], Flags | None] = lambda: None,
) -> Values:
    """Plays the episodes asked for or, with a tolerance, doubles them until every `reachable` entry meets it."""
    moments, counts = question.empty_moments(), new_counts()
    run.partial = lambda: result(moments, counts) if counts[0] else None
    wanted = None if keywords.tolerance is None else reachable()
    for episodes in stages(keywords, counts, run):
        with keywords.source._labelling:
            run.drive(partial(_native.predict, play, question), seed, counts, episodes, moments.ravel())
        values = result(moments, counts)
        if keywords.tolerance is None:
            return values
        low, high = values.confidence_interval
        is_met = (high - low <= 2 * keywords.tolerance) & values._verdicts(...)[1]
        if converged := bool(np.all(is_met[values.count > 0 if wanted is None else wanted])):
            break
    return replace(values, converged=converged)


def stages(keywords: Keywords, counts: Any, run: Run, most_episodes: int = MAX_EPISODES) -> Iterator[int]:
    """The episodes to play between looks at the result, going by the `counts` so far."""
    if keywords.tolerance is None:
        assert keywords.episodes is not None
        run.total = keywords.episodes
        yield keywords.episodes
        return
    # Without a cap, an entry that never shows a spread would keep the run going for ever.
    env = keywords.source
    most_steps = (
        math.inf if keywords.episodes else 10**10 if isinstance(env, MDP) else 10**9 if env._is_parallel else 10**7
    )
    cap = min(keywords.episodes or most_episodes, most_episodes)
    while (done := int(counts[0])) < cap and counts[1] < most_steps:
        run.total = min(max(2 * done, FIRST_CHECK), cap)
        yield run.total - done


def _reachable_entries(env: Environment, behavior: Policy, play: Play, cells: str) -> Flags | None:
    if (reached := env._reached(behavior, play.start)) is None:
        return None
    pairs = np.zeros(env.allowed.shape, bool)
    pairs[reached] = behavior._probabilities[reached] > 0
    if play.start is not None and play.start.by_pair:
        pairs.flat[play.start.cells] = True
    return pairs if cells == "pairs" else np.asarray(pairs.any(axis=1))


def simulated_assumptions(keywords: Keywords, model: ModelSpread | None) -> tuple[str, ...]:
    is_known = model is not None and model.variance is not None and not np.isnan(model.variance).any()
    assumptions = [] if is_known or keywords.return_range is not None else [IN_RANGE]
    if keywords.tail is not None:
        assumptions.append(TRUE_TAIL)
    return tuple(assumptions)


def identity_of(keywords: Keywords, target: Policy | None) -> dict[str, Any]:
    """All that must agree for two runs to be pooled, but for the source and the cells."""
    tail = float(keywords.tail or 0) if not isinstance(keywords.tail, Table) else _tail_digest(keywords)
    on_policy = keywords.policy is None or (keywords.behavior is None and isinstance(keywords.source, Environment))
    return {
        "the policy": keywords.policy if target is None else target._digest,
        "on-policy": on_policy,
        "estimator": "mean" if on_policy and keywords.estimator != "dr" else keywords.estimator,
        "tail": tail,
        **{name: getattr(keywords, name) for name in ("gamma", "visits", "reward", "clip", "baseline", "lookahead")},
    }


def _tail_digest(keywords: Keywords) -> int:
    tail, source = keywords.tail, keywords.source
    values = tail.under("tail", source) if getattr(source, "_ordered", False) else tail.values
    return _native.digest(np.ascontiguousarray(values).view(np.uint8))


def as_values(
    keywords: Keywords,
    space: Any,
    moments: Floats,
    counts: Any,
    identity: dict[str, Any],
    remarks: tuple[str, ...],
    **origin: Any,
) -> Values:
    subject = ("Policy value", "State values", "Action values")[moments.ndim - 1]
    method = [f"{keywords.visits} visit"] * (moments.ndim > 1) + [identity["estimator"]] * (
        identity["estimator"] != "mean"
    )
    description = f"{subject} ({', '.join([*method, f'gamma = {keywords.gamma:g}'])})"
    episodes, steps, _ = counts.tolist()
    values = Values(
        space.states,
        space.actions,
        getattr(space, "_logged_actions", space.allowed),
        episodes,
        steps,
        keywords.confidence_level,
        keywords.return_range,
        description,
        remarks,
        moments,
        identity,
        _layout=space._layout,
        _bounds=keywords.return_range or (0.0,) * space._is_one_signed,
        **origin,
    )
    values._check_range()
    return values
