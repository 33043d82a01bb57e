//! Models, policies and start distributions as Python objects.

use numpy::IntoPyArray;
use pyo3::prelude::*;

use super::arrays::{In, Out};
use crate::memory;
use crate::model::{self, OutcomeColumns};

#[pyclass(frozen, module = "mcrs._native")]
pub struct Model(pub model::Model);

type Dynamics<'py> = (Out<'py, f64>, (Out<'py, f64>, Out<'py, i32>, Out<'py, i32>));
type Outcomes<'py> = (Out<'py, i64>, Out<'py, i64>, Out<'py, i64>, Out<'py, f64>, Out<'py, f64>, Out<'py, bool>);
type OutcomesIn<'py> = (In<'py, i64>, In<'py, i64>, In<'py, i64>, In<'py, f64>, In<'py, f64>, In<'py, bool>);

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
            state: outcomes.0.as_slice()?,
            action: outcomes.1.as_slice()?,
            next_state: outcomes.2.as_slice()?,
            probability: outcomes.3.as_slice()?,
            reward: outcomes.4.as_slice()?,
            terminated: outcomes.5.as_slice()?,
        };
        let allowed = allowed.as_ref().map(|allowed| allowed.as_slice()).transpose()?;
        Ok(Self(py.detach(|| model::Model::new(&columns, n_states, n_actions, allowed))?))
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<(Outcomes<'py>, usize, usize, Out<'py, bool>)> {
        Ok((self.outcomes(py)?, self.0.n_states, self.0.n_actions, self.allowed(py)))
    }

    fn outcomes<'py>(&self, py: Python<'py>) -> PyResult<Outcomes<'py>> {
        fn column<'py, T: numpy::Element>(
            py: Python<'py>,
            model: &model::Model,
            field: impl Fn(usize, &model::Outcome) -> T,
        ) -> PyResult<Out<'py, T>> {
            let mut values = memory::room(model.n_outcomes)?;
            for pair in 0..model.n_states * model.n_actions {
                values.extend(model.outcomes(pair).iter().map(|outcome| field(pair, outcome)));
            }
            Ok(values.into_pyarray(py))
        }
        let model = &self.0;
        Ok((
            column(py, model, |pair, _| (pair / model.n_actions) as i64)?,
            column(py, model, |pair, _| (pair % model.n_actions) as i64)?,
            column(py, model, |_, outcome| outcome.next().state().into())?,
            column(py, model, |_, outcome| outcome.probability)?,
            column(py, model, |_, outcome| outcome.reward())?,
            column(py, model, |_, outcome| outcome.next().ends())?,
        ))
    }

    /// Each pair's expected reward, then the outcomes that go on as sparse rows: probabilities, states and offsets.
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
        let rows = (probabilities.into_pyarray(py), states.into_pyarray(py), offsets.into_pyarray(py));
        Ok((rewards.into_pyarray(py), rows))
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
        standard_error: In<f64>,
        by_pair: bool,
    ) -> PyResult<Out<'py, bool>> {
        let (value, standard_error) = (value.as_slice()?, standard_error.as_slice()?);
        Ok(py
            .detach(|| model::exact_entries(&self.0, &policy.0, gamma, value, standard_error, by_pair))?
            .into_pyarray(py))
    }

    /// The mean and the variance of each state or pair in turn.
    fn return_moments<'py>(&self, py: Python<'py>, of: ReturnsSpec, budget: usize) -> PyResult<Option<Out<'py, f64>>> {
        let ReturnsSpec { ref target, ref behavior, gamma, limit, by_pair } = of;
        let returns =
            model::Returns { model: &self.0, target: &target.get().0, behavior: &behavior.get().0, gamma, limit };
        Ok(py.detach(|| returns.moments(by_pair, budget))?.map(|moments| moments.into_flattened().into_pyarray(py)))
    }

    fn reward_range(&self, py: Python, policy: &Policy) -> (f64, f64) {
        py.detach(|| model::reward_range(&self.0, &policy.0))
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
pub struct Policy(pub model::Policy);

#[pymethods]
impl Policy {
    #[new]
    fn new(py: Python, probabilities: In<f64>, n_actions: usize) -> PyResult<Self> {
        let probabilities = probabilities.as_slice()?;
        Ok(Self(py.detach(|| model::Policy::new(probabilities, n_actions))?))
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
        self.0.digest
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
