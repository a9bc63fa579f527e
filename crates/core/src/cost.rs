//! What layers cost.

use std::collections::HashSet;

use crate::layers::Movement;
use crate::{DataType, Graph, Layer, NodeView, Step, TensorInfo};

/// The work of one layer, by its definition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cost {
    /// The multiply-adds of a convolution or a GEMM; zero for other layers.
    pub multiply_adds: u64,
    /// Whether they multiply 8-bit integers.
    pub integer: bool,
    /// The bytes that are read and written, weights included.
    pub bytes: u64,
}

impl NodeView<'_> {
    /// The layer's own work. That of a branch or a loop is in the layers of its [graphs](Layer::subgraphs).
    pub fn cost(self) -> Cost {
        if !self.is_fixed() {
            return Cost::default();
        }
        let size = |info: &TensorInfo| info.bytes() as u64;
        let (read, written): (u64, u64) = (self.input_infos().map(size).sum(), self.output_infos().map(size).sum());
        let bytes = match self.layer() {
            Layer::Reshape(_) | Layer::If(_) | Layer::While(_) => 0,
            Layer::Rank(_) | Layer::ShapeOf(_) => written,
            layer if layer.movement().is_some_and(Movement::reads_a_part) => read - size(self.input(0)) + 2 * written,
            _ => read + written,
        };
        let multiply_adds = self.multiply_adds();
        // A float input is quantized to meet 8-bit weights; a 16-bit input is not.
        let integer = multiply_adds > 0
            && self.input(0).data_type() != DataType::I16
            && self.input_infos().any(|operand| operand.data_type().size() == 1);
        Cost { multiply_adds, integer, bytes }
    }
}

impl Graph {
    /// The bytes of the constants that the graph reads, also within branches and loops. Shared bytes count once.
    pub fn weight_bytes(&self) -> u64 {
        let mut graphs = vec![self];
        let mut seen = HashSet::new();
        let mut ranges = HashSet::new();
        while let Some(graph) = graphs.pop() {
            let operands = graph.nodes().flat_map(|node| node.inputs.clone()).chain(graph.results());
            let constants = operands.filter_map(|value| graph.constant_value(value));
            ranges.extend(constants.map(|tensor| (tensor.bytes().as_ptr(), tensor.bytes().len() as u64)));
            let nested = graph.nodes().flat_map(|node| node.layer().subgraphs()).map(|graph| &**graph);
            graphs.extend(nested.filter(|&graph| seen.insert(std::ptr::from_ref(graph))));
        }
        ranges.into_iter().map(|(_, len)| len).sum()
    }
}

/// A step that computes one layer, with no kernel and no time yet.
impl From<NodeView<'_>> for Step {
    fn from(node: NodeView<'_>) -> Self {
        let Cost { multiply_adds, integer, bytes } = node.cost();
        let (layers, operator) = (vec![node.layer().kind()], node.operator());
        Self { layers, operator, multiply_adds, integer, bytes, ..Self::default() }
    }
}

impl From<&Step> for Cost {
    fn from(step: &Step) -> Self {
        Self { multiply_adds: step.multiply_adds, integer: step.integer, bytes: step.bytes }
    }
}
