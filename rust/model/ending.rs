//! Whether policies end their episodes, and how to make one do so.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::graph::{Predecessors, Region};
use super::{Model, Policy, Start};
use crate::error::Result;

/// A quick proof that every policy ends: whatever is played, the end or a state nearer to it can
/// follow. It gives up on models that need many sweeps, where each policy is checked by itself.
pub(super) fn plainly_always_ends(model: &Model) -> bool {
    let mut ends = vec![false; model.n_states];
    let mut open: Vec<usize> = (0..model.n_states).collect();
    for _ in 0..4 {
        open.retain(|&state| {
            let nears_end = |pair| model.can_end(pair) || model.successors(pair).any(|next| ends[next]);
            ends[state] = model.pairs(state).all(|pair| model.outcomes(pair).is_empty() || nears_end(pair));
            !ends[state]
        });
        open.reverse();
    }
    open.is_empty()
}

/// Marks, by place, the states with no path to an end.
fn trapped(model: &Model, region: &Region, predecessors: &Predecessors) -> Vec<bool> {
    let mut ends = vec![false; region.states.len()];
    region.pairs.iter().for_each(|&pair| ends[region.owner(pair)] |= model.can_end(pair as usize));
    region.mark_ancestors(predecessors, &mut ends);
    ends.into_iter().map(|ends| !ends).collect()
}

/// A state that `policy` can reach from `start` and never end from, if there is one.
pub fn may_never_end(model: &Model, policy: &Policy, start: &Start) -> Result<Option<usize>> {
    if model.always_ends {
        return Ok(None);
    }
    let region = Region::explore(model, model.first_decisions(start), |_| true, |pair| policy.plays(pair));
    let trapped = trapped(model, &region, &region.predecessors()?);
    Ok(trapped.iter().position(|&trapped| trapped).map(|place| region.states[place]))
}

/// Marks the states that have no value under `policy`: it can lead from them to a state where it
/// is undefined or, if it `must_end`, to one that it never ends from.
pub fn ill_defined_states(model: &Model, policy: &Policy, must_end: bool) -> Result<Vec<bool>> {
    let undefined: Vec<bool> = policy.defined.iter().map(|&is| !is).collect();
    let may_be_trapped = must_end && !model.always_ends;
    let played = (0..model.n_states * model.n_actions).filter(|&pair| policy.plays(pair));
    if !may_be_trapped && !played.flat_map(|pair| model.successors(pair)).any(|next| undefined[next]) {
        return Ok(undefined);
    }
    let region = Region::explore(model, 0..model.n_states, |_| true, |pair| policy.plays(pair));
    let predecessors = region.predecessors()?;
    let mut marked = if may_be_trapped { trapped(model, &region, &predecessors) } else { undefined };
    region.mark_ancestors(&predecessors, &mut marked);
    Ok(marked)
}

/// An action for each state such that episodes are sure to end, or `None` where there is none.
///
/// `regret` is the cost of preferring each pair, infinite where it may not be played. The policy
/// grows outward from the endings, cheapest pair first: so if the pairs of zero regret can make an
/// ending policy, it uses no others.
pub fn ending_actions(model: &Model, regret: &[f64]) -> Result<Vec<Option<usize>>> {
    if model.always_ends
        && let Some(actions) = cheapest_actions(model, regret)
    {
        return Ok(actions);
    }
    let mut usable: Vec<bool> = regret.iter().map(|regret| regret.is_finite()).collect();
    let region = Region::explore(model, 0..model.n_states, |_| true, |pair| usable[pair]);
    let predecessors = region.predecessors()?;
    loop {
        let mut chosen = vec![None; model.n_states];
        let ending = region.pairs.iter().filter(|&&pair| usable[pair as usize] && model.can_end(pair as usize));
        let mut candidates = Candidates { regret, ..Candidates::default() };
        ending.for_each(|&pair| candidates.push(pair));
        while let Some(pair) = candidates.pop() {
            let state = region.owner(pair);
            if chosen[state].is_none() {
                chosen[state] = Some(pair as usize % model.n_actions);
                let open = |&&pair: &&u32| usable[pair as usize] && chosen[region.owner(pair)].is_none();
                predecessors.of(state).iter().filter(open).for_each(|&pair| candidates.push(pair));
            }
        }
        // Rule out the pairs that risk a state with no way out. That can leave more such states.
        let mut lost: Vec<usize> = (0..model.n_states).filter(|&state| chosen[state].is_none()).collect();
        let mut settled = true;
        while let Some(state) = lost.pop() {
            for &pair in predecessors.of(state) {
                let owner = region.owner(pair);
                if std::mem::take(&mut usable[pair as usize]) && chosen[owner].is_some() {
                    settled = false;
                    lost.extend(model.pairs(owner).all(|pair| !usable[pair]).then_some(owner));
                }
            }
        }
        if settled {
            return Ok(chosen);
        }
    }
}

/// Each state's action of least regret, unless some state that acts may play none.
fn cheapest_actions(model: &Model, regret: &[f64]) -> Option<Vec<Option<usize>>> {
    let cheapest = |state| {
        let pairs = model.pairs(state).filter(|&pair| !model.outcomes(pair).is_empty());
        match pairs.min_by(|&one, &other| regret[one].abs().total_cmp(&regret[other].abs())) {
            Some(pair) => regret[pair].is_finite().then_some(Some(pair % model.n_actions)),
            None => Some(None),
        }
    };
    (0..model.n_states).map(cheapest).collect()
}

/// Pairs, cheapest first. Among equals the earliest comes first, as it is the nearest to an end.
#[derive(Default)]
struct Candidates<'a> {
    regret: &'a [f64],
    free: VecDeque<u32>,
    costly: BinaryHeap<Reverse<(u64, u32, u32)>>,
    made: u32,
}

impl Candidates<'_> {
    fn push(&mut self, pair: u32) {
        self.made += 1;
        match self.regret[pair as usize].abs().to_bits() {
            0 => self.free.push_back(pair),
            regret => self.costly.push(Reverse((regret, self.made, pair))),
        }
    }

    fn pop(&mut self) -> Option<u32> {
        self.free.pop_front().or_else(|| self.costly.pop().map(|Reverse((_, _, pair))| pair))
    }
}
