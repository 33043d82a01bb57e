"""Fitted Q evaluation with a user's regressor. Each action has a model of its own, so they see only the features."""

import math
from collections.abc import Hashable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mcrs import _native
from mcrs.core.arguments import floats
from mcrs.core.record import Record
from mcrs.core.types import Flags, Floats, Ints
from mcrs.logs.row_policies import Distributions
from mcrs.models.learners import Fitting

FEWEST_ROWS = 10  # with fewer, an action gets their mean
MOST_STEPS, LASTING = 50, 0.2  # for a model at each step: the longest episode, and the share that are so long
MOST_ROUNDS, SETTLED = 6, 0.5  # standard errors of the mean return


class Regression(NamedTuple):
    """Of one action's outcomes: a model, or else their `mean`."""

    model: Any
    mean: float = 0.0

    def predict(self, fitting: Fitting, rows: Ints) -> Floats:
        if (model := self.model) is None:
            return np.full(len(rows), self.mean)
        frame = fitting.inputs(rows)
        found = model.predict_proba(frame) @ model.classes_ if hasattr(model, "classes_") else model.predict(frame)
        if not np.isfinite(found := floats("its predictions", np.ravel(found), (len(rows),))).all():
            raise ValueError("it predicts NaN or infinity")
        return found


class Regressions(NamedTuple):
    by_action: dict[Hashable, Regression]
    of_others: Regression

    def predict(self, fitting: Fitting, target: Distributions, fold: int, rows: Ints) -> tuple[Floats, Floats]:
        """q and v of `rows`. Where the target never takes the logged action, v stands for q."""
        logged, by_action = fitting.log.spec.action, target.matrix[rows].tocsc()
        by_action.eliminate_zeros()
        q, v = np.full(len(rows), np.nan), np.zeros(len(rows))
        for action in np.flatnonzero(np.diff(by_action.indptr)).tolist():
            entries = slice(*by_action.indptr[action : action + 2])
            places, regression = by_action.indices[entries], self.by_action.get(target.actions[action], self.of_others)
            with fitting.blamed(fold, action if action < len(fitting.log.actions) else None):
                predicted = regression.predict(fitting, rows[places])
            v[places] += by_action.data[entries] * predicted
            is_logged = logged[rows[places]] == action
            q[places[is_logged]] = predicted[is_logged]
        return np.where(np.isnan(q), v, q), v


class ValueModels(NamedTuple):
    """Fitted without one fold."""

    by_step: list[Regressions]
    """The last serves all later steps too."""

    def predict(self, fitting: Fitting, target: Distributions, fold: int) -> Floats:
        """q and v of the fold's rows, side by side."""
        rows = np.flatnonzero(fitting.folding.of_rows == fold)
        found, steps = np.empty((len(rows), 2)), fitting.log.step[rows].clip(max=len(self.by_step) - 1)
        for step, regressions in enumerate(self.by_step):
            if len(own := np.flatnonzero(steps == step)):
                found[own] = np.column_stack(regressions.predict(fitting, target, fold, rows[own]))
        return found


class FittedQ(Record):
    fitting: Fitting
    gamma: float
    is_censored: Flags
    """The rows after which the episode was, which therefore teach nothing."""
    shared: dict[tuple[int, int], Regression]
    """By fold and action, the models whose outcomes are the same under any policy."""

    def fit(self, target: Distributions, fold: int) -> ValueModels:
        log, is_held_out = self.fitting.log, self.fitting.folding.of_rows == fold
        longest = log.longest
        is_timed = longest <= MOST_STEPS and np.mean(log.lengths == longest) >= LASTING
        return ValueModels((self._backward if is_timed else self._iterated)(target, fold, is_held_out))

    def faults(self, target: Distributions) -> list[str]:
        log, (labels, of_rows) = self.fitting.log, self.fitting.folding
        cells = (log.spec.action * np.int64(len(labels)) + of_rows)[~self.is_censored]
        counts = np.bincount(cells, minlength=len(target.actions) * len(labels)).reshape(-1, len(labels))
        is_only_fold = (counts == counts.sum(axis=1, keepdims=True)) & (counts > 0)
        return [
            f"{self.fitting.name(fold, action)} has no steps to learn from, as only that fold has the action"
            for action, fold in np.argwhere(is_only_fold & (target.matrix.sum(axis=0) > 0)[:, None]).tolist()
        ][:1]

    @cached_property
    def _discounts(self) -> Floats:
        """Of the next row, in each row's return."""
        discounts = np.full(self.fitting.log.n_steps, self.gamma)
        discounts[self.fitting.log.offsets[1:] - 1] = 0
        return discounts

    def _backward(self, target: Distributions, fold: int, is_held_out: Flags) -> list[Regressions]:
        log = self.fitting.log
        v, longest, found = np.zeros(log.n_steps), log.longest, []
        for step in reversed(range(longest)):
            rows = log.offsets[:-1][log.lengths > step] + step
            training = rows[~(is_held_out | self.is_censored)[rows]]
            outcomes = log.reward[training] + self._discounts[training] * np.roll(v, -1)[training]
            found.append(self._regressed(target, fold, training, outcomes, rows, is_shared=step == longest - 1))
            if step:
                own = rows[~is_held_out[rows]]
                v[own] = found[-1].predict(self.fitting, target, fold, own)[1]
        return found[::-1]

    def _iterated(self, target: Distributions, fold: int, is_held_out: Flags) -> list[Regressions]:
        """From the logged returns, by tree backups (Precup, Sutton and Singh, 2000): each goes as far along the episode
        as the target would have, so few rounds are needed."""
        from scipy.linalg import solve_banded

        log, rows = self.fitting.log, np.arange(self.fitting.log.n_steps)
        training, starts = (
            np.flatnonzero(~(is_held_out | self.is_censored)),
            log.offsets[:-1][~is_held_out[log.offsets[:-1]]],
        )
        returns = _native.discounted_sums(log.offsets, log.reward, self.gamma)[starts]
        is_whole = ~self.is_censored[log.offsets[1:] - 1][~is_held_out[log.offsets[:-1]]]
        q = v = np.full(log.n_steps, returns[is_whole].mean() if is_whole.any() else 0.0)
        traces, value = np.ones(log.n_steps), math.inf
        for round in range(MOST_ROUNDS):
            # y_t − γ c_{t+1} y_{t+1} = R_{t+1} + γ (v_{t+1} − c_{t+1} q_{t+1})
            known = np.where(self.is_censored, q, log.reward + self._discounts * np.roll(v - traces * q, -1))
            bands = np.array([-np.roll(self._discounts, 1) * traces, np.ones(log.n_steps)])
            outcomes = np.asarray(solve_banded((0, 1), bands, known), float)[training]
            regressions = self._regressed(target, fold, training, outcomes, rows, is_shared=round == 0)
            q, v = regressions.predict(self.fitting, target, fold, rows)
            traces, before, value = target.of_logged(log), value, float(v[starts].mean())
            if abs(value - before) <= SETTLED * returns.std() / math.sqrt(len(starts)):
                break
        return [regressions]

    def _regressed(
        self, target: Distributions, fold: int, training: Ints, outcomes: Floats, rows: Ints, *, is_shared: bool
    ) -> Regressions:
        """For the actions that the target takes in any of `rows`."""
        log, by_action = self.fitting.log, dict[Hashable, Regression]()
        of_others = Regression(None, float(outcomes.mean()) if len(outcomes) else 0.0)
        for action in np.flatnonzero(target.matrix[rows].sum(axis=0)).tolist():
            is_own, regression = (
                log.spec.action[training] == action,
                self.shared.get((fold, action)) if is_shared else None,
            )
            if regression is None and is_own.any():
                with self.fitting.blamed(fold, action):
                    regression = self._fitted(training[is_own], outcomes[is_own])
            by_action[target.actions[action]] = regression = regression or of_others
            if is_shared:
                self.shared[fold, action] = regression
        return Regressions(by_action, of_others)

    def _fitted(self, training: Ints, outcomes: Floats) -> Regression:
        if len(training) < FEWEST_ROWS or not np.ptp(outcomes):
            return Regression(None, float(outcomes.mean()))
        return Regression(self.fitting.fitted(training, outcomes))
