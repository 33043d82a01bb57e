//! The helper threads of one call. None outlives it, so a forked child inherits no pool.
//!
//! Control hands out a batch every few hundred microseconds. Starting a thread, or waking one that
//! sleeps, would take a good part of that: so helpers are kept, and spin for a moment between jobs.

use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const SPIN_TIME: Duration = Duration::from_micros(500);

type Task<'a> = &'a (dyn Fn() + Sync);

#[derive(Default)]
pub struct ThreadPool {
    helpers: Vec<Helper>,
}

struct Helper {
    tasks: Sender<Task<'static>>,
    finished: Receiver<()>,
    thread: JoinHandle<()>,
}

impl ThreadPool {
    /// Does `own` on this thread, and meanwhile the `work` of each of `items`, on a helper of its own.
    /// This thread then takes up any items that are left, as they are if the system has no thread to give.
    pub fn share<T: Send>(
        &mut self,
        items: impl ExactSizeIterator<Item = T> + Send,
        work: impl Fn(T) + Sync,
        own: impl FnOnce(),
    ) {
        let wanted = items.len();
        self.helpers.extend((self.helpers.len()..wanted).map_while(|_| Helper::start()));
        let items = Mutex::new(items);
        let task = || std::iter::from_fn(|| lock(&items).next()).for_each(&work);
        let busy = Busy(&self.helpers[..wanted.min(self.helpers.len())]);
        // SAFETY: `busy` is dropped first, on a panic too, and waits until no helper has the task.
        let lent = unsafe { std::mem::transmute::<Task, Task<'static>>(&task) };
        busy.0.iter().for_each(|helper| helper.tasks.send(lent).unwrap_or_default());
        own();
        task();
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        let threads: Vec<_> = self.helpers.drain(..).map(|helper| helper.thread).collect();
        threads.into_iter().for_each(|thread| thread.join().unwrap_or_default());
    }
}

impl Helper {
    fn start() -> Option<Self> {
        let ((tasks, inbox), (outbox, finished)) = (channel::<Task>(), channel());
        let serve = move || {
            while let Some(task) = receive(&inbox) {
                task();
                outbox.send(()).unwrap_or_default();
            }
        };
        Some(Self { tasks, finished, thread: thread::Builder::new().spawn(serve).ok()? })
    }
}

struct Busy<'a>(&'a [Helper]);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        let finished = self.0.iter().filter_map(|helper| receive(&helper.finished)).count();
        assert!(finished == self.0.len() || thread::panicking(), "a helper thread panicked");
    }
}

/// `None` once the sender is gone.
fn receive<T>(channel: &Receiver<T>) -> Option<T> {
    let arrived = || Some(channel.try_recv()).filter(|message| !matches!(message, Err(TryRecvError::Empty)));
    spin_for(arrived).map_or_else(|| channel.recv().ok(), Result::ok)
}

/// What `look` finds, if it does so within the time that is worth spinning for.
pub(super) fn spin_for<T>(mut look: impl FnMut() -> Option<T>) -> Option<T> {
    look().or_else(|| {
        let began = Instant::now();
        std::iter::repeat_with(thread::yield_now).take_while(|()| began.elapsed() < SPIN_TIME).find_map(|()| look())
    })
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_is_done_by_the_time_that_share_returns() {
        let (mut pool, mut counts) = (ThreadPool::default(), [0; 5]);
        for items in (0..600).map(|round| round % 6) {
            pool.share(counts[..items].iter_mut(), |count| *count += 1, || ());
        }
        assert_eq!(counts, [500, 400, 300, 200, 100]);
    }

    #[test]
    #[should_panic(expected = "a helper thread panicked")]
    fn a_helpers_panic_reaches_the_caller() {
        let (taken, wait) = channel();
        let work = |taken: Sender<()>| panic!("{:?}", taken.send(()));
        ThreadPool::default().share([taken].into_iter(), work, || wait.recv().unwrap());
    }
}
