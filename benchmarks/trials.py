"""Randomised trials: how the default interval compares with the t interval, and whether it holds with few patients,
clusters, sampling weights and censoring."""

import copy
from collections.abc import Iterator
from functools import partial
from itertools import product

import mcrs
import numpy as np

from .confidence import score
from .coverage import PROBLEMS, RUNS, columns_of, covered, repeated, widths
from .markov import censored, staying
from .timing import print_table

ROWS, STATES = 2000, 5
OUTCOMES = "binary", "normal", "predictable"


def draw(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (rng.random((len(probabilities), 1)) > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)


def one_step_design(actions: int, outcome: str) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """The mean outcomes, the behaviour policy and two targets. The state explains most of a predictable outcome."""
    rng = np.random.default_rng([actions, OUTCOMES.index(outcome)])
    means = rng.uniform(0.2, 0.6, (STATES, actions)) + (outcome == "predictable") * 5 * np.arange(STATES)[:, None]
    behavior = (
        0.5 / actions + 0.5 * rng.dirichlet(np.ones(actions), STATES)
        if actions % 2
        else np.full(means.shape, 1 / actions)
    )
    best = np.eye(actions)[means.argmax(axis=1)]
    return means, behavior, {"best": best, "nudge": 0.8 * behavior + 0.2 * np.eye(actions)[0]}


def one_step(actions: int, outcome: str, seed: int) -> list[list[float]]:
    """For each way to call it: the ends of the default and the t interval of two values, two improvements and a
    difference."""
    (means, behavior, targets), rng = one_step_design(actions, outcome), np.random.default_rng([actions, seed])
    state = rng.integers(STATES, size=ROWS)
    action = draw(behavior[state], rng)
    mean = means[state, action]
    rows = {"state": state, "action": action, "behavior_prob": behavior[state, action]}
    rows["reward"] = rng.random(ROWS) < mean if outcome == "binary" else rng.normal(mean)
    extra = {name: table[state, action] for name, table in targets.items()}
    extra |= {f"v {name}": (table * means).sum(axis=1)[state] for name, table in targets.items()} | {"q": mean}
    log, results = mcrs.Episodes.from_frame(rows | extra, episode=None, extra=extra), []
    for estimator, is_column, is_estimated in product(("wis", "dr"), (False, True), (False, True)):
        options = {"q": "q", "v": {name: f"v {name}" for name in targets}} if estimator == "dr" and is_column else {}
        options |= {
            "behavior": mcrs.Policy.estimate(log) if is_estimated else None,
            "estimators": estimator,
            "threads": 1,
        }
        policies = {name: name for name in targets} if is_column else targets
        results.append([])
        for found in (mcrs.compare(log, policies, interval=it, **options) for it in ("auto", "t")):
            estimates = *found.estimates.values(), *found.improvement.values(), found.difference["best", "nudge"]
            results[-1] += [end for it in estimates for end in it.confidence_interval]
    return results


def one_step_rows(runs: int) -> Iterator[list[str]]:
    for actions, outcome in product((2, 3, 5, 10), OUTCOMES):
        means, behavior, targets = one_step_design(actions, outcome)
        best, nudge, logged = ((it * means).sum(axis=1).mean() for it in (*targets.values(), behavior))
        truths = np.array([best, nudge, best - logged, nudge - logged, best - nudge])[:, None]
        found, cells = repeated(partial(one_step, actions, outcome), runs), []
        for calls in found[:4], found[4:]:
            ratios = np.array([widths(it[:10]) / widths(it[10:]) for it in calls])
            values = min(covered(it[:4], truths[:2]).min() for it in calls)
            together = min(((it[4:10:2] <= truths[2:]) & (truths[2:] <= it[5:10:2])).all(axis=0).mean() for it in calls)
            cells += [
                f"{100 * values:.1f} / {ratios[:, :2].max():.2f}",
                f"{100 * together:.1f} / {ratios[:, 2:].max():.2f}",
            ]
        yield [str(actions), outcome, *cells]


STAGE_OUTCOMES = {
    "binary, 50%": (lambda rng, size: rng.random(size) < 0.5, 0.5),
    "binary, 75%": (lambda rng, size: rng.random(size) < 0.75, 0.75),
    "normal": (lambda rng, size: rng.normal(size=size), 0),
    "exponential": (lambda rng, size: rng.exponential(size=size), 1),
}


def two_stages(outcome: str, seed: int, patients: int = 200) -> np.ndarray:
    """The regime is to treat, and then to treat again only those who did not respond. Any other costs 0.3."""
    rng = np.random.default_rng(seed)
    action = rng.integers(2, size=(patients, 2))
    responds = rng.random(patients) < 0.3 + 0.2 * action[:, 0]
    follows = (action[:, 0] == 1) & (action[:, 1] != responds)
    final = STAGE_OUTCOMES[outcome][0](rng, patients) - 0.3 * ~follows
    rows = {
        "episode": np.arange(patients).repeat(2),
        "action": action.ravel(),
        "behavior_prob": np.full(2 * patients, 0.5),
    }
    rows |= {
        "state": np.column_stack([0 * responds, 1 + responds]).ravel(),
        "reward": np.column_stack([0 * final, final]).ravel(),
    }
    return score(mcrs.policy_value(mcrs.Episodes.from_frame(rows), [1, 1, 0], threads=1), STAGE_OUTCOMES[outcome][1])[
        :3, 0
    ]


def two_stage_rows(runs: int) -> Iterator[list[str]]:
    for outcome in STAGE_OUTCOMES:
        reliable, covers, is_near = repeated(partial(two_stages, outcome), runs)
        yield [outcome, *(f"{it.mean():.1%}" for it in (reliable, covers, reliable * (1 - covers * is_near)))]


def of_all_kinds(log: mcrs.Episodes, target: object, state: int, **options: object) -> list[float]:
    """The ends of the intervals in `KINDS`."""
    value = partial(mcrs.policy_value, log, target, threads=1, **options)
    estimates = [value(), value(estimator="dr"), value(markov=True), value(interval="t")]
    estimates.append(mcrs.compare(log, {"new": target}, estimators="wis", threads=1, **options).improvement["new"])
    estimates.append(mcrs.state_values(log, target, threads=1, **options)[state])
    return [end for it in estimates for end in it.confidence_interval]


KINDS = ["`wis`", "`dr`", "`markov=True`", '`interval="t"`', "Improvement", "V"]
DESIGNS = {
    "100 clusters, 2 to 40 rows, strong effects": (lambda rng: rng.integers(2, 41, 100), 1.0, False),
    "100 clusters, lognormal sizes, strong effects": (lambda rng: np.ceil(rng.lognormal(2.5, 1, 100)), 1.0, False),
    "100 clusters, lognormal sizes, weak effects": (lambda rng: np.ceil(rng.lognormal(2.5, 1, 100)), 0.2, False),
    "The same, with sampling weights": (lambda rng: np.ceil(rng.lognormal(2.5, 1, 100)), 0.2, True),
    "Sampling weights alone": (lambda rng: np.ones(ROWS), 0.2, True),
}


def clustered(design: str, seed: int) -> list[float]:
    """Each cluster has a level and an effect of treatment of its own. The second state is sampled four times as often
    as it comes, if there are weights."""
    (sizes, effects, is_weighted), rng = DESIGNS[design], np.random.default_rng(seed)
    cluster = np.repeat(np.arange(len(counts := sizes(rng).astype(int))), counts)
    state = 1 * (rng.random(len(cluster)) < (0.8 if is_weighted else 0.5))
    action, (level, response) = (
        rng.integers(2, size=len(cluster)),
        effects * rng.normal(size=(2, len(counts)))[:, cluster],
    )
    rows = {"state": state, "action": action, "reward": rng.normal(state + level + action * (0.5 + response))}
    rows |= {"behavior_prob": np.full(len(cluster), 0.5), "cluster": cluster, "weight": np.where(state, 1, 4)}
    names = {"cluster": "cluster" if counts.max() > 1 else None, "weight": "weight" if is_weighted else None}
    return of_all_kinds(mcrs.Episodes.from_frame(rows, episode=None, **names), mcrs.Policy.always(1), 0)


def with_dropouts(name: str, target: str, seed: int) -> list[float]:
    problem, rng = PROBLEMS[name](), np.random.default_rng(seed)
    columns = columns_of(problem._replace(env=without_limit(name)), ROWS, seed)
    log = mcrs.Episodes.from_frame(censored(columns, staying(name)[columns["state"]], rng))
    return of_all_kinds(log, problem.targets[target], commonest_start(name), censoring="state")


def without_limit(name: str) -> mcrs.MDP:
    env = copy.copy(PROBLEMS[name]().env)
    env.time_limit = None
    return env


def commonest_start(name: str) -> int:
    return int(np.argmax(PROBLEMS[name]().env.start))


def design_rows(runs: int) -> Iterator[list[str]]:
    def cells(ends: np.ndarray, value: float, logged: float, v: float) -> list[str]:
        return [f"{it:.1%}" for it in covered(ends, np.array([value] * 4 + [value - logged, v])[:, None])]

    for design in DESIGNS:
        yield [design, *cells(repeated(partial(clustered, design), runs), 1, 0.75, 0.5)]
    for name, target in ("FrozenLake", "behaviour"), ("FrozenLake", "ε = 0.35"), ("ICU-Sepsis", "10% greedy"):
        env, policy, behavior = without_limit(name), PROBLEMS[name]().targets[target], PROBLEMS[name]().behavior
        values = (mcrs.exact.policy_value(env, it) for it in (policy, behavior))
        truths = *values, mcrs.exact.state_values(env, policy)[commonest_start(name)]
        yield [f"{name}, {target}, 40% censored", *cells(repeated(partial(with_dropouts, name, target), runs), *truths)]


def main(only: str = "", runs: int = RUNS) -> None:
    one_step_heading = [
        "Actions",
        "Outcome",
        *(f"`{it}`, {kind}" for it in ("wis", "dr") for kind in ("values", "paired")),
    ]
    for title, heading, rows in (
        ("One step: least percent covering / greatest width over the t interval's", one_step_heading, one_step_rows),
        ("Two stages, 200 patients", ["Outcome", "Reliable", "Covers", "Falsely confident"], two_stage_rows),
        ("Coverage with clusters, weights and censoring", ["Setting", *KINDS], design_rows),
    ):
        if only in title:
            print_table(f"{title}, {runs:,} runs each", heading, rows(runs))
