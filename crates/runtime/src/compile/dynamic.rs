//! Plans a graph with dynamic dimensions: as segments, and the layers between them that measure dimensions.

#![warn(clippy::disallowed_methods)]

use std::sync::Arc;

use ulna_core::{Graph, Layer, NodeView};

use super::builder::{PlanBuilder, Role};
use super::compiler::{RUNTIME, summarize};
use super::partition::{self, Cut};
use super::{Action, Backends, BoundOutput, Control, KvCache, Plan, Segment, Update, cache_segments, kv_cache};
use crate::Error;

/// How far back a segment looks for its twin. A decoder repeats itself within a few blocks.
const MOST_COMPARED: usize = 16;

/// No backend compiles anything yet: each segment is compiled when its shapes are known.
pub fn plan(graph: &Graph, role: Role<'_>, backends: &Backends) -> Result<Arc<Plan>, Error> {
    if let Role::Entry { bindings } = role
        && !graph.nodes().any(NodeView::measures_dimensions)
        && cache_segments::may_cut(graph, backends)
        && let Some((graph, caches)) = kv_cache::add_room(graph, bindings, backends.f16_cache)?
    {
        return plan_with(&graph, &caches, role, backends);
    }
    plan_with(graph, &[], role, backends)
}

/// The same for a graph in which some caches have room.
fn plan_with(graph: &Graph, caches: &[KvCache], role: Role<'_>, backends: &Backends) -> Result<Arc<Plan>, Error> {
    let mut builder = PlanBuilder::dynamic(graph, role, caches);
    let bindings = role.bindings(graph);
    let all_layers = Vec::from_iter(0..graph.nodes().len());
    let groups = if graph.nodes().any(NodeView::measures_dimensions) {
        let is_plain = |&layer: &usize| !graph.node(layer).measures_dimensions();
        all_layers.chunk_by(|a, b| is_plain(a) && is_plain(b)).map(Vec::from).collect()
    } else if let Some(groups) = cache_segments::separate(graph, caches, backends) {
        groups
    } else {
        return Ok(Arc::new(builder.finish_as_one_segment(Segment::new(graph.clone(), all_layers, bindings))));
    };
    let mut recent: Vec<Arc<Segment>> = Vec::new();
    for (position, layers) in groups.iter().enumerate() {
        let first = graph.node(layers[0]);
        let summary = summarize([first], RUNTIME);
        if first.measures_dimensions() {
            let action = match first.layer() {
                Layer::ReadSizes(layer) => Action::ReadSizes(layer.sizes.clone()),
                _ => Action::Control(Control::of(graph, first, |_, inner, role| plan(inner, role, backends))?),
            };
            builder.push(layers[0], first.to_string(), action, &first.inputs, &first.outputs, summary);
            continue;
        }
        if let Some(&KvCache { axis, past, length, .. }) = caches.iter().find(|cache| cache.layer == layers[0]) {
            builder.push_update(first, Update::Cache { axis, past, length }, summary);
            continue;
        }
        let cut = partition::cut(graph, &builder.uses, layers)?;
        // Of the segments, only the last may overwrite an input: nothing reads it afterwards, and no later stage can fail.
        let mut own_bindings = Vec::new();
        if position + 1 == groups.len() {
            own_bindings.extend(bindings.iter().filter_map(|&binding| binding_within(&cut, graph, binding)));
        }
        let mut segment = Segment::new(cut.graph.into_owned(), layers.clone(), own_bindings);
        segment.share_plans_with_twin(&recent[recent.len().saturating_sub(MOST_COMPARED)..]);
        let segment = Arc::new(segment);
        recent.push(Arc::clone(&segment));
        builder.push(layers[0], first.to_string(), Action::Segment(segment), &cut.inputs, &cut.outputs, summary);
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
