"""What users see of models and simulators alike."""

from typing import TypeVar

from mcrs.core.layout import Layout
from mcrs.core.space import HasSpace, not_an_environment
from mcrs.environments.sampler import Sampler


class Environment(HasSpace):
    """An `MDP` or a `Simulator`."""

    def __init__(self, sampler: Sampler) -> None:
        self.sampler, self.space, self.time_limit = sampler, sampler.space, sampler.time_limit
        self.states, self.actions, self.allowed = self.space.states, self.space.actions, sampler.allowed

    @property
    def n_states(self) -> int:
        """The number of states."""
        return len(self.states)

    @property
    def n_actions(self) -> int:
        """The number of actions."""
        return len(self.actions)

    def __repr__(self) -> str:
        limit = "" if self.time_limit is None else f", time limit {self.time_limit:,}"
        return f"<{type(self).__name__}: {self.n_states:,} states, {self.n_actions:,} actions{limit}>"


SomeEnvironment = TypeVar("SomeEnvironment", bound=Environment)


def laid_out(env: SomeEnvironment, layout: Layout | None) -> SomeEnvironment:
    """An environment that has just been made, with a layout for its pictures."""
    env.space = env.sampler.space = env.space._replace(layout=layout)
    return env


def as_environment(env: object) -> Environment:
    if not isinstance(env, Environment):
        raise not_an_environment(env)
    return env
