"""What estimators read: a `Sample`, which holds the states of some passes over a log."""

import abc
import enum
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self, cast

import numpy as np

from mcrs import _native
from mcrs.core.origin import Provenance, origin_of, share_episodes
from mcrs.core.policy_table import PolicyTable
from mcrs.core.record import Record
from mcrs.core.table import Table
from mcrs.core.types import Floats, Ints, Learner
from mcrs.engine.moments import ModelSpread
from mcrs.engine.records import Lookup, PassSpec, Ratios, ValueModel
from mcrs.logs.horizon import Estimand, Horizon
from mcrs.logs.log import Log
from mcrs.logs.row_policies import RowRule
from mcrs.logs.whole import Whole
from mcrs.models.censoring import Censoring
from mcrs.models.ratios import WeightedLog, weigh
from mcrs.models.support import Gaps, find_gaps
from mcrs.models.tabular import share
from mcrs.models.tallies import MovesOfRows


class Query(NamedTuple):
    """One policy, and how to weigh episodes for it."""

    policy: object
    """In any form, or the name of a column, or `None` for the policy that made the log."""
    behavior: object = None
    q: Table | str | Learner | None = None
    v: str | None = None
    clip: float | None = None
    baseline: float | None = None
    max_ratio: float | None = None
    has_learned_q: bool = False
    faults_of_q: tuple[str, ...] = ()
    """Where its learner could not be fitted."""


class Round(enum.Enum):
    """One reading of the log. Its passes can use the states of the rounds before."""

    CENSORING = enum.auto()
    FIT = enum.auto()
    WEIGH = enum.auto()
    """Multiplies the ratios. Most estimators need no other round."""
    INFLUENCE = enum.auto()
    """For influences that depend on the whole log's totals."""


class Pass(Record, abc.ABC):
    """The state of one pass over a log. It pickles and never changes, so parts can be mapped anywhere."""

    round = Round.WEIGH
    needs_common_labels = False
    is_shared = False
    """Whether it needs no policy, so that all the policies can share its state."""

    @classmethod
    @abc.abstractmethod
    def map(cls, part: Part, sample: Sample) -> Self: ...

    @classmethod
    @abc.abstractmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        """Of one or more runs of parts, in order."""


class Sample(Record):
    """All that is known so far about one query. `sample[SomePass]` is that pass's state."""

    query: Query
    estimand: Estimand
    derived: dict[Hashable, object]
    """What `once` has worked out."""
    threads: int = 1
    is_simulated: bool = False
    """Episodes that mcrs has just played need none of the checks on how they were logged."""
    balances_models: bool = False
    """Whether fitted tables may take out confounding by features. The log's own policy would need it left in."""
    needs_per_decision: bool = False
    needs_distribution: bool = False
    states: Mapping[type[Pass], Pass] = {}
    target: PolicyTable | None = None
    """Under the common labels, if there are any."""
    value_model_of: Callable[[Part], ValueModel] | None = None
    """Gives q and v for the steps of a part. With it, `EpisodeTerms` has residuals."""
    censoring: Censoring | None = None
    """`None` if no episode is censored."""
    horizon: Horizon = Horizon()
    time_limit: int | None = None
    provenance: Sequence[Provenance] = ()
    known: ModelSpread | None = None
    """What the environment that was played knows of the returns."""
    resamples: Mapping[str, Floats] = {}
    """Each estimator's estimates in the bootstrap."""
    logged: Sample | None = None
    """In a comparison, the same episodes for the policy that made them."""

    def __getitem__[State: Pass](self, kind: type[State]) -> State:
        return cast(State, self.states[kind])

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"derived": {}}

    def has_taught(self, table: object) -> bool:
        """Whether `table` was learned from any of these episodes."""
        return share_episodes(origin_of(table).learned_from, self.provenance)


def once[*Arguments, T](function: Callable[[Sample, *Arguments], T]) -> Callable[[Sample, *Arguments], T]:
    """For a pure function of a sample's finished passes: it is worked out only the first time."""

    @functools.wraps(function)
    def remembered(sample: Sample, *args: *Arguments) -> T:
        if (key := (function, *args)) not in sample.derived:
            sample.derived[key] = function(sample, *args)
        return cast(T, sample.derived[key])

    return remembered


class Part(Record):
    """One part of a log, matched to a sample's policy when a pass first asks for that."""

    log: Log
    whole: Whole
    sample: Sample

    @property
    def units(self) -> Ints:
        return self.whole.units(self.log)

    @functools.cached_property
    def moves(self) -> MovesOfRows:
        censoring, clock = self.sample.censoring, self.sample.horizon.clock(self.sample.estimand)
        moves = MovesOfRows.of(self.log, clock)._replace(staying=self._balancing)
        if censoring is None or not censoring.reweighs_models:
            return moves
        staying = censoring.ratios(self.log, counts_limit=False)
        return moves._replace(staying=staying if self._balancing is None else staying * self._balancing)

    @functools.cached_property
    def _balancing(self) -> Floats | None:
        """If the actions went by features too, the weights that give each pair's rows the features of its state's."""
        behavior, log = self.sample.query.behavior, self.log
        has_column = behavior is None and log.behavior_prob is not None and (log.features or log.is_estimated)
        if not (self.sample.balances_models and (has_column or isinstance(behavior, RowRule))):
            return None
        inverses = 1 / self.weighted.log.probabilities()
        return np.asarray(inverses * share(np.bincount(log.pairs), np.bincount(log.pairs, inverses))[log.pairs])

    @property
    def model_ratios(self) -> Ratios:
        """What is left of the ratios, beside the weights that the `moves` have. A fitted model makes up for the steps
        that censoring took away."""
        ratios = self.weighted.ratios._replace(staying=None)
        if self._balancing is None:
            return ratios
        return ratios._replace(behavior=Lookup("row", self.weighted.log.probabilities() * self._balancing))

    @functools.cached_property
    def weighted(self) -> WeightedLog:
        query, censoring = self.sample.query, self.sample.censoring
        weighted = weigh(self.log, query.policy, query.behavior, query.clip)
        if censoring is None:
            return weighted
        return weighted._replace(ratios=weighted.ratios._replace(staying=censoring.ratios(self.log)))

    @functools.cached_property
    def step_ratios(self) -> Floats:
        return self.weighted.step_ratios()

    @functools.cached_property
    def gaps(self) -> Gaps | None:
        return None if self.sample.is_simulated else find_gaps(self.weighted, self.whole)

    @functools.cached_property
    def spec(self) -> PassSpec:
        weighted, sample = self.weighted, self.sample
        value_model = None if sample.value_model_of is None else sample.value_model_of(self)
        return PassSpec(weighted.log.spec, weighted.ratios, value_model, sample.estimand.gamma, sample.threads)

    @functools.cached_property
    def terms(self) -> dict[str, Any]:
        """The fields of `EpisodeTerms` that the engine works out."""
        terms = _native.episode_terms(self.spec, self.sample.needs_per_decision)
        return terms | {"returns": self.log.reward} if terms["returns"] is None else terms

    @functools.cached_property
    def staying(self) -> Floats | None:
        """Under censoring, the part of each episode's weight that is for staying under observation."""
        if (by_step := self.weighted.ratios.staying) is None:
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(np.nan_to_num(np.multiply.reduceat(by_step, self.log.offsets[:-1]), posinf=1e100))
