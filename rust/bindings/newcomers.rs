//! The states that one chunk meets and its census lacks. Nothing that chunks share changes while they play.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyInt};

use super::census::{Census, Labels, find_object, is_plain, push_object, uniform};
use super::host::with_gil;
use crate::error::{Error, Place, Result};
use crate::generate::WordTable;
use crate::model::Policy;

/// What is done with a new state.
#[derive(FromPyObject)]
pub struct Meeting {
    /// Takes its label and the mask of its legal actions, as bytes. Gives the index of an action, or the
    /// probabilities of all, or `None`. Without it, the policy is uniform.
    policy: Option<Py<PyAny>>,
    /// Makes something that can `add` labels which are not plain, and then `check` them.
    watch: Py<PyAny>,
    pub max_states: usize,
}

pub struct Newcomers<'a> {
    known: &'a Census,
    meeting: &'a Meeting,
    pub met: Census,
    /// In the current state, if it is about to be met or confirmed.
    pub allowed: Vec<bool>,
    row: Vec<f64>,
    watch: Option<Py<PyAny>>,
}

impl<'a> Newcomers<'a> {
    pub fn new(known: &'a Census, meeting: &'a Meeting) -> Self {
        let n_actions = known.policy.n_actions;
        let met = Python::attach(|py| Census::empty(py, known.width(), n_actions));
        Self { known, meeting, met, allowed: vec![false; n_actions], row: vec![0.0; n_actions], watch: None }
    }

    pub fn label<'py>(&self, py: Python<'py>, index: usize) -> PyResult<Bound<'py, PyAny>> {
        match index.checked_sub(self.known.policy.n_states()) {
            Some(place) => self.met.label(py, place),
            None => self.known.label(py, index),
        }
    }

    /// The index of a plain simulator's label, if it has been met.
    #[inline(always)]
    pub fn find_object(&self, label: &Bound<PyAny>) -> PyResult<Option<u32>> {
        for census in [self.known, &self.met] {
            if let Labels::Objects { indices, .. } = &census.labels
                && let Some(index) = find_object(indices, label).map_err(|error| unhashable(error, label))?
            {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    pub fn meet_object(&mut self, label: &Bound<PyAny>) -> Result<u32> {
        let py = label.py();
        if let Labels::Objects { list, indices } = &self.met.labels {
            push_object(list, indices, label, self.next_index())?;
        }
        if !is_plain(label) {
            let watch = self.watch.take().map_or_else(|| self.meeting.watch.call0(py), Ok)?;
            self.watch.insert(watch).call_method1(py, "add", (label,))?;
        }
        self.admit()
    }

    pub fn known_words(&self) -> Option<&WordTable> {
        words(self.known)
    }

    pub fn find_words(&self, label: &[i64]) -> Option<u32> {
        let among_met = || Some(words(&self.met)?.find(label)? + self.known.policy.n_states() as u32);
        words(self.known)?.find(label).or_else(among_met)
    }

    pub fn meet_words(&mut self, label: &[i64]) -> Result<u32> {
        if let Labels::Words(table) = &mut self.met.labels {
            table.push(label)?;
        }
        self.admit()
    }

    /// That the actions which are `allowed` now are those that this index had at first.
    pub fn confirm(&mut self, index: u32) -> Result<u32> {
        let (state, n_actions) = (index as usize, self.allowed.len());
        let (census, place) = match state.checked_sub(self.known.policy.n_states()) {
            Some(place) => (&self.met, place),
            None => (self.known, state),
        };
        if census.allowed[place * n_actions..][..n_actions] != self.allowed {
            let problem = "observe gives this label to states whose legal actions differ, so no table can act in it";
            return Err(Place::state(state).invalid(problem));
        }
        self.allowed.fill(false);
        Ok(index)
    }

    fn next_index(&self) -> usize {
        self.known.policy.n_states() + self.met.policy.n_states()
    }

    /// Gives the latest label its legal actions and its row of the policy.
    fn admit(&mut self) -> Result<u32> {
        let index = self.next_index();
        if index >= self.meeting.max_states {
            return Err(too_many(index));
        }
        if !self.allowed.contains(&true) {
            let problem = "legal gives no action here, but the episode has not ended: have step say that it has";
            return Err(Place::state(index).invalid(problem));
        }
        match &self.meeting.policy {
            Some(policy) => with_gil(|py| self.ask(policy.bind(py), index))?,
            None => uniform(&self.allowed, &mut self.row),
        }
        self.met.push_rows(&self.allowed, &self.row)?;
        self.allowed.fill(false);
        Ok(index as u32)
    }

    fn ask(&mut self, policy: &Bound<PyAny>, index: usize) -> Result<()> {
        let (py, n_actions) = (policy.py(), self.row.len());
        let answer = policy.call1((self.label(py, index)?, PyBytes::new(py, bytemuck::cast_slice(&self.allowed))))?;
        if answer.is_none() {
            self.row.fill(0.0);
        } else if answer.is_instance_of::<PyInt>() {
            self.row.fill(0.0);
            self.row[answer.extract::<usize>()?] = 1.0;
        } else {
            self.row.copy_from_slice(&answer.extract::<Vec<f64>>()?);
            Policy::check_row(index, &self.row)?;
        }
        match (0..n_actions).find(|&action| self.row[action] > 0.0 && !self.allowed[action]) {
            Some(action) => Err(Place::pair(index * n_actions + action, n_actions)
                .invalid("the policy takes this action, which is not allowed")),
            None => Ok(()),
        }
    }

    /// At the end of the chunk, whose `outcome` may be an error in a state that nothing else has the label of.
    pub fn finish<T>(self, outcome: Result<T>) -> Result<(T, Census)> {
        Python::attach(|py| {
            self.watch.iter().try_for_each(|watch| watch.call_method0(py, "check").map(drop))?;
            outcome.map_err(|error| labelled(py, error, |index| self.label(py, index)))
        })
        .map(|value| (value, self.met))
    }
}

#[inline(always)]
fn words(census: &Census) -> Option<&WordTable> {
    match &census.labels {
        Labels::Words(table) => Some(table),
        Labels::Objects { .. } => None,
    }
}

/// For the state with this index, which is one too many.
pub fn too_many(index: usize) -> Error {
    Place::state(index).invalid(format!(
        "with this one, the states pass max_states={index}. Give the simulator an observe= that tells fewer of them \
         apart, or a greater max_states. Policy.from_rule needs no table"
    ))
}

/// The error, with the `label` of its state as an attribute.
pub fn labelled<'py>(py: Python<'py>, error: Error, label: impl Fn(usize) -> PyResult<Bound<'py, PyAny>>) -> Error {
    let Error::Fault { place: Place { state: Some(index), .. }, .. } = error else { return error };
    let error = PyErr::from(error);
    label(index).and_then(|label| error.value(py).setattr("label", label)).err().unwrap_or(error).into()
}

#[cold]
fn unhashable(error: PyErr, label: &Bound<PyAny>) -> PyErr {
    if !error.is_instance_of::<PyTypeError>(label.py()) {
        return error;
    }
    PyTypeError::new_err(format!(
        "the state {label:?} is not hashable, so it cannot be a label. Make it a tuple, or give the simulator an \
         observe= that does"
    ))
}
