//! Checks a model's outcomes, and lays them out for drawing.

use std::collections::HashMap;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::alias::{Alias, Slots, Span};
use super::distribution::checked_total;
use super::outcomes::{Model, Next, Outcome, Transition};
use super::{ending, graph};
use crate::error::{Place, Result};
use crate::memory;

/// Equally long columns with one outcome a row, in any order.
pub struct OutcomeColumns<'a> {
    pub state: &'a [i64],
    pub action: &'a [i64],
    pub next_state: &'a [i64],
    pub probability: &'a [f64],
    pub reward: &'a [f64],
    pub terminated: &'a [bool],
}

/// Rows this long are worth a look-up to see whether another pair has the same one.
const SHARED_FROM: usize = 16;

impl Model {
    pub fn new(columns: &OutcomeColumns, n_states: usize, n_actions: usize, allowed: Option<&[bool]>) -> Result<Self> {
        let is_allowed = |pair: usize| allowed.is_none_or(|allowed| allowed[pair]);
        let (mut rows, mut outcomes) = group_by_pair(columns, n_states, n_actions, is_allowed)?;
        let acts: Vec<bool> = rows.chunks(n_actions).map(|rows| rows.iter().any(|row| row.len > 0)).collect();
        let n_outcomes = outcomes.len();

        let mut slots = Slots::with_room(n_outcomes)?;
        let mut seen = HashMap::new();
        let mut kept = 0;
        for (pair, span) in rows.iter_mut().enumerate() {
            if span.len == 0 && !(is_allowed(pair) && acts[pair / n_actions]) {
                *span = Span::default();
                continue;
            }
            tidy(&mut outcomes[span.range()], &acts).map_err(|why| Place::pair(pair, n_actions).invalid(why))?;
            let row = &outcomes[span.range()];
            let digest = (row.len() >= SHARED_FROM).then(|| xxh3_64(bytemuck::cast_slice(row)));
            let twin = digest.and_then(|digest| seen.get(&digest).copied());
            if let Some(twin) = twin.filter(|twin: &Span| outcomes[twin.range()] == *row) {
                *span = twin;
                continue;
            }
            let placed = slots.push(row.iter().map(|outcome| (outcome.transition, outcome.probability)));
            if kept != span.first as usize {
                outcomes.copy_within(span.range(), kept);
            }
            kept += placed.len as usize;
            *span = placed;
            seen.extend(digest.map(|digest| (digest, placed)));
        }
        outcomes.truncate(kept);
        outcomes.shrink_to_fit();

        let one_signed = [1.0, -1.0].iter().any(|sign| outcomes.iter().all(|outcome| sign * outcome.reward() >= 0.0));
        let digest = xxh3_64_with_seed(bytemuck::cast_slice(&outcomes), xxh3_64(bytemuck::cast_slice(&rows)));
        let alias = Alias::new(rows, slots);
        let mut model = Self {
            n_states,
            n_actions,
            alias,
            acyclic: false,
            always_ends: false,
            n_outcomes,
            one_signed,
            digest,
            outcomes,
            running_totals: Default::default(),
        };
        model.acyclic = graph::is_acyclic(&model);
        model.always_ends = model.acyclic || ending::plainly_always_ends(&model);
        Ok(model)
    }
}

/// Checks each row of the input, and sorts the possible outcomes of allowed pairs by pair.
fn group_by_pair(
    columns: &OutcomeColumns,
    n_states: usize,
    n_actions: usize,
    is_allowed: impl Fn(usize) -> bool,
) -> Result<(Vec<Span>, Vec<Outcome>)> {
    let checked_pair = |row: usize| -> Result<Option<usize>> {
        let index = |name: &str, column: &[i64], size: usize| match column[row] {
            index if (index as u64) < size as u64 => Ok(index as usize),
            index => Err(Place::NOWHERE.invalid(format!("{name} is {index} in row {row}, outside 0 to {}", size - 1))),
        };
        index("next_state", columns.next_state, n_states)?;
        let pair = index("state", columns.state, n_states)? * n_actions + index("action", columns.action, n_actions)?;
        Ok((columns.probability[row] != 0.0 && is_allowed(pair)).then_some(pair))
    };
    let mut rows: Vec<Span> = memory::zeros(n_states * n_actions)?;
    for row in 0..columns.state.len() {
        if let Some(pair) = checked_pair(row)? {
            rows[pair].len += 1;
        }
    }
    let mut total = 0;
    for span in &mut rows {
        (*span, total) = (Span { first: total, len: 0 }, total + span.len);
    }
    let mut outcomes: Vec<Outcome> = memory::zeros(total as usize)?;
    for row in 0..columns.state.len() {
        if let Some(pair) = checked_pair(row)? {
            let next = Next::new(columns.next_state[row] as u32, columns.terminated[row], false);
            let transition = Transition { next, reward: columns.reward[row] + 0.0 };
            let place = outcomes.get_mut(rows[pair].range().end);
            *place.ok_or_else(|| Place::NOWHERE.invalid("the outcomes changed while they were being read"))? =
                Outcome { transition, probability: columns.probability[row] };
            rows[pair].len += 1;
        }
    }
    Ok((rows, outcomes))
}

/// Checks, sorts and normalises the outcomes of one pair. `acts` says which states have any.
fn tidy(row: &mut [Outcome], acts: &[bool]) -> std::result::Result<(), String> {
    if row.is_empty() {
        return Err("the probabilities sum to 0, not 1. If the action is not available there, pass allowed=".into());
    }
    row.sort_unstable_by_key(Outcome::order);
    let total = checked_total(row.iter().map(|outcome| outcome.probability));
    let total = total.map_err(|why| format!("the probabilities {why}"))?;
    for outcome in row {
        outcome.probability /= total;
        if !outcome.reward().is_finite() {
            return Err(format!("a reward is {}, but it must be finite", outcome.reward()));
        }
        if !outcome.next().ends() && !acts[outcome.next().state() as usize] {
            return Err(format!(
                "an outcome goes on to the state with index {}, which has no allowed action with outcomes. \
                 If episodes end there, mark it as terminal",
                outcome.next().state()
            ));
        }
    }
    Ok(())
}
