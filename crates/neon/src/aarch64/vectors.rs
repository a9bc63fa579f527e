//! The engine's vector operations in NEON.

use std::arch::aarch64::*;
use std::arch::asm;
use std::marker::PhantomData;
use std::mem::transmute;

use ulna_core::f16;
use ulna_cpu_engine::{DepthwiseKernel, Floats, Requantization, Simd};

use super::float_taps::PairTaps;
use super::{Tier, Vectors};

// SAFETY: only `kernels` and `assume` make a value, and each load and store is of whole, unaligned vectors.
unsafe impl<T: Tier> Floats for Vectors<T> {
    const LANES: usize = 4;
    const REGISTERS: usize = 32;
    const PREFERS_LOADS: bool = true;
    type Element = f32;
    type Vector = float32x4_t;

    unsafe fn assume() -> Self {
        Self { in_order: false, tier: PhantomData }
    }

    #[inline(always)]
    fn vectorize<R>(self, code: impl FnOnce() -> R) -> R {
        // SAFETY: `self` proves the tier's instructions.
        unsafe { T::vectorize(code) }
    }

    #[inline(always)]
    fn pinned(self, value: float32x4_t) -> float32x4_t {
        pinned(value)
    }

    fn depthwise(self) -> DepthwiseKernel {
        DepthwiseKernel::new::<Self, PairTaps>(self)
    }

    ulna_cpu_engine::intrinsics! {
        unsafe:
        fn splat(value: f32) -> float32x4_t { vdupq_n_f32(value) }
        fn add(a: float32x4_t, b: float32x4_t) -> float32x4_t { vaddq_f32(a, b) }
        fn sub(a: float32x4_t, b: float32x4_t) -> float32x4_t { vsubq_f32(a, b) }
        fn mul(a: float32x4_t, b: float32x4_t) -> float32x4_t { vmulq_f32(a, b) }
        fn div(a: float32x4_t, b: float32x4_t) -> float32x4_t { vdivq_f32(a, b) }
        fn mul_add(a: float32x4_t, b: float32x4_t, c: float32x4_t) -> float32x4_t { vfmaq_f32(c, a, b) }
        fn min(a: float32x4_t, b: float32x4_t) -> float32x4_t { vminq_f32(a, b) }
        fn max(a: float32x4_t, b: float32x4_t) -> float32x4_t { vmaxq_f32(a, b) }
        fn if_negative(test: float32x4_t, negative: float32x4_t, otherwise: float32x4_t) -> float32x4_t {
            vbslq_f32(vcltzq_f32(test), negative, otherwise)
        }
    }

    ulna_cpu_engine::intrinsics! {
        unsafe fn load(from: *const f32) -> float32x4_t { vld1q_f32(from) }
        unsafe fn store(to: *mut f32, value: float32x4_t) { vst1q_f32(to, value) }
    }
}

// SAFETY: likewise.
unsafe impl<T: Tier> Simd for Vectors<T> {
    const HAS_WIDENING_PRODUCTS: bool = true;
    type I32 = int32x4_t;

    /// Accumulators are rescaled by one rounding multiplication in fixed point. The factor is off by at most 2⁻³², and so a
    /// result by less than half an LSB.
    fn encode_scale(scale: f64) -> i32 {
        (scale * f64::from(1u32 << 31)).round() as i32
    }

    ulna_cpu_engine::intrinsics! {
        unsafe:
        fn abs(a: float32x4_t) -> float32x4_t { vabsq_f32(a) }
        fn sqrt(a: float32x4_t) -> float32x4_t { vsqrtq_f32(a) }
        fn shift_into_exponent(a: float32x4_t) -> float32x4_t {
            vreinterpretq_f32_s32(vshlq_n_s32::<23>(vreinterpretq_s32_f32(a)))
        }
        fn sum_lanes(a: float32x4_t) -> f32 { vaddvq_f32(a) }
        fn sum_lanes_x4(v: [float32x4_t; 4]) -> [f32; 4] {
            transmute::<float32x4_t, [f32; 4]>(vpaddq_f32(vpaddq_f32(v[0], v[1]), vpaddq_f32(v[2], v[3])))
        }
        fn max_lane(a: float32x4_t) -> f32 { vmaxvq_f32(a) }
        fn sub_i32(a: int32x4_t, b: int32x4_t) -> int32x4_t { vsubq_s32(a, b) }
        fn bit_fields(a: int32x4_t, shift: i32, mask: i32) -> int32x4_t {
            if (shift, mask) == (4, 0x0f0f_0f0f) {
                return vreinterpretq_s32_u8(vshrq_n_u8::<4>(vreinterpretq_u8_s32(a)));
            }
            vandq_s32(vshlq_s32(a, vdupq_n_s32(-shift)), vdupq_n_s32(mask))
        }
        fn to_f32(a: int32x4_t) -> float32x4_t { vcvtq_f32_s32(a) }
        fn round(a: float32x4_t) -> int32x4_t { vcvtnq_s32_f32(a) }
        fn rescale(acc: int32x4_t, scales: int32x4_t) -> int32x4_t { vqrdmulhq_s32(acc, scales) }
    }

    ulna_cpu_engine::intrinsics! {
        unsafe fn store_as_i8(to: *mut i8, value: int32x4_t) {
            let bytes = vmovn_s16(vcombine_s16(vmovn_s32(value), vdup_n_s16(0)));
            to.cast::<i32>().write_unaligned(vget_lane_s32::<0>(vreinterpret_s32_s8(bytes)))
        }
        unsafe fn store_as_i16(to: *mut i16, value: int32x4_t) { to.cast::<int16x4_t>().write_unaligned(vmovn_s32(value)) }
        unsafe fn load_f16(from: *const f16) -> float32x4_t {
            let wide;
            asm!("fcvtl {0:v}.4s, {1:v}.4h", out(vreg) wide, in(vreg) vld1_u16(from.cast()), options(pure, nomem, nostack));
            wide
        }
        unsafe fn load_i32(from: *const i32) -> int32x4_t { vld1q_s32(from) }
        unsafe fn store_i32(to: *mut i32, value: int32x4_t) { vst1q_s32(to, value) }
        unsafe fn load_i8(from: *const i8) -> int32x4_t { vmovl_s16(vget_low_s16(vmovl_s8(load_four_bytes(from)))) }
        unsafe fn load_i8x4(from: *const i8) -> [int32x4_t; 4] {
            let bytes = vld1q_s8(from);
            let (low, high) = (vmovl_s8(vget_low_s8(bytes)), vmovl_high_s8(bytes));
            [vmovl_s16(vget_low_s16(low)), vmovl_high_s16(low), vmovl_s16(vget_low_s16(high)), vmovl_high_s16(high)]
        }
        unsafe fn scaled_products(from: [*const i8; 2], zero_points: [i8; 2], scale: i32) -> [int32x4_t; 4] {
            let (a, b) = (load_centred(from[0], zero_points[0]), load_centred(from[1], zero_points[1]));
            let mut results = [vdupq_n_s32(0); 4];
            for half in 0..2 {
                results[2 * half] = vqrdmulhq_n_s32(vmull_s16(vget_low_s16(a[half]), vget_low_s16(b[half])), scale);
                results[2 * half + 1] = vqrdmulhq_n_s32(vmull_high_s16(a[half], b[half]), scale);
            }
            results
        }
        unsafe fn weighted_sums(from: [*const i8; 2], zero_points: [i8; 2], weights: [i16; 2], shift: i32) -> [int32x4_t; 4] {
            let (a, b) = (load_centred(from[0], zero_points[0]), load_centred(from[1], zero_points[1]));
            let mut results = [vdupq_n_s32(0); 4];
            for half in 0..2 {
                let low = vmlal_n_s16(vmull_n_s16(vget_low_s16(a[half]), weights[0]), vget_low_s16(b[half]), weights[1]);
                let high = vmlal_high_n_s16(vmull_high_n_s16(a[half], weights[0]), b[half], weights[1]);
                results[2 * half] = vrshlq_s32(low, vdupq_n_s32(-shift));
                results[2 * half + 1] = vrshlq_s32(high, vdupq_n_s32(-shift));
            }
            results
        }
    }

    #[inline(always)]
    unsafe fn store_i8x4<const RUN: usize>(
        self,
        to: [*mut i8; 4],
        values: [int32x4_t; 4],
        requantization: Requantization,
    ) {
        // SAFETY: the caller vouches for the pointers.
        unsafe {
            let zero_point = vdupq_n_s16(requantization.zero_point.into());
            let low = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(values[0]), values[1]), zero_point);
            let high = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(values[2]), values[3]), zero_point);
            let bytes = vmaxq_s8(vqmovn_high_s16(vqmovn_s16(low), high), vdupq_n_s8(requantization.min));
            let bytes = vminq_s8(bytes, vdupq_n_s8(requantization.max));
            match RUN {
                4 => vst1q_s8(to[0], bytes),
                2 => {
                    vst1_s8(to[0], vget_low_s8(bytes));
                    to[1].cast::<f64>().write_unaligned(vgetq_lane_f64::<1>(vreinterpretq_f64_s8(bytes)));
                }
                _ => {
                    let runs: [f32; 4] = transmute(bytes);
                    for run in 0..4 {
                        to[run].cast::<f32>().write_unaligned(runs[run]);
                    }
                }
            }
        }
    }

    #[inline(always)]
    #[allow(clippy::missing_transmute_annotations, reason = "each intrinsic names its type")]
    fn zip<const SIZE: usize>(self, a: [u8; 16], b: [u8; 16]) -> [[u8; 16]; 2] {
        // SAFETY: any bytes are a vector.
        unsafe {
            match SIZE {
                1 => transmute(vzipq_u8(transmute(a), transmute(b))),
                2 => transmute(vzipq_u16(transmute(a), transmute(b))),
                _ => transmute(vzipq_u32(transmute(a), transmute(b))),
            }
        }
    }

    #[inline(always)]
    fn shuffle(self, bytes: [u8; 16], positions: [u8; 16]) -> [u8; 16] {
        // SAFETY: `self` proves the features, and any bytes are a vector.
        unsafe { std::mem::transmute(vqtbl1q_u8(vld1q_u8(bytes.as_ptr()), vld1q_u8(positions.as_ptr()))) }
    }

    #[inline(always)]
    fn look_up(self, table: &[u8; 256], input: &[u8], output: &mut [u8]) {
        let (blocks, rest) = input[..output.len()].as_chunks::<16>();
        let (results, last) = output.as_chunks_mut::<16>();
        // SAFETY: every access is to a whole array.
        unsafe {
            let quarters = [0, 64, 128, 192].map(|start| vld1q_u8_x4(table[start..].as_ptr()));
            for (block, result) in blocks.iter().zip(results) {
                // A lookup gives zero for each byte whose index is outside its quarter.
                let index = vld1q_u8(block.as_ptr());
                let mut found = vqtbl4q_u8(quarters[0], index);
                for quarter in 1..4 {
                    let within = veorq_u8(index, vdupq_n_u8(64 * quarter as u8));
                    found = vorrq_u8(found, vqtbl4q_u8(quarters[quarter], within));
                }
                vst1q_u8(result.as_mut_ptr(), found);
            }
        }
        last.iter_mut().zip(rest).for_each(|(result, &byte)| *result = table[usize::from(byte)]);
    }
}

/// Sixteen bytes less a zero point.
#[inline(always)]
unsafe fn load_centred(from: *const i8, zero_point: i8) -> [int16x8_t; 2] {
    // SAFETY: the caller vouches for the pointer.
    unsafe {
        let (bytes, zero_points) = (vld1q_s8(from), vdupq_n_s8(zero_point));
        // The intrinsic for the high half becomes two instructions.
        let high;
        asm!("ssubl2 {:v}.8h, {:v}.16b, {:v}.16b", lateout(vreg) high, in(vreg) bytes, in(vreg) zero_points, options(pure, nomem, nostack));
        [vsubl_s8(vget_low_s8(bytes), vget_low_s8(zero_points)), high]
    }
}

/// See [`Floats::pinned`].
#[inline(always)]
pub fn pinned(mut value: float32x4_t) -> float32x4_t {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {0:v} */", inout(vreg) value, options(nomem, nostack, preserves_flags)) };
    value
}

/// Four bytes, in the low half.
#[inline(always)]
pub unsafe fn load_four_bytes(from: *const i8) -> int8x8_t {
    // SAFETY: the caller vouches for the pointer.
    unsafe { vreinterpret_s8_f32(vset_lane_f32::<0>(from.cast::<f32>().read_unaligned(), vdup_n_f32(0.0))) }
}

/// Eight bytes, in the low half.
#[inline(always)]
pub unsafe fn load_half(from: *const i8) -> int8x16_t {
    // SAFETY: the caller vouches for the pointer.
    unsafe { vcombine_s8(vld1_s8(from), vdup_n_s8(0)) }
}
