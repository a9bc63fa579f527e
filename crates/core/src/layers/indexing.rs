//! Layers whose positions are data. A position that is out of range fails the run, unless the layer says otherwise.

use super::operands::{axis, indices, info, numbers, one_each, same_type};
use super::slicing::check_box;
use super::{Infer, Inferred, Operands};
use crate::TensorInfo;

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
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input, positions] = operands.exactly()?;
        indices(positions)?;
        let shape = input.shape();
        let at = axis(input, self.axis)?;
        let batch = self.batch_dims;
        let shared = batch <= at && positions.shape().get(..batch) == Some(&shape[..batch]);
        require!(shared, "{input} and {positions} do not share {batch} dimensions before axis {at}");
        operands.moved([&shape[..at], &positions.shape()[batch..], &shape[at + 1..]].concat(), input)
    }
}

descriptor! {
    /// Operands: input, indices. The last axis of the indices holds coordinates along the input's leading axes.
    GatherNd {;}
}

impl Infer for GatherNd {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input, coordinates] = operands.exactly()?;
        operands.moved(addressed(&input.shape(), coordinates)?, input)
    }
}

/// The dimensions of all slices to which coordinates point.
fn addressed(shape: &[usize], coordinates: &TensorInfo) -> Result<Vec<usize>, String> {
    indices(coordinates)?;
    match *coordinates.shape() {
        [ref list @ .., axes] if (1..=shape.len()).contains(&axes) => Ok([list, &shape[axes..]].concat()),
        _ => Err(format!("{coordinates} holds no coordinates for shape {shape:?}")),
    }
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

descriptor! {
    /// Operands: indices, updates, \[input\]. The inverse of [`GatherNd`]: applies the updates, in order, to the input
    /// or to zeros.
    ScatterNd {
        /// How an update is applied.
        1 => function: ScatterNdFunction,
        /// The dimensions of the input and of the result.
        2 => shape: Vec<usize>;
    }
}

impl Infer for ScatterNd {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let ([coordinates, updates], input) = operands.with_optional()?;
        let expected = addressed(&self.shape, coordinates)?;
        require!(*updates.shape() == *expected, "updates must have shape {expected:?}, but are {updates}");
        if updates.data_type() != crate::DataType::Bool {
            numbers(updates)?;
        }
        if let Some(input) = input {
            same_type(updates, input)?;
            require!(*input.shape() == *self.shape, "input must have shape {:?}, but is {input}", self.shape);
        }
        operands.moved(&self.shape, input.unwrap_or(updates))
    }
}

descriptor! {
    /// Operands: indices, on, off. Gives `on` where a new axis is at the index, else `off`. An index that is out of
    /// range gives `off` throughout.
    OneHot {
        /// The new axis's size.
        1 => depth: usize;
        /// The new axis, among those of the result.
        2 => axis: i32 = -1,
    }
}

impl Infer for OneHot {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [positions, on, off] = operands.exactly()?;
        indices(positions)?;
        same_type(on, off)?;
        require!(on.elements() == 1 && off.elements() == 1, "{on} and {off} are not single values");
        let mut dims = positions.shape().to_vec();
        dims.insert(axis(&info(vec![1; dims.len() + 1], on.data_type())?, self.axis)?, self.depth);
        operands.moved(dims, on)
    }
}

descriptor! {
    /// Operands: input, begin. A [`Slice`](super::Slice) whose first corner is data.
    DynamicSlice {
        /// The box's dimensions.
        1 => size: Vec<usize>;
    }
}

impl Infer for DynamicSlice {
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
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input, update, begin] = operands.exactly()?;
        same_type(input, update)?;
        check_movable_box(begin, &update.shape(), input)?;
        operands.moved(input.shape(), input)
    }
}

fn check_movable_box(begin: &TensorInfo, size: &[usize], input: &TensorInfo) -> Result<(), String> {
    indices(begin)?;
    one_each("starts", begin.elements(), input)?;
    check_box(&vec![0; begin.elements()], size, input)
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
        require!(lengths.shape() == [input.shape()[batch]], "lengths {lengths} do not fit axis {batch} of {input}");
        operands.moved(input.shape(), input)
    }
}
