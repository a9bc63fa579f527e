//! Constant folding. Quantized and f16 weights stay in their stored type wherever their readers can take it.

use ulna_core::layers::Dequantize;
use ulna_core::{DataType, Graph, Layer, Node, Tensor, ValueId};

use super::movement::is_reshape_in_effect;
use super::{Replacement, Rewriter, only_if};

/// Evaluates a layer whose operands are constants, or that reads only a shape. One that fails, or does not fit
/// the budget, is left for the run, which may never reach it.
pub(super) fn fold(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let results = match node.layer {
        // Its readers decide whether they need it as `f32`.
        Layer::Dequantize(_) if !rewriter.result_uses.outlives_run => return None,
        Layer::ShapeOf(_) | Layer::Rank(_) => {
            let shape = rewriter.info(node.inputs[0]).dims();
            let numbers =
                if matches!(node.layer, Layer::Rank(_)) { vec![shape.rank()] } else { shape.fixed()?.to_vec() };
            let mut result = Tensor::zeros(rewriter.info(node.outputs[0]).clone()).ok()?;
            result.set_i64(&numbers.iter().map(|&number| number as i64).collect::<Vec<_>>()).ok()?;
            vec![result]
        }
        _ => {
            let operands: Option<Vec<_>> = node.inputs.iter().map(|&value| rewriter.constant_value(value)).collect();
            let operands = operands?;
            let view = rewriter.producer(*node.outputs.first()?)?;
            only_if(view.is_fixed())?;
            if matches!(node.layer, Layer::Reshape(_)) || is_reshape_in_effect(rewriter, node) {
                vec![operands[0].clone().reinterpret(view.output(0).clone()).ok()?]
            } else {
                rewriter.evaluate(view, &operands)?
            }
        }
    };
    Some(results.into_iter().map(|tensor| rewriter.constant(tensor)).collect())
}

/// Dequantize → Gather becomes Gather → Dequantize, so that only the rows found are dequantized.
pub(super) fn gather_first(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let (Layer::Gather(_), &[table, indices]) = (&node.layer, &node.inputs[..]) else { return None };
    only_if(rewriter.constant_value(indices).is_none())?;
    let table = dequantized_constant(rewriter, table)?;
    let rows = rewriter.add(node, node.layer.clone(), &[table, indices])?;
    rewriter.add_like(node, Dequantize::new(), &[rows])
}

/// Replaces each operand that is a dequantized constant: with the `f16` constant where the layer takes one, else with
/// the `f32` numbers.
pub(super) fn resolve_dequantized(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    node.inputs.iter().find_map(|&value| dequantized_constant(rewriter, value))?;
    let mut inputs = node.inputs.clone();
    for (position, input) in inputs.iter_mut().enumerate() {
        let Some(stored) = dequantized_constant(rewriter, *input) else { continue };
        let stays_f16 = node.layer.has_weights() && position > 0 && rewriter.info(stored).data_type() == DataType::F16;
        *input = if stays_f16 { stored } else { rewriter.widened(*input)? };
    }
    rewriter.add_like(node, node.layer.clone(), &inputs)
}

/// The constant of which a value is the dequantization.
pub(super) fn dequantized_constant(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let producer = graph.producer(value).filter(|node| matches!(node.layer(), Layer::Dequantize(_)))?;
    producer.constant(0).map(|_| producer.inputs[0])
}
