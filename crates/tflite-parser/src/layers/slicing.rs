//! SLICE and STRIDED_SLICE, whose positions and sizes may depend on dimensions or on the data.

use ulna_core::layers::*;
use ulna_core::{Dim, Dims, Shape, Size, ValueId};
use ulna_import::Result;

use crate::builder::Value;
use crate::operator::Op;

/// Operands: input, begin, size. A size of -1 reaches the end.
pub fn slice(op: &mut Op<'_, '_>) -> Result<()> {
    let (input, sizes) = (op.input(0)?, op.input(2)?);
    let has_rest = |sizes: &Vec<Dim>| sizes.iter().any(|size| size.fixed().is_some_and(|size| size < 0));
    let sizes_known = op.builder.known(sizes);
    if !op.is_known(1)? && sizes_known.as_ref().is_some_and(|sizes| !has_rest(sizes)) {
        let layer = DynamicSlice::sized(op.sizes(2)?);
        return op.emit_first(layer, 2);
    }
    if !(op.is_known(1)? && sizes_known.is_some()) && *op.info(input).encoding() == op.encoding(0)? {
        let deferred = Value::Slice { input, begin: op.input(1)?, size: sizes };
        return op.finish([deferred]);
    }
    let (shape, begin, sizes) = (op.shape(0)?, op.numbers(1)?, op.numbers(2)?);
    let layer = op.builder.slice(shape, begin, sizes)?;
    op.emit_first(layer, 1)
}

/// Operands: input, begin, end, strides. With the option `relative_end`, an end counts from its resolved begin.
///
/// An axis whose begin is data and whose length is fixed becomes a `Gather`, and any other with dynamic bounds a
/// `Slice`. One constant `StridedSlice` does the rest.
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
    let (mut begins, mut ends, mut cuts) = (None, None, false);
    for (entry, axis) in sliced_axes(&layer, shape)? {
        let [has_begin, has_end, keeps_axis] =
            [layer.begin_mask, layer.end_mask, layer.shrink_axis_mask].map(|mask| mask >> entry & 1 == 0);
        let (stride, size) = (layer.stride[entry], shape[axis]);
        let end = if has_end && keeps_axis { Some(entry_of(op, 2, &mut ends, entry)?) } else { None };
        let length = if !keeps_axis {
            Some(stride.signum().into())
        } else if relative {
            end.clone()
        } else {
            None
        };
        if has_begin
            && let Some(length) = length.as_ref().and_then(Dim::fixed)
            && !op.is_known(1)?
        {
            input = gather_from_begin(op, input, axis, [entry as i64, length, stride])?;
            (layer.end[entry], layer.stride[entry], cuts) = (i64::MAX, 1, true);
            continue;
        }
        let begin = has_begin.then(|| entry_of(op, 1, &mut begins, entry)).transpose()?;
        let end = match length {
            Some(length) if keeps_axis || begin.as_ref().is_some_and(|at| at.fixed().is_none()) => {
                Some(end_after(begin.clone(), length, stride, size))
            }
            _ => end,
        };
        if let [Some(begin), Some(end)] = [&begin, &end].map(|bound| bound.as_ref().map_or(Some(0), Dim::fixed)) {
            (layer.begin[entry], layer.end[entry]) = (begin, end);
            continue;
        }
        let mut part = Slice::sized(vec![0.into(); shape.rank()], op.info(input).dims().to_vec());
        [part.begin[axis], part.size[axis]] = op.builder.strided_part([begin, end], stride, size)?;
        input = op.add(part, &[input])?;
        (layer.begin_mask, layer.end_mask, cuts) = (layer.begin_mask | 1 << entry, layer.end_mask | 1 << entry, true);
    }
    if let Some(cut) = op.info(input).fixed_shape()
        && let Ok((_, dims)) = layer.resolve(cut)
        && cuts
        && layer.stride.iter().all(|&stride| stride == 1)
        && Shape::new(&dims)?.elements() == cut.elements()
    {
        return op.emit(Reshape::new(dims), &[input]);
    }
    op.emit(layer, &[input])
}

/// One number of an operand, which is read only when it is first needed.
fn entry_of(op: &mut Op<'_, '_>, position: usize, read: &mut Option<Vec<Dim>>, entry: usize) -> Result<Dim> {
    let numbers = read.take().map_or_else(|| op.numbers(position), Ok)?;
    Ok(read.insert(numbers)[entry].clone())
}

/// The end that lies `length` after a begin, once that is resolved on an axis of `size`.
fn end_after(begin: Option<Dim>, length: Dim, stride: i64, size: Size) -> Dim {
    let last = size - 1;
    let (first, least, most) = if stride > 0 { (0.into(), 0, size.into()) } else { (last.clone(), -1, last) };
    let end = begin.map_or(first, |at| (at.clone() + at.less(0) * size).max(least).min(most)) + length;
    // An end before the first element must not count from the end of the axis.
    end.clone().less(0).select(Dim::from(-1) - size, end)
}

/// Each entry that is neither an ellipsis nor a new axis, with the axis of the input that it slices.
fn sliced_axes(layer: &StridedSlice, shape: Dims) -> Result<Vec<(usize, usize)>> {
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
    let size = op.info(input).dims()[axis];
    let count = if (length < 0) == (stride < 0) { length.unsigned_abs().div_ceil(stride.unsigned_abs()) } else { 0 };
    let reach = count.saturating_sub(1).saturating_mul(stride.unsigned_abs());
    require!(
        count == 0 || size.fixed().is_none_or(|size| reach < size as u64),
        "{length} elements do not fit axis {axis}, which has {size}"
    );

    let begins = op.input(1)?;
    let data_type = op.info(begins).data_type();
    require!(data_type.is_integer() && data_type.size() >= 4, "operand 1 must be int32 or int64, but is {data_type}");
    let begin = op.add(Slice::new(vec![entry as usize], vec![1]), &[begins])?;
    let zero = op.integer_constant(&[], data_type, |_| 0)?;
    let end = op.builder.write(&[], &[size.into()], data_type)?;
    let negative = op.add(Comparison::new(ComparisonOperation::Less), &[begin, zero])?;
    let from_end = op.binary(BinaryOperation::Add, begin, end)?;
    let begin = op.add(Select::new(), &[negative, from_end, begin])?;
    let mut indices = if stride > 0 {
        op.binary(BinaryOperation::Maximum, begin, zero)?
    } else {
        let last = op.builder.write(&[], &[size - 1], data_type)?;
        op.binary(BinaryOperation::Minimum, begin, last)?
    };
    if count != 1 {
        let offsets = op.integer_constant(&[count as usize], data_type, |at| at as i64 * stride)?;
        indices = op.binary(BinaryOperation::Add, indices, offsets)?;
    }
    op.add(Gather::new().axis(axis as i32), &[input, indices])
}
