//! Float 3×3 convolutions by Winograd's method: transform tiles, multiply point by point, transform back.
//!
//! That mixes all pixels of a tile, so an outlier would reach results whose windows do not hold it. The input transform
//! finds such results, and they are computed again [directly](direct).

mod direct;

use std::ops::Range;
use std::sync::Arc;

use ulna_core::BackendError;
use ulna_core::layers::Clamp;

use self::direct::DirectScratch;
use super::geometry::Geometry;
use super::{Grain, Operation, Properties, Role, even_pieces};
use crate::Kernels;
use crate::element::{ElementType, Elements};
use crate::gemm::{Activation, Epilogue, Lhs, Offsets, gemm};
use crate::kernels::winograd::{InputTile, OutputTile};
use crate::memory::Vector;
use crate::task::{Scratch, Source, Target, Task};
use crate::weights::PackedMatrices;

/// What the transformed inputs and results of one block of tiles should take, to stay in the second-level cache.
const BLOCK_BYTES: usize = 160 << 10;
/// Larger weights come from beyond that cache for each block, so blocks are made long to share them.
const CACHED_WEIGHT_BYTES: usize = 256 << 10;
/// The tiles of a block are the rows of its GEMMs. This is a multiple of the usual MR.
const TILES: usize = 12;
const MOST_BLOCK_TILES: usize = 5 * TILES;

pub struct WinogradWeights {
    /// One matrix for each point.
    pub points: Arc<PackedMatrices>,
    pub biases: Vector<f32>,
    /// Whether the input may have outliers. A quantized one cannot.
    pub meets_outliers: bool,
}

/// Inputs: the image and, if there is one, the residual.
pub struct Winograd {
    kernels: &'static dyn Kernels,
    geometry: Geometry,
    /// The side of a tile of results.
    size: usize,
    weights: WinogradWeights,
    clamp: Clamp,
    residual: bool,
    zeros: Vec<f32>,
    block_tiles: usize,
    starts: Offsets,
    /// Where the windows of a direct GEMM start.
    window_starts: Offsets,
}

/// What a task reads and writes of one image.
struct Image<'a, 'b> {
    index: usize,
    /// The task's rows of results.
    rows: Range<usize>,
    source: Source<'a>,
    /// These two start at the task's first result, which lies at `first` among all.
    output: &'b mut [f32],
    residual: Option<&'a [f32]>,
    first: usize,
}

/// Cycles for one image with tiles of a size, where size 1 is the plain GEMM.
pub fn cycles(lanes: usize, geometry: &Geometry, size: usize) -> f32 {
    /// What memory beyond the caches gives one core in a cycle.
    const BYTES_PER_CYCLE: f32 = 6.0;
    let tiles = (geometry.y.output.div_ceil(size) * geometry.x.output.div_ceil(size)) as f32;
    let inputs = geometry.channels as f32;
    let outputs = geometry.output_channels as f32;
    let points = ((size + 2) * (size + 2)) as f32;
    let transforms = if size == 1 { 0.0 } else { points * 4.0 * (inputs + outputs) / lanes as f32 };
    tiles * (points * inputs * outputs / (2 * lanes) as f32 + transforms)
        + points * inputs * outputs * 4.0 / BYTES_PER_CYCLE
}

impl Winograd {
    /// The weights were transformed for tiles of `size`.
    pub fn new(
        kernels: &'static dyn Kernels,
        (geometry, size): (Geometry, usize),
        weights: WinogradWeights,
        clamp: Clamp,
        residual: bool,
    ) -> Self {
        let fitting = BLOCK_BYTES / (4 * (size + 2) * (size + 2) * (geometry.channels + geometry.output_channels));
        let is_cached = weights.points.bytes() <= CACHED_WEIGHT_BYTES;
        let block_tiles = if is_cached { TILES * (fitting / TILES).clamp(1, 3) } else { MOST_BLOCK_TILES };
        let block_tiles = block_tiles.min(geometry.y.output.div_ceil(size) * geometry.x.output.div_ceil(size));
        let starts = Offsets::evenly(ElementType::F32, block_tiles, geometry.channels);
        let zeros = vec![0.0; geometry.channels];
        let window_starts = Offsets::evenly(ElementType::F32, block_tiles, 9 * geometry.channels);
        Self { kernels, geometry, size, weights, clamp, residual, zeros, block_tiles, starts, window_starts }
    }

    /// The floats from one point's matrix to the next: an odd number of cache lines, so that they share no cache set.
    fn plane(&self, channels: usize) -> usize {
        ((self.block_tiles * channels).div_ceil(16) | 1) * 16
    }

    fn points(&self) -> usize {
        (self.size + 2) * (self.size + 2)
    }

    /// The row and the column of a tile's first result.
    fn corner(&self, tile: usize) -> [usize; 2] {
        let across = self.geometry.x.output.div_ceil(self.size);
        [tile / across * self.size, tile % across * self.size]
    }

    /// Writes the points of a block's tiles, and for each tile the results that an outlier would reach.
    fn transform_inputs(&self, image: &Image<'_, '_>, block: Range<usize>, points: &mut [f32], unreliable: &mut [u16]) {
        let Self { geometry, size, .. } = *self;
        let (channels, plane) = (geometry.channels, self.plane(geometry.channels));
        let under = geometry.y.under(image.rows.clone());
        let mut rows = [&[][..]; 6];
        for (index, [y, x]) in block.map(|tile| self.corner(tile)).enumerate() {
            if index == 0 || x == 0 {
                let row = |tap| geometry.y.tap_inside(y, tap).filter(|row| under.contains(row));
                rows = std::array::from_fn(|tap| row(tap).map_or(&[][..], |row| self.input_row(image, row)));
            }
            self.kernels.winograd_input(&mut InputTile {
                size,
                channels,
                rows,
                left: geometry.x.tap(x, 0),
                zeros: &self.zeros,
                points: &mut points[index * channels..],
                plane,
                gains: &self.weights.points.channel_gains,
                unreliable: self.weights.meets_outliers.then_some(&mut unreliable[index]),
            });
        }
    }

    fn multiply(&self, tiles: usize, inputs: &[f32], outputs: &mut [f32]) {
        let columns = self.geometry.output_channels;
        let (input_plane, output_plane) = (self.plane(self.geometry.channels), self.plane(columns));
        for point in 0..self.points() {
            let lhs = Lhs::rows(Elements::of(&inputs[point * input_plane..]), &self.starts, tiles);
            // The point (1, 1) counts once in every result of a tile, so it can carry the bias.
            let biases = (point == self.size + 3).then(|| Elements::of(&self.weights.biases));
            let epilogue = Epilogue::Float { biases, residual: None, activation: Activation::None };
            let target = Target::of(&mut outputs[point * output_plane..]);
            gemm(lhs, self.weights.points.get(point), epilogue, target, columns);
        }
    }

    fn transform_outputs(&self, image: &mut Image<'_, '_>, block: Range<usize>, points: &[f32]) {
        let Self { geometry, size, clamp, .. } = *self;
        let (channels, plane) = (geometry.output_channels, self.plane(geometry.output_channels));
        for (index, [y, x]) in block.map(|tile| self.corner(tile)).enumerate() {
            let at = self.result_at(image, [y, x]);
            self.kernels.winograd_output(&mut OutputTile {
                size,
                channels,
                points: &points[index * channels..],
                plane,
                output: &mut image.output[at..],
                residual: image.residual.map(|residual| &residual[at..]),
                stride: geometry.output_row(),
                extent: [size.min(image.rows.end - y), size.min(geometry.x.output - x)],
                clamp,
            });
        }
    }

    /// For the transformed inputs, the transformed results, one tap of the filter, and its noise.
    fn scratch_floats(&self) -> [usize; 4] {
        let tap = if self.weights.meets_outliers { self.weights.points.layout.bytes() / 4 } else { 0 };
        let Geometry { channels, output_channels, .. } = self.geometry;
        [self.points() * self.plane(channels), self.points() * self.plane(output_channels), tap, tap]
    }

    fn input_row<'a>(&self, image: &Image<'a, '_>, y: usize) -> &'a [f32] {
        image.source.get(self.geometry.elements(image.index, y..y + 1))
    }

    /// Where a pixel lies among the task's results.
    fn result_at(&self, image: &Image<'_, '_>, [y, x]: [usize; 2]) -> usize {
        self.geometry.result_at(image.index, y) + x * self.geometry.output_channels - image.first
    }
}

impl Operation for Winograd {
    fn name(&self) -> String {
        format!("Winograd F({},3) f32 {}", self.size, self.geometry)
    }

    fn properties(&self) -> Properties {
        let Self { geometry, size, .. } = self;
        let image = geometry.result_at(1, 0);
        let least_tiles = if self.weights.points.bytes() > CACHED_WEIGHT_BYTES { 2 * TILES } else { TILES };
        Properties {
            grain: Grain { size: size * geometry.output_row(), period: image },
            least_band: least_tiles * size * size * geometry.output_channels,
            scratch_bytes: Scratch::bytes_for(self.scratch_floats().map(|floats| 4 * floats)),
            weight_bytes: self.weights.points.bytes(),
            ..Properties::new(Role::FloatMultiplyAdds, 1, cycles(self.kernels.lanes(), geometry, *size) / image as f32)
        }
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        Some(if input == 0 { self.geometry.needs(results) } else { results })
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let Self { geometry, size, .. } = *self;
        let [inputs, outputs, tap, noise] = self.scratch_floats().map(|floats| task.scratch.take::<f32>(floats));
        let source = (task.inputs)(0);
        let residual = self.residual.then(|| task.input::<f32>(1, task.range.clone()));
        let output = task.target.into_slice::<f32>();
        let across = geometry.x.output.div_ceil(size);
        let mut unreliable = [0; MOST_BLOCK_TILES];
        for (index, rows) in geometry.images(task.range.clone()) {
            let tiles = rows.start / size * across..rows.end.div_ceil(size) * across;
            let image = &mut Image { index, rows, source, output, residual, first: task.range.start };
            for block in even_pieces(tiles, self.block_tiles, 6) {
                self.transform_inputs(image, block.clone(), inputs, &mut unreliable);
                self.multiply(block.len(), inputs, outputs);
                self.transform_outputs(image, block.clone(), outputs);
                self.recompute(image, block, &unreliable, DirectScratch { windows: inputs, sums: outputs, tap, noise });
            }
        }
        Ok(())
    }
}
