"""A partitioned log and a slow simulator, on a Dask cluster. For more machines, give `Client` an address."""

import tempfile
import time

import dask.dataframe
import mcrs
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

CLICK_RATES = np.array([[0.02, 0.05, 0.03], [0.06, 0.02, 0.04]])  # by device and banner


def write_clicks(folder, days=8, visits=250_000):
    """A file a day, from a site that chose its banner at random."""
    for day in range(days):
        rng = np.random.default_rng(day)
        device, banner = rng.integers(2, size=visits), rng.integers(3, size=visits)
        clicked = rng.random(visits) < CLICK_RATES[device, banner]
        columns = {"device": device, "banner": banner, "clicked": clicked, "behavior_prob": 1 / 3}
        pd.DataFrame(columns).to_parquet(f"{folder}/day-{day}.parquet")


def judge_log(folder):
    """The workers read the files, and only summaries come back."""
    table = dask.dataframe.read_parquet(folder)
    log = mcrs.Episodes.scan(table, episode=None, state="device", action="banner", reward="clicked")
    print(mcrs.policy_value(log, {0: 1, 1: 0}))
    print("In truth:", CLICK_RATES.max(axis=1).mean())


def step(waiting, fast, rng):
    """A queue of up to five. Fast service costs more, and the shop shuts at random."""
    time.sleep(0.0005)  # stands for real work
    waiting = min(5, max(0, waiting + (rng.random() < 0.5) - (rng.random() < (0.8 if fast else 0.4))))
    return waiting, -waiting - 1.5 * fast, rng.random() < 0.1


def simulate(client):
    queue = mcrs.Simulator(lambda rng: 0, step, n_states=6, n_actions=2, actions=["slow", "fast"])
    policy = mcrs.Policy.from_function(queue, lambda waiting: "fast" if waiting >= 2 else "slow")
    spread = mcrs.policy_value(queue, policy, episodes=200, executor=client.get_executor(), rng=0)
    alone = mcrs.policy_value(queue, policy, episodes=200, rng=0)
    print(spread)
    print("The same bits as without the cluster:", spread.value == alone.value)


if __name__ == "__main__":
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster,
        Client(cluster) as client,
        tempfile.TemporaryDirectory() as folder,
    ):
        write_clicks(folder)
        judge_log(folder)
        simulate(client)
