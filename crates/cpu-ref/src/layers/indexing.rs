use std::collections::HashMap;

use ulna_core::layers::{
    DynamicSlice, Gather, GatherElements, OneHot, ReverseSequence, ScatterElements, ScatterNd, ScatterNdFunction,
    UpdateCache,
};
use ulna_core::semantics::CacheRows;
use ulna_core::{BackendError, Layer, Shape, Tensor, TensorInfo, ToFixed};

use super::elementwise::integer;
use super::movement::{filled, repeat};
use crate::Result;
use crate::positions::{boxed, put, take};
use crate::values::{axis, from_doubles, from_integers, is_float_or_quantized};

/// An index that must be below `end`.
pub fn checked(what: &str, index: i64, end: usize) -> Result<usize> {
    let within = usize::try_from(index).ok().filter(|&index| index < end);
    within.ok_or_else(|| BackendError::new(format!("{what} {index} is not in 0..{end}")))
}

/// An index that is out of range is an error even where it would move no element.
pub fn check_indices(layer: &Layer, inputs: &[&Tensor]) -> Result<()> {
    match layer {
        Layer::Gather(layer) => along_axis(layer, inputs[0], inputs[1]).map(drop),
        Layer::GatherNd(_) => slices(&inputs[0].shape(), inputs[1]).map(drop),
        Layer::ScatterElements(layer) => element_positions(inputs[0].shape(), inputs[1], layer.axis).map(drop),
        Layer::ScatterNd(layer) => slices(&layer.shape.to_fixed(), inputs[0]).map(drop),
        _ => Ok(()),
    }
}

fn along_axis(layer: &Gather, input: &Tensor, indices: &Tensor) -> Result<Vec<usize>> {
    let size = input.shape()[axis(input.shape(), layer.axis)];
    indices.to_i64().into_iter().map(|index| checked("index", index, size)).collect()
}

pub fn gather(layer: &Gather, input: &Tensor, indices: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let shape = input.shape();
    let [outer, size, _] = shape.around(axis(shape, layer.axis));
    let batch: usize = shape[..layer.batch_dims].iter().product();
    let indices = along_axis(layer, input, indices)?;
    let count = indices.len() / batch;
    let of_row = |row: usize| indices[row / (outer / batch) * count..][..count].iter().map(move |at| row * size + at);
    take(input, &(0..outer).flat_map(of_row).collect::<Vec<_>>(), output)
}

/// The slices to which coordinates point, and the number of elements in each.
fn slices(shape: &[usize], coordinates: &Tensor) -> Result<(Vec<usize>, usize)> {
    let axes = coordinates.shape()[coordinates.shape().rank() - 1];
    let flatten = |point: &[i64]| {
        point.iter().zip(shape).try_fold(0, |outer, (&index, &size)| Ok(outer * size + checked("index", index, size)?))
    };
    Ok((coordinates.to_i64().chunks(axes).map(flatten).collect::<Result<_>>()?, shape[axes..].iter().product()))
}

pub fn gather_nd(input: &Tensor, coordinates: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    take(input, &slices(&input.shape(), coordinates)?.0, output)
}

pub fn scatter_nd(layer: &ScatterNd, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let (slices, run) = slices(&layer.shape.to_fixed(), inputs[0])?;
    let base = inputs.get(2).map_or_else(|| filled(0.0, output), |&input| Ok(input.clone()))?;
    scatter(layer.function, base, (slices, run), inputs[1], output)
}

/// Where the elements lie that indices along one axis point to.
fn element_positions(shape: Shape, indices: &Tensor, along: i32) -> Result<Vec<usize>> {
    let along = axis(shape, along);
    let [_, size, inner] = shape.around(along);
    let block = indices.shape()[along] * inner;
    let mut positions = Vec::with_capacity(indices.elements());
    for (at, index) in indices.to_i64().into_iter().enumerate() {
        let end = size as i64;
        if !(-end..end).contains(&index) {
            return Err(BackendError::new(format!("index {index} is not in -{end}..{end}")));
        }
        let index = index.rem_euclid(end) as usize;
        positions.push((at / block * size + index) * inner + at % inner);
    }
    Ok(positions)
}

pub fn gather_elements(layer: &GatherElements, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    take(inputs[0], &element_positions(inputs[0].shape(), inputs[1], layer.axis)?, output)
}

pub fn scatter_elements(layer: &ScatterElements, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let positions = element_positions(inputs[0].shape(), inputs[1], layer.axis)?;
    scatter(layer.function, inputs[0].clone(), (positions, 1), inputs[2], output)
}

/// Applies updates to slices of `run` elements.
fn scatter(
    function: ScatterNdFunction,
    mut base: Tensor,
    (slices, run): (Vec<usize>, usize),
    updates: &Tensor,
    output: &TensorInfo,
) -> Result<Tensor> {
    let alike = [updates.info(), base.info()].iter().all(|info| info.encoding() == output.encoding());
    if function == ScatterNdFunction::Update && alike {
        let bytes = run * output.data_type().size();
        for (slice, update) in slices.into_iter().zip(updates.bytes().chunks_exact(bytes)) {
            base.bytes_mut()[slice * bytes..][..bytes].copy_from_slice(update);
        }
        return Ok(base);
    }
    let positions = slices.into_iter().flat_map(|slice| slice * run..(slice + 1) * run);
    let operation = function.operation();
    if is_float_or_quantized(output) {
        let mut values = base.to_f64();
        for (at, update) in positions.zip(updates.to_f64()) {
            values[at] = operation.map_or(update, |operation| operation.evaluate_f64(values[at], update));
        }
        return from_doubles(output, values);
    }
    let mut values = base.to_i64();
    for (at, update) in positions.zip(updates.to_i64()) {
        values[at] =
            operation.map_or(Ok(update), |operation| integer(operation, values[at], update, output.data_type()))?;
    }
    from_integers(output, values)
}

pub fn one_hot(layer: &OneHot, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let (indices, on, off) = (inputs[0].to_i64(), inputs[1], inputs[2]);
    let [_, depth, inner] = output.shape().around(axis(output.shape(), layer.axis));
    let mut result = repeat(off, output)?;
    for (at, &index) in indices.iter().enumerate().filter(|&(_, index)| (0..depth as i64).contains(index)) {
        put(&mut result, &[(at / inner * depth + index as usize) * inner + at % inner], on);
    }
    Ok(result)
}

pub fn dynamic_slice(layer: &DynamicSlice, input: &Tensor, begin: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let shape = input.shape();
    let start = |(axis, start): (usize, i64)| checked("start", start, shape[axis] - layer.size[axis].get() + 1);
    let begin = begin.to_i64().into_iter().enumerate().map(start).collect::<Result<Vec<_>>>()?;
    // Inner axes that are taken whole move as runs.
    let cut = (0..shape.rank()).rposition(|axis| layer.size[axis].get() < shape[axis]).map_or(0, |axis| axis + 1);
    take(input, &boxed(Shape::new(&shape[..cut])?, &begin, &layer.size[..cut].to_fixed()), output)
}

pub fn dynamic_update_slice(inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let (shape, update) = (output.shape(), inputs[1]);
    let start = |(axis, start): (usize, i64)| start.clamp(0, (shape[axis] - update.shape()[axis]) as i64) as usize;
    let begin: Vec<_> = inputs[2].to_i64().into_iter().enumerate().map(start).collect();
    let mut result = inputs[0].clone().reinterpret(output.clone())?;
    put(&mut result, &boxed(shape, &begin, &update.shape()), update);
    Ok(result)
}

pub fn update_cache(layer: &UpdateCache, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let (cache, rows, along) = (inputs[0], inputs[1], axis(output.shape(), layer.axis));
    let [blocks, past, _] = cache.shape().around(along);
    let starts = inputs.get(2).map_or_else(|| vec![past as i64], |starts| starts.to_i64());
    let rows =
        CacheRows::new(rows.bytes(), rows.shape(), along, &starts, layer.length.get()).map_err(BackendError::new)?;
    let mut result = Tensor::zeros(output.clone())?;
    if output.elements() == 0 {
        return Ok(result);
    }
    let kept = cache.bytes().len() / blocks;
    for (block, bytes) in result.bytes_mut().chunks_exact_mut(output.bytes() / blocks).enumerate() {
        bytes[..kept].copy_from_slice(&cache.bytes()[block * kept..][..kept]);
        rows.write(block, bytes);
    }
    Ok(result)
}

pub fn reverse_sequence(
    layer: &ReverseSequence,
    input: &Tensor,
    lengths: &Tensor,
    output: &TensorInfo,
) -> Result<Tensor> {
    let shape = input.shape();
    let [[_, timesteps, stride], [_, entries, entry]] =
        [layer.sequence_axis, layer.batch_axis].map(|at| shape.around(axis(shape, at)));
    let lengths = lengths.to_i64().into_iter().map(|length| checked("length", length, timesteps + 1));
    let lengths = lengths.collect::<Result<Vec<_>>>()?;
    let source = |at: usize| {
        let (time, length) = (at / stride % timesteps, lengths[at / entry % entries]);
        if time < length { at - time * stride + (length - 1 - time) * stride } else { at }
    };
    take(input, &(0..shape.elements()).map(source).collect::<Vec<_>>(), output)
}

pub fn non_zero(input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let (shape, strides) = (input.shape(), input.shape().strides());
    let found: Vec<_> =
        input.to_f64().into_iter().zip(0..).filter(|(value, _)| *value != 0.0).map(|(_, at)| at).collect();
    if found.len() != output.shape()[0] {
        return Err(BackendError::new(format!("{} elements are not zero, but its result is {output}", found.len())));
    }
    let coordinates =
        |at: usize| strides.iter().zip(shape.iter()).map(move |(stride, size)| (at / stride % size) as i64);
    from_integers(output, found.into_iter().flat_map(coordinates))
}

pub fn unique(input: &Tensor, outputs: &[&TensorInfo]) -> Result<Vec<Tensor>> {
    // Adding zero makes -0 the same as 0.
    let keys = match input.data_type().is_float() {
        true => input.to_f64().into_iter().map(|value| (value + 0.0).to_bits() as i64).collect(),
        false => input.to_i64(),
    };
    let (size, mut values, mut known) = (input.data_type().size(), Tensor::zeros(outputs[0].clone())?, HashMap::new());
    let positions = keys.into_iter().zip(input.bytes().chunks_exact(size)).map(|(key, bytes)| {
        let next = known.len();
        *known.entry(key).or_insert_with(|| {
            values.bytes_mut()[next * size..][..size].copy_from_slice(bytes);
            next as i64
        })
    });
    let positions = from_integers(outputs[1], positions)?;
    Ok(vec![values, positions, from_integers(outputs[2], [known.len() as i64])?])
}
