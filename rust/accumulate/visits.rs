//! Which steps of a block count as visits, and their way into a table.

use std::hint::select_unpredictable;

use super::{Layout, Moments, Table};
use crate::error::Result;
use crate::generate::Step;
use crate::importance::{Inputs, Recursion};
use crate::memory;
use crate::simd::vectorised;

#[derive(Clone, Copy)]
pub struct Counting {
    pub every_visit: bool,
    /// Whether an episode can come back to a cell.
    pub may_repeat: bool,
    /// Only this many steps from the start of an episode count.
    pub window: Option<u32>,
    /// Whether the block is one cluster, all of whose visits to a cell pool.
    pub is_cluster: bool,
}

/// For each cell, when it was last visited. Times run on from block to block, so nothing is cleared.
#[derive(Default)]
pub struct VisitTimes {
    times: Vec<u32>,
    now: u32,
}

impl VisitTimes {
    /// The times, and the time of the first of `steps` more.
    fn advance(&mut self, cells: usize, steps: usize) -> Result<(&mut [u32], u32)> {
        if self.times.len() != cells || self.now.checked_add(steps as u32 + 1).is_none() {
            *self = Self { times: memory::zeros(cells)?, now: 0 };
        }
        self.now += steps as u32;
        Ok((&mut self.times, self.now - steps as u32 + 1))
    }

    /// Tells `visit`, for each step: its index, the index of its episode's first visit to the same
    /// cell, and the number of steps before it in the episode.
    #[inline(always)]
    pub fn trace(
        &mut self,
        cells: usize,
        steps: &[Step],
        cell: impl Fn(u32) -> usize,
        mut visit: impl FnMut(usize, usize, u32),
    ) -> Result<()> {
        let (times, origin) = self.advance(cells, steps.len())?;
        let mut began = origin;
        for (step, now) in steps.iter().zip(origin..) {
            let time = &mut times[cell(step.row)];
            *time = select_unpredictable(*time < began, now, *time);
            visit((now - origin) as usize, (*time - origin) as usize, now - began);
            began = select_unpredictable(step.next.ends(), now + 1, began);
        }
        Ok(())
    }
}

/// A table, with the working memory for adding blocks to it.
pub struct Accumulator<M: Moments> {
    pub table: Table<M>,
    pub visit_times: VisitTimes,
    cells: usize,
    terms: Vec<M::Term>,
    firsts: Vec<u32>,
    repeats: Vec<[u32; 2]>,
}

impl<M: Moments> Default for Accumulator<M> {
    fn default() -> Self {
        Self {
            table: Table::default(),
            visit_times: VisitTimes::default(),
            cells: 0,
            terms: Vec::new(),
            firsts: Vec::new(),
            repeats: Vec::new(),
        }
    }
}

impl<M: Moments> Accumulator<M> {
    pub fn prepare(&mut self, layout: Layout) -> Result<()> {
        self.cells = layout.cells;
        self.table.prepare(layout)
    }

    /// Adds the visits of `steps` to the cells that `cell` finds from their rows.
    pub fn add<R: Recursion<Term = M::Term>>(
        &mut self,
        steps: &[Step],
        recursion: R,
        inputs: Inputs,
        cell: impl Fn(u32) -> usize + Copy,
        counting: Counting,
    ) -> Result<()> {
        let terms = memory::scratch(&mut self.terms, steps.len())?;
        if counting.window.is_some() || (counting.every_visit && counting.may_repeat) {
            vectorised(
                #[inline(always)]
                || fill_terms(terms, steps, recursion, inputs),
            );
            return self.add_terms(steps, cell, counting);
        }
        if !counting.may_repeat {
            let mut recursion = recursion;
            let backward = steps.iter().enumerate().rev();
            return self.table.add_all(backward.map(
                #[inline(always)]
                move |(i, &step)| (cell(step.row), recursion.back(step, i, inputs)),
            ));
        }
        let firsts = memory::scratch(&mut self.firsts, steps.len())?;
        let (times, now) = self.visit_times.advance(self.cells, steps.len())?;
        memory::prefetch_all(times, steps.iter().map(|step| cell(step.row)));
        let found = vectorised(
            #[inline(always)]
            || fill_terms_and_firsts(terms, firsts, (times, now), steps, recursion, inputs, cell),
        );
        let terms = &*terms;
        self.table.add_all(firsts[..found].iter().map(move |&i| (cell(steps[i as usize].row), terms[i as usize])))
    }

    /// Room for the term of each of `steps`, for the caller to fill before [`Self::add_terms`].
    pub fn terms(&mut self, steps: usize) -> Result<&mut [M::Term]> {
        memory::scratch(&mut self.terms, steps)
    }

    /// The general way of counting, in which an episode's visits to a cell may pool.
    pub fn add_terms(&mut self, steps: &[Step], cell: impl Fn(u32) -> usize + Copy, counting: Counting) -> Result<()> {
        let (firsts, mut n_firsts) = (memory::scratch(&mut self.firsts, steps.len())?, 0);
        let (repeats, mut n_repeats) = (memory::scratch(&mut self.repeats, steps.len())?, 0);
        let (window, terms) = (counting.window.unwrap_or(u32::MAX), &mut self.terms[..]);
        self.visit_times.trace(self.cells, steps, cell, |i, first, age| {
            (firsts[n_firsts], repeats[n_repeats]) = (i as u32, [first as u32, i as u32]);
            n_firsts += usize::from((age < window) & (i == first));
            n_repeats += usize::from((age < window) & (i != first) & counting.every_visit);
        })?;
        for &[first, repeat] in &repeats[..n_repeats] {
            let repeat = terms[repeat as usize];
            M::pool(&mut terms[first as usize], repeat);
        }
        if counting.is_cluster {
            let (listed, cell) = (std::mem::take(&mut n_firsts), |i: u32| cell(steps[i as usize].row));
            firsts[..listed].sort_by_key(|&i| cell(i));
            for place in 0..listed {
                let visit = firsts[place];
                if n_firsts > 0 && cell(firsts[n_firsts - 1]) == cell(visit) {
                    let term = terms[visit as usize];
                    M::pool(&mut terms[firsts[n_firsts - 1] as usize], term);
                } else {
                    (firsts[n_firsts], n_firsts) = (visit, n_firsts + 1);
                }
            }
        }
        self.table.add_all(firsts[..n_firsts].iter().map(|&i| (cell(steps[i as usize].row), terms[i as usize])))
    }

    /// Adds the term of each episode's first step to cell 0.
    pub fn add_episodes<R: Recursion<Term = M::Term>>(
        &mut self,
        steps: &[Step],
        recursion: R,
        inputs: Inputs,
    ) -> Result<()> {
        let terms = memory::scratch(&mut self.terms, steps.len() + 1)?;
        let found = vectorised(
            #[inline(always)]
            || fill_first_terms(terms, steps, recursion, inputs),
        );
        self.table.add_all(terms[1..=found].iter().map(|&term| (0, term)))
    }
}

#[inline(always)]
fn fill_terms<R: Recursion>(terms: &mut [R::Term], steps: &[Step], mut recursion: R, inputs: Inputs) {
    for (i, (&step, term)) in steps.iter().zip(terms).enumerate().rev() {
        *term = recursion.back(step, i, inputs);
    }
}

/// Keeps only the term of each episode's first step, from `terms[1]` on, and counts the episodes.
#[inline(always)]
fn fill_first_terms<R: Recursion>(terms: &mut [R::Term], steps: &[Step], mut recursion: R, inputs: Inputs) -> usize {
    let mut found = 0;
    for (i, &step) in steps.iter().enumerate().rev() {
        found += usize::from(step.next.ends());
        terms[found] = recursion.back(step, i, inputs);
    }
    found
}

/// Lists the first visits too, and counts them. The recursion is one long dependency: running it
/// backward in the loop that finds first visits going forward hides its latency behind that work.
#[inline(always)]
fn fill_terms_and_firsts<R: Recursion>(
    terms: &mut [R::Term],
    firsts: &mut [u32],
    (times, mut now): (&mut [u32], u32),
    steps: &[Step],
    mut recursion: R,
    inputs: Inputs,
    cell: impl Fn(u32) -> usize,
) -> usize {
    let (terms, firsts, mut found) = (&mut terms[..steps.len()], &mut firsts[..steps.len()], 0);
    for (i, (step, is_first)) in steps.iter().zip(&mut *firsts).enumerate() {
        let back = steps.len() - 1 - i;
        terms[back] = recursion.back(steps[back], back, inputs);
        *is_first = u32::from(std::mem::replace(&mut times[cell(step.row)], now) < now);
        now += u32::from(step.next.ends());
    }
    // In the loop above, each look-up would wait to learn where the one before had put its entry.
    for i in 0..firsts.len() {
        let is_first = firsts[i];
        // SAFETY: `found` is at most `i`.
        unsafe { *firsts.get_unchecked_mut(found) = i as u32 };
        found += is_first as usize;
    }
    found
}
