"""The passes run on workers, and only summaries come back."""

import multiprocessing
import os
import pickle
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import dask.dataframe as dd
import mcrs
import numpy as np
import pandas as pd
import pytest
from distributed import Client, Future, LocalCluster
from mcrs import Episodes
from stored import assert_alike, opened, written
from support import assert_same_bits, random_mdp, random_policy

ENV = random_mdp(0, stop=0.3)
BEHAVIOR, TARGET = random_policy(ENV, 0, 20), random_policy(ENV, 1, 20)
LOG = mcrs.rollout(ENV, BEHAVIOR, episodes=6000, rng=0)


@pytest.fixture
def client():
    """A new one each time, since a LocalCluster may give up a worker that has been killed."""
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def clicks(number, size=500_000):
    assert multiprocessing.parent_process(), "rows were read outside the cluster"
    rng = np.random.default_rng(number)
    return pd.DataFrame({"reward": rng.normal(size=size), "behavior_prob": 0.5, "new": rng.random(size)})


def test_only_summaries_come_back(client, monkeypatch):
    sizes, result = [], Future.result

    def measured(future):
        sizes.append(len(pickle.dumps(found := result(future))))
        return found

    monkeypatch.setattr(Future, "result", measured)
    frame = dd.from_map(clicks, range(8), meta=dict.fromkeys(["reward", "behavior_prob", "new"], float))
    assert mcrs.policy_value(Episodes.scan(frame, episode=None, extra="new"), "new").episodes == 4_000_000
    assert 0 < sum(sizes) < 0.02 * 4_000_000 * 24


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_killing_a_worker_changes_nothing(is_shuffled, client, tmp_path):
    frame, marker = LOG.to_frame(), tmp_path / "kill one worker"
    frame = frame.sample(frac=1, random_state=0) if is_shuffled else frame
    table = TARGET.tolist()

    def deadly(state):
        try:
            if multiprocessing.parent_process():
                marker.unlink()
                os.kill(os.getpid(), signal.SIGKILL)
        except FileNotFoundError:
            pass
        return table[state]

    scan = Episodes.scan(opened("dask", written(frame, tmp_path / "log", 6)))
    expected = mcrs.policy_value(scan, deadly, estimator="wdr")
    assert_alike(expected, mcrs.policy_value(Episodes.from_frame(frame), TARGET, estimator="wdr"))
    marker.touch()
    assert_same_bits(mcrs.policy_value(scan, deadly, estimator="wdr"), expected)
    assert not marker.exists()


def test_a_list_of_parts_on_an_executor(client):
    parts = [LOG[first : first + 1000] for first in range(0, 6000, 1000)]
    expected = mcrs.compare(LOG, {"new": TARGET}, estimators=["wis", "wdr", "mis", "drl"])
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes, ThreadPoolExecutor(3) as threads:
        for executor in processes, threads, client.get_executor():
            found = mcrs.compare(parts, {"new": TARGET}, estimators=["wis", "wdr", "mis", "drl"], executor=executor)
            for key, estimate in expected.estimates.items():
                assert_alike(found[key], estimate)
            table = mcrs.state_values(parts, TARGET, executor=executor)
            assert table.value == pytest.approx(mcrs.state_values(LOG, TARGET).value, nan_ok=True)
        with pytest.raises(ValueError, match="more than one part"):
            mcrs.policy_value([*parts, parts[0]], TARGET, executor=threads)
