//! An LSTM in integers, without peepholes, projection or normalization.

use bytemuck::{cast_slice, cast_slice_mut};
use ulna_core::{BackendError, Error, QuantParams};

use super::panels::{Epilogue, Offsets, Panels, Rows};
use super::weights::Weights;
use super::{Operation, Plan, Scratch, Target, Task};
use crate::Kernels;
use crate::kernels::elementwise::each;
use crate::kernels::recurrent::IntegerCell;
use crate::kernels::tile::Finish;
use crate::memory::{Allocator, Block};

/// The cells of each gate are filled up to whole vectors.
fn padded(kernels: &dyn Kernels, cells: usize) -> usize {
    cells.next_multiple_of(kernels.lanes())
}

/// The weights with which all gates see one vector: the input, or the output state.
pub struct GateWeights {
    panels: Panels,
    packed: Block,
    depth: usize,
    zero: Offsets,
}

impl GateWeights {
    /// Each gate has weights without a zero point, and perhaps biases. `source` is the vector's grid.
    pub fn new(
        kernels: &dyn Kernels,
        allocator: &mut Allocator,
        gates: &[(Weights<'_>, Vec<i64>)],
        source: QuantParams,
    ) -> Result<Self, Error> {
        let (cells, depth) = (gates[0].0.rows, gates[0].0.depth());
        let stride = padded(kernels, cells);
        let panels = Panels::integer(kernels, gates.len() * stride, 1, depth);
        let mut packed = allocator.take(panels.bytes())?;
        panels.pack_integers(&mut packed, |column, integers| {
            let (weights, biases) = &gates[column / stride];
            let cell = (column % stride).min(cells - 1);
            weights.integers(cell, integers);
            let total: i64 = integers.iter().copied().map(i64::from).sum();
            [(biases.get(cell).unwrap_or(&0) - i64::from(source.zero_point) * total) as i32, 0]
        });
        Ok(Self { panels, packed, depth, zero: Offsets::new([0]) })
    }

    fn staged_bytes(&self) -> usize {
        (self.depth + self.panels.overreach()) * self.panels.input_size()
    }

    fn multiply(&self, kernels: &dyn Kernels, vector: &[i8], staged: &mut [u8], sums: &mut [i32]) {
        match self.panels.input_size() {
            2 => kernels.widen(vector, cast_slice_mut(staged)),
            _ => staged[..self.depth].copy_from_slice(cast_slice(vector)),
        }
        let rows = Rows { bytes: staged, starts: &self.zero, count: 1, segments: &self.zero };
        let epilogue = Epilogue { finish: Finish::Sums, extra: None, pitch: 0 };
        self.panels.multiply(&self.packed, rows, epilogue, Target::of(sums));
    }
}

/// Inputs: the sequence, the output state and the cell state.
/// The result is all steps' outputs, then the new output state, then the new cell state, all in 16 bits.
pub struct IntegerLstm {
    pub kernels: &'static dyn Kernels,
    pub batch: usize,
    pub steps: usize,
    pub time_major: bool,
    pub direct: GateWeights,
    pub recurrent: GateWeights,
    pub cell: IntegerCell,
}

impl IntegerLstm {
    pub fn result_len(&self) -> usize {
        self.batch * (self.steps + 2) * self.recurrent.depth
    }

    fn staged_bytes(&self) -> usize {
        self.direct.staged_bytes().max(self.recurrent.staged_bytes())
    }
}

impl Operation for IntegerLstm {
    fn plan(&self) -> Plan {
        let cells = self.recurrent.depth;
        let lanes = 4 * padded(self.kernels, cells);
        let sums = self.cell.gates.len() * lanes;
        Plan {
            scratch_bytes: Scratch::bytes_for([sums, sums, lanes, lanes, cells, self.staged_bytes()]),
            weight_bytes: self.direct.packed.len() + self.recurrent.packed.len(),
            ..Plan::new(format!("LSTM i8 {} steps of {cells}", self.steps), self.result_len(), cells as f32)
        }
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let Self { kernels, batch, steps, .. } = *self;
        let (features, cells) = (self.direct.depth, self.recurrent.depth);
        let stride = padded(kernels, cells);
        let [direct, recurrent] = [(); 2].map(|()| task.scratch.take::<i32>(self.cell.gates.len() * stride));
        let [cell, wide_output] = [(); 2].map(|()| task.scratch.take::<i32>(stride));
        let output = task.scratch.take::<i8>(cells);
        let staged = task.scratch.take::<u8>(self.staged_bytes());
        let inputs = task.input::<i8>(0, 0..batch * steps * features);
        let output_states = task.input::<i8>(1, 0..batch * cells);
        let cell_states = task.input::<i16>(2, 0..batch * cells);
        let (sequences, states) = task.target.into_slice::<i16>().split_at_mut(batch * steps * cells);
        for sequence in 0..batch {
            output.copy_from_slice(&output_states[sequence * cells..][..cells]);
            each(&cell_states[sequence * cells..][..cells], cell, i32::from);
            cell[cells..].fill(0);
            for step in 0..steps {
                let row = if self.time_major { step * batch + sequence } else { sequence * steps + step };
                self.direct.multiply(kernels, &inputs[row * features..][..features], staged, direct);
                self.recurrent.multiply(kernels, output, staged, recurrent);
                kernels.lstm_step(&self.cell, direct, recurrent, cell, wide_output);
                each(wide_output, output, |stored| stored as i8);
                each(output, &mut sequences[row * cells..], i16::from);
            }
            each(output, &mut states[sequence * cells..], i16::from);
            each(&cell[..cells], &mut states[(batch + sequence) * cells..], |stored| stored as i16);
        }
        Ok(())
    }
}
