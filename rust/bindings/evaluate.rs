//! The passes over a log behind `policy_value`.

use numpy::IntoPyArray;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::arrays::{In, Out, check_len, columns};
use super::columns::{Ratios, ValueModel, input_columns};
use super::host::Host;
use super::names::choose;
use super::sources::LogSpec;
use crate::error::Result;
use crate::importance::{self, LogPass, Signal, SupportGaps};
use crate::run::Poller;

const SIGNALS: &[(&str, Signal)] = &[("reward", Signal::Reward), ("residual", Signal::Residual)];

/// A log with its ratios, and how to go through it.
#[derive(FromPyObject)]
pub struct PassSpec<'py> {
    log: LogSpec<'py>,
    ratios: Ratios<'py>,
    value_model: Option<ValueModel<'py>>,
    gamma: f64,
    threads: usize,
}

impl PassSpec<'_> {
    fn run<T: Send>(&self, py: Python, pass: impl FnOnce(&LogPass, &mut Poller) -> Result<T> + Send) -> PyResult<T> {
        let &Self { gamma, threads, .. } = self;
        let input_columns = input_columns(Some(&self.ratios), self.value_model.as_ref())?;
        let log_pass = LogPass { log: self.log.log()?, input_columns, gamma, threads };
        Ok(py.detach(|| pass(&log_pass, &mut Poller::new(&Host::default())))?)
    }
}

/// The sums at each step, over some parts of a log.
#[pyclass(frozen, module = "mcrs._native")]
pub struct StepTotals(importance::StepTotals);

#[derive(IntoPyObject)]
struct StepMeans<'py> {
    reward: Out<'py, f64>,
    residual: Out<'py, f64>,
    effective_sample_size: Out<'py, f64>,
}

#[derive(IntoPyObject)]
struct Records<'py> {
    numbers: Out<'py, f64>,
    offsets: Out<'py, i64>,
}

#[pymethods]
impl StepTotals {
    /// Of no episodes, unless it is being unpickled.
    #[new]
    #[pyo3(signature = (encoded=None))]
    fn new(encoded: Option<&[u8]>) -> PyResult<Self> {
        let Some(encoded) = encoded else { return Ok(Self(Default::default())) };
        postcard::from_bytes(encoded).map(Self).map_err(|error| PyValueError::new_err(error.to_string()))
    }

    fn __getnewargs__(&self) -> PyResult<(Vec<u8>,)> {
        Ok((postcard::to_vec(&self.0).map_err(|error| PyValueError::new_err(error.to_string()))?,))
    }

    #[getter]
    fn heaviest(&self) -> f64 {
        self.0.heaviest
    }

    #[getter]
    fn record_width(&self) -> usize {
        self.0.record_width()
    }

    fn merged(&self, other: &Self) -> Self {
        let mut totals = self.0.clone();
        totals.merge(&other.0);
        Self(totals)
    }

    fn by_step<'py>(&self, py: Python<'py>) -> PyResult<StepMeans<'py>> {
        let [reward, residual, effective_sample_size] = columns(py, &self.0.by_step(), |sums| {
            [sums.mean(Signal::Reward), sums.mean(Signal::Residual), sums.effective_sample_size()]
        })?;
        Ok(StepMeans { reward, residual, effective_sample_size })
    }

    fn influence<'py>(
        &self,
        py: Python<'py>,
        part: PassSpec,
        signal: &str,
        horizons: Vec<usize>,
    ) -> PyResult<Out<'py, f64>> {
        let signal = choose("signal", signal, SIGNALS)?;
        Ok(part.run(py, |pass, poller| pass.influence(&self.0, signal, &horizons, poller))?.into_pyarray(py))
    }

    fn records<'py>(&self, py: Python<'py>, part: PassSpec, signal: &str) -> PyResult<Records<'py>> {
        let signal = choose("signal", signal, SIGNALS)?;
        let (numbers, offsets) = part.run(py, |pass, poller| pass.records(&self.0, signal, poller))?;
        Ok(Records { numbers: numbers.into_pyarray(py), offsets: offsets.into_pyarray(py) })
    }

    fn resampled_estimates<'py>(&self, py: Python<'py>, sums: In<f64>, episodes: usize) -> PyResult<Out<'py, f64>> {
        let sums = sums.as_slice()?;
        if !sums.len().is_multiple_of(self.record_width()) {
            return Err(PyValueError::new_err("sums must have record_width numbers for each resample"));
        }
        Ok(py.detach(|| self.0.resampled_estimates(sums, episodes)).into_pyarray(py))
    }
}

/// `None` for a column that the pass has left empty.
type Column<'py> = Option<Out<'py, f64>>;

fn column(py: Python<'_>, numbers: Vec<f64>) -> Column<'_> {
    (!numbers.is_empty()).then(|| numbers.into_pyarray(py))
}

#[derive(IntoPyObject)]
pub struct EpisodeTerms<'py> {
    mantissas: Column<'py>,
    scales: Column<'py>,
    returns: Column<'py>,
    per_decision: Column<'py>,
    first_values: Column<'py>,
    corrections: Column<'py>,
    residuals: Column<'py>,
    totals: StepTotals,
}

#[pyfunction]
pub fn episode_terms<'py>(py: Python<'py>, part: PassSpec, per_decision: bool) -> PyResult<EpisodeTerms<'py>> {
    let mut totals = StepTotals(Default::default());
    let [mantissas, scales, returns, per_decision, first_values, corrections, residuals] =
        part.run(py, |pass, poller| pass.terms(&mut totals.0, per_decision, poller))?.map(|it| column(py, it));
    Ok(EpisodeTerms { mantissas, scales, returns, per_decision, first_values, corrections, residuals, totals })
}

#[derive(IntoPyObject)]
pub struct DiscountAwareTerms<'py> {
    mantissas: Column<'py>,
    scales: Column<'py>,
    returns: Column<'py>,
}

#[pyfunction]
pub fn discount_aware<'py>(py: Python<'py>, part: PassSpec) -> PyResult<DiscountAwareTerms<'py>> {
    let [mantissas, scales, returns] =
        part.run(py, |pass, poller| pass.discount_aware(poller))?.map(|it| column(py, it));
    Ok(DiscountAwareTerms { mantissas, scales, returns })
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
    ratios: Ratios,
    by_state: In<f64>,
    heeds_certainty: In<bool>,
) -> PyResult<Out<'py, f64>> {
    let gaps = SupportGaps { by_state: by_state.as_slice()?, heeds_certainty: heeds_certainty.as_slice()? };
    let (log, ratios) = (log.log()?, ratios.ratios()?);
    Ok(py.detach(|| gaps.onward(&log, ratios))?.into_pyarray(py))
}

#[derive(IntoPyObject)]
pub struct Propensities<'py> {
    rows: Out<'py, f64>,
    inverses: Out<'py, f64>,
    squared_inverses: Out<'py, f64>,
    greatest: Out<'py, f64>,
    greatest_inverse: Out<'py, f64>,
}

#[pyfunction]
pub fn propensities<'py>(
    py: Python<'py>,
    log: LogSpec,
    probabilities: In<f64>,
    n_states: usize,
) -> PyResult<Propensities<'py>> {
    let (log, probabilities) = (log.log()?, probabilities.as_slice()?);
    check_len("probabilities", probabilities.len(), log.reward.len())?;
    let table = py.detach(|| log.propensities(probabilities, n_states))?;
    let [rows, inverses, squared_inverses, greatest, greatest_inverse] =
        columns(py, &table, |it| [it.rows, it.inverses, it.squared_inverses, it.greatest, it.greatest_inverse])?;
    Ok(Propensities { rows, inverses, squared_inverses, greatest, greatest_inverse })
}

#[pyfunction]
pub fn fingerprints<'py>(py: Python<'py>, log: LogSpec, states: In<u64>, actions: In<u64>) -> PyResult<Out<'py, u64>> {
    let (log, states, actions) = (log.log()?, states.as_slice()?, actions.as_slice()?);
    Ok(py.detach(|| log.fingerprints(states, actions))?.into_pyarray(py))
}
