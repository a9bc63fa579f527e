//! Computes single results from their own windows, so that no other pixel reaches them.
//!
//! Keeping the plain filter would add up to half to the weights. So each tap is recovered from the transformed filter.

use std::ops::Range;

use bytemuck::cast_slice;

use super::{Image, MOST_BLOCK_TILES, Winograd};
use crate::element::Elements;
use crate::gemm::{Activation, Epilogue, Lhs, Rhs, gemm};
use crate::kernels::winograd::tap_from_points;
use crate::operations::geometry::Geometry;
use crate::task::Target;

pub struct DirectScratch<'a> {
    /// Room for as many windows as a block has tiles.
    pub windows: &'a mut [f32],
    /// Room for twice as many results.
    pub sums: &'a mut [f32],
    /// Room for one packed matrix.
    pub tap: &'a mut [f32],
    /// The same.
    pub noise: &'a mut [f32],
}

impl Winograd {
    /// Computes the unreliable results of a block's tiles again, as many at a time as the block has room for.
    pub(super) fn recompute(
        &self,
        image: &mut Image<'_, '_>,
        block: Range<usize>,
        unreliable: &[u16],
        mut scratch: DirectScratch<'_>,
    ) {
        if unreliable[..block.len()].iter().all(|&bits| bits == 0) {
            return;
        }
        self.estimate_noise(scratch.noise);
        let (mut pixels, mut count) = ([[0; 2]; MOST_BLOCK_TILES], 0);
        for (tile, bits) in block.zip(unreliable) {
            let [top, left] = self.corner(tile);
            for result in (0..self.size * self.size).filter(|result| bits >> result & 1 == 1) {
                let [y, x] = [top + result / self.size, left + result % self.size];
                if y < image.rows.end && x < self.geometry.x.output {
                    pixels[count] = [y, x];
                    count += 1;
                }
                if count == self.block_tiles {
                    self.convolve(image, &pixels[..count], &mut scratch);
                    count = 0;
                }
            }
        }
        if count > 0 {
            self.convolve(image, &pixels[..count], &mut scratch);
        }
    }

    fn convolve(&self, image: &mut Image<'_, '_>, pixels: &[[usize; 2]], scratch: &mut DirectScratch<'_>) {
        let Geometry { channels, output_channels: columns, .. } = self.geometry;
        let mut scales = [1.0; MOST_BLOCK_TILES];
        for ((&pixel, window), scale) in pixels.iter().zip(scratch.windows.chunks_mut(9 * channels)).zip(&mut scales) {
            self.read_window(image, pixel, window);
            *scale = make_headroom(window);
        }
        let (sums, terms) = scratch.sums[..2 * pixels.len() * columns].split_at_mut(pixels.len() * columns);
        sums.fill(0.0);
        for tap in 0..9 {
            self.recover_tap(tap, scratch.noise, scratch.tap);
            let lhs = Lhs::rows(Elements::of(&scratch.windows[tap * channels..]), &self.window_starts, pixels.len());
            let rhs = Rhs::plain(&self.weights.points.layout, cast_slice(scratch.tap));
            let epilogue = Epilogue::Float { biases: None, residual: None, activation: Activation::None };
            gemm(lhs, rhs, epilogue, Target::of(terms), columns);
            self.kernels.add_to(terms, sums);
        }
        for ((&pixel, sums), scale) in pixels.iter().zip(sums.chunks_exact_mut(columns)).zip(scales) {
            for (sum, bias) in sums.iter_mut().zip(self.weights.biases.iter()) {
                *sum = *sum * scale + bias;
            }
            let at = self.result_at(image, pixel);
            if let Some(residual) = image.residual {
                self.kernels.add_to(&residual[at..][..columns], sums);
            }
            self.kernels.floats().activate(Activation::clamping(self.clamp), sums, &mut image.output[at..][..columns]);
        }
    }

    fn read_window(&self, image: &Image<'_, '_>, [y, x]: [usize; 2], window: &mut [f32]) {
        let channels = self.geometry.channels;
        for (tap, pixel) in window.chunks_exact_mut(channels).enumerate() {
            match (self.geometry.y.tap_inside(y, tap / 3), self.geometry.x.tap_inside(x, tap % 3)) {
                (Some(y), Some(x)) => pixel.copy_from_slice(&self.input_row(image, y)[x * channels..][..channels]),
                _ => pixel.fill(0.0),
            }
        }
    }

    /// For each pair of channels, a bound on the rounding error in its recovered taps.
    fn estimate_noise(&self, noise: &mut [f32]) {
        noise.fill(0.0);
        for (factor, point) in (0..9).flat_map(|tap| self.terms_of(tap)) {
            for (sum, weight) in noise.iter_mut().zip(point) {
                *sum += (factor * weight).abs();
            }
        }
        noise.iter_mut().for_each(|sum| *sum *= f32::EPSILON);
    }

    /// Packing only moves weights, so a sum of packed matrices is their packed sum.
    fn recover_tap(&self, tap: usize, noise: &[f32], matrix: &mut [f32]) {
        matrix.fill(0.0);
        for (factor, point) in self.terms_of(tap) {
            for (sum, weight) in matrix.iter_mut().zip(point) {
                *sum += factor * weight;
            }
        }
        // A weight that was zero must be so again, or an outlier would multiply its error.
        for (weight, &noise) in matrix.iter_mut().zip(noise) {
            *weight = if weight.abs() < noise { 0.0 } else { *weight };
        }
    }

    /// The packed points whose weighted sum is a tap, each with its factor.
    fn terms_of(&self, tap: usize) -> impl Iterator<Item = (f32, &[f32])> {
        tap_from_points(self.size, tap / 3).iter().flat_map(move |&(y, y_factor)| {
            tap_from_points(self.size, tap % 3).iter().map(move |&(x, x_factor)| {
                (y_factor * x_factor, cast_slice(self.weights.points.get(y * (self.size + 2) + x).packed))
            })
        })
    }
}

/// Divides a window by a power of two if it has huge values, and gives that power. Images mark missing pixels with the
/// least float, and a sum of those may fit although a part of it does not.
fn make_headroom(window: &mut [f32]) -> f32 {
    const HUGE: f32 = 1e30;
    const HEADROOM: f32 = (1 << 20) as f32;
    if !window.iter().fold(false, |found, value| found | (value.abs() > HUGE)) {
        return 1.0;
    }
    window.iter_mut().for_each(|value| *value /= HEADROOM);
    HEADROOM
}
