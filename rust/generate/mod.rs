//! Sources of episodes. Each hands blocks of whole episodes to a [`Sink`].

mod actor;
mod agent;
mod chain;
mod direct;
mod lanes;
mod log;
mod rollout;
mod sampled;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

pub use actor::Greedy;
pub use agent::{Agent, Beginning, Simulator, Stepped};
pub use lanes::Lanes;
pub use log::Log;
pub use rollout::{Columns, Rollout};
pub use sampled::Sampled;

use crate::error::{Error, Kind, Place, Result};
use crate::importance::{Pairs, Rows};
use crate::model::Next;
use crate::run::{Chunk, Grain, Watch};

#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct Step {
    /// The pair that was played or, in a block without actions, the state.
    pub row: u32,
    pub next: Next,
    pub reward: f64,
}

/// Whole episodes, end to end.
pub struct Block<'a> {
    pub steps: &'a mut [Step],
    pub has_actions: bool,
    pub may_be_cut: bool,
    /// In a log, the row of the first step.
    pub first_row: usize,
}

impl Block<'_> {
    pub fn rows(&self, n_actions: usize) -> Rows<impl Pairs> {
        Rows { pairs: self.steps.iter().map(|step| step.row), first: self.first_row, n_actions }
    }

    /// Finishes each cut episode with the `tail` value of the state that it stopped in, and counts them.
    /// Adding γ times that to the last reward has the same effect in every recursion.
    pub fn finish_cuts(&mut self, gamma: f64, tail: impl Fn(usize) -> Result<f64>) -> Result<u64> {
        let mut cut = 0;
        if self.may_be_cut {
            for step in self.steps.iter_mut().filter(|step| step.next.is_cut()) {
                step.reward += gamma * tail(step.next.state() as usize)?;
                cut += 1;
            }
        }
        Ok(cut)
    }
}

pub trait Sink {
    fn take(&mut self, block: Block, watch: &mut Watch) -> Result<()>;
}

impl<F: FnMut(Block, &mut Watch) -> Result<()>> Sink for F {
    fn take(&mut self, block: Block, watch: &mut Watch) -> Result<()> {
        self(block, watch)
    }
}

/// What a job asks of a source.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub chunk: Chunk,
    pub needs_actions: bool,
    /// Replaces most of the choices of the source's own policy.
    pub greedy: Option<Greedy<'a>>,
}

pub trait Source: Sync {
    /// Gives `sink` the episodes of a chunk, and counts their steps.
    fn play(&self, request: Request, lanes: &mut Lanes, sink: &mut dyn Sink, watch: &mut Watch) -> Result<u64>;

    fn grain(&self) -> Grain;

    /// Whether an episode can visit a state twice.
    fn may_repeat(&self) -> bool {
        true
    }

    fn as_log(&self) -> Option<&Log<'_>> {
        None
    }
}

/// How long a played episode may go on.
#[derive(Clone, Copy)]
pub struct Limits {
    /// It is cut after this many steps.
    pub cut_at: Option<u32>,
    /// It is taken to be endless, which is an error, past this many.
    pub max_steps: usize,
}

impl Limits {
    /// The length at which one limit or the other is reached.
    fn first(&self) -> usize {
        self.cut_at.map_or(self.max_steps, |cut_at| self.max_steps.min(cut_at as usize))
    }

    fn exceeded(&self, state: u32) -> Error {
        Place::state(state as usize).fault(
            Kind::NonTerminating,
            format!(
                "an episode is still going after max_steps={} steps. If the policy does end its episodes, raise \
             max_steps; if not, use gamma < 1",
                self.max_steps
            ),
        )
    }
}

/// Division by a fixed number, as one multiplication: it turns pairs into states.
#[derive(Clone, Copy)]
pub struct Divisor(u64);

impl Divisor {
    pub fn new(divisor: usize) -> Self {
        Self(u64::MAX / divisor as u64)
    }

    #[inline(always)]
    pub fn divide(self, number: u32) -> usize {
        ((u128::from(self.0) * (u128::from(number) + 1)) >> 64) as usize
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

        #[test]
        fn divisor_divides(number: u32, bits in 0..30u32, offset in 0..3u32) {
            let divisor = (1 << bits) + offset;
            for number in [number, number / divisor * divisor, (number / divisor * divisor).saturating_sub(1)] {
                prop_assert_eq!(Divisor::new(divisor as usize).divide(number), (number / divisor) as usize);
            }
        }
    }
}
