//! The 8-bit GEMM in AVX-512 with VNNI.

use std::arch::asm;
use std::arch::x86_64::*;

use ulna_cpu_engine::{BlockKernel, IntegerGemm, Microkernel, NibbleDot, Prefetch};

use crate::avx512::Avx512;
use crate::gemm::{GemmInstructions, for_k};

/// The processor must have VNNI.
pub const MICROKERNELS: &[Microkernel] = &[
    Microkernel::integer::<Avx512, Vnni, 6, 4>(),
    Microkernel::integer::<Avx512, Vnni, 8, 2>(),
    Microkernel::integer::<Avx512, Vnni, 8, 1>(),
];

/// The processor must have VNNI.
pub const BLOCK_KERNEL: BlockKernel = BlockKernel::new::<Avx512, Vnni>();

/// Four inputs are broadcast against four weights in each column. `vpdpbusd` wants the inputs unsigned. Flipping their sign
/// bits here, and not once as they are staged, would take up to half of the time of a narrow tile.
struct Vnni;

// SAFETY: it reads `k` values of each row, and `k / 4` blocks of weights.
unsafe impl IntegerGemm<Avx512> for Vnni {
    const K_BLOCK: usize = 4;
    type Input = u8;

    #[inline(always)]
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        _: Avx512,
        acc: &mut [[__m512i; VECTORS]; ROWS],
        rows: [*const u8; ROWS],
        mut weights: *const i8,
        k: usize,
        prefetch: &mut Prefetch,
    ) -> *const i8 {
        // SAFETY: the caller vouches for the instructions and the pointers.
        unsafe {
            for_k!(index in k / 4, next in weights by 64 * VECTORS, prefetch => {
                let mut columns = [_mm512_setzero_si512(); VECTORS];
                for vector in 0..VECTORS {
                    columns[vector] = _mm512_loadu_si512(next.add(64 * vector).cast());
                }
                for row in 0..ROWS {
                    let four = rows[row].add(4 * index).cast::<i32>().read_unaligned();
                    let unsigned = _mm512_set1_epi32(four);
                    for vector in 0..VECTORS {
                        acc[row][vector] = add_products(acc[row][vector], unsigned, columns[vector]);
                    }
                }
            });
        }
        weights
    }
}

// SAFETY: it reads one vector, or 32 inputs.
unsafe impl NibbleDot<Avx512> for Vnni {
    #[inline(always)]
    unsafe fn split(s: Avx512, from: *const u8) -> [__m512i; 2] {
        // SAFETY: the caller vouches for the pointer.
        unsafe { s.load_nibbles(from) }
    }

    /// Two sums halve the time that each waits for the one before.
    #[inline(always)]
    unsafe fn dot(_: Avx512, weights: &[__m512i; 8], inputs: *const i8) -> __m512i {
        // SAFETY: the caller vouches for the instructions and the pointer.
        unsafe {
            let mut sums = [_mm512_setzero_si512(); 2];
            for at in 0..8 {
                let four = _mm512_set1_epi32(inputs.add(4 * at).cast::<i32>().read_unaligned());
                sums[at % 2] = add_products(sums[at % 2], weights[at], four);
            }
            _mm512_add_epi32(sums[0], sums[1])
        }
    }
}

/// In assembly, so that it can be inlined into tiles that are compiled for AVX-512 alone.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn add_products(mut sum: __m512i, unsigned: __m512i, signed: __m512i) -> __m512i {
    // SAFETY: the caller vouches for VNNI, and this only computes in registers.
    unsafe {
        asm!(
            "vpdpbusd {}, {}, {}",
            inout(zmm_reg) sum,
            in(zmm_reg) unsigned,
            in(zmm_reg) signed,
            options(nostack, preserves_flags),
        );
    }
    sum
}
