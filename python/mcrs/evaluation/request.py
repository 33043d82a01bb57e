"""All that a call asks for, and which of its keywords go together."""

from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from mcrs.core.table import Table
from mcrs.core.types import DEFAULT, Learner, Seed, StartLike, StepLimit, is_learner
from mcrs.engine.run import Resources, Run
from mcrs.environments.environment import Environment
from mcrs.environments.sampler import Sampler
from mcrs.estimators.estimator import Estimator
from mcrs.estimators.intervals import Uncertainty
from mcrs.estimators.registry import ESTIMATORS
from mcrs.estimators.sample import Query
from mcrs.logs.episodes import Episodes, Scan
from mcrs.logs.horizon import Estimand
from mcrs.logs.partitions import Parts

TABLE_OR_COLUMNS = "give either q= a table, from which v follows, or both q= and v= the names of extra columns"
FOLDS = 5
type Source = Environment | Episodes | Scan | Iterable[Episodes]


class Simulation(NamedTuple):
    """How much of an environment to play, and from where."""

    episodes: int | None = None
    tolerance: float | None = None
    start: StartLike = None
    first_action: Hashable = None
    exploring_starts: bool = False
    max_steps: StepLimit = DEFAULT


class Request(NamedTuple):
    source: Sampler | Parts
    queries: Mapping[Hashable, Query]
    """By the name of the policy, which is `None` where there is only one."""
    estimators: Mapping[str, Estimator]
    estimand: Estimand
    simulation: Simulation
    uncertainty: Uncertainty
    resources: Resources
    rng: Seed
    folds: int | str = FOLDS
    censoring: Learner | None = None
    """If there is one, the estimand names the column that its predictions will be."""
    is_comparison: bool = False
    needs_distribution: bool = False
    keeps_episodes: bool = False
    """Whether the caller needs a number for each, and not a summary."""

    @property
    def learners(self) -> list[str]:
        """The keyword of each scikit-learn estimator that is still to be fitted: "q" once for each policy."""
        given = [("behavior", self.query.behavior), ("censoring", self.censoring)]
        given += [("q", it.q) for it in self.queries.values()]
        return [role for role, it in given if is_learner(it)]

    @property
    def log(self) -> Parts:
        assert not isinstance(self.source, Sampler)
        return self.source

    @property
    def query(self) -> Query:
        """The first. They all have the same `behavior`."""
        return next(iter(self.queries.values()))

    @property
    def estimator(self) -> Estimator:
        return next(iter(self.estimators.values()))

    def run(self) -> Run:
        return self.source.run(self.resources) if isinstance(self.source, Sampler) else Run(self.resources)

    def acted(self, *, needs_states: bool = False) -> Request:
        """As it is put to a simulator that a rule plays, or whose states nothing needs."""
        if not self.is_own_mean:
            return self
        assert isinstance(self.source, Sampler)
        ((name, query),), own = self.queries.items(), self.simulation
        has_start = own.start is not None or own.exploring_starts is not False
        needs_states |= has_start or isinstance(self.estimand.tail, Table)
        source, policy = self.source.acted_by(query.policy, needs_states=needs_states)
        return self._replace(source=source, queries={name: query._replace(policy=policy)})

    @property
    def is_own_mean(self) -> bool:
        """Whether the first estimator is the mean return of a policy's own episodes, in an environment."""
        return isinstance(self.source, Sampler) and self.query.behavior is None and self.estimator.is_plain_mean

    def checked(self) -> Request:
        """This request, unless some keyword makes no sense beside the others."""
        if isinstance(self.source, Sampler):
            self._check_for_environment()
        else:
            refuse(self.simulation, "on a log, whose episodes are already there", *Simulation._fields)
            if not isinstance(self.source, list | tuple):
                refuse(self.resources, "on a log that is not a list of parts. A Dask frame has its own", "executor")
            if any(query.policy is None for query in self.queries.values()):
                where = "without a policy: the question is then about the policy that made the log"
                refuse(self.query, where, "behavior", "clip")
        self._check_for_estimators()
        if self.folds != FOLDS and not self.learners:
            raise ValueError("folds makes no sense without a scikit-learn estimator as behavior, q or censoring")
        if (method := self.uncertainty.method) is None:
            refuse(self.simulation, "with interval=None", "tolerance")
            refuse(self.query, "with interval=None", "max_ratio")
        elif method.needs_return_range and self.estimand.return_range is None:
            raise ValueError("interval='betting' needs return_range, the bounds of an episode's return")
        if self.estimand.tail is not None and self.estimand.time_limit is not None:
            where = "with tail=, which finishes the episodes. To end them early, use lookahead="
            refuse(self.estimand, where, "time_limit")
        if self.estimand.censoring is not None:
            refuse(self.estimand, "with censoring=, which makes up for the cut episodes in another way", "tail")
        if not any(it.needs_markov for it in self.estimators.values()):
            return self
        refuse(
            self.estimand, "with markov=True, whose own model follows the episodes to their end", "lookahead", "tail"
        )
        refuse(self.query, "with markov=True, which multiplies no ratios together", "clip")
        return self._replace(estimand=self.estimand._replace(is_markov=True))

    def _check_for_environment(self) -> None:
        refuse(self.estimand, "on an environment: it names a column of a log", "reward")
        refuse(self.estimand, "on an environment, which loses no episodes", "censoring")
        if self.learners:
            raise ValueError(
                f"{self.learners[0]} cannot be a scikit-learn estimator on an environment, which has no features"
            )
        for query in self.queries.values():
            refuse(query, "on an environment: it names a column of a log", "v")
            if query.policy is None:
                raise ValueError("on an environment, give the policy to evaluate")
        if self.simulation.episodes is None and self.simulation.tolerance is None:
            raise ValueError("say how much to simulate, with episodes= or tolerance=")
        if self.query.behavior is None:
            refuse(self.query, "without behavior=, since on-policy every ratio is 1", "clip", "max_ratio")

    def _check_for_estimators(self) -> None:
        for query in self.queries.values():
            if (query.q is not None or query.v is not None) and not any(it.takes_q for it in self.estimators.values()):
                refuse(query, f"without a doubly robust estimator, {estimators_that('takes_q', 'or')}", "q", "v")
            if isinstance(query.q, str) != (query.v is not None):
                raise ValueError(TABLE_OR_COLUMNS)
        if self.query.baseline is not None and not all(it.takes_baseline for it in self.estimators.values()):
            reason = "it cancels in the weighted estimators, and q does its work in dr"
            raise ValueError(f"baseline makes no sense except with {estimators_that('takes_baseline')}: {reason}")


def refuse(record: Estimand | Simulation | Query | Resources, where: str, *names: str) -> None:
    """Fails if any of these fields has been given."""
    for name in names:
        value, default = getattr(record, name), record._field_defaults[name]
        if value is not default and not (type(value) is type(default) and value == default):
            raise ValueError(f"{name} makes no sense {where}")


def estimators_that(declare: str, conjunction: str = "and") -> str:
    *others, last = (name for name, it in ESTIMATORS.items() if getattr(it, declare))
    return f"{', '.join(others)} {conjunction} {last}"
