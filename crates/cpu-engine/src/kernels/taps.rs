//! The arithmetic of a depthwise convolution, which each instruction set chooses.

use ulna_core::layers::Clamp;

use crate::{Narrowing, Simd};

/// How weights are packed for one kind of [`Taps`].
///
/// Each group of channels has their biases, then their scales if the sums are integers, and then for each group of
/// filter rows, column and channel the weights of those rows.
#[derive(Clone, Copy, Debug)]
pub struct TapFormat {
    /// The channels in a group.
    pub channels: usize,
    /// The filter rows in a group: at most 4.
    pub rows: usize,
    /// 4 for float weights, which have the scales folded in; 2 or 1 for integers.
    pub weight_size: usize,
}

impl TapFormat {
    pub(crate) const fn header_bytes(self) -> usize {
        self.channels * if self.weight_size == 4 { 4 } else { 8 }
    }

    pub(crate) const fn tap_bytes(self) -> usize {
        self.channels * self.rows * self.weight_size
    }

    /// The bytes of one group of channels, for a filter of this size.
    pub(crate) const fn group_bytes(self, rows: usize, columns: usize) -> usize {
        self.header_bytes() + rows.div_ceil(self.rows) * columns * self.tap_bytes()
    }
}

/// Which of an instruction set's [`Taps`] a layer needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TapKind {
    Float,
    Integer,
    /// Integers whose weights have a zero point.
    Offset,
}

/// The arithmetic of a depthwise convolution, on one group of channels.
#[allow(clippy::missing_safety_doc, reason = "each pointer must be valid for a group of channels, in the `FORMAT`")]
pub trait Taps<S: Simd> {
    /// The packing that it reads.
    const FORMAT: TapFormat;
    /// The type of inputs and results.
    type Element;
    /// One pixel of each row of a group.
    type Pixel: Copy;
    /// The weights for a [`Self::Pixel`].
    type Weights: Copy;
    /// The sums of one output pixel.
    type Sum: Copy;

    /// Loads from the first `FORMAT.rows` pointers.
    unsafe fn pixel(s: S, rows: [*const Self::Element; 4]) -> Self::Pixel;
    /// Loads one tap.
    unsafe fn weights(s: S, from: *const u8) -> Self::Weights;
    /// Loads the biases.
    unsafe fn start(s: S, header: *const u8) -> Self::Sum;
    /// Adds one tap's products.
    fn add(s: S, sum: Self::Sum, pixel: Self::Pixel, weights: Self::Weights) -> Self::Sum;
    /// Stores four output pixels, some of which may be the same.
    unsafe fn store(
        s: S,
        to: [*mut Self::Element; 4],
        sums: [Self::Sum; 4],
        header: *const u8,
        clamp: Clamp,
        narrowing: Narrowing,
    );
}

/// Declares taps that multiply in float.
macro_rules! float_taps {
    ($(#[$doc:meta])* $name:ident, $element:ty, |$s:ident, $from:ident| $load:expr,
     |$to:ident, $sums:ident, $clamp:pat_param, $narrowing:pat_param| $store:expr) => {
        $(#[$doc])*
        pub struct $name;

        impl<S: Simd> Taps<S> for $name {
            const FORMAT: TapFormat = TapFormat { channels: S::LANES, rows: 1, weight_size: 4 };
            type Element = $element;
            type Pixel = S::F32;
            type Weights = S::F32;
            type Sum = S::F32;

            #[inline(always)]
            unsafe fn pixel($s: S, [$from, ..]: [*const $element; 4]) -> S::F32 {
                // SAFETY: the caller vouches for the pointer.
                unsafe { $load }
            }

            #[inline(always)]
            unsafe fn weights(s: S, from: *const u8) -> S::F32 {
                // SAFETY: the caller vouches for the pointer.
                unsafe { s.load(from.cast()) }
            }

            #[inline(always)]
            unsafe fn start(s: S, header: *const u8) -> S::F32 {
                // SAFETY: the caller vouches for the pointer.
                unsafe { s.load(header.cast()) }
            }

            #[inline(always)]
            fn add(s: S, sum: S::F32, pixel: S::F32, weights: S::F32) -> S::F32 {
                s.mul_add(pixel, weights, sum)
            }

            #[inline(always)]
            unsafe fn store(
                $s: S,
                $to: [*mut $element; 4],
                $sums: [S::F32; 4],
                _: *const u8,
                $clamp: Clamp,
                $narrowing: Narrowing,
            ) {
                // SAFETY: the caller vouches for the pointers.
                unsafe { $store }
            }
        }
    };
}

float_taps! {
    /// Float inputs and results.
    FloatTaps, f32, |s, from| s.load(from),
    |to, sums, clamp, _| for pixel in 0..4 {
        s.store(to[pixel], s.clamp(sums[pixel], clamp.min, clamp.max));
    }
}

float_taps! {
    /// 8-bit inputs and results, for processors that multiply floats as fast as they would widened integers.
    ConvertedTaps, i8, |s, from| s.to_f32(s.load_i8(from)),
    |to, sums, _, narrowing| {
        s.store_i8x4::<1>(to, [s.round(sums[0]), s.round(sums[1]), s.round(sums[2]), s.round(sums[3])], narrowing)
    }
}
