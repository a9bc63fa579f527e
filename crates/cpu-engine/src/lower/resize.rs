//! Resizing, and resampling with any filter.

use ulna_core::layers::{self, Resize, ResizeMethod};
use ulna_core::{NodeView, ToFixed, f16};

use super::builder::Builder;
use super::indexing::around;
use super::reduction::STRETCHED;
use crate::ElementType;
use crate::lowered::Operand;
use crate::operations::resize::Resizing;
use crate::operations::weighted_gather::WeightedGather;
use crate::quantization::signed;

impl Builder<'_> {
    pub fn resize(&mut self, node: NodeView<'_>, layer: &Resize) -> Operand {
        let (kernels, info, len) = (self.kernels, node.input(0), node.output(0).elements());
        let held = self.held(node.inputs[0]);
        if info.shape()[1..3] == layer.size.to_fixed() {
            return held;
        }
        if layer.method == ResizeMethod::NearestNeighbor || info.shape()[1..3] == [1, 1] {
            let nearest = &mut layer.clone();
            nearest.method = ResizeMethod::NearestNeighbor;
            let operation = Resizing::new((kernels, kernels.floats()), nearest, info, held.element_type());
            return self.emit_as(held.element_type(), operation, &[held], len);
        }
        if let Some(halves) = self.halves_of_pixels(node) {
            return self.emit::<f16>(
                Resizing::<f16>::new((kernels, halves), layer, info, ElementType::F16),
                &[held],
                len,
            );
        }
        let stored = self.stored(node.inputs[0]);
        let operation = Resizing::new((kernels, kernels.floats()), layer, info, stored.element_type());
        let resized = self.emit::<f32>(operation.dequantizing(signed(STRETCHED, info.data_type())), &[stored], len);
        self.round_stored(resized, node)
    }

    pub fn weighted_gather(&mut self, node: NodeView<'_>, layer: &layers::WeightedGather) -> Operand {
        let [outer, length, inner] = around(node, layer.axis);
        let [batch, taps, size] = node.input(1).shape().around(1);
        let [input, weights] = [0, 2].map(|input| self.stored(node.inputs[input]));
        let positions = self.positions(node, 1, vec![length], "position");
        let operation = WeightedGather { kernels: self.kernels, blocks: outer / batch, length, inner, taps, size };
        self.emit::<f32>(operation, &[input, positions, weights], node.output(0).elements())
    }
}
