"""Policies that go by a log's rows, and not by a table of states."""

import abc
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mcrs import _native
from mcrs.core.arguments import first_true, floats, table_size
from mcrs.core.labels import Labels, as_labels, places, plain, union
from mcrs.core.origin import GIVEN, Origin, origin_of
from mcrs.core.policy_table import PolicyTable
from mcrs.core.reading import ByRow
from mcrs.core.record import Record
from mcrs.core.types import Array, Floats, Ints
from mcrs.logs.columns import distinct_labels
from mcrs.logs.features import frame_for
from mcrs.logs.log import Log
from mcrs.logs.matching import check_actions_meet, deferring, require_known, widened

if TYPE_CHECKING:
    from scipy.sparse import csr_array

ROUNDED_SUM = 0.005  # by which a row's probabilities may miss 1, having been written to few digits
ESTIMATED = Origin(is_estimated=True)


class Distributions(NamedTuple):
    """A policy's probability of each action, in each row of a log. They are sparse, as actions may be many."""

    actions: Labels
    matrix: csr_array
    is_dense: bool = False
    """Whether every row has an entry for each action, in order."""

    @staticmethod
    def choosing(actions: Labels, chosen: Array) -> Distributions:
        from scipy import sparse

        entries = np.ones(len(chosen)), chosen, np.arange(len(chosen) + 1)
        return Distributions(actions, sparse.csr_array(entries, shape=(len(chosen), len(actions))))

    @staticmethod
    def of(actions: Labels, table: Floats) -> Distributions:
        from scipy import sparse

        offsets = np.arange(0, table.size + 1, len(actions), dtype=np.int32)
        entries = table.ravel(), np.tile(np.arange(len(actions), dtype=np.int32), len(table)), offsets
        return Distributions(actions, sparse.csr_array(entries, shape=table.shape), is_dense=True)

    @staticmethod
    def of_table(table: PolicyTable, log: Log) -> Distributions:
        """It must be under the log's labels."""
        from scipy import sparse

        return Distributions(log.actions, sparse.csr_array(table.probabilities)[log.spec.state])

    @staticmethod
    def blend(each: Sequence[Distributions], weights: Iterable[Floats]) -> Distributions:
        """Of some that have the same actions, with a weight for each in each row."""
        from scipy import sparse

        first, *others = (sparse.diags_array(weight) @ it.matrix for weight, it in zip(weights, each, strict=True))
        return Distributions(each[0].actions, sparse.csr_array(sum(others, first)))

    def under(self, actions: Labels) -> Distributions:
        """Without any that are not among these."""
        from scipy import sparse

        if actions == self.actions:
            return self
        found = places(self.actions, actions)
        kept = np.flatnonzero(found >= 0)
        moves = sparse.csr_array((np.ones(len(kept)), (kept, found[kept])), shape=(len(self.actions), len(actions)))
        return Distributions(actions, self.matrix @ moves)

    @property
    def entries(self) -> tuple[Ints, Array, Floats]:
        """The row, action and probability of each."""
        counts = np.diff(self.matrix.indptr)
        return np.arange(len(counts)).repeat(counts), self.matrix.indices, self.matrix.data

    def at(self, rows: Array, actions: Array) -> Floats:
        if self.is_dense:
            return np.asarray(self.matrix.data.take(rows * len(self.actions) + actions))
        return np.asarray(self.matrix[rows, actions])

    def of_logged(self, log: Log) -> Floats:
        return self.under(log.actions).at(np.arange(log.n_steps, dtype=np.int32), log.spec.action)

    def means(self, by_entry: Array) -> Floats:
        """In each row, of a number for each of the `entries`."""
        rows, _, probabilities = self.entries
        return np.asarray(np.bincount(rows, probabilities * by_entry, self.matrix.shape[0]), float)


class RowRule(ByRow, abc.ABC):
    is_softened = False
    """Over the actions of whatever log it meets."""
    agrees_with_log = True
    """Whether, as the behaviour policy, it must give the probabilities that the log has."""

    @abc.abstractmethod
    def distributions(self, log: Log, name: str) -> Distributions: ...

    def source(self, log: Log, row: int) -> str:
        """For messages: what gave this row's probabilities, as the behaviour policy."""
        return "behavior"


class ActionColumn(RowRule, Record):
    column: str

    def distributions(self, log: Log, name: str) -> Distributions:
        return _of_labels(log.named("action", self.column), log, f"column {self.column!r}")

    def __str__(self) -> str:
        return f"the action in column {self.column!r}"


class ProbabilityColumns(RowRule, Record):
    columns: Mapping[Hashable, str]
    origin: Origin = GIVEN

    def distributions(self, log: Log, name: str) -> Distributions:
        table_size(log.n_steps, len(self.columns))
        table = np.column_stack([log.column("probabilities", it) for it in self.columns.values()])
        return _checked(as_labels("actions", list(self.columns)), table, log, str(self))

    def __str__(self) -> str:
        return f"the probabilities in the columns {list(self.columns.values())}"


class CrossFitted(ProbabilityColumns, kw_only=True):
    """The predictions of a user's learner."""

    folds: str
    """The column with each row's."""

    def source(self, log: Log, row: int) -> str:
        return f"the behaviour model of fold {log.extra[self.folds][row]}"


class Predictions(RowRule, Record):
    model: Any
    is_stochastic: bool
    origin: Origin = ESTIMATED

    def distributions(self, log: Log, name: str) -> Distributions:
        model, names = self.model, list(getattr(self.model, "feature_names_in_", log.features))
        if not names:
            raise ValueError(
                f"{name} is a model, which needs features: name their columns with from_frame(features=...)"
            )
        known = {it.casefold() for it in (*log.features, *log.extra)}
        if lacking := [it for it in names if str(it).casefold() not in known]:
            raise ValueError(
                f"{name} is a model of the features {lacking}, which are not among the log's, {list(log.features)}: "
                "keep them with from_frame(features=...)"
            )
        frame = frame_for(model, log, names)
        if hasattr(model, "n_features_in_") and not hasattr(model, "feature_names_in_"):
            frame = frame.to_numpy()
        try:
            predicted = model.predict_proba(frame) if self.is_stochastic else model.predict(frame)
        except Exception as error:
            raise ValueError(f"{name}, which is {self}, failed on the features {names}: {error}") from error
        if not self.is_stochastic:
            if np.shape(predicted) not in ((log.n_steps,), (log.n_steps, 1)):
                raise ValueError(f"{self} have the shape {np.shape(predicted)}, but should be one action a row")
            chosen = np.ravel(predicted)
            return _of_labels(chosen if chosen.dtype.kind in "biuf" else chosen.astype(object), log, str(self))
        actions = as_labels("the model's classes_", model.classes_)
        return _checked(actions, floats(str(self), predicted, (log.n_steps, len(actions))), log, str(self))

    def __str__(self) -> str:
        return f"the predictions of a {type(self.model).__name__}"


class Uniform(RowRule, Record):
    is_softened = True

    def distributions(self, log: Log, name: str) -> Distributions:
        table_size(log.n_steps, len(log.actions))
        allowed = log.offered[None].repeat(log.n_steps, 0) if log.allowed is None else log.allowed[log.spec.state]
        return Distributions.of(log.actions, allowed / allowed.sum(axis=1, keepdims=True))

    def __str__(self) -> str:
        return "any action alike"


class Combination(RowRule, Record):
    policies: Mapping[Hashable, object]
    """Each a rule, or as `read_policy` gives it."""

    @property
    def origin(self) -> Origin:  # type: ignore[override]
        origin = GIVEN
        for policy in self.policies.values():
            origin |= origin_of(policy)
        return origin

    @property
    def is_softened(self) -> bool:  # type: ignore[override]
        return any(isinstance(it, RowRule | PolicyTable) and it.is_softened for it in self.policies.values())

    def _each(self, log: Log, name: str) -> list[Distributions]:
        each, actions = [distributions_of(it, log, name) for it in self.policies.values()], log.actions
        for own in each:
            actions = union(actions, own.actions)
        return [it.under(actions) for it in each]


class Mixture(Combination):
    """At each step, the second policy acts with probability `share`."""

    share: float

    def distributions(self, log: Log, name: str) -> Distributions:
        first, second = self._each(log, name)
        return Distributions(first.actions, (1 - self.share) * first.matrix + self.share * second.matrix)

    def __str__(self) -> str:
        return "a mixture of two policies"


class Pool(Combination):
    """Each episode is one logger's. With that forgotten, a logger counts at each step by its share of the episodes,
    times its probability of the actions so far."""

    column: str
    shares: Floats | None = None
    """Of a whole log that comes in parts."""
    agrees_with_log = False

    def distributions(self, log: Log, name: str) -> Distributions:
        each = self._each(log, name)
        logged, own = np.array([it.of_logged(log) for it in each]), self._loggers(log).repeat(log.lengths)
        check_behavior(log, logged[own, np.arange(log.n_steps)], self, must_agree=True)
        scores = np.array([sums_before(np.log(it.clip(1e-300)), log) for it in logged])
        return Distributions.blend(each, self._chances(log, scores))

    def surprises(self, log: Log) -> Floats:
        """By logger and episode: whether it is that one's, less the chance of that given all its actions. If the
        loggers meet the same kind of episodes, no return can predict this."""
        logged = np.array([it.of_logged(log) for it in self._each(log, "behavior")])
        scores = np.add.reduceat(np.log(logged.clip(1e-300)), log.offsets[:-1], axis=1)
        return np.asarray((self._loggers(log) == np.arange(len(logged))[:, None]) - self._chances(log, scores))

    def shares_in(self, log: Log) -> Floats:
        return np.asarray(np.bincount(self._loggers(log), log.weight, len(self.policies)), float)

    def _chances(self, log: Log, log_likelihoods: Floats) -> Floats:
        from scipy.special import softmax

        shares = self.shares_in(log) if self.shares is None else self.shares
        return np.asarray(softmax(log_likelihoods + np.log(shares.clip(1e-300))[:, None], axis=0))

    def _loggers(self, log: Log) -> Ints:
        which, labels = distinct_labels(log.by_episode("by", self.column))
        found = {label: place for place, label in enumerate(self.policies)}
        if unknown := [it for it in labels if it not in found]:
            raise ValueError(f"column {self.column!r} has {unknown[0]!r}, which is not among the loggers {list(found)}")
        return np.asarray(np.array([found[it] for it in labels])[which])

    def source(self, log: Log, row: int) -> str:
        return f"the logger {plain(log.named('by', self.column)[row])!r}"

    def __str__(self) -> str:
        return f"the loggers {list(self.policies)}, pooled"


def sums_before(values: Floats, log: Log) -> Floats:
    """Over the earlier rows of each row's episode."""
    sums = _native.discounted_sums(log.offsets, np.ascontiguousarray(values), 1.0)
    return np.asarray(sums[log.offsets[:-1]].repeat(log.lengths) - sums)


def _of_labels(column: Array, log: Log, what: str) -> Distributions:
    chosen, labels = distinct_labels(column)
    if None in labels:
        where = log.where(int(np.argmax(chosen == labels.index(None))))
        raise ValueError(f"{what} must give an action in every row, but there is a null at {where}")
    if fractions := [it for it in labels if isinstance(it, float) and it not in log.actions]:
        raise ValueError(
            f"{what} must give actions, and the log has no action {fractions[0]!r}. For probabilities, use "
            "Policy.from_columns(probabilities=...) or Policy.from_model(stochastic=True)"
        )
    return Distributions.choosing(as_labels("actions", labels), chosen)


def _checked(actions: Labels, table: Floats, log: Log, what: str) -> Distributions:
    sums = np.einsum("ij->i", table)
    is_near_one = np.abs(sums - 1) <= ROUNDED_SUM
    if not is_near_one.all() or table.min() < 0:
        row = int(np.argmax(~is_near_one | (table < 0).any(axis=1)))
        raise ValueError(
            f"{what} are {table[row].round(4).tolist()} at {log.where(row)}, but must sum to 1, and none be negative"
        )
    return Distributions.of(actions, table / sums.repeat(len(actions)).reshape(table.shape))


def distributions_of(policy: object, log: Log, name: str) -> Distributions:
    """Of a policy in any form but a column of its probabilities of the logged actions."""
    if log.action is None:
        raise ValueError(
            f"{name} needs the log's actions, and it has none: name their column with from_frame(action=...)"
        )
    if isinstance(policy, RowRule):
        found = policy.distributions(log, name)
        check_actions_meet(log.actions, found.actions, name)
        return found
    log, table = widened(log, policy, name)
    require_known(log, table, name)
    return Distributions.of_table(deferring(table, log, None)[0], log)


def check_behavior(log: Log, given: Floats, rule: RowRule, *, must_agree: bool) -> None:
    """That the log can have come from a policy with these probabilities of its actions."""
    if (row := first_true(given < _native.MIN_PROBABILITY)) is not None:
        action = log.actions[log.spec.action[row]]
        raise ValueError(
            f"{rule.source(log, row)} gives a probability of 0 to the action {action!r}, which the log has at "
            f"{log.where(row)}" + (". Use a smoother model: nothing is clipped" if rule.origin.is_estimated else "")
        )
    if log.behavior_prob is None or log.is_estimated or rule.origin.is_estimated or not must_agree:
        return
    if (row := first_true(~np.isclose(given, log.behavior_prob, rtol=2 * ROUNDED_SUM, atol=0))) is not None:
        raise ValueError(
            f"at {log.where(row)} the log has the probability {log.behavior_prob[row]:.6g}, but {rule.source(log, row)}"
            f" gives {given[row]:.6g}. Leave out behavior=, or read the log with behavior_prob=None"
        )
