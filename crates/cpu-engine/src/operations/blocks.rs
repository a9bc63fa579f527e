//! Dense layers whose weights are quantized in blocks.

use std::ops::Range;
use std::sync::Arc;

use ulna_core::BackendError;

use super::{Operation, Properties, Role, even_pieces, same_rows};
use crate::Kernels;
use crate::gemm::{PackedBlocks, block_gemm};
use crate::kernels::blocks::QuantizedChunk;
use crate::task::{Scratch, Task};

/// The quantized inputs of one block of rows, which stay in the second-level cache.
const BLOCK_BYTES: usize = 128 << 10;

pub struct BlockDense {
    pub kernels: &'static dyn Kernels,
    pub weights: Arc<PackedBlocks>,
    pub m: usize,
    pub k: usize,
    /// 1 if inputs are quantized to 8 bits. With 2 they keep 15 bits of the greatest in each chunk.
    pub input_digits: usize,
}

impl BlockDense {
    fn chunks_per_row(&self) -> usize {
        self.weights.format.chunks() * self.input_digits
    }

    fn block_rows(&self) -> usize {
        (BLOCK_BYTES / size_of::<QuantizedChunk>() / self.chunks_per_row()).max(1).next_multiple_of(4).min(self.m)
    }
}

impl Operation for BlockDense {
    fn name(&self) -> String {
        self.name_for(self.m * self.weights.n)
    }

    fn name_for(&self, results: usize) -> String {
        format!("block GEMM {}x{} to {}", results / self.weights.n, self.k, self.weights.n)
    }

    fn properties(&self) -> Properties {
        let (n, lanes) = (self.weights.n, self.kernels.lanes());
        let cycles = (8 * self.chunks_per_row() * self.weights.format.digits) as f32 / lanes as f32;
        let staged = self.block_rows() * self.chunks_per_row();
        Properties {
            least_band: 16 * n,
            most_parts: n.div_ceil(lanes),
            scratch_bytes: Scratch::bytes_for([staged * size_of::<QuantizedChunk>()]),
            weight_bytes: self.weights.packed.len(),
            ..Properties::new(Role::IntegerMultiplyAdds, n, cycles)
        }
    }

    fn needs(&self, _: usize, results: Range<usize>) -> Option<Range<usize>> {
        Some(same_rows(results, self.weights.n, self.k))
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let (n, per_row) = (self.weights.n, self.chunks_per_row());
        let staged = task.scratch.take::<QuantizedChunk>(self.block_rows() * per_row);
        for block in even_pieces(same_rows(task.range.clone(), n, 1), self.block_rows(), 4) {
            let staged = &mut staged[..block.len() * per_row];
            let rows = task.input::<f32>(0, same_rows(block.clone(), 1, self.k)).chunks_exact(self.k);
            rows.zip(staged.chunks_exact_mut(per_row)).for_each(|(row, chunks)| {
                self.kernels.quantize_chunks(row, [self.weights.format.chunk_len, self.input_digits], chunks)
            });
            block_gemm(
                self.kernels,
                staged,
                self.input_digits,
                &self.weights,
                task.target.skip(block.start * n - task.range.start),
            );
        }
        Ok(())
    }
}
