"""What value tables share, whatever their source: the engine's description of one, and its sums before any episode."""

import numpy as np

from mcrs import _native
from mcrs.core.policy_table import PolicyTable
from mcrs.core.space import Space
from mcrs.core.table import Table
from mcrs.engine.moments import Moments
from mcrs.engine.records import Cells, Lookup, PredictionSpec, Ratios, ValueModel
from mcrs.environments.model import ModelSampler
from mcrs.environments.sampler import Sampler
from mcrs.evaluation.request import Request
from mcrs.logs.log import Log
from mcrs.results.sums import TableSums

SUBJECTS = {"episode": "Policy value", "states": "State values", "pairs": "Action values"}


def prediction_spec(
    request: Request, cells: Cells, space: Space, ratios: Ratios | None, model: ValueModel | None, window: int | None
) -> PredictionSpec:
    """Without `ratios` or a value model, every estimator is the plain mean."""
    estimand, recursion = request.estimand, request.estimator.recursion
    every_visit = estimand.visits == "every"
    if recursion is None or (ratios is None and model is None):
        recursion = "every return" if every_visit else "return"
    # The quickest tables of a model go by its variance, in place of each entry's least and most return.
    keeps_extremes = every_visit or estimand.lookahead is not None or not isinstance(request.source, ModelSampler)
    ratios = None if recursion in ("return", "every return") else ratios or Ratios(1.0)
    model = model or (ValueModel(0.0, 0.0) if recursion == "per decision" else None)
    tail = Lookup("state", estimand.tail.under("tail", space)) if isinstance(estimand.tail, Table) else estimand.tail
    what = cells, len(space.states), len(space.actions), estimand.gamma, every_visit, keeps_extremes, recursion
    return PredictionSpec(*what, ratios, model, request.query.baseline or 0.0, tail or 0.0, estimand.lookahead, window)


def empty_sums(
    request: Request,
    spec: PredictionSpec,
    source: Sampler | Log,
    target: PolicyTable | None,
    seeds: tuple[int, ...] = (),
) -> TableSums:
    query, estimand, (name,), own = request.query, request.estimand, request.estimators, source.space
    on_policy = query.policy is None or (query.behavior is None and isinstance(source, Sampler))
    is_mean = on_policy and not request.estimator.needs_value_model
    question = {  # files keep these names
        "the policy": query.policy if target is None else target.native.digest(),
        "on-policy": on_policy,
        "estimator": "mean" if is_mean else name,
        "tail": _digest(estimand.tail, request.source) if isinstance(estimand.tail, Table) else estimand.tail or 0.0,
        "gamma": estimand.gamma,
        "visits": estimand.visits,
        "reward": estimand.reward,
        "clip": query.clip,
        "baseline": query.baseline,
        "lookahead": estimand.lookahead,
        "what the table is of": spec.cells,
    }
    shape = {"states": own.shape[:1], "pairs": own.shape, "episode": ()}[spec.cells]
    moments = Moments.empty(shape, _native.moments_kind(spec.recursion, spec.cells, spec.keeps_extremes))
    method = (f"{estimand.visits} visit, " if shape else "") + ("" if is_mean else f"{name}, ")
    description = f"{SUBJECTS[spec.cells]} ({method}gamma = {estimand.gamma:g})"
    space, level = Space(own.states, own.actions, own.allowed, own.layout), request.uncertainty.level
    bounds = estimand.return_range or ((0.0,) if source.is_one_signed else ())
    return TableSums(space, moments, 0, 0, question, description, level, estimand.return_range, bounds, seeds=seeds)


def _digest(tail: Table, source: object) -> int:
    values = (
        tail.under("tail", source.space)
        if isinstance(source, (Sampler, Log)) and source.space.is_ordered and not source.space.is_open
        else tail.values
    )
    return _native.digest(np.ascontiguousarray(values).view(np.uint8))
