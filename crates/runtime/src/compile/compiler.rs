//! Assigns layers to backends and compiles the partitions into a [`Plan`].

use std::collections::HashMap;
use std::sync::Arc;

use ulna_core::{Backend, BackendOptions, Budget, Graph, Layer, NodeView, Step};

use super::builder::{PlanBuilder, Role};
use super::composites;
use super::estimate::Fallbacks;
use super::partition::{self, Owner};
use super::{Action, Backends, BoundOutput, Control, Plan, Update};
use crate::{Error, Partition, Refusal};

/// In the place of a backend, for a branch, a loop or an update in place.
pub const RUNTIME: &str = "runtime";

/// Which layers of its graph a [`Partition`] holds, and how they came there.
pub struct Placed {
    /// The way to that graph: for each level of nesting, a layer and which of its graphs.
    pub within: Vec<usize>,
    /// A composite that was expanded is listed once for each of its plain layers.
    pub layers: Vec<usize>,
    pub backend: String,
    /// For each of the layers, the backends that took it but did not keep it.
    pub failed: Vec<Vec<Refusal>>,
    pub arena_bytes: Option<usize>,
}

/// What compiling has done with the layers.
#[derive(Clone, Default)]
pub struct Report {
    pub partitions: Vec<Partition>,
    pub warnings: Vec<String>,
    pub fallbacks: Fallbacks,
}

impl Report {
    pub fn append(&mut self, other: &Self) {
        self.partitions.extend_from_slice(&other.partitions);
        self.warnings.extend_from_slice(&other.warnings);
        self.fallbacks.append(&other.fallbacks);
    }
}

pub struct Compiler<'a> {
    pub backends: &'a Backends,
    pub options: BackendOptions,
    /// The way to the graph that is being compiled.
    within: Vec<usize>,
    pub report: Report,
    /// Kept only if it is `Some` to begin with.
    pub placed: Option<Vec<Placed>>,
}

impl<'a> Compiler<'a> {
    pub fn new(backends: &'a Backends, budget: &Budget) -> Self {
        let options = backends.backend_options(budget);
        Self { backends, options, within: Vec::new(), report: Report::default(), placed: None }
    }

    /// Compiles a graph of fixed shapes, which may overwrite the inputs that outputs are bound to.
    pub fn compile(&mut self, graph: &Graph, bindings: &[BoundOutput]) -> Result<Arc<Plan>, Error> {
        self.compile_as(graph, Role::Entry { bindings })
    }

    fn compile_as(&mut self, graph: &Graph, role: Role<'_>) -> Result<Arc<Plan>, Error> {
        let Some(expanded) = composites::expand_for(graph, &self.backends.available)? else {
            return self.plan(graph, role);
        };
        self.backends.limits.check_graph(&expanded.graph)?;
        let placed_before = self.placed.as_ref().map_or(0, Vec::len);
        let plan = self.plan(&expanded.graph, role)?;
        // The caller knows the layers by their positions in its own graph.
        for placed in self.placed.iter_mut().flatten().skip(placed_before) {
            match placed.within.get_mut(self.within.len()) {
                Some(control) => *control = expanded.origins[*control],
                None => placed.layers.iter_mut().for_each(|layer| *layer = expanded.origins[*layer]),
            }
        }
        Ok(plan)
    }

    fn plan(&mut self, graph: &Graph, role: Role<'_>) -> Result<Arc<Plan>, Error> {
        let mut builder = PlanBuilder::new(graph, role);
        self.place(&mut builder, &(0..graph.nodes().len()).collect::<Vec<_>>(), &[])?;
        let plan = builder.finish();
        plan.hold_slots(&self.options.budget)?;
        Ok(Arc::new(plan))
    }

    /// Adds stages for some layers, without the backends that have `failed` to compile them.
    fn place(&mut self, builder: &mut PlanBuilder<'_>, layers: &[usize], failed: &[Refusal]) -> Result<(), Error> {
        let graph = builder.graph;
        let mut owners = Vec::with_capacity(layers.len());
        for &layer in layers {
            owners.push(if builder.updates.contains(&layer) {
                Owner::Update
            } else {
                self.assign(graph.node(layer), failed)?
            });
        }
        let backends = &self.backends.available;
        let mut partitions = partition::group(graph, layers, &owners, backends.len());
        // Once cheap partitions have moved, their neighbours can join up with them.
        let mut moved = HashMap::new();
        for (owner, members) in &partitions {
            let Some((refusal, next_owners)) = self.pass_on_if_cheap(builder, *owner, members, failed)? else {
                continue;
            };
            for (layer, next_owner) in members.iter().zip(next_owners) {
                owners[layers.partition_point(|earlier| earlier < layer)] = next_owner;
                moved.insert(*layer, refusal.clone());
            }
        }
        if !moved.is_empty() {
            partitions = partition::group(graph, layers, &owners, backends.len());
        }
        builder.moved.extend(moved);
        for (owner, members) in partitions {
            match owner {
                Owner::Backend(position) => self.add_partition(builder, &*backends[position], &members, failed)?,
                Owner::Runtime => self.add_control(builder, graph.node(members[0]))?,
                Owner::Update => {
                    let node = graph.node(members[0]);
                    builder.push_update(node, Update::of(node), summarize([node], RUNTIME));
                }
            }
        }
        Ok(())
    }

    /// Why a partition should leave its device, and its layers' new owners. A whole graph stays, as it was
    /// asked for, unless it would be copied in every round of a loop.
    fn pass_on_if_cheap(
        &self,
        builder: &PlanBuilder<'_>,
        owner: Owner,
        layers: &[usize],
        failed: &[Refusal],
    ) -> Result<Option<(Refusal, Vec<Owner>)>, Error> {
        let Owner::Backend(position) = owner else { return Ok(None) };
        let backend = &self.backends.available[position];
        if !backend.copies_tensors()
            || layers.len() == builder.graph.nodes().len() && builder.role != Role::Body
            || partition::cut(builder.graph, &builder.uses, layers)?.pays_for_its_copies()
        {
            return Ok(None);
        }
        let refusal = Refusal {
            backend: backend.id().into(),
            reason: "copying to it and back would cost more than it saves".into(),
        };
        let failed = [failed, std::slice::from_ref(&refusal)].concat();
        let next_owners = layers.iter().map(|&layer| self.assign(builder.graph.node(layer), &failed).ok());
        Ok(next_owners.collect::<Option<_>>().map(|next_owners| (refusal, next_owners)))
    }

    fn assign(&self, node: NodeView<'_>, failed: &[Refusal]) -> Result<Owner, Error> {
        if matches!(node.layer(), Layer::If(_) | Layer::While(_)) {
            return Ok(Owner::Runtime);
        }
        let mut refusals = Vec::new();
        for (position, backend) in self.backends.available.iter().enumerate() {
            let failure = failed.iter().find(|failure| failure.backend == backend.id());
            match failure.map_or_else(|| backend.takes(node), |failure| Err(failure.reason.clone())) {
                Ok(()) => return Ok(Owner::Backend(position)),
                Err(reason) => refusals.push(Refusal { backend: backend.id().into(), reason }),
            }
        }
        refusals.extend_from_slice(&self.backends.unavailable);
        Err(Error::Unsupported { layer: node.to_string(), refusals })
    }

    fn add_partition(
        &mut self,
        builder: &mut PlanBuilder<'_>,
        backend: &dyn Backend,
        layers: &[usize],
        failed: &[Refusal],
    ) -> Result<(), Error> {
        let id = backend.id();
        let _span = tracing::debug_span!("partition", backend = id, layers = layers.len()).entered();
        let cut = partition::cut(builder.graph, &builder.uses, layers)?;
        match backend.compile(&cut.graph, &self.options) {
            Ok(program) => {
                let refusals = |layer| failed.iter().chain(builder.moved.get(layer)).cloned().collect();
                if let Some(placed) = &mut self.placed {
                    placed.push(Placed {
                        within: self.within.clone(),
                        layers: layers.to_vec(),
                        backend: id.into(),
                        failed: layers.iter().map(refusals).collect(),
                        arena_bytes: program.added_arena_bytes(),
                    });
                }
                let summary = self.report_partition(&cut.graph, id);
                if backend.copies_tensors() {
                    builder.count_copies(cut.inputs.iter().chain(&cut.outputs));
                }
                builder.push(layers[0], id.into(), Action::Program(program), &cut.inputs, &cut.outputs, summary);
                Ok(())
            }
            Err(error) => {
                // The next backend is as a rule `cpu-ref`, which needs more memory and is far slower.
                if let Some(refusal) = error.outside_cause() {
                    return Err(refusal.clone().into());
                }
                let failure = Refusal { backend: id.into(), reason: format!("compiling failed: {error}") };
                self.warn(format!("{failure}; the partition's layers go to the next backend"));
                self.place(builder, layers, &[failed, &[failure]].concat())
            }
        }
    }

    /// Adds a partition to the report, and gives it as one step of a profile.
    pub fn report_partition(&mut self, graph: &Graph, backend: &str) -> Step {
        let summary = summarize(graph.nodes(), backend);
        let (layers, multiply_adds) = (summary.layers.clone(), summary.multiply_adds);
        self.report.fallbacks.add(graph, backend, &*self.backends.available[0]);
        self.report.partitions.push(Partition { backend: backend.into(), layers, multiply_adds });
        summary
    }

    fn add_control(&mut self, builder: &mut PlanBuilder<'_>, node: NodeView<'_>) -> Result<(), Error> {
        let control = Control::of(builder.graph, node, |position, graph, role| {
            self.within.extend([node.index(), position]);
            let plan = self.compile_as(graph, role);
            self.within.truncate(self.within.len() - 2);
            plan
        })?;
        let (action, summary) = (Action::Control(control), summarize([node], RUNTIME));
        builder.push(node.index(), node.to_string(), action, &node.inputs, &node.outputs, summary);
        Ok(())
    }

    fn warn(&mut self, warning: String) {
        tracing::warn!("{warning}");
        self.report.warnings.push(warning);
    }
}

/// Layers as one step of a profile.
pub fn summarize<'a>(nodes: impl IntoIterator<Item = NodeView<'a>>, backend: &str) -> Step {
    let mut step = Step::default();
    (step.backend, step.kernel) = (backend.into(), backend.into());
    for node in nodes {
        let cost = node.cost();
        step.operator = step.operator.or(node.operator());
        step.layers.push(node.layer().kind());
        step.multiply_adds = step.multiply_adds.saturating_add(cost.multiply_adds);
        step.bytes += cost.bytes;
    }
    step
}
