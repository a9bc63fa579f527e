use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use ulna_core::{BackendRegistry, Binding, Graph, Limits, Network, Tensor};

use crate::compiler::Compiler;
use crate::plan::Plan;
use crate::{Error, Interface, Options, Port, Session};

/// A compiled signature.
pub(crate) struct Entry {
    pub plan: Arc<Plan>,
    /// For each of the plan's states, its position among the model's.
    pub states: Vec<usize>,
    /// The graph, if the results of all its layers follow the signature's outputs in the plan.
    pub kept: Option<Graph>,
}

#[derive(Default)]
pub(crate) struct Compiled {
    pub interfaces: Vec<Interface>,
    pub entries: Vec<Entry>,
    pub initial_states: Vec<Tensor>,
    pub limits: Limits,
    warnings: Vec<String>,
}

/// A compiled network. It is immutable, and its clones and sessions share one set of packed weights.
#[derive(Clone)]
pub struct Model(pub(crate) Arc<Compiled>);

impl Model {
    /// Compiles every signature. The model does not need the network afterwards.
    pub fn compile(network: &Network, registry: &BackendRegistry, options: &Options) -> Result<Self, Error> {
        let _span = tracing::info_span!("compile").entered();
        options.limits.check_network(network)?;
        let options = options.for_one_model();
        let budget = &options.backend_options.budget;
        let mut compiler = Compiler::new(registry, &options)?;
        let mut compiled = Compiled { limits: options.limits, ..Compiled::default() };
        let mut state_positions = HashMap::new();
        for signature in network.signatures() {
            let graph = &*options.prepare(&signature.graph)?;
            let kept = options.keep_layers.then(|| with_all_results(graph)).transpose()?;
            let plan = compiler.compile(kept.as_ref().unwrap_or(graph))?;
            let states = signature.graph.states().iter().map(|state| {
                *state_positions.entry(&state.name).or_insert_with(|| {
                    compiled.initial_states.push(state.initial.clone());
                    compiled.initial_states.len() - 1
                })
            });
            compiled.entries.push(Entry { plan, states: states.collect(), kept });
            compiled.interfaces.push(Interface {
                name: signature.name.clone(),
                inputs: ports(graph, graph.inputs()),
                outputs: ports(graph, graph.outputs()),
                partitions: std::mem::take(&mut compiler.partitions),
            });
        }
        for state in &compiled.initial_states {
            budget.hold(state.info().bytes() as u64, format_args!("a state of {}", state.info()))?;
        }
        compiled.warnings = compiler.warnings;
        Ok(Self(Arc::new(compiled)))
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

    /// Which listed backends were unavailable, and which partitions failed to compile and went to the next.
    pub fn warnings(&self) -> &[String] {
        &self.0.warnings
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("signatures", &self.signatures()).finish_non_exhaustive()
    }
}

/// A graph with further outputs: the results of all its layers, in order.
fn with_all_results(graph: &Graph) -> Result<Graph, Error> {
    let mut all = graph.clone();
    graph.nodes().flat_map(|node| node.outputs.clone()).try_for_each(|result| all.output("", result))?;
    Ok(all)
}

fn ports(graph: &Graph, bindings: &[Binding]) -> Vec<Port> {
    let port = |binding: &Binding| Port { name: binding.name.clone(), info: graph.info(binding.value).clone() };
    bindings.iter().map(port).collect()
}
