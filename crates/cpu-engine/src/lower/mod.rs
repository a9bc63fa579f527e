//! Turns a graph's layers into operations.
//!
//! `method` decides whether and how a layer is lowered, `algorithm` which kind of GEMM it gets, and `fusion` which of
//! its readers it takes over. The other modules each lower one family of layers, through the `builder`.

mod algorithm;
mod builder;
mod conditions;
mod conversion;
mod convolution;
mod dynamic;
mod elementwise;
mod footprint;
mod fusion;
mod gemm;
mod halves;
mod logic;
mod matrix;
mod method;
mod movement;
mod recurrent;
mod reduction;
mod signal;
mod tables;
mod transformer;

use smallvec::{SmallVec, smallvec};
use ulna_core::{BackendError, BackendOptions, Error, Graph, NodeView, Shape, Tensor};

use self::algorithm::Choices;
pub use self::algorithm::uses_winograd;
use self::builder::Builder;
use self::fusion::{Fusion, Fusions};
use self::method::Method;
use self::tables::Tables;
use crate::Kernels;
use crate::lowered::{Attribution, Location, LoweredGraph, Operand};
use crate::weights::WeightCache;

/// Whether the engine takes a layer; if not, the reason. The answer is the same for every instruction set.
pub fn supports(node: NodeView<'_>) -> Result<(), String> {
    Method::of(node).map(drop)
}

pub fn lower(
    kernels: &'static dyn Kernels,
    graph: &Graph,
    options: &BackendOptions,
    cache: &mut WeightCache,
) -> Result<LoweredGraph, BackendError> {
    let method = |node| Method::of(node).map_err(|reason| BackendError::new(format!("{node}: {reason}")));
    let methods = graph.nodes().map(method).collect::<Result<Vec<_>, _>>()?;
    let packed_bytes = footprint::packed_bytes(graph);
    cache.expect(packed_bytes, &options.budget)?;
    footprint::check_weights(graph, &methods, packed_bytes, cache, options)?;
    let choices = Choices::new(kernels, options);
    let (mut fusions, mut tables) = (Fusions::find(graph, &methods, choices), Tables::default());
    let mut builder = Builder::new(kernels, graph, cache);
    builder.halves = choices.halves;
    for node in graph.nodes() {
        // A fused group is lowered in the place of its last layer, when all its operands are there.
        let Some((node, mut fusion)) = fusions.take(graph, node) else { continue };
        let method = &methods[node.index()];
        footprint::hold_tables(node, method, builder.cache, &options.budget)?;
        builder.kernels = choices.kernels(node, method);
        let (first_op, packed) = (builder.op_count(), builder.cache.packed());
        let results = lower_layer(&mut builder, &mut tables, choices, node, method, &mut fusion)?;
        builder.attribute(first_op, Attribution { layers: fusion.layers, multiply_adds: node.multiply_adds() });
        let values = [fusion.result].into_iter().chain(node.outputs[1..].iter().copied());
        values.zip(results).for_each(|(value, result)| builder.define(value, result));
        if builder.cache.packed() > packed {
            // A mapped file can now drop their pages.
            (1..node.inputs.len()).filter_map(|input| node.constant(input)).for_each(Tensor::release);
        }
    }
    for (index, output) in graph.outputs().iter().enumerate() {
        builder.deliver(index, output.value);
    }
    let lowered = builder.finish();
    // Operands that are written out stretched or padded are held to the size that any tensor may have.
    lowered.buffers.iter().try_for_each(|buffer| Shape::new([buffer.len]).map(drop))?;
    // With 32 bits, this keeps the sums that place them from overflowing.
    let computed = lowered.buffers.iter().filter(|buffer| matches!(buffer.location, Location::Intermediate));
    let bytes: u64 = computed.map(|buffer| buffer.len as u64 * buffer.element_type.size() as u64).sum();
    if bytes > isize::MAX as u64 {
        return Err(BackendError::new(format!("tensors of {bytes} bytes in all are too many for a 32-bit system")));
    }
    Ok(lowered)
}

/// Adds a layer's operations, and gives its results.
fn lower_layer(
    builder: &mut Builder<'_>,
    tables: &mut Tables,
    choices: Choices,
    node: NodeView<'_>,
    method: &Method<'_>,
    fusion: &mut Fusion,
) -> Result<SmallVec<[Operand; 1]>, Error> {
    Ok(smallvec![match *method {
        Method::Gemm(ref layer) => builder.gemm(node, layer, choices.algorithm(node, layer), fusion)?,
        Method::Convolution3d(layer, weights) => builder.convolution_3d(node, layer, weights)?,
        Method::Depthwise(window, weights) => builder.depthwise(node, window, weights)?,
        Method::TransposedConvolution(layer, weights) => builder.transposed_convolution(node, layer, weights)?,
        Method::DenseOfData(layer) => builder.dense_of_data(node, layer),
        Method::BatchMatMul(layer) => builder.batch_matmul(node, layer),
        Method::BlockDense(layer, weights) => builder.block_dense(node, layer, weights)?,
        Method::Attention(layer) => builder.attention(node, layer),
        Method::LayerNormalization(layer) => builder.layer_normalization(node, layer),
        Method::RotaryEmbedding => builder.rotary_embedding(node),
        Method::FloatLstm(layer) => return builder.float_lstm(node, layer).map(Into::into),
        Method::IntegerLstm(layer) => return builder.integer_lstm(node, layer).map(Into::into),
        Method::Pooling(layer) => builder.pooling(node, layer)?,
        Method::Resize(layer) => builder.resize(node, layer),
        Method::Normalize { axis, function } => builder.normalize(node, axis, function),
        Method::Reduce { layer, reducer } => builder.reduce(node, layer, reducer),
        Method::ArgMinMax(layer) => builder.arg_min_max(node, layer),
        Method::CumulativeSum(layer) => builder.cumulative_sum(node, layer),
        Method::Fourier(length) => builder.fourier(node, length),
        Method::PartOfComplex(operation) => builder.part_of_complex(node, operation),
        Method::Logic(logic) => builder.logic(node, logic),
        Method::Cast => tables.lower(builder, node, fusion).unwrap_or_else(|| builder.cast(node)),
        Method::Elementwise => tables.lower(builder, node, fusion).unwrap_or_else(|| builder.elementwise(node, fusion)),
        Method::Pad(layer) => builder.pad_layer(node, layer)?,
        Method::Join { axis, requantize } => builder.join(node, axis, requantize),
        Method::Gather { axis } => builder.gather(node, axis),
        Method::UpdateSlice => builder.update_slice(node),
        Method::Rearrange => return (0..node.outputs.len()).map(|result| builder.rearranged(node, result)).collect(),
    }])
}
