//! The fused layers of transformers.

use ulna_core::NodeView;
use ulna_core::layers;
use ulna_core::semantics::Rearrangement;

use super::builder::Builder;
use super::views::{StridedRows, f16_behind};
use crate::lowered::Operand;
use crate::operations::attention::{Attention, BandedAttention, DecodingAttention, Rows};
use crate::operations::rows::{GroupNormalization, LayerNormalization, RotaryEmbedding};

impl Builder<'_> {
    pub fn attention(&mut self, node: NodeView<'_>, layer: &layers::Attention) -> Operand {
        let mut inputs = smallvec::SmallVec::<[Operand; 6]>::new();
        let operands = [0, 1, 2].map(|position| {
            // Keys and values are widened a block at a time.
            let value = node.inputs[position];
            let narrow = if position > 0 { f16_behind(self.graph, value) } else { None };
            let StridedRows { operand, mut strides } =
                self.strided_rows(narrow.unwrap_or(value), node.input(position).shape());
            if layer.by_position()[position] {
                strides.swap(1, 2);
            }
            inputs.push(operand);
            Rows { strides, len: operand.len() }
        });
        inputs.extend(node.inputs[3..].iter().map(|&input| self.stored(input)));
        let (attention, len) = (Attention::new(self.kernels, layer, node, operands), node.output(0).elements());
        if !attention.is_decoding() {
            return self.emit::<f32>(BandedAttention::new(attention), &inputs, len);
        }
        let decoding = DecodingAttention::new(attention);
        let (merger, decoded_len) = (decoding.merger(), decoding.output_len(len));
        let decoded = self.emit::<f32>(decoding, &inputs, decoded_len);
        match merger {
            Some(merger) => self.emit::<f32>(merger, &[decoded], len),
            None => decoded,
        }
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

    pub fn rotary_embedding(&mut self, node: NodeView<'_>, layer: &layers::RotaryEmbedding) -> Operand {
        let (mut inputs, angles, result) = (self.all_stored(node), node.input(1).shape(), node.output(0).shape());
        if inputs[0].len() < result.elements() {
            inputs[0] = self.rearrange(inputs[0], 0, &Rearrangement::broadcast(&node.input(0).shape(), &result).axes);
        }
        let axes = Rearrangement::broadcast(&angles[..angles.rank() - 1], &result[..result.rank() - 1]).axes;
        let (length, axes) = (result[result.rank() - 1], axes.into_iter().filter(|axis| axis.0 > 1).collect());
        self.emit::<f32>(
            RotaryEmbedding {
                kernels: self.kernels,
                layer: layer.clone(),
                length,
                angles: angles[angles.rank() - 1],
                axes,
            },
            &inputs,
            result.elements(),
        )
    }

    fn all_stored(&mut self, node: NodeView<'_>) -> smallvec::SmallVec<[Operand; 4]> {
        node.inputs.iter().map(|&input| self.stored(input)).collect()
    }
}
