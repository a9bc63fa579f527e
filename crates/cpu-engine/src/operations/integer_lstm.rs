//! An LSTM in integers, without peepholes, projection or normalization.

use std::sync::Arc;

use ulna_core::BackendError;

use super::{Operation, Properties, Role};
use crate::Kernels;
use crate::element::Elements;
use crate::gemm::{Epilogue, Lhs, gemm, stage_bytes};
use crate::kernels::elementwise::each;
use crate::kernels::recurrent::IntegerCell;
use crate::memory::Vector;
use crate::task::{Scratch, Target, Task};
use crate::weights::PackedMatrices;

/// The cells of each gate are filled up to whole vectors.
pub fn padded(kernels: &dyn Kernels, cells: usize) -> usize {
    cells.next_multiple_of(kernels.lanes())
}

/// The weights with which all gates see one vector: the input, or the output state.
pub struct GateWeights {
    pub weights: Arc<PackedMatrices>,
    pub biases: Vector<i32>,
}

impl GateWeights {
    fn k(&self) -> usize {
        self.weights.layout.shape().k
    }

    fn staged_bytes(&self) -> usize {
        (self.k() + self.weights.layout.overread()) * self.weights.layout.format().input_type().size()
    }

    fn multiply(&self, kernels: &dyn Kernels, vector: &[i8], staged: &mut [u8], accumulators: &mut [i32]) {
        let input_type = self.weights.layout.format().input_type();
        stage_bytes(kernels, vector, input_type, staged);
        let epilogue = Epilogue::Accumulators { biases: &self.biases, zero_point_terms: None };
        gemm(
            Lhs::vector(Elements::new(input_type, staged)),
            self.weights.get(0),
            epilogue,
            Target::of(accumulators),
            0,
        );
    }
}

/// Inputs: the sequence, the output state and the cell state.
/// The result is all timesteps' outputs, then the new output state, then the new cell state, all in 16 bits.
pub struct IntegerLstm {
    pub kernels: &'static dyn Kernels,
    pub batch: usize,
    pub timesteps: usize,
    pub time_major: bool,
    pub direct: GateWeights,
    pub recurrent: GateWeights,
    pub cell: IntegerCell,
}

impl IntegerLstm {
    pub fn result_len(&self) -> usize {
        self.batch * (self.timesteps + 2) * self.recurrent.k()
    }

    fn staged_bytes(&self) -> usize {
        self.direct.staged_bytes().max(self.recurrent.staged_bytes())
    }
}

impl Operation for IntegerLstm {
    fn name(&self) -> String {
        format!("LSTM i8 {} timesteps of {}", self.timesteps, self.recurrent.k())
    }

    fn properties(&self) -> Properties {
        let cells = self.recurrent.k();
        let lanes = 4 * padded(self.kernels, cells);
        let gates = self.cell.gates.len() * lanes;
        Properties {
            scratch_bytes: Scratch::bytes_for([gates, gates, lanes, lanes, cells, self.staged_bytes()]),
            weight_bytes: self.direct.weights.bytes() + self.recurrent.weights.bytes(),
            ..Properties::new(Role::IntegerMultiplyAdds, self.result_len(), cells as f32)
        }
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let Self { kernels, batch, timesteps, .. } = *self;
        let (features, cells) = (self.direct.k(), self.recurrent.k());
        let stride = padded(kernels, cells);
        let [direct, recurrent] = [(); 2].map(|()| task.scratch.take::<i32>(self.cell.gates.len() * stride));
        let [cell, wide_output] = [(); 2].map(|()| task.scratch.take::<i32>(stride));
        let output = task.scratch.take::<i8>(cells);
        let staged = task.scratch.take::<u8>(self.staged_bytes());
        let inputs = task.input::<i8>(0, 0..batch * timesteps * features);
        let output_states = task.input::<i8>(1, 0..batch * cells);
        let cell_states = task.input::<i16>(2, 0..batch * cells);
        let (sequences, states) = task.target.into_slice::<i16>().split_at_mut(batch * timesteps * cells);
        for sequence in 0..batch {
            output.copy_from_slice(&output_states[sequence * cells..][..cells]);
            each(&cell_states[sequence * cells..][..cells], cell, i32::from);
            cell[cells..].fill(0);
            for timestep in 0..timesteps {
                let row = if self.time_major { timestep * batch + sequence } else { sequence * timesteps + timestep };
                self.direct.multiply(kernels, &inputs[row * features..][..features], staged, direct);
                self.recurrent.multiply(kernels, output, staged, recurrent);
                kernels.lstm_timestep(&self.cell, direct, recurrent, cell, wide_output);
                each(wide_output, output, |stored| stored as i8);
                each(output, &mut sequences[row * cells..], i16::from);
            }
            each(output, &mut states[sequence * cells..], i16::from);
            each(&cell[..cells], &mut states[(batch + sequence) * cells..], |stored| stored as i16);
        }
        Ok(())
    }
}
