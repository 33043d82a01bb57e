"""Users' scikit-learn estimators, cloned and cross-fitted: no row is scored by a model that saw its unit."""

import contextlib
import copy
import itertools
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from mcrs.core.arguments import first_true, floats, table_size
from mcrs.core.errors import require
from mcrs.core.record import Record
from mcrs.core.types import Array, Flags, Floats, Ints, Learner
from mcrs.logs.columns import distinct_labels
from mcrs.logs.features import frame_for
from mcrs.logs.log import Log
from mcrs.logs.scans.scanned import draws
from mcrs.models.censoring import LEAST_STAYING, Risks

ENOUGH_CUTS, FEWEST_CUTS = 30, 5  # for an action to have a censoring model of its own, and for there to be any
QUICK_FIT = 0.01  # seconds. Such fits are mostly Python, so side by side they would only wait for each other


class Folding(NamedTuple):
    labels: list[Hashable]
    of_rows: Ints

    @staticmethod
    def of_part(log: Log, folds: int | str, seed: int, labels: list[Hashable] | None) -> Folding:
        """For a scan, where a unit's fold must not depend on the others. Any `labels` are those of its sample."""
        if not isinstance(folds, str):
            return Folding(list(range(folds)), (draws(log, seed) * folds).astype(np.int64).repeat(log.lengths))
        if labels is None:
            return Folding.of(log, folds, np.random.default_rng(seed))
        of_episodes, own = distinct_labels(log.by_episode("folds", folds))
        if unknown := [it for it in own if it not in labels]:
            raise ValueError(f"folds={folds!r} has {unknown[0]!r}, which the sample that models are fitted to lacks")
        return Folding(labels, np.array(list(map(labels.index, own)))[of_episodes].repeat(log.lengths))

    @staticmethod
    def of(log: Log, folds: int | str, rng: np.random.Generator) -> Folding:
        """From a column; or else the units are shuffled, sorted by their first actions and dealt in turn."""
        units = np.arange(len(log)) if log.clusters is None else log.clusters.places
        firsts = np.unique(units, return_index=True)[1]
        if isinstance(folds, str):
            of_episodes, labels = distinct_labels(log.by_episode("folds", folds))
            if len(labels) < 2 or None in labels:
                raise ValueError(f"folds={folds!r} must put each episode in one of two or more folds")
            if (episode := first_true(of_episodes != of_episodes[firsts][units])) is not None:
                raise ValueError(f"folds={folds!r} divides a cluster, at {log.where(log.offsets[episode])}")
            return Folding(labels, of_episodes.repeat(log.lengths))
        if folds > len(firsts):
            raise ValueError(
                f"{folds} folds need as many independent episodes or clusters, and there are {len(firsts)}"
            )
        order = np.lexsort((rng.permutation(len(firsts)), log.spec.action[log.offsets[firsts]]))
        return Folding(list(range(folds)), (np.argsort(order) % folds)[units].repeat(log.lengths))


class Fitting(Record):
    """One learner, on the rows of one log."""

    role: str
    """The keyword that it came by."""
    learner: Learner
    log: Log
    folding: Folding
    seed: int
    stop: threading.Event

    @cached_property
    def _inputs(self) -> Any:
        """A frame. But one of scikit-learn's own estimators, with plain parameters, cannot tell numbers in a frame from
        those in an array, and checks the array far sooner."""
        columns, model = self.log.features, self.template
        is_plain = all(isinstance(it, str | int | float | None) for it in model.get_params().values())
        if (
            is_plain
            and type(model).__module__.startswith("sklearn.")
            and all(it.dtype.kind != "O" for it in columns.values())
        ):
            return np.column_stack(list(columns.values())).astype(float)
        return frame_for(model, self.log, list(columns))

    def inputs(self, rows: Ints) -> Any:
        return self._inputs.take(rows, axis=0)

    @cached_property
    def template(self) -> Any:
        """Unfitted, and with a seed wherever the user has left none."""
        model = require("sklearn.base", "scikit-learn").clone(self.learner)
        unseeded = [key for key, it in model.get_params().items() if key.endswith("random_state") and it is None]
        return model.set_params(**dict.fromkeys(unseeded, self.seed)) if unseeded else model

    @contextlib.contextmanager
    def blamed(self, fold: int, action: int | None = None) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise ValueError(f"{self.name(fold, action)} failed: {type(error).__name__}: {error}") from error

    def name(self, fold: int, action: int | None = None) -> str:
        of_action = "" if action is None else f" for the action {self.log.actions[action]!r}"
        return f"{self.role}={type(self.learner).__name__}(){of_action} in fold {self.folding.labels[fold]}"

    def fitted(self, rows: Ints, targets: Array) -> Any:
        model, keywords = copy.deepcopy(self.template), {}
        if (weights := self.log.step_weights) is not None:
            if (keyword := _weight_keyword(model)) is not None:
                keywords[keyword] = weights[rows] / weights[rows].mean()
            elif self.role != "q":  # whose errors add no bias
                raise TypeError("the log has sampling weights, and its fit takes no sample_weight")
        if self.stop.is_set():
            raise KeyboardInterrupt
        model.fit(self.inputs(rows), targets, **keywords)
        return model

    def probabilities(self, model: Any, rows: Ints, n_classes: int) -> Floats:
        table = np.zeros((len(rows), n_classes))
        predicted = floats("predict_proba", model.predict_proba(self.inputs(rows)), (len(rows), len(model.classes_)))
        if not ((predicted >= 0).all() and (np.abs(predicted.sum(axis=1) - 1) <= 1e-4).all()):
            raise ValueError("predict_proba gave rows that are no probabilities")
        table[:, np.asarray(model.classes_)] = predicted
        return table

    def require_probabilities(self) -> None:
        if not hasattr(self.template, "predict_proba"):
            raise TypeError(
                f"{self.role}={type(self.learner).__name__}() has no predict_proba, so no fold can give any action a "
                "probability. Use a classifier that has, or wrap this one in CalibratedClassifierCV"
            )


@contextlib.contextmanager
def fold_pool(threads: int, folds: int, stop: threading.Event) -> Iterator[Callable[..., Iterator[Floats]]]:
    """A `map` that runs folds side by side, which keeps the threads busier than a learner's own use of them would.
    After a failure or Ctrl-C, it sets `stop` and waits for the fits in hand."""
    sklearn, workers = require("sklearn", "scikit-learn"), min(threads, folds)
    settings = sklearn.get_config()

    def limited(of_fold: Callable[[int], Floats], fold: int) -> Floats:
        with _openmp().limit(limits=threads // workers), sklearn.config_context(**settings):
            return of_fold(fold)

    def mapped(of_fold: Callable[[int], Floats], each: Sequence[int]) -> Iterator[Floats]:
        task = partial(limited, of_fold)
        if workers == 1:
            return map(task, each)
        first = pool.submit(task, each[0])
        is_quick = bool(wait([first], QUICK_FIT).done)
        others = (map if is_quick else pool.map)(task, each[1:])
        return itertools.chain([first.result()], others)

    # scikit-learn changes the warning filters for a while, which threads could leave half undone.
    with warnings.catch_warnings(), ThreadPoolExecutor(workers) as pool:
        try:
            yield mapped
        except BaseException:
            stop.set()
            raise


@cache
def _openmp() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="openmp")


def _weight_keyword(model: Any) -> str | None:
    from sklearn.utils.validation import has_fit_parameter

    if hasattr(model, "steps"):
        name, last = model.steps[-1]
        return (inner := _weight_keyword(last)) and f"{name}__{inner}"
    is_search = hasattr(model, "scoring") and hasattr(model, "estimator") and hasattr(model, "refit")
    if is_search:
        return _weight_keyword(model.estimator)
    return "sample_weight" if has_fit_parameter(model, "sample_weight") else None


class BehaviorModel(NamedTuple):
    """Fitted without one fold."""

    model: Any
    """`None` if there is only one action."""

    @staticmethod
    def fit(fitting: Fitting, taken: Ints, fold: int) -> BehaviorModel:
        """To the actions `taken` anywhere in the log."""
        log, others = fitting.log, np.flatnonzero(fitting.folding.of_rows != fold)
        table_size(log.n_steps, len(taken))
        classes = np.searchsorted(taken, log.spec.action)
        if (lacking := first_true(np.bincount(classes[others], minlength=len(taken)) == 0)) is not None:
            raise ValueError(
                f"{fitting.name(fold)} would never see the action {log.actions[taken[lacking]]!r}, which the log has "
                f"only in that fold ({np.count_nonzero(classes == lacking):,} steps). Merge rare actions into others"
            )
        with fitting.blamed(fold):
            return BehaviorModel(fitting.fitted(others, classes[others]) if len(taken) > 1 else None)

    def predict(self, fitting: Fitting, n_actions: int, fold: int) -> Floats:
        """For the rows of the fold, the probability of each of those actions."""
        rows = np.flatnonzero(fitting.folding.of_rows == fold)
        if self.model is None or not len(rows):
            return np.ones((len(rows), n_actions))
        with fitting.blamed(fold):
            return fitting.probabilities(self.model, rows, n_actions)


class StayingModels(NamedTuple):
    """Fitted without one fold. An action with enough cuts has a model of its own, and the others share one. Each is a
    classifier, or just a probability."""

    by_action: dict[Hashable, Any]
    of_others: Any

    @staticmethod
    def fit(fitting: Fitting, risks: Risks, fold: int) -> StayingModels:
        log, stays, is_known = (
            fitting.log,
            _stays(fitting.log, risks),
            risks.at_risk & (fitting.folding.of_rows != fold),
        )
        cuts, others = (
            np.bincount(log.spec.action[is_known & it], minlength=len(log.actions)) for it in (~stays, stays)
        )
        owners = np.flatnonzero(np.minimum(cuts, others) >= ENOUGH_CUTS).tolist()

        def fitted(is_own: Flags, action: int | None) -> Any:
            training = np.flatnonzero(is_own & is_known)
            if np.bincount(stays[training], minlength=2).min() < FEWEST_CUTS:
                return float(stays[training].mean()) if len(training) else 1.0
            with fitting.blamed(fold, action):
                return fitting.fitted(training, 1 * stays[training])

        by_action = {log.actions[it]: fitted(log.spec.action == it, it) for it in owners}
        return StayingModels(by_action, fitted(~np.isin(log.spec.action, owners), None))

    def predict(self, fitting: Fitting, risks: Risks, fold: int) -> Floats:
        """For the rows of the fold."""
        log, is_held_out, stays = fitting.log, fitting.folding.of_rows == fold, _stays(fitting.log, risks)
        staying, owners = np.ones(log.n_steps), [it for it, label in enumerate(log.actions) if label in self.by_action]
        for action in [*owners, None]:
            is_own: Flags = ~np.isin(log.spec.action, owners) if action is None else log.spec.action == action
            model = self.of_others if action is None else self.by_action[log.actions[action]]
            if len(rows := np.flatnonzero(is_own & risks.at_risk & is_held_out)):
                with fitting.blamed(fold, action):
                    staying[rows] = model if isinstance(model, float) else fitting.probabilities(model, rows, 2)[:, 1]
        if (row := first_true(stays & (staying < LEAST_STAYING))) is not None:
            raise ValueError(
                f"{fitting.name(fold, int(log.spec.action[row]))} gives a probability of 0 to staying under "
                f"observation at {log.where(row)}, where the episode went on. Use a smoother model: nothing is "
                "clipped"
            )
        # A cut row has no weight, whatever its probability. A column may not give it 1.
        return np.asarray(np.where(stays, staying, np.minimum(staying, np.nextafter(1, 0)))[is_held_out])


def _stays(log: Log, risks: Risks) -> Flags:
    stays = np.ones(log.n_steps, bool)
    stays[risks.cut_rows] = False
    return stays
