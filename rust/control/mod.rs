//! Monte Carlo control: play a batch under a frozen policy, update Q, make the policy greedy.

mod greedy;
mod history;
mod learner;
mod trial;
mod walk;

pub use greedy::Ties;
pub use history::{HISTORY_POINTS, Point};
pub use learner::{Learner, Schedule};
pub use trial::{Method, Trial};
