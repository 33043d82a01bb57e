//! Cuts work into chunks and runs them, on threads or on the host's workers.
//!
//! Chunks never depend on who runs them, each has its own random stream, and their results are
//! merged in order. So one seed gives the same bits on any number of threads or workers.

mod crew;
mod plan;
mod runner;
mod threads;
mod watch;

pub use crew::Crew;
pub use plan::{Chunk, Counts, Grain, Plan, Use};
pub use runner::{Job, Runner, decode, encode, serve};
pub use threads::in_order;
pub use watch::{Farm, Host, Poller, Watch};
