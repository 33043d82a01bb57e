"""What reading a log shows about a question put to it, whatever the result: its gaps, doubts and assumptions."""

from __future__ import annotations

from typing import Any

from mcrs import verdict
from mcrs.keywords import Keywords
from mcrs.origin import origin_of
from mcrs.sources.stream import Stream
from mcrs.support import BehaviorRecord, Gaps, WholeLog, find_gaps
from mcrs.weighting import Weighted


class Scrutiny:
    """For one policy. Episodes that mcrs has just `played` need none of the checks on how they were logged."""

    def __init__(self, policy: Any, keywords: Keywords, *, played: bool = False) -> None:
        self._policy, self._keywords, self._is_played = policy, keywords, played
        self.behavior, self._whole = BehaviorRecord(), WholeLog(keywords.source)
        self._episodes = self._steps = self._deferred_steps = 0
        self._unsupported = self._unseen = 0.0
        self._gap, self._is_gap_declared = "", False
        self._is_from_frame = self.has_cuts = False

    def read(self, found: Weighted) -> Gaps | None:
        log = found.log
        self._episodes, self._steps = self._episodes + len(log), self._steps + log.n_steps
        self._is_from_frame |= not log._ordered
        self.has_cuts |= self._keywords.tail is not None and bool(log.truncated.any())
        self.behavior.read(found)
        if found.deferred.any():
            self._deferred_steps += int(log._pair_counts[found.deferred].sum())
        gaps = None if self._is_played else find_gaps(found, self._whole)
        if gaps is not None:
            unsupported, unseen = (0.0 if it is None else float(it[log.offsets[:-1]].sum()) for it in gaps[:2])
            if not self._gap or unsupported > self._unsupported == 0:
                self._gap = gaps.example
            self._unsupported, self._unseen = self._unsupported + unsupported, self._unseen + unseen
            self._is_gap_declared = gaps.is_declared or bool(found.undefined.any())
        return gaps

    @property
    def has_gaps(self) -> bool:
        """Less than one episode's worth is no more than any sample leaves out."""
        return self._is_gap_declared or self._unsupported + self._unseen >= 1

    def gaps(self) -> dict[str, Any]:
        """The fields of a `Basis` for the value of whole episodes."""
        unsupported = self._unsupported if self._is_gap_declared or self._unsupported >= 1 else 0.0
        shares = min(unsupported / self._episodes, 1), min(self._unseen / self._episodes, 1)
        return {"unsupported": shares[0], "unseen": shares[1], "gap": self._gap}

    def doubts(self, stream: Stream, uses_tail: bool) -> list[str]:
        """Reasons that undermine the interval."""
        if self._deferred_steps == self._steps:
            raise ValueError("the policy was learned from a log that has none of this log's states")
        doubts = []
        if not self._is_played and (contradiction := self.behavior.contradiction()):
            doubts.append(contradiction)
        if uses_tail and stream.has_taught(origin_of(self._keywords.tail)):
            doubts.append("tail was fitted to these same episodes, and the error bars leave out its own error")
        return doubts

    def value_model_reasons(self, stream: Stream) -> list[str]:
        if stream.has_taught(origin_of(self._keywords.q)):
            return [
                "q was fitted to these same episodes, which hides part of the error: leave it out, to cross-fit one"
            ]
        return []

    def assumptions(self) -> tuple[str, ...]:
        keywords, assumptions = self._keywords, []
        if not self._is_played:
            assumptions.append(verdict.INDEPENDENT)
        if self._is_from_frame:
            assumptions.append(verdict.ENDED)
        if keywords.return_range is None:
            assumptions.append(verdict.IN_RANGE)
        if origin_of(keywords.behavior).is_estimated:
            assumptions.append(verdict.ESTIMATED_BEHAVIOR)
        elif self._policy is not None and (self._is_from_frame or keywords.behavior is not None):
            assumptions.append(verdict.TRUE_PROBABILITIES)
        if keywords.tail is not None:
            assumptions.append(verdict.TRUE_TAIL)
        if self._deferred_steps:
            assumptions.append(
                "that the policy acts like the log's own in the states that it never saw, which is "
                f"{100 * self._deferred_steps / self._steps:.2g}% of the steps"
            )
        return tuple(assumptions)
