//! The workers of one session: the caller, and helpers from a thread pool.
//!
//! A fork and a join for each layer would cost more than a small layer does. So helpers enter the pool once, and then
//! watch for tasks until they have been idle for a while. The caller works too, and waits only for tasks that a helper
//! has already claimed: a helper that never starts, or loses its core, holds nothing up.

#[cfg(test)]
mod loom_model;
mod pool;
mod queue;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use ulna_core::ThreadPool;

use self::queue::{Job, TaskQueue};
use crate::cores::Cores;

/// How long an idle helper stays, to bridge a chain that runs on one thread or the gap to the next run.
const IDLE_TIMEOUT: Duration = Duration::from_micros(500);
const SPINS_BEFORE_YIELDING: usize = 200;

/// What helpers keep alive.
struct Shared {
    queue: TaskQueue,
    dismissed: AtomicBool,
}

impl Shared {
    fn help(&self, worker: usize) {
        let mut idle_since = None;
        while !self.dismissed.load(Relaxed) {
            if spin_until(|| self.queue.work(worker)) {
                idle_since = None;
            } else if idle_since.get_or_insert_with(Instant::now).elapsed() > IDLE_TIMEOUT {
                break;
            }
        }
        self.queue.leave(worker);
    }
}

/// Spins briefly, and then lets another thread have the core. Returns whether the condition came to hold.
fn spin_until(mut condition: impl FnMut() -> bool) -> bool {
    for _ in 0..SPINS_BEFORE_YIELDING {
        if condition() {
            return true;
        }
        std::hint::spin_loop();
    }
    std::thread::yield_now();
    false
}

/// Where helpers come from.
#[derive(Clone)]
pub enum Helpers {
    /// The application's pool.
    Lent(Arc<dyn ThreadPool>),
    /// The shared pool on these cores.
    OnCores(Cores),
}

pub struct Workers {
    shared: Arc<Shared>,
    helpers: Helpers,
    count: usize,
    /// The process in which the helpers are.
    process: u32,
}

impl Workers {
    pub fn new(count: usize, mut helpers: Helpers) -> Self {
        let process = std::process::id();
        // The child of a `fork` may have been given other cores than its parent.
        if let Helpers::OnCores(cores) = &mut helpers
            && cores.process != process
        {
            *cores = Cores::of_this_thread();
        }
        let shared = Arc::new(Shared { queue: TaskQueue::new(count), dismissed: AtomicBool::new(false) });
        Self { shared, helpers, count, process }
    }

    /// Starts afresh in the child of a `fork`, where the helpers of the last run would seem to be there still.
    pub fn follow_fork(&mut self) {
        if self.count > 1 && self.process != std::process::id() {
            *self = Self::new(self.count, self.helpers.clone());
        }
    }

    /// Runs each task once. No two threads are the same worker at once, and the caller is worker 0.
    pub fn for_each(&mut self, tasks: usize, job: Job<'_>) {
        // SAFETY: `self` is borrowed mutably, and nothing else runs jobs on its queue.
        unsafe { self.shared.queue.run(tasks, job, |worker| self.invite(worker)) }
    }

    fn invite(&self, worker: usize) {
        let shared = Arc::clone(&self.shared);
        let helper = Box::new(move || shared.help(worker));
        match &self.helpers {
            Helpers::Lent(pool) => pool.spawn(helper),
            Helpers::OnCores(cores) => {
                if let Some(pool) = pool::shared(cores) {
                    pool.spawn(helper);
                }
            }
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.shared.dismissed.store(true, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::{Acquire, Release};

    use super::*;

    fn runs_each_task_once(mut workers: Workers) {
        for tasks in (0..40).cycle().take(400) {
            let counts: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
            let busy = [const { AtomicBool::new(false) }; 5];
            workers.for_each(tasks, &|task, worker| {
                assert!(!busy[worker].swap(true, Acquire), "two threads are one worker");
                counts[task].fetch_add(1, Relaxed);
                busy[worker].store(false, Release);
            });
            assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
        }
    }

    #[test]
    fn more_threads_than_cores() {
        runs_each_task_once(Workers::new(5, Helpers::Lent(Arc::new(|job| drop(std::thread::spawn(job))))));
    }

    #[test]
    fn the_shared_pool() {
        runs_each_task_once(Workers::new(3, Helpers::OnCores(Cores::of_this_thread())));
    }

    #[test]
    fn a_pool_that_never_starts_a_job() {
        runs_each_task_once(Workers::new(4, Helpers::Lent(Arc::new(drop))));
    }
}
