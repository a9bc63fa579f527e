//! The arithmetic of a depthwise convolution, which each instruction set chooses.

use ulna_core::layers::Clamp;

use crate::{Floats, Requantization, Scalar, Simd};

/// How weights are packed for one kind of [`Taps`].
///
/// Each group of channels has their biases, then their scales if the accumulators are integers, and then for each group of
/// filter rows, column and channel the weights of those rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TapFormat {
    /// The channels in a group.
    pub channels: usize,
    /// The filter rows in a group: at most 4.
    pub rows: usize,
    /// The type of the weights.
    pub weights: TapWeights,
}

/// The type of packed depthwise weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TapWeights {
    /// For an 8-bit layer, these have the scales folded in.
    F32,
    /// With biases of the same type.
    F16,
    /// With their zero point taken off.
    I16,
    /// As they are stored, four for each channel.
    I8,
    /// The same, and after each tap four channels' worth of the negated zero point.
    OffsetI8,
    /// With their zero point taken off, and with the channels of each filter row side by side.
    PlanarI8,
}

impl TapFormat {
    /// For so many vectors of channels, which are multiplied in float.
    pub const fn of_floats<S: Floats>(vectors: usize) -> Self {
        let weights = if size_of::<S::Element>() == 2 { TapWeights::F16 } else { TapWeights::F32 };
        Self { channels: vectors * S::LANES, rows: 1, weights }
    }

    pub(crate) const fn header_bytes(self) -> usize {
        self.channels
            * match self.weights {
                TapWeights::F16 => 2,
                TapWeights::F32 => 4,
                TapWeights::I16 | TapWeights::I8 | TapWeights::OffsetI8 | TapWeights::PlanarI8 => 8,
            }
    }

    pub(crate) const fn tap_bytes(self) -> usize {
        match self.weights {
            TapWeights::F32 => self.channels * self.rows * 4,
            TapWeights::F16 | TapWeights::I16 => self.channels * self.rows * 2,
            TapWeights::I8 => self.channels * 4,
            TapWeights::OffsetI8 => (self.channels + 4) * 4,
            TapWeights::PlanarI8 => self.channels * self.rows,
        }
    }

    /// The bytes of one group of channels, for a filter of this size.
    pub(crate) const fn group_bytes(self, rows: usize, columns: usize) -> usize {
        self.header_bytes() + rows.div_ceil(self.rows) * columns * self.tap_bytes()
    }
}

/// The arithmetic of a depthwise convolution, on one group of channels.
///
/// # Safety
/// Its functions touch no more than `FORMAT` describes, and need no instructions but those that `S` proves.
#[allow(clippy::missing_safety_doc, reason = "each pointer must be valid for a group of channels, in the `FORMAT`")]
pub unsafe trait Taps<S: Floats> {
    /// The packing that it reads.
    const FORMAT: TapFormat;
    /// Whether a pixel's load cannot add an offset to its address for free. The loop then moves one pointer along the
    /// row, and `FORMAT.rows` must be 1.
    const WALKS_POINTER: bool = false;
    /// The type of inputs and results.
    type Element: Scalar;
    /// One pixel of each row of a group.
    type Pixel: Copy;
    /// The weights for a [`Self::Pixel`].
    type Weights: Copy;
    /// The accumulators of one output pixel.
    type Accumulator: Copy;

    /// Loads from the first `FORMAT.rows` pointers.
    unsafe fn pixel(s: S, rows: [*const Self::Element; 4]) -> Self::Pixel;
    /// Loads one tap.
    unsafe fn weights(s: S, from: *const u8) -> Self::Weights;
    /// Loads the biases.
    unsafe fn start(s: S, header: *const u8) -> Self::Accumulator;
    /// Adds one tap's products.
    fn add(s: S, sum: Self::Accumulator, pixel: Self::Pixel, weights: Self::Weights) -> Self::Accumulator;
    /// Stores four output pixels, some of which may be the same.
    unsafe fn store(
        s: S,
        to: [*mut Self::Element; 4],
        acc: [Self::Accumulator; 4],
        header: *const u8,
        clamp: Clamp,
        requantization: Requantization,
    );
}

/// Declares taps that multiply in float.
macro_rules! float_taps {
    ($(#[$doc:meta])* $name:ident, $vectors:ident, $element:ty, |$s:ident, $from:ident| $load:expr,
     |$to:ident, $acc:ident, $clamp:pat_param, $requantization:pat_param| $store:expr) => {
        $(#[$doc])*
        pub struct $name;

        // SAFETY: each access is one vector, which is a group of channels.
        unsafe impl<S: $vectors> Taps<S> for $name {
            const FORMAT: TapFormat = TapFormat::of_floats::<S>(1);
            type Element = $element;
            type Pixel = S::Vector;
            type Weights = S::Vector;
            type Accumulator = S::Vector;

            #[inline(always)]
            unsafe fn pixel($s: S, [$from, ..]: [*const $element; 4]) -> S::Vector {
                // SAFETY: the caller vouches for the pointer.
                unsafe { $load }
            }

            #[inline(always)]
            unsafe fn weights(s: S, from: *const u8) -> S::Vector {
                // SAFETY: the caller vouches for the pointer.
                unsafe { s.load(from.cast()) }
            }

            #[inline(always)]
            unsafe fn start(s: S, header: *const u8) -> S::Vector {
                // SAFETY: the caller vouches for the pointer.
                unsafe { s.load(header.cast()) }
            }

            #[inline(always)]
            fn add(s: S, sum: S::Vector, pixel: S::Vector, weights: S::Vector) -> S::Vector {
                s.mul_add(pixel, weights, sum)
            }

            #[inline(always)]
            unsafe fn store(
                $s: S,
                $to: [*mut $element; 4],
                $acc: [S::Vector; 4],
                _: *const u8,
                $clamp: Clamp,
                $requantization: Requantization,
            ) {
                // SAFETY: the caller vouches for the pointers.
                unsafe { $store }
            }
        }
    };
}

float_taps! {
    /// Float inputs and results.
    FloatTaps, Floats, S::Element, |s, from| s.load(from),
    |to, acc, clamp, _| for pixel in 0..4 {
        s.store(to[pixel], s.clamp(acc[pixel], clamp.min, clamp.max));
    }
}

float_taps! {
    /// 8-bit inputs and results, for processors that multiply floats as fast as they would widened integers.
    ConvertedTaps, Simd, i8, |s, from| s.to_f32(s.load_i8(from)),
    |to, acc, _, requantization| {
        s.store_i8x4::<1>(to, [s.round(acc[0]), s.round(acc[1]), s.round(acc[2]), s.round(acc[3])], requantization)
    }
}
