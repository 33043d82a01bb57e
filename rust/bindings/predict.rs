//! Value tables. Python keeps their moments, as a flat array of floats.

use numpy::IntoPyArray;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::arrays::{In, InOut, Out, records, records_mut};
use super::host::{Role, Served};
use super::sources::{ColumnSpec, SourceSpec, WeightingSpec};
use crate::accumulate::{
    Cells, Diagnostics, Moments, OrdinaryMoments, Prediction, Question, RangedMoments, RangedWeightedMoments,
    ReturnMoments, Summary, Tail, VisitMoments, WeightedMoments,
};
use crate::importance::{Column, DiscountAware, Ordinary, PerDecision, Return, Weighted};
use crate::memory;

#[derive(FromPyObject)]
pub struct QuestionSpec<'py> {
    cells: String,
    n_states: usize,
    n_actions: usize,
    recursion: String,
    gamma: f64,
    every_visit: bool,
    keeps_extremes: bool,
    window: Option<u32>,
    tail: ColumnSpec<'py>,
    lookahead: Option<usize>,
    baseline: f64,
    weighting: WeightingSpec<'py>,
}

impl QuestionSpec<'_> {
    fn question(&self) -> PyResult<Question<'_>> {
        let &Self { n_states, n_actions, gamma, every_visit, window, lookahead, .. } = self;
        let cells = match self.cells.as_str() {
            "states" => Cells::States,
            "pairs" => Cells::Pairs,
            _ => Cells::Episode,
        };
        let tail = match self.tail.column()? {
            Column::Constant(value) => Tail::Constant(value),
            Column::ByState(values) => Tail::ByState(values),
            _ => return Err(PyValueError::new_err("a tail has one value for each state")),
        };
        let weighting = self.weighting.weighting()?;
        Ok(Question { cells, n_states, n_actions, gamma, every_visit, window, tail, lookahead, weighting })
    }
}

/// Adds `episodes` to `moments`.
#[pyfunction]
#[pyo3(signature = (source, question, role, episodes=0, moments=None))]
pub fn predict(
    py: Python,
    source: SourceSpec,
    question: QuestionSpec,
    role: Role,
    episodes: u64,
    mut moments: Option<InOut<f64>>,
) -> PyResult<Served> {
    let (spec, source, question) = (&question, source.source()?, question.question()?);
    let moments = moments.as_mut().map(|moments| moments.as_slice_mut()).transpose()?.unwrap_or_default();
    macro_rules! run {
        ($recursion:expr, $moments:ty) => {{
            let total: &mut [$moments] = records_mut(moments)?;
            let job = Prediction::<_, $moments>::new(&*source, &question, $recursion);
            role.perform(py, &job, |runner| {
                runner.run(&(), episodes, |entries| {
                    entries.merge_into(total);
                    Ok(())
                })
            })
        }};
    }
    let (gamma, action_given, baseline) = (spec.gamma, question.cells == Cells::Pairs, spec.baseline);
    match spec.recursion.as_str() {
        "return" if question.cells == Cells::Episode => run!(Return::new(gamma), ReturnMoments),
        "return" if spec.keeps_extremes => run!(Return::new(gamma), RangedMoments),
        "return" => run!(Return::new(gamma), VisitMoments),
        "wis" if spec.keeps_extremes => run!(Weighted::new(gamma, action_given), RangedWeightedMoments),
        "wis" => run!(Weighted::new(gamma, action_given), WeightedMoments),
        "wdais" => run!(DiscountAware::new(gamma, action_given), RangedWeightedMoments),
        "is" => run!(Ordinary { weighted: Weighted::new(gamma, action_given), baseline }, OrdinaryMoments),
        "dais" => run!(Ordinary { weighted: DiscountAware::new(gamma, action_given), baseline }, OrdinaryMoments),
        _ => run!(PerDecision::new(gamma, action_given, baseline), OrdinaryMoments),
    }
}

/// Calls a generic function with the kind of moments that has `$width` numbers a cell.
macro_rules! by_width {
    ($width:expr, $function:ident($($argument:expr),*)) => {
        match $width * size_of::<f64>() {
            bytes if bytes == size_of::<VisitMoments>() => $function::<VisitMoments>($($argument),*),
            bytes if bytes == size_of::<RangedMoments>() => $function::<RangedMoments>($($argument),*),
            bytes if bytes == size_of::<ReturnMoments>() => $function::<ReturnMoments>($($argument),*),
            bytes if bytes == size_of::<WeightedMoments>() => $function::<WeightedMoments>($($argument),*),
            bytes if bytes == size_of::<RangedWeightedMoments>() => $function::<RangedWeightedMoments>($($argument),*),
            bytes if bytes == size_of::<OrdinaryMoments>() => $function::<OrdinaryMoments>($($argument),*),
            _ => Err(PyValueError::new_err("these are not the moments of a value table")),
        }
    };
}

/// The `fields` of each cell, as columns end to end.
fn columns<M: Moments, const N: usize>(moments: &[f64], fields: impl Fn(&M) -> [f64; N]) -> PyResult<Vec<f64>> {
    let cells: &[M] = records(moments)?;
    let mut columns = memory::zeros(N * cells.len())?;
    for (cell, moments) in cells.iter().enumerate() {
        for (column, number) in fields(moments).into_iter().enumerate() {
            columns[column * cells.len() + cell] = number;
        }
    }
    Ok(columns)
}

/// The fields of [`Summary`], in order.
#[pyfunction]
pub fn summarise<'py>(py: Python<'py>, moments: In<f64>, width: usize) -> PyResult<Out<'py, f64>> {
    fn of<M: Moments>(moments: &[f64]) -> PyResult<Vec<f64>> {
        columns(moments, |cell: &M| {
            let Summary { visits, value, standard_error, effective_sample_size, degrees_of_freedom } = cell.summary();
            [visits, value, standard_error, effective_sample_size, degrees_of_freedom]
        })
    }
    Ok(by_width!(width, of(moments.as_slice()?))?.into_pyarray(py))
}

/// The fields of [`Diagnostics`], in order.
#[pyfunction]
pub fn diagnose<'py>(py: Python<'py>, moments: In<f64>, width: usize) -> PyResult<Out<'py, f64>> {
    fn of<M: Moments>(moments: &[f64]) -> PyResult<Vec<f64>> {
        columns(moments, |cell: &M| {
            let it: Diagnostics = cell.diagnostics();
            let (mean, error) = (it.mean_of_returns, it.error_of_returns);
            [it.least, it.most, it.pull_down, it.pull_up, mean, error, it.mean_weight, it.mean_weight_error]
        })
    }
    Ok(by_width!(width, of(moments.as_slice()?))?.into_pyarray(py))
}

#[pyfunction]
pub fn merge_moments(mut total: InOut<f64>, other: In<f64>, width: usize) -> PyResult<()> {
    fn merge<M: Moments>(total: &mut [f64], other: &[f64]) -> PyResult<()> {
        records_mut::<_, M>(total)?.iter_mut().zip(records(other)?).for_each(|(total, other)| total.merge(other));
        Ok(())
    }
    by_width!(width, merge(total.as_slice_mut()?, other.as_slice()?))
}

#[pyfunction]
pub fn variance_support(moments: In<f64>) -> PyResult<f64> {
    Ok(records::<_, ReturnMoments>(moments.as_slice()?)?[0].variance_support())
}
