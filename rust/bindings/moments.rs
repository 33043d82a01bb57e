//! Tables of moments, which Python keeps as a flat array of floats and the name of their kind.

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use super::arrays::{In, InOut, Out, check_len, columns, records, records_mut};
use super::names::choose;
use crate::accumulate::{
    Moments, OrdinaryMoments, RangedMoments, RangedWeightedMoments, ReturnMoments, VisitMoments, WeightedMoments,
};

pub trait Named: Moments {
    const KIND: &str;
    /// The floats in one cell.
    const WIDTH: usize = size_of::<Self>() / size_of::<f64>();
}

/// What can be done with one kind of moments.
#[derive(Clone, Copy)]
struct Operations {
    width: usize,
    summarise: for<'py> fn(Python<'py>, &[f64]) -> PyResult<Summary<'py>>,
    diagnose: for<'py> fn(Python<'py>, &[f64]) -> PyResult<Extremes<'py>>,
    merge: fn(&mut [f64], &[f64]) -> PyResult<()>,
}

impl Operations {
    const fn of<M: Named>() -> Self {
        Self { width: M::WIDTH, summarise: summary::<M>, diagnose: extremes::<M>, merge: merge::<M> }
    }
}

macro_rules! kinds {
    ($($name:literal => $moments:ty,)*) => {
        $(impl Named for $moments {
            const KIND: &str = $name;
        })*
        const KINDS: &[(&str, Operations)] = &[$(($name, Operations::of::<$moments>())),*];
    };
}

kinds! {
    "visit" => VisitMoments,
    "ranged" => RangedMoments,
    "return" => ReturnMoments,
    "weighted" => WeightedMoments,
    "ranged weighted" => RangedWeightedMoments,
    "ordinary" => OrdinaryMoments,
}

pub fn widths(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    KINDS.iter().map(|(kind, operations)| (kind, operations.width)).into_py_dict(py)
}

#[derive(IntoPyObject)]
pub struct Summary<'py> {
    visits: Out<'py, f64>,
    value: Out<'py, f64>,
    standard_error: Out<'py, f64>,
    effective_sample_size: Out<'py, f64>,
    degrees_of_freedom: Out<'py, f64>,
}

fn summary<'py, M: Moments>(py: Python<'py>, moments: &[f64]) -> PyResult<Summary<'py>> {
    let [visits, value, standard_error, effective_sample_size, degrees_of_freedom] =
        columns(py, records(moments)?, |cell: &M| {
            let it = cell.summary();
            [it.visits, it.value, it.standard_error, it.effective_sample_size, it.degrees_of_freedom]
        })?;
    Ok(Summary { visits, value, standard_error, effective_sample_size, degrees_of_freedom })
}

#[derive(IntoPyObject)]
pub struct Extremes<'py> {
    least: Out<'py, f64>,
    most: Out<'py, f64>,
    pull_down: Out<'py, f64>,
    pull_up: Out<'py, f64>,
    mean_of_returns: Out<'py, f64>,
    error_of_returns: Out<'py, f64>,
    mean_weight: Out<'py, f64>,
    mean_weight_error: Out<'py, f64>,
}

fn extremes<'py, M: Moments>(py: Python<'py>, moments: &[f64]) -> PyResult<Extremes<'py>> {
    let [least, most, pull_down, pull_up, mean_of_returns, error_of_returns, mean_weight, mean_weight_error] =
        columns(py, records(moments)?, |cell: &M| {
            let it = cell.diagnostics();
            let (mean, error) = (it.mean_of_returns, it.error_of_returns);
            [it.least, it.most, it.pull_down, it.pull_up, mean, error, it.mean_weight, it.mean_weight_error]
        })?;
    Ok(Extremes { least, most, pull_down, pull_up, mean_of_returns, error_of_returns, mean_weight, mean_weight_error })
}

fn merge<M: Moments>(total: &mut [f64], other: &[f64]) -> PyResult<()> {
    check_len("other", other.len(), total.len())?;
    records_mut::<_, M>(total)?.iter_mut().zip(records(other)?).for_each(|(total, other)| total.merge(other));
    Ok(())
}

#[pyfunction]
pub fn summarise<'py>(py: Python<'py>, moments: In<f64>, kind: &str) -> PyResult<Summary<'py>> {
    (choose("kind", kind, KINDS)?.summarise)(py, moments.as_slice()?)
}

#[pyfunction]
pub fn diagnose<'py>(py: Python<'py>, moments: In<f64>, kind: &str) -> PyResult<Extremes<'py>> {
    (choose("kind", kind, KINDS)?.diagnose)(py, moments.as_slice()?)
}

#[pyfunction]
pub fn merge_moments(mut total: InOut<f64>, other: In<f64>, kind: &str) -> PyResult<()> {
    (choose("kind", kind, KINDS)?.merge)(total.as_slice_mut()?, other.as_slice()?)
}

#[pyfunction]
pub fn variance_support(moments: In<f64>) -> PyResult<f64> {
    let moments = moments.as_slice()?;
    check_len("moments", moments.len(), ReturnMoments::WIDTH)?;
    Ok(records::<_, ReturnMoments>(moments)?[0].variance_support())
}
