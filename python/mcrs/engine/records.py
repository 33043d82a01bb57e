"""What goes to the engine and what comes back. rust/bindings reads and writes these fields by name."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcrs import _native
from mcrs.core.record import Record
from mcrs.core.types import Codes, Flags, Floats, Ints

# A `Record` is quicker to define. What every small call makes is a named tuple, which is quicker to make.

type Cells = Literal["states", "pairs", "episode"]
"""What a table has an entry for. "episode" is the one return of a whole episode."""
type Recursion = Literal["return", "every return", "is", "wis", "dais", "wdais", "per decision"]
type Signal = Literal["reward", "residual"]


class Outcomes(NamedTuple):
    """One row for each outcome of a model."""

    state: Ints
    action: Ints
    next_state: Ints
    probability: Floats
    reward: Floats
    terminated: Flags


class PlaySpec(NamedTuple):
    """A policy in a model, or in a simulator's functions."""

    world: object
    policy: _native.Policy | _native.Census
    start: _native.Start | None
    cut_at: int | None
    max_steps: int
    accepts_truncation: bool
    salt: int = 0
    """Gives a simulator other luck from the same seed."""
    is_paired: bool = False
    """Whether a model is stepped as a simulator is, so that each episode's luck is the same under any policy."""


class Meeting(NamedTuple):
    """What is done with a state that a simulator has not been in before."""

    policy: Callable[..., object] | None
    watch: Callable[[], object]
    max_states: int


class LogSpec(NamedTuple):
    offsets: Ints
    state: Codes
    action: Codes
    reward: Floats
    truncated: Flags
    last_state: Codes
    n_actions: int
    weights: Floats | None


class ClusteredSpec(Record):
    """A log whose clusters each lie together."""

    log: LogSpec
    clusters: Ints
    """The first episode of each, and then the number of episodes."""


class FoldedSpec(Record):
    log: LogSpec
    moves: NDArray[np.uint32]
    """Each row's move, among `n_moves`."""
    n_moves: int
    folds: NDArray[np.uint8]
    """Of each episode."""
    staying: Floats | None


class HistorySpec(Record):
    """What the Markov test needs of each move."""

    offsets: Floats
    """What turns its reward into a residual whose mean in the pair is 0."""
    groups: NDArray[np.uint32]
    values: NDArray[np.float32]
    """Of the state that it is from."""
    n_groups: int
    residual_unit: float
    weight_unit: float


class NodeSpec(Record):
    log: LogSpec
    nodes: NDArray[np.uint32]
    ratios: Floats
    """Both by row."""


class ChainSpec(Record):
    """A sparse matrix of probabilities, by rows."""

    offsets: Codes
    next_states: Codes
    probabilities: Floats
    gamma: float


class Lookup(NamedTuple):
    by: Literal["state", "pair", "row"]
    values: Floats
    folds: tuple[NDArray[np.uint8], int] | None = None
    """Each row's fold and their number, if a state or pair has a value for each, side by side."""


type StepColumn = float | Lookup
"""A number for each step."""


class Ratios(NamedTuple):
    target: StepColumn
    behavior: StepColumn | None = None
    """`None` where `target` is the finished ratio."""
    clip: float = np.inf
    staying: Floats | None = None
    """Under censoring, each row's ratio for staying under observation. It is never clipped."""


class ValueModel(Record):
    q: StepColumn
    v: StepColumn


class PassSpec(NamedTuple):
    log: LogSpec
    ratios: Ratios
    value_model: ValueModel | None
    gamma: float
    threads: int


class PredictionSpec(NamedTuple):
    cells: Cells
    n_states: int
    n_actions: int
    gamma: float
    every_visit: bool
    keeps_extremes: bool
    recursion: Recursion
    ratios: Ratios | None
    value_model: ValueModel | None
    baseline: float
    tail: StepColumn
    lookahead: int | None
    window: int | None
    sampling_weights: Floats | None = None
    """Of each row."""


class LearningSpec(Record):
    n_states: int
    n_actions: int
    gamma: float
    every_visit: bool
    batch: int | None
    behavior: StepColumn | None = None
    """`None` on-policy."""
    step_by_step: bool = False
    recency: float = 0.0
    ties: Literal["kept", "drawn", "drawn once tried"] = "kept"
    prefers_tried: bool = False
    step_size: float | None = None
    counts_visits: bool = False


class GreedySpec(Record):
    """An ε-greedy policy over the states that are known."""

    pairs: NDArray[np.uint32]
    epsilon: float
    epsilon_by_state: Floats = np.empty(0)
    """Unless it is empty, it takes the place of `epsilon` in those states."""


class LearnerArrays(Record):
    q: Floats
    weights: Floats
    greedy: NDArray[np.uint32]
    visits: NDArray[np.uint64]
    history: Floats
    moments: Floats
    moments_kind: str | None


class ReturnsSpec(NamedTuple):
    target: _native.Policy
    behavior: _native.Policy
    gamma: float
    limit: int | None
    by_pair: bool


class Records(Record):
    """Numbers for each episode, to be summed over resamples. Without `offsets`, all have equally many."""

    numbers: Floats
    offsets: Ints | None = None


class Host(NamedTuple):
    progress: Callable[[int], None] | None
    dispatch: Callable[[bytes, int], Iterator[bytes]] | None = None


class Driver(NamedTuple):
    seed: int
    threads: int
    counts: _native.Counts
    host: Host


class Worker(NamedTuple):
    order: bytes
    first: int
    last: int


class ResamplingSpec(Record):
    sizes: Ints
    seed: int
    threads: int
    host: Host


class Summary(NamedTuple):
    """Of each entry of a table."""

    visits: Floats
    value: Floats
    standard_error: Floats
    effective_sample_size: Floats
    degrees_of_freedom: Floats


class Extremes(Record):
    """What the verdict needs beside the `Summary`."""

    least: Floats
    most: Floats
    pull_down: Floats
    pull_up: Floats
    mean_of_returns: Floats
    error_of_returns: Floats
    mean_weight: Floats
    mean_weight_error: Floats


class StepMeans(Record):
    """Of each step of a log, under that step's normalised weights."""

    reward: Floats
    residual: Floats
    effective_sample_size: Floats


class Term(NamedTuple):
    """For each episode, `weights` × (`values` − `shift`)."""

    values: Floats
    weights: Floats | None = None
    shift: float = 0.0


class Ranking(Record):
    """Asks for the episodes with the `count` greatest of `sign` × `values`."""

    values: Floats
    sign: float
    count: int


class Division(Record):
    """Of the first `episodes`, into the bulk and those whose `terms` have more than this `leverage`."""

    episodes: int
    terms: list[Term]
    centre: Floats
    whitening: Floats
    leverage: float
    rankings: list[Ranking]
    leaders: int
    """How many of the bulk to rank by their leverage."""
    sample: Ints
    """More episodes to keep, in order."""


class Divided(Record):
    kept: Ints
    is_outlier: Flags
    is_leader: Flags
    draws: Floats
    """Why each is kept. All but the outliers count in the bulk."""
    sums: Floats
    products: Floats
    """Of the bulk's whitened terms. Only the lower triangle is filled."""


class Spread(Record):
    standard_error: float
    """NaN where there is no spread."""
    support: float
    """About how many episodes it rests on."""
    least: float
    most: float
    """The extremes of the influences."""
    influential: list[int]
