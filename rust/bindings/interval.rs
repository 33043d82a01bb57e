//! Intervals, resampling and standard errors.

use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;

use super::arrays::{In, InOut, Out};
use super::host::Host;
use super::names::choose;
use crate::interval::{self, LowerBound, Numbers};
use crate::run::Poller;

#[derive(FromPyObject)]
pub struct Bulk<'py> {
    counts: In<'py, f64>,
    shares: In<'py, f64>,
}

/// On the mean of `shift` + `scale` × `numbers`. `threshold` is the quantile of χ²₁ for "likelihood", and the chance
/// of error for "betting".
#[pyfunction]
pub fn lower_bound(
    py: Python,
    numbers: In<f64>,
    bulk: Bulk,
    scale: f64,
    shift: f64,
    method: &str,
    threshold: f64,
) -> PyResult<f64> {
    let (likelihood, betting) =
        (LowerBound::Likelihood { chi_squared: threshold }, LowerBound::Betting { error: threshold });
    let bound = choose("method", method, &[("likelihood", likelihood), ("betting", betting)])?;
    let numbers = Numbers { all: numbers.as_slice()?, counts: bulk.counts.as_slice()? };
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
pub fn spread(deviations: In<f64>, bulk: Bulk, unit: f64, value: f64, listed: usize) -> PyResult<Spread> {
    let numbers = Numbers { all: deviations.as_slice()?, counts: bulk.counts.as_slice()? };
    let interval::Spread { standard_error, support, least, most, influential } =
        interval::spread(numbers, bulk.shares.as_slice()?, unit, value, listed);
    Ok(Spread { standard_error, support, least, most, influential })
}

#[derive(FromPyObject)]
struct Term<'py> {
    values: In<'py, f64>,
    weights: Option<In<'py, f64>>,
    shift: f64,
}

#[derive(FromPyObject)]
struct Ranking<'py> {
    values: In<'py, f64>,
    sign: f64,
    count: usize,
}

#[derive(FromPyObject)]
pub struct Division<'py> {
    episodes: usize,
    terms: Vec<Term<'py>>,
    centre: In<'py, f64>,
    whitening: In<'py, f64>,
    leverage: f64,
    rankings: Vec<Ranking<'py>>,
    leaders: usize,
    sample: In<'py, i64>,
}

#[derive(IntoPyObject)]
pub struct Divided<'py> {
    kept: Out<'py, i64>,
    is_outlier: Out<'py, bool>,
    is_leader: Out<'py, bool>,
    draws: Out<'py, f64>,
    sums: Out<'py, f64>,
    products: Out<'py, f64>,
}

#[pyfunction]
pub fn divide<'py>(py: Python<'py>, division: Division, threads: usize) -> PyResult<Divided<'py>> {
    let (mut terms, mut rankings) = (Vec::new(), Vec::new());
    for Term { values, weights, shift } in &division.terms {
        let weights = weights.as_ref().map(|weights| weights.as_slice()).transpose()?;
        terms.push(interval::Term { values: values.as_slice()?, weights, shift: *shift });
    }
    for Ranking { values, sign, count } in &division.rankings {
        rankings.push(interval::Ranking { values: values.as_slice()?, sign: *sign, count: *count });
    }
    let division = interval::Division {
        episodes: division.episodes,
        terms: &terms,
        centre: division.centre.as_slice()?,
        whitening: division.whitening.as_slice()?,
        leverage: division.leverage,
        rankings: &rankings,
        leaders: division.leaders,
        sample: division.sample.as_slice()?,
    };
    let interval::Divided { kept, sums, products } =
        py.detach(|| division.divide(threads, &mut Poller::new(&Host::default())))?;
    Ok(Divided {
        kept: PyArray1::from_iter(py, kept.iter().map(|it| it.episode as i64)),
        is_outlier: PyArray1::from_iter(py, kept.iter().map(|it| it.is_outlier)),
        is_leader: PyArray1::from_iter(py, kept.iter().map(|it| it.is_leader)),
        draws: PyArray1::from_iter(py, kept.iter().map(|it| it.draws.into())),
        sums: sums.into_pyarray(py),
        products: products.into_pyarray(py),
    })
}
