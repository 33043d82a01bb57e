//! Returns that the model shows to be the same in every episode.
//!
//! Equal returns in a sample prove nothing by themselves, but they often come from a return that
//! cannot vary, and then the estimate is exact.

use std::collections::HashMap;

use super::graph::Region;
use super::outcomes::{Next, Outcome};
use super::{Model, Policy, Start};
use crate::error::Result;

/// The search through time gives up after this many outcomes, having shown nothing.
const MOST_EXAMINED: usize = 1 << 22;

fn agree(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-12 * (a.abs() + b.abs())
}

/// The one value that all of `values` have, or NaN.
fn common(mut values: impl Iterator<Item = f64>) -> f64 {
    let first = values.next().unwrap_or(f64::NAN);
    if values.all(|value| agree(value, first)) { first } else { f64::NAN }
}

/// Whether an `estimate` is this `constant`, but for a tail that discounting has made negligible.
fn matches(estimate: f64, constant: f64) -> bool {
    (estimate - constant).abs() <= 1e-8 * constant.abs()
}

/// Marks the entries of a value table that have no standard error because they are exact.
pub fn exact_entries(
    model: &Model,
    policy: &Policy,
    gamma: f64,
    value: &[f64],
    standard_error: &[f64],
    by_pair: bool,
) -> Result<Vec<bool>> {
    let mut exact = vec![false; value.len()];
    let suspects: Vec<u32> = (0..value.len() as u32)
        .filter(|&cell| standard_error[cell as usize].is_nan() & value[cell as usize].is_finite())
        .collect();
    if !suspects.is_empty() {
        let varied = |state| match by_pair {
            true => model.pairs(state).any(|pair| policy.plays(pair) && standard_error[pair] > 0.0),
            false => standard_error[state] > 0.0,
        };
        for (&cell, constant) in
            suspects.iter().zip(constant_returns(model, policy, gamma, &suspects, by_pair, varied)?)
        {
            exact[cell as usize] = matches(value[cell as usize], constant);
        }
    }
    Ok(exact)
}

/// Whether every episode from `start` returns `value`.
pub fn always_returns(
    model: &Model,
    policy: &Policy,
    gamma: f64,
    start: &Start,
    limit: Option<u32>,
    value: f64,
) -> Result<bool> {
    Ok(matches(value, constant_episode_return(model, policy, gamma, start, limit)?))
}

/// The constant return under `policy` of each of `cells`, or NaN where it can vary.
/// The search stops at states that are already known to have `varied`.
fn constant_returns(
    model: &Model,
    policy: &Policy,
    gamma: f64,
    cells: &[u32],
    by_pair: bool,
    varied: impl Fn(usize) -> bool,
) -> Result<Vec<f64>> {
    let played = |state| model.pairs(state).filter(|&pair| policy.plays(pair));
    let outcomes = |state| played(state).flat_map(|pair| model.outcomes(pair));
    let endings = |state| played(state).flat_map(|pair| model.outcomes(pair).iter().take_while(|it| it.next().ends()));
    let may_be_constant = |state| {
        let mut rewards = endings(state).map(Outcome::reward);
        let first = rewards.next().unwrap_or(0.0);
        !varied(state) && rewards.all(|reward| reward == first) && policy.defined[state]
    };
    let mut is_open = Vec::new();
    let expands = |state| {
        let open = may_be_constant(state) && played(state).flat_map(|pair| model.successors(pair)).all(may_be_constant);
        is_open.push(open && gamma > 0.0);
        open && gamma > 0.0
    };
    let cells = || cells.iter().map(|&cell| cell as usize);
    let roots: Vec<usize> =
        if by_pair { cells().flat_map(|pair| model.successors(pair)).collect() } else { cells().collect() };
    let region = Region::explore(model, roots, expands, |pair| policy.plays(pair));
    let predecessors = region.predecessors()?;
    let follows = |outcome: &Outcome, values: &[f64]| match outcome.next() {
        next if next.ends() || gamma == 0.0 => outcome.reward(),
        next => outcome.reward() + gamma * values[region.place(next.state() as usize)],
    };

    // Guess each value from one path to an end or, failing that, around a loop.
    let mut values = vec![f64::NAN; region.states.len()];
    let mut guessed: Vec<bool> = is_open.iter().map(|open| !open).collect();
    for looping in [false, true] {
        for (place, &state) in region.states.iter().enumerate() {
            let seed = match endings(state).next() {
                _ if guessed[place] => continue,
                Some(ending) => (place, ending.reward()),
                None if looping => loop_value(&region, place, gamma, &guessed, |state| outcomes(state).next()),
                None => continue,
            };
            (values[seed.0], guessed[seed.0]) = (seed.1, true);
            let mut pending = vec![seed.0];
            while let Some(place) = pending.pop() {
                for &pair in predecessors.of(place) {
                    let owner = region.owner(pair);
                    if !std::mem::replace(&mut guessed[owner], true) {
                        let leads_here =
                            |it: &&Outcome| it.next() == Next::new(region.states[place] as u32, false, false);
                        let outcome = model.outcomes(pair as usize).iter().find(leads_here);
                        values[owner] = outcome.map_or(f64::NAN, |outcome| follows(outcome, &values));
                        pending.push(owner);
                    }
                }
            }
        }
    }

    // A guess stands if every outcome bears it out, there and in all that can follow.
    let borne_out = |place: usize| outcomes(region.states[place]).all(|it| agree(follows(it, &values), values[place]));
    let mut varies: Vec<bool> = (0..values.len()).map(|place| !is_open[place] || !borne_out(place)).collect();
    region.mark_ancestors(&predecessors, &mut varies);
    values.iter_mut().zip(varies).filter(|(_, varies)| *varies).for_each(|(value, _)| *value = f64::NAN);

    let value = |cell| match by_pair {
        true => common(model.outcomes(cell).iter().map(|outcome| follows(outcome, &values))),
        false if gamma == 0.0 => common(outcomes(cell).map(Outcome::reward)),
        false => values[region.place(cell)],
    };
    Ok(cells().map(value).collect())
}

/// Follows each state's `first` outcome from `place` into a loop. Gives a place on the loop and the
/// return of going round it for ever; or, if the path meets a guessed state, its last place and NaN.
fn loop_value<'a>(
    region: &Region,
    mut place: usize,
    gamma: f64,
    guessed: &[bool],
    first: impl Fn(usize) -> Option<&'a Outcome>,
) -> (usize, f64) {
    let (mut steps, mut rewards) = (HashMap::new(), Vec::new());
    loop {
        let Some(outcome) = first(region.states[place]) else { return (place, f64::NAN) };
        steps.insert(place, rewards.len());
        rewards.push(outcome.reward());
        let next = region.place(outcome.next().state() as usize);
        if guessed[next] {
            return (place, f64::NAN);
        }
        if let Some(&entry) = steps.get(&next) {
            let lap = rewards[entry..].iter().rev().fold(0.0, |rest, reward| reward + gamma * rest);
            return (next, lap / (1.0 - gamma.powi((rewards.len() - entry) as i32)));
        }
        place = next;
    }
}

/// The constant return of a whole episode, cut after `limit` steps if there is one, or NaN.
fn constant_episode_return(
    model: &Model,
    policy: &Policy,
    gamma: f64,
    start: &Start,
    limit: Option<u32>,
) -> Result<f64> {
    let Some(limit) = limit else {
        return Ok(common(constant_returns(model, policy, gamma, &start.cells, start.by_pair, |_| false)?.into_iter()));
    };
    // Two episodes in one state at one time have the same future, so they must have earned the same.
    let played = |state| model.pairs(state).filter(|&pair| policy.plays(pair));
    let cells = start.cells.iter().map(|&cell| cell as usize);
    let mut front: Vec<(usize, f64)> = if start.by_pair {
        cells.map(|pair| (pair, 0.0)).collect()
    } else {
        cells.flat_map(played).map(|pair| (pair, 0.0)).collect()
    };
    let (mut total, mut discount, mut examined) = (None, 1.0, 0);
    for step in 1..=limit {
        let mut earned_by_state = HashMap::new();
        for (pair, before) in front {
            examined += model.outcomes(pair).len();
            if examined > MOST_EXAMINED {
                return Ok(f64::NAN);
            }
            for outcome in model.outcomes(pair) {
                let earned = before + discount * outcome.reward();
                let expected = match outcome.next() {
                    next if next.ends() || step == limit => total.get_or_insert(earned),
                    next => earned_by_state.entry(next.state() as usize).or_insert(earned),
                };
                if !agree(*expected, earned) {
                    return Ok(f64::NAN);
                }
            }
        }
        front = earned_by_state
            .into_iter()
            .flat_map(|(state, earned)| played(state).map(move |pair| (pair, earned)))
            .collect();
        discount *= gamma;
        if front.is_empty() {
            break;
        }
    }
    Ok(total.unwrap_or(f64::NAN))
}
