//! How far two tensors lie apart.

use std::fmt;

use ulna_core::{DataType, Object, Tensor};

/// The largest error of any element of a tensor. It is infinite where only one of two floats is NaN or infinite,
/// or where shapes that depend on the data differ.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Difference {
    /// In dequantized values.
    pub absolute: f64,
    /// As a share of the reference's largest finite magnitude. A reduction's terms may cancel, so for one that is taken
    /// to be at least a thousandth of their largest.
    pub relative: f64,
    /// In LSBs, if the stored numbers are integers or bools.
    pub steps: Option<u64>,
}

impl Difference {
    /// Both tensors have the same encoding. `terms` is what the reference is a reduction of, if it is one.
    pub(crate) fn between(reference: &Tensor, candidate: &Tensor, terms: Option<&Tensor>) -> Self {
        if reference.shape() != candidate.shape() || !are_alike(reference.objects(), candidate.objects()) {
            return Self { absolute: f64::INFINITY, relative: f64::INFINITY, steps: None };
        }
        let (expected, found) = (reference.to_f64(), candidate.to_f64());
        let absolute = expected.iter().zip(&found).map(|(&a, &b)| distance(a, b)).fold(0.0, f64::max);
        let largest = magnitude(&expected).max(terms.map_or(0.0, |terms| magnitude(&terms.to_f64()) / 1000.0));
        let is_counted = reference.data_type().is_integer() || reference.data_type() == DataType::Bool;
        let lsbs = is_counted.then(|| {
            reference.to_i64().into_iter().zip(candidate.to_i64()).map(|(a, b)| a.abs_diff(b)).max().unwrap_or(0)
        });
        Self { absolute, relative: absolute / largest, steps: lsbs }
    }
}

/// Strings must be equal. The numbers in sequences and maps are judged where they are computed.
fn are_alike(reference: &[Object], candidate: &[Object]) -> bool {
    reference.iter().zip(candidate).all(|pair| !matches!(pair, (Object::String(a), Object::String(b)) if a != b))
}

fn distance(a: f64, b: f64) -> f64 {
    match (a.is_nan(), b.is_nan()) {
        (false, false) if a != b => (a - b).abs(),
        (true, false) | (false, true) => f64::INFINITY,
        _ => 0.0,
    }
}

/// The largest finite magnitude; never zero.
fn magnitude(values: &[f64]) -> f64 {
    values.iter().map(|x| x.abs()).filter(|x| x.is_finite()).fold(f32::MIN_POSITIVE.into(), f64::max)
}

/// The LSBs if there are any, or else the relative error.
impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.steps {
            Some(1) => f.write_str("1 LSB"),
            Some(lsbs) => write!(f, "{lsbs} LSBs"),
            None if self.relative == 0.0 => f.write_str("0"),
            None => write!(f, "{:.1e}", self.relative),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_left_of_terms_that_cancel_is_judged_by_the_terms() {
        let vector = |values: &[f32]| Tensor::from_values([values.len()], values).unwrap();
        let sum = vector(&[0.25]);
        let other_sum = vector(&[0.5]);
        let terms = vector(&[1e6, -1e6]);
        assert_eq!(Difference::between(&sum, &other_sum, None).relative, 1.0);
        assert_eq!(Difference::between(&sum, &other_sum, Some(&terms)).relative, 0.00025);
    }
}
