//! Turns subgraphs into a graph. Calling a subgraph adds its layers, so a loop is unrolled by calling its body again.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use ulna_core::{Encoding, Graph, Layer, Tensor, TensorInfo, ValueId};

use crate::budget::ParseBudget;
use crate::error::{Reason, Result};
use crate::model::{Model, entry, text};
use crate::operator::Op;
use crate::schema::{Blocks, Operator, Subgraph};
use crate::signature::Entry;
use crate::{blocks, layers, tensors};

/// Constant layers are evaluated if no tensor of theirs has more elements. That covers shapes and loop counters.
pub const SMALL: usize = 64;

/// What all graphs of one model share.
pub struct Translation<'a> {
    model: &'a Model<'a>,
    budget: &'a ParseBudget,
    seed: Option<u64>,
    /// What CALL_ONCE puts in each variable.
    initial: BTreeMap<String, Tensor>,
    /// The subgraphs that are being called, outermost first.
    calls: RefCell<Vec<u32>>,
    /// Whether the graph that is being made has a loop.
    has_loop: Cell<bool>,
    /// Whether every loop is unrolled that can be, however long it is.
    unrolls_all: Cell<bool>,
}

impl<'a> Translation<'a> {
    /// Runs the subgraphs that are to be called once.
    pub fn new(
        model: &'a Model<'a>,
        operators: &[Operator<'a>],
        budget: &'a ParseBudget,
        seed: Option<u64>,
    ) -> Result<Self> {
        let fresh = |initial| Self {
            model,
            budget,
            seed,
            initial,
            calls: RefCell::default(),
            has_loop: Cell::new(false),
            unrolls_all: Cell::new(false),
        };
        let setup = fresh(BTreeMap::new());
        let mut builder = Builder { evaluates_all: true, ..Builder::new(&setup) };
        for options in operators.iter().filter_map(Operator::options_as_call_once_options) {
            builder.call(options.subgraph(), &[])?;
        }
        let initial = builder.assigned.iter().map(|(name, &value)| match builder.graph.constant_value(value) {
            Some(tensor) => Ok((name.clone(), tensor.clone())),
            None => Err(format!("variable {name:?} does not start as a constant").into()),
        });
        Ok(fresh(initial.collect::<Result<_>>()?))
    }

    /// The graph of one signature. A shape may follow from a loop's result, which is constant only if that is unrolled.
    pub fn graph(&self, entry: &Entry) -> Result<Graph> {
        match self.attempt(entry, false) {
            Err(reason) if reason.is_not_constant() && self.has_loop.get() => {
                self.attempt(entry, true).map_err(|failure| reason.then_unrolling(failure))
            }
            outcome => outcome,
        }
    }

    fn attempt(&self, entry: &Entry, unrolls_all: bool) -> Result<Graph> {
        self.has_loop.set(false);
        self.unrolls_all.set(unrolls_all);
        let mut builder = Builder::new(self);
        let inputs = entry.info.inputs.iter().map(|input| builder.graph.input(&input.name, input.info.clone()).into());
        let inputs: Vec<_> = inputs.collect();
        for (name, value) in entry.output_names.iter().zip(builder.call(entry.subgraph, &inputs)?) {
            builder.graph.output(name, value.tensor()?)?;
        }
        for state in builder.graph.states().to_vec() {
            builder
                .graph
                .update_state(state.before, builder.assigned.get(&state.name).copied().unwrap_or(state.before))?;
        }
        Ok(builder.graph)
    }
}

/// What a tensor of the file stands for.
#[derive(Clone, PartialEq)]
pub enum Value {
    Tensor(ValueId),
    /// The name of a resource variable.
    Handle(Rc<str>),
    /// A SLICE whose shape depends on the data. It is no tensor, but can be part of a write to a list.
    Slice {
        input: ValueId,
        begin: ValueId,
        size: ValueId,
    },
}

impl Value {
    pub fn tensor(&self) -> Result<ValueId> {
        match self {
            Self::Tensor(value) => Ok(*value),
            Self::Handle(name) => Err(format!("expected a tensor, found the handle of variable {name:?}").into()),
            Self::Slice { .. } => Err(Reason::not_constant("the size of a SLICE that it reads")),
        }
    }
}

impl From<ValueId> for Value {
    fn from(value: ValueId) -> Self {
        Self::Tensor(value)
    }
}

/// One call of a subgraph.
pub struct Frame<'a> {
    pub index: u32,
    pub subgraph: Subgraph<'a>,
    values: HashMap<i32, Value>,
}

impl Frame<'_> {
    pub fn bind(&mut self, tensor: i32, value: Value) {
        self.values.insert(tensor, value);
    }

    /// The name of the state that a variable tensor is.
    pub fn state_name(&self, tensor: i32) -> String {
        format!("subgraph {} tensor {tensor}", self.index)
    }
}

/// A graph in the making.
pub struct Builder<'a> {
    translation: &'a Translation<'a>,
    pub graph: Graph,
    /// What each variable holds by now, if not what its state began with.
    pub assigned: BTreeMap<String, ValueId>,
    /// By subgraph and tensor, so that all rounds of a loop share their weights.
    constants: HashMap<(u32, i32), ValueId>,
    /// The keys of `constants`, in the order in which they came.
    constants_read: Vec<(u32, i32)>,
    evaluates_all: bool,
}

/// How far a [`Builder`] had come.
pub struct Checkpoint {
    values: usize,
    constants: usize,
    assigned: BTreeMap<String, ValueId>,
}

impl<'a> Builder<'a> {
    fn new(translation: &'a Translation<'a>) -> Self {
        Self {
            translation,
            graph: Graph::new(),
            assigned: BTreeMap::new(),
            constants: HashMap::new(),
            constants_read: Vec::new(),
            evaluates_all: false,
        }
    }

    /// A builder for another graph of the same model.
    pub fn sibling(&self) -> Self {
        Self::new(self.translation)
    }

    pub fn model(&self) -> &'a Model<'a> {
        self.translation.model
    }

    pub fn budget(&self) -> &'a ParseBudget {
        self.translation.budget
    }

    /// The user's seed for random operators.
    pub fn seed(&self) -> Option<u64> {
        self.translation.seed
    }

    /// Whether this translates what CALL_ONCE runs, all of which is evaluated.
    pub fn evaluates_all(&self) -> bool {
        self.evaluates_all
    }

    /// Whether loops are to be unrolled even where that is slower.
    pub fn unrolls_all(&self) -> bool {
        self.evaluates_all || self.translation.unrolls_all.get()
    }

    pub fn note_loop(&self) {
        self.translation.has_loop.set(true);
    }

    pub fn checkpoint(&self) -> Result<Checkpoint> {
        self.budget().references(self.graph.states().len() + self.assigned.len())?;
        self.budget().text(self.assigned.keys().map(String::len).sum())?;
        let values = self.graph.value_count();
        let constants = self.constants_read.len();
        Ok(Checkpoint { values, constants, assigned: self.assigned.clone() })
    }

    /// Takes back all that was added since a checkpoint.
    pub fn restore(&mut self, checkpoint: Checkpoint) {
        self.graph.truncate(checkpoint.values);
        for key in self.constants_read.drain(checkpoint.constants..) {
            self.constants.remove(&key);
        }
        self.assigned = checkpoint.assigned;
    }

    /// Adds the layers of a subgraph, and gives its outputs.
    pub fn call(&mut self, index: u32, arguments: &[Value]) -> Result<Vec<Value>> {
        let Translation { model, budget, calls, .. } = self.translation;
        let found = arguments.len();
        let subgraph = model.subgraph(index)?;
        let inputs = subgraph.inputs().unwrap_or_default();
        require!(inputs.len() == found, "subgraph {index} takes {} inputs, but is given {found}", inputs.len());
        require!(!calls.borrow().contains(&index), "subgraph {index} calls itself");
        let list = subgraph.operators().unwrap_or_default();
        budget.call(index, calls.borrow().len(), list.len())?;
        budget.references(inputs.len() + subgraph.outputs().unwrap_or_default().len())?;

        let mut frame = Frame { index, subgraph, values: inputs.iter().zip(arguments.iter().cloned()).collect() };
        calls.borrow_mut().push(index);
        let outcome = list.iter().enumerate().try_for_each(|(position, table)| {
            let kind = model.kind(table)?;
            budget.references(table.inputs().unwrap_or_default().len() + table.outputs().unwrap_or_default().len())?;
            budget.text(model.custom_options(table)?.len())?;
            layers::translate(kind, &mut Op { builder: self, frame: &mut frame, table }).map_err(|reason| {
                let of = if index == 0 { String::new() } else { format!(" of subgraph {index}") };
                reason.within(format_args!("operator {position} ({kind}){of}"))
            })
        });
        calls.borrow_mut().pop();
        outcome?;
        subgraph.outputs().into_iter().flatten().map(|tensor| self.value(&frame, tensor)).collect()
    }

    /// What a tensor of a subgraph stands for at this point.
    pub fn value(&mut self, frame: &Frame<'a>, index: i32) -> Result<Value> {
        let known = || self.constants.get(&(frame.index, index)).copied().map(Value::from);
        if let Some(value) = frame.values.get(&index).cloned().or_else(known) {
            return Ok(value);
        }
        let tensor = entry("tensor", frame.subgraph.tensors(), index)?;
        let mut read = || -> Result<_> {
            self.budget().description(tensor)?;
            if tensor.is_variable() {
                return self.variable(&frame.state_name(index), &tensors::info(tensor)?);
            }
            let blocks = tensor.quantization().and_then(|stored| stored.scheme_as_blocks());
            let constant = match (self.model().blob(tensor)?, blocks) {
                (Some(bytes), None) => tensors::constant(tensor, bytes, self.budget())?,
                (Some(bytes), Some(blocks)) => {
                    blocks::dequantize(tensor, bytes, blocks, self.block_params(frame, blocks)?, self.budget())?
                }
                (None, _) => {
                    let info = tensors::info(tensor)?;
                    require!(info.elements() == 0, "it has no data, and no operator before this point writes it");
                    Tensor::zeros(info)?
                }
            };
            let value = self.graph.constant(constant);
            self.constants.insert((frame.index, index), value);
            self.constants_read.push((frame.index, index));
            Ok(value)
        };
        let name = text(tensor.name());
        read().map(Value::from).map_err(|reason| reason.within(format_args!("tensor {index} {name:?}")))
    }

    /// The scales of a tensor that is quantized in blocks, and its zero points if it has any.
    fn block_params(&self, frame: &Frame<'a>, blocks: Blocks<'a>) -> Result<(Tensor, Option<Tensor>)> {
        let read = |what: &str, index: i32| {
            let tensor = entry("tensor", frame.subgraph.tensors(), index)?;
            self.budget().description(tensor)?;
            let bytes = self.model().blob(tensor)?.ok_or_else(|| format!("the {what} of its blocks have no data"))?;
            tensors::constant(tensor, bytes, self.budget())
        };
        let scales = read("scales", blocks.scales())?;
        let zero_points = match blocks.zero_points() {
            ..0 => None,
            // Writers that have no zero points may also leave the field at its default, which names tensor 0.
            0 => match read("zero points", 0) {
                Err(reason) if reason.is_limit() => return Err(reason),
                found => found.ok().filter(|found| found.shape() == scales.shape() && found.data_type().is_integer()),
            },
            index => Some(read("zero points", index)?),
        };
        Ok((scales, zero_points))
    }

    /// What a variable holds. On first use it becomes a state, of zeros like `info` unless CALL_ONCE set it.
    pub fn variable(&mut self, name: &str, info: &TensorInfo) -> Result<ValueId> {
        self.budget().text(name.len())?;
        let before = || self.graph.find_state(name).map(|state| state.before);
        if let Some(value) = self.assigned.get(name).copied().or_else(before) {
            return Ok(value);
        }
        let initial = match self.translation.initial.get(name) {
            Some(initial) => initial.clone(),
            None => {
                self.budget().tensor(info, 0)?;
                let mut zeros = Tensor::zeros(info.clone())?;
                if info.data_type().size() == 1 {
                    zeros.bytes_mut().fill(info.quant_params().zero_point as u8);
                }
                zeros
            }
        };
        Ok(self.graph.state(name, initial)?)
    }

    pub fn assign(&mut self, name: &str, value: ValueId) -> Result<()> {
        self.variable(name, &self.graph.info(value).clone())?;
        self.assigned.insert(name.into(), value);
        Ok(())
    }

    /// Adds a layer or, if it is small and constant, its results.
    pub fn add(
        &mut self,
        name: &str,
        layer: Layer,
        inputs: &[ValueId],
        encodings: &[Encoding],
    ) -> Result<Vec<ValueId>> {
        self.budget().values(encodings.len().max(1))?;
        self.budget().text(name.len())?;
        match self.evaluate(&layer, inputs, encodings)? {
            Some(results) => Ok(results.into_iter().map(|tensor| self.graph.constant(tensor)).collect()),
            None => Ok(self.graph.add_node(name, layer, inputs, encodings)?),
        }
    }

    /// A layer that fails here is added as it is: core then refuses it, or it fails if it ever runs.
    fn evaluate(&self, layer: &Layer, inputs: &[ValueId], encodings: &[Encoding]) -> Result<Option<Vec<Tensor>>> {
        let small = |info: &TensorInfo| self.evaluates_all || info.elements() <= SMALL;
        let constant = |&value: &ValueId| self.graph.constant_value(value).filter(|tensor| small(tensor.info()));
        let Some(tensors) = inputs.iter().map(constant).collect::<Option<Vec<_>>>() else { return Ok(None) };
        let mut scratch = Graph::new();
        let operands: Vec<_> = tensors.iter().map(|tensor| scratch.input("", tensor.info().clone())).collect();
        if scratch.add_node("", layer.clone(), &operands, encodings).is_err()
            || !scratch.node(0).output_infos().all(small)
        {
            return Ok(None);
        }
        self.budget().evaluation(scratch.node(0))?;
        ulna_cpu_ref::reserve(scratch.node(0), &self.budget().memory)?;
        Ok(ulna_cpu_ref::evaluate(scratch.node(0), &tensors).ok())
    }
}
