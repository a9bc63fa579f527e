//! Operations that make each result from the input element at the same position.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;
use ulna_core::BackendError;

use super::{Operation, Plan, Task};

/// Applies a function of slices to rows of `lengths[0]` inputs, which give `lengths[1]` results each.
pub struct Map<I, O, F> {
    name: &'static str,
    cycles: f32,
    lengths: [usize; 2],
    function: F,
    types: PhantomData<fn(I) -> O>,
}

impl<I: Pod, O: Pod, F: Fn(&[I], &mut [O]) + Send + Sync> Map<I, O, F> {
    pub fn elements(name: &'static str, cycles: f32, function: F) -> Self {
        Self::rows(name, cycles, [1, 1], function)
    }

    /// `cycles` is for each input.
    pub fn rows(name: &'static str, cycles: f32, lengths: [usize; 2], function: F) -> Self {
        Self { name, cycles, lengths, function, types: PhantomData }
    }
}

impl<I: Pod, O: Pod, F: Fn(&[I], &mut [O]) + Send + Sync> Operation for Map<I, O, F> {
    fn plan(&self) -> Plan {
        let [inputs, results] = self.lengths;
        let plan = Plan::new(self.name, results, self.cycles * inputs as f32 / results as f32);
        Plan { least_band: (plan.least_band * results).div_ceil(inputs), ..plan }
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
