//! Turns a graph's layers into operations.
//!
//! `method` decides whether and how a layer is lowered, `algorithm` which kind of GEMM it gets, and `fusion` which of
//! its readers it takes over. `steps` goes through the layers for each set of sizes, and `reuse` spares it most of them.
//! The other modules each lower one family of layers, through the `builder`.

mod algorithm;
mod blocks;
mod builder;
mod cast;
mod conditions;
mod conversion;
mod convolution;
mod detection;
mod dynamic;
mod elements;
mod elementwise;
mod expressions;
mod footprint;
mod fusion;
mod gemm;
mod halves;
mod indexing;
mod integer;
mod logic;
mod matrix;
mod method;
mod movement;
mod recurrent;
mod reduction;
mod resize;
mod reuse;
mod siblings;
mod signal;
mod steps;
mod svdf;
mod tables;
mod transformer;
mod trees;
mod views;

use smallvec::{SmallVec, smallvec};
use ulna_core::{Error, NodeView};

use self::algorithm::Choices;
pub use self::algorithm::uses_winograd;
use self::builder::Builder;
use self::fusion::Fusion;
use self::method::Method;
pub use self::steps::{Lowering, LoweringError};
use self::tables::Tables;
use crate::lowered::Operand;

/// Whether the engine takes a layer; if not, the reason. The answer is the same for every instruction set.
pub fn supports(node: NodeView<'_>) -> Result<(), String> {
    Method::of(node).map(drop)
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
        Method::NarrowConvolution(ref layer) => builder.narrow_convolution(node, layer)?,
        Method::Convolution3d(layer, weights) => builder.convolution_3d(node, layer, weights)?,
        Method::Depthwise(window, weights) => builder.depthwise(node, window, weights)?,
        Method::TransposedConvolution(layer, weights) => builder.transposed_convolution(node, layer, weights)?,
        Method::DenseOfData(layer) => builder.dense_of_data(node, layer),
        Method::BatchMatMul(layer) => builder.batch_matmul(node, layer),
        Method::BlockDense(weights) => builder.block_dense(node, weights, fusion)?,
        Method::Integer(method) => return builder.integer(node, method),
        Method::Attention(layer) => builder.attention(node, layer),
        Method::LayerNormalization(layer) => builder.layer_normalization(node, layer),
        Method::GroupNormalization(layer) => builder.group_normalization(node, layer),
        Method::RotaryEmbedding(layer) => builder.rotary_embedding(node, layer),
        Method::Recurrent(method) => return builder.recurrent(node, method),
        Method::Pooling(layer) => builder.pooling(node, layer)?,
        Method::Pooling3d(layer) => builder.pooling_3d(node, layer),
        Method::Resize(layer) => builder.resize(node, layer),
        Method::WeightedGather(layer) => builder.weighted_gather(node, layer),
        Method::Normalize { axis, function } => builder.normalize(node, axis, function),
        Method::Reduce { layer, reducer } => builder.reduce(node, layer, reducer),
        Method::ArgMinMax(layer) => builder.arg_min_max(node, layer),
        Method::CumulativeSum(layer) => builder.cumulative_sum(node, layer),
        Method::Fourier(size) => builder.fourier(node, size),
        Method::PartOfComplex(operation) => builder.part_of_complex(node, operation),
        Method::Logic(logic) => builder.logic(node, logic),
        Method::Cast => tables
            .lower(builder, node, fusion)
            .unwrap_or_else(|| builder.cast_value(node.inputs[0], node.output(0).data_type())),
        Method::Elementwise => tables.lower(builder, node, fusion).unwrap_or_else(|| builder.elementwise(node, fusion)),
        Method::Pad(layer) => builder.pad_layer(node, layer)?,
        Method::Join { axis, requantize } => builder.join(node, axis, requantize),
        Method::Indexing(method) => return builder.indexing(node, method),
        Method::Suppression => return Ok(SmallVec::from_slice(&builder.suppression(node))),
        Method::Detection(layer) => return Ok(builder.detection(node, layer)),
        Method::RoiAlign(layer) => builder.roi_align(node, layer),
        Method::Trees(tables) => builder.trees(node, tables)?,
        Method::Rearrange => return (0..node.outputs.len()).map(|result| builder.rearranged(node, result)).collect(),
    }])
}
