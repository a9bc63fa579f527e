//! The inner loops for processors that cannot multiply by a lane: 32 bits of inputs are broadcast to a whole vector.

use crate::{BlockDot, GemmInstructions, Pairs, unrolled};

/// As [`BlockDot::dot`]. `add` takes an accumulator, a vector of weights and the inputs, and adds their products. At the
/// first step there is no accumulator.
///
/// # Safety
/// Each row has 32 bytes.
#[inline(always)]
#[allow(unconditional_panic, reason = "the rounds beyond the end are never compiled")]
pub unsafe fn broadcast_dot<S: GemmInstructions, T, const ROWS: usize, const VECTORS: usize>(
    s: S,
    weights: &[[S::I32; 8]; VECTORS],
    rows: [*const T; ROWS],
    add: impl Fn(Option<S::I32>, S::I32, S::I32) -> S::I32,
) -> [[S::I32; VECTORS]; ROWS] {
    let mut acc = [[s.splat_pair(0); VECTORS]; ROWS];
    unrolled!(step < 8 => {
        for row in 0..ROWS {
            // SAFETY: the caller vouches for the rows.
            let inputs = s.splat_pair(unsafe { rows[row].cast::<i32>().add(step).read_unaligned() });
            for vector in 0..VECTORS {
                let sum = if step == 0 { None } else { Some(acc[row][vector]) };
                acc[row][vector] = add(sum, weights[vector][step], inputs);
            }
        }
    });
    acc
}

/// Inputs of 8 bits times weights of 4. Sixteen products of at most 15 × 127 fit in 16 bits, so nothing saturates.
pub struct NibblePairs;

// SAFETY: it reads one chunk of each row.
unsafe impl<S: GemmInstructions> BlockDot<S> for NibblePairs {
    type Input = i8;
    const WEIGHTS_PER_LANE: usize = 4;

    #[inline(always)]
    unsafe fn dot<const ROWS: usize, const VECTORS: usize>(
        s: S,
        weights: &[[S::I32; 8]; VECTORS],
        rows: [*const i8; ROWS],
    ) -> [[S::I32; VECTORS]; ROWS] {
        // SAFETY: the caller vouches for the rows.
        let mut acc = unsafe {
            broadcast_dot(
                s,
                weights,
                rows,
                #[inline(always)]
                |sum, weights, inputs| match sum {
                    Some(sum) => s.add_byte_products(sum, weights, inputs),
                    None => s.multiply_bytes(weights, inputs),
                },
            )
        };
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                acc[row][vector] = s.sum_pairs(acc[row][vector]);
            }
        }
        acc
    }
}

// SAFETY: likewise.
unsafe impl<S: GemmInstructions> BlockDot<S> for Pairs {
    type Input = i16;
    const WEIGHTS_PER_LANE: usize = 2;

    #[inline(always)]
    unsafe fn dot<const ROWS: usize, const VECTORS: usize>(
        s: S,
        weights: &[[S::I32; 8]; VECTORS],
        rows: [*const i16; ROWS],
    ) -> [[S::I32; VECTORS]; ROWS] {
        // SAFETY: the caller vouches for the rows.
        unsafe {
            broadcast_dot(
                s,
                weights,
                rows,
                #[inline(always)]
                |sum, weights, inputs| match sum {
                    Some(sum) => s.add_products(sum, weights, inputs),
                    None => s.multiply_pairs(weights, inputs),
                },
            )
        }
    }
}
