//! The arithmetic and the index maps that are part of what layers mean, so that all backends must compute them alike.

mod blend;
pub mod fixed_point;
mod keys;
mod layout;
mod rearrangement;
mod span;
pub mod tolerance;
mod update;

pub use self::blend::Blend;
pub use self::keys::{Key, Keys};
pub use self::layout::channels_last_twin;
pub use self::rearrangement::Rearrangement;
pub use self::span::{padding_for_same, span};
pub use self::update::{CacheRows, update_runs};
use crate::QuantParams;

/// The int8 parameters with which dynamic-range quantization rounds values in `min..=max`. Zero is always in range,
/// and in its middle unless they are `asymmetric`.
#[inline]
pub fn dynamic_quant_params(min: f32, max: f32, asymmetric: bool) -> QuantParams {
    let min = f64::from(min.min(0.0));
    let max = f64::from(max.max(0.0));
    let scale = if asymmetric { (max - min) / 255.0 } else { max.max(-min) / 127.0 };
    let zero_point = if asymmetric { (-128.0 - min / scale).round() as i8 } else { 0 };
    QuantParams { scale: (scale as f32).max(f32::MIN_POSITIVE), zero_point: zero_point.into() }
}

/// What a quantized byte, less its zero point, counts as in a comparison. LiteRT rounds it to 256ths.
pub fn in_256ths(scale: f32) -> impl Fn(i64) -> i64 {
    let scale = fixed_point::Multiplier::new(scale.into());
    move |centered| scale.apply(centered << 8)
}

/// Adding an attention score to a number below this leaves that as it is, and its weight is zero.
pub const MASKED: f32 = -1e30;
