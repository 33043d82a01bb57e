"""Merges the sums of runs, or of a log's parts, by label."""

from collections.abc import Sequence

import numpy as np

from mcrs.core.labels import SPARE_ACTIONS, SPARE_STATES, Labels, in_order, rearranged
from mcrs.core.origin import share_episodes
from mcrs.core.space import Space
from mcrs.core.table import Table, merge_tables
from mcrs.core.types import Flags, Floats
from mcrs.engine.moments import Moments
from mcrs.results.sums import LostWeight, TableSums, Units


def pool(first: TableSums, second: TableSums) -> TableSums:
    """Two runs, which must be independent and answer the same question."""
    if differing := [name for name in {**first.question, **second.question} if not _agree(first, second, name)]:
        raise ValueError(f"these runs answer different questions: they differ in {', '.join(differing)}")
    if set(first.seeds) & set(second.seeds):
        raise ValueError("these runs share a seed, so they hold the same episodes: give each an rng of its own")
    if share_episodes(first.logs, second.logs):
        raise ValueError("these runs share episodes of one log, which would count twice")
    return in_label_order(merge_sums([first, second]), first.space)


def _agree(first: TableSums, second: TableSums, name: str) -> bool:
    if name != "the policy" or first.target is None or second.target is None:
        return bool(first.question.get(name) == second.question.get(name))
    for own, theirs in ((first.target, second.target), (second.target, first.target)):
        by_state = rearranged(theirs.values, theirs.labels[:1], own.labels[:1], np.nan)
        is_known = np.isfinite(by_state).all(axis=1) & np.isfinite(own.values).all(axis=1)
        by_pair = rearranged(by_state, [own.labels[0], theirs.labels[1]], own.labels, 0.0)
        if not np.allclose(by_pair[is_known], own.values[is_known], rtol=0, atol=1e-12):
            return False
    return True


def merge_sums(runs: Sequence[TableSums]) -> TableSums:
    """With the labels in the order that they come."""
    if len(runs) == 1:
        return runs[0]
    first, masks = runs[0], (Table(_mask(it.space).astype(float), [it.space.states, it.space.actions]) for it in runs)
    allowed = merge_tables(masks, np.maximum)
    space = Space(allowed.labels[0], allowed.labels[1], allowed.values > 0, first.space.layout)
    moments = _moved(merge_tables((Table(it.moments.sums, it.labels) for it in runs), first.moments.added), space)
    lost = target = None
    if gaps := [(Table(it.lost.sums, it.labels), it.lost.example) for it in runs if it.lost]:
        lost = LostWeight(_moved(merge_tables((table for table, _ in gaps), np.add), space), gaps[0][1])
    # Raised by 1, so that 0 is "unknown".
    if targets := [Table(np.nan_to_num(it.target.values + 1), it.target.labels) for it in runs if it.target]:
        raised = _moved(merge_tables(targets, np.maximum), space)
        target = Table(np.where(raised.any(axis=1, keepdims=True), raised.clip(1) - 1, np.nan), allowed.labels)
    exact = [it.exact for it in runs if it.exact is not None]
    models = [it.model for it in runs if it.model is not None]
    return first._replace(
        space=space,
        moments=Moments(moments, first.moments.kind),
        episodes=sum(it.episodes for it in runs),
        steps=sum(it.steps for it in runs),
        bounds=tuple(bound for bound in first.bounds if all(bound in it.bounds for it in runs)),
        assumptions=tuple(dict.fromkeys(assumption for it in runs for assumption in it.assumptions)),
        converged=None,
        seeds=tuple(seed for it in runs for seed in it.seeds),
        exact=np.asarray(np.logical_or.reduce(exact)) if exact else None,
        model=min(models, key=lambda it: (it.variance is None, it.reward_span), default=None),
        logs=tuple(log for it in runs for log in it.logs),
        doubts=tuple(dict.fromkeys(doubt for it in runs for doubt in it.doubts)),
        lost=lost,
        target=target,
        inputs=first.inputs | runs[-1].inputs,
        units=_merged_units(runs, space),
    )


def _merged_units(runs: Sequence[TableSums], space: Space) -> Units:
    if len({tuple(it is None for it in run.units) for run in runs}) > 1:
        raise ValueError("only some of these have sampling weights or clusters: read all the logs alike")
    visits = clusters = None
    if runs[0].units.visits is not None:
        visits = _moved(merge_tables((Table(it.visits, it.labels) for it in runs), np.add), space)
    if hashes := [it.units.clusters for it in runs if it.units.clusters is not None]:
        clusters = np.unique(np.concatenate(hashes))
        if len(clusters) < sum(map(len, hashes)):
            raise ValueError(
                "a cluster lies in more than one part, and a table must have all its episodes at once. Pass a list "
                "of the parts as the source, or divide the log between clusters"
            )
    return Units(visits, clusters)


def in_label_order(total: TableSums, first: Space) -> TableSums:
    """Where later runs brought labels that the `first` lacked, they are all sorted as a log's are."""
    if total.space.shape == first.shape:
        return total
    wanted = in_order(total.space.states, SPARE_STATES), in_order(total.space.actions, SPARE_ACTIONS)
    offered = rearranged(np.any(_mask(total.space), axis=0), [total.space.actions], wanted[1:], False)
    total = _under(total, Space(*wanted, np.broadcast_to(offered, tuple(map(len, wanted)))))
    if (target := total.target) is not None:
        by_action = rearranged(target.values, [wanted[0], target.labels[1]], wanted, 0.0)
        by_action[np.isnan(target.values).all(axis=1)] = np.nan
        total = total._replace(target=Table(rearranged(by_action, target.labels[:1], wanted, np.nan), wanted))
    return total


def with_labels(sums: TableSums, states: Labels, actions: Labels) -> TableSums:
    """Labels that include the present ones."""
    if (states, actions) == (sums.space.states, sums.space.actions):
        return sums
    by_state = rearranged(_mask(sums.space), [sums.space.states], [states], _mask(sums.space).any(axis=0))
    allowed = rearranged(by_state, [states, sums.space.actions], [states, actions], False)
    return _under(sums, Space(states, actions, allowed))


def _under(sums: TableSums, space: Space) -> TableSums:
    moments = Moments(_moved(Table(sums.moments.sums, sums.labels), space), sums.moments.kind)
    lost = sums.lost and sums.lost._replace(sums=_moved(Table(sums.lost.sums, sums.labels), space))
    visits = None if sums.units.visits is None else _moved(Table(sums.units.visits, sums.labels), space)
    return sums._replace(space=space, moments=moments, lost=lost, units=sums.units._replace(visits=visits))


def _moved(table: Table, space: Space) -> Floats:
    return np.ascontiguousarray(rearranged(table.values, table.labels, [space.states, space.actions], 0.0))


def _mask(space: Space) -> Flags:
    return np.ones(space.shape, bool) if space.allowed is None else space.allowed
