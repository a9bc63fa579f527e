//! What the engine requires of layers. Each check gives the reason for declining.

use ulna_core::layers::{Pooling2d, PoolingAlgorithm};
use ulna_core::{DataType, Layer, NodeView, TensorInfo};

use crate::weights::Weights;

// These keep the byte offsets within a block of rows below 2³².
pub const MOST_WINDOW_ELEMENTS: usize = 1 << 26;
pub const LONGEST_K: usize = 1 << 22;
/// For weights, and for what a layer writes out on its way: as many as any tensor, or with 32 bits 2 GiB of floats.
pub const MOST_ELEMENTS: usize = if usize::BITS < 64 { 1 << 29 } else { i32::MAX as usize };
const MOST_STAGED_PADDING: usize = 1 << 30;

pub const MOSTLY_PADDING: &str = "its windows hold little but padding";

pub fn unless(declined: bool, reason: &str) -> Result<(), String> {
    if declined { Err(reason.into()) } else { Ok(()) }
}

pub fn no_kernel(layer: &Layer) -> String {
    format!("it has no kernel for {}", layer.kind())
}

pub fn is_plain_wide(info: &TensorInfo) -> bool {
    matches!(info.data_type(), DataType::I32 | DataType::I64) && info.quantization().is_none()
}

pub fn wide_indices(info: &TensorInfo) -> Result<(), String> {
    unless(info.data_type().size() < 4, "its indices are shorter than 32 bits")
}

/// Whether numbers can be cast to and from the engine's other types.
pub fn is_castable(info: &TensorInfo) -> bool {
    !matches!(info.data_type(), DataType::F64 | DataType::Complex64)
}

/// Requires `f32` or quantized numbers.
pub fn numeric(info: &TensorInfo) -> Result<(), String> {
    if info.data_type() == DataType::F32 || info.is_quantized() && info.channel_axis().is_none() {
        return Ok(());
    }
    Err(format!("it computes with float32 and with 8-bit and 16-bit numbers quantized per tensor, not with {info}"))
}

pub fn all_numeric(node: NodeView<'_>) -> Result<(), String> {
    node.input_infos().chain(node.output_infos()).try_for_each(numeric)
}

pub fn same_encoding(node: NodeView<'_>) -> Result<(), String> {
    unless(node.input(0).encoding() != node.output(0).encoding(), "its input and its result are quantized differently")
}

pub fn constant_from(node: NodeView<'_>, first: usize) -> Result<(), String> {
    unless((first..node.inputs.len()).any(|input| node.constant(input).is_none()), NOT_CONSTANT)
}

const NOT_CONSTANT: &str = "its weights are not constants";

pub fn constant_weights(node: NodeView<'_>, transposed: bool) -> Result<Weights<'_>, String> {
    constant_from(node, 1)?;
    unless(node.input(1).elements() > MOST_ELEMENTS, "its weights are too large")?;
    numeric(node.input(0))?;
    Ok(Weights::new(node.constant(1).ok_or(NOT_CONSTANT)?, transposed))
}

pub fn short_rows(node: NodeView<'_>) -> Result<(), String> {
    unless(node.multiply_adds() / node.output(0).elements() as u64 > LONGEST_K as u64, "its rows are too long")
}

/// Accumulators have 32 bits. Those in `f32` lose up to half a unit with each term, which would add up to several LSBs.
pub fn short_sums(node: NodeView<'_>) -> Result<(), String> {
    if node.multiply_adds() == 0 {
        return Ok(());
    }
    let longest = match node.input(0).data_type() {
        DataType::I16 => 1 << 13,
        DataType::I8 | DataType::U8 => 1 << 17,
        _ => u64::MAX,
    };
    unless(node.multiply_adds() / node.output(0).elements() as u64 > longest, TOO_MANY_TERMS)
}

/// Whether a pool is a mean of each whole image, which is summed like a reduction.
pub fn is_global_mean(node: NodeView<'_>, layer: &Pooling2d) -> bool {
    let whole = layer.padding == [[0; 2]; 2] && layer.size == node.input(0).shape()[1..3];
    whole && layer.algorithm != PoolingAlgorithm::Max
}

/// Any other mean has one accumulator in `f32`.
pub fn short_pooling_window(node: NodeView<'_>, layer: &Pooling2d) -> Result<(), String> {
    let longest = if node.input(0).data_type().size() == 1 { 1 << 15 } else { 1 << 12 };
    let windowed = layer.algorithm != PoolingAlgorithm::Max && !is_global_mean(node, layer);
    unless(windowed && layer.size[0].saturating_mul(layer.size[1]) > longest, TOO_MANY_TERMS)
}

pub const TOO_MANY_TERMS: &str = "its sums have too many terms for 32-bit accumulators";

/// Whether each group of a convolution has one of several input channels, and too few results to fill a GEMM's vectors.
pub fn is_depthwise_in_effect(node: NodeView<'_>) -> bool {
    let (channels, filter) = (node.input(0).shape()[3], node.input(1).shape());
    channels > 1 && filter[3] == 1 && filter[0] < 8 * channels
}

/// The height, width and channels of the images that a convolution slides over, and the height of its window.
fn plane(node: NodeView<'_>) -> [usize; 4] {
    let (input, filter) = (node.input(0).shape(), node.input(1).shape());
    match *input {
        [_, _, height, width, channels] => [height, width, channels * filter[0], filter[1]],
        _ => [input[1], input[2], input[3], filter[1]],
    }
}

pub fn convolution(
    node: NodeView<'_>,
    padding: [[usize; 2]; 2],
    stride: usize,
    dilation: usize,
    transposed: bool,
) -> Result<Weights<'_>, String> {
    let [_, width, channels, taps] = plane(node);
    let reach = taps.saturating_mul(dilation).max(stride);
    let padded_row = (padding[1][0] + width + padding[1][1]).saturating_mul(channels);
    unless(padded_row.saturating_mul(reach) > MOST_WINDOW_ELEMENTS, "its padded rows are too long")?;
    constant_weights(node, transposed)
}

/// Each block of results has all that lies under it written out, also between the taps of a dilated window.
pub fn staged_convolution(
    node: NodeView<'_>,
    padding: [[usize; 2]; 2],
    stride: usize,
    dilation: usize,
    transposed: bool,
) -> Result<Weights<'_>, String> {
    let ([height, width, channels, _], result) = (plane(node), node.output(0).shape());
    let padded = (padding[0][0] + height + padding[0][1]).saturating_mul(padding[1][0] + width + padding[1][1]);
    let most_staged = padded.saturating_mul(channels).saturating_mul(result[..result.rank() - 2].iter().product());
    unless(padded / 64 > height * width && most_staged > MOST_STAGED_PADDING, MOSTLY_PADDING)?;
    convolution(node, padding, stride, dilation, transposed)
}
