//! The passes behind a fitted model.

use numpy::IntoPyArray;
use pyo3::prelude::*;

use super::arrays::{In, InOut, Out, check_len, columns, records};
use super::sources::LogSpec;
use crate::accumulate::{self, Folded};
use crate::model::TimedChain;

#[pyfunction]
pub fn move_keys<'py>(
    py: Python<'py>,
    log: LogSpec,
    n_states: usize,
    blind_after: Option<usize>,
) -> PyResult<Out<'py, i64>> {
    let log = log.log()?;
    Ok(py.detach(|| accumulate::move_keys(&log, n_states, blind_after))?.into_pyarray(py))
}

#[derive(FromPyObject)]
pub struct FoldedSpec<'py> {
    log: LogSpec<'py>,
    moves: In<'py, u32>,
    n_moves: usize,
    folds: In<'py, u8>,
}

impl FoldedSpec<'_> {
    fn folded(&self) -> PyResult<Folded<'_>> {
        let (log, moves, folds) = (self.log.log()?, self.moves.as_slice()?, self.folds.as_slice()?);
        check_len("moves", moves.len(), log.reward.len())?;
        check_len("folds", folds.len(), log.len())?;
        Ok(Folded { log, moves, n_moves: self.n_moves, folds })
    }
}

/// The counts, and the sums of the rewards.
#[pyfunction]
pub fn tally<'py>(py: Python<'py>, part: FoldedSpec, n_folds: usize) -> PyResult<[Out<'py, f64>; 2]> {
    let part = part.folded()?;
    columns(py, &py.detach(|| part.tally(n_folds))?, |&sums| sums)
}

#[derive(IntoPyObject)]
pub struct Effects<'py> {
    effects: Out<'py, f64>,
    excesses: Out<'py, f64>,
    weight: f64,
    squared_weight: f64,
    heaviest: f64,
}

#[pyfunction]
pub fn model_effects<'py>(
    py: Python<'py>,
    part: FoldedSpec,
    by_move: In<f64>,
    ratios: Option<In<f64>>,
) -> PyResult<Effects<'py>> {
    let (part, by_move) = (part.folded()?, records(by_move.as_slice()?)?);
    let ratios = ratios.as_ref().map(|ratios| ratios.as_slice()).transpose()?;
    let found = py.detach(|| part.effects(by_move, ratios))?;
    let ([effects, excesses], [weight, squared_weight, heaviest]) =
        (columns(py, &found.by_episode, |&sums| sums)?, found.weights);
    Ok(Effects { effects, excesses, weight, squared_weight, heaviest })
}

#[pyfunction]
pub fn history_sums<'py>(
    py: Python<'py>,
    part: FoldedSpec,
    by_move: In<f64>,
    ratios: In<f64>,
    groups: usize,
    rounding: f64,
) -> PyResult<Out<'py, f64>> {
    let (part, by_move, ratios) = (part.folded()?, records(by_move.as_slice()?)?, ratios.as_slice()?);
    let sums = py.detach(|| accumulate::history_sums(&part.log, (part.moves, by_move), ratios, groups, rounding))?;
    Ok(sums.into_flattened().into_flattened().into_pyarray(py))
}

#[pyfunction]
pub fn fill_values(
    py: Python,
    log: LogSpec,
    chosen: In<bool>,
    q_table: In<f64>,
    v_table: In<f64>,
    mut q: InOut<f64>,
    mut v: InOut<f64>,
) -> PyResult<()> {
    let (log, chosen) = (log.log()?, chosen.as_slice()?);
    let (tables, columns) = ([q_table.as_slice()?, v_table.as_slice()?], [q.as_slice_mut()?, v.as_slice_mut()?]);
    py.detach(|| accumulate::fill_values(&log, chosen, tables, columns));
    Ok(())
}

#[derive(FromPyObject)]
pub struct ChainSpec<'py> {
    offsets: In<'py, i32>,
    next_states: In<'py, i32>,
    probabilities: In<'py, f64>,
    steps: usize,
}

impl ChainSpec<'_> {
    fn chain(&self) -> PyResult<TimedChain<'_>> {
        let (offsets, next_states) = (self.offsets.as_slice()?, self.next_states.as_slice()?);
        Ok(TimedChain { offsets, next_states, probabilities: self.probabilities.as_slice()?, steps: self.steps })
    }
}

#[pyfunction]
pub fn timed_values<'py>(py: Python<'py>, chain: ChainSpec, rewards: In<f64>) -> PyResult<Out<'py, f64>> {
    let (chain, rewards) = (chain.chain()?, rewards.as_slice()?);
    Ok(py.detach(|| chain.values(rewards))?.into_pyarray(py))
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
