//! Loops that move elements without looking at them.

use super::{for_vectors, write};
use crate::{Simd, unrolled};

/// The side of a transposed tile, in bytes.
pub const TILE_BYTES: usize = 16;
/// Pieces up to this length are copied without a call.
pub const SHORT_PIECE_BYTES: usize = 32;

/// Copies pieces of `bytes` each, from the offsets given to every `stride` bytes of the output.
#[inline]
pub fn copy_pieces(
    input: &[u8],
    offsets: impl ExactSizeIterator<Item = usize>,
    bytes: usize,
    output: &mut [u8],
    stride: usize,
) {
    let (count, last) = (offsets.len(), input.len().checked_sub(bytes).expect("the input has a piece"));
    assert!(count > 0 && (count - 1) * stride + bytes <= output.len());
    let output = output.as_mut_ptr();
    // Copies `$width` bytes at each of some places within every piece.
    macro_rules! copy {
        ($width:expr; $($at:expr),+) => {
            for (piece, from) in (0..count).zip(offsets) {
                assert!(from <= last);
                // SAFETY: the piece has been checked to lie within both slices.
                unsafe {
                    $(output.add(piece * stride + $at).copy_from_nonoverlapping(input.as_ptr().add(from + $at), $width);)+
                }
            }
        };
    }
    match bytes {
        1 => copy!(1; 0),
        4 => copy!(4; 0),
        2..4 => copy!(2; 0, bytes - 2),
        5..=8 => copy!(4; 0, bytes - 4),
        9..=16 => copy!(8; 0, bytes - 8),
        17..=SHORT_PIECE_BYTES => copy!(16; 0, bytes - 16),
        _ => copy!(bytes; 0),
    }
}

/// Fills each row of `length`, which is at least one vector, with the bits of one of the values, taken `stride` apart.
#[inline(always)]
pub fn fill_rows<S: Simd>(s: S, values: &[f32], stride: usize, length: usize, output: &mut [f32]) {
    for (index, row) in output.chunks_exact_mut(length).enumerate() {
        let value = s.splat(values[index * stride]);
        for_vectors!(at in length, S::LANES => { write(s, &mut row[at..], value) });
    }
}

/// A matrix whose rows become the output's columns. Both its sides are at least a tile.
pub struct Transposition<'a> {
    /// 1, 2 or 4.
    pub element_size: usize,
    pub rows: usize,
    pub columns: usize,
    pub input: &'a [u8],
    /// The bytes from one row to the next.
    pub input_stride: usize,
    pub output: &'a mut [u8],
    pub output_stride: usize,
}

#[inline(always)]
pub fn transpose<S: Simd>(s: S, matrix: Transposition<'_>) {
    match matrix.element_size {
        1 => in_tiles::<S, 1, 16>(s, matrix),
        2 => in_tiles::<S, 2, 8>(s, matrix),
        _ => in_tiles::<S, 4, 4>(s, matrix),
    }
}

#[inline(always)]
fn in_tiles<S: Simd, const SIZE: usize, const SIDE: usize>(s: S, matrix: Transposition<'_>) {
    // So few input rows stay in the cache until all their columns have been read.
    const BLOCK_ROWS: usize = 64;
    let Transposition { rows, columns, input, input_stride, output, output_stride, .. } = matrix;
    assert!(rows.min(columns) >= SIDE && (rows - 1) * input_stride + columns * SIZE <= input.len());
    assert!((columns - 1) * output_stride + rows * SIZE <= output.len());
    for first in (0..rows).step_by(BLOCK_ROWS) {
        let first = first.min(rows - SIDE);
        for_vectors!(column in columns, SIDE => {
            for_vectors!(row in BLOCK_ROWS.min(rows - first), SIDE => {
                let from = input.as_ptr().wrapping_add((first + row) * input_stride + column * SIZE);
                let to = output.as_mut_ptr().wrapping_add(column * output_stride + (first + row) * SIZE);
                // SAFETY: the tile lies within the matrix, whose bounds were checked above.
                unsafe { tile::<S, SIZE, SIDE>(s, from, input_stride, to, output_stride) };
            });
        });
    }
}

/// Zipping the upper half of the rows with the lower moves one bit of an element's row number into its column number.
#[inline(always)]
unsafe fn tile<S: Simd, const SIZE: usize, const SIDE: usize>(
    s: S,
    from: *const u8,
    input_stride: usize,
    to: *mut u8,
    output_stride: usize,
) {
    let mut rows = [[0; TILE_BYTES]; SIDE];
    for row in 0..SIDE {
        // SAFETY: the caller vouches for the tile.
        rows[row] = unsafe { from.add(row * input_stride).cast::<[u8; TILE_BYTES]>().read() };
    }
    unrolled!(_bit < SIDE.ilog2() => {
        let before = rows;
        for row in 0..SIDE / 2 {
            [rows[2 * row], rows[2 * row + 1]] = s.zip::<SIZE>(before[row], before[SIDE / 2 + row]);
        }
    });
    for row in 0..SIDE {
        // SAFETY: likewise.
        unsafe { to.add(row * output_stride).cast::<[u8; TILE_BYTES]>().write(rows[row]) };
    }
}
