//! Convolutions and dense layers as matrix products.
//!
//! There is no im2col. A block of input rows is *staged* once, which pads it and widens it for the kernel. In that
//! block, the taps of one filter row lie side by side, so a pixel's window is a few segments at constant offsets. That
//! also flattens a first layer's three channels into segments worth multiplying.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};

use ulna_core::semantics::dynamic_quant_params;
use ulna_core::{BackendError, QuantParams};

use super::dynamic::{SumScales, quantize};
use super::filter::Filter;
use super::geometry::Geometry;
use super::panels::{Epilogue, Offsets, Rows};
use super::weights::Quantized;
use super::{Operation, Plan, Scratch, Source, Target, Task, even_pieces};
use crate::Kernels;
use crate::kernels::tile::{Activation, Finish};

/// Weights up to this size stay in the first-level cache, along with a small block of pixels.
const SMALL_WEIGHTS: usize = 12 << 10;
const SMALL_BLOCK: usize = 16 << 10;
/// With larger weights, it is a block of pixels in the second-level cache that each panel is multiplied with.
const LARGE_BLOCK: usize = 200 << 10;
/// A multiple of the rows of every tile.
const TILE_ROWS: usize = 24;

/// Inputs: the images and, if there is one, the residual; with dynamic-range quantization, the images' extremes.
pub struct Convolution {
    kernels: &'static dyn Kernels,
    geometry: Geometry,
    filter: Arc<Filter>,
    finish: Finish,
    residual: bool,
    /// The stored number that pads the input.
    zero_point: i8,
    /// With dynamic-range quantization, for which staging rounds each image to a grid of its own.
    scales: Option<SumScales>,
    /// The bytes of a staged row, unless the input can be read where it is.
    staged_row: Option<usize>,
    block_rows: usize,
    starts: Offsets,
    segments: Offsets,
}

impl Convolution {
    pub fn float(
        kernels: &'static dyn Kernels,
        geometry: Geometry,
        filter: Arc<Filter>,
        activation: Activation,
        residual: bool,
    ) -> Self {
        Self { residual, ..Self::new(kernels, geometry, filter, Finish::Float(activation)) }
    }

    pub fn integer(
        kernels: &'static dyn Kernels,
        geometry: Geometry,
        filter: Arc<Filter>,
        layer: &Quantized<'_>,
    ) -> Self {
        Self {
            zero_point: layer.input.zero_point as i8,
            ..Self::new(kernels, geometry, filter, Finish::Requantize(layer.narrowing))
        }
    }

    pub fn dynamic(kernels: &'static dyn Kernels, geometry: Geometry, filter: Filter, scales: SumScales) -> Self {
        Self { scales: Some(scales), ..Self::new(kernels, geometry, Arc::new(filter), Finish::Sums) }
    }

    fn new(kernels: &'static dyn Kernels, geometry: Geometry, filter: Arc<Filter>, finish: Finish) -> Self {
        let Geometry { y, x, channels, output_channels } = geometry;
        let panels = &filter.panels;
        let pixel = channels * panels.input_size();
        let converted = panels.input_size() != element_size(finish);
        let staged = y.is_padded() || x.is_padded() || converted || panels.overreach() > 0;
        let row = pixel * if staged { x.span(x.output) } else { x.input };

        let per_row = row * y.stride
            + if filter.packed.len() <= SMALL_WEIGHTS { x.output * output_channels * element_size(finish) } else { 0 };
        let budget = if filter.packed.len() <= SMALL_WEIGHTS && y.size == 1 { SMALL_BLOCK } else { LARGE_BLOCK };
        let least = TILE_ROWS.div_ceil(x.output).min((64 << 20) / per_row);
        let block_rows = (budget / per_row).min(2048 / x.output).max(least).clamp(1, y.output);
        let block_rows = if block_rows < y.output && block_rows > TILE_ROWS {
            block_rows / TILE_ROWS * TILE_ROWS
        } else {
            block_rows
        };

        let start = |at: usize| at / x.output * y.stride * row + at % x.output * x.stride * pixel;
        let per_filter_row = Filter::segments(&geometry, filter.groups).0 / y.size;
        let segment = |at: usize| at / per_filter_row * y.dilation * row + at % per_filter_row * x.dilation * pixel;
        Self {
            kernels,
            geometry,
            finish,
            residual: false,
            zero_point: 0,
            scales: None,
            staged_row: staged.then_some(row),
            block_rows,
            starts: Offsets::new((0..block_rows * x.output).map(start)),
            segments: Offsets::new((0..y.size * per_filter_row).map(segment)),
            filter,
        }
    }

    fn staging_bytes(&self) -> usize {
        let overreach = self.filter.panels.overreach() * self.filter.panels.input_size();
        self.staged_row.map_or(0, |row| self.geometry.y.span(self.block_rows) * row + overreach)
    }

    fn row_terms(&self) -> usize {
        self.filter.zero_points.as_ref().map_or(0, |_| self.block_rows * self.geometry.x.output * self.kernels.lanes())
    }

    /// The grid of an image's staged integers, as far as staging needs it.
    fn grid(&self, task: &Task<'_>, image: usize) -> QuantParams {
        if self.scales.is_none() {
            return QuantParams { zero_point: self.zero_point.into(), ..QuantParams::UNIT };
        }
        let extremes = task.input::<f32>(1, 2 * image..2 * image + 2);
        dynamic_quant_params(extremes[0], extremes[1], true)
    }

    /// Copies what lies under some rows of results, padded and in the kernel's type.
    fn stage(
        &self,
        input: Source<'_>,
        grid: QuantParams,
        image: usize,
        rows: Range<usize>,
        row_bytes: usize,
        staging: &mut [u8],
    ) {
        let Geometry { y, x, channels, .. } = self.geometry;
        let size = self.filter.panels.input_size();
        let stored = element_size(self.finish);
        let pad = |bytes: &mut [u8]| match size {
            2 => cast_slice_mut(bytes).fill(grid.zero_point as i16),
            _ => bytes.fill(grid.zero_point as u8),
        };
        let copy = |from: Range<usize>, to: &mut [u8]| {
            let from = input.get::<u8>(from.start * stored..from.end * stored);
            match (stored, size) {
                (1, 2) => self.kernels.widen(cast_slice(from), cast_slice_mut(to)),
                (4, 1) => quantize(self.kernels, grid, cast_slice(from), cast_slice_mut(to)),
                (4, 2) if self.scales.is_some() => {
                    self.kernels.quantize_i16(grid, cast_slice(from), cast_slice_mut(to))
                }
                (4, 2) => self.kernels.narrow(cast_slice(from), cast_slice_mut(to)),
                _ => to.copy_from_slice(from),
            }
        };
        let (inside, span) = (y.under(rows.clone()), y.span(rows.len()));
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
}

/// The bytes of each input and of each result.
fn element_size(finish: Finish) -> usize {
    if matches!(finish, Finish::Requantize(_)) { 1 } else { 4 }
}

impl Operation for Convolution {
    fn plan(&self) -> Plan {
        let Filter { panels, packed, .. } = &*self.filter;
        let geometry = &self.geometry;
        let kind = match (self.finish, panels.input_size()) {
            (Finish::Float(_), 2) => "product f16",
            (Finish::Float(_), _) => "product f32",
            (Finish::Requantize(_), _) => "product i8",
            (Finish::Sums, _) => "dynamic-range product",
        };
        // Each task reads all the weights, so the further away they are, the more pixels must pay for that.
        let least_pixels = if packed.len() > LARGE_BLOCK { 4 * TILE_ROWS } else { 2 * TILE_ROWS };
        Plan {
            least_band: least_pixels * geometry.output_channels,
            most_parts: panels.most_parts(),
            scratch_bytes: Scratch::bytes_for([self.staging_bytes(), 4 * self.row_terms()]),
            weight_bytes: packed.len(),
            ..Plan::new(format!("{kind} {geometry}"), geometry.output_row(), panels.cycles())
        }
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        if input == 0 { Some(self.geometry.needs(results)) } else { self.residual.then_some(results) }
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let Filter { panels, groups, packed, zero_points } = &*self.filter;
        let geometry = &self.geometry;
        let staging = task.scratch.take(self.staging_bytes());
        let terms = task.scratch.take::<i32>(self.row_terms());
        let (input, size) = ((task.inputs)(0), element_size(self.finish));
        for (image, all_rows) in geometry.images(task.range.clone()) {
            let grid = self.grid(&task, image);
            for block in even_pieces(all_rows, self.block_rows, if geometry.x.output == 1 { TILE_ROWS } else { 1 }) {
                let bytes = if let Some(row_bytes) = self.staged_row {
                    self.stage(input, grid, image, block.clone(), row_bytes, staging);
                    &*staging
                } else {
                    let under = geometry.elements(image, geometry.y.under(block.clone()));
                    input.get(under.start * size..under.end * size)
                };
                for group in 0..*groups {
                    let bytes = &bytes[group * geometry.channels / groups * panels.input_size()..];
                    let rows = Rows {
                        bytes,
                        starts: &self.starts,
                        count: block.len() * geometry.x.output,
                        segments: &self.segments,
                    };
                    let first = geometry.result_at(image, block.start) + group * geometry.output_channels / groups;
                    let mut extra = self
                        .residual
                        .then(|| cast_slice(task.input::<f32>(1, first..geometry.result_at(image, block.end))));
                    if let Some((panel, packed)) = zero_points {
                        let epilogue = Epilogue { finish: Finish::Sums, extra: None, pitch: self.kernels.lanes() };
                        panel.multiply(packed, rows, epilogue, Target::of(terms));
                        extra = Some(cast_slice(terms));
                    }
                    let epilogue = Epilogue { finish: self.finish, extra, pitch: geometry.output_channels };
                    let mut target = task.target.after((first - task.range.start) * size);
                    panels.multiply(&packed[group * panels.bytes()..], rows, epilogue, target.after(0));
                    if let Some(scales) = &self.scales {
                        scales.apply(self.kernels, panels, std::iter::repeat_n(grid, rows.count), target);
                    }
                }
            }
        }
        Ok(())
    }
}
