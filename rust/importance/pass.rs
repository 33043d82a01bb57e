//! One forward pass over a log, an episode at a time, on all threads.
//!
//! Only the running product of ratios is serial. It is formed first, so that all the rest can go
//! [`WIDTH`] steps at a time.

use std::ops::Range;

use fearless_simd::{dispatch, f64x8, prelude::*};

use super::wide::are_in_range;
use super::{Column, InputBuffers, InputColumns, Ratios, Wide};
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
pub(super) const WIDTH: usize = 8;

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
    /// were the steps of one, with no scales. `values` are their v(S₀), or are empty. Says whether it took them.
    fn visit_singles<S: Simd>(&self, _part: &mut Self::Part, _all: Episode<S>, _values: &[f64]) -> bool {
        false
    }
}

/// One episode's columns. Each runs on for at least [`WIDTH`] more finite numbers, which mean nothing.
#[derive(Clone, Copy)]
pub(super) struct Episode<'a, S> {
    pub simd: S,
    pub len: usize,
    pub gamma: f64,
    /// v(S₀), or 0 without a value model.
    pub first_value: f64,
    pub ratios: &'a [f64],
    pub rewards: &'a [f64],
    /// R_{t+1} + γ v(S_{t+1}) − q(S_t, A_t), or the reward without a value model.
    pub residuals: &'a [f64],
    discounts: &'a [f64],
    /// The mantissas and scales of W_t. There are no scales where all are 0.
    pub mantissas: &'a [f64],
    scales: &'a [f64],
    /// Where each column's block after the next begins.
    ahead: &'a [*const f64],
}

/// Up to [`WIDTH`] steps from `t` on, whose weights share a scale. Past the last, every number is 0.
#[derive(Clone, Copy)]
pub(super) struct Steps<S: Simd> {
    pub t: usize,
    pub len: usize,
    pub scale: f64,
    pub weights: f64x8<S>,
    /// The two [`Signal`](super::Signal)s.
    pub signals: [f64x8<S>; 2],
}

impl<S: Simd> Episode<'_, S> {
    #[inline(always)]
    pub fn vector(&self, numbers: &[f64], first: usize) -> f64x8<S> {
        f64x8::from_slice(self.simd, &numbers[first..][..WIDTH])
    }

    /// That block is on its way while this one is worked on.
    #[inline(always)]
    pub fn fetch(&self, step: usize) {
        self.ahead.iter().for_each(|column| memory::prefetch(column.wrapping_add(step)));
    }

    /// `len` ones, and then zeros.
    #[inline(always)]
    pub fn ones(&self, len: usize) -> f64x8<S> {
        static MASKS: [[f64; WIDTH]; 2] = [[1.0; WIDTH], [0.0; WIDTH]];
        self.vector(MASKS.as_flattened(), WIDTH - len.min(WIDTH))
    }

    #[inline(always)]
    pub fn last_weight(&self) -> Wide {
        Wide { mantissa: self.mantissas[self.len - 1], scale: self.scales.get(self.len - 1).copied().unwrap_or(0.0) }
    }

    #[inline(always)]
    pub fn walk(&self, mut visit: impl FnMut(Steps<S>)) {
        if self.scales.is_empty() {
            // Cutting the columns to one length leaves no bounds to check in the loop.
            let (groups, mut own) = (self.len.div_ceil(WIDTH), *self);
            for column in [&mut own.rewards, &mut own.residuals, &mut own.discounts, &mut own.mantissas] {
                *column = &column[..groups * WIDTH];
            }
            for group in 0..groups {
                visit(own.steps(group * WIDTH, self.len, 0.0));
            }
            return;
        }
        let mut t = 0;
        for run in self.scales[..self.len].chunk_by(|a, b| a == b).flat_map(|run| run.chunks(WIDTH)) {
            visit(self.steps(t, t + run.len(), run[0]));
            t += run.len();
        }
    }

    #[inline(always)]
    fn steps(&self, t: usize, end: usize, scale: f64) -> Steps<S> {
        let mask = self.ones(end - t);
        let discounts = self.vector(self.discounts, t) * mask;
        let signals = [self.vector(self.rewards, t) * discounts, self.vector(self.residuals, t) * discounts];
        Steps { t, len: WIDTH.min(end - t), scale, weights: self.vector(self.mantissas, t) * mask, signals }
    }
}

/// The products of `ratios` within each episode, as plain floats.
#[inline(never)]
fn multiply(offsets: &[i64], ratios: &[f64], products: &mut [f64]) {
    for bounds in offsets.windows(2) {
        let (steps, mut product) = ((bounds[0] - offsets[0]) as usize..(bounds[1] - offsets[0]) as usize, 1.0);
        for (slot, ratio) in products[steps.clone()].iter_mut().zip(&ratios[steps]) {
            product *= ratio;
            *slot = product;
        }
    }
}

/// The same, for products that leave the range in which no scale is needed.
#[inline(never)]
fn multiply_wide(offsets: &[i64], ratios: &[f64], mantissas: &mut [f64], scales: &mut [f64]) {
    for bounds in offsets.windows(2) {
        let mut product = Wide::ONE;
        for step in (bounds[0] - offsets[0]) as usize..(bounds[1] - offsets[0]) as usize {
            product = product * ratios[step];
            (mantissas[step], scales[step]) = (product.mantissa, product.scale);
        }
    }
}

#[derive(Clone, Default)]
#[repr(align(128))] // or threads would share cache lines
struct Scratch {
    inputs: InputBuffers,
    ratios: Vec<f64>,
    mantissas: Vec<f64>,
    scales: Vec<f64>,
    rewards: Vec<f64>,
    residuals: Vec<f64>,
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
        let Scratch {
            inputs: [targets, behaviors, _, qs, vs],
            ratios,
            mantissas,
            scales,
            rewards,
            residuals,
            discounts,
        } = scratch;
        let (rows, one, gamma) = (self.log.rows(episodes.clone()), Column::Constant(1.0), self.gamma);
        let (offsets, len) = (&self.log.offsets[episodes.start..=episodes.end], rows.pairs.len());
        let ratios = memory::scratch(ratios, len + WIDTH)?;
        let probabilities =
            self.input_columns.ratios.unwrap_or(Ratios { target: one, behavior: None, clip: 1.0, staying: None });
        let [target, behavior] = probabilities.fill(&rows, [targets, behaviors], ratios)?;
        if let Some(weights) = self.log.weights {
            // A sampling weight is where the product starts.
            let firsts = offsets.iter().map(|&first| first as usize - rows.first);
            firsts.zip(&weights[episodes.clone()]).for_each(|(first, weight)| ratios[first] *= weight);
        }
        let mantissas = memory::scratch(mantissas, len + WIDTH)?;
        if len == episodes.len() {
            mantissas[..len].copy_from_slice(&ratios[..len]);
        } else {
            multiply(offsets, ratios, mantissas);
        }
        let is_plain = are_in_range(&mantissas[..len]);
        let scales = memory::scratch(scales, if is_plain { 0 } else { len })?;
        if !is_plain {
            multiply_wide(offsets, ratios, mantissas, scales);
        }
        let mut reward = &self.log.reward[rows.first..];
        if reward.len() < len + WIDTH {
            memory::scratch(rewards, len + WIDTH)?[..len].copy_from_slice(&reward[..len]);
            reward = rewards;
        }
        let (mut q, mut v, mut residual) = (&[][..], &[][..], reward);
        if let Some(model) = self.input_columns.value_model {
            (q, v) = (model[0].read(&rows, qs)?, model[1].read(&rows, vs)?);
            let residuals = memory::scratch(residuals, len + WIDTH)?;
            for (((residual, reward), q), next) in residuals.iter_mut().zip(reward).zip(q).zip(&v[1..]) {
                *residual = reward - q + gamma * next;
            }
            for last in offsets[1..].iter().map(|&end| end as usize - 1 - rows.first) {
                residuals[last] = reward[last] - q[last];
            }
            residual = residuals;
        }
        while discounts.len() < len + WIDTH {
            // Subnormal numbers are slow, and such late steps count for nothing.
            discounts.push(discounts.last().map_or(1.0, |&last| if last < 1e-200 { 0.0 } else { gamma * last }));
        }

        let (rewards, residuals, scales) = (reward, residual, &*scales);
        let ahead = [target, behavior, reward, q, v].map(|column| column.as_ptr().wrapping_add(2 * len));
        let ahead = &ahead[..if v.is_empty() { 3 } else { 5 }];
        let block = Episode {
            simd,
            len,
            gamma,
            first_value: 0.0,
            ratios,
            rewards,
            residuals,
            discounts,
            mantissas,
            scales,
            ahead,
        };
        if is_plain && len == episodes.len() && visitor.visit_singles(part, block, v) {
            return Ok(());
        }
        let mut fetched = 0;
        for bounds in offsets.windows(2) {
            let (first, end) = (bounds[0] as usize - rows.first, bounds[1] as usize - rows.first);
            while fetched < end && offsets.len() > 2 {
                block.fetch(fetched);
                fetched += WIDTH;
            }
            let (ratios, rewards, residuals) = (&ratios[first..], &reward[first..], &residual[first..]);
            let (mantissas, scales) = (&mantissas[first..], scales.get(first..).unwrap_or_default());
            let first_value = v.get(first).copied().unwrap_or(0.0);
            visitor.visit(
                part,
                Episode { len: end - first, first_value, ratios, rewards, residuals, mantissas, scales, ..block },
            );
        }
        Ok(())
    }
}
