//! Graph passes. Each is a [`Rule`] for one layer, and all share one walk over the graph, so that their cost is that
//! of copying it.

#![warn(clippy::disallowed_methods)]

mod activations;
mod assumptions;
mod attention;
mod blocks;
mod constants;
mod diagonals;
mod dynamic_range;
mod expansion;
mod formulas;
mod gated;
mod half;
mod invariants;
mod layer_normalization;
mod layout;
mod loops;
mod masks;
mod movement;
mod normalization;
mod planar;
mod quantization;
mod ramps;
mod resizing;
mod rewriter;
mod rotary;
mod rows;
mod subgraph_constants;
mod windows;

use std::borrow::Cow;
use std::collections::HashMap;

pub(crate) use expansion::is_composite;
pub(crate) use rewriter::Rewritten;
use rewriter::{Pass, Replacement, Rewriter, Rule, is_live, live_use_counts, rewrite};
use ulna_core::layers::BinaryOperation;
use ulna_core::{Budget, DataType, Error, Graph, Layer, Limits, NodeView, Tensor};

type Test = fn(&Graph) -> bool;

/// These settle the types first, each in a walk of its own and only in a graph that passes its test. The first two fold
/// no constants, and so see weights as they are stored.
const TYPE_RULES: [(Test, &[Rule]); 4] = [
    (blocks::applies_to, &[blocks::fuse]),
    (dynamic_range::applies_to, &[dynamic_range::quantize_before_transpose, dynamic_range::read_transposed]),
    (half::applies_to, &[half::widen]),
    (
        quantization::applies_to,
        &[
            constants::fold,
            movement::drop_identities,
            movement::merge_reshapes,
            quantization::move_integers,
            quantization::fold_pairs,
        ],
    ),
];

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
    dynamic_range::quantize_before_transpose,
    dynamic_range::read_transposed,
    dynamic_range::fuse,
    dynamic_range::fold_scales,
    layout::lower_channels_first,
    layout::sink_transposes,
    planar::sample_planes,
    planar::pool_volumes,
    windows::fold_padding,
    windows::dilate,
    normalization::expand_batch_normalization,
    normalization::expand_transposed_instance_normalization,
    normalization::fold_into_weights,
    normalization::fold_from_residual,
    activations::min_max_as_clamps,
    activations::fuse,
];

/// These make composite layers. A backend that has no kernel for one gets its [`expansion`].
const FUSION_RULES: &[Rule] = &[
    movement::drop_identities,
    movement::merge_reshapes,
    gated::fuse,
    layer_normalization::fuse,
    rotary::fuse,
    rotary::join_unturned_rest,
    attention::fuse,
    attention::read_operands_in_place,
    masks::drop_dense_mask,
];

/// A transpose that has become a reshape can no longer cancel, nor can anything fold into a convolution that has moved.
/// So these come after all others.
const LAST_RULES: &[Rule] = &[
    movement::transpose_as_reshape,
    movement::merge_reshapes,
    movement::drop_identities,
    resizing::convolve_first,
    planar::filter_to_planes,
];

/// A graph that gives the same answers with less work, and has its channels last.
///
/// Integer results stay the same to the bit, but for those of a [fusible](ulna_core::layers::Quantize::fusible)
/// quantization. Floats may be rounded in another order, `f16` less often, and the input of a
/// [fusible](ulna_core::layers::DynamicQuantize::fusible) dynamic quantization row by row. Inputs, outputs and states keep
/// their names and positions. Constants are folded for as long as they fit in the default [`Limits`].
pub fn optimize(graph: &Graph) -> Result<Graph, Error> {
    let budget = Budget::new(&Limits::default());
    finish(simplify(graph, &budget)?, Fusions::Proved, &budget)
}

/// Which fused layers are made.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fusions {
    /// Those that are right at all sizes.
    Proved,
    /// Also those that [assume](assumptions) sizes to be equal.
    All,
}

/// The passes before fusion.
pub(crate) fn simplify(graph: &Graph, budget: &Budget) -> Result<Graph, Error> {
    let _span = tracing::debug_span!("optimize").entered();
    let mut typed = Cow::Borrowed(graph);
    // Weights in blocks must move into branches and loops before constant folding widens them.
    if blocks::applies_to(graph) && has_subgraphs(graph) {
        let pass = Pass { subgraphs: Some(&|inner| Ok(inner.clone())), ..Pass::of(&[]) };
        typed = Cow::Owned(rewrite(graph, pass, budget)?.graph);
    }
    for (_, rules) in TYPE_RULES.iter().filter(|(applies_to, _)| applies_to(graph)) {
        typed = Cow::Owned(rewrite(&typed, Pass::of(rules), budget)?.graph);
    }
    let pass = Pass { subgraphs: Some(&|inner| simplify(inner, budget)), ..Pass::of(RULES) };
    drop_dead_layers(rewrite(&typed, pass, budget)?.graph)
}

/// The passes that follow [`simplify`].
pub(crate) fn finish(mut graph: Graph, fusions: Fusions, budget: &Budget) -> Result<Graph, Error> {
    let _span = tracing::debug_span!("fuse").entered();
    let fuses = graph.nodes().any(|node| may_end_a_fused_layer(&node));
    if fuses || has_subgraphs(&graph) {
        let pass = Pass {
            may_assume: fusions == Fusions::All,
            uses_equalities: true,
            subgraphs: Some(&|inner| finish(inner.clone(), fusions, budget)),
            ..Pass::of(if fuses { FUSION_RULES } else { &[] })
        };
        graph = rewrite(&graph, pass, budget)?.graph;
    }
    if rows::applies_to(&graph) {
        graph = rewrite(&graph, Pass { uses_equalities: true, ..Pass::of(&[rows::select_first]) }, budget)?.graph;
    }
    if graph.nodes().any(|node| has_last_rule(&graph, node)) {
        graph = rewrite(&graph, Pass::of(LAST_RULES), budget)?.graph;
    }
    drop_dead_layers(graph)
}

/// Optimizes the loops of a graph that has just been given real sizes. Only these tell how many rounds a loop has, and
/// whether the results of all rounds fit in memory.
pub(crate) fn optimize_loops(graph: &Graph, budget: &Budget) -> Result<Graph, Error> {
    let rules: &[Rule] = &[loops::unroll_short, loops::fold_small, loops::hoist_projections];
    let pass = Pass { subgraphs: Some(&|inner| fold_and_hoist(inner, budget)), ..Pass::of(rules) };
    drop_dead_layers(rewrite(graph, pass, budget)?.graph)
}

/// Layers that read only sizes have become constant, and would give the same results in every round.
fn fold_and_hoist(subgraph: &Graph, budget: &Budget) -> Result<Graph, Error> {
    let rules: &[Rule] = &[constants::fold, loops::hoist_projections];
    let pass = Pass { subgraphs: Some(&|inner| fold_and_hoist(inner, budget)), ..Pass::of(rules) };
    drop_dead_layers(rewrite(subgraph, pass, budget)?.graph)
}

/// A graph of fixed shapes with plain layers in the place of the composites at some positions, which are in order.
pub(crate) fn expand(graph: &Graph, composites: &[usize]) -> Result<Rewritten, Error> {
    rewrite(graph, Pass { expanded: composites, ..Pass::of(&[]) }, &Budget::default())
}

/// For each layer of an optimized graph at which a pattern nearly ends, why it was not fused. Subgraphs are left out.
pub(crate) fn missed_fusions(graph: &Graph) -> Result<HashMap<usize, &'static str>, Error> {
    let pass = Pass { may_assume: true, uses_equalities: true, ..Pass::of(FUSION_RULES) };
    Ok(rewrite(graph, pass, &Budget::default())?.missed_fusions)
}

fn has_subgraphs(graph: &Graph) -> bool {
    graph.nodes().any(|node| node.layer().subgraphs().next().is_some())
}

fn has_last_rule(graph: &Graph, node: NodeView<'_>) -> bool {
    movement::is_reshape_in_effect(graph, &node)
        || resizing::gains_by_convolving_first(graph, &node)
        || planar::transposed_filter_bank(graph, &node).is_some()
}

/// Spares the walk for the many graphs that have no product of floats.
fn may_end_a_fused_layer(node: &NodeView<'_>) -> bool {
    let is_product = match node.layer() {
        Layer::ElementwiseBinary(layer) => matches!(layer.operation, BinaryOperation::Mul | BinaryOperation::Div),
        layer => matches!(layer, Layer::Attention(_) | Layer::BatchMatMul(_) | Layer::LayerNormalization(_)),
    };
    is_product && node.output(0).data_type() == DataType::F32
}

/// Lets a rule give up with `?` where a condition does not hold.
fn only_if(holds: bool) -> Option<()> {
    holds.then_some(())
}

/// The first number of a constant, if an `f32` equals it.
fn exact_f32(constant: &Tensor) -> Option<f32> {
    let number = constant.to_f64()[0];
    (f64::from(number as f32) == number).then_some(number as f32)
}

fn drop_dead_layers(graph: Graph) -> Result<Graph, Error> {
    let uses = live_use_counts(&graph);
    let all_live = graph.nodes().all(|node| is_live(node, &uses));
    if all_live { Ok(graph) } else { Ok(rewrite(&graph, Pass::of(&[]), &Budget::default())?.graph) }
}
