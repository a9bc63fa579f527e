//! The reference backend: the plain meaning of every layer, and the one evaluator of constants.
//!
//! Kernels compute on copies of their operands, widened to `f32`, `f64` or `i64`. For 8-bit tensors they round where and how
//! LiteRT's reference kernels do, and so give the same integers. A quantized layer for which LiteRT has no integer
//! arithmetic is dequantized, computed in float and quantized again.
//!
//! ```
//! use ulna_core::layers::Activation;
//! use ulna_core::{Graph, Tensor};
//!
//! let values = Tensor::from_values([3], &[-1.0f32, 0.5, 2.0])?;
//! let mut graph = Graph::new();
//! let input = graph.input("x", values.info().clone());
//! graph.add(Activation::relu(), &[input])?;
//! let results = ulna_cpu_ref::evaluate(graph.node(0), &[&values])?;
//! assert_eq!(results[0].values::<f32>()?, [0.0, 0.5, 2.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backend;
mod layers;
mod memory;
mod positions;
mod values;

pub use backend::CpuRef;
use ulna_core::{BackendError, Budget, NodeView, Tensor, TensorInfo};

type Result<T, E = BackendError> = std::result::Result<T, E>;

/// Computes the results of one layer from tensors that have the shapes and types of its operands.
///
/// It fails on data that the layer cannot take, such as an index out of range, and on layers that [`CpuRef`] declines.
pub fn evaluate(node: NodeView<'_>, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    let form = |info: &TensorInfo| (info.shape(), info.data_type());
    if !inputs.iter().map(|input| form(input.info())).eq(node.input_infos().map(form)) {
        return Err(BackendError::new(format!("{node}: the tensors do not have its operands' shapes and types")));
    }
    let outputs: Vec<_> = node.output_infos().collect();
    memory::check_room(node)?;
    layers::compute(node.layer(), inputs, &outputs).map_err(|reason| match reason.outside_cause() {
        Some(_) => reason,
        None => BackendError::new(format!("{node}: {reason}")),
    })
}

/// Whether a layer with constant operands may be evaluated as its model loads. Not if it gives objects, whose size
/// [`reserve`] cannot know.
pub fn is_foldable(node: NodeView<'_>) -> bool {
    node.is_fixed() && !node.output_infos().any(|info| info.data_type().is_object())
}

/// Counts against a budget what [`evaluate`] will allocate for a layer: its scratch memory, and its results, which are
/// taken to be kept. Call it first when folding the constants of a model that is not trusted.
pub fn reserve(node: NodeView<'_>, budget: &Budget) -> Result<(), ulna_core::Error> {
    budget.hold_scratch(memory::scratch_bytes(node), node)?;
    budget.hold(memory::result_bytes(node), node)
}
