//! Off-policy control's walk back through an episode.

use std::ops::Range;

use crate::generate::Step;
use crate::importance::{Visit, Wide};
use crate::ratio::importance_ratio;

/// Walks back through an episode while its actions are the greedy ones, and counts the steps used.
///
/// `update` hears of step `i` with its return and weight, and says whether its action is greedy.
/// The weight is then divided by the `probability` that the behaviour policy gave that action.
#[inline(always)]
pub fn walk_back(
    episode: Range<usize>,
    gamma: f64,
    reward: impl Fn(usize) -> f64,
    probability: impl Fn(usize) -> f64,
    mut update: impl FnMut(usize, Visit) -> bool,
) -> usize {
    let (mut value, mut weight) = (0.0, Wide::ONE);
    for i in episode.clone().rev() {
        value = reward(i) + gamma * value;
        if !update(i, Visit::new(weight, value)) {
            return episode.end - i;
        }
        weight = weight * importance_ratio(1.0, probability(i));
    }
    episode.len()
}

/// The same for each episode of a block.
pub fn walk_each_back(
    steps: &[Step],
    gamma: f64,
    probability: impl Fn(usize) -> f64,
    mut update: impl FnMut(usize, Visit) -> bool,
) -> usize {
    let (mut used, mut first) = (0, 0);
    for episode in steps.split_inclusive(|step| step.next.ends()) {
        used += walk_back(first..first + episode.len(), gamma, |i| steps[i].reward, &probability, &mut update);
        first += episode.len();
    }
    used
}
