//! Resampling, and bounds on the mean of something that cannot be negative.

mod bootstrap;
mod lower_bound;
mod spread;

pub use bootstrap::{Records, resampled_sums};
pub use lower_bound::LowerBound;
pub use spread::{Spread, spread};
