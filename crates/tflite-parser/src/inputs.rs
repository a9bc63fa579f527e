//! Which dimensions of a signature's inputs are dynamic in its graph.

use ulna_core::{Graph, ValueId};
use ulna_import::{Axis, InputAxes, Result};

use crate::DynamicDimensions;
use crate::signature::Entry;

pub fn axes(entry: &Entry, which: DynamicDimensions) -> InputAxes {
    let mut names = (0..).map(|number| format!("d{number}"));
    let mut inputs = Vec::new();
    for (input, stored) in entry.info.inputs.iter().zip(&entry.stored_shapes) {
        let shape = input.info.dims();
        let mut axes = Vec::new();
        for (axis, &size) in shape.iter().enumerate() {
            let is_declared = input.unknown_rank || (shape.rank() == stored.rank() && input.dimensions[axis].is_some());
            let is_resized = stored.get(axis).is_none_or(|&stored| size != stored);
            let name = if is_declared && which != DynamicDimensions::None {
                names.next()
            } else if is_resized && which == DynamicDimensions::DeclaredAndResized {
                Some(String::new())
            } else {
                None
            };
            axes.push(Axis { size: size.fixed(), name });
        }
        inputs.push(axes);
    }
    InputAxes(inputs)
}

/// Adds a signature's inputs to a new graph.
pub fn add(entry: &Entry, axes: &InputAxes, graph: &mut Graph) -> Result<Vec<ValueId>> {
    let mut values = Vec::new();
    // The file has a size for every axis, so none is guessed.
    for (input, dims) in entry.info.inputs.iter().zip(axes.declare(graph, 1)) {
        values.push(graph.input(&input.name, input.info.with_dims(dims)?));
    }
    Ok(values)
}
