use ulna_core::layers::{Clamp, Concat, Splitter, Stack};
use ulna_core::{Tensor, TensorInfo};

use super::movement::slice;
use crate::Result;
use crate::positions::{boxed, put};
use crate::values::{axis, from_centered};

pub fn concat(layer: &Concat, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let shapes: Vec<_> = inputs.iter().map(|input| input.shape()).collect();
    let mut result = Tensor::zeros(output.clone())?;
    for (input, corner) in inputs.iter().zip(layer.corners(&shapes)) {
        put(
            &mut result,
            &boxed(output.shape(), &corner, &input.shape()),
            requantized(input, output)?.as_ref().unwrap_or(input),
        );
    }
    Ok(result)
}

/// An operand requantized to the result's parameters, if it has others.
fn requantized(input: &Tensor, output: &TensorInfo) -> Result<Option<Tensor>> {
    let (from, to) = (input.info().quant_params(), output.quant_params());
    if from == to || !input.info().is_quantized() || !output.is_quantized() {
        return Ok(None);
    }
    let scale = from.scale * (1.0 / to.scale);
    let offset = -from.zero_point as f32 * scale;
    let values = input.to_i64().into_iter().map(|stored| (stored as f32 * scale + offset).round() as i64);
    from_centered(&output.with_shape(input.shape())?, Clamp::NONE, values).map(Some)
}

pub fn stack(layer: &Stack, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let [_, count, inner] = output.shape().around(axis(output.shape(), layer.axis));
    let mut result = Tensor::zeros(output.clone())?;
    let run = inner * output.data_type().size();
    for (at, slot) in result.bytes_mut().chunks_exact_mut(run).enumerate() {
        slot.copy_from_slice(&inputs[at % count].bytes()[at / count * run..][..run]);
    }
    Ok(result)
}

pub fn split(layer: &Splitter, input: &Tensor, outputs: &[&TensorInfo]) -> Result<Vec<Tensor>> {
    layer.views.iter().zip(outputs).map(|(view, output)| slice(view, input, output)).collect()
}
