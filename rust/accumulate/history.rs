//! The sums behind the test of the Markov property: can the past predict a step's residual, within its pair?

use std::array::from_fn;

use bytemuck::{Pod, Zeroable};

use crate::error::Result;
use crate::generate::Log;
use crate::memory;
use crate::simd::vectorised;

/// A constant; the last residual and their sum; the last ratio and their sum; the value of the last state; the step;
/// and the step's own ratio, which varies within a pair only if the behaviour policy saw more than the state.
pub const FEATURES: usize = 8;
/// Or a few steps would make up the test.
const MAX_RATIO: f64 = 5.0;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TestedMove {
    /// What turns the reward into a residual whose mean in the pair is 0.
    pub offset: f64,
    /// How much that residual counts.
    pub scale: f64,
    /// Of the state that the move is from.
    pub value: f64,
    /// The pair's place among those that are tested.
    pub group: f64,
}

/// With x the features, u the sampling weight, and z the residual times its scale and u: Σ u x, Σ z² x, Σ z² x², Σ z x.
pub type HistorySums = [[f64; FEATURES]; 4];

/// The sums for each of `groups`. `moves` has each row's place in `by_move`. A residual within `rounding` is 0.
pub fn history_sums(
    log: &Log,
    (moves, by_move): (&[u32], &[TestedMove]),
    ratios: &[f64],
    groups: usize,
    rounding: f64,
) -> Result<Vec<HistorySums>> {
    let mut all: Vec<HistorySums> = memory::zeros(groups)?;
    let longest = (0..log.len()).map(|episode| log.rows_of(episode).len()).max().unwrap_or(0);
    let mut shrinkage = memory::room(longest)?;
    shrinkage.extend((1..=longest).map(|steps| (steps as f64).sqrt().recip()));
    vectorised(
        #[inline(always)]
        || {
            for episode in 0..log.len() {
                let (weight, mut last, mut sums) = (log.weight(episode), [0.0; 3], [0.0; 2]);
                for ((row, shrink), t) in log.rows_of(episode).zip(&shrinkage).zip(0..) {
                    let TestedMove { offset, scale, value, group } = by_move[moves[row] as usize];
                    let residual = log.reward[row] + offset;
                    let residual = if residual.abs() > rounding { residual } else { 0.0 };
                    let tilt = (if ratios[row] < MAX_RATIO { ratios[row] } else { MAX_RATIO }) - 1.0;
                    let age = f64::from(t) * shrink;
                    let x = [1.0, last[0], sums[0] * shrink, last[1], sums[1] * shrink, last[2], age, tilt];
                    let (z, own) = (weight * scale * residual, &mut all[group as u32 as usize]);
                    *own = [
                        from_fn(|i| own[0][i] + weight * x[i]),
                        from_fn(|i| own[1][i] + z * z * x[i]),
                        from_fn(|i| own[2][i] + z * z * x[i] * x[i]),
                        from_fn(|i| own[3][i] + z * x[i]),
                    ];
                    (last, sums) = ([residual, tilt, value], [sums[0] + residual, sums[1] + tilt]);
                }
            }
        },
    );
    Ok(all)
}
