"""From a request about whole episodes to its result, on a log or an environment."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from mcrs import _native
from mcrs.core.errors import TruncatedError
from mcrs.engine.run import Run, draw_seed
from mcrs.environments.sampler import Sampler
from mcrs.estimators import report
from mcrs.estimators.quantity import Quantity
from mcrs.estimators.sample import Sample
from mcrs.evaluation.learning import with_models_fitted
from mcrs.evaluation.mean_return import can_stream, simulate_mean_return
from mcrs.evaluation.passes import Samples, passes_of, read_log, rereads
from mcrs.evaluation.request import Request
from mcrs.evaluation.simulated import OpenPlan, PlayPlan, doublings
from mcrs.logs.log import Log
from mcrs.results.comparison import Comparison
from mcrs.results.distribution import Distribution
from mcrs.results.estimate import Estimate

MAX_KEPT_EPISODES = 500_000_000


def one_value(request: Request) -> Estimate:
    """Of one policy, by one estimator."""
    request = request.acted()
    with request.run() as run:
        if can_stream(request):
            # If a simulator cuts episodes by itself, they are played again below, and read as a log.
            with contextlib.suppress(TruncatedError):
                return simulate_mean_return(request, run)
        return answer(request, run, _estimate)


def _estimate(request: Request, samples: Samples) -> Estimate:
    (name,) = request.estimators
    return estimate_of(samples[None], name, request)


def estimate_of(sample: Sample, estimator: str, request: Request) -> Estimate:
    subject = "Value of the policy that made the log" if sample.query.policy is None else "Policy value"
    return report.estimate(Quantity(sample, estimator, request.estimators[estimator]), subject, request.uncertainty)


def answer[Answer: (Estimate, Comparison, Distribution)](
    request: Request, run: Run, result_of: Callable[[Request, Samples], Answer]
) -> Answer:
    """The `result_of` a sample for each policy. With a tolerance, the episodes are doubled until it is met."""
    source, simulation = request.source, request.simulation
    if not isinstance(source, Sampler):
        request = with_models_fitted(source, request)
        samples = read_log(request.log, request, run)
        return run.finish(lambda: result_of(request, samples))
    if (simulation.episodes or 0) > MAX_KEPT_EPISODES and simulation.tolerance is None:
        raise ValueError(
            f"this keeps a few numbers for each episode, so {simulation.episodes:,} are too many: the limit is "
            f"{MAX_KEPT_EPISODES:,}. Only on-policy simulation with the t interval keeps none"
        )
    plan = (OpenPlan if source.space.is_open else PlayPlan)(source, request)
    seed, counts = draw_seed(request.rng), _native.Counts()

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
        found = replace(found, converged=all(meets(it, simulation.tolerance) for it in estimates))
        if found.converged:
            break
    return found


def meets(estimate: Estimate, tolerance: float) -> bool:
    """An interval that may not hold does not."""
    interval = estimate.confidence_interval
    return interval is not None and not estimate.doubts and 0 <= interval.high - interval.low <= 2 * tolerance
