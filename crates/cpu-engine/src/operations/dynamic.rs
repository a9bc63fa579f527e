//! Dense layers with dynamic-range quantization: each row of floats is quantized, and multiplied in integers.

use std::ops::Range;

use bytemuck::cast_slice;
use ulna_core::layers::Clamp;
use ulna_core::{BackendError, DataType, Error, Grid};

use super::panels::{Epilogue, Offsets, Panels, Rows};
use super::weights::Weights;
use super::{Operation, Plan, Scratch, Task, even_pieces, same_rows};
use crate::kernels::elementwise::each;
use crate::kernels::reduction::Fold;
use crate::kernels::tile::Finish;
use crate::memory::{Allocator, Block};
use crate::{Kernels, Narrowing};

const MOST_BLOCK_ROWS: usize = 72;

/// Quantizes a row to the grid that LiteRT would choose, and returns that.
fn quantize_row(kernels: &dyn Kernels, asymmetric: bool, row: &[f32], integers: &mut [i8]) -> Grid {
    let grid = grid_of(kernels, asymmetric, row);
    let narrowing = Narrowing { zero_point: grid.zero_point as i8, min: i8::MIN, max: i8::MAX };
    kernels.quantize_i8(grid.scale, narrowing, row, integers);
    grid
}

fn grid_of(kernels: &dyn Kernels, asymmetric: bool, row: &[f32]) -> Grid {
    let (mut least, mut greatest) = ([0.0], [0.0]);
    kernels.fold_f32(Fold::Min, row, &mut least);
    kernels.fold_f32(Fold::Max, row, &mut greatest);
    Grid::for_range(least[0], greatest[0], asymmetric)
}

/// Gives a row the rounding errors of that quantization, for layers that multiply in float but must follow LiteRT.
pub fn coarsen_row(kernels: &dyn Kernels, asymmetric: bool, row: &[f32], coarse: &mut [f32]) {
    let grid = grid_of(kernels, asymmetric, row);
    each(row, coarse, |real| grid.dequantize(grid.quantize(real, DataType::I8)));
}

pub struct DynamicDense {
    kernels: &'static dyn Kernels,
    depth: usize,
    panels: Panels,
    packed: Block,
    /// For each column: the sum of its weights, their scale, and its bias.
    columns: [Vec<f32>; 3],
    asymmetric: bool,
    clamp: Clamp,
    block_rows: usize,
    starts: Offsets,
    segments: Offsets,
}

impl DynamicDense {
    /// The weights have no zero point.
    pub fn new(
        kernels: &'static dyn Kernels,
        allocator: &mut Allocator,
        weights: Weights<'_>,
        biases: Vec<f32>,
        asymmetric: bool,
        clamp: Clamp,
    ) -> Result<Self, Error> {
        let depth = weights.depth();
        let panels = Panels::integer(kernels, weights.rows, 1, depth);
        let mut packed = allocator.take(panels.bytes())?;
        let mut totals = vec![0.0; weights.rows];
        panels.pack(&mut packed, |column, integers| {
            weights.integers(column, integers);
            totals[column] = integers.iter().map(|&weight| i32::from(weight)).sum::<i32>() as f32;
            [0i32; 2]
        });
        let columns = [totals, (0..weights.rows).map(|column| weights.grid(column).scale).collect(), biases];
        let block_rows = ((256 << 10) / depth).clamp(6, MOST_BLOCK_ROWS);
        let starts = Offsets::evenly(block_rows, depth * panels.input_size());
        let segments = Offsets::new([0]);
        Ok(Self { kernels, depth, panels, packed, columns, asymmetric, clamp, block_rows, starts, segments })
    }

    fn staged(&self) -> usize {
        self.block_rows * self.depth + self.panels.overreach()
    }
}

impl Operation for DynamicDense {
    fn plan(&self) -> Plan {
        let columns = self.columns[0].len();
        Plan {
            least_band: 48 * columns,
            most_parts: self.panels.most_parts(),
            scratch_bytes: Scratch::bytes_for([self.staged(), 2 * self.staged()]),
            weight_bytes: self.packed.len(),
            ..Plan::new(format!("dynamic-range product {} to {columns}", self.depth), columns, self.panels.cycles())
        }
    }

    fn needs(&self, _: usize, results: Range<usize>) -> Option<Range<usize>> {
        Some(same_rows(results, self.columns[0].len(), self.depth))
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let narrow = task.scratch.take::<i8>(self.staged());
        let wide = task.scratch.take::<i16>(self.staged());
        let width = self.columns[0].len();
        let ours = self.panels.columns_of(task.target.part());
        for block in even_pieces(same_rows(task.range.clone(), width, 1), self.block_rows, 6) {
            let input = task.input::<f32>(0, same_rows(block.clone(), 1, self.depth));
            let mut grids = [Grid::UNIT; MOST_BLOCK_ROWS];
            for ((row, integers), grid) in
                input.chunks_exact(self.depth).zip(narrow.chunks_exact_mut(self.depth)).zip(&mut grids)
            {
                *grid = quantize_row(self.kernels, self.asymmetric, row, integers);
            }
            let bytes = if self.panels.input_size() == 2 {
                self.kernels.widen(&narrow[..input.len()], wide);
                cast_slice(wide)
            } else {
                cast_slice(narrow)
            };
            let rows = Rows { bytes, starts: &self.starts, count: block.len(), segments: &self.segments };
            let mut target = task.target.after(4 * (block.start * width - task.range.start));
            self.panels.multiply(
                &self.packed,
                rows,
                Epilogue { finish: Finish::Sums, extra: None, pitch: width },
                target.after(0),
            );
            for (row, &grid) in grids[..block.len()].iter().enumerate() {
                let start = target.after(4 * (row * width + ours.start)).pointer(4 * ours.len());
                // SAFETY: the bounds were just checked, results are aligned, and these columns are this part's alone.
                let sums = unsafe { std::slice::from_raw_parts_mut(start.cast(), ours.len()) };
                self.kernels.scale_sums(grid, self.columns.each_ref().map(|all| &all[ours.clone()]), self.clamp, sums);
            }
        }
        Ok(())
    }
}
