//! The threads that models share: one pool for each set of cores on which models were loaded.

use std::sync::OnceLock;

use crate::cores::Cores;

/// An entry in a list that takes no lock to read. A child of a `fork` has none of its parent's threads, and their locks
/// may be held for good. So it leaves those pools alone, and adds its own.
struct Pool {
    cores: Cores,
    threads: Option<rayon::ThreadPool>,
    next: OnceLock<Box<Pool>>,
}

impl Pool {
    fn start(cores: Cores) -> Box<Self> {
        let builder = rayon::ThreadPoolBuilder::new()
            // Without a count, rayon would take it from `RAYON_NUM_THREADS`, which is meant for the application's pool.
            .num_threads(cores.count)
            .thread_name(|index| format!("ulna-{index}"))
            .start_handler(move |_| cores.bind_this_thread());
        Box::new(Self { cores, threads: builder.build().ok(), next: OnceLock::new() })
    }
}

/// The pool on some cores. `None` if the system gives no threads; the caller then does all the work.
pub fn shared(cores: &Cores) -> Option<&'static rayon::ThreadPool> {
    static FIRST: OnceLock<Box<Pool>> = OnceLock::new();
    let mut pool = FIRST.get_or_init(|| Pool::start(*cores));
    while pool.cores != *cores {
        pool = pool.next.get_or_init(|| Pool::start(*cores));
    }
    pool.threads.as_ref()
}
