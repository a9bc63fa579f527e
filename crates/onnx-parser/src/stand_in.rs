//! Unknown operators as [`StandIn`] layers, whose results are as the file declares them.

use std::collections::HashMap;

use bytes::Bytes;
use prost::Message;
use ulna_core::layers::StandIn;
use ulna_core::{DataType, TensorInfo};
use ulna_import::{ParseBudget, Result};

use crate::builder::Builder;
use crate::item::Item;
use crate::model::text;
use crate::ports::declared;
use crate::schema::attribute::Kind;
use crate::schema::{Graph, Node, Port};
use crate::value::Value;
use crate::{DeclaredPort, DeclaredSize, census};

/// The types and shapes that a graph declares, by the names of its values.
#[derive(Default)]
pub struct Declarations {
    ports: HashMap<Bytes, Port>,
    /// The names of the graph's inputs.
    inputs: Vec<Bytes>,
}

impl Declarations {
    pub fn of(graph: &Graph, budget: &ParseBudget) -> Result<Self> {
        let mut ports = HashMap::new();
        budget.values(graph.inputs.len() + graph.outputs.len())?;
        for port in graph.inputs.iter().chain(&graph.outputs) {
            ports.insert(port.name.clone(), port.clone());
        }
        for bytes in &graph.declarations {
            census::count_port(bytes, budget)?;
            let port = Port::decode(bytes.clone()).map_err(|error| format!("a value's declaration: {error}"))?;
            ports.insert(port.name.clone(), port);
        }
        Ok(Self { ports, inputs: graph.inputs.iter().map(|port| port.name.clone()).collect() })
    }

    /// Adds the stand-in for a node, and gives its results. `items` holds the values in scope.
    pub fn stand_in<'b>(
        &self,
        builder: &'b Builder<'b>,
        node: &Node,
        inputs: &[Option<Item<'b>>],
        items: &HashMap<Bytes, Item<'b>>,
    ) -> Result<Vec<Item<'b>>> {
        let operands = operands(inputs)?;
        for size in operands.iter().flat_map(|operand| operand.dims()) {
            builder.fixed(size)?;
        }
        let mut outputs = Vec::new();
        for name in &node.outputs {
            outputs.push(self.result(builder, node, name, items)?);
        }
        let encodings: Vec<_> = outputs.iter().map(|output| output.encoding().clone()).collect();
        let layer = StandIn::new(node.kind(), outputs).options(options(node, builder.budget)?);
        Ok(builder.add(layer, &operands, &encodings)?.into_iter().map(Item::from).collect())
    }

    fn result(
        &self,
        builder: &Builder<'_>,
        node: &Node,
        name: &Bytes,
        items: &HashMap<Bytes, Item<'_>>,
    ) -> Result<TensorInfo> {
        // A result that nothing reads keeps its position, so that the later ones keep theirs.
        if name.is_empty() {
            return Ok(TensorInfo::new([0], DataType::F32)?);
        }
        let Some(DeclaredPort { data_type: Some(data_type), shape: Some(sizes), .. }) =
            self.find(name, builder.budget)?
        else {
            return Err(unsupported!("the file declares no type and shape for its result {:?}", text(name)));
        };
        let mut shape = Vec::new();
        for size in sizes {
            shape.push(match size {
                DeclaredSize::Fixed(size) => size,
                DeclaredSize::Dynamic(dimension) => self.size_of(&dimension, builder, node, items)?,
            });
        }
        Ok(TensorInfo::new(shape, data_type)?)
    }

    /// The size of a named dimension, from an operand or an input of the graph that is declared with that name.
    fn size_of(
        &self,
        dimension: &str,
        builder: &Builder<'_>,
        node: &Node,
        items: &HashMap<Bytes, Item<'_>>,
    ) -> Result<usize> {
        supported_if!(!dimension.is_empty(), "a dimension of its result has neither a size nor a name");
        let wanted = DeclaredSize::Dynamic(dimension.into());
        for name in node.inputs.iter().chain(&self.inputs) {
            if let Some(DeclaredPort { shape: Some(sizes), .. }) = self.find(name, builder.budget)?
                && let Some(axis) = sizes.iter().position(|size| *size == wanted)
                && let Some(Item::Tensor(value)) = items.get(name)
                && value.rank() == sizes.len()
            {
                return builder.fixed(value.dims().swap_remove(axis));
            }
        }
        Err(unsupported!("no operand or input gives the size of its result's dimension {dimension:?}"))
    }

    fn find(&self, name: &Bytes, budget: &ParseBudget) -> Result<Option<DeclaredPort>> {
        budget.references(1)?;
        let Some(port) = self.ports.get(name) else { return Ok(None) };
        budget.text(port.encoded_len())?;
        declared("value", port).map(Some)
    }
}

/// A layer has no gaps among its operands, so only the last ones may be left out.
fn operands<'b>(inputs: &[Option<Item<'b>>]) -> Result<Vec<Value<'b>>> {
    let count = inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
    let mut operands = Vec::new();
    for (position, item) in inputs[..count].iter().enumerate() {
        let Some(item) = item else { return Err(unsupported!("a stand-in cannot leave out operand {position}")) };
        operands.push(item.tensor()?);
    }
    Ok(operands)
}

/// A `NodeProto` that holds only the node's attributes.
fn options(node: &Node, budget: &ParseBudget) -> Result<Vec<u8>> {
    for attribute in &node.attributes {
        let is_external = attribute.tensor.as_ref().is_some_and(|tensor| tensor.is_external);
        let is_whole = !is_external && !matches!(attribute.kind(), Kind::Other | Kind::Graph | Kind::SparseTensor);
        supported_if!(is_whole, "a stand-in cannot hold attribute {:?}", attribute.name);
    }
    budget.text(node.encoded_len())?;
    Ok(Node { attributes: node.attributes.clone(), ..Node::default() }.encode_to_vec())
}
