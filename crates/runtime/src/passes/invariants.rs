//! Moves the dense layers that are the same in every round out of a loop.
//!
//! A decoder with additive attention projects the encoder's whole output at each token. That can be most of its work.

use std::collections::HashMap;
use std::sync::Arc;

use ulna_core::dynamic::{dimensions_mut, dimensions_of};
use ulna_core::layers::While;
use ulna_core::{Error, Graph, Layer, NodeView, ValueId};

use super::{Rewriter, drop_dead_layers};
use crate::compile::counted::position;

/// Adds those layers before a loop that is about to be added. Their results become its last operands.
pub(super) fn hoist(rewriter: &mut Rewriter, layer: &mut While, operands: &mut Vec<ValueId>) -> Result<(), Error> {
    let body = Arc::clone(&layer.body);
    let mut hoisted = Vec::new();
    for node in body.nodes().filter(|&node| is_invariant_dense(&body, node)) {
        let mut outer_operands = Vec::new();
        for &value in &node.inputs {
            outer_operands.push(match position(&body, value) {
                Some(input) => operands[input],
                None => rewriter.constant(body.constant_value(value).expect("it is invariant").clone()),
            });
        }
        if let Some(results) = rewriter.add_as(&node, node.layer().clone(), &outer_operands, &node.encodings()) {
            operands.push(results[0]);
            hoisted.push(node.outputs[0]);
        }
    }
    if hoisted.is_empty() {
        return Ok(());
    }
    let mut condition = Graph::clone(&layer.condition);
    for &value in &hoisted {
        let mut dims = body.info(value).dims().to_vec();
        for size in dims.iter_mut().filter(|size| size.is_dynamic()) {
            *size = condition.dimension("", 0);
        }
        condition.input("", body.info(value).with_dims(dims)?);
    }
    layer.condition = Arc::new(condition);
    layer.body = Arc::new(drop_dead_layers(with_inputs_for(&body, &hoisted)?)?);
    Ok(())
}

fn is_invariant_dense(body: &Graph, node: NodeView<'_>) -> bool {
    let is_passed_through = |value| position(body, value).is_some_and(|input| body.outputs()[input].value == value);
    matches!(node.layer(), Layer::FullyConnected(_))
        && node.output(0).data_type().is_float()
        // Rows of another length would fail the layer, even where the loop has no round.
        && node.input(0).dims().last().is_some_and(|length| !length.is_dynamic())
        && is_passed_through(node.inputs[0])
        && node.inputs[1..].iter().all(|&value| body.constant_value(value).is_some())
}

/// A copy of a body that is given some values in place of computing them, and passes them on.
fn with_inputs_for(old: &Graph, hoisted: &[ValueId]) -> Result<Graph, Error> {
    let mut new = Graph::new();
    *dimensions_mut(&mut new) = dimensions_of(old).clone();
    let mut copies = HashMap::new();
    for input in old.inputs() {
        copies.insert(input.value, new.input(&input.name, old.info(input.value).clone()));
    }
    for &value in hoisted {
        copies.insert(value, new.input("", old.info(value).clone()));
    }
    for value in old.values() {
        if let Some(tensor) = old.constant_value(value) {
            copies.insert(value, new.constant(tensor.clone()));
        }
    }
    for node in old.nodes() {
        if node.outputs.first().is_some_and(|result| copies.contains_key(result)) {
            continue;
        }
        let operands: Vec<_> = node.inputs.iter().map(|value| copies[value]).collect();
        let results = new.add_node_like(&node, node.layer().clone(), &operands, &node.encodings())?;
        copies.extend(node.outputs.iter().copied().zip(results));
    }
    for output in old.outputs() {
        new.output(&output.name, copies[&output.value])?;
    }
    for value in hoisted {
        new.output("", copies[value])?;
    }
    Ok(new)
}
