"""Example 5.5 of Sutton and Barto, in which ordinary importance sampling has infinite variance."""

from mcrs.environments.mdp import MDP
from mcrs.envs._rules import Outcome, from_rules


def one_state_loop() -> MDP:
    """Example 5.5 of Sutton and Barto, in which ordinary importance sampling has infinite variance.

    In the one state, 0, "back" returns with probability 0.9 and otherwise ends with reward 1. "end" ends with 0.

    Returns
    -------
    MDP
    """
    outcomes: dict[str, list[Outcome[int]]] = {"back": [(0.9, 0, 0), (0.1, None, 1)], "end": [(1, None, 0)]}
    return from_rules([0], list(outcomes), {0: 1}, lambda _, action: outcomes[action])
