use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ulna_core::dynamic::dimensions_of;
use ulna_core::{Graph, NodeView, Step, ValueId};

use super::buffers::share_buffers;
use super::carry::Carry;
use super::{Action, BoundOutput, Delivery, KvCache, Plan, Segment, Slot, Stage, Update};
use crate::Refusal;
use crate::run::{copy_work, update};

/// What a graph is run as, which decides how it gets its inputs.
#[derive(Clone, Copy, PartialEq)]
pub enum Role<'a> {
    /// A graph that runs on its caller's tensors. It may overwrite the inputs that outputs are bound to.
    Entry { bindings: &'a [BoundOutput] },
    /// A branch, which borrows its inputs where it can.
    Branch,
    /// A loop's condition, which borrows the inputs of the body.
    Condition,
    /// A loop's body. Its results replace its inputs, so it may overwrite those.
    Body,
}

impl Role<'_> {
    /// The outputs that replace inputs, which the graph may therefore overwrite.
    pub fn bindings(self, graph: &Graph) -> Vec<BoundOutput> {
        match self {
            Self::Entry { bindings } => bindings.to_vec(),
            Self::Body => (0..graph.inputs().len()).map(|value| BoundOutput { output: value, input: value }).collect(),
            Self::Branch | Self::Condition => Vec::new(),
        }
    }
}

/// A plan in the making.
pub struct PlanBuilder<'a> {
    pub graph: &'a Graph,
    pub role: Role<'a>,
    pub uses: Vec<usize>,
    /// The layers that [update] a tensor in place.
    pub updates: HashSet<usize>,
    slots: Vec<Option<usize>>,
    /// The layers that were too cheap for the device that took them.
    pub moved: HashMap<usize, Refusal>,
    plan: Plan,
}

impl<'a> PlanBuilder<'a> {
    /// For a graph of fixed shapes.
    pub fn new(graph: &'a Graph, role: Role<'a>) -> Self {
        let mut builder = Self::with(graph, role, Plan::default());
        builder.plan.inputs_read = graph.inputs().iter().map(|input| builder.uses[input.value.index()] > 0).collect();
        let bindings = role.bindings(graph);
        if !bindings.is_empty() {
            builder.updates = update::find(graph, bindings.iter().map(|binding| graph.inputs()[binding.input].value));
        }
        builder
    }

    /// For a graph whose shapes are found as it runs.
    pub fn dynamic(graph: &'a Graph, role: Role<'a>, caches: &[KvCache]) -> Self {
        let plan = Plan {
            is_dynamic: true,
            caches: caches.to_vec(),
            dimensions: dimensions_of(graph).clone(),
            input_names: graph.inputs().iter().map(|input| input.name.clone()).collect(),
            // Any input's shape may decide a dimension.
            inputs_read: vec![true; graph.inputs().len()],
            ..Plan::default()
        };
        Self::with(graph, role, plan)
    }

    fn with(graph: &'a Graph, role: Role<'a>, plan: Plan) -> Self {
        let uses = graph.use_counts();
        let slots = vec![None; uses.len()];
        let mut builder = Self { graph, role, uses, updates: HashSet::new(), slots, moved: HashMap::new(), plan };
        builder.plan.states = graph.states().len();
        let inputs = graph.inputs().iter().map(|input| input.value);
        builder.slots_of(inputs.chain(graph.states().iter().map(|state| state.before)));
        builder
    }

    /// The slots of some values. Those that have none yet get the next ones.
    fn slots_of(&mut self, values: impl IntoIterator<Item = ValueId>) -> Vec<usize> {
        values.into_iter().map(|value| self.slot_of(value)).collect()
    }

    fn slot_of(&mut self, value: ValueId) -> usize {
        *self.slots[value.index()].get_or_insert_with(|| {
            self.plan.slots.push(match self.graph.constant_value(value) {
                Some(tensor) => Slot::Constant(tensor.clone()),
                None => Slot::Variable(self.graph.info(value).clone()),
            });
            self.plan.slots.len() - 1
        })
    }

    pub fn push(
        &mut self,
        layer: usize,
        owner: String,
        action: Action,
        reads: &[ValueId],
        gives: &[ValueId],
        summary: Step,
    ) {
        let inputs = self.slots_of(reads.iter().copied());
        let first = self.plan.slots.len();
        self.slots_of(gives.iter().copied());
        let outputs = first..self.plan.slots.len();
        let outputs_read = gives.iter().map(|value| self.uses[value.index()] > 0).collect();
        self.plan.stages.push(Stage { layer, owner, action, inputs, outputs, outputs_read, summary });
    }

    /// Counts the work of copying tensors to a device or back.
    pub fn count_copies<'v>(&mut self, values: impl Iterator<Item = &'v ValueId>) {
        self.plan.work =
            values.map(|&value| copy_work(self.graph.info(value))).fold(self.plan.work, u64::saturating_add);
    }

    pub fn push_update(&mut self, node: NodeView<'_>, update: Update, summary: Step) {
        self.push(node.index(), node.to_string(), Action::Update(update), &node.inputs, &[], summary);
        self.slots[node.outputs[0].index()] = self.slots[node.inputs[0].index()];
    }

    pub fn finish(mut self) -> Plan {
        self.plan.outputs = self.slots_of(self.graph.results());
        // The segments of a dynamic plan count their own work.
        if !self.plan.is_dynamic {
            self.plan.work = self.plan.work.saturating_add(self.work_of_layers());
        }
        share_buffers(&mut self.plan);
        self.connect_edges()
    }

    /// A plan whose only stage takes all inputs and states, and gives all results.
    pub fn finish_as_one_segment(mut self, segment: Segment) -> Plan {
        let given = self.plan.slots.len();
        self.plan.slots.extend(self.graph.results().map(|result| Slot::Variable(self.graph.info(result).clone())));
        let outputs = given..self.plan.slots.len();
        self.plan.outputs = outputs.clone().collect();
        self.plan.stages.push(Stage {
            layer: 0,
            owner: "the graph".into(),
            action: Action::Segment(Arc::new(segment)),
            inputs: (0..given).collect(),
            outputs_read: vec![true; outputs.len()],
            outputs,
            summary: Step::default(),
        });
        self.connect_edges()
    }

    /// Says how the inputs come in and the results go out.
    fn connect_edges(mut self) -> Plan {
        // Starting a round is work even if it has no layers, since each of its values may have to move.
        self.plan.work = self.plan.work.saturating_add(self.graph.inputs().len() as u64);
        match self.role {
            Role::Entry { bindings } => self.lend_slots(bindings),
            Role::Branch | Role::Condition => self.lend_inputs(),
            Role::Body => self.plan.carry = Carry::new(&mut self.plan),
        }
        self.plan
    }

    /// Leaves the memory of the inputs, the states and the results to the caller.
    fn lend_slots(&mut self, bindings: &[BoundOutput]) {
        let given = self.graph.inputs().len() + self.graph.states().len();
        let Plan { slots, outputs, deliveries, .. } = &mut self.plan;
        for (output, &slot) in outputs.iter().enumerate() {
            deliveries.push(match &slots[slot] {
                Slot::Variable(info) if slot >= given => {
                    slots[slot] = Slot::Lent(info.clone());
                    Delivery::Direct
                }
                _ if bindings.contains(&BoundOutput { output, input: slot }) => Delivery::InPlace,
                _ => Delivery::Copied,
            });
        }
        self.lend_inputs();
    }

    fn lend_inputs(&mut self) {
        let given = self.graph.inputs().len() + self.graph.states().len();
        for slot in &mut self.plan.slots[..given] {
            *slot = Slot::Lent(slot.info().clone());
        }
    }

    fn work_of_layers(&self) -> u64 {
        let mut work = 0u64;
        for node in self.graph.nodes() {
            let is_in_place = self.updates.contains(&node.index());
            work = work.saturating_add(if is_in_place { update::work(node) } else { node.work() });
        }
        work
    }
}
