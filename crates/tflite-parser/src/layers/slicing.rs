//! SLICE and STRIDED_SLICE, whose positions may be data as long as the result's shape is static.

use ulna_core::layers::*;
use ulna_core::{Shape, ValueId};

use crate::builder::Value;
use crate::error::Result;
use crate::operator::Op;
use crate::tensors::size;

/// Operands: input, begin, size. A size of -1 reaches the end.
pub fn slice(op: &mut Op<'_, '_>) -> Result<()> {
    if !op.is_constant(2)? || !op.is_constant(1)? && op.integers(2)?.contains(&-1) {
        let deferred = Value::Slice { input: op.input(0)?, begin: op.input(1)?, size: op.input(2)? };
        return op.finish([deferred]);
    }
    let (shape, sizes) = (op.shape(0)?, op.integers(2)?);
    if !op.is_constant(1)? {
        let layer = DynamicSlice::new(op.sizes(2)?);
        return op.emit_first(layer, 2);
    }
    let begin = op.sizes(1)?;
    require!(
        begin.len() == shape.rank() && sizes.len() == shape.rank(),
        "a box of {sizes:?} at {begin:?} does not fit {shape}"
    );
    let extent =
        |axis: usize| if sizes[axis] == -1 { Ok(shape[axis].saturating_sub(begin[axis])) } else { size(sizes[axis]) };
    let size = (0..shape.rank()).map(extent).collect::<Result<_>>()?;
    op.emit_first(Slice::new(begin, size), 1)
}

/// Operands: input, begin, end, strides. With the option `relative_end`, an end counts from its resolved begin.
///
/// An axis whose begin is data becomes a `Gather`, and one constant `StridedSlice` does the rest.
pub fn strided_slice(op: &mut Op<'_, '_>) -> Result<()> {
    let stride = op.integers(3)?;
    let count = stride.len();
    require!(count < 32 && !stride.contains(&0), "its strides {stride:?} are too many, or one is zero");
    require!(op.shape(1)? == [count] && op.shape(2)? == [count], "begin, end and stride differ in length");
    let mut layer = StridedSlice::new(vec![0; count], vec![0; count], stride);
    let options = op.table.options_as_strided_slice_options();
    if let Some(options) = options {
        layer = layer.begin_mask(options.begin_mask()).end_mask(options.end_mask());
        layer = layer.shrink_axis_mask(options.shrink_axis_mask());
        layer = layer.ellipsis_mask(options.ellipsis_mask()).new_axis_mask(options.new_axis_mask());
    }
    let relative = options.is_some_and(|options| options.relative_end());
    let (mut input, shape) = (op.input(0)?, op.shape(0)?);
    let mut gathers = false;
    for (entry, axis) in sliced_axes(&layer, shape)? {
        let [has_begin, has_end, keeps_axis] =
            [layer.begin_mask, layer.end_mask, layer.shrink_axis_mask].map(|mask| mask >> entry & 1 == 0);
        let (stride, size) = (layer.stride[entry], shape[axis] as i64);
        let end = (has_end && keeps_axis).then(|| op.integers(2)).transpose()?.map(|ends| ends[entry]);
        let length = if keeps_axis { end.filter(|_| relative) } else { Some(stride.signum()) };
        match length {
            Some(length) if has_begin && !op.is_constant(1)? => {
                input = gather_from_begin(op, input, axis, [entry as i64, length, stride])?;
                (layer.end[entry], layer.stride[entry], gathers) = (i64::MAX, 1, true);
            }
            _ => {
                let begin = has_begin.then(|| op.integers(1)).transpose()?.map(|begins| begins[entry]);
                (layer.begin[entry], layer.end[entry]) = (begin.unwrap_or(0), end.unwrap_or(0));
                if let Some(length) = length {
                    let (first, least, most) = if stride > 0 { (0, 0, size) } else { (size - 1, -1, size - 1) };
                    let start = begin.map_or(first, |at| (if at < 0 { at + size } else { at }).clamp(least, most));
                    // An end before the first element must not count from the end of the axis.
                    layer.end[entry] = Some(start.saturating_add(length)).filter(|&end| end >= 0).unwrap_or(-size - 1);
                }
            }
        }
    }
    let gathered = op.info(input).shape();
    let dims = layer.resolve(gathered)?.1;
    if gathers && layer.stride.iter().all(|&stride| stride == 1) && Shape::new(&dims)?.elements() == gathered.elements()
    {
        return op.emit(Reshape::new(dims), &[input]);
    }
    op.emit(layer, &[input])
}

/// Each entry that is neither an ellipsis nor a new axis, with the axis of the input that it slices.
fn sliced_axes(layer: &StridedSlice, shape: Shape) -> Result<Vec<(usize, usize)>> {
    let others = layer.ellipsis_mask | layer.new_axis_mask;
    let entries: Vec<_> = (0..layer.stride.len()).filter(|entry| others >> entry & 1 == 0).collect();
    require!(entries.len() <= shape.rank(), "{} axes are sliced, but the input is {shape}", entries.len());
    let (ellipsis, skipped) = (layer.ellipsis_mask.trailing_zeros() as usize, shape.rank() - entries.len());
    Ok(entries
        .into_iter()
        .zip(0..)
        .map(|(entry, at)| (entry, if entry > ellipsis { at + skipped } else { at }))
        .collect())
}

/// `input[begin : begin + length : stride]` along an axis, where `begin` is an entry of the second operand. A run in
/// which that overhangs the axis fails.
fn gather_from_begin(op: &mut Op<'_, '_>, input: ValueId, axis: usize, span: [i64; 3]) -> Result<ValueId> {
    let [entry, length, stride] = span;
    let size = op.info(input).shape()[axis] as i64;
    let count = if (length < 0) == (stride < 0) { length.unsigned_abs().div_ceil(stride.unsigned_abs()) } else { 0 };
    let reach = count.saturating_sub(1).saturating_mul(stride.unsigned_abs());
    require!(count == 0 || reach < size as u64, "{length} elements do not fit axis {axis}, which has {size}");

    let begins = op.input(1)?;
    let data_type = op.info(begins).data_type();
    require!(data_type.is_integer() && data_type.size() >= 4, "operand 1 must be int32 or int64, but is {data_type}");
    let begin = op.add(Slice::new(vec![entry as usize], vec![1]), &[begins])?;
    let zero = op.integer_constant(&[], data_type, |_| 0)?;
    let end = op.integer_constant(&[], data_type, |_| size)?;
    let negative = op.add(Comparison::new(ComparisonOperation::Less), &[begin, zero])?;
    let from_end = op.binary(BinaryOperation::Add, begin, end)?;
    let begin = op.add(Select::new(), &[negative, from_end, begin])?;
    let mut indices = if stride > 0 {
        op.binary(BinaryOperation::Maximum, begin, zero)?
    } else {
        let last = op.integer_constant(&[], data_type, |_| size - 1)?;
        op.binary(BinaryOperation::Minimum, begin, last)?
    };
    if count != 1 {
        let offsets = op.integer_constant(&[count as usize], data_type, |at| at as i64 * stride)?;
        indices = op.binary(BinaryOperation::Add, indices, offsets)?;
    }
    op.add(Gather::new().axis(axis as i32), &[input, indices])
}
