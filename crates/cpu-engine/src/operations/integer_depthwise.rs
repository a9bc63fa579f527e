//! A depthwise convolution of bytes whose zero points are data. As GEMMs it would fill one lane of each vector.

use std::ops::Range;

use ulna_core::BackendError;

use super::geometry::Geometry;
use super::{Operation, Properties, Role};
use crate::Kernels;
use crate::kernels::bytes::DepthwiseTap;
use crate::task::{Scratch, Source, Task};

/// Inputs: the images, their zero point, the filter as `[taps, channels]`, and its zero point for each channel.
pub struct IntegerDepthwise {
    pub kernels: &'static dyn Kernels,
    pub geometry: Geometry,
}

impl IntegerDepthwise {
    fn taps(&self) -> usize {
        self.geometry.y.size * self.geometry.x.size
    }

    /// Computes one row of results. Padding equals the zero point, and so adds nothing.
    fn row(&self, input: Source<'_>, zero_point: i8, weights: &[i16], [image, row]: [usize; 2], sums: &mut [i32]) {
        let Geometry { y, x, channels, .. } = self.geometry;
        sums.fill(0);
        for (filter_row, weights) in weights.chunks_exact(x.size * channels).enumerate() {
            let Some(at) = y.tap_inside(row, filter_row) else { continue };
            let pixels: &[i8] = input.get(self.geometry.elements(image, at..at + 1));
            for (tap, weights) in weights.chunks_exact(channels).enumerate() {
                let columns = x.outputs_inside(tap);
                if columns.is_empty() {
                    continue;
                }
                let pixels = &pixels[x.tap(columns.start, tap) as usize * channels..];
                let stride = x.stride.saturating_mul(channels);
                let sums = &mut sums[columns.start * channels..columns.end * channels];
                self.kernels.add_depthwise_tap(DepthwiseTap { pixels, stride, zero_point, weights }, sums);
            }
        }
    }
}

impl Operation for IntegerDepthwise {
    fn name(&self) -> String {
        format!("depthwise i8 to i32 {}", self.geometry)
    }

    fn properties(&self) -> Properties {
        let (taps, channels) = (self.taps(), self.geometry.channels);
        let cycles = taps as f32 * (0.15 + 2.0 / channels as f32);
        Properties {
            scratch_bytes: Scratch::bytes_for([taps * channels * size_of::<i16>()]),
            ..Properties::new(Role::IntegerMultiplyAdds, self.geometry.output_row(), cycles)
        }
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        (input == 0).then(|| self.geometry.needs(results))
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let channels = self.geometry.channels;
        let weights = task.scratch.take::<i16>(self.taps() * channels);
        let (filter, zero_points) = (task.input::<i8>(2, 0..weights.len()), task.input::<i8>(3, 0..channels));
        for (weights, tap) in weights.chunks_exact_mut(channels).zip(filter.chunks_exact(channels)) {
            for (weight, (&stored, &zero_point)) in weights.iter_mut().zip(tap.iter().zip(zero_points)) {
                *weight = i16::from(stored) - i16::from(zero_point);
            }
        }
        let (input, zero_point) = ((task.inputs)(0), task.input::<i8>(1, 0..1)[0]);
        let results = task.target.into_slice::<i32>().chunks_exact_mut(self.geometry.output_row());
        for ((image, row), sums) in self.geometry.rows(task.range).zip(results) {
            self.row(input, zero_point, weights, [image, row], sums);
        }
        Ok(())
    }
}
