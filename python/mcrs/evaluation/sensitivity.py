"""What hidden confounding could do to a policy's value."""

import itertools
import math
from collections.abc import Callable, Iterable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from mcrs import _native
from mcrs.core.arguments import as_list, number
from mcrs.core.docstrings import documented
from mcrs.core.types import DEFAULT, Floats, Learner, PolicyLike, Seed, StepLimit, TableLike
from mcrs.engine.run import Resources, Run
from mcrs.estimators.evidence import evidence
from mcrs.estimators.point import PointEstimate, mean_of
from mcrs.estimators.sample import Part, Sample
from mcrs.estimators.weights import weighted_mean_of
from mcrs.evaluation import keywords
from mcrs.evaluation.comparison import comparison_of
from mcrs.evaluation.learning import with_models_fitted
from mcrs.evaluation.passes import read_log, read_policies
from mcrs.evaluation.request import Request, Simulation
from mcrs.logs.episodes import Episodes, Scan
from mcrs.logs.partitions import Partitions, as_parts, in_memory
from mcrs.models.confounding import OneStep, Outcomes, Sequences
from mcrs.models.ratios import by_row
from mcrs.results import verdict
from mcrs.results.comparison import Comparison
from mcrs.results.estimate import Interval
from mcrs.results.sensitivity import STRONGEST, Sensitivity

UNCONFOUNDED = verdict.TRUE_PROBABILITIES, verdict.ESTIMATED_BEHAVIOR, verdict.FITTED_BEHAVIOR
BOUNDED = "that whatever else the logged actions depended on changed their odds by no more than the strength"
MODEL_FITS = "that the behaviour model fits how the actions depended on the features"
AFRESH = "that what is hidden is drawn afresh at each step"
MAX_STRENGTH = 1e6
Shift = Callable[[float, int], PointEstimate]
"""For a strength: how far the lower bound lies from the value or, with the sign −1, the upper."""


@documented()
def sensitivity(
    source: Episodes | Scan | Iterable[Episodes],
    policy: PolicyLike | str,
    *,
    strengths: ArrayLike = (1, 1.1, 1.25, 1.5, 2, 3),
    gamma: float = 1.0,
    time_limit: StepLimit = DEFAULT,
    reward: str | None = None,
    behavior: PolicyLike | Learner | None = None,
    markov: bool = False,
    estimator: str | None = None,
    q: ArrayLike | str | Learner | None = None,
    v: str | None = None,
    clip: float | None = None,
    baseline: float | None = None,
    lookahead: int | None = None,
    tail: TableLike | None = None,
    censoring: str | Learner | None = None,
    folds: int | str = 5,
    interval: str | None = "auto",
    confidence_level: float = 0.95,
    n_resamples: int = 1000,
    return_range: tuple[float, float] | None = None,
    max_ratio: float | None = None,
    rng: Seed = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Sensitivity:
    """Bound a policy's value, if something that the log does not record swayed its actions.

    At strength Λ, that may have changed the odds of each action by up to a factor Λ either way, from what the
    behaviour probabilities say. At 1, the bounds are `policy_value`'s estimate and interval. Episodes of more than
    one step need `markov=True`, and what is hidden must then be drawn afresh at each step.

    Parameters
    ----------
    source : Episodes, list of Episodes or Scan
        A log, which is read into memory.
    policy : policy-like or str
        The target policy, in any form that `policy_value` takes.
    strengths : float or array_like
        The values of Λ, each at least 1.

    Returns
    -------
    Sensitivity

    Examples
    --------
    >>> from mcrs import Episodes, Policy, sensitivity
    >>> rows = {"action": [0, 0, 1, 1] * 500, "reward": [0, 1] * 1000, "behavior_prob": [0.5] * 2000}
    >>> found = sensitivity(Episodes.from_frame(rows, episode=None), Policy.always(1), strengths=[1, 2])
    >>> found.low, found.high
    (array([0.5  , 0.375]), array([0.5  , 0.625]))
    """
    listed = np.array([number("strengths", it, 1, MAX_STRENGTH) for it in as_list(strengths)])
    if not len(listed):
        raise ValueError("strengths is empty")
    if policy is None:
        raise ValueError("give the policy to judge: no confounding changes the value of the one that made the log")
    query = keywords.query(policy, behavior, q, v, clip, baseline, max_ratio)
    log, queries = read_policies(in_memory(as_parts(source), "sensitivity"), {None: query})
    request = Request(
        log,
        queries,
        keywords.estimators([keywords.default_estimator(markov, q) if estimator is None else estimator], markov),
        keywords.estimand(gamma, time_limit, reward, lookahead, tail, return_range, censoring=censoring),
        Simulation(),
        keywords.uncertainty(interval, confidence_level, n_resamples),
        Resources(threads, None, progress),
        rng,
        *keywords.learning(folds, censoring),
        is_comparison=True,
        keeps_episodes=True,
    ).checked()
    if Partitions(log, request.estimand).horizon.longest > 1 and not request.estimand.is_markov:
        raise ValueError(
            "on episodes of more than one step, sensitivity needs states and markov=True: its bounds go back from each "
            "state to the one before"
        )
    request = with_models_fitted(log, request)
    with request.run() as run:
        samples = read_log(request.log, request, run)
        return _bounds(request, comparison_of(request, samples), _shift(request, samples[None], run), listed)


def _shift(request: Request, sample: Sample, run: Run) -> Shift:
    partitions, seen = Partitions(request.log, request.estimand), evidence(sample)
    part = Part(*next(partitions.located()), sample)
    weighted, is_one_step = (
        part.weighted,
        sample.horizon.longest == 1 and not (sample.censoring and sample.censoring.falls_short),
    )
    log, behavior = weighted.log, by_row(weighted.ratios.behavior, weighted.log)
    if is_one_step:
        q = log.column("q", sample.query.q) if isinstance(sample.query.q, str) else None
        is_known = np.ones(len(log), bool) if weighted.ratios.staying is None else weighted.ratios.staying > 0
        losses = OneStep(log, behavior, q, is_known, part.units).losses
    else:
        assert weighted.target is not None
        steps = sample.horizon.of_model(sample.estimand)[0] or max(1000, 10 * sample.horizon.longest)
        ratios, outcomes = (
            _native.step_ratios(log.spec, part.model_ratios),
            Outcomes.of(log, part._replace(log=log).moves),
        )
        target, gamma = weighted.target.probabilities, sample.estimand.gamma
        losses = Sequences(log, outcomes, behavior, ratios, target, gamma, steps, part.units).losses
    run.total, run.unit, counter = None, "bounds", itertools.count()

    @cache
    def shift(strength: float, sign: int) -> PointEstimate:
        run.advance(next(counter))
        own = np.zeros(len(log)) if strength == 1 else losses(strength, sign)
        return (
            weighted_mean_of(seen.weights, own, seen.design)
            if is_one_step
            else mean_of(seen.design.weighted(own), seen.design)
        )

    return shift


def _bounds(request: Request, compared: Comparison, shift: Shift, strengths: Floats) -> Sensitivity:
    """The margin of the shift is added in full to that of the estimate, which holds however the two are correlated."""
    (estimate,), gain, level = compared.estimates.values(), compared.improvement[None], request.uncertainty.level
    least, most = request.estimand.return_range or (-math.inf, math.inf)

    def distances(strength: float, sign: int) -> tuple[float, float]:
        """Without sampling error, and with it."""
        point = shift(strength, sign)
        error = float(np.nan_to_num(point.standard_error * verdict.t_quantile(level, point.degrees_of_freedom)))
        distance = max(float(np.nan_to_num(point.value)), 0.0)
        return distance, distance + (error if gain.confidence_interval else 0.0)

    order, ends = np.argsort(strengths), []
    for sign in 1, -1:
        found = np.empty((len(strengths), 2))
        found[order] = np.maximum.accumulate([distances(it, sign) for it in strengths[order].tolist()])
        ends.append(found.T)
    (below, far_below), (above, far_above) = ends
    low = np.maximum(estimate.value - below, min(least, estimate.value))
    high = np.minimum(estimate.value + above, max(most, estimate.value))
    own = estimate.confidence_interval
    interval = own and Interval((own.low - far_below).clip(least), (own.high + far_above).clip(max=most))

    room = gain.value if gain.confidence_interval is None else gain.confidence_interval.low
    assumptions = *(it for it in estimate.assumptions if it not in UNCONFOUNDED), BOUNDED
    assumptions += (MODEL_FITS,) if verdict.FITTED_BEHAVIOR in estimate.assumptions else ()
    assumptions += (AFRESH,) if request.estimand.is_markov else ()
    assert compared.behavior_value is not None
    breaking_point = _breaking_point(lambda strength: room - distances(strength, 1)[1])
    return Sensitivity(strengths, low, high, interval, breaking_point, compared.behavior_value, estimate, assumptions)


def _breaking_point(room: Callable[[float], float]) -> float:
    from scipy.optimize import brentq

    if not room(1.0) > 0:
        return 1.0
    for weaker, stronger in itertools.pairwise((1.0, 1.25, 1.5, 2.0, 3.0, 8.0, float(STRONGEST))):
        if not room(stronger) > 0:
            return max(float(brentq(room, weaker, stronger, xtol=0.002 * (stronger - weaker))), math.nextafter(1, 2))
    return math.inf
