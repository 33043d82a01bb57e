"""What users see of models and simulators alike."""

import copy

from mcrs.core.arguments import step_limit
from mcrs.core.layout import Layout
from mcrs.core.record import SetOnce
from mcrs.core.space import HasSpace, not_an_environment
from mcrs.environments.sampler import Sampler


class Environment(HasSpace, SetOnce):
    """An `MDP` or a `Simulator`."""

    def __init__(self, sampler: Sampler) -> None:
        for name in self._shown:  # a subclass may have used them, or this may be a copy
            vars(self).pop(name, None)
        self.sampler, self.space = sampler, sampler.space
        self.states, self.actions, self.allowed = self.space.states, self.space.actions, sampler.allowed
        if self.space.is_open:
            vars(self).update(states=None, allowed=None)

    @property
    def time_limit(self) -> int | None:
        """The number of steps after which an episode is cut."""
        return self.sampler.time_limit

    @time_limit.setter
    def time_limit(self, steps: int | None) -> None:
        self.sampler = copy.copy(self.sampler)  # copies of this environment share it
        self.sampler.time_limit = step_limit("time_limit", steps)

    @property
    def n_states(self) -> int:
        """The number of states. A simulator that finds them as they come has none."""
        if self.space.is_open:
            raise AttributeError("this simulator's states are found as they come: see a result's states, or to_mdp()")
        return len(self.states)

    @property
    def n_actions(self) -> int:
        """The number of actions."""
        return len(self.actions)

    def __repr__(self) -> str:
        limit = "" if self.time_limit is None else f", time limit {self.time_limit:,}"
        states = "states found as they come" if self.space.is_open else f"{self.n_states:,} states"
        return f"<{type(self).__name__}: {states}, {self.n_actions:,} actions{limit}>"


def laid_out[SomeEnvironment: Environment](env: SomeEnvironment, layout: Layout | None) -> SomeEnvironment:
    """An environment that has just been made, with a layout for its pictures."""
    env.space = env.sampler.space = env.space._replace(layout=layout)
    return env


def as_environment(env: object) -> Environment:
    if not isinstance(env, Environment):
        raise not_an_environment(env)
    return env
