//! From an image's values to an input's.

use ulna_core::{DataType, TensorInfo};

use crate::Error;
use crate::error::require;

/// Makes `(value - mean) / std` of an image's values, which run from 0 to 255.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Normalization {
    /// One number, or one for each channel.
    pub mean: Vec<f32>,
    /// Likewise.
    pub std: Vec<f32>,
}

impl Normalization {
    /// Each has one number, or one for each channel.
    pub fn new(mean: impl Into<Vec<f32>>, std: impl Into<Vec<f32>>) -> Self {
        Self { mean: mean.into(), std: std.into() }
    }

    /// What is used where nothing says otherwise: -1 to 1 for floats, and the whole range of 8-bit numbers.
    pub fn usual_for(input: &TensorInfo) -> Self {
        let params = input.quant_params();
        let (mean, std) = match input.data_type() {
            DataType::U8 => (params.zero_point as f32, 1.0 / params.scale),
            DataType::I8 => (params.zero_point as f32 + 128.0, 1.0 / params.scale),
            other if other.is_float() || input.is_quantized() => (127.5, 127.5),
            _ => (0.0, 1.0),
        };
        Self::new([mean], [std])
    }

    /// The mean and the deviation of each channel.
    pub(crate) fn per_channel(&self, channels: usize) -> Result<Vec<(f32, f32)>, Error> {
        let each = |name: &str, values: &[f32]| {
            require!(
                values.iter().all(|value| value.is_finite()),
                Unsuitable,
                "the {name} must be finite, but is {values:?}"
            );
            let count = values.len();
            require!(
                count == 1 || count == channels,
                Unsuitable,
                "the {name} has {count} numbers, but the input has {channels} channels"
            );
            Ok(values.repeat(channels / count))
        };
        require!(!self.std.contains(&0.0), Unsuitable, "the deviation must not be zero");
        Ok(each("mean", &self.mean)?.into_iter().zip(each("deviation", &self.std)?).collect())
    }

    /// Whether an input can hold most of the values from black to white. Some quantized models declare the figures of
    /// the float model that they were made of, and take the bytes as they are.
    pub(crate) fn suits(&self, input: &TensorInfo) -> bool {
        let Some(&(mean, std)) =
            self.per_channel(self.mean.len().max(self.std.len()).max(1)).ok().as_deref().and_then(<[_]>::first)
        else {
            return false;
        };
        let stored = |value: f32| input.quant_params().quantize((value - mean) / std, input.data_type());
        input.data_type().is_float() || stored(255.0).abs_diff(stored(0.0)) > 160
    }
}
