//! The layers whose output is their state: GRU and the plain RNN. Several sequences take each timestep together.

use ulna_core::BackendError;

use super::lstm::{Dense, sequences_together};
use super::{Operation, Properties, Role};
use crate::Kernels;
use crate::kernels::elementwise::Function;
use crate::task::{Scratch, Task};

pub enum Cell {
    Plain { weights: Dense, function: Function },
    Gru(GruCell),
}

pub struct GruCell {
    /// The update and reset gates, side by side.
    pub gates: Dense,
    pub candidate: Dense,
    pub resets_late: bool,
}

/// Inputs: what the input gives to the gates, `[timesteps, batch, gates × units]`, and the first states.
pub struct StateSequence {
    pub kernels: &'static dyn Kernels,
    pub cell: Cell,
    pub timesteps: usize,
    pub batch: usize,
    pub units: usize,
}

impl StateSequence {
    fn gate_count(&self) -> usize {
        if matches!(self.cell, Cell::Gru(_)) { 3 } else { 1 }
    }

    /// The floats of the states, and of the three buffers of a timestep.
    fn scratch_lengths(&self) -> [usize; 4] {
        let states = sequences_together(self.batch, self.units, self.units) * self.units;
        [states, 2 * states, states, states]
    }

    fn advance_gru(&self, cell: &GruCell, direct: &[f32], buffers: &mut [&mut [f32]; 3], states: &mut [f32]) {
        let Self { kernels, units, .. } = *self;
        let [gates, products, gated] = buffers;
        let (count, gated) = (states.len() / units, &mut gated[..states.len()]);
        cell.gates.multiply(states, gates);
        if cell.resets_late {
            cell.candidate.multiply(states, products);
        }
        let ungated = if cell.resets_late { &**products } else { &*states };
        for row in 0..count {
            let reset = [&direct[(3 * row + 1) * units..], &gates[(2 * row + 1) * units..]];
            kernels.apply_gate(reset, &ungated[row * units..], &mut gated[row * units..][..units]);
        }
        if !cell.resets_late {
            cell.candidate.multiply(gated, products);
        }
        let remembered = if cell.resets_late { &*gated } else { &**products };
        for (row, state) in states.chunks_exact_mut(units).enumerate() {
            let update = [&direct[3 * row * units..], &gates[2 * row * units..]];
            kernels.gru_cell(update, [&direct[(3 * row + 2) * units..], &remembered[row * units..]], state);
        }
    }
}

impl Operation for StateSequence {
    fn name(&self) -> String {
        let kind = if matches!(self.cell, Cell::Gru(_)) { "GRU" } else { "RNN" };
        format!("{kind} f32 {} timesteps of {}", self.timesteps, self.units)
    }

    fn properties(&self) -> Properties {
        let weights = self.gate_count() * self.units;
        let cycles = weights as f32 / self.kernels.lanes() as f32;
        Properties {
            scratch_bytes: Scratch::bytes_for(self.scratch_lengths().map(|length| length * size_of::<f32>())),
            weight_bytes: weights * self.units * size_of::<f32>(),
            ..Properties::new(Role::FloatMultiplyAdds, self.timesteps * self.batch * self.units, cycles)
        }
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let Self { kernels, timesteps, batch, units, .. } = *self;
        let (width, together) = (self.gate_count() * units, sequences_together(batch, units, units));
        let [states, mut buffers @ ..] = self.scratch_lengths().map(|length| task.scratch.take::<f32>(length));
        let all_direct = task.input::<f32>(0, 0..timesteps * batch * width);
        let initial = task.input::<f32>(1, 0..batch * units);
        let output = task.target.into_slice::<f32>();
        for (first, initial) in (0..batch).step_by(together).zip(initial.chunks(together * units)) {
            let states = &mut states[..initial.len()];
            states.copy_from_slice(initial);
            for row in (0..timesteps).map(|timestep| timestep * batch + first) {
                let direct = &all_direct[row * width..];
                match &self.cell {
                    Cell::Gru(cell) => self.advance_gru(cell, direct, &mut buffers, states),
                    Cell::Plain { weights, function } => {
                        let sums = &mut buffers[0][..states.len()];
                        weights.multiply(states, sums);
                        kernels.add_to(direct, sums);
                        kernels.map(function, sums, states);
                    }
                }
                output[row * units..][..states.len()].copy_from_slice(states);
            }
        }
        Ok(())
    }
}
