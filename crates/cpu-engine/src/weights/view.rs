//! Reads constant weights in whatever type they are stored.

use bytemuck::cast_slice;
use half::slice::HalfFloatSliceExt;
use ulna_core::{DataType, QuantParams, Quantization, Tensor, f16};

use crate::quantization::signed;

/// Training leaves the weights of unused channels to decay into denormals, and Intel's processors multiply those about a
/// hundred times slower.
fn flush_denormal(weight: f32) -> f32 {
    if weight.abs() < f32::MIN_POSITIVE { 0.0 } else { weight }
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

    /// The length of a row.
    pub fn k(self) -> usize {
        self.tensor.info().elements() / self.rows
    }

    /// A row's quantization, once it is int8.
    pub fn params(self, row: usize) -> QuantParams {
        signed(self.tensor.info().channel_quant_params(row), self.tensor.data_type())
    }

    /// The zero point, if all rows have the same.
    pub fn common_zero_point(self) -> Option<i32> {
        let all = self.stored_params();
        let differences = all.iter().fold(0, |bits, params| bits | (params.zero_point ^ all[0].zero_point));
        (differences == 0).then(|| self.params(0).zero_point)
    }

    /// One for each row, or one for all.
    fn stored_params(self) -> &'a [QuantParams] {
        self.tensor.info().quantization().map_or(&[QuantParams::UNIT], Quantization::params)
    }

    /// The dequantized values of a row, from position `start` on, with zero for denormals.
    pub fn read_f32(self, row: usize, start: usize, values: &mut [f32]) {
        let QuantParams { scale, zero_point } = self.tensor.info().channel_quant_params(row);
        let dequantize = |stored: i32| flush_denormal((stored - zero_point) as f32 * scale);
        match self.tensor.data_type() {
            DataType::F16 if !self.transposed => {
                cast_slice::<u8, f16>(self.tensor.bytes())[row * self.k() + start..][..values.len()]
                    .convert_to_f32_slice(values);
            }
            DataType::F16 => self.read(row, start, values, f16::to_f32),
            DataType::I8 => self.read(row, start, values, |stored: i8| dequantize(stored.into())),
            DataType::U8 => self.read(row, start, values, |stored: u8| dequantize(stored.into())),
            DataType::I16 => self.read(row, start, values, |stored: i16| dequantize(stored.into())),
            _ => self.read(row, start, values, flush_denormal),
        }
    }

    /// The same for 8-bit weights as int8, with [`Self::params`].
    pub fn read_i8(self, row: usize, start: usize, values: &mut [i8]) {
        let flip = if self.tensor.data_type() == DataType::U8 { i8::MIN } else { 0 };
        self.read(row, start, values, |stored: i8| stored ^ flip);
    }

    fn read<T: bytemuck::Pod, U>(self, row: usize, start: usize, values: &mut [U], convert: impl Fn(T) -> U) {
        let (stored, count): (&[T], _) = (cast_slice(self.tensor.bytes()), values.len());
        let write = |(value, &stored): (&mut U, &T)| *value = convert(stored);
        if self.transposed {
            values.iter_mut().zip(stored[start * self.rows + row..].iter().step_by(self.rows)).for_each(write);
        } else {
            values.iter_mut().zip(&stored[row * self.k() + start..][..count]).for_each(write);
        }
    }

    /// Each row's dequantized bias, given the scale of the layer's input.
    pub fn float_biases(self, bias: Option<&Tensor>, input_scale: f32) -> Vec<f32> {
        match bias {
            None => vec![0.0; self.rows],
            Some(bias) if bias.data_type().is_float() => bias.to_f32().into_iter().map(flush_denormal).collect(),
            Some(bias) => {
                let dequantize =
                    |(row, stored)| (stored as f64 * f64::from(input_scale) * f64::from(self.params(row).scale)) as f32;
                bias.to_i64().into_iter().enumerate().map(dequantize).collect()
            }
        }
    }
}

/// The numbers of an 8-bit convolution or dense layer.
#[derive(Clone, Copy)]
pub struct IntegerLayer<'a> {
    pub weights: Weights<'a>,
    pub bias: Option<&'a Tensor>,
    pub input: QuantParams,
    pub output_scale: f32,
}

impl IntegerLayer<'_> {
    /// The scale from a row's accumulator to LSBs of the result.
    pub fn scale(&self, row: usize) -> f64 {
        self.scale_for(self.weights.params(row).scale)
    }

    fn scale_for(&self, weight_scale: f32) -> f64 {
        f64::from(self.input.scale) * f64::from(weight_scale) / f64::from(self.output_scale)
    }

    pub fn biases(&self) -> Vec<i64> {
        self.bias.map_or_else(|| vec![0; self.weights.rows], Tensor::to_i64)
    }

    fn largest_scale(&self) -> f64 {
        self.scale_for(self.weights.stored_params().iter().map(|params| params.scale).fold(0.0, f32::max))
    }

    /// Whether the integer kernels can express it: they take scales below 1, and one zero point for all weights.
    pub fn fits_integer_kernels(&self) -> bool {
        self.weights.common_zero_point().is_some() && self.largest_scale() < 1.0
    }

    /// A factor that brings the scales below 1 if it moves from those to weights of 16 bits and to the biases.
    pub fn weight_multiplier(&self) -> i64 {
        (self.largest_scale() as i64).saturating_add(1)
    }

    /// Whether the weights and the accumulators have room for that factor.
    pub fn fits_with_multiplier(&self) -> bool {
        let (multiplier, products) = (self.weight_multiplier() as f64, 255.0 * 255.0 * self.weights.k() as f64);
        let fits = |bias: i64| (bias.unsigned_abs() as f64 + products) * multiplier <= i32::MAX.into();
        self.largest_scale() < 128.0
            && self.weights.common_zero_point().is_some()
            && self.biases().into_iter().all(fits)
    }
}
