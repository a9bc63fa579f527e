//! The loops of attention. Each takes one block of keys, and the softmax is kept up to date from block to block.

pub mod bands;
pub mod decoding;
mod prefetch;

use ulna_core::f16;

use self::prefetch::Prefetcher;
use super::{for_vectors, math, read, write};
use crate::element::{ElementType, Elements};
use crate::{Float, Simd, unrolled};

/// What a softmax starts with as its greatest score. From -∞, a block whose keys are all masked would give NaN.
pub const LEAST_SCORE: f32 = f32::MIN;

/// Some keys or values where they lie, in `f32` or `f16`.
#[derive(Clone, Copy)]
pub struct KvBlock<'a> {
    /// From the first row on.
    pub elements: Elements<'a>,
    pub rows: usize,
    /// The length of a row.
    pub size: usize,
    pub stride: usize,
    /// The rows after these that will be read next, and so may be prefetched.
    pub later_rows: usize,
}

/// A type in which keys and values are stored.
trait Stored: Float {
    /// # Safety
    /// The pointer is valid for a vector's worth.
    unsafe fn load<S: Simd>(s: S, from: *const Self) -> S::Vector;
}

impl Stored for f32 {
    #[inline(always)]
    unsafe fn load<S: Simd>(s: S, from: *const Self) -> S::Vector {
        // SAFETY: the caller vouches for the pointer.
        unsafe { s.load(from) }
    }
}

impl Stored for f16 {
    #[inline(always)]
    unsafe fn load<S: Simd>(s: S, from: *const Self) -> S::Vector {
        // SAFETY: the caller vouches for the pointer.
        unsafe { s.load_f16(from) }
    }
}

/// Copies a block to rows of `f32` that are padded with zeros to `width`.
#[inline(always)]
pub fn stage<S: Simd>(s: S, block: KvBlock<'_>, width: usize, output: &mut [f32]) {
    let output = &mut output[..block.rows * width];
    if width > block.size {
        output.fill(0.0);
    }
    match block.elements.element_type() {
        ElementType::F16 => copy_rows::<S, f16>(s, block, width, output),
        _ => copy_rows::<S, f32>(s, block, width, output),
    }
}

#[inline(always)]
fn copy_rows<S: Simd, T: Stored>(s: S, block: KvBlock<'_>, width: usize, output: &mut [f32]) {
    let KvBlock { elements, size, stride, .. } = block;
    let elements = elements.values::<T>();
    for (row, line) in output.chunks_exact_mut(width).enumerate() {
        let (input, line) = (&elements[row * stride..][..size], &mut line[..size]);
        if size < S::LANES {
            line.iter_mut().zip(input).for_each(|(copy, &element)| *copy = element.into());
            continue;
        }
        for_vectors!(at in size, S::LANES => {
            // SAFETY: both rows have `size` elements, and the vector lies within those.
            unsafe { s.store(line.as_mut_ptr().add(at), T::load(s, input.as_ptr().add(at))) };
        });
    }
}

/// Replaces each score by `cap × tanh(score / cap)`. The scores are whole vectors.
#[inline(always)]
pub fn soft_cap<S: Simd>(s: S, cap: f32, scores: &mut [f32]) {
    for vector in scores.chunks_exact_mut(S::LANES) {
        let squashed = math::tanh(s, s.mul(read(s, vector), s.splat(cap.recip())));
        write(s, vector, s.mul(squashed, s.splat(cap)));
    }
}

/// A GEMM whose operands are not packed: the left one is read a number at a time, and the right one in vectors.
#[derive(Clone, Copy)]
struct Gemm<'a, T> {
    lhs: &'a [f32],
    /// From row to row, and along K.
    lhs_strides: [usize; 2],
    rhs: &'a [T],
    /// Along K.
    rhs_stride: usize,
    k: usize,
    /// From one row of the results to the next.
    output_stride: usize,
    /// Whether the products are added to what the output holds.
    accumulates: bool,
}

impl<T: Stored> Gemm<'_, T> {
    /// Computes the tile whose first result lies at a row and a column.
    #[inline(always)]
    fn tile<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        s: S,
        [row, column]: [usize; 2],
        mut prefetcher: Option<&mut Prefetcher>,
        output: &mut [f32],
    ) {
        let [row_stride, k_stride] = self.lhs_strides;
        let last = self.k.checked_sub(1).expect("K is not empty");
        let width = VECTORS * S::LANES;
        let lhs = self.lhs[row * row_stride..][..=(ROWS - 1) * row_stride + last * k_stride].as_ptr();
        let rhs = self.rhs[column..][..last * self.rhs_stride + width].as_ptr();
        let output =
            output[row * self.output_stride + column..][..(ROWS - 1) * self.output_stride + width].as_mut_ptr();
        let mut acc = [[s.splat(0.0); VECTORS]; ROWS];
        // SAFETY: the three slices were checked to reach to the last element of the tile that is used.
        unsafe {
            if self.accumulates {
                unrolled!(row < ROWS => {
                    for vector in 0..VECTORS {
                        acc[row][vector] = s.load(output.add(row * self.output_stride + vector * S::LANES));
                    }
                });
            }
            for index in 0..self.k {
                if let Some(prefetcher) = &mut prefetcher {
                    prefetcher.advance::<S, T>(s, VECTORS);
                }
                let mut columns = [s.splat(0.0); VECTORS];
                for vector in 0..VECTORS {
                    columns[vector] = T::load(s, rhs.add(index * self.rhs_stride + vector * S::LANES));
                }
                unrolled!(row < ROWS => {
                    let value = s.splat(*lhs.add(row * row_stride + index * k_stride));
                    for vector in 0..VECTORS {
                        acc[row][vector] = s.accumulate(acc[row][vector], value, columns[vector]);
                    }
                });
            }
            unrolled!(row < ROWS => {
                for vector in 0..VECTORS {
                    s.store(output.add(row * self.output_stride + vector * S::LANES), acc[row][vector]);
                }
            });
        }
    }
}
