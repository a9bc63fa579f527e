use ulna_core::layers::{Clamp, PaddingMethod, Pooling2d, Pooling3d, PoolingAlgorithm};
use ulna_core::semantics::fixed_point::divide;
use ulna_core::{Tensor, TensorInfo, ToFixed};

use super::conversion::with_input_quantization;
use super::window::Windows;
use crate::Result;
use crate::values::{from_doubles, from_integers};

/// What the two descriptors share.
struct Pool<'a> {
    algorithm: PoolingAlgorithm,
    size: &'a [usize],
    stride: &'a [usize],
    padding: &'a [[usize; 2]],
    padding_method: PaddingMethod,
    clamp: Clamp,
}

pub fn pooling_2d(layer: &Pooling2d, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let &Pooling2d { algorithm, ref size, ref stride, ref padding, padding_method, clamp, .. } = layer;
    Pool { algorithm, size, stride, padding: &padding.to_fixed(), padding_method, clamp }.run(input, output)
}

pub fn pooling_3d(layer: &Pooling3d, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let &Pooling3d { algorithm, ref size, ref stride, ref padding, padding_method, clamp, .. } = layer;
    Pool { algorithm, size, stride, padding: &padding.to_fixed(), padding_method, clamp }.run(input, output)
}

impl Pool<'_> {
    fn run(&self, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
        if output.data_type().is_float() || self.algorithm == PoolingAlgorithm::L2 {
            let results = self.map_windows(input.to_f64(), input.info(), output, 0.0, |window, zeros| {
                let mean = |power| window.iter().map(|&x| x.powi(power)).sum::<f64>() / (window.len() + zeros) as f64;
                match self.algorithm {
                    PoolingAlgorithm::Max => window.iter().copied().fold(f64::NEG_INFINITY, f64::max),
                    PoolingAlgorithm::Average => mean(1),
                    _ => mean(2).sqrt(),
                }
            });
            return from_doubles(output, results.into_iter().map(|value| self.clamp.apply_f64(value)));
        }
        with_input_quantization(input, output, |output| {
            let zero = i64::from(output.quant_params().zero_point);
            let (least, greatest) = self.clamp.stored(output);
            let results = self.map_windows(input.to_i64(), input.info(), output, zero, |window, zeros| {
                if self.algorithm == PoolingAlgorithm::Max {
                    return window.iter().copied().fold(i64::MIN, i64::max);
                }
                let sum = window.iter().copied().fold(zero.saturating_mul(zeros as i64), i64::saturating_add);
                divide(sum, (window.len() + zeros) as i64)
            });
            from_integers(output, results.into_iter().map(|value| value.clamp(least, greatest)))
        })
    }

    /// Gives `pool` the values of each window and channel, and the number of padding elements that count with them.
    fn map_windows<T: Copy>(
        &self,
        values: Vec<T>,
        input: &TensorInfo,
        output: &TensorInfo,
        zero: T,
        pool: impl Fn(&[T], usize) -> T,
    ) -> Vec<T> {
        let (from, to, axes) = (input.shape(), output.shape(), self.size.len());
        let windows = Windows::sliding(from, to, self.size, self.stride, &[1; 3], self.padding);
        // The padded input cuts a window short only where it overhangs.
        let area = |pixel: usize| {
            let extent = |axis: usize| {
                let at = pixel / to[axis + 2..=axes].iter().product::<usize>() % to[axis + 1];
                self.size[axis].min(from[axis + 1] + self.padding[axis].iter().sum::<usize>() - at * self.stride[axis])
            };
            (0..axes).map(extent).product::<usize>()
        };
        let channels = from[axes + 1];
        let mut window = Vec::new();
        let mut results = Vec::new();
        for pixel in 0..to.elements() / channels {
            let taps = windows.taps(pixel);
            let zeros = if self.padding_method == PaddingMethod::IgnoreValue { area(pixel) - taps.len() } else { 0 };
            for channel in 0..channels {
                window.clear();
                window.extend(taps.iter().map(|tap| values[tap.pixel * channels + channel]));
                results.push(if window.is_empty() { zero } else { pool(&window, zeros) });
            }
        }
        results
    }
}
