//! What convolutions and matrix multiplications share, in every precision.
//!
//! Accumulators are `f64`. That is exact for quantized operands, and as good as exact for `f32`.

use ndarray::ArrayView2;
use ulna_core::layers::Clamp;
use ulna_core::semantics::dynamic_quant_params;
use ulna_core::semantics::fixed_point::Multiplier;
use ulna_core::{DataType, QuantParams, Tensor, TensorInfo};

use crate::Result;
use crate::values::{centered, from_centered, from_doubles, scale};

pub fn matrix<T>(rows: usize, columns: usize, values: &[T]) -> ArrayView2<'_, T> {
    ArrayView2::from_shape((rows, columns), values).expect("the values fill the matrix")
}

/// How float activations are rounded before they meet 8-bit weights: in runs, each with its own quantization parameters.
#[derive(Clone, Copy)]
pub struct DynamicRange {
    pub run: usize,
    pub asymmetric: bool,
}

impl DynamicRange {
    /// `values` after a round trip through int8, if `weights` are quantized.
    pub fn round(self, mut values: Vec<f32>, weights: &TensorInfo) -> Vec<f64> {
        if weights.is_quantized() {
            values.chunks_mut(self.run.max(1)).for_each(|run| self.round_run(run));
        }
        values.into_iter().map(f64::from).collect()
    }

    fn round_run(self, values: &mut [f32]) {
        let (min, max) = values.iter().fold((0f32, 0f32), |(min, max), &x| (min.min(x), max.max(x)));
        let QuantParams { scale, zero_point } = dynamic_quant_params(min, max, self.asymmetric);
        let inverse = if self.asymmetric { 1.0 / scale } else { (127.0 / max.max(-min)).min(1.0 / f32::MIN_POSITIVE) };
        let zero_point = zero_point as f32;
        for x in values {
            *x = ((zero_point + *x * inverse).round().clamp(-128.0, 127.0) - zero_point) * scale;
        }
    }
}

/// How an integer accumulator is brought to the result's scale. LiteRT's kernels differ in this.
#[derive(Clone, Copy)]
pub enum Requantization {
    /// By a fixed-point multiplier.
    FixedPoint,
    /// In `f64`, rounded once.
    Double,
}

/// The operands of a GEMM.
pub struct Gemm<'a> {
    pub input: &'a Tensor,
    pub weights: &'a Tensor,
    pub bias: Option<&'a Tensor>,
}

impl<'a> Gemm<'a> {
    pub fn new(operands: &[&'a Tensor]) -> Self {
        Self { input: operands[0], weights: operands[1], bias: operands.get(2).copied() }
    }

    /// Input and weights as they are multiplied: centered if the input is quantized, else as floats.
    pub fn widened(&self, dynamic: DynamicRange) -> [Vec<f64>; 2] {
        if self.input.info().is_quantized() {
            return [self.input, self.weights].map(|tensor| centered(tensor).into_iter().map(|x| x as f64).collect());
        }
        if self.input.data_type() == DataType::F64 {
            return [self.input.to_f64(), self.weights.to_f64()];
        }
        [dynamic.round(self.input.to_f32(), self.weights.info()), self.weights.to_f64()]
    }

    /// Adds the bias to accumulators whose innermost axis is the channels, then requantizes and clamps them.
    pub fn epilogue(
        &self,
        accumulators: Vec<f64>,
        requantization: Requantization,
        clamp: Clamp,
        output: &TensorInfo,
    ) -> Result<Tensor> {
        if !output.is_quantized() {
            let bias = self.bias.map_or(vec![0.0], Tensor::to_f64);
            let biased = accumulators.into_iter().zip(bias.iter().cycle()).map(|(sum, &bias)| sum + bias);
            return from_doubles(output, biased.map(|sum| clamp.apply_f64(sum)));
        }
        let (from, to) = (scale(self.input.info()), scale(output));
        let factor = |channel| {
            let scale = from * f64::from(self.weights.info().channel_quant_params(channel).scale) / to;
            (scale, Multiplier::new(scale))
        };
        let scales: Vec<_> = (0..output.shape()[output.shape().rank() - 1]).map(factor).collect();
        let bias = self.bias.map_or(vec![0], Tensor::to_i64);
        let biased =
            accumulators.into_iter().zip(bias.iter().cycle()).map(|(sum, &bias)| bias.saturating_add(sum as i64));
        let requantized = biased.zip(scales.iter().cycle()).map(|(sum, &(scale, multiplier))| match requantization {
            Requantization::Double => (sum as f64 * scale).round() as i64,
            _ if output.data_type() == DataType::I16 => multiplier.apply_wide(sum),
            _ => multiplier.apply_unbounded(sum),
        });
        from_centered(output, clamp, requantized)
    }
}
