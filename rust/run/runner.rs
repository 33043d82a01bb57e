//! Runs a job's episodes, here or on the host's workers.

use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Chunk, ChunkSizes, Counts, Host, Interrupts, Plan, Poller, ThreadPool, in_order};
use crate::error::{Error, Result};

/// Work that can be done a chunk at a time.
pub trait Job: Sync {
    /// What a thread keeps from chunk to chunk. It never affects results.
    type Scratch: Send + Default;
    /// What changes from batch to batch, and so must travel with each order to a worker.
    type Batch: Sync + Serialize + DeserializeOwned;
    type Part: Send + Serialize + DeserializeOwned;

    /// For a run of about this many steps.
    fn chunk_sizes(&self, planned_steps: f64) -> ChunkSizes;

    fn work(
        &self,
        batch: &Self::Batch,
        chunk: Chunk,
        scratch: &mut Self::Scratch,
        interrupts: &mut Interrupts,
    ) -> Result<(Counts, Self::Part)>;
}

pub struct Runner<'a, J: Job> {
    job: &'a J,
    pub seed: u64,
    pub threads: usize,
    pub pool: ThreadPool,
    poller: Poller<'a>,
    scratches: Vec<CacheAligned<J::Scratch>>,
    /// The mean length of recent episodes, once there are any.
    mean_length: Option<f64>,
    pub counts: &'a mut Counts,
}

/// Keeps one thread's writes off the cache lines of the next.
#[derive(Default)]
#[repr(align(128))]
struct CacheAligned<T>(T);

impl<'a, J: Job> Runner<'a, J> {
    /// Carries on from `counts`, which it keeps up to date with the parts that have been merged.
    pub fn new(job: &'a J, seed: u64, counts: &'a mut Counts, threads: usize, host: &'a dyn Host) -> Self {
        let mean_length = (counts.episodes > 0).then(|| counts.mean_length());
        Self {
            job,
            seed,
            threads,
            pool: ThreadPool::default(),
            poller: Poller::new(host),
            scratches: Vec::new(),
            mean_length,
            counts,
        }
    }

    pub fn run(&mut self, batch: &J::Batch, episodes: u64, mut merge: impl FnMut(J::Part) -> Result<()>) -> Result<()> {
        let pilot = if self.mean_length.is_none() { episodes.min(self.job.chunk_sizes(0.0).pilot) } else { 0 };
        for episodes in [0..pilot, pilot..episodes].into_iter().filter(|episodes| !episodes.is_empty()) {
            let mean_length = self.mean_length.unwrap_or(1.0);
            let plan = Plan::new(self.seed, *self.counts, episodes, mean_length, |steps| self.job.chunk_sizes(steps));
            let mut done = Counts::default();
            let mut receive = |(counts, part): (Counts, J::Part)| {
                merge(part)?;
                done.add(counts);
                self.counts.add(counts);
                Ok(self.counts.episodes)
            };
            if let Some(dispatcher) = self.poller.host.dispatcher().filter(|_| plan.chunks() > 1) {
                dispatcher.run(&encode(&(plan, batch))?, plan.chunks(), &mut |bytes| receive(decode(bytes)?))?;
            } else {
                let threads = self.threads.min(plan.chunks() as usize);
                self.scratches.resize_with(threads.max(self.scratches.len()), Default::default);
                let work = |CacheAligned(scratch): &mut _, number, interrupts: &mut Interrupts| {
                    self.job.work(batch, plan.chunk(number), scratch, interrupts)
                };
                in_order(
                    plan.chunks(),
                    &mut self.scratches[..threads],
                    &mut self.pool,
                    &mut self.poller,
                    work,
                    receive,
                )?;
            }
            self.mean_length = Some(done.mean_length());
            self.poller.done = self.counts.episodes;
        }
        Ok(())
    }
}

/// A worker's side of [`Dispatcher::run`](super::Dispatcher::run): the results of some chunks of an order.
pub fn serve<J: Job>(job: &J, order: &[u8], chunks: Range<u64>, host: &dyn Host) -> Result<Vec<Vec<u8>>> {
    let (plan, batch): (Plan, J::Batch) = decode(order)?;
    let mut results = Vec::new();
    let work = |scratch: &mut _, number, interrupts: &mut Interrupts| {
        encode(&job.work(&batch, plan.chunk(chunks.start + number), scratch, interrupts)?)
    };
    let keep = |result| {
        results.push(result);
        Ok(0)
    };
    in_order(
        chunks.end - chunks.start,
        &mut [J::Scratch::default()],
        &mut ThreadPool::default(),
        &mut Poller::new(host),
        work,
        keep,
    )?;
    Ok(results)
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_vec(value).map_err(|error| Error::Host(error.into()))
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|error| Error::Host(error.into()))
}
