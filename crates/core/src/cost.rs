//! What layers cost, and how long that takes on a device of known rates.

use std::collections::HashSet;

use crate::{DataType, Graph, Layer, NodeView, Step, TensorInfo};

/// The work of one layer, by its definition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cost {
    /// The multiply-adds of a convolution or a matrix product; zero for other layers.
    pub multiply_adds: u64,
    /// Whether those are products of 8-bit integers.
    pub integer: bool,
    /// The bytes that are read and written, weights included.
    pub bytes: u64,
}

impl NodeView<'_> {
    /// The layer's own work. That of a branch or a loop is in the layers of its [graphs](Layer::subgraphs).
    pub fn cost(self) -> Cost {
        let size = |info: &TensorInfo| info.bytes() as u64;
        let (read, written): (u64, u64) = (self.input_infos().map(size).sum(), self.output_infos().map(size).sum());
        let bytes = match self.layer() {
            Layer::Reshape(_) | Layer::If(_) | Layer::While(_) => 0,
            Layer::Rank(_) | Layer::ShapeOf(_) => written,
            // These read of their first operand only what they give.
            Layer::DynamicSlice(_)
            | Layer::Gather(_)
            | Layer::GatherNd(_)
            | Layer::Slice(_)
            | Layer::Splitter(_)
            | Layer::StridedSlice(_) => read - size(self.input(0)) + 2 * written,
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
        let (mut graphs, mut seen, mut ranges) = (vec![self], HashSet::new(), HashSet::new());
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

/// What a device does in a second.
///
/// ```
/// use ulna_core::layers::FullyConnected;
/// use ulna_core::{Bound, DataType, Graph, Rates, TensorInfo};
///
/// let mut graph = Graph::new();
/// let row = graph.input("row", TensorInfo::new([1, 1000], DataType::F32)?);
/// let weights = graph.input("weights", TensorInfo::new([1000, 1000], DataType::F32)?);
/// graph.add(FullyConnected::new(), &[row, weights])?;
/// let prediction = Rates::new(10e9, 40e9, 4e9).predict(graph.node(0).cost());
/// assert_eq!((prediction.bound, prediction.seconds), (Bound::Memory, 0.001002));
/// # Ok::<(), ulna_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Rates {
    /// Multiply-adds of floats.
    pub float_multiply_adds: f64,
    /// Multiply-adds of 8-bit integers.
    pub integer_multiply_adds: f64,
    /// Bytes, read or written.
    pub bytes: f64,
}

/// The rate that decides a layer's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bound {
    /// That of multiply-adds.
    Compute,
    /// That of bytes.
    Memory,
}

/// How long a layer takes if nothing but one rate holds it back.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// The time.
    pub seconds: f64,
    /// The rate that decides it.
    pub bound: Bound,
}

impl Rates {
    /// Rates per second, which must be positive.
    pub fn new(float_multiply_adds: f64, integer_multiply_adds: f64, bytes: f64) -> Self {
        Self { float_multiply_adds, integer_multiply_adds, bytes }
    }

    /// The longer of the time to compute and the time to move the bytes.
    pub fn predict(&self, cost: impl Into<Cost>) -> Prediction {
        let cost = cost.into();
        let rate = if cost.integer { self.integer_multiply_adds } else { self.float_multiply_adds };
        let (computing, moving) = (cost.multiply_adds as f64 / rate, cost.bytes as f64 / self.bytes);
        let bound = if computing > moving { Bound::Compute } else { Bound::Memory };
        Prediction { seconds: computing.max(moving), bound }
    }
}

impl From<&Step> for Cost {
    fn from(step: &Step) -> Self {
        Self { multiply_adds: step.multiply_adds, integer: step.integer, bytes: step.bytes }
    }
}
