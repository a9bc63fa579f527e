use ulna_core::layers::{Activation, ActivationFunction, Clamp, Lstm, LstmGate, LstmOperands};
use ulna_core::semantics::fixed_point::{Multiplier, Word16, divide, shift_right};
use ulna_core::{Tensor, TensorInfo};

use super::{Weights, scale};
use crate::Result;
use crate::layers::normalization::mean_and_variance;
use crate::values::{centered, from_centered, from_floats};

/// A gate's operands, with the vectors as `T`.
struct Gate<'a, T> {
    tensors: LstmGate<&'a Tensor>,
    input_weights: Weights<'a>,
    recurrent_weights: Weights<'a>,
    bias: Vec<T>,
    peephole: Option<Vec<T>>,
    norm: Option<Vec<T>>,
}

const INPUT: usize = 0;
const FORGET: usize = 1;
const CELL: usize = 2;
const OUTPUT: usize = 3;

/// An LSTM that computes with `f32`, or with centered `i64` values.
struct Cell<'a, T> {
    layer: &'a Lstm,
    operands: LstmOperands<&'a Tensor>,
    read: fn(&Tensor) -> Vec<T>,
    gates: [Option<Gate<'a, T>>; 4],
    projection: Option<(Weights<'a>, Vec<T>)>,
}

pub fn lstm(layer: &Lstm, inputs: &[&Tensor], outputs: &[&TensorInfo]) -> Result<Vec<Tensor>> {
    let operands = layer.operands(inputs.iter().copied()).expect("the operands were counted when the layer was added");
    if operands.input.info().is_quantized() {
        let results = Cell::new(layer, operands, centered).run(Cell::integer_timestep);
        outputs.iter().zip(results).map(|(info, centered)| from_centered(info, Clamp::NONE, centered)).collect()
    } else {
        let results = Cell::new(layer, operands, Tensor::to_f32).run(Cell::float_timestep);
        outputs.iter().zip(results).map(|(info, values)| from_floats(info, values)).collect()
    }
}

impl<'a, T: Copy + Default> Cell<'a, T> {
    fn new(layer: &'a Lstm, operands: LstmOperands<&'a Tensor>, read: fn(&Tensor) -> Vec<T>) -> Self {
        let gate = |tensors: LstmGate<&'a Tensor>| Gate {
            tensors,
            input_weights: Weights::new(tensors.input_weights),
            recurrent_weights: Weights::new(tensors.recurrent_weights),
            bias: read(tensors.bias),
            peephole: tensors.peephole.map(read),
            norm: tensors.norm.map(read),
        };
        let projection = operands.projection.map(|tensor| {
            (Weights::new(tensor), operands.projection_bias.map_or(vec![T::default(); tensor.shape()[0]], read))
        });
        Self { layer, operands, read, gates: operands.gates.map(|tensors| tensors.map(gate)), projection }
    }

    /// The outputs of all timesteps, and the two states. `timestep` turns an input and the states into the next states.
    fn run(&self, timestep: fn(&Self, &[T], &mut [T], &mut [T])) -> [Vec<T>; 3] {
        let LstmOperands { input, output_state, cell_state, .. } = self.operands;
        let (batch, timesteps) = self.layer.batch_and_timesteps(&input.shape());
        let [input, mut output, mut cell] = [input, output_state, cell_state].map(self.read);
        let outputs = output.len() / batch;
        let cells = cell.len() / batch;
        let mut sequence = Vec::new();
        for (row, input) in input.chunks(input.len() / (batch * timesteps)).enumerate() {
            let entry = if self.layer.time_major { row % batch } else { row / timesteps };
            let output = &mut output[entry * outputs..][..outputs];
            timestep(self, input, output, &mut cell[entry * cells..][..cells]);
            sequence.extend_from_slice(output);
        }
        [sequence, output, cell]
    }

    fn gate(&self, index: usize) -> &Gate<'a, T> {
        self.gates[index].as_ref().expect("only a coupled input gate is missing")
    }
}

impl Cell<'_, f32> {
    fn float_timestep(&self, input: &[f32], output: &mut [f32], cell: &mut [f32]) {
        let layer = self.layer;
        let sigmoid = Activation::new(ActivationFunction::Sigmoid);
        let clip = |x: f32, limit: f32| if limit > 0.0 { x.clamp(-limit, limit) } else { x };
        let gate = |index, cell: &[f32]| -> Vec<f32> {
            let function = if index == CELL { &layer.activation } else { &sigmoid };
            self.float_gate(self.gate(index), input, output, cell).into_iter().map(|x| function.evaluate(x)).collect()
        };
        let (forget, update) = (gate(FORGET, cell), gate(CELL, cell));
        let admit = if layer.coupled_gates { forget.iter().map(|x| 1.0 - x).collect() } else { gate(INPUT, cell) };
        for (at, cell) in cell.iter_mut().enumerate() {
            *cell = clip(*cell * forget[at] + update[at] * admit[at], layer.cell_clip);
        }
        let mut hidden = gate(OUTPUT, cell);
        hidden.iter_mut().zip(cell).for_each(|(hidden, cell)| *hidden *= layer.activation.evaluate(*cell));
        if let Some((weights, bias)) = &self.projection {
            let accumulators = weights.gemv_float(&hidden, layer.asymmetric_inputs).into_iter().zip(bias);
            hidden = accumulators.map(|(sum, bias)| clip(sum + bias, layer.projection_clip)).collect();
        }
        output.copy_from_slice(&hidden);
    }

    fn float_gate(&self, gate: &Gate<'_, f32>, input: &[f32], output: &[f32], cell: &[f32]) -> Vec<f32> {
        let mut accumulators = gate.input_weights.gemv_float(input, self.layer.asymmetric_inputs);
        let recurrent = gate.recurrent_weights.gemv_float(output, self.layer.asymmetric_inputs);
        for (at, sum) in accumulators.iter_mut().enumerate() {
            *sum += recurrent[at] + gate.peephole.as_ref().map_or(0.0, |weights| weights[at] * cell[at]);
        }
        if let Some(norm) = &gate.norm {
            let (mean, variance) = mean_and_variance(&accumulators);
            accumulators
                .iter_mut()
                .zip(norm)
                .for_each(|(sum, norm)| *sum = (*sum - mean) / (variance + 1e-8).sqrt() * norm);
        }
        accumulators.iter().zip(&gate.bias).map(|(sum, bias)| sum + bias).collect()
    }
}

impl Cell<'_, i64> {
    /// Gates are Q3 before their function and Q0 after it.
    fn integer_timestep(&self, input: &[i64], output: &mut [i64], cell: &mut [i64]) {
        let layer = self.layer;
        let state = self.operands.output_state.info().quant_params();
        let clip = |x: i64, limit: i64| if limit > 0 { x.clamp(-limit, limit) } else { x };
        let cell_bits = 15 + scale(self.operands.cell_state).log2().round() as i32;
        let gate = |index, cell: &[i64]| -> Vec<i64> {
            let function = if index == CELL { Word16::tanh } else { Word16::sigmoid };
            self.integer_gate(index, input, output, cell).into_iter().map(|x| function(x, 3)).collect()
        };
        let (forget, update) = (gate(FORGET, cell), gate(CELL, cell));
        let admit =
            if layer.coupled_gates { forget.iter().map(|x| Word16::ONE - x).collect() } else { gate(INPUT, cell) };
        let limit = Word16::saturate((f64::from(layer.cell_clip) / scale(self.operands.cell_state)) as i64);
        for (at, cell) in cell.iter_mut().enumerate() {
            let sum = shift_right(*cell * forget[at], 15) + shift_right(update[at] * admit[at], 15 + cell_bits);
            *cell = clip(Word16::saturate(sum), limit);
        }
        let params = layer.hidden_grid.unwrap_or(state);
        let rescale = Multiplier::new(0.5f64.powi(30) / f64::from(params.scale));
        let zero_point = i64::from(params.zero_point);
        let hidden = gate(OUTPUT, cell)
            .into_iter()
            .zip(cell)
            .map(|(gate, cell)| rescale.apply(gate * Word16::tanh(*cell, cell_bits)));
        let stored: Vec<_> = match &self.projection {
            None => hidden.map(|x| (x + zero_point).clamp(-128, 127)).collect(),
            Some((weights, bias)) => {
                // LiteRT saturates these with the zero point's sign reversed, and clips the stored result.
                let hidden: Vec<_> = hidden.map(|x| (x - zero_point).clamp(-128, 127) + zero_point).collect();
                let rescale = Multiplier::new(scale(weights.tensor) * f64::from(params.scale) / f64::from(state.scale));
                let limit = ((layer.projection_clip / state.scale) as i64).min(127);
                let accumulators =
                    weights.gemv_integer(&hidden).into_iter().zip(bias).map(|(sum, bias)| rescale.apply(sum + bias));
                accumulators.map(|x| clip((x + i64::from(state.zero_point)).clamp(-128, 127), limit)).collect()
            }
        };
        output.iter_mut().zip(stored).for_each(|(output, stored)| *output = stored - i64::from(state.zero_point));
    }

    fn integer_gate(&self, index: usize, input: &[i64], output: &[i64], cell: &[i64]) -> Vec<i64> {
        let gate = self.gate(index);
        let gate_scale = if gate.norm.is_some() { self.layer.gate_scales[index].into() } else { 1.0 / 4096.0 };
        let mut accumulators = vec![0; cell.len()];
        let mut add = |terms: Vec<i64>, weights: &Tensor, source: &Tensor| {
            let rescale = Multiplier::new(scale(weights) * scale(source) / gate_scale);
            accumulators
                .iter_mut()
                .zip(terms)
                .for_each(|(sum, term)| *sum = Word16::saturate(*sum + rescale.apply(term)));
        };
        let mut direct = gate.input_weights.gemv_integer(input);
        if gate.norm.is_none() {
            direct.iter_mut().zip(&gate.bias).for_each(|(sum, bias)| *sum += bias);
        }
        add(direct, gate.tensors.input_weights, self.operands.input);
        add(gate.recurrent_weights.gemv_integer(output), gate.tensors.recurrent_weights, self.operands.output_state);
        if let Some((weights, tensor)) = gate.peephole.as_ref().zip(gate.tensors.peephole) {
            add(
                weights.iter().zip(cell).map(|(weight, cell)| weight * cell).collect(),
                tensor,
                self.operands.cell_state,
            );
        }
        match gate.norm.as_ref().zip(gate.tensors.norm) {
            Some((norm, tensor)) => integer_layer_norm(&accumulators, norm, scale(tensor), &gate.bias),
            None => accumulators,
        }
    }
}

/// Normalizes with ten fraction bits, and gives Q3.
fn integer_layer_norm(values: &[i64], weights: &[i64], scale: f64, bias: &[i64]) -> Vec<i64> {
    let count = values.len() as i64;
    let mean = values.iter().sum::<i64>() * 1024 / count;
    let variance = (values.iter().map(|x| x * x).sum::<i64>() * ((1 << 20) / count) - mean * mean) / (1 << 20);
    let inverse = Multiplier::inverse_root(if variance < 1 { (10_000.0 * scale) as i64 } else { variance });
    let rescale = Multiplier::new(scale).shifted(12);
    let normalize = |at: usize| divide(inverse.apply(1024 * values[at] - mean) * weights[at] + bias[at], 1024);
    (0..values.len()).map(|at| Word16::saturate(rescale.apply(normalize(at)))).collect()
}
