//! Intervals, resampling and standard errors.

use pyo3::prelude::*;

use super::arrays::{In, InOut};
use super::host::Host;
use super::names::choose;
use crate::interval::{self, LowerBound};
use crate::run::Poller;

/// On the mean of `shift` + `scale` × `numbers`. `threshold` is the quantile of χ²₁ for "likelihood", and the chance
/// of error for "betting".
#[pyfunction]
pub fn lower_bound(
    py: Python,
    numbers: In<f64>,
    scale: f64,
    shift: f64,
    method: &str,
    threshold: f64,
) -> PyResult<f64> {
    let (likelihood, betting) =
        (LowerBound::Likelihood { chi_squared: threshold }, LowerBound::Betting { error: threshold });
    let bound = choose("method", method, &[("likelihood", likelihood), ("betting", betting)])?;
    let numbers = numbers.as_slice()?;
    Ok(py.detach(|| bound.lower(numbers, scale, shift)))
}

#[derive(FromPyObject)]
pub struct Records<'py> {
    numbers: In<'py, f64>,
    offsets: Option<In<'py, i64>>,
}

#[derive(FromPyObject)]
pub struct ResamplingSpec<'py> {
    sizes: In<'py, i64>,
    seed: u64,
    threads: usize,
    host: Host,
}

#[pyfunction]
pub fn resample(
    py: Python,
    records: Records,
    plan: ResamplingSpec,
    mut sums: InOut<f64>,
    mut done: InOut<u64>,
) -> PyResult<()> {
    let (sizes, sums, done) = (plan.sizes.as_slice()?, sums.as_slice_mut()?, &mut done.as_slice_mut()?[0]);
    let offsets = records.offsets.as_ref().map(|offsets| offsets.as_slice()).transpose()?;
    let records = interval::Records { numbers: records.numbers.as_slice()?, width: sums.len() / sizes.len(), offsets };
    let ResamplingSpec { seed, threads, ref host, .. } = plan;
    Ok(py.detach(|| interval::resampled_sums(&records, sizes, seed, (sums, done), threads, &mut Poller::new(host)))?)
}

#[derive(IntoPyObject)]
pub struct Spread {
    standard_error: f64,
    support: f64,
    least: f64,
    most: f64,
    influential: Vec<usize>,
}

#[pyfunction]
pub fn spread(deviations: In<f64>, unit: f64, value: f64, listed: usize) -> PyResult<Spread> {
    let interval::Spread { standard_error, support, least, most, influential } =
        interval::spread(deviations.as_slice()?, unit, value, listed);
    Ok(Spread { standard_error, support, least, most, influential })
}
