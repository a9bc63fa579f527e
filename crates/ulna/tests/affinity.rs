//! Each model's workers follow the thread that loads it. This is a program of its own, so that its first model is the
//! process's first.
#![cfg(target_os = "linux")]

use std::io::{Write, stderr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};
use ulna::{Loader, Model};
use ulna_conformance::Suite;

fn load(loader: Loader) -> Model {
    loader.compile(Suite::new().only("graph:large_dense I8").cases().next().unwrap().graph).unwrap()
}

fn run(model: &Model) {
    model.session().unwrap().run().unwrap();
}

/// Whether a run with the default number of threads asks for a second one.
fn takes_helpers() -> bool {
    let jobs = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&jobs);
    run(&load(Loader::new().pool(move |_| _ = counted.fetch_add(1, Ordering::Relaxed))));
    jobs.load(Ordering::Relaxed) > 0
}

fn on_one_core<T: Send>(action: impl FnOnce() -> T + Send) -> T {
    let (all, mut one) = (sched_getaffinity(None).unwrap(), CpuSet::new());
    one.set((0..CpuSet::MAX_CPU).find(|&core| all.is_set(core)).unwrap());
    let pinned = || {
        sched_setaffinity(None, &one).unwrap();
        action()
    };
    std::thread::scope(|scope| scope.spawn(pinned).join().unwrap())
}

/// Whether a thread of Ulna's own may use several cores.
fn has_unpinned_worker() -> bool {
    let is_unpinned_worker = |task: std::fs::DirEntry| {
        let name = std::fs::read_to_string(task.path().join("comm")).unwrap_or_default();
        let id = Pid::from_raw(task.file_name().to_str().unwrap().parse().unwrap());
        name.starts_with("ulna-") && sched_getaffinity(id).unwrap().count() > 1
    };
    std::fs::read_dir("/proc/self/task").unwrap().flatten().any(is_unpinned_worker)
}

#[test]
fn a_pinned_thread_that_comes_first_does_not_pin_other_models() {
    if std::thread::available_parallelism().unwrap().get() < 2 || ulna::default_backends() == ["cpu-ref"] {
        // The test harness would hide `eprintln!`.
        return stderr().write_all(b"skipped: it takes two cores and a fast backend\n").unwrap();
    }
    on_one_core(|| {
        assert!(!takes_helpers());
        run(&load(Loader::new().threads(2)));
    });
    assert!(!has_unpinned_worker());
    assert!(takes_helpers());

    let model = load(Loader::new().threads(2));
    on_one_core(|| run(&model));
    // A run does not wait for its workers to start.
    for _ in 0..60_000 {
        if has_unpinned_worker() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    panic!("all workers are on the first thread's core");
}
