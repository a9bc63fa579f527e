//! Decides which composite layers, such as attention, are expanded into plain layers.
//!
//! A composite stays whole, unless backends that are preferred to the first one that takes it can do its work as plain
//! layers. So a GPU without a kernel for attention keeps the layer, and a backend for one custom operator changes nothing.

use std::sync::Arc;

use ulna_core::{Backend, Error, Graph, NodeView};

use super::partition;
use crate::passes::{Rewritten, expand, is_composite};

/// A graph of fixed shapes with the composites expanded that need it, if any does. Its subgraphs stay as they are.
pub fn expand_for(graph: &Graph, backends: &[Arc<dyn Backend>]) -> Result<Option<Rewritten>, Error> {
    let declined = graph.nodes().filter(|&node| is_composite(node) && !any_takes(&backends[..1], node));
    let declined = Vec::from_iter(declined);
    if declined.is_empty() {
        return Ok(None);
    }
    let uses = graph.use_counts();
    let mut chosen = Vec::new();
    for composite in declined {
        let alone = partition::cut(graph, &uses, &[composite.index()])?;
        let plain = expand(&alone.graph, &[0])?.graph;
        if prefers_plain_layers(composite, &plain, backends) {
            chosen.push(composite.index());
        }
    }
    if chosen.is_empty() {
        return Ok(None);
    }
    expand(graph, &chosen).map(Some)
}

fn prefers_plain_layers(composite: NodeView<'_>, plain: &Graph, backends: &[Arc<dyn Backend>]) -> bool {
    let Some(taker) = backends.iter().position(|backend| backend.takes(composite).is_ok()) else {
        return plain.nodes().all(|part| any_takes(backends, part));
    };
    // Matrix products outweigh everything else, and any arithmetic outweighs moving elements.
    let has_products = composite.multiply_adds() > 0;
    plain.nodes().all(|part| {
        let is_main_work = if has_products { part.multiply_adds() > 0 } else { part.layer().movement().is_none() };
        let candidates = if is_main_work { &backends[..taker] } else { &backends[..=taker] };
        any_takes(candidates, part)
    })
}

fn any_takes(backends: &[Arc<dyn Backend>], node: NodeView<'_>) -> bool {
    backends.iter().any(|backend| backend.takes(node).is_ok())
}
