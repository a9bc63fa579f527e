use std::sync::Arc;

use ulna_core::layers::{Clamp, Convolution2d, DepthwiseConvolution2d, TransposeConvolution2d};
use ulna_core::{DataType, Error, NodeView, Tensor, ValueId};

use super::dynamic::quantizes_its_input;
use super::epilogue::Fusion;
use super::{Lowering, Operand, is_8_bit};
use crate::Kernels;
use crate::kernels::tile::Activation;
use crate::operations::convolution::Convolution;
use crate::operations::depthwise::Depthwise;
use crate::operations::filter::Filter;
use crate::operations::geometry::{Geometry, Window};
use crate::operations::transposed::OverlapWindows;
use crate::operations::weights::{Quantized, Weights, signed_params};
use crate::operations::winograd::Winograd;

/// What makes packed weights equal.
#[derive(PartialEq, Eq, Hash)]
pub struct FilterKey {
    /// The constants and, since a fused PReLU's slopes are packed too, the result of a layer that has one.
    values: Vec<ValueId>,
    input_type: DataType,
    input_zero_point: i32,
    /// The bits of the input's scale and of the result's.
    scales: [u32; 2],
    transposed: bool,
    geometry: Geometry,
}

impl FilterKey {
    fn new(node: NodeView<'_>, weights: Weights<'_>, geometry: Geometry, fusion: &Fusion) -> Self {
        let input = signed_params(node.input(0));
        Self {
            values: [&node.inputs[1..], if fusion.slopes.is_empty() { &[] } else { &node.outputs }].concat(),
            input_type: node.input(0).data_type(),
            input_zero_point: input.zero_point,
            scales: [input.scale, node.output(0).quant_params().scale].map(f32::to_bits),
            transposed: weights.transposed,
            geometry,
        }
    }
}

/// A layer's second operand, which `support` has checked to be a constant.
pub fn weights(node: NodeView<'_>, transposed: bool) -> Weights<'_> {
    Weights::new(node.constant(1).expect("weights are constants"), transposed)
}

/// Lets a mapped file drop the pages of weights that have been packed.
pub fn release_weights(node: NodeView<'_>) {
    (1..node.inputs.len()).filter_map(|input| node.constant(input)).for_each(Tensor::release);
}

fn window(node: NodeView<'_>, stride: [usize; 2], dilation: [usize; 2], padding: [[usize; 2]; 2]) -> Window {
    let filter = node.input(1).shape();
    Window { size: [filter[1], filter[2]], stride, dilation, padding }
}

/// That of a dense layer, if each pixel is its own window.
pub fn geometry(node: NodeView<'_>, layer: &Convolution2d) -> Geometry {
    let window = window(node, layer.stride, layer.dilation, layer.padding);
    let geometry = Geometry::new(node.input(0).shape(), node.output(0).shape(), window);
    if !geometry.is_pointwise() {
        return geometry;
    }
    Geometry::dense(node.input(0).elements() / geometry.channels, geometry.channels, geometry.output_channels)
}

/// Whether a depthwise convolution makes several channels of one, as the first layer of a model of sound does. It is
/// then an ordinary convolution.
pub fn spreads_one_channel(node: NodeView<'_>) -> bool {
    node.input(0).shape()[3] == 1 && node.output(0).shape()[3] > 1
}

/// The size of Winograd's tile, if that in float beats the product in 8 bits. Only without a dot product can it.
pub fn winograd_size_for_bytes(kernels: &dyn Kernels, geometry: &Geometry) -> Option<usize> {
    let gain = Some(kernels.integer_gain()).filter(|&gain| gain < 2.0)?;
    // The margin allows for the conversions, and for weights that grow sixteenfold.
    Winograd::best_size(kernels.lanes(), geometry, 1.25 * gain)
}

/// The layer in integers, if the 8-bit kernels can compute it.
fn quantized<'a>(node: NodeView<'a>, weights: Weights<'a>, clamp: Option<Clamp>) -> Option<Quantized<'a>> {
    let clamp = clamp.filter(|_| is_8_bit(node.input(0)))?;
    Some(Quantized::new(node.input(0), weights, node.constant(2), node.output(0), clamp))
        .filter(Quantized::fits_integer_kernels)
}

pub fn real_biases(node: NodeView<'_>, weights: Weights<'_>) -> Vec<f32> {
    weights.real_biases(node.constant(2), node.input(0).quant_params().scale)
}

impl Lowering<'_> {
    pub(super) fn convolution(
        &mut self,
        node: NodeView<'_>,
        layer: &Convolution2d,
        fusion: &Fusion,
    ) -> Result<Operand, Error> {
        if quantizes_its_input(self.kernels, node, layer) {
            return self.dynamic_product(node, weights(node, false), geometry(node, layer), true);
        }
        self.product(node, weights(node, false), geometry(node, layer), fusion)
    }

    /// A convolution, or a dense layer, with constant weights.
    pub(super) fn product(
        &mut self,
        node: NodeView<'_>,
        weights: Weights<'_>,
        geometry: Geometry,
        fusion: &Fusion,
    ) -> Result<Operand, Error> {
        let (kernels, len) = (self.kernels, node.output(0).elements());
        let groups = geometry.y.size * geometry.x.size * geometry.channels / weights.depth();
        let key = FilterKey::new(node, weights, geometry, fusion);
        let shared = self.filters.get(&key).cloned();

        let half = self.half && node.input(0).data_type() == DataType::F32;
        let winograd = self.winograd_size(node, &geometry).filter(|_| groups == 1).zip(fusion.clamp());
        if let Some(layer) = quantized(node, weights, fusion.clamp()).filter(|_| winograd.is_none()) {
            let filter = shared.map_or_else(
                || Filter::integer(kernels, &mut self.allocator, &geometry, groups, &layer).map(Arc::new),
                Ok,
            )?;
            self.filters.insert(key, Arc::clone(&filter));
            release_weights(node);
            let input = self.stored(node.inputs[0]);
            self.credit.integer = true;
            return Ok(self.emit::<i8>(Convolution::integer(kernels, geometry, filter, &layer), &[input], len));
        }

        let inputs: Vec<_> =
            [node.inputs[0]].into_iter().chain(fusion.residual).map(|value| self.reals(value)).collect();
        let biases = real_biases(node, weights);
        let residual = fusion.residual.is_some();
        let reals = if let Some((size, clamp)) = winograd {
            let operation =
                Winograd::new(kernels, &mut self.allocator, (geometry, size), (weights, &biases), clamp, residual)?;
            self.emit::<f32>(operation, &inputs, len)
        } else {
            let column = |channel: usize, reals: &mut [f32]| {
                weights.reals(channel, reals);
                [biases[channel], fusion.slope(channel)]
            };
            let filter = shared.map_or_else(
                || Filter::float(kernels, &mut self.allocator, &geometry, groups, half, column).map(Arc::new),
                Ok,
            )?;
            self.filters.insert(key, Arc::clone(&filter));
            self.emit::<f32>(Convolution::float(kernels, geometry, filter, fusion.activation, residual), &inputs, len)
        };
        release_weights(node);
        Ok(self.encode(reals, node.output(0)))
    }

    /// The size of Winograd's tile, if that is the fastest way. An 8-bit layer then goes through float: the errors are
    /// thousandths of a step.
    fn winograd_size(&self, node: NodeView<'_>, geometry: &Geometry) -> Option<usize> {
        match node.input(0).data_type() {
            DataType::F32 => Winograd::best_size(self.kernels.lanes(), geometry, if self.half { 2.0 } else { 1.0 }),
            // Its errors would be several steps of int16.
            DataType::I16 => None,
            _ => winograd_size_for_bytes(self.kernels, geometry),
        }
    }

    /// A float product with no bias, for columns that are made on the spot.
    pub(super) fn plain_product(
        &mut self,
        input: Operand,
        geometry: Geometry,
        mut column: impl FnMut(usize, &mut [f32]),
    ) -> Result<Operand, Error> {
        let filter = Filter::float(self.kernels, &mut self.allocator, &geometry, 1, false, |index, reals| {
            column(index, reals);
            [0.0; 2]
        })?;
        let operation = Convolution::float(self.kernels, geometry, Arc::new(filter), Activation::None, false);
        Ok(self.emit::<f32>(operation, &[input], geometry.result_at(1, 0)))
    }

    pub(super) fn depthwise(&mut self, node: NodeView<'_>, layer: &DepthwiseConvolution2d) -> Result<Operand, Error> {
        let kernels = self.kernels;
        let weights = weights(node, true);
        if spreads_one_channel(node) {
            let twin = Convolution2d::new().stride(layer.stride).dilation(layer.dilation).padding(layer.padding);
            return self.product(node, weights, geometry(node, &twin), &Fusion::alone(node));
        }
        let credit = std::mem::take(&mut self.credit);
        let integer = quantized(node, weights, Some(layer.clamp));
        let format = kernels.tap_format(Depthwise::kind(integer.as_ref()));
        let mut input = if integer.is_some() { self.stored(node.inputs[0]) } else { self.reals(node.inputs[0]) };

        // The kernel has no depth multiplier and needs a whole group of channels, so they are repeated and padded.
        let channels = weights.rows;
        let padded = weights.rows.max(format.channels);
        input = self.rearrange(input, 0, &[(input.len, 1), (channels / node.input(0).shape()[3], 0)]);
        input = self.pad_rows(input, channels, [0, padded - channels], &vec![0; self.element_size(input)]);
        let window = window(node, layer.stride, layer.dilation, layer.padding);
        let geometry = Geometry {
            channels: padded,
            output_channels: padded,
            ..Geometry::new(node.input(0).shape(), node.output(0).shape(), window).laid_flat()
        };

        let operation = match &integer {
            Some(layer) => Depthwise::integer(kernels, &mut self.allocator, geometry, layer)?,
            None => Depthwise::float(
                kernels,
                &mut self.allocator,
                geometry,
                weights,
                &real_biases(node, weights),
                layer.clamp,
            )?,
        };
        release_weights(node);
        let pixels = node.output(0).elements() / channels;
        self.credit = super::Credit { integer: integer.is_some(), ..credit };
        let result = self.emit_sized(operation, &[input], self.element_size(input), pixels * padded);
        let result = self.rearrange(result, 0, &[(pixels, padded as isize), (channels, 1)]);
        Ok(if integer.is_some() { result } else { self.encode(result, node.output(0)) })
    }

    pub(super) fn transposed_convolution(
        &mut self,
        node: NodeView<'_>,
        layer: &TransposeConvolution2d,
    ) -> Result<Operand, Error> {
        let weights = weights(node, false);
        let input = self.reals(node.inputs[0]);
        let geometry = Geometry::new(
            node.output(0).shape(),
            node.input(0).shape(),
            window(node, layer.stride, [1; 2], layer.padding),
        );
        let (depth, channels) = (geometry.output_channels, weights.rows);
        let mut reals = vec![0.0; channels * weights.depth()];
        reals.chunks_exact_mut(weights.depth()).enumerate().for_each(|(channel, row)| weights.reals(channel, row));
        release_weights(node);

        let spread = Geometry::dense(input.len / depth, depth, reals.len() / depth);
        let windows = self.plain_product(input, spread, |column, taps| {
            taps.copy_from_slice(&reals[column % channels * weights.depth() + column / channels * depth..][..depth]);
        })?;
        let overlap = OverlapWindows { geometry, biases: real_biases(node, weights), clamp: layer.clamp };
        let result = self.emit::<f32>(overlap, &[windows], node.output(0).elements());
        Ok(self.encode(result, node.output(0)))
    }
}
