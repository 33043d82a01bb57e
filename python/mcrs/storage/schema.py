"""What each class keeps in a file, under the names that the file gives it. Changing any of it needs a new version."""

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mcrs import _native
from mcrs.control.result import Checkpoint, Control, History
from mcrs.control.state import ControlSpec, LearnerState
from mcrs.core.layout import Layout
from mcrs.core.origin import Origin, Provenance
from mcrs.core.policy_table import Fallback
from mcrs.core.reading import read_probabilities
from mcrs.core.space import Space
from mcrs.core.table import Table
from mcrs.engine.moments import ModelSpread, Moments
from mcrs.engine.records import Outcomes
from mcrs.environments.environment import laid_out
from mcrs.environments.mdp import MDP
from mcrs.envs._blackjack import Hand, Natural
from mcrs.envs._racetrack import Car
from mcrs.exact import Solution
from mcrs.logs.episodes import Episodes
from mcrs.logs.log import Log, Reading
from mcrs.policy import Policy
from mcrs.results.comparison import Comparison
from mcrs.results.distribution import Distribution, Knots
from mcrs.results.estimate import Diagnostics, Estimate, Interval
from mcrs.results.study import Study
from mcrs.results.sums import LostWeight, TableSums
from mcrs.results.values import Values
from mcrs.storage import consistency

Fields: TypeAlias = dict[str, Any]
MOMENTS_BY_WIDTH = {4: "visit", 6: "ranged", 8: "return", 9: "weighted", 12: "ranged weighted", 24: "ordinary"}


class Schema(NamedTuple):
    kind: type
    getters: Mapping[str, Callable[[Any], object]]
    build: Callable[[Fields], object]


def _schema(
    kind: type,
    names: str,
    build: Callable[[Fields], object] | None = None,
    within: str = "",
    **others: str | Callable[[Any], object],
) -> Schema:
    """`names` are the fields that are attributes, of the object or of what it has `within`. The `others` each have
    a path or a function. Without `build`, the class takes the fields by name."""
    paths = {name: within + name for name in names.split()} | others
    getters = {name: attrgetter(it) if isinstance(it, str) else it for name, it in paths.items()}
    return Schema(kind, getters, build or (lambda fields: kind(**fields)))


def _taken(fields: Fields, names: str) -> Fields:
    return {name: fields.pop(name) for name in names.split()}


def _mdp(fields: Fields) -> MDP:
    outcomes, layout = _taken(fields, "outcomes layout").values()
    return laid_out(MDP.from_outcomes(*outcomes, **fields), layout)


def _policy(fields: Fields) -> Policy:
    table = read_probabilities(*_taken(fields, "table states actions allowed").values())
    return Policy(table._replace(space=table.space._replace(layout=fields.pop("layout")), **fields))


def _episodes(fields: Fields) -> Episodes:
    return Episodes(consistency.checked_log(Log(is_ordered=fields.pop("ordered"), **fields)))


def _values(fields: Fields) -> Values:
    space, sums = Space(**_taken(fields, "states actions allowed layout")), fields.pop("moments")
    moments = Moments(sums, MOMENTS_BY_WIDTH[sums.shape[-1]])
    return Values(consistency.checked_sums(TableSums(space, moments, **fields)))


def _estimate(fields: Fields) -> Estimate:
    pool = fields.pop("pool")
    return Estimate(**fields, sums=pool and pool.sums)


def _distribution(fields: Fields) -> Distribution:
    return Distribution(knots=Knots(*_taken(fields, "knots low high").values()), **fields)


def _control(fields: Fields) -> Control:
    checkpoint = Checkpoint(*_taken(fields, "settings memory env behavior").values())
    return consistency.checked_control(Control(**fields, checkpoint=checkpoint))


def _spec(fields: Fields) -> ControlSpec:
    behavior = fields.pop("behavior")
    return ControlSpec(**fields, behavior=behavior and behavior.table)


def _learner(fields: Fields) -> LearnerState:
    return LearnerState(counts=_native.Counts(*fields.pop("counts").tolist()), **fields)


SCHEMAS = {
    "MDP": _schema(MDP, "outcomes start states actions allowed time_limit", _mdp, layout="space.layout"),
    "Start": _schema(_native.Start, "cells probabilities by_pair"),
    "Layout": _schema(Layout, "row column row_ticks column_ticks symbols row_title column_title marks"),
    "Table": _schema(Table, "values labels origin gamma"),
    "Origin": _schema(Origin, "is_estimated learned_from"),
    "Policy": _schema(
        Policy,
        "is_bare has_bare_actions origin fallback uniform_share",
        _policy,
        "table.",
        table="table.as_given",
        **{name: f"table.space.{name}" for name in ("states", "actions", "allowed", "layout")},
    ),
    "Fallback": _schema(Fallback, "unseen usual"),
    "Episodes": _schema(
        Episodes,
        "state action reward behavior_prob truncated last_state ids states actions allowed time_limit layout offsets "
        "extra lineage reading",
        _episodes,
        "log.",
        ordered="log.is_ordered",
    ),
    "Reading": _schema(Reading, "rows keeps_order has_exact_labels has_ids is_flagged steps"),
    "Values": _schema(
        Values,
        "episodes steps confidence_level return_range description remarks question seeds logs exact bounds converged "
        "assumptions doubts model lost target inputs",
        _values,
        "sums.",
        moments="sums.moments.sums",
        **{name: f"sums.space.{name}" for name in ("states", "actions", "allowed", "layout")},
    ),
    "LostWeight": _schema(LostWeight, "sums example"),
    "ModelSpread": _schema(ModelSpread, "mean variance reward_span"),
    "Estimate": _schema(
        Estimate,
        "value standard_error confidence_interval episodes diagnostics reasons confidence_level description time_limit "
        "assumptions converged doubts",
        _estimate,
        pool=lambda it: it.sums and Values(it.sums),
    ),
    "Diagnostics": _schema(
        Diagnostics,
        "effective_sample_size mean_weight mean_weight_standard_error pareto_k variance_support "
        "effective_sample_size_by_step influential_episodes largest_weights unseen_mass trapped_mass",
    ),
    "Comparison": _schema(Comparison, "estimates improvement behavior_value converged"),
    "Distribution": _schema(
        Distribution,
        "returns cumulative episodes confidence_level return_range time_limit reasons assumptions",
        _distribution,
        knots="knots.returns",
        low="knots.low",
        high="knots.high",
    ),
    "Study": _schema(Study, "exact_value estimators episodes values low high confidence_level"),
    "Solution": _schema(Solution, "policy state_values action_values"),
    "History": _schema(History, "episodes mean_return changes"),
    # Code stays out of files, be it a simulator or a schedule: `resume` asks for it again.
    "Control": _schema(
        Control,
        "policy settled",
        _control,
        behavior="checkpoint.behavior",
        settings="checkpoint.spec",
        memory="checkpoint.state",
        env=lambda it: it.checkpoint.env if isinstance(it.checkpoint.env, MDP) else None,
    ),
    "Settings": _schema(
        ControlSpec,
        "method gamma visits start max_steps seed batch recency",
        _spec,
        epsilon=lambda it: None if callable(it.epsilon) else it.epsilon,
        behavior=lambda it: it.behavior and Policy(it.behavior),
    ),
    "Memory": _schema(
        LearnerState,
        "q weights greedy history has_policy prefers_tried",
        _learner,
        counts=lambda it: np.array([it.counts.episodes, it.counts.steps, it.counts.chunks], np.uint64),
    ),
}
TUPLES = {
    "Hand": Hand,
    "Natural": Natural,
    "Car": Car,
    "Interval": Interval,
    "Provenance": Provenance,
    "Outcomes": Outcomes,
}
"""Kept as their fields in order."""
SAVED = MDP, Policy, Episodes, Values, Estimate, Comparison, Distribution, Study, Control, History, Solution
