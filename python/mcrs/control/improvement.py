"""`improve`: a better policy from a log."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mcrs.control.allowed import Mask, read_mask
from mcrs.control.counting import Counts, counted
from mcrs.control.departures import Improvement
from mcrs.control.tilting import odds_in_general, tilted
from mcrs.core.arguments import first_true, number, table_size
from mcrs.core.labels import rearranged, sample, union
from mcrs.core.matching import labels_of, tabulated
from mcrs.core.origin import Origin, origin_of
from mcrs.core.policy_table import Fallback, PolicyTable
from mcrs.core.space import Space
from mcrs.core.types import Flags, Floats, Learner, PolicyLike, is_learner
from mcrs.engine.run import Resources, Run
from mcrs.evaluation import keywords
from mcrs.evaluation.learning import with_models_fitted
from mcrs.evaluation.request import Request, Simulation
from mcrs.logs.episodes import Episodes, Scan
from mcrs.logs.horizon import Estimand
from mcrs.logs.log import Log
from mcrs.logs.partitions import Partitions, Parts, as_parts
from mcrs.logs.row_policies import RowRule
from mcrs.logs.scans.scanned import Scanned
from mcrs.models.dynamics import Solver
from mcrs.models.support import ROUNDED
from mcrs.models.tabular import TabularModel, share
from mcrs.policy import Policy

ALMOST_ONE = 1 - 1e-6
RESIDUAL = 1e-8


def improve(
    log: Episodes | Scan | Iterable[Episodes],
    *,
    gamma: float = 1.0,
    behavior: PolicyLike | Learner | None = None,
    allowed: ArrayLike | Mapping[Any, object] | Callable[[Any], object] | None = None,
) -> Improvement:
    """Learn the best policy that a log supports: it departs from the log's own only as far as the evidence goes.

    It fits a table of the log's moves, so it assumes that the state holds all that the future depends on. It is a
    heuristic with no guarantee: judge its policy with `compare`, on episodes that `Episodes.split` has held out.
    Cut episodes and sampling weights are allowed for.

    Parameters
    ----------
    log : Episodes, Scan or iterable of Episodes
        A log with states and actions. It needs no probabilities.
    gamma : float
        The discount, from 0 to 1. With 1, if any episode was cut, the model discounts by 1 − 1 / the longest length.
    behavior : policy-like or classifier, optional
        The policy that made the log: by default its `behavior_prob`, or else a logistic model of its states and
        features, or without features its frequencies. A table also says what to do in states that the log lacks.
        Probabilities that go by more than the state, such as those of an unfitted scikit-learn classifier, which is
        cross-fitted to the features, take out that confounding.
    allowed : array_like of bool, dict or callable, optional
        The actions that the policy may take: an (S, A) mask, or a dict or function that lists them by state. A state
        that is left out has them all.

    Returns
    -------
    Improvement

    Examples
    --------
    >>> from mcrs import Episodes, control
    >>> rows = {"state": ["ill"] * 40, "action": ["treat", "wait"] * 20, "reward": [1, 0, 1, 1, 1, 0, 0, 0] * 5}
    >>> control.improve(Episodes.from_frame(rows, episode=None)).policy.act("ill", rng=0)
    'treat'
    """
    gamma, (source, behavior_policy) = number("gamma", gamma, 0, 1), _read(log, behavior)
    with Run(Resources(threads=1)) as run:
        parts = Partitions(source, trace=True, run=run)
        parts.require_rereading("improve")
        if not parts.total(_has_states, all):
            raise ValueError(
                "improve learns a table by state, and the log has no states: put the features that a policy may go by "
                "in bins, and name those columns with from_frame(state=...)"
            )
        labelled = parts.unify([] if behavior_policy is None else [behavior_policy])
        known = (
            None
            if isinstance(behavior_policy, RowRule | None)
            else tabulated(behavior_policy, labelled.space, "behavior")
        )
        mask = read_mask(allowed, labelled)
        counts = counted(parts, behavior_policy)
        if gamma == 1:
            gamma = 1 - 1 / counts.longest if counts.has_cuts else ALMOST_ONE
        origin = Origin(learned_from=tuple(parts.provenance)) | origin_of(known)._replace(is_estimated=False)
        return _improved(counts, labelled, gamma, known, mask, origin)


def _has_states(part: Log) -> bool:
    return part.state is not None


def _read(log: object, behavior: object) -> tuple[Parts, object]:
    source, query = as_parts(log), keywords.query(None, behavior, None, None, None, None, None)
    if behavior is None and isinstance(source, Scanned) and source.reading.roles.several["features"]:
        source = source.for_learning()  # each part of a large one has a logistic model of its own
    if not is_learner(behavior):
        return source, query.behavior
    request = Request(
        source,
        {None: query},
        {},
        Estimand(tail=0.0),
        Simulation(),
        keywords.uncertainty(None, 0.95),
        Resources(),
        None,
    )
    request = with_models_fitted(request.log, request)
    return request.log, request.query.behavior


def _improved(
    counts: Counts, log: Log, gamma: float, known: PolicyTable | None, mask: Mask, origin: Origin
) -> Improvement:
    """The policy has the log's states, and then any others that `known` or the `mask` has."""
    steps, sampled, squared_weights, squares = counts.by_pair
    own, usual, n_logged = [log.states, log.actions], sampled.sum(axis=0) / sampled.sum(), len(log.states)
    known_labels = own if known is None else labels_of(known, log.space, "behavior")
    states = union(union(log.states, mask.labels[0]), known_labels[0])
    table_size(len(states), len(log.actions))
    labels = [states, log.actions]

    if known is not None and not known.origin.is_estimated:
        logged = rearranged(known.probabilities, known_labels, labels, 0.0)
    else:
        rows = sampled if counts.propensities is None else _with_rest(counts.propensities.greatest, usual)
        logged = rearranged(_normalised(rows), own, labels, 0.0)
    is_asked = rearranged(mask.allowed, mask.labels, labels, True)
    allowed = is_asked & (True if log.space.allowed is None else rearranged(log.space.allowed, own, labels, True))
    if (state := first_true(steps.any(axis=1) & ~allowed[:n_logged].any(axis=1))) is not None:
        raise ValueError(f"allowed leaves none of the actions {sample(log.actions)} in state {states[state]!r}")

    model = TabularModel(counts.tallies.pooled(), None, gamma, None, solver=Solver(RESIDUAL, is_shared=True))
    sizes = share(model.of_rewards.counts**2, squared_weights)
    found = tilted(model, squares, sizes, _within(allowed, logged, usual)[:n_logged])
    usual = _normalised(usual * odds_in_general(found.advantages, steps > 0))
    table, is_seen = _within(allowed, logged, usual), np.flatnonzero(steps.any(axis=1))
    table[is_seen] = found.policy[is_seen]

    # Where nothing is known or asked, the policy acts like that of whatever log it meets.
    fallback = Fallback(np.asarray(~logged.any(axis=1) & is_asked.all(axis=1)), usual)
    space = Space(states, log.actions, allowed, log.layout if len(states) == n_logged else None)
    evidence = (np.where(steps > 0, it, np.nan) for it in (found.advantages, found.errors))
    policy = Policy(PolicyTable.over(space, table, origin, fallback))
    return Improvement(policy, logged[:n_logged], steps.astype(np.int64), *evidence)


def _within(allowed: Flags, table: Floats, usual: Floats) -> Floats:
    """Where `table` has no action that is allowed, the `usual` ones that are; or else any."""
    table = table * allowed
    for rows in (usual * allowed, allowed):
        table = np.where(table.any(axis=1, keepdims=True), table, rows)
    return _normalised(table)


def _normalised(rows: Floats) -> Floats:
    return share(rows, rows.sum(axis=-1, keepdims=True))


def _with_rest(probabilities: Floats, usual: Floats) -> Floats:
    """What the logged actions' probabilities leave goes to the others, as the log takes them elsewhere."""
    left, others = 1 - probabilities.sum(axis=1, keepdims=True), usual * (probabilities == 0)
    left *= (left > ROUNDED) & probabilities.any(axis=1, keepdims=True)
    return np.asarray(probabilities + left * _normalised(others))
