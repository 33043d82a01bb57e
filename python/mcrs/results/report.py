"""A comparison as a page for a reviewer: the verdict first, and then what it rests on."""

import itertools
import math
import re
from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from typing import Any, Protocol

import numpy as np

from mcrs.core.types import Axes
from mcrs.display.estimates import plot_gains
from mcrs.display.page import Page
from mcrs.display.result import rounded, text
from mcrs.results.estimate import Estimate, scope_of
from mcrs.results.sensitivity import Sensitivity
from mcrs.results.verdict import percent

MOST_PAIRED, MOST_DRAWN = 10, 4  # policies
PLACE_IN_A_REASON = re.compile(r"at step \d+ of episode .*, (?=the (logged action|target takes))", re.DOTALL)
BETTER, WORSE, UNCLEAR, IN_DOUBT, NO_INTERVAL = "better", "worse", "cannot tell", "in doubt", "no interval"
ESTIMATE_HEADINGS = ["estimate", "standard error", "interval"]


class Compared(Protocol):
    """What a `Comparison` has."""

    @property
    def estimates(self) -> Mapping[tuple[Any, str], Estimate]: ...
    @property
    def improvement(self) -> Mapping[Any, Estimate]: ...
    @property
    def difference(self) -> Mapping[tuple[Any, Any], Estimate]: ...
    @property
    def behavior_value(self) -> float | None: ...
    @property
    def groups(self) -> Mapping[Any, Compared]: ...
    @property
    def by(self) -> tuple[str, ...]: ...
    def plot(self, ax: Axes | None = None) -> Axes: ...


def finding(gain: Estimate) -> str:
    if gain.confidence_interval is None:
        return NO_INTERVAL
    if gain.doubts:
        return IN_DOUBT
    low, high = gain.confidence_interval
    return BETTER if low > 0 else WORSE if high < 0 else UNCLEAR


class Report:
    def __init__(self, compared: Compared, title: str, *, shows_episodes: bool) -> None:
        self._compared, self._page, self._shows_episodes = compared, Page(title), shows_episodes
        (_, self._estimator), self._first = next(iter(compared.estimates.items()))
        self._values = {policy: it for (policy, name), it in compared.estimates.items() if name == self._estimator}
        self._pairs = list(itertools.combinations(self._values, 2)) if compared.difference else []
        self._pairs = self._pairs if len(self._values) <= MOST_PAIRED else []

    def html(self, sensitivity: Mapping[Hashable, Sensitivity], notes: Iterable[str]) -> str:
        self._verdict(sensitivity)
        self._page.paragraphs(*notes)
        self._estimates()
        if self._compared.groups:
            self._groups()
        self._assumptions()
        for policy, bounds in sensitivity.items():
            self._sensitivity(policy, bounds)
        self._diagnostics()
        return self._page.html()

    def _verdict(self, sensitivity: Mapping[Hashable, Sensitivity]) -> None:
        compared, page = self._compared, self._page
        page.heading("Verdict")
        for policy, gain in compared.improvement.items():
            self._finding(_named(policy), "the policy that made the log", gain, sensitivity.get(policy))
        for first, second in self._pairs:
            gain = compared.difference[first, second]
            if not compared.improvement or (len(self._values) <= MOST_DRAWN and finding(gain) in (BETTER, WORSE)):
                first, second = (second, first) if gain.value < 0 else (first, second)
                self._finding(_named(first), _named(second), compared.difference[first, second])
        if not compared.improvement and not self._pairs:
            page.paragraphs("No two policies are set against each other here. Their values follow.")
        earned = (
            "" if compared.behavior_value is None else f" The log's own policy earned {text(compared.behavior_value)}."
        )
        page.paragraphs(
            f"A value is the mean return of an episode{scope_of(self._first)}.{earned} The differences' intervals "
            "all hold together, if the assumptions below do."
        )

    def _finding(self, subject: str, other: str, gain: Estimate, bounds: Sensitivity | None = None) -> None:
        kind, (value, _, interval) = finding(gain), _cells(gain)
        headline = {
            BETTER: f"{subject} is better than {other}.",
            WORSE: f"{subject} is worse than {other}.",
            UNCLEAR: f"These episodes cannot tell whether {subject} is better than {other}.",
            IN_DOUBT: f"No verdict on whether {subject} is better than {other}.",
            NO_INTERVAL: f"Without an interval, there is no verdict on {subject} against {other}.",
        }[kind]
        details = [f"The difference is estimated at {value}" + ("." if kind == NO_INTERVAL else f" ({interval}).")]
        if gain.doubts:
            details.append(f"The interval may not hold, as {self._private(gain.doubts[0])}.")
        elif gain.reasons:
            details.append(f"Go by the interval and not the estimate, as {self._private(gain.reasons[0])}.")
        if bounds is not None and kind == BETTER:
            details.append(bounds.verdict)
        self._page.finding(kind if kind in (BETTER, WORSE) else "unclear", headline, " ".join(details))

    def _estimates(self) -> None:
        compared, page = self._compared, self._page
        page.heading("Estimates")
        rows = (
            [text(policy), name, *_cells(it), text(it.reliable)] for (policy, name), it in compared.estimates.items()
        )
        page.table(["policy", "estimator", *ESTIMATE_HEADINGS, "reliable"], rows)
        page.picture(
            compared.plot, "The values of the policies, with their intervals", 1.9 + 0.3 * len(compared.estimates)
        )
        gains = {f"{text(policy)} less the log's policy": it for policy, it in compared.improvement.items()}
        gains |= {
            f"{text(first)} less {text(second)}": compared.difference[first, second] for first, second in self._pairs
        }
        if gains:
            page.heading(f"Differences, by {self._estimator}", 3)
            page.table(
                ["", *ESTIMATE_HEADINGS, "verdict"], ([name, *_cells(it), finding(it)] for name, it in gains.items())
            )

    def _groups(self) -> None:
        groups, page, by = self._compared.groups, self._page, ", ".join(self._compared.by)
        page.heading(f"Subgroups, by {by}")
        page.paragraphs(
            "The improvement on the log's own policy, within each group. The intervals hold in all the groups "
            "together. A verdict in one group and none in another does not show that they differ."
        )
        gains = {(policy, label): it.improvement[policy] for policy in self._values for label, it in groups.items()}
        rows = (
            [text(policy), text(label), f"{it.episodes:,}", *_cells(it), finding(it)]
            for (policy, label), it in gains.items()
        )
        page.table(["policy", by, "episodes", *ESTIMATE_HEADINGS, "verdict"], rows)
        labels = [f"{text(policy)}: {text(label)}" for policy, label in gains]
        numbers = np.array([[it.value, *(it.confidence_interval or (np.nan, np.nan))] for it in gains.values()])
        page.picture(partial(plot_gains, labels, numbers), "The improvement in each group", 1.2 + 0.3 * len(gains))

    def _assumptions(self) -> None:
        estimates = self._compared.estimates
        self._page.heading("Assumptions")
        self._page.paragraphs("No data can prove these. If one is false, the estimates that rest on it may be wrong.")
        bullets = []
        for assumption in dict.fromkeys(it for estimate in estimates.values() for it in estimate.assumptions):
            users = [
                f"{text(policy)} by {name}" for (policy, name), it in estimates.items() if assumption in it.assumptions
            ]
            which = "" if len(users) == len(estimates) else f" (for {', '.join(users)})"
            bullets.append(f"{_capitalised(assumption.removeprefix('that '))}{which}.")
        self._page.bullets(bullets or ["None: the episodes were simulated."])

    def _sensitivity(self, policy: Hashable, bounds: Sensitivity) -> None:
        self._page.heading(f"Hidden confounding, for {_named(policy)}")
        own = [it for it in bounds.assumptions if it not in bounds.estimate.assumptions]
        self._page.paragraphs(bounds.verdict, f"The bounds assume {'; and '.join(own)}.")
        self._page.picture(bounds.plot, "Bounds on the policy's value, against the strength of the confounding")

    def _diagnostics(self) -> None:
        page = self._page
        page.heading("Diagnostics")
        columns = {name: [_figures(it)[name] for it in self._values.values()] for name in _figures(self._first)}
        rows = [[name, *cells] for name, cells in columns.items() if any(cells)]
        page.table([f"by {self._estimator}", *map(text, self._values)], rows)
        cautions = [
            f"{text(policy)}, by {name}: {self._private(caution)}"
            for (policy, name), it in self._compared.estimates.items()
            for caution in (*(f"not reliable, as {reason}." for reason in it.reasons), *it.remarks)
        ]
        page.bullets(cautions or ["Every estimate passed the checks on its weights and returns."])
        if len(self._first.diagnostics.calibration):
            page.picture(
                partial(self._first.plot, kind="calibration"), "How often actions of each probability were taken"
            )
        for policy, estimate in itertools.islice(self._values.items(), MOST_DRAWN):
            if len(estimate.diagnostics.largest_weights):
                self._weights(policy, estimate)

    def _weights(self, policy: Hashable, estimate: Estimate) -> None:
        page, found = self._page, estimate.diagnostics
        page.heading(f"The weights of {_named(policy)}", 3)
        if found.balance:
            height = 1.9 + 0.25 * min(len(found.balance), 25)
            page.picture(
                partial(estimate.plot, kind="balance"), "The features' balance before and after weighting", height
            )
        if len(found.effective_sample_size_by_step) > 1 and math.isnan(found.markov_p_value):
            page.picture(estimate.plot, "The effective sample size at each step", 3)
        elif math.isnan(found.markov_p_value):
            page.picture(
                partial(estimate.plot, kind="weights"), "The share of the weight that the heaviest episodes have", 3
            )
        elif not found.balance:
            page.paragraphs("Each step has a weight of its own, so no episode's is a long product.")
        if self._shows_episodes:
            rows = ([text(episode), f"{amount:+.2g}"] for episode, amount in found.influential_episodes.items())
            page.table(["influential episode", "adds to the estimate"], rows)

    def _private(self, reason: str) -> str:
        return reason if self._shows_episodes else PLACE_IN_A_REASON.sub("at some steps, ", reason)


def _named(policy: Hashable) -> str:
    return f"“{text(policy)}”"


def _capitalised(sentence: str) -> str:
    return sentence if sentence.startswith("tail") else sentence[:1].upper() + sentence[1:]


def _cells(estimate: Estimate) -> list[str]:
    error, interval = estimate.standard_error, estimate.confidence_interval
    ends = "" if interval is None else " to ".join(rounded(it, error) for it in interval)
    return [rounded(estimate.value, error), rounded(error, error), "unbounded" if ends == "-inf to inf" else ends]


def _figures(estimate: Estimate) -> dict[str, str]:
    """Blank where one does not apply."""
    found = estimate.diagnostics
    figures = {
        "episodes": f"{estimate.episodes:,}",
        "clusters": f"{found.clusters:,}" if found.clusters else "",
        "effective sample size": f"{found.effective_sample_size:,.0f}",
        "mean weight (should be near 1)": f"{found.mean_weight:.3f} ± {found.mean_weight_standard_error:.3f}",
        "tail of the weights, Pareto k (should be under 0.7)": f"{found.pareto_k:.2f}"
        if math.isfinite(found.pareto_k)
        else "",
        "Markov test, p (rejects under 0.01)": ""
        if math.isnan(found.markov_p_value)
        else f"{found.markov_p_value:.2g}",
    }
    for chance in 0.01, 0.05:
        name = f"overlap: choices with a behaviour probability under {chance}"
        figures[name] = percent(found.overlap[chance]) if found.overlap else ""
    for place, when in enumerate(("before weighting", "after weighting (should be under 0.1)")):
        worst = max((abs(it[place]) for it in found.balance.values()), default=None)
        figures[f"worst imbalance of a feature {when}"] = "" if worst is None else f"{worst:.2f}"
    return figures
