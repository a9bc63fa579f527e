//! Layers whose shapes are all known before the first of them runs, and so are planned together.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use ulna_core::dynamic::{Resolver, Sizes, resolve, sizes_of, with_sizes};
use ulna_core::{Budget, Graph, Layer, Shape, Size, TensorInfo};

use super::prepared::Prepared;
use super::{Backends, BoundOutput, Compiler, LruCache, Plan, Report};
use crate::Error;
use crate::passes::optimize_loops;

/// How many plans of one segment a model keeps, besides those that its sessions are using.
const KEPT_PLANS: usize = 8;

pub struct Segment {
    pub graph: Graph,
    /// The position of each of its layers in the graph that it was cut from.
    pub layers: Vec<usize>,
    /// The dynamic sizes in its descriptors. With the shapes of its inputs, they decide the plan.
    symbols: Vec<Size>,
    bindings: Vec<BoundOutput>,
    plans: Arc<Plans>,
}

/// What segments that compute the same share.
#[derive(Default)]
struct Plans {
    prepared: Mutex<Option<Prepared>>,
    recent: LruCache<Specialized, KEPT_PLANS>,
}

/// A segment at one set of shapes.
pub struct Specialized {
    shapes: Vec<Shape>,
    numbers: Vec<Option<i64>>,
    pub plan: Arc<Plan>,
    /// What the plan and one frame for it take.
    pub budget: Budget,
    pub report: Report,
}

impl Segment {
    pub fn new(graph: Graph, layers: Vec<usize>, bindings: Vec<BoundOutput>) -> Self {
        let dynamic = graph.nodes().filter(|node| !node.is_fixed());
        let mut seen = HashSet::new();
        let mut symbols = Vec::from_iter(dynamic.flat_map(|node| sizes_of(node.layer())));
        symbols.retain(|&size| size.is_dynamic() && seen.insert(size));
        Self { graph, layers, symbols, bindings, plans: Arc::default() }
    }

    /// If one of some segments of the same graph computes the same, its plans serve this one too.
    pub fn share_plans_with_twin(&mut self, others: &[Arc<Self>]) {
        if let Some(twin) = others.iter().find(|other| other.is_twin_of(self)) {
            self.plans = Arc::clone(&twin.plans);
        }
    }

    fn is_twin_of(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.graph, &other.graph);
        self.bindings == other.bindings
            && (own.nodes().len(), own.value_count()) == (theirs.nodes().len(), theirs.value_count())
            && self.has_the_layers_of(other)
            && (own.inputs(), own.outputs()) == (theirs.inputs(), theirs.outputs())
            && own.values().all(|value| is_alike(own.info(value), theirs.info(value)))
            && own.values().all(|value| own.constant_value(value) == theirs.constant_value(value))
    }

    /// Whether the layers of two segments differ only in which dynamic sizes their descriptors have.
    fn has_the_layers_of(&self, other: &Self) -> bool {
        let renamed: HashMap<_, _> = other.symbols.iter().copied().zip(self.symbols.iter().copied()).collect();
        self.symbols.len() == other.symbols.len()
            && self.graph.nodes().zip(other.graph.nodes()).all(|(own, theirs)| {
                own.inputs == theirs.inputs
                    && *own.layer() == with_sizes(theirs.layer(), |size| renamed.get(&size).copied().unwrap_or(size))
            })
    }

    /// The graph with real sizes.
    pub fn resolve(&self, shapes: &[Shape], sizes: &mut Sizes) -> Result<Graph, Error> {
        resolve(&self.graph, shapes, sizes).map_err(|error| self.locate(error))
    }

    /// Its plan for inputs of some shapes.
    pub fn specialize(
        &self,
        shapes: &[Shape],
        sizes: &mut Sizes,
        backends: &Backends,
    ) -> Result<Arc<Specialized>, Error> {
        let numbers: Vec<_> = self.numbers(sizes).collect();
        if let Some(known) = self.plans.recent.find(|known| known.shapes == shapes && known.numbers == numbers) {
            return Ok(known);
        }
        let _span = tracing::debug_span!("plan").entered();
        let budget = Budget::new(&backends.limits);
        let mut compiler = Compiler::new(backends, &budget);
        let plan = self.compile(shapes, sizes, &mut compiler)?;
        let report = compiler.report;
        Ok(self.plans.recent.insert(Arc::new(Specialized { shapes: shapes.into(), numbers, plan, budget, report })))
    }

    /// The preferred backend specializes what it has prepared. Where it cannot take all layers, they are assigned anew.
    fn compile(&self, shapes: &[Shape], sizes: &mut Sizes, compiler: &mut Compiler<'_>) -> Result<Arc<Plan>, Error> {
        // After a panic, the graph is given all its sizes again like any other time.
        let mut prepared = self.plans.prepared.lock().unwrap_or_else(PoisonError::into_inner);
        let prepared = match &mut *prepared {
            Some(prepared) => {
                // A twin may have prepared it, and the sizes in its descriptors may differ from this segment's.
                let agrees =
                    prepared.symbols.iter().zip(&self.symbols).all(|(&a, &b)| sizes.number(a) == sizes.number(b));
                if !(agrees && prepared.resolver.resize(&self.graph, shapes, sizes)) {
                    prepared.resolver = self.resolver(shapes, sizes)?;
                    prepared.symbols.clone_from(&self.symbols);
                }
                prepared
            }
            none => {
                let resolver = self.resolver(shapes, sizes)?;
                none.insert(Prepared::new(&self.graph, &self.bindings, resolver, self.symbols.clone()))
            }
        };
        let work = prepared.resolver.checked_work(&compiler.backends.limits)?;
        if let Some(plan) = prepared.specialize(work, compiler)? {
            return Ok(plan);
        }
        let graph = prepared.resolver.graph();
        if compiler.backends.optimize && graph.nodes().any(|node| matches!(node.layer(), Layer::While(_))) {
            let optimized = optimize_loops(graph, &compiler.options.budget)?;
            return compiler.compile(&optimized, &self.bindings);
        }
        compiler.compile(graph, &self.bindings)
    }

    fn resolver(&self, shapes: &[Shape], sizes: &mut Sizes) -> Result<Resolver, Error> {
        Resolver::new(&self.graph, shapes, sizes).map_err(|error| self.locate(error))
    }

    /// Makes an error name a layer by its position in the whole graph.
    fn locate(&self, mut error: ulna_core::Error) -> Error {
        if let ulna_core::Error::Layer { index, .. } = &mut error {
            *index = self.layers[*index];
        }
        error.into()
    }

    /// Whether one of its plans is the one for inputs of some shapes.
    pub fn suits(&self, known: &Specialized, shapes: impl Iterator<Item = Shape>, sizes: &mut Sizes) -> bool {
        shapes.eq(known.shapes.iter().copied()) && self.numbers(sizes).eq(known.numbers.iter().copied())
    }

    fn numbers(&self, sizes: &mut Sizes) -> impl Iterator<Item = Option<i64>> {
        self.symbols.iter().map(|&symbol| sizes.number(symbol).ok())
    }
}

/// Plans go by real shapes, so it does not matter which dynamic sizes two tensors have. Exporters name each cache's anew.
fn is_alike(a: &TensorInfo, b: &TensorInfo) -> bool {
    a.encoding() == b.encoding()
        && a.dims().iter().map(|size| size.fixed()).eq(b.dims().iter().map(|size| size.fixed()))
}
