//! Builds a graph through [`Value`]s.

use std::cell::{Cell, Ref, RefCell};
use std::collections::HashSet;
use std::rc::Rc;

use ulna_core::{DataType, Dim, Encoding, Graph, Layer, Size, Tensor, TensorInfo, ValueId};

use crate::value::Value;
use crate::{Importer, ParseBudget, Result};

/// A graph that its [`Value`]s add layers to. Layers on constants and shapes are folded as they are added.
pub struct Builder<'b> {
    graph: RefCell<Graph>,
    /// Where all that is added is counted.
    pub budget: &'b ParseBudget,
    /// What the next layers are called.
    name: RefCell<Rc<str>>,
    /// Whether it is a branch or a loop, and so can have no state.
    pub is_inner: bool,
    /// What random operators have in place of a state.
    pub random_counter: Cell<Option<ValueId>>,
    evaluates_all: Cell<bool>,
    /// The inputs that stand for [foldable](Value::is_foldable) values of the outer graph.
    pub(crate) foldable_inputs: RefCell<HashSet<ValueId>>,
    /// Each flag that is [assumed](Self::assume_flag), and its value.
    assumed_flags: RefCell<HashSet<(ValueId, bool)>>,
}

impl<'b> Builder<'b> {
    /// An empty graph.
    pub fn new(budget: &'b ParseBudget) -> Self {
        let (graph, name, random_counter, evaluates_all, foldable_inputs, assumed_flags) = Default::default();
        Self { graph, budget, name, is_inner: false, random_counter, evaluates_all, foldable_inputs, assumed_flags }
    }

    /// A builder for a graph that one of this one's layers holds.
    pub fn inner(&self) -> Self {
        Self { name: self.name.clone(), is_inner: true, ..Self::new(self.budget) }
    }

    /// Takes the graph out.
    pub fn finish(&self) -> Graph {
        self.graph.take()
    }

    /// The graph so far.
    pub fn graph(&self) -> Ref<'_, Graph> {
        self.graph.borrow()
    }

    /// Names the layers that are added next.
    pub fn set_name(&self, name: Rc<str>) {
        self.name.replace(name);
    }

    /// Lends the graph to an importer. Holding one would tie each value to a second lifetime.
    pub fn with<T>(&self, action: impl FnOnce(&mut Importer<'_>) -> T) -> T {
        let mut importer = Importer::new(self.budget);
        (importer.graph, importer.evaluates_all) = (self.graph.take(), self.evaluates_all.get());
        let result = action(&mut importer);
        self.graph.replace(importer.graph);
        result
    }

    /// Has the constant layers that `action` adds worked out at once, however large they are. A loop can pack only
    /// the weights that are constants when it is built.
    pub fn eagerly<T>(&self, action: impl FnOnce() -> T) -> T {
        let before = self.evaluates_all.replace(true);
        let result = action();
        self.evaluates_all.set(before);
        result
    }

    /// A value of this graph.
    pub fn value(&'b self, id: ValueId) -> Value<'b> {
        Value { builder: self, id }
    }

    /// Adds an input.
    pub fn input(&'b self, name: &str, info: TensorInfo) -> Value<'b> {
        self.value(self.graph.borrow_mut().input(name, info))
    }

    /// Notes that an input will become a constant, when the optimizer has folded its operand and moved that inside.
    pub fn mark_foldable(&self, input: Value<'_>) {
        self.foldable_inputs.borrow_mut().insert(input.id);
    }

    /// Makes a value an output.
    pub fn output(&self, name: &str, value: Value<'_>) -> Result<()> {
        self.budget.description(name.len(), 0)?;
        Ok(self.graph.borrow_mut().output(name, value.id)?)
    }

    /// Adds a layer, or its results if they can be worked out at once.
    pub fn add(
        &'b self,
        layer: impl Into<Layer>,
        inputs: &[Value<'_>],
        encodings: &[Encoding],
    ) -> Result<Vec<Value<'b>>> {
        self.budget.references(inputs.len())?;
        let (name, inputs) = (self.name.borrow().clone(), Vec::from_iter(inputs.iter().map(|input| input.id)));
        let results = self.with(|importer| importer.add(&name, layer.into(), &inputs, encodings))?;
        if results.first().is_some_and(|&first| self.graph().producer(first).is_some()) {
            self.budget.layers(1)?;
        }
        Ok(results.into_iter().map(|id| self.value(id)).collect())
    }

    /// Adds a layer with one result, which has the encoding of its operands.
    pub fn layer(&'b self, layer: impl Into<Layer>, inputs: &[Value<'_>]) -> Result<Value<'b>> {
        Ok(self.add(layer, inputs, &[])?[0])
    }

    /// Adds a constant.
    pub fn constant(&'b self, tensor: Tensor) -> Result<Value<'b>> {
        self.budget.values(1)?;
        Ok(self.value(self.graph.borrow_mut().constant(tensor)))
    }

    /// Adds a constant of rank 0.
    pub fn scalar(&'b self, number: impl Into<f64>, data_type: DataType) -> Result<Value<'b>> {
        let mut tensor = Tensor::zeros(TensorInfo::new([], data_type)?)?;
        tensor.set_f64(&[number.into()])?;
        self.constant(tensor)
    }

    /// A scalar of any type.
    pub fn number(&'b self, number: impl Into<Dim>, data_type: DataType) -> Result<Value<'b>> {
        self.write(&[], &[number.into()], data_type)
    }

    /// A list of `I64`.
    pub fn list(&'b self, numbers: &[Dim]) -> Result<Value<'b>> {
        self.write(&[numbers.len()], numbers, DataType::I64)
    }

    fn write(&'b self, shape: &[usize], numbers: &[Dim], data_type: DataType) -> Result<Value<'b>> {
        let is_direct = data_type == DataType::I32 || numbers.iter().all(|number| number.fixed().is_some());
        let written =
            self.with(|importer| importer.write(shape, numbers, if is_direct { data_type } else { DataType::I64 }))?;
        self.value(written).cast(data_type)
    }

    /// A tensor of zeros.
    pub fn zeros(&'b self, dims: Vec<Dim>, data_type: DataType) -> Result<Value<'b>> {
        self.constant(Tensor::zeros(TensorInfo::new([], data_type)?)?)?.broadcast(dims)
    }

    /// The numbers from 0 up to a count.
    pub fn iota(&'b self, count: impl Into<Dim>, data_type: DataType) -> Result<Value<'b>> {
        let counting = if data_type == DataType::I64 { data_type } else { DataType::I32 };
        self.progression([self.number(0, counting)?, self.number(1, counting)?], count.into())?.cast(data_type)
    }

    /// So many numbers from a start on, at a distance.
    pub fn progression(&'b self, start_and_delta: [Value<'_>; 2], count: Dim) -> Result<Value<'b>> {
        let (name, count) = (self.name.borrow().clone(), self.size(count)?);
        let scalars = start_and_delta.map(|scalar| scalar.id);
        Ok(self.value(self.with(|importer| importer.progression(&name, scalars, count))?))
    }

    /// How many numbers lie from a start up to a limit, at a distance.
    pub fn range_count(&self, bounds: [Value<'_>; 3]) -> Result<Dim> {
        let name = self.name.borrow().clone();
        let count = self.with(|importer| importer.range_count(&name, bounds.map(|bound| bound.id)))?;
        self.at_least_zero(count)
    }

    /// Has each run check that some pairs of numbers are equal. If they are not, the file is read for that run's shapes.
    pub fn assume_equal(&self, pairs: &[[Dim; 2]]) -> Result<()> {
        let name = self.name.borrow().clone();
        self.with(|importer| importer.assume_equal(&name, pairs))
    }

    /// [`Self::assume_equal`] for one bool, which may depend on the data. `claim` tells a failed run what was assumed.
    pub fn assume_flag(&self, flag: Value<'_>, expected: bool, claim: &str) -> Result<()> {
        if !self.assumed_flags.borrow_mut().insert((flag.id, expected)) {
            return Ok(());
        }
        let number = flag.cast(DataType::I32)?.number()?;
        self.assume([number, i64::from(expected).into()], claim)
    }

    /// [`Self::assume_equal`] for one pair. `claim` tells a failed run what was assumed.
    pub fn assume(&self, pair: [Dim; 2], claim: &str) -> Result<()> {
        let name = format!("{}, if {claim}", self.name.borrow());
        self.with(|importer| importer.assume_equal(&name, &[pair]))
    }

    /// A number as a size for a descriptor.
    pub fn size(&self, number: impl Into<Dim>) -> Result<Size> {
        self.with(|importer| importer.size(number))
    }

    /// Numbers as sizes for a descriptor.
    pub fn sizes(&self, numbers: impl IntoIterator<Item = Dim>) -> Result<Vec<Size>> {
        numbers.into_iter().map(|number| self.size(number)).collect()
    }

    /// A size that must be fixed, so that it can be computed with.
    pub fn fixed(&self, number: impl Into<Dim>) -> Result<usize> {
        let size = self.size(number)?;
        let count = self.with(|importer| importer.require_fixed(&[size]))?[0];
        require!(i32::try_from(count).is_ok(), "expected a size, found {count}");
        Ok(count)
    }

    /// A formula in its normal form, which is cheap to use many times.
    pub fn settled(&self, number: Dim) -> Result<Dim> {
        self.with(|importer| importer.normalized(&number))
    }

    /// `max(number, 0)`, which is the number itself if that cannot be negative.
    pub fn at_least_zero(&self, number: Dim) -> Result<Dim> {
        self.settled(number.max(0))
    }
}
