//! Quantizes the inputs of a GEMM with weights in blocks.

use bytemuck::{Pod, Zeroable};

use super::{BlockFormat, CHUNK_BYTES};
use crate::Simd;
use crate::kernels::math::ROUNDER;
use crate::kernels::read;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct QuantizedChunk {
    pub(super) values: [[u8; 16]; 2],
    pub(super) scale: f32,
    /// Minus the sum of the dequantized values, times the weights' zero point if that is the same for all.
    /// For a kernel that [centres first](crate::BlockDot::CENTRES_FIRST), the values are not dequantized.
    pub(super) offset: f32,
}

/// Unpacking a word gives several vectors, each with `per_lane` evenly spaced weights of it. Inputs of `size` bytes are
/// put in that order, so that packing need not reorder the far more numerous weights.
pub(super) const fn order(size: usize, per_word: usize, per_lane: usize) -> [u8; 16] {
    let mut positions = [0; 16];
    let mut byte = 0;
    while byte < positions.len() {
        let (word, within) = (byte / size / per_word, byte / size % per_word);
        let (vector, slot) = (within / per_lane, within % per_lane);
        let input = word * per_word + slot * (per_word / per_lane) + vector;
        positions[byte] = (input * size + byte % size) as u8;
        byte += 1;
    }
    positions
}

/// Quantizes rows of `k` values. The output has the first chunk of each row, then the second of each, and so on.
#[inline(always)]
pub fn quantize_chunks<S: Simd>(s: S, format: &BlockFormat, k: usize, rows: &[f32], output: &mut [QuantizedChunk]) {
    if format.kernel.has_byte_inputs() {
        quantize_rows::<S, CHUNK_BYTES>(s, format, k, rows, output);
    } else {
        quantize_rows::<S, { CHUNK_BYTES / 2 }>(s, format, k, rows, output);
    }
    if let Some(prompt) = format.prompt_kernel(rows.len() / k) {
        // SAFETY: the kernel came from `Kernels`, which proves its instructions.
        unsafe { (prompt.arrange)(output, rows.len() / k) };
    }
}

#[inline(always)]
fn quantize_rows<S: Simd, const LEN: usize>(
    s: S,
    format: &BlockFormat,
    k: usize,
    rows: &[f32],
    output: &mut [QuantizedChunk],
) {
    let row_count = rows.len() / k;
    let chunks_per_block = format.chunks_per_block();
    let factor = if format.has_zero_points { -1.0 } else { -format.kernel.middle() };
    let (order, centres_first) = (format.kernel.input_order, format.kernel.centres_first);
    for (row, values) in rows.chunks_exact(k).enumerate() {
        let mut at = row;
        for mut rest in values.chunks(format.block_size) {
            for _ in 0..chunks_per_block {
                let mut padded;
                let floats = if let Some((whole, later)) = rest.split_first_chunk::<LEN>() {
                    rest = later;
                    whole
                } else {
                    padded = [0.0; LEN];
                    padded[..rest.len()].copy_from_slice(rest);
                    rest = &[];
                    &padded
                };
                output[at] = quantize_chunk(s, floats, factor, order, centres_first);
                at += row_count;
            }
        }
    }
}

#[inline(always)]
fn quantize_chunk<S: Simd, const LEN: usize>(
    s: S,
    floats: &[f32; LEN],
    factor: f32,
    order: [u8; 16],
    centres_first: bool,
) -> QuantizedChunk {
    // A kernel may split 16 bits into two signed bytes.
    let limit = if LEN == CHUNK_BYTES { 127.0 } else { 127.0 * 256.0 };
    let mut greatest = s.abs(read(s, floats));
    for vector in 1..LEN / S::LANES {
        greatest = s.max(greatest, s.abs(read(s, &floats[vector * S::LANES..])));
    }
    let scale = s.max_lane(greatest) * (1.0 / limit);
    let inverse = s.splat(if scale < f32::MIN_POSITIVE { 0.0 } else { 1.0 / scale });

    // A NaN or an infinity makes the sum NaN, and so reaches the results.
    let mut sum = s.splat(0.0);
    let mut values = [[0; 16]; 2];
    for vector in 0..LEN / S::LANES {
        let shifted = s.mul_add(read(s, &floats[vector * S::LANES..]), inverse, s.splat(ROUNDER));
        let rounded = s.sub(shifted, s.splat(ROUNDER));
        sum = s.add(sum, rounded);
        // SAFETY: `LEN` values of that size fill the chunk.
        unsafe {
            if LEN == CHUNK_BYTES {
                s.store_as_i8(values.as_mut_ptr().cast::<i8>().add(vector * S::LANES), s.round(rounded));
            } else {
                s.store_as_i16(values.as_mut_ptr().cast::<i16>().add(vector * S::LANES), s.round(rounded));
            }
        }
    }
    QuantizedChunk {
        values: [s.shuffle(values[0], order), s.shuffle(values[1], order)],
        scale,
        offset: s.sum_lanes(sum) * factor * if centres_first { 1.0 } else { scale },
    }
}
