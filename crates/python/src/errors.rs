//! Ulna's errors as Python's exceptions.

use std::sync::{Mutex, MutexGuard, TryLockError};

use pyo3::exceptions::{PyKeyError, PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use ulna::{CoreError, Error, RuntimeError};

pub fn exception(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let message = error.to_string();
    match error {
        Error::Io(cause) => cause.into(),
        Error::Core(CoreError::OutOfMemory(_)) | Error::Runtime(RuntimeError::Core(CoreError::OutOfMemory(_))) => {
            PyMemoryError::new_err(message)
        }
        Error::Runtime(RuntimeError::NotFound { .. }) => PyKeyError::new_err(message),
        Error::Runtime(
            RuntimeError::Backend { .. } | RuntimeError::Unavailable(_) | RuntimeError::Unsupported { .. },
        ) => PyRuntimeError::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

/// With the type that LiteRT would raise.
pub fn litert_exception(error: ulna_litert::Error) -> PyErr {
    match error {
        ulna_litert::Error::Value(message) => PyValueError::new_err(message),
        ulna_litert::Error::Runtime(message) => PyRuntimeError::new_err(message),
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
