//! A convolution in three dimensions is one in two, whose channels are the frames under a window.

use std::sync::Arc;

use ulna_core::layers::Convolution3d;
use ulna_core::{Error, NodeView, Shape};

use super::convolution::{real_biases, release_weights, weights};
use super::epilogue::Fusion;
use super::{Lowering, Operand};
use crate::operations::convolution::Convolution;
use crate::operations::filter::Filter;
use crate::operations::geometry::{Geometry, Window};

impl Lowering<'_> {
    pub(super) fn convolution_3d(
        &mut self,
        node: NodeView<'_>,
        layer: &Convolution3d,
        fusion: &Fusion,
    ) -> Result<Operand, Error> {
        let (input, size, result) = (node.input(0).shape(), node.input(1).shape(), node.output(0).shape());
        let (pixels, channels) = (input[2] * input[3], input[4]);
        let frame = pixels * channels;
        let credit = std::mem::take(&mut self.credit);
        let reals = self.reals(node.inputs[0]);
        let (padded, dims) =
            self.pad(reals, &[input[0], input[1], frame], &[[0; 2], layer.padding[0], [0; 2]], &[0; 4]);
        let axes = [
            (input[0], dims[1] * frame),
            (result[1], layer.stride[0] * frame),
            (pixels, channels),
            (size[0], layer.dilation[0] * frame),
            (channels, 1),
        ];
        let stacked = self.rearrange(padded, 0, &axes.map(|(size, stride)| (size, stride as isize)));
        self.credit = credit;

        let images = input[0] * result[1];
        let window = Window {
            size: [size[1], size[2]],
            stride: [layer.stride[1], layer.stride[2]],
            dilation: [layer.dilation[1], layer.dilation[2]],
            padding: [layer.padding[1], layer.padding[2]],
        };
        let from = Shape::new([images, input[2], input[3], size[0] * channels])?;
        let geometry = Geometry::new(from, Shape::new([images, result[2], result[3], result[4]])?, window);
        let weights = weights(node, true);
        let biases = real_biases(node, weights);
        let mut by_frame = vec![0.0; weights.depth()];
        let column = |channel: usize, by_pixel: &mut [f32]| {
            weights.reals(channel, &mut by_frame);
            for (tap, reals) in by_pixel.chunks_exact_mut(channels).enumerate() {
                reals.copy_from_slice(
                    &by_frame[(tap % size[0] * size[1] * size[2] + tap / size[0]) * channels..][..channels],
                );
            }
            [biases[channel], 0.0]
        };
        let filter = Filter::float(self.kernels, &mut self.allocator, &geometry, 1, false, column)?;
        release_weights(node);
        let operation = Convolution::float(self.kernels, geometry, Arc::new(filter), fusion.activation, false);
        let reals = self.emit::<f32>(operation, &[stacked], result.elements());
        Ok(self.encode(reals, node.output(0)))
    }
}
