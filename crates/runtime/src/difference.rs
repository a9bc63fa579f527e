//! How far two tensors lie apart.

use std::fmt;

use ulna_core::{DataType, Tensor};

/// The largest error of any element of a tensor. It is infinite where only one of two floats is NaN or infinite.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Difference {
    /// In the real numbers that the tensors stand for.
    pub absolute: f64,
    /// As a share of the reference's largest finite magnitude.
    pub relative: f64,
    /// In stored numbers, if those are integers or bools.
    pub steps: Option<u64>,
}

impl Difference {
    /// Both tensors have the same shape and encoding.
    pub(crate) fn between(reference: &Tensor, candidate: &Tensor) -> Self {
        let (expected, found) = (reference.to_f32(), candidate.to_f32());
        let error = |(&a, &b): (&f32, &f32)| match (a.is_nan(), b.is_nan()) {
            (false, false) if a != b => (f64::from(a) - f64::from(b)).abs(),
            (true, false) | (false, true) => f64::INFINITY,
            _ => 0.0,
        };
        let absolute = expected.iter().zip(&found).map(error).fold(0.0, f64::max);
        let largest = expected.iter().map(|x| x.abs()).filter(|x| x.is_finite()).fold(f32::MIN_POSITIVE, f32::max);
        let is_counted = reference.data_type().is_integer() || reference.data_type() == DataType::Bool;
        let steps = is_counted.then(|| {
            reference.to_i64().into_iter().zip(candidate.to_i64()).map(|(a, b)| a.abs_diff(b)).max().unwrap_or(0)
        });
        Self { absolute, relative: absolute / f64::from(largest), steps }
    }
}

/// The steps if there are any, or else the relative error.
impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.steps {
            Some(1) => f.write_str("1 step"),
            Some(steps) => write!(f, "{steps} steps"),
            None if self.relative == 0.0 => f.write_str("0"),
            None => write!(f, "{:.1e}", self.relative),
        }
    }
}
