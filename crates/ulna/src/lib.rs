//! A fast neural-network inference engine for TFLite models.
//!
//! ```
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/sample/digits.tflite");
//! # let pixels = [0.0; 28 * 28];
//! let model = ulna::load(path)?;
//! let mut session = model.session()?;
//! session.input_mut(0)?.set_f32(&pixels)?;
//! session.run()?;
//! let scores = session.output(0)?.to_f32();
//! # assert_eq!(scores.len(), 10);
//! # Ok::<(), ulna::Error>(())
//! ```
//!
//! A [`Loader`] chooses backends, threads and input shapes, and also compiles a [`Graph`] that was built in code.
//!
//! # Features
//!
//! `avx` and `neon`, both on by default, put those backends into [`registry`]. `cpu-ref` is always there.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/library.md")]
mod manual {}

mod loader;

pub use loader::{Loader, default_backends, load, registry};
pub use ulna_core::{
    Backend, BackendError, BackendOptions, BackendRegistry, Binding, Budget, Buffer, Complex, DataType, Element,
    Encoding, Error as CoreError, Executor, Graph, Grid, Inputs, Layer, Limit, Limits, MAX_RANK, Network, Node,
    NodeView, Program, Quantization, Shape, Signature, State, Step, Storage, Tensor, TensorInfo, ThreadPool, ValueId,
    f16, layers,
};
pub use ulna_runtime::{Error as RuntimeError, Interface, Key, Model, Partition, Port, Refusal, Session, optimize};
pub use ulna_tflite_parser as tflite;

/// Any error of this crate, so that one `?` serves a whole program.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read as a TFLite model.
    #[error(transparent)]
    Parse(#[from] tflite::Error),
    /// A model could not be compiled or run.
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    /// A tensor or a graph could not be made, or a tensor could not be read as asked.
    #[error(transparent)]
    Core(#[from] CoreError),
}
