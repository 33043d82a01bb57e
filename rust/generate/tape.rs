//! Episodes that have been played, and are kept until their states have been numbered. A tape is read once.

use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::{Block, Divisor, Lanes, Request, Sink, Source, Step};
use crate::error::Result;
use crate::memory;
use crate::model::Next;
use crate::run::{ChunkSizes, Interrupts};

#[derive(Default, Serialize, Deserialize)]
pub struct Tape {
    blocks: Vec<Kept>,
    episodes: u64,
}

#[derive(Serialize, Deserialize)]
struct Kept {
    /// Its one reader may change them in place.
    steps: Mutex<Vec<Step>>,
    first_episode: u64,
    episodes: u64,
    may_be_cut: bool,
}

impl Sink for Tape {
    fn take(&mut self, block: Block, _: &mut Interrupts) -> Result<()> {
        let episodes = block.steps.iter().map(|step| u64::from(step.next.ends())).sum();
        let mut steps = Vec::new();
        memory::append(&mut steps, block.steps)?;
        self.push(Kept { steps: Mutex::new(steps), first_episode: 0, episodes, may_be_cut: block.may_be_cut });
        Ok(())
    }
}

impl Tape {
    fn push(&mut self, block: Kept) {
        let first_episode = self.episodes;
        self.episodes += block.episodes;
        self.blocks.push(Kept { first_episode, ..block });
    }

    pub fn append(&mut self, other: Self) {
        other.blocks.into_iter().for_each(|block| self.push(block));
    }

    /// Gives the states from `known` on the `indices`.
    pub fn renumber(&mut self, known: usize, indices: &[u32], n_actions: usize) {
        if indices.is_empty() {
            return;
        }
        let (by_state, new) = (Divisor::new(n_actions), |state: usize| indices.get(state.wrapping_sub(known)));
        for step in
            self.blocks.iter_mut().flat_map(|block| block.steps.get_mut().unwrap_or_else(PoisonError::into_inner))
        {
            let state = by_state.divide(step.row);
            if let Some(index) = new(state) {
                step.row = step.row - (state * n_actions) as u32 + index * n_actions as u32;
            }
            if let Some(&index) = new(step.next.state() as usize) {
                step.next = Next::new(index, false, step.next.is_cut());
            }
        }
    }
}

impl Kept {
    /// The number of steps before an episode, which may lie outside the block.
    fn steps_before(&self, steps: &[Step], episode: u64) -> usize {
        match episode.saturating_sub(self.first_episode) {
            before if before >= self.episodes => steps.len(),
            before => steps.split_inclusive(|step| step.next.ends()).take(before as usize).map(<[_]>::len).sum(),
        }
    }
}

impl Source for &Tape {
    fn play(&self, request: Request, _: &mut Lanes, sink: &mut dyn Sink, interrupts: &mut Interrupts) -> Result<u64> {
        let (first, mut count) = (request.chunk.first_episode, 0);
        let last = first + request.chunk.episodes;
        let skipped = self.blocks.partition_point(|block| block.first_episode + block.episodes <= first);
        for block in self.blocks[skipped..].iter().take_while(|block| block.first_episode < last) {
            interrupts.check()?;
            let mut all = block.steps.lock().unwrap_or_else(PoisonError::into_inner);
            let wanted = block.steps_before(&all, first)..block.steps_before(&all, last);
            count += wanted.len() as u64;
            let steps = &mut all[wanted];
            sink.take(
                Block { steps, has_actions: true, may_be_cut: block.may_be_cut, are_singles: false, first_row: 0 },
                interrupts,
            )?;
        }
        Ok(count)
    }

    fn chunk_sizes(&self) -> ChunkSizes {
        ChunkSizes { min_steps: 2 * ChunkSizes::NATIVE.min_steps, ..ChunkSizes::NATIVE }
    }

    fn is_in_order(&self) -> bool {
        true
    }
}
