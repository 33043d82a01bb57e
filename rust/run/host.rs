//! The caller's side of a run. Only the calling thread can see signals: it polls, and the others read a flag.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

pub const POLL_INTERVAL: Duration = Duration::from_millis(40);

/// The program that called the engine.
pub trait Host {
    /// Hears how much has been done, and fails if the run should stop.
    fn poll(&self, done: u64) -> Result<()>;

    /// What sends chunks to its own workers, if it has any.
    fn dispatcher(&self) -> Option<&dyn Dispatcher> {
        None
    }
}

/// Sends chunks to workers outside the engine, such as an executor's.
pub trait Dispatcher {
    /// Has workers [`serve`](super::serve) the `chunks` of `order`, and hands over their results in sequence.
    fn run(&self, order: &[u8], chunks: u64, receive: &mut dyn FnMut(&[u8]) -> Result<u64>) -> Result<()>;
}

/// Polls the host, now and then.
pub struct Poller<'a> {
    pub host: &'a dyn Host,
    pub done: u64,
    last: Instant,
}

impl<'a> Poller<'a> {
    pub fn new(host: &'a dyn Host) -> Self {
        Self { host, done: 0, last: Instant::now() }
    }

    pub fn poll(&mut self) -> Result<()> {
        if self.last.elapsed() >= POLL_INTERVAL {
            self.host.poll(self.done)?;
            self.last = Instant::now();
        }
        Ok(())
    }
}

/// One thread's view of whether to go on.
pub struct Interrupts<'a, 'host> {
    pub(super) stop: &'a AtomicBool,
    pub(super) poller: Option<&'a mut Poller<'host>>,
}

impl Interrupts<'_, '_> {
    /// Call this every few microseconds of work: it costs a reading of the clock.
    pub fn check(&mut self) -> Result<()> {
        self.check_flag()?;
        self.poller.as_mut().map_or(Ok(()), |poller| poller.poll())
    }

    /// Notes the amount done, for the next poll.
    pub(super) fn report(&mut self, done: u64) {
        self.poller.iter_mut().for_each(|poller| poller.done = done);
    }

    #[inline(always)]
    pub fn check_flag(&self) -> Result<()> {
        if self.stop.load(Relaxed) { Err(Error::Stopped) } else { Ok(()) }
    }
}

/// A host that never interrupts.
#[cfg(test)]
pub struct Idle;

#[cfg(test)]
impl Host for Idle {
    fn poll(&self, _: u64) -> Result<()> {
        Ok(())
    }
}
