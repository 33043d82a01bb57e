//! Steps a simulator that is written as plain Python functions.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::error::Result;
use crate::generate::{Agent, Beginning, Simulator};
use crate::random::Draws;

/// The `rng` that a simulator's functions are given.
#[pyclass(module = "mcrs._native")]
pub struct Random(Draws);

#[pymethods]
impl Random {
    /// A float from 0 up to, but not including, 1.
    fn random(&mut self) -> f64 {
        self.0.fraction()
    }

    /// An integer from 0 up to, but not including, `n`.
    #[pyo3(signature = (n, /))]
    fn integers(&mut self, n: i64) -> PyResult<usize> {
        if n < 1 {
            return Err(PyValueError::new_err(format!("rng.integers(n) needs n of at least 1, not {n}")));
        }
        Ok(self.0.below(n as usize))
    }

    /// A standard normal variate.
    fn normal(&mut self) -> f64 {
        self.0.normal()
    }
}

#[derive(FromPyObject)]
pub struct Functions {
    reset: Py<PyAny>,
    step: Py<PyAny>,
    observe: Option<Py<PyAny>>,
    reset_to: Option<Py<PyAny>>,
}

impl Functions {
    fn index(&self, state: &Bound<PyAny>) -> PyResult<i64> {
        match &self.observe {
            Some(observe) => {
                let index = observe.bind(state.py()).call1((state,))?;
                index.extract().map_err(|_| wrong_type("observe must return an integer, the index of a state", &index))
            }
            None => state.extract().map_err(|_| wrong_type("without observe=, a state must be an integer", state)),
        }
    }
}

fn flag(value: &Bound<PyAny>) -> PyResult<bool> {
    value.is_truthy().map_err(|_| wrong_type("terminated and truncated must be true or false", value))
}

fn wrong_type(rule: &str, value: &Bound<PyAny>) -> PyErr {
    PyTypeError::new_err(format!("{rule}, not {value:?}"))
}

impl Simulator for Functions {
    fn serve(&self, agent: &mut Agent, draws: Draws) -> Result<()> {
        Python::attach(|py| {
            let (rng, step) = (Bound::new(py, Random(draws))?, self.step.bind(py));
            while let Some(beginning) = agent.begin() {
                let mut state = match (beginning, &self.reset_to) {
                    (Beginning::Reset, _) => self.reset.bind(py).call1((&rng,))?,
                    (Beginning::ResetTo(index), Some(reset_to)) => reset_to.bind(py).call1((index, &rng))?,
                    (Beginning::ResetTo(index), None) => index.into_pyobject(py).map_err(PyErr::from)?.into_any(),
                };
                let mut next_action = Some(agent.first_action(self.index(&state)?)?);
                while let Some(action) = next_action {
                    let answer = step.call1((state, action, &rng))?;
                    let items = answer.cast::<PyTuple>().ok().filter(|items| matches!(items.len(), 3 | 4));
                    let items = items.ok_or_else(|| {
                        wrong_type("step must return (next_state, reward, terminated[, truncated])", &answer)
                    })?;
                    state = items.get_item(0)?;
                    let reward = items.get_borrowed_item(1)?;
                    let reward = reward.extract().map_err(|_| wrong_type("a reward must be a number", &reward))?;
                    let terminated = flag(&*items.get_borrowed_item(2)?)?;
                    let truncated = items.len() == 4 && flag(&*items.get_borrowed_item(3)?)?;
                    let index = if terminated { -1 } else { self.index(&state)? };
                    next_action = agent.record(index, reward, terminated, truncated)?;
                }
            }
            Ok(())
        })
    }

    fn is_compiled(&self) -> bool {
        false
    }
}
