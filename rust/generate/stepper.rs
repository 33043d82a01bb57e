//! What an agent needs to know of a simulator.

use super::Limits;
use crate::error::Result;
use crate::luck::Luck;
use crate::model::{Policy, Start};

/// A simulator in the middle of an episode.
pub trait Stepper {
    /// Begins an episode, in the state with this index if there is one, and gives the index of its first state.
    fn reset(&mut self, index: Option<u32>, luck: Luck) -> Result<i64>;

    fn step(&mut self, action: u32, luck: Luck) -> Result<Answer>;

    /// The action of a rule that stands in for the policy.
    fn rule(&mut self, _: Luck) -> Result<Option<u32>> {
        Ok(None)
    }

    /// The policy in the states that have been met since the chunk began, whose indices follow the known ones.
    fn newcomers(&self) -> Option<&Policy> {
        None
    }
}

/// What follows an action.
#[derive(Clone, Copy)]
pub struct Answer {
    /// Ignored on termination: a hand that has gone bust, say, has no place in the table.
    pub index: i64,
    pub reward: f64,
    pub terminated: bool,
    pub truncated: bool,
}

/// Who plays, from where and for how long.
pub struct Setting<'a> {
    /// Whether a step takes nanoseconds.
    pub is_compiled: bool,
    pub policy: &'a Policy,
    /// `None` leaves it to the simulator.
    pub start: Option<&'a Start>,
    pub limits: Limits,
    /// Whether the result is still valid if the simulator cuts an episode of its own accord.
    pub accepts_truncation: bool,
    /// For [`Luck::of_run`].
    pub salt: u64,
    /// Whether episodes may go beyond the policy's states, to newcomers.
    pub is_open: bool,
}
