//! Transforms 3×3 filters for Winograd's method, into one GEMM right-hand side for each point.

use bytemuck::cast_slice;
use ulna_core::Error;

use super::matrix::PackedMatrices;
use super::view::Weights;
use crate::Kernels;
use crate::gemm::{Layout, Precision, RhsShape};
use crate::kernels::winograd::filter_transform;
use crate::memory::Allocator;

/// `tile` is the side of a tile of results.
pub fn pack(
    kernels: &dyn Kernels,
    allocator: &mut Allocator,
    weights: Weights<'_>,
    tile: usize,
) -> Result<PackedMatrices, Error> {
    let (channels, side, transform) = (weights.k() / 9, tile + 2, filter_transform(tile));
    let layout = Layout::new(kernels, Precision::F32, RhsShape::plain(weights.rows, channels));
    let mut points = PackedMatrices::zeroed(allocator, layout, side * side)?;
    let (mut taps, mut squares) = (vec![0.0; 9 * channels], vec![0.0; 9 * channels]);
    for (panel, span) in points.layout.spans().enumerate() {
        // Transformed along the height: for each row of points, each filter column and each output channel.
        let matrix = span.len() * channels;
        let mut half = vec![0.0; side * 3 * matrix];
        let mut point = vec![0.0; matrix];
        for (within, column) in span.enumerate() {
            weights.read_f32(column, 0, &mut taps);
            for (sum, weight) in squares.iter_mut().zip(&taps) {
                *sum += weight * weight;
            }
            for (at, half) in half.chunks_exact_mut(matrix).enumerate() {
                let half = &mut half[within * channels..][..channels];
                combine(transform[at / 3], &taps[at % 3 * channels..], 3 * channels, half);
            }
        }
        for (at, packed) in points.packed.chunks_exact_mut(points.layout.bytes()).enumerate() {
            combine(transform[at % side], &half[at / side * 3 * matrix..], matrix, &mut point);
            points.layout.pack_panel(packed, panel, cast_slice(&point));
        }
    }
    points.channel_gains = channel_gains(&squares);
    Ok(points)
}

/// `squares` has the sum for each tap and input channel.
fn channel_gains(squares: &[f32]) -> Vec<f32> {
    /// Keeps the products with a gain clear of denormals.
    const LEAST_GAIN: f32 = 1e-15;
    let channels = squares.len() / 9;
    let sums = Vec::from_iter((0..channels).map(|channel| squares[channel..].iter().step_by(channels).sum::<f32>()));
    let greatest = sums.iter().copied().fold(0.0, f32::max);
    sums.iter().map(|sum| (sum / greatest).max(LEAST_GAIN)).collect()
}

/// The weighted sum of three rows that are `stride` apart.
fn combine(factors: [f32; 3], input: &[f32], stride: usize, output: &mut [f32]) {
    for (result, ((a, b), c)) in output.iter_mut().zip(input.iter().zip(&input[stride..]).zip(&input[2 * stride..])) {
        *result = factors[0] * a + factors[1] * b + factors[2] * c;
    }
}
