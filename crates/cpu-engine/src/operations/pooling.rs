use std::ops::Range;

use bytemuck::Pod;
use ulna_core::BackendError;

use super::geometry::{Axis, Geometry};
use super::{Operation, Plan, Task};
use crate::Kernels;
use crate::kernels::pooling::{PoolingRow, Reach};

type RowKernel<T> = fn(&'static dyn Kernels, &PoolingRow<'_, T>, &mut [T]);

pub struct Pooling<T> {
    kernels: &'static dyn Kernels,
    kernel: RowKernel<T>,
    geometry: Geometry,
    rows: Vec<Reach>,
    columns: Vec<Reach>,
}

impl<T> Pooling<T> {
    /// `counted_padding` is the padding after each axis, if padding counts in a mean.
    pub fn new(
        kernels: &'static dyn Kernels,
        kernel: RowKernel<T>,
        geometry: Geometry,
        counted_padding: Option<[usize; 2]>,
    ) -> Self {
        let reaches = |axis: Axis, after: Option<usize>| {
            let reach = |at: usize| {
                let pixels = axis.under(at..at + 1);
                let counted = after
                    .map_or(pixels.len(), |after| axis.size.min(axis.padding + axis.input + after - at * axis.stride));
                Reach { pixels, weight: 1.0 / counted as f32 }
            };
            (0..axis.output).map(reach).collect()
        };
        let (rows, columns) = (
            reaches(geometry.y, counted_padding.map(|after| after[0])),
            reaches(geometry.x, counted_padding.map(|after| after[1])),
        );
        Self { kernels, kernel, geometry, rows, columns }
    }
}

impl<T: Pod> Operation for Pooling<T> {
    fn plan(&self) -> Plan {
        let geometry = &self.geometry;
        let cycles = (geometry.y.size * geometry.x.size * size_of::<T>()) as f32 / 16.0;
        Plan::new(format!("pooling {geometry}"), geometry.output_row(), cycles)
    }

    fn needs(&self, _: usize, results: Range<usize>) -> Option<Range<usize>> {
        Some(self.geometry.needs(results))
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let (geometry, source) = (&self.geometry, (task.inputs)(0));
        for ((image, y), output) in
            geometry.rows(task.range).zip(task.target.into_slice().chunks_exact_mut(geometry.output_row()))
        {
            let row = PoolingRow {
                input: source.get(geometry.elements(image, self.rows[y].pixels.clone())),
                row_length: geometry.input_row(),
                channels: geometry.channels,
                columns: &self.columns,
                weight: self.rows[y].weight,
            };
            (self.kernel)(self.kernels, &row, output);
        }
        Ok(())
    }
}
