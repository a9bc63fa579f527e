use std::fmt;

use crate::error::RuleError;
use crate::{Encoding, Error, Graph, Layer, Node, Size, Tensor, TensorInfo};

/// A [`Node`] together with its graph, through which its tensors and constants can be seen.
#[derive(Clone, Copy)]
pub struct NodeView<'a> {
    pub(crate) graph: &'a Graph,
    pub(crate) node: &'a Node,
    pub(crate) index: usize,
}

impl<'a> NodeView<'a> {
    /// The graph that it belongs to.
    pub fn graph(self) -> &'a Graph {
        self.graph
    }

    /// The position in the graph.
    pub fn index(self) -> usize {
        self.index
    }

    /// What is computed.
    pub fn layer(self) -> &'a Layer {
        &self.node.layer
    }

    /// An operand's shape and encoding.
    #[inline]
    pub fn input(self, position: usize) -> &'a TensorInfo {
        self.graph.info(self.node.inputs[position])
    }

    /// A result's shape and encoding.
    #[inline]
    pub fn output(self, position: usize) -> &'a TensorInfo {
        self.graph.info(self.node.outputs[position])
    }

    /// An operand's contents, if there is such an operand and it is a constant.
    #[inline]
    pub fn constant(self, position: usize) -> Option<&'a Tensor> {
        self.graph.constant_value(*self.node.inputs.get(position)?)
    }

    /// The shape and encoding of every operand.
    pub fn input_infos(self) -> impl ExactSizeIterator<Item = &'a TensorInfo> {
        self.node.inputs.iter().map(|&value| self.graph.info(value))
    }

    /// The shape and encoding of every result.
    pub fn output_infos(self) -> impl ExactSizeIterator<Item = &'a TensorInfo> {
        self.node.outputs.iter().map(|&value| self.graph.info(value))
    }

    /// The encoding of every result, as [`Graph::add_node`] takes them.
    pub fn encodings(self) -> Vec<Encoding> {
        self.output_infos().map(|info| info.encoding().clone()).collect()
    }

    /// The number of multiply-adds of a convolution or a GEMM; zero for other layers, and for dynamic ones.
    pub fn multiply_adds(self) -> u64 {
        if self.is_fixed() { self.layer().multiply_adds(self) } else { 0 }
    }

    /// Whether nothing about the layer depends on a [dynamic dimension](Graph::dimension).
    pub fn is_fixed(self) -> bool {
        !self.node.dynamic
    }

    /// Whether it, or a layer that it holds, gives dynamic dimensions their sizes as it runs. Later layers can be planned
    /// only then, and it must run even if nothing reads its results.
    pub fn measures_dimensions(self) -> bool {
        self.node.measures
    }

    /// The pairs of sizes that the layer requires to be equal, where only a run can tell. A run in which they are not is
    /// refused. Sizes that broadcast are not among them, since one may be 1.
    pub fn equal_sizes(self) -> &'a [[Size; 2]] {
        &self.node.equal_sizes
    }

    /// An error that names the layer.
    pub fn refusal(self, reason: String) -> Error {
        self.refusal_by_rule(reason.into())
    }

    pub(crate) fn refusal_by_rule(self, RuleError { reason, fault }: RuleError) -> Error {
        Error::Layer { index: self.index, name: self.name.clone(), kind: self.layer.kind(), reason, fault }
    }
}

impl std::ops::Deref for NodeView<'_> {
    type Target = Node;

    fn deref(&self) -> &Node {
        self.node
    }
}

impl fmt::Debug for NodeView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.node.fmt(f)
    }
}

/// How messages name a layer: `layer 12 "conv_3" (Convolution2d)`.
impl fmt::Display for NodeView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "layer {} {:?} ({})", self.index, self.name, self.layer.kind())
    }
}
