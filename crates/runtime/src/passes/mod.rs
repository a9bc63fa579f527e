//! Graph passes. Each is a [`Rule`] for one layer, and all share one walk over the graph, so that their cost is that
//! of copying it.

mod activations;
mod constants;
mod layout;
mod loops;
mod movement;
mod normalization;
mod rewriter;
mod windows;

use std::sync::Arc;

use rewriter::{Replacement, Rewriter, Rule, is_live, live_use_counts, rewrite};
use ulna_core::{Budget, Error, Graph, Layer, Limits};

/// The first rule that applies to a layer replaces it, and what it adds meets all rules again.
const RULES: &[Rule] = &[
    loops::hoist_projections,
    constants::gather_first,
    constants::resolve_dequantized,
    constants::fold,
    movement::drop_identities,
    movement::permute_as_transpose,
    movement::merge_transposes,
    movement::merge_transposes_across_a_reshape,
    movement::merge_reshapes,
    movement::drop_broadcasts,
    layout::lower_channels_first,
    layout::sink_transposes,
    windows::fold_padding,
    windows::dilate,
    normalization::expand_batch_normalization,
    normalization::fold_into_weights,
    activations::min_max_as_clamps,
    activations::fuse,
];

/// A transpose that has become a reshape can no longer cancel, so these come after all others.
const LAST_RULES: &[Rule] = &[movement::transpose_as_reshape, movement::merge_reshapes, movement::drop_identities];

/// A graph that gives the same answers with less work, and has its channels last.
///
/// Integer results stay the same to the bit. Floats may be rounded in another order. Inputs, outputs and states keep
/// their names and positions. Constants are folded for as long as they fit in the default [`Limits`].
pub fn optimize(graph: &Graph) -> Result<Graph, Error> {
    optimize_within(graph, &Budget::new(&Limits::default()))
}

pub(crate) fn optimize_within(graph: &Graph, budget: &Budget) -> Result<Graph, Error> {
    let _span = tracing::debug_span!("optimize").entered();
    let mut graph = rewrite(graph, RULES, true, budget)?;
    if graph.nodes().any(|node| movement::is_reshape_in_effect(&graph, &node)) {
        graph = rewrite(&graph, LAST_RULES, false, budget)?;
    }
    drop_dead_layers(graph)
}

/// Lets a rule give up with `?` where a condition does not hold.
fn only_if(holds: bool) -> Option<()> {
    holds.then_some(())
}

fn drop_dead_layers(graph: Graph) -> Result<Graph, Error> {
    let uses = live_use_counts(&graph);
    let all_live = graph.nodes().all(|node| is_live(node, &uses));
    if all_live { Ok(graph) } else { rewrite(&graph, &[], false, &Budget::default()) }
}

/// A layer whose branches, or condition and body, are optimized.
fn with_optimized_graphs(layer: &Layer, budget: &Budget) -> Result<Layer, Error> {
    let mut layer = layer.clone();
    let graphs = match &mut layer {
        Layer::If(layer) => [&mut layer.then_branch, &mut layer.else_branch],
        Layer::While(layer) => [&mut layer.condition, &mut layer.body],
        _ => return Ok(layer),
    };
    for graph in graphs {
        *graph = Arc::new(optimize_within(graph, budget)?);
    }
    Ok(layer)
}
