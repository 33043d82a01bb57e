//! Ratio products, and the recursion of each estimator.

mod column;
mod episodes;
mod gaps;
mod pass;
mod recursion;
mod terms;
mod totals;
mod walk;
mod wide;

pub use column::{Column, InputBuffers, InputColumns, Inputs, Ratios, RowFolds};
pub use episodes::discounted_sums;
pub use gaps::SupportGaps;
pub use pass::LogPass;
pub use recursion::{DiscountAware, EveryReturn, Ordinary, PerDecision, PerTrajectory, Recursion, Return};
pub use terms::{OrdinaryVisit, PooledReturns, Term, Visit};
pub use totals::{Signal, StepTotals};
pub use wide::Wide;
