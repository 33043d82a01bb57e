//! The states of a simulator that have been found: their labels, their legal actions, and the policy in them.

use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::arrays::{In, Out, check_len};
use crate::error::Result;
use crate::generate::WordTable;
use crate::memory;
use crate::model::Policy;

pub enum Labels {
    Objects { list: Py<PyList>, indices: Py<PyDict> },
    Words(WordTable),
}

#[pyclass(module = "mcrs._native")]
pub struct Census {
    pub labels: Labels,
    pub allowed: Vec<bool>,
    pub policy: Policy,
}

#[pymethods]
impl Census {
    /// `labels` is a list or, with a `width`, an array of so many words for each.
    #[new]
    fn new(
        labels: &Bound<PyAny>,
        width: Option<usize>,
        allowed: In<bool>,
        rows: In<f64>,
        n_actions: usize,
    ) -> PyResult<Self> {
        let mut census = Self::empty(labels.py(), width, n_actions);
        census.add(labels, allowed, rows)?;
        Ok(census)
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let rows = PyArray1::from_slice(py, &self.policy.probabilities);
        (self.labels(py, 0), self.width(), self.allowed(py, 0), rows, self.policy.n_actions).into_pyobject(py)
    }

    fn __len__(&self) -> usize {
        self.policy.n_states()
    }

    /// Of the states from `first` on, in the form that `new` takes.
    fn labels<'py>(&self, py: Python<'py>, first: usize) -> Bound<'py, PyAny> {
        match &self.labels {
            Labels::Objects { list, .. } => list.bind(py).get_slice(first, self.__len__()).into_any(),
            Labels::Words(table) => PyArray1::from_slice(py, &table.words()[first * table.width()..]).into_any(),
        }
    }

    fn allowed<'py>(&self, py: Python<'py>, first: usize) -> Out<'py, bool> {
        PyArray1::from_slice(py, &self.allowed[first * self.policy.n_actions..])
    }

    fn probabilities<'py>(&self, py: Python<'py>) -> Out<'py, f64> {
        PyArray1::from_slice(py, &self.policy.probabilities)
    }

    /// The indices in the order of their labels, if those are words.
    fn order<'py>(&self, py: Python<'py>) -> Option<Out<'py, u32>> {
        let Labels::Words(table) = &self.labels else { return None };
        Some(py.detach(|| table.order()).into_pyarray(py))
    }
}

impl Census {
    pub fn empty(py: Python, width: Option<usize>, n_actions: usize) -> Self {
        let objects = || Labels::Objects { list: PyList::empty(py).unbind(), indices: PyDict::new(py).unbind() };
        let labels = width.map_or_else(objects, |width| Labels::Words(WordTable::new(width)));
        Self { labels, allowed: Vec::new(), policy: Policy::empty(n_actions) }
    }

    pub fn width(&self) -> Option<usize> {
        match &self.labels {
            Labels::Objects { .. } => None,
            Labels::Words(table) => Some(table.width()),
        }
    }

    /// An object, or a tuple of words.
    pub fn label<'py>(&self, py: Python<'py>, index: usize) -> PyResult<Bound<'py, PyAny>> {
        match &self.labels {
            Labels::Objects { list, .. } => list.bind(py).get_item(index),
            Labels::Words(table) => Ok(PyTuple::new(py, table.label(index))?.into_any()),
        }
    }

    fn add(&mut self, labels: &Bound<PyAny>, allowed: In<bool>, rows: In<f64>) -> PyResult<()> {
        let count = match &mut self.labels {
            Labels::Objects { list, indices } => {
                for (index, label) in labels.try_iter()?.enumerate() {
                    push_object(list, indices, &label?, index)?;
                }
                labels.len()?
            }
            Labels::Words(table) => {
                let words: In<i64> = labels.extract()?;
                words.as_slice()?.chunks_exact(table.width()).try_for_each(|label| table.push(label))?;
                table.words().len() / table.width()
            }
        };
        check_len("allowed", allowed.len()?, count * self.policy.n_actions)?;
        check_len("rows", rows.len()?, count * self.policy.n_actions)?;
        Ok(self.push_rows(allowed.as_slice()?, rows.as_slice()?)?)
    }

    pub fn push_rows(&mut self, allowed: &[bool], rows: &[f64]) -> Result<()> {
        memory::append(&mut self.allowed, allowed)?;
        self.policy.extend(rows)
    }

    /// Adds those of the states that a chunk `met` which are new here too, and gives the index of each.
    /// Unless it `keeps_rows`, the policy in them becomes uniform.
    pub fn absorb(&mut self, py: Python, met: &Self, keeps_rows: bool) -> Result<Vec<u32>> {
        let n_actions = self.policy.n_actions;
        let (mut found, mut row) = (memory::room(met.__len__())?, vec![0.0; n_actions]);
        for place in 0..met.__len__() {
            let next = self.__len__();
            let known = match (&mut self.labels, &met.labels) {
                (Labels::Words(table), Labels::Words(own)) => {
                    let known = table.find(own.label(place));
                    if known.is_none() {
                        table.push(own.label(place))?;
                    }
                    known
                }
                (Labels::Objects { list, indices }, _) => {
                    let label = met.label(py, place)?;
                    let known = find_object(indices, &label)?;
                    if known.is_none() {
                        push_object(list, indices, &label, next)?;
                    }
                    known
                }
                _ => unreachable!("a chunk keeps its labels as its census does"),
            };
            found.push(known.unwrap_or(next as u32));
            if known.is_none() {
                let pairs = place * n_actions..(place + 1) * n_actions;
                match keeps_rows {
                    true => row.copy_from_slice(&met.policy.probabilities[pairs.clone()]),
                    false => uniform(&met.allowed[pairs.clone()], &mut row),
                }
                self.push_rows(&met.allowed[pairs], &row)?;
            }
        }
        Ok(found)
    }
}

pub fn uniform(allowed: &[bool], row: &mut [f64]) {
    let share = 1.0 / allowed.iter().filter(|&&is_allowed| is_allowed).count() as f64;
    row.iter_mut().zip(allowed).for_each(|(probability, &is_allowed)| *probability = f64::from(is_allowed) * share);
}

#[inline(always)]
pub fn find_object(indices: &Py<PyDict>, label: &Bound<PyAny>) -> PyResult<Option<u32>> {
    indices.bind(label.py()).get_item(label)?.map(|index| index.extract()).transpose()
}

pub fn push_object(list: &Py<PyList>, indices: &Py<PyDict>, label: &Bound<PyAny>, index: usize) -> PyResult<()> {
    list.bind(label.py()).append(label)?;
    indices.bind(label.py()).set_item(label, index)
}

/// Whether a label is made of nothing but Python's own numbers, text, `None` and tuples, which cannot change.
#[pyfunction]
pub fn is_plain(label: &Bound<PyAny>) -> bool {
    fn within(label: &Bound<PyAny>, depth: usize) -> bool {
        label.is_instance_of::<PyInt>()
            || label.is_exact_instance_of::<PyString>()
            || label.is_none()
            || label.is_exact_instance_of::<PyBytes>()
            || label.cast_exact::<PyFloat>().is_ok_and(|number| !number.value().is_nan())
            || label.cast::<PyTuple>().is_ok_and(|items| depth > 0 && items.iter().all(|it| within(&it, depth - 1)))
    }
    within(label, 32)
}

/// From a worker, it comes as its pickle.
impl Serialize for Census {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let pickled = Python::attach(|py| -> PyResult<Vec<u8>> {
            py.import("pickle")?.call_method1("dumps", (self.__getnewargs__(py)?,))?.extract()
        });
        pickled.map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Census {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let pickled = Vec::<u8>::deserialize(deserializer)?;
        let census = Python::attach(|py| {
            let arguments = py.import("pickle")?.call_method1("loads", (PyBytes::new(py, &pickled),))?;
            let (labels, width, allowed, rows, n_actions) = arguments.extract()?;
            Self::new(&labels, width, allowed, rows, n_actions)
        });
        census.map_err(de::Error::custom)
    }
}
