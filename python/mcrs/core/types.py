"""The types that signatures share."""

import enum
from collections.abc import Callable, Hashable, Iterable, Mapping
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from concurrent.futures import Executor as Executor

    from matplotlib.axes import Axes as Axes

    type Seed = ArrayLike | np.random.SeedSequence | np.random.BitGenerator | np.random.Generator | None
else:
    Axes = Executor = Seed = object  # their modules are slow to import

type Array = NDArray[Any]
type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Codes = NDArray[np.int32]
type Flags = NDArray[np.bool_]
type Hashes = NDArray[np.uint64]
type Index = Ints | slice | EllipsisType | tuple[Ints | int, ...]

type LabelsLike = Iterable[Hashable] | None
type TableLike = ArrayLike | Mapping[Any, float]
"""Numbers by state or by pair. `Values` and pandas tables are arrays too."""
type PolicyLike = ArrayLike | Mapping[Any, object] | Callable[[Any], object]
"""A `Policy`, which is both an array and a function, or any other of those, or a dict by state."""
type StartLike = Hashable | TableLike


class Learner(Protocol):
    """An unfitted scikit-learn estimator or pipeline."""

    def fit(self, *arguments: Any, **keywords: Any) -> object: ...


def is_learner(value: object) -> TypeGuard[Learner]:
    return hasattr(type(value), "fit") or (isinstance(value, type) and hasattr(value, "fit"))


class Default(enum.Enum):
    """Stands for an argument that was left out, where `None` has a meaning of its own."""

    DEFAULT = "default"

    def __repr__(self) -> str:
        return "<default>"


DEFAULT = Default.DEFAULT
type StepLimit = int | Default | None
