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
//! | Feature | Adds | Default |
//! |---|---|---|
//! | `avx`, `neon` | those backends to [`registry`]; `cpu-ref` is always there | on |
//! | `ndarray` | methods of [`Tensor`] that take and give arrays and views | on |
//! | `wgpu` | the GPU backend to [`registry`], and the module `gpu`; it runs only where it is listed | off |

#[cfg(doctest)]
#[doc = include_str!("../../../docs/library.md")]
mod library_page {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/format.md")]
mod format_page {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/writing-a-backend.md")]
mod backend_page {}

mod backends;
mod files;
mod insight;
mod loader;
#[cfg(test)]
mod tests;

pub use backends::{default_backends, registry};
pub use files::{load, read_file, save};
pub use loader::Loader;
#[cfg(feature = "ndarray")]
pub use ndarray;
pub use ulna_core::{
    Backend, BackendError, BackendOptions, BackendRegistry, Binding, Bound, Budget, Buffer, Complex, Cost, DataType,
    Dot, Element, Encoding, Error as CoreError, Executor, Graph, Grid, Inputs, Layer, Limit, Limits, MAX_RANK, Network,
    Node, NodeView, Prediction, Program, Quantization, Rates, Shape, Signature, State, Step, Storage, Tensor,
    TensorInfo, ThreadPool, ValueId, f16, layers,
};
pub use ulna_runtime::{
    Difference, Divergence, Error as RuntimeError, Explanation, Interface, Key, LayerDifference, Model, Partition,
    Placement, Port, Refusal, Session, Tolerance, optimize,
};
pub use ulna_serializer as serializer;
pub use ulna_tflite_parser::{self as tflite, InputInfo, SignatureInfo};
#[cfg(feature = "wgpu")]
pub use ulna_wgpu as gpu;

/// Any error of this crate, so that one `?` serves a whole program.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be opened or mapped.
    #[error("cannot read {path:?}: {cause}")]
    #[non_exhaustive]
    Io {
        /// The file.
        path: std::path::PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
    /// A file could not be read as a TFLite model.
    #[error(transparent)]
    Parse(#[from] tflite::Error),
    /// A `.ulna` file could not be read or written.
    #[error(transparent)]
    Serializer(#[from] serializer::Error),
    /// A model could not be compiled or run.
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    /// An input was given another shape than the one with which a `.ulna` file was saved.
    #[error(
        "input {name:?} is given shape {given:?}, but a .ulna file keeps the shape that it was saved with, {saved}; \
         convert the model again with that shape"
    )]
    #[non_exhaustive]
    FixedShape {
        /// The input's name.
        name: String,
        /// Its shape in the file.
        saved: Shape,
        /// The shape that was asked for.
        given: Vec<usize>,
    },
    /// A tensor or a graph could not be made, or a tensor could not be read as asked.
    #[error(transparent)]
    Core(#[from] CoreError),
}
