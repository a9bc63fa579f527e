//! Operations that make each result from the input element at the same position.

use std::marker::PhantomData;
use std::ops::Range;

use ulna_core::BackendError;

use super::{Operation, Properties, Role};
use crate::task::Task;
use crate::{ElementType, Kernels, Scalar};

/// Applies a function of slices to rows of `lengths[0]` inputs, which give `lengths[1]` results each.
pub struct Map<I, O, F> {
    name: &'static str,
    role: Role,
    cycles: f32,
    lengths: [usize; 2],
    function: F,
    types: PhantomData<fn(I) -> O>,
}

impl<I: Scalar, O: Scalar, F: Fn(&[I], &mut [O]) + Send + Sync> Map<I, O, F> {
    pub fn elements(name: &'static str, cycles: f32, function: F) -> Self {
        Self::rows(name, cycles, [1, 1], function)
    }

    /// `cycles` is for each input.
    pub fn rows(name: &'static str, cycles: f32, lengths: [usize; 2], function: F) -> Self {
        Self { name, role: Role::Arithmetic, cycles, lengths, function, types: PhantomData }
    }

    /// Marks it as one that only prepares or finishes the work of another.
    pub fn into_conversion(self) -> Self {
        Self { role: Role::Conversion, ..self }
    }
}

impl<I: Scalar, O: Scalar, F: Fn(&[I], &mut [O]) + Send + Sync> Operation for Map<I, O, F> {
    fn name(&self) -> String {
        self.name.into()
    }

    fn properties(&self) -> Properties {
        let [inputs, results] = self.lengths;
        let properties = Properties::new(self.role, results, self.cycles * inputs as f32 / results as f32);
        Properties { least_band: Properties::LEAST_BAND.saturating_mul(results).div_ceil(inputs), ..properties }
    }

    fn needs(&self, _: usize, results: Range<usize>) -> Option<Range<usize>> {
        Some(super::same_rows(results, self.lengths[1], self.lengths[0]))
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        (self.function)(
            task.input(0, super::same_rows(task.range.clone(), self.lengths[1], self.lengths[0])),
            task.target.into_slice(),
        );
        Ok(())
    }
}

/// One of the [casts](crate::kernels::cast::cast) that have a vector loop.
pub struct Cast {
    pub kernels: &'static dyn Kernels,
    pub to: ElementType,
}

impl Operation for Cast {
    fn name(&self) -> String {
        "cast".into()
    }

    fn properties(&self) -> Properties {
        Properties::new(Role::Conversion, 1, 0.2)
    }

    fn needs(&self, _: usize, results: Range<usize>) -> Option<Range<usize>> {
        Some(results)
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        self.kernels.cast((task.inputs)(0).elements(task.range), self.to, task.target.into_bytes());
        Ok(())
    }
}

/// Passes on divisors of `i64`, or fails if one is zero.
pub struct CheckDivisors {
    /// The layer's name in messages.
    pub layer: String,
}

impl Operation for CheckDivisors {
    fn name(&self) -> String {
        "check of divisors".into()
    }

    fn properties(&self) -> Properties {
        Properties { fallible: true, ..Properties::new(Role::Conversion, 1, 1.0) }
    }

    fn needs(&self, _: usize, results: Range<usize>) -> Option<Range<usize>> {
        Some(results)
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let divisors = task.input::<i64>(0, task.range.clone());
        if divisors.contains(&0) {
            return Err(BackendError::new(format!("{}: an integer is divided by zero", self.layer)));
        }
        task.target.into_slice().copy_from_slice(divisors);
        Ok(())
    }
}
