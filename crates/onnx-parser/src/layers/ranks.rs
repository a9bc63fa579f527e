//! Results whose rank depends on the data. A value of a graph has one rank, so such a result gets axes of size 1.
//!
//! That is always done for a result of at most one element. A larger one gets them only where they cannot change a number.

use std::collections::HashSet;

use ulna_core::{Dim, Size};
use ulna_import::Result;

use crate::operator::Op;
use crate::order;
use crate::schema::{Graph, Node};
use crate::tensors::{self, Constant};
use crate::value::Value;

/// The operators that only pass on leading axes of size 1.
const ELEMENTWISE: &str = "Abs Add And Cast Ceil Clip Cos Div Equal Erf Exp Floor Greater GreaterOrEqual Identity \
    LeakyRelu Less LessOrEqual Log Max Mean Min Mod Mul Neg Not Or Pow Reciprocal Relu Round Sigmoid Sign Sin Sqrt Sub \
    Sum Tanh Where Xor";

/// Whether a size would still be dynamic if the file were read for fixed inputs.
pub fn depends_on_data(op: &Op<'_>, size: Size) -> Result<bool> {
    if !size.is_dynamic() {
        return Ok(false);
    }
    Ok(!op.context.has_dynamic_inputs || op.builder.with(|importer| importer.is_measured(size))?)
}

/// Adds or drops leading axes of size 1.
pub fn with_rank(x: Value<'_>, rank: usize) -> Result<Value<'_>> {
    let mut dims = [vec![Dim::from(1); rank], x.dims()].concat();
    x.reshape(dims.split_off(x.rank()))
}

/// Whether all that is computed from a result of an operator has the same numbers if that gets leading axes of size 1.
/// It is known only in the model's main graph.
pub fn may_get_leading_axes(op: &Op<'_>, result: usize) -> Result<bool> {
    let graph = &op.context.model.graph;
    op.builder.budget.references(graph.nodes.len())?;
    let Some(position) = graph.nodes.iter().position(|node| std::ptr::eq(node, op.node)) else { return Ok(false) };
    let mut changed: HashSet<_> = op.node.outputs.get(result).into_iter().collect();
    for node in &graph.nodes[position + 1..] {
        op.builder.budget.references(node.inputs.len() + order::nested_size(node))?;
        if order::captures(node).iter().any(|name| changed.contains(name)) {
            return Ok(false);
        }
        if !node.inputs.iter().any(|name| !name.is_empty() && changed.contains(name)) {
            continue;
        }
        if !node.domain().is_empty() {
            return Ok(false);
        }
        if ELEMENTWISE.split(' ').any(|name| name == node.operator) || reduces_all_axes(node) {
            changed.extend(&node.outputs);
        } else if node.operator != "Size" && !reshapes_to_constant(op, graph, node)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn reduces_all_axes(node: &Node) -> bool {
    let has_axes = node.inputs.len() > 1 || node.attributes.iter().any(|attribute| attribute.name == "axes");
    node.operator.starts_with("Reduce") && !has_axes
}

/// Whether a node is a Reshape that copies no size of its operand.
fn reshapes_to_constant(op: &Op<'_>, graph: &Graph, node: &Node) -> Result<bool> {
    let ("Reshape", [_, target]) = (&*node.operator, &node.inputs[..]) else { return Ok(false) };
    op.builder.budget.references(graph.nodes.len() + graph.initializers.len())?;
    let stored = match graph.nodes.iter().find(|node| node.operator == "Constant" && node.outputs.contains(target)) {
        Some(constant) => constant.attributes.iter().find_map(|attribute| attribute.tensor.as_deref()),
        None => graph.initializers.iter().find(|tensor| tensor.name == target),
    };
    let Some(stored) = stored else { return Ok(false) };
    let Constant::Tensor(sizes) = tensors::read(stored, op.context.model, op.builder.budget)? else { return Ok(false) };
    Ok(sizes.data_type().is_integer() && !sizes.to_i64().contains(&0))
}
