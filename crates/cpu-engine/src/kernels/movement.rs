//! Loops that move elements without looking at them.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::{for_vectors, write};
use crate::{MAX_LANES, Simd, unrolled};

/// The side of a transposed tile, in bytes.
pub const TILE_BYTES: usize = 16;
/// Pieces up to this length are copied without a call.
pub const SHORT_PIECE_BYTES: usize = 32;

/// Copies pieces of `bytes` each, from the offsets given to every `stride` bytes of the output.
#[inline]
pub fn copy_pieces(
    input: &[u8],
    mut offsets: impl ExactSizeIterator<Item = usize>,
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
        2 => copy!(2; 0),
        // A pixel of three bytes takes one move, where the next one will overwrite the fourth.
        3 if stride == 3 => {
            let (mut to, end) = (output, output.wrapping_add(3 * (count - 1)));
            // SAFETY: each branch has checked that its bytes lie within both slices.
            unsafe {
                while to < end {
                    match offsets.next() {
                        Some(from) if from < last => to.copy_from_nonoverlapping(input.as_ptr().add(from), 4),
                        from => copy_last_pixel(input, from, to),
                    }
                    to = to.add(3);
                }
                copy_last_pixel(input, offsets.next(), to);
            }
        }
        3 => copy!(2; 0, 1),
        4 => copy!(4; 0),
        5..=8 => copy!(4; 0, bytes - 4),
        9..=16 => copy!(8; 0, bytes - 8),
        17..=SHORT_PIECE_BYTES => copy!(16; 0, bytes - 16),
        _ => copy!(bytes; 0),
    }
}

/// `to` must have room for three bytes.
#[cold]
unsafe fn copy_last_pixel(input: &[u8], from: Option<usize>, to: *mut u8) {
    let pixel = &input[from.expect("there are as many offsets as were counted")..][..3];
    // SAFETY: the caller vouches for `to`.
    unsafe { to.copy_from_nonoverlapping(pixel.as_ptr(), 3) };
}

/// The same for `count` pieces that lie `distance` bytes apart, from `start` on.
pub fn copy_evenly(
    input: &[u8],
    start: usize,
    (count, distance): (usize, isize),
    bytes: usize,
    output: &mut [u8],
    stride: usize,
) {
    if distance == 0 && stride == bytes {
        return repeat(&input[start..][..bytes], &mut output[..count * bytes]);
    }
    copy_pieces(input, (0..count).map(|at| start.wrapping_add_signed(at as isize * distance)), bytes, output, stride);
}

/// Fills the output with copies of a piece.
pub fn repeat(piece: &[u8], output: &mut [u8]) {
    match *piece {
        [byte] => output.fill(byte),
        [a, b, c, d] => output.as_chunks_mut().0.fill([a, b, c, d]),
        _ => {
            output[..piece.len()].copy_from_slice(piece);
            let mut done = piece.len();
            while done < output.len() {
                output.copy_within(..done.min(output.len() - done), done);
                done *= 2;
            }
        }
    }
}

/// Whether [`take_every`] has a loop for pieces of these bytes that lie so many bytes apart.
pub fn has_steps(bytes: usize, distance: isize) -> bool {
    matches!(bytes, 1 | 2 | 4) && (2..=4).any(|step| distance == step * bytes as isize)
}

/// Copies the first of each `step` pieces, as when channels are taken apart. The compiler makes shuffles of it.
#[inline(always)]
pub fn take_every(bytes: usize, step: usize, input: &[u8], output: &mut [u8]) {
    #[inline(always)]
    fn take<T: Pod, const STEP: usize>(input: &[u8], output: &mut [u8]) {
        let (count, size) = (output.len() / size_of::<T>(), size_of::<T>());
        let (from, to) =
            (input[..((count - 1) * STEP + 1) * size].as_ptr().cast::<T>(), output.as_mut_ptr().cast::<T>());
        for at in 0..count {
            // SAFETY: both slices have been checked to hold that many.
            unsafe { to.add(at).write_unaligned(from.add(at * STEP).read_unaligned()) };
        }
    }
    #[inline(always)]
    fn by_step<T: Pod>(step: usize, input: &[u8], output: &mut [u8]) {
        match step {
            2 => take::<T, 2>(input, output),
            3 => take::<T, 3>(input, output),
            4 => take::<T, 4>(input, output),
            _ => unreachable!("there is no loop for a step of {step}"),
        }
    }
    match bytes {
        1 => by_step::<u8>(step, input, output),
        2 => by_step::<u16>(step, input, output),
        _ => by_step::<u32>(step, input, output),
    }
}

/// Fills each row of `length` elements with one of the values, taken `stride` apart.
#[inline(always)]
pub fn fill_rows<S: Simd>(s: S, element_size: usize, values: &[u8], stride: usize, length: usize, output: &mut [u8]) {
    match element_size {
        1 => fill_each_row(values, stride, length, output),
        2 => fill_each_row::<u16>(cast_slice(values), stride, length, cast_slice_mut(output)),
        4 if length >= S::LANES => {
            let values: &[f32] = cast_slice(values);
            for (index, row) in cast_slice_mut(output).chunks_exact_mut(length).enumerate() {
                let value = s.splat(values[index * stride]);
                for_vectors!(at in length, S::LANES => { write(s, &mut row[at..], value) });
            }
        }
        4 => fill_each_row::<u32>(cast_slice(values), stride, length, cast_slice_mut(output)),
        _ => fill_each_row::<u64>(cast_slice(values), stride, length, cast_slice_mut(output)),
    }
}

#[inline(always)]
fn fill_each_row<T: Copy>(values: &[T], stride: usize, length: usize, output: &mut [T]) {
    for (index, row) in output.chunks_exact_mut(length).enumerate() {
        row.fill(values[index * stride]);
    }
}

/// A matrix whose rows become the output's columns. Both its sides are at least a tile.
pub struct Transposition<'a> {
    /// 1 to 4.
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
        3 => in_tiles::<S, 3, 4>(s, matrix),
        _ if S::LANES > 4 && matrix.rows.min(matrix.columns) >= S::LANES => in_vectors(s, matrix),
        _ => in_tiles::<S, 4, 4>(s, matrix),
    }
}

/// For elements of four bytes, in tiles whose side is a whole vector. Those use more of each cache line at a time.
#[inline(always)]
fn in_vectors<S: Simd>(s: S, matrix: Transposition<'_>) {
    const BLOCK_ROWS: usize = 64;
    let Transposition { rows, columns, input, input_stride, output, output_stride, .. } = matrix;
    assert!((rows - 1) * input_stride + columns * 4 <= input.len());
    assert!((columns - 1) * output_stride + rows * 4 <= output.len());
    for first in (0..rows).step_by(BLOCK_ROWS) {
        let first = first.min(rows - S::LANES);
        for_vectors!(column in columns, S::LANES => {
            for_vectors!(row in BLOCK_ROWS.min(rows - first), S::LANES => {
                let from = input.as_ptr().wrapping_add((first + row) * input_stride + column * 4);
                let to = output.as_mut_ptr().wrapping_add(column * output_stride + (first + row) * 4);
                let mut lines = [s.splat(0.0); MAX_LANES];
                for line in 0..S::LANES {
                    // SAFETY: the tile lies within the matrix, whose bounds were checked above.
                    lines[line] = unsafe { s.load(from.add(line * input_stride).cast()) };
                }
                unrolled!(_bit < S::LANES.ilog2() => {
                    let before = lines;
                    for line in 0..S::LANES / 2 {
                        [lines[2 * line], lines[2 * line + 1]] = s.zip_vectors(before[line], before[S::LANES / 2 + line]);
                    }
                });
                for line in 0..S::LANES {
                    // SAFETY: likewise.
                    unsafe { s.store(to.add(line * output_stride).cast(), lines[line]) };
                }
            });
        });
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
                // Four pixels of three bytes take one load and one store, where both matrices go on for four more bytes.
                // A later tile overwrites those.
                let may_overrun = SIZE == 3 && (columns - column).min(rows - first - row) * SIZE >= TILE_BYTES;
                // SAFETY: the tile and its overrun lie within the matrix, whose bounds were checked above.
                unsafe {
                    if may_overrun {
                        tile::<S, SIZE, SIDE>(s, (from, input_stride), (to, output_stride), TILE_BYTES);
                    } else {
                        tile::<S, SIZE, SIDE>(s, (from, input_stride), (to, output_stride), SIZE * SIDE);
                    }
                }
            });
        });
    }
}

/// Zipping the upper half of the rows with the lower moves one bit of an element's row number into its column number.
#[inline(always)]
unsafe fn tile<S: Simd, const SIZE: usize, const SIDE: usize>(
    s: S,
    (from, input_stride): (*const u8, usize),
    (to, output_stride): (*mut u8, usize),
    row_bytes: usize,
) {
    // Pixels of three bytes are spread out to four meanwhile.
    const SPREAD: [u8; 16] = [0, 1, 2, 2, 3, 4, 5, 5, 6, 7, 8, 8, 9, 10, 11, 11];
    const CLOSED: [u8; 16] = [0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0];
    let mut rows = [[0; TILE_BYTES]; SIDE];
    for row in 0..SIDE {
        // SAFETY: the caller vouches for the tile.
        unsafe { rows[row].as_mut_ptr().copy_from_nonoverlapping(from.add(row * input_stride), row_bytes) };
        if SIZE == 3 {
            rows[row] = s.shuffle(rows[row], SPREAD);
        }
    }
    unrolled!(_bit < SIDE.ilog2() => {
        let before = rows;
        for row in 0..SIDE / 2 {
            [rows[2 * row], rows[2 * row + 1]] = s.zip::<SIZE>(before[row], before[SIDE / 2 + row]);
        }
    });
    for row in 0..SIDE {
        let bytes = if SIZE == 3 { s.shuffle(rows[row], CLOSED) } else { rows[row] };
        // SAFETY: likewise.
        unsafe { to.add(row * output_stride).copy_from_nonoverlapping(bytes.as_ptr(), row_bytes) };
    }
}
