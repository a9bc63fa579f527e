//! Between short integer tensors and the numbers that they hold, which may be formulas over dynamic dimensions.

use ulna_core::dynamic::{Dimension, dimensions_mut, dimensions_of, is_dynamic};
use ulna_core::layers::WriteSizes;
use ulna_core::{DataType, Dim, Layer, Tensor, TensorInfo, ValueId};

use crate::{Cause, Importer, Reason, Result, SMALL};

/// How many layers a list is followed back through, to find the parts of it that are known.
const MAX_DEPTH: usize = 4;
/// What the formulas for one number take at most, as references in the budget.
const REFERENCES_PER_NUMBER: usize = 16;

impl Importer<'_> {
    /// The elements of a small tensor of plain integers or bools, if they follow from constants and dimensions.
    pub fn known(&self, value: ValueId) -> Option<Vec<Dim>> {
        if let Some(tensor) = self.graph.constant_value(value) {
            let plain = tensor.data_type() == DataType::Bool
                || tensor.data_type().is_integer() && !tensor.info().is_quantized();
            return (plain && tensor.info().elements() <= SMALL)
                .then(|| tensor.to_i64().into_iter().map(Dim::from).collect());
        }
        let Layer::WriteSizes(layer) = self.graph.producer(value)?.layer() else { return None };
        Some(layer.sizes.iter().map(|&size| dimensions_of(&self.graph).load(size)).collect())
    }

    /// The elements of a short integer tensor. Those that depend on the data are read when the model runs.
    pub fn numbers(&mut self, value: ValueId) -> Result<Vec<Dim>> {
        self.numbers_within(value, MAX_DEPTH)
    }

    fn numbers_within(&mut self, value: ValueId, depth: usize) -> Result<Vec<Dim>> {
        let info = self.graph.info(value);
        self.require_fixed(&info.shape())?;
        require!(info.data_type().is_integer(), "sizes must be integers, but are {info}");
        self.budget().references(REFERENCES_PER_NUMBER.saturating_mul(info.elements()))?;
        if let Some(tensor) = self.graph.constant_value(value) {
            return Ok(tensor.to_i64().into_iter().map(Dim::from).collect());
        }
        if let Some(known) = self.known(value) {
            return Ok(known);
        }
        let in_order = |layer: &Layer| match layer {
            Layer::Concat(concat) => concat.origins.is_none() && info.shape().axis(concat.axis) == Some(0),
            Layer::Stack(stack) => info.shape().axis(stack.axis) == Some(0),
            layer => matches!(layer, Layer::Reshape(_)),
        };
        let parts = self.graph.producer(value).filter(|node| depth > 0 && node.is_fixed() && in_order(node.layer()));
        if let Some(parts) = parts.map(|node| node.inputs.clone()).filter(|parts| parts.len() <= SMALL) {
            let numbers = parts.into_iter().map(|part| self.numbers_within(part, depth - 1));
            return Ok(numbers.collect::<Result<Vec<_>>>()?.concat());
        }
        self.budget().values(1)?;
        Ok(self.graph.read_sizes(value)?.into_iter().map(Dim::from).collect())
    }

    /// A tensor of numbers: a constant if all are fixed.
    pub fn write(&mut self, shape: &[usize], numbers: &[Dim], data_type: DataType) -> Result<ValueId> {
        self.budget().values(1)?;
        if let Some(fixed) = numbers.iter().map(Dim::fixed).collect::<Option<Vec<_>>>() {
            let mut tensor = Tensor::zeros(TensorInfo::new(shape, data_type)?)?;
            tensor.set_i64(&fixed)?;
            return Ok(self.graph.constant(tensor));
        }
        self.budget().references(REFERENCES_PER_NUMBER * numbers.len())?;
        let sizes = numbers.iter().map(|number| dimensions_mut(&mut self.graph).store(number)).collect();
        Ok(self.graph.add_as(WriteSizes::new(shape.to_vec(), sizes), &[], data_type)?)
    }

    /// A number as a size for a descriptor.
    pub fn size(&mut self, number: impl Into<Dim>) -> Result<usize> {
        let size = self.graph.size(number)?;
        if is_dynamic(size) {
            self.budget().references(REFERENCES_PER_NUMBER)?;
        }
        Ok(size)
    }

    /// The same for several.
    pub fn sizes(&mut self, numbers: impl IntoIterator<Item = Dim>) -> Result<Vec<usize>> {
        numbers.into_iter().map(|number| self.size(number)).collect()
    }

    /// Whether a number is sure not to be negative.
    pub fn is_natural(&mut self, number: &Dim) -> bool {
        let size = dimensions_mut(&mut self.graph).store(number);
        !dimensions_of(&self.graph).may_be_negative(size, &[])
    }

    /// Refuses dynamic sizes, with the names of the dimensions that they depend on.
    pub fn require_fixed(&self, sizes: &[usize]) -> Result<()> {
        let Some(&dynamic) = sizes.iter().find(|&&size| is_dynamic(size)) else { return Ok(()) };
        let dimensions = dimensions_of(&self.graph);
        self.budget().references(dimensions.entries().len())?;
        let names = dimensions.roots(sizes).into_iter().filter_map(|root| match dimensions.entry(root) {
            Some(Dimension::Free { name, .. }) => Some(name.clone()),
            _ => None,
        });
        let message =
            format!("it needs a fixed size where there is the dynamic dimension {}", dimensions.name(dynamic));
        Err(Reason { message, cause: Cause::NotFixed(names.collect()) })
    }

    /// A value that must be constant. `what` is how a refusal names it.
    pub fn constant(&self, value: ValueId, what: impl std::fmt::Display) -> Result<&Tensor> {
        if let Some(Layer::WriteSizes(layer)) = self.graph.producer(value).map(|node| node.layer()) {
            self.require_fixed(&layer.sizes)?;
        }
        self.graph.constant_value(value).ok_or_else(|| Reason::not_constant(what))
    }
}
