"""Tables of estimates."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from mcrs import _native
from mcrs.arguments import Flags, Floats, Ints, frozen, shown
from mcrs.labels import SPARE_ACTIONS, SPARE_STATES, Labels, find_or_index, in_order, plain, rearranged, sample
from mcrs.origin import GIVEN, Origin, Provenance, overlap
from mcrs.results.display import Column, Result, pick
from mcrs.results.estimate import Diagnostics, Estimate, Interval, convergence_note, verdict_notes
from mcrs.table import GrowingTable, Table, traced
from mcrs.verdict import Basis, ModelSpread, check_range, room, t_interval, table_verdict, verdict

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from mcrs.layout import Layout


@dataclass(frozen=True, eq=False)
class LostWeight:
    """For each entry, the sums over its visits of the two kinds of gap in `Basis`, along a last axis."""

    sums: Floats
    example: str


@dataclass(frozen=True, eq=False, repr=False)
class Values(Result):
    """V, of shape (S,), or Q, of shape (S, A). What was never visited is NaN.

    `v[state]` and `q[state, action]` take labels, and give an `Estimate`. An entry whose returns show
    no spread has a standard error of NaN, unless the model shows that it is exact.
    """

    states: Labels
    actions: Labels
    allowed: Flags | None
    episodes: int
    steps: int
    confidence_level: float
    return_range: tuple[float, float] | None
    description: str
    remarks: tuple[str, ...]
    _moments: Floats
    """The engine's sums: the table's shape, and one more axis."""
    _question: dict[str, Any]
    """All that must agree for two runs to be pooled."""
    _seeds: tuple[int, ...] = ()
    _logs: tuple[Provenance, ...] = ()
    _exact: Flags | None = None
    _layout: Layout | None = None
    _bounds: tuple[float, ...] = ()
    """Values that the returns never cross."""
    converged: bool | None = None
    """Whether the `tolerance` was met, if there was one."""
    assumptions: tuple[str, ...] = ()
    _doubts: tuple[str, ...] = ()
    """Reasons that undermine every entry."""
    _model: ModelSpread | None = None
    _lost: LostWeight | None = None
    _target: Table | None = None
    """On a log, the policy in the log's states, and NaN in others."""
    _inputs: Origin = GIVEN
    """That of the policy and tables that went into these values."""

    @cached_property
    def _summary(self) -> Floats:
        """The visits, values, standard errors, effective sample sizes and degrees of freedom."""
        *shape, width = self._moments.shape
        return frozen(_native.summarise(self._moments.ravel(), width).reshape(5, *shape))

    @cached_property
    def _origin(self) -> Origin:
        return Origin(learned_from=self._logs) | Origin(learned_from=self._inputs.learned_from)

    @property
    def _labels(self) -> list[Labels]:
        return [self.states, self.actions][: len(self.shape)]

    def _as_table(self) -> Table:
        return Table(self._summary[1, ...], self._labels, self._origin, self._question["gamma"])

    @property
    def value(self) -> Floats:
        value: Floats = traced(self._summary[1, ...], self._origin, self._labels, self._question["gamma"])
        return value

    @cached_property
    def standard_error(self) -> Floats:
        errors = self._summary[2, ...]
        return errors if self._exact is None else frozen(np.where(self._exact, 0.0, errors))

    @cached_property
    def count(self) -> Ints:
        """The visits to each entry."""
        return frozen(self._summary[0, ...].astype(np.int64))

    @property
    def effective_sample_size(self) -> Floats:
        """(ΣW)² / ΣW² over episodes, where W is the weight that an episode gives the entry."""
        return self._summary[3, ...]

    @cached_property
    def confidence_interval(self) -> Interval:
        return Interval(*(traced(frozen(end), self._origin, self._labels) for end in self._interval(...)))

    @cached_property
    def reliable(self) -> Flags:
        """Whether each entry's value and standard error can be taken at face value. `v[state].reasons` says why not."""
        return frozen(np.asarray(self._verdicts(...)[0]))

    def _verdicts(self, entries: Any) -> tuple[Any, Any]:
        """Which entries are reliable, and which have an interval that holds."""
        reliable, holds = table_verdict(self._bases(entries)[0])
        return reliable & (not self._doubts), holds & (not self._doubts)

    def _interval(self, entries: Any) -> tuple[Floats, Floats]:
        low, high = t_interval(self._bases(entries)[1], self.confidence_level, self.return_range)
        return np.asarray(low), np.asarray(high)

    def _diagnostics(self, entries: Any) -> Floats:
        moments = np.ascontiguousarray(self._moments[entries])
        return _native.diagnose(moments.ravel(), moments.shape[-1]).reshape(-1, *moments.shape[:-1])

    def _bases(self, entries: Any) -> tuple[Basis, Basis]:
        """That of the entries' values, and that of their intervals. Off-policy, until the weight is ample, an interval
        bounds the true value from the weighted returns, whatever the estimator."""
        visits, value, _, size, freedom = (column[entries] for column in map(np.asarray, self._summary))
        error = self.standard_error[entries]
        least, most, down, up, mean, mean_error, weight, weight_error = self._diagnostics(entries)
        with np.errstate(all="ignore"):
            mean, mean_error = np.where(np.isnan(mean), value, mean), np.where(np.isnan(mean), error, mean_error)
            below, above, support = self._guessed_reach(mean, mean_error, size)
            is_ranged = np.isfinite(least)
            below, above = np.where(is_ranged, mean - least, below), np.where(is_ranged, most - mean, above)
            model_error = np.full(np.shape(value), np.nan)
            if self._model is not None and self._model.variance is not None and self._model.mean is not None:
                deviation, offset = np.sqrt(self._model.variance[entries]), self._model.mean[entries] - mean
                below, above = np.fmax(below, deviation - offset), np.fmax(above, deviation + offset)
                model_error = deviation / np.sqrt(visits)
            unsupported, unseen = (
                (0.0, 0.0) if self._lost is None else np.moveaxis(self._lost.sums[entries], -1, 0) / visits
            )
            is_on_policy = self._question["on-policy"]
            basis = Basis(
                value,
                error,
                freedom,
                size,
                below,
                above,
                **room(mean, self.return_range, self._model),
                pull_down=np.fmax(down, 0),
                pull_up=np.fmax(up, 0),
                variance_support=support,
                error_of_returns=mean_error,
                model_error=model_error,
                mean_weight=1.0 if is_on_policy else weight,
                mean_weight_error=0.0 if is_on_policy else np.nan_to_num(weight_error, nan=np.inf),
                unsupported=unsupported,
                unseen=unseen,
                gap="" if self._lost is None else self._lost.example,
                is_clipped=self._question["clip"] is not None,
            )
        if is_on_policy:
            return basis, basis
        with np.errstate(all="ignore"):
            is_ample = basis.has_ample_weight
        return basis, basis._replace(
            value=np.where(is_ample, value, mean),
            standard_error=np.where(is_ample | (error == 0), error, mean_error),
            degrees_of_freedom=size - 1,
            mean_weight=np.where(is_ample, 1.0, basis.mean_weight),
            mean_weight_error=np.where(is_ample, 0.0, basis.mean_weight_error),
        )

    def _guessed_reach(self, mean: Any, error: Any, size: Any) -> tuple[Any, Any, Any]:
        """Where the extremes were not kept: how far the returns reach, and how many episodes make up their variance.

        If k returns stand apart from a bound that the rest lie on, the mean is about √k standard errors from it.
        """
        below = above = 2 * np.nan_to_num(error) * np.sqrt(size)
        support = np.full(np.shape(mean), np.nan)
        for bound in self._bounds:
            near, far = np.abs(mean - bound), size * error**2 / np.abs(mean - bound)
            below = np.where(mean > bound, np.fmin(below, near), np.fmax(below, far))
            above = np.where(mean > bound, np.fmax(above, far), np.fmin(above, near))
            support = np.fmin(support, (near / error) ** 2)
        return below, above, support

    def _check_range(self) -> None:
        if self.return_range is not None and self._question["lookahead"] is None:
            least, most, _, _, mean, *_ = self._diagnostics(...)
            seen = np.stack([least, most, mean])[:, np.isfinite(mean)]
            check_range(self.return_range, np.nanmin(seen, initial=np.inf), np.nanmax(seen, initial=-np.inf))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self._summary[1, ...], dtype, copy=copy)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._moments.shape[:-1]

    __iter__ = None

    def __getitem__(self, key: Any) -> Estimate:
        if len(self.shape) == 1:
            labels = [(self.states, key)]
        elif isinstance(key, tuple) and len(key) >= 2:
            labels = [(self.states, key[0] if len(key) == 2 else key[:-1]), (self.actions, key[-1])]
        else:
            raise KeyError(f"Q takes a state and an action, as in q[state, action], not {shown(key)}")
        entry = tuple(find_or_index(*pair) for pair in labels)
        for place, (among, label) in zip(entry, labels, strict=True):
            if place is None:
                raise KeyError(f"{shown(label)} is not among {sample(among)}. For positions and slices, use .value")
        return self._estimate(entry, f"{self.description}, at {plain(key)!r}")

    def _estimate(self, entry: Any, description: str, **known: Any) -> Estimate:
        own, bounding = self._bases(entry)
        basis = Basis._make(it if isinstance(it, (str, bool)) else float(it) for it in own._replace(**known))
        found = verdict(basis).adding(*self._doubts, undermine_interval=True)
        weights = basis.mean_weight, basis.mean_weight_error, -np.inf if self._question["on-policy"] else np.nan
        return Estimate(
            basis.value,
            basis.standard_error,
            Interval(*map(float, t_interval(bounding, self.confidence_level, self.return_range))),
            self.episodes,
            Diagnostics(basis.effective_sample_size, *weights, basis.variance_support),
            found.reasons,
            self.confidence_level,
            description,
            assumptions=self.assumptions,
            doubts=found.doubts,
        )

    def _only_entry(self) -> Estimate:
        """For the table of one cell that holds the return of whole episodes."""
        estimate = self._estimate((), self.description, variance_support=_native.variance_support(self._moments))
        return replace(estimate, time_limit=self._question["time_limit"], converged=self.converged, _pool=self)

    def merge(self, other: Values) -> Values:
        """Pools two independent runs that answer the same question."""
        if not isinstance(other, Values):
            raise TypeError(f"Values merge with Values, not {shown(other)}")
        differing = [name for name in self._question | other._question if not self._agrees(other, name)]
        if differing:
            raise ValueError(f"these runs answer different questions: they differ in {', '.join(differing)}")
        if set(self._seeds) & set(other._seeds):
            raise ValueError("these runs share a seed, so they hold the same episodes: give each an rng of its own")
        if overlap(self._logs, other._logs):
            raise ValueError("these runs share episodes of one log, which would count twice")
        return pooled([self, other])

    def _agrees(self, other: Values, name: str) -> bool:
        if name != "the policy" or self._target is None or other._target is None:
            return bool(self._question.get(name) == other._question.get(name))
        for own, theirs in ((self._target, other._target), (other._target, self._target)):
            by_state = rearranged(theirs.values, theirs.labels[:1], own.labels[:1], np.nan)
            is_known = np.isfinite(by_state).all(axis=1) & np.isfinite(own.values).all(axis=1)
            by_pair = rearranged(by_state, [own.labels[0], theirs.labels[1]], own.labels, 0.0)
            if not np.allclose(by_pair[is_known], own.values[is_known], rtol=0, atol=1e-12):
                return False
        return True

    def _under(self, states: Labels, actions: Labels) -> Values:
        """With labels that include the present ones."""
        if (states, actions) == (self.states, self.actions):
            return self
        wanted = [states, actions][: len(self.shape)]
        allowed = np.ones((len(self.states), len(self.actions)), bool) if self.allowed is None else self.allowed
        by_state = rearranged(allowed, [self.states], [states], allowed.any(axis=0))
        return replace(
            self,
            states=states,
            actions=actions,
            allowed=rearranged(by_state, [states, self.actions], [states, actions], False),
            _moments=np.ascontiguousarray(rearranged(self._moments, self._labels, wanted, 0.0)),
            _lost=self._lost and replace(self._lost, sums=rearranged(self._lost.sums, self._labels, wanted, 0.0)),
            _layout=None,
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """A map of the values where the states have a layout (for Q, of the best action's), and otherwise their
        intervals."""
        from mcrs.plots.tables import plot_values

        return plot_values(self, ax)

    def _heading(self) -> str:
        return (
            f"{self.description}, from {self.episodes:,} episodes ({self.steps:,} steps), "
            f"{100 * self.confidence_level:g}% intervals"
        )

    def _columns_of(self, cells: Ints) -> dict[str, Column]:
        entries = np.unravel_index(cells, self.shape)
        axes = zip(("state", "action"), (self.states, self.actions), entries, strict=False)
        columns = {name: pick(labels, indices) for name, labels, indices in axes}
        low, high = self._interval(entries)
        columns |= {
            "value": self._summary[1][entries],
            "standard_error": self.standard_error[entries],
            "low": low,
            "high": high,
        }
        columns["count"] = self.count[entries]
        if not self._question["on-policy"]:
            columns["effective_sample_size"] = self.effective_sample_size[entries]
        return {**columns, "reliable": self._verdicts(entries)[0]}

    def _table_columns(self, rows: Callable[[int], Any]) -> dict[str, Column]:
        return self._columns_of(np.arange(self.count.size)[rows(self.count.size)])

    def _printed_columns(self, rows: Callable[[int], Any]) -> dict[str, Column]:
        visited = np.flatnonzero(self.count)
        return self._columns_of(visited[rows(len(visited))])

    def _notes(self) -> list[str]:
        visited = int(np.count_nonzero(self.count))
        coverage = [f"{visited:,} of {self.count.size:,} entries were visited; the others are NaN."] * (
            visited < self.count.size
        )
        verdicts = verdict_notes(self.assumptions, self._doubts)
        return [*coverage, *self.remarks, *convergence_note(self.converged), *verdicts]


def pooled(runs: Iterable[Values]) -> Values:
    """At a cost that follows the size of each. Where their labels differ, they are sorted as a log's are."""
    moments, lost, allowed = GrowingTable(_merged_moments), GrowingTable(np.add), GrowingTable(np.maximum)
    targets, headers, runs = GrowingTable(np.maximum), list[Values](), iter(runs)
    first, second = next(runs), next(runs, None)
    if second is None:
        return first
    for run in itertools.chain([first, second], runs):
        shape = len(run.states), len(run.actions)
        moments.add(run._moments, run._labels)
        allowed.add(np.ones(shape) if run.allowed is None else run.allowed.astype(float), [run.states, run.actions])
        if run._lost is not None:
            lost.add(run._lost.sums, run._labels)
        if run._target is not None:  # raised by 1, so that 0 is "unknown"
            targets.add(np.nan_to_num(run._target.values + 1), run._target.labels)
        example = run._lost and replace(run._lost, sums=np.empty(0))
        headers.append(replace(run, _moments=np.empty(0), _lost=example, _target=None, allowed=None))

    assert allowed.table is not None
    states, actions = allowed.table.labels
    is_same = (states, actions) == (first.states, first.actions)
    if not is_same:
        states, actions = in_order(states, SPARE_STATES), in_order(actions, SPARE_ACTIONS)

    def whole(table: GrowingTable) -> Floats:
        assert table.table is not None
        return np.ascontiguousarray(rearranged(table.table.values, table.table.labels, [states, actions], 0.0))

    mask, target = whole(allowed) > 0, None
    if targets.table is not None:
        raised = whole(targets)
        target = Table(np.where(raised.any(axis=1, keepdims=True), raised.clip(1) - 1, np.nan), [states, actions])
    exact = [it._exact for it in headers if it._exact is not None]
    examples = [it._lost.example for it in headers if it._lost is not None]
    models = [it._model for it in headers if it._model is not None]
    return replace(
        first,
        states=states,
        actions=actions,
        allowed=mask if is_same else np.broadcast_to(mask.any(axis=0), mask.shape),
        episodes=sum(it.episodes for it in headers),
        steps=sum(it.steps for it in headers),
        converged=None,
        assumptions=tuple(dict.fromkeys(assumption for it in headers for assumption in it.assumptions)),
        _doubts=tuple(dict.fromkeys(doubt for it in headers for doubt in it._doubts)),
        _moments=whole(moments),
        _seeds=tuple(seed for it in headers for seed in it._seeds),
        _logs=tuple(log for it in headers for log in it._logs),
        _exact=np.asarray(np.logical_or.reduce(exact)) if exact else None,
        _bounds=tuple(bound for bound in first._bounds if all(bound in it._bounds for it in headers)),
        _layout=first._layout if is_same else None,
        _model=min(models, key=lambda it: (it.variance is None, it.reward_span), default=None),
        _lost=LostWeight(whole(lost), examples[0]) if examples else None,
        _target=target,
        _inputs=first._inputs | headers[-1]._inputs,
    )


def _merged_moments(total: Floats, other: Floats) -> Floats:
    total = np.array(total, order="C")
    _native.merge_moments(total.reshape(-1), other.ravel(), total.shape[-1])
    return total
