//! Intervals, resampling and standard errors.

use pyo3::prelude::*;

use super::arrays::{In, InOut};
use super::host::Host;
use super::names::choose;
use crate::interval::{self, Evidence, LowerBound};
use crate::run::Poller;

#[derive(FromPyObject)]
pub struct EvidenceSpec<'py> {
    weights: In<'py, f64>,
    returns: In<'py, f64>,
    least: f64,
    most: f64,
    weight_bound: f64,
}

/// `threshold` is the quantile of χ²₁ for "likelihood", and the error of each end for "betting".
#[pyfunction]
pub fn value_interval(
    py: Python,
    evidence: EvidenceSpec,
    method: &str,
    threshold: f64,
    paired: bool,
) -> PyResult<(f64, f64)> {
    let (likelihood, betting) =
        (LowerBound::Likelihood { chi_squared: threshold }, LowerBound::Betting { error: threshold });
    let bound = choose("method", method, &[("likelihood", likelihood), ("betting", betting)])?;
    let EvidenceSpec { ref weights, ref returns, least, most, weight_bound } = evidence;
    let evidence =
        Evidence { weights: weights.as_slice()?, returns: returns.as_slice()?, range: (least, most), weight_bound };
    Ok(py.detach(|| evidence.interval(bound, paired))?)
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
    influential: Vec<usize>,
}

#[pyfunction]
pub fn spread(deviations: In<f64>, unit: f64, value: f64, listed: usize) -> PyResult<Spread> {
    let interval::Spread { standard_error, support, influential } =
        interval::spread(deviations.as_slice()?, unit, value, listed);
    Ok(Spread { standard_error, support, influential })
}
