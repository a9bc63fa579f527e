//! The threads that all models of a process share.

use std::sync::OnceLock;

use crate::cores;

/// A child of a `fork` has none of its parent's threads, and their locks may be held for good. So it leaves that pool
/// alone, and adds its own.
struct Pool {
    process: u32,
    threads: Option<rayon::ThreadPool>,
    of_child: OnceLock<Box<Pool>>,
}

/// The pool of this process, given its id. `None` if the system gives no threads; the caller then does all the work.
pub fn shared(process: u32) -> Option<&'static rayon::ThreadPool> {
    static FIRST: OnceLock<Box<Pool>> = OnceLock::new();
    let start = || {
        // Without a count, rayon would take it from `RAYON_NUM_THREADS`, which is meant for the application's pool.
        let builder = rayon::ThreadPoolBuilder::new().num_threads(cores::available());
        let threads = builder.thread_name(|index| format!("ulna-{index}")).build().ok();
        Box::new(Pool { process, threads, of_child: OnceLock::new() })
    };
    let mut pool = FIRST.get_or_init(start);
    while pool.process != process {
        pool = pool.of_child.get_or_init(start);
    }
    pool.threads.as_ref()
}
