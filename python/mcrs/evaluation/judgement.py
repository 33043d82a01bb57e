"""Reads a log for several policies and estimators together, and gives each an interval and a verdict."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mcrs import _native
from mcrs.arguments import Floats
from mcrs.evaluation.appraisal import Appraisal, Fit, Needs, mean_of
from mcrs.evaluation.bootstrap import Bootstrap
from mcrs.evaluation.timing import Timing
from mcrs.evaluation.weights import LARGEST_KEPT
from mcrs.keywords import Keywords
from mcrs.labels import plain
from mcrs.matching import read_policy, widened
from mcrs.origin import origin_of
from mcrs.results.estimate import Diagnostics, Estimate, Interval
from mcrs.running import Run, draw_seed
from mcrs.sources.episodes import Episodes
from mcrs.sources.rows import with_row_policy
from mcrs.sources.stream import Stream
from mcrs.verdict import IN_RANGE, MARKOV, Basis, ModelSpread, Verdict, room, t_interval, t_margins, verdict
from mcrs.weighting import NEEDS_TABLE

INFLUENTIAL = 5
MAX_UNSEEN_MASS, MAX_TRAPPED_MASS = 0.01, 0.001


class Spread(NamedTuple):
    standard_error: float
    """NaN where there is no spread."""
    support: float
    """About how many episodes it rests on."""
    influential: list[int]


class Judgement:
    """`models` is for episodes that mcrs has just played: what their environment knows of each policy's returns."""

    def __init__(
        self,
        keywords: Keywords,
        policies: dict[Any, Any],
        estimators: Sequence[str],
        run: Run,
        models: Mapping[Any, ModelSpread | None] | None = None,
    ) -> None:
        source, policies = keywords.source, dict(policies)
        for name, policy in policies.items():
            if isinstance(source, Episodes):
                source, policy = with_row_policy(source, policy)
            policies[name] = policy if policy is None or isinstance(policy, str) else read_policy(policy)
        if keywords.behavior is not None:
            keywords = replace(keywords, behavior=read_policy(keywords.behavior, "behavior"))
        self._keywords, self._estimators, self._run, self._models = keywords, estimators, run, models or {}
        self._needs, self.timing = Needs(estimators, keywords), Timing(keywords)
        own = {name: keywords.for_policy(name, policies) for name in policies}
        self.appraisals = {
            name: Appraisal(policy, own[name], self._needs, run.threads, played=models is not None)
            for name, policy in policies.items()
        }
        tables = *policies.values(), keywords.tail, *(it.q for it in own.values())
        self._stream = Stream(source, self.timing, trace=any(origin_of(it).learned_from for it in tables))
        self._ids: list[Any] = []
        self.episodes = 0
        self._bootstraps: dict[tuple[Any, str], Bootstrap] = {}
        self._likelihoods: dict[Any, Interval] = {}
        self._spreads_of_returns: dict[Any, Spread] = {}
        self._doubts: dict[Any, list[str]] = {}
        self.is_read = False

    def read(self) -> Judgement:
        """Makes the passes that the estimators need, each one shared by all the policies."""
        if self._needs.rereads:
            self._stream.require_rereading(
                " or ".join(name for name in self._estimators if Needs([name], self._keywords).rereads)
            )
        if self._needs.folds and any(isinstance(appraisal.policy, str) for appraisal in self.appraisals.values()):
            raise ValueError(NEEDS_TABLE)
        if self._needs.common_labels:
            space = self._stream.unify(self._widen)
        if self._needs.folds:
            from mcrs.evaluation.fitted import Folds

            folds = Folds(self._stream)
            for appraisal in self.appraisals.values():
                appraisal.fit_models(folds, space, self.timing.horizon)
        for log in self._stream:
            self.add(log)
        for appraisal in self.appraisals.values():
            self._stream.check_held_out(origin_of(appraisal.policy))
        for log, before in self._parts() if self._needs.second_pass else ():
            for appraisal in self.appraisals.values():
                appraisal.second_pass(log, before)
        self.is_read = True
        if self._keywords.interval == "bootstrap":
            self._resample()
        return self

    def add(self, log: Episodes) -> None:
        """The first pass over one more part."""
        for appraisal in self.appraisals.values():
            appraisal.first_pass(log, self.episodes)
        self._ids.append(log.ids)
        self.episodes += len(log)

    def _widen(self, log: Episodes) -> Episodes:
        for policy in (*(appraisal.policy for appraisal in self.appraisals.values()), self._keywords.behavior):
            log = log if policy is None or isinstance(policy, str) else widened(log, policy)[0]
        return log

    def _parts(self) -> Iterator[tuple[Episodes, int]]:
        before = 0
        for log in self._stream:
            yield log, before
            before += len(log)

    def _resample(self) -> None:
        """Means and ratios are recomputed in each resample. model, mis and magic resample their linear
        approximation."""
        common = self._keywords.n_resamples, draw_seed(self._keywords.rng), self._run
        by_step = {}
        for (name, appraisal), estimator in (
            (item, estimator) for item in self.appraisals.items() for estimator in self._estimators
        ):
            if estimator in ("wpdis", "wdr"):
                width = 1 + 3 * len(appraisal.by_step[0])
                by_step[name, estimator] = Bootstrap(
                    width, appraisal.resampled_by_step, list(map(len, self._ids)), *common
                )
                continue
            records, finish = _resampled(appraisal.fit(estimator))
            self._bootstraps[name, estimator] = Bootstrap(records[0].size, finish, [len(records)], *common)
            self._bootstraps[name, estimator].read(records)
        self._bootstraps |= by_step
        for log, before in self._parts() if by_step else ():
            for (name, estimator), bootstrap in by_step.items():
                bootstrap.read(
                    self.appraisals[name].shares(log, before, estimator), 3 * log.offsets + np.arange(len(log) + 1)
                )

    def basis(self, name: Any, fit: Fit, *, paired: bool = False) -> tuple[Basis, Spread]:
        """If `paired`, of a difference from the log's own value, in which a return counts by its weight less 1."""
        appraisal, model = self.appraisals[name], self._models.get(name)
        evidence, returns = appraisal.evidence, appraisal.mean_return
        if name not in self._spreads_of_returns:
            self._spreads_of_returns[name] = spread(returns)
        own = self._spreads_of_returns[name] if fit is returns else spread(fit)
        size, (least, most) = evidence.weights.effective_sample_size, evidence.seen_range
        centre = (least + most) / 2 if math.isnan(returns.value) else returns.value
        scale = min(math.sqrt(max(self.episodes / size - 1, 0)), 1) if paired and size else 1
        below, above = scale * (centre - least), scale * (most - centre)
        rooms = room(centre, evidence.return_range, model)

        # Its weight is chance, so an influential episode counts as it would with a typical one.
        pulls = [0.0, 0.0]
        for episode in own.influential if own.standard_error > 0 and size else ():
            if influence := float(fit.deviations[episode]):
                typical = scale * abs(float(evidence.returns[episode]) - centre) / size
                pulls[influence > 0] = max(pulls[influence > 0], typical / own.standard_error)
        variance = math.nan if model is None or model.variance is None else float(model.variance)
        basis = Basis(
            fit.value,
            own.standard_error,
            self.episodes - 1,
            size,
            below,
            above,
            scale * rooms["room_below"],
            scale * rooms["room_above"],
            evidence.return_range is not None,
            pull_down=pulls[0],
            pull_up=pulls[1],
            variance_support=own.support,
            error_of_returns=self._spreads_of_returns[name].standard_error,
            model_error=math.sqrt(variance / self.episodes),
            mean_weight=evidence.weights.mean[0],
            mean_weight_error=evidence.weights.mean[1],
            **appraisal.scrutiny.gaps(),
        )
        return basis, own

    def interval(self, name: Any, estimator: str, fit: Fit) -> Interval | None:
        kind, level, bounds = self._keywords.interval, self._keywords.confidence_level, self._keywords.return_range
        if kind is None or kind == "likelihood":
            return None if kind is None else self._likelihood(name)
        if kind == "betting":
            return self.appraisals[name].evidence.interval(level, betting=True)
        # These two are as the textbooks have them, unless a range or a model says what the sample lacks.
        basis = self.basis(name, fit)[0]
        sampled = _without_weights(basis)._replace(pull_down=0.0, pull_up=0.0)
        t = Interval(*map(float, t_interval(sampled, level, bounds)))
        if kind == "t" or math.isnan(basis.standard_error):
            return t
        resampled = self._bootstraps[name, estimator].interval(level) if (name, estimator) in self._bootstraps else None
        if resampled is not None and (basis.leaves_room or basis.lacks_spread):
            resampled = _hull(resampled, t)
        return resampled and Interval(*np.clip(resampled, *(bounds or (-math.inf, math.inf))).tolist())

    def _likelihood(self, name: Any) -> Interval:
        if name not in self._likelihoods:
            appraisal, level = self.appraisals[name], self._keywords.confidence_level
            interval = appraisal.evidence.interval(level)
            if math.isfinite(interval.low) and self._keywords.return_range is None:
                interval = _widened(interval, self.basis(name, appraisal.mean_return)[0], level)
            self._likelihoods[name] = interval
        return self._likelihoods[name]

    def estimate(self, name: Any, estimator: str) -> Estimate:
        appraisal = self.appraisals[name]
        fit, reasons = appraisal.fit(estimator), []
        if self._keywords.interval is not None:
            low, high = self._likelihood(name)
            if not low <= fit.value <= high and not math.isnan(fit.value):
                reasons.append(
                    f"the estimate lies outside the interval that the weights support, {low:.4g} to {high:.4g}"
                )
        masses = {}
        if estimator in ("model", "magic"):
            assert appraisal.model is not None
            masses = dict(zip(("unseen_mass", "trapped_mass"), appraisal.model.masses, strict=True))
            reasons += _model_reasons(fit, appraisal.fit("wdr"), *appraisal.model.masses)
        if estimator in ("dr", "wdr", "magic"):
            reasons += appraisal.scrutiny.value_model_reasons(self._stream)
        if self._keywords.clip is not None and not np.array_equal(
            appraisal.weights.mantissas, appraisal.evidence.weights.mantissas
        ):
            reasons.append("clip has lowered some weights, and the standard error leaves out the bias of that")
        basis, own = self.basis(name, fit)
        is_robust = self._keywords.interval in ("likelihood", "betting")
        found = self.verdict(name, basis, is_robust).adding(*reasons, undermine_interval=not is_robust)
        subject = "Value of the policy that made the log" if appraisal.policy is None else "Policy value"
        return Estimate(
            fit.value,
            own.standard_error,
            self.interval(name, estimator, fit),
            self.episodes,
            self._diagnostics(appraisal, fit, own, **masses),
            found.reasons,
            self._keywords.confidence_level,
            f"{subject} ({estimator}, gamma = {self._keywords.gamma:g})",
            self.timing.limit,
            self.assumptions(name) + ((MARKOV,) if estimator in ("model", "mis", "magic") else ()),
            doubts=found.doubts,
        )

    def improvement(self, name: Any) -> Estimate:
        """wis minus the log's mean return. Bonferroni's correction makes the intervals hold for all candidates
        together."""
        appraisal, keywords = self.appraisals[name], self._keywords
        new, old = appraisal.fit("wis"), mean_of(appraisal.returns)
        differences = np.subtract(new.deviations * (new.unit / old.unit), old.deviations, out=old.deviations)
        fit = Fit(new.value - old.value, differences, old.unit)
        basis, own = self.basis(name, fit, paired=True)
        level, interval = 1 - (1 - keywords.confidence_level) / len(self.appraisals), None
        if keywords.interval is not None:
            interval = appraisal.evidence.interval(level, betting=keywords.interval == "betting", paired=True)
            interval = _widened(interval, basis, level)
        found = self.verdict(name, basis)
        return Estimate(
            fit.value,
            own.standard_error,
            interval,
            self.episodes,
            self._diagnostics(appraisal, fit, own),
            found.reasons,
            keywords.confidence_level,
            f"Improvement on the policy that made the log (wis, gamma = {keywords.gamma:g})",
            self.timing.limit,
            self.assumptions(name),
            doubts=found.doubts,
        )

    def verdict(self, name: Any, basis: Basis, allows_for_weights: bool = True) -> Verdict:
        appraisal = self.appraisals[name]
        if name not in self._doubts:
            self._doubts[name] = appraisal.scrutiny.doubts(self._stream, self.timing.is_finished_by_tail)
        basis = basis._replace(pareto_k=appraisal.evidence.weights.pareto_k)
        return verdict(basis, allows_for_weights=allows_for_weights).adding(
            *self._doubts[name], undermine_interval=True
        )

    def assumptions(self, name: Any) -> tuple[str, ...]:
        model = self._models.get(name)
        is_known = model is not None and model.variance is not None and not np.isnan(model.variance)
        return tuple(it for it in self.appraisals[name].scrutiny.assumptions() if not (is_known and it == IN_RANGE))

    def _diagnostics(self, appraisal: Appraisal, fit: Fit, own: Spread, **masses: float) -> Diagnostics:
        weights = appraisal.evidence.weights
        return Diagnostics(
            weights.effective_sample_size,
            *weights.mean,
            weights.pareto_k,
            own.support,
            appraisal.by_step[2],
            {plain(self._all_ids[episode]): float(fit.deviations[episode] * fit.unit) for episode in own.influential},
            weights.largest[: -LARGEST_KEPT - 1 : -1] / (weights.total or 1),
            **masses,
        )

    @cached_property
    def _all_ids(self) -> Any:
        return (
            self._ids[0]
            if len(self._ids) == 1
            else np.concatenate(
                [ids.astype(object) for ids in self._ids] if len({ids.dtype for ids in self._ids}) > 1 else self._ids
            )
        )


def _without_weights(basis: Basis) -> Basis:
    return basis._replace(mean_weight=1.0, mean_weight_error=0.0, unsupported=0.0, unseen=0.0)


def _hull(first: Interval, second: Interval) -> Interval:
    return Interval(float(np.fmin(first.low, second.low)), float(np.fmax(first.high, second.high)))


def _widened(interval: Interval, basis: Basis, level: float) -> Interval:
    """A bound that rests on the range seen, with room for the returns that are known or likely to lie beyond it."""
    if basis.is_bounded:
        return interval
    if basis.lacks_returns:
        return Interval(-math.inf, math.inf)
    if not (basis.has_heavy_tail or basis.lacks_spread or basis.leaves_room):
        return interval
    below, above = t_margins(_without_weights(basis), level)
    return _hull(interval, Interval(basis.value - below, basis.value + above))


def spread(fit: Fit) -> Spread:
    n = len(fit.deviations)
    size, support, influential = _native.spread(fit.deviations, INFLUENTIAL)
    error = fit.unit * size * math.sqrt(n / (n - 1)) if n > 1 else math.nan
    return Spread(error if error * math.sqrt(n) > 1e-14 * abs(fit.value) else math.nan, support, influential)


def _resampled(fit: Fit) -> tuple[Floats, Any]:
    """The records to sum, and the estimate from their sums."""
    if fit.weights is not None:
        shares = fit.weights / (fit.weights.sum() or 1)
        return np.column_stack([fit.influence, shares]), lambda sums: fit.value + sums[:, 0] / sums[:, 1]
    return fit.influence, lambda sums: fit.value + sums[:, 0]


def _model_reasons(model: Fit, wdr: Fit, unseen: float, trapped: float) -> list[str]:
    reasons = []
    if unseen >= MAX_UNSEEN_MASS:
        reasons.append(f"in the fitted model, {unseen:.1%} of episodes meet a pair that the log never shows")
    if trapped >= MAX_TRAPPED_MASS:
        reasons.append(f"in the fitted model, {trapped:.1%} of episodes never end")
    if not abs(model.value - wdr.value) <= 2 * np.nan_to_num(spread(wdr)[0]) + 1e-9 * abs(model.value):
        reasons.append(
            f"it disagrees with wdr, {wdr.value:.4g}, which does not rest on the model: the state may hide something"
        )
    return reasons
