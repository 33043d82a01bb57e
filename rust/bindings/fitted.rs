//! The passes behind a fitted model.

use numpy::IntoPyArray;
use pyo3::prelude::*;

use super::arrays::{In, InOut, Out, columns};
use super::sources::LogSpec;
use crate::accumulate::{self, Fold};

#[derive(IntoPyObject)]
pub struct Tallies<'py> {
    visits: Out<'py, f64>,
    rewards: Out<'py, f64>,
    endings: Out<'py, f64>,
    starts: Out<'py, f64>,
    move_pairs: Out<'py, i32>,
    move_states: Out<'py, i32>,
    move_counts: Out<'py, f64>,
}

#[pyfunction]
pub fn tally<'py>(
    py: Python<'py>,
    log: LogSpec,
    n_states: usize,
    first: usize,
    stride: usize,
) -> PyResult<Tallies<'py>> {
    let log = log.log()?;
    let tallies = py.detach(|| Fold { first, stride }.tally(&log, n_states))?;
    let [visits, rewards, endings] = columns(py, &tallies.by_pair, |&sums| sums)?;
    Ok(Tallies {
        visits,
        rewards,
        endings,
        starts: tallies.starts.into_pyarray(py),
        move_pairs: tallies.move_pairs.into_pyarray(py),
        move_states: tallies.move_states.into_pyarray(py),
        move_counts: tallies.move_counts.into_pyarray(py),
    })
}

#[pyfunction]
pub fn fill_alternate(
    py: Python,
    log: LogSpec,
    first: usize,
    q_table: In<f64>,
    v_table: In<f64>,
    mut q: InOut<f64>,
    mut v: InOut<f64>,
) -> PyResult<()> {
    let log = log.log()?;
    let (tables, columns) = ([q_table.as_slice()?, v_table.as_slice()?], [q.as_slice_mut()?, v.as_slice_mut()?]);
    py.detach(|| Fold { first, stride: 2 }.fill(&log, tables, columns));
    Ok(())
}

#[derive(FromPyObject)]
pub struct Sensitivities<'py> {
    mean_reward: In<'py, f64>,
    by_reward: In<'py, f64>,
    by_outcome: In<'py, f64>,
    move_pairs: In<'py, i32>,
    move_states: In<'py, i32>,
    by_move: In<'py, f64>,
}

#[pyfunction]
pub fn model_effects<'py>(py: Python<'py>, log: LogSpec, sensitivities: Sensitivities) -> PyResult<Out<'py, f64>> {
    let log = log.log()?;
    let sensitivities = accumulate::Sensitivities {
        mean_reward: sensitivities.mean_reward.as_slice()?,
        by_reward: sensitivities.by_reward.as_slice()?,
        by_outcome: sensitivities.by_outcome.as_slice()?,
        move_pairs: sensitivities.move_pairs.as_slice()?,
        move_states: sensitivities.move_states.as_slice()?,
        by_move: sensitivities.by_move.as_slice()?,
    };
    Ok(py.detach(|| sensitivities.of_episodes(&log))?.into_pyarray(py))
}
