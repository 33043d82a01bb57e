//! The passes behind a fitted model.

use numpy::IntoPyArray;
use pyo3::prelude::*;

use super::arrays::{In, Out, check_len, columns, records};
use super::columns::Ratios;
use super::sources::LogSpec;
use crate::accumulate::{Folded, History, MoveKeys, TestedMove};
use crate::{memory, sorting};

/// The distinct moves' keys in order, and each row's place among them.
#[pyfunction]
pub fn moves<'py>(
    py: Python<'py>,
    log: LogSpec,
    n_states: usize,
    blind_after: Option<usize>,
) -> PyResult<(Out<'py, i64>, Out<'py, u32>)> {
    let keys = MoveKeys { log: log.log()?, n_states, blind_after };
    let (distinct, places) = py.detach(|| sorting::ranked(keys))?;
    Ok((distinct.into_pyarray(py), places.into_pyarray(py)))
}

#[derive(FromPyObject)]
pub struct FoldedSpec<'py> {
    log: LogSpec<'py>,
    moves: In<'py, u32>,
    n_moves: usize,
    folds: In<'py, u8>,
    staying: Option<In<'py, f64>>,
}

impl FoldedSpec<'_> {
    fn folded(&self) -> PyResult<Folded<'_>> {
        let (log, moves, folds) = (self.log.log()?, self.moves.as_slice()?, self.folds.as_slice()?);
        check_len("moves", moves.len(), log.reward.len())?;
        check_len("folds", folds.len(), log.len())?;
        let staying = self.staying.as_ref().map(|staying| staying.as_slice()).transpose()?;
        Ok(Folded { log, moves, n_moves: self.n_moves, folds, staying })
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
    history: Option<Out<'py, f64>>,
}

#[derive(FromPyObject)]
pub struct HistorySpec<'py> {
    offsets: In<'py, f64>,
    groups: In<'py, u32>,
    values: In<'py, f32>,
    n_groups: usize,
    residual_unit: f64,
    weight_unit: f64,
}

impl HistorySpec<'_> {
    fn by_move(&self) -> PyResult<Vec<TestedMove>> {
        let columns = self.offsets.as_slice()?.iter().zip(self.groups.as_slice()?).zip(self.values.as_slice()?);
        let mut moves = memory::room(columns.len())?;
        moves.extend(columns.map(|((&offset, &group), &value)| TestedMove { offset, group, value }));
        Ok(moves)
    }
}

#[pyfunction]
pub fn model_effects<'py>(
    py: Python<'py>,
    part: FoldedSpec,
    by_move: In<f64>,
    ratios: Ratios,
    test: Option<HistorySpec>,
) -> PyResult<Effects<'py>> {
    let (part, by_move, ratios) = (part.folded()?, records(by_move.as_slice()?)?, ratios.ratios()?);
    let tested = test.as_ref().map(HistorySpec::by_move).transpose()?.unwrap_or_default();
    let mut history =
        test.map(|it| History::new(&tested, it.n_groups, [it.residual_unit, it.weight_unit])).transpose()?;
    let found = py.detach(|| part.effects(by_move, ratios, history.as_mut()))?;
    let ([effects, excesses], [weight, squared_weight, heaviest]) =
        (columns(py, &found.by_episode, |&sums| sums)?, found.weights);
    let history = history.map(|history| history.sums().into_flattened().into_flattened().into_pyarray(py));
    Ok(Effects { effects, excesses, weight, squared_weight, heaviest, history })
}
