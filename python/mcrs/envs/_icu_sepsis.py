"""ICU-Sepsis (Choudhary, Gupta and Thomas, 2024): a model of sepsis care, fitted to MIMIC-III."""

import os
from importlib.util import find_spec

import numpy as np

from mcrs.core.errors import missing
from mcrs.core.types import Floats
from mcrs.environments.mdp import MDP
from mcrs.policy import Policy

TERMINAL = 713, 714, 715  # death, survival, and the absorbing state after them


def icu_sepsis() -> MDP:
    """ICU-Sepsis (Choudhary, Gupta and Thomas, 2024): a model of sepsis care, fitted to MIMIC-III.

    It has 716 states and 25 actions. The reward is 1 on survival. It needs the icu-sepsis package.

    Returns
    -------
    MDP
    """
    transitions, rewards, start = _arrays("tx_mat", "r_mat", "d_0")
    return MDP.from_arrays(transitions, rewards, start=start, terminal=TERMINAL)


def icu_sepsis_clinician() -> Policy:
    """The clinicians' policy in `icu_sepsis`, as estimated by the model's authors.

    It needs the icu-sepsis package.

    Returns
    -------
    Policy
    """
    (table,) = _arrays("expert_policy")
    table[list(TERMINAL)] = 1 / table.shape[1]
    return Policy(table, states=range(table.shape[0]), actions=range(table.shape[1]))


def _arrays(*names: str) -> list[Floats]:
    """Reads the package's data file, since importing the package would bring in the old `gym`."""
    package = find_spec("icu_sepsis")
    if package is None or package.origin is None:
        raise missing("icu-sepsis")
    with np.load(os.path.join(os.path.dirname(package.origin), "envs", "assets", "dynamics.npz")) as arrays:
        return [arrays[name] for name in names]
