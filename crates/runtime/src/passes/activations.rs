//! Fuses ReLU and other clamping activations into the `clamp` of the layer before.

use ulna_core::layers::{Activation, BinaryOperation, Clamp};
use ulna_core::{Layer, Node, ValueId};

use super::{Replacement, Rewriter, exact_f32, only_if};

/// Turns a maximum or a minimum with one constant number into a bounded ReLU.
pub(super) fn min_max_as_clamps(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let Layer::ElementwiseBinary(binary) = &node.layer else { return None };
    let (operand, constant) = rewriter.with_constant(node).filter(|(_, constant)| constant.elements() == 1)?;
    let bound = exact_f32(constant)?;
    let clamp = match binary.operation {
        BinaryOperation::Maximum => Clamp { min: bound, ..Clamp::NONE },
        BinaryOperation::Minimum => Clamp { max: bound, ..Clamp::NONE },
        _ => return None,
    };
    let same_encoding = constant.info().encoding() == rewriter.info(operand).encoding();
    only_if(same_encoding && only_clamps(rewriter, operand, node.outputs[0]))?;
    rewriter.add_like(node, bounded_relu(clamp.then(binary.clamp)), &[operand])
}

/// Fuses an activation that only clamps into the layer before it.
pub(super) fn fuse(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let Layer::Activation(activation) = &node.layer else { return None };
    let clamp = activation.as_clamp()?;
    only_if(only_clamps(rewriter, node.inputs[0], node.outputs[0]))?;
    let mut producer = Node::clone(&*rewriter.sole_producer(node.inputs[0])?);
    match &mut producer.layer {
        Layer::Activation(first) => *first = bounded_relu(first.as_clamp()?.then(clamp)),
        layer => {
            let own = clamp_mut(layer)?;
            *own = own.then(clamp);
        }
    }
    rewriter.add_like(&producer, producer.layer.clone(), &producer.inputs)
}

/// [`Layer::clamp`], to change.
pub(super) fn clamp_mut(layer: &mut Layer) -> Option<&mut Clamp> {
    Some(match layer {
        Layer::Convolution2d(layer) => &mut layer.clamp,
        Layer::Convolution3d(layer) => &mut layer.clamp,
        Layer::DepthwiseConvolution2d(layer) => &mut layer.clamp,
        Layer::ElementwiseBinary(layer) => &mut layer.clamp,
        Layer::FullyConnected(layer) => &mut layer.clamp,
        Layer::Pooling2d(layer) => &mut layer.clamp,
        Layer::TransposeConvolution2d(layer) => &mut layer.clamp,
        other => {
            debug_assert_eq!(other.clamp(), None, "both lists name the same layers");
            return None;
        }
    })
}

/// Whether one value becomes the other without a requantization.
fn only_clamps(rewriter: &Rewriter, input: ValueId, output: ValueId) -> bool {
    let info = rewriter.info(input);
    info == rewriter.info(output) && (info.data_type().is_float() || info.is_quantized())
}

fn bounded_relu(clamp: Clamp) -> Activation {
    Activation::bounded_relu(clamp.min, clamp.max)
}
