//! The floats in which the functions of element-wise layers are evaluated.

use num_traits::{Float, FloatConst};

/// `f32` or `f64`, with the functions that `std` lacks or computes by formulas that overflow.
pub(super) trait FloatMath: Float + FloatConst + Into<f64> {
    /// The nearest value.
    fn of(number: impl Into<f64>) -> Self;
    fn round_to_even(self) -> Self;
    fn erf(self) -> Self;
    fn erfc(self) -> Self;
    fn arsinh(self) -> Self;
    fn arcosh(self) -> Self;
    fn artanh(self) -> Self;
}

macro_rules! float_math {
    ($($float:ty),*) => {$(
        impl FloatMath for $float {
            #[inline]
            fn of(number: impl Into<f64>) -> Self {
                number.into() as Self
            }

            fn round_to_even(self) -> Self {
                self.round_ties_even()
            }

            fn erf(self) -> Self {
                libm::Libm::<Self>::erf(self)
            }

            fn erfc(self) -> Self {
                libm::Libm::<Self>::erfc(self)
            }

            fn arsinh(self) -> Self {
                libm::Libm::<Self>::asinh(self)
            }

            fn arcosh(self) -> Self {
                // `libm` gives numbers for some negative arguments.
                if self < 1.0 { Self::NAN } else { libm::Libm::<Self>::acosh(self) }
            }

            fn artanh(self) -> Self {
                libm::Libm::<Self>::atanh(self)
            }
        }
    )*};
}

float_math!(f32, f64);
