//! Moving data is choosing, for each element of a result, a position in the flat input.

use ulna_core::{Shape, Tensor, TensorInfo};

use crate::Result;

/// The position of an element that comes from no input: padding.
pub const OUTSIDE: usize = usize::MAX;

/// What each coordinate along one axis of a result adds to the position.
pub type Offsets = Vec<usize>;

/// The offsets of `count` neighbours that lie `stride` apart.
pub fn evenly(count: usize, stride: usize) -> Offsets {
    (0..count).map(|at| at * stride).collect()
}

/// The position of every element of a result: the sum of one offset from each axis.
pub fn combine(axes: impl IntoIterator<Item = Offsets>) -> Vec<usize> {
    axes.into_iter().fold(vec![0], |outer, offsets| {
        let mut positions = Vec::with_capacity(outer.len() * offsets.len());
        for base in outer {
            positions.extend(offsets.iter().map(|offset| offset.saturating_add(base)));
        }
        positions
    })
}

/// The positions when `source(axis, at)` gives the input's coordinate for each of the result's, or `None` for padding.
pub fn by_axis(input: Shape, result: &[usize], source: impl Fn(usize, usize) -> Option<usize>) -> Vec<usize> {
    if result.contains(&0) {
        return Vec::new();
    }
    let offsets = |(axis, stride): (usize, usize)| {
        (0..result[axis]).map(|at| source(axis, at).map_or(OUTSIDE, |at| at * stride)).collect()
    };
    combine(input.strides().into_iter().enumerate().map(offsets))
}

/// The positions of a box.
pub fn boxed(input: Shape, begin: &[usize], size: &[usize]) -> Vec<usize> {
    by_axis(input, size, |axis, at| Some(begin[axis] + at))
}

/// The positions when the axes are visited in another order.
pub fn transposed(dims: &[usize], order: &[usize]) -> Vec<usize> {
    if dims.contains(&0) {
        return Vec::new();
    }
    combine(order.iter().map(|&axis| evenly(dims[axis], dims[axis + 1..].iter().product())))
}

/// The positions when an input is stretched to a result, aligned at the right.
pub fn stretched(input: &[usize], result: &[usize]) -> Vec<usize> {
    let stride = |axis: usize| match (axis + input.len()).checked_sub(result.len()) {
        Some(axis) if input[axis] != 1 => input[axis + 1..].iter().product(),
        _ => 0,
    };
    combine(result.iter().enumerate().map(|(axis, &count)| evenly(count, stride(axis))))
}

/// An operand's values, stretched to a result.
pub fn broadcast<T: Copy>(values: Vec<T>, input: Shape, result: Shape) -> Vec<T> {
    match values[..] {
        _ if values.len() == result.elements() => values,
        [value] => vec![value; result.elements()],
        _ => stretched(&input, &result).into_iter().map(|at| values[at]).collect(),
    }
}

/// Fills a result with the input's elements at the positions. If there are fewer positions than elements, each
/// stands for a run of elements, and counts in such runs.
pub fn take(input: &Tensor, positions: &[usize], output: &TensorInfo) -> Result<Tensor> {
    take_into(Tensor::zeros(output.clone())?, input, positions)
}

/// Like [`take`], into a tensor that keeps its elements where a position is [`OUTSIDE`].
pub fn take_into(mut result: Tensor, input: &Tensor, positions: &[usize]) -> Result<Tensor> {
    take_bytes(input.bytes(), positions, result.bytes_mut());
    Ok(result)
}

/// The same for the bytes of tensors.
pub fn take_bytes(input: &[u8], positions: &[usize], result: &mut [u8]) {
    // A run of a known length is copied without a call.
    match result.len() / positions.len().max(1) {
        1 => take_runs(input, positions, 1, result),
        4 => take_runs(input, positions, 4, result),
        run => take_runs(input, positions, run, result),
    }
}

#[inline(always)]
fn take_runs(input: &[u8], positions: &[usize], run: usize, result: &mut [u8]) {
    for (slot, &at) in result.chunks_exact_mut(run.max(1)).zip(positions) {
        if at != OUTSIDE {
            slot.copy_from_slice(&input[at * run..][..run]);
        }
    }
}

/// Writes the elements of a part to positions of a whole.
pub fn put(whole: &mut Tensor, positions: &[usize], part: &Tensor) {
    let (size, bytes) = (part.data_type().size(), whole.bytes_mut());
    for (element, &at) in part.bytes().chunks_exact(size).zip(positions) {
        bytes[at * size..][..size].copy_from_slice(element);
    }
}
