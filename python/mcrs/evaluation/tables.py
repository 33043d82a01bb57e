"""What value tables share, whatever their source: the engine's description of one, and the record of its sums."""

from functools import partial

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
    request: Request,
    cells: Cells,
    space: Space,
    ratios: Ratios | None,
    value_model: ValueModel | None,
    window: int | None = None,
) -> PredictionSpec:
    """Without `ratios` or a value model, every estimator is the plain mean."""
    (estimator,), estimand = request.estimators.values(), request.estimand
    every_visit, recursion, tail = estimand.visits == "every", estimator.recursion, estimand.tail
    if recursion is None or (ratios is None and value_model is None):
        recursion = "wis" if every_visit else "return"
    # The quickest tables of a model go by its variance, in place of each entry's least and most return.
    keeps_extremes = every_visit or estimand.lookahead is not None or not isinstance(request.source, ModelSampler)
    return PredictionSpec(
        cells,
        *space.shape,
        estimand.gamma,
        every_visit,
        keeps_extremes,
        recursion,
        None if recursion == "return" else ratios or Ratios(1.0),
        ValueModel(0.0, 0.0) if recursion == "per decision" and value_model is None else value_model,
        request.query.baseline or 0.0,
        Lookup("state", tail.under("tail", space)) if isinstance(tail, Table) else tail or 0.0,
        estimand.lookahead,
        window,
    )


def empty_moments(spec: PredictionSpec) -> Moments:
    shape = {"states": (spec.n_states,), "pairs": (spec.n_states, spec.n_actions), "episode": ()}[spec.cells]
    return Moments.empty(shape, _native.moments_kind(spec.recursion, spec.cells, spec.keeps_extremes))


def question_of(request: Request, cells: Cells, target: PolicyTable | None) -> dict[str, object]:
    """All that must agree for two runs to be pooled, but for the environment. Files keep these names."""
    ((name, estimator),), query, estimand, source = (
        request.estimators.items(),
        request.query,
        request.estimand,
        request.source,
    )
    on_policy = query.policy is None or (query.behavior is None and isinstance(source, Sampler))
    tail = estimand.tail or 0.0
    if isinstance(tail, Table):
        is_ordered = isinstance(source, (Sampler, Log)) and (space := source.space).is_ordered
        values = tail.under("tail", space) if is_ordered else tail.values
        tail = _native.digest(np.ascontiguousarray(values).view(np.uint8))
    return {
        "the policy": query.policy if target is None else target.native.digest(),
        "on-policy": on_policy,
        "estimator": "mean" if on_policy and not estimator.needs_value_model else name,
        "tail": tail,
        "gamma": estimand.gamma,
        "visits": estimand.visits,
        "reward": estimand.reward,
        "clip": query.clip,
        "baseline": query.baseline,
        "lookahead": estimand.lookahead,
        "what the table is of": cells,
    }


def table_sums(
    request: Request,
    question: dict[str, object],
    space: Space,
    is_one_signed: bool,
    moments: Moments,
    counts: _native.Counts,
) -> partial[TableSums]:
    """With the fields that every source fills in alike."""
    cells, bounds = str(question["what the table is of"]), request.estimand.return_range
    visits = "" if cells == "episode" else f"{question['visits']} visit, "
    estimator = "" if question["estimator"] == "mean" else f"{question['estimator']}, "
    description = f"{SUBJECTS[cells]} ({visits}{estimator}gamma = {question['gamma']:g})"
    fields = space, moments, counts.episodes, counts.steps, question, description, request.uncertainty.level, bounds
    return partial(TableSums, *fields, bounds or ((0.0,) if is_one_signed else ()))
