//! Moves work before a resize, where there are fewer pixels.

use ulna_core::layers::{Activation, Clamp, Convolution2d, DataLayout};
use ulna_core::{DataType, Dims, Graph, Layer, Node};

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
    let Layer::Convolution2d(Convolution2d { stride: [1, 1], padding, layout: LAYOUT, .. }) = node.layer else {
        return false;
    };
    let is_resize = |layer: &Layer| matches!(layer, Layer::Resize(resize) if resize.layout == LAYOUT);
    let Some(resize) = graph.producer(node.inputs[0]).filter(|resize| is_resize(resize.layer())) else { return false };
    let (small, large, filter) = (resize.input(0).dims(), resize.output(0).dims(), graph.info(node.inputs[1]));
    // Quantized weights have the input quantized too, which is not linear.
    let is_linear = resize.output(0).data_type() == DataType::F32 && filter.data_type().is_float();
    let is_pointwise = filter.dims()[1..3] == [1, 1] && padding == [[0; 2]; 2];
    let narrows = filter.dims()[0].fixed().zip(large[3].fixed()).is_some_and(|(outputs, inputs)| outputs <= inputs);
    let is_doubled = pixels(small).zip(pixels(large)).is_some_and(|(small, large)| small <= large / 2);
    is_linear && is_pointwise && narrows && is_doubled
}

fn pixels(image: Dims) -> Option<usize> {
    Some(image[1].fixed()?.saturating_mul(image[2].fixed()?))
}
