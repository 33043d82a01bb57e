"""The keywords that the estimating functions share, checked once."""

from __future__ import annotations

import numbers
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from mcrs.arguments import DEFAULT, Default, choice, floats, number, step_limit, whole
from mcrs.running import Run
from mcrs.sources.environment import Environment
from mcrs.sources.episodes import check_is_log
from mcrs.table import Table

if TYPE_CHECKING:
    from concurrent.futures import Executor

TABLE_ESTIMATORS = "is", "wis", "pdis", "dais", "wdais", "dr"
FOR_ENVIRONMENTS = "episodes", "tolerance", "start", "first_action", "exploring_starts", "max_steps", "executor"


@dataclass
class Keywords:
    source: Any
    policy: Any = None
    episodes: int | None = None
    tolerance: float | None = None
    gamma: float = 1.0
    visits: str = "first"
    start: Any = None
    first_action: Any = None
    exploring_starts: bool = False
    time_limit: int | Default | None = DEFAULT
    max_steps: int | Default | None = DEFAULT
    reward: str | None = None
    behavior: Any = None
    estimator: str = "wis"
    q: Any = None
    v: Any = None
    clip: float | None = None
    baseline: float | None = None
    lookahead: int | None = None
    tail: Any = None
    interval: str | None = "auto"
    confidence_level: float = 0.95
    n_resamples: int = 1000
    return_range: Any = None
    max_ratio: float | None = None
    rng: Any = None
    threads: int | None = None
    executor: Executor | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        self.gamma = number("gamma", self.gamma, 0, 1)
        self.confidence_level = number("confidence_level", self.confidence_level, 0, 1, ends="()")
        choice("visits", self.visits, ("first", "every"))
        if self.episodes is not None:
            self.episodes = whole("episodes", self.episodes)
        if self.tolerance is not None:
            self.tolerance = number("tolerance", self.tolerance, 0, ends="()")
        if self.clip is not None:
            self.clip = number("clip", self.clip, 0, ends="()")
        if self.baseline is not None:
            self.baseline = number("baseline", self.baseline, -1e100, 1e100)
        if self.return_range is not None:
            low, high = (
                number("return_range", end) for end in floats("return_range", self.return_range, (2,)).tolist()
            )
            if not low < high:
                raise ValueError(f"return_range must be (low, high) with low < high, not {self.return_range}")
            self.return_range = low, high
        self.lookahead = step_limit("lookahead", self.lookahead)
        if self.lookahead is not None and self.tail is None:
            raise ValueError("lookahead needs tail=, the state values to end each return with")
        if self.tail is not None and not isinstance(self.tail, numbers.Real):
            self.tail = Table.read("tail", self.tail, 1)
            if self.tail.gamma not in (None, self.gamma):
                raise ValueError(
                    f"tail holds values under the discount gamma={self.tail.gamma:g}, but this call has "
                    f"gamma={self.gamma:g}"
                )
        if self.q is not None and not isinstance(self.q, (str, Mapping)):
            self.q = Table.read("q", self.q, 2)

        if not isinstance(self.source, Environment):
            check_is_log(self.source)
            self.refuse("on a log, whose episodes are already there", *FOR_ENVIRONMENTS)
            return
        self.refuse("on an environment: it names a column of a log", "reward", "v")
        if self.policy is None:
            raise ValueError("on an environment, give the policy to evaluate")
        if self.episodes is None and self.tolerance is None:
            raise ValueError("say how much to simulate, with episodes= or tolerance=")
        if self.behavior is None:
            self.refuse("without behavior=, since on-policy every ratio is 1", "clip", "max_ratio")

    def refuse(self, where: str, *names: str) -> None:
        """Fails if any of `names` has been given."""
        for name in names:
            value, default = getattr(self, name), getattr(Keywords, name)
            if value is not default and not (type(value) is type(default) and value == default):
                raise ValueError(f"{name} makes no sense {where}")

    def check_estimators(self, estimators: Collection[str], known: Collection[str]) -> None:
        for estimator in estimators:
            choice("estimator", estimator, known)
        if not {"dr", "wdr"} & {*estimators}:
            self.refuse("without a doubly robust estimator, dr or wdr", "q", "v")
        if {*estimators} - {"is", "pdis", "dais"}:
            self.refuse(
                "except with is, pdis and dais: it cancels in the weighted estimators, and q does its work in dr",
                "baseline",
            )

    def check_value_model(self) -> None:
        """For one policy."""
        if isinstance(self.q, Mapping) or isinstance(self.q, str) != (self.v is not None):
            raise ValueError(
                "give either q= a table, from which v follows, or both q= and v= the names of extra columns"
            )

    def for_policy(self, name: Any, names: Collection[Any]) -> Keywords:
        """With that policy's own q and v, where they are dicts by the `names` of the policies."""
        own = {}
        for role, given in (("q", self.q), ("v", self.v)):
            if isinstance(given, Mapping) and name is not None:
                if given.keys() != set(names):
                    raise ValueError(f"as a dict, {role} needs an entry for each of the policies {list(names)}")
                own[role] = given[name]
        if isinstance(self.v, str) and len(names) > 1:
            raise ValueError(
                "v is the mean of q under one policy, so one column cannot serve several: pass v= a dict of columns "
                "by the name of the policy"
            )
        return replace(self, **own) if own else self

    def run(self) -> Run:
        if isinstance(self.source, Environment):
            return self.source._run(self.threads, self.executor, self.progress)
        return Run(self.threads, self.executor, self.progress)
