//! Removes layers that move data to no purpose.

use std::cmp::Reverse;

use ulna_core::layers::{Reshape, Transpose};
use ulna_core::semantics::Rearrangement;
use ulna_core::{Graph, Layer, Node, Size};

use super::{Replacement, Rewriter, only_if};

/// Drops a layer whose result is its operand, and a quantization that undoes a dequantization.
pub(super) fn drop_identities(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let (&[mut input], &[output]) = (&node.inputs[..], &node.outputs[..]) else { return None };
    let is_identity = match &node.layer {
        // These change the shape or the encoding if they change anything.
        Layer::BroadcastTo(_)
        | Layer::Cast(_)
        | Layer::Concat(_)
        | Layer::Dequantize(_)
        | Layer::Pad(_)
        | Layer::Reshape(_)
        | Layer::Slice(_)
        | Layer::Splitter(_)
        | Layer::Tile(_) => true,
        Layer::StridedSlice(slice) => slice.stride.iter().all(|&stride| stride > 0),
        Layer::Transpose(transpose) => transpose.sources.is_sorted(),
        Layer::Quantize(_) => {
            let dequantize = rewriter.producer(input).filter(|node| matches!(node.layer(), Layer::Dequantize(_)));
            input = dequantize.map_or(input, |node| node.inputs[0]);
            rewriter.info(input).is_quantized()
        }
        _ => false,
    };
    (is_identity && rewriter.info(input) == rewriter.info(output)).then(|| vec![input])
}

pub(super) fn permute_as_transpose(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let Layer::Permute(permute) = &node.layer else { return None };
    rewriter.add_like(node, permute.as_transpose(), &node.inputs)
}

pub(super) fn merge_transposes(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let Layer::Transpose(second) = &node.layer else { return None };
    let producer = rewriter.producer(node.inputs[0])?;
    let Layer::Transpose(first) = producer.layer() else { return None };
    let both = Transpose::new(second.sources.iter().map(|&axis| first.sources[axis]).collect());
    rewriter.add_like(node, both, &[producer.inputs[0]])
}

/// A reshape can go before a transpose if each of its axes has one stride in the transpose's operand. Exporters flatten
/// an image between two transposes in that way.
pub(super) fn merge_transposes_across_a_reshape(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let Layer::Transpose(_) = node.layer else { return None };
    let reshape = rewriter.producer(node.inputs[0]).filter(|node| matches!(node.layer(), Layer::Reshape(_)))?;
    let producer = rewriter.producer(reshape.inputs[0])?;
    let Layer::Transpose(first) = producer.layer() else { return None };
    let (source, dims) = (producer.inputs[0], reshape.output(0).fixed_shape()?);
    only_if(producer.is_fixed() && reshape.is_fixed())?;
    only_if(dims.elements() > 0 && rewriter.keeps_encoding(&producer) && rewriter.keeps_encoding(&reshape))?;

    let view = Rearrangement::reordered(&producer.input(0).fixed_shape()?, first.sources.iter().copied());
    let mut runs = Rearrangement::merged(&view.axes);
    let mut strides = vec![0; dims.rank()];
    let (mut left, mut stride) = (1, 1);
    for (axis, &dim) in dims.iter().enumerate().rev() {
        if left == 1 && dim > 1 {
            (left, stride) = runs.pop()?;
        }
        only_if(left.is_multiple_of(dim))?;
        strides[axis] = stride;
        (left, stride) = (left / dim, stride * dim as isize);
    }
    let mut order: Vec<_> = (0..dims.rank()).collect();
    order.sort_by_key(|&axis| Reverse(strides[axis]));
    let reshaped = rewriter.add(node, Reshape::new(order.iter().map(|&axis| dims[axis]).collect()), &[source])?;
    let transposed = rewriter.add(node, Transpose::new(order).inverse(), &[reshaped])?;
    rewriter.add_like(node, node.layer.clone(), &[transposed])
}

pub(super) fn merge_reshapes(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let Layer::Reshape(_) = node.layer else { return None };
    let first = rewriter.producer(node.inputs[0]).filter(|node| matches!(node.layer(), Layer::Reshape(_)))?;
    rewriter.add_like(node, node.layer.clone(), &[first.inputs[0]])
}

pub(super) fn transpose_as_reshape(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    only_if(is_reshape_in_effect(rewriter, node))?;
    rewriter.add_like(node, Reshape::sized(rewriter.info(node.outputs[0]).dims().to_vec()), &node.inputs)
}

pub(super) fn is_reshape_in_effect(graph: &Graph, node: &Node) -> bool {
    matches!(&node.layer, Layer::Transpose(transpose) if keeps_order(transpose, &graph.info(node.inputs[0]).dims()))
}

/// Whether a transpose leaves every element of a tensor in its place.
pub(super) fn keeps_order(transpose: &Transpose, shape: &[Size]) -> bool {
    transpose.sources.iter().filter(|&&axis| shape[axis].fixed().is_none_or(|count| count > 1)).is_sorted()
}

/// Lets a binary layer broadcast its operand by itself.
pub(super) fn drop_broadcasts(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let Layer::ElementwiseBinary(_) = node.layer else { return None };
    (0..2).find_map(|side| {
        let broadcast = rewriter.producer(node.inputs[side])?;
        only_if(matches!(broadcast.layer(), Layer::BroadcastTo(_)) && rewriter.keeps_encoding(&broadcast))?;
        let mut inputs = node.inputs.clone();
        inputs[side] = broadcast.inputs[0];
        // The other operand may be too small to give the result its shape.
        let results = rewriter.add_like(node, node.layer.clone(), &inputs)?;
        (rewriter.info(results[0]) == rewriter.info(node.outputs[0])).then_some(results)
    })
}
