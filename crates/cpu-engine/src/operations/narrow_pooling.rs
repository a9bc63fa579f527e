//! Pooling of images whose pixels do not fill a vector. The vectors run along the rows instead: the rows under a window
//! are combined, then the neighbours of each pixel, and last the windows that the stride wants are picked.
//! Windows that lie far apart, or are mostly padding, are combined one by one.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use ulna_core::BackendError;

use super::geometry::Geometry;
use super::{Operation, Properties, Role, same_rows};
use crate::kernels::movement::{copy_pieces, has_steps};
use crate::kernels::reduction::Reducer;
use crate::task::{Scratch, Task};
use crate::{Kernels, Scalar};

type Combine<T> = fn(&'static dyn Kernels, Reducer, &[T], usize, &mut [T]);

pub struct NarrowPooling<T> {
    kernels: &'static dyn Kernels,
    combine: Combine<T>,
    reducer: Reducer,
    padding: T,
    geometry: Geometry,
    /// For a mean: one over the width of each result's window.
    shares: Vec<f32>,
}

impl NarrowPooling<f32> {
    /// `Sum` gives means, in which padding does not count.
    pub fn of_floats(kernels: &'static dyn Kernels, reducer: Reducer, geometry: Geometry) -> Self {
        let share = |at: usize| 1.0 / geometry.x.under(at / geometry.channels..at / geometry.channels + 1).len() as f32;
        let shares = (0..if reducer == Reducer::Sum { geometry.output_row() } else { 0 }).map(share).collect();
        Self { kernels, combine: Kernels::combine_f32, reducer, padding: reducer.identity(), geometry, shares }
    }
}

impl NarrowPooling<i8> {
    pub fn of_bytes(kernels: &'static dyn Kernels, geometry: Geometry) -> Self {
        let (reducer, shares) = (Reducer::Max, Vec::new());
        Self { kernels, combine: Kernels::combine_i8, reducer, padding: i8::MIN, geometry, shares }
    }
}

impl<T> NarrowPooling<T> {
    fn is_sparse(&self) -> bool {
        self.geometry.x.stride > 4 || self.geometry.x.size > self.geometry.x.input
    }

    /// The elements of a padded row, and of the windows along it at a stride of 1.
    fn lengths(&self) -> [usize; 2] {
        let Geometry { x, channels, .. } = self.geometry;
        if self.is_sparse() {
            return [x.input * channels, 0];
        }
        [x.span(x.output), (x.output - 1) * x.stride + 1].map(|pixels| pixels * channels)
    }
}

impl<T: Scalar> Operation for NarrowPooling<T> {
    fn name(&self) -> String {
        format!("pooling {}", self.geometry)
    }

    fn properties(&self) -> Properties {
        let Geometry { y, x, .. } = self.geometry;
        let cycles = ((y.size + x.size) * x.stride * size_of::<T>()) as f32 / 16.0;
        let scratch_bytes = Scratch::bytes_for(self.lengths().map(|length| length * size_of::<T>()));
        Properties { scratch_bytes, ..Properties::new(Role::Arithmetic, self.geometry.output_row(), cycles) }
    }

    fn needs(&self, _: usize, results: Range<usize>) -> Option<Range<usize>> {
        Some(self.geometry.needs(results))
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let (geometry @ Geometry { y, x, channels, .. }, source) = (self.geometry, (task.inputs)(0));
        let [padded, windows] = self.lengths().map(|length| task.scratch.take::<T>(length));
        let (taken, pixel) = (x.under(0..x.output).len() * channels, channels * size_of::<T>());
        padded.fill(self.padding);
        let outputs = task.target.into_slice::<T>().chunks_exact_mut(geometry.output_row());
        for ((image, row), output) in geometry.rows(task.range).zip(outputs) {
            let (rows, stride) = (y.under(row..row + 1), geometry.input_row());
            let input = &source.get(geometry.elements(image, rows.clone()))[..(rows.len() - 1) * stride + taken];
            let combine = |input: &[T], stride, output: &mut [T]| {
                (self.combine)(self.kernels, self.reducer, input, stride, output)
            };
            if self.is_sparse() {
                combine(input, stride, &mut padded[..taken]);
                for (at, result) in output.chunks_exact_mut(channels).enumerate() {
                    combine(&padded[same_rows(x.under(at..at + 1), 1, channels)], channels, result);
                }
            } else {
                combine(input, stride, &mut padded[x.padding * channels..][..taken]);
                combine(padded, channels, if x.stride == 1 { output } else { windows });
                if has_steps(pixel, (x.stride * pixel) as isize) {
                    self.kernels.take_every(pixel, x.stride, cast_slice(windows), cast_slice_mut(output));
                } else if x.stride > 1 {
                    let offsets = (0..x.output).map(|at| at * x.stride * pixel);
                    copy_pieces(cast_slice(windows), offsets, pixel, cast_slice_mut(output), pixel);
                }
            }
            if self.reducer == Reducer::Sum {
                let (means, of_height) = (cast_slice_mut::<T, f32>(output), 1.0 / rows.len() as f32);
                means.iter_mut().zip(&self.shares).for_each(|(mean, share)| *mean *= share * of_height);
            }
        }
        Ok(())
    }
}
