//! The rounding errors of dynamic-range quantization, for layers that multiply in float but must follow LiteRT.

use std::ops::Range;

use ulna_core::semantics::dynamic_quant_params;
use ulna_core::{BackendError, QuantParams};

use super::dynamic::quantize;
use super::elementwise::Map;
use super::{Operation, Properties, Role};
use crate::Kernels;
use crate::task::Task;

fn round_trip(kernels: &dyn Kernels, params: QuantParams, floats: &[f32], rounded: &mut [f32]) {
    const BLOCK: usize = 1024;
    let mut integers = [0; BLOCK];
    for (floats, rounded) in floats.chunks(BLOCK).zip(rounded.chunks_mut(BLOCK)) {
        quantize(kernels, params, floats, &mut integers[..floats.len()]);
        kernels.dequantize_i8(params, &integers[..floats.len()], rounded);
    }
}

/// Rounds one row, with parameters of its own.
pub fn fake_quantize(kernels: &dyn Kernels, asymmetric: bool, row: &[f32], rounded: &mut [f32]) {
    let mut params = QuantParams::UNIT;
    kernels.choose_params(asymmetric, row, std::slice::from_mut(&mut params));
    round_trip(kernels, params, row, rounded);
}

pub fn fake_quantize_rows(kernels: &'static dyn Kernels, length: usize, asymmetric: bool) -> impl Operation {
    let function = move |rows: &[f32], rounded: &mut [f32]| {
        let rows = rows.chunks_exact(length).zip(rounded.chunks_exact_mut(length));
        rows.for_each(|(row, rounded)| fake_quantize(kernels, asymmetric, row, rounded));
    };
    Map::rows("fake quantization", 0.7, [length; 2], function).into_conversion()
}

/// The minimum and the maximum of each image of `length` values.
pub fn min_max(kernels: &'static dyn Kernels, length: usize) -> impl Operation {
    Map::rows("min and max f32", 0.3, [length, 2], move |images: &[f32], ranges: &mut [f32]| {
        kernels.min_max(length, images, ranges.as_chunks_mut().0);
    })
}

/// Rounds images of `length` values. The second input is their [`min_max`], so any part of one can be rounded alone.
pub struct FakeQuantizeImages {
    pub kernels: &'static dyn Kernels,
    pub length: usize,
}

impl Operation for FakeQuantizeImages {
    fn name(&self) -> String {
        "fake quantization".into()
    }

    fn properties(&self) -> Properties {
        Properties::new(Role::Conversion, 1, 0.4)
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        (input == 0).then_some(results)
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let Range { start, end } = task.range;
        let (floats, ranges, rounded) = ((task.inputs)(0), (task.inputs)(1), task.target.into_slice());
        for image in start / self.length..end.div_ceil(self.length) {
            let part = start.max(image * self.length)..end.min((image + 1) * self.length);
            let range: &[f32] = ranges.get(2 * image..2 * image + 2);
            let rounded = &mut rounded[part.start - start..part.end - start];
            round_trip(self.kernels, dynamic_quant_params(range[0], range[1], true), floats.get(part), rounded);
        }
        Ok(())
    }
}
