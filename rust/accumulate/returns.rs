//! The job of listing the return of each episode.

use super::Tail;
use crate::error::Result;
use crate::generate::{Block, Lanes, Request, Source};
use crate::memory;
use crate::run::{Chunk, ChunkSizes, Counts, Interrupts, Job};

pub struct ReturnsJob<'a> {
    pub source: &'a dyn Source,
    pub gamma: f64,
    pub tail: Tail<'a>,
}

impl Job for ReturnsJob<'_> {
    type Scratch = Lanes;
    type Batch = ();
    type Part = Vec<f64>;

    fn chunk_sizes(&self, _: f64) -> ChunkSizes {
        self.source.chunk_sizes()
    }

    fn work(&self, _: &(), chunk: Chunk, lanes: &mut Lanes, interrupts: &mut Interrupts) -> Result<(Counts, Vec<f64>)> {
        let mut returns = memory::room(chunk.episodes as usize)?;
        let mut sink = |mut block: Block, _: &mut Interrupts| {
            block.finish_cuts(self.gamma, |state| self.tail.value(state))?;
            for episode in block.steps.split_inclusive(|step| step.next.ends()) {
                returns.push(episode.iter().rfold(0.0, |later, step| step.reward + self.gamma * later));
            }
            Ok(())
        };
        let request = Request { chunk, needs_actions: false, greedy: None };
        let steps = self.source.play(request, lanes, &mut sink, interrupts)?;
        Ok((chunk.counts(steps), returns))
    }
}
