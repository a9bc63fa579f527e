//! The fused layers of transformers.

use ulna_core::NodeView;
use ulna_core::layers;
use ulna_core::semantics::Rearrangement;

use super::builder::Builder;
use super::views::StridedRows;
use crate::lowered::Operand;
use crate::operations::attention::{Attention, Rows};
use crate::operations::rows::{GroupNormalization, LayerNormalization, RotaryEmbedding};

impl Builder<'_> {
    pub fn attention(&mut self, node: NodeView<'_>, layer: &layers::Attention) -> Operand {
        let mut inputs = self.all_stored(node);
        if let (Some(bias), _) = layer.bias_and_starts(&inputs)
            && node.input(3).shape()[3] == 1
        {
            inputs[3] = self.rearrange(bias, 0, &[(bias.len(), 1), (layer.sizes(1, &node.input(1).shape())[2], 0)]);
        }
        let operands = [0, 1, 2].map(|operand| {
            let StridedRows { operand: place, mut strides } = self.strided_rows(node.inputs[operand]);
            if layer.by_position()[operand] {
                strides.swap(1, 2);
            }
            inputs[operand] = place;
            Rows { strides, len: place.len() }
        });
        self.emit::<f32>(Attention::new(self.kernels, layer, node, operands), &inputs, node.output(0).elements())
    }

    pub fn layer_normalization(&mut self, node: NodeView<'_>, layer: &layers::LayerNormalization) -> Operand {
        let inputs = self.all_stored(node);
        let (length, has_biases) = (inputs[1].len(), inputs.len() > 2);
        let operation = LayerNormalization { kernels: self.kernels, layer: layer.clone(), length, has_biases };
        self.emit::<f32>(operation, &inputs, inputs[0].len())
    }

    pub fn group_normalization(&mut self, node: NodeView<'_>, layer: &layers::GroupNormalization) -> Operand {
        let inputs = self.all_stored(node);
        let [_, all_channels, plane] = node.input(0).shape().around(1);
        let channels = all_channels / layer.groups;
        let operation =
            GroupNormalization { kernels: self.kernels, layer: layer.clone(), channels, length: channels * plane };
        self.emit::<f32>(operation, &inputs, inputs[0].len())
    }

    pub fn rotary_embedding(&mut self, node: NodeView<'_>) -> Operand {
        let (mut inputs, angles, result) = (self.all_stored(node), node.input(1).shape(), node.output(0).shape());
        if inputs[0].len() < result.elements() {
            inputs[0] = self.rearrange(inputs[0], 0, &Rearrangement::broadcast(&node.input(0).shape(), &result).axes);
        }
        let axes = Rearrangement::broadcast(&angles[..angles.rank() - 1], &result[..result.rank() - 1]).axes;
        let (length, axes) = (result[result.rank() - 1], axes.into_iter().filter(|axis| axis.0 > 1).collect());
        self.emit::<f32>(
            RotaryEmbedding { kernels: self.kernels, length, angles: angles[angles.rank() - 1], axes },
            &inputs,
            result.elements(),
        )
    }

    fn all_stored(&mut self, node: NodeView<'_>) -> smallvec::SmallVec<[Operand; 4]> {
        node.inputs.iter().map(|&input| self.stored(input)).collect()
    }
}
