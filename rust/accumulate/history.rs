//! The sums behind the test of the Markov property: can the past predict a step's residual, within its pair?
//!
//! They are added in single precision, which halves what each step writes, and moved to double before rounding mounts.

use std::array::from_fn;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use fearless_simd::{dispatch, f32x8, prelude::*};

use crate::error::Result;
use crate::generate::Log;
use crate::memory;
use crate::simd::level;

/// A constant; the last residual and their sum; the last ratio and their sum; the value of the last state; the step;
/// and the step's own ratio, which varies within a pair only if the behaviour policy saw more than the state.
pub const FEATURES: usize = 8;
/// Or a few steps would make up the test.
const MAX_RATIO: f64 = 5.0;
/// A residual under this, in its `unit`, is rounding.
const ROUNDING: f32 = 1e-6;
/// The steps by which a group's sums are fetched before they are needed.
const AHEAD: usize = 12;
/// The rows between two moves to double precision: at least so many, and so many for each group.
const FLUSHED_AFTER: (usize, usize) = (1 << 14, 64);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TestedMove {
    /// What turns the reward into a residual whose mean in the pair is 0.
    pub offset: f64,
    /// The pair's place among those that are tested.
    pub group: u32,
    /// Of the state that the move is from, in about the unit of the residuals.
    pub value: f32,
}

/// With x the features, u the sampling weight and z = u × the residual: Σ u x, Σ u x², Σ z x, Σ z² x and Σ z² x².
pub type HistorySums<T> = [[T; FEATURES]; 5];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(32))]
struct Recent(HistorySums<f32>);

/// What the features need of one step.
#[derive(Clone, Copy, Zeroable)]
struct Step {
    residual: f32,
    tilt: f32,
    value: f32,
    group: u32,
}

pub struct History<'a> {
    by_move: &'a [TestedMove],
    /// What keeps the residuals, and the sampling weights, in the range of single precision.
    scales: [f64; 2],
    totals: Vec<HistorySums<f64>>,
    recent: Vec<Recent>,
    recent_rows: usize,
    steps: Vec<Step>,
    /// 1 / √(t + 1), which keeps a sum over t steps of one size.
    shrinkage: Vec<f32>,
}

impl<'a> History<'a> {
    pub fn new(by_move: &'a [TestedMove], groups: usize, units: [f64; 2]) -> Result<Self> {
        let (totals, recent, scales) = (memory::zeros(groups)?, memory::zeros(groups)?, units.map(f64::recip));
        Ok(Self { by_move, scales, totals, recent, recent_rows: 0, steps: Vec::new(), shrinkage: Vec::new() })
    }

    /// `moves`, `ratios` and `staying` start at the first row of `episodes`.
    pub(super) fn add(
        &mut self,
        log: &Log,
        episodes: Range<usize>,
        moves: &[u32],
        ratios: &[f64],
        staying: Option<&[f64]>,
    ) -> Result<()> {
        let (known, rewards) = (self.shrinkage.len(), &log.reward[log.offsets[episodes.start] as usize..]);
        memory::reserve(&mut self.shrinkage, ratios.len().saturating_sub(known))?;
        self.shrinkage.extend((known..ratios.len()).map(|t| (t as f32 + 1.0).sqrt().recip()));
        let steps = &mut memory::scratch(&mut self.steps, ratios.len() + AHEAD)?[..ratios.len()];
        moves[..ratios.len()].iter().for_each(|&id| memory::prefetch(self.by_move.as_ptr().wrapping_add(id as usize)));
        for (((step, &id), &ratio), reward) in steps.iter_mut().zip(moves).zip(ratios).zip(rewards) {
            let TestedMove { offset, group, value } = self.by_move[id as usize];
            let residual = ((reward + offset) * self.scales[0]) as f32;
            let residual = f32::from_bits(residual.to_bits() * u32::from(residual.abs() > ROUNDING));
            *step =
                Step { residual, tilt: (if ratio < MAX_RATIO { ratio } else { MAX_RATIO } - 1.0) as f32, value, group };
        }
        steps.iter_mut().zip(staying.unwrap_or_default()).for_each(|(step, &stays)| step.residual *= stays as f32);
        dispatch!(level(), simd => self.add_steps(simd, log, episodes));
        self.recent_rows += ratios.len();
        if self.recent_rows >= FLUSHED_AFTER.0.max(FLUSHED_AFTER.1 * self.recent.len()) {
            self.flush();
        }
        Ok(())
    }

    /// The features are built by arithmetic on whole vectors: setting their lanes one by one would stall each step.
    #[inline(always)]
    fn add_steps<S: Simd>(&mut self, simd: S, log: &Log, episodes: Range<usize>) {
        let lanes = |chosen: &[usize]| -> f32x8<S> { from_fn(|i| f32::from(chosen.contains(&i))).simd_into(simd) };
        let (constant, own_ratio, age) = (lanes(&[0]), lanes(&[7]), lanes(&[6]));
        let (of_residual, of_ratio, of_value) = (lanes(&[1, 2]), lanes(&[3, 4]), lanes(&[5]));
        let (summed, unsummed) = (lanes(&[2, 4, 6]), lanes(&[0, 1, 3, 5, 7]));
        let (first, recent) = (log.offsets[episodes.start] as usize, &mut self.recent[..]);
        for episode in episodes {
            let (rows, mut past) = (log.rows_of(episode), f32x8::splat(simd, 0.0));
            let (steps, weight) =
                (&self.steps[rows.start - first..rows.end - first], (log.weight(episode) * self.scales[1]) as f32);
            let later = &self.steps[rows.start - first + AHEAD..];
            for ((&Step { residual, tilt, value, group }, &shrink), later) in
                steps.iter().zip(&self.shrinkage).zip(later)
            {
                let sums = recent.as_ptr().wrapping_add(later.group as usize);
                [0, 64, 128].into_iter().for_each(|bytes| memory::prefetch(sums.wrapping_byte_add(bytes)));
                let (x, z) = (past * (unsummed + summed * shrink) + (constant + own_ratio * tilt), weight * residual);
                let (weighted, product) = (x * weight, x * z);
                let terms = [weighted, weighted * x, product, product * z, product * product];
                for (sums, term) in recent[group as usize].0.iter_mut().zip(terms) {
                    (f32x8::from_slice(simd, sums) + term).store_slice(sums);
                }
                past = past * summed + ((of_residual * residual + of_ratio * tilt) + (of_value * value + age));
            }
        }
    }

    fn flush(&mut self) {
        let recent: &mut [f32] = bytemuck::cast_slice_mut(&mut self.recent);
        for (total, sum) in self.totals.as_flattened_mut().as_flattened_mut().iter_mut().zip(recent) {
            *total += f64::from(std::mem::take(sum));
        }
        self.recent_rows = 0;
    }

    /// For each group.
    pub fn sums(mut self) -> Vec<HistorySums<f64>> {
        self.flush();
        self.totals
    }
}
