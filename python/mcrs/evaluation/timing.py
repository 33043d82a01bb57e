"""Episodes that were cut short: never taken for finished ones, and never dropped."""

import numpy as np

from mcrs.arguments import DEFAULT, step_limit
from mcrs.keywords import Keywords
from mcrs.sources.episodes import Episodes
from mcrs.verdict import TAIL_ADVICE
from mcrs.weighting import finishing_values


class Timing:
    """Brings each part of a log to one question: the return within a time limit, or of the whole episode."""

    def __init__(self, keywords: Keywords) -> None:
        self._keywords = keywords
        self._chosen = None if keywords.time_limit is DEFAULT else step_limit("time_limit", keywords.time_limit)
        self._cut_at: int | None = None
        self._longest = 0
        self._declared: int | None = None
        self.is_finished_by_tail = False
        self.is_reported = True
        """Not where episodes are cut only because the discount has made the rest negligible."""

    @property
    def limit(self) -> int | None:
        """The time limit that is part of the question."""
        if self._keywords.tail is not None or self._keywords.time_limit is None or not self.is_reported:
            return None
        return self._chosen or self._cut_at or self._declared

    @property
    def horizon(self) -> int | None:
        """The limit, if any episode was cut at it."""
        return self._cut_at

    def __call__(self, log: Episodes) -> Episodes:
        keywords = self._keywords
        log = log._rewarded(keywords.reward)
        length = min(self._chosen or np.inf, keywords.lookahead or np.inf)
        if length < np.inf and log.lengths.max() > length:
            log = log._selection(np.arange(len(log)), log.lengths.clip(max=int(length)))
        if keywords.tail is not None:
            self.is_finished_by_tail |= bool(log.truncated.any())
            reward = log.reward.copy()
            reward[log.offsets[1:] - 1] += keywords.gamma * finishing_values("tail", keywords.tail, log)
            return log._with(reward=reward, truncated=np.zeros(len(log), bool))
        self._declared = log.time_limit
        self._longest = max(self._longest, int(log.lengths.max()))
        if log.truncated.any():
            self._cut_at = min(int(log.lengths[log.truncated].min()), self._cut_at or self._longest)
        if self._cut_at is not None and (keywords.time_limit is None or self._cut_at < (self._chosen or self._longest)):
            first = int(np.argmax(log.truncated & (log.lengths == self._cut_at)))
            which = f"episode {log[first].id!r}" if log.truncated[first] else "an episode"
            raise ValueError(
                f"{which} was cut short after {self._cut_at:,} steps (it is flagged truncated, or not terminated), but "
                + (
                    "time_limit asks for more"
                    if keywords.time_limit is not DEFAULT
                    else f"others have up to {self._longest:,}"
                )
                + f". Pass time_limit={self._cut_at} or less, for the return within a length that all episodes "
                f"reach. {TAIL_ADVICE.replace('Pass', 'Or pass')}"
            )
        return log
