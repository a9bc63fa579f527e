//! Sums of any length along the middle axis of `[outer, length, inner]`.
//!
//! Kernels add in `f32`, which stops counting at 2²⁴. So they get blocks of rows, whose sums are added in `f64`.

use std::ops::Range;

use ulna_core::BackendError;

use super::{Operation, Properties, Role, same_rows};
use crate::element::Elements;
use crate::kernels::reduction::{FLOAT_BLOCK, Reducer};
use crate::simd::MAX_LANES;
use crate::task::{Scratch, Task};
use crate::{ElementType, Kernels};

/// What is added up.
#[derive(Clone, Copy)]
pub enum Terms {
    Bytes,
    /// Whole numbers of up to 16 bits, as `f32`.
    Words,
    Floats,
}

impl Terms {
    /// The rows of a block. The sum of that many integers is exact.
    fn block(self, inner: usize) -> usize {
        match self {
            Self::Bytes => 1 << 16,
            Self::Words => 1 << 8,
            // Each of many columns has one accumulator, where a few are spread over the lanes.
            Self::Floats if inner >= MAX_LANES => FLOAT_BLOCK / 32,
            Self::Floats => FLOAT_BLOCK,
        }
    }
}

/// `scale × Σ (term − zero_point)`
pub struct Sum {
    pub kernels: &'static dyn Kernels,
    pub terms: Terms,
    pub length: usize,
    pub inner: usize,
    pub zero_point: i32,
    pub scale: f64,
}

impl Sum {
    /// Adds up each `length` rows of the input.
    fn add_rows(&self, input: Elements<'_>, length: usize, sums: &mut [f32]) {
        if input.element_type() == ElementType::F32 {
            return self.kernels.reduce_f32(Reducer::Sum, [length, self.inner], input.values(), sums);
        }
        let pairs = input.values().chunks_exact(length * self.inner).zip(sums.chunks_exact_mut(self.inner));
        pairs.for_each(|(rows, sums)| self.kernels.sum_i8(rows, sums));
    }
}

impl Operation for Sum {
    fn name(&self) -> String {
        if matches!(self.terms, Terms::Bytes) { "reduction i8" } else { "reduction f32" }.into()
    }

    fn properties(&self) -> Properties {
        let totals = if self.length > self.terms.block(self.inner) { self.inner } else { 0 };
        Properties {
            least_band: Properties::LEAST_BAND.div_ceil(self.length),
            scratch_bytes: Scratch::bytes_for([totals * size_of::<f64>()]),
            ..Properties::new(Role::Arithmetic, self.inner, 0.15 * self.length as f32)
        }
    }

    fn needs(&self, _: usize, results: Range<usize>) -> Option<Range<usize>> {
        Some(same_rows(results, self.inner, self.length * self.inner))
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let Self { length, inner, scale, .. } = *self;
        let (block, zero) = (self.terms.block(inner), length as f64 * f64::from(self.zero_point));
        let elements = same_rows(task.range.clone(), inner, length * inner);
        let results: &mut [f32] = task.target.into_slice();
        let input = (task.inputs)(0);
        if length <= block {
            self.add_rows(input.elements(elements), length, results);
            results.iter_mut().for_each(|sum| *sum = (*sum - zero as f32) * scale as f32);
            return Ok(());
        }
        let totals: &mut [f64] = task.scratch.take(inner);
        for (start, sums) in elements.step_by(length * inner).zip(results.chunks_exact_mut(inner)) {
            totals.fill(-zero);
            for first in (0..length).step_by(block) {
                let rows = block.min(length - first);
                self.add_rows(input.elements(start + first * inner..start + (first + rows) * inner), rows, sums);
                totals.iter_mut().zip(&*sums).for_each(|(total, &sum)| *total += f64::from(sum));
            }
            sums.iter_mut().zip(&*totals).for_each(|(sum, total)| *sum = (total * scale) as f32);
        }
        Ok(())
    }
}
