use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayView2, Axis, aview1, s};
use ulna_core::layers::{Convolution2d, Convolution3d, DepthwiseConvolution2d, TransposeConvolution2d};
use ulna_core::{Tensor, TensorInfo};

use super::products::{DynamicRange, Products, Rescaling, matrix};
use super::window::Windows;
use crate::Result;
use crate::memory::WINDOWS_AT_ONCE;

pub fn convolution_2d(layer: &Convolution2d, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let products = Products::new(inputs);
    let shape = inputs[0].shape();
    let filter = inputs[1].shape();
    let windows =
        Windows::sliding(shape, output.shape(), &filter[1..3], &layer.stride, &layer.dilation, &layer.padding);
    // With one scale for a whole ungrouped filter, LiteRT quantizes float activations without a zero point.
    let weights = products.weights.info();
    let asymmetric =
        filter[3] != shape[3] || (0..filter[0]).any(|at| weights.channel_quant_params(at) != weights.quant_params());
    let [input, weights] = factors(&products, asymmetric);
    let weights = matrix(filter[0], filter.elements() / filter[0], &weights);
    let sums = convolve(&input, shape[3], filter[3], weights.t(), &windows, output);
    products.finish(sums, Rescaling::FixedPoint, layer.clamp, output)
}

pub fn transposed(layer: &TransposeConvolution2d, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let products = Products::new(inputs);
    let shape = inputs[0].shape();
    let filter = inputs[1].shape();
    let windows = Windows::spreading(shape, output.shape(), &filter[1..3], &layer.stride, &layer.padding);
    let [input, weights] = factors(&products, true);
    let weights = matrix(filter[0], filter.elements() / filter[0], &weights);
    let sums = convolve(&input, shape[3], shape[3], weights.t(), &windows, output);
    products.finish(sums, Rescaling::FixedPoint, layer.clamp, output)
}

pub fn convolution_3d(layer: &Convolution3d, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let products = Products::new(inputs);
    let shape = inputs[0].shape();
    let filter = inputs[1].shape();
    let windows = Windows::sliding(shape, output.shape(), &filter[..3], &layer.stride, &layer.dilation, &layer.padding);
    let [input, weights] = factors(&products, true);
    let weights = matrix(filter.elements() / filter[4], filter[4], &weights);
    let sums = convolve(&input, shape[4], shape[4], weights, &windows, output);
    products.finish(sums, Rescaling::FixedPoint, layer.clamp, output)
}

pub fn depthwise(layer: &DepthwiseConvolution2d, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let products = Products::new(inputs);
    let shape = inputs[0].shape();
    let filter = inputs[1].shape();
    let windows =
        Windows::sliding(shape, output.shape(), &filter[1..3], &layer.stride, &layer.dilation, &layer.padding);
    let [input, weights] = factors(&products, true);
    let channels = filter[3];
    let input: Vec<_> = input.into_iter().flat_map(|x| std::iter::repeat_n(x, channels / shape[3])).collect();
    let mut sums = vec![0.0; output.elements()];
    for (pixel, sums) in sums.chunks_mut(channels).enumerate() {
        for tap in windows.taps(pixel) {
            let pairs = input[tap.pixel * channels..].iter().zip(&weights[tap.weight * channels..]);
            sums.iter_mut().zip(pairs).for_each(|(sum, (x, weight))| *sum += x * weight);
        }
    }
    products.finish(sums, Rescaling::FixedPoint, layer.clamp, output)
}

/// Lays each window out as a row and multiplies those rows by the weights, which have a column for each output
/// channel. Each group of output channels sees its own `depth` of the input's `channels`.
fn convolve(
    input: &[f64],
    channels: usize,
    depth: usize,
    weights: ArrayView2<'_, f64>,
    windows: &Windows,
    output: &TensorInfo,
) -> Vec<f64> {
    let (groups, outputs) = (channels / depth, weights.ncols());
    let mut sums = Array2::zeros((output.elements() / outputs, outputs));
    for (block, mut sums) in sums.axis_chunks_iter_mut(Axis(0), WINDOWS_AT_ONCE).enumerate() {
        let windows: Vec<_> = (0..sums.nrows()).map(|row| windows.taps(block * WINDOWS_AT_ONCE + row)).collect();
        for group in 0..groups {
            let mut patches = Array2::zeros((sums.nrows(), weights.nrows()));
            for (mut patch, taps) in patches.rows_mut().into_iter().zip(&windows) {
                for tap in taps {
                    let pixel = aview1(&input[tap.pixel * channels + group * depth..][..depth]);
                    patch.slice_mut(s![tap.weight * depth..(tap.weight + 1) * depth]).assign(&pixel);
                }
            }
            let columns = s![.., group * outputs / groups..(group + 1) * outputs / groups];
            general_mat_mul(1.0, &patches, &weights.slice(columns), 0.0, &mut sums.slice_mut(columns));
        }
    }
    sums.into_raw_vec_and_offset().0
}

/// Dynamic-range quantization gives each entry of the batch one grid.
fn factors(products: &Products<'_>, asymmetric: bool) -> [Vec<f64>; 2] {
    products.factors(DynamicRange { run: products.input.shape().around(0)[2], asymmetric })
}
