"""What control gives back, and how it goes on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from mcrs import _native, exact
from mcrs.arguments import Flags, Floats, Ints, frozen, number, shown, whole
from mcrs.control.learning import iterate_policy, learn_in_batches, sweep_log
from mcrs.control.state import Memory, Settings
from mcrs.errors import NonTerminatingError
from mcrs.origin import Origin
from mcrs.policy import Fallback, Policy
from mcrs.prediction import action_values
from mcrs.results.display import Column, Result
from mcrs.results.values import Values
from mcrs.running import Run, new_counts
from mcrs.sources.environment import Environment, as_environment
from mcrs.sources.episodes import Episodes
from mcrs.sources.mdp import MDP
from mcrs.sources.rollout import record
from mcrs.sources.stream import Stream
from mcrs.table import traced

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from matplotlib.axes import Axes

SURVEY_EPISODES = 1000  # at most, to see where a simulator's actions lead
ENOUGH_TO_END = 100  # episodes


@dataclass(frozen=True, eq=False, repr=False)
class History(Result):
    """The learning curve: at most 16 points for each doubling of the episodes, or one for each iteration or sweep."""

    episodes: Ints
    """Played by the end of each stretch."""
    mean_return: Floats
    """The undiscounted reward of the stretch's episodes, as they were played: exploration and cuts included."""
    changes: Ints
    """The changes of greedy action in the stretch."""

    def __len__(self) -> int:
        return len(self.episodes)

    def plot(self, ax: Axes | None = None) -> Axes:
        from mcrs.plots.estimates import plot_history

        return plot_history(self, ax)

    def _heading(self) -> str:
        return "Learning curve"

    def _table_columns(self, rows: Callable[[int], Any]) -> dict[str, Column]:
        return {name: column[rows(len(self))] for name, column in vars(self).items()}


@dataclass(frozen=True, eq=False, repr=False)
class Control(Result):
    """A learned policy, and the run that learned it."""

    policy: Policy
    """Greedy and deterministic."""
    _behavior: Policy | float | None
    """A number is the ε of an ε-greedy policy."""
    settled: bool | None
    """On a log, whether the sweeps came to rest."""
    _settings: Settings
    _memory: Memory
    _env: Environment | None

    @cached_property
    def behavior(self) -> Policy | None:
        """The soft policy last played; `None` for a log that only has its probabilities."""
        if isinstance(self._behavior, Policy | None):
            return self._behavior
        greedy = Policy._choosing(self.policy, self._memory.greedy)
        greedy._origin = self.policy._origin
        return greedy.soften(self._behavior)

    @property
    def q(self) -> Floats:
        """The working estimates, NaN where untried. They mix many policies, so they have no error bars."""
        q, policy = np.where(self._memory.tried, self._memory.q, np.nan), self.policy
        working: Floats = traced(q, policy._origin, (policy.states, policy.actions))
        return working

    @property
    def episodes(self) -> int:
        return int(self._memory.counts[0])

    @property
    def steps(self) -> int:
        return int(self._memory.counts[1])

    @property
    def cut(self) -> int:
        """The episodes that were cut short, and finished with the estimate of the state they stopped in."""
        return int(self._stretches[:, 2].sum())

    @property
    def share_used(self) -> float:
        """The share of the steps that Q learned from. Off-policy, that is only the tails that follow the greedy
        policy."""
        return float(self._stretches[:, 3].sum()) / self.steps

    @property
    def history(self) -> History:
        episodes, reward, _, _, changes = self._memory.history[self._memory.history[:, 0] > 0].T
        return History(*map(frozen, (episodes.cumsum().astype(np.int64), reward / episodes, changes.astype(np.int64))))

    @property
    def _stretches(self) -> Floats:
        """On a log each stretch sweeps the same episodes, so only the last one counts."""
        stretches = self._memory.history[self._memory.history[:, 0] > 0]
        return stretches if self.settled is None else stretches[-1:]

    def evaluate(self, *, episodes: int | None = None, env: Environment | None = None, **keywords: Any) -> Values:
        """Fresh action values for the learned policy, with error bars. It takes the keywords of `action_values`.

        Episodes begin from exploring starts where the environment allows them.
        """
        env = self._environment(env)
        if not {"start", "first_action", "exploring_starts"} & keywords.keys():
            keywords["exploring_starts"] = env._fixed_start_reason() is None
        return action_values(env, self.policy, episodes=episodes, **{"gamma": self._settings.gamma, **keywords})

    def resume(
        self,
        *,
        episodes: int,
        env: Environment | None = None,
        epsilon: Callable[[int], float] | None = None,
        threads: int | None = None,
        executor: Executor | None = None,
        progress: bool | None = None,
    ) -> Control:
        """A new `Control` that has learned from `episodes` more.

        A file holds no code: after `load`, pass a simulator again as `env`, and a schedule as `epsilon`.
        """
        if self.settled is not None:
            raise ValueError("this policy was learned from a log, so there are no more episodes to play")
        if epsilon is not None and not callable(epsilon):
            raise TypeError(f"epsilon must be the run's schedule, a function, not {shown(epsilon)}")
        env, settings = self._environment(env), self._settings
        if (settings.epsilon is None) != callable(epsilon) and not (callable(settings.epsilon) and callable(epsilon)):
            raise ValueError(
                "pass epsilon= the schedule again if, and only if, the run had one and was loaded from a file"
            )
        with env._run(threads, executor, progress) as run:
            settings = replace(settings, epsilon=epsilon) if epsilon else settings
            return learn(env, settings, self._memory.copy(), whole("episodes", episodes), run, self.policy._origin)

    def plot(self, ax: Axes | None = None) -> Axes:
        """The learning curve."""
        return self.history.plot(ax)

    def _environment(self, env: Environment | None) -> Environment:
        if env is None and self._env is None:
            raise ValueError(
                "pass env=: this policy was learned from a log, or on a simulator whose functions a file cannot hold"
            )
        env = as_environment(self._env if env is None else env)
        if self.settled is None and not np.array_equal(env.allowed, np.isfinite(self._memory.q)):
            raise ValueError(f"env is {env}, whose states and allowed actions are not those that this run learned on")
        return env

    def _heading(self) -> str:
        method = self._settings.method.replace("_policy", "-policy control").replace("_", " ")
        return (
            f"Policy learned by {method} (gamma = {self._settings.gamma:g}), from {self.episodes:,} episodes "
            f"({self.steps:,} steps, {self.cut:,} cut)"
        )

    def _table_columns(self, rows: Callable[[int], Any]) -> dict[str, Column]:
        return self.policy._choice_columns(np.flatnonzero(self._memory.tried.any(axis=1)), rows, self.q, "q")

    def _notes(self) -> list[str]:
        notes = [f"{self.share_used:.1%} of the steps were used."] * (self._settings.method == "off_policy")
        return notes + ["The sweeps did not settle: the log cannot tell some actions apart."] * (self.settled is False)


def learn(env: Environment, settings: Settings, memory: Memory, episodes: int, run: Run, origin: Origin) -> Control:
    def result(is_whole: bool) -> Control:
        actions = memory.tried_actions()
        if settings.gamma == 1 and isinstance(env, MDP):
            actions = _ending_in_model(env, memory, actions, is_whole)
        elif settings.gamma == 1 and is_whole:
            actions = _ending_in_simulator(env, settings, memory, actions)
        epsilon = settings.epsilon(int(memory.counts[0])) if callable(settings.epsilon) else settings.epsilon
        behavior = settings.behavior or number("epsilon", epsilon or 0.0, 0, 1)
        policy = Policy._choosing(env, actions)
        policy._origin = origin
        return Control(policy, behavior, None, settings, memory, env)

    run.offset, run.total = -int(memory.counts[0]), episodes
    run.partial = lambda: result(is_whole=False) if memory.counts[0] else None
    (iterate_policy if settings.method == "policy_iteration" else learn_in_batches)(
        env, settings, memory, episodes, run
    )
    return result(is_whole=True)


def learn_from_log(
    stream: Stream, space: Episodes, counts: Ints, settings: Settings, memory: Memory, run: Run, origin: Origin
) -> Control:
    def result(settled: bool) -> Control:
        actions = memory.greedy.astype(np.int64)
        if settings.gamma == 1:
            actions = _ending(_fitted(stream), memory, actions)
        unseen, totals = ~np.any(counts, axis=1), counts.sum(axis=0)
        commonest = np.where(Policy.uniform(space).probabilities > 0, totals, -1).argmax(axis=1)
        policy = Policy._choosing(space, np.where(unseen, commonest, actions))
        policy._origin = origin | Origin(learned_from=tuple(stream.provenance))
        policy._fallback = Fallback(unseen, 1.0 * (np.arange(len(totals)) == totals.argmax()))
        return Control(policy, settings.behavior, settled, settings, memory, None)

    run.partial = lambda: result(False) if memory.history.any() else None
    return result(sweep_log(stream, counts, settings, memory, run))


def _ending_in_model(env: MDP, memory: Memory, actions: Ints, may_refuse: bool) -> Ints:
    """A policy that does better by playing on until the time limit must not be made to end."""
    mended = _ending(env._model, memory, actions)
    if may_refuse and _is_mostly_cut(env, memory):
        _check_within_limit(env, memory, env.outcomes.reward, env.outcomes.terminated)
    if may_refuse and env.time_limit is not None and (mended != actions).any():
        ending, endless = (exact.policy_value(env, Policy._choosing(env, it)) for it in (mended, actions))
        if endless > max(ending, 0) + 1e-9 * abs(ending) and _gains_without_end(env):
            raise _lasting_pays(env)
    return mended


def _is_mostly_cut(env: Environment, memory: Memory) -> bool:
    episodes, _, cut, *_ = memory.history[memory.history[:, 0] > 0][-1]
    return env.time_limit is not None and cut > episodes / 2


def _check_within_limit(env: Environment, memory: Memory, reward: Floats, terminated: Flags) -> None:
    """That Q counts on no more than an episode has time to earn. If every step pays alike, that does no harm."""
    on_the_way = reward[~terminated]
    most = (env.time_limit or 0) * on_the_way.max(initial=0) + reward[terminated].max(initial=0)
    if (on_the_way != on_the_way[:1]).any() and on_the_way.max() > 0 and (memory.q[memory.tried] > most).any():
        raise _lasting_pays(env)


def _lasting_pays(env: Environment) -> NonTerminatingError:
    return NonTerminatingError(
        f"it pays to go on for ever, or far past the time limit, so with gamma=1 the actions have no values within "
        f"it. {env._ending_advice}"
    )


def _gains_without_end(env: MDP) -> bool:
    try:
        exact.solve(env)
    except NonTerminatingError:
        return True
    return False


def _ending_in_simulator(env: Environment, settings: Settings, memory: Memory, actions: Ints) -> Ints:
    episodes, reward, cut, *_ = memory.history[memory.history[:, 0] > 0].T
    if cut.sum() == episodes.sum() >= ENOUGH_TO_END:
        raise NonTerminatingError(
            f"none of {episodes.sum():,.0f} episodes ended before it was cut, so with gamma=1 the actions have no "
            f"values. {env._ending_advice}"
        )
    best = memory.q[memory.tried.any(axis=1)]
    if not cut.any() and np.count_nonzero(best == best.max(axis=1, keepdims=True)) == len(best):
        return actions  # it has always ended, and not by way of ties that were drawn afresh
    log = _survey(env, settings, memory, actions)
    if _is_mostly_cut(env, memory):
        terminated = np.zeros(log.n_steps, bool)
        terminated[log.offsets[1:] - 1] = ~log.truncated
        _check_within_limit(env, memory, log.reward, terminated)
        if reward[-1] > 0:
            return actions  # it has learned to last until the time limit, which pays
    return _ending(_fitted([log]), memory, actions)


def _ending(model: _native.Model, memory: Memory, actions: Ints) -> Ints:
    """Where `actions` may never end their episodes, the least regrettable ones that do."""
    chosen = np.arange(memory.q.shape[1]) == actions[:, None]
    endless = model.ill_defined_states(_native.Policy(chosen.ravel().astype(float), chosen.shape[1]), True)
    scores = np.where(memory.tried, memory.q, -1e300)
    regret = np.where(np.isfinite(memory.q), scores.max(axis=1, keepdims=True) - scores, np.inf)
    mended = model.ending_actions(np.where(endless[:, None], regret, np.where(chosen, 0.0, np.inf)).ravel())
    return np.where(mended < 0, actions, mended)


def _survey(env: Environment, settings: Settings, memory: Memory, actions: Ints) -> Episodes:
    """Some episodes near the learned policy, in place of the model that a simulator lacks."""
    explorer, episodes = Policy._choosing(env, actions).soften(0.5), min(SURVEY_EPISODES, int(memory.counts[0]))
    play = env._play(explorer, settings.start, settings.max_steps)
    return record(env, explorer, play, episodes, settings.seed ^ 1, new_counts(), Run(1, None, False))


def _fitted(logs: Stream | list[Episodes]) -> _native.Model:
    from mcrs.evaluation.fitted import Tallies

    return Tallies.of(logs).as_model()
