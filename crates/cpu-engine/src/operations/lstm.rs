//! The recurrent half of a float LSTM. What the inputs add to the gates is one GEMM beforehand.

use std::sync::Arc;

use ulna_core::BackendError;
use ulna_core::layers::{self, Activation, ActivationFunction, Clamp};

use super::fake_quantization::fake_quantize;
use super::{Operation, Properties, Role};
use crate::Kernels;
use crate::element::Elements;
use crate::gemm::{self, Epilogue, Lhs, gemm};
use crate::kernels::elementwise::Function;
use crate::memory::Vector;
use crate::task::{Scratch, Target, Task};
use crate::weights::PackedMatrices;

/// Float weights that multiply one vector at a time.
pub struct Gemv {
    pub weights: Arc<PackedMatrices>,
    pub biases: Option<Vector<f32>>,
}

impl Gemv {
    fn multiply(&self, vector: &[f32], result: &mut [f32]) {
        let epilogue = Epilogue::Float {
            biases: self.biases.as_deref().map(Elements::of),
            residual: None,
            activation: gemm::Activation::None,
        };
        gemm(Lhs::vector(Elements::of(vector)), self.weights.get(0), epilogue, Target::of(result), 0);
    }
}

pub struct Gate {
    pub bias: Vector<f32>,
    pub peephole: Option<Vector<f32>>,
    pub norm: Option<Vector<f32>>,
}

/// Inputs: each timestep's GEMM with the input weights, the output state and the cell state.
/// The result is all timesteps' outputs, then the new output state, then the new cell state.
pub struct Recurrence {
    pub kernels: &'static dyn Kernels,
    pub layer: layers::Lstm,
    pub batch: usize,
    pub timesteps: usize,
    pub cells: usize,
    pub outputs: usize,
    /// Those that have weights: the last three, or all four.
    pub gates: Vec<Gate>,
    pub recurrent: Gemv,
    pub projection: Option<Gemv>,
    /// Whether the weights were 8-bit, so that what they multiply is rounded as LiteRT rounds it.
    pub dynamic_range: bool,
}

impl Recurrence {
    pub fn result_len(&self) -> usize {
        self.batch * ((self.timesteps + 1) * self.outputs + self.cells)
    }

    fn multiply(&self, matrix: &Gemv, vector: &[f32], spare: &mut [f32], result: &mut [f32]) {
        if !self.dynamic_range {
            return matrix.multiply(vector, result);
        }
        fake_quantize(self.kernels, self.layer.asymmetric_inputs, vector, spare);
        matrix.multiply(spare, result);
    }

    /// Turns a gate's pre-activations into its values.
    fn open(&self, gate: usize, function: &Function, sums: &mut [f32], cell: &[f32], values: &mut [f32]) {
        let Gate { bias, peephole, norm } = &self.gates[gate];
        let sums = &mut sums[gate * self.cells..][..self.cells];
        for ((sum, weight), cell) in sums.iter_mut().zip(peephole.as_deref().unwrap_or_default()).zip(cell) {
            *sum += weight * cell;
        }
        if let Some(norm) = norm {
            let mean = sums.iter().sum::<f32>() / self.cells as f32;
            let variance = sums.iter().map(|sum| (sum - mean) * (sum - mean)).sum::<f32>() / self.cells as f32;
            let scale = 1.0 / (variance + 1e-8).sqrt();
            sums.iter_mut().zip(&**norm).for_each(|(sum, weight)| *sum = (*sum - mean) * scale * weight);
        }
        sums.iter_mut().zip(&**bias).for_each(|(sum, bias)| *sum += bias);
        self.kernels.map(function, sums, values);
    }
}

fn clip(values: &mut [f32], limit: f32) {
    if limit > 0.0 {
        values.iter_mut().for_each(|value| *value = Clamp { min: -limit, max: limit }.apply(*value));
    }
}

impl Operation for Recurrence {
    fn name(&self) -> String {
        format!("LSTM f32 {} timesteps of {}", self.timesteps, self.cells)
    }

    fn properties(&self) -> Properties {
        Properties {
            scratch_bytes: Scratch::bytes_for([16, 4, 4, 4, 4].map(|bytes| bytes * self.cells.max(self.outputs))),
            weight_bytes: self.recurrent.weights.bytes(),
            ..Properties::new(Role::FloatMultiplyAdds, self.result_len(), self.cells as f32)
        }
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let Self { batch, timesteps, cells, outputs, .. } = *self;
        let (width, forget) = (self.gates.len() * cells, self.gates.len() - 3);
        let sums = task.scratch.take::<f32>(width);
        let [keep, admit, candidate] = [(); 3].map(|()| task.scratch.take::<f32>(cells));
        let spare = task.scratch.take::<f32>(cells.max(outputs));
        let from_inputs = task.input::<f32>(0, 0..batch * timesteps * width);
        let states = [task.input(1, 0..batch * outputs), task.input(2, 0..batch * cells)];
        let (sequences, rest) = task.target.into_slice::<f32>().split_at_mut(batch * timesteps * outputs);
        let (all_outputs, all_cells) = rest.split_at_mut(batch * outputs);
        all_outputs.copy_from_slice(states[0]);
        all_cells.copy_from_slice(states[1]);
        let sigmoid = Function::Activation(Activation::new(ActivationFunction::Sigmoid));
        let squash = Function::Activation(self.layer.activation.clone());
        for (sequence, (output, cell)) in
            all_outputs.chunks_exact_mut(outputs).zip(all_cells.chunks_exact_mut(cells)).enumerate()
        {
            for timestep in 0..timesteps {
                let row =
                    if self.layer.time_major { timestep * batch + sequence } else { sequence * timesteps + timestep };
                self.multiply(&self.recurrent, output, spare, sums);
                sums.iter_mut().zip(&from_inputs[row * width..]).for_each(|(sum, term)| *sum += term);
                self.open(forget, &sigmoid, sums, cell, keep);
                self.open(forget + 1, &squash, sums, cell, candidate);
                if self.layer.coupled_gates {
                    admit.iter_mut().zip(&*keep).for_each(|(admit, keep)| *admit = 1.0 - keep);
                } else {
                    self.open(0, &sigmoid, sums, cell, admit);
                }
                for (cell, ((keep, admit), candidate)) in cell.iter_mut().zip(keep.iter().zip(&*admit).zip(&*candidate))
                {
                    *cell = keep * *cell + admit * candidate;
                }
                clip(cell, self.layer.cell_clip);
                let (emit, hidden) = (&mut *admit, &mut *candidate);
                self.open(forget + 2, &sigmoid, sums, cell, emit);
                self.kernels.map(&squash, cell, hidden);
                hidden.iter_mut().zip(&*emit).for_each(|(hidden, emit)| *hidden *= emit);
                match &self.projection {
                    Some(projection) => {
                        self.multiply(projection, hidden, spare, output);
                        clip(output, self.layer.projection_clip);
                    }
                    None => output.copy_from_slice(hidden),
                }
                sequences[row * outputs..][..outputs].copy_from_slice(output);
            }
        }
        Ok(())
    }
}
