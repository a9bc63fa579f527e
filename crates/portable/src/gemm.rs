//! The tiles of GEMMs, which fit in sixteen registers.

use bytemuck::cast;
use ulna_cpu_engine::{
    BlockKernel, Broadcast, ConvertedTaps, DepthwiseKernel, GemmInstructions, Isa, Microkernel, NibblePairs, Pairs,
    WidenedBroadcast,
};
use wide::{f32x4, i16x8, i32x4, u8x16, u16x8};

use crate::vectors::{Vectors, operations};

const BLOCK_KERNELS: &[BlockKernel] = &[
    BlockKernel::new::<Vectors, NibblePairs, 4, 2, 1>(),
    BlockKernel::new::<Vectors, Pairs, 4, 2, 1>(),
    BlockKernel::new::<Vectors, Pairs, 8, 2, 1>(),
];

// SAFETY: each list has one format, and needs no instructions.
unsafe impl Isa for Vectors {
    type Base = Self;

    fn i8_depthwise(self, _: i32) -> DepthwiseKernel {
        DepthwiseKernel::new::<Self, ConvertedTaps>(self)
    }

    operations! {
        fn base() -> Self { Self }
        fn name() -> &'static str { "portable vectors" }
        fn f32_microkernels() -> &'static [Microkernel] {
            const { &[Microkernel::float::<Self, Broadcast, 4, 2>(), Microkernel::float::<Self, Broadcast, 4, 1>()] }
        }
        fn i8_microkernels() -> &'static [Microkernel] {
            const { &[Microkernel::integer::<Self, Pairs, 4, 2>(), Microkernel::integer::<Self, Pairs, 4, 1>()] }
        }
        fn bf16_microkernels() -> &'static [Microkernel] { const { &[Microkernel::float::<Self, WidenedBroadcast, 4, 2>()] } }
        fn block_kernels() -> &'static [BlockKernel] { BLOCK_KERNELS }
        fn integer_gain() -> f32 { 1.6 }
    }
}

impl GemmInstructions for Vectors {
    ulna_cpu_engine::intrinsics! {
        unsafe fn load_pairs(from: *const i8) -> i32x4 {
            let eight: u8x16 = cast([from.cast::<u64>().read_unaligned(), 0]);
            cast(cast::<_, i16x8>(eight.interleave_low(eight)) >> 8)
        }
    }

    operations! {
        fn add_byte_products(sum: i32x4, unsigned: i32x4, signed: i32x4) -> i32x4 {
            let (unsigned, signed): (u16x8, i16x8) = (cast(unsigned), cast(signed));
            let [even, odd]: [i16x8; 2] = cast([unsigned & u16x8::splat(0xff), unsigned >> 8]);
            cast(cast::<_, i16x8>(sum) + even * (signed << 8 >> 8) + odd * (signed >> 8))
        }
        fn sum_pairs(pairs: i32x4) -> i32x4 { cast::<_, i16x8>(pairs).dot(i16x8::splat(1)) }
        fn widen_bf16(pairs: f32x4, is_high: bool) -> f32x4 {
            let bits: i32x4 = cast(pairs);
            cast(if is_high { bits & i32x4::splat(!0xffff) } else { bits << 16 })
        }
        fn splat_pair(pair: i32) -> i32x4 { i32x4::splat(pair) }
        fn add_product(sum: f32x4, a: f32x4, b: f32x4) -> f32x4 { sum + a * b }
        fn add_products(sum: i32x4, a: i32x4, b: i32x4) -> i32x4 { sum + cast::<_, i16x8>(a).dot(cast(b)) }
    }
}
