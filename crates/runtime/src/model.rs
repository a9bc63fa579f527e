use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use ulna_core::{BackendRegistry, Budget, Graph, Network, Shape};

use crate::compile::{Backends, Entry, LruCache};
use crate::{Error, Interface, Options, Port, Session};

/// How many graphs of one signature a model keeps for fixed dimensions that were resized.
const KEPT_VARIANTS: usize = 4;

pub(crate) struct Compiled {
    interfaces: Vec<Interface>,
    /// For each signature: as it was loaded, and as its source has made it for other shapes.
    entries: Vec<(Arc<Entry>, LruCache<Entry, KEPT_VARIANTS>)>,
    pub options: Options,
    pub backends: Backends,
    /// What it takes, with one session at the default shapes.
    pub budget: Budget,
    warnings: Vec<String>,
}

/// A compiled network. It is immutable, and its clones and sessions share one set of packed weights.
#[derive(Clone)]
pub struct Model(pub(crate) Arc<Compiled>);

impl Model {
    /// Compiles every signature. The model does not need the network afterwards.
    pub fn compile(network: &Network, registry: &BackendRegistry, options: &Options) -> Result<Self, Error> {
        options.limits.check_network(network)?;
        let _span = tracing::info_span!("compile").entered();
        let budget = Budget::new(&options.limits);
        let mut backends = Backends::new(registry, options)?;
        let (mut interfaces, mut entries, mut warnings) = (Vec::new(), Vec::new(), backends.warnings());
        let mut states = HashSet::new();
        for signature in network.signatures() {
            let optimized = options.optimized(&signature.graph, &budget)?;
            let (entry, mut report) = Entry::compile(&optimized, options, &backends, &budget)?;
            if options.f16_cache && entry.plan.caches.is_empty() {
                warnings.push(format!("f16_cache has no effect on {:?}: no bound cache gets a buffer", signature.name));
            }
            entries.push((Arc::new(entry), LruCache::default()));
            warnings.append(&mut report.warnings);
            warnings.extend(backends.fallback_warnings.at_load(&report.fallbacks));
            interfaces.push(Interface {
                name: signature.name.clone(),
                inputs: Port::all(&optimized.graph, optimized.graph.inputs()),
                outputs: Port::all(&optimized.graph, optimized.graph.outputs()),
                partitions: report.partitions,
            });
            for state in signature.graph.states().iter().filter(|state| states.insert(&state.name)) {
                let info = state.initial.info();
                budget.hold(info.bytes() as u64, format_args!("a state of {info}"))?;
            }
        }
        check_bindings(&interfaces, options)?;
        if options.source.is_none() && entries.iter().all(|(entry, _)| !entry.plan.is_dynamic) {
            backends.forget_weights();
        }
        Ok(Self(Arc::new(Compiled { interfaces, entries, options: options.clone(), backends, budget, warnings })))
    }

    /// Working memory and fresh state for running the model, with the first signature selected.
    pub fn session(&self) -> Result<Session, Error> {
        Session::new(self.clone())
    }

    /// All signatures; at least one.
    pub fn signatures(&self) -> &[Interface] {
        &self.0.interfaces
    }

    /// The inputs of the first signature.
    pub fn inputs(&self) -> &[Port] {
        &self.signatures()[0].inputs
    }

    /// The outputs of the first signature.
    pub fn outputs(&self) -> &[Port] {
        &self.signatures()[0].outputs
    }

    /// Which listed backends were unavailable, which partitions failed to compile and went to the next, and which layers
    /// on `cpu-ref` are likely to take over a tenth of a run.
    pub fn warnings(&self) -> &[String] {
        &self.0.warnings
    }

    /// A signature as it was loaded.
    pub(crate) fn entry(&self, signature: usize) -> &Arc<Entry> {
        &self.0.entries[signature].0
    }

    /// A signature that takes inputs of some shapes. If a fixed dimension is in the way, the source makes one.
    pub(crate) fn entry_for(&self, signature: usize, shapes: &[Shape]) -> Result<Arc<Entry>, Error> {
        let (loaded, variants) = &self.0.entries[signature];
        if loaded.admits(shapes) {
            return Ok(Arc::clone(loaded));
        }
        if let Some(known) = variants.find(|variant| variant.admits(shapes)) {
            return Ok(known);
        }
        let Some(source) = &self.0.options.source else {
            return Err(Error::Resize("a dimension that is fixed in this model would change".into()));
        };
        let graph = source.graph(&self.signatures()[signature].name, shapes)?;
        Ok(variants.insert(Arc::new(self.compile_variant(signature, &graph, shapes)?)))
    }

    /// A signature that takes inputs of some shapes and no others, if the source makes one.
    pub(crate) fn fixed_entry_for(&self, signature: usize, shapes: &[Shape]) -> Result<Option<Arc<Entry>>, Error> {
        let (name, variants) = (&self.signatures()[signature].name, &self.0.entries[signature].1);
        if let Some(known) = variants.find(|variant| variant.has_fixed_inputs() && variant.admits(shapes)) {
            return Ok(Some(known));
        }
        let source = self.0.options.source.as_ref();
        let Some(graph) = source.and_then(|source| source.fixed_graph_for(name, shapes)).transpose()? else {
            return Ok(None);
        };
        let entry = self.compile_variant(signature, &graph, shapes)?;
        Ok(entry.has_fixed_inputs().then(|| variants.insert(Arc::new(entry))))
    }

    /// Compiles what the source has made of a signature for some shapes.
    fn compile_variant(&self, signature: usize, graph: &Graph, shapes: &[Shape]) -> Result<Entry, Error> {
        let Compiled { options, backends, .. } = &*self.0;
        let (loaded, interface) = (self.entry(signature), &self.signatures()[signature]);
        options.limits.check_graph(graph)?;
        let budget = Budget::new(&options.limits);
        let (entry, _) = Entry::compile(&options.optimized(graph, &budget)?, options, backends, &budget)?;
        let encodings = graph.inputs().iter().map(|input| graph.info(input.value).encoding());
        let alike = encodings.eq(interface.inputs.iter().map(|port| port.info.encoding()))
            && graph.outputs().len() == interface.outputs.len()
            && entry.bindings == loaded.bindings
            && entry.states.iter().map(|state| &state.0).eq(loaded.states.iter().map(|state| &state.0));
        if !alike || !entry.admits(shapes) {
            return Err(Error::Resize("the graph for these shapes has other inputs, outputs or states".into()));
        }
        Ok(entry)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("signatures", &self.signatures()).finish_non_exhaustive()
    }
}

/// Refuses a binding that no signature has.
fn check_bindings(interfaces: &[Interface], options: &Options) -> Result<(), Error> {
    let has = |ports: &[Port], name: &String| ports.iter().any(|port| port.name == *name);
    for (output, input) in &options.bindings {
        if !interfaces.iter().any(|interface| has(&interface.outputs, output) && has(&interface.inputs, input)) {
            return Err(Error::Options(format!("no signature has both an output {output:?} and an input {input:?}")));
        }
    }
    Ok(())
}
