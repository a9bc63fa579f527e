//! Non-maximum suppression, and the pooling of regions.

use ulna_core::NodeView;
use ulna_core::layers::RoiAlign;

use super::builder::Builder;
use crate::lowered::Operand;
use crate::operations::detection::{RegionPooling, Suppression};

impl Builder<'_> {
    /// The positions, the scores and the count.
    pub fn suppression(&mut self, node: NodeView<'_>) -> [Operand; 3] {
        let inputs = [0, 1, 2, 3].map(|input| self.stored(node.inputs[input]));
        let most = node.output(0).elements();
        let operation = Suppression { boxes: inputs[1].len(), most };
        let len = operation.result_len();
        let all = self.emit::<i32>(operation, &inputs, len);
        let scores = self.convert_each("scores", all.view(most..2 * most), |bits: i32| f32::from_bits(bits as u32));
        [all.view(0..most), scores, all.view(2 * most..len)]
    }

    pub fn roi_align(&mut self, node: NodeView<'_>, layer: &RoiAlign) -> Operand {
        let images = *node.input(0).shape().first_chunk().expect("the graph has checked the rank");
        let owners = self.positions(node, 2, vec![images[0]], "image");
        let inputs = [self.stored(node.inputs[0]), self.stored(node.inputs[1]), owners];
        let operation = RegionPooling { layer: layer.clone(), images, count: owners.len() };
        self.emit::<f32>(operation, &inputs, node.output(0).elements())
    }
}
