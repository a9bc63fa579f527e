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

use rewriter::{Replacement, Rewriter, Rule, live_use_counts, rewrite};
use ulna_core::layers::{If, While};
use ulna_core::{Budget, Error, Graph, Layer, Limits, Node};

/// The first rule that applies to a layer replaces it, and what it adds meets all rules again.
const RULES: &[Rule] = &[
    optimize_bodies,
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
    let mut graph = rewrite(graph, RULES, budget)?;
    if graph.nodes().any(|node| movement::is_reshape_in_effect(&graph, &node)) {
        graph = rewrite(&graph, LAST_RULES, budget)?;
    }
    drop_dead_layers(graph)
}

/// Lets a rule give up with `?` where a condition does not hold.
fn only_if(holds: bool) -> Option<()> {
    holds.then_some(())
}

fn drop_dead_layers(graph: Graph) -> Result<Graph, Error> {
    let uses = live_use_counts(&graph);
    let all_live = graph.nodes().all(|node| node.outputs.iter().any(|value| uses[value.index()] > 0));
    if all_live { Ok(graph) } else { rewrite(&graph, &[], &Budget::default()) }
}

fn optimize_bodies(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let optimized = |graph: &Graph| optimize_within(graph, &rewriter.budget).ok().map(Arc::new);
    let layer: Layer = match &node.layer {
        Layer::If(layer) => If::new(optimized(&layer.then_branch)?, optimized(&layer.else_branch)?).into(),
        Layer::While(layer) => {
            let layer = While::new(optimized(&layer.condition)?, optimized(&layer.body)?);
            if let Some(results) = loops::hoist_projections(rewriter, node, &layer) {
                return Some(results);
            }
            layer.into()
        }
        _ => return None,
    };
    rewriter.replace_finally(node, layer)
}
