//! GEMMs of two float matrices that are both data.

use std::ops::Range;

use ulna_core::BackendError;

use super::{Grain, Operation, Properties, Role, even_pieces, same_rows};
use crate::gemm::{Epilogue, Layout, Lhs, Offsets, Precision, Rhs, RhsShape, gemm};
use crate::kernels::gemm::SHORT_K;
use crate::task::{Part, Scratch, Task};
use crate::{ElementType, Kernels};

/// The inputs in a block of rows, which stays in the second-level cache while each panel meets it.
const BLOCK_INPUTS: usize = 48 << 10;
/// With a short K, results are written fastest in few, long runs. This is a multiple of every microkernel's MR.
const SHORT_K_ROWS: usize = 24;
/// Each task packs the right matrix again, which so many rows pay for.
const LEAST_TASK_ROWS: usize = 96;

/// So few rows do not pay for packing the right matrix.
const MOST_DIRECT_ROWS: usize = 2;
/// Nor do so few multiply-adds in all.
const MOST_DIRECT_WORK: usize = 256;

/// Inputs: the left matrices, one for each result, and the right ones.
pub struct MatMul {
    kernels: &'static dyn Kernels,
    m: usize,
    k: usize,
    n: usize,
    /// Whether the right matrices are stored column by column.
    transposed: bool,
    /// The right matrix for each left one.
    partners: Vec<usize>,
    layout: Layout,
    block_rows: usize,
    starts: Offsets,
}

impl MatMul {
    pub fn new(kernels: &'static dyn Kernels, [m, k, n]: [usize; 3], transposed: bool, partners: Vec<usize>) -> Self {
        let block_rows = if k <= SHORT_K && n > m { SHORT_K_ROWS } else { (BLOCK_INPUTS / k).clamp(6, 1024) };
        let starts = Offsets::evenly(ElementType::F32, block_rows.min(m), k);
        let layout = Layout::new(kernels, Precision::F32, RhsShape::plain(n, k));
        Self { kernels, m, k, n, transposed, partners, layout, block_rows, starts }
    }

    fn is_direct(&self) -> bool {
        self.m <= MOST_DIRECT_ROWS || self.n == 1 || (self.m * self.n).saturating_mul(self.k) <= MOST_DIRECT_WORK
    }

    /// Multiplies row by row, with the right matrices as they are.
    fn run_direct(&self, task: Task<'_>) {
        let Self { kernels, m, k, n, .. } = *self;
        let all_rows = same_rows(task.range.clone(), n, 1);
        let (mut left, right) =
            (task.input::<f32>(0, same_rows(all_rows.clone(), 1, k)), (task.inputs)(1).present.values::<f32>());
        let mut output = task.target.into_slice::<f32>();
        for matrix in same_rows(all_rows.clone(), m, 1) {
            let count = all_rows.end.min((matrix + 1) * m) - all_rows.start.max(matrix * m);
            let right = &right[self.partners[matrix] * k * n..];
            let (rows, results);
            ((rows, left), (results, output)) = (left.split_at(count * k), output.split_at_mut(count * n));
            if n == 1 {
                kernels.dot_rows(&right[..k], rows, k, results);
            } else if self.transposed {
                for row in 0..count {
                    kernels.dot_rows(&rows[row * k..][..k], right, k, &mut results[row * n..][..n]);
                }
            } else {
                kernels.multiply_rows([k, n], rows, right, results);
            }
        }
    }

    fn pack(&self, part: Part, right: &[f32], packed: &mut [u8]) {
        match self.transposed {
            true => self.layout.pack_columns(self.kernels, part, packed, right, self.k),
            false => self.layout.pack_rows(part, packed, right, self.n),
        }
    }
}

impl Operation for MatMul {
    fn name(&self) -> String {
        format!("GEMM f32 {} of {}x{} to {}", self.partners.len(), self.m, self.k, self.n)
    }

    fn properties(&self) -> Properties {
        let Self { m, n, .. } = *self;
        if self.is_direct() {
            let cycles = 2.0 + self.k as f32 / self.kernels.lanes() as f32;
            let least_band = (Properties::LEAST_BAND * n).div_ceil(self.k.max(n));
            return Properties { least_band, ..Properties::new(Role::FloatMultiplyAdds, n, cycles) };
        }
        Properties {
            grain: Grain { size: n * m.div_ceil((m / LEAST_TASK_ROWS).max(1)), period: m * n },
            most_parts: self.layout.most_parts(),
            scratch_bytes: Scratch::bytes_for([self.layout.bytes()]),
            ..Properties::new(Role::FloatMultiplyAdds, 1, self.layout.cycles())
        }
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        (input == 0).then(|| same_rows(results, self.n, self.k))
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        if self.is_direct() {
            self.run_direct(task);
            return Ok(());
        }
        let Self { m, k, n, .. } = *self;
        let packed = task.scratch.take(self.layout.bytes());
        let all_rows = same_rows(task.range.clone(), n, 1);
        let mut packed_partner = None;
        for matrix in same_rows(all_rows.clone(), m, 1) {
            let partner = self.partners[matrix];
            if packed_partner.replace(partner) != Some(partner) {
                self.pack(task.target.part(), task.input(1, partner * k * n..(partner + 1) * k * n), packed);
            }
            let ours = all_rows.start.max(matrix * m)..all_rows.end.min((matrix + 1) * m);
            for block in even_pieces(ours, self.block_rows, 12) {
                let lhs =
                    Lhs::rows((task.inputs)(0).elements(same_rows(block.clone(), 1, k)), &self.starts, block.len());
                let target = task.target.skip(block.start * n - task.range.start);
                gemm(lhs, Rhs::plain(&self.layout, packed), Epilogue::PLAIN, target, n);
            }
        }
        Ok(())
    }
}
