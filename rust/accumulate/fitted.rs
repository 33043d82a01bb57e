//! The passes over a log that fit a tabular model to it, and read that model back.
//!
//! A *move* is a pair with an outcome: a next state, or one of the three in [`Stop`]. A log's distinct moves are
//! numbered once, so that every later pass finds a row's numbers by one look-up.

use crate::error::Result;
use crate::generate::Log;
use crate::memory;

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

/// Each row's pair × (`n_states` + [`STOPS`]) + outcome. What follows `blind_after` steps is unknown.
pub fn move_keys(log: &Log, n_states: usize, blind_after: Option<usize>) -> Result<Vec<i64>> {
    let (width, mut keys) = ((n_states + STOPS) as i64, memory::room(log.reward.len())?);
    let next_states = log.state.get(1..).unwrap_or_default();
    keys.extend(log.rows(0..log.len()).pairs.zip(next_states).map(|(pair, &next)| pair as i64 * width + next as i64));
    keys.resize(log.reward.len(), 0);
    for episode in 0..log.len() {
        let (rows, stop) = (log.rows_of(episode), |stop: Stop| (n_states + stop as usize) as i64);
        let outcome = match (log.truncated[episode], log.last_state[episode]) {
            _ if Some(rows.len()) == blind_after => stop(Stop::Unknown),
            (false, _) => stop(Stop::Ended),
            (true, ..0) => stop(Stop::Cut),
            (true, state) => state.into(),
        };
        keys[rows.end - 1] = log.pair(rows.end - 1) as i64 * width + outcome;
    }
    Ok(keys)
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
    /// For each fold and move: its count, and the sum of its rewards. Episodes count by their sampling weights.
    pub fn tally(&self, n_folds: usize) -> Result<Vec<[f64; 2]>> {
        let mut sums: Vec<[f64; 2]> = memory::zeros(n_folds * self.n_moves)?;
        for (episode, &fold) in self.folds.iter().enumerate() {
            let (rows, weight) = (self.log.rows_of(episode), self.log.weight(episode));
            let own = &mut sums[usize::from(fold) * self.n_moves..][..self.n_moves];
            for (&id, reward) in self.moves[rows.clone()].iter().zip(&self.log.reward[rows]) {
                let [count, rewards] = &mut own[id as usize];
                (*count, *rewards) = (*count + weight, *rewards + weight * reward);
            }
        }
        Ok(sums)
    }

    /// `by_move` has, for each fold and move, a weight w and what turns the reward into a residual δ.
    /// Without `ratios`, ρ is 1.
    pub fn effects(&self, by_move: &[[f64; 2]], ratios: Option<&[f64]>) -> Result<Effects> {
        let mut by_episode = memory::room(self.log.len())?;
        let (mut sum, mut squares, mut greatest) = (0.0, 0.0, 0.0f64);
        for (episode, &fold) in self.folds.iter().enumerate() {
            let (own, sampling) = (&by_move[usize::from(fold) * self.n_moves..], self.log.weight(episode));
            let (mut effect, mut excess) = (0.0, 0.0);
            for row in self.log.rows_of(episode) {
                let [state_weight, offset] = own[self.moves[row] as usize];
                let state_weight = sampling * state_weight;
                let weight = state_weight * ratios.map_or(1.0, |ratios| ratios[row]);
                effect += weight * (self.log.reward[row] + offset);
                excess += weight - state_weight;
                (sum, squares) = (sum + weight, squares + weight * weight);
                greatest = if weight > greatest { weight } else { greatest };
            }
            by_episode.push([effect, excess]);
        }
        Ok(Effects { by_episode, weights: [sum, squares, greatest] })
    }
}

/// Writes into `columns` each step's entries of the `tables` q and v, for the episodes that are `chosen`.
pub fn fill_values(log: &Log, chosen: &[bool], tables: [&[f64]; 2], [q, v]: [&mut [f64]; 2]) {
    for row in (0..log.len()).filter(|&episode| chosen[episode]).flat_map(|episode| log.rows_of(episode)) {
        (q[row], v[row]) = (tables[0][log.pair(row)], tables[1][log.state[row] as usize]);
    }
}
