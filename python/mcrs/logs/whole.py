"""What the work on one part of a log may know of all of it."""

import numpy as np

from mcrs.core.labels import rearranged
from mcrs.core.record import Record
from mcrs.core.table import Table
from mcrs.core.types import Floats, Ints
from mcrs.logs.log import Log
from mcrs.logs.propensities import Propensities

AMPLE_VISITS = 24  # of a state, beyond which no verdict on its actions depends on their number


class LacksPairs(ValueError):
    """A part lacks a pair that others may have. The reading starts again, once those have been counted."""


class Whole(Record):
    is_one_log: bool = True
    can_read_ahead: bool = True
    first_episode: int = 0
    """The episodes in the parts before this one."""
    cluster_numbers: Ints | None = None
    """Of this part's clusters, in the order that they first come in any part. A first reading does not know them."""
    by_pair: Table | None = None
    """Along a last axis, the `Propensities`; or only the first of them, for a log with no probabilities."""

    def units(self, part: Log) -> Ints:
        """For each episode, the number in the whole log of its cluster, or else of itself."""
        if part.clusters is None:
            return self.first_episode + np.arange(len(part))
        return part.clusters.places if self.cluster_numbers is None else self.cluster_numbers[part.clusters.places]

    # What all the parts show of each pair, under one part's labels: an action that one lacks, another may have.

    def pair_counts(self, part: Log) -> Floats | Ints:
        return part.pair_counts if (cells := self._cells(part)) is None else cells[0]

    def propensities(self, part: Log) -> Propensities:
        return part.propensities if (cells := self._cells(part)) is None else Propensities(*cells)

    def _cells(self, part: Log) -> Floats | None:
        """`None` where the part's own must do, or will."""
        if self.by_pair is not None:
            cells = rearranged(self.by_pair.values, self.by_pair.labels, [part.states, part.actions], 0.0)
            return cells.transpose(2, 0, 1)
        if self.can_read_ahead and not self.is_one_log:
            counts = (part.pair_counts if part.behavior_prob is None else part.propensities.rows)[part.live]
            if not counts.all() or counts.sum(axis=1).min() < AMPLE_VISITS:
                raise LacksPairs
        return None


ONE_LOG = Whole()


def pairs_of(part: Log) -> Table:
    """Its share of `Whole.by_pair`."""
    part = part.in_one_state().tabular()
    cells = [part.pair_counts.astype(float)] if part.behavior_prob is None else part.propensities
    return Table(np.stack(cells, axis=-1), [part.states, part.actions])
