use std::sync::Arc;

use crate::{DataType, Error};

/// Evenly spaced real numbers: the integer `q` stands for `scale * (q - zero_point)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    /// The distance between neighbours.
    pub scale: f32,
    /// The integer that stands for zero.
    pub zero_point: i32,
}

impl Grid {
    /// Integers that stand for themselves.
    pub const UNIT: Self = Self { scale: 1.0, zero_point: 0 };

    /// The int8 grid to which dynamic-range quantization rounds values between two extremes. It always holds zero, and
    /// has that in its middle unless it is `asymmetric`.
    #[doc(hidden)]
    pub fn for_range(least: f32, greatest: f32, asymmetric: bool) -> Self {
        let least = f64::from(least.min(0.0));
        let greatest = f64::from(greatest.max(0.0));
        let scale = if asymmetric { (greatest - least) / 255.0 } else { greatest.max(-least) / 127.0 };
        let zero_point = if asymmetric { (-128.0 - least / scale).round() as i8 } else { 0 };
        Self { scale: (scale as f32).max(f32::MIN_POSITIVE), zero_point: zero_point.into() }
    }

    /// The nearest integer of the type, with halves rounded away from zero.
    pub fn quantize(self, real: f32, data_type: DataType) -> i64 {
        let (least, greatest) = data_type.limits();
        ((real / self.scale).round() as i64).saturating_add(self.zero_point.into()).clamp(least, greatest)
    }

    /// The real number that an integer stands for.
    pub fn dequantize(self, stored: i64) -> f32 {
        (f64::from(self.scale) * (stored as f64 - f64::from(self.zero_point))) as f32
    }
}

/// What a tensor's integers stand for: one [`Grid`] for all of them, or one for each position along an axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantization {
    grids: Arc<[Grid]>,
    axis: Option<usize>,
}

impl Quantization {
    /// One scale and one zero point for the whole tensor.
    pub fn per_tensor(scale: f32, zero_point: i32) -> Self {
        Self { grids: Arc::new([Grid { scale, zero_point }]), axis: None }
    }

    /// One grid for each position along `axis`. A single grid serves the whole tensor.
    pub fn per_channel(axis: usize, grids: impl IntoIterator<Item = Grid>) -> Self {
        let grids: Arc<[Grid]> = grids.into_iter().collect();
        Self { axis: (grids.len() != 1).then_some(axis), grids }
    }

    /// The axis along which the grids differ, if they do.
    pub fn axis(&self) -> Option<usize> {
        self.axis
    }

    /// All grids: one, or one for each channel.
    pub fn grids(&self) -> &[Grid] {
        &self.grids
    }

    pub(crate) fn check(&self, shape: &[usize], data_type: DataType) -> Result<(), Error> {
        let refuse = |reason| Err(Error::Tensor(reason));
        if !data_type.is_integer() {
            return refuse(format!("a {data_type} tensor cannot be quantized"));
        }
        if let Some(axis) = self.axis
            && (self.grids.is_empty() || shape.get(axis) != Some(&self.grids.len()))
        {
            return refuse(format!("{} scales do not fit axis {axis} of shape {shape:?}", self.grids.len()));
        }
        let (least, greatest) = data_type.limits();
        for &Grid { scale, zero_point } in self.grids() {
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
