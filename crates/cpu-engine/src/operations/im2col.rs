//! Writes out the windows of a convolution of bytes, whose padding is a zero point that is data.

use std::ops::Range;

use ulna_core::BackendError;

use super::geometry::Geometry;
use super::{Operation, Properties, Role};
use crate::task::{Source, Task};

/// Inputs: the images and their zero point. The result is `[groups, pixels, taps, channels of a group]`.
pub struct Im2Col {
    /// Its output channels are the elements of one group's window.
    pub geometry: Geometry,
    pub images: usize,
    pub groups: usize,
}

impl Im2Col {
    /// Writes one filter row of each window in a row of results. `pixels` is the input row under it, from the group's
    /// first channel on.
    fn copy_filter_row(&self, pixels: &[i8], zero_point: i8, windows: &mut [i8]) {
        let Geometry { x, channels, output_channels, .. } = self.geometry;
        let width = channels / self.groups;
        let are_adjacent = self.groups == 1 && x.dilation == 1;
        for (at, window) in windows.chunks_mut(output_channels).enumerate() {
            let taps = &mut window[..x.size * width];
            if are_adjacent
                && let Some(first) = x.tap_inside(at, 0)
                && first + x.size <= x.input
            {
                taps.copy_from_slice(&pixels[first * channels..][..taps.len()]);
                continue;
            }
            for (tap, values) in taps.chunks_exact_mut(width).enumerate() {
                match x.tap_inside(at, tap) {
                    Some(pixel) => values.copy_from_slice(&pixels[pixel * channels..][..width]),
                    None => values.fill(zero_point),
                }
            }
        }
    }

    /// Writes one row of windows. Images are counted across the groups.
    fn copy_row(&self, input: Source<'_>, zero_point: i8, [image, row]: [usize; 2], windows: &mut [i8]) {
        let Geometry { y, channels, output_channels, .. } = self.geometry;
        let first_channel = image / self.images * (channels / self.groups);
        let filter_row = output_channels / y.size;
        for tap in 0..y.size {
            let windows = &mut windows[tap * filter_row..];
            match y.tap_inside(row, tap) {
                Some(at) => {
                    let pixels: &[i8] = input.get(self.geometry.elements(image % self.images, at..at + 1));
                    self.copy_filter_row(&pixels[first_channel..], zero_point, windows);
                }
                None => windows.chunks_mut(output_channels).for_each(|window| window[..filter_row].fill(zero_point)),
            }
        }
    }
}

impl Operation for Im2Col {
    fn name(&self) -> String {
        format!("im2col i8 {}", self.geometry)
    }

    fn properties(&self) -> Properties {
        let width = self.geometry.channels / self.groups;
        Properties::new(Role::Movement, self.geometry.output_row(), 0.05 + 4.0 / width as f32)
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        (input == 0 && self.groups == 1).then(|| self.geometry.needs(results))
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let (input, zero_point) = ((task.inputs)(0), task.input::<i8>(1, 0..1)[0]);
        let results = task.target.into_slice::<i8>().chunks_exact_mut(self.geometry.output_row());
        for ((image, row), windows) in self.geometry.rows(task.range).zip(results) {
            self.copy_row(input, zero_point, [image, row], windows);
        }
        Ok(())
    }
}
