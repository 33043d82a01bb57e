//! A policy playing a simulator, one step after another.

use super::{Agent, Answer, Lanes, Request, Setting, Sink, Source, Stepper};
use crate::error::Result;
use crate::luck::{Luck, fraction};
use crate::model::Model;
use crate::run::{ChunkSizes, Interrupts};

pub trait Simulator: Sync {
    /// Plays all the episodes of `agent`.
    fn serve(&self, agent: &mut Agent) -> Result<()>;
}

pub struct SimulatorSource<'a> {
    pub simulator: &'a dyn Simulator,
    pub setting: Setting<'a>,
}

impl Source for SimulatorSource<'_> {
    fn play(
        &self,
        request: Request,
        lanes: &mut Lanes,
        sink: &mut dyn Sink,
        interrupts: &mut Interrupts,
    ) -> Result<u64> {
        let mut agent = Agent::new(&self.setting, request, lanes, sink, interrupts);
        self.simulator.serve(&mut agent)?;
        agent.finish()
    }

    fn chunk_sizes(&self) -> ChunkSizes {
        match self.setting.is_compiled {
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
