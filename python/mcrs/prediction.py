"""Value tables: V and Q, on-policy and off-policy, from an environment or a log."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mcrs.arguments import DEFAULT, Default
from mcrs.keywords import TABLE_ESTIMATORS, Keywords
from mcrs.policy import PolicyLike
from mcrs.results.values import Values
from mcrs.sources.environment import Environment
from mcrs.tabulation import tabulate_simulation
from mcrs.tabulation_of_logs import tabulate_logs

if TYPE_CHECKING:
    from concurrent.futures import Executor


def state_values(
    source: Any,
    policy: PolicyLike | str | None = None,
    *,
    episodes: int | None = None,
    tolerance: float | None = None,
    gamma: float = 1.0,
    visits: str = "first",
    start: Any = None,
    first_action: Any = None,
    exploring_starts: bool = False,
    time_limit: Default | None = DEFAULT,
    max_steps: int | Default | None = DEFAULT,
    reward: str | None = None,
    behavior: PolicyLike | None = None,
    estimator: str = "wis",
    q: Any = None,
    v: str | None = None,
    clip: float | None = None,
    baseline: float | None = None,
    lookahead: int | None = None,
    tail: Any = None,
    confidence_level: float = 0.95,
    return_range: tuple[float, float] | None = None,
    rng: Any = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Values:
    """V(s): the mean of the returns G_t = R_{t+1} + γ G_{t+1} that follow visits to s.

    `source` is an `MDP`, a `Simulator`, `Episodes` or an iterable of them. A table has no clock, so on an
    environment it describes the problem without its time limit. docs/api.md explains every keyword.

    >>> from mcrs import Episodes
    >>> log = Episodes.from_frame({"episode": [0, 0, 0], "state": [0, 1, 0], "reward": [1, 2, 4]})
    >>> state_values(log).value, state_values(log, visits="every").value
    (array([7., 6.]), array([5.5, 6. ]))
    """
    return _table(Keywords(**locals()), "states")


def action_values(
    source: Any,
    policy: PolicyLike | str | None = None,
    *,
    episodes: int | None = None,
    tolerance: float | None = None,
    gamma: float = 1.0,
    visits: str = "first",
    start: Any = None,
    first_action: Any = None,
    exploring_starts: bool = False,
    time_limit: Default | None = DEFAULT,
    max_steps: int | Default | None = DEFAULT,
    reward: str | None = None,
    behavior: PolicyLike | None = None,
    estimator: str = "wis",
    q: Any = None,
    v: str | None = None,
    clip: float | None = None,
    baseline: float | None = None,
    lookahead: int | None = None,
    tail: Any = None,
    confidence_level: float = 0.95,
    return_range: tuple[float, float] | None = None,
    rng: Any = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Values:
    """Q(s, a): as `state_values`, for pairs. The first action is given, so its ratio is left out.

    >>> from mcrs import Episodes
    >>> log = Episodes.from_frame({"episode": [0], "state": [0], "action": [1], "reward": [3], "behavior_prob": [0.5]})
    >>> action_values(log, [[1.0, 0.0]], estimator="is").value
    array([[nan,  3.]])
    """
    return _table(Keywords(**locals()), "pairs")


def _table(keywords: Keywords, cells: str) -> Values:
    keywords.check_estimators([keywords.estimator], TABLE_ESTIMATORS)
    keywords.check_value_model()
    if keywords.time_limit is not None:
        keywords.refuse("for a table, which has no clock. policy_value gives the return within a limit", "time_limit")
    with keywords.run() as run:
        if isinstance(keywords.source, Environment):
            return tabulate_simulation(keywords, cells, run)
        return tabulate_logs(keywords, cells, run)
