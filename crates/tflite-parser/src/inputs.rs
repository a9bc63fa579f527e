//! Which dimensions of a signature's inputs are dynamic in its graph.

use ulna_core::{Graph, Port, ValueId};

use crate::DynamicDimensions;
use crate::signature::Entry;
use ulna_import::Result;

/// For each input and axis, the name of its dimension if that is dynamic.
pub struct DynamicAxes(Vec<Vec<Option<String>>>);

impl DynamicAxes {
    pub fn new(entry: &Entry, which: DynamicDimensions) -> Self {
        let mut names = (0..).map(|number| format!("d{number}"));
        let mut all = Vec::new();
        for (input, stored) in entry.info.inputs.iter().zip(&entry.stored_shapes) {
            let shape = input.info.dims();
            let mut axes = vec![None; shape.rank()];
            for (axis, name) in axes.iter_mut().enumerate() {
                let is_declared =
                    input.unknown_rank || (shape.rank() == stored.rank() && input.dimensions[axis].is_some());
                let is_resized = stored.get(axis).is_none_or(|&size| shape[axis] != size);
                if is_declared && which != DynamicDimensions::None {
                    *name = names.next();
                } else if is_resized && which == DynamicDimensions::DeclaredAndResized {
                    *name = Some(String::new());
                }
            }
            all.push(axes);
        }
        Self(all)
    }

    /// Fixes the dimensions whose names pass a test, and tells whether there were any.
    pub fn fix(&mut self, test: impl Fn(&String) -> bool) -> bool {
        self.0.iter_mut().flatten().filter_map(|name| name.take_if(|name| test(name))).count() > 0
    }

    pub fn add_inputs(&self, entry: &Entry, graph: &mut Graph) -> Result<Vec<ValueId>> {
        let add = |(input, names): (&Port, &Vec<Option<String>>)| {
            let mut dims = input.info.dims().to_vec();
            for (size, name) in dims.iter_mut().zip(names) {
                if let (Some(name), Some(default)) = (name, size.fixed()) {
                    *size = graph.dimension(name, default);
                }
            }
            Ok(graph.input(&input.name, input.info.with_dims(dims)?))
        };
        entry.info.inputs.iter().zip(&self.0).map(add).collect()
    }
}
