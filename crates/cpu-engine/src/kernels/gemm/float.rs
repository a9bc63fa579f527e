//! A tile of floats.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use ulna_core::layers::Clamp;

use super::tiles::{Kind, for_segments, for_tile, lines, starts};
use super::{Activation, FloatEpilogue, PanelCall, SHORT_K};
use crate::floats::{Float as _, Floats};
use crate::isa::{FloatGemm, Prefetch};
use crate::kernels::math;
use crate::simd::opaque_add;

pub struct Float<S, P>(PhantomData<(S, P)>);

impl<S: Floats, P: FloatGemm<S>> Kind for Float<S, P> {
    type Vectors = S;
    type Epilogue = FloatEpilogue;

    #[inline(always)]
    unsafe fn tile<const ROWS: usize, const VECTORS: usize>(
        s: S,
        call: &PanelCall<'_, FloatEpilogue>,
        first: usize,
        prefetch: &mut Prefetch,
    ) {
        let stride = call.output_stride;
        let biases = call.epilogue.biases.cast::<S::Element>();
        let mut weights = call.weights.cast();
        let last = call.columns.wrapping_sub((VECTORS - 1) * S::LANES);
        // A residual was written several layers ago, and has often left the cache.
        if !call.epilogue.residual.is_null() {
            let residual = call.epilogue.residual.wrapping_add(first * stride);
            for_tile!(row, vector => s.prefetch(residual.wrapping_add(row * stride + vector * size_of::<S::Vector>())));
        }
        // The processor does not foresee writes to many rows that lie pages apart, so the next panel's are fetched.
        if call.k <= SHORT_K && stride >= 4096 {
            let next = call.output.wrapping_add(first * stride + VECTORS * size_of::<S::Vector>());
            for_tile!(row, vector => s.prefetch(next.wrapping_add(row * stride + vector * size_of::<S::Vector>())));
        }
        // SAFETY: the caller vouches for the addresses.
        unsafe {
            macro_rules! load {
                ($line:expr, $vector:ident) => {
                    match $line.add($vector * S::LANES) {
                        from if S::HAS_MASKS && $vector == VECTORS - 1 => s.load_first(from, last),
                        from => s.load(from),
                    }
                };
            }
            let mut acc = [[s.splat(0.0); VECTORS]; ROWS];
            let mut biases = biases;
            for row in &mut acc {
                biases = s.reloaded(biases);
                for vector in 0..VECTORS {
                    row[vector] = load!(biases, vector);
                }
            }
            match S::Element::STRETCH {
                Some(stretch) => {
                    multiply_in_stretches::<S, P, ROWS, VECTORS>(s, &mut acc, call, first, weights, stretch, prefetch)
                }
                None => {
                    for_segments!(segment in call => {
                        weights = P::multiply(s, &mut acc, starts(call, first, segment), weights, call.k, prefetch);
                    });
                }
            }
            if !call.epilogue.residual.is_null() {
                let residual = lines::<S::Element, ROWS>(call.epilogue.residual, first, stride);
                for_tile!(row, vector => {
                    acc[row][vector] = s.add(acc[row][vector], load!(residual[row], vector))
                });
            }
            let output = lines::<S::Element, ROWS>(call.output, first, stride);
            macro_rules! store {
                ($sum:ident, $vector:ident => $result:expr) => {
                    for_tile!(row, $vector => {
                        let $sum = acc[row][$vector];
                        match output[row].add($vector * S::LANES) {
                            to if S::HAS_MASKS && $vector == VECTORS - 1 => s.store_first(to, last, $result),
                            to => s.store(to, $result),
                        }
                    })
                };
            }
            match call.epilogue.activation {
                Activation::None => store!(sum, vector => sum),
                Activation::Clamp(Clamp::RELU) => store!(sum, vector => s.max(s.splat(0.0), sum)),
                Activation::Clamp(Clamp { min, max }) => store!(sum, vector => s.clamp(sum, min, max)),
                Activation::HardSwish => store!(sum, vector => math::hard_swish(s, s.pinned(sum))),
                Activation::Leaky(slopes) => {
                    let slopes = slopes.cast::<S::Element>();
                    store!(sum, vector => math::leaky(s, sum, load!(slopes, vector)))
                }
            }
        }
    }
}

/// Sums at most `stretch` products at a time, and then those sums. Each addition then rounds a short sum.
#[inline(always)]
unsafe fn multiply_in_stretches<S: Floats, P: FloatGemm<S>, const ROWS: usize, const VECTORS: usize>(
    s: S,
    acc: &mut [[S::Vector; VECTORS]; ROWS],
    call: &PanelCall<'_, FloatEpilogue>,
    first: usize,
    mut weights: *const S::Element,
    stretch: usize,
    prefetch: &mut Prefetch,
) {
    let mut room = MaybeUninit::<[[S::Vector; VECTORS]; ROWS]>::uninit();
    // The tile takes every register, so the totals must stay in memory.
    let totals = opaque_add(room.as_mut_ptr(), 0).cast_mut();
    let (mut taken, mut has_totals) = (0, false);
    // SAFETY: the caller vouches for the addresses, and the totals are read only once they have been written.
    unsafe {
        for_segments!(segment in call => {
            let (mut left, mut start) = (call.k, segment);
            loop {
                let count = left.min(stretch);
                taken += count;
                if taken > stretch {
                    if has_totals {
                        for_tile!(row, vector => (*totals)[row][vector] = s.add((*totals)[row][vector], acc[row][vector]));
                    } else {
                        totals.write(*acc);
                    }
                    (*acc, taken, has_totals) = ([[s.splat(0.0); VECTORS]; ROWS], count, true);
                }
                weights = P::multiply(s, acc, starts(call, first, start), weights, count, prefetch);
                left -= count;
                if left == 0 {
                    break;
                }
                start += (stretch * size_of::<S::Element>()) as u32;
            }
        });
        if has_totals {
            for_tile!(row, vector => acc[row][vector] = s.add(acc[row][vector], (*totals)[row][vector]));
        }
    }
}
