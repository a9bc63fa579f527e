//! What users see of a compiled signature.

use ulna_core::dynamic::{Dimension, Sizes, dimensions_of};
use ulna_core::{Binding, Graph, Shape, TensorInfo};

/// An input or an output of a model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Port {
    /// The name.
    pub name: String,
    /// The type, the quantization, and the shape that it has in a new session. A size that depends on the data, or that
    /// the graph cannot come to from its inputs' default sizes, is zero.
    pub info: TensorInfo,
    /// For each axis, its name or formula if it is dynamic. An input may be given another size there.
    pub dimensions: Vec<Option<String>>,
}

impl Port {
    /// Describes a graph's [inputs](Graph::inputs) or its [outputs](Graph::outputs).
    pub fn all(graph: &Graph, bindings: &[Binding]) -> Vec<Self> {
        let dimensions = dimensions_of(graph);
        let mut sizes = Sizes::new(dimensions);
        let name = |&size: &usize| match dimensions.entry(size)? {
            Dimension::Free { name, .. } if name.is_empty() => None,
            _ => Some(dimensions.name(size)),
        };
        let port = |binding: &Binding| {
            let info = graph.info(binding.value);
            let dimensions = info.shape().iter().map(name).collect();
            Self { name: binding.name.clone(), info: sizes.nominal(info), dimensions }
        };
        bindings.iter().map(port).collect()
    }

    /// Whether two shapes differ only where it is dynamic.
    pub(crate) fn allows(&self, current: Shape, other: Shape) -> bool {
        let fits = |axis: usize| current[axis] == other[axis] || self.dimensions[axis].is_some();
        current == other || [current.rank(), other.rank()] == [self.dimensions.len(); 2] && (0..other.rank()).all(fits)
    }
}

/// Layers that run together on one backend.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Partition {
    /// The backend's id.
    pub backend: String,
    /// The kinds of the layers, in order.
    pub layers: Vec<&'static str>,
    /// Their multiply-adds in one run.
    pub multiply_adds: u64,
}

/// What one signature of a model takes and gives, and where it runs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Interface {
    /// The signature's name.
    pub name: String,
    /// The inputs, in the model's order.
    pub inputs: Vec<Port>,
    /// The outputs, in the model's order.
    pub outputs: Vec<Port>,
    /// The partitions, those within branches and loops included, at the shapes of a new session.
    pub partitions: Vec<Partition>,
}
