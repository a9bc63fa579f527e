//! Non-maximum suppression, SSD's post-processing, and the pooling of regions.

use smallvec::SmallVec;
use ulna_core::NodeView;
use ulna_core::layers::{DetectionPostProcess, RoiAlign};

use super::builder::Builder;
use crate::kernels::reduction::Reducer;
use crate::lowered::Operand;
use crate::operations::detection::{Detection, Suppression};
use crate::operations::reduction;
use crate::operations::regions::RegionPooling;
use crate::quantization::signed_params;

impl Builder<'_> {
    pub fn detection(&mut self, node: NodeView<'_>, layer: &DetectionPostProcess) -> SmallVec<[Operand; 1]> {
        let [anchors, columns] = [1, 2].map(|axis| node.input(1).shape()[axis]);
        let scores = self.stored(node.inputs[1]);
        let scores =
            self.rearrange(scores, columns - layer.classes, &[(anchors, columns as isize), (layer.classes, 1)]);
        let scores = self.dequantize(scores, signed_params(node.input(1)));
        let mut inputs = vec![self.floats(node.inputs[0]), scores, self.floats(node.inputs[2])];
        if !layer.regular_nms {
            let maxima = reduction::of_floats(self.kernels, [layer.classes, 1], Reducer::Max);
            inputs.push(self.emit::<f32>(maxima, &[scores], anchors));
        }
        let operation = Detection { layer: layer.clone(), anchors, encoding_len: node.input(0).shape()[2] };
        let len = operation.result_len();
        let all = self.emit::<f32>(operation, &inputs, len);
        self.split_results(node, all).into()
    }

    /// The positions, the scores and the count.
    pub fn suppression(&mut self, node: NodeView<'_>) -> [Operand; 3] {
        let inputs = Vec::from_iter(node.inputs.iter().map(|&input| self.stored(input)));
        let most = node.output(0).elements();
        let operation = Suppression { boxes: inputs[1].len(), most, has_sigma: inputs.len() > 4 };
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
