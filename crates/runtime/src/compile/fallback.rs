//! What runs where the sizes break a graph's [assumptions](ulna_core::layers::AssumeSizes).
//!
//! Fusions and parsers both make them. So the first resort is the same dynamic graph with only the fusions that are proved,
//! and the second is the model's file, read for just these shapes.

use std::borrow::Cow;
use std::sync::Arc;

use ulna_core::{Budget, Graph, Shape};

use super::{Entry, LruCache};
use crate::options::Optimized;
use crate::passes::{Fusions, finish};
use crate::{Error, Model};

/// A signature's graph before fusion. It is compiled when a run first needs it.
pub struct Unfused {
    graph: Graph,
    entry: LruCache<Entry, 1>,
}

impl Unfused {
    pub fn new(graph: Graph) -> Self {
        Self { graph, entry: LruCache::default() }
    }

    fn entry(&self, model: &Model) -> Result<Arc<Entry>, Error> {
        if let Some(known) = self.entry.find(|_| true) {
            return Ok(known);
        }
        let budget = Budget::new(&model.0.options.limits);
        let graph = Cow::Owned(finish(self.graph.clone(), Fusions::Proved, &budget)?);
        let (entry, _) =
            Entry::compile(&Optimized { graph, unfused: None }, &model.0.options, &model.0.backends, &budget)?;
        Ok(self.entry.insert(Arc::new(entry)))
    }
}

/// The entry to try for some shapes after the assumptions of `broken` have failed, if any is left.
pub fn after(broken: &Entry, model: &Model, signature: usize, shapes: &[Shape]) -> Result<Option<Arc<Entry>>, Error> {
    tracing::debug!("the sizes break an assumption of the graph");
    if let Some(unfused) = &broken.unfused {
        return unfused.entry(model).map(Some);
    }
    if broken.has_fixed_inputs() {
        return Ok(None);
    }
    model.fixed_entry_for(signature, shapes)
}
