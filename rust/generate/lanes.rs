//! Interleaved play of a known model.
//!
//! One episode is a chain of dependent look-ups. So several lanes advance in turn, and their
//! look-ups overlap. A lane that ends an episode goes straight on with another, without a branch.
//!
//! Whether an episode counts is settled by the others, as it begins, and each that counts is finished:
//! so short ones are not favoured. Whatever is played beyond the last of them, or beyond a cut, is dropped.

use std::mem::offset_of;

use fearless_simd::{dispatch, prelude::*, u32x16};

use super::{Block, Limits, Sink, Step};
use crate::error::Result;
use crate::memory;
use crate::model::Next;
use crate::random::{GROUP, Stream};
use crate::run::{Chunk, Interrupts, Purpose};
use crate::simd::level;

pub(super) const MAX_LANES: usize = 32;
/// Enough to hide the nearer caches, and few enough for the registers.
pub(super) const NEAR_LANES: usize = 8;
/// The most steps that a lane takes in one burst.
const ROUNDS: usize = 512;
const CHECK_EVERY: usize = 2048; // steps
/// An episode this long goes on alone, so that memory holds one endless episode at most.
const LONG: usize = 1 << 17;

/// Takes steps in several lanes at once.
pub(super) trait Walker {
    /// Whether its tables fit the nearer caches, and so take [`NEAR_LANES`] and not [`MAX_LANES`].
    fn is_near(&self) -> bool;

    /// Makes the lane's next step the first of an episode.
    fn restart(&mut self, lane: usize, stream: &mut Stream);

    fn swap(&mut self, lane: usize, other: usize);

    /// Fills the equally long `bursts` with the next steps of the first lanes.
    fn advance(&mut self, bursts: &mut [&mut [Step]], stream: &mut Stream) -> Result<()>;

    /// Plays one lane until its episode ends or the `burst` is full, and counts the steps.
    fn advance_alone(&mut self, lane: usize, burst: &mut [Step], stream: &mut Stream) -> usize;

    fn has_actions(&self) -> bool;
}

/// A source's working memory.
#[derive(Default)]
pub struct Lanes {
    /// Each starts with the steps of its lane that no sink has had yet.
    pub(super) open: [Vec<Step>; MAX_LANES],
    pub(super) buffers: Buffers,
}

/// A walker's working memory.
#[derive(Default)]
pub(super) struct Buffers {
    pub words: Vec<u64>,
    /// Pairs for episodes to start with.
    pub stock: Vec<u32>,
}

pub(super) fn play(
    walker: &mut dyn Walker,
    open: &mut [Vec<Step>; MAX_LANES],
    limits: Limits,
    chunk: Chunk,
    sink: &mut dyn Sink,
    interrupts: &mut Interrupts,
) -> Result<u64> {
    let mut stream = chunk.stream(Purpose::Play);
    let mut active = chunk.episodes.min(if walker.is_near() { NEAR_LANES } else { MAX_LANES } as u64) as usize;
    let mut unbegun = chunk.episodes - active as u64;
    (0..active).for_each(|lane| walker.restart(lane, &mut stream));
    // No burst is longer than a limit, so only an episode that began before it can reach one.
    let limit = limits.first();
    let most_rounds = limit.div_ceil(limit.div_ceil(ROUNDS));

    let (mut played, mut taken, mut rounds, mut checked, mut held) = (0, 0, 1, 0, [0; MAX_LANES]);
    while active > 0 {
        if taken - checked > CHECK_EVERY {
            interrupts.check()?;
            checked = taken;
        }
        let longest = (0..active).max_by_key(|&lane| held[lane]).unwrap_or(0);
        let playing = if held[longest] >= LONG { longest..longest + 1 } else { 0..active };
        if playing.len() == 1 {
            let burst = &mut memory::scratch(&mut open[longest], held[longest] + most_rounds)?[held[longest]..];
            rounds = walker.advance_alone(longest, burst, &mut stream);
            if unbegun > 0 && burst[rounds - 1].next.ends() {
                walker.restart(longest, &mut stream);
            }
        } else {
            // A burst is about as long as the episodes that are left need, so that little of it is dropped.
            let mean_length = (taken + 1) as f32 / (chunk.episodes - unbegun - active as u64 + 1) as f32;
            let each = unbegun as f32 / active as f32;
            let wanted = ((each + 0.25) * mean_length).min(each.max(4.0 * rounds as f32)) as usize;
            rounds = (wanted.max(held[longest] / 4) + 2).min(most_rounds);
            let mut bursts: [&mut [Step]; MAX_LANES] = std::array::from_fn(|_| Default::default());
            for ((burst, steps), &held) in bursts.iter_mut().zip(&mut open[..active]).zip(&held) {
                *burst = &mut memory::scratch(steps, held + rounds)?[held..];
            }
            walker.advance(&mut bursts[..active], &mut stream)?;
        }
        taken += rounds * playing.len();
        for lane in playing.rev() {
            let before = held[lane];
            let mut steps = &mut open[lane][..before + rounds];
            let mut ended = dispatch!(level(), simd => count_endings(simd, &steps[before..]));
            let reaches_limit = steps.len() >= limit && !steps[before..limit].iter().any(|step| step.next.ends());
            if reaches_limit {
                steps = &mut steps[..limit];
                let last = &mut steps[limit - 1].next;
                if limits.cut_at != Some(limit as u32) {
                    return Err(limits.exceeded(last.state()));
                }
                (*last, ended) = (last.cut_if(true), 1);
                walker.restart(lane, &mut stream);
            }
            held[lane] = steps.len();
            let Some(whole) = nth_ending(&steps[before..], ended.min(unbegun + 1), ended) else { continue };
            let steps_taken = &mut steps[..before + whole];
            sink.take(
                Block {
                    steps: steps_taken,
                    has_actions: walker.has_actions(),
                    may_be_cut: reaches_limit,
                    are_singles: ended as usize == before + rounds,
                    first_row: 0,
                },
                interrupts,
            )?;
            played += (before + whole) as u64;
            steps.copy_within(before + whole.., 0);
            held[lane] -= before + whole;
            if ended > unbegun {
                active -= 1;
                open.swap(lane, active);
                held.swap(lane, active);
                walker.swap(lane, active);
            }
            unbegun = unbegun.saturating_sub(ended);
        }
    }
    Ok(played)
}

/// Fills a `burst` with each `step`, which takes `N` random words, up to the first ending. Counts the steps.
#[inline(always)]
pub(super) fn until_ending<const N: usize>(
    burst: &mut [Step],
    stream: &mut Stream,
    mut step: impl FnMut([u64; N]) -> Step,
) -> usize {
    let (mut buffer, mut taken) = ([0; 2 * GROUP], 0);
    for steps in burst.chunks_mut(buffer.len() / N) {
        for (slot, &words) in steps.iter_mut().zip(stream.words(&mut buffer, 2 * GROUP).as_chunks().0) {
            (*slot, taken) = (step(words), taken + 1);
            if slot.next.ends() {
                return taken;
            }
        }
    }
    taken
}

/// Every field of a step is treated as its `next` is, so that whole vectors are added.
#[inline(always)]
fn count_endings<S: Simd>(simd: S, steps: &[Step]) -> u64 {
    const NEXT: usize = offset_of!(Step, next) / size_of::<u32>();
    let ((fours, rest), mut sums) = (steps.as_chunks::<4>(), u32x16::splat(simd, 0));
    for four in fours {
        sums += u32x16::from_slice(simd, bytemuck::cast_slice(four)) & Next::ENDS;
    }
    let counts = [0, 4, 8, 12].map(|step| sums[step + NEXT]);
    counts.into_iter().chain(rest.iter().map(|step| step.next.ends().into())).map(u64::from).sum()
}

/// The number of steps up to the `n`-th of their `total` endings.
fn nth_ending(steps: &[Step], n: u64, total: u64) -> Option<usize> {
    let mut endings = steps.iter().enumerate().filter(|(_, step)| step.next.ends()).map(|(i, _)| i + 1);
    match n {
        0 => None,
        _ if n < total => endings.nth(n as usize - 1),
        _ => endings.next_back(),
    }
}
