//! The passes over a log that fit a tabular model to it, and read that model back.
//!
//! A *move* is a step that goes on to a known state.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::error::Result;
use crate::generate::Log;
use crate::memory;

/// Every `stride`-th episode, from `first` on.
#[derive(Clone, Copy)]
pub struct Fold {
    pub first: usize,
    pub stride: usize,
}

pub struct Tallies {
    /// For each pair: its visits, the sum of their rewards, and how many of them terminated.
    pub by_pair: Vec<[f64; 3]>,
    pub starts: Vec<f64>,
    pub move_pairs: Vec<i32>,
    pub move_states: Vec<i32>,
    pub move_counts: Vec<f64>,
}

/// How a policy's value in a fitted model moves with one more step.
pub struct Sensitivities<'a> {
    pub mean_reward: &'a [f64],
    /// For each pair, the effect of a reward's excess over its mean, and of a known outcome.
    pub by_reward: &'a [f64],
    pub by_outcome: &'a [f64],
    pub move_pairs: &'a [i32],
    pub move_states: &'a [i32],
    pub by_move: &'a [f64],
}

impl Fold {
    fn episodes(self, log: &Log) -> impl Iterator<Item = (usize, Range<usize>)> {
        (self.first..log.len()).step_by(self.stride).map(|episode| (episode, log.rows_of(episode)))
    }

    pub fn tally(self, log: &Log, n_states: usize) -> Result<Tallies> {
        let mut by_pair: Vec<[f64; 3]> = memory::zeros(n_states * log.n_actions)?;
        let (mut starts, mut moves) = (memory::zeros::<f64>(n_states)?, FxHashMap::<u64, f64>::default());
        for (episode, rows) in self.episodes(log) {
            starts[log.state[rows.start] as usize] += 1.0;
            by_pair[log.pair(rows.end - 1)][2] += f64::from(!log.truncated[episode]);
            for row in rows.clone() {
                let [visits, rewards, _] = &mut by_pair[log.pair(row)];
                (*visits, *rewards) = (*visits + 1.0, *rewards + log.reward[row]);
            }
            for key in move_keys(log, episode, rows) {
                memory::reserve_entries(&mut moves, 1)?;
                *moves.entry(key).or_default() += 1.0;
            }
        }
        let (move_pairs, move_states, move_counts) =
            moves.into_iter().map(|(key, count)| ((key >> 32) as i32, key as i32, count)).collect();
        Ok(Tallies { by_pair, starts, move_pairs, move_states, move_counts })
    }

    /// Writes each step's entries of the `tables` q and v into the `columns`.
    pub fn fill(self, log: &Log, tables: [&[f64]; 2], [q, v]: [&mut [f64]; 2]) {
        for row in self.episodes(log).flat_map(|(_, rows)| rows) {
            (q[row], v[row]) = (tables[0][log.pair(row)], tables[1][log.state[row] as usize]);
        }
    }
}

impl Sensitivities<'_> {
    /// The effect of each episode's steps.
    pub fn of_episodes(&self, log: &Log) -> Result<Vec<f64>> {
        let (mut by_move, mut effects) = (FxHashMap::default(), memory::room(log.len())?);
        memory::reserve_entries(&mut by_move, self.by_move.len())?;
        let keys = self.move_pairs.iter().zip(self.move_states).map(|(&pair, &next)| move_key(pair as usize, next));
        by_move.extend(keys.zip(self.by_move.iter().copied()));
        // Side by side, so that a step reads one cache line.
        let mut by_pair = memory::room(self.mean_reward.len())?;
        let columns = self.mean_reward.iter().zip(self.by_reward).zip(self.by_outcome);
        by_pair.extend(columns.map(|((&mean, &by_reward), &by_outcome)| [mean, by_reward, by_outcome]));
        let by_pair = &by_pair[..];
        effects.extend(Fold { first: 0, stride: 1 }.episodes(log).map(|(episode, rows)| {
            let known = rows.end - usize::from(log.truncated[episode] && log.last_state[episode] < 0);
            let of_step = |row| {
                let [mean, by_reward, by_outcome] = by_pair[log.pair(row)];
                by_reward * (log.reward[row] - mean) + if row < known { by_outcome } else { 0.0 }
            };
            let of_moves: f64 = move_keys(log, episode, rows.clone()).filter_map(|key| by_move.get(&key)).sum();
            rows.map(of_step).sum::<f64>() + of_moves
        }));
        Ok(effects)
    }
}

#[inline(always)]
fn move_keys(log: &Log, episode: usize, rows: Range<usize>) -> impl Iterator<Item = u64> {
    let last = Some(log.last_state[episode]).filter(|&state| state >= 0 && log.truncated[episode]);
    let next_states = log.state[rows.clone()][1..].iter().copied().chain(last);
    rows.zip(next_states).map(|(row, next)| move_key(log.pair(row), next))
}

#[inline(always)]
fn move_key(pair: usize, next_state: i32) -> u64 {
    (pair as u64) << 32 | next_state as u64
}
