//! The loops that exist for floats of either width.

use fastrand::Rng;
use ulna_core::f16;
use ulna_core::layers::{BinaryOperation, Clamp};
use ulna_core::semantics::Blend;

use super::loops::{LENGTHS, filled};
use super::{assert_near, floats, rounded, widened};
use crate::gemm::Activation;
use crate::kernels::float::FloatKernels;
use crate::{Float, Kernels};

/// Those in `f32`.
pub fn f32_loops(kernels: &'static dyn Kernels) {
    float_loops(kernels.floats(), 1e-6);
}

/// Those in `f16`, and the conversions, if the processor has them.
pub fn f16_loops(kernels: &'static dyn Kernels) {
    let Some(halves) = kernels.halves() else { return };
    float_loops::<f16>(halves, 2e-3);
    let mut random = Rng::with_seed(12);
    for len in LENGTHS {
        let mut wide = floats(&mut random, len);
        wide[len / 2] = [65_519.0, 65_520.0, 1e-7, f32::NEG_INFINITY][len % 4];
        let narrow = filled(len, |found| halves.narrow(&wide, found));
        assert_eq!(narrow, rounded::<f16>(&wide));
        assert_eq!(filled(len, |found| halves.widen(&narrow, found)), widened(&narrow));
    }
}

fn float_loops<T: Float>(kernels: &dyn FloatKernels<T>, tolerance: f32) {
    use BinaryOperation::{Add, Div, FloorMod, Maximum, Minimum, Mul, SqDiff, Sub};
    let mut random = Rng::with_seed(6);
    for len in LENGTHS {
        let pixels = rounded::<T>(&floats(&mut random, 2 * len));
        let (a, b) = pixels.split_at(len);
        let check = |case: &str, kernel: &dyn Fn(&mut [T]), model: &dyn Fn(f32, f32) -> f32| {
            let expected: Vec<_> =
                a.iter().zip(b).map(|(&a, &b)| T::nearest(model(a.into(), b.into())).into()).collect();
            assert_near(&widened(&filled(len, kernel)), &expected, tolerance, (case, len));
        };
        for operation in [Add, Sub, Mul, Div, Maximum, Minimum, SqDiff, FloorMod] {
            let clamp = [Clamp::NONE, Clamp::RELU6][len % 2];
            let model = |a, b| clamp.apply(operation.evaluate(a, b));
            check(&format!("{operation:?}"), &|found| kernels.binary(operation, clamp, a, b, found), &model);
        }
        let leaky = |x: f32, slope: f32| if x < 0.0 { x * slope } else { x };
        check("PReLU", &|found| kernels.prelu(a, b, found), &leaky);
        check("leaky", &|found| kernels.activate(Activation::Leaky(0.25), a, found), &|x, _| leaky(x, 0.25));
        let clamp = Clamp { min: -1.0, max: 0.5 };
        check("clamp", &|found| kernels.activate(Activation::Clamp(clamp), a, found), &|x, _| clamp.apply(x));
        let wide: Vec<_> = a.iter().map(|&x| T::nearest(4.0 * x.into())).collect();
        let hard_swish = |x: f32, _| 4.0 * x * (4.0 * x + 3.0).clamp(0.0, 6.0) / 6.0;
        check("hard-swish", &|found| kernels.activate(Activation::HardSwish, &wide, found), &hard_swish);
        for activation in
            [Activation::Clamp(Clamp::RELU), Activation::Clamp(clamp), Activation::Leaky(0.25), Activation::HardSwish]
        {
            let found = filled(len, |found| kernels.activate(activation, &vec![T::nearest(f32::NAN); len], found));
            assert!(widened(&found).iter().all(|value| value.is_nan()), "{activation:?} loses NaN");
        }

        let blend = |a: f32, b: f32| 0.25 * a + 0.75 * b;
        check("rows", &|found| kernels.blend_rows(0.25, b, a, found), &blend);
        check("each", &|found| kernels.blend_each(&vec![T::nearest(0.25); len], b, a, found), &blend);
        if len >= kernels.lanes() {
            let blends = [Blend { first: 1, second: 0, weight: 0.25 }];
            check("pixels", &|found| kernels.blend_pixels(&blends, &pixels, found), &blend);
        }
    }
}
