//! Quantizes a whole tensor over its own range.

use std::ops::Range;

use ulna_core::layers::DynamicQuantize;
use ulna_core::{BackendError, QuantParams};

use super::{Operation, Properties, Role};
use crate::kernels::elementwise::Scaling;
use crate::task::Task;
use crate::{Kernels, Requantization};

/// The values in a block. Threads share out the blocks.
pub const RANGE_BLOCK: usize = 8 << 10;

/// The minimum and the maximum of each block of `len` values.
pub struct Ranges {
    pub kernels: &'static dyn Kernels,
    pub len: usize,
}

impl Operation for Ranges {
    fn name(&self) -> String {
        "min and max f32".into()
    }

    fn properties(&self) -> Properties {
        Properties { least_band: 2, ..Properties::new(Role::Conversion, 2, 0.1 * RANGE_BLOCK.min(self.len) as f32) }
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let values = task.input::<f32>(0, task.range.start / 2 * RANGE_BLOCK..self.len);
        let ranges = task.target.into_slice::<f32>().as_chunks_mut().0;
        for (block, range) in values.chunks(RANGE_BLOCK).zip(ranges.chunks_mut(1)) {
            self.kernels.min_max(block.len(), block, range);
        }
        Ok(())
    }
}

/// The parameters for all the [`Ranges`], with the zero point shifted to int8.
pub fn params(ranges: &[f32]) -> QuantParams {
    let min = ranges.iter().copied().fold(0.0, f32::min);
    let max = ranges.iter().copied().fold(0.0, f32::max);
    let QuantParams { scale, zero_point } = DynamicQuantize::params(min, max);
    QuantParams { scale, zero_point: zero_point - 128 }
}

/// Inputs: the values, the scale and the zero point.
pub struct QuantizeBy {
    pub kernels: &'static dyn Kernels,
}

impl Operation for QuantizeBy {
    fn name(&self) -> String {
        "dynamic quantization".into()
    }

    fn properties(&self) -> Properties {
        Properties::new(Role::Arithmetic, 1, 0.3)
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        (input == 0).then_some(results)
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let (scale, zero_point) = (task.input::<f32>(1, 0..1)[0], task.input::<i8>(2, 0..1)[0]);
        let requantization = Requantization { zero_point, min: i8::MIN, max: i8::MAX };
        let values = task.input(0, task.range.clone());
        self.kernels.quantize_i8(scale, Scaling::Divide, requantization, values, task.target.into_slice());
        Ok(())
    }
}
