//! Between short integer tensors and the numbers that they hold, which may be formulas over dynamic dimensions.

use ulna_core::dynamic::{dimensions_mut, dimensions_of};
use ulna_core::layers::{BinaryOperation, Clamp, WriteSizes};
use ulna_core::{DataType, Dim, Layer, Shape, Size, Tensor, TensorInfo, ValueId};

use crate::{Cause, Importer, Reason, Result, SMALL};

/// How many layers a list is followed back through, to find the parts of it that are known.
const MAX_DEPTH: usize = 4;
/// What a number or an entry with its normal form takes, as references in the budget.
const REFERENCES_PER_NUMBER: usize = 16;

const WIDENING: [DataType; 2] = [DataType::I32, DataType::I64];

/// `operand × factor + offset`
struct Affine {
    operand: ValueId,
    factor: i64,
    offset: i64,
}

impl Importer<'_> {
    /// The elements of a small tensor of plain integers or bools, if they follow from constants and dimensions.
    pub fn known(&self, value: ValueId) -> Option<Vec<Dim>> {
        if let Some(tensor) = self.graph.constant_value(value) {
            let plain = tensor.data_type() == DataType::Bool
                || tensor.data_type().is_integer() && !tensor.info().is_quantized();
            return (plain && tensor.elements() <= SMALL).then(|| tensor.to_i64().into_iter().map(Dim::from).collect());
        }
        let Layer::WriteSizes(layer) = self.graph.producer(value)?.layer() else { return None };
        Some(layer.sizes.iter().map(|&size| dimensions_of(&self.graph).load(size)).collect())
    }

    /// The elements of a short integer tensor. Those that depend on the data are read when the model runs.
    pub fn numbers(&mut self, value: ValueId) -> Result<Vec<Dim>> {
        self.numbers_within(value, MAX_DEPTH)
    }

    fn numbers_within(&mut self, value: ValueId, depth: usize) -> Result<Vec<Dim>> {
        if depth > 0
            && let Some(Affine { operand, factor, offset }) = self.as_affine(value)
        {
            let numbers = self.numbers_within(operand, depth - 1)?;
            return Ok(numbers.into_iter().map(|number| number * factor + offset).collect());
        }
        if let Some(sizes) = self.recently_read(value) {
            return Ok(sizes.into_iter().map(Dim::from).collect());
        }
        let value = self.with_window_size(value)?;
        let info = self.graph.info(value);
        let shape = self.fixed_shape(value)?;
        require!(info.data_type().is_integer(), "sizes must be integers, but are {info}");
        self.budget().references(REFERENCES_PER_NUMBER.saturating_mul(shape.elements()))?;
        if let Some(tensor) = self.graph.constant_value(value) {
            return Ok(tensor.to_i64().into_iter().map(Dim::from).collect());
        }
        if let Some(known) = self.known(value) {
            return Ok(known);
        }
        if depth > 0
            && let Some(parts) = self.parts_in_order(value)
        {
            let mut numbers = Vec::new();
            for part in parts {
                numbers.extend(self.numbers_within(part, depth - 1)?);
            }
            return Ok(numbers);
        }
        self.budget().values(1)?;
        Ok(self.graph.read_sizes(value)?.into_iter().map(Dim::from).collect())
    }

    /// The sizes of a list, if one of the last layers has read it. A slice's start and end then have the same dimensions.
    fn recently_read(&self, list: ValueId) -> Option<Vec<Size>> {
        for node in self.graph.nodes().rev().take(SMALL) {
            let Layer::ReadSizes(layer) = node.layer() else { continue };
            let source = self.graph.producer(node.inputs[0]);
            let is_reshaped =
                source.is_some_and(|source| matches!(source.layer(), Layer::Reshape(_)) && source.inputs[0] == list);
            if node.inputs[0] == list || is_reshaped {
                return Some(layer.sizes.clone());
            }
        }
        None
    }

    /// How a list follows from another. That relates the end of a slice to its start.
    fn as_affine(&self, list: ValueId) -> Option<Affine> {
        let node = self.graph.producer(list)?;
        if node.input_infos().any(|info| info.is_quantized()) {
            return None;
        }
        let layer = match node.layer() {
            Layer::Cast(_) if [node.input(0), node.output(0)].map(TensorInfo::data_type) == WIDENING => {
                return Some(Affine { operand: node.inputs[0], factor: 1, offset: 0 });
            }
            Layer::ElementwiseBinary(layer) if layer.clamp == Clamp::NONE => layer,
            _ => return None,
        };
        let constant = usize::from(node.constant(1).is_some());
        let number = node.constant(constant).filter(|tensor| tensor.elements() == 1)?.to_i64()[0];
        // Tensors wrap around where formulas do not.
        let number = i64::from(i16::try_from(number).ok()?);
        let (factor, offset) = match layer.operation {
            _ if !WIDENING.contains(&node.output(0).data_type()) => return None,
            BinaryOperation::Add => (1, number),
            BinaryOperation::Sub if constant == 1 => (1, -number),
            BinaryOperation::Mul => (number, 0),
            _ => return None,
        };
        Some(Affine { operand: node.inputs[1 - constant], factor, offset })
    }

    /// The few values whose elements, one after the other, are those of a list.
    fn parts_in_order(&self, list: ValueId) -> Option<Vec<ValueId>> {
        let node = self.graph.producer(list)?;
        let dims = self.graph.info(list).dims();
        let keeps_order = match node.layer() {
            Layer::Concat(concat) => concat.origins.is_none() && dims.axis(concat.axis) == Some(0),
            Layer::Stack(stack) => dims.axis(stack.axis) == Some(0),
            layer => matches!(layer, Layer::Reshape(_)),
        };
        if keeps_order && node.is_fixed() && node.inputs.len() <= SMALL { Some(node.inputs.clone()) } else { None }
    }

    /// A tensor of numbers: a constant if all are fixed.
    pub fn write(&mut self, shape: &[usize], numbers: &[Dim], data_type: DataType) -> Result<ValueId> {
        self.budget().values(1)?;
        let sizes = numbers.iter().map(|number| self.store(number)).collect::<Result<Vec<_>>>()?;
        let dimensions = dimensions_of(&self.graph);
        if let Some(fixed) = sizes.iter().map(|&size| dimensions.load(size).fixed()).collect::<Option<Vec<_>>>() {
            let mut tensor = Tensor::zeros(TensorInfo::new(shape, data_type)?)?;
            tensor.set_i64(&fixed)?;
            return Ok(self.graph.constant(tensor));
        }
        self.budget().references(numbers.len())?;
        Ok(self.graph.add_as(WriteSizes::sized(shape.to_vec(), sizes), &[], data_type)?)
    }

    /// A number as a size for a descriptor.
    pub fn size(&mut self, number: impl Into<Dim>) -> Result<Size> {
        let mut number = number.into();
        if number.fixed().is_none() {
            number = self.normalized(&number)?;
        }
        Ok(self.graph.size(number)?)
    }

    /// A formula as a number or one entry, which is cheap to use many times.
    pub fn normalized(&mut self, number: &Dim) -> Result<Dim> {
        let size = self.store(number)?;
        Ok(dimensions_of(&self.graph).load(size))
    }

    /// Adds a number to the graph's dimensions, and counts the entries that this takes.
    fn store(&mut self, number: &Dim) -> Result<Size> {
        let dimensions = dimensions_mut(&mut self.graph);
        let known = dimensions.entries().len();
        let size = dimensions.store(number);
        let added = dimensions.entries().len() - known;
        self.budget().references(REFERENCES_PER_NUMBER * added)?;
        Ok(size)
    }

    /// [`Self::size`] of each number.
    pub fn sizes(&mut self, numbers: impl IntoIterator<Item = Dim>) -> Result<Vec<Size>> {
        numbers.into_iter().map(|number| self.size(number)).collect()
    }

    /// Whether a number is sure not to be negative.
    pub fn is_natural(&mut self, number: &Dim) -> bool {
        let size = dimensions_mut(&mut self.graph).store(number);
        !dimensions_of(&self.graph).may_be_negative(size, &[])
    }

    /// The shape of a value that an operator needs to be fixed.
    pub fn fixed_shape(&self, value: ValueId) -> Result<Shape> {
        Ok(Shape::new(self.require_fixed(&self.graph.info(value).dims())?)?)
    }

    /// The counts of some sizes. It refuses dynamic ones, and blames the dimensions that they depend on.
    pub fn require_fixed(&self, sizes: &[Size]) -> Result<Vec<usize>> {
        if let Some(&dynamic) = sizes.iter().find(|size| size.is_dynamic()) {
            self.budget().references(dimensions_of(&self.graph).entries().len())?;
            let name = self.graph.dimension_name(dynamic);
            let message = format!("it needs a fixed size where there is the dynamic dimension {name}");
            return Err(self.not_fixed(sizes, message));
        }
        Ok(sizes.iter().filter_map(|size| size.fixed()).collect())
    }

    pub(crate) fn not_fixed(&self, sizes: &[Size], message: String) -> Reason {
        Reason { message, cause: Cause::NotFixed(dimensions_of(&self.graph).roots(sizes)) }
    }

    /// A value that must be constant. `what` is how a refusal names it.
    pub fn constant(&self, value: ValueId, what: impl std::fmt::Display) -> Result<&Tensor> {
        if let Some(Layer::WriteSizes(layer)) = self.graph.producer(value).map(|node| node.layer()) {
            self.require_fixed(&layer.sizes)?;
        }
        self.graph.constant_value(value).ok_or_else(|| Reason::not_constant(what))
    }
}
