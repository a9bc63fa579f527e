//! Takes a [`Network`](ulna_core::Network) to a running model: optimizes it, gives each layer to the first listed
//! backend that takes it, compiles the partitions, and runs them with the control flow and the state between them.
//!
//! A [`Model`] is immutable and can be shared between threads. Each [`Session`] has its own working memory and state.
//!
//! ```
//! use ulna_core::layers::Activation;
//! use ulna_core::{BackendRegistry, DataType, Graph, TensorInfo};
//! use ulna_runtime::{Model, Options};
//!
//! let mut graph = Graph::new();
//! let x = graph.input("x", TensorInfo::new([3], DataType::F32)?);
//! let y = graph.add(Activation::relu(), &[x])?;
//! graph.output("y", y)?;
//!
//! let mut registry = BackendRegistry::new();
//! registry.register(ulna_cpu_ref::CpuRef::new());
//! let mut session = Model::compile(&graph.into(), &registry, &Options::new(["cpu-ref"]))?.session()?;
//! session.input_mut("x")?.set_values(&[-1.0f32, 0.5, 2.0])?;
//! session.run()?;
//! assert_eq!(session.output("y")?.values::<f32>()?, [0.0, 0.5, 2.0]);
//! # Ok::<(), ulna_runtime::Error>(())
//! ```

mod compile;
mod error;
mod inspect;
mod interface;
mod key;
mod model;
mod options;
mod passes;
mod run;
mod session;

pub use error::{Error, Refusal};
pub use inspect::{Difference, Divergence, Explanation, LayerDifference, Placement, Tolerance, compare, explain};
pub use interface::{Interface, Partition};
pub use key::Key;
pub use model::Model;
pub use options::{Options, Source};
pub use passes::optimize;
pub use run::Borrow;
pub use session::Session;
pub use ulna_core::Port;
