"""Policies by row, sampling designs, learned models, and the calls for decisions and teaching, on one thread.

The rivals give only an estimate, with none of its checks.
"""

import functools
import io
import itertools
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import mcrs
import numpy as np
from matplotlib.figure import Figure
from mcrs import Episodes, Policy, control
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import cross_val_predict

from .cases import Calls, Case, print_cases
from .operations import LOG_STEPS, ONE, played, setting
from .yardstick import logged, loops, peers

FEATURES = ["x0", "x1", "x2", "x3"]
FITTED_ROWS = 2000, 100_000, 1_000_000
STRENGTHS = 1, 1.5, 2

type Columns = dict[str, np.ndarray]


@functools.lru_cache(3)
def decisions(rows: int) -> Columns:
    """One-step episodes with two actions, whose choice went by the features."""
    rng = np.random.default_rng(81)
    x = rng.normal(size=(4, rows))
    treating, wanted = 1 / (1 + np.exp(-x[0] / 2)), 1 / (1 + np.exp(-x[1]))
    action = (rng.random(rows) < treating).astype(int)
    return dict(zip(FEATURES, x, strict=True)) | {
        "action": action,
        "reward": x[0] + action * x[1] + rng.normal(size=rows),
        "behavior_prob": np.where(action, treating, 1 - treating),
        "recommended": (x[1] > 0).astype(int),
        "p0": 1 - wanted,
        "p1": wanted,
        "site": rng.integers(rows // 20, size=rows),
        "survey": rng.uniform(0.5, 2, rows),
        "group": rng.integers(4, size=rows),
    }


def read(columns: Columns, **roles: object) -> Episodes:
    return Episodes.from_frame(columns, episode=None, extra=["recommended", "p0", "p1", "group"], **roles)


def weights_of(columns: Columns, treating: np.ndarray | float) -> np.ndarray:
    return np.where(columns["action"], treating, 1 - treating) / columns["behavior_prob"]


def by_row(kind: str, rows: int) -> Calls:
    columns = decisions(rows)
    x = np.column_stack([columns[name] for name in FEATURES])
    model = LogisticRegression().fit(x[:1000], columns["recommended"][:1000])
    policy, treating = {
        "always": (Policy.always(1), lambda: 1.0),
        "action": (Policy.from_columns(action="recommended"), lambda: columns["recommended"]),
        "probabilities": (Policy.from_columns(probabilities={0: "p0", 1: "p1"}), lambda: columns["p1"]),
        "model": (Policy.from_model(model, stochastic=True), lambda: model.predict_proba(x)[:, 1]),
    }[kind]
    log = read(columns, **({"features": FEATURES} if kind == "model" else {}))
    ours = partial(mcrs.policy_value, log, policy, **ONE)
    return ours, lambda: np.average(columns["reward"], weights=weights_of(columns, treating()))


def designed(role: str, rows: int) -> Calls:
    columns, policy = decisions(rows), Policy.from_columns(probabilities={0: "p0", 1: "p1"})

    def theirs() -> object:
        weights = weights_of(columns, columns["p1"]) * (columns["survey"] if role == "weight" else 1)
        if role == "by":
            return np.bincount(columns["group"], weights * columns["reward"]) / np.bincount(columns["group"], weights)
        influences = weights * (columns["reward"] - np.average(columns["reward"], weights=weights)) / weights.sum()
        return np.linalg.norm(np.bincount(columns["site"], influences) if role == "cluster" else influences)

    if role == "by":
        return partial(mcrs.compare, read(columns), {"new": policy}, by="group", estimators="wis", **ONE), theirs
    log = read(columns, **{role: "site" if role == "cluster" else "survey"})
    return partial(mcrs.policy_value, log, policy, **ONE), theirs


def cross_fitted(rows: int) -> Calls:
    columns = {name: it for name, it in decisions(rows).items() if name != "behavior_prob"}
    x, action, reward = np.column_stack([columns[name] for name in FEATURES]), columns["action"], columns["reward"]
    models = {"behavior": LogisticRegression(), "q": LinearRegression()}

    def theirs() -> float:
        treating = cross_val_predict(models["behavior"], x, action, method="predict_proba")[:, 1]
        q = np.empty(rows)
        for fold in range(5):
            is_held = np.arange(rows) % 5 == fold
            taught = ~is_held & (action == 1)
            q[is_held] = LinearRegression().fit(x[taught], reward[taught]).predict(x[is_held])
        return np.mean(q + action / treating * (reward - q))

    log = read(columns, features=FEATURES)
    return partial(mcrs.policy_value, log, Policy.always(1), estimator="dr", **models, **ONE), theirs


def confounded(rows: int) -> Calls:
    columns = decisions(rows)

    def theirs() -> list[float]:
        """The weighted mean with the odds of the rewards under each threshold raised, and the others' lowered."""
        treated = columns["action"] == 1
        order = columns["reward"][treated].argsort()
        reward, odds, bounds = columns["reward"][treated][order], 1 / columns["behavior_prob"][treated][order] - 1, []
        for strength in (*STRENGTHS, *(1 / it for it in STRENGTHS)):
            under, over = 1 + odds * strength, 1 + odds / strength
            change = under - over
            means = (over @ reward + (change * reward).cumsum()) / (over.sum() + change.cumsum())
            bounds.append(means.min() if strength >= 1 else means.max())
        return bounds

    return partial(mcrs.sensitivity, read(columns), Policy.always(1), strengths=STRENGTHS, **ONE), theirs


def censored(rows: int) -> Calls:
    """Some episodes are lost on the way, which the rival ignores."""
    whole, target, rng = played(rows), setting("400 states").target, np.random.default_rng(82)
    frame, kept = whole.to_frame(), np.minimum(whole.lengths, rng.geometric(0.005, len(whole))).repeat(whole.lengths)
    frame = frame.assign(truncated=(frame.step == kept - 1) & ~frame.terminated)[frame.step < kept]
    log = Episodes.from_frame(frame)
    columns = logged.Log(*(getattr(log, name) for name in logged.Log._fields))
    ours = partial(mcrs.policy_value, log, target, gamma=0.99, censoring="state", **ONE)
    return ours, partial(logged.weights_and_returns, columns, target.probabilities, 0.99)


def regrets(episodes: int) -> Calls:
    it, sizes = setting("10 states, 2 actions"), [episodes // 100, episodes // 10]
    theirs, choices = loops.on_policy_control(it.model, 0.1, 0.99), np.eye(it.model.shape[1])
    ours = partial(
        control.study, it.mdp, {"ε": partial(control.on_policy, threads=1)}, episodes=sizes, runs=10, gamma=0.99, rng=19
    )
    return ours, lambda: [peers.exact_values(it.model, choices[theirs(size)], 0.99) for size in sizes * 10]


def clocked(outcomes: int) -> Calls:
    it = setting("400 states")
    model, limit = it.model, max(1, outcomes // len(it.model.state))

    def theirs() -> object:
        steps = np.arange(limit).repeat(len(model.state))
        state, action, next_state, probability, reward, ends = (np.tile(column, limit) for column in model[:6])
        state, next_state = state + steps * len(model.start), next_state + (steps + 1) * len(model.start)
        rows = state, action, next_state, probability, reward, ends | (steps == limit - 1)
        return loops.outcome_table(type(model)(*rows, np.zeros(limit * len(model.start))))

    return partial(it.mdp.with_clock, limit), theirs


def explained(steps: int) -> Calls:
    it = setting("10,000-step episodes")
    log = mcrs.rollout(it.mdp, it.policy, episodes=100, time_limit=steps, rng=83)
    episode, table = log[int(log.lengths.argmax())], it.target.probabilities.tolist()
    columns = [column.tolist() for column in (episode.state, episode.action, episode.reward, episode.behavior_prob)]

    def theirs() -> list[tuple[float, float]]:
        found = [(0.0, 1.0)]
        for state, action, reward, probability in reversed(list(zip(*columns, strict=True))):
            found.append((reward + 0.99 * found[-1][0], found[-1][1] * table[state][action] / probability))
        return found

    return partial(mcrs.explain, episode, it.target, 0.99), theirs


def likeliest(count: int) -> Calls:
    """The rival plays a hundred episodes for each one wanted, and counts them."""
    it = setting("10 states, 2 actions")
    rollout = peers.rollout(it.model, it.policy.probabilities, time_limit=3)

    def theirs() -> object:
        log = logged.Log(*rollout(100 * count, 300 * count))
        pairs = (log.state * it.model.shape[1] + log.action).tolist()
        episodes = (tuple(pairs[first:end]) for first, end in itertools.pairwise(log.offsets.tolist()))
        return Counter(episodes).most_common(count)

    return partial(mcrs.trajectories, it.mdp, it.target, behavior=it.policy, count=count, time_limit=3), theirs


def reporting(folder: Path, policies: int) -> Calls:
    softened = {
        f"ε = {0.01 * number:.2f}": setting("400 states").policy.soften(0.01 * number) for number in range(policies)
    }
    comparison = mcrs.compare(played(LOG_STEPS[0]), softened, **ONE)

    def theirs() -> None:
        frame, figure, picture = comparison.to_frame(), Figure(), io.StringIO()
        figure.subplots().errorbar(frame.value, range(len(frame)), xerr=frame.standard_error.fillna(0), fmt="o")
        figure.savefig(picture, format="svg")
        (folder / "bare.html").write_text(frame.to_html() + picture.getvalue(), encoding="utf-8")

    return partial(comparison.report, folder / "report.html"), theirs


def cases(folder: Path) -> Iterator[Case]:
    for kind, name in [
        ("always", "`Policy.always`"),
        ("action", "`Policy.from_columns`, an action"),
        ("probabilities", "`Policy.from_columns`, probabilities"),
        ("model", "`Policy.from_model`"),
    ]:
        yield Case(name, "rows", LOG_STEPS, "NumPy, no interval", partial(by_row, kind))
    for role in ("cluster", "weight"):
        yield Case(f"`{role}=`", "rows", LOG_STEPS, "NumPy, a standard error", partial(designed, role))
    yield Case("`compare`, `by=`", "rows", LOG_STEPS, "NumPy, no interval", partial(designed, "by"))
    yield Case("`dr`, with two learners", "rows", FITTED_ROWS, "scikit-learn, no interval", cross_fitted)
    yield Case("`sensitivity`", "rows", FITTED_ROWS, "NumPy, no interval", confounded)
    yield Case('`censoring="state"`', "rows", LOG_STEPS, "Numba's wis, uncorrected", censored)
    yield Case("`control.study`", "episodes", (1000, 50_000, 500_000), "yardstick and SciPy", regrets)
    yield Case("`with_clock`", "outcomes", (8000, 500_000, 5_000_000), "NumPy, Numba alias table", clocked)
    yield Case("`explain`", "steps", (10, 1000, 10_000), "a Python loop", explained)
    yield Case("`trajectories`", "episodes", (2, 12, 120), "Numba and `Counter`", likeliest)
    yield Case("`report`", "policies", (1, 3, 30), "a table and one plot", partial(reporting, folder))


def main(only: str = "") -> None:
    with tempfile.TemporaryDirectory() as folder:
        print_cases("Features", (case for case in cases(Path(folder)) if only in case.name))
