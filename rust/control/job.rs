//! The job of playing one batch under a frozen policy.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::HistoryPoint;
use super::returns::Returns;
use super::visits::VisitTally;
use super::walk::{walk_back, walk_each_back};
use crate::accumulate::{Accumulator, Counting, Entries, Layout, VisitMoments, VisitTimes, WeightedMoments};
use crate::error::Result;
use crate::generate::{Block, Divisor, Epsilon, Greedy, Lanes, Log, Request, Source, Step};
use crate::importance::{Column, EveryReturn, Inputs, PooledReturns, Return, Visit};
use crate::memory;
use crate::random::Draws;
use crate::run::{Chunk, ChunkSizes, Counts, Interrupts, Job, Purpose};

const TAILS_AHEAD: usize = 16;
/// So many returns stay in the cache, to be read in any order.
const MOST_LISTED: u64 = 1 << 15;

#[derive(Clone, Copy)]
pub enum Method<'a> {
    /// Evaluates the ε-greedy policy that plays. With ε = 0 and a start from any pair, exploring starts.
    OnPolicy,
    /// Evaluates the greedy policy. `behavior` gives the probabilities of the source's own policy,
    /// which the greedy one replaces with probability 1 − ε.
    OffPolicy { behavior: Column<'a> },
}

pub struct ControlJob<'a> {
    pub source: &'a dyn Source,
    pub method: Method<'a>,
    pub n_states: usize,
    pub n_actions: usize,
    pub gamma: f64,
    pub every_visit: bool,
    /// Off-policy control in the textbook's form, which improves the policy within an episode.
    pub step_by_step: bool,
    /// On-policy, a constant in place of an average.
    pub step_size: Option<f64>,
    /// Whether ε goes by each state's visits.
    pub counts_visits: bool,
}

/// The policy that a batch plays and evaluates.
#[derive(Serialize, Deserialize)]
pub struct FrozenPolicy {
    /// As in [`Greedy::pairs`].
    pub greedy: Vec<u32>,
    /// For each state, Q of the greedy action, and the mean Q of the allowed ones.
    pub values: Vec<[f64; 2]>,
    pub epsilon: Epsilon,
}

/// What one chunk gives the learner.
#[derive(Default, Serialize, Deserialize)]
pub struct ChunkResult {
    pub entries: Entries,
    pub point: HistoryPoint,
    /// In place of the entries, when the learner is to go step by step: each step, the behaviour
    /// policy's probability of it, and whether it counts as a visit.
    pub steps: (Vec<Step>, Vec<f64>, Vec<bool>),
    /// In place of the entries, under a constant step size: each visit's pair and return.
    pub returns: Vec<(u32, f64)>,
    /// If they are counted, each state's.
    pub visits: Vec<(usize, u64)>,
}

#[derive(Default)]
pub struct Scratch {
    lanes: Lanes,
    first_visits: Accumulator<VisitMoments>,
    weighted: Accumulator<WeightedMoments, PooledReturns>,
    numbers: Vec<f64>,
    counted: Vec<bool>,
    visits: Vec<(usize, Visit)>,
    returns: Returns,
    tally: VisitTally,
}

impl ControlJob<'_> {
    /// Whether the entries of this job's results hold [`WeightedMoments`], not [`VisitMoments`].
    pub fn is_weighted(&self) -> bool {
        self.every_visit || matches!(self.method, Method::OffPolicy { .. })
    }

    /// Where every visit counts, only the tails of a log's episodes need be read.
    fn tails(&self) -> Option<(&Log<'_>, Column<'_>)> {
        let Method::OffPolicy { behavior } = self.method else { return None };
        self.source.as_log().filter(|_| self.every_visit).map(|log| (log, behavior))
    }

    /// Whether each step counts as a visit to its pair.
    fn counted<'a>(&self, steps: &[Step], times: &mut VisitTimes, buffer: &'a mut Vec<bool>) -> Result<&'a [bool]> {
        let (counted, pairs) = (memory::scratch(buffer, steps.len())?, self.n_states * self.n_actions);
        match self.every_visit || !self.source.may_repeat() {
            true => counted.fill(true),
            false => times.trace(pairs, steps, |row| row as usize, |i, first, _| counted[i] = i == first)?,
        }
        Ok(counted)
    }

    /// The point has no reward: the caller knows the log's total.
    fn read_tails(
        &self,
        log: &Log,
        behavior: Column,
        frozen: &FrozenPolicy,
        episodes: Range<usize>,
        visits: &mut Vec<(usize, Visit)>,
    ) -> Result<HistoryPoint> {
        let mut point = HistoryPoint { episodes: episodes.len() as f64, ..HistoryPoint::default() };
        visits.clear();
        for episode in episodes {
            let ahead = log.offsets[log.len().min(episode + TAILS_AHEAD)] as usize - 1;
            [log.state, log.action].iter().for_each(|column| memory::prefetch(&column[ahead]));
            memory::prefetch(&log.reward[ahead]);
            if let Column::ByRow(column) = behavior {
                memory::prefetch(&column[ahead]);
            }
            let rows = log.rows_of(episode);
            let (last, is_cut) = (rows.end - 1, log.truncated[episode]);
            let tail = if is_cut { self.gamma * frozen.values[log.last_state[episode] as usize][0] } else { 0.0 };
            let reward = |row| log.reward[row] + if row == last { tail } else { 0.0 };
            let probability = |row| behavior.at(row, log.state[row] as usize, log.pair(row));
            memory::reserve(visits, rows.len())?;
            point.cut += f64::from(is_cut);
            point.used += walk_back(rows, self.gamma, reward, probability, |row, visit| {
                visits.push((log.pair(row), visit));
                frozen.greedy[log.state[row] as usize] as usize == log.pair(row)
            }) as f64;
        }
        Ok(point)
    }
}

impl Job for ControlJob<'_> {
    type Scratch = Scratch;
    type Batch = FrozenPolicy;
    type Part = ChunkResult;

    fn chunk_sizes(&self, planned_steps: f64) -> ChunkSizes {
        let sizes = self.source.chunk_sizes();
        let laid_out = Layout::of(self.n_states * self.n_actions, planned_steps).chunk_sizes(sizes);
        let min_steps = match self.tails() {
            Some(_) => 16 * sizes.min_steps, // few of which are read
            // A short batch is cut in two sooner than it would repay more chunks.
            None => {
                let usual = laid_out.min_steps.min(sizes.min_steps).div_ceil(2);
                usual.min((0.45 * planned_steps) as u64).max(usual.div_ceil(4))
            }
        };
        let max_steps = laid_out.max_steps.min(self.step_size.map_or(u64::MAX, |_| MOST_LISTED));
        ChunkSizes { min_steps, max_steps, target_chunks: 24, ..laid_out }
    }

    fn work(
        &self,
        frozen: &FrozenPolicy,
        chunk: Chunk,
        scratch: &mut Scratch,
        interrupts: &mut Interrupts,
    ) -> Result<(Counts, ChunkResult)> {
        let Scratch { lanes, first_visits, weighted, numbers, counted, visits, returns, tally } = scratch;
        let (pairs, epsilon, by_pair) = (self.n_states * self.n_actions, &frozen.epsilon, |row| row as usize);
        let layout = Layout::of(pairs, chunk.planned_steps);
        if self.is_weighted() { weighted.prepare(layout) } else { first_visits.prepare(layout) }?;
        let mut result = ChunkResult {
            point: HistoryPoint { episodes: chunk.episodes as f64, ..HistoryPoint::default() },
            ..ChunkResult::default()
        };

        if let Some((log, behavior)) = self.tails() {
            let episodes = chunk.first_episode as usize..(chunk.first_episode + chunk.episodes) as usize;
            result.point = self.read_tails(log, behavior, frozen, episodes.clone(), visits)?;
            weighted.table.add_all(visits.iter().copied())?;
            result.entries = weighted.table.drain()?;
            return Ok((chunk.counts(log.rows(episodes).pairs.len() as u64), result));
        }

        let (greedy, by_state) = (Greedy { pairs: &frozen.greedy, epsilon }, Divisor::new(self.n_actions));
        let mut sink = |mut block: Block, _: &mut Interrupts| {
            let tail = |state: usize| {
                let exploring = if matches!(self.method, Method::OnPolicy) { epsilon.at(state) } else { 0.0 };
                Ok((1.0 - exploring) * frozen.values[state][0] + exploring * frozen.values[state][1])
            };
            result.point.reward += total_reward(block.steps);
            result.point.cut += block.finish_cuts(self.gamma, tail)? as f64;
            let steps = &*block.steps;
            if self.counts_visits {
                tally.add(self.n_states, steps.iter().map(|step| (by_state.divide(step.row), 1)))?;
            }
            let Method::OffPolicy { behavior } = self.method else {
                result.point.used += steps.len() as f64;
                if self.step_size.is_some() {
                    let counted = self.counted(steps, &mut weighted.visit_times, counted)?;
                    return returns.add(steps, counted, self.gamma);
                }
                let may_repeat = self.source.may_repeat() && !block.are_singles;
                let counting = Counting { every_visit: self.every_visit, may_repeat, window: None, is_cluster: false };
                if !self.every_visit {
                    return first_visits.add(steps, Return::new(self.gamma), Inputs::default(), by_pair, counting);
                }
                let recursion = EveryReturn(Return::new(self.gamma));
                return weighted.add(steps, recursion, Inputs::default(), by_pair, counting);
            };

            let is_greedy = |i: usize| greedy.pair(by_state.divide(steps[i].row)) == steps[i].row as usize;
            let own = behavior.read(&block.rows(self.n_actions), numbers)?;
            let probability =
                |i: usize| greedy.probability(by_state.divide(steps[i].row), steps[i].row as usize, own[i]);
            let counted = self.counted(steps, &mut weighted.visit_times, counted)?;
            if self.step_by_step {
                result.steps = (steps.to_vec(), (0..steps.len()).map(probability).collect(), counted.to_vec());
                return Ok(());
            }
            visits.clear();
            memory::reserve(visits, steps.len())?;
            result.point.used += walk_each_back(steps, self.gamma, probability, |i, visit| {
                if counted[i] {
                    visits.push((steps[i].row as usize, visit));
                }
                is_greedy(i)
            }) as f64;
            weighted.table.add_all(visits.iter().copied())
        };
        let greedy = (!epsilon.always_explores()).then_some(greedy);
        let steps = self.source.play(Request { chunk, needs_actions: true, greedy }, lanes, &mut sink, interrupts)?;
        result.entries = if self.is_weighted() { weighted.table.drain() } else { first_visits.table.drain() }?;
        result.visits = tally.drain();
        if self.step_size.is_some() {
            if !self.source.is_in_order() && chunk.episodes > 1 {
                returns.shuffle(Draws::new(chunk.stream(Purpose::Shuffle)));
            }
            result.returns = returns.drain()?;
        }
        Ok((chunk.counts(steps), result))
    }
}

/// Four sums at once, so that none waits for the last addition.
fn total_reward(steps: &[Step]) -> f64 {
    let (fours, rest) = steps.as_chunks::<4>();
    let sums = fours.iter().fold([0.0; 4], |sums, four| std::array::from_fn(|i| sums[i] + four[i].reward));
    sums.into_iter().chain(rest.iter().map(|step| step.reward)).sum()
}
