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
mod error;
mod interpreter;
mod limits;
mod options;

pub use error::{Error, Exception};
pub use interpreter::{Interpreter, Place, stored_strings};
pub use limits::{limits_from_environment, message_with_variable};
pub use options::{Options, Severity};

/// Calls a function for C code, which a panic must not reach.
pub fn guarded<T>(function: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(function))
        .unwrap_or_else(|_| Err(Error::runtime(ulna::ErrorKind::Backend, "Ulna has panicked, which is a bug".into())))
}
