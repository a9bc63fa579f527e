//! How much memory lowering will take, known before it is allocated.

use std::ops::Range;

use foldhash::HashMap;
use ulna_core::semantics::Blend;
use ulna_core::{BackendOptions, Budget, DataType, Error, Graph, NodeView};

use super::method::Method;
use crate::MAX_LANES;
use crate::operations::convolution::MOST_BLOCK_PIXELS;
use crate::weights::WeightCache;

/// A bound on the biases, scales and sums that are worked out for one column of a GEMM, before the cache has them.
const BYTES_PER_COLUMN: usize = 64;

/// About how much the packed weights will take, if none is in the cache yet.
pub fn packed_bytes(graph: &Graph) -> usize {
    let weighted = graph.nodes().filter(|node| node.constant(1).is_some() && node.multiply_adds() > 0);
    let bytes =
        |node: NodeView<'_>| node.input(1).elements() * if node.input(1).data_type().is_float() { 4 } else { 1 };
    weighted
        .map(|node| (node.inputs[1], bytes(node)))
        .collect::<HashMap<_, _>>()
        .into_values()
        .fold(0, usize::saturating_add)
}

/// Refuses weights that cannot fit before any is packed, which takes seconds for a large model. `estimate` is what
/// [`packed_bytes`] gives.
pub fn check_weights(
    graph: &Graph,
    estimate: usize,
    cache: &mut WeightCache,
    options: &BackendOptions,
) -> Result<(), Error> {
    const WHAT: &str = "packed weights";
    // The estimate may be too high. A lower bound takes a look at the weights, which most models are spared.
    if options.budget.check(estimate as u64, WHAT).is_ok() {
        return Ok(());
    }
    let packing = graph
        .nodes()
        .filter(|&node| node.multiply_adds() > 0 && Method::of(node).is_ok_and(|method| method.packs_weights()));
    let mut least = 0;
    for weights in cache.unpacked(packing.filter_map(|node| node.constant(1)).collect()) {
        let bytes_each = match weights.data_type() {
            DataType::F32 if !options.allow_f16 && !cache.fits_bf16(weights) => 4,
            DataType::F32 | DataType::F16 => 2,
            _ => 1,
        };
        least += bytes_each * weights.info().elements() as u64;
    }
    options.budget.check(least, WHAT)
}

/// Counts an upper bound on what a layer's operations keep on the heap: tables of positions, and copies of operands.
pub fn hold_tables(
    node: NodeView<'_>,
    method: &Method<'_>,
    cache: &mut WeightCache,
    budget: &Budget,
) -> Result<(), Error> {
    let result = node.output(0).shape();
    let channels = result.last().copied().unwrap_or(1);
    // In 64 bits, as these are not yet known to fit in memory.
    let table = |entry: usize, count: usize| entry as u64 * count as u64;
    let window_starts =
        |width: usize| table(size_of::<u32>(), width.max(MOST_BLOCK_PIXELS.min(result.elements() / channels)));
    let segments = |taps: usize| table(size_of::<u32>(), taps);
    let bytes = match method {
        Method::Gemm(layer) | Method::NarrowConvolution(layer) => {
            window_starts(layer.geometry.x.output) + segments(layer.geometry.y.size * layer.geometry.x.size)
        }
        Method::Convolution3d(..) => window_starts(result[3]) + segments(node.input(1).shape()[1..3].iter().product()),
        Method::TransposedConvolution(..) => table(size_of::<u32>(), MOST_BLOCK_PIXELS),
        Method::Depthwise(..) => {
            let input = node.input(0).shape();
            table(size_of::<f32>(), input[1].max(input[2])).saturating_mul(channels.max(MAX_LANES) as u64)
        }
        Method::DenseOfData(_) => table(BYTES_PER_COLUMN, channels),
        Method::BatchMatMul(_) => {
            table(3 * size_of::<usize>(), result[..result.rank() - 2].iter().product())
                + table(BYTES_PER_COLUMN, channels)
        }
        Method::Trees(tables) => return budget.hold_scratch(tables.scratch_bytes(), node),
        Method::Attention(_) => 0,
        Method::BlockDense(..) => 0,
        Method::Integer(method) => method.table_bytes(node),
        Method::Fourier([height, width]) => table(8, *height.max(width)),
        Method::Resize(_) => {
            table(size_of::<Blend>(), result[1] + result[2]) + table(16 + 4 * channels.min(MAX_LANES), result[2])
        }
        Method::Pooling(_) => table(size_of::<Range<usize>>().max(4 * channels.min(MAX_LANES)), result[2]),
        Method::Pooling3d(_) => table(4 * MAX_LANES, result[3]),
        // Such constants are copied as int8, once for a model.
        _ => (0..node.inputs.len())
            .filter_map(|input| node.constant(input).filter(|tensor| tensor.data_type() == DataType::U8))
            .filter(|tensor| !cache.has_signed(tensor))
            .map(|tensor| tensor.bytes().len() as u64)
            .sum(),
    };
    if method.packs_weights() {
        budget.hold_scratch(table(BYTES_PER_COLUMN, channels), node)?;
    }
    budget.hold(bytes, node)
}
