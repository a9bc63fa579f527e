//! Float 3×3 convolutions by Winograd's method: transform tiles, multiply point by point, transform back.

use std::ops::Range;
use std::sync::Arc;

use ulna_core::BackendError;
use ulna_core::layers::Clamp;

use super::geometry::Geometry;
use super::{Grain, Operation, Properties, Role, even_pieces};
use crate::Kernels;
use crate::element::{ElementType, Elements};
use crate::gemm::{Activation, Epilogue, Lhs, Offsets, gemm};
use crate::kernels::winograd::{InputTile, OutputTile};
use crate::memory::Vector;
use crate::task::{Scratch, Target, Task};
use crate::weights::PackedMatrices;

/// What the transformed inputs and results of one block of tiles should take, to stay in the second-level cache.
const BLOCK_BYTES: usize = 160 << 10;
/// Larger weights come from beyond that cache for each block, so blocks are made long to share them.
const CACHED_WEIGHT_BYTES: usize = 256 << 10;
/// The tiles of a block are the rows of its GEMMs. This is a multiple of the usual MR.
const TILES: usize = 12;

/// Inputs: the image and, if there is one, the residual.
pub struct Winograd {
    kernels: &'static dyn Kernels,
    geometry: Geometry,
    /// The side of a tile of results.
    size: usize,
    /// One matrix for each point.
    weights: Arc<PackedMatrices>,
    biases: Vector<f32>,
    clamp: Clamp,
    residual: bool,
    zeros: Vec<f32>,
    block_tiles: usize,
    starts: Offsets,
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
        (weights, biases): (Arc<PackedMatrices>, Vector<f32>),
        clamp: Clamp,
        residual: bool,
    ) -> Self {
        let fitting = BLOCK_BYTES / (4 * (size + 2) * (size + 2) * (geometry.channels + geometry.output_channels));
        let block_tiles = TILES * if weights.bytes() > CACHED_WEIGHT_BYTES { 5 } else { (fitting / TILES).clamp(1, 3) };
        let block_tiles = block_tiles.min(geometry.y.output.div_ceil(size) * geometry.x.output.div_ceil(size));
        let starts = Offsets::evenly(ElementType::F32, block_tiles, geometry.channels);
        let zeros = vec![0.0; geometry.channels];
        Self { kernels, geometry, size, weights, biases, clamp, residual, zeros, block_tiles, starts }
    }

    /// The floats from one point's matrix to the next: an odd number of cache lines, so that they share no cache set.
    fn plane(&self, channels: usize) -> usize {
        ((self.block_tiles * channels).div_ceil(16) | 1) * 16
    }

    fn points(&self) -> usize {
        (self.size + 2) * (self.size + 2)
    }
}

impl Operation for Winograd {
    fn name(&self) -> String {
        format!("Winograd F({},3) f32 {}", self.size, self.geometry)
    }

    fn properties(&self) -> Properties {
        let Self { geometry, size, .. } = self;
        let image = geometry.result_at(1, 0);
        let least_tiles = if self.weights.bytes() > CACHED_WEIGHT_BYTES { 2 * TILES } else { TILES };
        let planes =
            [geometry.channels, geometry.output_channels].map(|channels| 4 * self.points() * self.plane(channels));
        Properties {
            grain: Grain { size: size * geometry.output_row(), period: image },
            least_band: least_tiles * size * size * geometry.output_channels,
            scratch_bytes: Scratch::bytes_for(planes),
            weight_bytes: self.weights.bytes(),
            ..Properties::new(Role::FloatMultiplyAdds, 1, cycles(self.kernels.lanes(), geometry, *size) / image as f32)
        }
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        Some(if input == 0 { self.geometry.needs(results) } else { results })
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let Self { kernels, geometry, size, clamp, .. } = *self;
        let (channels, columns) = (geometry.channels, geometry.output_channels);
        let input_plane = self.plane(channels);
        let output_plane = self.plane(columns);
        let inputs = task.scratch.take::<f32>(self.points() * input_plane);
        let outputs = task.scratch.take::<f32>(self.points() * output_plane);
        let source = (task.inputs)(0);
        let residual = self.residual.then(|| task.input::<f32>(1, task.range.clone()));
        let output = task.target.into_slice::<f32>();
        let across = geometry.x.output.div_ceil(size);
        for (image, rows) in geometry.images(task.range.clone()) {
            let under = geometry.y.under(rows.clone());
            for block in even_pieces(rows.start / size * across..rows.end.div_ceil(size) * across, self.block_tiles, 6)
            {
                let corners = || block.clone().map(|tile| (tile / across * size, tile % across * size)).enumerate();
                let mut tile = InputTile {
                    size,
                    channels,
                    rows: [&[]; 6],
                    left: 0,
                    zeros: &self.zeros,
                    points: &mut [],
                    plane: input_plane,
                };
                for (index, (y, x)) in corners() {
                    if index == 0 || x == 0 {
                        let row = |tap| geometry.y.tap_inside(y, tap).filter(|row| under.contains(row));
                        tile.rows = std::array::from_fn(|tap| {
                            row(tap).map_or(&[][..], |row| source.get(geometry.elements(image, row..row + 1)))
                        });
                    }
                    kernels.winograd_input(&mut InputTile {
                        left: geometry.x.tap(x, 0),
                        points: &mut inputs[index * channels..],
                        ..tile
                    });
                }
                for point in 0..self.points() {
                    let lhs = Lhs::rows(Elements::of(&inputs[point * input_plane..]), &self.starts, block.len());
                    // The point (1, 1) counts once in every result of a tile, so it can carry the bias.
                    let biases = (point == size + 3).then(|| Elements::of(&self.biases));
                    let epilogue = Epilogue::Float { biases, residual: None, activation: Activation::None };
                    let target = Target::of(&mut outputs[point * output_plane..]);
                    gemm(lhs, self.weights.get(point), epilogue, target, columns);
                }
                for (index, (y, x)) in corners() {
                    let at = geometry.result_at(image, y) + x * columns - task.range.start;
                    kernels.winograd_output(&mut OutputTile {
                        size,
                        channels: columns,
                        points: &outputs[index * columns..],
                        plane: output_plane,
                        output: &mut output[at..],
                        residual: residual.map(|residual| &residual[at..]),
                        stride: geometry.output_row(),
                        extent: [size.min(rows.end - y), size.min(geometry.x.output - x)],
                        clamp,
                    });
                }
            }
        }
        Ok(())
    }
}
