//! Loops around an 8-bit GEMM whose operands and zero points are data.

use super::gemm::MAX_NR;
use super::movement::TILE_BYTES;
use crate::element::{ElementType, Elements};
use crate::{Simd, unrolled};

/// The sum of each row of `length` int8 numbers, which may have been [staged](crate::gemm::stage_bytes).
#[inline(always)]
pub fn row_sums(rows: Elements<'_>, length: usize, sums: &mut [i32]) {
    if rows.element_type() == ElementType::I16 {
        for (sum, row) in sums.iter_mut().zip(rows.values::<i16>().chunks_exact(length)) {
            *sum = row.iter().fold(0, |sum, &number| sum.wrapping_add(number.into()));
        }
        return;
    }
    // Processors have an instruction that adds up unsigned bytes.
    let flip = if rows.element_type() == ElementType::I8 { 0x80 } else { 0 };
    for (sum, row) in sums.iter_mut().zip(rows.bytes().chunks_exact(length)) {
        let (long, rest) = sum_chunks::<64>(row, flip);
        let (short, rest) = sum_chunks::<16>(rest, flip);
        let (last, _) = sum_chunks::<1>(rest, flip);
        *sum = long.wrapping_add(short + last).wrapping_sub((length as u32).wrapping_mul(128)) as i32;
    }
}

/// The sum of the whole chunks, and the bytes after those.
#[inline(always)]
fn sum_chunks<const SIZE: usize>(bytes: &[u8], flip: u8) -> (u32, &[u8]) {
    let (chunks, rest) = bytes.as_chunks::<SIZE>();
    let mut total = 0u32;
    // Or else the compiler vectorizes across the chunks, and not within each.
    for index in 0..chunks.len() {
        let chunk = &chunks[crate::simd::opaque(index)];
        total = total.wrapping_add(chunk.iter().map(|&byte| u32::from(byte ^ flip)).sum());
    }
    (total, rest)
}

/// Takes `factor` times each term from its sum. It wraps round as accumulators do.
#[inline(always)]
pub fn subtract_multiples(factor: i32, terms: &[i32], sums: &mut [i32]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum = sum.wrapping_sub(term.wrapping_mul(factor));
    }
}

/// One tap of a depthwise filter, and the pixels that it meets along a row of results.
pub struct DepthwiseTap<'a> {
    /// From the pixel of the first result on.
    pub pixels: &'a [i8],
    /// The bytes from one result's pixel to the next one's.
    pub stride: usize,
    pub zero_point: i8,
    /// One for each channel.
    pub weights: &'a [i16],
}

/// Adds each byte, less the zero point, times its channel's weight to its accumulator.
#[inline(always)]
pub fn add_depthwise_tap(tap: DepthwiseTap<'_>, sums: &mut [i32]) {
    let done = add_channels::<16>(&tap, 0, sums);
    let done = add_channels::<4>(&tap, done, sums);
    add_channels::<1>(&tap, done, sums);
}

/// Takes as many groups of `WIDTH` channels as there are from `first` on, and gives the channel after them.
#[inline(always)]
fn add_channels<const WIDTH: usize>(tap: &DepthwiseTap<'_>, first: usize, sums: &mut [i32]) -> usize {
    let groups = tap.weights[first..].as_chunks::<WIDTH>().0;
    if groups.is_empty() {
        return first;
    }
    for (sums, pixel) in sums.chunks_exact_mut(tap.weights.len()).zip(tap.pixels.chunks(tap.stride)) {
        let sums = &mut sums[first..].as_chunks_mut::<WIDTH>().0[..groups.len()];
        let bytes = &pixel[first..].as_chunks::<WIDTH>().0[..groups.len()];
        for index in 0..groups.len() {
            // As in `sum_chunks`.
            let index = crate::simd::opaque(index);
            let (mut group, bytes, weights) = (sums[index], bytes[index], groups[index]);
            for lane in 0..WIDTH {
                let centered = i32::from(bytes[lane]) - i32::from(tap.zero_point);
                group[lane] = group[lane].wrapping_add(centered * i32::from(weights[lane]));
            }
            sums[index] = group;
        }
    }
    first + WIDTH * groups.len()
}

/// Some columns of a matrix of bytes, and the panel into which they are packed.
pub struct BytePanel<'a> {
    pub matrix: &'a [u8],
    pub row_length: usize,
    pub first_column: usize,
    /// 1, 2, 4 or 8.
    pub k_block: usize,
    pub nr: usize,
    /// Exactly the blocks of the panel.
    pub packed: &'a mut [u8],
}

/// Rows past the matrix become zeros. Spare columns get whatever follows in the matrix.
#[inline(always)]
pub fn pack_panel<S: Simd>(s: S, panel: BytePanel<'_>) {
    match panel.k_block {
        1 => interleave::<S, 1>(s, panel),
        2 => interleave::<S, 2>(s, panel),
        4 => interleave::<S, 4>(s, panel),
        _ => interleave::<S, 8>(s, panel),
    }
}

#[inline(always)]
fn interleave<S: Simd, const BLOCK: usize>(s: S, panel: BytePanel<'_>) {
    let BytePanel { matrix, row_length, first_column, nr, packed, .. } = panel;
    for (block, packed) in packed.chunks_exact_mut(BLOCK * nr).enumerate() {
        let start = block * BLOCK * row_length + first_column;
        if nr.is_multiple_of(TILE_BYTES) && start + (BLOCK - 1) * row_length + nr <= matrix.len() {
            interleave_tiles::<S, BLOCK>(s, &matrix[start..], row_length, packed);
            continue;
        }
        // A block at the end of the matrix, or one that is narrower than a tile, goes by way of the stack.
        let mut rows = [[0; MAX_NR]; BLOCK];
        for (index, row) in rows.iter_mut().enumerate() {
            let rest = matrix.get(start + index * row_length..).unwrap_or_default();
            let length = rest.len().min(nr);
            row[..length].copy_from_slice(&rest[..length]);
        }
        let mut tiles = [[0; MAX_NR]; BLOCK];
        let tiles = &mut tiles.as_flattened_mut()[..BLOCK * nr.next_multiple_of(TILE_BYTES)];
        interleave_tiles::<S, BLOCK>(s, rows.as_flattened(), MAX_NR, tiles);
        packed.copy_from_slice(&tiles[..packed.len()]);
    }
}

/// Fills `packed` with the bytes of `BLOCK` rows by turns.
#[inline(always)]
fn interleave_tiles<S: Simd, const BLOCK: usize>(s: S, rows: &[u8], stride: usize, packed: &mut [u8]) {
    let tiles = packed.as_chunks_mut::<TILE_BYTES>().0.as_chunks_mut::<BLOCK>().0;
    let mut sources: [&[[u8; TILE_BYTES]]; BLOCK] = [&[]; BLOCK];
    unrolled!(row < BLOCK => { sources[row] = &rows[row * stride..].as_chunks().0[..tiles.len()] });
    for index in 0..tiles.len() {
        let mut tile = [[0; TILE_BYTES]; BLOCK];
        unrolled!(row < BLOCK => { tile[row] = sources[row][index] });
        // Each round moves one bit of a byte's row number to the end of its position.
        for _ in 0..BLOCK.ilog2() {
            let before = tile;
            for pair in 0..BLOCK / 2 {
                [tile[2 * pair], tile[2 * pair + 1]] = s.zip::<1>(before[pair], before[pair + BLOCK / 2]);
            }
        }
        tiles[index] = tile;
    }
}
