//! Computes layers of `f16` in `f32`, for which the fast backends have kernels.

use ulna_core::layers::{Cast, Dequantize};
use ulna_core::{DataType, Encoding, Graph, Layer, Node, ValueId};

use super::{Replacement, Rewriter, only_if};

pub(super) fn applies_to(graph: &Graph) -> bool {
    graph.values().any(|value| is_half(graph, value) && graph.constant_value(value).is_none())
}

/// Widens a layer's operands and narrows its results. The next layer reads what was narrowed, so a run of layers is
/// rounded only at its end. Weights stay `f16`, as do tensors that are only moved, such as a KV cache.
pub(super) fn widen(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let mut halves = Vec::from_iter(0..node.inputs.len());
    halves.retain(|&position| is_half(rewriter, node.inputs[position]) && !is_weight(rewriter, node, position));
    only_if(!halves.is_empty())?;
    match node.layer {
        Layer::Cast(_) | Layer::Dequantize(_) => {
            let wide = rewriter.wide_twin(node.inputs[0])?;
            return rewriter.add_like(node, Cast::new(), &[wide]);
        }
        Layer::Bitcast(_) | Layer::If(_) | Layer::Rank(_) | Layer::ShapeOf(_) | Layer::StandIn(_) | Layer::While(_) => {
            return None;
        }
        _ if node.layer.movement().is_some() => {
            only_if(halves.iter().all(|&at| rewriter.wide_twin(node.inputs[at]).is_some()))?
        }
        _ => {}
    }
    let mut inputs = node.inputs.clone();
    for position in halves {
        let narrow = inputs[position];
        inputs[position] = rewriter.wide_twin(narrow).or_else(|| rewriter.add(node, Dequantize::new(), &[narrow]))?;
        rewriter.note_wide_twin(narrow, inputs[position]);
    }
    let encodings = Vec::from_iter(node.outputs.iter().map(|&value| widened_encoding(rewriter, value)));
    let mut results = rewriter.add_as(node, node.layer.clone(), &inputs, &encodings)?;
    for (result, &old) in results.iter_mut().zip(&node.outputs) {
        if is_half(rewriter, old) {
            let wide = *result;
            *result = rewriter.add_as(node, Cast::new(), &[wide], &[DataType::F16.into()])?[0];
            rewriter.note_wide_twin(*result, wide);
        }
    }
    Some(results)
}

/// Whether an operand is a constant that the layer's kernels read as `f16`.
fn is_weight(graph: &Graph, node: &Node, position: usize) -> bool {
    let takes_weights = node.layer.has_weights() || matches!(node.layer, Layer::BlockFullyConnected(_));
    takes_weights && position > 0 && graph.constant_value(node.inputs[position]).is_some()
}

fn widened_encoding(graph: &Graph, value: ValueId) -> Encoding {
    if is_half(graph, value) { DataType::F32.into() } else { graph.info(value).encoding().clone() }
}

fn is_half(graph: &Graph, value: ValueId) -> bool {
    graph.info(value).data_type() == DataType::F16
}
