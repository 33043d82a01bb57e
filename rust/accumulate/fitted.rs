//! The passes over a log that fit a tabular model to it, and read that model back.
//!
//! A *move* is a pair with an outcome: a next state, or one of the three in [`Stop`]. A log's distinct moves are
//! numbered once, so that every later pass finds a row's numbers by one look-up.

use std::ops::Range;

use super::History;
use crate::error::Result;
use crate::generate::{Log, Rows};
use crate::importance::Ratios;
use crate::memory;
use crate::simd::vectorised;
use crate::sorting::Keys;

/// The outcomes that are no state. They are numbered after the states.
#[derive(Clone, Copy)]
enum Stop {
    Ended,
    /// It went on, to a state that is unknown.
    Cut,
    /// Nothing is known, not even whether it ended.
    Unknown,
}

pub const STOPS: usize = 3;
const BLOCK_STEPS: usize = 512;

/// Each row's pair × (`n_states` + [`STOPS`]) + outcome.
pub struct MoveKeys<'a> {
    pub log: Log<'a>,
    pub n_states: usize,
    /// What follows so many steps is unknown.
    pub blind_after: Option<usize>,
}

impl Keys for MoveKeys<'_> {
    fn count(&self) -> usize {
        self.log.reward.len()
    }

    fn bound(&self) -> i64 {
        (self.n_states * self.log.n_actions * (self.n_states + STOPS)) as i64
    }

    fn for_each_block(&self, mut visit: impl FnMut(&[i64])) -> Result<()> {
        let (&Self { ref log, n_states, blind_after }, mut buffer) = (self, Vec::new());
        let (width, stop) = ((n_states + STOPS) as u32, |stop: Stop| (n_states + stop as usize) as i64);
        for episodes in log.runs(0..log.len(), BLOCK_STEPS) {
            let Rows { pairs, first, .. } = log.rows(episodes.clone());
            let keys = memory::scratch(&mut buffer, pairs.len())?;
            vectorised(
                #[inline(always)]
                || {
                    for ((key, pair), &next) in keys.iter_mut().zip(pairs).zip(&log.state[first + 1..]) {
                        *key = i64::from(pair) * i64::from(width) + i64::from(next);
                    }
                },
            );
            for episode in episodes {
                let rows = log.rows_of(episode);
                let outcome = match (log.truncated[episode], log.last_state[episode]) {
                    _ if Some(rows.len()) == blind_after => stop(Stop::Unknown),
                    (false, _) => stop(Stop::Ended),
                    (true, ..0) => stop(Stop::Cut),
                    (true, state) => state.into(),
                };
                keys[rows.end - 1 - first] = log.pair(rows.end - 1) as i64 * i64::from(width) + outcome;
            }
            visit(keys);
        }
        Ok(())
    }
}

/// A log whose episodes are in folds.
#[derive(Clone, Copy)]
pub struct Folded<'a> {
    pub log: Log<'a>,
    /// Each row's move, among `n_moves`.
    pub moves: &'a [u32],
    pub n_moves: usize,
    /// Each episode's fold.
    pub folds: &'a [u8],
    /// Each row's ratio for staying under observation, if the model cannot make up for censoring by itself.
    pub staying: Option<&'a [f64]>,
}

/// What the steps of each episode add to an estimate.
#[derive(Default)]
pub struct Effects {
    /// For each episode, with its sampling weight: Σ w ρ δ and Σ w (ρ − 1).
    pub by_episode: Vec<[f64; 2]>,
    /// Of the steps' weights w ρ, likewise: their sum, the sum of their squares, and the greatest.
    pub weights: [f64; 3],
}

impl Folded<'_> {
    /// Gives `visit` each block of episodes, its first row, and each of its rows' places in a table by fold and move.
    /// Knowing them all first lets their look-ups overlap, however short the episodes.
    fn for_each_block(&self, mut visit: impl FnMut(Range<usize>, usize, &[usize]) -> Result<()>) -> Result<()> {
        const WRITTEN: usize = 16;
        let mut buffer = Vec::new();
        for episodes in self.log.runs(0..self.log.len(), BLOCK_STEPS) {
            let rows = self.log.offsets[episodes.start] as usize..self.log.offsets[episodes.end] as usize;
            let places = memory::scratch(&mut buffer, rows.len() + WRITTEN)?;
            vectorised(
                #[inline(always)]
                || {
                    // Writing past an episode's end, where the next will write again, saves a branch on its length.
                    for episode in episodes.clone() {
                        let own = usize::from(self.folds[episode]) * self.n_moves;
                        self.log
                            .rows_of(episode)
                            .step_by(WRITTEN)
                            .for_each(|row| places[row - rows.start..][..WRITTEN].fill(own));
                    }
                    places.iter_mut().zip(&self.moves[rows.clone()]).for_each(|(place, &id)| *place += id as usize);
                },
            );
            visit(episodes, rows.start, &places[..rows.len()])?;
        }
        Ok(())
    }

    /// For each fold and move: its count, and the sum of its rewards. Episodes count by their sampling weights.
    pub fn tally(&self, n_folds: usize) -> Result<Vec<[f64; 2]>> {
        let mut sums: Vec<[f64; 2]> = memory::zeros(n_folds * self.n_moves)?;
        self.for_each_block(|episodes, first_row, places| {
            let mut add = |rows: Range<usize>, weight: f64| {
                for (&place, reward) in places[rows.start - first_row..].iter().zip(&self.log.reward[rows]) {
                    let [count, rewards] = &mut sums[place];
                    (*count, *rewards) = (*count + weight, *rewards + weight * reward);
                }
            };
            match (self.log.weights, self.staying) {
                (None, None) => add(first_row..first_row + places.len(), 1.0),
                (_, None) => episodes.for_each(|episode| add(self.log.rows_of(episode), self.log.weight(episode))),
                (_, Some(staying)) => episodes.for_each(|episode| {
                    self.log
                        .rows_of(episode)
                        .for_each(|row| add(row..row + 1, self.log.weight(episode) * staying[row]));
                }),
            }
            Ok(())
        })?;
        Ok(sums)
    }

    /// `by_move` has, for each fold and move, a weight w and what turns the reward into a residual δ.
    /// Any `history` sees the same rows.
    pub fn effects(&self, by_move: &[[f64; 2]], ratios: Ratios, mut history: Option<&mut History>) -> Result<Effects> {
        let (mut by_episode, mut entries) = (memory::room(self.log.len())?, Vec::new());
        let ([targets, behaviors, buffer], mut totals) = (&mut <[Vec<f64>; 3]>::default(), [0.0; 3]);
        self.for_each_block(|episodes, first_row, places| {
            let own_ratios = memory::scratch(buffer, places.len())?;
            vectorised(
                #[inline(always)]
                || ratios.fill(&self.log.rows(episodes.clone()), [targets, behaviors], own_ratios).map(drop),
            )?;
            let entries = memory::scratch(&mut entries, places.len())?;
            entries.iter_mut().zip(places).for_each(|(entry, &place)| *entry = by_move[place]);
            let staying = self.staying.map(|staying| &staying[first_row..]);
            entries.iter_mut().zip(staying.unwrap_or_default()).for_each(|([weight, _], stays)| *weight *= stays);
            let [mut sum, mut squares, mut greatest] = totals;
            for episode in episodes.clone() {
                let (rows, sampling, mut effect, mut excess) =
                    (self.log.rows_of(episode), self.log.weight(episode), 0.0, 0.0);
                let steps = entries[rows.start - first_row..].iter().zip(&own_ratios[rows.start - first_row..]);
                for ((&[state_weight, offset], ratio), reward) in steps.zip(&self.log.reward[rows]) {
                    let weight = sampling * state_weight * ratio;
                    (effect, excess) =
                        (effect + weight * (reward + offset), excess + (weight - sampling * state_weight));
                    (sum, squares) = (sum + weight, squares + weight * weight);
                    greatest = if weight > greatest { weight } else { greatest };
                }
                by_episode.push([effect, excess]);
            }
            totals = [sum, squares, greatest];
            history.as_mut().map_or(Ok(()), |history| {
                history.add(&self.log, episodes, &self.moves[first_row..], own_ratios, staying)
            })
        })?;
        Ok(Effects { by_episode, weights: totals })
    }
}
