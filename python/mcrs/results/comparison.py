"""Several policies and estimators side by side."""

import itertools
import math
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mcrs.core.arguments import as_list, flag, shown
from mcrs.core.types import Axes
from mcrs.display.estimates import plot_comparison
from mcrs.display.result import Column, Result, Rows, rounded, text
from mcrs.results.estimate import Estimate, Interval, convergence_note, estimate_columns, scope_of, verdict_notes
from mcrs.results.report import IN_DOUBT, UNCLEAR, Report, finding
from mcrs.results.sensitivity import Sensitivity

MOST_AT_ONCE, MOST_PRINTED = 10, 4  # policies


class Differences(Mapping[tuple[Any, Any], Estimate]):
    """By `(first, second)`. Those among many policies are worked out only when they are asked for."""

    def __init__(self, names: Iterable[Hashable], find: Callable[[Hashable, Hashable], Estimate]) -> None:
        """`find` gives a description that has only the method."""
        self._places = {name: place for place, name in enumerate(names)}
        self._find: Callable[[Hashable, Hashable], Estimate] | None = find
        self._found: dict[tuple[Hashable, Hashable], Estimate] = {}
        if len(self._places) <= MOST_AT_ONCE:
            self._found, self._find = dict(self), None  # which lets go of the episodes

    def __getitem__(self, key: tuple[Any, Any]) -> Estimate:
        if key not in self:
            raise KeyError(f"{key!r} is not two of the policies {list(self._places)}")
        if key not in self._found:
            assert self._find is not None
            first, second = sorted(key, key=self._places.__getitem__)
            found = self._find(first, second)
            for (own, other), it in {(first, second): found, (second, first): _negated(found)}.items():
                self._found[own, other] = replace(
                    it, description=f"Value of {own} less that of {other}{it.description}"
                )
        return self._found[key]

    def __contains__(self, key: object) -> bool:
        return isinstance(key, tuple) and len(key) == len(self._places.keys() & set(key)) == 2

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return itertools.permutations(self._places, 2)

    def __len__(self) -> int:
        return math.perm(len(self._places), 2)

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)

    def __repr__(self) -> str:
        return f"<the differences among {list(self._places)}>"


def _negated(estimate: Estimate) -> Estimate:
    interval, own = estimate.confidence_interval, estimate.diagnostics
    own = replace(own, influential_episodes={episode: -it for episode, it in own.influential_episodes.items()})
    interval = interval and Interval(-interval.high, -interval.low)
    return replace(estimate, value=-estimate.value, confidence_interval=interval, diagnostics=own)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """Several policies and estimators side by side, as `compare` gives.

    `c["name", "wis"]` is an `Estimate`. `to_frame()` has a row for each of those, with its sample sizes and reasons.
    The rows of the first estimator also have the columns `improvement`, `improvement_low` and so on, and
    `difference[other]`, `difference_low[other]` and so on, for each other policy.

    Attributes
    ----------
    estimates : dict
        The `Estimate` for each `(name, estimator)`.
    improvement : dict
        By name, an `Estimate` of the policy's value, by the first estimator, minus `behavior_value`. It is empty on
        an environment without `behavior`.
    difference : mapping
        By `(first, second)`, an `Estimate` of the first policy's value minus the second's, by the first estimator.
        Their intervals and those of `improvement` all hold together.
    behavior_value : float or None
        The log's mean return, allowing for sampling weights and censoring; `None` on an environment without
        `behavior`.
    converged : bool or None
        Whether the `tolerance` was met, if there was one. Without `behavior` it is `None`, and each estimate has
        its own.
    groups : dict
        With `by`, a `Comparison` for each subgroup. Their improvements and differences all hold together, as do their
        values of any one policy by one estimator. `to_frame()` has their rows too, and a column `group`.
    by : tuple of str
        The columns that made the groups.
    """

    estimates: dict[tuple[Any, str], Estimate]
    improvement: dict[Any, Estimate]
    behavior_value: float | None
    converged: bool | None = None
    difference: Mapping[tuple[Any, Any], Estimate] = field(default_factory=dict)
    groups: dict[Any, Comparison] = field(default_factory=dict)
    by: tuple[str, ...] = ()

    def __getitem__(self, key: tuple[Hashable, str]) -> Estimate:
        if key not in self.estimates:
            raise KeyError(f"{key!r} is not among the (policy, estimator) pairs {list(self.estimates)}")
        return self.estimates[key]

    __iter__ = None

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the estimates and their intervals. Hollow markers are not reliable.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw, by default in a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return plot_comparison(self._printed_columns(), self.behavior_value, ax)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        title: str = "Comparison of policies",
        sensitivity: Mapping[Any, Sensitivity] | None = None,
        notes: str | Iterable[str] = (),
        episodes: bool = False,
    ) -> None:
        """Write one self-contained HTML page: the verdict in plain words, and then the estimates, any subgroups, the
        assumptions, the diagnostics and their plots. It needs matplotlib.

        Parameters
        ----------
        path : str or path-like
            Where to write.
        title : str
            The page's heading.
        sensitivity : dict, optional
            By the name of a policy, what `mcrs.sensitivity` gave for it.
        notes : str or list of str
            Paragraphs of your own, as plain text, to follow the verdict.
        episodes : bool
            Whether to show the ids of influential episodes. Otherwise the page holds no id and no row of the log,
            though it may name actions, groups, features, and states that the log lacks pairs of.
        """
        bounds, policies = {} if sensitivity is None else sensitivity, [policy for policy, _ in self.estimates]
        if not isinstance(bounds, Mapping) or not all(isinstance(it, Sensitivity) for it in bounds.values()):
            raise TypeError(f"sensitivity must be a dict of results of mcrs.sensitivity by policy, not {shown(bounds)}")
        if unknown := [it for it in bounds if it not in policies]:
            raise ValueError(
                f"sensitivity has {unknown[0]!r}, which is not among the policies {list(dict.fromkeys(policies))}"
            )
        for policy, own in bounds.items():
            estimate, other = own.estimate, self.estimates[next(key for key in self.estimates if key[0] == policy)]
            if abs(estimate.value - other.value) > 2 * (estimate.standard_error + other.standard_error):
                raise ValueError(
                    f"the sensitivity given for {policy!r} starts from a value of {estimate.value:.4g}, where this "
                    f"comparison has {other.value:.4g}: is it another policy's, or another log's?"
                )
        page = Report(self, str(title), shows_episodes=flag("episodes", episodes)).html(
            bounds, map(str, as_list(notes))
        )
        Path(path).write_text(page, "utf-8")

    def _heading(self) -> str:
        return f"Policy values{scope_of(next(iter(self.estimates.values())))}"

    def _table_columns(self, rows: Rows) -> dict[str, Column]:
        if not self.groups:
            return self._own_columns()
        tables = [Comparison._own_columns(it) for it in (self, *self.groups.values())]
        labels = ["all", *map(text, self.groups)]
        columns: dict[str, Column] = {"group": [label for label in labels for _ in self.estimates]}
        return columns | {name: [cell for table in tables for cell in table[name]] for name in tables[0]}

    def _own_columns(self) -> dict[str, Column]:
        (_, first), estimates = next(iter(self.estimates)), list(self.estimates.values())
        columns = self._printed_columns() | {"episodes": [it.episodes for it in estimates]}
        columns["effective_sample_size"] = [it.diagnostics.effective_sample_size for it in estimates]
        columns["reasons"] = ["; ".join(it.reasons) for it in estimates]
        if self.improvement:
            gains = [self.improvement[policy] if name == first else None for policy, name in self.estimates]
            columns |= _paired_columns("improvement", gains)
        for other in dict.fromkeys(policy for policy, _ in self.estimates) if self.difference else ():
            own = [self.difference.get((policy, other)) if name == first else None for policy, name in self.estimates]
            suffix = f"[{other}]" if f"difference[{other}]" not in columns else f"[{other!r}, {type(other).__name__}]"
            columns |= {name + suffix: it for name, it in _paired_columns("difference", own).items()}
        return columns

    def _printed_columns(self, rows: Rows | None = None) -> dict[str, Column]:
        policy, estimator = map(list, zip(*self.estimates, strict=True))
        return {"policy": policy, "estimator": estimator, **estimate_columns(list(self.estimates.values()))}

    def _notes(self) -> list[str]:
        notes = ["Without behavior=, there is no improvement on it."]
        if self.behavior_value is not None:
            notes = [f"The policy that made the log earned {text(self.behavior_value)}."]
        notes += [f"{name}: improvement {_judged(gain)}" for name, gain in self.improvement.items()]
        policies = list(dict.fromkeys(policy for policy, _ in self.estimates))
        if self.difference and len(policies) <= MOST_PRINTED:
            notes += [f"{a} less {b}: {_judged(self.difference[a, b])}" for a, b in itertools.combinations(policies, 2)]
        for label, group in self.groups.items():
            where = f"Where {', '.join(self.by)} is {text(label)}"
            notes += [f"{where}, {name}: improvement {_judged(gain)}" for name, gain in group.improvement.items()]
        assumptions = dict.fromkeys(assumption for it in self.estimates.values() for assumption in it.assumptions)
        common = [it for it in assumptions if all(it in estimate.assumptions for estimate in self.estimates.values())]
        notes += verdict_notes(common, ())
        notes += [f"Some estimates assume {assumption}." for assumption in assumptions if assumption not in common]
        if not all(it.reliable for it in self.estimates.values()):
            notes.append("Each estimate's `reasons` says why it is not reliable.")
        remarks: dict[str, None] = {}
        for (policy, _), estimate in self.estimates.items():
            remarks |= dict.fromkeys(f"{policy}: {remark}" for remark in estimate.remarks)
        for policy, gain in self.improvement.items():
            if not any(it.remarks for (other, _), it in self.estimates.items() if other == policy):
                remarks |= dict.fromkeys(f"{policy}: {remark}" for remark in gain.remarks)
        return [*notes, *remarks, *convergence_note(self.converged)]


def _paired_columns(prefix: str, estimates: list[Estimate | None]) -> dict[str, Column]:
    """With nulls in the rows that have none."""
    given = [it for it in estimates if it is not None]
    own = estimate_columns(given) | {"reasons": ["; ".join(it.reasons) for it in given]}
    columns: dict[str, Column] = {}
    for name, column in own.items():
        entries = iter(column)
        columns[prefix if name == "value" else f"{prefix}_{name}"] = [
            None if it is None else next(entries) for it in estimates
        ]
    return columns


def _judged(gain: Estimate) -> str:
    value = rounded(gain.value, gain.standard_error)
    if gain.confidence_interval is None:
        return value
    low, high = gain.confidence_interval
    verdict = finding(gain)
    if verdict == IN_DOUBT:
        verdict = f"the interval may not hold, as {gain.doubts[0]}"
    elif verdict == UNCLEAR:
        verdict = "this log cannot tell"
    return f"{value} ({rounded(low, gain.standard_error)} to {rounded(high, gain.standard_error)}): {verdict}."
