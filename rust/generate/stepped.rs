//! A policy playing a simulator, one step after another.

use super::{Agent, Lanes, Limits, Request, Sink, Source};
use crate::error::Result;
use crate::luck::{Luck, fraction};
use crate::model::{Model, Policy, Start};
use crate::run::{ChunkSizes, Interrupts};

pub trait Simulator: Sync {
    /// Plays all the episodes of `agent`.
    fn serve(&self, agent: &mut Agent) -> Result<()>;

    /// Whether a step takes nanoseconds.
    fn is_compiled(&self) -> bool;
}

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

pub struct SimulatorSource<'a> {
    pub simulator: &'a dyn Simulator,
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

impl Source for SimulatorSource<'_> {
    fn play(
        &self,
        request: Request,
        lanes: &mut Lanes,
        sink: &mut dyn Sink,
        interrupts: &mut Interrupts,
    ) -> Result<u64> {
        let mut agent = Agent::new(self, request, lanes, sink, interrupts);
        self.simulator.serve(&mut agent)?;
        agent.finish()
    }

    fn chunk_sizes(&self) -> ChunkSizes {
        match self.simulator.is_compiled() {
            true => ChunkSizes { pilot: 4, min_steps: 1 << 15, max_steps: 1 << 19, target_chunks: 48 },
            false => ChunkSizes { pilot: 1, min_steps: 1, max_steps: 1 << 12, target_chunks: 48 },
        }
    }

    fn is_in_order(&self) -> bool {
        true
    }
}

/// A model is far slower this way than in lanes, but gives every policy the same luck.
impl Simulator for Model {
    fn serve(&self, agent: &mut Agent) -> Result<()> {
        agent.play(&mut InModel { model: self, state: 0 })
    }

    fn is_compiled(&self) -> bool {
        true
    }
}

struct InModel<'a> {
    model: &'a Model,
    state: u32,
}

impl Stepper for InModel<'_> {
    #[inline(always)]
    fn reset(&mut self, index: Option<u32>, _: Luck) -> Result<i64> {
        self.state = index.unwrap_or_default();
        Ok(self.state.into())
    }

    #[inline(always)]
    fn step(&mut self, action: u32, mut luck: Luck) -> Result<Answer> {
        let pair = self.state as usize * self.model.n_actions + action as usize;
        let transition = self.model.quantile(pair, fraction(luck.word()));
        let next = transition.next;
        self.state = next.state();
        Ok(Answer { index: self.state.into(), reward: transition.reward, terminated: next.ends(), truncated: false })
    }
}
