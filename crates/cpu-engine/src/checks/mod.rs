//! Holds an instruction set's kernels to scalar models, at every edge size and at extreme values, with every buffer
//! against a guard page. The backends' tests call these. Each function panics at the first difference.

mod blocks;
mod gemm;
pub mod guard_pages;
mod isolated;
mod loops;
mod panels;
mod unit;
mod widths;
mod windows;

pub use self::blocks::prompt_tiles;
pub use self::gemm::{bf16_gemm, f16_gemm, f32_gemm, i8_gemm};
pub use self::isolated::Isolated;
pub use self::loops::{conversions, elementwise, pieces, reductions, transpositions};
pub use self::panels::byte_panels;
pub use self::unit::matrix_unit;
pub use self::widths::{f16_loops, f32_loops};
pub use self::windows::{depthwise, pooling, winograd};
use crate::{Float, Kernels};

/// Writes the tests of a backend that is made of the engine. `$kernels` gives its kernels, or why there are none.
#[macro_export]
macro_rules! backend_tests {
    ($backend:expr, $kernels:expr) => {
        use $crate::checks::guard_pages;

        #[global_allocator]
        static ALLOCATOR: guard_pages::GuardedAllocator = guard_pages::GuardedAllocator;

        #[test]
        #[cfg(unix)]
        fn guard_pages_fault() {
            guard_pages::guard_pages_fault();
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

/// Writes a `#[test]` for each check of one processor tier, or for each of those that are named, and one that says
/// whether they ran.
#[macro_export]
macro_rules! tier_tests {
    ($tier:literal, $kernels:expr) => {
        $crate::tier_tests!($tier, $kernels;
            f32_gemm f16_gemm bf16_gemm i8_gemm depthwise winograd pooling
            f32_loops f16_loops elementwise conversions reductions transpositions pieces byte_panels prompt_tiles);

        #[test]
        fn conforms_between_guard_pages() {
            $crate::checks::with($kernels, |kernels| {
                ulna_conformance::Suite::new().run(&$crate::checks::Isolated(kernels)).assert_passed();
                if kernels.halves().is_some() {
                    ulna_conformance::Suite::new().only("F32").allow_f16().run(&$crate::checks::Isolated(kernels)).assert_passed();
                }
            });
        }
    };
    ($tier:literal, $kernels:expr; $($check:ident)*) => {
        #[test]
        fn is_announced() {
            $crate::checks::announce($tier, $kernels);
        }

        $(#[test]
        fn $check() {
            $crate::checks::with($kernels, |kernels| {
                for side in $crate::checks::guard_pages::Side::BOTH {
                    $crate::checks::guard_pages::guarded(side, || $crate::checks::$check(kernels));
                }
            });
        })*
    };
}

/// Runs a check, if the processor has the kernels.
pub fn with(kernels: Result<&'static dyn Kernels, String>, check: impl FnOnce(&'static dyn Kernels)) {
    if let Ok(kernels) = kernels {
        check(kernels);
    }
}

/// Says whether a tier's checks run. It writes past the test harness, which hides the output of a test that passes.
pub fn announce(tier: &str, kernels: Result<&'static dyn Kernels, String>) {
    let line = match kernels {
        Ok(kernels) => {
            assert!(tier.starts_with(kernels.name()), "{tier} is tested with the kernels of {}", kernels.name());
            format!("\ntier ran: {tier}\n")
        }
        Err(reason) => format!("\ntier skipped: {tier}: {reason}\n"),
    };
    std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).expect("stderr can be written");
}

fn floats(random: &mut fastrand::Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| random.f32() * 4.0 - 2.0).collect()
}

fn rounded<T: Float>(values: &[f32]) -> Vec<T> {
    values.iter().copied().map(T::nearest).collect()
}

fn widened<T: Float>(values: &[T]) -> Vec<f32> {
    values.iter().copied().map(T::into).collect()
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
fn assert_rounded(
    found: &[i8],
    exact: &[f64],
    requantization: crate::Requantization,
    slack: f64,
    case: impl std::fmt::Debug,
) {
    for (at, (&found, exact)) in found.iter().zip(exact).enumerate() {
        let exact =
            (exact + f64::from(requantization.zero_point)).clamp(requantization.min.into(), requantization.max.into());
        assert!((f64::from(found) - exact).abs() <= 0.5 + slack, "{case:?}: element {at} is {found}, expected {exact}");
    }
}
