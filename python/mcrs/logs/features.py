"""A log's features, as models take them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mcrs.core.errors import require
from mcrs.core.types import Array, Floats
from mcrs.logs.columns import distinct_labels
from mcrs.logs.log import Log

MOST_LEVELS = 20  # of a category, the commonest that `standardised` goes by


def frame_for(model: Any, log: Log, names: Sequence[str]) -> Any:
    """A pandas frame of these columns. Text becomes categories, which boosted trees need, unless the model has a
    `ColumnTransformer`: that may pick columns by their type, so it gets each as the user's frame had it."""
    pandas = require("pandas", "pandas")
    parameters = model.get_params() if hasattr(model, "get_params") else {}
    picks_columns = any(key.endswith("transformers") for key in parameters)

    def typed(name: str, column: Array) -> object:
        if column.dtype.kind != "O":
            return column
        places, labels = distinct_labels(column)
        are_flags = all(isinstance(it, bool | None) for it in labels)
        if (picks_columns or are_flags) and name not in log.categories:
            return np.array([np.nan if it is None else it for it in labels], object)[places]
        listed = dict.fromkeys((*log.categories.get(name, ()), *(it for it in labels if it is not None)))
        codes = {label: code for code, label in enumerate(listed)}
        return pandas.Categorical.from_codes(np.array([codes.get(it, -1) for it in labels])[places], list(listed))

    return pandas.DataFrame({name: typed(name, log.named("the model's feature", name)) for name in names})


def standardised(log: Log, weights: Floats) -> Iterator[tuple[str, str, Floats]]:
    """Numbers that stand for the features, each with mean 0 and variance 1: the feature, what about it, and the column.
    A category has one for each level, and a null counts as a level."""
    shares = weights / (weights.sum() or 1)
    for name, column in log.features.items():
        for aspect, numbers in _aspects(column):
            deviations = numbers - (mean := shares @ numbers)
            if (spread := math.sqrt(np.einsum("i,i,i", shares, deviations, deviations))) > 1e-9 * abs(mean):
                deviations *= 1 / spread
                yield name, aspect, deviations


def _aspects(column: Array) -> Iterator[tuple[str, Array]]:
    if column.dtype.kind == "O":
        places, labels = distinct_labels(column)
        for place in np.argsort(-np.bincount(places), kind="stable")[:MOST_LEVELS]:
            yield "being missing" if labels[place] is None else f"being {labels[place]!r}", places == place
        return
    numbers = column.astype(float, copy=False)
    if (is_missing := np.isnan(numbers)).any():
        yield "being missing", is_missing
        if is_missing.all():
            return
        numbers = np.where(is_missing, numbers[~is_missing].mean(), numbers)
    deviations = numbers - numbers.mean()
    deviations[is_missing] = 0
    yield "mean", deviations
    if len(set(deviations[:100].tolist())) > 3:
        yield "spread", np.abs(deviations)
