"""The pass that fits the probability of staying under observation."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from mcrs.core.table import Table, merge_tables
from mcrs.estimators.sample import Part, Pass, Round, Sample
from mcrs.models.censoring import Censoring


class Cuts(Pass):
    round, is_shared = Round.CENSORING, True
    counts: Table

    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        assert sample.censoring is not None
        return cls(sample.censoring.count(part.log))

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        return cls(merge_tables((it.counts for it in states), np.add))


def fitted_censoring(sample: Sample) -> Censoring:
    assert sample.censoring is not None
    return sample.censoring.fitted(sample[Cuts].counts)
