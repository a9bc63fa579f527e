//! A compiled graph: stages over one table of tensors.

use std::ops::Range;
use std::sync::Arc;

use ulna_core::{BackendError, Budget, Program, Step, Tensor, TensorInfo};

use crate::Error;
use crate::carry::Carry;

/// A tensor that exists outside the partitions.
#[derive(Clone)]
pub(crate) enum Slot {
    /// It has memory of its own.
    Variable(TensorInfo),
    /// It has the caller's tensor during a run.
    Lent(TensorInfo),
    /// It has one of the plan's buffers, from the stage that writes it to the last that reads it.
    Transient {
        info: TensorInfo,
        buffer: usize,
    },
    Constant(Tensor),
}

impl Slot {
    pub fn info(&self) -> &TensorInfo {
        match self {
            Self::Variable(info) | Self::Lent(info) | Self::Transient { info, .. } => info,
            Self::Constant(tensor) => tensor.info(),
        }
    }
}

/// An output that becomes an input after each run, by their positions.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Carried {
    pub output: usize,
    pub input: usize,
}

/// How a result reaches the caller's tensor.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Delivery {
    /// A stage writes it there.
    Direct,
    /// It is a constant, an input, or given twice.
    Copied,
    /// It was made by overwriting the input that it is bound to, and stays there.
    InPlace,
}

/// What a stage runs.
pub(crate) enum Action {
    Program(Arc<dyn Program>),
    Control(Control<Arc<Plan>>),
    /// An [update](crate::update) of the stage's first input, whose slot is also its result's.
    Update,
}

/// Control flow over plans, in a model, or over their frames, in a session.
pub(crate) enum Control<Part> {
    If { then: Part, otherwise: Part },
    While { condition: Condition<Part>, body: Part },
}

/// What ends a loop.
pub(crate) enum Condition<Part> {
    Graph(Part),
    /// The number of rounds is [known](crate::counted), so the graph need not run.
    Rounds(usize),
}

/// A partition, a branch, a loop or an update in place.
pub(crate) struct Stage {
    /// Whom errors name.
    pub owner: String,
    pub action: Action,
    pub inputs: Vec<usize>,
    /// These slots follow all that the stage reads, so that the table splits into what it reads and what it writes.
    pub outputs: Range<usize>,
    /// For each output, whether anything reads it.
    pub outputs_read: Vec<bool>,
    /// The stage in a profile, if its program shows no steps of its own.
    pub summary: Step,
}

impl Stage {
    pub fn failure(&self, cause: BackendError) -> Error {
        match cause.out_of_memory() {
            Some(error) => error.clone().into(),
            None => Error::Backend { backend: self.owner.clone(), cause },
        }
    }
}

/// Stages over one table of tensors, which begins with the graph's inputs and states. All numbers are positions in it.
#[derive(Default)]
pub(crate) struct Plan {
    pub slots: Vec<Slot>,
    /// The largest tensor of each buffer that transient slots share.
    pub buffers: Vec<TensorInfo>,
    pub stages: Vec<Stage>,
    /// For each input, whether anything reads it.
    pub inputs_read: Vec<bool>,
    /// The graph's outputs, and then what its states become.
    pub outputs: Vec<usize>,
    /// One for each of those, if the plan runs on the caller's tensors.
    pub deliveries: Vec<Delivery>,
    /// Empty unless this is the body of a loop.
    pub carry: Carry,
    /// The units of work in one pass through the stages, without the plans that they hold.
    pub work: u64,
}

impl Plan {
    /// Counts the tensors that a session allocates for it.
    pub fn hold_slots(&self, budget: &Budget) -> Result<(), ulna_core::Error> {
        let variables =
            self.slots.iter().filter(|slot| matches!(slot, Slot::Variable(_) | Slot::Lent(_))).map(Slot::info);
        let copies = self.outputs.iter().zip(&self.deliveries).filter(|(_, delivery)| **delivery == Delivery::Copied);
        let variables = variables.chain(copies.map(|(&slot, _)| self.slots[slot].info()));
        variables.chain(&self.buffers).try_for_each(|info| budget.hold(info.bytes() as u64, info))
    }
}
