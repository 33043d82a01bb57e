//! Models, policies and start distributions: checked once, when they are built.

mod alias;
mod chain;
mod constant;
mod construct;
mod distribution;
mod ending;
mod graph;
mod outcomes;
mod policy;
mod start;
mod variance;

pub use alias::{Alias, AliasView, Drawn, Span};
pub use chain::MarkovChain;
pub use constant::{always_returns, exact_entries};
pub use construct::OutcomeColumns;
pub use ending::{ending_actions, ill_defined_states, may_never_end};
pub use graph::reachable;
pub use outcomes::{Model, Next, Outcome, Transition};
pub use policy::Policy;
pub use start::Start;
pub use variance::{Returns, reward_span};

/// The most pairs that a table may have, and the most outcomes that a model may have.
pub const MAX_SIZE: usize = 1_000_000_000;
