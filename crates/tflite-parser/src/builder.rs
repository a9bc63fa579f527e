//! Turns subgraphs into a graph. Calling a subgraph adds its layers, so a loop is unrolled by calling its body again.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use ulna_core::{Graph, Tensor, TensorInfo, ValueId};
use ulna_import::{Cause, Importer, InputAxes, ParseBudget, Result};

use crate::model::{Model, entry, text};
use crate::operator::Op;
use crate::schema::{self, Blocks, Operator, Subgraph};
use crate::signature::Entry;
use crate::{DynamicDimensions, blocks, inputs, layers, tensors};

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
        let mut translation = Self {
            model,
            budget,
            seed,
            initial: BTreeMap::new(),
            calls: RefCell::default(),
            has_loop: Cell::new(false),
            unrolls_all: Cell::new(false),
        };
        translation.initial = translation.initial_values(operators)?;
        Ok(translation)
    }

    fn initial_values(&self, operators: &[Operator<'a>]) -> Result<BTreeMap<String, Tensor>> {
        let mut builder = Builder::new(self);
        builder.evaluates_all = true;
        for options in operators.iter().filter_map(Operator::options_as_call_once_options) {
            builder.call(options.subgraph(), &[])?;
        }
        let mut initial = BTreeMap::new();
        for (name, &value) in &builder.assigned {
            let Some(tensor) = builder.graph.constant_value(value) else {
                return Err(unsupported!("variable {name:?} does not start as a constant"));
            };
            initial.insert(name.clone(), tensor.clone());
        }
        Ok(initial)
    }

    /// The graph of one signature.
    pub fn graph(&self, entry: &Entry, dynamic: DynamicDimensions) -> Result<Graph> {
        inputs::axes(entry, dynamic).translate(self.budget, |axes| {
            let reason = match self.graph_with(entry, axes, false) {
                Ok(graph) => return Ok(graph),
                Err(reason) => reason,
            };
            // An operand that must be constant may follow from a loop's result, which is constant only if the loop is
            // unrolled. That is the last resort, after fixing all axes.
            let needs_constant = matches!(reason.cause, Cause::NotConstant | Cause::NotFixed(_));
            if needs_constant && self.has_loop.get() && axes.are_all_fixed() {
                return self.graph_with(entry, axes, true).map_err(|failure| reason.then_unrolling(failure));
            }
            Err(reason)
        })
    }

    fn graph_with(&self, entry: &Entry, axes: &InputAxes, unrolls_all: bool) -> Result<Graph> {
        self.has_loop.set(false);
        self.unrolls_all.set(unrolls_all);
        let mut builder = Builder::new(self);
        let inputs: Vec<_> = inputs::add(entry, axes, &mut builder.graph)?.into_iter().map(Value::from).collect();
        for (name, value) in entry.output_names.iter().zip(builder.call(entry.subgraph, &inputs)?) {
            builder.graph.output(name, value.tensor()?)?;
        }
        for state in builder.graph.states().to_vec() {
            let after = builder.assigned.get(&state.name).copied().unwrap_or(state.before);
            builder.graph.update_state(state.before, after)?;
        }
        Ok(builder.into_graph())
    }
}

/// What a tensor of the file stands for.
#[derive(Clone, PartialEq)]
pub enum Value {
    Tensor(ValueId),
    /// The name of a resource variable.
    Handle(Rc<str>),
    /// A SLICE whose shape depends on the data. It becomes a layer only if it is no part of a write to a list.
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
            Self::Slice { .. } => Err(unsupported!("expected a tensor, found a part of a list")),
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

/// The name of the state that a variable tensor is.
pub fn state_name(subgraph: u32, tensor: i32) -> String {
    format!("subgraph {subgraph} tensor {tensor}")
}

impl<'a> Frame<'a> {
    pub fn new(index: u32, subgraph: Subgraph<'a>, arguments: &[Value]) -> Self {
        Self {
            index,
            subgraph,
            values: subgraph.inputs().into_iter().flatten().zip(arguments.iter().cloned()).collect(),
        }
    }

    pub fn bind(&mut self, tensor: i32, value: Value) {
        self.values.insert(tensor, value);
    }

    pub fn state_name(&self, tensor: i32) -> String {
        state_name(self.index, tensor)
    }
}

/// A graph in the making. It reads as its [`Importer`].
pub struct Builder<'a> {
    translation: &'a Translation<'a>,
    importer: Importer<'a>,
    /// What each variable holds by now, if not what its state began with.
    pub assigned: BTreeMap<String, ValueId>,
    /// By subgraph and tensor, so that all rounds of a loop share their weights.
    constants: HashMap<(u32, i32), ValueId>,
    /// The keys of `constants`, in the order in which they came.
    constants_read: Vec<(u32, i32)>,
}

impl<'a> Deref for Builder<'a> {
    type Target = Importer<'a>;

    fn deref(&self) -> &Importer<'a> {
        &self.importer
    }
}

impl DerefMut for Builder<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.importer
    }
}

/// How far a [`Builder`] had come.
pub struct Checkpoint {
    values: usize,
    constants: usize,
    assigned: BTreeMap<String, ValueId>,
}

impl<'a> Builder<'a> {
    pub fn new(translation: &'a Translation<'a>) -> Self {
        Self {
            translation,
            importer: Importer::new(translation.budget),
            assigned: BTreeMap::new(),
            constants: HashMap::new(),
            constants_read: Vec::new(),
        }
    }

    /// A builder for another graph of the same model.
    pub fn sibling(&self) -> Self {
        Self::new(self.translation)
    }

    pub fn model(&self) -> &'a Model<'a> {
        self.translation.model
    }

    pub fn into_graph(self) -> Graph {
        self.importer.graph
    }

    /// The user's seed for random operators.
    pub fn seed(&self) -> Option<u64> {
        self.translation.seed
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

        let mut frame = Frame::new(index, subgraph, arguments);
        calls.borrow_mut().push(index);
        let outcome = self.add_operators(&mut frame);
        calls.borrow_mut().pop();
        outcome?;
        subgraph.outputs().into_iter().flatten().map(|tensor| self.value_with_slices(&mut frame, tensor)).collect()
    }

    fn add_operators(&mut self, frame: &mut Frame<'a>) -> Result<()> {
        let Translation { model, budget, .. } = self.translation;
        for (position, table) in frame.subgraph.operators().unwrap_or_default().iter().enumerate() {
            let kind = model.kind(table)?;
            budget.references(table.inputs().unwrap_or_default().len() + table.outputs().unwrap_or_default().len())?;
            budget.text(model.custom_options(table)?.len())?;
            let first_layer = self.graph.nodes().len();
            if let Err(reason) = layers::translate(kind, &mut Op { builder: self, frame, table }) {
                let subgraph = if frame.index == 0 { String::new() } else { format!(" of subgraph {}", frame.index) };
                return Err(reason.within(format_args!("operator {position} ({kind}){subgraph}")));
            }
            self.graph.set_operator_from(first_layer, kind.known_name());
        }
        Ok(())
    }

    /// Like [`Self::value`], but a deferred slice becomes a layer.
    pub fn value_with_slices(&mut self, frame: &mut Frame<'a>, index: i32) -> Result<Value> {
        let value = self.value(frame, index)?;
        let Value::Slice { input, begin, size } = value else { return Ok(value) };
        let (shape, begin, size) = (self.graph.info(input).dims(), self.numbers(begin)?, self.numbers(size)?);
        let (layer, name) =
            (self.slice(shape, begin, size)?, text(entry("tensor", frame.subgraph.tensors(), index)?.name()));
        let value = Value::from(self.add(&name, layer.into(), &[input], &[])?[0]);
        frame.bind(index, value.clone());
        Ok(value)
    }

    /// What a tensor of a subgraph stands for at this point.
    pub fn value(&mut self, frame: &Frame<'a>, index: i32) -> Result<Value> {
        if let Some(value) = frame.values.get(&index) {
            return Ok(value.clone());
        }
        if let Some(&constant) = self.constants.get(&(frame.index, index)) {
            return Ok(constant.into());
        }
        let tensor = entry("tensor", frame.subgraph.tensors(), index)?;
        match self.first_value(frame, index, tensor) {
            Ok(value) => Ok(value.into()),
            Err(reason) => Err(reason.within(format_args!("tensor {index} {:?}", text(tensor.name())))),
        }
    }

    /// A tensor that no operator has written: a variable or a constant.
    fn first_value(&mut self, frame: &Frame<'a>, index: i32, tensor: schema::Tensor<'a>) -> Result<ValueId> {
        tensors::count_description(tensor, self.budget())?;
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
                require!(info.dims().has_empty_axis(), "it has no data, and no operator before this point writes it");
                Tensor::zeros(info)?
            }
        };
        let value = self.graph.constant(constant);
        self.constants.insert((frame.index, index), value);
        self.constants_read.push((frame.index, index));
        Ok(value)
    }

    fn block_tensor(&self, frame: &Frame<'a>, what: &str, index: i32) -> Result<Tensor> {
        let tensor = entry("tensor", frame.subgraph.tensors(), index)?;
        tensors::count_description(tensor, self.budget())?;
        let bytes = self.model().blob(tensor)?.ok_or_else(|| format!("the {what} of its blocks have no data"))?;
        tensors::constant(tensor, bytes, self.budget())
    }

    /// The scales of a tensor that is quantized in blocks, and its zero points if it has any.
    pub fn block_params(&self, frame: &Frame<'a>, blocks: Blocks<'a>) -> Result<(Tensor, Option<Tensor>)> {
        let scales = self.block_tensor(frame, "scales", blocks.scales())?;
        let zero_points = match blocks.zero_points() {
            ..0 => None,
            // Writers that have no zero points may also leave the field at its default, which names tensor 0.
            0 => match self.block_tensor(frame, "zero points", 0) {
                Err(reason) if reason.is_limit() => return Err(reason),
                found => found.ok().filter(|found| found.shape() == scales.shape() && found.data_type().is_integer()),
            },
            index => Some(self.block_tensor(frame, "zero points", index)?),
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
                self.require_fixed(&info.dims())?;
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

    /// What a variable holds, if that is a constant which has been assigned here or by CALL_ONCE.
    pub fn assigned_constant(&self, name: &str) -> Option<Tensor> {
        match self.assigned.get(name) {
            Some(&value) => self.graph.constant_value(value).cloned(),
            None => self.translation.initial.get(name).cloned(),
        }
    }

    pub fn assign(&mut self, name: &str, value: ValueId) -> Result<()> {
        self.variable(name, &self.graph.info(value).clone())?;
        self.assigned.insert(name.into(), value);
        Ok(())
    }
}
