//! What every source of episodes can do.

use super::{Greedy, Lanes, Log, Sink};
use crate::error::Result;
use crate::run::{Chunk, ChunkSizes, Interrupts};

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
    fn play(
        &self,
        request: Request,
        lanes: &mut Lanes,
        sink: &mut dyn Sink,
        interrupts: &mut Interrupts,
    ) -> Result<u64>;

    /// Whether each block is one cluster, whose episodes are not independent.
    fn is_clustered(&self) -> bool {
        false
    }

    fn chunk_sizes(&self) -> ChunkSizes;

    /// Whether an episode can visit a state twice.
    fn may_repeat(&self) -> bool {
        true
    }

    /// Whether episodes come in the order of their numbers, and not as they finish.
    fn is_in_order(&self) -> bool {
        false
    }

    fn as_log(&self) -> Option<&Log<'_>> {
        None
    }
}
