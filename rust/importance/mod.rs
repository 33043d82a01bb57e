//! Ratio products, and the recursion of each estimator.

mod column;
mod episodes;
mod gaps;
mod pass;
mod recursion;
mod totals;
mod wide;

pub use column::{Column, InputBuffers, Inputs, Ratios, Weighting};
pub use episodes::discounted_sums;
pub use gaps::Gaps;
pub use pass::Weighing;
pub use recursion::{DiscountAware, Ordinary, OrdinaryVisit, PerDecision, Recursion, Return, Visit, Weighted};
pub use totals::{Signal, Totals};
pub use wide::Wide;
