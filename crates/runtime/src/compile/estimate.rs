//! Estimates whether the layers that have fallen to `cpu-ref` will matter.
//!
//! The rates are those of one desktop core, roughly. Only their ratios count.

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
            let reason = preferred.supports(node).err().unwrap_or_else(|| "it did not keep the layer".into());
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

    /// One for each kind of layer that is likely to take over a tenth of a run.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let least_ns = NOTABLE_NS.max(NOTABLE_SHARE * self.total_ns);
        self.kinds.iter().filter(move |kind| kind.ns > least_ns).map(|Kind { name, ns, refusal }| {
            let percent = 100.0 * ns / self.total_ns;
            format!("{name} runs on {REFERENCE}, and may take {percent:.0}% of the time; {refusal}")
        })
    }

    fn add_kind(&mut self, kind: Kind) {
        match self.kinds.iter_mut().find(|known| known.name == kind.name) {
            Some(known) => known.ns += kind.ns,
            None => self.kinds.push(kind),
        }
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
