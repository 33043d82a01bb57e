"""mcrs against SCOPE-RL, which needs a virtual environment of its own: see `make bench-scope`."""

from collections.abc import Iterator
from functools import partial

import mcrs
import numpy as np
from scope_rl.ope import discrete

from .timing import against, duration, megabytes, peak_bytes, print_table, typical
from .yardstick import workloads

LENGTH, EPISODES = 20, (500, 50_000, 500_000)
ESTIMATORS = {
    "is": discrete.TrajectoryWiseImportanceSampling,
    "wis": discrete.SelfNormalizedTIS,
    "pdis": discrete.PerDecisionImportanceSampling,
    "wpdis": discrete.SelfNormalizedPDIS,
    "dr": discrete.DoublyRobust,
    "wdr": discrete.SelfNormalizedDR,
}


def both_forms(episodes: int) -> tuple[mcrs.Episodes, dict[str, object]]:
    """One log of two actions, the first of which was always taken."""
    columns = workloads.random_log(episodes, LENGTH, seed=48)
    target, q = columns["target_prob"], np.column_stack([columns["q"], columns["v"]])
    policy = np.column_stack([target, 1 - target])
    return mcrs.Episodes.from_frame(columns | {"v": (policy * q).sum(axis=1)}, extra=("target_prob", "q", "v")), {
        "step_per_trajectory": LENGTH,
        "action": np.zeros(len(target), int),
        "reward": columns["reward"],
        "pscore": columns["behavior_prob"],
        "evaluation_policy_action_dist": policy,
        "state_action_value_prediction": q,
        "gamma": 0.99,
    }


def rows() -> Iterator[list[str]]:
    logs = list(map(both_forms, EPISODES))
    for name, interval in [*((name, None) for name in ESTIMATORS), ("pdis", "t"), ("pdis", "bootstrap")]:
        options, rival, times = {"q": "q", "v": "v"} if name.endswith("dr") else {}, ESTIMATORS[name](), []
        for log, arrays in logs:
            ours = partial(mcrs.policy_value, log, "target_prob", estimator=name, interval=interval, **options)
            ours = partial(ours, gamma=0.99, threads=1, progress=False)
            theirs = partial(rival.estimate_policy_value, **arrays)
            np.testing.assert_allclose(ours().value, theirs(), rtol=1e-6)
            if interval:
                kind = "ttest" if interval == "t" else interval
                theirs = partial(rival.estimate_interval, **arrays, ci=kind, n_bootstrap_samples=1000, random_state=0)
            times.append(typical(ours, theirs))
        yield [
            f"{name}, {interval} interval" if interval else name,
            " / ".join(duration(own) for own, _ in times),
            against(other / own for own, other in times),
            megabytes(map(peak_bytes, (ours, theirs))),
        ]


def main() -> None:
    header = ["`policy_value`", "Time: small / usual / ten times", "Its time over ours", "Peak MB: ours / its"]
    print_table("SCOPE-RL", header, rows())
