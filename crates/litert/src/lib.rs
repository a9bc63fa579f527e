//! What Ulna's stand-ins for LiteRT's interfaces share: the Python module `ulna.litert`, the C library and the delegate.
//!
//! This crate is internal, and may change in any release.
//!
//! ```
//! use ulna_litert::{Interpreter, Options, Place};
//!
//! let file = include_bytes!("../../cli/sample/digits.tflite");
//! let mut interpreter = Interpreter::new(file.into(), Options::from_environment()?)?;
//! interpreter.allocate(0)?;
//! interpreter.invoke(0)?;
//! let tensor = interpreter.outline().subgraphs[0].outputs[0];
//! assert_eq!(interpreter.shape(Place { subgraph: 0, tensor }), [1, 10]);
//! # Ok::<(), ulna_litert::Error>(())
//! ```

pub mod abi;
mod interpreter;
mod limits;
mod options;

pub use interpreter::{Interpreter, Place};
pub use limits::{limits_from_environment, message_with_variable};
pub use options::{Options, Severity};

/// Why a call failed. The kinds are those of LiteRT's exceptions in Python.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file, an option, a tensor's number or a value is wrong.
    #[error("{}", message_with_variable(.0))]
    Value(String),
    /// The model cannot be resized, allocated or run.
    #[error("{}", message_with_variable(.0))]
    Runtime(String),
}

impl From<ulna::Error> for Error {
    fn from(error: ulna::Error) -> Self {
        Self::Runtime(error.to_string())
    }
}

impl From<ulna::RuntimeError> for Error {
    fn from(error: ulna::RuntimeError) -> Self {
        Self::Runtime(error.to_string())
    }
}

impl From<ulna::CoreError> for Error {
    fn from(error: ulna::CoreError) -> Self {
        Self::Value(error.to_string())
    }
}

/// Calls a function for C code, which a panic must not reach.
pub fn guarded<T>(function: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(function))
        .unwrap_or_else(|_| Err(Error::Runtime("Ulna has panicked, which is a bug".into())))
}
