//! XNNPACK's delegate by name. It only carries a number of threads.

use std::ffi::{c_char, c_int, c_void};

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Options {
    threads: i32,
    runtime_flags: u32,
    flags: u32,
    weights_cache: *mut c_void,
    handle_variable_ops: bool,
    weight_cache_file_path: *const c_char,
    weight_cache_file_descriptor: c_int,
    weight_cache_provider: *mut c_void,
    weight_cache_lock_memory: bool,
}

/// Every `TfLiteDelegate` begins with a pointer to its own data. Only ours point to this.
static MARK: u8 = 0;

#[repr(C)]
struct Delegate {
    mark: *const u8,
    /// The rest of a `TfLiteDelegate`.
    unused: [u64; 6],
    threads: i32,
}

/// The threads of a delegate, if it was made here.
///
/// # Safety
/// It is null or a `TfLiteDelegate`.
pub unsafe fn threads_of(delegate: *const c_void) -> Option<i32> {
    // SAFETY: the first field is there in any delegate, and the others in one that has the mark.
    unsafe {
        (*delegate.cast::<*const u8>().as_ref()? == &raw const MARK).then(|| (*delegate.cast::<Delegate>()).threads)
    }
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteXNNPackDelegateOptionsDefault() -> Options {
    Options { weight_cache_file_descriptor: -1, ..Options::default() }
}

/// Of the options it reads only the first field, which is the same in every version.
#[unsafe(no_mangle)]
extern "C" fn TfLiteXNNPackDelegateCreate(threads: Option<&i32>) -> Box<Delegate> {
    Box::new(Delegate { mark: &raw const MARK, unused: [0; 6], threads: threads.copied().unwrap_or(0) })
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteXNNPackDelegateCreateWithThreadpool(threads: Option<&i32>, _: *mut c_void) -> Box<Delegate> {
    TfLiteXNNPackDelegateCreate(threads)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteXNNPackDelegateDelete(_: Option<Box<Delegate>>) {}
