//! Interleaved play of a known model.
//!
//! One episode is a chain of dependent look-ups. So several lanes advance in turn, and their
//! look-ups overlap. A lane that ends an episode goes straight on with another, without a branch.
//!
//! Whether an episode counts is settled by the others, as it begins, and each that counts is finished:
//! so short ones are not favoured. Whatever is played beyond the last of them, or beyond a cut, is dropped.

use std::ops::Range;

use super::{Block, Limits, Sink, Step};
use crate::error::Result;
use crate::memory;
use crate::random::Stream;
use crate::run::{Chunk, Interrupts, Purpose};

pub(super) const MAX_LANES: usize = 32;
/// The most steps that a lane takes in one burst.
const ROUNDS: usize = 256;
const CHECK_EVERY: usize = 2048; // steps
/// An episode this long goes on alone, so that memory holds one endless episode at most.
const LONG: usize = 1 << 17;

/// Takes steps in several lanes at once.
pub(super) trait Walker {
    const LANES: usize;

    /// Makes the lane's next step the first of an episode.
    fn restart(&mut self, lane: usize, stream: &mut Stream) -> Result<()>;

    fn swap(&mut self, lane: usize, other: usize);

    fn advance(&mut self, lanes: Range<usize>, rounds: usize, stream: &mut Stream) -> Result<()>;

    /// Appends a lane's steps of the latest `rounds` to `steps`, which has room, and counts the endings.
    fn append(&self, lane: usize, rounds: usize, steps: &mut Vec<Step>) -> u64;

    fn has_actions(&self) -> bool;
}

/// A source's working memory.
#[derive(Default)]
pub struct Lanes {
    /// Each lane's steps that no sink has had yet.
    pub(super) open: [Vec<Step>; MAX_LANES],
    pub(super) buffers: Buffers,
}

/// A walker's working memory.
#[derive(Default)]
pub(super) struct Buffers {
    pub words: Vec<u64>,
    pub indices: Vec<u32>,
    pub steps: Vec<Step>,
}

pub(super) fn play<W: Walker>(
    mut walker: W,
    open: &mut [Vec<Step>; MAX_LANES],
    limits: Limits,
    chunk: Chunk,
    sink: &mut dyn Sink,
    interrupts: &mut Interrupts,
) -> Result<u64> {
    let mut stream = chunk.stream(Purpose::Play);
    let mut active = chunk.episodes.min(W::LANES as u64) as usize;
    let mut unbegun = chunk.episodes - active as u64;
    for (lane, steps) in open[..active].iter_mut().enumerate() {
        steps.clear();
        walker.restart(lane, &mut stream)?;
    }
    // No burst is longer than a limit, so only an episode that began before it can reach one.
    let limit = limits.first();
    let most_rounds = limit.div_ceil(limit.div_ceil(ROUNDS));

    let (mut played, mut taken, mut rounds, mut checked) = (0, 0, 1, 0);
    while active > 0 {
        if taken - checked > CHECK_EVERY {
            interrupts.check()?;
            checked = taken;
        }
        let longest = (0..active).max_by_key(|&lane| open[lane].len()).unwrap_or(0);
        let playing = if open[longest].len() >= LONG { longest..longest + 1 } else { 0..active };
        // A burst is about as long as the episodes that are left need, so that little of it is dropped.
        let mean_length = (taken + 1) as f32 / (chunk.episodes - unbegun - active as u64 + 1) as f32;
        let each = unbegun as f32 / active as f32;
        let wanted = ((each + 0.25) * mean_length).min(each.max(4.0 * rounds as f32)) as usize;
        rounds = (wanted.max(open[longest].len() / 4) + 2).min(most_rounds);
        taken += rounds * playing.len();
        walker.advance(playing.clone(), rounds, &mut stream)?;
        for lane in playing.rev() {
            let steps = &mut open[lane];
            let before = steps.len();
            memory::reserve(steps, rounds)?;
            let mut ended = walker.append(lane, rounds, steps);
            let reaches_limit = steps.len() >= limit && !steps[before..limit].iter().any(|step| step.next.ends());
            if reaches_limit {
                steps.truncate(limit);
                let last = &mut steps[limit - 1].next;
                if limits.cut_at != Some(limit as u32) {
                    return Err(limits.exceeded(last.state()));
                }
                (*last, ended) = (last.cut_if(true), 1);
                walker.restart(lane, &mut stream)?;
            }
            let Some(whole) = nth_ending(&steps[before..], ended.min(unbegun + 1), ended) else { continue };
            let steps_taken = &mut steps[..before + whole];
            sink.take(
                Block {
                    steps: steps_taken,
                    has_actions: walker.has_actions(),
                    may_be_cut: reaches_limit,
                    first_row: 0,
                },
                interrupts,
            )?;
            played += (before + whole) as u64;
            steps.drain(..before + whole);
            if ended > unbegun {
                active -= 1;
                open.swap(lane, active);
                walker.swap(lane, active);
            }
            unbegun = unbegun.saturating_sub(ended);
        }
    }
    Ok(played)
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
