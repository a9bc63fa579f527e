use half::f16;

use crate::memory::{CACHE_LINE, STREAM_PREFETCH_BYTES};
use crate::{BlockKernel, DepthwiseKernel, Floats, HalfKernels, Kernels, MatrixUnit, Microkernel, Scalar, Simd};

/// Weights that will be needed next, to be fetched a little at a time.
#[derive(Clone, Copy, Debug)]
pub struct Prefetch {
    /// The next address. It is never read, so it may be out of bounds.
    pub next: *const u8,
    /// The bytes by which to advance after every four blocks along K.
    pub stride: usize,
}

impl Prefetch {
    /// The cache lines that may be fetched for every four blocks of so many bytes. With one, the few tiles of a small
    /// image would fetch only a part of a wide panel.
    #[inline(always)]
    pub(crate) const fn lines(block_bytes: usize) -> usize {
        if block_bytes > 128 { 3 } else { 1 }
    }

    /// Fetches the share of four blocks, each of which has `block_len` weights, for a tile of some rows.
    #[inline(always)]
    pub fn advance<W>(&mut self, s: impl Floats, rows: usize, weights: *const W, block_len: usize) {
        // A GEMV waits for its own weights. For wide vectors, a prefetch for each line would be as many as the loads.
        let own_lines = (4 * block_len * size_of::<W>()).div_ceil(CACHE_LINE);
        if rows == 1 && own_lines <= 4 {
            for line in 0..own_lines {
                s.prefetch(weights.cast::<u8>().wrapping_add(STREAM_PREFETCH_BYTES + line * CACHE_LINE));
            }
            return;
        }
        let lines = Self::lines(block_len * size_of::<W>());
        for line in 0..lines {
            s.prefetch(self.next.wrapping_add(line * self.stride / lines));
        }
        self.next = self.next.wrapping_add(self.stride);
    }
}

/// The innermost loops for one instruction set.
///
/// Weights are packed in the order in which a GEMM's inner loop reads them: for each block along K, each column's
/// weights in that block.
///
/// # Safety
/// Wherever a value of the type exists, the processor can run every microkernel that the value lists. All microkernels
/// of one list have the same format, and vectors of `LANES` lanes.
pub unsafe trait Isa: Simd {
    /// The same vectors without the instructions that only 8-bit GEMMs need. Other loops are compiled for these.
    type Base: Simd;

    /// The proof of those vectors, which this one implies.
    fn base(self) -> Self::Base;

    /// A name for people, such as `NEON with dotprod`.
    fn name(self) -> &'static str;

    /// The `f32` microkernels, in order of preference. One of them is one vector wide.
    fn f32_microkernels(self) -> &'static [Microkernel];

    /// The 8-bit microkernels, likewise.
    fn i8_microkernels(self) -> &'static [Microkernel];

    /// Faster 8-bit microkernels that [saturate](IntegerGemm::SATURATES), if there are any.
    fn saturating_microkernels(self) -> &'static [Microkernel] {
        &[]
    }

    /// Microkernels for `f32` inputs and weights that are packed as bfloat16. None need be one vector wide.
    fn bf16_microkernels(self) -> &'static [Microkernel];

    /// The microkernels for weights in blocks, in order of preference. For 4 bits and for 8, one has inputs of 16 bits.
    fn block_kernels(self) -> &'static [BlockKernel];

    /// The 8-bit depthwise kernel for weights with a zero point.
    fn i8_depthwise(self, zero_point: i32) -> DepthwiseKernel;

    /// A faster one for a filter of this height whose weights, less their zero point, lie within ±127, if there is one.
    /// It may add two products in 16 bits.
    fn paired_depthwise(self, _height: usize) -> Option<DepthwiseKernel> {
        None
    }

    /// One whose weights have [16 bits](crate::TapWeights::I16), if that is faster than the way through float.
    fn widened_depthwise(self) -> Option<DepthwiseKernel> {
        None
    }

    /// How many 8-bit multiply-adds take the time of one in float.
    fn integer_gain(self) -> f32;

    /// The kernels in `f16`, if the processor computes faster in that.
    fn halves(self) -> Option<&'static dyn HalfKernels> {
        None
    }

    /// A unit that may be faster than the `f32` and the 8-bit microkernels. It reads their panels.
    fn matrix_unit(self) -> Option<MatrixUnit> {
        None
    }

    /// Kernels with shorter vectors, for layers that cannot fill one of these.
    fn narrower(self) -> Option<&'static dyn Kernels> {
        None
    }

    /// A float GEMM of fewer columns gains little from these vectors over those.
    fn least_wide_gemm(self) -> usize {
        0
    }
}

/// Vectors of `f16`, and the loops that are theirs alone.
///
/// # Safety
/// As for [`Isa`].
pub unsafe trait HalfIsa: Floats<Element = f16> {
    /// In order of preference. One of them is one vector wide.
    const MICROKERNELS: &[Microkernel];

    /// Rounds each input.
    fn narrow(self, input: &[f32], output: &mut [f16]);

    /// The reverse, which is exact.
    fn widen(self, input: &[f16], output: &mut [f32]);
}

/// The inner loop of an 8-bit GEMM.
///
/// # Safety
/// `multiply` reads only the inputs and weights that it is given, and returns the end of those weights.
pub unsafe trait IntegerGemm<S: Simd> {
    /// How many consecutive weights of one column are packed side by side (KR): 1, 2, 4 or 8.
    const K_BLOCK: usize;
    /// `i8`; or what inputs are converted to, once, before they are multiplied: `i16`, or `u8` by adding 128.
    type Input: Scalar;
    /// Whether the products of two neighbours along K are first added in 16 bits. Packing then leaves only weights that
    /// cannot saturate that sum, and the rest come as corrections. `K_BLOCK` must be 4.
    const SATURATES: bool = false;

    /// As [`FloatGemm::multiply`], in integers. `k` is a multiple of
    /// [`Self::K_BLOCK`].
    ///
    /// # Safety
    /// The processor has the instructions, each row has `k` values, and there are weights for all of them.
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        s: S,
        acc: &mut [[S::I32; VECTORS]; ROWS],
        rows: [*const Self::Input; ROWS],
        weights: *const i8,
        k: usize,
        prefetch: &mut Prefetch,
    ) -> *const i8;

    /// Rearranges a tile between rows of columns and the order that [`Self::multiply`] keeps it in; its own inverse.
    #[inline(always)]
    fn swizzle<const ROWS: usize, const VECTORS: usize>(_sums: &mut [[S::I32; VECTORS]; ROWS]) {}
}

/// The inner loop of a float GEMM.
///
/// # Safety
/// As for [`IntegerGemm`].
pub unsafe trait FloatGemm<S: Floats> {
    /// Whether each `f32` of the weights is two of bfloat16, for consecutive inputs. `k` is then even.
    const HAS_BF16_PAIRS: bool = false;

    /// Adds the products of `k` values of each row with the weights, and returns the end of those weights.
    ///
    /// # Safety
    /// The processor has the instructions, each row has `k` values, and there are weights for all of them.
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        s: S,
        acc: &mut [[S::Vector; VECTORS]; ROWS],
        rows: [*const S::Element; ROWS],
        weights: *const S::Element,
        k: usize,
        prefetch: &mut Prefetch,
    ) -> *const S::Element;
}

/// The inner loop of a GEMM with weights in blocks.
///
/// # Safety
/// `dot` reads only the 32 bytes of each row.
pub unsafe trait BlockDot<S: Simd> {
    /// What inputs are quantized to: `i8` within ±127, or `i16` within 256 times that.
    type Input: Scalar;
    /// 4 if weights are unpacked to bytes, and 2 if to 16 bits.
    const WEIGHTS_PER_LANE: usize;
    /// Whether inputs of 8 bits can be multiplied by weights of 8 bits, and not only of 4.
    const TAKES_FULL_BYTES: bool = false;
    /// Whether weights of 8 bits are to be signed. All others are unsigned.
    const HAS_SIGNED_BYTES: bool = false;
    /// Whether the zero points are taken off the products before those are scaled. That is exact, and so rounds as a
    /// [`PromptTile`](crate::PromptTile) does.
    const CENTRES_FIRST: bool = false;

    /// The dot products of each row's 32 bytes of inputs with each column. A column is one lane of as many vectors as
    /// its weights fill.
    ///
    /// # Safety
    /// The processor has the instructions, and each row has those bytes.
    unsafe fn dot<const ROWS: usize, const VECTORS: usize>(
        s: S,
        weights: &[[S::I32; 8]; VECTORS],
        rows: [*const Self::Input; ROWS],
    ) -> [[S::I32; VECTORS]; ROWS];
}
