use std::sync::Arc;

use crate::{DataType, Error, Size};

/// Quantization parameters: the integer `q` stands for `scale * (q - zero_point)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QuantParams {
    /// The real value of one LSB.
    pub scale: f32,
    /// The integer that stands for zero.
    pub zero_point: i32,
}

impl QuantParams {
    /// Integers that stand for themselves.
    pub const UNIT: Self = Self { scale: 1.0, zero_point: 0 };

    /// The nearest integer of the type, with halves rounded away from zero.
    pub fn quantize(self, value: f32, data_type: DataType) -> i64 {
        let (least, greatest) = data_type.limits();
        ((value / self.scale).round() as i64).saturating_add(self.zero_point.into()).clamp(least, greatest)
    }

    /// The same with halves rounded to the even integer, before the zero point is added.
    pub fn quantize_to_even(self, value: f32, data_type: DataType) -> i64 {
        let whole = (value / self.scale).round_ties_even();
        Self { scale: 1.0, ..self }.quantize(whole, data_type)
    }

    /// The dequantized value of an integer.
    pub fn dequantize(self, stored: i64) -> f32 {
        (f64::from(self.scale) * (stored as f64 - f64::from(self.zero_point))) as f32
    }
}

/// What a tensor's integers stand for: one [`QuantParams`] for all of them, or one for each position along an axis.
#[derive(Clone, Debug)]
pub struct Quantization {
    params: Arc<[QuantParams]>,
    axis: Option<usize>,
}

impl PartialEq for Quantization {
    fn eq(&self, other: &Self) -> bool {
        // Copies share their parameters, of which weights have thousands.
        self.axis == other.axis && (Arc::ptr_eq(&self.params, &other.params) || self.params == other.params)
    }
}

impl Quantization {
    /// One scale and one zero point for the whole tensor.
    pub fn per_tensor(scale: f32, zero_point: i32) -> Self {
        Self { params: Arc::new([QuantParams { scale, zero_point }]), axis: None }
    }

    /// Parameters for each position along `axis`. A single set serves the whole tensor.
    pub fn per_channel(axis: usize, params: impl IntoIterator<Item = QuantParams>) -> Self {
        let params: Arc<[QuantParams]> = params.into_iter().collect();
        Self { axis: (params.len() != 1).then_some(axis), params }
    }

    /// The axis along which the parameters differ, if they do.
    pub fn axis(&self) -> Option<usize> {
        self.axis
    }

    /// The parameters of the whole tensor, or those of each channel.
    pub fn params(&self) -> &[QuantParams] {
        &self.params
    }

    pub(crate) fn check(&self, shape: &[Size], data_type: DataType) -> Result<(), Error> {
        let refuse = |reason| Err(Error::Tensor(reason));
        if !data_type.is_integer() || data_type.is_rare() {
            return refuse(format!("a {data_type} tensor cannot be quantized"));
        }
        if let Some(axis) = self.axis
            && (self.params.is_empty() || shape.get(axis) != Some(&self.params.len().into()))
        {
            return refuse(format!("{} scales do not fit axis {axis} of shape {shape:?}", self.params.len()));
        }
        let (least, greatest) = data_type.limits();
        for &QuantParams { scale, zero_point } in self.params() {
            if !(scale.is_finite() && scale >= 0.0) {
                return refuse(format!("quantization scale {scale} is negative or not finite"));
            }
            if !(least..=greatest).contains(&zero_point.into()) {
                return refuse(format!("zero point {zero_point} is outside the range of {data_type}"));
            }
        }
        Ok(())
    }
}
