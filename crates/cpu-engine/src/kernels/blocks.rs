//! The microkernel for weights of four bits that are quantized in blocks.
//!
//! A panel is one vector of columns. Each of its blocks has the columns' scales, perhaps their zero points, and then four
//! vectors for each *chunk* of 32 weights along K. Inputs are quantized chunk by chunk.

use bytemuck::{Pod, Zeroable};

use super::math::ROUNDER;
use crate::isa::NibbleDot;
use crate::{MAX_LANES, Simd};

pub const CHUNK: usize = 32;
/// The zero point of weights that have none of their own.
pub const MIDDLE: f32 = 8.0;
const TILE_ROWS: usize = 4;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct QuantizedChunk {
    values: [i8; CHUNK],
    scale: f32,
    /// Minus the sum of what the values stand for.
    negated_sum: f32,
}

/// Quantizes each `length` values of a row into `digits` of the output. A second one holds what the first has lost.
#[inline(always)]
pub fn quantize_chunks<S: Simd>(s: S, row: &[f32], [length, digits]: [usize; 2], output: &mut [QuantizedChunk]) {
    // The last block may be longer than the row.
    for (floats, digits) in row.chunks(length).chain(std::iter::repeat(&[][..])).zip(output.chunks_exact_mut(digits)) {
        let mut rest = [0.0; CHUNK];
        match floats.try_into() {
            Ok(whole) => rest = whole,
            Err(_) => rest[..floats.len()].copy_from_slice(floats),
        }
        for digit in digits {
            // As bits, a NaN is the greatest, and so reaches the results.
            let greatest = f32::from_bits(rest.iter().fold(0, |bits, x| bits.max(x.abs().to_bits())));
            let scale = greatest / 127.0;
            let (inverse, mut sum) = (if scale < f32::MIN_POSITIVE { 0.0 } else { 1.0 / scale }, 0);
            for (x, value) in rest.iter_mut().zip(&mut digit.values) {
                let rounded = s.scalar_mul_add(*x, inverse, ROUNDER);
                *value = rounded.to_bits() as i8;
                sum += i32::from(*value);
                *x = s.scalar_mul_add(ROUNDER - rounded, scale, *x);
            }
            (digit.scale, digit.negated_sum) = (scale, -sum as f32 * scale);
        }
    }
}

/// How the weights of a panel are packed.
#[derive(Clone, Copy, Debug)]
pub struct BlockFormat {
    pub blocks: usize,
    pub chunks_per_block: usize,
    /// The weights of a chunk. A block of less than [`CHUNK`] is padded.
    pub chunk_len: usize,
    /// 2 for weights of eight bits: the blocks of their high halves follow those of the low ones.
    pub digits: usize,
    pub has_zero_points: bool,
}

impl BlockFormat {
    pub fn chunks(self) -> usize {
        self.blocks * self.chunks_per_block
    }

    /// The vectors before the weights of a block.
    pub fn header(self) -> usize {
        1 + usize::from(self.has_zero_points)
    }

    pub fn vectors_per_block(self) -> usize {
        self.header() + 4 * self.chunks_per_block
    }

    pub fn vectors_per_panel(self) -> usize {
        self.digits * self.blocks * self.vectors_per_block()
    }
}

/// The arguments of a [`BlockKernel`]: some rows, and one panel.
pub struct BlockCall {
    pub format: BlockFormat,
    pub weights: *const f32,
    pub inputs: *const QuantizedChunk,
    pub input_digits: usize,
    pub rows: usize,
    pub output: *mut f32,
    /// The results from one row to the next.
    pub output_stride: usize,
    /// How many of the panel's columns are stored.
    pub columns: usize,
}

/// To call it, the processor must have its instructions, and every address that the call describes must be valid.
#[derive(Clone, Copy)]
pub struct BlockKernel(pub(crate) unsafe fn(&BlockCall));

impl BlockKernel {
    /// The kernel around an inner loop.
    pub const fn new<S: Simd, D: NibbleDot<S>>() -> Self {
        Self(panel::<S, D>)
    }
}

unsafe fn panel<S: Simd, D: NibbleDot<S>>(call: &BlockCall) {
    // SAFETY: the caller vouches for the processor and the addresses, and each tile lies within the rows.
    unsafe {
        let (s, whole) = (S::assume(), call.rows / TILE_ROWS * TILE_ROWS);
        s.vectorize(
            #[inline(always)]
            || {
                for first in (0..whole).step_by(TILE_ROWS) {
                    tile::<S, D, TILE_ROWS>(s, call, first);
                }
                for first in whole..call.rows {
                    tile::<S, D, 1>(s, call, first);
                }
            },
        );
    }
}

#[inline(always)]
unsafe fn tile<S: Simd, D: NibbleDot<S>, const ROWS: usize>(s: S, call: &BlockCall, first: usize) {
    let (format, mut packed) = (call.format, call.weights);
    let row_stride = format.chunks() * call.input_digits;
    // SAFETY: the caller vouches for the processor and the addresses.
    unsafe {
        let mut sums = [s.splat(0.0); ROWS];
        for _ in 0..format.digits {
            let mut inputs = call.inputs.add(first * row_stride);
            for _ in 0..format.blocks {
                let scales = s.load(packed);
                let zero_points = if format.has_zero_points { s.load(packed.add(S::LANES)) } else { s.splat(MIDDLE) };
                packed = packed.add(format.header() * S::LANES);
                for _ in 0..format.chunks_per_block {
                    let mut weights = [s.load_i32(packed.cast()); 8];
                    for vector in 0..4 {
                        [weights[2 * vector], weights[2 * vector + 1]] =
                            D::split(s, packed.add(vector * S::LANES).cast());
                    }
                    packed = packed.add(4 * S::LANES);
                    for _ in 0..call.input_digits {
                        for row in 0..ROWS {
                            let chunk = &*inputs.add(row * row_stride);
                            let products = s.to_f32(D::dot(s, &weights, chunk.values.as_ptr()));
                            let offsets = s.mul(zero_points, s.splat(chunk.negated_sum));
                            sums[row] =
                                s.mul_add(s.mul_add(products, s.splat(chunk.scale), offsets), scales, sums[row]);
                        }
                        inputs = inputs.add(1);
                    }
                }
            }
        }
        for row in 0..ROWS {
            let (output, mut spare) = (call.output.add((first + row) * call.output_stride), [0.0; MAX_LANES]);
            if call.columns == S::LANES {
                s.store(output, sums[row]);
            } else {
                s.store(spare.as_mut_ptr(), sums[row]);
                output.copy_from_nonoverlapping(spare.as_ptr(), call.columns);
            }
        }
    }
}
