//! Plans a graph with dynamic dimensions: as segments, and the layers between them that measure dimensions.

use std::sync::Arc;

use ulna_core::{Graph, Layer, NodeView};

use super::builder::{PlanBuilder, Role};
use super::compiler::{RUNTIME, summarize};
use super::partition::{self, Cut};
use super::{Action, BoundOutput, Control, Plan, Segment};
use crate::Error;

/// No backend is asked yet: each segment is compiled when its shapes are known.
pub fn plan(graph: &Graph, role: Role<'_>) -> Result<Arc<Plan>, Error> {
    let mut builder = PlanBuilder::dynamic(graph, role);
    let bindings = role.bindings(graph);
    if !graph.nodes().any(NodeView::measures_dimensions) {
        return Ok(Arc::new(builder.finish_as_one_segment(Segment::new(graph.clone(), 0, bindings))));
    }
    let layers = Vec::from_iter(0..graph.nodes().len());
    let measures = |layer: usize| graph.node(layer).measures_dimensions();
    for run in layers.chunk_by(|&a, &b| !measures(a) && !measures(b)) {
        let first = graph.node(run[0]);
        let summary = summarize([first], RUNTIME);
        if first.measures_dimensions() {
            let action = match first.layer() {
                Layer::ReadSizes(layer) => Action::ReadSizes(layer.sizes.clone()),
                _ => Action::Control(Control::of(graph, first, |_, inner, role| plan(inner, role))?),
            };
            builder.push(run[0], first.to_string(), action, &first.inputs, &first.outputs, summary);
            continue;
        }
        let cut = partition::cut(graph, &builder.uses, run)?;
        // Only the last stage may overwrite an input: nothing reads it afterwards, and no later stage can fail.
        let mut own_bindings = Vec::new();
        if run.last() == layers.last() {
            own_bindings.extend(bindings.iter().filter_map(|&binding| binding_within(&cut, graph, binding)));
        }
        let action = Action::Segment(Arc::new(Segment::new(cut.graph.into_owned(), run[0], own_bindings)));
        builder.push(run[0], first.to_string(), action, &cut.inputs, &cut.outputs, summary);
    }
    Ok(Arc::new(builder.finish()))
}

/// A binding of the whole graph as one of a part, if the part has both its ends and no other result needs them.
fn binding_within(part: &Cut<'_>, whole: &Graph, binding: BoundOutput) -> Option<BoundOutput> {
    let (output, input) = (whole.outputs()[binding.output].value, whole.inputs()[binding.input].value);
    if whole.results().filter(|&result| result == output || result == input).count() > 1 {
        return None;
    }
    Some(BoundOutput {
        output: part.outputs.iter().position(|&value| value == output)?,
        input: part.inputs.iter().position(|&value| value == input)?,
    })
}
