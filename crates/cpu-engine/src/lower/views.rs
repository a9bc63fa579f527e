//! Finds operands that an operation can read where they lie, through strides. The copy that a slice was lowered to then
//! has no reader, and is dropped.

use ulna_core::semantics::Rearrangement;
use ulna_core::{DataType, Graph, Layer, Shape, ValueId};

use super::builder::Builder;
use crate::lowered::Operand;

/// The rows of a tensor of four axes. The elements of each lie side by side.
pub struct StridedRows {
    /// From the first row to the end of the last.
    pub operand: Operand,
    /// Along the first three axes, in elements; 0 where the size is 1.
    pub strides: [usize; 3],
}

impl Builder<'_> {
    /// Where the rows of a value are, at a shape of four axes: in the tensor that it is a slice of, or else in its own.
    pub fn strided_rows(&mut self, value: ValueId, shape: Shape) -> StridedRows {
        let dims = [shape[0], shape[1], shape[2], shape[3]];
        if let Some((source, slice)) = slice_behind(self.graph, value)
            && let Some(strides) = strides_of(&slice.axes, dims)
        {
            let last: usize = dims.iter().zip(strides).map(|(size, stride)| (size - 1) * stride).sum();
            let operand = self.stored(source).view(slice.start..slice.start + last + dims[3]);
            return StridedRows { operand, strides };
        }
        let strides = strides_of(&[(shape.elements(), 1)], dims).expect("a dense tensor has any shape");
        StridedRows { operand: self.stored(value), strides }
    }
}

/// The `f16` tensor that a value is widened from, perhaps with a reshape.
pub fn f16_behind(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let node = graph.producer(value)?;
    match node.layer() {
        Layer::Reshape(_) => f16_behind(graph, node.inputs[0]),
        Layer::Cast(_) | Layer::Dequantize(_) if node.input(0).data_type() == DataType::F16 => Some(node.inputs[0]),
        _ => None,
    }
}

/// The tensor that a value is a slice of, perhaps reshaped, and that slice.
fn slice_behind(graph: &Graph, value: ValueId) -> Option<(ValueId, Rearrangement)> {
    let node = graph.producer(value)?;
    if node.input_infos().next()?.encoding() != graph.info(value).encoding() {
        return None;
    }
    match node.layer() {
        Layer::Reshape(_) => slice_behind(graph, node.inputs[0]),
        Layer::Slice(_) | Layer::Splitter(_) | Layer::StridedSlice(_) => {
            let position = node.outputs.iter().position(|&result| result == value)?;
            Some((node.inputs[0], Rearrangement::of(node, position)?))
        }
        _ => None,
    }
}

/// The strides of a view that is reshaped to `dims`, if each axis has one, none runs backwards, and the rows are dense.
fn strides_of(axes: &[(usize, isize)], dims: [usize; 4]) -> Option<[usize; 3]> {
    let mut runs = Rearrangement::merged(axes);
    let mut strides = [0; 4];
    let (mut left, mut stride) = (1, 1);
    for axis in (0..4).rev().filter(|&axis| dims[axis] > 1) {
        if left == 1 {
            (left, stride) = runs.pop()?;
        }
        if !left.is_multiple_of(dims[axis]) {
            return None;
        }
        strides[axis] = usize::try_from(stride).ok()?;
        left /= dims[axis];
        stride *= dims[axis] as isize;
    }
    (strides[3] <= 1).then_some([strides[0], strides[1], strides[2]])
}
