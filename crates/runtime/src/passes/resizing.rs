//! Moves work before a resize, where there are fewer pixels.

use ulna_core::dynamic::is_dynamic;
use ulna_core::layers::{Activation, Clamp, Convolution2d, DataLayout};
use ulna_core::{DataType, Graph, Layer, Node, Shape};

use super::{Replacement, Rewriter, only_if};

/// Resize → 1×1 Conv becomes Conv → Resize, as the weights of a blend add up to one. A clamp stays last.
pub(super) fn convolve_first(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    only_if(gains_by_convolving_first(rewriter, node))?;
    let Layer::Convolution2d(convolution) = &node.layer else { return None };
    let resize = Node::clone(&*rewriter.sole_producer(node.inputs[0])?);
    let unclamped = convolution.clone().clamp(Clamp::NONE);
    let small = rewriter.add(node, unclamped, &[&resize.inputs[..], &node.inputs[1..]].concat())?;
    let large = rewriter.add(&resize, resize.layer.clone(), &[small])?;
    match convolution.clamp {
        Clamp::NONE => Some(vec![large]),
        Clamp { min, max } => rewriter.add_like(node, Activation::bounded_relu(min, max), &[large]),
    }
}

/// Whether a layer is a float 1×1 convolution of an image that was at least doubled, and leaves no more to resize.
pub(super) fn gains_by_convolving_first(graph: &Graph, node: &Node) -> bool {
    const LAYOUT: DataLayout = DataLayout::ChannelsLast;
    let Layer::Convolution2d(Convolution2d { stride: [1, 1], padding: [[0, 0], [0, 0]], layout: LAYOUT, .. }) =
        node.layer
    else {
        return false;
    };
    let is_resize = |layer: &Layer| matches!(layer, Layer::Resize(resize) if resize.layout == LAYOUT);
    let Some(resize) = graph.producer(node.inputs[0]).filter(|resize| is_resize(resize.layer())) else { return false };
    let (small, large, filter) = (resize.input(0).shape(), resize.output(0).shape(), graph.info(node.inputs[1]));
    // Quantized weights have the input quantized too, which is not linear.
    let is_linear = resize.output(0).data_type() == DataType::F32 && filter.data_type().is_float();
    let is_pointwise = filter.shape()[1..3] == [1, 1];
    let is_known = !small[1..].iter().chain(&large[1..]).any(|&size| is_dynamic(size));
    let pixels = |image: Shape| image[1].saturating_mul(image[2]);
    is_linear && is_pointwise && is_known && filter.shape()[0] <= large[3] && pixels(small) <= pixels(large) / 2
}
