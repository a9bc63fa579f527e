//! Finds the groups of nodes that ONNX Runtime's quantizers write for what is one layer here.
//!
//! No pass could do this as cheaply. A graph has no 4-bit type, so the plain layers of a blocked DequantizeLinear widen
//! its weights, and those of MatMulInteger copy them.

use std::collections::HashMap;

use bytes::Bytes;

use crate::layers::{FUSED, MICROSOFT};
use crate::order::producers;
use crate::schema::{Element, Graph, Node, Tensor};

/// Replaces the last node of each group. The others stay for whatever else reads them.
pub fn fuse(graph: &mut Graph) {
    fuse_within(graph, &Weights::new());
}

/// The rank and the type of each initializer in sight.
type Weights = HashMap<Bytes, (usize, Element)>;

fn fuse_within(graph: &mut Graph, outer: &Weights) {
    let describe = |tensor: &Tensor| (tensor.name.clone(), (tensor.shape.len(), tensor.element()));
    let own: Weights = graph.initializers.iter().map(describe).collect();
    let view = View { nodes: &graph.nodes, producers: producers(&graph.nodes), weights: [&own, outer] };
    let fused: Vec<_> = graph.nodes.iter().map(|node| view.dynamic_range(node).or_else(|| view.blocks(node))).collect();
    for (node, fused) in graph.nodes.iter_mut().zip(fused) {
        if let Some(fused) = fused {
            *node = Node { name: node.name.clone(), outputs: node.outputs.clone(), ..fused };
        }
        let subgraphs = node.attributes.iter_mut().filter_map(|attribute| attribute.graph.as_deref_mut());
        subgraphs.for_each(|subgraph| fuse_within(subgraph, if outer.is_empty() { &own } else { outer }));
    }
}

struct View<'a> {
    nodes: &'a [Node],
    producers: HashMap<Bytes, usize>,
    weights: [&'a Weights; 2],
}

impl View<'_> {
    fn producer(&self, name: &Bytes, operator: &str) -> Option<&Node> {
        Some(&self.nodes[*self.producers.get(name)?]).filter(|node| is_standard(node, operator))
    }

    fn weights(&self, name: &Bytes) -> Option<(usize, Element)> {
        self.weights.iter().find_map(|weights| weights.get(name).copied())
    }

    /// DynamicQuantizeLinear → MatMulInteger or ConvInteger → Cast → Mul by the product of both scales.
    fn dynamic_range(&self, node: &Node) -> Option<Node> {
        if (node.domain(), &*node.operator) == (MICROSOFT, "MatMulIntegerToFloat") {
            let [stored, weights, scale, scales, zero_point, rest @ ..] = &node.inputs[..] else { return None };
            let source = self.quantized_source([stored, scale, zero_point])?;
            let inputs = [source, weights, scales].into_iter().chain(rest).cloned().collect();
            return Some(new_node(MICROSOFT, "DynamicQuantizeMatMul", inputs));
        }
        if !is_standard(node, "Mul") {
            return None;
        }
        both_ways(node).find_map(|[cast, factor]| {
            let cast = self.producer(cast, "Cast")?;
            let is_float = cast.attributes.iter().any(|to| to.name == "to" && to.integer == Element::Float as i64);
            if !is_float {
                return None;
            }
            let sums = cast.inputs.first()?;
            let product = self.producer(sums, "MatMulInteger").or_else(|| self.producer(sums, "ConvInteger"))?;
            let [stored, weights, zero_point, rest @ ..] = &product.inputs[..] else { return None };
            let (source, scales) = both_ways(self.producer(factor, "Mul")?)
                .find_map(|[scale, scales]| Some((self.quantized_source([stored, scale, zero_point])?, scales)))?;
            let inputs = [source, weights, scales].into_iter().chain(rest).cloned().collect();
            match (&*product.operator, self.weights(weights)?.0, self.weights(scales)?.0) {
                ("MatMulInteger", 2, 0 | 1) => Some(new_node(MICROSOFT, "DynamicQuantizeMatMul", inputs)),
                ("ConvInteger", _, 0) => Some(Node {
                    attributes: product.attributes.clone(),
                    ..new_node(FUSED, "DynamicQuantizeConv", inputs)
                }),
                _ => None,
            }
        })
    }

    /// The operand of the DynamicQuantizeLinear that has these results.
    fn quantized_source(&self, results: [&Bytes; 3]) -> Option<&Bytes> {
        let quantize = self.producer(results[0], "DynamicQuantizeLinear")?;
        if quantize.outputs.iter().eq(results) { quantize.inputs.first() } else { None }
    }

    /// DequantizeLinear of weights in blocks along K → MatMul.
    fn blocks(&self, node: &Node) -> Option<Node> {
        let [input, weights] = &node.inputs[..] else { return None };
        if !is_standard(node, "MatMul") {
            return None;
        }
        let dequantize = self.producer(weights, "DequantizeLinear")?;
        let integer = |name: &str| Some(dequantize.attributes.iter().find(|attribute| attribute.name == name)?.integer);
        let (rank, element) = self.weights(dequantize.inputs.first()?)?;
        let suits = rank == 2
            && matches!(element, Element::Int4 | Element::Uint4 | Element::Int8 | Element::Uint8)
            && dequantize.inputs.iter().all(|name| name.is_empty() || self.weights(name).is_some())
            && matches!(integer("axis")?, 0 | -2)
            && integer("block_size").is_some_and(|size| size > 0 && size % 2 == 0);
        let inputs = [input].into_iter().chain(&dequantize.inputs).cloned().collect();
        suits.then(|| Node { attributes: dequantize.attributes.clone(), ..new_node(FUSED, "BlockMatMul", inputs) })
    }
}

fn is_standard(node: &Node, operator: &str) -> bool {
    node.domain().is_empty() && node.operator == operator
}

/// The two operands of a node in either order.
fn both_ways(node: &Node) -> impl Iterator<Item = [&Bytes; 2]> {
    <&[Bytes; 2]>::try_from(&node.inputs[..]).into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
}

fn new_node(domain: &str, operator: &str, inputs: Vec<Bytes>) -> Node {
    Node { domain: domain.into(), operator: operator.into(), inputs, ..Node::default() }
}
