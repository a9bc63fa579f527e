//! Turns a failed allocation into a message and exit status 1. Rust would abort, and has no stable hook for this.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Write};

/// The system's allocator, but it never returns null.
pub struct ExitWhenFull;

// SAFETY: every call goes to `System` unchanged, and its result is returned unchanged or not at all. Nothing unwinds.
unsafe impl GlobalAlloc for ExitWhenFull {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        or_exit(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        or_exit(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above, and every block came from `System`.
        or_exit(unsafe { System.realloc(block, layout, size) }, size)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above, and every block came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}

fn or_exit(block: *mut u8, bytes: usize) -> *mut u8 {
    if block.is_null() { exit(bytes) } else { block }
}

#[cold]
fn exit(bytes: usize) -> ! {
    // This allocates nothing. The lock is kept, so that other threads which fail add no second message.
    let mut stderr = io::stderr().lock();
    let _ = writeln!(stderr, "error: out of memory: the system refused {bytes} more bytes");
    // SAFETY: it has no conditions. Unlike `process::exit` it runs no handlers, which might allocate.
    unsafe { libc::_exit(1) }
}

/// A thread that starts also takes memory past the allocator, and the C library or Rust aborts if there is none.
#[cfg(unix)]
pub fn catch_aborts() {
    extern "C" fn on_abort(_: libc::c_int) {
        const MESSAGE: &str = "error: out of memory\n";
        if io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM) {
            // SAFETY: the message has that length, and a signal handler may call both functions.
            unsafe {
                libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
                libc::_exit(1);
            }
        }
        // SAFETY: a signal handler may call both. With any other cause, the signal ends the process as it would have.
        unsafe {
            libc::signal(libc::SIGABRT, libc::SIG_DFL);
            libc::raise(libc::SIGABRT);
        }
    }
    // SAFETY: the handler has the signature that `signal` expects, and neither allocates nor locks.
    unsafe { libc::signal(libc::SIGABRT, on_abort as extern "C" fn(libc::c_int) as libc::sighandler_t) };
}
