//! Estimates whether the layers that have fallen to `cpu-ref` will matter.
//!
//! The rates are those of one desktop core, roughly. Only their ratios count.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

use ulna_core::{Backend, Graph, NodeView};

const REFERENCE: &str = "cpu-ref";
const FAST_MULTIPLY_ADDS_PER_NS: f64 = 50.0;
const FAST_BYTES_PER_NS: f64 = 20.0;
const REFERENCE_FLOAT_MULTIPLY_ADDS_PER_NS: f64 = 10.0;
const REFERENCE_INTEGER_MULTIPLY_ADDS_PER_NS: f64 = 1.0;
const REFERENCE_NS_PER_UNIT_OF_WORK: f64 = 2.0;
/// The share of a run, and the time, from which a kind of layer is worth a warning.
const NOTABLE_SHARE: f64 = 0.1;
const NOTABLE_NS: f64 = 50_000.0;

#[derive(Clone, Default)]
pub struct Fallbacks {
    /// Of all layers, on any backend.
    total_ns: f64,
    kinds: Vec<Kind>,
}

/// The layers of one kind on `cpu-ref`.
#[derive(Clone)]
struct Kind {
    name: &'static str,
    ns: f64,
    /// What the preferred backend has against the first of them.
    refusal: String,
}

impl Fallbacks {
    /// Counts a partition.
    pub fn add(&mut self, graph: &Graph, backend: &str, preferred: &dyn Backend) {
        if backend != REFERENCE || preferred.id() == REFERENCE {
            self.total_ns += graph.nodes().map(fast_ns).sum::<f64>();
            return;
        }
        for node in graph.nodes() {
            let reason = preferred.takes(node).err().unwrap_or_else(|| "it did not keep the layer".into());
            let operator = node.operator().map(|operator| format!(", from {operator}")).unwrap_or_default();
            let refusal = format!("{} declined {node}{operator}: {reason}", preferred.id());
            self.total_ns += reference_ns(node);
            self.add_kind(Kind { name: node.layer().kind(), ns: reference_ns(node), refusal });
        }
    }

    pub fn append(&mut self, other: &Self) {
        self.total_ns += other.total_ns;
        for kind in &other.kinds {
            self.add_kind(kind.clone());
        }
    }

    /// The kinds of layer that are likely to take over a tenth of the time.
    fn notable(&self) -> impl Iterator<Item = &Kind> {
        let least_ns = NOTABLE_NS.max(NOTABLE_SHARE * self.total_ns);
        self.kinds.iter().filter(move |kind| kind.ns > least_ns)
    }

    /// `whole` is what the layers that were counted take.
    fn warning(&self, Kind { name, ns, refusal }: &Kind, whole: &str) -> String {
        let percent = 100.0 * ns / self.total_ns;
        format!("{name} runs on {REFERENCE}, and may take {percent:.0}% of {whole}; {refusal}")
    }

    fn add_kind(&mut self, kind: Kind) {
        match self.kinds.iter_mut().find(|known| known.name == kind.name) {
            Some(known) => known.ns += kind.ns,
            None => self.kinds.push(kind),
        }
    }
}

/// The kinds of layer of which one model has warned.
#[derive(Default)]
pub struct FallbackWarnings(Mutex<HashSet<&'static str>>);

impl FallbackWarnings {
    /// Warns of a whole signature at its default shapes, and gives the warnings.
    pub fn at_load(&self, fallbacks: &Fallbacks) -> Vec<String> {
        let mut warnings = Vec::new();
        for kind in fallbacks.notable() {
            let warning = fallbacks.warning(kind, "the time");
            tracing::warn!("{warning}");
            self.remember(kind);
            warnings.push(warning);
        }
        warnings
    }

    /// Warns of further kinds in a segment at the shapes of a run. The default ones are often too small to show them.
    pub fn at_new_shapes(&self, fallbacks: &Fallbacks) {
        for kind in fallbacks.notable() {
            if self.remember(kind) {
                tracing::warn!("{}", fallbacks.warning(kind, "its segment's time at these shapes"));
            }
        }
    }

    /// Tells whether the kind is new.
    fn remember(&self, kind: &Kind) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(kind.name)
    }
}

fn fast_ns(node: NodeView<'_>) -> f64 {
    let cost = node.cost();
    (cost.multiply_adds as f64 / FAST_MULTIPLY_ADDS_PER_NS).max(cost.bytes as f64 / FAST_BYTES_PER_NS)
}

fn reference_ns(node: NodeView<'_>) -> f64 {
    let cost = node.cost();
    let rate = if cost.integer { REFERENCE_INTEGER_MULTIPLY_ADDS_PER_NS } else { REFERENCE_FLOAT_MULTIPLY_ADDS_PER_NS };
    cost.multiply_adds as f64 / rate + node.work() as f64 * REFERENCE_NS_PER_UNIT_OF_WORK
}
