"""Every public operation at a small, a usual and a ten-times size, on one thread, beside the best alternative."""

import functools
import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import mcrs
import numpy as np
import pandas as pd
from mcrs import control

from .cases import Case, print_cases
from .simulation import as_mdp
from .yardstick import logged, loops, peers, workloads

ONE = {"threads": 1, "progress": False, "rng": 19}
SHAPES = {
    "400 states": {"n_states": 400},
    "10 states, 2 actions": {"n_states": 10, "n_actions": 2},
    "300 actions": {"n_states": 100, "n_actions": 300},
    "3,000 states": {"n_states": 3000},
    "1,000,000 states": {"n_states": 1_000_000, "n_actions": 2, "branches": 3},
    "1-step episodes": {"n_states": 400, "stop": 1 - 1e-9},
    "10,000-step episodes": {"n_states": 400, "stop": 1e-4},
    "sparse rewards": {"n_states": 400},
    "deterministic policy": {"n_states": 400},
}
ODD_SHAPES = "1-step episodes", "10,000-step episodes", "300 actions", "3,000 states"
STEPS, LOG_STEPS, OUTCOMES = (
    (20_000, 4_000_000, 40_000_000),
    (10_000, 1_000_000, 10_000_000),
    (2000, 500_000, 5_000_000),
)


class Setting(NamedTuple):
    model: workloads.Model
    mdp: mcrs.MDP
    policy: mcrs.Policy
    target: mcrs.Policy
    length: float

    def episodes(self, steps: int) -> int:
        return max(1, round(steps / self.length))


@functools.lru_cache(1)
def setting(shape: str) -> Setting:
    model, rng = workloads.random_model(**SHAPES[shape], seed=71), np.random.default_rng(72)
    model = (
        model._replace(reward=model.reward * model.terminated * (model.reward > 2))
        if shape == "sparse rewards"
        else model
    )
    table = rng.dirichlet(np.full(model.shape[1], 3), model.shape[0])
    table = np.eye(model.shape[1])[table.argmax(axis=1)] if shape == "deterministic policy" else table
    policy = mcrs.Policy(table)
    return Setting(model, as_mdp(model), policy, policy.soften(0.05), 1 / SHAPES[shape].get("stop", 0.02))


def simulating(shape: str, kind: str, steps: int, **options: Any):
    it = setting(shape)
    episodes, table = it.episodes(steps), it.policy.probabilities
    if kind == "V":
        return partial(mcrs.state_values, it.mdp, it.policy, episodes=episodes, **ONE, **options), partial(
            loops.state_values(it.model, table, 1.0), episodes
        )
    if kind == "value":
        return partial(mcrs.policy_value, it.mdp, it.policy, episodes=episodes, **ONE), partial(
            loops.state_values(it.model, table, 1.0), episodes
        )
    if kind == "rollout":
        return partial(mcrs.rollout, it.mdp, it.policy, episodes=episodes, **ONE), partial(
            peers.rollout(it.model, table), episodes, 2 * steps + 10**6
        )
    theirs = partial(loops.action_values(it.model, it.target.probabilities, table, 0.99), episodes)
    return partial(
        mcrs.action_values, it.mdp, it.target, behavior=it.policy, episodes=episodes, gamma=0.99, **ONE, **options
    ), theirs


def learning(shape: str, method: str, steps: int, **options: Any):
    it = setting(shape)
    episodes = it.episodes(steps)
    amount = (
        {"episodes_per_iteration": max(1, episodes // 10), "iterations": 10}
        if method == "policy_iteration"
        else {"episodes": episodes}
    )
    ours = partial(getattr(control, method), it.mdp, gamma=0.99, max_steps=None, **amount, **ONE, **options)
    return ours, partial(loops.on_policy_control(it.model, 0.1, 0.99), episodes)


@functools.lru_cache(3)
def flat_log(steps: int, length: int) -> tuple[dict[str, np.ndarray], mcrs.Episodes]:
    columns = workloads.random_log(steps // length, length, seed=73)
    return columns, mcrs.Episodes.from_frame(columns, extra=("target_prob", "q", "v"))


def judging(length: int, estimator: str, steps: int, **options: Any):
    columns, log = flat_log(steps, length)
    options |= {"q": "q", "v": "v"} if estimator.endswith("dr") else {}
    ours = partial(mcrs.policy_value, log, "target_prob", estimator=estimator, gamma=0.99, **ONE, **options)
    if options.get("interval") == "bootstrap":
        return ours, partial(loops.pdis_bootstrap(columns, length, 0.99), 1000)
    return ours, partial(peers.padded_estimate, estimator, columns, length, 0.99)


@functools.lru_cache(3)
def played(steps: int) -> mcrs.Episodes:
    it = setting("400 states")
    return mcrs.rollout(it.mdp, it.policy, episodes=it.episodes(steps), rng=74)


def on_a_log(call: Callable[..., Any], rivals: list[Callable[..., Any]], steps: int):
    target = setting("400 states").target
    arguments = {mcrs.compare: [{"new": target}], control.off_policy: [], control.improve: []}.get(call, [target])
    log = logged.Log(*(getattr(played(steps), name) for name in logged.Log._fields))
    ours = partial(call, played(steps), *arguments, gamma=0.99, **({} if call is control.improve else ONE))
    return ours, lambda: [rival(log, target.probabilities, 0.99) for rival in rivals]


def comparing(length: int, steps: int):
    columns, log = flat_log(steps, length)
    options = {"estimators": ["is", "wis", "pdis", "wpdis", "dr"], "q": "q", "v": "v", "interval": None}
    ours = partial(mcrs.compare, log, {"new": "target_prob"}, gamma=0.99, **options, **ONE)
    return ours, loops.five_estimators(columns, length, 0.99)


def reading(form: str, steps: int):
    frame = pd.DataFrame(flat_log(steps, 40)[0]).assign(
        step=np.arange(steps) % 40, state=np.arange(steps) % 307, action=np.arange(steps) % 3
    )
    frame = frame.drop(columns=["target_prob", "q", "v"])
    if form == "sorted":
        return partial(mcrs.Episodes.from_frame, frame), frame.copy
    frame = frame.sample(frac=1, random_state=0)
    frame = frame.astype({"episode": str, "state": str}) if form == "text" else frame
    return partial(mcrs.Episodes.from_frame, frame), lambda: pd.factorize(frame.sort_values(["episode", "step"]).state)


def modelling(kind: str, outcomes: int):
    model = workloads.random_model(outcomes // 20, seed=75)
    mdp, table = as_mdp(model), np.random.default_rng(76).dirichlet(np.ones(4), outcomes // 20)
    return {
        "outcomes": (partial(as_mdp, model), partial(loops.outcome_table, model)),
        "policy": (partial(mcrs.Policy, table), partial(loops.choice_table, table)),
        "values": (
            partial(mcrs.exact.state_values, mdp, table, gamma=0.99),
            partial(peers.exact_values, model, table, 0.99),
        ),
        "solve": (partial(mcrs.exact.solve, mdp, gamma=0.9), partial(peers.value_iteration, model, 0.9)),
    }[kind]


def from_dense(cells: int):
    n_states, rng = round((cells / 4) ** 0.5), np.random.default_rng(77)
    transitions = rng.dirichlet(np.ones(n_states), (n_states, 4))
    rewards = rng.random((n_states, 4))

    def alias_table() -> object:
        cells = np.nonzero(transitions)
        columns = transitions[cells], rewards[cells[:2]], cells[2] == 1
        return loops.outcome_table(workloads.Model(*cells, *columns, start=np.zeros(n_states)))

    return partial(mcrs.MDP.from_arrays, transitions, rewards, start=0, terminal=[1]), alias_table


def studying(episodes: int):
    it = setting("10 states, 2 actions")
    sizes, rollout = [episodes // 100, episodes // 10], peers.rollout(it.model, it.policy.probabilities)

    def estimates() -> list[tuple[float, float]]:
        log = logged.Log(*rollout(sizes[-1], 100 * sizes[-1]))
        weights, returns = logged.weights_and_returns(log, it.target.probabilities, 1.0)
        return [(weights[:n] @ returns[:n] / n, np.average(returns[:n], weights=weights[:n])) for n in sizes]

    ours = partial(mcrs.study, it.mdp, it.target, behavior=it.policy, episodes=sizes, runs=10, **ONE)
    return ours, lambda: [estimates() for _ in range(10)]


def filing(folder: Path, loading: bool, steps: int):
    log = played(steps)
    arrays = {name: getattr(log, name) for name in logged.Log._fields}
    saving = partial(mcrs.save, folder / "log.mcrs", log), partial(np.savez, folder / "log.npz", **arrays)
    if not loading:
        return saving
    for save in saving:
        save()
    return partial(mcrs.load, folder / "log.mcrs"), lambda: dict(np.load(folder / "log.npz"))


def shaped(shape: str) -> Iterator[Case]:
    yield Case(f"`state_values`, {shape}", "steps", STEPS, "yardstick", partial(simulating, shape, "V"))
    if shape not in ("sparse rewards", "deterministic policy"):
        yield Case(f"`action_values`, wis, {shape}", "steps", STEPS, "yardstick", partial(simulating, shape, "Q"))
        yield Case(f"`rollout`, {shape}", "steps", LOG_STEPS, "Numba loop", partial(simulating, shape, "rollout"))
        yield Case(f"`control.on_policy`, {shape}", "steps", STEPS, "yardstick", partial(learning, shape, "on_policy"))


def cases(folder: Path) -> Iterator[Case]:
    for kind, name, rival in [
        ("outcomes", "`MDP.from_outcomes`", "Numba alias table"),
        ("policy", "`Policy`", "Numba alias table"),
        ("values", "`exact.state_values`", "SciPy BiCGSTAB"),
        ("solve", "`exact.solve`", "SciPy value iteration"),
    ]:
        yield Case(name, "outcomes", OUTCOMES, rival, partial(modelling, kind))
    yield Case("`MDP.from_arrays`, dense", "outcomes", OUTCOMES, "Numba alias table", from_dense)
    for shape in SHAPES:
        yield from shaped(shape)
    usual = "400 states"
    yield Case(
        "`state_values`, every visit",
        "steps",
        STEPS,
        "yardstick, first visit",
        partial(simulating, usual, "V", visits="every"),
    )
    yield Case("`policy_value`, simulated", "steps", STEPS, "yardstick's V", partial(simulating, usual, "value"))
    for estimator in ("is", "pdis", "dais", "wdais", "dr"):
        yield Case(
            f"`action_values`, {estimator}",
            "steps",
            STEPS,
            "yardstick's wis",
            partial(simulating, usual, "Q", estimator=estimator),
        )
    for method in ("exploring_starts", "off_policy", "policy_iteration"):
        yield Case(f"`control.{method}`", "steps", STEPS, "yardstick's ε-greedy", partial(learning, usual, method))
    yield Case(
        "`control.on_policy`, `batch=1`",
        "steps",
        LOG_STEPS,
        "yardstick",
        partial(learning, usual, "on_policy", batch=1),
    )
    for name, options in [
        ("`step_size=0.02`", {"step_size": 0.02}),
        ("ε by visits", {"epsilon": lambda n: 100 / (100 + n), "decay": "visits"}),
        ("every visit", {"visits": "every"}),
    ]:
        calls = partial(learning, usual, "on_policy", **options)
        yield Case(f"`control.on_policy`, {name}", "steps", STEPS, "yardstick's ε-greedy", calls)
    for form, name, rival in [
        ("sorted", "sorted", "pandas copy"),
        ("shuffled", "shuffled", "pandas sort"),
        ("text", "shuffled, text labels", "pandas sort"),
    ]:
        yield Case(f"`from_frame`, {name}", "rows", LOG_STEPS, rival, partial(reading, form))
    for estimator in ("is", "wis", "pdis", "dais", "wdais", "dr", "wpdis", "wdr"):
        yield Case(
            f"`policy_value`, {estimator}", "rows", LOG_STEPS, "NumPy, no interval", partial(judging, 40, estimator)
        )
    for interval, more in [("t", {}), ("bootstrap", {}), ("betting", {"return_range": (0, 40)})]:
        rival = "yardstick" if interval == "bootstrap" else "NumPy, no interval"
        yield Case(
            f"`policy_value`, {interval} interval",
            "rows",
            LOG_STEPS,
            rival,
            partial(judging, 40, "wis", interval=interval, **more),
        )
    for length in (1, 10_000):
        yield Case(
            f"`policy_value`, {length:,}-step episodes",
            "rows",
            LOG_STEPS,
            "NumPy, no interval",
            partial(judging, length, "wis"),
        )
    for name, call, rival, loops_used in [
        ("wdr, fitted", partial(mcrs.policy_value, estimator="wdr"), "Numba, no interval", [logged.wdr]),
        ("model", partial(mcrs.policy_value, estimator="model"), "Numba, no interval", [logged.model]),
        ("mis", partial(mcrs.policy_value, estimator="mis"), "Numba, no interval", [logged.mis]),
        ("magic", partial(mcrs.policy_value, estimator="magic"), "Numba's wdr and model", [logged.wdr, logged.model]),
    ]:
        yield Case(f"`policy_value`, {name}", "rows", LOG_STEPS, rival, partial(on_a_log, call, loops_used))
    for call, rival, loops_used in [
        (mcrs.action_values, "Numba, every visit", [logged.action_values]),
        (mcrs.compare, "Numba's wdr and model", [logged.wdr, logged.model]),
        (mcrs.return_distribution, "Numba, no band", [logged.distribution]),
        (control.off_policy, "Numba sweeps", [logged.control]),
    ]:
        yield Case(f"`{call.__name__}`, on a log", "rows", LOG_STEPS, rival, partial(on_a_log, call, loops_used))
    for length in (15, 250):
        name = f"`compare`, five estimators, {length}-step episodes"
        yield Case(name, "rows", LOG_STEPS, "Numba, no errors", partial(comparing, length))
    markov = partial(mcrs.policy_value, markov=True)
    yield Case(
        "`policy_value`, `markov=True`", "rows", LOG_STEPS, "`bincount`", partial(on_a_log, markov, [logged.counts])
    )
    yield Case("`improve`", "rows", LOG_STEPS, "`bincount`", partial(on_a_log, control.improve, [logged.counts]))
    yield Case("`study`", "episodes", (1000, 50_000, 500_000), "Numba, no interval", studying)
    yield Case("`save`", "rows", LOG_STEPS, "`numpy.savez`, no fsync", partial(filing, folder, False))
    yield Case("`load`", "rows", LOG_STEPS, "`numpy.load`", partial(filing, folder, True))


def main(only: str = "") -> None:
    with tempfile.TemporaryDirectory() as folder:
        ratios = print_cases("Every operation", (case for case in cases(Path(folder)) if only in case.name))
    if odd := [ratios[case.name] for shape in ODD_SHAPES for case in shaped(shape) if case.name in ratios]:
        print(f"\nGeometric mean over {', '.join(ODD_SHAPES)}: {statistics.geometric_mean(odd):.1f}x.")
