//! Resampling, bounds on the mean of something that cannot be negative, and summaries of many episodes.

mod bootstrap;
mod bulk;
mod lower_bound;
mod spread;

pub use bootstrap::{Records, resampled_sums};
pub use bulk::{Divided, Division, Ranking, Term};
pub use lower_bound::{LowerBound, Numbers};
pub use spread::{Spread, spread};
