"""Brings the columns by episode of some passes to a size that does not grow with the log.

An episode is kept if it could have a noticeable share of any estimate's variance, which its leverage bounds; if it is
among the heaviest, or has one of the extreme returns; or if it is in a small sample. The rest are the `bulk`. They
leave estimates and standard errors as they are. The likelihood loses their skewness, which can move an end of an
interval by at most z √leverage / 6 of its width: 0.26% at 95%.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mcrs import _native
from mcrs.core.types import Floats, Ints
from mcrs.engine.records import Divided, Division, Ranking, Term
from mcrs.estimators.bulk import Bulk
from mcrs.estimators.terms import ByEpisode

FEWEST = 1 << 17  # episodes that are worth a summary
LEVERAGE = 2.0**-14
SLACK = 2  # the factor by which a sample may overstate a variance
SAMPLED, LEADERS = 1 << 12, 1 << 8
RESOLUTION = 1e-9  # of a term's size: less spread than this counts as none


def summarised[Key](states: Mapping[Key, ByEpisode], threads: int) -> dict[Key, ByEpisode]:
    """The states must be of the same episodes. If those are few, or some state needs them all, nothing changes."""
    first = next(iter(states.values()))
    size, bulk = first.size - len(first.bulk.counts), first.bulk
    if (size < FEWEST and not bulk) or not all(it.can_be_summarised for it in states.values()):
        return dict(states)
    sample = _sample(size)
    columns = {key: it.columns(sample) for key, it in states.items()}
    terms, places = _distinct([term for own in columns.values() for term in own], sample)
    rankings = [ranking for it in states.values() for ranking in it.rankings()]
    with np.errstate(all="ignore"):
        found = _divided(terms, rankings, sample, bulk, threads)
    if found is None:
        return dict(states)
    kept, shares, count, stand_ins = found
    bulk, by_term = Bulk(np.full(stand_ins.shape[1], count / stand_ins.shape[1]), shares), iter(stand_ins[places])
    return {
        key: it.summary(kept, bulk, [Term(next(by_term), None, term.shift) for term in columns[key]])
        for key, it in states.items()
    }


def _sample(size: int, shares: Floats | None = None) -> Ints:
    """Each draw is from its own stretch of the log. An episode with a large share may come several times."""
    draws = (np.arange(SAMPLED) + _jitter()) * ((size if shares is None else shares.sum()) / SAMPLED)
    return (draws.astype(np.int64) if shares is None else np.searchsorted(shares.cumsum(), draws)).clip(max=size - 1)


@functools.cache
def _jitter() -> Floats:
    return np.random.default_rng(0).random(SAMPLED)


def _at(terms: Sequence[Term], rows: Ints) -> Floats:
    """A row for each term."""
    shifted = (it.values[rows] - it.shift for it in terms)
    return np.array([x if it.weights is None else it.weights[rows] * x for it, x in zip(terms, shifted, strict=True)])


def _distinct(terms: Sequence[Term], sample: Ints) -> tuple[list[Term], list[int]]:
    """And the place of each among those. Equal terms then get equal stand-ins, so their difference is still 0."""
    distinct, places = list[Term](), []
    for term in terms:
        known = (place for place, it in enumerate(distinct) if _are_equal(it, term, sample[:: SAMPLED // 64]))
        places.append(next(known, len(distinct)))
        if places[-1] == len(distinct):
            distinct.append(term)
    return distinct, places


def _are_equal(first: Term, second: Term, probe: Ints) -> bool:
    if first.shift != second.shift or (first.weights is None) != (second.weights is None):
        return False
    pairs = [(a, b) for a, b in zip(first[:2], second[:2], strict=True) if a is not b]
    return all(np.array_equal(a[rows], b[rows]) for rows in (probe, slice(None)) for a, b in pairs)  # type: ignore[index]


class _Frame(NamedTuple):
    """Coordinates in which the terms of all the episodes have a sum of products near the identity."""

    centre: Floats
    root: Floats
    """Lower triangular. Times its transpose, it is about the sum of products of the centred terms."""
    floor: Floats
    """What was added to each term's spread, so that `root` has an inverse."""

    @staticmethod
    def of(rows: Floats, counts: Floats) -> _Frame:
        """From some episodes that each stand for `counts`."""
        centre = rows[:, 0] + (rows - rows[:, :1]) @ counts / counts.sum()
        floor = (RESOLUTION * np.abs(rows).max(axis=1)).clip(1e-150) * np.sqrt(counts.sum())
        scaled = (rows - centre[:, None]) * np.sqrt(counts)
        return _Frame(centre, np.asarray(np.linalg.qr(np.hstack([np.diag(floor), scaled]).T, "r")).T, floor)

    @property
    def whitening(self) -> Floats:
        from scipy.linalg import lapack

        return np.asarray(lapack.dtrtri(self.root, lower=1)[0])

    def unwhitened(self, z: Floats) -> Floats:
        """Not by `root`, which undoes the rounded `whitening` to fewer digits."""
        from scipy.linalg import solve_triangular

        return np.asarray(solve_triangular(self.whitening, z, lower=True, check_finite=False))


def _divided(
    terms: list[Term], rankings: list[Ranking], sample: Ints, bulk: Bulk, threads: int
) -> tuple[Ints, Floats, float, Floats] | None:
    """The episodes to keep and their shares; the size of the bulk; and its stand-ins, with a row for each term."""
    length, size, episodes = len(terms[0].values), len(bulk.real(terms[0].values)), bulk.episodes(terms[0].values)
    old = np.arange(size, length)
    if not np.abs(sampled := _at(terms, np.append(sample, old))).max() < 1e140:
        return None
    frame = _Frame.of(sampled, np.append(np.full(SAMPLED, size / SAMPLED), bulk.counts))
    sample = _sample(size, bulk.shares) if bulk else sample
    for is_guess in True, False:
        whitening, leverage = frame.whitening, LEVERAGE / SLACK
        division = Division(size, terms, frame.centre, whitening.ravel(), leverage, rankings, LEADERS, sample)
        found = Divided(**_native.divide(division, threads))
        kept, centred = found.kept, _at(terms, np.append(found.kept, old)) - frame.centre[:, None]
        z = whitening @ centred

        # The engine has summed over all the real episodes but the outliers. The other kept ones leave the bulk, and the
        # old stand-ins join it.
        moved = np.append(np.flatnonzero(~found.is_outlier), len(kept) + np.arange(len(old)))
        counts, others = np.append(np.full(len(moved) - len(old), -1.0), bulk.counts), z[:, moved]
        products = found.products.reshape(len(terms), -1)
        sums = found.sums + others @ counts
        products = products + np.tril(products, -1).T + (others * counts) @ others.T
        if not is_guess:
            break
        # The sample may have overstated some variance. This understates them all, so a second try is sure to do.
        z = z[:, : len(kept)].clip(-1e100, 1e100)
        z /= np.sqrt(np.einsum("ij,ij->j", z, z).clip(1))
        floor, total = whitening * frame.floor, sums + z.sum(axis=1)
        whole = products + z @ z.T - np.outer(total, total) / episodes + floor @ floor.T
        if not np.isfinite(whole).all():
            return None
        if np.linalg.eigvalsh(whole)[0] >= 1 / SLACK:
            break
        centre = frame.centre + frame.root @ total / episodes
        frame = frame._replace(centre=centre, root=frame.root @ np.linalg.cholesky(whole + 1e-14 * np.eye(len(terms))))

    if (count := episodes - len(kept)) < SAMPLED:
        return None
    variances, axes = np.linalg.eigh(products / count - np.outer(sums, sums) / count**2)
    steps = frame.root @ (axes * np.sqrt(len(terms) * variances.clip(0)))
    # Whitening loses digits where terms are nearly collinear, so the mean takes as little through it as it can.
    mean = frame.centre + (frame.unwhitened(found.sums) + centred[:, moved] @ counts) / count
    stand_ins = mean[:, None] + np.hstack([steps, -steps])
    return kept, _shares(found, episodes), count, stand_ins


def _shares(found: Divided, episodes: int) -> Floats:
    """Those that were kept for what they are count once, and the draws of the sample stand for all the others."""
    is_chosen = found.is_outlier | found.is_leader
    draws = found.draws * (~is_chosen | (found.draws > 1))
    return np.asarray(is_chosen + draws * ((episodes - np.count_nonzero(is_chosen)) / max(draws.sum(), 1)))
