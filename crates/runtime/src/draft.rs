use std::collections::HashMap;

use ulna_core::{Graph, NodeView, Step, ValueId};

use crate::Refusal;
use crate::plan::{Action, Plan, Slot, Stage};
use crate::reuse::share_buffers;

/// A plan in the making.
pub(crate) struct Draft<'a> {
    pub graph: &'a Graph,
    pub uses: Vec<usize>,
    slots: Vec<Option<usize>>,
    /// The layers that were too cheap for the device that took them.
    pub moved: HashMap<usize, Refusal>,
    plan: Plan,
}

impl<'a> Draft<'a> {
    pub fn new(graph: &'a Graph) -> Self {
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

    pub fn push(&mut self, owner: String, action: Action, reads: &[ValueId], gives: &[ValueId], summary: Step) {
        let inputs = self.slots_of(reads.iter().copied());
        let first = self.plan.slots.len();
        self.slots_of(gives.iter().copied());
        self.plan.stages.push(Stage { owner, action, inputs, outputs: first..self.plan.slots.len(), summary });
    }

    pub fn finish(mut self) -> Plan {
        self.plan.outputs = self.slots_of(self.graph.results());
        self.plan.next_states = self.plan.outputs.split_off(self.graph.outputs().len());
        self.plan.work = self.graph.nodes().map(NodeView::work).fold(copy_work(self.graph), u64::saturating_add);
        share_buffers(&mut self.plan);
        self.plan
    }
}

/// The units of work in copying a graph's inputs, as a branch or a loop does: one for each cache line.
fn copy_work(graph: &Graph) -> u64 {
    graph.inputs().iter().map(|input| graph.info(input.value).bytes().div_ceil(64) as u64).sum()
}
