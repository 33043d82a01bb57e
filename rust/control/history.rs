//! The learning curve, in a bounded number of points.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

/// Sixteen points for each doubling of the episodes played.
pub const HISTORY_POINTS: usize = 16 * 64;

/// Totals over a stretch of learning.
#[derive(Clone, Copy, Default, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct HistoryPoint {
    pub episodes: f64,
    pub reward: f64,
    pub cut: f64,
    /// The steps that Q learned from.
    pub used: f64,
    /// The changes of greedy action.
    pub changes: f64,
}

impl HistoryPoint {
    /// The names of the fields, in order.
    pub const FIELDS: [&str; size_of::<Self>() / size_of::<f64>()] = ["episodes", "reward", "cut", "used", "changes"];

    pub fn add(&mut self, more: Self) {
        self.episodes += more.episodes;
        self.reward += more.reward;
        self.cut += more.cut;
        self.used += more.used;
        self.changes += more.changes;
    }

    /// The point that a batch belongs to, if it ends with episode number `episode`.
    pub fn index(episode: u64) -> usize {
        (((episode.max(1) as f64).to_bits() - 1f64.to_bits()) >> 48) as usize
    }
}
