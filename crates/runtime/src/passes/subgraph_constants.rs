//! Moves constants into the graphs of `If` and `While`, so that the layers inside can fold and pack them.

use std::sync::Arc;

use ulna_core::dynamic::{dimensions_mut, dimensions_of};
use ulna_core::{Error, Graph, Layer, NodeView, Tensor, ValueId};

/// An operand that becomes a constant of the inner graphs.
struct Moved<'a> {
    /// Its position among their inputs.
    position: usize,
    /// The constant, or the operands of `dequantization`.
    tensors: Vec<&'a Tensor>,
    /// The layer that makes the operand of them. The inner graphs get a copy, so that the weights keep their size.
    dequantization: Option<NodeView<'a>>,
}

/// Takes the constant operands off a layer of `outer`; off a loop, only those that it passes through unchanged.
/// Gives the results that the layer loses by that, in order: each one's position, and the value in its place.
pub(super) fn move_constants_inside(
    outer: &Graph,
    layer: &mut Layer,
    operands: &mut Vec<ValueId>,
) -> Result<Vec<(usize, ValueId)>, Error> {
    let mut lost_results = Vec::new();
    match layer {
        Layer::If(layer) => {
            let moved = constants_among(outer, &operands[1..], [&layer.then_branch, &layer.else_branch]);
            layer.then_branch = with_constants(&layer.then_branch, &moved, false)?;
            layer.else_branch = with_constants(&layer.else_branch, &moved, false)?;
            for constant in moved.iter().rev() {
                operands.remove(constant.position + 1);
            }
        }
        Layer::While(layer) => {
            let (inputs, outputs) = (layer.body.inputs(), layer.body.outputs());
            let mut moved = constants_among(outer, operands, [&layer.condition, &layer.body]);
            moved.retain(|constant| inputs[constant.position].value == outputs[constant.position].value);
            layer.condition = with_constants(&layer.condition, &moved, false)?;
            layer.body = with_constants(&layer.body, &moved, true)?;
            for &Moved { position, .. } in moved.iter().rev() {
                lost_results.push((position, operands.remove(position)));
                if let Some(shapes) = &mut layer.shapes
                    && position < shapes.len()
                {
                    shapes.remove(position);
                }
            }
            lost_results.reverse();
        }
        _ => {}
    }
    Ok(lost_results)
}

/// The arguments that are constants, and just what both graphs declare.
fn constants_among<'a>(outer: &'a Graph, arguments: &[ValueId], graphs: [&Graph; 2]) -> Vec<Moved<'a>> {
    let mut moved = Vec::new();
    for (position, &argument) in arguments.iter().enumerate() {
        let dequantization = outer.producer(argument).filter(|node| is_dequantization(node.layer()));
        let sources = dequantization.as_ref().map_or(std::slice::from_ref(&argument), |node| &node.inputs);
        let Some(tensors) = sources.iter().map(|&source| outer.constant_value(source)).collect() else { continue };
        if graphs.iter().all(|graph| graph.info(graph.inputs()[position].value) == outer.info(argument)) {
            moved.push(Moved { position, tensors, dequantization });
        }
    }
    moved
}

fn is_dequantization(layer: &Layer) -> bool {
    matches!(layer, Layer::BlockDequantize(_) | Layer::Dequantize(_))
}

/// A copy of a graph with constants in the place of some inputs. A loop's body also loses the outputs at those positions.
fn with_constants(old: &Arc<Graph>, moved: &[Moved<'_>], is_body: bool) -> Result<Arc<Graph>, Error> {
    if moved.is_empty() {
        return Ok(Arc::clone(old));
    }
    let mut new = Graph::new();
    *dimensions_mut(&mut new) = dimensions_of(old).clone();
    let mut copies = Vec::from_iter(old.values().map(|value| Some(new.constant(old.constant_value(value)?.clone()))));
    let mut is_moved = vec![false; old.inputs().len()];
    for constant in moved {
        let operands = Vec::from_iter(constant.tensors.iter().map(|&tensor| new.constant(tensor.clone())));
        let value = match &constant.dequantization {
            Some(node) => new.add_node_like(node, node.layer().clone(), &operands, &node.encodings())?[0],
            None => operands[0],
        };
        copies[old.inputs()[constant.position].value.index()] = Some(value);
        is_moved[constant.position] = true;
    }
    for (position, input) in old.inputs().iter().enumerate() {
        if !is_moved[position] {
            copies[input.value.index()] = Some(new.input(&input.name, old.info(input.value).clone()));
        }
    }
    for node in old.nodes() {
        let operands = Vec::from_iter(node.inputs.iter().map(|&value| copy_of(&copies, value)));
        let results = new.add_node_like(&node, node.layer().clone(), &operands, &node.encodings())?;
        for (value, result) in node.outputs.iter().zip(results) {
            copies[value.index()] = Some(result);
        }
    }
    for (position, output) in old.outputs().iter().enumerate() {
        if !(is_body && is_moved[position]) {
            new.output(&output.name, copy_of(&copies, output.value))?;
        }
    }
    Ok(Arc::new(new))
}

fn copy_of(copies: &[Option<ValueId>], value: ValueId) -> ValueId {
    copies[value.index()].expect("an inner graph has no states, and makes its values before it reads them")
}
