//! Steps a simulator that is written as plain Python functions.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::newcomers::Newcomers;
use super::random::Random;
use crate::error::Result;
use crate::generate::{Agent, Answer, Simulator, Stepper};
use crate::luck::Luck;
use crate::model::Policy;

#[derive(FromPyObject)]
pub struct Functions {
    reset: Py<PyAny>,
    step: Py<PyAny>,
    observe: Option<Py<PyAny>>,
    reset_to: Option<Py<PyAny>>,
    /// Gives the indices of the actions.
    legal: Option<Py<PyAny>>,
    /// Gives the index of an action.
    rule: Option<Py<PyAny>>,
    /// What `step` is given for each action.
    actions: Py<PyTuple>,
    /// Makes an `rng`.
    random: Py<PyAny>,
    /// Whether each episode has an `rng` of its own, which tells Gymnasium to seed its environment again.
    reseeds: bool,
}

impl Functions {
    pub fn play(&self, agent: &mut Agent, newcomers: Option<&mut Newcomers>) -> Result<()> {
        Python::attach(|py| {
            let (state, rng) = (py.None().into_bound(py), self.new_rng(py)?);
            agent.play(&mut Playing { functions: self, newcomers, state, rng })
        })
    }

    fn new_rng<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, Random>> {
        Ok(self.random.bind(py).call1((0,))?.cast_into()?)
    }
}

impl Simulator for Functions {
    fn serve(&self, agent: &mut Agent) -> Result<()> {
        self.play(agent, None)
    }
}

struct Playing<'a, 'census, 'py> {
    functions: &'a Functions,
    newcomers: Option<&'a mut Newcomers<'census>>,
    state: Bound<'py, PyAny>,
    rng: Bound<'py, Random>,
}

impl Playing<'_, '_, '_> {
    #[inline(always)]
    fn index(&mut self) -> Result<i64> {
        let (state, Functions { observe, legal, .. }) = (&self.state, self.functions);
        let observed = observe.as_ref().map(|observe| observe.bind(state.py()).call1((state,))).transpose()?;
        let label = observed.as_ref().unwrap_or(state);
        if let Some(newcomers) = &mut self.newcomers {
            let found = newcomers.find_object(label)?;
            if let Some(index) = found.filter(|_| legal.is_none() || observe.is_none()) {
                return Ok(index.into());
            }
            match legal {
                Some(legal) => {
                    for action in legal.bind(state.py()).call1((state,))?.try_iter()? {
                        newcomers.allowed[action?.extract::<usize>()?] = true;
                    }
                }
                None => newcomers.allowed.fill(true),
            }
            return match found {
                Some(index) => newcomers.confirm(index),
                None => newcomers.meet_object(label),
            }
            .map(i64::from);
        }
        let rule = match observed {
            Some(_) => "with n_states, observe must return an integer, the index of a state",
            None => "with n_states and without observe=, a state must be an integer",
        };
        Ok(label.extract().map_err(|_| wrong_type(rule, label))?)
    }
}

impl Stepper for Playing<'_, '_, '_> {
    fn reset(&mut self, index: Option<u32>, luck: Luck) -> Result<i64> {
        let (py, functions) = (self.state.py(), self.functions);
        if functions.reseeds {
            self.rng = functions.new_rng(py)?;
        }
        self.rng.borrow_mut().0 = luck;
        let label = |index: u32| match &self.newcomers {
            Some(newcomers) => newcomers.label(py, index as usize),
            None => Ok(index.into_pyobject(py)?.into_any()),
        };
        self.state = match (index.map(label).transpose()?, &functions.reset_to) {
            (None, _) => functions.reset.bind(py).call1((&self.rng,))?,
            (Some(label), Some(reset_to)) => reset_to.bind(py).call1((label, &self.rng))?,
            (Some(label), None) => label,
        };
        self.index()
    }

    #[inline(always)]
    fn step(&mut self, action: u32, luck: Luck) -> Result<Answer> {
        let (py, functions) = (self.state.py(), self.functions);
        self.rng.borrow_mut().0 = luck;
        let action = functions.actions.bind(py).get_borrowed_item(action as usize)?;
        let answer = functions.step.bind(py).call1((&self.state, action, &self.rng))?;
        let items = answer.cast::<PyTuple>().ok().map(|items| (items, items.len()));
        let (items, len) = items
            .filter(|(_, len)| matches!(len, 3 | 4))
            .ok_or_else(|| wrong_type("step must return (next_state, reward, terminated[, truncated])", &answer))?;
        self.state = items.get_item(0)?;
        let reward = items.get_borrowed_item(1)?;
        let reward = reward.extract().map_err(|_| wrong_type("a reward must be a number", &reward))?;
        let terminated = flag(&*items.get_borrowed_item(2)?)?;
        let truncated = len == 4 && flag(&*items.get_borrowed_item(3)?)?;
        Ok(Answer { index: if terminated { -1 } else { self.index()? }, reward, terminated, truncated })
    }

    #[inline(always)]
    fn rule(&mut self, luck: Luck) -> Result<Option<u32>> {
        let Some(rule) = &self.functions.rule else { return Ok(None) };
        self.rng.borrow_mut().0 = luck;
        Ok(Some(rule.bind(self.state.py()).call1((&self.state, &self.rng))?.extract()?))
    }

    fn newcomers(&self) -> Option<&Policy> {
        self.newcomers.as_ref().map(|newcomers| &newcomers.met.policy)
    }
}

fn flag(value: &Bound<PyAny>) -> PyResult<bool> {
    value.is_truthy().map_err(|_| wrong_type("terminated and truncated must be true or false", value))
}

fn wrong_type(rule: &str, value: &Bound<PyAny>) -> PyErr {
    PyTypeError::new_err(format!("{rule}, not {value:?}"))
}
