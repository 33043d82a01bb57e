"""Small logs with weights, clusters and censoring, each in the package's form and the reference's."""

from typing import NamedTuple

import mcrs
import numpy as np
from reference import designs, evaluation
from support import as_reference, random_mdp, random_policy

ESTIMATORS = "is", "wis", "pdis", "dais", "wdais", "dr", "wpdis", "wdr", "mis", "model"
STAYING = np.array([0.95, 0.5, 0.85])


class Sample(NamedTuple):
    episodes: list
    target: list
    q: list
    counts: list
    clusters: list | None = None

    @property
    def units(self):
        return designs.numbered(self.clusters or range(len(self.episodes)))

    def log(self, without=(), chosen=None, **columns):
        """Of the `chosen` episodes. Each of the extra `columns` has a list for each episode."""
        rows = []
        for number in chosen or range(len(self.episodes)):
            steps, stopped_in = self.episodes[number]
            for t, step in enumerate(steps):
                is_last = t == len(steps) - 1
                row = {"episode": number, **step._asdict(), "terminated": is_last and stopped_in is None}
                row["next_state"] = stopped_in or 0 if is_last else steps[t + 1].state
                row |= {"count": self.counts[number], "unit": self.clusters[number] if self.clusters else number}
                rows.append(row | {name: column[number][t] for name, column in columns.items()})
        return mcrs.Episodes.from_frame(
            {name: np.array([row[name] for row in rows]) for name in rows[0] if name not in without},
            weight="count" if set(self.counts) != {1} else None,
            cluster="unit" if self.clusters else None,
            extra=list(columns),
        )

    def options(self, estimator):
        return {"estimator": estimator} | ({"q": self.q} if estimator in ("dr", "wdr") else {})

    def estimate(self, estimator, gamma, horizon=40, staying=None):
        """The reference's, as a function of the sampling weights."""
        episodes, target, q = self.episodes, self.target, self.options(estimator).get("q")
        if estimator in ("wpdis", "wdr"):
            return lambda counts: evaluation.per_step_weighted(episodes, counts, target, gamma, q)
        if estimator == "mis":
            return lambda counts: evaluation.marginalised(episodes, counts, target, gamma)
        if estimator == "model":
            return lambda counts: evaluation.model(episodes, counts, target, gamma, horizon, staying)
        return lambda counts: evaluation.first_step(estimator, episodes, counts, target, gamma, q)


def sample(seed, size, design="", *, states=3, time_limit=None):
    """`design` may have the words "weights" and "clusters". The clusters are of unequal size, and interleaved."""
    env, rng = random_mdp(seed, states, 2, stop=0.35, time_limit=time_limit), np.random.default_rng(seed)
    episodes = as_reference(mcrs.rollout(env, random_policy(env, seed), episodes=size, rng=seed))
    target, q = random_policy(env, seed + 1)[:states].tolist(), rng.normal(size=(states, 2)).tolist()
    counts = rng.integers(1, 5, size).tolist() if "weights" in design else [1] * size
    clusters = rng.integers(size // 3, size=size).tolist() if "clusters" in design else None
    return Sample(episodes, target, q, counts, clusters)


def censored(drawn, by_next_state=False):
    """Each step that leads on to another is followed by a cut, with a chance that depends on the state."""
    rng, episodes = np.random.default_rng(0), []
    for episode in drawn.episodes:
        steps = episode.steps
        cuts = [t for t in range(1, len(steps)) if rng.random() > STAYING[steps[t - 1 + by_next_state].state]]
        episodes.append(episode._replace(steps=steps[: cuts[0]], stopped_in=steps[cuts[0]].state) if cuts else episode)
    return drawn._replace(episodes=episodes)


def assert_table_matches(values, expected):
    assert np.count_nonzero(values.count) == len(expected)
    for cell, (value, error, count, size) in expected.items():
        found = values.value[cell], values.standard_error[cell], values.count[cell], values.effective_sample_size[cell]
        error = error if error > 1e-12 else np.nan  # episodes that show no spread give no standard error
        np.testing.assert_allclose(found, (value, error, count, size), rtol=1e-7, atol=1e-12)
