"""The random walk of example 6.2 of Sutton and Barto."""

import numpy as np

from mcrs.core.arguments import whole
from mcrs.core.layout import grid_layout
from mcrs.environments.environment import laid_out
from mcrs.environments.mdp import MDP


def random_walk(n_states: int = 5) -> MDP:
    """The random walk of example 6.2 of Sutton and Barto: a row of states, starting in the middle.

    The actions are "left" and "right". Stepping off the right end gives 1, and off the left 0. Under the uniform
    policy, state s is worth (s + 1) / (n_states + 1).

    Parameters
    ----------
    n_states : int
        The length of the row.

    Returns
    -------
    MDP
    """
    n_states = whole("n_states", n_states, high=10**7)
    state, action = np.divmod(np.arange(2 * n_states), 2)
    landing = state + 2 * action - 1
    inside = landing.clip(0, n_states - 1)
    columns = state, action, inside, np.ones(len(state)), landing == n_states, landing != inside
    mdp = MDP.from_outcomes(*columns, start=n_states // 2, actions=("left", "right"))
    return laid_out(mdp, grid_layout((1, n_states), "←→") if n_states <= 50 else None)
