"""From keywords to small typed records. Each is checked here, once, and each name becomes an object."""

import numbers
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

from mcrs.core.arguments import as_list, choice, floats, listed, number, step_limit, whole
from mcrs.core.estimand import Estimand
from mcrs.core.reading import read_policy, read_table
from mcrs.core.table import Table
from mcrs.core.types import DEFAULT, Seed, StartLike, StepLimit
from mcrs.engine.run import Resources, Run
from mcrs.environments.environment import Environment
from mcrs.environments.sampler import Sampler
from mcrs.estimators.estimator import Estimator
from mcrs.estimators.intervals import Uncertainty
from mcrs.estimators.registry import ESTIMATORS, INTERVALS
from mcrs.estimators.sample import Query
from mcrs.logs.episodes import Episodes
from mcrs.logs.partitions import Parts, as_parts

Source: TypeAlias = Environment | Episodes | Iterable[Episodes]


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

    @property
    def query(self) -> Query:
        """The first. They all have the same `behavior`."""
        return next(iter(self.queries.values()))

    def run(self) -> Run:
        return self.source.run(self.resources) if isinstance(self.source, Sampler) else Run(self.resources)

    def checked(self) -> "Request":
        """This request, unless some keyword makes no sense beside the others."""
        if isinstance(self.source, Sampler):
            refuse(self.estimand, "on an environment: it names a column of a log", "reward")
            if any(query.policy is None for query in self.queries.values()):
                raise ValueError("on an environment, give the policy to evaluate")
            if self.simulation.episodes is None and self.simulation.tolerance is None:
                raise ValueError("say how much to simulate, with episodes= or tolerance=")
        else:
            refuse(self.simulation, "on a log, whose episodes are already there", *Simulation._fields)
            refuse(self.resources, "on a log, whose episodes are already there", "executor")
        for query in self.queries.values():
            self._check_query(query)
        if (method := self.uncertainty.method) is None:
            refuse(self.simulation, "with interval=None", "tolerance")
            refuse(self.query, "with interval=None", "max_ratio")
        elif method.needs_return_range and self.estimand.return_range is None:
            raise ValueError("interval='betting' needs return_range, the bounds of an episode's return")
        if self.estimand.tail is not None and self.estimand.time_limit is not None:
            where = "with tail=, which finishes the episodes. To end them early, use lookahead="
            refuse(self.estimand, where, "time_limit")
        return self

    def _check_query(self, query: Query) -> None:
        if isinstance(self.source, Sampler):
            refuse(query, "on an environment: it names a column of a log", "v")
            if query.behavior is None and (query.clip or query.max_ratio):
                refuse(query, "without behavior=, since on-policy every ratio is 1", "clip", "max_ratio")
        elif query.policy is None:
            refuse(
                query, "without a policy: the question is then about the policy that made the log", "behavior", "clip"
            )
        if query.q is not None or query.v is not None:
            if not any("q" in it.keywords for it in self.estimators.values()):
                takers = estimators_that(lambda it: "q" in it.keywords, "or")
                refuse(query, f"without a doubly robust estimator, {takers}", "q", "v")
            if isinstance(query.q, str) != (query.v is not None):
                raise ValueError(EITHER_TABLE_OR_COLUMNS)
        if query.baseline is not None and not all("baseline" in it.keywords for it in self.estimators.values()):
            raise ValueError(
                f"baseline makes no sense except with {estimators_that(lambda it: 'baseline' in it.keywords)}: it "
                "cancels in the weighted estimators, and q does its work in dr"
            )


EITHER_TABLE_OR_COLUMNS = "give either q= a table, from which v follows, or both q= and v= the names of extra columns"


def refuse(record: Estimand | Simulation | Query | Resources, where: str, *names: str) -> None:
    """Fails if any of these fields has been given."""
    for name in names:
        value, default = getattr(record, name), record._field_defaults[name]
        if value is not default and not (type(value) is type(default) and value == default):
            raise ValueError(f"{name} makes no sense {where}")


def estimators_that(qualify: Callable[[Estimator], bool], conjunction: str = "and") -> str:
    return listed([name for name, it in ESTIMATORS.items() if qualify(it)], conjunction)


def read_source(source: object) -> Sampler | Parts:
    return source.sampler if isinstance(source, Environment) else as_parts(source)


def read_query(
    policy: object,
    behavior: object,
    q: object = None,
    v: str | None = None,
    clip: float | None = None,
    baseline: float | None = None,
    max_ratio: float | None = None,
) -> Query:
    if isinstance(q, Mapping):
        raise ValueError(EITHER_TABLE_OR_COLUMNS)
    return Query(
        policy,
        None if behavior is None else read_policy(behavior, "behavior"),
        q if q is None or isinstance(q, str) else read_table("q", q, 2),
        v,
        None if clip is None else number("clip", clip, 0, ends="()"),
        None if baseline is None else number("baseline", baseline, -1e100, 1e100),
        None if max_ratio is None else number("max_ratio", max_ratio, 1),
    )


def read_estimators(names: object) -> dict[str, Estimator]:
    if not (chosen := as_list(names)):
        raise ValueError("estimators is empty")
    return {name: ESTIMATORS[choice("estimator", name, ESTIMATORS)] for name in chosen}


def read_estimand(
    gamma: float,
    time_limit: StepLimit,
    reward: str | None,
    lookahead: int | None,
    tail: object,
    return_range: object,
    visits: str = "first",
) -> Estimand:
    gamma, bounds = number("gamma", gamma, 0, 1), None
    if return_range is not None:
        low, high = (number("return_range", end) for end in floats("return_range", return_range, (2,)).tolist())
        if not low < high:
            raise ValueError(f"return_range must be (low, high) with low < high, not {return_range}")
        bounds = low, high
    if (lookahead := step_limit("lookahead", lookahead)) is not None and tail is None:
        raise ValueError("lookahead needs tail=, the state values to end each return with")
    return Estimand(
        gamma,
        DEFAULT if time_limit is DEFAULT else step_limit("time_limit", time_limit),
        reward,
        lookahead,
        None if tail is None else _read_tail(tail, gamma),
        bounds,
        choice("visits", visits, ("first", "every")),
    )


def _read_tail(tail: object, gamma: float) -> Table | float:
    if isinstance(tail, numbers.Real):
        return number("tail", tail)
    table = read_table("tail", tail, 1)
    if table.gamma not in (None, gamma):
        raise ValueError(
            f"tail holds values under the discount gamma={table.gamma:g}, but this call has gamma={gamma:g}"
        )
    return table


def read_simulation(
    episodes: int | None,
    tolerance: float | None,
    start: StartLike,
    first_action: Hashable,
    exploring_starts: bool,
    max_steps: StepLimit,
) -> Simulation:
    episodes = None if episodes is None else whole("episodes", episodes)
    tolerance = None if tolerance is None else number("tolerance", tolerance, 0, ends="()")
    return Simulation(episodes, tolerance, start, first_action, exploring_starts, max_steps)


def read_uncertainty(interval: str | None, confidence_level: float, n_resamples: int = 1000) -> Uncertainty:
    """Here "auto" is the likelihood interval. `policy_value` knows where the t interval will do."""
    level = number("confidence_level", confidence_level, 0, 1, ends="()")
    n_resamples = whole("n_resamples", n_resamples, high=10**8)
    if interval is None and level != 0.95:
        raise ValueError("confidence_level makes no sense with interval=None")
    name = None if interval is None else choice("interval", interval, ("auto", *INTERVALS))
    method = None if name is None else INTERVALS["likelihood" if name == "auto" else name]
    if n_resamples != 1000 and not (method and method.needs_resamples):
        raise ValueError("n_resamples makes no sense without interval='bootstrap'")
    return Uncertainty(method, level, n_resamples, is_automatic=name == "auto")
