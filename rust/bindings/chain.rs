//! The values and visits of a sparse Markov chain.

use numpy::{IntoPyArray, ToPyArray};
use pyo3::prelude::*;

use super::arrays::{In, Out, check_len};
use super::host::Host;
use crate::model::MarkovChain;
use crate::run::Poller;

#[derive(FromPyObject)]
pub struct ChainSpec<'py> {
    offsets: In<'py, i32>,
    next_states: In<'py, i32>,
    probabilities: In<'py, f64>,
    gamma: f64,
}

impl ChainSpec<'_> {
    pub fn chain(&self) -> PyResult<MarkovChain<'_>> {
        let (offsets, next_states) = (self.offsets.as_slice()?, self.next_states.as_slice()?);
        Ok(MarkovChain { offsets, next_states, probabilities: self.probabilities.as_slice()?, gamma: self.gamma })
    }
}

/// `limits` are the tolerance and the iterations. Any `preconditioner` takes a vector and gives one.
#[pyfunction]
pub fn solve_chain<'py>(
    py: Python<'py>,
    chain: ChainSpec,
    right: In<f64>,
    transposed: bool,
    limits: (f64, usize),
    preconditioner: Option<Py<PyAny>>,
) -> PyResult<Out<'py, f64>> {
    let (chain, right) = (chain.chain()?, right.as_slice()?);
    let precondition = |py: Python, function: &Py<PyAny>, vector: &mut [f64]| -> PyResult<()> {
        let solved: In<f64> = function.bind(py).call1((vector.to_pyarray(py),))?.extract()?;
        check_len("a preconditioned vector", solved.as_slice()?.len(), vector.len())?;
        vector.copy_from_slice(solved.as_slice()?);
        Ok(())
    };
    let solution = py.detach(|| {
        let host = Host::default();
        let mut poller = Poller::new(&host);
        chain.solve(right, transposed, limits, |vector| match &preconditioner {
            Some(function) => Ok(Python::attach(|py| precondition(py, function, vector))?),
            None => poller.poll(),
        })
    })?;
    Ok(solution.into_pyarray(py))
}

#[pyfunction]
pub fn lasts_for(py: Python, chain: ChainSpec, start: In<f64>, steps: usize, least: f64) -> PyResult<bool> {
    let (chain, start) = (chain.chain()?, start.as_slice()?);
    Ok(py.detach(|| chain.lasts_for(start, steps, least))?)
}

#[pyfunction]
pub fn timed_values<'py>(py: Python<'py>, chain: ChainSpec, rewards: In<f64>, steps: usize) -> PyResult<Out<'py, f64>> {
    let (chain, rewards) = (chain.chain()?, rewards.as_slice()?);
    Ok(py.detach(|| chain.values(rewards, steps))?.into_pyarray(py))
}

#[pyfunction]
pub fn timed_visits<'py>(
    py: Python<'py>,
    chain: ChainSpec,
    start: In<f64>,
    values: In<f64>,
) -> PyResult<(Out<'py, f64>, Out<'py, f64>)> {
    let (chain, start, values) = (chain.chain()?, start.as_slice()?, values.as_slice()?);
    let (visits, onward) = py.detach(|| chain.visits(start, values))?;
    Ok((visits.into_pyarray(py), onward.into_pyarray(py)))
}
