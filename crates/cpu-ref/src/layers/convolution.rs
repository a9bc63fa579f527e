use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayView2, Axis, aview1, s};
use ulna_core::layers::{Convolution2d, Convolution3d, DepthwiseConvolution2d, TransposeConvolution2d};
use ulna_core::{Tensor, TensorInfo, ToFixed};

use super::gemm::{DynamicRange, Gemm, Requantization, matrix};
use super::window::Windows;
use crate::Result;
use crate::memory::WINDOWS_AT_ONCE;

pub fn convolution_2d(layer: &Convolution2d, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let gemm = Gemm::new(inputs);
    let shape = inputs[0].shape();
    let filter = inputs[1].shape();
    let windows = Windows::sliding(
        shape,
        output.shape(),
        &filter[1..3],
        &layer.stride,
        &layer.dilation,
        &layer.padding.to_fixed(),
    );
    // With one scale for a whole ungrouped filter, LiteRT quantizes float activations without a zero point.
    let weights = gemm.weights.info();
    let asymmetric =
        filter[3] != shape[3] || (0..filter[0]).any(|at| weights.channel_quant_params(at) != weights.quant_params());
    let [input, weights] = widened(&gemm, asymmetric);
    let weights = matrix(filter[0], filter.elements() / filter[0], &weights);
    let accumulators = convolve(&input, shape[3], filter[3], weights.t(), &windows, output);
    gemm.epilogue(accumulators, Requantization::FixedPoint, layer.clamp, output)
}

pub fn transposed(layer: &TransposeConvolution2d, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let gemm = Gemm::new(inputs);
    let shape = inputs[0].shape();
    let filter = inputs[1].shape();
    let windows = Windows::spreading(shape, output.shape(), &filter[1..3], &layer.stride, &layer.padding.to_fixed());
    let [input, weights] = widened(&gemm, true);
    let weights = matrix(filter[0], filter.elements() / filter[0], &weights);
    let accumulators = convolve(&input, shape[3], shape[3], weights.t(), &windows, output);
    gemm.epilogue(accumulators, Requantization::FixedPoint, layer.clamp, output)
}

pub fn convolution_3d(layer: &Convolution3d, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let gemm = Gemm::new(inputs);
    let shape = inputs[0].shape();
    let filter = inputs[1].shape();
    let windows = Windows::sliding(
        shape,
        output.shape(),
        &filter[..3],
        &layer.stride,
        &layer.dilation,
        &layer.padding.to_fixed(),
    );
    let [input, weights] = widened(&gemm, true);
    let weights = matrix(filter.elements() / filter[4], filter[4], &weights);
    let accumulators = convolve(&input, shape[4], shape[4], weights, &windows, output);
    gemm.epilogue(accumulators, Requantization::FixedPoint, layer.clamp, output)
}

pub fn depthwise(layer: &DepthwiseConvolution2d, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let gemm = Gemm::new(inputs);
    let shape = inputs[0].shape();
    let filter = inputs[1].shape();
    let windows = Windows::sliding(
        shape,
        output.shape(),
        &filter[1..3],
        &layer.stride,
        &layer.dilation,
        &layer.padding.to_fixed(),
    );
    let [input, weights] = widened(&gemm, true);
    let channels = filter[3];
    let input: Vec<_> = input.into_iter().flat_map(|x| std::iter::repeat_n(x, channels / shape[3])).collect();
    let mut accumulators = vec![0.0; output.elements()];
    for (pixel, accumulators) in accumulators.chunks_mut(channels).enumerate() {
        for tap in windows.taps(pixel) {
            let pairs = input[tap.pixel * channels..].iter().zip(&weights[tap.weight * channels..]);
            accumulators.iter_mut().zip(pairs).for_each(|(sum, (x, weight))| *sum += x * weight);
        }
    }
    gemm.epilogue(accumulators, Requantization::FixedPoint, layer.clamp, output)
}

/// im2col and GEMM. The weights have a column for each output channel. Each group of output channels sees its own
/// `group_channels` of the input's `channels`.
pub fn convolve(
    input: &[f64],
    channels: usize,
    group_channels: usize,
    weights: ArrayView2<'_, f64>,
    windows: &Windows,
    output: &TensorInfo,
) -> Vec<f64> {
    let (groups, outputs) = (channels / group_channels, weights.ncols());
    let mut accumulators = Array2::zeros((output.elements() / outputs, outputs));
    for (block, mut accumulators) in accumulators.axis_chunks_iter_mut(Axis(0), WINDOWS_AT_ONCE).enumerate() {
        let windows: Vec<_> =
            (0..accumulators.nrows()).map(|row| windows.taps(block * WINDOWS_AT_ONCE + row)).collect();
        for group in 0..groups {
            let mut patches = Array2::zeros((accumulators.nrows(), weights.nrows()));
            for (mut patch, taps) in patches.rows_mut().into_iter().zip(&windows) {
                for tap in taps {
                    let pixel = aview1(&input[tap.pixel * channels + group * group_channels..][..group_channels]);
                    patch.slice_mut(s![tap.weight * group_channels..(tap.weight + 1) * group_channels]).assign(&pixel);
                }
            }
            let columns = s![.., group * outputs / groups..(group + 1) * outputs / groups];
            general_mat_mul(1.0, &patches, &weights.slice(columns), 0.0, &mut accumulators.slice_mut(columns));
        }
    }
    accumulators.into_raw_vec_and_offset().0
}

/// Dynamic-range quantization gives each image of the batch its own parameters.
fn widened(gemm: &Gemm<'_>, asymmetric: bool) -> [Vec<f64>; 2] {
    gemm.widened(DynamicRange { run: gemm.input.shape().around(0)[2], asymmetric })
}
