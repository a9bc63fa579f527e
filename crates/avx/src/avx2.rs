//! Vectors and tiles in AVX2.

use std::arch::x86_64::*;

use ulna_core::f16;
use ulna_cpu_engine::{
    BlockKernel, Broadcast, ConvertedTaps, DepthwiseKernel, Floats, GemmInstructions, Isa, Kernels, Microkernel, Pairs,
    Requantization, Simd, WidenedBroadcast,
};

use crate::blocks;
use crate::in_order::{in_order, integers_in_order};
use crate::vnni::{SaturatingPairs, Vnni};

/// Proof that the processor has AVX2, FMA and F16C.
#[derive(Clone, Copy)]
#[doc(hidden)]
pub struct Avx2 {
    vnni: bool,
}

impl Avx2 {
    pub fn detect() -> Result<&'static dyn Kernels, String> {
        let found =
            is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
        if found { Ok(&Self { vnni: false }) } else { Err("this processor lacks AVX2, FMA or F16C".into()) }
    }

    pub fn detect_with_vnni() -> Result<&'static dyn Kernels, String> {
        let found = is_x86_feature_detected!("avxvnni");
        Self::detect().and(if found { Ok(&Self { vnni: true }) } else { Err("this processor lacks AVX-VNNI".into()) })
    }
}

// SAFETY: each list has one format, and only instructions that `detect` found.
unsafe impl Isa for Avx2 {
    type Base = Self;

    fn i8_depthwise(self, _: i32) -> DepthwiseKernel {
        DepthwiseKernel::new::<Self, ConvertedTaps>(self)
    }

    fn base(self) -> Self {
        self
    }

    fn name(self) -> &'static str {
        if self.vnni { "AVX2 with VNNI" } else { "AVX2 with FMA" }
    }

    fn f32_microkernels(self) -> &'static [Microkernel] {
        const {
            &[
                Microkernel::float::<Self, Broadcast, 6, 2>(),
                Microkernel::float::<Self, Broadcast, 4, 3>(),
                Microkernel::float::<Self, Broadcast, 8, 1>(),
            ]
        }
    }

    fn bf16_microkernels(self) -> &'static [Microkernel] {
        const { &[Microkernel::float::<Self, WidenedBroadcast, 6, 2>()] }
    }

    fn block_kernels(self) -> &'static [BlockKernel] {
        if self.vnni { blocks::AVX2_VNNI } else { blocks::AVX2 }
    }

    fn i8_microkernels(self) -> &'static [Microkernel] {
        if self.vnni {
            const { &[Microkernel::integer::<Self, Vnni, 6, 2>(), Microkernel::integer::<Self, Vnni, 8, 1>()] }
        } else {
            const { &[Microkernel::integer::<Self, Pairs, 6, 2>(), Microkernel::integer::<Self, Pairs, 8, 1>()] }
        }
    }

    /// The vector of ones leaves no registers for a sixth row.
    fn saturating_microkernels(self) -> &'static [Microkernel] {
        if self.vnni {
            return &[];
        }
        const {
            &[
                Microkernel::integer::<Self, SaturatingPairs, 5, 2>(),
                Microkernel::integer::<Self, SaturatingPairs, 8, 1>(),
            ]
        }
    }

    /// Without VNNI, accumulators and the widening of weights have a port that the multiplications cannot use.
    fn integer_gain(self) -> f32 {
        if self.vnni { 3.2 } else { 1.5 }
    }
}

impl GemmInstructions for Avx2 {
    ulna_cpu_engine::intrinsics! {
        unsafe fn load_pairs(from: *const i8) -> __m256i { _mm256_cvtepi8_epi16(_mm_loadu_si128(from.cast())) }
    }

    ulna_cpu_engine::intrinsics! {
        unsafe:
        fn add_byte_products(sum: __m256i, unsigned: __m256i, signed: __m256i) -> __m256i {
            add_byte_products(sum, unsigned, signed)
        }
        fn multiply_bytes(unsigned: __m256i, signed: __m256i) -> __m256i { _mm256_maddubs_epi16(unsigned, signed) }
        fn sum_pairs(pairs: __m256i) -> __m256i { _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)) }
        fn widen_bf16(pairs: __m256, is_high: bool) -> __m256 {
            let bits = _mm256_castps_si256(pairs);
            _mm256_castsi256_ps(if is_high { _mm256_and_si256(bits, _mm256_set1_epi32(!0xffff)) } else { _mm256_slli_epi32::<16>(bits) })
        }
        fn splat_pair(pair: i32) -> __m256i { _mm256_set1_epi32(pair) }
        fn add_product(sum: __m256, a: __m256, b: __m256) -> __m256 { add_product(sum, a, b) }
        fn add_products(sum: __m256i, a: __m256i, b: __m256i) -> __m256i { add_products(sum, a, b) }
        fn multiply_pairs(a: __m256i, b: __m256i) -> __m256i { _mm256_madd_epi16(a, b) }
    }
}

in_order!("avx2,fma", ymm_reg, __m256, __m256i);
integers_in_order!(add_byte_products, "vpmaddubsw", "vpaddw", "avx2", ymm_reg, __m256i);

// SAFETY: only `detect` and `assume` make a value, and each load and store is of whole, unaligned vectors.
unsafe impl Floats for Avx2 {
    const LANES: usize = 8;
    type Element = f32;
    type Vector = __m256;

    unsafe fn assume() -> Self {
        Self { vnni: false }
    }

    #[inline(always)]
    fn vectorize<R>(self, code: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c")]
        fn with_features<R>(code: impl FnOnce() -> R) -> R {
            code()
        }
        // SAFETY: `self` proves the features.
        unsafe { with_features(code) }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: a prefetch reads nothing.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    ulna_cpu_engine::intrinsics! {
        unsafe:
        fn splat(value: f32) -> __m256 { _mm256_set1_ps(value) }
        fn add(a: __m256, b: __m256) -> __m256 { _mm256_add_ps(a, b) }
        fn sub(a: __m256, b: __m256) -> __m256 { _mm256_sub_ps(a, b) }
        fn mul(a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
        fn div(a: __m256, b: __m256) -> __m256 { _mm256_div_ps(a, b) }
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 { _mm256_fmadd_ps(a, b, c) }
        fn min(a: __m256, b: __m256) -> __m256 { _mm256_min_ps(a, b) }
        fn max(a: __m256, b: __m256) -> __m256 { _mm256_max_ps(a, b) }
        fn if_negative(test: __m256, negative: __m256, otherwise: __m256) -> __m256 {
            _mm256_blendv_ps(otherwise, negative, test)
        }
    }

    ulna_cpu_engine::intrinsics! {
        unsafe fn load(from: *const f32) -> __m256 { _mm256_loadu_ps(from) }
        unsafe fn store(to: *mut f32, value: __m256) { _mm256_storeu_ps(to, value) }
    }
}

// SAFETY: likewise.
unsafe impl Simd for Avx2 {
    type I32 = __m256i;

    /// Accumulators are rescaled in float.
    fn encode_scale(scale: f64) -> i32 {
        (scale as f32).to_bits() as i32
    }

    ulna_cpu_engine::intrinsics! {
        unsafe:
        fn accumulate(sum: __m256, a: __m256, b: __m256) -> __m256 { add_product(sum, a, b) }
        fn abs(a: __m256) -> __m256 { _mm256_andnot_ps(_mm256_set1_ps(-0.0), a) }
        fn sqrt(a: __m256) -> __m256 { _mm256_sqrt_ps(a) }
        fn shift_into_exponent(a: __m256) -> __m256 {
            _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(a)))
        }
        fn sum_lanes(a: __m256) -> f32 {
            let four = _mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
        fn sum_lanes_x4(v: [__m256; 4]) -> [f32; 4] {
            let first = _mm256_add_ps(_mm256_unpacklo_ps(v[0], v[1]), _mm256_unpackhi_ps(v[0], v[1]));
            let second = _mm256_add_ps(_mm256_unpacklo_ps(v[2], v[3]), _mm256_unpackhi_ps(v[2], v[3]));
            let all = _mm256_add_ps(_mm256_shuffle_ps::<0x44>(first, second), _mm256_shuffle_ps::<0xee>(first, second));
            std::mem::transmute::<__m128, [f32; 4]>(_mm_add_ps(_mm256_castps256_ps128(all), _mm256_extractf128_ps::<1>(all)))
        }
        fn max_lane(a: __m256) -> f32 {
            let four = _mm_max_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        }
        fn zip_vectors(a: __m256, b: __m256) -> [__m256; 2] {
            let (low, high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            [_mm256_permute2f128_ps::<0x20>(low, high), _mm256_permute2f128_ps::<0x31>(low, high)]
        }
        fn sub_i32(a: __m256i, b: __m256i) -> __m256i { _mm256_sub_epi32(a, b) }
        fn bit_fields(a: __m256i, shift: i32, mask: i32) -> __m256i {
            _mm256_and_si256(_mm256_srlv_epi32(a, _mm256_set1_epi32(shift)), _mm256_set1_epi32(mask))
        }
        fn to_f32(a: __m256i) -> __m256 { _mm256_cvtepi32_ps(a) }
        fn round(a: __m256) -> __m256i { _mm256_cvtps_epi32(a) }
        fn rescale(acc: __m256i, scales: __m256i) -> __m256i {
            _mm256_cvtps_epi32(_mm256_mul_ps(_mm256_cvtepi32_ps(acc), _mm256_castsi256_ps(scales)))
        }
    }

    ulna_cpu_engine::intrinsics! {
        unsafe fn load_f16(from: *const f16) -> __m256 { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) }
        unsafe fn load_i32(from: *const i32) -> __m256i { _mm256_loadu_si256(from.cast()) }
        unsafe fn store_i32(to: *mut i32, value: __m256i) { _mm256_storeu_si256(to.cast(), value) }
        unsafe fn store_as_i8(to: *mut i8, value: __m256i) {
            let halves = _mm_packs_epi32(_mm256_castsi256_si128(value), _mm256_extracti128_si256::<1>(value));
            to.cast::<i64>().write_unaligned(_mm_cvtsi128_si64(_mm_packs_epi16(halves, halves)))
        }
        unsafe fn store_as_i16(to: *mut i16, value: __m256i) {
            _mm_storeu_si128(to.cast(), _mm_packs_epi32(_mm256_castsi256_si128(value), _mm256_extracti128_si256::<1>(value)))
        }
        unsafe fn load_i8(from: *const i8) -> __m256i { _mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast())) }
    }

    #[inline(always)]
    unsafe fn store_i8x4<const RUN: usize>(
        self,
        to: [*mut i8; 4],
        values: [__m256i; 4],
        requantization: Requantization,
    ) {
        // SAFETY: `self` proves the features, and the caller vouches for the pointers.
        unsafe {
            let zero_point = _mm256_set1_epi16(requantization.zero_point.into());
            let low = _mm256_adds_epi16(_mm256_packs_epi32(values[0], values[1]), zero_point);
            let high = _mm256_adds_epi16(_mm256_packs_epi32(values[2], values[3]), zero_point);
            let bytes = _mm256_max_epi8(_mm256_packs_epi16(low, high), _mm256_set1_epi8(requantization.min));
            let bytes = _mm256_min_epi8(bytes, _mm256_set1_epi8(requantization.max));
            // Packing works within each half of the register, so the halves hold alternate groups of four bytes.
            let front = _mm256_castsi256_si128(bytes);
            let back = _mm256_extracti128_si256::<1>(bytes);
            let pairs = [_mm_unpacklo_epi32(front, back), _mm_unpackhi_epi32(front, back)];
            for pair in 0..2 {
                match RUN {
                    4 => _mm_storeu_si128(to[0].add(16 * pair).cast(), pairs[pair]),
                    2 => _mm_storeu_si128(to[pair].cast(), pairs[pair]),
                    _ => {
                        let halves: [f64; 2] = std::mem::transmute(pairs[pair]);
                        to[2 * pair].cast::<f64>().write_unaligned(halves[0]);
                        to[2 * pair + 1].cast::<f64>().write_unaligned(halves[1]);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn zip<const SIZE: usize>(self, a: [u8; 16], b: [u8; 16]) -> [[u8; 16]; 2] {
        // SAFETY: `self` proves the features, and any bytes are a vector.
        unsafe {
            let [a, b] = std::mem::transmute::<[[u8; 16]; 2], [__m128i; 2]>([a, b]);
            std::mem::transmute(match SIZE {
                1 => [_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)],
                2 => [_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)],
                _ => [_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)],
            })
        }
    }

    #[inline(always)]
    fn shuffle(self, bytes: [u8; 16], positions: [u8; 16]) -> [u8; 16] {
        // SAFETY: `self` proves the features, and any bytes are a vector.
        unsafe {
            let [bytes, positions] = std::mem::transmute::<[[u8; 16]; 2], [__m128i; 2]>([bytes, positions]);
            std::mem::transmute(_mm_shuffle_epi8(bytes, positions))
        }
    }

    #[inline(always)]
    fn look_up(self, table: &[u8; 256], input: &[u8], output: &mut [u8]) {
        let (blocks, rest) = input[..output.len()].as_chunks::<32>();
        let (results, last) = output.as_chunks_mut::<32>();
        // SAFETY: `self` proves the features, and every access is to a whole array.
        unsafe {
            // A shuffle gives zero for a negative index, and else looks at its low four bits. With each row of the
            // table stored as its difference from the row before, an index that falls by 16 at a time collects the
            // differences up to its own row.
            let rows = table.as_chunks::<16>().0;
            let mut differences = [_mm256_setzero_si256(); 16];
            for row in 0..16 {
                differences[row] = _mm256_broadcastsi128_si256(_mm_loadu_si128(rows[row].as_ptr().cast()));
            }
            for row in (0..16).rev().filter(|row| row % 8 != 0) {
                differences[row] = _mm256_xor_si256(differences[row], differences[row - 1]);
            }
            for (block, result) in blocks.iter().zip(results) {
                let bytes = _mm256_loadu_si256(block.as_ptr().cast());
                let mut index = _mm256_and_si256(bytes, _mm256_set1_epi8(0x7f));
                let mut low = _mm256_setzero_si256();
                let mut high = _mm256_setzero_si256();
                for row in 0..8 {
                    low = _mm256_xor_si256(low, _mm256_shuffle_epi8(differences[row], index));
                    high = _mm256_xor_si256(high, _mm256_shuffle_epi8(differences[8 + row], index));
                    index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
                }
                _mm256_storeu_si256(result.as_mut_ptr().cast(), _mm256_blendv_epi8(low, high, bytes));
            }
        }
        last.iter_mut().zip(rest).for_each(|(result, &byte)| *result = table[usize::from(byte)]);
    }
}
