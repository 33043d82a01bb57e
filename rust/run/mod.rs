//! Cuts work into chunks and runs them, on threads or on the host's workers.
//!
//! Chunks never depend on who runs them, each has its own random stream, and their results are
//! merged in order. So one seed gives the same bits on any number of threads or workers.

mod host;
mod plan;
mod pool;
mod runner;
mod threads;

#[cfg(test)]
pub use host::Idle;
pub use host::{Dispatcher, Host, Interrupts, Poller};
pub use plan::{Chunk, ChunkSizes, Counts, Plan, Purpose};
pub use pool::ThreadPool;
pub use runner::{Job, Runner, serve};
pub use threads::in_order;
