//! Vectors of `f16`, for those who ask for them: twice as many numbers in each instruction.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::convert::identity;
use std::mem::transmute;

use ulna_core::f16;
use ulna_cpu_engine::{
    DepthwiseKernel, FloatGemm, Floats, HalfIsa, HalfKernels, Microkernel, Prefetch, half_kernels, opaque_add,
};

use super::float_taps::PairTaps;
use super::lanes::{for_k, for_lanes};
use super::vectors::pinned;

/// Proof that the processor has `fp16`.
#[derive(Clone, Copy)]
struct Halves(());

pub fn kernels() -> Option<&'static dyn HalfKernels> {
    is_aarch64_feature_detected!("fp16").then(|| half_kernels(Halves(())))
}

/// Writes methods whose bodies are intrinsics. Those are inlined only into a function that has their feature itself.
macro_rules! operations {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) -> $result {
            #[inline]
            #[target_feature(enable = "fp16")]
            fn with_feature($($argument: $type),*) -> $result $body
            // SAFETY: `self` proves the feature.
            unsafe { with_feature($($argument),*) }
        }
    )*};
}

// SAFETY: only `kernels` and `assume` make a value, and each load and store is of whole, unaligned vectors.
unsafe impl Floats for Halves {
    const LANES: usize = 8;
    const PREFERS_LOADS: bool = true;
    type Element = f16;
    type Vector = float16x8_t;

    unsafe fn assume() -> Self {
        Self(())
    }

    #[inline(always)]
    fn vectorize<R>(self, code: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "fp16")]
        fn with_features<R>(code: impl FnOnce() -> R) -> R {
            code()
        }
        // SAFETY: `self` proves the feature.
        unsafe { with_features(code) }
    }

    fn depthwise(self) -> DepthwiseKernel {
        DepthwiseKernel::new::<Self, PairTaps>(self)
    }

    operations! {
        fn pinned(value: float16x8_t) -> float16x8_t { vreinterpretq_f16_f32(pinned(vreinterpretq_f32_f16(value))) }
        fn splat(value: f32) -> float16x8_t {
            let four = vcvt_f16_f32(vdupq_n_f32(value));
            vcombine_f16(four, four)
        }
        fn add(a: float16x8_t, b: float16x8_t) -> float16x8_t { vaddq_f16(a, b) }
        fn sub(a: float16x8_t, b: float16x8_t) -> float16x8_t { vsubq_f16(a, b) }
        fn mul(a: float16x8_t, b: float16x8_t) -> float16x8_t { vmulq_f16(a, b) }
        fn div(a: float16x8_t, b: float16x8_t) -> float16x8_t { vdivq_f16(a, b) }
        fn mul_add(a: float16x8_t, b: float16x8_t, c: float16x8_t) -> float16x8_t { vfmaq_f16(c, a, b) }
        fn min(a: float16x8_t, b: float16x8_t) -> float16x8_t { vminq_f16(a, b) }
        fn max(a: float16x8_t, b: float16x8_t) -> float16x8_t { vmaxq_f16(a, b) }
        fn if_negative(test: float16x8_t, negative: float16x8_t, otherwise: float16x8_t) -> float16x8_t {
            let [negative, otherwise] = [vreinterpretq_u16_f16(negative), vreinterpretq_u16_f16(otherwise)];
            vreinterpretq_f16_u16(vbslq_u16(vcltzq_f16(test), negative, otherwise))
        }
    }

    ulna_cpu_engine::intrinsics! {
        unsafe fn load(from: *const f16) -> float16x8_t { transmute::<uint16x8_t, float16x8_t>(vld1q_u16(from.cast())) }
        unsafe fn store(to: *mut f16, value: float16x8_t) { vst1q_u16(to.cast(), transmute::<float16x8_t, uint16x8_t>(value)) }
    }
}

// SAFETY: the microkernels have one format, and need only `fp16`.
unsafe impl HalfIsa for Halves {
    const MICROKERNELS: &[Microkernel] = &[
        Microkernel::float::<Self, Self, 6, 4>(),
        Microkernel::float::<Self, Self, 8, 2>(),
        Microkernel::float::<Self, Self, 8, 1>(),
    ];

    fn narrow(self, input: &[f32], output: &mut [f16]) {
        // SAFETY: `self` proves the feature, and both arrays have eight elements.
        self.convert(
            input,
            output,
            f16::from_f32,
            #[inline(always)]
            |from, to| unsafe {
                self.store(to.as_mut_ptr(), self.narrowed(vld1q_f32(from.as_ptr()), vld1q_f32(from[4..].as_ptr())));
            },
        );
    }

    fn widen(self, input: &[f16], output: &mut [f32]) {
        // SAFETY: likewise.
        self.convert(
            input,
            output,
            f16::to_f32,
            #[inline(always)]
            |from, to| unsafe {
                let [low, high] = self.widened(self.load(from.as_ptr()));
                vst1q_f32(to.as_mut_ptr(), low);
                vst1q_f32(to[4..].as_mut_ptr(), high);
            },
        );
    }
}

impl Halves {
    operations! {
        fn narrowed(low: float32x4_t, high: float32x4_t) -> float16x8_t { vcombine_f16(vcvt_f16_f32(low), vcvt_f16_f32(high)) }
        fn widened(all: float16x8_t) -> [float32x4_t; 2] { [vcvt_f32_f16(vget_low_f16(all)), vcvt_f32_f16(vget_high_f16(all))] }
    }

    /// Converts four vectors at a time, and what is left one by one.
    #[inline(always)]
    fn convert<I: Copy, O>(self, input: &[I], output: &mut [O], one: fn(I) -> O, eight: impl Fn(&[I; 8], &mut [O; 8])) {
        let (vectors, rest) = input[..output.len()].as_chunks::<8>();
        let (results, last) = output.as_chunks_mut::<8>();
        self.vectorize(
            #[inline(always)]
            move || {
                let (blocks, vectors) = vectors.as_chunks::<4>();
                let (result_blocks, results) = results.as_chunks_mut::<4>();
                for (&block, results) in blocks.iter().zip(result_blocks) {
                    for vector in 0..4 {
                        eight(&block[vector], &mut results[vector]);
                    }
                }
                for (vector, result) in vectors.iter().zip(results) {
                    eight(vector, result);
                }
            },
        );
        last.iter_mut().zip(rest).for_each(|(result, &value)| *result = one(value));
    }
}

#[inline]
#[target_feature(enable = "fp16")]
fn add_lane<const LANE: usize>(acc: &mut [float16x8_t], vector: usize, columns: uint16x8_t, values: uint16x8_t) {
    let mut sum = vreinterpretq_u16_f16(acc[vector]);
    // SAFETY: this only computes in registers.
    unsafe {
        asm!(
            "fmla {0:v}.8h, {1:v}.8h, {2:v}.h[{3}]",
            inout(vreg) sum,
            in(vreg) columns,
            in(vreg_low16) values,
            const LANE,
            options(nostack, preserves_flags),
        );
    }
    acc[vector] = vreinterpretq_f16_u16(sum);
}

// SAFETY: it reads `k` values of each row, and `k` rows of weights.
unsafe impl FloatGemm<Self> for Halves {
    #[inline(always)]
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        _: Self,
        acc: &mut [[float16x8_t; VECTORS]; ROWS],
        rows: [*const f16; ROWS],
        weights: *const f16,
        k: usize,
        _: &mut Prefetch,
    ) -> *const f16 {
        let (rows, mut weights) = (rows.map(<*const f16>::cast::<u16>), weights.cast::<u16>());
        // SAFETY: the caller vouches for `fp16`, for `k` values of each row, and for their weights.
        unsafe {
            let mut done = 0;
            for_k!(values = vld1q_u16, 8 of rows from done to k => {
                let load = |index: usize| vld1q_u16(weights.add(8 * index));
                for_lanes!([0 1 2 3 4 5 6 7], VECTORS, false, load, identity, add_lane, acc, values);
                weights = opaque_add(weights, 64 * VECTORS);
            });
            for_k!(values = load_first, 1 of rows from done to k => {
                let load = |index: usize| vld1q_u16(weights.add(8 * index));
                for_lanes!([0], VECTORS, false, load, identity, add_lane, acc, values);
                weights = opaque_add(weights, 8 * VECTORS);
            });
        }
        weights.cast()
    }
}

#[inline(always)]
unsafe fn load_first(from: *const u16) -> uint16x8_t {
    // SAFETY: the caller vouches for one number.
    unsafe { vsetq_lane_u16::<0>(*from, vdupq_n_u16(0)) }
}
