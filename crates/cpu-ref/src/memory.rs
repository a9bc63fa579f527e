//! How much memory the kernels take, known before they run.

use ulna_core::layers::Movement;
use ulna_core::layers::Transpose;
use ulna_core::semantics::channels_last_twin;
use ulna_core::{Budget, DataType, Error, Graph, Layer, Limit, Limits, NodeView, Object, Tensor, TensorInfo};

use crate::Result;
use crate::layers::{movement, strings};

/// How many of a convolution's windows are laid out as rows at one time.
pub const WINDOWS_AT_ONCE: usize = 256;

pub fn result_bytes(node: NodeView<'_>) -> u64 {
    node.output_infos().map(|info| info.bytes() as u64).sum()
}

/// An upper bound on the wide copies and tables of positions that a layer's kernel holds at one time.
pub fn scratch_bytes(node: NodeView<'_>) -> u64 {
    let read: u64 = node.input_infos().map(elements).sum();
    let written: u64 = node.output_infos().map(elements).sum();
    let gemm = |extra: u64| extra.saturating_add(20 * read + 32 * written);
    if let Some((twin, count)) = channels_last_twin(node.layer()) {
        return twin_bytes(node, twin, count).unwrap_or(u64::MAX).saturating_add(24 * (read + written));
    }
    match node.layer() {
        Layer::Rank(_) | Layer::Reshape(_) | Layer::ShapeOf(_) => 0,
        Layer::Dequantize(_) => 16 * written,
        Layer::DynamicQuantize(_) => 64,
        Layer::Activation(_) | Layer::Cast(_) | Layer::ElementwiseUnary(_) | Layer::Quantize(_) => 20 * written,
        Layer::LogSoftmax(_) | Layer::Softmax(_) => 24 * written,
        Layer::ArgMinMax(_) | Layer::Reduce(_) => 24 * read + 32 * written,
        Layer::TopK(_) => 12 * read + 32 * written,
        // These need only a table of positions.
        Layer::BroadcastTo(_) | Layer::Permute(_) | Layer::ReverseV2(_) | Layer::Tile(_) | Layer::Transpose(_) => {
            24 * written
        }
        // These read their first operand where it is.
        layer if layer.movement().is_some_and(Movement::reads_a_part) => {
            32 * (read - elements(node.input(0)) + written)
        }
        Layer::BatchMatMul(_) | Layer::FullyConnected(_) => gemm(0),
        Layer::BlockFullyConnected(_) => {
            let row = elements(node.input(1)) / node.input(1).shape()[0] as u64;
            16 * (read - elements(node.input(1)) + written) + 64 * row
        }
        Layer::Convolution2d(_) | Layer::TransposeConvolution2d(_) => {
            gemm(convolution_bytes(node, &node.input(1).shape()[1..3], node.input(1).shape()[3]))
        }
        Layer::IntegerConvolution2d(_) => {
            gemm(20 * read + convolution_bytes(node, &node.input(1).shape()[1..3], node.input(1).shape()[3]))
        }
        Layer::Convolution3d(_) => gemm(convolution_bytes(node, &node.input(1).shape()[..3], node.input(1).shape()[3])),
        Layer::DepthwiseConvolution2d(_) => {
            let (input, filter) = (node.input(0), node.input(1).shape());
            let repeated = elements(input).saturating_mul((filter[3] / input.shape()[3].max(1)) as u64);
            gemm(repeated.saturating_mul(16).saturating_add(window_bytes(node, &filter[1..3])))
        }
        Layer::Pooling2d(layer) => gemm(window_bytes(node, &layer.size)),
        Layer::Pooling3d(layer) => gemm(window_bytes(node, &layer.size)),
        Layer::Attention(_) => 56 * read + 32 * written,
        Layer::Unique(_) => 80 * read,
        Layer::Rfft2d(_) => 192 * written + 8 * read,
        _ => 40 * read + 32 * written,
    }
}

/// The scratch memory of a layer's channels-last twin, whose first `count` operands are transposed.
fn twin_bytes(node: NodeView<'_>, twin: Layer, count: usize) -> Result<u64, Error> {
    let mut graph = Graph::new();
    let order = Transpose::to_channels_last(node.output(0).shape().rank());
    let mut operands: Vec<_> = node.input_infos().map(|info| graph.input("", info.clone())).collect();
    for (operand, info) in operands[..count].iter_mut().zip(node.input_infos()) {
        *operand = graph.input("", movement::transposed_info(&order, info)?);
    }
    graph.add_node("", twin, &operands, &node.encodings())?;
    Ok(scratch_bytes(graph.node(0)))
}

fn elements(info: &TensorInfo) -> u64 {
    info.elements() as u64
}

/// Each position along each axis of the result has a list of its taps, and one pixel's lists are multiplied out.
fn window_bytes(node: NodeView<'_>, size: &[usize]) -> u64 {
    let (input, output) = (node.input(0).shape(), node.output(0).shape());
    let taps = |axis: usize| size[axis].min(input[axis + 1]) as u64;
    let lists: u64 = (0..size.len()).map(|axis| output[axis + 1] as u64 * (96 + 32 * taps(axis))).sum();
    lists + 64 * output[0] as u64 + 48 * (0..size.len()).map(taps).product::<u64>()
}

fn convolution_bytes(node: NodeView<'_>, size: &[usize], group_channels: usize) -> u64 {
    let taps = size.iter().product::<usize>() as u64;
    window_bytes(node, size) + WINDOWS_AT_ONCE as u64 * taps * (16 + 8 * group_channels as u64)
}

/// Counts the most that a graph's results and scratch memory take at one time.
pub fn hold_for_run(graph: &Graph, budget: &Budget) -> Result<(), Error> {
    let (mut uses_left, mut alive) = (graph.use_counts(), 0);
    for node in graph.nodes() {
        alive += result_bytes(node);
        budget.hold_scratch(alive.saturating_add(scratch_bytes(node)), node)?;
        for &value in &node.inputs {
            uses_left[value.index()] -= 1;
            if uses_left[value.index()] == 0 && graph.producer(value).is_some() {
                alive -= graph.info(value).bytes() as u64;
            }
        }
    }
    Ok(())
}

/// What objects hold is known only once they exist. It counts as their tensor's size.
pub fn check_objects(result: &Tensor, node: NodeView<'_>, limits: &Limits) -> Result<(), Error> {
    check_held(result.objects().iter().map(Object::held_bytes).sum(), node, limits)
}

/// Joining strings is the one way to hold far more than the operands do, so it is checked beforehand.
pub fn check_joined_strings(node: NodeView<'_>, operands: &[&Tensor], limits: &Limits) -> Result<(), Error> {
    match (node.layer(), operands) {
        (Layer::ElementwiseBinary(_), [a, b]) if a.data_type() == DataType::String => {
            check_held(strings::joined_bytes(a, b, node.output(0)), node, limits)
        }
        _ => Ok(()),
    }
}

fn check_held(bytes: u64, node: NodeView<'_>, limits: &Limits) -> Result<(), Error> {
    limits.check(Limit::TensorBytes, bytes, format_args!("the result of {node}"))?;
    limits.check(Limit::MemoryBytes, bytes, format_args!("the result of {node}"))
}

/// Scratch memory is ordinary vectors, and failing to allocate one would abort the process. So where it is much, the
/// room for it is asked for first, in a way that can fail.
pub fn check_room(node: NodeView<'_>) -> Result<()> {
    let bytes = usize::try_from(scratch_bytes(node)).unwrap_or(usize::MAX);
    let mut room = Vec::<u8>::new();
    if bytes > 1 << 26 && room.try_reserve_exact(bytes).is_err() {
        return Err(Error::OutOfMemory(bytes).into());
    }
    // The compiler may remove an allocation that nothing uses.
    std::hint::black_box(room);
    Ok(())
}
