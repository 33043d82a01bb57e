//! Numbered tasks on several threads, merged in order.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;

use super::crew::{Crew, lock, soon};
use super::watch::{POLL_INTERVAL, Poller, Watch};
use crate::error::{Error, Result};

/// Runs tasks `0..count`, on one thread for each of `scratches`, and passes their results to `merge`
/// in order. `merge` gives the amount done so far, for the host to show.
///
/// After an error or an interruption, the results merged so far are those of the first tasks.
pub fn in_order<S: Send, T: Send>(
    count: u64,
    scratches: &mut [S],
    crew: &mut Crew,
    poller: &mut Poller,
    work: impl Fn(&mut S, u64, &mut Watch) -> Result<T> + Sync,
    mut merge: impl FnMut(T) -> Result<u64> + Send,
) -> Result<()> {
    let Some((own, others)) = scratches.split_first_mut() else { return Ok(()) };
    if others.is_empty() {
        let mut watch = Watch { stop: &AtomicBool::new(false), poller: Some(poller) };
        return (0..count).try_for_each(|task| {
            watch.check()?;
            let done = merge(work(own, task, &mut watch)?)?;
            watch.report(done);
            Ok(())
        });
    }
    let queue = Queue {
        count,
        lead: 8 * others.len() as u64,
        next: AtomicU64::new(0),
        merged: AtomicU64::new(0),
        done: AtomicU64::new(poller.done),
        stop: AtomicBool::new(false),
        state: Mutex::new(State { waiting: BTreeMap::new(), error: None }),
        advanced: Condvar::new(),
        merge: Mutex::new(merge),
    };
    crew.share(others.iter_mut(), |scratch| queue.work(scratch, None, &work), || queue.work(own, Some(poller), &work));
    queue.state.into_inner().unwrap_or_else(PoisonError::into_inner).error.map_or(Ok(()), Err)
}

struct Queue<T, M> {
    count: u64,
    /// How far tasks may run ahead of the merging, which bounds the results held.
    lead: u64,
    next: AtomicU64,
    /// Changes only while `state` is locked.
    merged: AtomicU64,
    done: AtomicU64,
    stop: AtomicBool,
    state: Mutex<State<T>>,
    advanced: Condvar,
    merge: Mutex<M>,
}

struct State<T> {
    waiting: BTreeMap<u64, T>,
    error: Option<Error>,
}

impl<T, M: FnMut(T) -> Result<u64>> Queue<T, M> {
    fn work<S>(
        &self,
        scratch: &mut S,
        poller: Option<&mut Poller>,
        work: impl Fn(&mut S, u64, &mut Watch) -> Result<T>,
    ) {
        let mut watch = Watch { stop: &self.stop, poller };
        let _stop_the_others = StopOnPanic(&self.stop);
        let mut take_tasks = || {
            loop {
                let task = self.next.fetch_add(1, Relaxed);
                if task >= self.count {
                    // The calling thread goes on polling until the others are done.
                    return if watch.poller.is_some() { self.await_merged(self.count, &mut watch) } else { Ok(()) };
                }
                self.await_merged(task.saturating_sub(self.lead), &mut watch)?;
                self.deliver(task, work(scratch, task, &mut watch)?)?;
            }
        };
        if let Err(error) = take_tasks() {
            if !matches!(error, Error::Stopped) {
                lock(&self.state).error.get_or_insert(error);
            }
            self.stop.store(true, Relaxed);
            self.advanced.notify_all();
        }
    }

    fn await_merged(&self, tasks: u64, watch: &mut Watch) -> Result<()> {
        loop {
            watch.report(self.done.load(Relaxed));
            if soon(|| (self.merged.load(Relaxed) >= tasks).then_some(())).is_some() {
                return if tasks == self.count { Ok(()) } else { watch.check() };
            }
            let is_behind = |_: &mut _| self.merged.load(Relaxed) < tasks && !self.stop.load(Relaxed);
            drop(self.advanced.wait_timeout_while(lock(&self.state), POLL_INTERVAL, is_behind));
            watch.check()?;
        }
    }

    /// Files a result, and merges all whose turn has come. Other threads carry on meanwhile.
    fn deliver(&self, task: u64, result: T) -> Result<()> {
        let mut state = lock(&self.state);
        state.waiting.insert(task, result);
        loop {
            let turn = self.merged.load(Relaxed);
            let Some(result) = state.waiting.remove(&turn) else { return Ok(()) };
            drop(state);
            self.done.store(lock(&self.merge)(result)?, Relaxed);
            state = lock(&self.state);
            self.merged.store(turn + 1, Relaxed);
            self.advanced.notify_all();
        }
    }
}

struct StopOnPanic<'a>(&'a AtomicBool);

impl Drop for StopOnPanic<'_> {
    fn drop(&mut self) {
        self.0.fetch_or(thread::panicking(), Relaxed);
    }
}
