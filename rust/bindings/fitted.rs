//! The passes behind a fitted model.

use numpy::IntoPyArray;
use pyo3::prelude::*;

use super::arrays::{In, InOut, Out, records};
use super::sources::LogSpec;
use crate::accumulate::{Fold, Sensitivities};

type Tallied<'py> = (Out<'py, f64>, Out<'py, f64>, Out<'py, u64>, Out<'py, f64>);

/// The sums by pair, the starts, and the moves with their counts.
#[pyfunction]
pub fn tally<'py>(
    py: Python<'py>,
    log: LogSpec,
    n_states: usize,
    first: usize,
    stride: usize,
) -> PyResult<Tallied<'py>> {
    let log = log.log()?;
    let tallies = py.detach(|| Fold { first, stride }.tally(&log, n_states))?;
    let (moves, counts): (Vec<_>, Vec<_>) = tallies.moves.into_iter().unzip();
    let by_pair = tallies.by_pair.into_flattened().into_pyarray(py);
    Ok((by_pair, tallies.starts.into_pyarray(py), moves.into_pyarray(py), counts.into_pyarray(py)))
}

#[pyfunction]
pub fn fill_alternate(
    py: Python,
    log: LogSpec,
    first: usize,
    tables: [In<f64>; 2],
    columns: [InOut<f64>; 2],
) -> PyResult<()> {
    let (log, [mut q, mut v]) = (log.log()?, columns);
    let (tables, columns) = ([tables[0].as_slice()?, tables[1].as_slice()?], [q.as_slice_mut()?, v.as_slice_mut()?]);
    py.detach(|| Fold { first, stride: 2 }.fill(&log, tables, columns));
    Ok(())
}

#[pyfunction]
pub fn model_effects<'py>(
    py: Python<'py>,
    log: LogSpec,
    by_pair: In<f64>,
    moves: In<u64>,
    by_move: In<f64>,
) -> PyResult<Out<'py, f64>> {
    let (log, by_pair) = (log.log()?, records(by_pair.as_slice()?)?);
    let sensitivities = Sensitivities { by_pair, moves: moves.as_slice()?, by_move: by_move.as_slice()? };
    Ok(py.detach(|| sensitivities.of_episodes(&log))?.into_pyarray(py))
}
