//! One forward pass over a log, an episode at a time, on all threads.
//!
//! An episode goes [`WIDTH`] steps at a time, its running product of ratios too. That is the one loop over its rows,
//! so the later rows can be fetched all the while.

use std::ops::Range;

use fearless_simd::{dispatch, prelude::*};

use super::walk::{Episode, Upcoming, WIDTH};
use super::{Column, InputBuffers, InputColumns, Ratios};
use crate::error::Result;
use crate::generate::Log;
use crate::memory;
use crate::run::{Interrupts, Poller, ThreadPool, in_order};
use crate::simd::level;

const CHUNK_STEPS: usize = 1 << 16;
/// Where episodes are short, this keeps what a chunk comes to in the cache.
pub(super) const CHUNK_EPISODES: usize = 1 << 13;
/// A block of every column fits the nearest cache.
const BLOCK_STEPS: usize = 512;

/// A log with its ratios, and how to go through it.
#[derive(Clone, Copy)]
pub struct LogPass<'a> {
    pub log: Log<'a>,
    pub input_columns: InputColumns<'a>,
    pub gamma: f64,
    pub threads: usize,
}

pub(super) trait Visitor: Sync {
    /// What the episodes of one chunk come to.
    type Part: Default + Send;

    fn visit<S: Simd>(&self, part: &mut Self::Part, episode: Episode<S>);

    /// A quicker way through a block of one-step episodes, where there is one. They come side by side, as if they
    /// were the steps of one, and their ratios need no scale. Says whether it took them.
    fn visit_singles<S: Simd>(&self, _part: &mut Self::Part, _all: Episode<S>) -> bool {
        false
    }
}

#[derive(Clone, Default)]
#[repr(align(128))] // or threads would share cache lines
struct Scratch {
    inputs: InputBuffers,
    rewards: Vec<f64>,
    /// γᵗ.
    discounts: Vec<f64>,
}

impl LogPass<'_> {
    /// Shows `visitor` each episode, and `merge` the parts in order.
    pub(super) fn pass<V: Visitor>(
        &self,
        poller: &mut Poller,
        visitor: &V,
        mut merge: impl FnMut(V::Part) -> Result<()>,
    ) -> Result<()> {
        let steps = CHUNK_STEPS.min(CHUNK_EPISODES * self.log.reward.len().div_ceil(self.log.len().max(1)));
        let chunks: Vec<Range<usize>> = self.log.runs(0..self.log.len(), steps).collect();
        let work = |scratch: &mut Scratch, chunk: u64, interrupts: &mut Interrupts| {
            let mut part = V::Part::default();
            for episodes in self.log.runs(chunks[chunk as usize].clone(), BLOCK_STEPS) {
                interrupts.check_flag()?;
                dispatch!(level(), simd => self.read(simd, episodes, scratch, visitor, &mut part))?;
            }
            Ok(part)
        };
        let (mut scratches, done) = (vec![Scratch::default(); self.threads.min(chunks.len())], poller.done);
        in_order(chunks.len() as u64, &mut scratches, &mut ThreadPool::default(), poller, work, |part| {
            merge(part).map(|()| done)
        })
    }

    #[inline(always)]
    fn read<S: Simd, V: Visitor>(
        &self,
        simd: S,
        episodes: Range<usize>,
        scratch: &mut Scratch,
        visitor: &V,
        part: &mut V::Part,
    ) -> Result<()> {
        let Scratch { inputs: [targets, behaviors, ratios, qs, vs], rewards, discounts } = scratch;
        let (rows, one, gamma) = (self.log.rows(episodes.clone()), Column::Constant(1.0), self.gamma);
        let (offsets, len) = (&self.log.offsets[episodes.start..=episodes.end], rows.pairs.len());
        let ratios = memory::scratch(ratios, len + WIDTH)?;
        let probabilities =
            self.input_columns.ratios.unwrap_or(Ratios { target: one, behavior: None, clip: 1.0, staying: None });
        probabilities.fill(&rows, [targets, behaviors], ratios)?;
        if let Some(weights) = self.log.weights {
            // A sampling weight is where the product starts.
            let firsts = offsets.iter().map(|&first| first as usize - rows.first);
            firsts.zip(&weights[episodes.clone()]).for_each(|(first, weight)| ratios[first] *= weight);
        }
        let rewards = Column::ByRow(self.log.reward).read_past(&rows, WIDTH, rewards)?;
        let model = match self.input_columns.value_model {
            Some([q, v]) => Some([q.read_past(&rows, WIDTH, qs)?, v.read_past(&rows, WIDTH + 1, vs)?]),
            None => None,
        };
        while discounts.len() < len + WIDTH {
            // Subnormal numbers are slow, and such late steps count for nothing.
            discounts.push(discounts.last().map_or(1.0, |&last| if last < 1e-200 { 0.0 } else { gamma * last }));
        }

        let upcoming = &Upcoming::new(&self.log, self.input_columns);
        let block = Episode { simd, first_row: rows.first, len, gamma, ratios, rewards, model, discounts, upcoming };
        if len == episodes.len() && block.needs_no_scale() && visitor.visit_singles(part, block) {
            return Ok(());
        }
        for bounds in offsets.windows(2) {
            visitor.visit(part, block.part(bounds[0] as usize - rows.first, (bounds[1] - bounds[0]) as usize));
        }
        Ok(())
    }
}
