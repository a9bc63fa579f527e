//! Which cores a thread may use, and how many of them are fast.

use crate::processor::Processor;

/// The cores that one thread may use. Threads of a process can differ in that.
#[derive(Clone, Copy, PartialEq)]
pub struct Cores {
    /// How many of them can be busy at once, which a cgroup's quota may lower.
    pub count: usize,
    #[cfg(any(target_os = "linux", target_os = "android"))]
    affinity: Option<rustix::thread::CpuSet>,
    /// The process in which they were found.
    pub process: u32,
}

impl Cores {
    pub fn of_this_thread() -> Self {
        Self {
            count: std::thread::available_parallelism().map_or(1, usize::from),
            #[cfg(any(target_os = "linux", target_os = "android"))]
            affinity: rustix::thread::sched_getaffinity(None).ok(),
            process: std::process::id(),
        }
    }

    /// The count, without the slow cores of a processor that has both kinds.
    pub fn fast(&self) -> usize {
        Processor::get().fast_cores().unwrap_or(usize::MAX).min(self.count)
    }

    /// Moves the calling thread to these cores. On Linux, a new thread has those of whichever thread started it.
    pub fn bind_this_thread(&self) {
        #[cfg(any(target_os = "linux", target_os = "android"))]
        if let Some(affinity) = &self.affinity {
            // If the cores have been taken from the process since, the thread stays where it is.
            let _ = rustix::thread::sched_setaffinity(None, affinity);
        }
    }
}
