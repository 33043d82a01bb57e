"""What a log itself shows of its behaviour policy: actions that it never takes, and probabilities that cannot be
right."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mcrs import _native
from mcrs.core.errors import Labelling
from mcrs.core.labels import Labels
from mcrs.core.types import Flags, Floats
from mcrs.engine.records import Lookup
from mcrs.logs.propensities import Propensities
from mcrs.logs.whole import Whole
from mcrs.models.ratios import WeightedLog, by_row
from mcrs.results.verdict import ROUNDING

SURELY_SEEN = 12  # an action expected this many times is missing by a chance of 6e-6
CLEARLY_WANTED = 5  # steps
CONTRADICTION = 4.5  # standard errors
ROUNDED = 1e-3  # by which probabilities may be too small, having been written to few digits


class Gaps(NamedTuple):
    """From each row on, the probability that the target comes to take an action that the log cannot show."""

    unsupported: Floats | None
    unseen: Floats | None
    """As in `verdict.Basis`, or `None` where there are none."""
    example: str
    is_declared: bool
    """Whether by the behaviour policy that the user gave, so that even the least is no matter of rounding."""


def find_gaps(weighted: WeightedLog, whole: Whole) -> Gaps | None:
    log, behavior = weighted.log, weighted.behavior
    if weighted.ratios.behavior is None:
        return None
    if weighted.target_rows is not None or (weighted.rule is not None and weighted.target is not None):
        return _gaps_by_row(weighted, whole)
    is_estimated = behavior is not None and behavior.origin.is_estimated
    masses, by_state = np.zeros((2, 0, 0)), np.zeros((2, len(log.states)))
    if weighted.target is not None:
        masses = weighted.target.probabilities * np.array(
            _missing_pairs(weighted, weighted.target.probabilities, whole)
        )
        by_state = masses @ np.ones(len(log.actions))
        by_state[0] += weighted.undefined
        by_state[by_state <= ROUNDING] = 0

    # An action that was taken with probability 1 shows that no other could be. Pairs may have shown that already.
    certainty = np.zeros(by_state.shape, bool)
    if behavior is None:
        is_shown = weighted.target is not None and log.has_certain_actions and log.propensities.depend_on_pair_alone
        certainty[0] = log.has_certain_actions and not is_shown
    elif weighted.target is None:
        certainty[0] = whole.pair_counts(log).sum(axis=1) >= 2 * SURELY_SEEN if is_estimated else True
        certainty[1] = ~certainty[0]

    onward: list[Floats | None] = [None, None]
    for kind in np.flatnonzero(by_state.any(axis=1) | certainty.any(axis=1)).tolist():
        sums = _native.onward_gaps(log.spec, weighted.ratios, by_state[kind], certainty[kind])
        onward[kind] = sums if sums.any() else None
    if onward[0] is None and onward[1] is None:
        return None
    kind = int(onward[0] is None)
    example = _example(weighted, by_state[kind], masses[kind], "the log" if kind else "the behaviour policy")
    return Gaps(onward[0], onward[1], example, behavior is not None and not is_estimated)


def _gaps_by_row(weighted: WeightedLog, whole: Whole) -> Gaps | None:
    log, has_rules = weighted.log, not weighted.undefined.any()
    is_logged = weighted.rule is None and weighted.behavior is None
    if is_logged and has_rules and not log.has_certain_actions and log.pair_counts.all():
        return None  # nothing can be missing, whatever the target
    target = weighted.target_distributions()
    assert target is not None
    (rows, actions, wanted), logged = target.entries, by_row(weighted.ratios.behavior, log)
    if weighted.rule is not None and weighted.behavior_rows is not None:
        is_lacking = weighted.behavior_rows.at(rows, actions) < _native.MIN_PROBABILITY
        missing = np.array([is_lacking & (not log.is_estimated), is_lacking & log.is_estimated])
    else:
        pairs = log.spec.state[rows] * len(log.actions) + actions
        table = np.bincount(pairs, wanted, log.pair_counts.size).reshape(log.pair_counts.shape)
        table = table / log.pair_counts.sum(axis=1, keepdims=True).clip(1)
        missing = np.reshape(_missing_pairs(weighted, table, whole), (2, -1)).take(pairs, axis=1)
        if weighted.behavior is None:
            missing[0] |= (logged[rows] >= 1 - 1e-12) & (actions != log.spec.action[rows])
            missing[1] &= ~missing[0]
    missing &= wanted > ROUNDING
    if has_rules and not missing.any():
        return None
    masses = np.array([target.means(it) for it in missing])
    masses[0] += weighted.undefined[log.spec.state]
    if not masses.any():
        return None
    # Each row stands as a state of its own.
    spec = log.spec._replace(state=np.arange(log.n_steps, dtype=np.int32))
    ratios = weighted.ratios._replace(
        target=Lookup("row", by_row(weighted.ratios.target, log)), behavior=Lookup("row", logged)
    )
    sums = [_native.onward_gaps(spec, ratios, it, np.zeros(log.n_steps, bool)) for it in masses]
    if not np.any(sums):
        return None
    kind = int(not sums[0].any())
    if missing[kind].any():
        entry = int(np.argmax(missing[kind] * wanted))
        source = "the behaviour policy" if weighted.rule is None else weighted.rule.source(log, rows[entry])
        example = (
            f"at {log.where(rows[entry])}, the target takes the action {log.actions[actions[entry]]!r}, to which "
            f"{source} gives a probability of 0"
        )
    else:
        example = f"the policy has no rule for {log.space.place(int(weighted.undefined.argmax()))}"
    is_declared = (weighted.rule or weighted.behavior) is not None and not weighted.is_estimated
    return Gaps(sums[0] if sums[0].any() else None, sums[1] if sums[1].any() else None, example, is_declared)


def _missing_pairs(weighted: WeightedLog, target: Floats, whole: Whole) -> tuple[Flags, Flags]:
    """The pairs that the behaviour policy never takes, and those that the log only happens to lack."""
    log, behavior = weighted.log, weighted.behavior
    if behavior is not None and not behavior.origin.is_estimated:
        never = (behavior.probabilities == 0) & log.live[:, None]
        return never, np.zeros_like(never)
    logged = whole.propensities(log) if behavior is None else None
    counts = whole.pair_counts(log) if logged is None else logged.rows
    visits = counts.sum(axis=1, keepdims=True)
    is_wanted = visits * target >= CLEARLY_WANTED
    is_expected = is_wanted & (visits >= SURELY_SEEN * max(int(np.count_nonzero(counts.any(axis=0))), 2))
    if logged is None:
        assert behavior is not None
        missing = (behavior.probabilities == 0) & (visits > 0)
        return missing & is_expected, missing & ~is_expected
    if logged.depend_on_pair_alone:
        left = 1 - logged.greatest.sum(axis=1, keepdims=True)
        # The missing actions share what is left; and among many pairs, one may be missing by chance.
        is_overdue = visits * left >= SURELY_SEEN * (counts == 0).sum(axis=1, keepdims=True) + math.log(counts.size)
        never = (left <= ROUNDING) | (is_wanted & is_overdue & whole.can_read_ahead)
    else:
        never = is_wanted & (visits >= SURELY_SEEN * logged.greatest_inverse.max()) & whole.can_read_ahead
    return (counts == 0) & never, (counts == 0) & ~never & is_expected & whole.can_read_ahead


def _example(weighted: WeightedLog, by_state: Floats, by_pair: Floats, lacking: str) -> str:
    log = weighted.log
    if not by_state.any():
        target, behavior = by_row(weighted.ratios.target, log), by_row(weighted.ratios.behavior, log)
        where = log.where(int(np.argmax((behavior >= 1 - 1e-12) * (1 - target))))
        return f"at {where}, the logged action had probability 1, so the behaviour policy never takes the target's"
    state = int(np.argmax(by_state * log.pair_counts.sum(axis=1)))
    if weighted.undefined[state]:
        return f"the policy has no rule for {log.space.place(state)}"
    place = log.space.place(state, int(by_pair[state].argmax()))
    return f"in {place}, the target policy takes this action, but {lacking} never does"


def contradiction(logged: Propensities, labels: Sequence[Labels]) -> str | None:
    """Over the rows that took an action, Σ 1/b is expected to be at most the rows that might have."""
    states, actions = labels
    by_pair = np.array([logged.rows, logged.inverses, logged.squared_inverses])
    for rows, sums, squares in (by_pair, by_pair.sum(axis=1, keepdims=True)):
        visits = rows.sum(axis=1, keepdims=True)
        with np.errstate(invalid="ignore"):
            wrong = sums - (1 + ROUNDED) * visits > CONTRADICTION * np.sqrt(np.abs(squares - sums))
        if wrong.any():
            state, action = np.argwhere(wrong)[0]
            place = Labelling(states, actions).place(state, action) if len(rows) > 1 else f"action {actions[action]!r}"
            return (
                f"the behaviour probabilities cannot be right: {place} was taken in "
                f"{rows[state, action] / visits[state, 0]:.1%} of {visits[state, 0]:,.0f} steps, with a "
                f"probability of about {rows[state, action] / sums[state, action]:.3g}"
            )
    # Where b leaves little for the other actions, they should have been seen with as little.
    least = np.divide(1, logged.greatest_inverse, out=np.full(logged.rows.shape, np.inf), where=logged.rows > 0)
    excess = least + least.min(axis=1, keepdims=True) > 1 + ROUNDED
    if (wrong := excess & (logged.inverses - logged.rows >= SURELY_SEEN)).any():
        state, action = np.argwhere(wrong)[0]
        return (
            f"the behaviour probabilities cannot be right: {Labelling(states, actions).place(state, action)} has "
            f"at least {least[state, action]:.3g}, yet no step in that state has under {least[state].min():.3g}"
        )
    return None
