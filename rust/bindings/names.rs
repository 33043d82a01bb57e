//! The strings that stand for choices.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// The one of `choices` that is called `name`. `what` is the field or argument that gave it.
pub fn choose<T: Copy>(what: &str, name: &str, choices: &[(&str, T)]) -> PyResult<T> {
    choices.iter().find(|(known, _)| *known == name).map(|&(_, choice)| choice).ok_or_else(|| {
        let known: Vec<&str> = choices.iter().map(|&(known, _)| known).collect();
        PyValueError::new_err(format!("{what} must be one of {known:?}, not {name:?}"))
    })
}
