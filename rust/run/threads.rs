//! Numbered tasks on several threads, merged in order.
//!
//! The calling thread does all the merging, between tasks of its own. So what they are merged into stays in one cache.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;

use super::host::{Interrupts, POLL_INTERVAL, Poller};
use super::pool::{ThreadPool, lock, spin_for};
use crate::error::{Error, Result};

/// Runs tasks `0..count`, on one thread for each of `scratches`, and passes their results to `merge`
/// in order. `merge` gives the amount done so far, for the host to show.
///
/// After an error or an interruption, the results merged so far are those of the first tasks.
pub fn in_order<S: Send, T: Send>(
    count: u64,
    scratches: &mut [S],
    pool: &mut ThreadPool,
    poller: &mut Poller,
    work: impl Fn(&mut S, u64, &mut Interrupts) -> Result<T> + Sync,
    mut merge: impl FnMut(T) -> Result<u64>,
) -> Result<()> {
    let Some((own, others)) = scratches.split_first_mut() else { return Ok(()) };
    if others.is_empty() {
        let mut interrupts = Interrupts { stop: &AtomicBool::new(false), poller: Some(poller) };
        return (0..count).try_for_each(|task| {
            interrupts.check()?;
            let done = merge(work(own, task, &mut interrupts)?)?;
            interrupts.report(done);
            Ok(())
        });
    }
    let queue = Queue {
        count,
        lead: 8 * others.len() as u64,
        next: AtomicU64::new(0),
        version: AtomicU64::new(0),
        stop: AtomicBool::new(false),
        state: Mutex::new(State { merged: 0, waiting: BTreeMap::new(), error: None }),
        changed: Condvar::new(),
    };
    pool.share(
        others.iter_mut(),
        |scratch| {
            queue.run_part(None, |interrupts| {
                queue.work_only(interrupts, |task, interrupts| work(scratch, task, interrupts))
            })
        },
        || {
            queue.run_part(Some(poller), |interrupts| {
                queue.work_and_merge(interrupts, |task, interrupts| work(own, task, interrupts), merge)
            })
        },
    );
    queue.state.into_inner().unwrap_or_else(PoisonError::into_inner).error.map_or(Ok(()), Err)
}

struct Queue<T> {
    count: u64,
    /// How far tasks may run ahead of the merging, which bounds the results held.
    lead: u64,
    next: AtomicU64,
    /// Counts the changes of `state`, so that a thread can check for one without the lock.
    version: AtomicU64,
    stop: AtomicBool,
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    merged: u64,
    waiting: BTreeMap<u64, T>,
    error: Option<Error>,
}

impl<T> Queue<T> {
    /// Runs one thread's part. If that fails, the others stop.
    fn run_part(&self, poller: Option<&mut Poller>, part: impl FnOnce(&mut Interrupts) -> Result<()>) {
        let _stop_the_others = StopOnPanic(&self.stop);
        match part(&mut Interrupts { stop: &self.stop, poller }) {
            Ok(()) | Err(Error::Stopped) => (),
            Err(error) => self.change(|state| {
                state.error.get_or_insert(error);
                self.stop.store(true, Relaxed);
            }),
        }
    }

    fn work_only(
        &self,
        interrupts: &mut Interrupts,
        mut work: impl FnMut(u64, &mut Interrupts) -> Result<T>,
    ) -> Result<()> {
        while let Some(task) = self.take_before(self.count) {
            self.wait_for(interrupts, |state| (task <= state.merged + self.lead).then_some(()))?;
            self.store(task, work(task, interrupts)?);
        }
        Ok(())
    }

    fn work_and_merge(
        &self,
        interrupts: &mut Interrupts,
        mut work: impl FnMut(u64, &mut Interrupts) -> Result<T>,
        mut merge: impl FnMut(T) -> Result<u64>,
    ) -> Result<()> {
        for turn in 0..self.count {
            while !lock(&self.state).waiting.contains_key(&turn) {
                let Some(task) = self.take_before(self.count.min(turn + self.lead)) else { break };
                self.store(task, work(task, interrupts)?);
            }
            let done = merge(self.wait_for(interrupts, |state| state.waiting.remove(&turn))?)?;
            interrupts.report(done);
            self.change(|state| state.merged += 1);
        }
        Ok(())
    }

    fn take_before(&self, end: u64) -> Option<u64> {
        self.next.try_update(Relaxed, Relaxed, |next| (next < end).then_some(next + 1)).ok()
    }

    fn store(&self, task: u64, result: T) {
        self.change(|state| drop(state.waiting.insert(task, result)));
    }

    fn change(&self, change: impl FnOnce(&mut State<T>)) {
        let mut state = lock(&self.state);
        change(&mut state);
        self.version.fetch_add(1, Relaxed);
        drop(state);
        self.changed.notify_all();
    }

    fn wait_for<R>(&self, interrupts: &mut Interrupts, mut find: impl FnMut(&mut State<T>) -> Option<R>) -> Result<R> {
        loop {
            interrupts.check()?;
            let seen = self.version.load(Relaxed);
            if let Some(found) = find(&mut lock(&self.state)) {
                return Ok(found);
            }
            let is_unchanged = || self.version.load(Relaxed) == seen;
            if spin_for(|| (!is_unchanged()).then_some(())).is_none() {
                drop(self.changed.wait_timeout_while(lock(&self.state), POLL_INTERVAL, |_| is_unchanged()));
            }
        }
    }
}

struct StopOnPanic<'a>(&'a AtomicBool);

impl Drop for StopOnPanic<'_> {
    fn drop(&mut self) {
        self.0.fetch_or(thread::panicking(), Relaxed);
    }
}
