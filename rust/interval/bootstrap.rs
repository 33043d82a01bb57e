//! Sums over resamples of whole episodes.
//!
//! A resample's draws are first shared out among blocks of episodes, by binomials. Within a block, which
//! fits the nearest cache and has a power of two for its size, a draw is a quarter of a random word.
//! The result is exactly a multinomial resample.

use std::ops::Range;

use rand_distr::{Binomial, Distribution};

use crate::error::Result;
use crate::random::{Draws, GROUP, Stream};
use crate::run::{Interrupts, Poller, ThreadPool, in_order};
use crate::simd::vectorised;

const BLOCK: usize = 1024;
const DRAWS_A_FILL: usize = 2048;
/// The resamples that share one reading of each block.
const RESAMPLES_A_TASK: usize = 8;

/// Some numbers for each episode.
pub struct Records<'a> {
    pub numbers: &'a [f64],
    /// The length of the longest record, and of each sum.
    pub width: usize,
    /// Where each record starts, if they are not all of that length.
    pub offsets: Option<&'a [i64]>,
}

/// Adds to each row of `sums` as many records as `sizes` says, drawn with replacement.
/// `done` counts the rows that are finished, in case of an interruption.
pub fn resampled_sums(
    records: &Records,
    sizes: &[i64],
    seed: u64,
    (sums, done): (&mut [f64], &mut u64),
    threads: usize,
    poller: &mut Poller,
) -> Result<()> {
    let n = records.offsets.map_or(records.numbers.len() / records.width, |offsets| offsets.len() - 1);
    let tasks: Vec<&[i64]> = sizes.chunks(RESAMPLES_A_TASK).collect();
    let work = |(): &mut (), task: u64, interrupts: &mut Interrupts| {
        let (mut stream, mut draws) = (Stream::new(seed, 2 * task), Draws::new(Stream::new(seed, 2 * task + 1)));
        let mut remaining = tasks[task as usize].to_vec();
        let (mut totals, mut words) = (vec![0.0; remaining.len() * records.width], [0; DRAWS_A_FILL / 4 + GROUP]);
        let mut first = 0;
        while first < n {
            let size = BLOCK.min(1 << (n - first).ilog2());
            for (remaining, total) in remaining.iter_mut().zip(totals.chunks_mut(records.width)) {
                let share = Binomial::new(*remaining as u64, size as f64 / (n - first) as f64);
                let mut count = share.map_or(0, |share| share.sample(&mut draws)) as usize;
                *remaining -= count as i64;
                while count > 0 {
                    let taken = count.min(DRAWS_A_FILL);
                    let picks = &bytemuck::cast_slice(stream.words(&mut words, taken.div_ceil(4)))[..taken];
                    records.add(first..first + size, picks, total);
                    count -= taken;
                }
            }
            first += size;
            interrupts.check()?;
        }
        Ok(totals)
    };
    let merge = |totals: Vec<f64>| {
        sums[*done as usize * records.width..].iter_mut().zip(&totals).for_each(|(sum, total)| *sum += total);
        *done += (totals.len() / records.width) as u64;
        Ok(*done)
    };
    in_order(
        tasks.len() as u64,
        &mut vec![(); threads.min(tasks.len())],
        &mut ThreadPool::default(),
        poller,
        work,
        merge,
    )
}

impl Records<'_> {
    /// Adds to `total` the record of `block` that the low bits of each pick name.
    fn add(&self, block: Range<usize>, picks: &[u16], total: &mut [f64]) {
        match (self.offsets, self.width) {
            (None, 1) => add_short::<1>(&self.numbers.as_chunks().0[block], picks, total),
            (None, 2) => add_short::<2>(&self.numbers.as_chunks().0[block], picks, total),
            (offsets, width) => vectorised(
                #[inline(always)]
                || {
                    let mut counts = [0.0; BLOCK];
                    picks.iter().for_each(|&pick| counts[usize::from(pick) & (block.len() - 1) & (BLOCK - 1)] += 1.0);
                    for (episode, count) in block.zip(counts).filter(|&(_, count)| count > 0.0) {
                        let start =
                            |episode: usize| offsets.map_or(episode * width, |offsets| offsets[episode] as usize);
                        let record = &self.numbers[start(episode)..start(episode + 1)];
                        total.iter_mut().zip(record).for_each(|(sum, number)| *sum += count * number);
                    }
                },
            ),
        }
    }
}

/// Eight sums at once, so that none waits for the last addition.
fn add_short<const WIDTH: usize>(records: &[[f64; WIDTH]], picks: &[u16], total: &mut [f64]) {
    let Some(mask) = records.len().checked_sub(1) else { return };
    let add = |sum: [f64; WIDTH], pick: u16| std::array::from_fn(|i| sum[i] + records[usize::from(pick) & mask][i]);
    let (eights, rest) = picks.as_chunks::<8>();
    let mut sums = eights.iter().fold([[0.0; WIDTH]; 8], |sums, picks| std::array::from_fn(|i| add(sums[i], picks[i])));
    sums[0] = rest.iter().copied().fold(sums[0], add);
    sums.iter().for_each(|sum| total.iter_mut().zip(sum).for_each(|(total, sum)| *total += sum));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::same_at_every_level;

    #[test]
    fn long_records_add_up_the_same_with_any_instructions() {
        let numbers: Vec<f64> = (0..64 * 37).map(|i| f64::from(i).sin()).collect();
        let picks: Vec<u16> = (0..500).map(|i| i * 31).collect();
        same_at_every_level(|| {
            let mut total = [0.0; 37];
            Records { numbers: &numbers, width: 37, offsets: None }.add(0..64, &picks, &mut total);
            total
        });
    }
}
