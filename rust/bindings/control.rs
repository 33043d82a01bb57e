//! Control. Python keeps the learner's arrays.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::arrays::{InOut, records_mut};
use super::host::{Role, Served};
use super::sources::{ColumnSpec, SourceSpec};
use crate::control::{Learner, Method, Schedule, Ties, Trial};

#[derive(FromPyObject)]
pub struct TrialSpec<'py> {
    n_states: usize,
    n_actions: usize,
    gamma: f64,
    every_visit: bool,
    /// `None` on-policy.
    behavior: Option<ColumnSpec<'py>>,
    step_by_step: bool,
    batch: Option<u64>,
    recency: f64,
    ties: String,
    prefers_tried: bool,
}

#[derive(FromPyObject)]
pub struct Memory<'py> {
    q: InOut<'py, f64>,
    weights: InOut<'py, f64>,
    greedy: InOut<'py, u32>,
    history: InOut<'py, f64>,
    moments: InOut<'py, f64>,
}

#[derive(FromPyObject)]
pub enum Epsilon {
    Constant(f64),
    Decaying(Py<PyAny>),
}

/// Lets `memory` learn from `episodes` more.
#[pyfunction]
#[pyo3(signature = (source, trial, role, episodes=0, memory=None, epsilon=None))]
pub fn learn(
    py: Python,
    source: SourceSpec,
    trial: TrialSpec,
    role: Role,
    episodes: u64,
    mut memory: Option<Memory>,
    epsilon: Option<Epsilon>,
) -> PyResult<Served> {
    let TrialSpec {
        n_states,
        n_actions,
        gamma,
        every_visit,
        step_by_step,
        batch,
        recency,
        ref behavior,
        ref ties,
        prefers_tried,
    } = trial;
    let ties = match ties.as_str() {
        "kept" => Ties::Kept,
        "drawn" => Ties::Drawn,
        "drawn once tried" => Ties::DrawnOnceTried,
        other => return Err(PyValueError::new_err(format!("{other:?} is no way to treat ties"))),
    };
    let method = match behavior {
        Some(behavior) => Method::OffPolicy { behavior: behavior.column()? },
        None => Method::OnPolicy,
    };
    let source = source.source()?;
    let trial = Trial { source: &*source, method, n_states, n_actions, gamma, every_visit, step_by_step };
    let learner = memory.as_mut().map(|memory| {
        PyResult::Ok(Learner {
            n_actions,
            q: memory.q.as_slice_mut()?,
            weights: records_mut(memory.weights.as_slice_mut()?)?,
            greedy: memory.greedy.as_slice_mut()?,
            ties,
            prefers_tried,
            history: records_mut(memory.history.as_slice_mut()?)?,
            moments: memory.moments.as_slice_mut()?,
        })
    });
    let learner = learner.transpose()?;
    let epsilon = |episode: u64| match &epsilon {
        Some(Epsilon::Decaying(function)) => Ok(Python::attach(|py| function.call1(py, (episode,))?.extract(py))?),
        Some(Epsilon::Constant(epsilon)) => Ok(*epsilon),
        None => Ok(0.0),
    };
    role.perform(py, &trial, |runner| {
        learner.map_or(Ok(()), |mut learner| {
            learner.learn(&trial, &Schedule { episodes, batch, recency, epsilon: &epsilon }, runner)
        })
    })
}
