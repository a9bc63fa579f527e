//! Layers on plain bytes. Their sums are taken in `f64`, which holds them exactly.

use ulna_core::layers::{DynamicQuantize, IntegerConvolution2d, IntegerMatMul};
use ulna_core::{QuantParams, Shape, Tensor, TensorInfo, ToFixed};

use super::convolution::convolve;
use super::gemm::matrix;
use super::matrix::{split, upright};
use super::window::Windows;
use crate::Result;
use crate::positions::{broadcast, stretched};
use crate::values::{from_floats, from_integers};

/// A sum with it has no fraction, and so rounds ties to even. `round_ties_even` is a call on x86-64, which would take most
/// of the time to load a model with tied weights.
const ROUNDER: f32 = (3 << 22) as f32;

pub fn dynamic_quantize(input: &Tensor, outputs: &[&TensorInfo]) -> Result<Vec<Tensor>> {
    let floats = input.values::<f32>()?;
    let min = floats.iter().copied().fold(0.0, f32::min);
    let max = floats.iter().copied().fold(0.0, f32::max);
    let QuantParams { scale, zero_point } = DynamicQuantize::params(min, max);
    let mut bytes = Tensor::zeros(outputs[0].clone())?;
    for (byte, x) in bytes.bytes_mut().iter_mut().zip(floats) {
        *byte = (x / scale + ROUNDER - ROUNDER + zero_point as f32) as u8;
    }
    Ok(vec![bytes, from_floats(outputs[1], [scale])?, from_integers(outputs[2], [zero_point.into()])?])
}

pub fn mat_mul(layer: &IntegerMatMul, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let (x, y) = (inputs[0], &upright(inputs[1], layer.transpose_y)?);
    let (x_batch, [rows, k]) = split(x.info());
    let (y_batch, [_, columns]) = split(y.info());
    let batch = split(output).0;
    let x = centered(x, inputs[2], inputs[2].shape());
    let y = centered(y, inputs[3], inputs[3].shape());
    let mut sums = Vec::with_capacity(output.elements());
    for (x_at, y_at) in stretched(&x_batch, &batch).into_iter().zip(stretched(&y_batch, &batch)) {
        let x = matrix(rows, k, &x[x_at * rows * k..][..rows * k]);
        sums.extend(x.dot(&matrix(k, columns, &y[y_at * k * columns..][..k * columns])));
    }
    let sums = sums.into_iter().map(|sum| sum as i64);
    let Some(scales) = inputs.get(4) else { return from_integers(output, sums) };
    let scales = scales.to_f32();
    from_floats(output, sums.zip(scales.iter().cycle()).map(|(sum, scale)| sum as i32 as f32 * scale))
}

pub fn convolution_2d(layer: &IntegerConvolution2d, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let (shape, filter) = (inputs[0].shape(), inputs[1].shape());
    let padding = layer.padding.to_fixed();
    let windows = Windows::sliding(shape, output.shape(), &filter[1..3], &layer.stride, &layer.dilation, &padding);
    let input = centered(inputs[0], inputs[2], Shape::new([1])?);
    let weights = centered(inputs[1], inputs[3], Shape::new([inputs[3].elements(), 1, 1, 1])?);
    let weights = matrix(filter[0], filter.elements() / filter[0], &weights);
    let sums = convolve(&input, shape[3], filter[3], weights.t(), &windows, output);
    from_integers(output, sums.into_iter().map(|sum| sum as i64))
}

/// The bytes less their zero points, which broadcast to them from `zero_point_shape`.
fn centered(bytes: &Tensor, zero_points: &Tensor, zero_point_shape: Shape) -> Vec<f64> {
    if bytes.elements() == 0 {
        return Vec::new();
    }
    let zero_points = broadcast(zero_points.to_i64(), zero_point_shape, bytes.shape());
    bytes.to_i64().into_iter().zip(zero_points).map(|(byte, zero_point)| (byte - zero_point) as f64).collect()
}
