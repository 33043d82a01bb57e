"""Policies: tables of action probabilities."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from mcrs import _native
from mcrs.arguments import Flags, Floats, floats, frozen, number, shown, table_size
from mcrs.errors import Labelling
from mcrs.labels import Labels, Space, as_labels, find, locate, plain, rearranged, sample, union
from mcrs.origin import Origin
from mcrs.results.display import Column, Result, pick
from mcrs.results.values import Values
from mcrs.running import generator
from mcrs.table import Table, aligned, allowed_mask, traced

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from mcrs.exact import Solution
    from mcrs.sources.environment import Environment
    from mcrs.sources.episodes import Episodes


@dataclass(frozen=True, eq=False)
class Fallback:
    """What a policy that came from a log does in the states that the log lacked.

    On another log it acts like that log's own policy. Elsewhere it has only its first log's `usual` actions.
    """

    unseen: Flags
    usual: Floats


class Policy(Result):
    """An immutable (S, A) table of the probability of each action in each state.

    A row that is no distribution is an error only in a state where the policy has to act, so the
    rows of terminal states may hold anything. Such rows read back as zeros.

    `states` and `actions` label the rows and columns, as those of a pandas table do; without any, the table is
    matched by index.
    `allowed` is the (S, A) mask of the actions that `soften` may spread probability over.
    """

    states: Labels
    actions: Labels
    allowed: Flags | None

    def __init__(
        self,
        probabilities: ArrayLike | Table,
        *,
        states: Iterable[Hashable] | None = None,
        actions: Iterable[Hashable] | None = None,
        allowed: ArrayLike | None = None,
    ) -> None:
        given = Table.read("a policy's probabilities", probabilities, 2)
        table = given.values
        if table.size == 0:
            raise ValueError(f"a policy needs at least one state and one action, not the shape {table.shape}")
        own = given.labels or (None, None)
        self.states = as_labels("states", own[0] if states is None else states, len(table))
        self.actions = as_labels("actions", own[1] if actions is None else actions, table.shape[1])
        if hasattr(probabilities, "iloc"):
            table = floats("a policy's probabilities", aligned("the table", probabilities, [self.states, self.actions]))
        self.allowed = None if allowed is None else frozen(allowed_mask(allowed, self.states, self.actions).copy())
        self._has_bare_actions = actions is None and not given.labels
        self._is_bare = states is None and self._has_bare_actions
        self._table = _native.Policy(table.ravel(), table.shape[1])
        self._defined = self._table.defined()
        # Rows of zeros or NaNs are left blank on purpose. The others are kept, to say what is wrong with them.
        undefined = np.flatnonzero(~self._defined)
        blank = (table[undefined] == 0).all(axis=1) | np.isnan(table[undefined]).all(axis=1)
        self._malformed = undefined[~blank]
        self._malformed_rows = table[self._malformed]
        self._observe: Callable[[Any], int] | None = None
        self._origin = given._origin
        self._fallback: Fallback | None = None
        self._uniform_share: Floats | None = None
        """Where the policy names only the actions that it takes: the share of each row that `soften` spread evenly,
        which is spread again over the actions of whatever the policy meets."""
        self._fitted: tuple[weakref.ref[Environment], Policy | None] | None = None
        if not self._defined.any():
            self._refuse(0, table[0])

    @property
    def probabilities(self) -> Floats:
        labels = () if self._has_bare_actions else (self.states, self.actions)
        probabilities: Floats = traced(self._probabilities, self._origin, labels)
        return probabilities

    @cached_property
    def _probabilities(self) -> Floats:
        return frozen(self._table.probabilities().reshape(len(self.states), len(self.actions)))

    @staticmethod
    def uniform(env: Environment | Episodes) -> Policy:
        """Every allowed action alike."""
        from mcrs.matching import as_policy, as_space

        space = as_space(env)
        return as_policy(
            Policy._over(space, _uniform(_available(space), (len(space.states), len(space.actions)))), space
        )

    @staticmethod
    def from_function(env: Environment | Episodes, f: Callable[[Any], Any]) -> Policy:
        """Tabulates `f`, which takes a state's label. It gives an action's label, a sequence of
        probabilities, or a dict of probabilities by action."""
        from mcrs.matching import as_policy, as_space, tabulated

        if not callable(f):
            raise TypeError(f"f must be a function of the state, not {shown(f)}")
        space = as_space(env)
        return as_policy(f, space) if space._ordered else tabulated(f, space)

    @staticmethod
    def from_frame(
        frame: Any, *, state: str = "state", action: str = "action", probability: str = "probability"
    ) -> Policy:
        """Reads rows of state, action and probability. A pair with no row has probability 0."""
        from mcrs.sources.frames import read_policy

        return read_policy(frame, state, action, probability)

    @staticmethod
    def estimate(log: Episodes) -> Policy:
        """The frequency of each action in each state of a log.

        As a behaviour policy, this assumes that the state holds all that the actions depended on.
        """
        from mcrs.sources.episodes import as_log

        counts = as_log(log)._pair_counts
        policy = Policy._over(log, counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))
        policy._origin = Origin(is_estimated=True)
        policy._fallback = Fallback(~policy._defined, counts.sum(axis=0) / counts.sum())
        return policy

    @staticmethod
    def greedy(q: Values | ArrayLike, *, allowed: ArrayLike | None = None) -> Policy:
        """The best action in each state: of several, the one that a log shows most, or else the first. NaN entries,
        which were never tried, are the worst."""
        return Policy.epsilon_greedy(q, 0.0, allowed=allowed)

    @staticmethod
    def epsilon_greedy(q: Values | ArrayLike, epsilon: float, *, allowed: ArrayLike | None = None) -> Policy:
        """ε shared among the allowed actions, and 1 − ε more for the greedy one.

        >>> Policy.epsilon_greedy([[0.0, 1.0]], 0.5).probabilities
        array([[0.25, 0.75]])
        """
        epsilon = number("epsilon", epsilon, 0, 1)

        def rows(scores: Floats, choices: Flags) -> Floats:
            table = choices * (epsilon / choices.sum(axis=1, keepdims=True))
            table[np.arange(len(table)), scores.argmax(axis=1)] += 1 - epsilon
            return np.asarray(table)

        return _from_action_values(q, allowed, rows)

    @staticmethod
    def softmax(q: Values | ArrayLike, temperature: float, *, allowed: ArrayLike | None = None) -> Policy:
        """Probabilities in proportion to exp(q / temperature)."""
        temperature = number("temperature", temperature, 0, ends="()")

        def rows(scores: Floats, _: Flags) -> Floats:
            with np.errstate(over="ignore"):
                weights: Floats = np.exp((scores - scores.max(axis=1, keepdims=True)) / temperature)
            return np.asarray(weights / weights.sum(axis=1, keepdims=True))

        return _from_action_values(q, allowed, rows)

    def soften(self, epsilon: float) -> Policy:
        """With probability ε, any allowed action in place of this policy's."""
        epsilon = number("epsilon", epsilon, 0, 1)
        table = (1 - epsilon) * self._probabilities + epsilon * _uniform(self.allowed, self._probabilities.shape)
        policy = self._derived(table, self)
        if self._uniform_share is not None:
            policy._uniform_share = (1 - epsilon) * self._uniform_share + epsilon
        if self._fallback is not None:
            offered = None if self.allowed is None else np.any(self.allowed, axis=0)[None]
            usual = (1 - epsilon) * self._fallback.usual + epsilon * _uniform(offered, (1, len(self.actions)))[0]
            policy._fallback = Fallback(self._fallback.unseen, usual)
        return policy

    def mix(self, other: PolicyLike, share: float) -> Policy:
        """In each state, `other`'s action with probability `share`, and otherwise this policy's."""
        share = number("share", share, 0, 1)
        first, second = self._alongside(other, "other")
        policy = first._derived((1 - share) * first._probabilities + share * second._probabilities, second)
        if first._uniform_share is not None and second._uniform_share is not None:
            policy._uniform_share = (1 - share) * first._uniform_share + share * second._uniform_share
        if first._fallback is not None and second._fallback is not None and policy._fallback is not None:
            usual = (1 - share) * first._fallback.usual + share * second._fallback.usual
            policy._fallback = Fallback(policy._fallback.unseen, usual)
        return policy

    def restrict(self, behavior: PolicyLike, max_ratio: float) -> Policy:
        """The policy min(κπ, `max_ratio` × b), with κ such that each row sums to 1.

        Where this policy's own actions cannot fill a row, the rest follows b.

        >>> Policy([[1.0, 0.0, 0.0]]).restrict([[0.25, 0.5, 0.25]], 2).probabilities.round(3)
        array([[0.5  , 0.333, 0.167]])
        """
        max_ratio = number("max_ratio", max_ratio, 1)
        first, second = self._alongside(behavior, "behavior")
        target, caps = first._probabilities, max_ratio * second._probabilities
        # Actions reach their caps in order of cap / π. Whichever of them are capped, the κ that fills
        # the row with the rest is no more than the true one: so that is the largest.
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            order = np.argsort(np.where(target > 0, caps / target, np.inf), axis=1)
            own_caps, shares = (np.take_along_axis(table, order, axis=1) for table in (caps * (target > 0), target))
            scales = (1 - (own_caps.cumsum(axis=1) - own_caps)) / shares[:, ::-1].cumsum(axis=1)[:, ::-1]
            scale = np.where(shares > 0, scales, 0).max(axis=1, keepdims=True)
            table = np.where(target > 0, np.minimum(scale * target, caps), 0)
        others = second._probabilities * (target == 0)
        unfilled = np.maximum(1 - table.sum(axis=1, keepdims=True), 0)
        table += (
            others * np.where(unfilled > 1e-12, unfilled, 0) / np.maximum(others.sum(axis=1, keepdims=True), 1e-300)
        )
        return first._derived(table, second)

    def act(self, observation: Any, rng: Any = None) -> Any:
        """The label of an action for a state's label, or for a raw Gymnasium observation.

        `rng` is anything that `numpy.random.default_rng` takes; a deterministic policy needs none.
        """
        state = self._observe(observation) if self._observe else find(self.states, plain(observation))
        if self._fallback is not None and (state is None or self._fallback.unseen[state] > self._defined[state]):
            row = self._fallback.usual
        elif state is None or not 0 <= state < len(self.states):
            raise ValueError(
                f"the observation {shown(observation)} is not among the states {sample(self.states)}. A "
                "policy from a file has no observe: call it yourself"
            )
        else:
            if not self._defined[state]:
                self._refuse(state)
            row = self._probabilities[state]
        action = int(row.argmax())
        return self.actions[action if row[action] == 1 else int(generator(rng).choice(len(row), p=row))]

    __call__ = act

    def __getitem__(self, state: Any) -> Floats:
        """The probabilities in the state with this label."""
        row: Floats = self._probabilities[locate(self.states, state, "the state")]
        return row

    __iter__ = None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self._probabilities, dtype, copy=copy)

    def _as_table(self) -> Table:
        return Table(self._probabilities, () if self._has_bare_actions else (self.states, self.actions), self._origin)

    def plot(self, ax: Axes | None = None, *, against: PolicyLike | Solution | None = None) -> Axes:
        """The likeliest action in each state. States in which the policy `against` differs are marked;
        against what `exact.solve` gives, only those whose action is worse than the best."""
        from mcrs.plots.tables import plot_policy

        return plot_policy(self, against, ax)

    @staticmethod
    def _over(space: Space, table: ArrayLike) -> Policy:
        policy = Policy(table, states=space.states, actions=space.actions, allowed=_available(space))
        policy._observe, policy._layout = getattr(space, "_observe", None), getattr(space, "_layout", None)
        return policy

    @staticmethod
    def _choosing(space: Space, actions: ArrayLike) -> Policy:
        """The deterministic policy with these action indices."""
        return Policy._over(space, np.arange(len(space.actions)) == np.asarray(actions)[:, None])

    def _derived(self, table: Floats, other: Policy) -> Policy:
        """A policy made from this one and `other`: defined where both are, and knowing what they know."""
        table[~(self._defined & other._defined)] = 0
        for parent in (self, other):
            table[parent._malformed] = parent._malformed_rows
        policy = Policy._over(other if self._is_bare else self, table)
        policy._is_bare = self._is_bare and other._is_bare
        policy._has_bare_actions = self._has_bare_actions and other._has_bare_actions
        policy._origin = self._origin | other._origin
        if fallbacks := [it._fallback for it in (self, other) if it._fallback is not None]:
            policy._fallback = Fallback(fallbacks[0].unseen | fallbacks[-1].unseen, fallbacks[-1].usual)
        return policy

    def _alongside(self, other: PolicyLike, name: str) -> tuple[Policy, Policy]:
        """This policy and `other`, under the same labels."""
        from mcrs.matching import tabulated

        second = tabulated(other, self, name)
        if self._is_bare or second._is_bare:
            own, theirs = self._probabilities.shape, second._probabilities.shape
            if own != theirs:
                raise ValueError(f"{name} has the shape {theirs}, not {own}")
            return self, second
        actions = union(self.actions, second.actions)
        return self._under(self.states, actions), second._under(self.states, actions)

    def _under(self, states: Labels, actions: Labels) -> Policy:
        """This policy with its rows and columns under other labels."""
        if (states, actions) == (self.states, self.actions):
            return self
        return self._rearranged([self.states, self.actions], [states, actions], None, completed=False)

    def _meeting(self, space: Space, own: Sequence[Labels]) -> Policy:
        """This policy, whose axes have the labels `own`, with a row for each state of `space` that it can have."""
        wanted = [space.states, space.actions]
        is_whole = self._fallback is None and (self._uniform_share is None or not self._uniform_share.any())
        if is_whole and list(own) == wanted == [self.states, self.actions]:
            return self
        return self._rearranged(own, wanted, _available(space), completed=True)

    def _rearranged(
        self, own: Sequence[Labels], wanted: Sequence[Labels], offered: Flags | None, *, completed: bool
    ) -> Policy:
        table = np.array(rearranged(self._as_given(), own, wanted, 0.0))
        share = fallback = None
        if self._uniform_share is not None:
            share = rearranged(self._uniform_share, own[:1], wanted, 0.0) * table.any(axis=1)
            before = rearranged(
                np.full((1, len(own[1])), 1 / len(own[1])), [range(1), own[1]], [range(1), wanted[1]], 0
            )
            table = (table - share[:, None] * before).round(15) + share[:, None] * _uniform(offered, table.shape)
        if self._fallback is not None:
            usual = rearranged(self._fallback.usual, own[1:], wanted[1:], 0.0)
            fallback = Fallback(rearranged(self._fallback.unseen, own[:1], wanted, True), usual)
            if completed or not table.any():
                choices = _choices(offered, table.shape)[fallback.unseen]
                rows = np.where((choices * usual).any(axis=1, keepdims=True), choices * usual, choices)
                table[fallback.unseen] = rows / rows.sum(axis=1, keepdims=True)
        if not table.any():
            raise ValueError(f"the policy knows none of the states {sample(wanted[0])}: its own are {sample(own[0])}")
        allowed = None if self.allowed is None else rearranged(self.allowed, own, wanted, False)
        policy = Policy(table, states=wanted[0], actions=wanted[1], allowed=allowed)
        policy._origin, policy._fallback = self._origin, fallback
        policy._uniform_share = None if completed else share
        policy._layout = self._layout if wanted[0] == self.states else None
        return policy

    def _as_given(self) -> Floats:
        if not len(self._malformed):
            return self._probabilities
        table = self._probabilities.copy()
        table[self._malformed] = self._malformed_rows
        return table

    def _refuse(self, state: int, row: Floats | None = None) -> None:
        """Raises the error for a state in which the policy is undefined."""
        if row is None and state in self._malformed:
            row = self._malformed_rows[np.searchsorted(self._malformed, state)]
        with Labelling(self.states, self.actions):
            _native.Policy.refuse(state, row)

    # As a `Space`, for tabulating other policies beside this one.
    _ordered = True

    @property
    def _live(self) -> Flags:
        return self._defined

    def _has_rows(self, length: int) -> bool:
        return False

    @cached_property
    def _digest(self) -> int:
        return self._table.digest()

    def __getstate__(self) -> dict[str, Any]:
        return {**{name: it for name, it in vars(self).items() if name != "_probabilities"}, "_fitted": None}

    def _heading(self) -> str:
        return f"Policy over {len(self.states):,} states and {len(self.actions):,} actions"

    def _choice_columns(self, states: Any, rows: Callable[[int], Any], q: Floats, name: str) -> dict[str, Column]:
        """For a deterministic policy: its action in each of `states`, with that action's value."""
        states = states[rows(len(states))]
        actions = self._probabilities[states].argmax(axis=1)
        return {"state": pick(self.states, states), "action": pick(self.actions, actions), name: q[states, actions]}

    def _table_columns(self, rows: Callable[[int], Any]) -> dict[str, Column]:
        pairs = np.flatnonzero(self._probabilities)
        state, action = np.divmod(pairs[rows(len(pairs))], len(self.actions))
        probability = self._probabilities[state, action]
        return {"state": pick(self.states, state), "action": pick(self.actions, action), "probability": probability}


PolicyLike: TypeAlias = Policy | ArrayLike | Mapping[Any, Any] | Callable[[Any], Any]


def _available(space: Space) -> Flags | None:
    """A log's actions may be numbered with gaps, which are no actions at all."""
    return getattr(space, "_logged_actions", space.allowed)


def _choices(allowed: Flags | None, shape: tuple[int, ...]) -> Flags:
    """The actions to choose among. A terminal state has none, so it gets all."""
    table_size(*shape)
    return np.ones(shape, bool) if allowed is None else allowed | ~allowed.any(axis=1, keepdims=True)


def _uniform(allowed: Flags | None, shape: tuple[int, ...]) -> Floats:
    choices = _choices(allowed, shape)
    return np.asarray(choices / choices.sum(axis=1, keepdims=True))


def _from_action_values(
    q: Values | ArrayLike, allowed: ArrayLike | None, rows: Callable[[Floats, Flags], Floats]
) -> Policy:
    """Makes a policy with `rows`, from scores that are −∞ for all but the actions in contention."""
    given = Table.read("q", q, 2)
    table, is_known = given.values, np.isfinite(given.values)
    if table.size == 0 or np.isposinf(table).any():
        raise ValueError("q must be an (S, A) table with no entry of +inf")
    states, actions = given.labels or (range(len(table)), range(table.shape[1]))
    counts = q.count if isinstance(q, Values) else None
    if allowed is None:
        choices = _choices(q.allowed if isinstance(q, Values) else is_known, table.shape)
    else:
        choices = allowed_mask(allowed, states, actions)
        if not choices.any():
            raise ValueError("allowed permits no action in any state")
    acts, is_judged = np.any(choices, axis=1), np.any(choices & is_known, axis=1)
    # With nothing to go on, any action will do: for a log, its commonest.
    visits = (is_known if counts is None else counts).sum(axis=0)
    blind = np.log(visits + 1e-9) if given._origin.learned_from else np.zeros(len(actions))
    scores = np.where(choices, np.where(is_judged[:, None], np.where(is_known, table, -np.inf), blind), -np.inf)
    if given._origin.learned_from and counts is not None:
        is_best = scores == scores.max(axis=1, keepdims=True)
        is_rarer = is_best & (counts < np.where(is_best, counts, 0).max(axis=1, keepdims=True)) & is_judged[:, None]
        scores[is_rarer] = np.nextafter(scores[is_rarer], -np.inf)
    probabilities = np.zeros(table.shape)
    probabilities[acts] = rows(scores[acts], choices[acts])
    labels: dict[str, Any] = {"states": states, "actions": actions} if given.labels else {}
    policy = Policy(probabilities, **labels, allowed=choices)
    policy._origin, policy._layout = given._origin, getattr(q, "_layout", None)
    if given._origin.learned_from:
        offered = choices.any(axis=0) & ((visits > 0) | ~is_judged.any())
        policy._fallback = Fallback(~is_judged, rows(np.where(offered, blind, -np.inf)[None], offered[None])[0])
    return policy
