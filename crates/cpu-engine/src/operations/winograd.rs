//! Float 3×3 convolutions by Winograd's method: transform tiles, multiply point by point, transform back.

use std::ops::Range;

use bytemuck::cast_slice;
use ulna_core::layers::Clamp;
use ulna_core::{BackendError, Error};

use super::geometry::Geometry;
use super::panels::{Epilogue, Offsets, Panels, Rows};
use super::weights::Weights;
use super::{Grain, Operation, Plan, Scratch, Target, Task, even_pieces};
use crate::Kernels;
use crate::kernels::tile::{Activation, Finish};
use crate::kernels::winograd::{InputTile, OutputTile, filter_transform};
use crate::memory::{Allocator, Block};

/// Inputs: the image and, if there is one, the residual.
pub struct Winograd {
    kernels: &'static dyn Kernels,
    geometry: Geometry,
    /// The side of a tile of results.
    size: usize,
    panels: Panels,
    /// One matrix for each point.
    packed: Block,
    clamp: Clamp,
    residual: bool,
    zeros: Vec<f32>,
    block_tiles: usize,
    starts: Offsets,
    segments: Offsets,
}

/// Cycles for one image with tiles of a size, where size 1 is the plain product.
fn cycles(lanes: usize, geometry: &Geometry, size: usize) -> f32 {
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
    /// The best size of tile, if the method applies and is clearly worth its larger weights. The plain product that it
    /// must beat is `rival` times as fast as one in `f32`.
    pub fn best_size(lanes: usize, geometry: &Geometry, rival: f32) -> Option<usize> {
        let plain = [geometry.y, geometry.x].iter().all(|axis| (axis.size, axis.stride, axis.dilation) == (3, 1, 1));
        let cost = |size: usize| cycles(lanes, geometry, size) * [1.0 / rival, 1.15, 1.25][size / 2];
        let best = [1, 2, 4].into_iter().min_by(|&a, &b| cost(a).total_cmp(&cost(b)))?;
        (plain && geometry.channels.min(geometry.output_channels) >= lanes && best > 1).then_some(best)
    }

    pub fn new(
        kernels: &'static dyn Kernels,
        allocator: &mut Allocator,
        (geometry, size): (Geometry, usize),
        (weights, biases): (Weights<'_>, &[f32]),
        clamp: Clamp,
        residual: bool,
    ) -> Result<Self, Error> {
        let channels = geometry.channels;
        let side = size + 2;
        let transform = filter_transform(size);
        let panels = Panels::float(kernels, geometry.output_channels, 1, channels);
        let mut packed = allocator.take(side * side * panels.bytes())?;
        let mut taps = vec![0.0; 9 * channels];
        for (panel, span) in panels.spans().enumerate() {
            // Transformed along the height: for each row of points, each filter column and each output channel.
            let matrix = span.len() * channels;
            let mut half = vec![0.0; side * 3 * matrix];
            let mut point = vec![0.0; matrix];
            for (within, column) in span.clone().enumerate() {
                weights.reals(column, &mut taps);
                for (at, half) in half.chunks_exact_mut(matrix).enumerate() {
                    combine(
                        transform[at / 3],
                        &taps[at % 3 * channels..],
                        3 * channels,
                        &mut half[within * channels..][..channels],
                    );
                }
            }
            let headers: Vec<_> = biases[span].iter().map(|&bias| [bias, 0.0]).collect();
            for (at, packed) in packed.chunks_exact_mut(panels.bytes()).enumerate() {
                combine(transform[at % side], &half[at / side * 3 * matrix..], matrix, &mut point);
                // The point (1, 1) counts once in every result of a tile, so it can carry the bias.
                panels.pack_panel(packed, panel, if at == side + 1 { &headers } else { &[] }, cast_slice(&point));
            }
        }
        // A block's points should stay in the cache, but weights that do not must be shared by many tiles.
        let fitting = (160 << 10) / (4 * side * side * (channels + geometry.output_channels));
        let block_tiles = if packed.len() > 256 << 10 { 60 } else { (fitting / 12 * 12).clamp(12, 36) };
        let block_tiles = block_tiles.min(geometry.y.output.div_ceil(size) * geometry.x.output.div_ceil(size));
        let starts = Offsets::evenly(block_tiles, 4 * channels);
        let segments = Offsets::new([0]);
        Ok(Self {
            kernels,
            geometry,
            size,
            panels,
            packed,
            clamp,
            residual,
            zeros: vec![0.0; channels],
            block_tiles,
            starts,
            segments,
        })
    }

    /// The floats from one point's matrix to the next: an odd number of cache lines, so that they share no cache set.
    fn plane(&self, channels: usize) -> usize {
        ((self.block_tiles * channels).div_ceil(16) | 1) * 16
    }

    fn points(&self) -> usize {
        (self.size + 2) * (self.size + 2)
    }
}

/// The weighted sum of three rows that are `stride` apart.
fn combine(factors: [f32; 3], input: &[f32], stride: usize, output: &mut [f32]) {
    for (result, ((a, b), c)) in output.iter_mut().zip(input.iter().zip(&input[stride..]).zip(&input[2 * stride..])) {
        *result = factors[0] * a + factors[1] * b + factors[2] * c;
    }
}

impl Operation for Winograd {
    fn plan(&self) -> Plan {
        let Self { geometry, size, .. } = self;
        let image = geometry.result_at(1, 0);
        let name = format!("Winograd F({size},3) f32 {geometry}");
        let planes =
            [geometry.channels, geometry.output_channels].map(|channels| 4 * self.points() * self.plane(channels));
        Plan {
            grain: Grain { size: size * geometry.output_row(), period: image },
            least_band: 12 * size * size * geometry.output_channels * if self.packed.len() > 256 << 10 { 2 } else { 1 },
            scratch_bytes: Scratch::bytes_for(planes),
            weight_bytes: self.packed.len(),
            ..Plan::new(name, 1, cycles(self.kernels.lanes(), geometry, *size) / image as f32)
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
        let products = task.scratch.take::<f32>(self.points() * output_plane);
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
                    let bytes = cast_slice(&inputs[point * input_plane..]);
                    let rows = Rows { bytes, starts: &self.starts, count: block.len(), segments: &self.segments };
                    let epilogue = Epilogue { finish: Finish::Float(Activation::None), extra: None, pitch: columns };
                    let target = Target::of(&mut products[point * output_plane..]);
                    self.panels.multiply(&self.packed[point * self.panels.bytes()..], rows, epilogue, target);
                }
                for (index, (y, x)) in corners() {
                    let at = geometry.result_at(image, y) + x * columns - task.range.start;
                    kernels.winograd_output(&mut OutputTile {
                        size,
                        channels: columns,
                        points: &products[index * columns..],
                        plane: output_plane,
                        output: &mut output[at..],
                        residual: residual.map(|residual| &residual[at..]),
                        pitch: geometry.output_row(),
                        extent: [size.min(rows.end - y), size.min(geometry.x.output - x)],
                        clamp,
                    });
                }
            }
        }
        Ok(())
    }
}
