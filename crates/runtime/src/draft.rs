use std::collections::{HashMap, HashSet};

use ulna_core::{Graph, NodeView, Step, ValueId};

use crate::carry::Carry;
use crate::meter::copy_work;
use crate::plan::{Action, Carried, Delivery, Plan, Slot, Stage};
use crate::reuse::share_buffers;
use crate::{Refusal, update};

/// What a graph is run as, which decides how it gets its inputs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role<'a> {
    /// A graph that runs on its caller's tensors. It may overwrite the inputs that outputs are bound to.
    Entry { bindings: &'a [Carried] },
    /// A branch, whose inputs are copied in.
    Branch,
    /// A loop's condition, which borrows the inputs of the body.
    Condition,
    /// A loop's body. Its results replace its inputs, so it may overwrite those.
    Body,
}

/// A plan in the making.
pub(crate) struct Draft<'a> {
    pub graph: &'a Graph,
    pub role: Role<'a>,
    pub uses: Vec<usize>,
    /// The layers that [update](crate::update) a tensor in place.
    pub updates: HashSet<usize>,
    slots: Vec<Option<usize>>,
    /// The layers that were too cheap for the device that took them.
    pub moved: HashMap<usize, Refusal>,
    plan: Plan,
}

impl<'a> Draft<'a> {
    pub fn new(graph: &'a Graph, role: Role<'a>) -> Self {
        let uses = graph.use_counts();
        let inputs = graph.inputs().iter().map(|input| input.value);
        let inputs_read = inputs.clone().map(|value| uses[value.index()] > 0).collect();
        let updates = match role {
            Role::Body => update::find(graph, inputs.clone()),
            Role::Entry { bindings: bindings @ [_, ..] } => {
                update::find(graph, bindings.iter().map(|binding| graph.inputs()[binding.input].value))
            }
            _ => HashSet::new(),
        };
        let mut draft = Self {
            graph,
            role,
            updates,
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

    pub fn push(&mut self, owner: String, action: Action, reads: &[ValueId], gives: &[ValueId], summary: Step) {
        let inputs = self.slots_of(reads.iter().copied());
        let first = self.plan.slots.len();
        self.slots_of(gives.iter().copied());
        let outputs = first..self.plan.slots.len();
        let outputs_read = gives.iter().map(|value| self.uses[value.index()] > 0).collect();
        self.plan.stages.push(Stage { owner, action, inputs, outputs, outputs_read, summary });
    }

    /// Counts the work of copying tensors to a device or back.
    pub fn count_copies<'v>(&mut self, values: impl Iterator<Item = &'v ValueId>) {
        self.plan.work =
            values.map(|&value| copy_work(self.graph.info(value))).fold(self.plan.work, u64::saturating_add);
    }

    pub fn push_update(&mut self, node: NodeView<'_>, summary: Step) {
        self.push(node.to_string(), Action::Update, &node.inputs, &[], summary);
        self.slots[node.outputs[0].index()] = self.slots[node.inputs[0].index()];
    }

    pub fn finish(mut self) -> Plan {
        self.plan.outputs = self.slots_of(self.graph.results());
        self.plan.work = self.plan.work.saturating_add(self.work());
        share_buffers(&mut self.plan);
        match self.role {
            Role::Entry { bindings } => self.lend_slots(bindings),
            Role::Body => self.plan.carry = Carry::new(&mut self.plan),
            Role::Branch | Role::Condition => {}
        }
        self.plan
    }

    /// Leaves the memory of the inputs, the states and the results to the caller.
    fn lend_slots(&mut self, bindings: &[Carried]) {
        let given = self.graph.inputs().len() + self.graph.states().len();
        let slots = &mut self.plan.slots;
        let deliver = |(output, &slot): (usize, &usize)| match &slots[slot] {
            Slot::Variable(info) if slot >= given => {
                slots[slot] = Slot::Lent(info.clone());
                Delivery::Direct
            }
            _ if bindings.contains(&Carried { output, input: slot }) => Delivery::InPlace,
            _ => Delivery::Copied,
        };
        self.plan.deliveries = self.plan.outputs.iter().enumerate().map(deliver).collect();
        slots[..given].iter_mut().for_each(|slot| *slot = Slot::Lent(slot.info().clone()));
    }

    fn work(&self) -> u64 {
        let copied = if self.role == Role::Branch { self.graph.inputs() } else { &[] };
        let copies = copied.iter().map(|input| copy_work(self.graph.info(input.value)));
        let layers = self
            .graph
            .nodes()
            .map(|node| if self.updates.contains(&node.index()) { update::work(node) } else { node.work() });
        // Starting a round is work even if it has no layers, since each of its values may have to move.
        copies.chain(layers).fold(self.graph.inputs().len() as u64, u64::saturating_add)
    }
}
