//! Models, policies and start distributions: checked once, when they are built.

mod alias;
mod constant;
mod ending;
mod graph;
mod outcomes;
mod policy;
mod start;
mod variance;

pub use alias::{Alias, AliasView, Span};
pub use constant::{always_returns, exact_entries};
pub use ending::{ending_actions, ill_defined_states, may_never_end};
pub use graph::reachable;
pub use outcomes::{Model, Next, Outcome, OutcomeColumns, Transition};
pub use policy::Policy;
pub use start::Start;
pub use variance::{Returns, reward_span};

/// The most pairs that a table may have, and the most outcomes that a model may have.
pub const MAX_SIZE: usize = 1_000_000_000;

/// The sum of `probabilities` if they form a distribution, or else what is wrong with them.
///
/// The tolerance admits single precision. A sum that is 1 but for rounding is given as 1, so that
/// dividing by it a second time changes no bits.
fn checked_total(probabilities: impl Iterator<Item = f64>) -> Result<f64, String> {
    let mut total = 0.0;
    for probability in probabilities {
        if probability.is_nan() || probability < 0.0 {
            return Err(format!("include {probability}, but each must be a number from 0 to 1"));
        }
        total += probability;
    }
    match (total - 1.0).abs() {
        ..=1e-10 => Ok(1.0),
        ..=1e-5 => Ok(total),
        _ => Err(format!("sum to {total}, not 1")),
    }
}
