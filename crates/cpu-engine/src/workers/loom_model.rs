//! Checks the task queue in every interleaving of a few preemptions, with the reorderings that its atomics allow.

#[path = "queue.rs"]
#[allow(clippy::duplicate_mod, reason = "this copy is compiled with loom's atomics")]
mod queue;

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use self::queue::TaskQueue;

fn spin_until(mut condition: impl FnMut() -> bool) -> bool {
    let holds = condition();
    if !holds {
        loom::thread::yield_now();
    }
    holds
}

/// A number without synchronization of its own. Loom fails the model if two accesses to it are not ordered.
#[derive(Default)]
struct Plain(UnsafeCell<usize>);

// SAFETY: loom runs one thread at a time, and checks each access.
unsafe impl Sync for Plain {}

impl Plain {
    fn add(&self, amount: usize) -> usize {
        // SAFETY: as above.
        self.0.with_mut(|value| unsafe {
            *value += amount;
            *value
        })
    }
}

/// Runs jobs of so many tasks each. A helper tries for `attempts` tasks and leaves, so it may outlive a job, miss it, or
/// be invited again.
fn check(workers: usize, jobs: &'static [usize], attempts: usize, preemptions: usize) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        let queue = Arc::new(TaskQueue::new(workers));
        let scratch: Vec<_> = (0..workers).map(|_| Plain::default()).collect();
        let invite = |worker| {
            let queue = Arc::clone(&queue);
            loom::thread::spawn(move || {
                (0..attempts).for_each(|_| _ = queue.work(worker));
                queue.leave(worker);
            });
        };
        for &tasks in jobs {
            let results: Vec<_> = (0..tasks).map(|_| Plain::default()).collect();
            results.iter().for_each(|result| _ = result.add(10));
            let job = |task: usize, worker: usize| {
                scratch[worker].add(1);
                results[task].add(1);
            };
            // SAFETY: only this thread calls it.
            unsafe { queue.run(tasks, &job, invite) };
            assert!(results.iter().all(|result| result.add(0) == 11), "a task did not run exactly once");
        }
        assert_eq!(scratch.iter().map(|count| count.add(0)).sum::<usize>(), jobs.iter().sum());
    });
}

#[test]
fn a_helper_may_stay_or_leave_between_jobs() {
    check(2, &[3, 2], 2, 3);
}

#[test]
fn two_helpers_steal_from_each_other() {
    check(3, &[4], 2, 2);
}
