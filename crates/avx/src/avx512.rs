//! Vectors and tiles in AVX-512.

use std::arch::x86_64::*;

use ulna_core::f16;
use ulna_cpu_engine::{
    BlockKernel, Broadcast, ConvertedTaps, CoreKind, DepthwiseKernel, Floats, GemmInstructions, Isa, Kernels,
    Microkernel, Pairs, Processor, Requantization, Simd, WidenedBroadcast,
};

use crate::avx2::Avx2;
use crate::blocks;
use crate::in_order::in_order;
use crate::table;
use crate::vnni::Vnni;

/// Proof that the processor has the subsets F, BW, DQ and VL of AVX-512, and all that [`Avx2`] proves.
#[derive(Clone, Copy)]
#[doc(hidden)]
pub struct Avx512 {
    vnni: bool,
}

impl Avx512 {
    pub fn detect() -> Result<&'static dyn Kernels, String> {
        let found = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        Avx2::detect().and(if found { Ok(&Self { vnni: false }) } else { Err("this processor lacks AVX-512".into()) })
    }

    pub fn detect_with_vnni() -> Result<&'static dyn Kernels, String> {
        let found = is_x86_feature_detected!("avx512vnni");
        Self::detect().and(if found { Ok(&Self { vnni: true }) } else { Err("this processor lacks VNNI".into()) })
    }
}

// SAFETY: each list has one format, and only instructions that `detect` found.
unsafe impl Isa for Avx512 {
    type Base = Self;

    fn i8_depthwise(self, _: i32) -> DepthwiseKernel {
        DepthwiseKernel::new::<Self, ConvertedTaps>(self)
    }

    fn base(self) -> Self {
        self
    }

    fn name(self) -> &'static str {
        if self.vnni { "AVX-512 with VNNI" } else { "AVX-512" }
    }

    fn f32_microkernels(self) -> &'static [Microkernel] {
        const {
            &[
                Microkernel::float::<Self, Broadcast, 8, 3>(),
                Microkernel::float::<Self, Broadcast, 6, 4>(),
                Microkernel::float::<Self, Broadcast, 8, 2>(),
                Microkernel::float::<Self, Broadcast, 8, 1>(),
            ]
        }
    }

    fn bf16_microkernels(self) -> &'static [Microkernel] {
        const { &[Microkernel::float::<Self, WidenedBroadcast, 6, 4>()] }
    }

    fn block_kernels(self) -> &'static [BlockKernel] {
        if self.vnni { blocks::AVX512_VNNI } else { blocks::AVX512 }
    }

    fn i8_microkernels(self) -> &'static [Microkernel] {
        if self.vnni {
            const {
                &[
                    Microkernel::integer::<Self, Vnni, 6, 4>(),
                    Microkernel::integer::<Self, Vnni, 8, 2>(),
                    Microkernel::integer::<Self, Vnni, 8, 1>(),
                ]
            }
        } else {
            const { &[Microkernel::integer::<Self, Pairs, 8, 2>(), Microkernel::integer::<Self, Pairs, 8, 1>()] }
        }
    }

    /// Without VNNI, two products and their sum take the same ports as two products in float.
    fn integer_gain(self) -> f32 {
        if self.vnni { 3.2 } else { 1.0 }
    }

    fn narrower(self) -> Option<&'static dyn Kernels> {
        Avx2::detect_with_vnni().or_else(|_| Avx2::detect()).ok()
    }

    fn least_wide_gemm(self) -> usize {
        match Processor::get().kind {
            // Zen 3 has no AVX-512, and Zen 4 takes as long for a vector as for two of AVX2.
            CoreKind::Zen3Or4 => usize::MAX,
            // A tile that is one vector wide loads for each multiplication, and Intel's cores then run at half their rate.
            CoreKind::Intel => 2 * Self::LANES,
            _ => 0,
        }
    }
}

impl GemmInstructions for Avx512 {
    ulna_cpu_engine::intrinsics! {
        unsafe fn load_pairs(from: *const i8) -> __m512i { _mm512_cvtepi8_epi16(_mm256_loadu_si256(from.cast())) }
    }

    ulna_cpu_engine::intrinsics! {
        unsafe:
        fn add_byte_products(sum: __m512i, unsigned: __m512i, signed: __m512i) -> __m512i {
            _mm512_add_epi16(sum, _mm512_maddubs_epi16(unsigned, signed))
        }
        fn sum_pairs(pairs: __m512i) -> __m512i { _mm512_madd_epi16(pairs, _mm512_set1_epi16(1)) }
        fn widen_bf16(pairs: __m512, is_high: bool) -> __m512 {
            let bits = _mm512_castps_si512(pairs);
            _mm512_castsi512_ps(if is_high { _mm512_and_si512(bits, _mm512_set1_epi32(!0xffff)) } else { _mm512_slli_epi32::<16>(bits) })
        }
        fn splat_pair(pair: i32) -> __m512i { _mm512_set1_epi32(pair) }
        fn add_product(sum: __m512, a: __m512, b: __m512) -> __m512 { add_product(sum, a, b) }
        fn add_products(sum: __m512i, a: __m512i, b: __m512i) -> __m512i { add_products(sum, a, b) }
    }
}

in_order!("avx512f,avx512bw", zmm_reg, __m512, __m512i);

#[inline(always)]
fn first_lanes(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as __mmask16
}

// SAFETY: only `detect` and `assume` make a value, and each load and store is unaligned, and whole or masked.
unsafe impl Floats for Avx512 {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;
    const HAS_MASKS: bool = true;
    type Element = f32;
    type Vector = __m512;

    unsafe fn assume() -> Self {
        Self { vnni: false }
    }

    #[inline(always)]
    fn vectorize<R>(self, code: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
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
        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn sub(a: __m512, b: __m512) -> __m512 { _mm512_sub_ps(a, b) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn div(a: __m512, b: __m512) -> __m512 { _mm512_div_ps(a, b) }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn min(a: __m512, b: __m512) -> __m512 { _mm512_min_ps(a, b) }
        fn max(a: __m512, b: __m512) -> __m512 { _mm512_max_ps(a, b) }
        fn if_negative(test: __m512, negative: __m512, otherwise: __m512) -> __m512 {
            _mm512_mask_blend_ps(_mm512_movepi32_mask(_mm512_castps_si512(test)), otherwise, negative)
        }
    }

    ulna_cpu_engine::intrinsics! {
        unsafe fn load(from: *const f32) -> __m512 { _mm512_loadu_ps(from) }
        unsafe fn store(to: *mut f32, value: __m512) { _mm512_storeu_ps(to, value) }
        unsafe fn load_first(from: *const f32, count: usize) -> __m512 { _mm512_maskz_loadu_ps(first_lanes(count), from) }
        unsafe fn store_first(to: *mut f32, count: usize, value: __m512) { _mm512_mask_storeu_ps(to, first_lanes(count), value) }
    }
}

// SAFETY: likewise.
unsafe impl Simd for Avx512 {
    type I32 = __m512i;

    fn encode_scale(scale: f64) -> i32 {
        Avx2::encode_scale(scale)
    }

    ulna_cpu_engine::intrinsics! {
        unsafe:
        fn abs(a: __m512) -> __m512 { _mm512_abs_ps(a) }
        fn sqrt(a: __m512) -> __m512 { _mm512_sqrt_ps(a) }
        fn shift_into_exponent(a: __m512) -> __m512 {
            _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(a)))
        }
        fn sum_lanes(a: __m512) -> f32 { Avx2::assume().sum_lanes(add_halves(a)) }
        fn sum_lanes_x4(v: [__m512; 4]) -> [f32; 4] {
            Avx2::assume().sum_lanes_x4([add_halves(v[0]), add_halves(v[1]), add_halves(v[2]), add_halves(v[3])])
        }
        fn max_lane(a: __m512) -> f32 {
            Avx2::assume().max_lane(_mm256_max_ps(_mm512_castps512_ps256(a), _mm512_extractf32x8_ps::<1>(a)))
        }
        fn zip_vectors(a: __m512, b: __m512) -> [__m512; 2] {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            [_mm512_permutex2var_ps(a, low, b), _mm512_permutex2var_ps(a, high, b)]
        }
        fn sub_i32(a: __m512i, b: __m512i) -> __m512i { _mm512_sub_epi32(a, b) }
        fn bit_fields(a: __m512i, shift: i32, mask: i32) -> __m512i {
            _mm512_and_si512(_mm512_srlv_epi32(a, _mm512_set1_epi32(shift)), _mm512_set1_epi32(mask))
        }
        fn to_f32(a: __m512i) -> __m512 { _mm512_cvtepi32_ps(a) }
        fn round(a: __m512) -> __m512i { _mm512_cvtps_epi32(a) }
        fn rescale(acc: __m512i, scales: __m512i) -> __m512i {
            _mm512_cvtps_epi32(_mm512_mul_ps(_mm512_cvtepi32_ps(acc), _mm512_castsi512_ps(scales)))
        }
    }

    ulna_cpu_engine::intrinsics! {
        unsafe fn load_f16(from: *const f16) -> __m512 { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) }
        unsafe fn load_i32(from: *const i32) -> __m512i { _mm512_loadu_si512(from.cast()) }
        unsafe fn store_i32(to: *mut i32, value: __m512i) { _mm512_storeu_si512(to.cast(), value) }
        unsafe fn store_as_i8(to: *mut i8, value: __m512i) { _mm_storeu_si128(to.cast(), _mm512_cvtepi32_epi8(value)) }
        unsafe fn store_as_i16(to: *mut i16, value: __m512i) { _mm256_storeu_si256(to.cast(), _mm512_cvtepi32_epi16(value)) }
        unsafe fn load_i8(from: *const i8) -> __m512i { _mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast())) }
    }

    #[inline(always)]
    unsafe fn store_i8x4<const RUN: usize>(
        self,
        to: [*mut i8; 4],
        values: [__m512i; 4],
        requantization: Requantization,
    ) {
        // SAFETY: `self` proves the features, and the caller vouches for the pointers.
        unsafe {
            let zero_point = _mm512_set1_epi16(requantization.zero_point.into());
            let low = _mm512_adds_epi16(_mm512_packs_epi32(values[0], values[1]), zero_point);
            let high = _mm512_adds_epi16(_mm512_packs_epi32(values[2], values[3]), zero_point);
            let bytes = _mm512_max_epi8(_mm512_packs_epi16(low, high), _mm512_set1_epi8(requantization.min));
            let bytes = _mm512_min_epi8(bytes, _mm512_set1_epi8(requantization.max));
            // Packing works within each quarter of the register, which so holds four bytes of each vector.
            let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
            let bytes = _mm512_permutexvar_epi32(order, bytes);
            match RUN {
                4 => _mm512_storeu_si512(to[0].cast(), bytes),
                2 => {
                    _mm256_storeu_si256(to[0].cast(), _mm512_castsi512_si256(bytes));
                    _mm256_storeu_si256(to[1].cast(), _mm512_extracti64x4_epi64::<1>(bytes));
                }
                _ => {
                    let quarters: [__m128i; 4] = std::mem::transmute(bytes);
                    for quarter in 0..4 {
                        _mm_storeu_si128(to[quarter].cast(), quarters[quarter]);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn zip<const SIZE: usize>(self, a: [u8; 16], b: [u8; 16]) -> [[u8; 16]; 2] {
        // SAFETY: `self` proves AVX2 as well.
        unsafe { Avx2::assume() }.zip::<SIZE>(a, b)
    }

    #[inline(always)]
    fn shuffle(self, bytes: [u8; 16], positions: [u8; 16]) -> [u8; 16] {
        // SAFETY: `self` proves AVX2 as well.
        unsafe { Avx2::assume() }.shuffle(bytes, positions)
    }

    #[inline(always)]
    fn look_up(self, table: &[u8; 256], input: &[u8], output: &mut [u8]) {
        let look_up = if is_x86_feature_detected!("avx512vbmi") { table::by_bytes } else { table::by_words };
        // SAFETY: `self` proves AVX-512, and VBMI has just been looked for.
        unsafe { look_up(table, input, output) }
    }
}

/// # Safety
/// The processor has AVX-512.
#[inline(always)]
unsafe fn add_halves(a: __m512) -> __m256 {
    // SAFETY: the caller vouches for the instructions.
    unsafe { _mm256_add_ps(_mm512_castps512_ps256(a), _mm512_extractf32x8_ps::<1>(a)) }
}
