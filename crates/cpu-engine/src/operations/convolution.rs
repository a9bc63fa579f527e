//! Convolutions and dense layers as GEMMs.
//!
//! There is no im2col. A block of input rows is *staged* once, which pads it and converts it for the microkernel. In
//! that block, the taps of one filter row lie side by side, so a pixel's window is a few segments at constant offsets.
//! That also flattens a first layer's three channels into segments worth multiplying.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::cast_slice_mut;
use ulna_core::semantics::dynamic_quant_params;
use ulna_core::{BackendError, QuantParams};

use super::dynamic::{Dequantization, quantize};
use super::geometry::Geometry;
use super::window_sums::WindowSums;
use super::{Operation, Properties, Role, even_pieces};
use crate::blocking::Blocking;
use crate::element::{ElementType, Elements};
use crate::gemm::{Activation, Epilogue, Lhs, Offsets, PackedFormat, QuantizedRow, RhsShape, gemm, stage_bytes};
use crate::kernels::elementwise::Scaling;
use crate::memory::Vector;
use crate::task::{Scratch, Source, Target, Task};
use crate::weights::PackedMatrices;
use crate::{Kernels, Requantization};

/// Weights up to this size stay in the first-level cache, so blocks of pixels can be small.
const SMALL_WEIGHTS: usize = 12 << 10;
/// Weights beyond this size are not sure to stay in the second-level cache.
const LARGE_WEIGHTS: usize = 200 << 10;
/// A block may exceed its [`Blocking`] to fill its tiles, but not this size.
const LARGEST_BLOCK: usize = 64 << 20;
/// Bounds the table of where each pixel's window starts.
pub const MOST_BLOCK_PIXELS: usize = 2048;
/// A multiple of every microkernel's MR.
const TILE_ROWS: usize = 24;

/// What a convolution computes in, with all that its epilogue needs.
pub enum Arithmetic {
    /// Biases and slopes are of the microkernel's type of floats. With a `residual`, that is the second input.
    Float { biases: Option<Vector<u8>>, residual: bool, activation: Activation<Vector<u8>> },
    Integer {
        input_zero_point: i8,
        biases: Vector<i32>,
        scales: Vector<i32>,
        requantization: Requantization,
        /// For weights with a zero point: one vector of columns that hold only that, and their biases.
        zero_point_gemm: Option<(Arc<PackedMatrices>, Vector<i32>)>,
    },
    /// Staging quantizes each image. The second input has their minima and maxima.
    DynamicRange(Dequantization),
}

impl Arithmetic {
    /// The type of the input and of the result.
    fn element_type(&self, format: PackedFormat) -> ElementType {
        match self {
            Self::Float { .. } => format.input_type(),
            Self::Integer { .. } => ElementType::I8,
            Self::DynamicRange(_) => ElementType::F32,
        }
    }
}

pub struct Convolution {
    kernels: &'static dyn Kernels,
    geometry: Geometry,
    /// One matrix for each group.
    weights: Arc<PackedMatrices>,
    arithmetic: Arithmetic,
    /// The elements of a staged row, unless the input can be read where it is.
    staged_row: Option<usize>,
    block_rows: usize,
    /// The most results that are one GEMM of the input as it lies, with no scratch memory.
    most_direct: usize,
    starts: Offsets,
    segments: Offsets,
}

impl Convolution {
    /// The shape in which each group's weights must be packed.
    pub fn rhs_shape(geometry: &Geometry, groups: usize) -> RhsShape {
        let Geometry { y, x, channels, output_channels } = geometry;
        let (segments, k) = if groups == 1 && x.dilation == 1 {
            (y.size, x.size * channels)
        } else {
            (y.size * x.size, channels / groups)
        };
        RhsShape { n: output_channels / groups, segments, k }
    }

    pub fn new(
        kernels: &'static dyn Kernels,
        geometry: Geometry,
        weights: Arc<PackedMatrices>,
        arithmetic: Arithmetic,
    ) -> Self {
        let Geometry { y, x, channels, output_channels } = geometry;
        let layout = &weights.layout;
        let (element_type, staged_type) = (arithmetic.element_type(layout.format()), layout.format().input_type());
        let staged = y.is_padded() || x.is_padded() || staged_type != element_type || layout.overread() > 0;
        let row = channels * if staged { x.span(x.output) } else { x.input };

        let small = weights.bytes() <= SMALL_WEIGHTS;
        let result_bytes = if small { x.output * output_channels * element_type.size() } else { 0 };
        let per_row = row * staged_type.size() * y.stride + result_bytes;
        let Blocking { small_block, large_block, .. } = Blocking::of_this_processor();
        let block_bytes = if small && y.size == 1 { small_block } else { large_block };
        let least = TILE_ROWS.div_ceil(x.output).min(LARGEST_BLOCK / per_row);
        let mut block_rows = (block_bytes / per_row).min(MOST_BLOCK_PIXELS / x.output).max(least).clamp(1, y.output);
        if block_rows < y.output && block_rows > TILE_ROWS {
            block_rows -= block_rows % TILE_ROWS;
        }

        let starts = match x.output {
            1 => Offsets::evenly(staged_type, block_rows, y.stride * row),
            width => Offsets::grid(staged_type, (block_rows, y.stride * row), (width, x.stride * channels)),
        };
        let per_filter_row = layout.shape().segments / y.size;
        let segments = Offsets::grid(staged_type, (y.size, y.dilation * row), (per_filter_row, x.dilation * channels));
        let has_terms = matches!(arithmetic, Arithmetic::Integer { zero_point_gemm: Some(_), .. });
        let is_direct = geometry.is_pointwise() && !staged && !has_terms;
        Self {
            kernels,
            geometry,
            arithmetic,
            staged_row: staged.then_some(row),
            block_rows,
            most_direct: if is_direct { block_rows * geometry.output_row() } else { 0 },
            starts,
            segments,
            weights,
        }
    }

    fn staged_type(&self) -> ElementType {
        self.weights.layout.format().input_type()
    }

    fn staging_bytes(&self) -> usize {
        let elements = |row| self.geometry.y.span(self.block_rows) * row + self.weights.layout.overread();
        self.staged_row.map_or(0, elements) * self.staged_type().size()
    }

    /// One vector for each pixel of a block, if the weights have a zero point.
    fn zero_point_terms(&self) -> usize {
        let Arithmetic::Integer { zero_point_gemm: Some(_), .. } = self.arithmetic else { return 0 };
        self.block_rows * self.geometry.x.output * self.kernels.lanes()
    }

    fn needs_window_sums(&self) -> bool {
        matches!(&self.arithmetic, Arithmetic::DynamicRange(dequantization) if dequantization.columns.has_zero_points)
    }

    /// How an image's staged integers are quantized, as far as staging needs it.
    fn staged_params(&self, task: &Task<'_>, image: usize) -> QuantParams {
        match self.arithmetic {
            Arithmetic::Float { .. } => QuantParams::UNIT,
            Arithmetic::Integer { input_zero_point, .. } => {
                QuantParams { zero_point: input_zero_point.into(), ..QuantParams::UNIT }
            }
            Arithmetic::DynamicRange(_) => {
                let range = task.input::<f32>(1, 2 * image..2 * image + 2);
                dynamic_quant_params(range[0], range[1], true)
            }
        }
    }

    /// Copies what lies under some rows of results, padded and in the microkernel's type.
    fn stage(
        &self,
        input: Source<'_>,
        params: QuantParams,
        (image, rows): (usize, Range<usize>),
        staged_row: usize,
        staging: &mut [u8],
    ) {
        use ElementType::{F32, I8, I16, U8};
        let Geometry { y, x, channels, .. } = self.geometry;
        let (kernels, staged_type) = (self.kernels, self.staged_type());
        let size = staged_type.size();
        let pad = |bytes: &mut [u8]| match staged_type {
            I16 => cast_slice_mut(bytes).fill(params.zero_point as i16),
            I8 => bytes.fill(params.zero_point as u8),
            U8 => bytes.fill(params.zero_point as u8 ^ 0x80),
            _ => bytes.fill(0),
        };
        let copy = |from: Range<usize>, to: &mut [u8]| {
            let from = input.elements(from);
            match (from.element_type(), staged_type) {
                (I8, _) => stage_bytes(kernels, from.values(), staged_type, to),
                (F32, I8) => quantize(kernels, params, from.values(), cast_slice_mut(to)),
                (F32, U8) => {
                    quantize(kernels, params, from.values(), cast_slice_mut(to));
                    to.iter_mut().for_each(|byte| *byte ^= 0x80);
                }
                (F32, I16) => kernels.quantize_i16(params, Scaling::Multiply, from.values(), cast_slice_mut(to)),
                _ => to.copy_from_slice(from.bytes()),
            }
        };
        let (inside, span, row_bytes) = (y.under(rows.clone()), y.span(rows.len()), staged_row * size);
        let above = (inside.start as isize - y.tap(rows.start, 0)).clamp(0, span as isize) as usize;
        let (top, rest) = staging[..span * row_bytes].split_at_mut(above * row_bytes);
        let (middle, bottom) = rest.split_at_mut(inside.len() * row_bytes);
        pad(top);
        pad(bottom);
        if x.padding == 0 && x.span(x.output) == x.input {
            return copy(self.geometry.elements(image, inside), middle);
        }
        let left = x.padding.min(x.span(x.output)) * channels;
        let taken = x.under(0..x.output).len() * channels;
        for (row, staged) in inside.zip(middle.chunks_exact_mut(row_bytes)) {
            let start = self.geometry.elements(image, row..row).start;
            pad(&mut staged[..left * size]);
            copy(start..start + taken, &mut staged[left * size..][..taken * size]);
            pad(&mut staged[(left + taken) * size..]);
        }
    }

    /// Apart, so that a small dense layer does not pay for what the compiler hoists out of these loops.
    #[inline(never)]
    fn run_in_blocks(&self, mut task: Task<'_>) {
        let geometry = &self.geometry;
        let staging = task.scratch.take(self.staging_bytes());
        let terms = task.scratch.take(self.zero_point_terms());
        let mut sums = self.needs_window_sums().then(|| WindowSums::new(geometry, self.block_rows, &mut task.scratch));
        let input = (task.inputs)(0);
        for (image, all_rows) in geometry.images(task.range.clone()) {
            let params = self.staged_params(&task, image);
            for block in even_pieces(all_rows, self.block_rows, if geometry.x.output == 1 { TILE_ROWS } else { 1 }) {
                let pixels = match self.staged_row {
                    Some(row) => {
                        self.stage(input, params, (image, block.clone()), row, staging);
                        Elements::new(self.staged_type(), staging)
                    }
                    None => input.elements(geometry.elements(image, geometry.y.under(block.clone()))),
                };
                let results = geometry.result_at(image, block.start)..geometry.result_at(image, block.end);
                let described = match &mut sums {
                    Some(sums) => sums.describe(self.kernels, geometry, pixels, params, block.len()),
                    None => &[QuantizedRow::new(params, 0.0)],
                };
                self.multiply(&mut task, pixels, described, results, terms);
            }
        }
    }

    /// Computes whole rows of `results` from their pixels.
    fn multiply(
        &self,
        task: &mut Task<'_>,
        pixels: Elements<'_>,
        described: &[QuantizedRow],
        results: Range<usize>,
        terms: &mut [i32],
    ) {
        let (n, stride) = (self.weights.layout.shape().n, self.geometry.output_channels);
        let (m, groups) = (results.len() / stride, stride / n);
        for group in 0..groups {
            let pixels = pixels.skip(group * self.geometry.channels / groups);
            let lhs = Lhs::rows(pixels, &self.starts, m).in_segments(&self.segments);
            let column = group * n;
            let epilogue = match &self.arithmetic {
                Arithmetic::Float { biases, residual, activation } => Epilogue::Float {
                    biases: biases.as_ref().map(|biases| Elements::new(self.staged_type(), biases).skip(column)),
                    residual: residual.then(|| (task.inputs)(1).elements(results.start + column..results.end)),
                    activation: activation.map(|slopes| Elements::new(self.staged_type(), slopes).skip(column)),
                },
                Arithmetic::Integer { biases, scales, requantization, zero_point_gemm, .. } => {
                    if let Some((weights, biases)) = zero_point_gemm {
                        let epilogue = Epilogue::Accumulators { biases, zero_point_terms: None };
                        gemm(lhs, weights.get(0), epilogue, Target::of(terms), weights.layout.shape().n);
                    }
                    Epilogue::Requantize {
                        biases: &biases[column..],
                        zero_point_terms: zero_point_gemm.is_some().then_some(terms),
                        scales: &scales[column..],
                        requantization: *requantization,
                    }
                }
                Arithmetic::DynamicRange(dequantization) => dequantization.epilogue(described, None),
            };
            let target = task.target.skip(results.start + column - task.range.start);
            gemm(lhs, self.weights.get(group), epilogue, target, stride);
        }
    }
}

impl Operation for Convolution {
    fn name(&self) -> String {
        self.name_for(self.geometry.y.output * self.geometry.output_row())
    }

    fn name_for(&self, results: usize) -> String {
        let kind = match (&self.arithmetic, self.weights.layout.format()) {
            (Arithmetic::DynamicRange(_), _) => "dynamic-range GEMM",
            (_, PackedFormat::F32) => "GEMM f32",
            (_, PackedFormat::F16) => "GEMM f16",
            (_, PackedFormat::Bf16) => "GEMM f32 by bf16",
            (_, PackedFormat::I8 { .. }) => "GEMM i8",
        };
        format!("{kind} {}", self.geometry.cut_to(results))
    }

    fn properties(&self) -> Properties {
        let (layout, geometry) = (&self.weights.layout, &self.geometry);
        // Each task reads all the weights, so the further away they are, the more pixels must pay for that.
        let least_pixels = if self.weights.bytes() > LARGE_WEIGHTS { 4 * TILE_ROWS } else { 2 * TILE_ROWS };
        let sums = if self.needs_window_sums() { WindowSums::scratch_bytes(geometry, self.block_rows) } else { 0 };
        Properties {
            least_band: least_pixels * geometry.output_channels,
            most_parts: layout.most_parts(),
            scratch_bytes: Scratch::bytes_for([self.staging_bytes(), size_of::<i32>() * self.zero_point_terms(), sums]),
            weight_bytes: self.weights.bytes(),
            ..Properties::new(Role::multiply_adds(layout.format().is_integer()), geometry.output_row(), layout.cycles())
        }
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        match (input, &self.arithmetic) {
            (0, _) => Some(self.geometry.needs(results)),
            (_, Arithmetic::Float { .. }) => Some(results),
            _ => None,
        }
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        if task.range.len() <= self.most_direct {
            let Geometry { channels, output_channels, .. } = self.geometry;
            let results = task.range.clone();
            let pixels = results.start / output_channels * channels..results.end / output_channels * channels;
            let pixels = (task.inputs)(0).elements(pixels);
            self.multiply(&mut task, pixels, &[], results, &mut []);
        } else {
            self.run_in_blocks(task);
        }
        Ok(())
    }
}
