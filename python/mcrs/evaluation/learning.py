"""Cross-fits the learners of a request. Their predictions become columns of the log, and the request names those."""

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from mcrs.core.types import Array, Floats, Learner, is_learner
from mcrs.engine.run import ALONE, Run, draw_seed, generator
from mcrs.estimators.sample import Query
from mcrs.evaluation.passes import read_policies
from mcrs.evaluation.request import Request
from mcrs.logs.horizon import Horizon
from mcrs.logs.log import Log
from mcrs.logs.partitions import Partitions, Parts, in_memory
from mcrs.logs.row_policies import ESTIMATED, CrossFitted, Pool
from mcrs.logs.scans.scanned import Scanned
from mcrs.models.censoring import LEARNED, Censoring
from mcrs.models.fitted_q import FittedQ
from mcrs.models.learners import BehaviorModel, Fitting, Folding, StayingModels, fold_pool
from mcrs.models.ratios import weigh

FOLD = "the fold of each row"


def with_models_fitted(source: Parts, request: Request) -> Request:
    if not request.learners and not isinstance(request.query.behavior, Pool):
        return request._replace(source=source)
    for learner in request.query.behavior, request.censoring, *(it.q for it in request.queries.values()):
        if isinstance(learner, type):
            raise TypeError(f"{learner.__name__} is a class: pass an estimator, such as {learner.__name__}()")
    with Run(request.resources) as run:
        request = _with_shares(source, request._replace(source=source), run)
        if not request.learners:
            return request
        source = source.for_learning() if isinstance(source, Scanned) else in_memory(source, "a scikit-learn estimator")
        source, queries = read_policies(source, request.queries)
        request, rng = request._replace(queries=queries), generator(0 if request.rng is None else request.rng)
        if isinstance(source, Log):
            return _CrossFitting(source, request, run, _Models(), rng).finished()
        assert isinstance(source, Scanned)
        parts = Partitions(source, request.estimand, run=run)
        parts.survey()
        models = _Models(parts.horizon, draw_seed(rng))
        sample = source.training_sample(parts.steps, draw_seed(rng))
        fitted = _CrossFitting(sample, request, run, models, rng).finished()
        return fitted._replace(
            source=source.changed(partial(_scored, request._replace(source=(), resources=ALONE), models))
        )


def _with_shares(source: Parts, request: Request, run: Run) -> Request:
    """A pool's are those of the whole log."""
    if not isinstance(pool := request.query.behavior, Pool) or isinstance(source, Log | Iterator):
        return request
    pool = pool._replace(shares=Partitions(source, run=run).total(pool.shares_in, partial(np.sum, axis=0)))
    return request._replace(queries={name: it._replace(behavior=pool) for name, it in request.queries.items()})


class _Models:
    """Those of a scan are fitted to its sample, and kept for each of its parts."""

    def __init__(self, horizon: Horizon | None = None, seed: int | None = None) -> None:
        self.horizon, self.seed = horizon, seed
        """Of the whole scan, and of its folds."""
        self.by_fold: dict[tuple[Hashable, int], Any] = {}
        self.folds: list[Hashable] | None = None
        self.actions: list[Hashable] = []
        self.features: Mapping[str, Array] = {}
        """One row, which shows their types."""


def _scored(request: Request, models: _Models, part: Log) -> Log:
    scored = _CrossFitting(part, request, Run(ALONE), models, generator(0)).finished().source
    assert isinstance(scored, Log)
    return scored


class _CrossFitting:
    def __init__(self, whole: Log, request: Request, run: Run, models: _Models, rng: np.random.Generator) -> None:
        if not whole.features:
            raise ValueError(
                f"{request.learners[0]}= is a scikit-learn estimator, which needs features: name their columns with "
                "from_frame(features=...). To go by the state, use behavior=Policy.estimate(log) and censoring='state'"
            )
        self._whole, self._request, self._run, self._models, self._done = whole, request, run, models, 0
        self._is_fitted, partitions, estimand = (
            bool(models.by_fold),
            Partitions(whole, request.estimand),
            request.estimand,
        )
        log = next(iter(partitions))
        models.features = models.features or {name: it[:1].copy() for name, it in log.features.items()}
        self._log = log.changed(features={name: _like(it, models.features[name]) for name, it in log.features.items()})
        """Without the rows that the question leaves out, and with the columns so far."""
        horizon = models.horizon or partitions.horizon
        self._censoring = Censoring.of(horizon, estimand) if estimand.allows_censoring else None
        if models.seed is None:
            self._folding = Folding.of(log, request.folds, rng)
        else:
            self._folding = Folding.of_part(log, request.folds, models.seed, models.folds)
        models.folds, self._seed = self._folding.labels, int(rng.integers(2**31))
        self._columns: dict[str, Array] = {}
        self._stop = threading.Event()
        run.begin(len(request.learners) * len(self._folding.labels), "folds")

    def finished(self) -> Request:
        request = self._request
        queries, regressors = dict(request.queries), dict[int, FittedQ]()
        if is_learner(learner := request.query.behavior):
            behavior = self._behavior(learner)
            queries = {name: it._replace(behavior=behavior) for name, it in queries.items()}
        if request.censoring is not None:
            self._staying(request.censoring)
        for name, query in queries.items():
            if is_learner(query.q):
                fitted = regressors[id(query.q)] = regressors.get(id(query.q)) or self._regressor(query.q)
                queries[name] = self._with_q(name, query, fitted)

        # The other rows are dropped again before any column is read.
        whole, lengths = self._whole, np.zeros(len(self._whole), int)
        lengths[slice(None) if whole.weight is None else whole.weight > 0] = self._log.lengths
        is_kept, extra = whole.step < lengths.repeat(whole.lengths), dict(whole.extra)
        for name, column in self._columns.items():
            extra[name] = column[(is_kept.cumsum() - 1).clip(0)]
        return request._replace(source=whole.changed(extra=extra), queries=queries, censoring=None)

    def _fitting(self, role: str, learner: Learner) -> Fitting:
        return Fitting(role, learner, self._log, self._folding, self._seed, self._stop)

    def _by_row[Model](
        self, key: Hashable, fit: Callable[[int], Model], predict: Callable[[Model, int], Floats]
    ) -> Floats:
        """Puts what each fold's model gives for its own rows, along a first axis, back in the log's order."""
        folds, found, known = range(len(self._folding.labels)), [], self._models.by_fold

        def of_fold(fold: int) -> Floats:
            model = known[key, fold] if self._is_fitted else fit(fold)
            if self._models.seed is not None:
                known[key, fold] = model
            return predict(model, fold)

        with fold_pool(self._run.threads, len(folds), self._stop) as mapped:
            for own in mapped(of_fold, folds):
                found.append(own)
                self._done += 1
                self._run.advance(self._done)
        return np.concatenate(found)[np.argsort(np.argsort(self._folding.of_rows, kind="stable"))]

    def _add(self, name: str, column: Array) -> str:
        self._columns[name] = np.ascontiguousarray(column)
        self._log = self._log.changed(extra={**self._log.extra, name: self._columns[name]})
        return name

    def _behavior(self, learner: Learner) -> CrossFitted:
        fitting, log = self._fitting("behavior", learner), self._log
        fitting.require_probabilities()
        if log.action is None:
            raise ValueError("behavior needs the log's actions to learn: name their column with from_frame(action=...)")
        taken = np.unique(log.action).astype(np.int64)
        actions = self._models.actions = self._models.actions or [log.actions[it] for it in taken.tolist()]
        fit = partial(BehaviorModel.fit, fitting, taken)
        table = self._by_row("behavior", fit, lambda model, fold: model.predict(fitting, len(actions), fold))
        columns = {
            action: self._add(f"the fitted probability of action {place}", table[:, place])
            for place, action in enumerate(actions)
        }
        folds = self._add(FOLD, np.array(self._folding.labels, object)[self._folding.of_rows])
        return CrossFitted(columns, ESTIMATED, folds=folds)

    def _staying(self, learner: Learner) -> None:
        fitting = self._fitting("censoring", learner)
        fitting.require_probabilities()
        assert self._censoring is not None
        risks = self._censoring.risks(self._log)
        fit = partial(StayingModels.fit, fitting, risks)
        self._add(LEARNED, self._by_row("censoring", fit, lambda models, fold: models.predict(fitting, risks, fold)))

    def _regressor(self, learner: Learner) -> FittedQ:
        is_censored = np.zeros(self._log.n_steps, bool)
        if self._censoring is not None:
            is_censored[self._censoring.risks(self._log).cut_rows] = True
        return FittedQ(self._fitting("q", learner), self._request.estimand.gamma, is_censored, {})

    def _with_q(self, name: Hashable, query: Query, fitted: FittedQ) -> Query:
        if query.policy is None:  # every ratio is 1, so no model would change the estimate
            zeros = self._add("no value model", np.zeros(self._log.n_steps))
            return query._replace(q=zeros, v=zeros)
        if (target := weigh(self._log, query.policy, query.behavior, None).target_distributions()) is None:
            raise ValueError(
                "to fit q, the policy must give a probability to each action, and not only to the logged one: use "
                "Policy.from_columns"
            )
        fit = partial(fitted.fit, target)
        q, v = self._by_row(("q", name), fit, lambda models, fold: models.predict(fitted.fitting, target, fold)).T
        q_name, v_name = self._add(f"the fitted q of {name!r}", q), self._add(f"the fitted v of {name!r}", v)
        return query._replace(q=q_name, v=v_name, has_learned_q=True, faults_of_q=tuple(fitted.faults(target)))


def _like(feature: Array, known: Array) -> Array:
    """In a part, a column of labels may have nothing but nulls, or flags none at all."""
    if known.dtype.kind != "O" or feature.dtype.kind == "O":
        return feature
    return np.where(feature == feature, feature.astype(object), np.array(None))
