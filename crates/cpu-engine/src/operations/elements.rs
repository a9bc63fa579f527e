//! Gathers and scatters in which each element has an index of its own.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use ulna_core::BackendError;

use super::{Operation, Properties, Role, same_rows};
use crate::Scalar;
use crate::task::Task;

/// A table `[outer, length, inner]`, and indices `[outer, count, inner]` along its middle axis.
pub struct IndexedAxis {
    pub length: usize,
    pub count: usize,
    pub inner: usize,
    /// The layer's name in messages.
    pub layer: String,
}

impl IndexedAxis {
    fn table_block(&self) -> usize {
        self.length * self.inner
    }

    fn index_block(&self) -> usize {
        self.count * self.inner
    }

    #[inline(always)]
    fn resolve(&self, index: i64, length: usize) -> Result<usize, BackendError> {
        if (index as u64) < length as u64 { Ok(index as usize) } else { self.resolve_negative(index) }
    }

    #[cold]
    fn resolve_negative(&self, index: i64) -> Result<usize, BackendError> {
        let length = self.length as i64;
        if (-length..0).contains(&index) {
            return Ok((index + length) as usize);
        }
        Err(BackendError::new(format!("{}: index {index} is not in -{length}..{length}", self.layer)))
    }
}

/// Inputs: the table, whose elements have the size of a `T`, and `i64` indices.
pub struct GatherElements<T>(IndexedAxis, PhantomData<T>);

impl<T> GatherElements<T> {
    pub fn new(axis: IndexedAxis) -> Self {
        Self(axis, PhantomData)
    }
}

impl<T: Pod + Send + Sync> Operation for GatherElements<T> {
    fn name(&self) -> String {
        "gather of elements".into()
    }

    fn properties(&self) -> Properties {
        Properties { fallible: true, ..Properties::new(Role::Movement, self.0.inner, 1.5) }
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let (axis, range) = (&self.0, task.range.clone());
        let output: &mut [T] = cast_slice_mut(task.target.into_bytes());
        for block in same_rows(range.clone(), axis.index_block(), 1) {
            let whole = same_rows(block..block + 1, 1, axis.index_block());
            let ours = whole.start.max(range.start)..whole.end.min(range.end);
            let table: &[T] = cast_slice((task.inputs)(0).bytes(same_rows(block..block + 1, 1, axis.table_block())));
            let results = &mut output[ours.start - range.start..ours.end - range.start];
            let indices: &[i64] = (task.inputs)(1).get(ours);
            if axis.inner == 1 {
                for (result, &index) in results.iter_mut().zip(indices) {
                    *result = table[axis.resolve(index, table.len())?];
                }
                continue;
            }
            for (results, indices) in results.chunks_exact_mut(axis.inner).zip(indices.chunks_exact(axis.inner)) {
                for (column, (result, &index)) in results.iter_mut().zip(indices).enumerate() {
                    *result = table[axis.resolve(index, axis.length)? * axis.inner + column];
                }
            }
        }
        Ok(())
    }
}

/// Inputs: the table, `i64` indices and the updates.
pub struct ScatterElements<T, F> {
    axis: IndexedAxis,
    /// Makes the new element of the old one and an update.
    combine: F,
    element: PhantomData<T>,
}

impl<T, F> ScatterElements<T, F> {
    pub fn new(axis: IndexedAxis, combine: F) -> Self {
        Self { axis, combine, element: PhantomData }
    }
}

impl<T: Scalar, F: Fn(T, T) -> T + Send + Sync> Operation for ScatterElements<T, F> {
    fn name(&self) -> String {
        "scatter of elements".into()
    }

    fn properties(&self) -> Properties {
        let cycles = 0.3 + 3.0 * self.axis.count as f32 / self.axis.length as f32;
        Properties { fallible: true, ..Properties::new(Role::Arithmetic, self.axis.table_block(), cycles) }
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        let block = if input == 0 { self.axis.table_block() } else { self.axis.index_block() };
        Some(same_rows(results, self.axis.table_block(), block))
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let axis = &self.axis;
        let listed = same_rows(task.range.clone(), axis.table_block(), axis.index_block());
        let indices = task.input::<i64>(1, listed.clone()).chunks_exact(axis.index_block());
        let updates = task.input::<T>(2, listed).chunks_exact(axis.index_block());
        let input = task.input::<T>(0, task.range.clone());
        let output = task.target.into_slice::<T>();
        output.copy_from_slice(input);
        for ((table, indices), updates) in output.chunks_exact_mut(axis.table_block()).zip(indices).zip(updates) {
            let mut column = 0;
            for (&index, &update) in indices.iter().zip(updates) {
                let element = &mut table[axis.resolve(index, axis.length)? * axis.inner + column];
                *element = (self.combine)(*element, update);
                column = if column + 1 == axis.inner { 0 } else { column + 1 };
            }
        }
        Ok(())
    }
}
