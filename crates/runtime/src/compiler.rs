//! Assigns layers to backends and compiles the partitions into a [`Plan`].

use std::collections::HashMap;
use std::sync::Arc;

use ulna_core::{Backend, Graph, Layer, NodeView, Step, ValueId};

use crate::control::Control;
use crate::partition::{self, Owner};
use crate::plan::{Action, Plan, Slot, Stage};
use crate::{Error, Options, Partition, Refusal};

/// In the place of a backend, for a branch or a loop.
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

pub(crate) struct Compiler<'a> {
    backends: Vec<&'a dyn Backend>,
    unavailable: Vec<Refusal>,
    options: &'a Options,
    /// The way to the graph that is being compiled.
    within: Vec<usize>,
    pub partitions: Vec<Partition>,
    pub placed: Vec<Placed>,
    pub warnings: Vec<String>,
}

impl<'a> Compiler<'a> {
    pub fn new(backends: Vec<&'a dyn Backend>, unavailable: Vec<Refusal>, options: &'a Options) -> Self {
        let mut compiler = Self {
            backends,
            unavailable,
            options,
            within: Vec::new(),
            partitions: Vec::new(),
            placed: Vec::new(),
            warnings: Vec::new(),
        };
        for Refusal { backend, reason } in compiler.unavailable.clone() {
            compiler.warn(format!("{backend} is unavailable and is skipped: {reason}"));
        }
        compiler
    }

    /// Adds a backend after those that are listed.
    pub fn add_last_resort(&mut self, backend: &'a dyn Backend) {
        self.backends.push(backend);
    }

    pub fn compile(&mut self, graph: &Graph) -> Result<Arc<Plan>, Error> {
        let mut draft = Draft::new(graph);
        self.place(&mut draft, &(0..graph.nodes().len()).collect::<Vec<_>>(), &[])?;
        let plan = draft.finish();
        plan.hold_slots(&self.options.backend_options.budget)?;
        Ok(Arc::new(plan))
    }

    /// Adds stages for some layers, without the backends that have `failed` to compile them.
    fn place(&mut self, draft: &mut Draft<'_>, layers: &[usize], failed: &[Refusal]) -> Result<(), Error> {
        let graph = draft.graph;
        let mut owners: Vec<_> =
            layers.iter().map(|&layer| self.assign(graph.node(layer), failed)).collect::<Result<_, _>>()?;
        let mut partitions = partition::group(graph, layers, &owners, self.backends.len());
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
            partitions = partition::group(graph, layers, &owners, self.backends.len());
        }
        draft.moved.extend(moved);
        for (owner, members) in partitions {
            match owner {
                Owner::Backend(position) => self.add_partition(draft, self.backends[position], &members, failed)?,
                Owner::Runtime => self.add_control(draft, graph.node(members[0]))?,
            }
        }
        Ok(())
    }

    /// Why a partition should leave its device, and the new owners of its layers. A whole graph stays: it was asked for.
    fn pass_on_if_cheap(
        &self,
        draft: &Draft<'_>,
        owner: Owner,
        layers: &[usize],
        failed: &[Refusal],
    ) -> Result<Option<(Refusal, Vec<Owner>)>, Error> {
        let Owner::Backend(position) = owner else { return Ok(None) };
        let backend = self.backends[position];
        if !backend.copies_tensors()
            || layers.len() == draft.graph.nodes().len()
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
        for (position, backend) in self.backends.iter().enumerate() {
            let failure = failed.iter().find(|failure| failure.backend == backend.id());
            match failure.map_or_else(|| backend.supports(node), |failure| Err(failure.reason.clone())) {
                Ok(()) => return Ok(Owner::Backend(position)),
                Err(reason) => refusals.push(Refusal { backend: backend.id().into(), reason }),
            }
        }
        refusals.extend_from_slice(&self.unavailable);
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
        match backend.compile(&cut.graph, &self.options.backend_options) {
            Ok(program) => {
                let refusals = |layer| failed.iter().chain(draft.moved.get(layer)).cloned().collect();
                self.placed.push(Placed {
                    within: self.within.clone(),
                    layers: layers.to_vec(),
                    backend: id.into(),
                    failed: layers.iter().map(refusals).collect(),
                    arena_bytes: program.arena_bytes(),
                });
                let summary = summarize(cut.graph.nodes(), id);
                let (layers, multiply_adds) = (summary.layers.clone(), summary.multiply_adds);
                self.partitions.push(Partition { backend: id.into(), layers, multiply_adds });
                draft.push(id.into(), Action::Program(program), &cut.inputs, &cut.outputs, summary);
                Ok(())
            }
            Err(error) => {
                if let Some(refusal) = error.past_limit() {
                    return Err(refusal.clone().into());
                }
                let failure = Refusal { backend: id.into(), reason: format!("compiling failed: {error}") };
                self.warn(format!("{failure}; the partition's layers go to the next backend"));
                self.place(draft, layers, &[failed, &[failure]].concat())
            }
        }
    }

    fn add_control(&mut self, draft: &mut Draft<'_>, node: NodeView<'_>) -> Result<(), Error> {
        let mut compile = |position: usize, graph: &Graph| {
            self.within.extend([node.index(), position]);
            let plan = self.compile(graph);
            self.within.truncate(self.within.len() - 2);
            plan
        };
        let control = match node.layer() {
            Layer::If(layer) => {
                Control::If { then: compile(0, &layer.then_branch)?, otherwise: compile(1, &layer.else_branch)? }
            }
            Layer::While(layer) => {
                Control::While { condition: compile(0, &layer.condition)?, body: compile(1, &layer.body)? }
            }
            _ => unreachable!("the runtime is assigned nothing but control flow"),
        };
        draft.push(node.to_string(), Action::Control(control), &node.inputs, &node.outputs, summarize([node], RUNTIME));
        Ok(())
    }

    fn warn(&mut self, warning: String) {
        tracing::warn!("{warning}");
        self.warnings.push(warning);
    }
}

/// Layers as one step of a profile.
fn summarize<'a>(nodes: impl IntoIterator<Item = NodeView<'a>>, kernel: &str) -> Step {
    let mut step = Step::default();
    step.kernel = kernel.into();
    for node in nodes {
        step.layers.push(node.layer().kind());
        step.multiply_adds = step.multiply_adds.saturating_add(node.multiply_adds());
        step.bytes += node.input_infos().chain(node.output_infos()).map(|info| info.bytes() as u64).sum::<u64>();
    }
    step
}

/// The steps of copying a graph's inputs, as a branch or a loop does: one for each cache line.
fn copy_work(graph: &Graph) -> u64 {
    graph.inputs().iter().map(|input| graph.info(input.value).bytes().div_ceil(64) as u64).sum()
}

/// A plan in the making.
struct Draft<'a> {
    graph: &'a Graph,
    uses: Vec<usize>,
    slots: Vec<Option<usize>>,
    /// The layers that were too cheap for the device that took them.
    moved: HashMap<usize, Refusal>,
    plan: Plan,
}

impl<'a> Draft<'a> {
    fn new(graph: &'a Graph) -> Self {
        let uses = graph.use_counts();
        let inputs = graph.inputs().iter().map(|input| input.value);
        let inputs_read = inputs.clone().map(|value| uses[value.index()] > 0).collect();
        let mut draft = Self {
            graph,
            slots: vec![None; uses.len()],
            uses,
            moved: HashMap::new(),
            plan: Plan { inputs_read, ..Plan::default() },
        };
        draft.slots_of(inputs.chain(graph.states().iter().map(|state| state.before)));
        draft
    }

    /// The slots of some values. Those that have none yet get the next ones.
    fn slots_of(&mut self, values: impl IntoIterator<Item = ValueId>) -> Vec<usize> {
        let slot = |value: ValueId| {
            *self.slots[value.index()].get_or_insert_with(|| {
                self.plan.slots.push(match self.graph.constant_value(value) {
                    Some(tensor) => Slot::Constant(tensor.clone()),
                    None => Slot::Variable(self.graph.info(value).clone()),
                });
                self.plan.slots.len() - 1
            })
        };
        values.into_iter().map(slot).collect()
    }

    fn push(&mut self, owner: String, action: Action, reads: &[ValueId], gives: &[ValueId], summary: Step) {
        let inputs = self.slots_of(reads.iter().copied());
        let first = self.plan.slots.len();
        self.slots_of(gives.iter().copied());
        self.plan.stages.push(Stage { owner, action, inputs, outputs: first..self.plan.slots.len(), summary });
    }

    fn finish(mut self) -> Plan {
        self.plan.outputs = self.slots_of(self.graph.results());
        self.plan.next_states = self.plan.outputs.split_off(self.graph.outputs().len());
        self.plan.work = self.graph.nodes().map(NodeView::work).fold(copy_work(self.graph), u64::saturating_add);
        self.plan
    }
}
