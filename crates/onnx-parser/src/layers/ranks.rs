//! Results whose rank depends on the data. A value of a graph has one rank, so such a result gets or loses leading axes
//! of size 1, where that cannot change a number.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use ulna_core::{Dim, Size};
use ulna_import::Result;

use crate::operator::Op;
use crate::schema::{self, Graph, Node};
use crate::tensors::{self, Constant};
use crate::value::Value;

/// The operators that only pass on leading axes of size 1.
const ELEMENTWISE: &str = "Abs Add And Cast Ceil Clip Cos Div Equal Erf Exp Expand Floor Greater GreaterOrEqual Identity \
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

/// Whether the model gives the same numbers if some of its values gain or lose leading axes of size 1. Within a function
/// that is not known.
pub fn may_change_leading_axes<'a>(op: &Op<'_>, values: impl IntoIterator<Item = &'a Bytes>) -> Result<bool> {
    let mut search = Search { op, changed: HashSet::new(), constants: HashMap::new(), has_met_node: false };
    search.mark(values);
    // A loop's later rounds read what its earlier ones give, so one walk may not reach all that changes.
    loop {
        let known = search.changed.len();
        if !search.tolerates(&op.context.model.graph)? || !search.has_met_node {
            return Ok(false);
        }
        if search.changed.len() == known {
            return Ok(true);
        }
    }
}

/// Follows values with other leading axes through all graphs of a model. A name that two graphs use counts for both.
struct Search<'a, 'b> {
    op: &'a Op<'b>,
    changed: HashSet<Bytes>,
    constants: HashMap<&'b Bytes, &'b schema::Tensor>,
    /// Whether the walk has come to the operator's own node.
    has_met_node: bool,
}

impl<'b> Search<'_, 'b> {
    fn mark<'a>(&mut self, names: impl IntoIterator<Item = &'a Bytes>) {
        self.changed.extend(names.into_iter().filter(|name| !name.is_empty()).cloned());
    }

    /// The positions of the changed values among some.
    fn changed_among<'a>(&self, names: impl Iterator<Item = &'a Bytes>) -> Vec<usize> {
        names.enumerate().filter(|(_, name)| self.changed.contains(*name)).map(|(position, _)| position).collect()
    }

    fn tolerates(&mut self, graph: &'b Graph) -> Result<bool> {
        self.op.builder.budget.references(graph.initializers.len() + graph.outputs.len())?;
        self.constants.extend(graph.initializers.iter().map(|tensor| (&tensor.name, tensor)));
        for node in &graph.nodes {
            self.op.builder.budget.references(1 + node.inputs.len() + node.attributes.len())?;
            self.has_met_node |= std::ptr::eq(node, self.op.node);
            for attribute in &node.attributes {
                if let (Some(tensor), "Constant", [name]) = (&attribute.tensor, &*node.operator, &node.outputs[..]) {
                    self.constants.insert(name, tensor);
                }
                if let Some(inner) = &attribute.graph
                    && !self.subgraph_tolerates(node, inner)?
                {
                    return Ok(false);
                }
            }
            if !self.node_tolerates(node)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn subgraph_tolerates(&mut self, node: &Node, inner: &'b Graph) -> Result<bool> {
        if !self.tolerates(inner)? {
            return Ok(false);
        }
        let results = self.changed_among(inner.outputs.iter().map(|port| &port.name));
        match &*node.operator {
            "If" => self.mark(results.iter().filter_map(|&result| node.outputs.get(result))),
            "Loop" => {
                // The count and the condition come before the operands, and the condition before the body's results.
                let from_operands = self.changed_among(node.inputs.iter().skip(2));
                let from_body = results.iter().filter_map(|result| result.checked_sub(1));
                for carried in from_body.chain(from_operands) {
                    // A scanned value would get the axes after that of the rounds.
                    let Some(input) = inner.inputs.get(carried + 2) else { return Ok(false) };
                    self.mark([&input.name]);
                    self.mark(node.outputs.get(carried));
                }
            }
            _ => return Ok(results.is_empty()),
        }
        Ok(true)
    }

    fn node_tolerates(&mut self, node: &Node) -> Result<bool> {
        let operands = self.changed_among(node.inputs.iter());
        if operands.is_empty() {
            return Ok(true);
        }
        let has = |name: &str| node.attributes.iter().any(|attribute| attribute.name == name);
        let is_along_first_axis = node.attributes.iter().all(|attribute| attribute.integer == 0);
        let passes_axes_on = match &*node.operator {
            _ if !node.domain().is_empty() => return Ok(false),
            "If" | "Loop" | "Range" | "Size" => return Ok(true),
            "Squeeze" => return Ok(node.inputs.len() == 1 && !has("axes")),
            "Reshape" => return Ok(operands == [1] || self.copies_no_size(node)?),
            "Slice" => return Ok(operands[0] > 0),
            "Gather" => operands == [1] && is_along_first_axis,
            name if name.starts_with("Reduce") => node.inputs.len() == 1 && !has("axes"),
            name => ELEMENTWISE.split(' ').any(|elementwise| elementwise == name),
        };
        self.mark(&node.outputs);
        Ok(passes_axes_on)
    }

    /// Whether the target of a Reshape is a constant without a 0.
    fn copies_no_size(&self, reshape: &Node) -> Result<bool> {
        let Some(stored) = reshape.inputs.get(1).and_then(|target| self.constants.get(target)) else {
            return Ok(false);
        };
        Ok(match tensors::read(stored, self.op.context.model, self.op.builder.budget)? {
            Constant::Tensor(sizes) => sizes.data_type().is_integer() && !sizes.to_i64().contains(&0),
            Constant::Nibbles(_) => false,
        })
    }
}
