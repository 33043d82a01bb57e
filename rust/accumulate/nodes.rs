//! The passes of marginalised importance sampling. A *node* is a step number with a state.

use crate::error::Result;
use crate::generate::Log;
use crate::memory;
use crate::sorting::Keys;

const BLOCK_STEPS: usize = 512;

/// Each row's step × `n_states` + state.
pub struct NodeKeys<'a> {
    pub log: Log<'a>,
    pub n_states: usize,
}

impl Keys for NodeKeys<'_> {
    fn count(&self) -> usize {
        self.log.reward.len()
    }

    fn bound(&self) -> i64 {
        self.log.offsets.windows(2).map(|ends| ends[1] - ends[0]).max().unwrap_or(0) * self.n_states as i64
    }

    fn for_each_block(&self, mut visit: impl FnMut(&[i64])) -> Result<()> {
        let (log, mut keys) = (&self.log, Vec::new());
        for episodes in log.runs(0..log.len(), BLOCK_STEPS) {
            keys.clear();
            for states in episodes.map(|episode| &log.state[log.rows_of(episode)]) {
                memory::reserve(&mut keys, states.len())?;
                keys.extend(states.iter().enumerate().map(|(t, &state)| (t * self.n_states) as i64 + i64::from(state)));
            }
            visit(&keys);
        }
        Ok(())
    }
}

/// A log, with the node and the ratio of each row.
#[derive(Clone, Copy)]
pub struct NodeLog<'a> {
    pub log: Log<'a>,
    pub nodes: &'a [u32],
    pub ratios: &'a [f64],
}

/// Episodes count by their sampling weights.
pub struct NodeSums {
    /// For each node: its visits, and the sum of their rewards times their ratios.
    pub by_node: Vec<[f64; 2]>,
    /// The steps that go on, as the rows of a sparse matrix between nodes, in which an entry may come several times.
    pub offsets: Vec<i32>,
    pub arrivals: Vec<i32>,
    pub ratios: Vec<f64>,
}

impl NodeLog<'_> {
    pub fn sums(self, n_nodes: usize) -> Result<NodeSums> {
        let Self { log, nodes, ratios } = self;
        let (mut by_node, mut offsets) = (memory::zeros::<[f64; 2]>(n_nodes)?, memory::zeros::<i32>(n_nodes + 2)?);
        for episode in 0..log.len() {
            let (rows, weight) = (log.rows_of(episode), log.weight(episode));
            offsets[nodes[rows.end - 1] as usize + 2] -= 1;
            for row in rows {
                let [visits, rewards] = &mut by_node[nodes[row] as usize];
                (*visits, *rewards) = (*visits + weight, *rewards + weight * ratios[row] * log.reward[row]);
                offsets[nodes[row] as usize + 2] += 1;
            }
        }
        // Each node's start stands one place on, and becomes the next node's as its entries are written.
        (1..offsets.len()).for_each(|node| offsets[node] += offsets[node - 1]);
        let moves = nodes.len() - log.len();
        let (mut arrivals, mut weighted) = (memory::zeros(moves)?, memory::zeros(moves)?);
        for episode in 0..log.len() {
            let (rows, weight) = (log.rows_of(episode), log.weight(episode));
            for (step, ratio) in nodes[rows.clone()].windows(2).zip(&ratios[rows]) {
                let place = &mut offsets[step[0] as usize + 1];
                (arrivals[*place as usize], weighted[*place as usize]) = (step[1] as i32, weight * ratio);
                *place += 1;
            }
        }
        offsets.pop();
        Ok(NodeSums { by_node, offsets, arrivals, ratios: weighted })
    }

    /// For each episode, Σ w (ρ (R + γ v′) − v) over its steps, where `by_node` has w and v.
    pub fn influence(self, by_node: &[[f64; 2]], gamma: f64) -> Result<Vec<f64>> {
        let mut sums = memory::room(self.log.len())?;
        sums.extend((0..self.log.len()).map(|episode| {
            let back = |(sum, onward): (f64, f64), row: usize| {
                let [weight, value] = by_node[self.nodes[row] as usize];
                (sum + weight * (self.ratios[row] * (self.log.reward[row] + gamma * onward) - value), value)
            };
            self.log.rows_of(episode).rfold((0.0, 0.0), back).0
        }));
        Ok(sums)
    }
}
