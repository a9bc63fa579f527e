//! Loops around an 8-bit GEMM whose operands and zero points are data.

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
        for (tile, packed) in packed.chunks_mut(BLOCK * TILE_BYTES).enumerate() {
            let start = block * BLOCK * row_length + first_column + tile * TILE_BYTES;
            let mut rows = [[0; TILE_BYTES]; BLOCK];
            unrolled!(row < BLOCK => { rows[row] = load(matrix, start + row * row_length) });
            // Each round moves one bit of a byte's row number to the end of its position.
            for _ in 0..BLOCK.ilog2() {
                let before = rows;
                for pair in 0..BLOCK / 2 {
                    [rows[2 * pair], rows[2 * pair + 1]] = s.zip::<1>(before[pair], before[pair + BLOCK / 2]);
                }
            }
            if packed.len() < BLOCK * TILE_BYTES {
                // A copy, so that `rows` need not be in memory.
                copy_start({ rows }.as_flattened(), packed);
                continue;
            }
            let slots = packed.as_chunks_mut::<TILE_BYTES>().0;
            unrolled!(row < BLOCK => { slots[row] = rows[row] });
        }
    }
}

/// The bytes from a position on, and zeros past the end.
#[inline(always)]
fn load(matrix: &[u8], start: usize) -> [u8; TILE_BYTES] {
    let rest = &matrix[start.min(matrix.len())..];
    match rest.first_chunk() {
        Some(&bytes) => bytes,
        None => {
            let mut bytes = [0; TILE_BYTES];
            copy_start(rest, &mut bytes);
            bytes
        }
    }
}

/// Copies as much as both slices have. Apart, or else whole tiles too would be copied by a call.
#[inline(never)]
fn copy_start(from: &[u8], to: &mut [u8]) {
    let length = from.len().min(to.len());
    to[..length].copy_from_slice(&from[..length]);
}
