use ulna_core::f16;

use crate::Floats;

/// The most lanes of any vector. It sizes buffers on the stack.
pub const MAX_LANES: usize = 16;

/// How rescaled accumulators become 8-bit results: add the zero point, then clamp.
#[derive(Clone, Copy, Debug, Default)]
pub struct Requantization {
    /// The result's zero point.
    pub zero_point: i8,
    /// The least result.
    pub min: i8,
    /// The greatest result.
    pub max: i8,
}

/// A processor's vectors of `f32` and of integers.
///
/// # Safety
/// As for [`Floats`].
#[allow(missing_docs, reason = "the plain operations are named for what they do")]
#[allow(clippy::missing_safety_doc, reason = "each pointer must be valid for `LANES` elements, aligned or not")]
pub unsafe trait Simd: Floats<Element = f32> {
    /// Whether [`Self::scaled_products`] and [`Self::weighted_sums`] exist, and beat the way through float.
    const HAS_WIDENING_PRODUCTS: bool = false;
    type I32: Copy;

    fn abs(self, a: Self::Vector) -> Self::Vector;
    fn sqrt(self, a: Self::Vector) -> Self::Vector;
    /// Moves each lane's lowest nine bits into the place of the sign and the exponent.
    fn shift_into_exponent(self, a: Self::Vector) -> Self::Vector;
    fn sum_lanes(self, a: Self::Vector) -> f32;
    fn max_lane(self, a: Self::Vector) -> f32;

    unsafe fn load_i32(self, from: *const i32) -> Self::I32;
    unsafe fn store_i32(self, to: *mut i32, value: Self::I32);
    /// Lanes that do not fit give any value, here and in the next.
    unsafe fn store_as_i8(self, to: *mut i8, value: Self::I32);
    unsafe fn store_as_i16(self, to: *mut i16, value: Self::I32);
    fn sub_i32(self, a: Self::I32, b: Self::I32) -> Self::I32;
    /// `(a >> shift) & mask`. The shift is a constant, and the mask has none of the bits that come in.
    fn bit_fields(self, a: Self::I32, shift: i32, mask: i32) -> Self::I32;
    /// Loads and widens a vector's worth.
    unsafe fn load_f16(self, from: *const f16) -> Self::Vector;
    fn to_f32(self, a: Self::I32) -> Self::Vector;
    /// The nearest integer, or of two the even one. Lanes must be below 2³¹.
    fn round(self, a: Self::Vector) -> Self::I32;

    /// A scale below 1, in the form that [`Simd::rescale`] takes.
    fn encode_scale(scale: f64) -> i32;
    /// Each accumulator times its scale, rounded.
    fn rescale(self, acc: Self::I32, scales: Self::I32) -> Self::I32;

    unsafe fn load_i8(self, from: *const i8) -> Self::I32;
    /// Requantizes four vectors and stores them in runs of `RUN` (1, 2 or 4): run `i` goes to `to[i]`. They are
    /// stored in that order, as the rows of a narrow GEMM overlap.
    unsafe fn store_i8x4<const RUN: usize>(
        self,
        to: [*mut i8; 4],
        values: [Self::I32; 4],
        requantization: Requantization,
    );

    /// Loads four vectors' worth of two operands, takes off their zero points, and [rescales](Self::rescale) the products.
    unsafe fn scaled_products(self, _from: [*const i8; 2], _zero_points: [i8; 2], _scale: i32) -> [Self::I32; 4] {
        unreachable!("these vectors multiply bytes in float")
    }

    /// Loads likewise, and gives `(a * weights[0] + b * weights[1]) >> shift`, rounded.
    unsafe fn weighted_sums(
        self,
        _from: [*const i8; 2],
        _zero_points: [i8; 2],
        _weights: [i16; 2],
        _shift: i32,
    ) -> [Self::I32; 4] {
        unreachable!("these vectors add bytes in float")
    }

    /// The elements of `a` and of `b` by turns. Each has `SIZE` bytes if that is 1 or 2, and else 4.
    fn zip<const SIZE: usize>(self, a: [u8; 16], b: [u8; 16]) -> [[u8; 16]; 2];

    /// The lanes of `a` and of `b` by turns. Only vectors that are longer than those of [`Self::zip`] have this.
    fn zip_vectors(self, _a: Self::Vector, _b: Self::Vector) -> [Self::Vector; 2] {
        unreachable!("these vectors have four lanes")
    }

    /// The bytes at some positions, which are below 16.
    fn shuffle(self, bytes: [u8; 16], positions: [u8; 16]) -> [u8; 16];

    /// Replaces each byte by its entry of the table.
    fn look_up(self, table: &[u8; 256], input: &[u8], output: &mut [u8]);

    /// `sum + a * b` for a tile that takes every register. The compiler may be kept from reordering these.
    #[inline(always)]
    fn accumulate(self, sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        self.mul_add(a, b, sum)
    }

    /// The sum of the lanes of each vector.
    #[inline(always)]
    fn sum_lanes_x4(self, [a, b, c, d]: [Self::Vector; 4]) -> [f32; 4] {
        [self.sum_lanes(a), self.sum_lanes(b), self.sum_lanes(c), self.sum_lanes(d)]
    }

    /// Loads four vectors' worth.
    #[inline(always)]
    unsafe fn load_i8x4(self, from: *const i8) -> [Self::I32; 4] {
        let from = [0, 1, 2, 3].map(|vector| from.wrapping_add(vector * Self::LANES));
        // SAFETY: the caller vouches for the pointer.
        unsafe { [self.load_i8(from[0]), self.load_i8(from[1]), self.load_i8(from[2]), self.load_i8(from[3])] }
    }
}

/// Writes methods of [`Floats`] or [`Simd`] whose bodies are intrinsics. A call that writes safe methods opens with `unsafe:`, by
/// which it vouches that `self` proves the processor to have them.
#[macro_export]
macro_rules! intrinsics {
    (unsafe: $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) -> $result {
            // SAFETY: `self` proves that the processor has the instructions.
            unsafe { $body }
        }
    )*};
    ($(unsafe fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        unsafe fn $name(self, $($argument: $type),*) $(-> $result)? {
            // SAFETY: `self` proves that the processor has the instructions, and the caller vouches for the pointer.
            unsafe { $body }
        }
    )*};
}

/// Hides from the compiler where a number came from. It otherwise precomputes each address in a loop nest, and spills
/// them, which costs more than a shallow tile does.
#[inline(always)]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(unused_mut))]
pub fn opaque(mut value: usize) -> usize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) value, options(nomem, nostack, preserves_flags));
    }
    value
}

/// A pointer that is `count` elements further on, as an [`opaque`] number.
#[inline(always)]
pub fn opaque_add<T>(pointer: *const T, count: usize) -> *const T {
    std::ptr::with_exposed_provenance(opaque(pointer.wrapping_add(count).expose_provenance()))
}

/// A loop of at most 19 rounds that is always unrolled, so that the arrays which it indexes stay in registers.
#[macro_export]
macro_rules! unrolled {
    ($index:ident < $end:expr => $body:block) => {
        $crate::unrolled!($index, $end, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18)
    };
    ($index:ident, $end:expr, $body:block, $($round:literal)*) => {
        $(if const { $round < $end } {
            let $index: usize = $round;
            $body
        })*
    };
}
