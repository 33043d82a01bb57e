"""How often a log takes each action in each state."""

from collections.abc import Sequence

import numpy as np

from mcrs.core.labels import SPARE_ACTIONS, SPARE_STATES, in_order, rearranged
from mcrs.core.policy_table import ANY_STATE, PolicyTable
from mcrs.core.space import Space
from mcrs.core.table import Table, merge_tables
from mcrs.core.types import Array
from mcrs.engine.run import Resources, Run
from mcrs.logs.log import Log
from mcrs.logs.partitions import Partitions, Parts


def frequencies(source: Parts) -> PolicyTable:
    """By the sampling weights. Without states, all the steps count as one."""
    with Run(Resources()) as run:
        counts, has_states = (
            _counted(source) if isinstance(source, Log) else Partitions(source, run=run).total(_counted, _merged)
        )
    assert counts.space is not None
    if has_states:
        return PolicyTable.frequencies(counts.space, counts.values)
    policy = PolicyTable.frequencies(Space(ANY_STATE, counts.space.actions), counts.values)
    return policy._replace(fallback=None, is_stateless=True)


def _counted(log: Log) -> tuple[Table, bool]:
    own = log.in_one_state()
    counts: Array = own.pair_counts
    if own.weight is not None:
        counts = np.bincount(own.pairs, own.step_weights, counts.size).reshape(counts.shape)
    space = Space(own.states, own.actions, own.space.allowed, own.layout, None, own.is_ordered)
    return Table(counts.astype(float), [own.states, own.actions], space=space), log.state is not None


def _merged(parts: Sequence[tuple[Table, bool]]) -> tuple[Table, bool]:
    (first, has_states), total = parts[0], merge_tables((counts for counts, _ in parts), np.add)
    if first.space is not None and first.space.is_ordered and list(total.labels) == list(first.labels):
        return total._replace(space=first.space), has_states
    labels = [in_order(total.labels[0], SPARE_STATES), in_order(total.labels[1], SPARE_ACTIONS)]
    counts = rearranged(total.values, total.labels, labels, 0.0)
    allowed = None if counts.any(axis=0).all() else np.broadcast_to(counts.any(axis=0), counts.shape)
    return Table(counts, labels, space=Space(labels[0], labels[1], allowed, None, None, False)), has_states
