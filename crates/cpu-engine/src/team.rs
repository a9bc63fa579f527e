//! The threads of one session.
//!
//! A fork and a join for each layer would cost more than a small layer does. So helpers enter the pool once, and then
//! watch for tasks until they have been idle for a while. The caller works too, and waits only for tasks that a helper
//! has already claimed: a helper that never starts, or loses its core, holds nothing up.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use ulna_core::ThreadPool;

/// How long an idle helper stays, to bridge a step that runs on one thread or the gap to the next run.
const PATIENCE: Duration = Duration::from_micros(500);
const SPINS_BEFORE_YIELDING: usize = 200;

/// Takes a task and the seat of the thread that runs it.
type Job<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// One thread's share of the tasks. Neighbouring tasks share data, so each thread starts with a range of its own.
#[derive(Default)]
#[repr(align(128))]
struct Seat {
    /// The first unclaimed task in the low half, and the end of the range in the high half.
    tasks: AtomicU64,
    occupied: AtomicBool,
}

impl Seat {
    /// The owner claims from the front, and others from the back.
    fn claim(&self, own: bool) -> Option<usize> {
        let halves = |tasks: u64| (tasks as u32 as usize, (tasks >> 32) as usize);
        let shrink =
            |tasks: u64| (halves(tasks).0 < halves(tasks).1).then(|| if own { tasks + 1 } else { tasks - (1 << 32) });
        let (first, end) = halves(self.tasks.fetch_update(AcqRel, Relaxed, shrink).ok()?);
        Some(if own { first } else { end - 1 })
    }
}

struct Shared {
    seats: Box<[Seat]>,
    /// Points to the current [`Job`] for as long as any task is unfinished.
    job: AtomicPtr<()>,
    unfinished: AtomicUsize,
    panicked: AtomicBool,
    dismissed: AtomicBool,
}

impl Shared {
    /// Runs one task, if there is any left.
    fn work(&self, seat: usize) -> bool {
        let count = self.seats.len();
        let Some(task) = (0..count).find_map(|next| self.seats[(seat + next) % count].claim(next == 0)) else {
            return false;
        };
        // SAFETY: the job was stored before the task that was just claimed, and `for_each` does not return, or store
        // another, until that task is counted as finished below.
        let job = unsafe { *self.job.load(Relaxed).cast::<Job<'_>>() };
        if catch_unwind(AssertUnwindSafe(|| job(task, seat))).is_err() {
            self.panicked.store(true, Relaxed);
        }
        self.unfinished.fetch_sub(1, Release);
        true
    }

    fn help(&self, seat: usize) {
        let mut idle_since = None;
        while !self.dismissed.load(Relaxed) {
            if spin_until(|| self.work(seat)) {
                idle_since = None;
            } else if idle_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                break;
            }
        }
        self.seats[seat].occupied.store(false, Release);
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

pub struct Team {
    shared: Arc<Shared>,
    pool: Option<Arc<dyn ThreadPool>>,
}

impl Team {
    pub fn new(threads: usize, pool: Option<Arc<dyn ThreadPool>>) -> Self {
        let shared = Shared {
            seats: (0..threads).map(|_| Seat::default()).collect(),
            job: AtomicPtr::default(),
            unfinished: AtomicUsize::new(0),
            panicked: AtomicBool::new(false),
            dismissed: AtomicBool::new(false),
        };
        Self { shared: Arc::new(shared), pool }
    }

    /// Runs all tasks. No two threads have the same seat at once, and the caller's is 0.
    pub fn for_each(&mut self, tasks: usize, job: Job<'_>) {
        let shared = &self.shared;
        let seats = shared.seats.len().min(tasks);
        if seats <= 1 {
            return (0..tasks).for_each(|task| job(task, 0));
        }
        shared.job.store((&raw const job).cast_mut().cast(), Relaxed);
        shared.unfinished.store(tasks, Relaxed);
        for seat in (0..seats).rev() {
            let boundary = |seat: usize| tasks as u64 * seat as u64 / seats as u64;
            shared.seats[seat].tasks.store(boundary(seat) | boundary(seat + 1) << 32, Release);
        }
        // Even if a pool panics, the tasks must be finished before the job goes out of scope.
        let invited = catch_unwind(AssertUnwindSafe(|| (1..seats).for_each(|seat| self.invite(seat))));
        while shared.work(0) {}
        while !spin_until(|| shared.unfinished.load(Acquire) == 0) {}
        assert!(!shared.panicked.swap(false, Relaxed) && invited.is_ok(), "a task or the thread pool panicked");
    }

    fn invite(&self, seat: usize) {
        let occupied = &self.shared.seats[seat].occupied;
        if occupied.load(Relaxed) || occupied.swap(true, Acquire) {
            return;
        }
        let shared = Arc::clone(&self.shared);
        let helper = Box::new(move || shared.help(seat));
        if let Some(pool) = &self.pool {
            pool.spawn(helper);
        } else if let Some(pool) = &*SHARED_POOL {
            pool.spawn(helper);
        }
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.shared.dismissed.store(true, Relaxed);
    }
}

/// `None` if the system gives no threads; the caller then does all the work.
static SHARED_POOL: LazyLock<Option<rayon::ThreadPool>> =
    LazyLock::new(|| rayon::ThreadPoolBuilder::new().thread_name(|index| format!("ulna-{index}")).build().ok());

#[cfg(test)]
mod tests {
    use super::*;

    fn runs_each_task_once(mut team: Team) {
        for tasks in (0..40).cycle().take(400) {
            let counts: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
            let busy = [const { AtomicBool::new(false) }; 5];
            team.for_each(tasks, &|task, seat| {
                assert!(!busy[seat].swap(true, Acquire), "two threads share a seat");
                counts[task].fetch_add(1, Relaxed);
                busy[seat].store(false, Release);
            });
            assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
        }
    }

    #[test]
    fn more_threads_than_cores() {
        runs_each_task_once(Team::new(5, Some(Arc::new(|job| drop(std::thread::spawn(job))))));
    }

    #[test]
    fn the_shared_pool() {
        runs_each_task_once(Team::new(3, None));
    }

    #[test]
    fn a_pool_that_never_starts_a_job() {
        runs_each_task_once(Team::new(4, Some(Arc::new(drop))));
    }
}
