//! A fast neural-network inference engine for TFLite and ONNX models.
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
//! It takes `.tflite` and `.onnx` files, and the `.ulna` files that [`save`] writes.
//!
//! What the README and the manual show keeps working in later releases, or the changelog gives the upgrade step. Other
//! items may change.
//!
//! # Features
//!
//! | Feature | Adds | Default |
//! |---|---|---|
//! | `avx`, `neon`, `portable` | those backends to [`registry`]; `cpu-ref` is always there | on |
//! | `ndarray` | methods of [`Tensor`] that take and give arrays and views | on |
//! | `onnx` | `.onnx` files, and the module `onnx` | on |
//! | `tflite` | `.tflite` files, and the module `tflite` | on |
//! | `wgpu` | the GPU backend to [`registry`], and the module `gpu`; it runs only where it is listed | off |

#[cfg(doctest)]
#[doc = include_str!("../../../docs/library.md")]
mod library_page {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/shapes.md")]
mod shapes_page {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/values.md")]
mod values_page {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/format.md")]
mod format_page {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/writing-a-backend.md")]
mod backend_page {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/limits.md")]
mod limits_page {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/operators.md")]
mod operators_page {}

#[cfg(all(doctest, feature = "wgpu"))]
#[doc = include_str!("../../../docs/gpu.md")]
mod gpu_page {}

mod backends;
mod error;
mod files;
mod formats;
mod inspection;
mod last_rows;
mod loader;
#[cfg(test)]
mod tests;

pub use backends::{default_backends, registry};
pub use error::Error;
pub use files::{load, read_file, save};
pub use loader::Loader;
#[cfg(feature = "ndarray")]
pub use ndarray;
pub use ulna_core::{
    Backend, BackendError, BackendOptions, BackendRegistry, Binding, Bound, Budget, Buffer, Cancellation, Complex,
    Cost, DataType, Dim, Dims, Dot, Element, Encoding, Error as CoreError, ErrorKind, Executor, FileAccess, Graph,
    Inputs, Layer, Limit, Limits, MAX_RANK, Map, Network, Node, NodeView, Object, Prediction, Program, QuantParams,
    Quantization, Rates, Shape, Shared, Signature, Size, State, Step, Storage, Tensor, TensorInfo, ThreadPool, ToFixed,
    ValueId, bf16, f16, layers,
};
pub use ulna_import::{ModelData, ParseError, SignatureInfo};
#[cfg(feature = "onnx")]
pub use ulna_onnx_parser as onnx;
pub use ulna_runtime::{
    Borrow, Difference, Divergence, Error as RuntimeError, Explanation, Interface, Key, LayerDifference, Model,
    Partition, Placement, Port, Refusal, Session, Tolerance, optimize,
};
pub use ulna_serializer as serializer;
#[cfg(feature = "tflite")]
pub use ulna_tflite_parser as tflite;
#[cfg(feature = "wgpu")]
pub use ulna_wgpu as gpu;
