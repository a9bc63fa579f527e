//! Dynamic-range quantization: floats are quantized as they come, and multiplied in integers.

use std::ops::Range;

use bytemuck::cast_slice;
use ulna_core::layers::Clamp;
use ulna_core::semantics::dynamic_quant_params;
use ulna_core::{BackendError, DataType, Error, QuantParams};

use super::elementwise::Map;
use super::filter::Filter;
use super::geometry::Geometry;
use super::panels::{Epilogue, Offsets, Panels, Rows};
use super::{Operation, Plan, Scratch, Target, Task, even_pieces, same_rows};
use crate::kernels::elementwise::each;
use crate::kernels::reduction::{MOST_ROWS_AT_ONCE, rows_at_once};
use crate::kernels::tile::Finish;
use crate::memory::{Allocator, Block};
use crate::{Kernels, Narrowing};

const MOST_BLOCK_ROWS: usize = 72;

pub fn quantize(kernels: &dyn Kernels, grid: QuantParams, reals: &[f32], integers: &mut [i8]) {
    let narrowing = Narrowing { zero_point: grid.zero_point as i8, min: i8::MIN, max: i8::MAX };
    kernels.quantize_i8(grid.scale, narrowing, reals, integers);
}

/// The grids that LiteRT would choose for at most [`MOST_ROWS_AT_ONCE`] rows.
fn choose_grids(kernels: &dyn Kernels, asymmetric: bool, rows: &[f32], grids: &mut [QuantParams]) {
    let mut extremes = [[0.0; 2]; MOST_ROWS_AT_ONCE];
    kernels.extremes(rows.len() / grids.len(), rows, &mut extremes);
    each(&extremes, grids, |[least, greatest]| dynamic_quant_params(least, greatest, asymmetric));
}

/// Gives a row the rounding errors of that quantization, for layers that multiply in float but must follow LiteRT.
pub fn coarsen_row(kernels: &dyn Kernels, asymmetric: bool, row: &[f32], coarse: &mut [f32]) {
    let mut grid = QuantParams::UNIT;
    choose_grids(kernels, asymmetric, row, std::slice::from_mut(&mut grid));
    each(row, coarse, |real| grid.dequantize(grid.quantize(real, DataType::I8)));
}

/// The least and the greatest of each image of `length` values.
pub fn extremes(kernels: &'static dyn Kernels, length: usize) -> impl Operation {
    Map::rows("extremes f32", 0.3, [length, 2], move |images: &[f32], extremes: &mut [f32]| {
        kernels.extremes(length, images, extremes.as_chunks_mut().0);
    })
}

/// Whether `depth` products for each column save more in integers than quantizing and scaling the sums take.
pub fn beats_float(kernels: &dyn Kernels, depth: usize, columns: usize) -> bool {
    // All in instructions, or in thirds of a cycle.
    let saved_per_product = match kernels.integer_gain() {
        ..=1.0 => 0.0,
        ..=2.0 => 0.06,
        _ => 0.2,
    };
    saved_per_product * depth as f32 * columns as f32 > 400.0 + 1.3 * (depth + columns) as f32
}

/// What makes real results of the integer sums of a [`Filter::dynamic`].
pub struct SumScales {
    /// Floats, in aligned memory: a vector that straddles two cache lines costs two loads.
    columns: [Block; 3],
    clamp: Clamp,
}

impl SumScales {
    /// Each column has the sum of its weights, their scale, and its bias.
    pub fn new(allocator: &mut Allocator, columns: [Vec<f32>; 3], clamp: Clamp) -> Result<Self, Error> {
        let [totals, scales, biases] = columns.map(|values| allocator.copy(cast_slice(&values)));
        Ok(Self { columns: [totals?, scales?, biases?], clamp })
    }

    /// Changes the target's part of one row of sums for each grid, to which that row's inputs were quantized.
    pub fn apply(
        &self,
        kernels: &dyn Kernels,
        panels: &Panels,
        grids: impl Iterator<Item = QuantParams>,
        mut target: Target<'_>,
    ) {
        let ours = panels.columns_of(target.part());
        let columns = self.columns.each_ref().map(|all| &cast_slice(all)[ours.clone()]);
        for (row, grid) in grids.enumerate() {
            let start = target.after(row * self.columns[0].len() + 4 * ours.start).pointer(4 * ours.len());
            // SAFETY: the bounds were just checked, results are aligned, and these columns are this part's alone.
            let sums = unsafe { std::slice::from_raw_parts_mut(start.cast(), ours.len()) };
            kernels.scale_sums(grid, columns, self.clamp, sums);
        }
    }
}

/// A dense layer whose every row has a grid of its own.
pub struct DynamicDense {
    kernels: &'static dyn Kernels,
    geometry: Geometry,
    filter: Filter,
    scales: SumScales,
    asymmetric: bool,
    block_rows: usize,
    starts: Offsets,
    segments: Offsets,
}

impl DynamicDense {
    pub fn new(
        kernels: &'static dyn Kernels,
        geometry: Geometry,
        filter: Filter,
        scales: SumScales,
        asymmetric: bool,
    ) -> Self {
        let block_rows = ((256 << 10) / geometry.channels).clamp(6, MOST_BLOCK_ROWS);
        let starts = Offsets::evenly(block_rows, geometry.channels * filter.panels.input_size());
        Self { kernels, geometry, filter, scales, asymmetric, block_rows, starts, segments: Offsets::new([0]) }
    }

    fn staged(&self) -> usize {
        self.block_rows * self.geometry.channels + self.filter.panels.overreach()
    }

    fn quantize_rows(&self, input: &[f32], grids: &mut [QuantParams], integers: &mut [i8]) {
        let depth = self.geometry.channels;
        let (together, mut integers) = (rows_at_once(depth), integers.chunks_exact_mut(depth));
        for (rows, grids) in input.chunks(together * depth).zip(grids.chunks_mut(together)) {
            choose_grids(self.kernels, self.asymmetric, rows, grids);
            for ((row, &grid), integers) in rows.chunks_exact(depth).zip(&*grids).zip(&mut integers) {
                quantize(self.kernels, grid, row, integers);
            }
        }
    }
}

impl Operation for DynamicDense {
    fn plan(&self) -> Plan {
        let Filter { panels, packed, .. } = &self.filter;
        let columns = self.geometry.output_channels;
        Plan {
            least_band: 48 * columns,
            most_parts: panels.most_parts(),
            scratch_bytes: Scratch::bytes_for([self.staged(), 2 * self.staged()]),
            weight_bytes: packed.len(),
            ..Plan::new(format!("dynamic-range product {}", self.geometry), columns, panels.cycles())
        }
    }

    fn needs(&self, _: usize, results: Range<usize>) -> Option<Range<usize>> {
        Some(same_rows(results, self.geometry.output_channels, self.geometry.channels))
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let Filter { panels, packed, .. } = &self.filter;
        let Geometry { channels: depth, output_channels: width, .. } = self.geometry;
        let narrow = task.scratch.take::<i8>(self.staged());
        let wide = task.scratch.take::<i16>(self.staged());
        for block in even_pieces(same_rows(task.range.clone(), width, 1), self.block_rows, 6) {
            let input = task.input::<f32>(0, same_rows(block.clone(), 1, depth));
            let mut grids = [QuantParams::UNIT; MOST_BLOCK_ROWS];
            self.quantize_rows(input, &mut grids[..block.len()], narrow);
            let bytes = if panels.input_size() == 2 {
                self.kernels.widen(&narrow[..input.len()], wide);
                cast_slice(wide)
            } else {
                cast_slice(narrow)
            };
            let rows = Rows { bytes, starts: &self.starts, count: block.len(), segments: &self.segments };
            let epilogue = Epilogue { finish: Finish::Sums, extra: None, pitch: width };
            let mut target = task.target.after(4 * (block.start * width - task.range.start));
            panels.multiply(packed, rows, epilogue, target.after(0));
            self.scales.apply(self.kernels, panels, grids.into_iter().take(block.len()), target);
        }
        Ok(())
    }
}
