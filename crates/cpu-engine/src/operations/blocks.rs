//! Dense layers whose weights are quantized in blocks.

use std::ops::Range;
use std::sync::Arc;

use ulna_core::BackendError;
use ulna_core::layers::Clamp;

use super::{Operation, Properties, Role, even_pieces, same_rows};
use crate::Kernels;
use crate::gemm::PackedBlocks;
use crate::kernels::blocks::{Gate, MOST_BLOCK_ROWS, QuantizedChunk};
use crate::task::{Scratch, Task};

/// The quantized inputs of one block of rows, which stay in the second-level cache.
const BLOCK_BYTES: usize = 256 << 10;
/// A multiple of the rows that the microkernels take at a time.
const TILE_ROWS: usize = 4;
/// About what one core reads from memory in a cycle.
const BYTES_PER_CYCLE: f32 = 8.0;

/// Inputs: the rows and perhaps a residual.
pub struct BlockDense {
    pub kernels: &'static dyn Kernels,
    pub weights: Arc<PackedBlocks>,
    pub m: usize,
    pub k: usize,
    pub gate: Option<Gate>,
    pub has_residual: bool,
    pub clamp: Clamp,
}

impl BlockDense {
    fn block_rows(&self) -> usize {
        let fitting = BLOCK_BYTES / size_of::<QuantizedChunk>() / self.weights.format.chunks();
        (fitting / TILE_ROWS * TILE_ROWS).clamp(TILE_ROWS, MOST_BLOCK_ROWS).min(self.m)
    }

    fn staged_chunks(&self) -> usize {
        self.block_rows() * self.weights.format.chunks()
    }
}

impl Operation for BlockDense {
    fn name(&self) -> String {
        self.name_for(self.m * self.weights.n)
    }

    fn name_for(&self, results: usize) -> String {
        let kind = if self.gate.is_some() { "gated block" } else { "block" };
        format!("{kind} GEMM {}x{} to {}", results / self.weights.n, self.k, self.weights.n)
    }

    fn properties(&self) -> Properties {
        let (n, weight_bytes) = (self.weights.n, self.weights.packed.len());
        // An operation that was made for a prompt also serves single tokens, whose time goes to reading the weights.
        let cycles = weight_bytes as f32 / n as f32 / BYTES_PER_CYCLE;
        Properties {
            least_band: MOST_BLOCK_ROWS / 2 * n,
            most_parts: self.weights.panels(),
            scratch_bytes: Scratch::bytes_for([self.staged_chunks() * size_of::<QuantizedChunk>()]),
            weight_bytes,
            ..Properties::new(Role::IntegerMultiplyAdds, n, cycles)
        }
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        Some(if input == 0 { same_rows(results, self.weights.n, self.k) } else { results })
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let (n, format) = (self.weights.n, &self.weights.format);
        let staged = task.scratch.take::<QuantizedChunk>(self.staged_chunks());
        for block in even_pieces(same_rows(task.range.clone(), n, 1), self.block_rows(), TILE_ROWS) {
            let staged = &mut staged[..block.len() * format.chunks()];
            let rows = task.input(0, same_rows(block.clone(), 1, self.k));
            self.kernels.quantize_chunks(format, self.k, rows, staged);
            let residual = self.has_residual.then(|| task.input(1, same_rows(block.clone(), 1, n)));
            let target = task.target.skip(block.start * n - task.range.start);
            self.weights.multiply(staged, self.gate, residual, self.clamp, target);
        }
        Ok(())
    }
}
