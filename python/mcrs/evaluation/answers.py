"""From a request about whole episodes to its answer, on a log or on episodes that are played for it."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from mcrs import _native
from mcrs.engine.run import Run, draw_seed
from mcrs.environments.sampler import Sampler
from mcrs.evaluation.passes import Samples, passes_of, read_log, rereads
from mcrs.evaluation.request import Request, estimators_that
from mcrs.evaluation.simulated import PlayPlan, doublings
from mcrs.logs.log import Log
from mcrs.results.comparison import Comparison
from mcrs.results.distribution import Distribution
from mcrs.results.estimate import Estimate

Answer = TypeVar("Answer", Estimate, Comparison, Distribution)
MAX_KEPT_EPISODES = 500_000_000


def answer(request: Request, run: Run, result_of: Callable[[Request, Samples], Answer]) -> Answer:
    """The `result_of` a sample for each policy. With a tolerance, the episodes are doubled until it is met."""
    source, simulation = request.source, request.simulation
    if not isinstance(source, Sampler):
        samples = read_log(source, request, run)
        return run.finish(lambda: result_of(request, samples))
    if (simulation.episodes or 0) > MAX_KEPT_EPISODES and simulation.tolerance is None:
        raise ValueError(
            f"this keeps a few numbers for each episode, so {simulation.episodes:,} are too many: the limit is "
            f"{MAX_KEPT_EPISODES:,}. Only on-policy simulation with the t interval keeps none"
        )
    plan = PlayPlan(source, request)
    seed, counts = draw_seed(request.rng), _native.Counts()
    if plan.sets_first_action and any(it.needs_value_model for it in request.estimators.values()):
        followers = estimators_that("needs_value_model")
        raise ValueError(f"{followers} follow the policy from the first step, so the first action cannot be set")

    def played_afresh(episodes: int) -> Answer:
        counts.episodes = counts.steps = counts.chunks = 0
        parts, kept = plan.parts(episodes, seed, counts, run), list[Log]()
        if not rereads(passes_of(request.estimators.values(), request.query)):
            samples = plan.read(parts, episodes, run)
            return run.finish(lambda: result_of(request, samples))
        with run.until_interrupted():
            kept.extend(parts)
        return run.finish(lambda: result_of(request, plan.read(kept, episodes, run)), has_work=bool(kept))

    for episodes in doublings(source, simulation, counts, run, MAX_KEPT_EPISODES // 8):
        found = played_afresh(episodes)
        if simulation.tolerance is None or isinstance(found, Distribution):
            return found
        estimates = found.estimates.values() if isinstance(found, Comparison) else [found]
        found = replace(found, converged=all(_meets(it, simulation.tolerance) for it in estimates))
        if found.converged:
            break
    return found


def _meets(estimate: Estimate, tolerance: float) -> bool:
    """An interval that may not hold does not."""
    interval = estimate.confidence_interval
    return interval is not None and not estimate.doubts and 0 <= interval.high - interval.low <= 2 * tolerance
