//! Which layers the engine takes. The answer is the same for every instruction set.

use ulna_core::layers::{
    Clamp, DataLayout, LogSoftmax, Lstm, NormalizationChannel, NormalizationMethod, PoolingAlgorithm, ReduceOperation,
    ResizeMethod, Softmax,
};
use ulna_core::{DataType, Layer, NodeView, TensorInfo};

use crate::kernels::depthwise::MOST_ROWS;
use crate::kernels::logic::INTEGER_OPERATIONS;
use crate::lower::{is_plain_i32, spreads_one_channel};

/// Keeps the offsets within a block of rows far below 2³².
const MOST_WINDOW_ELEMENTS: usize = 1 << 26;

fn unless(declined: bool, reason: &str) -> Result<(), String> {
    if declined { Err(reason.into()) } else { Ok(()) }
}

/// Requires `f32` or quantized numbers.
fn reals(info: &TensorInfo) -> Result<(), String> {
    if info.data_type() == DataType::F32 || info.is_quantized() && info.channel_axis().is_none() {
        return Ok(());
    }
    Err(format!("it computes with float32 and with 8-bit and 16-bit numbers on one grid, not with {info}"))
}

fn all_reals(node: NodeView<'_>) -> Result<(), String> {
    node.input_infos().chain(node.output_infos()).try_for_each(reals)
}

fn constant_from(node: NodeView<'_>, first: usize) -> Result<(), String> {
    unless((first..node.inputs.len()).any(|input| node.constant(input).is_none()), "its weights are not constants")
}

fn weighted(node: NodeView<'_>) -> Result<(), String> {
    constant_from(node, 1)?;
    unless(node.input(1).elements() > 1 << 29, "its weights are too large")?;
    reals(node.input(0))
}

/// The height, width and channels of the images that a convolution slides over, and the height of its window.
fn plane(node: NodeView<'_>) -> [usize; 4] {
    let (input, filter) = (node.input(0).shape(), node.input(1).shape());
    match *input {
        [_, _, height, width, channels] => [height, width, channels * filter[0], filter[1]],
        _ => [input[1], input[2], input[3], filter[1]],
    }
}

fn convolution(node: NodeView<'_>, padding: [[usize; 2]; 2], stride: usize, dilation: usize) -> Result<(), String> {
    let [_, width, channels, taps] = plane(node);
    let reach = taps.saturating_mul(dilation).max(stride);
    let padded_row = (padding[1][0] + width + padding[1][1]).saturating_mul(channels);
    unless(padded_row.saturating_mul(reach) > MOST_WINDOW_ELEMENTS, "its padded rows are too long")?;
    weighted(node)
}

/// Each block of results has all that lies under it written out, also between the taps of a dilated window.
fn staged_convolution(
    node: NodeView<'_>,
    padding: [[usize; 2]; 2],
    stride: usize,
    dilation: usize,
) -> Result<(), String> {
    let ([height, width, channels, _], result) = (plane(node), node.output(0).shape());
    let padded = (padding[0][0] + height + padding[0][1]).saturating_mul(padding[1][0] + width + padding[1][1]);
    let most_staged = padded.saturating_mul(channels).saturating_mul(result[..result.rank() - 2].iter().product());
    unless(padded / 64 > height * width && most_staged > 1 << 30, "its windows hold little but padding")?;
    convolution(node, padding, stride, dilation)
}

pub fn check(node: NodeView<'_>) -> Result<(), String> {
    unless(node.input_infos().chain(node.output_infos()).any(|info| info.elements() == 0), "it has an empty tensor")?;
    unless(node.layer().layout() == Some(DataLayout::ChannelsFirst), "its channels come first")?;
    match node.layer() {
        Layer::Convolution2d(layer) => staged_convolution(node, layer.padding, layer.stride[0], layer.dilation[0]),
        Layer::Convolution3d(layer) => {
            let [frames, padding @ ..] = layer.padding;
            unless(frames[0] + frames[1] > 8 * node.input(0).shape()[1], "its windows hold little but padding")?;
            staged_convolution(node, padding, layer.stride[1], layer.dilation[1])
        }
        Layer::DepthwiseConvolution2d(layer) if spreads_one_channel(node) => {
            staged_convolution(node, layer.padding, layer.stride[0], layer.dilation[0])
        }
        Layer::DepthwiseConvolution2d(layer) => {
            unless(node.input(1).shape()[1] > MOST_ROWS, "its filter is too tall")?;
            convolution(node, layer.padding, layer.stride[0], layer.dilation[0])
        }
        Layer::TransposeConvolution2d(_) => {
            let windows = node.multiply_adds() / node.input(0).shape()[3] as u64;
            unless(windows > 1 << 29 || node.input(0).shape()[3] > MOST_WINDOW_ELEMENTS, "its windows are too large")?;
            weighted(node)
        }
        Layer::FullyConnected(_) | Layer::BatchMatMul(_) => {
            unless(node.multiply_adds() / node.output(0).elements() as u64 > 1 << 22, "its rows are too long")?;
            let dense = matches!(node.layer(), Layer::FullyConnected(_)) && node.constant(1).is_some();
            if dense { weighted(node) } else { all_reals(node) }
        }
        Layer::Lstm(layer) => {
            if node.input(0).is_quantized() {
                integer_lstm(node, layer)?;
            }
            unless(node.inputs.len() > 3 && node.input(3).shape()[1] > 1 << 22, "its rows are too long")?;
            constant_from(node, 3)
        }
        Layer::Pooling2d(layer) => {
            unless(layer.algorithm == PoolingAlgorithm::L2, "it has no kernel for L2 pooling")?;
            let hollow = (0..2).any(|axis| layer.padding[axis].iter().any(|&padding| padding >= layer.size[axis]));
            unless(hollow, "a window may hold only padding")?;
            same_encoding(node)?;
            all_reals(node)
        }
        Layer::Resize(layer) if layer.method == ResizeMethod::NearestNeighbor => Ok(()),
        Layer::Resize(_) => same_encoding(node).and(all_reals(node)),
        Layer::ElementwiseBinary(layer) if is_plain_i32(node.input(0)) => unless(
            !INTEGER_OPERATIONS.contains(&layer.operation) || layer.clamp != Clamp::NONE,
            "of plain integers it takes only sums, differences, products and extremes, with no clamp",
        ),
        Layer::ElementwiseUnary(_) if node.input(0).data_type() == DataType::Bool => Ok(()),
        Layer::Dequantize(_) if node.input(0).data_type() == DataType::F16 => Ok(()),
        Layer::Comparison(_) => unless(
            node.input(0).data_type() != DataType::F32 && !node.input_infos().all(is_plain_i32),
            "it compares only float32 and plain int32",
        ),
        Layer::Activation(_)
        | Layer::L2Normalization(_)
        | Layer::Dequantize(_)
        | Layer::ElementwiseBinary(_)
        | Layer::ElementwiseUnary(_)
        | Layer::Prelu(_)
        | Layer::Quantize(_) => all_reals(node),
        Layer::Cast(_) => cast(node.input(0).data_type(), node.output(0).data_type()),
        Layer::Softmax(Softmax { beta, .. }) | Layer::LogSoftmax(LogSoftmax { beta, .. }) => {
            unless(*beta <= 0.0, "its beta is not positive")?;
            all_reals(node)
        }
        Layer::Normalization(layer) => {
            let plain =
                layer.channel == NormalizationChannel::Across && layer.method == NormalizationMethod::LocalBrightness;
            unless(!plain, "it normalizes only brightness across channels")?;
            unless(!(layer.k > 0.0 && layer.alpha >= 0.0 && layer.beta > 0.0), "its k, alpha or beta is not positive")?;
            all_reals(node)
        }
        Layer::Reduce(layer) => {
            use ReduceOperation::{Max, Mean, Min, Sum};
            unless(!matches!(layer.operation, Sum | Mean | Max | Min), "it has no kernel for this reduction")?;
            if matches!(layer.operation, Max | Min) {
                same_encoding(node)?;
            }
            all_reals(node)
        }
        Layer::ArgMinMax(_) => {
            let plain = matches!(node.input(0).data_type(), DataType::F32 | DataType::I8 | DataType::U8);
            unless(!plain, "it finds extremes only of float32 and of bytes")
        }
        Layer::Gather(layer) => {
            unless(layer.batch_dims > 0, "it has no kernel for a gather with batch dimensions")?;
            unless(node.input(1).data_type().size() < 4, "its indices are shorter than 32 bits")
        }
        Layer::Pad(_) => {
            unless(node.input(0).data_type() == DataType::Complex64, "it does not pad complex numbers")?;
            constant_from(node, 1)
        }
        Layer::Concat(layer) => unless(layer.origins.is_some(), "it joins only along an axis"),
        Layer::SpaceToBatchNd(_) => {
            unless(node.input(0).data_type() == DataType::Complex64, "it does not pad complex numbers")
        }
        Layer::BatchToSpaceNd(_)
        | Layer::BroadcastTo(_)
        | Layer::ChannelShuffle(_)
        | Layer::DepthToSpace(_)
        | Layer::LogicalBinary(_)
        | Layer::Permute(_)
        | Layer::Reshape(_)
        | Layer::ReverseV2(_)
        | Layer::Select(_)
        | Layer::Slice(_)
        | Layer::SpaceToDepth(_)
        | Layer::Splitter(_)
        | Layer::Stack(_)
        | Layer::StridedSlice(_)
        | Layer::Tile(_)
        | Layer::Transpose(_) => Ok(()),
        other => Err(format!("it has no kernel for {}", other.kind())),
    }
}

/// Integers that wrap round cannot go through float.
fn cast(from: DataType, to: DataType) -> Result<(), String> {
    use DataType::{Bool, F16, F32, I8, I16, I32, I64, U8};
    match (from, to) {
        _ if from == to => Ok(()),
        (Bool | F16 | F32, U8) | (Bool | F16 | F32 | I8 | U8 | I16 | I32 | I64, Bool | F32 | I32 | I64) => Ok(()),
        _ => Err(format!("it has no kernel for a cast from {from} to {to}")),
    }
}

fn integer_lstm(node: NodeView<'_>, layer: &Lstm) -> Result<(), String> {
    let extended = layer.peephole || layer.projection || layer.layer_norm;
    unless(extended, "its LSTM in integers has no peepholes, projection or normalization")?;
    let mut cell_and_weights = node.input_infos().skip(2).filter(|info| info.is_quantized());
    unless(
        cell_and_weights.any(|info| info.quant_params().zero_point != 0),
        "its weights or its cell state have a zero point",
    )?;
    unless(node.output(0).encoding() != node.input(1).encoding(), "its output and its state are quantized differently")
}

fn same_encoding(node: NodeView<'_>) -> Result<(), String> {
    unless(node.input(0).encoding() != node.output(0).encoding(), "its input and its result are quantized differently")
}
