use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::{Kernels, Simd, Taps, Tile};

/// Weights that will be needed next, to be fetched a little at a time.
#[derive(Clone, Copy, Debug)]
pub struct Prefetch {
    /// The next address. It is never read, so it may be out of bounds.
    pub next: *const u8,
    /// The bytes by which to advance for every four rows of packed weights.
    pub step: usize,
}

/// The innermost loops for one instruction set.
///
/// A matrix product is computed in tiles of `ROWS` rows by `VECTORS` vectors of columns. Its weights are packed so
/// that the loop reads them in order: for each step along the depth, each column's weights for that step.
pub trait Isa: Simd {
    /// The same vectors without the instructions that only 8-bit products need. Other loops are compiled for these.
    type Base: Simd;
    /// The arithmetic of 8-bit depthwise convolution.
    type IntegerTaps: Taps<Self, Element = i8>;
    /// The same for weights with a zero point, which need nine bits once that is taken off.
    type OffsetTaps: Taps<Self::Base, Element = i8>;

    /// The proof of those vectors, which this one implies.
    fn base(self) -> Self::Base;

    /// A name for people, such as `NEON with dotprod`.
    fn name(self) -> &'static str;

    /// The float tiles, in order of preference. One of them is one vector wide.
    fn float_tiles(self) -> &'static [Tile];

    /// The 8-bit tiles, likewise.
    fn integer_tiles(self) -> &'static [Tile];

    /// How many 8-bit products take the time of one in float.
    fn integer_gain(self) -> f32;

    /// Float tiles whose operands are `f16`, if the processor multiplies those faster.
    fn half_tiles(self) -> &'static [Tile] {
        &[]
    }

    /// Kernels with shorter vectors, for layers that cannot fill one of these.
    fn narrower(self) -> Option<&'static dyn Kernels> {
        None
    }

    /// Rounds floats to `f16`, as the inputs of those tiles.
    fn narrow(self, input: &[f32], output: &mut [f16]) {
        output.convert_from_f32_slice(input);
    }
}

/// The inner loop of an 8-bit tile.
pub trait IntegerProduct<S: Simd> {
    /// The weights of one column in one step along the depth: 1, 2, 4 or 8.
    const DEPTH_STEP: usize;
    /// What the loop adds to each input before it multiplies. Packing takes the effect out of the biases.
    const INPUT_OFFSET: i32 = 0;
    /// `i8`, or `i16` where inputs are widened once before they are multiplied.
    type Input;

    /// As [`FloatProduct::multiply`], in integers and without saturation. `depth` is a multiple of
    /// [`Self::DEPTH_STEP`].
    ///
    /// # Safety
    /// The processor has the instructions, each row has `depth` values, and there are weights for all of them.
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        s: S,
        sums: &mut [[S::I32; VECTORS]; ROWS],
        rows: [*const Self::Input; ROWS],
        weights: *const i8,
        depth: usize,
        prefetch: &mut Prefetch,
    ) -> *const i8;

    /// Rearranges a tile between rows of columns and the order that [`Self::multiply`] keeps it in; its own inverse.
    #[inline(always)]
    fn swizzle<const ROWS: usize, const VECTORS: usize>(_sums: &mut [[S::I32; VECTORS]; ROWS]) {}
}

/// The inner loop of a float tile.
pub trait FloatProduct<S: Simd> {
    /// The type of inputs and weights: `f32`, or the bits of an `f16`.
    type Operand;

    /// Runs code that is compiled for the loop's instructions.
    ///
    /// # Safety
    /// The processor has them.
    #[inline(always)]
    unsafe fn vectorize(s: S, code: impl FnOnce()) {
        s.vectorize(code);
    }

    /// Adds the products of `depth` values of each row with the weights, and returns the end of those weights.
    ///
    /// # Safety
    /// The processor has the instructions, each row has `depth` values, and there are weights for all of them.
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        s: S,
        sums: &mut [[S::F32; VECTORS]; ROWS],
        rows: [*const Self::Operand; ROWS],
        weights: *const Self::Operand,
        depth: usize,
        prefetch: &mut Prefetch,
    ) -> *const Self::Operand;
}
