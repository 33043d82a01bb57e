//! How many episodes go into each chunk.

use serde::{Deserialize, Serialize};

use crate::luck::Luck;
use crate::random::Stream;

/// The work done so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub episodes: u64,
    pub steps: u64,
    pub chunks: u64,
}

impl Counts {
    pub fn add(&mut self, more: Self) {
        self.episodes += more.episodes;
        self.steps += more.steps;
        self.chunks += more.chunks;
    }

    /// The mean length of an episode.
    pub fn mean_length(self) -> f64 {
        self.steps.max(1) as f64 / self.episodes.max(1) as f64
    }
}

/// The sizes of chunk that suit a job.
#[derive(Clone, Copy)]
pub struct ChunkSizes {
    /// The episodes in a first chunk, which shows how long episodes are. Later chunks are no smaller.
    pub pilot: u64,
    /// Smaller chunks would not repay their overhead.
    pub min_steps: u64,
    /// Larger chunks would hold up progress, or memory.
    pub max_steps: u64,
    /// The number of chunks to aim for between those limits.
    pub target_chunks: u64,
}

impl ChunkSizes {
    /// For steps that take nanoseconds.
    pub const NATIVE: Self = Self { pilot: 32, min_steps: 1 << 15, max_steps: 1 << 21, target_chunks: 48 };
}

/// Some episodes, cut into chunks of `size`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Plan {
    pub seed: u64,
    /// The work done before this plan.
    pub before: Counts,
    pub first_episode: u64,
    pub episodes: u64,
    pub size: u64,
    pub mean_length: f64,
}

impl Plan {
    pub fn new(
        seed: u64,
        before: Counts,
        episodes: std::ops::Range<u64>,
        mean_length: f64,
        sizes: impl Fn(f64) -> ChunkSizes,
    ) -> Self {
        let (first_episode, episodes) = (episodes.start, episodes.end - episodes.start);
        let sizes = sizes(episodes as f64 * mean_length);
        let fitting = |steps: u64| (steps as f64 / mean_length).ceil() as u64;
        let size = (episodes / sizes.target_chunks).max(fitting(sizes.min_steps)).min(fitting(sizes.max_steps));
        let chunks = ((episodes / size.max(sizes.pilot)) & !1).max(1); // an odd one out would run alone
        Self { seed, before, first_episode, episodes, size: episodes.div_ceil(chunks).max(1), mean_length }
    }

    pub fn chunks(&self) -> u64 {
        self.episodes.div_ceil(self.size)
    }

    pub fn chunk(&self, number: u64) -> Chunk {
        let before = number * self.size;
        Chunk {
            seed: self.seed,
            index: self.before.chunks + number,
            number: self.before.episodes + before,
            first_episode: self.first_episode + before,
            episodes: self.size.min(self.episodes - before),
            planned_steps: self.episodes as f64 * self.mean_length,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Chunk {
    seed: u64,
    index: u64,
    /// Of its first episode, counted from the start of the run.
    pub number: u64,
    /// Counted from the start of the call: in a log, the episode to read from.
    pub first_episode: u64,
    pub episodes: u64,
    /// About how many steps the whole plan takes, which says what preparation is worthwhile.
    pub planned_steps: f64,
}

/// What a chunk draws random numbers for. Each use has a stream of its own.
pub enum Purpose {
    Play = 0,
    Shuffle = 2,
}

impl Chunk {
    pub fn stream(&self, purpose: Purpose) -> Stream {
        Stream::new(self.seed, self.index << 2 | purpose as u64)
    }

    pub fn luck(&self, salt: u64) -> Luck {
        Luck::of_run(self.seed, salt)
    }

    pub fn counts(&self, steps: u64) -> Counts {
        Counts { episodes: self.episodes, steps, chunks: 1 }
    }
}
