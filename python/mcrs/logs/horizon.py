"""Which return is meant. Episodes that were cut short are never taken for finished ones, and never dropped."""

import numbers
from typing import NamedTuple

import numpy as np

from mcrs.core.arguments import first_true, number
from mcrs.core.labels import plain
from mcrs.core.reading import read_table
from mcrs.core.table import Table
from mcrs.core.types import DEFAULT, Floats, StepLimit
from mcrs.logs.log import Log

TAIL_ADVICE = (
    "Pass tail= a table of state values to finish them with. tail=0 counts nothing after a cut, which changes the "
    "question"
)


class Estimand(NamedTuple):
    """Which return is meant, and what is known of it."""

    gamma: float = 1.0
    time_limit: StepLimit = DEFAULT
    reward: str | None = None
    lookahead: int | None = None
    tail: Table | float | None = None
    return_range: tuple[float, float] | None = None
    visits: str = "first"


class Horizon(NamedTuple):
    """How long the episodes of some parts are."""

    longest: int = 0
    declared: int | None = None
    cut_at: int | None = None
    cut_episode: object = None
    """The length and id of the shortest that was cut, and not finished by a tail."""
    is_finished_by_tail: bool = False

    def merge(self, other: "Horizon") -> "Horizon":
        cut = other if (other.cut_at or np.inf) <= (self.cut_at or np.inf) else self
        has_tail = self.is_finished_by_tail or other.is_finished_by_tail
        return Horizon(max(self.longest, other.longest), other.declared, cut.cut_at, cut.cut_episode, has_tail)

    def time_limit(self, estimand: Estimand) -> int | None:
        """The limit that is part of the question."""
        if estimand.tail is not None or estimand.time_limit is None:
            return None
        return (self.cut_at or self.declared) if estimand.time_limit is DEFAULT else estimand.time_limit

    def check(self, estimand: Estimand) -> None:
        """That no episode was cut before the question's end."""
        asked = self.longest if estimand.time_limit is DEFAULT else estimand.time_limit
        if self.cut_at is not None and (asked is None or self.cut_at < asked):
            conflict = f"others have up to {asked:,}" if estimand.time_limit is DEFAULT else "time_limit asks for more"
            raise ValueError(
                f"episode {self.cut_episode!r} was cut short after {self.cut_at:,} steps (it is flagged truncated, or "
                f"not terminated), but {conflict}. Pass time_limit={self.cut_at} or less, for the return within a "
                f"length that all episodes reach. {TAIL_ADVICE.replace('Pass', 'Or pass')}"
            )


def to_horizon(log: Log, estimand: Estimand) -> tuple[Log, Horizon]:
    """The log whose rewards add up to the estimand's return: within a time limit, or of the whole episode."""
    log = log.rewarded(estimand.reward)
    length = min((it for it in (estimand.time_limit, estimand.lookahead) if isinstance(it, int)), default=None)
    if length is not None and log.lengths.max() > length:
        log = log.selection(np.arange(len(log)), log.lengths.clip(max=length))
    if estimand.tail is not None:
        reward = log.reward.copy()
        reward[log.offsets[1:] - 1] += estimand.gamma * finishing_values("tail", estimand.tail, log)
        finished = log.changed(reward=reward, truncated=np.zeros(len(log), bool))
        return finished, Horizon(is_finished_by_tail=bool(log.truncated.any()))
    longest, cut = int(log.lengths.max()), log.truncated.nonzero()[0]
    if not len(cut):
        return log, Horizon(longest, log.time_limit)
    shortest = cut[log.lengths[cut].argmin()]
    return log, Horizon(longest, log.time_limit, int(log.lengths[shortest]), plain(log.ids[shortest]))


def finishing_values(name: str, table: object, log: Log) -> Floats:
    """For each episode, the value of the state that it was cut in, or 0 if it terminated."""
    if isinstance(table, numbers.Real):
        return np.where(log.truncated, number(name, table), 0.0)
    require_last_states(log)
    by_state = read_table(name, table, 1).under(name, log.tabular(actions=False).space)
    values = np.where(log.truncated, by_state[log.last_state], 0.0)
    if (episode := first_true(~np.isfinite(values))) is not None:
        place = log.space.place(log.last_state[episode])
        raise ValueError(f"{place}: an episode was cut here, but {name} has no finite value for it")
    return values


def require_last_states(log: Log) -> None:
    if (log.truncated & (log.last_state < 0)).any():
        raise ValueError(
            "finishing cut episodes needs the state that each stopped in: name its column with "
            "from_frame(next_state=...)"
        )
