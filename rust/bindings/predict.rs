//! Value tables.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

use super::arrays::{In, InOut, check_len, records_mut};
use super::columns::{Ratios, StepColumn, ValueModel, input_columns};
use super::host::{Role, WorkerResults};
use super::moments::Named;
use super::names::choose;
use super::sources::SourceSpec;
use crate::accumulate::{
    Cells, OrdinaryMoments, PredictionJob, RangedMoments, RangedWeightedMoments, ReturnMoments, ReturnsJob, TableSpec,
    Tail, VisitMoments, WeightedMoments,
};
use crate::importance::{Column, DiscountAware, EveryReturn, Ordinary, PerDecision, PerTrajectory, Return};

#[derive(Clone, Copy)]
enum Estimator {
    Return,
    EveryReturn,
    Is,
    Wis,
    Dais,
    Wdais,
    PerDecision,
}

const RECURSIONS: &[(&str, Estimator)] = &[
    ("return", Estimator::Return),
    ("every return", Estimator::EveryReturn),
    ("is", Estimator::Is),
    ("wis", Estimator::Wis),
    ("dais", Estimator::Dais),
    ("wdais", Estimator::Wdais),
    ("per decision", Estimator::PerDecision),
];
const CELLS: &[(&str, Cells)] = &[("states", Cells::States), ("pairs", Cells::Pairs), ("episode", Cells::Episode)];

/// Calls the macro `$then` with the moments that an estimator fills, and a function that makes its recursion
/// from γ, whether the action is given, and the baseline.
macro_rules! with_estimator {
    ($recursion:expr, $cells:expr, $keeps_extremes:expr, $then:ident) => {
        match choose("recursion", $recursion, RECURSIONS)? {
            Estimator::Return if $cells == Cells::Episode => $then!(ReturnMoments, |gamma, _, _| Return::new(gamma)),
            Estimator::Return if $keeps_extremes => $then!(RangedMoments, |gamma, _, _| Return::new(gamma)),
            Estimator::Return => $then!(VisitMoments, |gamma, _, _| Return::new(gamma)),
            Estimator::EveryReturn => $then!(RangedWeightedMoments, |gamma, _, _| EveryReturn(Return::new(gamma))),
            Estimator::Wis if $keeps_extremes => {
                $then!(RangedWeightedMoments, |gamma, given, _| PerTrajectory::new(gamma, given))
            }
            Estimator::Wis => $then!(WeightedMoments, |gamma, given, _| PerTrajectory::new(gamma, given)),
            Estimator::Wdais => $then!(RangedWeightedMoments, |gamma, given, _| DiscountAware::new(gamma, given)),
            Estimator::Is => $then!(OrdinaryMoments, |gamma, given, baseline| {
                Ordinary { weighted: PerTrajectory::new(gamma, given), baseline }
            }),
            Estimator::Dais => $then!(OrdinaryMoments, |gamma, given, baseline| {
                Ordinary { weighted: DiscountAware::new(gamma, given), baseline }
            }),
            Estimator::PerDecision => $then!(OrdinaryMoments, PerDecision::new),
        }
    };
}

#[derive(FromPyObject)]
pub struct PredictionSpec<'py> {
    cells: PyBackedStr,
    n_states: usize,
    n_actions: usize,
    gamma: f64,
    every_visit: bool,
    keeps_extremes: bool,
    recursion: PyBackedStr,
    ratios: Option<Ratios<'py>>,
    value_model: Option<ValueModel<'py>>,
    baseline: f64,
    tail: StepColumn<'py>,
    lookahead: Option<usize>,
    window: Option<u32>,
    sampling_weights: Option<In<'py, f64>>,
}

fn tail<'a>(given: &'a StepColumn) -> PyResult<Tail<'a>> {
    match given.column()? {
        Column::Constant(value) => Ok(Tail::Constant(value)),
        Column::ByState(values) => Ok(Tail::ByState(values)),
        _ => Err(PyValueError::new_err("a tail has one value for each state")),
    }
}

impl PredictionSpec<'_> {
    fn table(&self) -> PyResult<TableSpec<'_>> {
        let &Self { n_states, n_actions, gamma, every_visit, window, lookahead, .. } = self;
        let cells = choose("cells", &self.cells, CELLS)?;
        let tail = tail(&self.tail)?;
        let input_columns = input_columns(self.ratios.as_ref(), self.value_model.as_ref())?;
        let sampling_weights = self.sampling_weights.as_ref().map(|weights| weights.as_slice()).transpose()?;
        Ok(TableSpec {
            cells,
            n_states,
            n_actions,
            gamma,
            every_visit,
            window,
            tail,
            lookahead,
            sampling_weights,
            input_columns,
        })
    }
}

/// Adds `episodes` to `moments`.
#[pyfunction]
#[pyo3(signature = (source, spec, role, episodes=0, moments=None))]
pub fn predict(
    py: Python,
    source: SourceSpec,
    spec: PredictionSpec,
    role: Role,
    episodes: u64,
    mut moments: Option<InOut<f64>>,
) -> PyResult<WorkerResults> {
    let (source, table) = (source.source()?, spec.table()?);
    let moments = moments.as_mut().map(|moments| moments.as_slice_mut()).transpose()?.unwrap_or_default();
    macro_rules! run {
        ($moments:ty, $new:expr) => {{
            if matches!(role, Role::Driver { .. }) {
                check_len("moments", moments.len(), table.n_cells() * <$moments>::WIDTH)?;
            }
            let (total, new): (&mut [$moments], fn(f64, bool, f64) -> _) = (records_mut(moments)?, $new);
            let recursion = new(spec.gamma, table.cells == Cells::Pairs, spec.baseline);
            let job = PredictionJob::<_, $moments>::new(&*source, &table, recursion);
            role.perform(py, &job, |runner| {
                runner.run(&(), episodes, |entries| {
                    entries.merge_into(total);
                    Ok(())
                })
            })
        }};
    }
    with_estimator!(&spec.recursion, table.cells, spec.keeps_extremes, run)
}

/// Writes the return of each episode to a driver's `found`, which says how many to play.
#[pyfunction]
#[pyo3(signature = (source, gamma, tail_values, role, found=None))]
pub fn returns(
    py: Python,
    source: SourceSpec,
    gamma: f64,
    tail_values: StepColumn,
    role: Role,
    mut found: Option<InOut<f64>>,
) -> PyResult<WorkerResults> {
    let source = source.source()?;
    let job = ReturnsJob { source: &*source, gamma, tail: tail(&tail_values)? };
    let (found, mut done) = (found.as_mut().map(|found| found.as_slice_mut()).transpose()?.unwrap_or_default(), 0);
    role.perform(py, &job, |runner| {
        runner.run(&(), found.len() as u64, |part| {
            found[done..][..part.len()].copy_from_slice(&part);
            done += part.len();
            Ok(())
        })
    })
}

/// The kind of moments that [`predict`] fills.
#[pyfunction]
pub fn moments_kind(recursion: &str, cells: &str, keeps_extremes: bool) -> PyResult<&'static str> {
    let cells = choose("cells", cells, CELLS)?;
    macro_rules! kind {
        ($moments:ty, $new:expr) => {
            <$moments>::KIND
        };
    }
    Ok(with_estimator!(recursion, cells, keeps_extremes, kind))
}
