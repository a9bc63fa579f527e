use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use ulna_core::{BackendOptions, BackendRegistry, Binding, Budget, Graph, Limits, Network, Tensor, TensorInfo};

use crate::compiler::Compiler;
use crate::passes::optimize_within;
use crate::plan::Plan;
use crate::{Error, Refusal, Session};

/// How a network is compiled.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The ids of the backends that may be used, the most preferred first.
    pub backends: Vec<String>,
    /// What those backends are told.
    pub backend_options: BackendOptions,
    /// Whether the graphs go through [`optimize`](crate::optimize) first.
    pub optimize: bool,
    /// Whether sessions keep the results of every layer, for [`Session::layers`]. That takes memory for all of them,
    /// and keeps backends from fusing layers.
    pub keep_layers: bool,
    /// How much the model, and each run of it, may ask for.
    pub limits: Limits,
}

impl Options {
    /// The default options with a list of backends.
    pub fn new(backends: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            backends: backends.into_iter().map(Into::into).collect(),
            backend_options: BackendOptions::default(),
            optimize: true,
            keep_layers: false,
            limits: Limits::default(),
        }
    }
}

/// Chooses an input, an output or a signature: a `usize` by its position, a `&str` by its name.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Key<'a> {
    /// The position in the model's order.
    Position(usize),
    /// The name.
    Name(&'a str),
}

impl From<usize> for Key<'_> {
    fn from(position: usize) -> Self {
        Self::Position(position)
    }
}

impl<'a> From<&'a str> for Key<'a> {
    fn from(name: &'a str) -> Self {
        Self::Name(name)
    }
}

impl Key<'_> {
    /// The position that the key chooses among `names`, which are those of things of the kind `what`.
    pub fn find<'n>(self, what: &'static str, names: impl Iterator<Item = &'n str> + Clone) -> Result<usize, Error> {
        let found = match self {
            Self::Position(position) => names.clone().nth(position).map(|_| position),
            Self::Name(name) => names.clone().position(|known| known == name),
        };
        found.ok_or_else(|| self.not_found(what, names))
    }

    fn not_found<'n>(self, what: &'static str, names: impl Iterator<Item = &'n str>) -> Error {
        let asked = match self {
            Self::Position(position) => position.to_string(),
            Self::Name(name) => format!("{name:?}"),
        };
        Error::NotFound { what, asked, known: names.map(String::from).collect() }
    }
}

/// An input or an output of a model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Port {
    /// The name.
    pub name: String,
    /// The shape, the type and the quantization.
    pub info: TensorInfo,
}

/// Layers that run together on one backend.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Partition {
    /// The backend's id.
    pub backend: String,
    /// The kinds of the layers, in order.
    pub layers: Vec<&'static str>,
    /// Their multiply-adds in one run.
    pub multiply_adds: u64,
}

/// What one signature of a model takes and gives, and where it runs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Interface {
    /// The signature's name.
    pub name: String,
    /// The inputs, in the model's order.
    pub inputs: Vec<Port>,
    /// The outputs, in the model's order.
    pub outputs: Vec<Port>,
    /// The partitions, those within branches and loops included.
    pub partitions: Vec<Partition>,
}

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
        let options = budgeted(options);
        let budget = &options.backend_options.budget;
        let mut compiler = compiler(registry, &options)?;
        let mut compiled = Compiled { limits: options.limits, ..Compiled::default() };
        let mut state_positions = HashMap::new();
        for signature in network.signatures() {
            let graph = &*prepared(&signature.graph, &options)?;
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

/// The options with a fresh budget for one model.
pub(crate) fn budgeted(options: &Options) -> Options {
    let mut options = options.clone();
    options.backend_options.budget = Budget::new(&options.limits);
    options
}

/// A graph as the backends are given it.
pub(crate) fn prepared<'a>(graph: &'a Graph, options: &Options) -> Result<Cow<'a, Graph>, Error> {
    let optimized = options.optimize.then(|| optimize_within(graph, &options.backend_options.budget)).transpose()?;
    Ok(optimized.map_or(Cow::Borrowed(graph), Cow::Owned))
}

/// A graph with further outputs: the results of all its layers, in order.
fn with_all_results(graph: &Graph) -> Result<Graph, Error> {
    let mut all = graph.clone();
    graph.nodes().flat_map(|node| node.outputs.clone()).try_for_each(|result| all.output("", result))?;
    Ok(all)
}

/// A compiler for those of the listed backends that can run here.
pub(crate) fn compiler<'a>(registry: &'a BackendRegistry, options: &'a Options) -> Result<Compiler<'a>, Error> {
    if options.backend_options.threads == Some(0) {
        return Err(Error::Options("the number of threads must be at least 1".into()));
    }
    let (mut available, mut unavailable) = (Vec::new(), Vec::new());
    for id in &options.backends {
        let known = registry.iter().map(|backend| backend.id());
        let backend = registry.get(id).ok_or_else(|| Key::Name(id).not_found("backend", known))?;
        match backend.availability() {
            Ok(_) => available.push(&**backend),
            Err(reason) => unavailable.push(Refusal { backend: backend.id().into(), reason }),
        }
    }
    if available.is_empty() {
        return Err(Error::Unavailable(unavailable));
    }
    Ok(Compiler::new(available, unavailable, options))
}

fn ports(graph: &Graph, bindings: &[Binding]) -> Vec<Port> {
    let port = |binding: &Binding| Port { name: binding.name.clone(), info: graph.info(binding.value).clone() };
    bindings.iter().map(port).collect()
}
