//! The second half of a transposed convolution. The first is a GEMM, which gives each input pixel's window.

use std::ops::Range;

use ulna_core::BackendError;
use ulna_core::layers::Clamp;

use super::geometry::{Axis, Geometry};
use super::{Operation, Properties, Role};
use crate::memory::Vector;
use crate::task::Task;

/// Adds up the windows where they overlap.
pub struct Col2Im {
    /// That of the convolution which is transposed: its `input` is the result here, and its `output` has the windows.
    pub geometry: Geometry,
    pub biases: Vector<f32>,
    pub clamp: Clamp,
}

/// The windows that cover a position.
fn covering(axis: &Axis, at: usize) -> Range<usize> {
    let first = (at + axis.padding + 1).saturating_sub(axis.size).div_ceil(axis.stride);
    first.min(axis.output)..((at + axis.padding) / axis.stride + 1).min(axis.output)
}

/// A row of a window with fewer elements is not worth a loop of its own.
const LEAST_RUN: usize = 16;

impl Col2Im {
    /// Adds one row of each window of a row, an element of all windows at a time.
    fn add_singly(&self, windows: &[f32], output: &mut [f32]) {
        let Geometry { y, x, channels, .. } = self.geometry;
        let (window, step) = (y.size * x.size * channels, x.stride * channels);
        for (tap, channel) in (0..x.size * channels).map(|at| (at / channels, at % channels)) {
            let first = x.padding.saturating_sub(tap).div_ceil(x.stride);
            if first >= x.output {
                continue;
            }
            let Some(at) = x.tap_inside(first, tap) else { continue };
            let values = windows[first * window + tap * channels + channel..].iter().step_by(window);
            output[at * channels + channel..]
                .iter_mut()
                .step_by(step)
                .zip(values)
                .for_each(|(result, value)| *result += value);
        }
    }

    /// The elements of some rows of windows.
    fn windows(&self, image: usize, rows: Range<usize>) -> Range<usize> {
        let Geometry { y, x, channels, .. } = self.geometry;
        let row = x.output * y.size * x.size * channels;
        (image * y.output + rows.start) * row..(image * y.output + rows.end) * row
    }
}

impl Operation for Col2Im {
    fn name(&self) -> String {
        "col2im".into()
    }

    fn properties(&self) -> Properties {
        Properties::new(Role::Arithmetic, self.geometry.input_row(), 1.0)
    }

    fn needs(&self, _: usize, results: Range<usize>) -> Option<Range<usize>> {
        let (y, length) = (&self.geometry.y, self.geometry.input_row());
        let under = |row: usize| self.windows(row / y.input, covering(y, row % y.input));
        Some(under(results.start / length).start..under(results.end / length - 1).end)
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let Geometry { y, x, channels, .. } = self.geometry;
        let length = self.geometry.input_row();
        let (input, window_row) = ((task.inputs)(0), x.size * channels);
        for (row, output) in (task.range.start / length..).zip(task.target.into_slice::<f32>().chunks_exact_mut(length))
        {
            output[..channels].copy_from_slice(&self.biases[..channels]);
            for done in std::iter::successors(Some(channels), |done| Some(2 * done)).take_while(|&done| done < length) {
                output.copy_within(..done.min(length - done), done);
            }
            for source in covering(&y, row % y.input) {
                let tap = row % y.input + y.padding - source * y.stride;
                let windows = input.get::<f32>(self.windows(row / y.input, source..source + 1));
                if window_row < LEAST_RUN {
                    self.add_singly(&windows[tap * window_row..], output);
                    continue;
                }
                for (column, window) in windows.chunks_exact(y.size * window_row).enumerate() {
                    let inside = x.under(column..column + 1);
                    let skipped = (inside.start as isize - x.tap(column, 0)).clamp(0, x.size as isize) as usize;
                    let values = &window[tap * window_row + skipped * channels..];
                    for (result, value) in output[inside.start * channels..inside.end * channels].iter_mut().zip(values)
                    {
                        *result += value;
                    }
                }
            }
            output.iter_mut().for_each(|result| *result = self.clamp.apply(*result));
        }
        Ok(())
    }
}
