"""mcrs against the yardstick on a log of 100,000 episodes of 20 steps; and `markov=True`."""

import statistics
from collections.abc import Iterator
from functools import partial

import mcrs
import numpy as np

from .timing import TWO_THREADS, duration, print_table, seconds, two_threads, typical
from .yardstick import floors, loops, workloads

EXTRA = "target_prob", "q", "v"
FIVE = "is", "wis", "pdis", "wpdis", "dr"


def repeated(call: partial, times: int, **keywords: int) -> None:
    for _ in range(times):
        call(**keywords)


def main() -> None:
    columns = workloads.random_log(100_000, 20)
    log = mcrs.Episodes.from_frame(columns, extra=EXTRA)
    bootstrap = partial(loops.pdis_bootstrap(columns, 20, 0.99), 1000)

    def calls(log: mcrs.Episodes) -> list[partial]:
        value = partial(mcrs.policy_value, log, "target_prob", gamma=0.99, threads=1, progress=False)
        five = partial(
            mcrs.compare,
            log,
            {"new": "target_prob"},
            estimators=FIVE,
            q="q",
            v="v",
            gamma=0.99,
            interval=None,
            threads=1,
        )
        return [five, partial(value, estimator="pdis", interval="bootstrap", rng=0), value]

    five, resampled, default = calls(log)
    read = floors.reading(*(columns[name] for name in ("reward", "behavior_prob", *EXTRA)))
    rows = []
    for name, ours, rival, theirs in [
        (
            "`compare`, five estimators with errors and diagnostics",
            five,
            "the unchecked loop",
            loops.five_estimators(columns, 20, 0.99),
        ),
        ("The same", five, "reading its five columns once", read),
        ("`policy_value`, 1,000 bootstrap resamples", resampled, "the yardstick's bootstrap", bootstrap),
        ("`policy_value`, default interval", default, "the yardstick's bootstrap", bootstrap),
        (
            "`from_frame`",
            partial(mcrs.Episodes.from_frame, columns, extra=EXTRA),
            "copying the columns",
            lambda: [it.copy() for it in columns.values()],
        ),
    ]:
        own, other = typical(ours, theirs, budget=1)
        rows.append([name, duration(own), rival, duration(other), f"{other / own:.2f}x", "", "", ""])

    # Scaling is measured on longer runs. They come last, so that their gigabytes cannot disturb the times above.
    long_log = mcrs.Episodes.from_frame(workloads.random_log(500_000, 200), extra=EXTRA)
    longer = [partial(repeated, call, 4) for call in calls(long_log)]
    longer[1] = partial(resampled, n_resamples=30_000)
    for row, call in zip((rows[0], rows[2], rows[3]), longer, strict=True):
        row[-3:] = two_threads(call)
    print_table("Logs", ["Call", "mcrs", "Against", "Its time", "Ratio", *TWO_THREADS], rows)
    heading = [
        "Problem",
        "Steps",
        "First call",
        "Later calls",
        "`wis`, first call",
        "Counting the pairs with `bincount`",
    ]
    print_table("`markov=True`, on one thread", heading, markov_rows())


def markov_rows() -> Iterator[list[str]]:
    """A log keeps what it has worked out of its own columns, so each first call gets a fresh copy."""
    for name, model, all_steps in [
        ("1,000 states, 4 actions, 5 outcomes", workloads.random_model(1000), (200_000, 2_000_000, 20_000_000)),
        ("The same, with episodes of 2 steps", workloads.random_model(1000, stop=0.5), (2_000_000,)),
        ("1,000 states, 10 actions, 20 outcomes", workloads.random_model(1000, 10, 20), (2_000_000,)),
        ("1,000,000 states, 2 actions, 3 outcomes", workloads.random_model(1_000_000, 2, 3), (2_000_000,)),
    ]:
        env = mcrs.MDP.from_outcomes(*model[:6], start=model.start)
        behavior = mcrs.Policy.uniform(env)
        target = mcrs.Policy(np.random.default_rng(0).dirichlet(np.ones(env.n_actions), env.n_states))
        value, stop = partial(mcrs.policy_value, policy=target, threads=1), model.probability[-1]
        for steps in all_steps:
            log, rounds = (
                mcrs.rollout(env, behavior, episodes=int(steps * stop), rng=0),
                range(1 if env.n_states > 1000 else 7),
            )
            first, plain = (
                statistics.median(seconds(partial(value, log[:], markov=it)) for _ in rounds) for it in (True, False)
            )
            later = min(seconds(partial(value, log, markov=True)) for _ in (*rounds, 0))
            counting = seconds(partial(np.bincount, log.state * env.n_actions + log.action))
            yield [name, f"{steps:,}", *map(duration, (first, later, plain, counting))]
