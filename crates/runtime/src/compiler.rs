//! Assigns layers to backends and compiles the partitions into a [`Plan`].

use std::collections::HashMap;
use std::sync::Arc;

use ulna_core::{Backend, BackendOptions, Budget, Graph, Layer, NodeView, Step};

use crate::draft::{Draft, Role};
use crate::partition::{self, Owner};
use crate::plan::{Action, Carried, Condition, Control, Plan};
use crate::toolchain::Toolchain;
use crate::{Error, Partition, Refusal, counted};

/// In the place of a backend, for a branch, a loop or an update in place.
pub(crate) const RUNTIME: &str = "runtime";

/// Which layers of its graph a [`Partition`] holds, and how they came there.
pub(crate) struct Placed {
    /// The way to that graph: for each level of nesting, a layer and which of its graphs.
    pub within: Vec<usize>,
    pub layers: Vec<usize>,
    pub backend: String,
    /// For each of the layers, the backends that took it but did not keep it.
    pub failed: Vec<Vec<Refusal>>,
    pub arena_bytes: Option<usize>,
}

/// What compiling has done with the layers.
#[derive(Clone, Default)]
pub(crate) struct Report {
    pub partitions: Vec<Partition>,
    pub warnings: Vec<String>,
}

pub(crate) struct Compiler<'a> {
    toolchain: &'a Toolchain,
    options: BackendOptions,
    /// The way to the graph that is being compiled.
    within: Vec<usize>,
    pub report: Report,
    /// Kept only if it is `Some` to begin with.
    pub placed: Option<Vec<Placed>>,
}

impl<'a> Compiler<'a> {
    pub fn new(toolchain: &'a Toolchain, budget: &Budget) -> Self {
        let options = toolchain.backend_options(budget);
        Self { toolchain, options, within: Vec::new(), report: Report::default(), placed: None }
    }

    /// Compiles a graph of fixed shapes, which may overwrite the inputs that outputs are bound to.
    pub fn compile(&mut self, graph: &Graph, bindings: &[Carried]) -> Result<Arc<Plan>, Error> {
        self.compile_as(graph, Role::Entry { bindings })
    }

    fn compile_as(&mut self, graph: &Graph, role: Role<'_>) -> Result<Arc<Plan>, Error> {
        let mut draft = Draft::new(graph, role);
        self.place(&mut draft, &(0..graph.nodes().len()).collect::<Vec<_>>(), &[])?;
        let plan = draft.finish();
        plan.hold_slots(&self.options.budget)?;
        Ok(Arc::new(plan))
    }

    /// Adds stages for some layers, without the backends that have `failed` to compile them.
    fn place(&mut self, draft: &mut Draft<'_>, layers: &[usize], failed: &[Refusal]) -> Result<(), Error> {
        let graph = draft.graph;
        let owner = |layer| {
            if draft.updates.contains(layer) { Ok(Owner::Update) } else { self.assign(graph.node(*layer), failed) }
        };
        let mut owners: Vec<_> = layers.iter().map(owner).collect::<Result<_, _>>()?;
        let backends = &self.toolchain.backends;
        let mut partitions = partition::group(graph, layers, &owners, backends.len());
        // Once cheap partitions have moved, their neighbours can join up with them.
        let mut moved = HashMap::new();
        for (owner, members) in &partitions {
            let Some((refusal, heirs)) = self.pass_on_if_cheap(draft, *owner, members, failed)? else { continue };
            for (layer, heir) in members.iter().zip(heirs) {
                owners[layers.partition_point(|earlier| earlier < layer)] = heir;
                moved.insert(*layer, refusal.clone());
            }
        }
        if !moved.is_empty() {
            partitions = partition::group(graph, layers, &owners, backends.len());
        }
        draft.moved.extend(moved);
        for (owner, members) in partitions {
            match owner {
                Owner::Backend(position) => self.add_partition(draft, &*backends[position], &members, failed)?,
                Owner::Runtime => self.add_control(draft, graph.node(members[0]))?,
                Owner::Update => {
                    draft.push_update(graph.node(members[0]), summarize([graph.node(members[0])], RUNTIME))
                }
            }
        }
        Ok(())
    }

    /// Why a partition should leave its device, and its layers' new owners. A whole graph stays, as it was
    /// asked for, unless it would be copied in every round of a loop.
    fn pass_on_if_cheap(
        &self,
        draft: &Draft<'_>,
        owner: Owner,
        layers: &[usize],
        failed: &[Refusal],
    ) -> Result<Option<(Refusal, Vec<Owner>)>, Error> {
        let Owner::Backend(position) = owner else { return Ok(None) };
        let backend = &self.toolchain.backends[position];
        if !backend.copies_tensors()
            || layers.len() == draft.graph.nodes().len() && draft.role != Role::Body
            || partition::cut(draft.graph, &draft.uses, layers)?.pays_for_its_copies()
        {
            return Ok(None);
        }
        let refusal = Refusal {
            backend: backend.id().into(),
            reason: "copying to it and back would cost more than it saves".into(),
        };
        let failed = [failed, std::slice::from_ref(&refusal)].concat();
        let heirs = layers.iter().map(|&layer| self.assign(draft.graph.node(layer), &failed).ok());
        Ok(heirs.collect::<Option<_>>().map(|heirs| (refusal, heirs)))
    }

    fn assign(&self, node: NodeView<'_>, failed: &[Refusal]) -> Result<Owner, Error> {
        if matches!(node.layer(), Layer::If(_) | Layer::While(_)) {
            return Ok(Owner::Runtime);
        }
        let mut refusals = Vec::new();
        for (position, backend) in self.toolchain.backends.iter().enumerate() {
            let failure = failed.iter().find(|failure| failure.backend == backend.id());
            match failure.map_or_else(|| backend.supports(node), |failure| Err(failure.reason.clone())) {
                Ok(()) => return Ok(Owner::Backend(position)),
                Err(reason) => refusals.push(Refusal { backend: backend.id().into(), reason }),
            }
        }
        refusals.extend_from_slice(&self.toolchain.unavailable);
        Err(Error::Unsupported { layer: node.to_string(), refusals })
    }

    fn add_partition(
        &mut self,
        draft: &mut Draft<'_>,
        backend: &dyn Backend,
        layers: &[usize],
        failed: &[Refusal],
    ) -> Result<(), Error> {
        let id = backend.id();
        let _span = tracing::debug_span!("partition", backend = id, layers = layers.len()).entered();
        let cut = partition::cut(draft.graph, &draft.uses, layers)?;
        match backend.compile(&cut.graph, &self.options) {
            Ok(program) => {
                let refusals = |layer| failed.iter().chain(draft.moved.get(layer)).cloned().collect();
                if let Some(placed) = &mut self.placed {
                    placed.push(Placed {
                        within: self.within.clone(),
                        layers: layers.to_vec(),
                        backend: id.into(),
                        failed: layers.iter().map(refusals).collect(),
                        arena_bytes: program.added_arena_bytes(),
                    });
                }
                let summary = summarize(cut.graph.nodes(), id);
                let layers = summary.layers.clone();
                let multiply_adds = summary.multiply_adds;
                self.report.partitions.push(Partition { backend: id.into(), layers, multiply_adds });
                if backend.copies_tensors() {
                    draft.count_copies(cut.inputs.iter().chain(&cut.outputs));
                }
                draft.push(id.into(), Action::Program(program), &cut.inputs, &cut.outputs, summary);
                Ok(())
            }
            Err(error) => {
                // The next backend is as a rule `cpu-ref`, which needs more memory and is far slower.
                if let Some(refusal) = error.past_limit().or(error.out_of_memory()) {
                    return Err(refusal.clone().into());
                }
                let failure = Refusal { backend: id.into(), reason: format!("compiling failed: {error}") };
                self.warn(format!("{failure}; the partition's layers go to the next backend"));
                self.place(draft, layers, &[failed, &[failure]].concat())
            }
        }
    }

    fn add_control(&mut self, draft: &mut Draft<'_>, node: NodeView<'_>) -> Result<(), Error> {
        let mut compile = |position: usize, graph: &Graph, role| {
            self.within.extend([node.index(), position]);
            let plan = self.compile_as(graph, role);
            self.within.truncate(self.within.len() - 2);
            plan
        };
        let control = match node.layer() {
            Layer::If(layer) => Control::If {
                then: compile(0, &layer.then_branch, Role::Branch)?,
                otherwise: compile(1, &layer.else_branch, Role::Branch)?,
            },
            Layer::While(layer) => {
                let condition = match counted::rounds(draft.graph, &node, layer) {
                    Some(rounds) => Condition::Rounds(rounds),
                    None => Condition::Graph(compile(0, &layer.condition, Role::Condition)?),
                };
                Control::While { condition, body: compile(1, &layer.body, Role::Body)? }
            }
            _ => unreachable!("the runtime is assigned nothing but control flow"),
        };
        draft.push(node.to_string(), Action::Control(control), &node.inputs, &node.outputs, summarize([node], RUNTIME));
        Ok(())
    }

    fn warn(&mut self, warning: String) {
        tracing::warn!("{warning}");
        self.report.warnings.push(warning);
    }
}

/// Layers as one step of a profile.
pub(crate) fn summarize<'a>(nodes: impl IntoIterator<Item = NodeView<'a>>, kernel: &str) -> Step {
    let mut step = Step::default();
    step.kernel = kernel.into();
    for node in nodes {
        let cost = node.cost();
        step.layers.push(node.layer().kind());
        step.multiply_adds = step.multiply_adds.saturating_add(cost.multiply_adds);
        step.bytes += cost.bytes;
    }
    step
}
