//! Keeps the episodes that a source plays.

use serde::{Deserialize, Serialize};

use super::{Block, Divisor, Lanes, Request, Source, Step};
use crate::error::{Place, Result};
use crate::memory;
use crate::model::{MAX_SIZE, Next};
use crate::random::Draws;
use crate::run::{Chunk, ChunkSizes, Counts, Interrupts, Job, Purpose};

pub struct RolloutJob<'a> {
    pub source: &'a dyn Source,
    pub n_actions: usize,
}

/// The columns of a [`Log`](super::Log), but with the length of each episode in place of offsets.
#[derive(Default, Serialize, Deserialize)]
pub struct LogColumns {
    pub lengths: Vec<i64>,
    pub state: Vec<i32>,
    pub action: Vec<i32>,
    pub reward: Vec<f64>,
    pub truncated: Vec<bool>,
    pub last_state: Vec<i32>,
}

impl Job for RolloutJob<'_> {
    type Scratch = (Lanes, Vec<Step>);
    type Batch = ();
    type Part = LogColumns;

    fn chunk_sizes(&self, _: f64) -> ChunkSizes {
        let sizes = self.source.chunk_sizes();
        ChunkSizes { max_steps: sizes.max_steps.min(1 << 14), ..sizes }
    }

    fn work(
        &self,
        _: &(),
        chunk: Chunk,
        (lanes, recorded): &mut Self::Scratch,
        interrupts: &mut Interrupts,
    ) -> Result<(Counts, LogColumns)> {
        recorded.clear();
        let mut keep = |block: Block, _: &mut Interrupts| memory::append(recorded, block.steps);
        let steps =
            self.source.play(Request { chunk, needs_actions: true, greedy: None }, lanes, &mut keep, interrupts)?;

        if steps == chunk.episodes {
            let columns = LogColumns::of(recorded.chunks(1), &[recorded], self.n_actions)?;
            return Ok((chunk.counts(steps), columns));
        }
        // Short episodes finish first. Shuffling makes any slice of the log a fair sample.
        let mut episodes = split_episodes(recorded, chunk.episodes as usize);
        if !self.source.is_in_order() {
            Draws::new(chunk.stream(Purpose::Shuffle)).shuffle(&mut episodes);
        }
        let columns = LogColumns::of(episodes.iter().copied(), &episodes, self.n_actions)?;
        Ok((chunk.counts(steps), columns))
    }
}

/// Finds the endings of so many `episodes` without a branch, which short ones would mispredict.
fn split_episodes(recorded: &[Step], episodes: usize) -> Vec<&[Step]> {
    let (mut bounds, mut found) = (vec![0u32; episodes + 1], 1);
    for (step, end) in recorded.iter().zip(1..) {
        bounds[found] = end;
        found += usize::from(step.next.ends());
    }
    bounds[..found].windows(2).map(|bounds| &recorded[bounds[0] as usize..bounds[1] as usize]).collect()
}

impl LogColumns {
    /// The `runs` have the steps of the same `episodes`, end to end.
    fn of<'a>(
        episodes: impl ExactSizeIterator<Item = &'a [Step]> + Clone,
        runs: &[&[Step]],
        n_actions: usize,
    ) -> Result<Self> {
        let (mut columns, lasts) = (Self::default(), episodes.clone().map(|steps| steps[steps.len() - 1].next));
        columns.reserve(episodes.len(), 0)?;
        columns.lengths.extend(episodes.map(|steps| steps.len() as i64));
        columns.truncated.extend(lasts.clone().map(Next::is_cut));
        columns
            .last_state
            .extend(lasts.map(|last| if last.state() == Next::UNKNOWN { -1 } else { last.state() as i32 }));
        columns.fill_steps(runs, n_actions)?;
        Ok(columns)
    }

    fn fill_steps(&mut self, runs: &[&[Step]], n_actions: usize) -> Result<()> {
        let (len, by_state, mut first) = (runs.iter().map(|run| run.len()).sum(), Divisor::new(n_actions), 0);
        (self.state, self.action, self.reward) = (memory::zeros(len)?, memory::zeros(len)?, memory::zeros(len)?);
        for run in runs {
            let rows = self.state[first..].iter_mut().zip(&mut self.action[first..]).zip(&mut self.reward[first..]);
            for (((state, action), reward), step) in rows.zip(*run) {
                *state = by_state.divide(step.row) as i32;
                (*action, *reward) = (step.row as i32 - *state * n_actions as i32, step.reward);
            }
            first += run.len();
        }
        Ok(())
    }

    /// Appends `part`, on the way to `episodes` in all. Too large a log is refused at the first part.
    pub fn append(&mut self, part: Self, episodes: u64) -> Result<()> {
        let (done, steps) = (self.lengths.len() + part.lengths.len(), self.state.len() + part.state.len());
        let expected = steps as f64 / done as f64 * episodes as f64;
        if expected > MAX_SIZE as f64 {
            return Err(Place::NOWHERE.invalid(format!(
                "{episodes} episodes would have about {expected:.1e} steps ({:.0} GB), and a log holds at most {MAX_SIZE}. \
                 The estimators take the environment itself, and keep no episodes",
                24.0 * expected / 1e9
            )));
        }
        if steps > self.state.capacity() {
            // Room that is never touched is free, and too little would mean a copy: so allow for the guess's error.
            let room = expected * (1.02 + 4.0 / (done as f64).sqrt()).min(2.0);
            self.reserve(episodes as usize - self.lengths.len(), room as usize - self.state.len())?;
        }
        self.lengths.extend(part.lengths);
        self.state.extend(part.state);
        self.action.extend(part.action);
        self.reward.extend(part.reward);
        self.truncated.extend(part.truncated);
        self.last_state.extend(part.last_state);
        Ok(())
    }

    fn reserve(&mut self, episodes: usize, steps: usize) -> Result<()> {
        memory::reserve(&mut self.reward, steps)?;
        memory::reserve(&mut self.state, steps)?;
        memory::reserve(&mut self.action, steps)?;
        memory::reserve(&mut self.lengths, episodes)?;
        memory::reserve(&mut self.last_state, episodes)?;
        memory::reserve(&mut self.truncated, episodes)
    }
}
