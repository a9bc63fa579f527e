//! The recurrent half of a float LSTM. What the inputs add to the gates is one GEMM beforehand.

use std::sync::Arc;

use ulna_core::BackendError;
use ulna_core::layers::{self, Activation, ActivationFunction, Clamp};

use super::dynamic::DynamicDense;
use super::{Operation, Properties, Role};
use crate::Kernels;
use crate::element::{ElementType, Elements};
use crate::gemm::{self, Epilogue, Lhs, Offsets, gemm};
use crate::kernels::elementwise::Function;
use crate::memory::Vector;
use crate::task::{Scratch, Target, Task};
use crate::weights::PackedMatrices;

/// Float weights that multiply a few vectors at a time.
pub struct Dense {
    weights: Arc<PackedMatrices>,
    biases: Option<Vector<f32>>,
    starts: Offsets,
}

impl Dense {
    pub fn new(weights: Arc<PackedMatrices>, biases: Option<Vector<f32>>, most_rows: usize) -> Self {
        let starts = Offsets::evenly(ElementType::F32, most_rows, weights.layout.shape().k);
        Self { weights, biases, starts }
    }

    pub fn multiply(&self, rows: &[f32], results: &mut [f32]) {
        let epilogue = Epilogue::Float {
            biases: self.biases.as_deref().map(Elements::of),
            residual: None,
            activation: gemm::Activation::None,
        };
        let shape = self.weights.layout.shape();
        let lhs = Lhs::rows(Elements::of(rows), &self.starts, rows.len() / shape.k);
        gemm(lhs, self.weights.get(0), epilogue, Target::of(results), shape.n);
    }
}

pub enum LstmWeights {
    Float(Dense),
    /// What 8-bit weights multiply is quantized at each timestep, as LiteRT does it.
    Bytes(Box<DynamicDense>),
}

impl LstmWeights {
    fn multiply(&self, rows: &[f32], scratch: &mut [u8], results: &mut [f32]) -> Result<(), BackendError> {
        match self {
            Self::Float(dense) => dense.multiply(rows, results),
            Self::Bytes(dense) => dense.multiply(rows, scratch, results)?,
        }
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        if let Self::Bytes(dense) = self { dense.properties().scratch_bytes } else { 0 }
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Float(dense) => dense.weights.bytes(),
            Self::Bytes(dense) => dense.properties().weight_bytes,
        }
    }
}

/// How many sequences of a batch take each timestep together, so that the weights are read once for all of them.
pub fn sequences_together(batch: usize, cells: usize, outputs: usize) -> usize {
    const MOST_SEQUENCES: usize = 24;
    const MOST_ELEMENTS: usize = 1 << 18;
    batch.min(MOST_SEQUENCES).min(MOST_ELEMENTS.div_ceil(cells.max(outputs)))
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
    pub recurrent: LstmWeights,
    pub projection: Option<LstmWeights>,
    /// Whether one kernel takes a cell through a timestep. The gates' biases are then those of `recurrent`.
    pub is_fused: bool,
}

impl Recurrence {
    pub fn result_len(&self) -> usize {
        self.batch * ((self.timesteps + 1) * self.outputs + self.cells)
    }

    fn staging_bytes(&self) -> usize {
        self.recurrent.scratch_bytes().max(self.projection.as_ref().map_or(0, LstmWeights::scratch_bytes))
    }

    /// The floats of scratch memory: for the gates' sums, for two gates' values, and for the hidden states.
    fn scratch_lengths(&self) -> [usize; 4] {
        let Self { batch, cells, outputs, .. } = *self;
        let together = sequences_together(batch, cells, outputs);
        [together * self.gates.len() * cells, cells, cells, together * cells]
    }

    /// Advances one sequence's cell state by the gates' sums, and gives its hidden state.
    fn advance(&self, sums: &mut [f32], [keep, admit]: [&mut [f32]; 2], cell: &mut [f32], hidden: &mut [f32]) {
        let sigmoid = Function::Activation(Activation::new(ActivationFunction::Sigmoid));
        let squash = Function::Activation(self.layer.activation.clone());
        let (forget, candidate) = (self.gates.len() - 3, &mut *hidden);
        self.open(forget, &sigmoid, sums, cell, keep);
        self.open(forget + 1, &squash, sums, cell, candidate);
        if self.layer.coupled_gates {
            admit.iter_mut().zip(&*keep).for_each(|(admit, keep)| *admit = 1.0 - keep);
        } else {
            self.open(0, &sigmoid, sums, cell, admit);
        }
        for (cell, ((keep, admit), candidate)) in cell.iter_mut().zip(keep.iter().zip(&*admit).zip(&*candidate)) {
            *cell = keep * *cell + admit * candidate;
        }
        clip(cell, self.layer.cell_clip);
        let emit = admit;
        self.open(forget + 2, &sigmoid, sums, cell, emit);
        self.kernels.map(&squash, cell, hidden);
        hidden.iter_mut().zip(&*emit).for_each(|(hidden, emit)| *hidden *= emit);
    }

    /// A sequence's row at a timestep, in the input and in the result.
    fn row(&self, sequence: usize, timestep: usize) -> usize {
        if self.layer.time_major { timestep * self.batch + sequence } else { sequence * self.timesteps + timestep }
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
        let weights = if matches!(self.recurrent, LstmWeights::Bytes(_)) { "dynamic-range LSTM" } else { "LSTM f32" };
        format!("{weights} {} timesteps of {}", self.timesteps, self.cells)
    }

    fn properties(&self) -> Properties {
        let floats = self.scratch_lengths().map(|length| size_of::<f32>() * length);
        Properties {
            scratch_bytes: Scratch::bytes_for(floats.into_iter().chain([self.staging_bytes()])),
            weight_bytes: self.recurrent.bytes(),
            ..Properties::new(Role::FloatMultiplyAdds, self.result_len(), self.cells as f32)
        }
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let Self { batch, timesteps, cells, outputs, .. } = *self;
        let (width, together) = (self.gates.len() * cells, sequences_together(batch, cells, outputs));
        let [sums, keep, admit, hidden] = self.scratch_lengths().map(|length| task.scratch.take::<f32>(length));
        let staging = task.scratch.take::<u8>(self.staging_bytes());
        let from_inputs = task.input::<f32>(0, 0..batch * timesteps * width);
        let states = [task.input(1, 0..batch * outputs), task.input(2, 0..batch * cells)];
        let (sequences, rest) = task.target.into_slice::<f32>().split_at_mut(batch * timesteps * outputs);
        let (all_outputs, all_cells) = rest.split_at_mut(batch * outputs);
        all_outputs.copy_from_slice(states[0]);
        all_cells.copy_from_slice(states[1]);
        let limit = if self.layer.cell_clip > 0.0 { self.layer.cell_clip } else { f32::INFINITY };
        for first in (0..batch).step_by(together) {
            let count = together.min(batch - first);
            let output = &mut all_outputs[first * outputs..][..count * outputs];
            let hidden = &mut hidden[..count * cells];
            for timestep in 0..timesteps {
                self.recurrent.multiply(output, staging, sums)?;
                for at in 0..count {
                    let sums = &mut sums[at * width..][..width];
                    let direct = &from_inputs[self.row(first + at, timestep) * width..][..width];
                    let cell = &mut all_cells[(first + at) * cells..][..cells];
                    let hidden = &mut hidden[at * cells..][..cells];
                    if self.is_fused {
                        self.kernels.lstm_cell([direct, sums], limit, cell, hidden);
                    } else {
                        self.kernels.add_to(direct, sums);
                        self.advance(sums, [keep, admit], cell, hidden);
                    }
                }
                match &self.projection {
                    Some(projection) => {
                        projection.multiply(hidden, staging, output)?;
                        clip(output, self.layer.projection_clip);
                    }
                    None => output.copy_from_slice(hidden),
                }
                for at in 0..count {
                    let row = self.row(first + at, timestep);
                    sequences[row * outputs..][..outputs].copy_from_slice(&output[at * outputs..][..outputs]);
                }
            }
        }
        Ok(())
    }
}
