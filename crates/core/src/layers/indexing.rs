//! Layers whose positions are data. A position that is out of range fails the run, unless the layer says otherwise.

use super::operands::{axis, indices, info, is_single, numbers, one_each, same_type};
use super::slicing::check_box;
use super::{BinaryOperation, Infer, Inferred, Movement, Operands};
use crate::error::RuleError;
use crate::shape::listed;
use crate::{DataType, Size, TensorInfo};

descriptor! {
    /// Operands: input, indices. Takes slices along an axis, which the indices' dimensions replace.
    Gather {;
        /// The axis.
        1 => axis: i32 = 0,
        /// How many leading dimensions input and indices share.
        2 => batch_dims: usize = 0,
    }
}

impl Infer for Gather {
    fn movement(&self) -> Option<Movement> {
        Some(Movement::IndexedPart)
    }

    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input, positions] = operands.exactly()?;
        indices(positions)?;
        let shape = input.dims();
        let at = axis(input, self.axis)?;
        let batch = self.batch_dims;
        let shared = batch <= at
            && positions.dims().get(..batch).is_some_and(|leading| operands.all_equal(leading, &shape[..batch]));
        require!(shared, "{input} and {positions} do not share {batch} dimensions before axis {at}");
        operands.moved([&shape[..at], &positions.dims()[batch..], &shape[at + 1..]].concat(), input)
    }
}

descriptor! {
    /// Operands: input, indices. The last axis of the indices holds coordinates along the input's leading axes.
    GatherNd {;}
}

impl Infer for GatherNd {
    fn movement(&self) -> Option<Movement> {
        Some(Movement::IndexedPart)
    }

    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input, coordinates] = operands.exactly()?;
        operands.moved(addressed(&input.dims(), coordinates)?, input)
    }
}

/// The dimensions of all slices to which coordinates point.
fn addressed(shape: &[Size], coordinates: &TensorInfo) -> Result<Vec<Size>, RuleError> {
    indices(coordinates)?;
    if let Some(&axes) = coordinates.dims().last()
        && axes.is_dynamic()
    {
        return Err(RuleError::dynamic(&[axes], format!("the last axis of {coordinates} must have a fixed size")));
    }
    if let [ref list @ .., axes] = *coordinates.dims()
        && let Some(axes) = axes.fixed()
        && (1..=shape.len()).contains(&axes)
    {
        return Ok([list, &shape[axes..]].concat());
    }
    Err(format!("{coordinates} holds no coordinates for shape {}", listed(shape)).into())
}

choice! {
    /// How a [`ScatterNd`] combines an update with what is already there.
    ScatterNdFunction {
        /// The update replaces it.
        1 => Update,
        /// The update is added.
        2 => Add,
        /// The update is subtracted.
        3 => Sub,
        /// The greater stays.
        4 => Max,
        /// The lesser stays.
        5 => Min,
        /// They are multiplied.
        6 => Mul,
    }
}

impl ScatterNdFunction {
    /// The operation on the old element and the update; `None` if the update replaces the element.
    pub fn operation(self) -> Option<BinaryOperation> {
        match self {
            Self::Update => None,
            Self::Add => Some(BinaryOperation::Add),
            Self::Sub => Some(BinaryOperation::Sub),
            Self::Max => Some(BinaryOperation::Maximum),
            Self::Min => Some(BinaryOperation::Minimum),
            Self::Mul => Some(BinaryOperation::Mul),
        }
    }
}

descriptor! {
    /// Operands: indices, updates, \[input\]. The inverse of [`GatherNd`]: applies the updates, in order, to the input
    /// or to zeros.
    ScatterNd {
        /// How an update is applied.
        1 => function: ScatterNdFunction,
        /// The dimensions of the input and of the result.
        2 => shape: Vec<Size> as Vec<usize>;
    }
}

impl Infer for ScatterNd {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let ([coordinates, updates], input) = operands.with_optional()?;
        let expected = addressed(&self.shape, coordinates)?;
        require!(
            operands.all_equal(&updates.dims(), &expected),
            "updates must have shape {}, but are {updates}",
            listed(&expected)
        );
        if updates.data_type() != DataType::Bool {
            numbers(updates)?;
        }
        if let Some(input) = input {
            same_type(updates, input)?;
            require!(
                operands.all_equal(&input.dims(), &self.shape),
                "input must have shape {}, but is {input}",
                listed(&self.shape)
            );
        }
        operands.moved(&self.shape, input.unwrap_or(updates))
    }
}

descriptor! {
    /// Operands: input, indices. Each index picks one element along an axis, and counts from its end if it is negative.
    /// Along the other axes, the indices have the input's sizes.
    GatherElements {
        /// The axis.
        1 => axis: i32;
    }
}

impl Infer for GatherElements {
    fn movement(&self) -> Option<Movement> {
        Some(Movement::IndexedPart)
    }

    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input, positions] = operands.exactly()?;
        check_element_indices(operands, input, positions, self.axis)?;
        operands.moved(positions.dims(), input)
    }
}

descriptor! {
    /// Operands: input, indices, updates. The inverse of [`GatherElements`]: applies the updates, in order, to the input.
    ScatterElements {
        /// How an update is applied.
        1 => function: ScatterNdFunction,
        /// The axis.
        2 => axis: i32;
    }
}

impl Infer for ScatterElements {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input, positions, updates] = operands.exactly()?;
        check_element_indices(operands, input, positions, self.axis)?;
        same_type(input, updates)?;
        if input.data_type() != DataType::Bool {
            numbers(input)?;
        }
        require!(
            operands.all_equal(&updates.dims(), &positions.dims()),
            "updates {updates} do not fit indices {positions}"
        );
        operands.moved(input.dims(), input)
    }
}

fn check_element_indices(
    operands: &Operands<'_>,
    input: &TensorInfo,
    positions: &TensorInfo,
    along: i32,
) -> Result<(), String> {
    indices(positions)?;
    let along = axis(input, along)?;
    let fits = positions.rank() == input.rank()
        && (0..input.rank()).all(|at| at == along || operands.equal(positions.dims()[at], input.dims()[at]));
    require!(fits, "indices {positions} do not fit {input} beside axis {along}");
    Ok(())
}

descriptor! {
    /// Operands: indices, on, off. Gives `on` where a new axis is at the index, else `off`. An index that is out of
    /// range gives `off` throughout.
    OneHot {
        /// The new axis's size.
        1 => depth: Size as usize;
        /// The new axis, among those of the result.
        2 => axis: i32 = -1,
    }
}

impl Infer for OneHot {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [positions, on, off] = operands.exactly()?;
        indices(positions)?;
        same_type(on, off)?;
        require!(is_single(on) && is_single(off), "{on} and {off} are not single values");
        let mut dims = positions.dims().to_vec();
        dims.insert(axis(&info(vec![1.into(); dims.len() + 1], on.data_type())?, self.axis)?, self.depth);
        operands.moved(dims, on)
    }
}

descriptor! {
    /// Operands: input, begin. A [`Slice`](super::Slice) whose first corner is data.
    DynamicSlice {
        /// The box's dimensions.
        1 => size: Vec<Size> as Vec<usize>;
    }
}

impl Infer for DynamicSlice {
    fn movement(&self) -> Option<Movement> {
        Some(Movement::IndexedPart)
    }

    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input, begin] = operands.exactly()?;
        check_movable_box(begin, &self.size, input)?;
        operands.moved(&self.size, input)
    }
}

descriptor! {
    /// Operands: input, update, begin. The input with the update written at `begin`, which is moved as far as needed
    /// for the update to fit.
    DynamicUpdateSlice {;}
}

impl Infer for DynamicUpdateSlice {
    fn movement(&self) -> Option<Movement> {
        Some(Movement::IndexedUpdate)
    }

    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input, update, begin] = operands.exactly()?;
        same_type(input, update)?;
        check_movable_box(begin, &update.dims(), input)?;
        operands.moved(input.dims(), input)
    }
}

fn check_movable_box(begin: &TensorInfo, size: &[Size], input: &TensorInfo) -> Result<(), String> {
    indices(begin)?;
    let rank = input.rank();
    if let Some(count) = begin.fixed_elements() {
        one_each("starts", count, input)?;
    }
    check_box(&vec![0.into(); rank], size, input)
}

descriptor! {
    /// Operands: input, lengths. Reverses the first elements of each sequence; `lengths` says how many.
    ReverseSequence {
        /// The axis along which a sequence runs.
        1 => sequence_axis: i32,
        /// The axis that has one length for each position.
        2 => batch_axis: i32;
    }
}

impl Infer for ReverseSequence {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input, lengths] = operands.exactly()?;
        indices(lengths)?;
        let batch = axis(input, self.batch_axis)?;
        require!(axis(input, self.sequence_axis)? != batch, "sequences and the batch lie on the same axis");
        require!(
            operands.all_equal(&lengths.dims(), &[input.dims()[batch]]),
            "lengths {lengths} do not fit axis {batch} of {input}"
        );
        operands.moved(input.dims(), input)
    }
}

descriptor! {
    /// The coordinates of the elements that are not zero, in order: one row for each, as `I32` unless `I64` is asked for.
    NonZero {
        /// How many there are. A run in which there are not fails; [`Graph::read_sizes`](crate::Graph::read_sizes) can
        /// take it from a sum.
        1 => count: Size as usize;
    }
}

impl Infer for NonZero {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        if input.data_type() != DataType::Bool {
            numbers(input)?;
        }
        operands.positions([self.count, input.rank().into()])
    }
}

descriptor! {
    /// Operand: a list. Results: its distinct values in the order of their first appearance, filled up with zero bytes;
    /// each element's position among them, as `I32` unless `I64` is asked for; and their count, as one `I32`.
    Unique {;}
}

impl Infer for Unique {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        let list = super::operands::dims::<1>("input", input)?;
        numbers(input)?;
        let wide = operands.encodings.get(1).is_some_and(|asked| asked.data_type == DataType::I64);
        let positions = info(list, if wide { DataType::I64 } else { DataType::I32 })?;
        Ok(vec![operands.result(0, list, input)?, positions, info([], DataType::I32)?])
    }
}
