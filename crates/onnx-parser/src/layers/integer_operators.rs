//! Operators on quantized numbers. Most become their float form between a `Dequantize` and a `Quantize`, as a QDQ model
//! has it, and the optimizer folds that into one layer in integers.

use ulna_core::layers::{IntegerConvolution2d, IntegerMatMul};
use ulna_import::Result;

use super::convolution::{convolve, kernel_sizes, spare_axis};
use super::quantization::{Scales, quantize_dynamically};
use super::window::{Slide, Window, taps};
use super::{matrix, shapes};
use crate::operator::Op;
use crate::value::{Value, concat};

/// The operand at a position, whose scale and zero point follow it.
fn real<'b>(op: &Op<'b>, position: usize, axis: i64) -> Result<Value<'b>> {
    Scales::read(op, [position + 1, position + 2], axis)?.dequantize(op.input(position)?)
}

/// Quantizes by the scale at a position and the zero point after it. Without one, the type is that of operand `like`.
fn stored<'b>(op: &Op<'b>, x: Value<'b>, scale: usize, like: usize) -> Result<Value<'b>> {
    Scales::read(op, [scale, scale + 1], 1)?.quantize(x, op.input(like)?.data_type())
}

/// A bias that is given in the units of the accumulators.
fn real_bias<'b>(op: &Op<'b>, position: usize) -> Result<Option<Value<'b>>> {
    let unit = || op.input(1)?.to_f32()?.scalar()?.mul(op.input(4)?.to_f32()?);
    op.optional(position)?.map(|bias| bias.to_f32()?.mul(unit()?)).transpose()
}

pub fn unary<'b>(op: &Op<'b>, function: impl Fn(Value<'b>) -> Result<Value<'b>>) -> Result<Value<'b>> {
    stored(op, function(real(op, 0, 1)?)?, 3, 0)
}

pub fn pool<'b>(op: &Op<'b>, function: impl Fn(Value<'b>) -> Result<Value<'b>>) -> Result<Value<'b>> {
    match op.flag("channels_last", false)? {
        true => unary(op, |x| function(x.to_channels_first()?)?.to_channels_last()),
        false => unary(op, function),
    }
}

pub fn binary<'b>(op: &Op<'b>, function: impl Fn(Value<'b>, Value<'b>) -> Result<Value<'b>>) -> Result<Value<'b>> {
    stored(op, function(real(op, 0, -2)?, real(op, 3, -1)?)?, 6, 0)
}

pub fn select<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    stored(op, real(op, 1, 1)?.keep_if(op.input(0)?, real(op, 4, 1)?)?, 7, 1)
}

pub fn concatenate<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let parts = (2..op.input_count()).step_by(3).map(|position| real(op, position, 1)).collect::<Result<_>>()?;
    stored(op, shapes::concatenate(op, parts)?, 0, 2)
}

pub fn convolution<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    stored(op, convolve(op, real(op, 0, 1)?, real(op, 3, 0)?, real_bias(op, 8)?)?, 6, 0)
}

pub fn gemm<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let weights = real(op, 3, i64::from(!op.flag("transB", false)?))?;
    let bias = real_bias(op, 6)?.map(|bias| bias.scale(op.float("alpha", 1.0)?)).transpose()?;
    let result = matrix::gemm(op, real(op, 0, 0)?, weights, bias)?;
    if op.has(7) { stored(op, result, 7, 0) } else { Ok(result) }
}

pub fn dynamic_matmul<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let ([x, weights], scales) = (op.inputs()?, Scales::read(op, [2, 3], -1)?);
    if weights.rank() == 2 && weights.constant().is_some() {
        return x.dense(scales.for_float_input(weights)?, false, op.optional(4)?);
    }
    let quantized = quantize_dynamically(x)?;
    let sums = matmul_bytes([quantized[0], weights], [quantized[2], zero_points(op, 3, weights)?])?;
    sums.to_f32()?.mul(quantized[1].mul(scales.scale.to_f32()?)?)?.cast(x.data_type())?.plus(op.optional(4)?)
}

pub fn integer_matmul_to_float<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let [left, right] = op.inputs()?;
    let sums = matmul_bytes([left, right], [zero_points(op, 4, left)?, zero_points(op, 5, right)?])?;
    let scale = op.input(2)?.to_f32()?.mul(op.input(3)?.to_f32()?)?;
    sums.to_f32()?.mul(scale)?.cast(op.input(2)?.data_type())?.plus(op.optional(6)?)
}

pub fn integer_matmul<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let [left, right] = op.inputs()?;
    matmul_bytes([left, right], [zero_points(op, 2, left)?, zero_points(op, 3, right)?])
}

/// The zero points of `bytes`, from a position that may be empty. A single one has no dimensions.
fn zero_points<'b>(op: &Op<'b>, position: usize, bytes: Value<'b>) -> Result<Value<'b>> {
    match op.optional(position)? {
        None => op.builder.number(0, bytes.data_type()),
        Some(given) if given.info().fixed_elements() == Some(1) => given.scalar(),
        Some(given) => Ok(given),
    }
}

/// The `I32` product of bytes less their zero points. As in NumPy, a list on the left is a row, and one on the right is a
/// column.
fn matmul_bytes<'b>([left, right]: [Value<'b>; 2], zero_points: [Value<'b>; 2]) -> Result<Value<'b>> {
    if right.rank() == 1 {
        let result = matmul_bytes([left, right.unsqueeze(1)?], zero_points)?;
        return result.squeeze(result.axis(-1)?);
    }
    if left.rank() == 1 {
        let result = matmul_bytes([left.unsqueeze(0)?, right], zero_points)?;
        return result.squeeze(result.axis(-2)?);
    }
    let [of_rows, of_columns] = zero_points;
    let of_rows = if of_rows.rank() == 1 { of_rows.unsqueeze(1)? } else { of_rows };
    left.builder.layer(IntegerMatMul::new(), &[left, right, of_rows, of_columns])
}

pub fn integer_convolution<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let ([x, filter], groups) = (op.inputs()?, op.count("group", Some(1))?);
    let mut slides = Slide::over(op, x, kernel_sizes(op, filter)?)?;
    let zero_points = [zero_points(op, 2, x)?.scalar()?, zero_points(op, 3, filter)?];
    if slides.len() > 2 || !filter.is_fixed() || filter.shape().has_empty_axis() {
        return convolve_by_gathering([x, filter], zero_points, &slides, groups);
    }
    let inputs = filter.size(1)?;
    let x = x.to_channels_last()?;
    let (mut x, mut filter) = (x.split_axis(x.rank() - 1, vec![inputs * groups])?, filter);
    // A single axis lies as it does in a float convolution, which the optimizer may make of this one.
    let spare = (slides.len() == 1).then_some(spare_axis(filter, groups));
    if let Some(axis) = spare {
        slides.insert(axis, Slide::unit());
        (x, filter) = (x.unsqueeze(axis + 1)?, filter.unsqueeze(axis + 2)?);
    }
    let Window { stride, dilation, padding } = Window::of(op.builder, &slides)?;
    let layer = IntegerConvolution2d::new().stride(stride).dilation(dilation).padding(padding);
    let mut sums =
        op.builder.layer(layer, &[x, filter.to_channels_last()?, zero_points[0], zero_points[1].flatten()?])?;
    if let Some(axis) = spare {
        sums = sums.squeeze(axis + 1)?;
    }
    sums.to_channels_first()
}

/// For any number of axes: the product of each group's filters with its windows.
fn convolve_by_gathering<'b>(
    [x, filter]: [Value<'b>; 2],
    [zero_point, of_filters]: [Value<'b>; 2],
    slides: &[Slide],
    groups: usize,
) -> Result<Value<'b>> {
    let dims = x.dims();
    let places: Vec<_> = slides.iter().zip(&dims[2..]).map(|(slide, extent)| slide.places(extent, false)).collect();
    let padding = zero_point.broadcast(dims![&dims[0], &dims[1], 1])?;
    let padded = concat(&[x.merge_axes(2..x.rank())?, padding], 2)?;
    let windows = padded.gather(2, taps(x.builder, slides, &dims[2..], &places)?.transpose([1, 0])?)?;
    let filters = in_groups(filter.merge_axes(1..filter.rank())?, 0, groups)?;
    let of_filters =
        if of_filters.rank() == 0 { of_filters } else { in_groups(of_filters, 0, groups)?.unsqueeze(2)? };
    let sums = matmul_bytes([filters, in_groups(windows.merge_axes(1..3)?, 1, groups)?], [of_filters, zero_point])?;
    sums.merge_axes(1..3)?.split_axis(2, places)
}

fn in_groups(x: Value<'_>, axis: usize, groups: usize) -> Result<Value<'_>> {
    x.split_axis(axis, dims![groups, x.size(axis as i64)? / groups])
}
