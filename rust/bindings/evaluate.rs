//! The passes over a log behind `policy_value`, and its intervals.

use numpy::IntoPyArray;
use pyo3::prelude::*;

use super::arrays::{In, InOut, Out};
use super::host::Interpreter;
use super::sources::{ColumnSpec, LogSpec, RatiosSpec, WeightingSpec};
use crate::error::Result;
use crate::importance::{self, Gaps, Signal, Weighing};
use crate::interval::{self, Bound as LowerBound, Evidence, Records};
use crate::run::Poller;

/// A log with its ratios, and how to go through it.
#[derive(FromPyObject)]
pub struct Pass<'py> {
    log: LogSpec<'py>,
    weighting: WeightingSpec<'py>,
    gamma: f64,
    threads: usize,
}

impl Pass<'_> {
    fn run<T: Send>(&self, py: Python, pass: impl FnOnce(&Weighing, &mut Poller) -> Result<T> + Send) -> PyResult<T> {
        let &Self { gamma, threads, .. } = self;
        let weighing = Weighing { log: self.log.log()?, weighting: self.weighting.weighting()?, gamma, threads };
        Ok(py.detach(|| pass(&weighing, &mut Poller::new(&Interpreter::default())))?)
    }
}

fn signal(residual: bool) -> Signal {
    if residual { Signal::Residual } else { Signal::Reward }
}

/// The sums at each step, over all the parts of a log that have been weighed.
#[pyclass(module = "mcrs._native")]
#[derive(Default)]
pub struct Totals(importance::Totals);

#[pymethods]
impl Totals {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn weigh<'py>(&mut self, py: Python<'py>, part: Pass) -> PyResult<Out<'py, f64>> {
        let mut more = importance::Totals::default();
        let terms = part.run(py, |weighing, poller| weighing.terms(&mut more, poller))?;
        self.0.merge(&more);
        Ok(terms.into_pyarray(py))
    }

    fn influence<'py>(&self, py: Python<'py>, part: Pass, residual: bool, horizon: usize) -> PyResult<Out<'py, f64>> {
        Ok(part
            .run(py, |weighing, poller| weighing.influence(&self.0, signal(residual), horizon, poller))?
            .into_pyarray(py))
    }

    fn shares<'py>(&self, py: Python<'py>, part: Pass, residual: bool) -> PyResult<Out<'py, f64>> {
        Ok(part.run(py, |weighing, poller| weighing.shares(&self.0, signal(residual), poller))?.into_pyarray(py))
    }

    /// The mean reward and mean residual, the effective sample size, and the weight over the next step's.
    fn by_step<'py>(&self, py: Python<'py>) -> [Out<'py, f64>; 4] {
        let steps = self.0.by_step();
        let means = |signal| steps.iter().map(|sums| sums.mean(signal)).collect();
        let sizes = steps.iter().map(|sums| sums.effective_sample_size()).collect();
        let falls = steps.windows(2).map(|pair| pair[0].weight().over(pair[1].weight())).collect();
        [means(Signal::Reward), means(Signal::Residual), sizes, falls].map(|column: Vec<f64>| column.into_pyarray(py))
    }

    #[getter]
    fn heaviest(&self) -> f64 {
        self.0.heaviest
    }
}

#[pyfunction]
pub fn discount_aware<'py>(py: Python<'py>, part: Pass) -> PyResult<Out<'py, f64>> {
    Ok(part.run(py, |weighing, poller| weighing.discount_aware(poller))?.into_pyarray(py))
}

#[pyfunction]
pub fn discounted_sums<'py>(py: Python<'py>, offsets: In<i64>, terms: In<f64>, factor: f64) -> PyResult<Out<'py, f64>> {
    let (offsets, terms) = (offsets.as_slice()?, terms.as_slice()?);
    Ok(py.detach(|| importance::discounted_sums(offsets, terms, factor))?.into_pyarray(py))
}

#[pyfunction]
pub fn onward_gaps<'py>(
    py: Python<'py>,
    log: LogSpec,
    ratios: RatiosSpec,
    by_state: In<f64>,
    heeds_certainty: In<bool>,
) -> PyResult<Out<'py, f64>> {
    let gaps = Gaps { by_state: by_state.as_slice()?, heeds_certainty: heeds_certainty.as_slice()? };
    let (log, ratios) = (log.log()?, ratios.ratios()?);
    Ok(py.detach(|| gaps.onward(&log, ratios))?.into_pyarray(py))
}

/// The fields of each pair in turn.
#[pyfunction]
pub fn propensities<'py>(
    py: Python<'py>,
    log: LogSpec,
    probabilities: ColumnSpec,
    n_states: usize,
) -> PyResult<Out<'py, f64>> {
    let (log, probabilities) = (log.log()?, probabilities.column()?);
    Ok(bytemuck::cast_vec(py.detach(|| log.propensities(probabilities, n_states))?).into_pyarray(py))
}

#[pyfunction]
pub fn fingerprints<'py>(py: Python<'py>, log: LogSpec, states: In<u64>, actions: In<u64>) -> PyResult<Out<'py, u64>> {
    let (log, states, actions) = (log.log()?, states.as_slice()?, actions.as_slice()?);
    Ok(py.detach(|| log.fingerprints(states, actions))?.into_pyarray(py))
}

/// `level` is the quantile of χ²₁ or, for `betting`, the error of each end.
#[pyfunction]
#[pyo3(signature = (weights, returns, range, weight_bound, level, *, betting, paired))]
pub fn value_interval(
    weights: In<f64>,
    returns: In<f64>,
    range: (f64, f64),
    weight_bound: f64,
    level: f64,
    betting: bool,
    paired: bool,
) -> PyResult<(f64, f64)> {
    let evidence = Evidence { weights: weights.as_slice()?, returns: returns.as_slice()?, range, weight_bound };
    let bound =
        if betting { LowerBound::Betting { error: level } } else { LowerBound::Likelihood { chi_squared: level } };
    Ok(weights.py().detach(|| evidence.interval(bound, paired))?)
}

#[derive(FromPyObject)]
pub struct Resampling<'py> {
    sizes: In<'py, i64>,
    seed: u64,
    threads: usize,
    host: Interpreter,
}

#[pyfunction]
pub fn resample(
    py: Python,
    numbers: In<f64>,
    offsets: Option<In<i64>>,
    plan: Resampling,
    mut sums: InOut<f64>,
    mut done: InOut<u64>,
) -> PyResult<()> {
    let (sizes, sums, done) = (plan.sizes.as_slice()?, sums.as_slice_mut()?, &mut done.as_slice_mut()?[0]);
    let offsets = offsets.as_ref().map(|offsets| offsets.as_slice()).transpose()?;
    let records = Records { numbers: numbers.as_slice()?, width: sums.len() / sizes.len(), offsets };
    let Resampling { seed, threads, ref host, .. } = plan;
    Ok(py.detach(|| interval::resampled_sums(&records, sizes, seed, (sums, done), threads, &mut Poller::new(host)))?)
}

#[pyfunction]
pub fn spread(influences: In<f64>, listed: usize) -> PyResult<(f64, f64, Vec<usize>)> {
    let interval::Spread { size, support, most } = interval::spread(influences.as_slice()?, listed);
    Ok((size, support, most))
}
