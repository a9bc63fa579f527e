//! Tensors, layers, graphs and the [`Backend`] trait: what every other Ulna crate speaks.
//!
//! A [`Graph`] checks types and infers shapes as each layer is added, so an invalid one cannot exist and no backend
//! checks them again.
//!
//! ```
//! use ulna_core::layers::{Activation, Convolution2d};
//! use ulna_core::{DataType, Graph, Tensor, TensorInfo};
//!
//! let mut graph = Graph::new();
//! let image = graph.input("image", TensorInfo::new([1, 8, 8, 3], DataType::F32)?);
//! let filter = graph.constant(Tensor::from_values([16, 3, 3, 3], &[0.1f32; 432])?);
//! let features = graph.add(Convolution2d::new().stride([2, 2]), &[image, filter])?;
//! let active = graph.add(Activation::relu(), &[features])?;
//! graph.output("features", active)?;
//! assert_eq!(graph.info(active).shape(), [1, 3, 3, 16]);
//! # Ok::<(), ulna_core::Error>(())
//! ```

#[cfg(feature = "ndarray")]
mod arrays;
mod backend;
mod budget;
mod buffer;
mod buffer_plan;
mod cancellation;
mod cost;
mod data_type;
mod dot;
pub mod dynamic;
mod error;
mod foreign;
#[warn(clippy::disallowed_methods)]
mod graph;
#[warn(clippy::disallowed_methods)]
pub mod layers;
mod limits;
mod loan;
mod machine;
mod mapping;
mod meter;
mod network;
mod node_view;
mod numbers;
mod object;
#[warn(clippy::disallowed_methods)]
mod parameters;
mod port;
mod private_copy;
mod quantization;
mod rates;
mod registry;
pub mod semantics;
mod shape;
mod shared;
mod tensor;
mod tensor_info;
mod work;

pub use backend::{
    Backend, BackendError, BackendOptions, Executor, Inputs, Outputs, PreparedGraph, Program, Step, ThreadPool,
};
pub use budget::Budget;
pub use buffer::{Buffer, Storage};
pub use buffer_plan::BufferPlan;
pub use cancellation::Cancellation;
pub use cost::Cost;
pub use data_type::{Complex, DataType, Element};
pub use dot::Dot;
pub use dynamic::{Dim, Size, ToFixed};
pub use error::{Error, ErrorKind, LayerFault};
pub use foreign::foreign_file;
pub use graph::{Binding, Graph, Node, State, ValueId};
pub use half::{bf16, f16};
pub use layers::Layer;
pub use limits::{Limit, Limits};
pub use mapping::FileAccess;
pub use meter::Meter;
pub use network::{Network, Signature};
pub use node_view::NodeView;
pub use object::{Map, Object};
pub use port::Port;
pub use quantization::{QuantParams, Quantization};
pub use rates::{Bound, Prediction, Rates};
pub use registry::BackendRegistry;
pub use shape::{Dims, MAX_RANK, Shape};
pub use shared::Shared;
pub use tensor::Tensor;
pub use tensor_info::{Encoding, TensorInfo};
