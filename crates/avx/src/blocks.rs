//! The microkernels for weights in blocks. AVX-512 has the registers for the weights of a whole panel, and AVX2 for half.

use ulna_cpu_engine::{BlockDot, BlockKernel, NibblePairs, Pairs, broadcast_dot};

use crate::avx2::Avx2;
use crate::avx512::Avx512;
use crate::vnni::{DotProduct, Vnni};

/// Without VNNI, weights of 8 bits could saturate a product of bytes, and so get inputs of 16 bits.
pub const AVX2: &[BlockKernel] = &[
    BlockKernel::new::<Avx2, NibblePairs, 4, 4, 1>(),
    BlockKernel::new::<Avx2, Pairs, 4, 4, 1>(),
    BlockKernel::new::<Avx2, Pairs, 8, 4, 1>(),
];

pub const AVX2_VNNI: &[BlockKernel] = &[
    BlockKernel::new::<Avx2, Vnni, 4, 4, 1>(),
    BlockKernel::new::<Avx2, Vnni, 8, 4, 1>(),
    BlockKernel::new::<Avx2, VnniPairs, 4, 4, 1>(),
    BlockKernel::new::<Avx2, VnniPairs, 8, 4, 1>(),
];

pub const AVX512: &[BlockKernel] = &[
    BlockKernel::new::<Avx512, NibblePairs, 4, 2, 2>(),
    BlockKernel::new::<Avx512, Pairs, 4, 2, 2>(),
    BlockKernel::new::<Avx512, Pairs, 8, 2, 2>(),
];

pub const AVX512_VNNI: &[BlockKernel] = &[
    BlockKernel::new::<Avx512, Vnni, 4, 4, 2>(),
    BlockKernel::new::<Avx512, Vnni, 8, 4, 2>(),
    BlockKernel::new::<Avx512, VnniPairs, 4, 4, 2>(),
    BlockKernel::new::<Avx512, VnniPairs, 8, 4, 2>(),
];

// SAFETY: it reads one chunk of each row.
unsafe impl<S: DotProduct> BlockDot<S> for Vnni {
    type Input = i8;
    const WEIGHTS_PER_LANE: usize = 4;
    const TAKES_FULL_BYTES: bool = true;

    #[inline(always)]
    unsafe fn dot<const ROWS: usize, const VECTORS: usize>(
        s: S,
        weights: &[[S::I32; 8]; VECTORS],
        rows: [*const i8; ROWS],
    ) -> [[S::I32; VECTORS]; ROWS] {
        // SAFETY: the caller vouches for the instructions and the rows.
        unsafe {
            broadcast_dot(
                s,
                weights,
                rows,
                #[inline(always)]
                |sum, weights, inputs| S::add_dot(sum.unwrap_or(s.splat_pair(0)), weights, inputs),
            )
        }
    }
}

/// [`Pairs`] in one instruction, `vpdpwssd`.
struct VnniPairs;

// SAFETY: likewise.
unsafe impl<S: DotProduct> BlockDot<S> for VnniPairs {
    type Input = i16;
    const WEIGHTS_PER_LANE: usize = 2;

    #[inline(always)]
    unsafe fn dot<const ROWS: usize, const VECTORS: usize>(
        s: S,
        weights: &[[S::I32; 8]; VECTORS],
        rows: [*const i16; ROWS],
    ) -> [[S::I32; VECTORS]; ROWS] {
        // SAFETY: the caller vouches for the instructions and the rows.
        unsafe {
            broadcast_dot(
                s,
                weights,
                rows,
                #[inline(always)]
                |sum, weights, inputs| S::add_pair_dot(sum.unwrap_or(s.splat_pair(0)), weights, inputs),
            )
        }
    }
}
