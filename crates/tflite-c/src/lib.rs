//! TFLite's C interface, on Ulna. `include/ulna_tflite_c.h` declares it, and says what each function expects.
//!
//! Every pointer that a function is given is null or valid, which is all that its `unsafe` stands for. An object is
//! used by one thread at a time, except that any may cancel a run.

#![allow(unsafe_code, non_snake_case, clippy::missing_safety_doc)]

mod interpreter;
mod model;
mod options;
mod redirection;
mod reporter;
mod signature;
mod tensor;
mod xnnpack;

use std::ffi::{c_char, c_int};

/// The last version of TensorFlow Lite whose interface this follows.
#[unsafe(no_mangle)]
extern "C" fn TfLiteVersion() -> *const c_char {
    concat!("2.20.0+ulna.", env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteExtensionApisVersion() -> *const c_char {
    TfLiteVersion()
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteSchemaVersion() -> c_int {
    3
}

/// The elements that C passes as a pointer and a count; `None` if the count is negative, or they are missing.
///
/// # Safety
/// Unless the pointer is null, it points to that many, which live for `'a`.
unsafe fn slice<'a, T>(start: *const T, count: impl TryInto<usize>) -> Option<&'a [T]> {
    match count.try_into().ok()? {
        0 => Some(&[]),
        // SAFETY: the caller's promise.
        count => (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, count) }),
    }
}

/// The same for a string.
///
/// # Safety
/// Unless the pointer is null, it points to bytes that end in a zero and live for `'a`.
unsafe fn text<'a>(start: *const c_char) -> Option<&'a std::ffi::CStr> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { std::ffi::CStr::from_ptr(start) })
}

fn missing(what: &str) -> ulna_litert::Error {
    ulna_litert::Error::value(format!("{what} is null"))
}

#[test]
fn pkg_config_is_told_this_version() {
    assert!(include_str!("../ulna_tflite_c.pc").contains(concat!("Version: ", env!("CARGO_PKG_VERSION"), "\n")));
}
