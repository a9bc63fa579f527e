//! Holds an instruction set's kernels to scalar models, at every edge size and at extreme values, with every buffer
//! against a guard page. The backends' tests call these. Each function panics at the first difference.

pub mod fence;
mod isolated;
mod loops;
mod products;
mod windows;

pub use self::isolated::Isolated;
pub use self::loops::{conversions, elementwise, reductions, transpositions};
pub use self::products::{float_products, half_products, integer_products};
pub use self::windows::{depthwise, pooling, winograd};
use crate::Kernels;

/// Writes all tests of a backend that is made of the engine. `$kernels` gives its kernels, or why there are none.
#[macro_export]
macro_rules! backend_tests {
    ($backend:expr, $kernels:expr) => {
        use $crate::checks::fence;

        #[global_allocator]
        static FENCE: fence::Fence = fence::Fence;

        $crate::kernel_tests!($kernels);

        #[test]
        #[cfg(unix)]
        fn the_fence_stands() {
            fence::the_fence_stands();
        }

        #[test]
        fn conforms() {
            $crate::checks::with($kernels, |_| {
                let report = ulna_conformance::Suite::new().run(&$backend);
                report.assert_passed();
                for kind in "Convolution2d DepthwiseConvolution2d FullyConnected Pooling2d Resize Softmax".split(' ') {
                    assert!(report.taken(kind) > 0, "no {kind} was taken");
                }
            });
        }
    };
}

/// Writes a `#[test]` for each check of some kernels, or for each of those that are named.
#[macro_export]
macro_rules! kernel_tests {
    ($kernels:expr) => {
        $crate::kernel_tests!($kernels; float_products half_products integer_products depthwise winograd);
        $crate::kernel_tests!($kernels; pooling elementwise conversions reductions transpositions);

        #[test]
        fn conforms_between_guard_pages() {
            $crate::checks::with($kernels, |kernels| {
                ulna_conformance::Suite::new().run(&$crate::checks::Isolated(kernels)).assert_passed();
            });
        }
    };
    ($kernels:expr; $($check:ident)*) => {$(
        #[test]
        fn $check() {
            $crate::checks::with($kernels, |kernels| {
                for side in $crate::checks::fence::Side::BOTH {
                    $crate::checks::fence::fenced(side, || $crate::checks::$check(kernels));
                }
            });
        }
    )*};
}

/// Runs a check, or says why it is skipped.
pub fn with(kernels: Result<&'static dyn Kernels, String>, check: impl FnOnce(&'static dyn Kernels)) {
    kernels.map_or_else(|reason| eprintln!("skipped: {reason}"), check);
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
