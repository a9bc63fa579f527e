//! Depthwise convolutions with one filter for each channel. Quantized ones hold their integers in floats: their
//! channels never meet, so there is nothing for a packed dot product to add up.

use ulna_core::layers::DepthwiseConvolution2d;
use ulna_core::{DataType, NodeView, Tensor, TensorInfo, ToFixed};

use super::window::Windows;
use super::{Lowered, Lowering};
use crate::lowered::Operand;
use crate::resident::Packing;
use crate::shader::{Shader, kernel};

/// A column of the filter, and of the input under it, must fit in registers.
const TALLEST_FILTER: usize = 15;

/// A float holds every integer up to 2²⁴, and so the sum of this many terms of two bytes each.
const MOST_EXACT_TAPS: usize = (1 << 24) / (255 * 255);

/// The others are grouped convolutions.
pub fn suits(node: NodeView<'_>) -> bool {
    let filter = node.input(1).shape();
    let is_exact = !node.input(0).is_quantized() || filter[1] * filter[2] <= MOST_EXACT_TAPS;
    is_exact && filter[3] == node.input(0).shape()[3] && filter[1] <= TALLEST_FILTER
}

impl Lowering<'_> {
    pub(super) fn depthwise(&mut self, node: NodeView<'_>, layer: &DepthwiseConvolution2d) -> Lowered {
        let filter = node.input(1).shape();
        let result = self.layout(node.output(0));
        let stride = layer.stride[0];
        let mut windows = Windows::of(node, &filter[1..3], &layer.stride, &layer.dilation, &layer.padding.to_fixed());
        let height = windows.result[1];
        let shares_input = layer.dilation[0] == 1 && stride < filter[1];
        let strip = if shares_input { self.tuning.strip(height, result.rows / height * result.slices()) } else { 1 };
        let span = (strip - 1) * stride + filter[1];
        (windows.positions[1], windows.stride[1], windows.filter[1]) = (height.div_ceil(strip), strip * stride, span);

        let mut shader = Shader::new(format!("depthwise {strip}x4"), &[kernel!("window"), kernel!("depthwise")]);
        windows.declare(&mut shader);
        shader.count("STRIP", strip).count("LINE_STRIDE", stride).count("SPAN", span).count("FILTER_LINES", filter[1]);
        shader.for_each(self.tuning, windows.count(), result.slices());
        if node.input(0).is_quantized() {
            self.quantized_operands(&mut shader, node)?;
        } else {
            self.float_operands(&mut shader, node)?;
        }
        self.emit_with_epilogue(node, shader)
    }

    fn float_operands(&mut self, shader: &mut Shader, node: NodeView<'_>) -> Lowered {
        shader.read("input", self.operand(node.inputs[0]), node.input(0).encoding());
        let weights = match node.constant(1) {
            Some(weights) => self.taps(weights, false, || weights.to_f32())?,
            None => self.operand(node.inputs[1]),
        };
        shader.read("weights", weights, &DataType::F32.into());
        shader.declare(
            "fn biased(accumulator: vec4f, slice: u32) -> vec4f { return accumulator + load_bias(slice, 0); }",
        );
        self.bias(shader, node)
    }

    /// A filter as floats, with a row for each tap.
    fn taps(&mut self, filter: &Tensor, lsbs: bool, floats: impl FnOnce() -> Vec<f32>) -> Lowered<Operand> {
        let (resident, info) = (self.resident, TensorInfo::new(filter.shape(), DataType::F32)?);
        let upload = || Tensor::new(info.clone(), &floats()).map(|floats| self.upload(&floats));
        let weights = resident.weights(filter, Packing::Depthwise { lsbs }, upload)?;
        Ok(self.place(weights, self.layout(&info)))
    }

    fn quantized_operands(&mut self, shader: &mut Shader, node: NodeView<'_>) -> Lowered {
        let (input, weights) = (node.input(0), node.constant(1).expect("quantized weights are constants"));
        let (channels, params) = (weights.shape()[3], |channel| weights.info().channel_quant_params(channel));
        let lsbs = |(at, stored): (usize, i64)| (stored - i64::from(params(at % channels).zero_point)) as f32;
        let lsbs = || weights.to_i64().into_iter().enumerate().map(lsbs).collect();
        shader.read_lsbs("input", self.operand(node.inputs[0]), input);
        shader.read("weights", self.taps(weights, true, lsbs)?, &DataType::F32.into());

        let biases = node.constant(2).map(Tensor::to_i64).unwrap_or_default();
        let entry = |first: usize| -> [[u32; 4]; 2] {
            let bias = |lane| biases.get(first + lane).map_or(0, |&bias| bias as u32);
            let scale = |lane| (input.quant_params().scale * params(first + lane).scale).to_bits();
            [std::array::from_fn(bias), std::array::from_fn(scale)]
        };
        let entries: Vec<_> = (0..channels).step_by(4).map(entry).collect();
        self.table(
            shader.include(kernel!("depthwise_quantized")),
            "channels",
            "Channels",
            bytemuck::cast_slice(&entries),
        )
    }
}
