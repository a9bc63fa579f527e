//! Depthwise convolutions with one filter for each channel. Quantized ones compute in floats: their channels never
//! meet, so there is nothing for a packed dot product to add up.

use ulna_core::layers::DepthwiseConvolution2d;
use ulna_core::{DataType, NodeView};

use super::window::Windows;
use super::{Lowered, Lowering};
use crate::shader::{Shader, kernel};

/// A column of the filter, and of the input under it, must fit in registers.
const TALLEST_FILTER: usize = 15;

/// The others are grouped convolutions.
pub fn suits(node: NodeView<'_>) -> bool {
    let filter = node.input(1).shape();
    filter[3] == node.input(0).shape()[3] && filter[1] <= TALLEST_FILTER
}

impl Lowering<'_> {
    pub(super) fn depthwise(&mut self, node: NodeView<'_>, layer: &DepthwiseConvolution2d) -> Lowered {
        let filter = node.input(1).shape();
        let result = self.layout(node.output(0));
        let stride = layer.stride[0];
        let mut windows = Windows::of(node, &filter[1..3], &layer.stride, &layer.dilation, &layer.padding);
        let height = windows.result[1];
        let shares_input = layer.dilation[0] == 1 && stride < filter[1];
        let strip = if shares_input { self.tuning.strip(height, result.rows / height * result.slices()) } else { 1 };
        let span = (strip - 1) * stride + filter[1];
        (windows.positions[1], windows.stride[1], windows.filter[1]) = (height.div_ceil(strip), strip * stride, span);

        let mut shader = Shader::new(format!("depthwise {strip}x4"), &[kernel!("window"), kernel!("depthwise")]);
        windows.declare(&mut shader);
        shader.count("STRIP", strip).count("LINE_STRIDE", stride).count("SPAN", span).count("FILTER_LINES", filter[1]);
        shader.for_each(self.tuning, windows.count(), result.slices());
        shader.read("input", self.operand(node.inputs[0]), node.input(0).encoding());
        let weights = match node.constant(1) {
            Some(weights) => self.floats(&weights.to_f32(), filter[3])?,
            None => self.operand(node.inputs[1]),
        };
        shader.read("weights", weights, &DataType::F32.into());
        self.bias(&mut shader, node)?;
        self.emit_with_epilogue(node, shader)
    }
}
