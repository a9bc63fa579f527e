//! The layers whose output is their state: GRU and the plain RNN.

use ulna_core::layers::{Activation, ActivationFunction, Gru, Rnn};
use ulna_core::{Tensor, TensorInfo};

use super::Weights;
use crate::Result;
use crate::values::from_floats;

pub fn gru(layer: &Gru, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let [update, reset, candidate] = [2, 3, 4].map(|input| Weights::new(inputs[input]));
    let bias = inputs[5].to_f32();
    let units = bias.len();
    let sigmoid = Activation::new(ActivationFunction::Sigmoid);
    over_time(inputs, output, |sums, state| {
        let updates = activated(&sigmoid, sums, &update.gemv_float(state, false));
        let resets = activated(&sigmoid, &sums[units..], &reset.gemv_float(state, false));
        let mut kept = state.to_vec();
        if !layer.resets_late {
            kept.iter_mut().zip(&resets).for_each(|(kept, reset)| *kept *= reset);
        }
        let products = candidate.gemv_float(&kept, false);
        for unit in 0..units {
            let factor = if layer.resets_late { resets[unit] } else { 1.0 };
            let proposed = (sums[2 * units + unit] + factor * (products[unit] + bias[unit])).tanh();
            state[unit] = proposed + updates[unit] * (state[unit] - proposed);
        }
    })
}

pub fn rnn(layer: &Rnn, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let weights = Weights::new(inputs[2]);
    over_time(inputs, output, |sums, state| {
        let next = activated(&layer.activation, sums, &weights.gemv_float(state, false));
        state.copy_from_slice(&next);
    })
}

fn activated(function: &Activation, direct: &[f32], recurrent: &[f32]) -> Vec<f32> {
    direct.iter().zip(recurrent).map(|(direct, recurrent)| function.evaluate(direct + recurrent)).collect()
}

/// Has `advance` take each sequence's state through the timesteps, given each one's sums.
fn over_time(inputs: &[&Tensor], output: &TensorInfo, advance: impl Fn(&[f32], &mut [f32])) -> Result<Tensor> {
    let [_, batch, width] = inputs[0].shape().around(1);
    let units = output.shape()[2];
    let mut states = inputs[1].to_f32();
    let mut results = Vec::with_capacity(output.elements());
    for timestep in inputs[0].to_f32().chunks(batch * width) {
        for (sums, state) in timestep.chunks(width).zip(states.chunks_mut(units)) {
            advance(sums, state);
        }
        results.extend(&states);
    }
    from_floats(output, results)
}
