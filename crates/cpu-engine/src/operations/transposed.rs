//! The second half of a transposed convolution. The first is a GEMM, which gives each input pixel's window.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use ulna_core::BackendError;
use ulna_core::layers::Clamp;

use super::geometry::{Axis, Geometry};
use super::{Operation, Properties, Role, even_pieces};
use crate::Kernels;
use crate::kernels::movement::repeat;
use crate::kernels::overlap_add::Windows;
use crate::memory::Vector;
use crate::task::{Source, Task};

/// Adds up the windows where they overlap.
pub struct Col2Im {
    kernels: &'static dyn Kernels,
    /// That of the convolution which is transposed: its `input` is the result here, and its `output` has the windows.
    geometry: Geometry,
    biases: Vector<f32>,
    clamp: Clamp,
}

/// The windows that cover some positions.
fn covering(axis: &Axis, positions: Range<usize>) -> Range<usize> {
    let first = (positions.start + axis.padding + 1).saturating_sub(axis.size).div_ceil(axis.stride);
    first.min(axis.output)..((positions.end - 1 + axis.padding) / axis.stride + 1).min(axis.output)
}

impl Col2Im {
    pub fn new(kernels: &'static dyn Kernels, mut geometry: Geometry, biases: Vector<f32>, clamp: Clamp) -> Self {
        // A single row is the same memory as a single column, which can be cut after any pixel.
        if geometry.y == Axis::pointwise(1) {
            (geometry.y, geometry.x) = (geometry.x, geometry.y);
        }
        Self { kernels, geometry, biases, clamp }
    }

    /// The elements of the rows of windows that cover some rows of one image.
    fn windows(&self, image: usize, rows: Range<usize>) -> Range<usize> {
        let Geometry { y, x, channels, .. } = self.geometry;
        let (rows, row) = (covering(&y, rows), x.output * y.size * x.size * channels);
        (image * y.output + rows.start) * row..(image * y.output + rows.end) * row
    }

    /// Adds the windows to some rows of one image.
    fn add(&self, input: Source<'_>, image: usize, rows: Range<usize>, output: &mut [f32]) {
        let Geometry { y, x, channels, .. } = self.geometry;
        let (sources, values) = (covering(&y, rows.clone()), input.get::<f32>(self.windows(image, rows.clone())));
        let stride = y.size * x.size * channels;
        if x == Axis::pointwise(1) {
            let windows = Windows {
                values,
                count: sources.len(),
                length: stride,
                stride,
                step: y.stride * channels,
                start: (y.tap(sources.start, 0) - rows.start as isize) * channels as isize,
                first: sources.start,
            };
            return self.kernels.overlap_add(&windows, output);
        }
        let length = x.size * channels;
        for (row, output) in rows.zip(output.chunks_exact_mut(self.geometry.input_row())) {
            for source in covering(&y, row..row + 1) {
                let tap = row + y.padding - source * y.stride;
                let windows = Windows {
                    values: &values[(source - sources.start) * x.output * stride + tap * length..],
                    count: x.output,
                    length,
                    stride,
                    step: x.stride * channels,
                    start: x.tap(0, 0) * channels as isize,
                    first: 0,
                };
                self.kernels.overlap_add(&windows, output);
            }
        }
    }
}

impl Operation for Col2Im {
    fn name(&self) -> String {
        "col2im".into()
    }

    fn properties(&self) -> Properties {
        let Geometry { y, x, .. } = self.geometry;
        let terms = y.size.div_ceil(y.stride) * x.size.div_ceil(x.stride);
        Properties::new(Role::Arithmetic, self.geometry.input_row(), 0.3 + 0.3 * terms as f32)
    }

    fn needs(&self, _: usize, results: Range<usize>) -> Option<Range<usize>> {
        let (height, length) = (self.geometry.y.input, self.geometry.input_row());
        let (first, last) = (results.start / length, results.end / length - 1);
        let start = self.windows(first / height, first % height..first % height + 1).start;
        Some(start..self.windows(last / height, last % height..last % height + 1).end)
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        // So many results stay in the first-level cache from their biases to their clamp.
        const BLOCK: usize = 1024;
        let (height, length) = (self.geometry.y.input, self.geometry.input_row());
        let (first, end) = (task.range.start / length, task.range.end / length);
        let (input, mut results) = ((task.inputs)(0), task.target.into_slice::<f32>());
        for image in first / height..end.div_ceil(height) {
            let all_rows = first.saturating_sub(image * height)..height.min(end - image * height);
            for rows in even_pieces(all_rows, BLOCK.div_ceil(length), 1) {
                let output = results.split_off_mut(..rows.len() * length).expect("the rows add up to the range");
                repeat(cast_slice(&self.biases[..self.geometry.channels]), cast_slice_mut(output));
                self.add(input, image, rows, output);
                if self.clamp != Clamp::NONE {
                    for result in output {
                        *result = self.clamp.apply(*result);
                    }
                }
            }
        }
        Ok(())
    }
}
