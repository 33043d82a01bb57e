"""An environment's episodes, as a log that comes in parts."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mcrs.arguments import DEFAULT
from mcrs.keywords import Keywords
from mcrs.matching import as_policy, check_support
from mcrs.policy import Policy
from mcrs.running import Run, new_counts
from mcrs.sources.environment import Environment
from mcrs.sources.episodes import Episodes
from mcrs.sources.mdp import MDP
from mcrs.sources.rollout import record
from mcrs.tabulation import negligible_after
from mcrs.verdict import ModelSpread

PART_STEPS = 1 << 23


class Stage:
    """Who plays, from where and for how long, for a question about whole episodes of some `targets`."""

    def __init__(self, keywords: Keywords, targets: dict[Any, Any]) -> None:
        env: Environment = keywords.source
        self.env, self.targets = env, {name: as_policy(policy, env) for name, policy in targets.items()}
        on_policy = keywords.behavior is None
        self.player: Policy = (
            next(iter(self.targets.values())) if on_policy else as_policy(keywords.behavior, env, "behavior")
        )
        start = env._start(keywords.start, keywords.first_action, keywords.exploring_starts)
        self.time_limit = env._limit(keywords.time_limit)
        cut_at = min(filter(None, (self.time_limit, keywords.lookahead)), default=None)
        for policy in {self.player, *self.targets.values()}:
            if cut_at is None and env._may_never_end(policy, start, keywords.gamma):
                cut_at = negligible_after(keywords.gamma)
            if policy is not self.player and (reached := env._reached(policy, start)) is not None:
                env._check_defined(policy, start)
                check_support(policy, self.player, reached)
        self.play = env._play(self.player, start, cut_at, keywords.max_steps)
        self.sets_first_action = start is not None and start.by_pair
        if keywords.tail is not None:
            self.time_limit = None

    def log_keywords(self, keywords: Keywords, source: Any) -> Keywords:
        """The same question, put to the episodes played."""
        played: dict[str, Any] = dict.fromkeys(
            ("episodes", "tolerance", "start", "first_action", "behavior", "executor")
        )
        return replace(keywords, **played, source=source, exploring_starts=False, time_limit=DEFAULT, max_steps=DEFAULT)

    def spreads(self, keywords: Keywords, episodes: int) -> dict[Any, ModelSpread | None]:
        """What a model knows of each target's returns."""
        env, start = self.env, self.play.start
        if not isinstance(env, MDP) or start is None or keywords.tail is not None:
            return dict.fromkeys(self.targets)
        return {
            name: env._episode_spread(target, self.player, keywords.gamma, self.time_limit, start, 16 * episodes)
            for name, target in self.targets.items()
        }

    def log_policies(self) -> dict[Any, Any]:
        """A first action that the start sets has the ratio 1, which only a column can say."""
        return {
            name: str(place) if self.sets_first_action else target
            for place, (name, target) in enumerate(self.targets.items())
        }

    def record(self, episodes: int, seed: int, counts: Any, run: Run) -> Episodes:
        return self.with_columns(record(self.env, self.player, self.play, episodes, seed, counts, run))

    def with_columns(self, log: Episodes) -> Episodes:
        if not self.sets_first_action:
            return log
        assert log.behavior_prob is not None
        extra = {
            str(place): target._probabilities.ravel()[log._pairs] for place, target in enumerate(self.targets.values())
        }
        for column in extra.values():
            column[log.offsets[:-1]] = log.behavior_prob[log.offsets[:-1]]
        return log._with(extra=extra)


class Played:
    """Plays when it is first read. It keeps the parts only if they are to be read again."""

    def __init__(self, stage: Stage, episodes: int, seed: int, run: Run, *, keep: bool) -> None:
        self._stage, self._episodes, self._seed, self._run, self._keep = stage, episodes, seed, run, keep
        self.counts = new_counts()
        self.kept: list[Episodes] = []
        self._unfinished: Callable[[], object] = lambda: None

    def salvage(self) -> list[Episodes]:
        """After Ctrl-C, what had been played of the part that was under way."""
        return [self._stage.with_columns(log)] if isinstance(log := self._unfinished(), Episodes) else []

    def __iter__(self) -> Iterator[Episodes]:
        yield from list(self.kept)
        pace, whole_result = float(self._stage.play.cut_at or 512), self._run.partial
        while (owed := self._episodes - int(self.counts[0])) > 0:
            try:
                part = self._stage.record(
                    min(owed, int(np.ceil(PART_STEPS / pace))), self._seed, self.counts, self._run
                )
            except KeyboardInterrupt:
                self._unfinished = self._run.partial
                raise
            finally:
                self._run.partial = whole_result
            pace = 2 * float(self.counts[1] / self.counts[0])
            self.kept += [part] * self._keep
            yield part
