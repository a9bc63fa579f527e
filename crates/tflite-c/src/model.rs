//! `TfLiteModel`: the bytes of a file that has passed verification.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;

use ulna::Buffer;
use ulna_litert::Error;

use crate::reporter::{Callback, Reporter};
use crate::{missing, slice, text};

pub struct Model {
    pub file: Buffer,
    pub reporter: Reporter,
}

fn create(reporter: Reporter, read: impl FnOnce() -> Result<Buffer, Error>) -> Option<Box<Model>> {
    reporter.attempt(|| {
        let file = read()?;
        ulna::tflite::internal::outline(&file).map_err(ulna::Error::from)?;
        Ok(Box::new(Model { file, reporter }))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteModelCreate(data: *const u8, size: usize) -> Option<Box<Model>> {
    // SAFETY: passed on.
    unsafe { TfLiteModelCreateWithErrorReporter(data, size, None, null_mut()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteModelCreateWithErrorReporter(
    data: *const u8,
    size: usize,
    callback: Option<Callback>,
    user_data: *mut c_void,
) -> Option<Box<Model>> {
    // SAFETY: the caller keeps the bytes as they are for as long as the model and its interpreters live.
    let bytes: Option<&'static [u8]> = unsafe { slice(data, size) };
    create(Reporter { callback, user_data }, || bytes.map(Buffer::from).ok_or_else(|| missing("the model's data")))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteModelCreateFromFile(path: *const c_char) -> Option<Box<Model>> {
    // SAFETY: passed on.
    unsafe { TfLiteModelCreateFromFileWithErrorReporter(path, None, null_mut()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteModelCreateFromFileWithErrorReporter(
    path: *const c_char,
    callback: Option<Callback>,
    user_data: *mut c_void,
) -> Option<Box<Model>> {
    create(Reporter { callback, user_data }, || {
        // SAFETY: it is null or a string.
        let path = unsafe { text(path) }.ok_or_else(|| missing("the path"))?;
        #[cfg(unix)]
        let path = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(path.to_bytes());
        #[cfg(not(unix))]
        let path = path.to_string_lossy().into_owned();
        Ok(ulna::read_file(path)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteModelDelete(_: Option<Box<Model>>) {}
