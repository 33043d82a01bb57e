"""mcrs against the yardstick on a log of 100,000 episodes of 20 steps."""

from functools import partial

import mcrs

from .timing import TWO_THREADS, duration, print_table, two_threads, typical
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
