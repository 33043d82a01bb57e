//! Episodes that are already there, as flat columns.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::{Pairs, Rows};
use crate::error::Result;
use crate::memory;
use crate::simd::vectorised;

/// Episode `i` is rows `offsets[i]..offsets[i + 1]`, and none is empty. States and actions are in range.
#[derive(Clone, Copy)]
pub struct Log<'a> {
    pub offsets: &'a [i64],
    pub state: &'a [i32],
    pub action: &'a [i32],
    pub reward: &'a [f64],
    /// For each episode, whether it was cut.
    pub truncated: &'a [bool],
    /// For each episode, the state that it stopped in, or −1.
    pub last_state: &'a [i32],
    pub n_actions: usize,
    /// For each episode, its sampling weight.
    pub weights: Option<&'a [f64]>,
}

impl Log<'_> {
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.truncated.len()
    }

    #[inline(always)]
    pub fn rows_of(&self, episode: usize) -> Range<usize> {
        self.offsets[episode] as usize..self.offsets[episode + 1] as usize
    }

    #[inline(always)]
    pub fn weight(&self, episode: usize) -> f64 {
        self.weights.map_or(1.0, |weights| weights[episode])
    }

    #[inline(always)]
    pub fn pair(&self, row: usize) -> usize {
        self.state[row] as usize * self.n_actions + self.action[row] as usize
    }

    /// Cuts `episodes` into runs of at most `steps` steps, or of one episode.
    pub fn runs(&self, mut episodes: Range<usize>, steps: usize) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let first = episodes.start;
            let ends = self.offsets.get(first + 1..=episodes.end.min(first + steps)).filter(|ends| !ends.is_empty())?;
            if self.reward.len() == self.len() {
                episodes.start += ends.len();
                return Some(first..episodes.start);
            }
            // Galloping first keeps the search near where it starts, in memory that is about to be read anyway.
            let fits = |&end: &i64| end - self.offsets[first] <= steps as i64;
            let reach = (4..).map(|bits| 1 << bits).find(|&reach| !ends.get(reach).is_some_and(fits))?;
            episodes.start += ends[..reach.min(ends.len())].partition_point(fits).max(1);
            Some(first..episodes.start)
        })
    }

    #[inline(always)]
    pub fn rows(&self, episodes: Range<usize>) -> Rows<impl Pairs> {
        self.rows_in(self.offsets[episodes.start] as usize..self.offsets[episodes.end] as usize)
    }

    #[inline(always)]
    pub fn rows_in(&self, rows: Range<usize>) -> Rows<impl Pairs> {
        let n_actions = self.n_actions;
        let pair = move |(&state, &action)| state as u32 * n_actions as u32 + action as u32;
        Rows {
            pairs: self.state[rows.clone()].iter().zip(&self.action[rows.clone()]).map(pair),
            first: rows.start,
            n_actions,
        }
    }

    /// What the rows of each pair show of the `probabilities` b with which they were chosen.
    pub fn propensities(&self, probabilities: &[f64], n_states: usize) -> Result<Vec<Propensities>> {
        let mut table: Vec<Propensities> = memory::zeros(n_states * self.n_actions)?;
        let (mut pairs, mut inverses) = ([0; 256], [0.0; 256]);
        for (block, first) in probabilities.chunks(pairs.len()).zip((0..).step_by(pairs.len())) {
            vectorised(
                #[inline(always)]
                || {
                    let rows = self.rows_in(first..first + block.len());
                    pairs.iter_mut().zip(rows.pairs).for_each(|(slot, pair)| *slot = pair);
                    inverses.iter_mut().zip(block).for_each(|(inverse, b)| *inverse = b.recip());
                },
            );
            for ((&pair, &b), &inverse) in pairs.iter().zip(block).zip(&inverses) {
                let entry = &mut table[pair as usize];
                (entry.rows, entry.inverses) = (entry.rows + 1.0, entry.inverses + inverse);
                entry.squared_inverses += inverse * inverse;
                if b > entry.greatest || inverse > entry.greatest_inverse {
                    (entry.greatest, entry.greatest_inverse) =
                        (entry.greatest.max(b), entry.greatest_inverse.max(inverse));
                }
            }
        }
        Ok(table)
    }

    /// A hash of each episode's steps, where `states` and `actions` have a hash of each label.
    pub fn fingerprints(&self, states: &[u64], actions: &[u64]) -> Result<Vec<u64>> {
        let mix = |left: u64, right: u64| {
            let product = u128::from(left ^ 0x9e37_79b9_7f4a_7c15) * u128::from(right ^ 0xd1b5_4a32_d192_ed03);
            product as u64 ^ (product >> 64) as u64
        };
        let mut hashes = memory::room(self.len())?;
        hashes.extend((0..self.len()).map(|episode| {
            self.rows_of(episode).fold(0, |hash, row| {
                let pair = states[self.state[row] as usize] ^ actions[self.action[row] as usize].rotate_left(32);
                // Single precision, so that a log which was stored in it is still the same log.
                mix(hash ^ pair, (self.reward[row] as f32 + 0.0).to_bits().into())
            })
        }));
        Ok(hashes)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Propensities {
    pub rows: f64,
    /// Σ 1/b and Σ 1/b².
    pub inverses: f64,
    pub squared_inverses: f64,
    /// The greatest b, and the greatest 1/b.
    pub greatest: f64,
    pub greatest_inverse: f64,
}
