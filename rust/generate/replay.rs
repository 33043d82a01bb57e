//! A log as a source.

use std::ops::Range;

use super::{Block, Lanes, Log, Request, Rows, Sink, Source};
use crate::error::Result;
use crate::memory;
use crate::model::Next;
use crate::run::{ChunkSizes, Interrupts};

/// Episodes are read in blocks of about this many steps, which stay in the nearest cache.
const BLOCK: usize = 1024;

impl Log<'_> {
    /// Hands over each of `blocks` of episodes, and counts their steps.
    fn replay(
        &self,
        blocks: impl Iterator<Item = Range<usize>>,
        lanes: &mut Lanes,
        sink: &mut dyn Sink,
        interrupts: &mut Interrupts,
    ) -> Result<u64> {
        let mut count = 0;
        for episodes in blocks {
            interrupts.check()?;
            let Rows { pairs, first: first_row, .. } = self.rows(episodes.clone());
            let rows = first_row..first_row + pairs.len();
            let steps = memory::scratch(&mut lanes.open[0], rows.len())?;
            for ((step, row), &reward) in steps.iter_mut().zip(pairs).zip(&self.reward[rows.clone()]) {
                (step.row, step.reward) = (row, reward);
            }
            for (step, &next) in steps.iter_mut().zip(&self.state[rows.clone()][1..]) {
                step.next = Next::new(next as u32, false, false);
            }
            for episode in episodes.clone() {
                let last_state = u32::try_from(self.last_state[episode]).unwrap_or(Next::UNKNOWN);
                let last = &mut steps[self.offsets[episode + 1] as usize - 1 - rows.start];
                last.next = Next::new(last_state, !self.truncated[episode], true);
            }
            let (are_singles, may_be_cut) = (episodes.len() == rows.len(), self.truncated[episodes].contains(&true));
            sink.take(Block { steps, has_actions: true, may_be_cut, are_singles, first_row }, interrupts)?;
            count += rows.len() as u64;
        }
        Ok(count)
    }
}

impl Source for Log<'_> {
    fn play(
        &self,
        request: Request,
        lanes: &mut Lanes,
        sink: &mut dyn Sink,
        interrupts: &mut Interrupts,
    ) -> Result<u64> {
        let first = request.chunk.first_episode as usize;
        self.replay(self.runs(first..first + request.chunk.episodes as usize, BLOCK), lanes, sink, interrupts)
    }

    fn chunk_sizes(&self) -> ChunkSizes {
        ChunkSizes::NATIVE
    }

    fn as_log(&self) -> Option<&Log<'_>> {
        Some(self)
    }
}

/// A run counts its clusters as episodes, and gets each as one block.
pub struct ClusteredLog<'a> {
    pub log: Log<'a>,
    /// Cluster `i` is episodes `clusters[i]..clusters[i + 1]`.
    pub clusters: &'a [i64],
}

impl Source for ClusteredLog<'_> {
    fn play(
        &self,
        request: Request,
        lanes: &mut Lanes,
        sink: &mut dyn Sink,
        interrupts: &mut Interrupts,
    ) -> Result<u64> {
        let bounds = &self.clusters[request.chunk.first_episode as usize..][..=request.chunk.episodes as usize];
        self.log.replay(bounds.windows(2).map(|ends| ends[0] as usize..ends[1] as usize), lanes, sink, interrupts)
    }

    fn chunk_sizes(&self) -> ChunkSizes {
        ChunkSizes::NATIVE
    }

    fn is_clustered(&self) -> bool {
        true
    }
}
