//! Which dimensions of a signature's inputs are dynamic in its graph.

use ulna_core::{Graph, Port, Shape, ValueId};

use crate::DynamicDimensions;
use crate::signature::Entry;
use ulna_import::Result;

/// For each input and axis, the name of its dimension if that is dynamic.
pub struct DynamicAxes(Vec<Vec<Option<String>>>);

impl DynamicAxes {
    pub fn new(entry: &Entry, which: DynamicDimensions) -> Self {
        let mut names = (0..).map(|number| format!("d{number}"));
        let of_input = |(input, stored): (&Port, &Shape)| {
            let shape = input.info.shape();
            let axis = |axis: usize| match which {
                DynamicDimensions::None => None,
                _ if input.unknown_rank || (shape.rank() == stored.rank() && input.dimensions[axis].is_some()) => {
                    names.next()
                }
                DynamicDimensions::DeclaredAndResized if stored.get(axis) != Some(&shape[axis]) => Some(String::new()),
                _ => None,
            };
            (0..shape.rank()).map(axis).collect()
        };
        Self(entry.info.inputs.iter().zip(&entry.stored_shapes).map(of_input).collect())
    }

    /// Fixes the dimensions whose names pass a test, and tells whether there were any.
    pub fn fix(&mut self, test: impl Fn(&String) -> bool) -> bool {
        self.0.iter_mut().flatten().filter_map(|name| name.take_if(|name| test(name))).count() > 0
    }

    pub fn add_inputs(&self, entry: &Entry, graph: &mut Graph) -> Result<Vec<ValueId>> {
        let add = |(input, names): (&Port, &Vec<Option<String>>)| {
            let size = |(&size, name): (&usize, &Option<String>)| {
                name.as_ref().map_or(size, |name| graph.dimension(name, size))
            };
            let dims: Vec<_> = input.info.shape().iter().zip(names).map(size).collect();
            Ok(graph.input(&input.name, input.info.with_shape(dims)?))
        };
        entry.info.inputs.iter().zip(&self.0).map(add).collect()
    }
}
