use std::fmt;

use crate::layers::{ReadSizes, WriteSizes};
use crate::{Error, Graph, Layer, Network, NodeView, TensorInfo, machine};

/// How much a model may ask for. One that asks for more is refused before that is allocated or computed.
///
/// The defaults follow the memory that the process may have: the least of the machine's, its cgroup's and its rlimits.
/// They admit any real model that fits, so lower them for files that you do not trust.
///
/// ```
/// let mut limits = ulna_core::Limits::default();
/// limits.memory_bytes = 64 << 20;
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The bytes of one tensor, unless it is a constant that the file holds; by default half the memory.
    pub tensor_bytes: u64,
    /// The bytes that a model and one session of it take besides the file; by default seven eighths of the memory.
    pub memory_bytes: u64,
    /// The layers of all signatures, branches and loops together; by default 1,000,000.
    pub layers: usize,
    /// How deeply branches and loops may hold each other; by default 24.
    pub nesting: usize,
    /// The rounds of all loops together in one run; by default 5,000,000.
    pub iterations: u64,
    /// The [units of work](crate::NodeView::work) of one run; by default 10¹².
    pub work: u64,
}

impl Default for Limits {
    fn default() -> Self {
        let memory = machine::allowed_memory();
        Self {
            tensor_bytes: memory / 2,
            // The rest is for the program itself.
            memory_bytes: memory / 8 * 7,
            layers: 1_000_000,
            nesting: 24,
            iterations: 5_000_000,
            work: 1_000_000_000_000,
        }
    }
}

/// One of the [`Limits`], as an error names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// [`Limits::tensor_bytes`].
    TensorBytes,
    /// [`Limits::memory_bytes`].
    MemoryBytes,
    /// [`Limits::layers`].
    Layers,
    /// [`Limits::nesting`].
    Nesting,
    /// [`Limits::iterations`].
    Iterations,
    /// [`Limits::work`].
    Work,
}

impl Limit {
    /// Each of them.
    pub const ALL: &[Self] =
        &[Self::TensorBytes, Self::MemoryBytes, Self::Layers, Self::Nesting, Self::Iterations, Self::Work];

    /// The name of its field in [`Limits`].
    pub fn name(self) -> &'static str {
        match self {
            Self::TensorBytes => "tensor_bytes",
            Self::MemoryBytes => "memory_bytes",
            Self::Layers => "layers",
            Self::Nesting => "nesting",
            Self::Iterations => "iterations",
            Self::Work => "work",
        }
    }
}

/// What the limit counts.
impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TensorBytes => "bytes for one tensor",
            Self::MemoryBytes => "bytes of memory",
            Self::Layers => "layers",
            Self::Nesting => "levels of nesting",
            Self::Iterations => "loop iterations in one run",
            Self::Work => "units of work in one run",
        })
    }
}

impl Limits {
    /// Refuses `what` if it takes the amount past a limit.
    pub fn check(&self, limit: Limit, amount: u64, what: impl fmt::Display) -> Result<(), Error> {
        let allowed = match limit {
            Limit::TensorBytes => self.tensor_bytes,
            Limit::MemoryBytes => self.memory_bytes,
            Limit::Layers => self.layers as u64,
            Limit::Nesting => self.nesting as u64,
            Limit::Iterations => self.iterations,
            Limit::Work => self.work,
        };
        if amount > allowed {
            return Err(Error::PastLimit { limit, message: format!("{what} is past the limit of {allowed} {limit}") });
        }
        Ok(())
    }

    /// Refuses a tensor that is too large. `owner` says whose it is. A dynamic one is checked when its size is known.
    pub fn check_tensor(&self, info: &TensorInfo, owner: impl fmt::Display) -> Result<(), Error> {
        let bytes = info.fixed_bytes().unwrap_or(0);
        self.check(Limit::TensorBytes, bytes as u64, format_args!("{info} of {owner}"))
    }

    /// Checks all that the graphs alone decide: tensors, layers, nesting, and the work if each loop goes round once.
    pub fn check_network(&self, network: &Network) -> Result<(), Error> {
        let mut totals = Totals::default();
        network.signatures().iter().try_for_each(|signature| self.walk(&signature.graph, 0, &mut totals).map(drop))
    }

    /// The same for one graph.
    pub fn check_graph(&self, graph: &Graph) -> Result<(), Error> {
        self.walk(graph, 0, &mut Totals::default()).map(drop)
    }

    /// Checks a graph and those that it holds, and gives its work.
    fn walk(&self, graph: &Graph, depth: usize, totals: &mut Totals) -> Result<u64, Error> {
        totals.layers += graph.nodes().len() as u64;
        totals.bytes += description_bytes(graph);
        self.check(Limit::Layers, totals.layers, "the model")?;
        self.check(Limit::MemoryBytes, totals.bytes, "the graph")?;
        for input in graph.inputs() {
            self.check_tensor(graph.info(input.value), format_args!("input {:?}", input.name))?;
        }
        for state in graph.states() {
            self.check_tensor(state.initial.info(), format_args!("state {:?}", state.name))?;
        }
        let mut work = 0u64;
        for node in graph.nodes() {
            let mut inner = |graph: &Graph| {
                self.check(Limit::Nesting, depth as u64 + 1, node)?;
                self.walk(graph, depth + 1, totals)
            };
            let held = match node.layer() {
                // Narrow weights are widened only as far as their readers need them.
                Layer::Dequantize(_) if node.constant(0).is_some() => continue,
                Layer::If(layer) => inner(&layer.then_branch)?.max(inner(&layer.else_branch)?),
                Layer::While(layer) => inner(&layer.condition)?.saturating_add(inner(&layer.body)?),
                _ => 0,
            };
            node.output_infos().try_for_each(|info| self.check_tensor(info, node))?;
            work = work.saturating_add(held).saturating_add(node.work());
            self.check(Limit::Work, work, node)?;
        }
        Ok(work)
    }
}

/// A graph that several layers hold counts for each of them, since each gets a compiled copy.
#[derive(Default)]
struct Totals {
    layers: u64,
    bytes: u64,
}

/// About what the copies of a graph take while it is compiled, without the contents of its tensors.
fn description_bytes(graph: &Graph) -> u64 {
    let of_node = |node: NodeView<'_>| match node.layer() {
        Layer::StandIn(layer) => layer.operator.len() + layer.options.len(),
        Layer::Reduce(layer) => 4 * layer.axes.as_ref().map_or(0, Vec::len),
        Layer::ReverseV2(layer) => 4 * layer.axes.len(),
        Layer::ReadSizes(ReadSizes { sizes }) | Layer::WriteSizes(WriteSizes { sizes, .. }) => 8 * sizes.len(),
        _ => 0,
    };
    let nodes = graph.nodes().map(|node| node.name.len() + 16 * node.inputs.len() + of_node(node));
    let bindings = graph.inputs().iter().chain(graph.outputs()).map(|binding| binding.name.len() + 32);
    4 * (nodes.chain(bindings).sum::<usize>() + 128 * graph.value_count()) as u64
}
