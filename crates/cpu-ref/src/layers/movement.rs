use ulna_core::layers::{Pad, PaddingMode, ReverseV2, Slice, StridedSlice, Transpose};
use ulna_core::{BackendError, Tensor, TensorInfo, ToFixed};

use crate::Result;
use crate::positions::{boxed, by_axis, stretched, take, take_bytes, take_into, transposed};
use crate::values::axis;

pub fn transpose(layer: &Transpose, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let (shape, sources) = (input.shape(), &layer.sources);
    if sources.first() != Some(&0) || input.elements() == 0 {
        return take(input, &transposed(&shape, sources), output);
    }
    // One short table of positions serves all of a filter's output channels.
    let positions = transposed(&shape[1..], &Vec::from_iter(sources[1..].iter().map(|axis| axis - 1)));
    let (mut result, length) = (Tensor::zeros(output.clone())?, input.bytes().len() / shape[0]);
    for (from, to) in input.bytes().chunks(length).zip(result.bytes_mut().chunks_mut(length)) {
        take_bytes(from, &positions, to);
    }
    Ok(result)
}

pub fn transposed_info(layer: &Transpose, input: &TensorInfo) -> Result<TensorInfo, ulna_core::Error> {
    input.with_shape(layer.sources.iter().map(|&axis| input.shape()[axis]).collect::<Vec<_>>())
}

pub fn slice(layer: &Slice, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    take(input, &boxed(input.shape(), &layer.begin.to_fixed(), &layer.size.to_fixed()), output)
}

pub fn strided_slice(layer: &StridedSlice, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let (spans, _) = layer.resolve(input.shape()).map_err(BackendError::new)?;
    let counts: Vec<_> = spans.iter().map(|span| span.count).collect();
    let source = |axis: usize, at: usize| spans[axis].start.checked_add_signed(spans[axis].step * at as isize);
    take(input, &by_axis(input.shape(), &counts, source), output)
}

pub fn pad(layer: &Pad, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let shape = inputs[0].shape();
    let repeated = usize::from(layer.mode == PaddingMode::Symmetric);
    let source = |axis: usize, at: usize| match at.checked_sub(layer.padding[axis][0].get()) {
        Some(at) if at < shape[axis] => Some(at),
        _ if layer.mode == PaddingMode::Constant => None,
        Some(at) => Some(2 * shape[axis] + repeated - 2 - at),
        None => Some(layer.padding[axis][0].get() - at - repeated),
    };
    let background = match inputs.get(1) {
        Some(value) => repeat(value, output)?,
        None => filled(layer.value, output)?,
    };
    take_into(background, inputs[0], &by_axis(shape, &output.shape(), source))
}

/// A tensor whose elements all have one dequantized value.
pub fn filled(value: f32, output: &TensorInfo) -> Result<Tensor> {
    if value == 0.0 && output.quantization().is_none() {
        return Ok(Tensor::zeros(output.clone())?);
    }
    repeat(&Tensor::from_f32(output.with_shape([])?, &[value])?, output)
}

/// A tensor whose elements are all the one that `value` stores.
pub fn repeat(value: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let mut result = Tensor::zeros(output.clone())?;
    let value = value.bytes();
    result.bytes_mut().chunks_exact_mut(value.len()).for_each(|slot| slot.copy_from_slice(value));
    Ok(result)
}

pub fn tile(input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let shape = input.shape();
    take(input, &by_axis(shape, &output.shape(), |axis, at| Some(at % shape[axis])), output)
}

pub fn broadcast_to(input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    take(input, &stretched(&input.shape(), &output.shape()), output)
}

pub fn reverse(layer: &ReverseV2, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let shape = input.shape();
    let reversed: Vec<_> = layer.axes.iter().map(|&listed| axis(shape, listed)).collect();
    let source = |axis: usize, at: usize| Some(if reversed.contains(&axis) { shape[axis] - 1 - at } else { at });
    take(input, &by_axis(shape, &shape, source), output)
}
