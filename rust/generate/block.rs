//! Steps, and the blocks in which a source hands them over.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::model::Next;
use crate::run::Interrupts;

#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct Step {
    /// The pair that was played or, in a block without actions, the state.
    pub row: u32,
    pub next: Next,
    pub reward: f64,
}

/// Some consecutive steps: their pairs and, in a log, the row of the first.
#[derive(Clone)]
pub struct Rows<P> {
    pub pairs: P,
    pub first: usize,
    pub n_actions: usize,
}

pub trait Pairs: ExactSizeIterator<Item = u32> + Clone {}
impl<P: ExactSizeIterator<Item = u32> + Clone> Pairs for P {}

/// Whole episodes, end to end.
pub struct Block<'a> {
    pub steps: &'a mut [Step],
    pub has_actions: bool,
    pub may_be_cut: bool,
    /// Whether every episode is known to have only one step.
    pub are_singles: bool,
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
    fn take(&mut self, block: Block, interrupts: &mut Interrupts) -> Result<()>;
}

impl<F: FnMut(Block, &mut Interrupts) -> Result<()>> Sink for F {
    fn take(&mut self, block: Block, interrupts: &mut Interrupts) -> Result<()> {
        self(block, interrupts)
    }
}
