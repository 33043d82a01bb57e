"""Value tables from a simulator whose states are found as they come. The moments grow with them."""

from functools import partial

import numpy as np

from mcrs import _native
from mcrs.core.guides import guide_of
from mcrs.core.origin import GIVEN
from mcrs.core.policy_table import PolicyTable
from mcrs.core.reading import read_policy
from mcrs.core.space import Space
from mcrs.core.table import Table
from mcrs.core.types import Floats
from mcrs.engine.moments import Moments
from mcrs.engine.records import Cells, PredictionSpec, Ratios
from mcrs.engine.run import Run, draw_seed
from mcrs.environments import parameters
from mcrs.environments.discovery import Discovery, Found, reader, scouted
from mcrs.environments.rollout import record_open
from mcrs.environments.sampler import Sampler
from mcrs.evaluation.request import Request
from mcrs.evaluation.simulated import negligible_after
from mcrs.evaluation.simulated_tables import FITTING_EPISODES, FITTING_STEPS, filled, limit_remarks, simulate
from mcrs.evaluation.tables import empty_sums, prediction_spec
from mcrs.models.ratios import table_ratios
from mcrs.models.tabular import TabularModel
from mcrs.models.tallies import Tallies
from mcrs.models.value_models import from_table
from mcrs.results.sums import TableSums
from mcrs.results.values import Values


def simulate_open_table(sampler: Sampler, request: Request, cells: Cells, run: Run) -> Values:
    table = GrowingTable(sampler, request, cells, run)
    return simulate(request, run, table.add, table.sums, Values)


class GrowingTable:
    def __init__(self, sampler: Sampler, request: Request, cells: Cells, run: Run) -> None:
        query, estimand, simulation, actions = (
            request.query,
            request.estimand,
            request.simulation,
            sampler.space.actions,
        )
        self.request, self.cells, self.run, self.seed = request, cells, run, draw_seed(request.rng)
        self.target = guide_of(query.policy, actions)
        self.digest = parameters.digest(self.target.row)
        behavior = self.target if query.behavior is None else guide_of(query.behavior, actions, "behavior")
        explores = sampler.explores(simulation.start, simulation.first_action, simulation.exploring_starts)
        known, start = Found.at_start(sampler, simulation.start), None
        if explores:
            known = scouted(_learned_in(query.policy, known), simulation.episodes or 10**9, self.seed, run)
        else:
            start = known.start(simulation.start, simulation.first_action, by_pair=cells == "pairs")
        self.window = negligible_after(estimand.gamma) if estimand.gamma < 1 else None
        cut_at, has_tail = self.window and 2 * self.window, estimand.tail is not None
        self.discovery = Discovery(known, behavior, start, cut_at, simulation.max_steps, accepts_truncation=has_tail)
        self.discovery.explores = cells if explores else None
        self.fitted = self._fitted_q() if request.estimator.needs_value_model and query.q is None else None
        self.spec: PredictionSpec | None = None
        self.moments = np.empty(0)

    def add(self, episodes: int, counts: _native.Counts) -> None:
        for size in self.discovery.waves(episodes, counts):
            tape = self.discovery.play(size, self.seed, counts, self.run)
            if self.spec is None or self.spec.n_states < len(self.discovery):
                self._make_room()
            with self.discovery.labelling():
                reader(self.run).drive(partial(_native.predict, tape, self.spec), 0, counts, size, self.moments)

    def sums(self, counts: _native.Counts) -> TableSums:
        self._make_room()  # Ctrl-C may have come between a wave and its reading
        assert self.spec is not None
        order, found = self.discovery.sorted()
        totals = empty_sums(self.request, self.spec, found, None, (self.seed,))
        totals.question.update({"the policy": self.digest, "the environment": found.digest})
        moments = Moments(self.moments.reshape(totals.moments.sums.shape)[order], totals.moments.kind)
        return filled(totals, self.request, counts, None, moments=moments, remarks=limit_remarks(found))

    def _make_room(self) -> None:
        request, discovery, query = self.request, self.discovery, self.request.query
        needs_policies = query.behavior is not None or request.estimator.needs_value_model
        needs_labels = needs_policies or isinstance(request.estimand.tail, Table)
        space = discovery.space if needs_labels else Space(range(len(discovery)), discovery.actions)
        ratios: Ratios | None = None
        value_model = None
        if needs_policies:
            target, behavior = (discovery.table(it, space) for it in (self.target, discovery.guide))
            target.require_defined(np.flatnonzero(behavior.defined))
            target.require_support(behavior, np.flatnonzero(behavior.defined))
            ratios = None if query.behavior is None else table_ratios(target, behavior, query.clip)
            if isinstance(
                query.q, Table
            ):  # any q keeps the estimate unbiased, so 0 will do in the states that it lacks
                value_model = from_table(np.nan_to_num(query.q.under("q", space), posinf=0, neginf=0), target)
            elif self.fitted is not None:
                value_model = from_table(np.pad(self.fitted, [(0, len(discovery) - len(self.fitted)), (0, 0)]), target)
        spec = self.spec = prediction_spec(request, self.cells, space, ratios, value_model, self.window)
        width = _native.MOMENT_WIDTHS[_native.moments_kind(spec.recursion, spec.cells, spec.keeps_extremes)]
        size = width * spec.n_states * (spec.n_actions if self.cells == "pairs" else 1)
        self.moments = np.pad(self.moments, (0, size - len(self.moments)))

    def _fitted_q(self) -> Floats:
        """From episodes of its own, so that the estimate still streams."""
        discovery, counts, run = self.discovery, _native.Counts(), reader(self.run)
        wanted = min(self.request.simulation.episodes or FITTING_EPISODES, FITTING_EPISODES)
        record_open(discovery, min(wanted, 32), self.seed ^ 1, counts, run, is_sorted=False)
        wanted = min(wanted, 1 + int(FITTING_STEPS * counts.episodes / counts.steps))
        log = record_open(discovery, wanted, self.seed ^ 1, _native.Counts(), run, is_sorted=False)
        if run.is_interrupted:
            raise KeyboardInterrupt
        target = discovery.table(self.target, discovery.space)
        return TabularModel(Tallies.count(log).pooled(), target, self.request.estimand.gamma, None).q()


def _learned_in(policy: object, known: Found) -> Found:
    """With the states of a policy that was learned in such a simulator."""
    table = read_policy(policy)
    if not isinstance(table, PolicyTable) or table.fallback is None or table.origin != GIVEN:
        return known
    is_alike = table.space.actions == known.space.actions and table.space.allowed is not None
    return Found(known.source, table.space.states, np.asarray(table.space.allowed)) if is_alike else known
