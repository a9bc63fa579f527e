use std::ops::Range;

use ulna_core::BackendError;

use super::geometry::Geometry;
use super::{Operation, Properties, Role};
use crate::kernels::pooling::PoolingRow;
use crate::task::Task;
use crate::{Kernels, Scalar};

pub type RowKernel<T> = fn(&'static dyn Kernels, &PoolingRow<'_, T>, &mut [T]);

pub struct Pooling<T> {
    kernels: &'static dyn Kernels,
    kernel: RowKernel<T>,
    geometry: Geometry,
    columns: Vec<Range<usize>>,
}

impl<T> Pooling<T> {
    /// Padding does not count in a mean.
    pub fn new(kernels: &'static dyn Kernels, kernel: RowKernel<T>, geometry: Geometry) -> Self {
        Self {
            kernels,
            kernel,
            geometry,
            columns: (0..geometry.x.output).map(|x| geometry.x.under(x..x + 1)).collect(),
        }
    }
}

impl<T: Scalar> Operation for Pooling<T> {
    fn name(&self) -> String {
        format!("pooling {}", self.geometry)
    }

    fn properties(&self) -> Properties {
        let geometry = &self.geometry;
        let cycles = (geometry.y.size * geometry.x.size * size_of::<T>()) as f32 / 16.0;
        Properties::new(Role::Arithmetic, geometry.output_row(), cycles)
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
                input: source.get(geometry.elements(image, geometry.y.under(y..y + 1))),
                row_length: geometry.input_row(),
                channels: geometry.channels,
                columns: &self.columns,
            };
            (self.kernel)(self.kernels, &row, output);
        }
        Ok(())
    }
}
