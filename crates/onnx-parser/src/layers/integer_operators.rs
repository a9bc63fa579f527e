//! Operators on quantized numbers. Most become their float form between a `Dequantize` and a `Quantize`, as a QDQ model
//! has it, and the optimizer folds that into one layer in integers.

use ulna_core::layers::{BatchMatMul, Quantize};
use ulna_core::{DataType, Dim, Encoding};
use ulna_import::Result;

use super::convolution::{convolve, kernel_sizes};
use super::quantization::Scales;
use super::window::{Slide, taps};
use super::{matrix, recurrent, shapes};
use crate::operator::Op;
use crate::value::Value;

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
    match weights.rank() {
        2 => x.dense(scales.for_float_input(weights)?, false, op.optional(4)?),
        _ => matrix::product(x, scales.dequantize(weights)?)?.plus(op.optional(4)?),
    }
}

pub fn dynamic_convolution<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    convolve(op, op.input(0)?, Scales::read(op, [2, 3], 0)?.for_float_input(op.input(1)?)?, None)
}

/// It runs in float. Its weights are `[directions, inputs, gates]`.
pub fn dynamic_lstm<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    let weights = |position, scale: usize| {
        let each =
            |position| op.input(position).and_then(|each| each.merge_axes(1..each.rank())?.unsqueeze(1)?.to_f32());
        op.builder
            .eagerly(|| op.input(position)?.to_f32()?.sub(each(scale + 1)?)?.mul(each(scale)?)?.transpose([0, 2, 1]))
    };
    recurrent::lstm(op, weights(1, 8)?, weights(2, 10)?)
}

pub fn integer_matmul_to_float<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let sums = exact_product(op.inputs()?, [op.optional(4)?, op.optional(5)?])?;
    let scale = op.input(2)?.to_f32()?.mul(op.input(3)?.to_f32()?)?;
    sums.to_f32()?.mul(scale)?.cast(op.input(2)?.data_type())?.plus(op.optional(6)?)
}

pub fn integer_matmul<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let of_rows =
        op.optional(2)?.map(|each| if each.rank() == 1 { each.unsqueeze(1) } else { Ok(each) }).transpose()?;
    exact_product(op.inputs()?, [of_rows, op.optional(3)?])
}

/// The `I32` product of two matrices of bytes, less their zero points.
fn exact_product<'b>([left, right]: [Value<'b>; 2], zero_points: [Option<Value<'b>>; 2]) -> Result<Value<'b>> {
    let builder = left.builder;
    // As `I8`, with its zero point and its sums along K.
    let prepare = |x: Value<'b>, zero_point: Option<Value<'b>>, axis| -> Result<_> {
        require!(matches!(x.data_type(), DataType::I8 | DataType::U8), "{} does not hold bytes", x.info());
        let middle = if x.data_type() == DataType::U8 { 128 } else { 0 };
        let labelled = x.relabel(&x.shape(), Encoding::quantized(x.data_type(), 1.0, middle))?;
        let signed = labelled.apply_as(Quantize::new(), Encoding::quantized(DataType::I8, 1.0, 0))?;
        let zero_point =
            zero_point.map_or_else(|| builder.number(0, DataType::I32), |given| given.cast(DataType::I32))?;
        let sums = signed.cast(DataType::I32)?.sum(x.axis(axis)?)?.unsqueeze(x.axis(axis)?)?;
        Ok((signed, zero_point.sub(middle)?, sums))
    };
    let ((a, a_zero, a_sums), (b, b_zero, b_sums)) =
        (prepare(left, zero_points[0], -1)?, prepare(right, zero_points[1], -2)?);
    let raw = builder.add(BatchMatMul::new(), &[a, b], &[DataType::I32.into()])?[0];
    raw.sub(a_sums.mul(b_zero)?)?.sub(b_sums.sub(b_zero.mul(left.size(-1)?)?)?.mul(a_zero)?)
}

pub fn integer_convolution<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let ([x, filter], groups) = (op.inputs()?, op.count("group", Some(1))?);
    let (slides, dims) = (Slide::over(op, x, kernel_sizes(op, filter)?)?, x.dims());
    let places: Vec<_> = slides.iter().zip(&dims[2..]).map(|(slide, extent)| slide.places(extent, false)).collect();
    let zero_point = op.optional(2)?.map_or_else(|| op.builder.number(0, x.data_type()), Value::scalar)?;
    let padding = zero_point.broadcast(dims![&dims[0], &dims[1], 1])?;
    let padded = crate::value::concat(&[x.merge_axes(2..x.rank())?, padding], 2)?;
    let windows = padded.gather(2, taps(op.builder, &slides, &dims[2..], &places)?.transpose([1, 0])?)?;
    let by_group = |x: Value<'b>, axis: usize| x.split_axis(axis, dims![groups, x.size(axis as i64)? / groups]);
    let matrices = [by_group(filter.merge_axes(1..filter.rank())?, 0)?, by_group(windows.merge_axes(1..3)?, 1)?];
    let is_single = |each: Value<'_>| Dim::product(&each.shape()).fixed() == Some(1);
    let of_filters =
        op.optional(3)?.map(|each| if is_single(each) { each.scalar() } else { by_group(each, 0)?.unsqueeze(2) });
    exact_product(matrices, [of_filters.transpose()?, Some(zero_point)])?.merge_axes(1..3)?.split_axis(2, places)
}
