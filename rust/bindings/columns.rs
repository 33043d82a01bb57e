//! The numbers that go with each step: ratios and value models.

use numpy::IntoPyArray;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyTuple;

use super::arrays::{In, Out, check_len};
use super::names::choose;
use super::sources::LogSpec;
use crate::importance::{self, Column, InputColumns, RowFolds};
use crate::ratio;

#[derive(FromPyObject)]
pub struct Lookup<'py> {
    by: PyBackedStr,
    values: In<'py, f64>,
    folds: Option<(In<'py, u8>, usize)>,
}

pub enum StepColumn<'py> {
    Constant(f64),
    Lookup(Lookup<'py>),
}

/// Not derived, as that would make an exception for each variant that it tries in vain.
impl<'py> FromPyObject<'_, 'py> for StepColumn<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<PyTuple>() {
            object.extract().map(Self::Lookup)
        } else {
            object.extract().map(Self::Constant)
        }
    }
}

impl StepColumn<'_> {
    pub fn column(&self) -> PyResult<Column<'_>> {
        match self {
            Self::Constant(value) => Ok(Column::Constant(*value)),
            Self::Lookup(Lookup { by, values, folds: Some((rows, count)) }) => {
                let (values, folds) = (values.as_slice()?, RowFolds { rows: rows.as_slice()?, count: *count });
                let [states, pairs] = [Column::ByStateAndFold(values, folds), Column::ByPairAndFold(values, folds)];
                choose("by", by, &[("state", states), ("pair", pairs)])
            }
            Self::Lookup(Lookup { by, values, folds: None }) => {
                let values = values.as_slice()?;
                choose(
                    "by",
                    by,
                    &[
                        ("state", Column::ByState(values)),
                        ("pair", Column::ByPair(values)),
                        ("row", Column::ByRow(values)),
                    ],
                )
            }
        }
    }
}

#[derive(FromPyObject)]
pub struct Ratios<'py> {
    target: StepColumn<'py>,
    behavior: Option<StepColumn<'py>>,
    clip: f64,
    staying: Option<In<'py, f64>>,
}

impl Ratios<'_> {
    pub fn ratios(&self) -> PyResult<importance::Ratios<'_>> {
        let behavior = self.behavior.as_ref().map(StepColumn::column).transpose()?;
        let staying = self.staying.as_ref().map(|staying| staying.as_slice()).transpose()?;
        Ok(importance::Ratios { target: self.target.column()?, behavior, clip: self.clip, staying })
    }
}

#[derive(FromPyObject)]
pub struct ValueModel<'py> {
    q: StepColumn<'py>,
    v: StepColumn<'py>,
}

pub fn input_columns<'a>(
    ratios: Option<&'a Ratios>,
    value_model: Option<&'a ValueModel>,
) -> PyResult<InputColumns<'a>> {
    let value_model = value_model.map(|model| PyResult::Ok([model.q.column()?, model.v.column()?])).transpose()?;
    Ok(InputColumns { ratios: ratios.map(Ratios::ratios).transpose()?, value_model })
}

#[pyfunction]
pub fn pair_ratios<'py>(py: Python<'py>, target: In<f64>, behavior: In<f64>, clip: f64) -> PyResult<Out<'py, f64>> {
    let (target, behavior) = (target.as_slice()?, behavior.as_slice()?);
    check_len("behavior", behavior.len(), target.len())?;
    Ok(py.detach(|| ratio::pair_ratios(target, behavior, clip))?.into_pyarray(py))
}

#[pyfunction]
pub fn step_ratios<'py>(py: Python<'py>, log: LogSpec, ratios: Ratios) -> PyResult<Out<'py, f64>> {
    let (log, ratios) = (log.log()?, ratios.ratios()?);
    Ok(py.detach(|| ratios.by_row(&log))?.into_pyarray(py))
}

#[pyfunction]
pub fn largest_of_two_actions(py: Python, log: LogSpec, ratios: Ratios, slack: f64) -> PyResult<f64> {
    let (log, ratios) = (log.log()?, ratios.ratios()?);
    Ok(py.detach(|| ratios.largest_of_two_actions(&log, slack))?)
}
