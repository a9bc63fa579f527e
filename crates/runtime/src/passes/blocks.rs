//! Keeps weights in blocks at their size. This comes before constant folding, which would widen them.

use ulna_core::layers::{BinaryOperation, BlockFullyConnected, ElementwiseBinary, FullyConnected, Reshape};
use ulna_core::{Graph, Layer, Node};

use super::{Replacement, Rewriter, only_if};

pub(super) fn applies_to(graph: &Graph) -> bool {
    graph.nodes().any(|node| matches!(node.layer(), Layer::BlockDequantize(_)))
}

/// BlockDequantize → FullyConnected becomes BlockFullyConnected.
pub(super) fn fuse(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    only_if(node.layer == FullyConnected::new().inputs_first(true).keep_dims(true).into())?;
    let weights = Node::clone(&*rewriter.producer(node.inputs[1])?);
    let Layer::BlockDequantize(blocks) = &weights.layer else { return None };
    let mut operands = vec![node.inputs[0]];
    // The new layer would take any length of row that has as many blocks.
    let mut shape = rewriter.info(operands[0]).dims().to_vec();
    if shape.pop()?.is_dynamic() {
        shape.push(blocks.inputs.into());
        operands[0] = rewriter.add(node, Reshape::sized(shape), &operands)?;
    }
    operands.extend(&weights.inputs);
    let result = rewriter.add(node, BlockFullyConnected::new(blocks.bits), &operands)?;
    match node.inputs.get(2) {
        Some(&bias) if rewriter.info(bias).rank() == 1 => {
            rewriter.add_like(node, ElementwiseBinary::new(BinaryOperation::Add), &[result, bias])
        }
        Some(_) => None,
        None => Some(vec![result]),
    }
}
