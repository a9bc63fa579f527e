//! Dynamic-range quantization: floats are quantized as they come, and multiplied in integers.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::cast_slice_mut;
use ulna_core::layers::Clamp;
use ulna_core::{BackendError, QuantParams};

use super::geometry::Geometry;
use super::{Operation, Properties, Role, even_pieces, same_rows};
use crate::element::{ElementType, Elements};
use crate::gemm::{Epilogue, Lhs, Offsets, QuantizedRow, gemm, stage_bytes};
use crate::kernels::elementwise::Scaling;
use crate::kernels::reduction::{MOST_ROWS_AT_ONCE, rows_at_once};
use crate::memory::Vector;
use crate::task::{Scratch, Source, Target, Task};
use crate::weights::PackedMatrices;
use crate::{Kernels, MAX_LANES, Requantization};

/// The usual MR of the 8-bit microkernels.
const TILE_ROWS: usize = 6;
const MOST_BLOCK_ROWS: usize = 24 * TILE_ROWS;
/// The quantized inputs of one block of rows, which stay in the second-level cache.
const BLOCK_INPUTS: usize = 256 << 10;

pub fn quantize(kernels: &dyn Kernels, params: QuantParams, floats: &[f32], integers: &mut [i8]) {
    let requantization = Requantization { zero_point: params.zero_point as i8, min: i8::MIN, max: i8::MAX };
    kernels.quantize_i8(params.scale, Scaling::Multiply, requantization, floats, integers);
}

/// Quantizes at most [`MOST_ROWS_AT_ONCE`] rows, each with its own parameters.
fn quantize_each(kernels: &dyn Kernels, params: &[QuantParams], rows: &[f32], integers: &mut [i8]) {
    let length = rows.len() / params.len();
    // The quantizing loop takes four vectors at a time, so shorter rows go through it together.
    if length < 4 * kernels.lanes() && params.len() > 1 {
        let rounded = &mut [0.0; MOST_ROWS_AT_ONCE * 4 * MAX_LANES][..rows.len()];
        kernels.round_rows(params, rows, rounded);
        return quantize(kernels, QuantParams::UNIT, rounded, &mut integers[..rows.len()]);
    }
    for ((row, integers), &params) in rows.chunks_exact(length).zip(integers.chunks_exact_mut(length)).zip(params) {
        quantize(kernels, params, row, integers);
    }
}

/// One number for each column of packed 8-bit weights.
#[derive(Clone)]
pub struct WeightColumns {
    /// What the accumulators start from.
    pub offsets: Vector<i32>,
    pub sums: Vector<f32>,
    pub zero_points: Vector<f32>,
    pub scales: Vector<f32>,
    pub has_zero_points: bool,
}

/// The fields of [`Epilogue::Dequantize`] that stay the same from run to run.
pub struct Dequantization {
    pub columns: WeightColumns,
    pub biases: Vector<f32>,
    pub clamp: Clamp,
}

impl Dequantization {
    pub fn epilogue<'a>(&'a self, rows: &'a [QuantizedRow], residual: Option<&'a [f32]>) -> Epilogue<'a> {
        let WeightColumns { offsets, sums, zero_points, scales, .. } = &self.columns;
        Epilogue::Dequantize {
            biases: offsets,
            rows,
            columns: [sums, zero_points, scales, &self.biases],
            residual,
            clamp: self.clamp,
        }
    }
}

/// A dense layer that quantizes each row with parameters of its own. Inputs: the rows and perhaps a residual.
pub struct DynamicDense {
    kernels: &'static dyn Kernels,
    geometry: Geometry,
    weights: Arc<PackedMatrices>,
    dequantization: Dequantization,
    asymmetric: bool,
    has_residual: bool,
    block_rows: usize,
    starts: Offsets,
}

impl DynamicDense {
    pub fn new(
        kernels: &'static dyn Kernels,
        geometry: Geometry,
        weights: Arc<PackedMatrices>,
        dequantization: Dequantization,
        asymmetric: bool,
        has_residual: bool,
    ) -> Self {
        let block_rows = (BLOCK_INPUTS / geometry.channels).clamp(TILE_ROWS, MOST_BLOCK_ROWS).min(geometry.y.input);
        let starts = Offsets::evenly(weights.layout.format().input_type(), block_rows, geometry.channels);
        Self { kernels, geometry, weights, dequantization, asymmetric, has_residual, block_rows, starts }
    }

    /// Multiplies some rows within another operation's task. `scratch` has the bytes that its properties ask for.
    pub fn multiply(&self, rows: &[f32], scratch: &mut [u8], results: &mut [f32]) -> Result<(), BackendError> {
        let range = 0..rows.len() / self.geometry.channels * self.geometry.output_channels;
        let inputs = &|_| Source::new(Elements::of(rows), 0);
        self.run(Task { range, inputs, target: Target::of(results), scratch: Scratch(scratch) })
    }

    fn staged_bytes(&self) -> usize {
        let layout = &self.weights.layout;
        (self.block_rows * self.geometry.channels + layout.overread()) * layout.format().input_type().size()
    }

    /// Quantizes at most [`rows_at_once`] rows.
    fn quantize_rows(&self, input: &[f32], described: &mut [QuantizedRow], integers: &mut [i8]) {
        let (k, params) = (self.geometry.channels, &mut [QuantParams::UNIT; MOST_ROWS_AT_ONCE][..described.len()]);
        let kernels = match self.kernels.narrower() {
            Some(narrower) if k < self.kernels.lanes() => narrower,
            _ => self.kernels,
        };
        kernels.choose_params(self.asymmetric, input, params);
        quantize_each(kernels, params, input, integers);
        let mut sums = [0; MOST_ROWS_AT_ONCE];
        if self.dequantization.columns.has_zero_points {
            kernels.row_sums(Elements::of(&integers[..input.len()]), k, &mut sums);
        }
        for (described, (&params, sum)) in described.iter_mut().zip(params.iter().zip(sums)) {
            *described = QuantizedRow::new(params, (sum - params.zero_point * k as i32) as f32);
        }
    }

    /// Gives a block in the microkernel's type. If that is not `i8`, a few rows at a time go by way of `narrow`, which
    /// so stays in the first-level cache.
    fn stage(&self, input: &[f32], described: &mut [QuantizedRow], staged: &mut [u8], narrow: &mut [i8]) {
        let (staged_type, count) = (self.weights.layout.format().input_type(), rows_at_once(self.geometry.channels));
        let outputs = staged.chunks_mut(narrow.len() * staged_type.size()).zip(described.chunks_mut(count));
        for (rows, (staged, described)) in input.chunks(narrow.len()).zip(outputs) {
            if staged_type == ElementType::I8 {
                self.quantize_rows(rows, described, cast_slice_mut(staged));
            } else {
                self.quantize_rows(rows, described, narrow);
                stage_bytes(self.kernels, &narrow[..rows.len()], staged_type, staged);
            }
        }
    }

    fn narrow_len(&self) -> usize {
        rows_at_once(self.geometry.channels) * self.geometry.channels
    }
}

impl Operation for DynamicDense {
    fn name(&self) -> String {
        self.name_for(self.geometry.y.output * self.geometry.output_row())
    }

    fn name_for(&self, results: usize) -> String {
        format!("dynamic-range GEMM {}", self.geometry.cut_to(results))
    }

    fn properties(&self) -> Properties {
        let (layout, n) = (&self.weights.layout, self.geometry.output_channels);
        Properties {
            least_band: 8 * TILE_ROWS * n,
            most_parts: layout.most_parts(),
            scratch_bytes: Scratch::bytes_for([self.staged_bytes(), self.narrow_len()]),
            weight_bytes: self.weights.bytes(),
            ..Properties::new(Role::IntegerMultiplyAdds, n, layout.cycles())
        }
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        Some(if input == 0 {
            same_rows(results, self.geometry.output_channels, self.geometry.channels)
        } else {
            results
        })
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let Geometry { channels: k, output_channels: n, .. } = self.geometry;
        let (staged, narrow) = (task.scratch.take(self.staged_bytes()), task.scratch.take(self.narrow_len()));
        let staged_type = self.weights.layout.format().input_type();
        for block in even_pieces(same_rows(task.range.clone(), n, 1), self.block_rows, TILE_ROWS) {
            let input = task.input::<f32>(0, same_rows(block.clone(), 1, k));
            let params = &mut [QuantizedRow::default(); MOST_BLOCK_ROWS][..block.len()];
            self.stage(input, params, staged, narrow);
            let residual = self.has_residual.then(|| task.input(1, same_rows(block.clone(), 1, n)));
            let lhs = Lhs::rows(Elements::new(staged_type, staged), &self.starts, block.len());
            let target = task.target.skip(block.start * n - task.range.start);
            gemm(lhs, self.weights.get(0), self.dequantization.epilogue(params, residual), target, n);
        }
        Ok(())
    }
}
