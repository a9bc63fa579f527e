//! The protocol by which workers share out tasks. It takes its atomics from its parent, so that loom can check it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, spin_until};

/// Takes a task and the worker that runs it.
pub type Job<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// One worker's share of the tasks. Neighbouring tasks share data, so each worker starts with a range of its own.
#[derive(Default)]
#[repr(align(128))]
struct Share {
    /// The first unclaimed task in the low half, and the end of the range in the high half.
    tasks: AtomicU64,
    /// Whether a helper has been invited to be this worker, and has not left yet.
    occupied: AtomicBool,
}

impl Share {
    /// The owner claims from the front, and others steal from the back.
    fn claim(&self, own: bool) -> Option<usize> {
        let halves = |tasks: u64| (tasks as u32 as usize, (tasks >> 32) as usize);
        let shrink =
            |tasks: u64| (halves(tasks).0 < halves(tasks).1).then(|| if own { tasks + 1 } else { tasks - (1 << 32) });
        let (first, end) = halves(self.tasks.fetch_update(AcqRel, Relaxed, shrink).ok()?);
        Some(if own { first } else { end - 1 })
    }
}

pub struct TaskQueue {
    shares: Box<[Share]>,
    /// Points to the current [`Job`] for as long as any task is unfinished.
    job: AtomicPtr<()>,
    unfinished: AtomicUsize,
    panicked: AtomicBool,
}

impl TaskQueue {
    pub fn new(workers: usize) -> Self {
        Self {
            shares: (0..workers).map(|_| Share::default()).collect(),
            job: AtomicPtr::new(std::ptr::null_mut()),
            unfinished: AtomicUsize::new(0),
            panicked: AtomicBool::new(false),
        }
    }

    /// Runs all tasks, as worker 0. `invite` is called for each other worker that is wanted and has no helper; that
    /// helper calls [`Self::work`] for as long as it likes, and then [`Self::leave`].
    ///
    /// # Safety
    /// No other call of this is in progress.
    pub unsafe fn run(&self, tasks: usize, job: Job<'_>, invite: impl Fn(usize)) {
        let workers = self.shares.len().min(tasks);
        if workers <= 1 {
            return (0..tasks).for_each(|task| job(task, 0));
        }
        assert!(u32::try_from(tasks).is_ok());
        self.job.store((&raw const job).cast_mut().cast(), Relaxed);
        self.unfinished.store(tasks, Relaxed);
        for worker in (0..workers).rev() {
            let boundary = |worker: usize| tasks as u64 * worker as u64 / workers as u64;
            self.shares[worker].tasks.store(boundary(worker) | boundary(worker + 1) << 32, Release);
        }
        // Even if a pool panics, the tasks must be finished before the job goes out of scope.
        let invited = catch_unwind(AssertUnwindSafe(|| {
            for (worker, share) in self.shares[..workers].iter().enumerate().skip(1) {
                if !share.occupied.load(Relaxed) && !share.occupied.swap(true, Acquire) {
                    invite(worker);
                }
            }
        }));
        while self.work(0) {}
        while !spin_until(|| self.unfinished.load(Acquire) == 0) {}
        assert!(!self.panicked.swap(false, Relaxed) && invited.is_ok(), "a task or the thread pool panicked");
    }

    /// Runs one task, if there is any left.
    pub fn work(&self, worker: usize) -> bool {
        let count = self.shares.len();
        let Some(task) = (0..count).find_map(|next| self.shares[(worker + next) % count].claim(next == 0)) else {
            return false;
        };
        // SAFETY: the job was stored before the task that was just claimed, and `run` does not return, or store
        // another, until that task is counted as finished below.
        let job = unsafe { *self.job.load(Relaxed).cast::<Job<'_>>() };
        if catch_unwind(AssertUnwindSafe(|| job(task, worker))).is_err() {
            self.panicked.store(true, Relaxed);
        }
        self.unfinished.fetch_sub(1, Release);
        true
    }

    pub fn leave(&self, worker: usize) {
        self.shares[worker].occupied.store(false, Release);
    }
}
