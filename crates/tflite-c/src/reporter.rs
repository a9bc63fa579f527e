//! Where failures go.

use std::ffi::{c_char, c_void};
use std::io::Write;

use ulna_litert::abi::{self, Status};
use ulna_litert::{Error, guarded};

/// The last parameter is a `va_list`, which every ABI passes as one pointer.
pub type Callback = unsafe extern "C" fn(user_data: *mut c_void, format: *const c_char, arguments: *mut c_void);

/// The user's function, or else the standard error stream.
#[derive(Clone, Copy, Default)]
pub struct Reporter {
    pub callback: Option<Callback>,
    pub user_data: *mut c_void,
}

impl Reporter {
    /// What a function gives; or `None` once its failure or its panic has been reported.
    pub fn attempt<T>(self, function: impl FnOnce() -> Result<T, Error>) -> Option<T> {
        guarded(function).inspect_err(|error| self.report(&error.to_string())).ok()
    }

    pub fn status(self, function: impl FnOnce() -> Result<(), Error>) -> Status {
        self.attempt(function).map_or(abi::ERROR, |()| abi::OK)
    }

    fn report(self, message: &str) {
        let Some(callback) = self.callback else {
            let _ = writeln!(std::io::stderr(), "ulna: {message}");
            return;
        };
        // Stable Rust cannot make a `va_list`. A format without conversions reads nothing from one, so zeros do.
        let (format, mut arguments) = (abi::c_text(&message.replace('%', "%%")), [0u64; 8]);
        // SAFETY: the user gave this function together with its data.
        unsafe { callback(self.user_data, format.as_ptr(), arguments.as_mut_ptr().cast()) }
    }
}
