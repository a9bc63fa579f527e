//! Depthwise taps in `f32` and `f16`.

use ulna_core::layers::Clamp;
use ulna_cpu_engine::{Floats, Requantization, TapFormat, Taps};

/// Two vectors of channels at a time. One instruction loads or stores both, and they share each address.
pub struct PairTaps;

#[inline(always)]
unsafe fn load_pair<S: Floats>(s: S, from: *const S::Element) -> [S::Vector; 2] {
    // SAFETY: the caller vouches for two vectors.
    unsafe { [s.load(from), s.load(from.add(S::LANES))] }
}

// SAFETY: each access is two vectors, which are a group of channels.
unsafe impl<S: Floats> Taps<S> for PairTaps {
    const FORMAT: TapFormat = TapFormat::of_floats::<S>(2);
    const WALKS_POINTER: bool = true;
    type Element = S::Element;
    type Pixel = [S::Vector; 2];
    type Weights = [S::Vector; 2];
    type Accumulator = [S::Vector; 2];

    #[inline(always)]
    unsafe fn pixel(s: S, rows: [*const S::Element; 4]) -> Self::Pixel {
        // SAFETY: the caller vouches for the pointer.
        unsafe { load_pair(s, rows[0]) }
    }

    #[inline(always)]
    unsafe fn weights(s: S, from: *const u8) -> Self::Weights {
        // SAFETY: the caller vouches for the pointer.
        unsafe { load_pair(s, from.cast()) }
    }

    #[inline(always)]
    unsafe fn start(s: S, header: *const u8) -> Self::Accumulator {
        // SAFETY: the caller vouches for the pointer.
        unsafe { load_pair(s, header.cast()) }
    }

    #[inline(always)]
    fn add(s: S, sum: Self::Accumulator, pixel: Self::Pixel, weights: Self::Weights) -> Self::Accumulator {
        // Left to itself, the compiler loads a whole row of pixels first, and spills them.
        [s.mul_add(pixel[0], weights[0], s.pinned(sum[0])), s.mul_add(pixel[1], weights[1], s.pinned(sum[1]))]
    }

    #[inline(always)]
    unsafe fn store(
        s: S,
        to: [*mut S::Element; 4],
        acc: [Self::Accumulator; 4],
        _: *const u8,
        clamp: Clamp,
        _: Requantization,
    ) {
        for pixel in 0..4 {
            for vector in 0..2 {
                let result = s.clamp(acc[pixel][vector], clamp.min, clamp.max);
                // SAFETY: the caller vouches for the pointers.
                unsafe { s.store(to[pixel].add(vector * S::LANES), result) };
            }
        }
    }
}
