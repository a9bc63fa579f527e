//! Reads constant weights in whatever type they are stored.

use bytemuck::cast_slice;
use half::slice::HalfFloatSliceExt;
use ulna_core::layers::Clamp;
use ulna_core::{DataType, QuantParams, Tensor, TensorInfo, f16};

use crate::Narrowing;

/// The grid of a tensor as the engine holds it: uint8 is shifted to int8.
pub fn signed(grid: QuantParams, data_type: DataType) -> QuantParams {
    QuantParams { zero_point: grid.zero_point - if data_type == DataType::U8 { 128 } else { 0 }, ..grid }
}

pub fn signed_params(info: &TensorInfo) -> QuantParams {
    signed(info.quant_params(), info.data_type())
}

/// How results are narrowed to an 8-bit tensor.
pub fn narrowing(result: &TensorInfo, clamp: Clamp) -> Narrowing {
    let grid = signed_params(result);
    let stored = |real| signed_params(result).quantize(real, DataType::I8) as i8;
    Narrowing { zero_point: grid.zero_point as i8, min: stored(clamp.min), max: stored(clamp.max) }
}

/// A constant, read as one row of weights for each output channel.
#[derive(Clone, Copy)]
pub struct Weights<'a> {
    pub tensor: &'a Tensor,
    pub rows: usize,
    /// Whether the output channels are the innermost axis.
    pub transposed: bool,
}

impl<'a> Weights<'a> {
    /// Weights whose output channels are the first or the last axis.
    pub fn new(tensor: &'a Tensor, transposed: bool) -> Self {
        let shape = tensor.shape();
        Self { tensor, rows: shape[if transposed { shape.rank() - 1 } else { 0 }], transposed }
    }

    pub fn depth(self) -> usize {
        self.tensor.info().elements() / self.rows
    }

    pub fn grid(self, row: usize) -> QuantParams {
        signed(self.tensor.info().channel_quant_params(row), self.tensor.data_type())
    }

    /// The real numbers of a row.
    pub fn reals(self, row: usize, reals: &mut [f32]) {
        let QuantParams { scale, zero_point } = self.tensor.info().channel_quant_params(row);
        let real = |stored: i32| (stored - zero_point) as f32 * scale;
        match self.tensor.data_type() {
            DataType::F16 if !self.transposed => {
                cast_slice::<u8, f16>(self.tensor.bytes())[row * reals.len()..][..reals.len()]
                    .convert_to_f32_slice(reals);
            }
            DataType::F16 => self.convert(row, reals, f16::to_f32),
            DataType::I8 => self.convert(row, reals, |stored: i8| real(stored.into())),
            DataType::U8 => self.convert(row, reals, |stored: u8| real(stored.into())),
            DataType::I16 => self.convert(row, reals, |stored: i16| real(stored.into())),
            _ => self.convert(row, reals, |value: f32| value),
        }
    }

    /// The 8-bit numbers of a row, on its [`Self::grid`].
    pub fn integers(self, row: usize, integers: &mut [i8]) {
        let flip = if self.tensor.data_type() == DataType::U8 { i8::MIN } else { 0 };
        self.convert(row, integers, |stored: i8| stored ^ flip);
    }

    fn convert<T: bytemuck::Pod, U>(self, row: usize, results: &mut [U], convert: impl Fn(T) -> U) {
        let (stored, depth): (&[T], _) = (cast_slice(self.tensor.bytes()), results.len());
        let write = |(result, &value): (&mut U, &T)| *result = convert(value);
        if self.transposed {
            results.iter_mut().zip(stored[row..].iter().step_by(self.rows)).for_each(write);
        } else {
            results.iter_mut().zip(&stored[row * depth..][..depth]).for_each(write);
        }
    }

    /// The real number that each row's bias stands for, given the scale of the layer's input.
    pub fn real_biases(self, bias: Option<&Tensor>, input_scale: f32) -> Vec<f32> {
        match bias {
            None => vec![0.0; self.rows],
            Some(bias) if bias.data_type().is_float() => bias.to_f32(),
            Some(bias) => {
                let real =
                    |(row, stored)| (stored as f64 * f64::from(input_scale) * f64::from(self.grid(row).scale)) as f32;
                bias.to_i64().into_iter().enumerate().map(real).collect()
            }
        }
    }
}

/// The sum of some weights, which wraps round as the kernels' sums do.
pub fn total(weights: &[i8]) -> i32 {
    weights.iter().fold(0, |total, &weight| total.wrapping_add(weight.into()))
}

/// An 8-bit convolution or dense layer, apart from its geometry.
pub struct Quantized<'a> {
    pub weights: Weights<'a>,
    pub biases: Vec<i64>,
    pub input: QuantParams,
    pub output_scale: f32,
    pub narrowing: Narrowing,
}

impl<'a> Quantized<'a> {
    pub fn new(
        input: &TensorInfo,
        weights: Weights<'a>,
        bias: Option<&Tensor>,
        output: &TensorInfo,
        clamp: Clamp,
    ) -> Self {
        let biases = bias.map_or_else(|| vec![0; weights.rows], Tensor::to_i64);
        Self {
            weights,
            biases,
            input: signed_params(input),
            output_scale: output.quant_params().scale,
            narrowing: narrowing(output, clamp),
        }
    }

    /// The factor from a row's sum to steps of the result.
    pub fn scale(&self, row: usize) -> f64 {
        f64::from(self.input.scale) * f64::from(self.weights.grid(row).scale) / f64::from(self.output_scale)
    }

    /// A row's bias, less what the input's zero point adds to its sum. Like the sums, it may wrap round.
    pub fn bias(&self, row: usize, integers: &[i8]) -> i32 {
        let centred = i64::from(total(integers)) - integers.len() as i64 * i64::from(self.weights.grid(row).zero_point);
        (self.biases[row] - i64::from(self.input.zero_point) * centred) as i32
    }

    /// Whether the integer kernels can express it: they take factors below 1, and one zero point for all weights.
    pub fn fits_integer_kernels(&self) -> bool {
        let fits = |row| self.scale(row) < 1.0 && self.weights.grid(row).zero_point == self.weights.grid(0).zero_point;
        (0..self.weights.rows).all(fits)
    }
}
