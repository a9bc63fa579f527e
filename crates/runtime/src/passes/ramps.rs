//! Reads a tensor of integers as a linear function of the position, as ranges and their sums are.

use ulna_core::dynamic::dimensions_of;
use ulna_core::layers::{BinaryOperation, Clamp};
use ulna_core::{DataType, Dim, Layer, Size, ValueId};

use super::{Rewriter, only_if};

/// The most layers on the way to a range. It keeps the walk short, whatever the graph.
const MOST_DEPTH: usize = 9;
/// Sums of greater constants might wrap round in 32 bits.
const GREATEST_CONSTANT: u64 = 1 << 20;

/// The element at a position is `start`, plus each slope times the position along its axis.
pub(super) struct Ramp {
    pub start: Dim,
    slopes: Vec<Slope>,
}

struct Slope {
    /// Counted from the last, which is 0, since that is how operands broadcast.
    axis: usize,
    /// The size of that axis before any broadcast. If it turns out to be 1, the slope counts for nothing.
    size: Size,
    step: i64,
}

impl Ramp {
    pub fn of(rewriter: &Rewriter, value: ValueId) -> Option<Self> {
        Self::within(rewriter, value, MOST_DEPTH)
    }

    fn within(rewriter: &Rewriter, value: ValueId, depth: usize) -> Option<Self> {
        let info = rewriter.info(value);
        only_if(matches!(info.data_type(), DataType::I32 | DataType::I64) && !info.is_quantized())?;
        if let Some(constant) = rewriter.constant_value(value) {
            only_if(constant.elements() == 1)?;
            let number = constant.to_i64()[0];
            return (number.unsigned_abs() <= GREATEST_CONSTANT).then(|| Self::flat(number.into()));
        }
        let (node, depth) = (rewriter.producer(value)?, depth.checked_sub(1)?);
        let operand = |position: usize| Self::within(rewriter, node.inputs[position], depth);
        match node.layer() {
            Layer::WriteSizes(layer) if layer.sizes.len() == 1 => {
                Some(Self::flat(dimensions_of(rewriter).load(layer.sizes[0])))
            }
            Layer::BroadcastTo(_) | Layer::Cast(_) => operand(0),
            Layer::Reshape(_) => operand(0)?.reshaped(rewriter, &node.input(0).dims(), &info.dims()),
            Layer::CumulativeSum(layer) if layer.exclusive && !layer.reverse && info.rank() == 1 => {
                let step = operand(0).filter(|steps| steps.slopes.is_empty())?.start.fixed()?;
                only_if(step.unsigned_abs() == 1)?;
                Some(Self { start: 0.into(), slopes: vec![Slope { axis: 0, size: info.dims()[0], step }] })
            }
            Layer::ElementwiseBinary(layer) if layer.clamp == Clamp::NONE => match layer.operation {
                BinaryOperation::Add => Some(operand(0)?.plus(operand(1)?)),
                BinaryOperation::Sub => Some(operand(0)?.minus(operand(1)?)),
                _ => None,
            },
            _ => None,
        }
    }

    fn flat(start: Dim) -> Self {
        Self { start, slopes: Vec::new() }
    }

    fn plus(mut self, other: Self) -> Self {
        self.slopes.extend(other.slopes);
        Self { start: self.start + other.start, slopes: self.slopes }
    }

    pub fn minus(self, mut other: Self) -> Self {
        other.slopes.iter_mut().for_each(|slope| slope.step = -slope.step);
        self.plus(Self { start: other.start * -1, slopes: other.slopes })
    }

    /// After a reshape that only adds or drops axes of size 1.
    fn reshaped(mut self, rewriter: &Rewriter, from: &[Size], to: &[Size]) -> Option<Self> {
        let (old_axes, old_sizes) = long_axes(from);
        let (new_axes, new_sizes) = long_axes(to);
        only_if(rewriter.equal(&old_sizes, &new_sizes))?;
        for slope in &mut self.slopes {
            slope.axis = new_axes[old_axes.iter().position(|&axis| axis == slope.axis)?];
        }
        Some(self)
    }

    /// The slopes down the rows and along the columns of a matrix of some sizes, if it has no others.
    pub fn slopes(&self, rewriter: &Rewriter, matrix: [Size; 2]) -> Option<[i64; 2]> {
        let mut sums = [0; 2];
        for slope in &self.slopes {
            let axis = 1usize.checked_sub(slope.axis)?;
            only_if(rewriter.equal(&[slope.size], &[matrix[axis]]))?;
            sums[axis] += slope.step;
        }
        Some(sums)
    }
}

/// The axes whose size is not 1, counted from the last, and their sizes.
fn long_axes(dims: &[Size]) -> (Vec<usize>, Vec<Size>) {
    dims.iter().copied().rev().enumerate().filter(|&(_, size)| size != 1).unzip()
}
