//! Models, policies and start distributions as Python objects.

use std::sync::OnceLock;

use numpy::IntoPyArray;
use pyo3::prelude::*;

use super::arrays::{In, Out, columns};
use crate::memory;
use crate::model::{self, Outcome, OutcomeColumns};

#[pyclass(frozen, module = "mcrs._native")]
pub struct Model(pub model::Model);

/// Python's `Outcomes` as a dict, with arrays of the types that go in or those that come out.
#[derive(FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
struct Outcomes<Ints, Floats, Flags> {
    state: Ints,
    action: Ints,
    next_state: Ints,
    probability: Floats,
    reward: Floats,
    terminated: Flags,
}

type OutcomesIn<'py> = Outcomes<In<'py, i64>, In<'py, f64>, In<'py, bool>>;
type OutcomesOut<'py> = Outcomes<Out<'py, i64>, Out<'py, f64>, Out<'py, bool>>;

/// Each pair's expected reward, and the outcomes that go on as sparse rows.
#[derive(IntoPyObject)]
struct Dynamics<'py> {
    rewards: Out<'py, f64>,
    probabilities: Out<'py, f64>,
    next_states: Out<'py, i32>,
    offsets: Out<'py, i32>,
}

#[derive(IntoPyObject)]
struct MeanAndVariance<'py> {
    mean: Out<'py, f64>,
    variance: Out<'py, f64>,
}

#[derive(FromPyObject)]
struct ReturnsSpec {
    target: Py<Policy>,
    behavior: Py<Policy>,
    gamma: f64,
    limit: Option<u32>,
    by_pair: bool,
}

#[pymethods]
impl Model {
    #[new]
    fn new(
        py: Python,
        outcomes: OutcomesIn,
        n_states: usize,
        n_actions: usize,
        allowed: Option<In<bool>>,
    ) -> PyResult<Self> {
        let columns = OutcomeColumns {
            state: outcomes.state.as_slice()?,
            action: outcomes.action.as_slice()?,
            next_state: outcomes.next_state.as_slice()?,
            probability: outcomes.probability.as_slice()?,
            reward: outcomes.reward.as_slice()?,
            terminated: outcomes.terminated.as_slice()?,
        };
        let allowed = allowed.as_ref().map(|allowed| allowed.as_slice()).transpose()?;
        Ok(Self(py.detach(|| model::Model::new(&columns, n_states, n_actions, allowed))?))
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<(OutcomesOut<'py>, usize, usize, Out<'py, bool>)> {
        Ok((self.outcomes(py)?, self.0.n_states, self.0.n_actions, self.allowed(py)))
    }

    fn outcomes<'py>(&self, py: Python<'py>) -> PyResult<OutcomesOut<'py>> {
        fn column<'py, T: numpy::Element>(
            py: Python<'py>,
            model: &model::Model,
            field: impl Fn(usize, &Outcome) -> T,
        ) -> PyResult<Out<'py, T>> {
            let mut values = memory::room(model.n_outcomes)?;
            for pair in 0..model.n_states * model.n_actions {
                values.extend(model.outcomes(pair).iter().map(|outcome| field(pair, outcome)));
            }
            Ok(values.into_pyarray(py))
        }
        let model = &self.0;
        Ok(Outcomes {
            state: column(py, model, |pair, _| (pair / model.n_actions) as i64)?,
            action: column(py, model, |pair, _| (pair % model.n_actions) as i64)?,
            next_state: column(py, model, |_, outcome| outcome.next().state().into())?,
            probability: column(py, model, |_, outcome| outcome.probability)?,
            reward: column(py, model, |_, outcome| outcome.reward())?,
            terminated: column(py, model, |_, outcome| outcome.next().ends())?,
        })
    }

    fn dynamics<'py>(&self, py: Python<'py>) -> PyResult<Dynamics<'py>> {
        let (model, pairs) = (&self.0, self.0.n_states * self.0.n_actions);
        let (mut rewards, mut offsets) = (memory::room(pairs)?, memory::room(pairs + 1)?);
        let (mut probabilities, mut states) = (memory::room(model.n_outcomes)?, memory::room(model.n_outcomes)?);
        offsets.push(0);
        for outcomes in (0..pairs).map(|pair| model.outcomes(pair)) {
            rewards.push(outcomes.iter().fold(0.0, |sum, outcome| sum + outcome.probability * outcome.reward()));
            for outcome in outcomes.iter().filter(|outcome| !outcome.next().ends()) {
                probabilities.push(outcome.probability);
                states.push(outcome.next().state() as i32);
            }
            offsets.push(states.len() as i32);
        }
        Ok(Dynamics {
            rewards: rewards.into_pyarray(py),
            probabilities: probabilities.into_pyarray(py),
            next_states: states.into_pyarray(py),
            offsets: offsets.into_pyarray(py),
        })
    }

    fn allowed<'py>(&self, py: Python<'py>) -> Out<'py, bool> {
        let pairs = 0..self.0.n_states * self.0.n_actions;
        pairs.map(|pair| !self.0.outcomes(pair).is_empty()).collect::<Vec<_>>().into_pyarray(py)
    }

    fn digest(&self) -> u64 {
        self.0.digest
    }

    fn is_one_signed(&self) -> bool {
        self.0.one_signed
    }

    fn reachable<'py>(&self, py: Python<'py>, policy: Option<&Policy>, start: &Start) -> Out<'py, i64> {
        let states = py.detach(|| model::reachable(&self.0, policy.map(|policy| &policy.0), &start.0));
        states.into_iter().map(|state| state as i64).collect::<Vec<_>>().into_pyarray(py)
    }

    fn may_never_end(&self, py: Python, policy: &Policy, start: &Start) -> PyResult<Option<usize>> {
        Ok(py.detach(|| model::may_never_end(&self.0, &policy.0, &start.0))?)
    }

    fn ill_defined_states<'py>(&self, py: Python<'py>, policy: &Policy, must_end: bool) -> PyResult<Out<'py, bool>> {
        Ok(py.detach(|| model::ill_defined_states(&self.0, &policy.0, must_end))?.into_pyarray(py))
    }

    fn ending_actions<'py>(&self, py: Python<'py>, regret: In<f64>) -> PyResult<Out<'py, i64>> {
        let regret = regret.as_slice()?;
        let actions = py.detach(|| model::ending_actions(&self.0, regret))?;
        Ok(actions
            .into_iter()
            .map(|action| action.map_or(-1, |action| action as i64))
            .collect::<Vec<_>>()
            .into_pyarray(py))
    }

    fn exact_entries<'py>(
        &self,
        py: Python<'py>,
        policy: &Policy,
        gamma: f64,
        value: In<f64>,
        error: In<f64>,
        by_pair: bool,
    ) -> PyResult<Out<'py, bool>> {
        let (value, error) = (value.as_slice()?, error.as_slice()?);
        Ok(py.detach(|| model::exact_entries(&self.0, &policy.0, gamma, value, error, by_pair))?.into_pyarray(py))
    }

    /// Of the return from each state or pair.
    fn return_moments<'py>(
        &self,
        py: Python<'py>,
        of: ReturnsSpec,
        budget: usize,
    ) -> PyResult<Option<MeanAndVariance<'py>>> {
        let ReturnsSpec { ref target, ref behavior, gamma, limit, by_pair } = of;
        let returns =
            model::Returns { model: &self.0, target: &target.get().0, behavior: &behavior.get().0, gamma, limit };
        let Some(moments) = py.detach(|| returns.moments(by_pair, budget))? else { return Ok(None) };
        let [mean, variance] = columns(py, &moments, |&moments| moments)?;
        Ok(Some(MeanAndVariance { mean, variance }))
    }

    fn reward_span(&self, py: Python, policy: &Policy) -> f64 {
        py.detach(|| model::reward_span(&self.0, &policy.0))
    }

    fn always_returns(
        &self,
        py: Python,
        policy: &Policy,
        gamma: f64,
        start: &Start,
        limit: Option<u32>,
        value: f64,
    ) -> PyResult<bool> {
        Ok(py.detach(|| model::always_returns(&self.0, &policy.0, gamma, &start.0, limit, value))?)
    }
}

#[pyclass(frozen, module = "mcrs._native")]
pub struct Policy(pub model::Policy, OnceLock<u64>);

#[pymethods]
impl Policy {
    #[new]
    fn new(py: Python, probabilities: In<f64>, n_actions: usize) -> PyResult<Self> {
        let probabilities = probabilities.as_slice()?;
        Ok(Self(py.detach(|| model::Policy::new(probabilities, n_actions))?, OnceLock::new()))
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<(Out<'py, f64>, usize)> {
        Ok((self.probabilities(py)?, self.0.n_actions))
    }

    fn probabilities<'py>(&self, py: Python<'py>) -> PyResult<Out<'py, f64>> {
        let mut copy = Vec::new();
        memory::append(&mut copy, &self.0.probabilities)?;
        Ok(copy.into_pyarray(py))
    }

    fn digest(&self) -> u64 {
        *self.1.get_or_init(|| self.0.digest())
    }

    fn defined<'py>(&self, py: Python<'py>) -> Out<'py, bool> {
        self.0.defined.clone().into_pyarray(py)
    }

    #[staticmethod]
    fn refuse(state: usize, row: Option<In<f64>>) -> PyResult<()> {
        if let Some(row) = row {
            model::Policy::check_row(state, row.as_slice()?)?;
        }
        Err(model::Policy::undefined_in(state).into())
    }
}

#[pyclass(frozen, module = "mcrs._native")]
pub struct Start(pub model::Start);

#[pymethods]
impl Start {
    #[new]
    fn new(cells: In<u32>, probabilities: In<f64>, by_pair: bool) -> PyResult<Self> {
        Ok(Self(model::Start::new(cells.as_slice()?, probabilities.as_slice()?, by_pair)?))
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> (Out<'py, u32>, Out<'py, f64>, bool) {
        (self.cells(py), self.probabilities(py), self.0.by_pair)
    }

    #[getter]
    fn cells<'py>(&self, py: Python<'py>) -> Out<'py, u32> {
        self.0.cells.clone().into_pyarray(py)
    }

    #[getter]
    fn probabilities<'py>(&self, py: Python<'py>) -> Out<'py, f64> {
        self.0.probabilities.clone().into_pyarray(py)
    }

    #[getter]
    fn by_pair(&self) -> bool {
        self.0.by_pair
    }
}
