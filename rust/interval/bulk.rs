//! Divides episodes into the few that stand out, and the bulk, of which sums and products are all that matter.

use std::ops::Range;

use fearless_simd::{dispatch, f64x8, prelude::*};

use crate::error::Result;
use crate::memory;
use crate::run::{Interrupts, Poller, ThreadPool, in_order};
use crate::simd::{level, total};

const CHUNK: usize = 1 << 16;
const BLOCK: usize = 256;

/// For each episode, `weights` × (`values` − `shift`).
#[derive(Clone, Copy)]
pub struct Term<'a> {
    pub values: &'a [f64],
    pub weights: Option<&'a [f64]>,
    pub shift: f64,
}

/// Asks for the episodes with the `count` greatest of `sign` × `values`.
#[derive(Clone, Copy)]
pub struct Ranking<'a> {
    pub values: &'a [f64],
    pub sign: f64,
    pub count: usize,
}

/// An episode's coordinates are z = `whitening` (x − `centre`), where x has its `terms`. Its leverage is |z|².
pub struct Division<'a> {
    pub episodes: usize,
    pub terms: &'a [Term<'a>],
    pub centre: &'a [f64],
    /// Lower triangular, by row.
    pub whitening: &'a [f64],
    /// The most that an episode of the bulk may have.
    pub leverage: f64,
    pub rankings: &'a [Ranking<'a>],
    /// How many of the bulk to rank by their leverage.
    pub leaders: usize,
    /// More episodes to keep, in order.
    pub sample: &'a [i64],
}

#[derive(Debug, Default, PartialEq)]
pub struct Divided {
    /// In order. Only the outliers among them are outside the bulk.
    pub kept: Vec<Kept>,
    /// Over the bulk: Σ z, and the lower triangle of Σ z zᵀ.
    pub sums: Vec<f64>,
    pub products: Vec<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Kept {
    pub episode: usize,
    pub is_outlier: bool,
    pub is_leader: bool,
    /// How often it is in the sample.
    pub draws: u32,
}

/// The greatest scores so far, and of equal ones the earliest.
#[derive(Clone)]
struct Leaders {
    count: usize,
    threshold: f64,
    entries: Vec<(f64, usize)>,
}

impl Leaders {
    fn new(count: usize) -> Self {
        Self { count, threshold: f64::NEG_INFINITY, entries: Vec::new() }
    }

    #[inline(always)]
    fn offer(&mut self, values: &[f64], sign: f64, first: usize) {
        let threshold = self.threshold;
        if values.iter().fold(false, |any, value| any | (sign * value > threshold)) {
            let take = |place: usize| self.entries.push((sign * values[place], first + place));
            for_each_place(values, |value| sign * value > threshold, take);
        }
        if self.entries.len() >= 2 * self.count {
            self.trim();
        }
    }

    fn trim(&mut self) {
        if self.entries.len() > self.count {
            let by_rank = |a: &(f64, usize), b: &(f64, usize)| (b.0 + 0.0).total_cmp(&(a.0 + 0.0)).then(a.1.cmp(&b.1));
            self.threshold = self.entries.select_nth_unstable_by(self.count, by_rank).1.0;
            self.entries.truncate(self.count);
        }
    }
}

/// Visits the places of the values that pass a `test`, which few do.
#[inline(always)]
fn for_each_place(values: &[f64], test: impl Fn(f64) -> bool, mut visit: impl FnMut(usize)) {
    let (groups, rest) = values.as_chunks::<64>();
    for (group, first) in groups.iter().zip((0..).step_by(64)) {
        let mut bits = 0u64;
        for (place, &value) in group.iter().enumerate() {
            bits |= u64::from(test(value)) << place;
        }
        while bits != 0 {
            visit(first + bits.trailing_zeros() as usize);
            bits &= bits - 1;
        }
    }
    (values.len() - rest.len()..values.len()).filter(|&place| test(values[place])).for_each(visit);
}

#[derive(Clone)]
#[repr(align(64))]
struct Block([f64; BLOCK]);

#[derive(Clone)]
#[repr(align(128))] // or threads would share cache lines
struct Scratch {
    coordinates: Vec<Block>,
    /// One for each ranking, and the last for leverage.
    leaders: Vec<Leaders>,
}

impl Division<'_> {
    pub fn divide(&self, threads: usize, poller: &mut Poller) -> Result<Divided> {
        let (chunks, counts) = (self.episodes.div_ceil(CHUNK), self.rankings.iter().map(|ranking| ranking.count));
        let leaders = counts.chain([self.leaders]).map(Leaders::new).collect();
        let blank = Scratch { coordinates: vec![Block([0.0; BLOCK]); self.terms.len()], leaders };
        let (mut scratches, mut all, done) = (vec![blank.clone(); threads.min(chunks)], self.nothing(), poller.done);
        let work = |scratch: &mut Scratch, chunk: u64, _: &mut Interrupts| {
            let (mut part, first) = (self.nothing(), chunk as usize * CHUNK);
            for first in (first..self.episodes.min(first + CHUNK)).step_by(BLOCK) {
                let episodes = first..self.episodes.min(first + BLOCK);
                dispatch!(level(), simd => self.add(simd, episodes, scratch, &mut part));
            }
            Ok(part)
        };
        in_order(chunks as u64, &mut scratches, &mut ThreadPool::default(), poller, work, |part| {
            all.kept.extend(part.kept);
            let totals = all.sums.iter_mut().chain(&mut all.products);
            totals.zip(part.sums.iter().chain(&part.products)).for_each(|(total, more)| *total += more);
            Ok(done)
        })?;
        let mut others = Vec::new();
        for (ranking, mut leaders) in blank.leaders.into_iter().enumerate() {
            leaders.entries.extend(scratches.iter().flat_map(|scratch| &scratch.leaders[ranking].entries));
            leaders.trim();
            others.extend(leaders.entries.iter().map(|&(_, episode)| Kept {
                episode,
                is_leader: true,
                ..Kept::default()
            }));
        }
        others.sort_unstable_by_key(|it| it.episode);
        all.kept.extend(others);
        all.kept.extend(self.sample.iter().map(|&episode| Kept {
            episode: episode as usize,
            draws: 1,
            ..Kept::default()
        }));
        all.kept.sort_by_key(|it| it.episode); // which merges the three runs
        all.kept.dedup_by(|again, first| {
            let is_same = again.episode == first.episode;
            if is_same {
                (first.is_leader, first.draws) = (first.is_leader | again.is_leader, first.draws + again.draws);
            }
            is_same
        });
        Ok(all)
    }

    fn nothing(&self) -> Divided {
        let size = self.terms.len();
        Divided { sums: vec![0.0; size], products: vec![0.0; size * size], ..Divided::default() }
    }

    #[inline(always)]
    fn add<S: Simd>(
        &self,
        simd: S,
        episodes: Range<usize>,
        Scratch { coordinates, leaders }: &mut Scratch,
        part: &mut Divided,
    ) {
        let (size, len, first) = (self.terms.len(), episodes.len(), episodes.start);
        for ((term, centre), Block(column)) in self.terms.iter().zip(self.centre).zip(coordinates.iter_mut()) {
            let slots = column.iter_mut().zip(&term.values[episodes.clone()]);
            match term.weights {
                Some(weights) => slots
                    .zip(&weights[episodes.clone()])
                    .for_each(|((slot, value), weight)| *slot = weight * (value - term.shift) - centre),
                None => slots.for_each(|(slot, value)| *slot = (value - term.shift) - centre),
            }
            column[len..].fill(0.0);
        }
        let mut leverages = [0.0; BLOCK];
        // From the last, so that each still has the plain terms before it.
        for row in (0..size).rev() {
            let ([before @ .., Block(own)], factors) = (&mut coordinates[..=row], &self.whitening[row * size..]) else {
                continue;
            };
            own.iter_mut().for_each(|z| *z *= factors[row]);
            for (Block(other), factor) in before.iter().zip(factors) {
                own.iter_mut().zip(other).for_each(|(z, x)| *z += factor * x);
            }
            leverages.iter_mut().zip(&*own).for_each(|(leverage, z)| *leverage += z * z);
        }
        let before = part.kept.len();
        let keep = |place| part.kept.push(Kept { episode: first + place, is_outlier: true, ..Kept::default() });
        for_each_place(&leverages[..len], |leverage| leverage > self.leverage || leverage.is_nan(), keep);
        for place in part.kept[before..].iter().map(|it| it.episode - first) {
            leverages[place] = 0.0;
            coordinates.iter_mut().for_each(|Block(column)| column[place] = 0.0);
        }
        for (ranking, leaders) in self.rankings.iter().zip(leaders.iter_mut()) {
            leaders.offer(&ranking.values[episodes.clone()], ranking.sign, first);
        }
        leaders[self.rankings.len()].offer(&leverages[..len], 1.0, first);
        for (row, Block(own)) in coordinates.iter().enumerate() {
            part.sums[row] += sum_of_products(simd, own, &[1.0; BLOCK]);
            for (product, Block(other)) in part.products[row * size..].iter_mut().zip(&coordinates[..=row]) {
                *product += sum_of_products(simd, own, other);
            }
            // Spread among the sums, these cost nothing.
            for place in (first + 2 * BLOCK..first + 3 * BLOCK).step_by(8) {
                memory::prefetch(self.terms[row].values.as_ptr().wrapping_add(place));
            }
        }
    }
}

#[inline(always)]
fn sum_of_products<S: Simd>(simd: S, x: &[f64; BLOCK], y: &[f64; BLOCK]) -> f64 {
    let mut sums = [f64x8::splat(simd, 0.0); 4];
    for (x, y) in x.as_chunks::<32>().0.iter().zip(y.as_chunks::<32>().0) {
        for (i, sum) in sums.iter_mut().enumerate() {
            *sum += f64x8::from_slice(simd, &x[8 * i..][..8]) * f64x8::from_slice(simd, &y[8 * i..][..8]);
        }
    }
    total((sums[0] + sums[1]) + (sums[2] + sums[3]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::{Draws, Stream};
    use crate::run::Idle;
    use crate::simd::same_at_every_level;

    #[test]
    fn a_division_is_the_same_with_any_instructions_and_threads() {
        let mut draws = Draws::new(Stream::new(0, 0));
        let weights: Vec<f64> = (0..200_003).map(|_| crate::luck::normal(draws.word()).exp()).collect();
        let values: Vec<f64> = weights.iter().map(|_| crate::luck::normal(draws.word()).round()).collect();
        let division = Division {
            episodes: weights.len(),
            terms: &[
                Term { values: &weights, weights: None, shift: 0.0 },
                Term { values: &values, weights: Some(&weights), shift: 1.0 },
            ],
            centre: &[1.6, -1.6],
            whitening: &[1e-3, 0.0, 1e-3, 1e-3],
            leverage: 1e-4,
            rankings: &[Ranking { values: &values, sign: -1.0, count: 50 }],
            leaders: 10,
            sample: &[3, 3, 70_000],
        };
        let divided = |threads| division.divide(threads, &mut Poller::new(&Idle)).unwrap();
        same_at_every_level(|| divided(1));
        assert_eq!(divided(1), divided(3));
    }
}
