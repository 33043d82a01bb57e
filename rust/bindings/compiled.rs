//! Runs a simulator that Numba has compiled, which calls the agent through the C ABI.
//!
//! Only compiled code can hold a compiled state, so the loop over steps is in `sources/compiled.py`.

use std::collections::HashMap;

use pyo3::prelude::*;

use crate::error::{Error, Result};
use crate::generate::{Agent, Beginning, Simulator};
use crate::random::Draws;

/// `play(session, draws)` takes two addresses, which it uses only during the call, and only by way of
/// the functions below. Each of those therefore gets a valid and exclusive reference.
#[derive(FromPyObject)]
pub struct Compiled {
    play: Py<PyAny>,
}

struct Session<'s, 'a, 'interrupts, 'host> {
    agent: &'s mut Agent<'a, 'interrupts, 'host>,
    error: Option<Error>,
}

impl Simulator for Compiled {
    fn serve(&self, agent: &mut Agent, mut draws: Draws) -> Result<()> {
        let mut session = Session { agent, error: None };
        let addresses = ((&raw mut session).expose_provenance(), (&raw mut draws).expose_provenance());
        Python::attach(|py| self.play.call1(py, addresses))?;
        session.error.map_or(Ok(()), Err)
    }

    fn is_compiled(&self) -> bool {
        true
    }
}

// A non-negative answer is an action. Any other ends the episode, and says how to begin the next.
const STOP: i64 = -1;
const RESET: i64 = -2;
/// Less the index of the state.
const RESET_TO: i64 = -3;

impl Session<'_, '_, '_, '_> {
    #[inline(always)]
    fn answer(&mut self, action: Option<u32>) -> i64 {
        action.map_or_else(|| begin(self), i64::from)
    }

    #[cold]
    fn fail(&mut self, error: Error) -> i64 {
        self.error = Some(error);
        STOP
    }
}

#[inline(always)]
extern "C" fn begin(session: &mut Session) -> i64 {
    match session.agent.begin() {
        Some(Beginning::Reset) => RESET,
        Some(Beginning::ResetTo(state)) => RESET_TO - i64::from(state),
        None => STOP,
    }
}

// The simulator waits for each answer. So the commonest ones are given without further calls.

extern "C" fn first_action(session: &mut Session, state: i64) -> i64 {
    #[inline(never)]
    extern "C" fn in_full(session: &mut Session, state: i64) -> i64 {
        session.agent.first_action(state).map_or_else(|error| session.fail(error), i64::from)
    }
    session.agent.first_action_at_once(state).map_or_else(|| in_full(session, state), i64::from)
}

extern "C" fn record(session: &mut Session, state: i64, reward: f64, terminated: i64, truncated: i64) -> i64 {
    #[inline(never)]
    extern "C" fn in_full(session: &mut Session, state: i64, reward: f64, terminated: i64, truncated: i64) -> i64 {
        match session.agent.record(state, reward, terminated != 0, truncated != 0) {
            Ok(action) => session.answer(action),
            Err(error) => session.fail(error),
        }
    }
    match session.agent.record_at_once(state, reward, terminated != 0, truncated != 0) {
        Some(action) => session.answer(action),
        None => in_full(session, state, reward, terminated, truncated),
    }
}

extern "C" fn refill(draws: &mut Draws) {
    draws.refill();
}

extern "C" fn normal(draws: &mut Draws) -> f64 {
    draws.normal()
}

/// The addresses of the functions that compiled code calls.
#[pyfunction]
pub fn agent_calls() -> HashMap<&'static str, usize> {
    let calls = [
        ("begin", begin as *const ()),
        ("first_action", first_action as _),
        ("record", record as _),
        ("refill", refill as _),
        ("normal", normal as _),
    ];
    calls.into_iter().map(|(name, call)| (name, call.expose_provenance())).collect()
}
