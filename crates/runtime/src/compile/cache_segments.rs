//! Keeps a growing cache from changing the plans of the layers that have weights.
//!
//! A decoder's KV cache is longer at each token, but only its attention layers see that. So these get segments of their
//! own, and the other segments keep their plans from token to token.

#![warn(clippy::disallowed_methods)]

use std::collections::HashSet;

use ulna_core::dynamic::{Dimension, Dimensions, dimensions_of, sizes_of};
use ulna_core::layers::{Concat, UpdateCache};
use ulna_core::{Graph, Layer, NodeView, Size};

use super::partition::{self, Owner};
use super::{Backends, KvCache};

/// The layers in groups that can run in turn, if a cache grows and only some groups depend on its length. The update of
/// each of the `caches` that have room is a group of its own.
pub fn separate(graph: &Graph, caches: &[KvCache], backends: &Backends) -> Option<Vec<Vec<usize>>> {
    let lengths = Vec::from_iter(graph.nodes().filter_map(|node| cache_length(graph, node)));
    if (lengths.is_empty() && caches.is_empty()) || !may_cut(graph, backends) {
        return None;
    }
    let cache_sizes = CacheSizes::find(graph);
    if caches.is_empty() && !lengths.iter().any(|&length| cache_sizes.contains(length)) {
        return None;
    }
    // Assumptions go first, as a shape rule may fail only because one of them does.
    let (assumptions, layers): (Vec<_>, Vec<_>) =
        (0..graph.nodes().len()).partition(|&layer| matches!(graph.node(layer).layer(), Layer::AssumeSizes(_)));
    // Two kinds of layers are grouped as those of two backends are.
    let mut kinds = Vec::new();
    for &layer in &layers {
        let follows_cache = all_sizes(graph.node(layer)).any(|size| cache_sizes.contains(size));
        let is_in_place = caches.binary_search_by_key(&layer, |cache| cache.layer).is_ok();
        kinds.push(if is_in_place { Owner::Update } else { Owner::Backend(usize::from(!follows_cache)) });
    }
    let groups = partition::group(graph, &layers, &kinds, 2).into_iter().map(|(_, members)| members);
    let groups = keep_views_with_readers(graph, caches, [assumptions].into_iter().chain(groups).collect());
    Some(groups.into_iter().filter(|group| !group.is_empty()).collect())
}

/// Moves each view of a buffer to the first group that reads it. As a group's result, it would be a copy of the cache.
fn keep_views_with_readers(graph: &Graph, caches: &[KvCache], groups: Vec<Vec<usize>>) -> Vec<Vec<usize>> {
    let mut group_of = vec![0; graph.nodes().len()];
    for (group, layers) in groups.iter().enumerate() {
        layers.iter().for_each(|&layer| group_of[layer] = group);
    }
    let mut viewed = HashSet::<_>::from_iter(caches.iter().map(|cache| graph.node(cache.layer).outputs[0]));
    let mut views = HashSet::new();
    for node in graph.nodes() {
        let is_view =
            matches!(node.layer(), Layer::Cast(_) | Layer::Dequantize(_) | Layer::Reshape(_) | Layer::Slice(_));
        if is_view && viewed.contains(&node.inputs[0]) {
            viewed.insert(node.outputs[0]);
            views.insert(node.index());
        }
    }
    let mut first_reader = vec![usize::MAX; graph.value_count()];
    for node in graph.nodes().rev() {
        if views.contains(&node.index()) {
            let reader = first_reader[node.outputs[0].index()];
            let joins_update =
                groups.get(reader).is_some_and(|layers| caches.iter().any(|cache| layers[0] == cache.layer));
            if reader != usize::MAX && !joins_update {
                group_of[node.index()] = reader;
            }
        }
        for input in &node.inputs {
            first_reader[input.index()] = first_reader[input.index()].min(group_of[node.index()]);
        }
    }
    let mut regrouped = vec![Vec::new(); groups.len()];
    for (layer, &group) in group_of.iter().enumerate() {
        regrouped[group].push(layer);
    }
    regrouped
}

/// The dynamic size along which a layer appends to one of the graph's inputs.
fn cache_length(graph: &Graph, node: NodeView<'_>) -> Option<Size> {
    let (Layer::Concat(Concat { axis, .. }) | Layer::UpdateCache(UpdateCache { axis, .. })) = node.layer() else {
        return None;
    };
    let shape = node.input(0).dims();
    let length = shape[shape.axis(*axis)?];
    (graph.producer(node.inputs[0]).is_none() && length.is_dynamic()).then_some(length)
}

pub fn may_cut(graph: &Graph, backends: &Backends) -> bool {
    // Each cut would be a round trip to the device.
    let copies = backends.available.iter().any(|backend| backend.copies_tensors());
    // Such a layer writes in place only in the last segment.
    let updates = graph.nodes().any(|node| matches!(node.layer(), Layer::DynamicUpdateSlice(_)));
    // A backend must see all weights at once to refuse them before it has packed any.
    let may_be_refused = graph.weight_bytes() > backends.limits.memory_bytes / 2;
    !(copies || updates || may_be_refused)
}

/// The sizes that may change while all layers with weights keep their shapes: a flag for each of the graph's entries.
struct CacheSizes(Vec<bool>);

impl CacheSizes {
    fn find(graph: &Graph) -> Self {
        let dimensions = dimensions_of(graph);
        let seen = dimensions
            .roots(&Vec::from_iter(graph.nodes().filter(|&node| has_constant_weights(node)).flat_map(all_sizes)));
        let mut flags: Vec<bool> = Vec::new();
        for (position, entry) in dimensions.entries().iter().enumerate() {
            flags.push(match *entry {
                Dimension::Free { .. } | Dimension::Measured => !seen.contains(&position),
                Dimension::Constant(_) => false,
                Dimension::Formula(_, [a, b]) => flags[a] || flags[b],
            });
        }
        Self(flags)
    }

    fn contains(&self, size: Size) -> bool {
        Dimensions::index_of(size).and_then(|position| self.0.get(position)) == Some(&true)
    }
}

fn has_constant_weights(node: NodeView<'_>) -> bool {
    let multiplies = node.layer().has_weights()
        || matches!(
            node.layer(),
            Layer::BlockFullyConnected(_) | Layer::IntegerConvolution2d(_) | Layer::IntegerMatMul(_)
        );
    multiplies && node.constant(1).is_some()
}

/// The sizes of a layer's tensors, and those in its descriptor.
fn all_sizes(node: NodeView<'_>) -> impl Iterator<Item = Size> {
    let shapes = node.input_infos().chain(node.output_infos()).flat_map(|info| info.dims().to_vec());
    shapes.chain(sizes_of(node.layer()))
}
