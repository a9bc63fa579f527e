//! GEMMs of two float matrices that are both data.

use std::ops::Range;

use ulna_core::BackendError;

use super::{Grain, Operation, Properties, Role, even_pieces, same_rows};
use crate::gemm::{Epilogue, Layout, Lhs, Offsets, Precision, Rhs, RhsShape, gemm};
use crate::task::{Scratch, Task};
use crate::{ElementType, Kernels};

/// The inputs in a block of rows, which stays in the second-level cache while each panel meets it.
const BLOCK_INPUTS: usize = 48 << 10;
/// Each task packs the right matrix again, which so many rows pay for.
const LEAST_TASK_ROWS: usize = 96;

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
        let block_rows = (BLOCK_INPUTS / k).clamp(6, 1024);
        let starts = Offsets::evenly(ElementType::F32, block_rows.min(m), k);
        let layout = Layout::new(kernels, Precision::F32, RhsShape::plain(n, k));
        Self { kernels, m, k, n, transposed, partners, layout, block_rows, starts }
    }

    fn pack(&self, right: &[f32], packed: &mut [u8]) {
        match self.transposed {
            true => self.layout.pack_columns(self.kernels, packed, right, self.k),
            false => self.layout.pack_rows(packed, right, self.n),
        }
    }
}

impl Operation for MatMul {
    fn name(&self) -> String {
        format!("GEMM f32 {} of {}x{} to {}", self.partners.len(), self.m, self.k, self.n)
    }

    fn properties(&self) -> Properties {
        let Self { m, n, .. } = *self;
        Properties {
            grain: Grain { size: n * m.div_ceil((m / LEAST_TASK_ROWS).max(1)), period: m * n },
            scratch_bytes: Scratch::bytes_for([self.layout.bytes()]),
            ..Properties::new(Role::FloatMultiplyAdds, 1, self.layout.cycles())
        }
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        (input == 0).then(|| same_rows(results, self.n, self.k))
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let Self { m, k, n, .. } = *self;
        let packed = task.scratch.take(self.layout.bytes());
        let all_rows = same_rows(task.range.clone(), n, 1);
        let mut packed_partner = None;
        for matrix in same_rows(all_rows.clone(), m, 1) {
            let partner = self.partners[matrix];
            if packed_partner.replace(partner) != Some(partner) {
                self.pack(task.input(1, partner * k * n..(partner + 1) * k * n), packed);
            }
            let ours = all_rows.start.max(matrix * m)..all_rows.end.min((matrix + 1) * m);
            for block in even_pieces(ours, self.block_rows, 12) {
                let lhs =
                    Lhs::rows((task.inputs)(0).elements(same_rows(block.clone(), 1, k)), &self.starts, block.len());
                let target = task.target.skip(block.start * n - task.range.start);
                gemm(lhs, Rhs { layout: &self.layout, packed }, Epilogue::PLAIN, target, n);
            }
        }
        Ok(())
    }
}
