//! GEMMs of bytes whose zero points, and perhaps both matrices, are data.
//!
//! The microkernels multiply the bytes as they are, and the zero points `x₀` and `y₀` are taken off afterwards:
//!
//! ```text
//! Σ (x − x₀)(y − y₀)  =  Σ x y  −  x₀ · Σ y  −  y₀ · Σ (x − x₀)
//!                                  column sum    row sum
//! ```

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use ulna_core::layers::Clamp;
use ulna_core::{BackendError, QuantParams};

use super::{Grain, Operation, Properties, Role, even_pieces, same_rows};
use crate::element::{ElementType, Elements};
use crate::gemm::{Epilogue, Layout, Lhs, Offsets, QuantizedRow, Rhs, RhsShape, gemm, stage_bytes};
use crate::kernels::elementwise::each;
use crate::task::{Scratch, Target, Task};
use crate::weights::PackedMatrices;
use crate::{Kernels, MAX_LANES};

/// A multiple of every microkernel's MR.
const TILE_ROWS: usize = 24;
const MOST_BLOCK_ROWS: usize = 6 * TILE_ROWS;
/// The inputs in a block of rows, which stays in the second-level cache while each panel meets it.
const BLOCK_INPUTS: usize = 128 << 10;
/// A task packs a right matrix that is data again, which so many rows pay for.
const LEAST_TASK_ROWS: usize = 96;

pub enum Right {
    Packed(Arc<PackedMatrices>),
    /// The last input, stored column by column if it is `transposed`.
    Data {
        layout: Layout,
        transposed: bool,
    },
}

impl Right {
    fn layout(&self) -> &Layout {
        match self {
            Self::Packed(matrices) => &matrices.layout,
            Self::Data { layout, .. } => layout,
        }
    }
}

/// How many zero points and scales there are.
#[derive(Clone, Copy)]
pub struct Granularity {
    /// Whether each row of the left matrices has a zero point. If not, there is one.
    pub by_row: bool,
    /// The same for the columns of the right matrices.
    pub by_column: bool,
    pub scales: Scales,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scales {
    /// The results are the `i32` accumulators.
    None,
    One,
    ByColumn,
}

// The positions of the inputs.
const LEFT: usize = 0;
const ROW_ZERO_POINTS: usize = 1;
const COLUMN_ZERO_POINTS: usize = 2;
const SCALES: usize = 3;

/// Inputs: the left matrices, one for each result; their zero points; those of the right matrices; perhaps the scales;
/// perhaps the right matrices.
pub struct IntegerMatMul {
    kernels: &'static dyn Kernels,
    m: usize,
    right: Right,
    /// The right matrix for each left one.
    partners: Vec<usize>,
    granularity: Granularity,
    block_rows: usize,
    starts: Offsets,
}

/// A task's scratch memory.
struct Buffers<'a> {
    packed: &'a mut [u8],
    staged: &'a mut [u8],
    row_sums: &'a mut [i32],
    /// One vector for each row.
    terms: &'a mut [i32],
    rows: &'a mut [QuantizedRow],
    // These have one value for each column.
    column_sums: &'a mut [i32],
    biases: &'a mut [i32],
    zero_points: &'a mut [i32],
    /// The columns of [`Epilogue::Dequantize`].
    floats: [&'a mut [f32]; 4],
}

/// What the sizes of the [`Buffers`] follow from.
struct BufferSizes {
    packed_bytes: usize,
    staged_bytes: usize,
    rows: usize,
    lanes: usize,
    columns: usize,
    /// As many, or none without scales.
    float_columns: usize,
}

impl BufferSizes {
    fn scratch_bytes(&self) -> usize {
        let matrices = Scratch::bytes_for([self.packed_bytes, self.staged_bytes]);
        let for_rows =
            Scratch::bytes_for([4, 4 * self.lanes, size_of::<QuantizedRow>()].map(|bytes| bytes * self.rows));
        matrices
            + for_rows
            + Scratch::bytes_for([4 * self.columns; 3])
            + Scratch::bytes_for([4 * self.float_columns; 4])
    }

    fn take<'a>(&self, scratch: &mut Scratch<'a>) -> Buffers<'a> {
        Buffers {
            packed: scratch.take(self.packed_bytes),
            staged: scratch.take(self.staged_bytes),
            row_sums: scratch.take(self.rows),
            terms: scratch.take(self.rows * self.lanes),
            rows: scratch.take(self.rows),
            column_sums: scratch.take(self.columns),
            biases: scratch.take(self.columns),
            zero_points: scratch.take(self.columns),
            floats: std::array::from_fn(|_| scratch.take(self.float_columns)),
        }
    }
}

impl IntegerMatMul {
    pub fn new(
        kernels: &'static dyn Kernels,
        m: usize,
        right: Right,
        partners: Vec<usize>,
        granularity: Granularity,
    ) -> Self {
        let k = right.layout().shape().k;
        let block_rows = (BLOCK_INPUTS / k).clamp(6, MOST_BLOCK_ROWS).min(m);
        let starts = Offsets::evenly(right.layout().format().input_type(), block_rows, k);
        Self { kernels, m, right, partners, granularity, block_rows, starts }
    }

    fn shape(&self) -> RhsShape {
        self.right.layout().shape()
    }

    fn staged_type(&self) -> ElementType {
        self.right.layout().format().input_type()
    }

    /// Whether no epilogue can take the zero points off, so that a pass over the results must.
    fn corrects_afterwards(&self) -> bool {
        let Granularity { by_row, by_column, scales } = self.granularity;
        scales == Scales::None && (by_row || by_column)
    }

    fn buffer_sizes(&self) -> BufferSizes {
        let (layout, columns) = (self.right.layout(), self.shape().n + MAX_LANES);
        BufferSizes {
            packed_bytes: if matches!(self.right, Right::Data { .. }) { layout.bytes() } else { 0 },
            staged_bytes: (self.block_rows * self.shape().k + layout.overread()) * self.staged_type().size(),
            rows: self.block_rows,
            lanes: self.kernels.lanes(),
            columns,
            float_columns: if self.granularity.scales == Scales::None { 0 } else { columns },
        }
    }

    /// Packs a right matrix that is data, and finds the sums of its columns.
    fn pack(&self, task: &Task<'_>, partner: usize, buffers: &mut Buffers<'_>) {
        let RhsShape { n, k, .. } = self.shape();
        let (layout, transposed) = match &self.right {
            Right::Packed(matrices) => {
                return buffers.column_sums[..n].copy_from_slice(&matrices.column_sums[partner * n..][..n]);
            }
            Right::Data { layout, transposed } => (layout, *transposed),
        };
        let input = if self.granularity.scales == Scales::None { SCALES } else { SCALES + 1 };
        let matrix = cast_slice(task.input::<i8>(input, same_rows(partner..partner + 1, 1, k * n)));
        if transposed {
            layout.pack_byte_columns(buffers.packed, matrix);
        } else {
            layout.pack_byte_rows(self.kernels, buffers.packed, matrix);
        }
        // The sums are a GEMV with a row of ones.
        match self.staged_type() {
            ElementType::I16 => cast_slice_mut(buffers.staged)[..k].fill(1i16),
            _ => buffers.staged[..k].fill(1),
        }
        buffers.biases.fill(0);
        let ones = Lhs::vector(Elements::new(self.staged_type(), buffers.staged));
        let epilogue = Epilogue::Accumulators { biases: buffers.biases, zero_point_terms: None };
        gemm(ones, Rhs::plain(layout, buffers.packed), epilogue, Target::of(buffers.column_sums), n);
    }

    /// Works out what the epilogue needs for each column of a right matrix.
    fn describe_columns(&self, task: &Task<'_>, partner: usize, buffers: &mut Buffers<'_>) {
        let (n, Granularity { by_row, by_column, scales }) = (self.shape().n, self.granularity);
        // The biases take off what all rows share: one zero point, and the 128 that staging as `u8` adds.
        let shared = if by_row { 0 } else { i32::from(task.input::<i8>(ROW_ZERO_POINTS, 0..1)[0]) };
        let offset = if self.staged_type() == ElementType::U8 { 128 } else { 0 };
        buffers.biases.fill(0);
        self.kernels.subtract_multiples(shared + offset, &buffers.column_sums[..n], buffers.biases);
        if by_column {
            each(
                task.input::<i8>(COLUMN_ZERO_POINTS, partner * n..(partner + 1) * n),
                &mut buffers.zero_points[..n],
                i32::from,
            );
        } else {
            buffers.zero_points.fill(task.input::<i8>(COLUMN_ZERO_POINTS, 0..1)[0].into());
        }
        let [sums, zero_points, column_scales, biases] = &mut buffers.floats;
        match scales {
            Scales::None => return,
            Scales::One => column_scales.fill(task.input(SCALES, 0..1)[0]),
            Scales::ByColumn => column_scales[..n].copy_from_slice(task.input(SCALES, 0..n)),
        }
        each(buffers.column_sums, sums, |sum| sum as f32);
        each(buffers.zero_points, zero_points, |zero_point| zero_point as f32);
        biases.fill(0.0);
    }

    /// Computes the results of some rows of one left matrix.
    fn multiply(&self, task: &mut Task<'_>, block: Range<usize>, partner: usize, buffers: &mut Buffers<'_>) {
        let (kernels, RhsShape { n, k, .. }) = (self.kernels, self.shape());
        let Granularity { by_row, by_column, scales } = self.granularity;
        let left = task.input::<i8>(LEFT, same_rows(block.clone(), 1, k));
        let row_zero_points = task.input::<i8>(ROW_ZERO_POINTS, if by_row { block.clone() } else { 0..1 });
        stage_bytes(kernels, left, self.staged_type(), buffers.staged);

        let row_sums = &mut buffers.row_sums[..block.len()];
        let needs_row_sums = by_column || buffers.zero_points[0] != 0;
        if needs_row_sums {
            kernels.row_sums(Elements::of(left), k, row_sums);
            for (sum, &zero_point) in row_sums.iter_mut().zip(row_zero_points.iter().cycle()) {
                *sum -= k as i32 * i32::from(zero_point);
            }
        } else {
            row_sums.fill(0);
        }

        let epilogue = if scales != Scales::None {
            let rows = &mut buffers.rows[..block.len()];
            for (at, (row, &sum)) in rows.iter_mut().zip(&*row_sums).enumerate() {
                let zero_point = if by_row { row_zero_points[at].into() } else { 0 };
                *row = QuantizedRow::new(QuantParams { scale: 1.0, zero_point }, sum as f32);
            }
            let columns = buffers.floats.each_ref().map(|floats| &**floats);
            Epilogue::Dequantize { biases: buffers.biases, rows, columns, residual: None, clamp: Clamp::NONE }
        } else if needs_row_sums && !self.corrects_afterwards() {
            for (vector, sum) in buffers.terms.chunks_exact_mut(kernels.lanes()).zip(&*row_sums) {
                vector.fill(sum.wrapping_mul(buffers.zero_points[0]));
            }
            Epilogue::Accumulators { biases: buffers.biases, zero_point_terms: Some(buffers.terms) }
        } else {
            Epilogue::Accumulators { biases: buffers.biases, zero_point_terms: None }
        };
        let lhs = Lhs::rows(Elements::new(self.staged_type(), buffers.staged), &self.starts, block.len());
        let rhs = match &self.right {
            Right::Packed(matrices) => matrices.get(partner),
            Right::Data { layout, .. } => Rhs::plain(layout, buffers.packed),
        };
        let first = block.start * n - task.range.start;
        gemm(lhs, rhs, epilogue, task.target.skip(first), n);

        if self.corrects_afterwards() {
            let results = task.target.skip(first).into_slice::<i32>().chunks_exact_mut(n);
            for (at, (results, &sum)) in results.zip(&*row_sums).enumerate() {
                if by_row {
                    kernels.subtract_multiples(row_zero_points[at].into(), buffers.column_sums, results);
                }
                if needs_row_sums {
                    kernels.subtract_multiples(sum, buffers.zero_points, results);
                }
            }
        }
    }
}

impl Operation for IntegerMatMul {
    fn name(&self) -> String {
        let RhsShape { n, k, .. } = self.shape();
        format!("GEMM i8 {} of {}x{k} to {n}", self.partners.len(), self.m)
    }

    fn properties(&self) -> Properties {
        let (layout, m, n) = (self.right.layout(), self.m, self.shape().n);
        let common = Properties {
            scratch_bytes: self.buffer_sizes().scratch_bytes(),
            ..Properties::new(Role::IntegerMultiplyAdds, n, layout.cycles())
        };
        match &self.right {
            Right::Packed(matrices) => Properties {
                least_band: 2 * TILE_ROWS * n,
                most_parts: if self.corrects_afterwards() { 1 } else { layout.most_parts() },
                weight_bytes: matrices.bytes(),
                ..common
            },
            Right::Data { .. } => {
                let task_rows = m.div_ceil((m / LEAST_TASK_ROWS).max(1));
                // Packing costs about as much as ten more rows.
                let cycles = layout.cycles() * (task_rows + 10) as f32 / task_rows as f32;
                Properties { grain: Grain { size: task_rows * n, period: m * n }, cycles, ..common }
            }
        }
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        let RhsShape { n, k, .. } = self.shape();
        (input == LEFT).then(|| same_rows(results, n, k))
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let mut buffers = self.buffer_sizes().take(&mut task.scratch);
        let all_rows = same_rows(task.range.clone(), self.shape().n, 1);
        let mut last_partner = None;
        for matrix in same_rows(all_rows.clone(), self.m, 1) {
            let partner = self.partners[matrix];
            if last_partner != Some(partner) {
                self.pack(&task, partner, &mut buffers);
                self.describe_columns(&task, partner, &mut buffers);
                last_partner = Some(partner);
            }
            let rows = all_rows.start.max(matrix * self.m)..all_rows.end.min((matrix + 1) * self.m);
            for block in even_pieces(rows, self.block_rows, TILE_ROWS) {
                self.multiply(&mut task, block, partner, &mut buffers);
            }
        }
        Ok(())
    }
}
