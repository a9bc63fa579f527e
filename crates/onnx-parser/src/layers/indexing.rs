//! Operators whose positions are data.

use ulna_core::layers::{
    BinaryOperation, GatherElements, GatherNd, OneHot, ReverseSequence, ScatterElements, ScatterNdFunction, UpdateCache,
};
use ulna_core::{DataType, Dim, Layer};
use ulna_import::Result;

use crate::operator::Op;
use crate::value::{Value, concat, resolve, stack};

pub fn gather<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let [x, indices] = op.inputs()?;
    let axis = op.axis(x, 0)?;
    x.gather(axis, indices.counted_from_start(x.size(axis as i64)?)?)
}

/// A row of coordinates for each element of a tensor of some shape. `given` replaces the coordinates along one axis.
fn coordinates<'b>(op: &Op<'b>, shape: &[Dim], given: Option<(usize, Value<'b>)>) -> Result<Value<'b>> {
    let mut columns = Vec::new();
    for (axis, size) in shape.iter().enumerate() {
        let column = match given {
            Some((replaced, column)) if replaced == axis => column.cast(DataType::I64)?,
            _ => op.builder.iota(size, DataType::I64)?.along(axis, shape.len())?,
        };
        columns.push(column.broadcast(shape.to_vec())?.flatten()?);
    }
    stack(&columns, 1)
}

/// The axis of GatherElements or ScatterElements.
fn indexed_axis(op: &Op<'_>, x: Value<'_>, indices: Value<'_>) -> Result<usize> {
    require!(indices.rank() == x.rank(), "indices {} do not have the rank of {}", indices.info(), x.info());
    op.axis(x, 0)
}

/// The list that indices repeat along all other axes, if they do. PyTorch's `index.expand(...)` picks whole slices so.
fn repeated_list(indices: Value<'_>, axis: usize) -> Option<Value<'_>> {
    let Some((Layer::BroadcastTo(_) | Layer::Tile(_), sources)) = indices.source() else { return None };
    let mut list = vec![1.into(); indices.rank()];
    list[axis] = indices.shape()[axis];
    (*sources[0].shape() == *list).then_some(sources[0])
}

pub fn gather_elements<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let [mut x, indices] = op.inputs()?;
    let axis = indexed_axis(op, x, indices)?;
    for other in (0..x.rank()).filter(|&other| other != axis) {
        x = x.slice(other, 0, indices.shape()[other])?;
    }
    match repeated_list(indices, axis) {
        Some(list) => x.gather(axis, list.flatten()?.counted_from_start(x.size(axis as i64)?)?),
        None => op.builder.layer(GatherElements::new(axis as i32), &[x, indices]),
    }
}

/// Picks elements along an axis, by positions that broadcast along the other axes.
pub fn take_along<'b>(x: Value<'b>, axis: usize, positions: Value<'b>) -> Result<Value<'b>> {
    let mut dims = x.dims();
    dims[x.axis(axis as i64)?] = positions.size(axis as i64)?;
    x.builder.layer(GatherElements::new(axis as i32), &[x, positions.broadcast(dims)?])
}

/// Rows of coordinates along the axes of `x` from `first` on, with none negative.
fn natural_rows<'b>(x: Value<'b>, first: usize, rows: Value<'b>) -> Result<Value<'b>> {
    let (dims, count) = (x.dims(), x.builder.fixed(rows.size(-1)?)?);
    let sizes = dims
        .get(first..first + count)
        .ok_or_else(|| format!("{} holds no coordinates of {}", rows.info(), x.info()))?;
    let rows = rows.cast(DataType::I64)?;
    rows.replace_if(rows.less(0)?, rows.add(x.builder.list(sizes)?)?)
}

pub fn gather_nd<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let [x, rows] = op.inputs()?;
    let shared = crate::tensors::size(op.integer("batch_dims", 0)?)?;
    require!(shared < rows.rank(), "indices {} have no {shared} batch dimensions", rows.info());
    let mut rows = natural_rows(x, shared, rows)?;
    if shared > 0 {
        let last = rows.rank() - 1;
        let list = &rows.dims()[..last];
        let batches = coordinates(op, list, None)?.slice(1, 0, shared)?.split_axis(0, list.to_vec())?;
        rows = concat(&[batches, rows], last)?;
    }
    op.builder.layer(GatherNd::new(), &[x, rows])
}

/// Applies the reduction that an operator names. `scatter` takes a tensor, its updates and a function.
fn with_reduction<'b>(
    op: &Op<'b>,
    scatter: impl Fn(Value<'b>, Value<'b>, ScatterNdFunction) -> Result<Value<'b>>,
) -> Result<Value<'b>> {
    use ScatterNdFunction::*;
    let [x, _, updates] = op.inputs()?;
    let functions = [
        ("none", Some(Update)),
        ("add", Some(Add)),
        ("mul", Some(Mul)),
        ("max", Some(Max)),
        ("min", Some(Min)),
        ("mean", None),
    ];
    if let Some(function) = op.choice("reduction", &functions)? {
        return scatter(x, updates, function);
    }
    // The mean includes the old element, and that of integers is rounded down.
    let stored = x.data_type();
    require!(stored.is_float() || stored.is_integer(), "it cannot take the mean of {}", x.info());
    require!(updates.data_type() == stored, "updates {} do not have the type of {}", updates.info(), x.info());
    let (wide, division) = match stored.is_float() {
        true => (x.float_type(), BinaryOperation::Div),
        false => (DataType::I64, BinaryOperation::FloorDiv),
    };
    let one = op.builder.number(1, wide)?;
    let counts = scatter(one.broadcast(x.dims())?, one.broadcast(updates.dims())?, Add)?;
    scatter(x.cast(wide)?, updates.cast(wide)?, Add)?.binary(division, counts)?.cast(stored)
}

pub fn scatter_elements<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let [x, indices] = op.inputs()?;
    let axis = indexed_axis(op, x, indices)?;
    let size = x.size(axis as i64)?;
    let covers_other_axes = (0..x.rank()).all(|other| other == axis || x.shape()[other] == indices.shape()[other]);
    if !covers_other_axes {
        let rows = coordinates(op, &indices.dims(), Some((axis, indices.counted_from_start(size)?)))?;
        return with_reduction(op, |x, updates, function| x.scatter(rows, updates.flatten()?, function));
    }
    match repeated_list(indices, axis) {
        Some(list) if axis == 0 => {
            let rows = list.along(0, 2)?.counted_from_start(size)?;
            with_reduction(op, |x, updates, function| x.scatter(rows, updates, function))
        }
        _ => with_reduction(op, |x, updates, function| {
            op.builder.layer(ScatterElements::new(function, axis as i32), &[x, indices, updates])
        }),
    }
}

pub fn scatter_nd<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let [x, rows] = op.inputs()?;
    let rows = natural_rows(x, 0, rows)?;
    with_reduction(op, |x, updates, function| x.scatter(rows, updates, function))
}

pub fn tensor_scatter<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let [cache, update] = op.inputs()?;
    let axis = op.axis(cache, -2)?;
    let starts = match op.optional(2)? {
        Some(starts) => starts,
        None => op.builder.list(&[0.into()])?,
    };
    let length = cache.size(axis as i64)?;
    if !op.choice("mode", &[("linear", false), ("circular", true)])? {
        return update_cache(cache, update, axis, starts, length);
    }
    let positions = positions_from(starts, update.size(axis as i64)?)?.modulo(length)?;
    write_at(op, cache, update, axis, positions)
}

/// A cache that is lengthened along an axis, with some rows written from a start for each entry of the batch.
pub fn update_cache<'b>(
    cache: Value<'b>,
    rows: Value<'b>,
    axis: usize,
    starts: Value<'b>,
    length: Dim,
) -> Result<Value<'b>> {
    let layer = UpdateCache::sized(axis as i32, cache.builder.size(length)?);
    cache.builder.layer(layer, &[cache, rows, starts.flatten()?.cast(DataType::I64)?])
}

/// `[batch, count]`: the positions that follow each of some starts.
pub fn positions_from(starts: Value<'_>, count: Dim) -> Result<Value<'_>> {
    starts.along(0, 2)?.add(starts.builder.iota(count, starts.data_type())?)
}

/// Writes the slices of an update along an axis at positions, which each entry of the batch has for itself.
fn write_at<'b>(
    op: &Op<'b>,
    cache: Value<'b>,
    update: Value<'b>,
    axis: usize,
    positions: Value<'b>,
) -> Result<Value<'b>> {
    require!(
        axis > 0 && update.rank() == cache.rank(),
        "{} is no update of {} along {axis}",
        update.info(),
        cache.info()
    );
    let positions = positions.split_axis(0, [vec![positions.size(0)?], vec![Dim::from(1); axis - 1]].concat())?;
    let rows = coordinates(op, &update.dims()[..=axis], Some((axis, positions)))?;
    cache.scatter(rows, update.merge_axes(0..axis + 1)?, ScatterNdFunction::Update)
}

pub fn one_hot<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let [indices, depth, values] = op.inputs()?;
    let depth = depth.cast(DataType::I64)?.number()?;
    let indices = indices.cast(DataType::I64)?.counted_from_start(depth.clone())?;
    let layer =
        OneHot::sized(op.builder.size(depth)?).axis(resolve(op.integer("axis", -1)?, indices.rank() + 1)? as i32);
    op.builder.layer(layer, &[indices, values.index(0, 1)?, values.index(0, 0)?])
}

pub fn non_zero<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let x = op.input(0)?;
    (if x.rank() == 0 { x.flatten()? } else { x }).non_zero()?.transpose([1, 0])
}

pub fn compress<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let [x, flags] = op.inputs()?;
    let x = if op.optional_integer("axis")?.is_some() { x } else { x.flatten()? };
    x.gather(op.axis(x, 0)?, flags.flatten()?.non_zero()?.flatten()?)
}

pub fn reverse_sequence<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let [x, lengths] = op.inputs()?;
    let (time, batch) = (x.axis(op.integer("time_axis", 0)?)?, x.axis(op.integer("batch_axis", 1)?)?);
    op.builder.layer(ReverseSequence::new(time as i32, batch as i32), &[x, lengths])
}

/// For each element of a matrix, how far it lies above the diagonal.
pub fn diagonal_offsets<'b>(op: &Op<'b>, [rows, columns]: [Dim; 2]) -> Result<Value<'b>> {
    op.builder.iota(columns, DataType::I32)?.sub(op.builder.iota(rows, DataType::I32)?.unsqueeze(1)?)
}

pub fn triangle<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let x = op.input(0)?;
    let offsets = diagonal_offsets(op, [x.size(-2)?, x.size(-1)?])?;
    let edge = match op.optional(1)? {
        Some(edge) => edge.scalar()?.clamp(i32::MIN, i32::MAX)?.cast(DataType::I32)?,
        None => op.builder.number(0, DataType::I32)?,
    };
    x.keep_if(if op.flag("upper", true)? { offsets.at_least(edge)? } else { offsets.at_most(edge)? }, 0)
}
