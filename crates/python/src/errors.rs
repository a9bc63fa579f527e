//! Ulna's errors as Python's exceptions.

use std::sync::{Mutex, MutexGuard, TryLockError};

use pyo3::exceptions::{PyKeyError, PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use ulna::{Error, ErrorKind, Limit, RuntimeError};
use ulna_litert::Exception;

/// How a model was loaded, which decides how its limits are changed.
#[derive(Clone, Copy)]
pub enum Caller {
    /// By `ulna.load`.
    Ulna,
    /// By `ulna.onnxruntime`.
    StandIn,
}

impl Caller {
    pub fn exception(self, error: impl Into<Error>) -> PyErr {
        let error = error.into();
        let message = match self {
            Self::Ulna => error.with_advice(keyword),
            Self::StandIn => ulna_litert::message_with_variable(&error),
        };
        with_message(error, message)
    }
}

fn keyword(limit: Limit) -> String {
    format!("`ulna.load(..., limits={{{:?}: N}})`", limit.name())
}

/// For the package's own API, and for errors that no limit can cause.
pub fn exception(error: impl Into<Error>) -> PyErr {
    Caller::Ulna.exception(error)
}

fn with_message(error: Error, message: String) -> PyErr {
    match (error.kind(), error) {
        (_, Error::Io(cause)) => cause.into(),
        (ErrorKind::OutOfMemory, _) => PyMemoryError::new_err(message),
        (ErrorKind::Backend | ErrorKind::Cancelled, _) => PyRuntimeError::new_err(message),
        // The model itself is fine: it is the list of backends that cannot run it.
        (_, Error::Runtime(RuntimeError::Unsupported { .. })) => PyRuntimeError::new_err(message),
        (_, Error::Runtime(RuntimeError::NotFound { .. })) => PyKeyError::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

/// With the type that LiteRT would raise.
pub fn litert_exception(error: ulna_litert::Error) -> PyErr {
    match error.exception {
        Exception::Value => PyValueError::new_err(error.to_string()),
        Exception::Runtime => PyRuntimeError::new_err(error.to_string()),
    }
}

/// Takes what only one thread may use at a time. Waiting could deadlock, as the other needs the GIL to finish.
pub fn exclusive<T>(mutex: &Mutex<T>) -> PyResult<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Ok(guard),
        Err(TryLockError::Poisoned(poisoned)) => Ok(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => {
            Err(PyRuntimeError::new_err("another thread is using it; give each thread its own"))
        }
    }
}
