//! A compiled graph: stages over one table of tensors.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ulna_core::dynamic::{Dimensions, Sizes};
use ulna_core::{BackendError, Budget, Dims, Graph, Layer, NodeView, Program, Shape, Size, Step, Tensor, TensorInfo};

use super::builder::Role;
use super::carry::Carry;
use super::{KvCache, Segment, counted};
use crate::Error;

/// A tensor that exists outside the partitions.
#[derive(Clone)]
pub enum Slot {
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
pub struct BoundOutput {
    pub output: usize,
    pub input: usize,
}

/// How a result reaches the caller's tensor.
#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    /// A stage writes it there.
    Direct,
    /// It is a constant, an input, or given twice.
    Copied,
    /// It was made by overwriting the input that it is bound to, and stays there.
    InPlace,
}

/// What a stage runs.
pub enum Action {
    /// A partition, in a plan of fixed shapes.
    Program(Arc<dyn Program>),
    /// Layers of a dynamic plan, which get a plan of their own for each set of shapes.
    Segment(Arc<Segment>),
    Control(Control<Arc<Plan>>),
    /// Gives these dimensions the sizes that its operand holds.
    ReadSizes(Vec<Size>),
    /// An [update](crate::run::update) of the stage's first input, whose slot is also its result's.
    Update(Update),
}

/// How an input is overwritten.
#[derive(Clone, Copy)]
pub enum Update {
    /// As by `DynamicUpdateSlice`.
    Slice,
    /// As by `UpdateCache`. The sizes are those of the axis before and after, without any room that the tensor has.
    Cache { axis: usize, past: Size, length: Size },
}

impl Update {
    /// The update that a layer makes, if its result has the shape of its first operand.
    pub fn of(node: NodeView<'_>) -> Self {
        let Layer::UpdateCache(layer) = node.layer() else { return Self::Slice };
        let axis = node.input(0).dims().axis(layer.axis).expect("the graph has checked the axis");
        Self::Cache { axis, past: layer.length, length: layer.length }
    }
}

/// Control flow over plans, in a model, or over their frames, in a session.
pub enum Control<Part> {
    If { then: Part, otherwise: Part },
    While { condition: Condition<Part>, body: Part },
}

impl Control<Arc<Plan>> {
    /// A branch or a loop of a graph. `compile` is given each graph that has to run, with its position in the layer.
    pub fn of(
        graph: &Graph,
        node: NodeView<'_>,
        mut compile: impl FnMut(usize, &Graph, Role<'_>) -> Result<Arc<Plan>, Error>,
    ) -> Result<Self, Error> {
        Ok(match node.layer() {
            Layer::If(layer) => Self::If {
                then: compile(0, &layer.then_branch, Role::Branch)?,
                otherwise: compile(1, &layer.else_branch, Role::Branch)?,
            },
            Layer::While(layer) => {
                let condition = match counted::rounds(graph, &node, layer) {
                    Some(rounds) => Condition::Rounds(rounds),
                    None => Condition::Graph(compile(0, &layer.condition, Role::Condition)?),
                };
                Self::While { condition, body: compile(1, &layer.body, Role::Body)? }
            }
            _ => unreachable!("no other layer holds graphs"),
        })
    }

    /// The plan of each of the layer's graphs, if that runs.
    pub fn parts(&self) -> [Option<&Plan>; 2] {
        match self {
            Self::If { then, otherwise } => [Some(then), Some(otherwise)],
            Self::While { condition: Condition::Graph(condition), body } => [Some(condition), Some(body)],
            Self::While { condition: Condition::Rounds(_), body } => [None, Some(body)],
        }
    }
}

/// What ends a loop.
pub enum Condition<Part> {
    Graph(Part),
    /// The number of rounds is [known](counted), so the graph need not run.
    Rounds(usize),
}

/// An action, with the slots that it reads and writes.
pub struct Stage {
    /// The position of its first layer.
    pub layer: usize,
    /// Whom errors name.
    pub owner: String,
    pub action: Action,
    pub inputs: Vec<usize>,
    /// These slots follow all that the stage reads, so that the table splits into what it reads and what it writes.
    pub outputs: Range<usize>,
    /// For each output of a branch or a loop, whether anything reads it.
    pub outputs_read: Vec<bool>,
    /// The stage in a profile, if its program shows no steps of its own.
    pub summary: Step,
}

impl Stage {
    /// Its inputs, and then its outputs.
    pub fn slots(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().copied().chain(self.outputs.clone())
    }

    /// The whole stage in a profile.
    pub fn step(&self, time: Duration) -> Step {
        let mut step = self.summary.clone();
        step.time = time;
        step
    }

    pub fn failure(&self, cause: BackendError) -> Error {
        match cause.outside_cause() {
            Some(error) if error.limit().is_none() => error.clone().into(),
            _ => Error::Backend { backend: self.owner.clone(), cause },
        }
    }
}

/// Stages over one table of tensors, which begins with the graph's inputs and states. All numbers are positions in it.
#[derive(Default)]
pub struct Plan {
    /// Whether its slots get their shapes as it runs. Only then are the next three fields filled in.
    pub is_dynamic: bool,
    pub dimensions: Dimensions,
    pub input_names: Vec<String>,
    pub caches: Vec<KvCache>,
    pub slots: Vec<Slot>,
    /// The largest tensor of each buffer that transient slots share.
    pub buffers: Vec<TensorInfo>,
    pub stages: Vec<Stage>,
    /// For each input, whether anything reads it.
    pub inputs_read: Vec<bool>,
    /// The number of states.
    pub states: usize,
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
    /// One program, which runs on the caller's tensors for all of a graph's inputs and outputs.
    pub fn of_program(graph: &Graph, program: Arc<dyn Program>, backend: &str, summary: Step, work: u64) -> Self {
        let ports = graph.inputs().iter().chain(graph.outputs());
        let slots = Vec::from_iter(ports.map(|port| Slot::Lent(graph.info(port.value).clone())));
        let (inputs, outputs) = (0..graph.inputs().len(), graph.inputs().len()..slots.len());
        let stage = Stage {
            layer: 0,
            owner: backend.into(),
            action: Action::Program(program),
            inputs: inputs.clone().collect(),
            outputs: outputs.clone(),
            outputs_read: Vec::new(),
            summary,
        };
        Self {
            slots,
            stages: vec![stage],
            inputs_read: vec![true; inputs.len()],
            deliveries: vec![Delivery::Direct; outputs.len()],
            outputs: outputs.collect(),
            work,
            ..Self::default()
        }
    }

    /// Gives the free dimensions the sizes that some inputs have.
    pub fn bind(&self, sizes: &mut Sizes, shapes: &[Shape]) -> Result<(), ulna_core::Error> {
        let declared = self.slots.iter().map(|slot| slot.info().dims());
        let Err((input, expected)) = sizes.bind_all(declared.zip(shapes.iter().copied())) else { return Ok(()) };
        let (name, found) = (&self.input_names[input], shapes[input]);
        let expected = expected.map_or(self.slots[input].info().dims(), Dims::from);
        let message = format!("input {name:?} is {found}, but the other inputs' dimensions make it {expected}");
        Err(ulna_core::Error::Binding(message))
    }

    /// The sizes of the tensor in a slot. That of a cache has room.
    pub fn dims_of(&self, slot: usize) -> Dims {
        let cache = self.caches.iter().find(|cache| cache.input == slot);
        cache.map_or_else(|| self.slots[slot].info().dims(), |cache| cache.buffer)
    }

    /// What each result will be for inputs of some shapes; `None` for one whose shape depends on the data.
    pub fn predict_outputs(&self, shapes: &[Shape]) -> Result<Vec<Option<TensorInfo>>, ulna_core::Error> {
        let mut sizes = Sizes::new(&self.dimensions);
        self.bind(&mut sizes, shapes)?;
        let mut outputs = Vec::new();
        for declared in self.output_infos() {
            let shape = sizes.shape(&declared.dims()).ok();
            outputs.push(shape.and_then(|shape| declared.with_shape(shape).ok()));
        }
        Ok(outputs)
    }

    /// What its outputs, and then the next states, are declared as.
    pub fn output_infos(&self) -> impl Iterator<Item = &TensorInfo> {
        self.outputs.iter().map(|&slot| self.slots[slot].info())
    }

    /// The bytes of each tensor that the caller lends: inputs, states, and then results. One that is left in place has none.
    pub fn lent_bytes(&self) -> impl Iterator<Item = u64> {
        let given = self.slots[..self.inputs_read.len() + self.states].iter().map(|slot| slot.info().bytes());
        let results = self.output_infos().zip(&self.deliveries);
        let results = results.map(|(info, delivery)| if *delivery == Delivery::InPlace { 0 } else { info.bytes() });
        given.chain(results).map(|bytes| bytes as u64)
    }

    /// Where a slot's memory is among the slots and the buffers.
    pub fn memory_of(&self, slot: usize) -> usize {
        match self.slots[slot] {
            Slot::Transient { buffer, .. } => self.slots.len() + buffer,
            _ => slot,
        }
    }

    /// Counts the tensors that a session allocates for it.
    pub fn hold_slots(&self, budget: &Budget) -> Result<(), ulna_core::Error> {
        let variables =
            self.slots.iter().filter(|slot| matches!(slot, Slot::Variable(_) | Slot::Lent(_))).map(Slot::info);
        let copies = self.outputs.iter().zip(&self.deliveries).filter(|(_, delivery)| **delivery == Delivery::Copied);
        let variables = variables.chain(copies.map(|(&slot, _)| self.slots[slot].info()));
        variables.chain(&self.buffers).try_for_each(|info| budget.hold(info.bytes() as u64, info))
    }
}
