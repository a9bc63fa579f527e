use crate::dynamic::{Dimension, Sizes, dimensions_of};
use crate::{Binding, Graph, Shape, Size, TensorInfo};

/// An input or an output of a model, compiled or in its file.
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
    /// Whether a file gives no rank for this input. It is then a scalar until it is given another shape, which may be any.
    pub unknown_rank: bool,
}

impl Port {
    /// A port of known rank.
    pub fn new(name: impl Into<String>, info: TensorInfo, dimensions: Vec<Option<String>>) -> Self {
        Self { name: name.into(), info, dimensions, unknown_rank: false }
    }

    /// For each axis, whether it is dynamic.
    pub fn dynamic_axes(&self) -> Vec<bool> {
        self.dimensions.iter().map(Option::is_some).collect()
    }

    /// Whether a shape differs from the port's own only where that is dynamic.
    pub fn accepts(&self, shape: &[usize]) -> bool {
        let own = self.info.shape();
        let fits = |axis: usize| shape[axis] == own[axis] || self.dimensions.get(axis).is_some_and(Option::is_some);
        self.unknown_rank || (shape.len() == own.rank() && (0..shape.len()).all(fits))
    }

    /// Describes a graph's [inputs](Graph::inputs) or its [outputs](Graph::outputs).
    pub fn all(graph: &Graph, bindings: &[Binding]) -> Vec<Self> {
        let dimensions = dimensions_of(graph);
        let mut sizes = Sizes::new(dimensions);
        let name = |&size: &Size| match dimensions.entry(size)? {
            Dimension::Free { name, .. } if name.is_empty() => None,
            _ => Some(dimensions.name(size)),
        };
        let port = |binding: &Binding| {
            let info = graph.info(binding.value);
            let dimensions = info.dims().iter().map(name).collect();
            Self::new(&binding.name, sizes.nominal(info), dimensions)
        };
        bindings.iter().map(port).collect()
    }

    /// Whether two shapes differ only where it is dynamic.
    pub fn allows(&self, current: Shape, other: Shape) -> bool {
        let fits = |axis: usize| current[axis] == other[axis] || self.dimensions[axis].is_some();
        current == other || [current.rank(), other.rank()] == [self.dimensions.len(); 2] && (0..other.rank()).all(fits)
    }
}
