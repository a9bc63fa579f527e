use std::ops::Range;

use ulna_core::BackendError;

use super::geometry::Geometry;
use super::{Operation, Properties, Role};
use crate::kernels::float::FloatKernels;
use crate::kernels::pooling::PoolingRow;
use crate::task::Task;
use crate::{Kernels, Scalar};

type RowKernel<T> = Box<dyn Fn(&PoolingRow<'_, T>, &mut [T]) + Send + Sync>;

pub struct Pooling<T> {
    kernel: RowKernel<T>,
    geometry: Geometry,
    columns: Vec<Range<usize>>,
}

impl<T> Pooling<T> {
    fn new(kernel: RowKernel<T>, geometry: Geometry) -> Self {
        Self { kernel, geometry, columns: (0..geometry.x.output).map(|x| geometry.x.under(x..x + 1)).collect() }
    }

    /// The maximum or the mean, in which padding does not count.
    pub fn of_floats(kernels: &'static dyn FloatKernels<T>, is_max: bool, geometry: Geometry) -> Self {
        let kernel = if is_max { FloatKernels::max_pool } else { FloatKernels::mean_pool };
        Self::new(Box::new(move |row, output| kernel(kernels, row, output)), geometry)
    }
}

impl Pooling<i8> {
    /// The maximum.
    pub fn of_bytes(kernels: &'static dyn Kernels, geometry: Geometry) -> Self {
        Self::new(Box::new(|row, output| kernels.max_pool_i8(row, output)), geometry)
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
            (self.kernel)(&row, output);
        }
        Ok(())
    }
}
