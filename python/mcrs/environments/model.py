"""The sampler of a known model, which can tell where a policy goes and how its returns spread."""

from functools import cached_property, partial

import numpy as np

from mcrs._native import Model, Start
from mcrs.core.errors import NonTerminatingError
from mcrs.core.policy_table import PolicyTable
from mcrs.core.space import Space
from mcrs.core.types import Flags, Ints, StartLike
from mcrs.engine.moments import ModelSpread
from mcrs.engine.records import Outcomes, ReturnsSpec
from mcrs.environments.sampler import Sampler, read_start

LEAST_BUDGET, STEPS_AN_OUTCOME = 1 << 21, 64  # for the variance of returns, in outcomes examined
SPREADS_KEPT = 8


class ModelSampler(Sampler):
    default_max_steps = 10_000_000
    own_start: Start

    def __init__(self, outcomes: Outcomes, start: StartLike, given: Space, time_limit: int | None) -> None:
        with given.labelling:
            mask = None if given.allowed is None else given.allowed.ravel()
            self.model = Model(outcomes._asdict(), *given.shape, mask)
        space = Space(given.states, given.actions, self.model.allowed().reshape(given.shape))
        self.own_start = read_start(start, space)
        self.is_one_signed = self.model.is_one_signed()
        if self.own_start.by_pair:
            raise ValueError(f"a model's start is a state, or a distribution of shape {given.shape[:1]}")
        find_live = partial(_reachable, self.model, self.own_start, len(given.states))
        super().__init__(space._replace(find_live=find_live, is_model=True), time_limit)
        self._spreads: dict[tuple[object, ...], ModelSpread] = {}

    def world(self, limit: int | None, is_paired: bool) -> Model:
        return self.model

    @property
    def digest(self) -> int:
        return self.model.digest()

    @cached_property
    def doomed(self) -> Flags:
        """The states from which no policy is sure to end."""
        return (self.model.ending_actions(np.where(self.allowed, 0.0, np.inf).ravel()) < 0) & self.space.acts

    def reached(self, policy: PolicyTable, start: Start | None) -> Ints:
        return self.model.reachable(policy.native, start or self.own_start)

    def may_never_end(self, policy: PolicyTable, start: Start | None, gamma: float, name: str = "the policy") -> bool:
        self.require_defined(policy, start)
        trap = self.model.may_never_end(policy.native, start or self.own_start)
        if trap is not None and gamma == 1:
            raise NonTerminatingError(
                f"{self.space.place(trap)}: {name} can reach this state and never end from it, so with gamma=1 its "
                "return has no value. Use gamma < 1, soften the policy, or ask policy_value with a time_limit. If "
                "episodes end in this state, mark it as terminal"
            )
        return trap is not None

    def spread(self, of: ReturnsSpec, steps: int) -> ModelSpread:
        """What the model knows of the returns from each state or pair, at a small share of the cost of `steps`."""
        budget = max(LEAST_BUDGET, 1 << (steps // STEPS_AN_OUTCOME).bit_length())
        key = of.target.digest(), of.behavior.digest(), of.gamma, of.limit, of.by_pair, budget
        if (known := self._spreads.get(key)) is None:
            moments, shape = self.model.return_moments(of, budget), self.space.shape[: 1 + of.by_pair]
            mean, variance = (moments[name].reshape(shape) if moments else None for name in ("mean", "variance"))
            if len(self._spreads) >= SPREADS_KEPT:
                self._spreads.clear()
            known = self._spreads[key] = ModelSpread(mean, variance, self.model.reward_span(of.target))
        return known

    def episode_spread(self, of: ReturnsSpec, start: Start, steps: int) -> ModelSpread:
        """The same, for the return of a whole episode."""
        known = self.spread(of, steps)
        if known.mean is None or known.variance is None:
            return known
        cells, chances = start.cells, start.probabilities
        means, variances = known.mean.ravel()[cells], known.variance.ravel()[cells]
        mean = chances @ means
        return ModelSpread(np.array(mean), np.array(chances @ (variances + (means - mean) ** 2)), known.reward_span)


def _reachable(model: Model, start: Start, n_states: int) -> Flags:
    live = np.zeros(n_states, bool)
    live[model.reachable(None, start)] = True
    return live
