use ndarray::aview1;
use ulna_core::layers::{Clamp, Svdf};
use ulna_core::semantics::fixed_point::{Multiplier, Word16};
use ulna_core::{Tensor, TensorInfo};

use super::{Weights, scale};
use crate::Result;
use crate::values::{self, centered, from_centered, from_floats, from_integers};

pub fn svdf(layer: &Svdf, inputs: &[&Tensor], outputs: &[&TensorInfo]) -> Result<Vec<Tensor>> {
    let input = inputs[0];
    let feature = inputs[1];
    let time = inputs[2];
    let state = inputs[3];
    let bias = inputs.get(4);
    let (features, units) = (input.shape()[1], outputs[0].shape()[1]);
    let weights = Weights::new(feature);
    if input.info().is_quantized() {
        let to_state = Multiplier::new(scale(input) * scale(feature) / scale(state));
        let to_output = Multiplier::new(scale(state) * scale(time) / values::scale(outputs[0]));
        let newest: Vec<_> = centered(input).chunks(features).flat_map(|row| weights.gemv_integer(row)).collect();
        let newest = newest.into_iter().map(|sum| Word16::saturate(to_state.apply(sum)));
        let bias = bias.map_or(vec![0; units], |bias| bias.to_i64());
        let (accumulators, state) = filter_over_time(state.to_i64(), newest, &time.to_i64(), time.shape()[1], &bias);
        let output = from_centered(outputs[0], Clamp::NONE, accumulators.into_iter().map(|sum| to_output.apply(sum)))?;
        return Ok(vec![output, from_integers(outputs[1], state)?]);
    }
    let input = input.to_f32();
    let newest = input.chunks(features).flat_map(|row| weights.gemv_float(row, layer.asymmetric_inputs));
    let bias = bias.map_or(vec![0.0; units], |bias| bias.to_f32());
    let (accumulators, state) = filter_over_time(state.to_f32(), newest, &time.to_f32(), time.shape()[1], &bias);
    Ok(vec![
        from_floats(outputs[0], accumulators.into_iter().map(|sum| layer.clamp.apply(sum)))?,
        from_floats(outputs[1], state)?,
    ])
}

/// Moves each filter's memory on by one value. Gives each unit's weighted sum of its filters, and the new state.
fn filter_over_time<T>(
    mut state: Vec<T>,
    newest: impl Iterator<Item = T>,
    weights: &[T],
    memory: usize,
    bias: &[T],
) -> (Vec<T>, Vec<T>)
where
    T: ndarray::LinalgScalar,
{
    for (filter, value) in state.chunks_mut(memory).zip(newest) {
        filter.rotate_left(1);
        filter[memory - 1] = value;
    }
    let run = weights.len() / bias.len();
    let units = state.chunks(run).zip(weights.chunks(run).zip(bias).cycle());
    (units.map(|(state, (weights, &bias))| aview1(state).dot(&aview1(weights)) + bias).collect(), state)
}
