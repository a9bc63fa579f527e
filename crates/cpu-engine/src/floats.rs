//! Vectors of floats of either width: all that the kernels which also run in `f16` may use.

use ulna_core::f16;

use crate::kernels::taps::FloatTaps;
use crate::{DepthwiseKernel, Scalar, opaque_add};

/// `f32` or `f16`.
pub trait Float: Scalar + Default + Into<f32> {
    /// How many terms one accumulator of a GEMM may take before it is added to a total, and starts again.
    const STRETCH: Option<usize>;

    /// The nearest one.
    fn nearest(value: f32) -> Self;
}

impl Float for f32 {
    const STRETCH: Option<usize> = None;

    #[inline(always)]
    fn nearest(value: f32) -> Self {
        value
    }
}

/// The terms of a stretch in `f16`, and the most stretches in a sum.
pub const F16_STRETCH: usize = 128;

impl Float for f16 {
    const STRETCH: Option<usize> = Some(F16_STRETCH);

    fn nearest(value: f32) -> Self {
        Self::from_f32(value)
    }
}

/// A processor's vectors of floats. A value of this type proves that the processor has them, so arithmetic through it is
/// safe.
///
/// Code that uses it is `#[inline(always)]` up to a call of [`Floats::vectorize`].
///
/// # Safety
/// Safe code can get a value of the type only on a processor that has its instructions. Loads and stores touch the
/// `LANES` elements of each vector, or the `count` that they are given, and no others, whatever their alignment.
#[allow(missing_docs, reason = "the plain operations are named for what they do")]
#[allow(clippy::missing_safety_doc, reason = "each pointer must be valid for those elements, aligned or not")]
pub unsafe trait Floats: Copy + Send + Sync + 'static {
    /// More than [`MAX_LANES`](crate::MAX_LANES) does not compile.
    const LANES: usize;
    /// How many vectors fit in registers.
    const REGISTERS: usize = 16;
    /// Whether a multiply-add is one instruction, and is rounded once.
    const HAS_FMA: bool = true;
    /// Whether loading two vectors again is cheaper than copying them, which takes the units that multiply.
    const PREFERS_LOADS: bool = false;
    /// Whether [`Self::load_first`] and [`Self::store_first`] exist, and are as fast as for whole vectors.
    const HAS_MASKS: bool = false;
    type Element: Float;
    type Vector: Copy;

    /// The proof, without the check.
    unsafe fn assume() -> Self;
    /// Runs code that is compiled for these vectors.
    fn vectorize<R>(self, code: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Vector;
    unsafe fn load(self, from: *const Self::Element) -> Self::Vector;
    unsafe fn store(self, to: *mut Self::Element, value: Self::Vector);
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn div(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a * b + c`
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    /// NaN if `b` is.
    fn min(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// NaN if `b` is.
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `negative` where `test` is below zero, else `otherwise`. For -0 and NaN it may be either.
    fn if_negative(self, test: Self::Vector, negative: Self::Vector, otherwise: Self::Vector) -> Self::Vector;

    /// With masks, loads `count` elements, at most `LANES`. The other lanes are zero.
    unsafe fn load_first(self, _from: *const Self::Element, _count: usize) -> Self::Vector {
        unreachable!("these vectors have no masks")
    }

    /// With masks, stores `count` elements, at most `LANES`.
    unsafe fn store_first(self, _to: *mut Self::Element, _count: usize, _value: Self::Vector) {
        unreachable!("these vectors have no masks")
    }

    /// Asks for the cache line of any address.
    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}

    /// NaN stays NaN.
    #[inline(always)]
    fn clamp(self, a: Self::Vector, min: f32, max: f32) -> Self::Vector {
        self.min(self.splat(max), self.max(self.splat(min), a))
    }

    /// A pointer to what starts several accumulators. If that is to be loaded for each, the compiler takes it for another.
    #[inline(always)]
    fn reloaded<T>(self, pointer: *const T) -> *const T {
        if Self::PREFERS_LOADS { opaque_add(pointer, 0) } else { pointer }
    }

    /// The same vector. The compiler may be kept from moving arithmetic on it above earlier stores, and so from holding
    /// more values at once than there are registers.
    #[inline(always)]
    fn pinned(self, value: Self::Vector) -> Self::Vector {
        value
    }

    /// The depthwise kernel for these floats.
    fn depthwise(self) -> DepthwiseKernel {
        DepthwiseKernel::new::<Self, FloatTaps>(self)
    }

    /// For loops that the compiler vectorizes. Without the instruction, [`f32::mul_add`] would be a slow call.
    #[inline(always)]
    fn scalar_mul_add(self, a: f32, b: f32, c: f32) -> f32 {
        if Self::HAS_FMA { a.mul_add(b, c) } else { a * b + c }
    }
}
