//! Convolutions that are more than one GEMM: depthwise, transposed, with few results, and in three dimensions.

use ulna_core::layers::{Clamp, Convolution3d, TransposeConvolution2d};
use ulna_core::{Error, NodeView, Shape, ToFixed};

use super::algorithm::integer_filter;
use super::builder::Builder;
use super::method::{DynamicRange, GemmLayer, window};
use crate::floats::F16_STRETCH;
use crate::gemm::{Activation, Precision};
use crate::lowered::Operand;
use crate::operations::convolution::{Arithmetic, Convolution};
use crate::operations::depthwise::Depthwise;
use crate::operations::geometry::{Axis, Geometry, Window};
use crate::operations::transposed::Col2Im;
use crate::quantization::requantization;
use crate::weights::{DepthwiseFilter, Matrix, Order, Weights};

impl Builder<'_> {
    pub fn depthwise(&mut self, node: NodeView<'_>, window: Window, weights: Weights<'_>) -> Result<Operand, Error> {
        let (kernels, result) = (self.kernels, node.output(0));
        let integer = integer_filter(kernels, node, weights);
        let is_half = weights.k() <= F16_STRETCH && self.halves_for(node).is_some();
        let float = DepthwiseFilter::Float {
            weights,
            bias: node.constant(2),
            input_scale: node.input(0).quant_params().scale,
            is_half,
        };
        let clamp = node.layer().clamp().unwrap_or(Clamp::NONE);
        let geometry = Geometry::new(node.input(0).shape(), result.shape(), window).laid_flat();
        let filter = integer.map_or(float, DepthwiseFilter::Integer);
        let taps = self.cache.depthwise(kernels, filter, [geometry.y.size, geometry.x.size])?;
        let mut input = if integer.is_some() {
            self.stored(node.inputs[0])
        } else if is_half {
            self.halved(node.inputs[0])
        } else {
            self.float_input(node, DynamicRange::PerImage)
        };

        // The kernel has no depth multiplier and needs a whole group of channels, so they are repeated and padded.
        let (channels, padded) = (weights.rows, taps.channels);
        input = self.rearrange(input, 0, &[(input.len(), 1), (channels / node.input(0).shape()[3], 0)]);
        input = self.pad_rows(input, channels, [0, padded - channels], &vec![0; input.element_type().size()]);
        let geometry = Geometry { channels: padded, output_channels: padded, ..geometry };
        let operation = match integer {
            Some(numbers) => {
                let requantization = requantization(result, clamp);
                Depthwise::integer(kernels, geometry, taps, numbers.input.zero_point as i8, requantization)
            }
            None => Depthwise::float(kernels, geometry, taps, clamp),
        };
        let pixels = result.elements() / channels;
        let filtered = self.emit_as(input.element_type(), operation, &[input], pixels * padded);
        let filtered = self.rearrange(filtered, 0, &[(pixels, padded as isize), (channels, 1)]);
        Ok(if integer.is_some() { filtered } else { self.quantize(filtered, result) })
    }

    /// A GEMM gives each input pixel's window, and those are added up where they overlap.
    pub fn transposed_convolution(
        &mut self,
        node: NodeView<'_>,
        layer: &TransposeConvolution2d,
        weights: Weights<'_>,
    ) -> Result<Operand, Error> {
        let input = self.float_input(node, DynamicRange::PerImage);
        let window = window(node, layer.stride, [1; 2], layer.padding.to_fixed());
        let geometry = Geometry::new(node.output(0).shape(), node.input(0).shape(), window);
        let k = geometry.output_channels;
        let sources = [weights];
        let matrix = Matrix::plain(&sources, Order::Taps, node.input(1).elements() / k, k);
        let packed = self.cache.gemm(self.kernels, matrix, Precision::F32)?;
        let operation = Col2Im::new(self.kernels, geometry, self.float_biases(node, weights, &packed)?, layer.clamp);
        let windows = self.plain_gemm(input, packed);
        let result = self.emit::<f32>(operation, &[windows], node.output(0).elements());
        Ok(self.quantize(result, node.output(0)))
    }

    /// Too few output channels would leave most lanes of a GEMM idle. So each tap along a row gets columns of its own,
    /// and those are added up as the windows of a transposed convolution are.
    pub fn narrow_convolution(&mut self, node: NodeView<'_>, layer: &GemmLayer<'_>) -> Result<Operand, Error> {
        let Geometry { y, x, channels, output_channels } = layer.geometry.laid_flat();
        let input = self.stored(node.inputs[0]);
        let (n, len) = (x.size * output_channels, node.output(0).elements());
        let mut columns = Geometry { y, x: Axis::pointwise(x.input), channels, output_channels: n };
        if columns.is_pointwise() {
            columns = Geometry::dense(input.len() / channels, channels, n);
        }
        let order = Order::TapsAlongRow { taps: x.size, channels };
        let matrix = Matrix { sources: &[layer.weights], order, groups: 1, shape: Convolution::rhs_shape(&columns, 1) };
        let packed = self.cache.gemm(self.kernels, matrix, Precision::F32)?;
        let biases = self.float_biases(node, layer.weights, &packed)?;
        let arithmetic = Arithmetic::Float { biases: None, residual: false, activation: Activation::None };
        let operation = Convolution::new(self.kernels, columns, packed, arithmetic);
        let windows = self.emit::<f32>(operation, &[input], (len / x.output).saturating_mul(x.input * x.size));

        let transposed = Geometry {
            y: Axis::pointwise(y.output),
            x: Axis { input: x.output, output: x.input, padding: x.size - 1 - x.padding, ..x },
            channels: output_channels,
            output_channels: channels,
        };
        let clamp = node.layer().clamp().unwrap_or(Clamp::NONE);
        Ok(self.emit::<f32>(Col2Im::new(self.kernels, transposed, biases, clamp), &[windows], len))
    }

    /// The frames under a window are stacked as channels, which leaves a convolution in two dimensions.
    pub fn convolution_3d(
        &mut self,
        node: NodeView<'_>,
        layer: &Convolution3d,
        weights: Weights<'_>,
    ) -> Result<Operand, Error> {
        let (input, size, result) = (node.input(0).shape(), node.input(1).shape(), node.output(0).shape());
        let (pixels, channels) = (input[2] * input[3], input[4]);
        let frame = pixels * channels;
        let floats = self.float_input(node, DynamicRange::PerImage);
        let (padded, dims) = self.pad(
            floats,
            &[input[0], input[1], frame],
            &[[0; 2], layer.padding[0].to_fixed(), [0; 2]],
            &0f32.to_le_bytes(),
        );
        let axes = [
            (input[0], dims[1] * frame),
            (result[1], layer.stride[0] * frame),
            (pixels, channels),
            (size[0], layer.dilation[0] * frame),
            (channels, 1),
        ];
        let stacked = self.rearrange(padded, 0, &axes.map(|(size, stride)| (size, stride as isize)));

        let images = input[0] * result[1];
        let window = Window {
            size: [size[1], size[2]],
            stride: [layer.stride[1], layer.stride[2]],
            dilation: [layer.dilation[1], layer.dilation[2]],
            padding: [layer.padding[1].to_fixed(), layer.padding[2].to_fixed()],
        };
        let from = Shape::new([images, input[2], input[3], size[0] * channels])?;
        let geometry = Geometry::new(from, Shape::new([images, result[2], result[3], result[4]])?, window);
        let order = Order::FramesInnermost { frames: size[0], channels };
        let matrix = Matrix { sources: &[weights], order, groups: 1, shape: Convolution::rhs_shape(&geometry, 1) };
        let packed = self.cache.gemm(self.kernels, matrix, Precision::F32)?;
        let arithmetic = Arithmetic::Float {
            biases: Some(self.float_biases(node, weights, &packed)?.cast()),
            residual: false,
            activation: Activation::clamping(node.layer().clamp().unwrap_or(Clamp::NONE)),
        };
        let operation = Convolution::new(self.kernels, geometry, packed, arithmetic);
        let floats = self.emit::<f32>(operation, &[stacked], result.elements());
        Ok(self.quantize(floats, node.output(0)))
    }
}
