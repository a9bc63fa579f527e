//! Holds an instruction set's kernels to scalar models, at every edge size and at extreme values.
//! The backends' tests call these. Each function panics at the first difference.

mod loops;
mod products;
mod windows;

pub use self::loops::{conversions, elementwise, reductions};
pub use self::products::{float_products, half_products, integer_products};
pub use self::windows::{depthwise, pooling, winograd};

/// Writes a `#[test]` for each check. `$kernels` gives the kernels, or the reason why there are none.
#[macro_export]
macro_rules! kernel_tests {
    ($kernels:expr) => {
        $crate::kernel_tests!($kernels; float_products half_products integer_products depthwise winograd pooling elementwise conversions reductions);
    };
    ($kernels:expr; $($check:ident)*) => {$(
        #[test]
        fn $check() {
            match $kernels {
                Ok(kernels) => $crate::checks::$check(kernels),
                Err(reason) => eprintln!("skipped: {reason}"),
            }
        }
    )*};
}

fn floats(random: &mut fastrand::Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| random.f32() * 4.0 - 2.0).collect()
}

/// Random bytes, or in every third call only the two extremes, or only the least.
fn bytes(random: &mut fastrand::Rng, count: usize) -> Vec<i8> {
    let kind = random.u8(0..3);
    (0..count)
        .map(|_| [random.i8(..), if random.bool() { i8::MIN } else { i8::MAX }, i8::MIN][usize::from(kind)])
        .collect()
}

/// Equal infinities, and two NaNs, are near each other.
#[track_caller]
fn assert_near(found: &[f32], expected: &[f32], tolerance: f32, case: impl std::fmt::Debug) {
    assert_eq!(found.len(), expected.len(), "{case:?}");
    for (at, (&found, &expected)) in found.iter().zip(expected).enumerate() {
        let near = found == expected
            || found.is_nan() && expected.is_nan()
            || (found - expected).abs() <= tolerance * expected.abs().clamp(1.0, f32::MAX);
        assert!(near, "{case:?}: element {at} is {found}, expected {expected}");
    }
}

/// Each stored number must be a nearest one to its exact value, give or take `slack`.
#[track_caller]
fn assert_rounded(found: &[i8], exact: &[f64], narrowing: crate::Narrowing, slack: f64, case: impl std::fmt::Debug) {
    for (at, (&found, exact)) in found.iter().zip(exact).enumerate() {
        let exact = (exact + f64::from(narrowing.zero_point)).clamp(narrowing.min.into(), narrowing.max.into());
        assert!((f64::from(found) - exact).abs() <= 0.5 + slack, "{case:?}: element {at} is {found}, expected {exact}");
    }
}
