//! The loops over one panel of weights in blocks.
//!
//! Each chunk has scales of its own, so its integer products are added to accumulators in float. Those lie in memory,
//! which costs a load and a store for eight multiplications, and leaves the registers to the unpacked weights. So a
//! chunk is unpacked once, however many rows there are.

use std::mem::MaybeUninit;

use ulna_core::f16;

use super::{
    BlockCall, BlockFormat, CHUNK_BYTES, MOST_BLOCK_ROWS, PANEL_VECTORS, PROMPT_ROWS, QuantizedChunk, epilogue,
};
use crate::memory::{CACHE_LINE, STREAM_PREFETCH_BYTES};
use crate::{BlockDot, Simd, opaque_add, unrolled};

/// What one chunk of `VECTORS` vectors of columns is multiplied with.
pub(super) struct Columns<S: Simd, const VECTORS: usize> {
    pub weights: [[S::I32; 8]; VECTORS],
    pub scales: [S::Vector; VECTORS],
    pub zero_points: [S::Vector; VECTORS],
}

/// See [`BlockKernel::entry`](super::BlockKernel::entry).
pub(super) unsafe fn panel<S: Simd, D: BlockDot<S>, const BITS: usize, const ROWS: usize, const VECTORS: usize>(
    call: &BlockCall<'_>,
) {
    let mut memory = [const { MaybeUninit::<[S::Vector; PANEL_VECTORS]>::uninit() }; MOST_BLOCK_ROWS];
    // SAFETY: the caller vouches for the processor and the addresses. The accumulators of all rows are written first.
    unsafe {
        let s = S::assume();
        let accumulators = &mut memory[..call.rows];
        s.vectorize(
            #[inline(always)]
            || {
                for row in accumulators.iter_mut() {
                    row.write([s.splat(0.0); PANEL_VECTORS]);
                }
                let mut done = 0;
                if let Some(prompt) = call.format.prompt_kernel(call.rows) {
                    (prompt.accumulate)(call, accumulators.as_mut_ptr().cast());
                    done = call.rows / PROMPT_ROWS * PROMPT_ROWS;
                    if done == call.rows {
                        return;
                    }
                }
                let sums = accumulators[done..].as_mut_ptr().cast();
                if call.format.has_zero_points {
                    accumulate::<S, D, BITS, ROWS, VECTORS, true>(s, call, done, sums);
                } else {
                    accumulate::<S, D, BITS, ROWS, VECTORS, false>(s, call, done, sums);
                }
            },
        );
        epilogue::store(s, &call.epilogue, accumulators.assume_init_ref());
    }
}

/// Adds the products of all chunks to `sums`, which has [`PANEL_VECTORS`] for each row from `first_row` on.
#[inline(always)]
unsafe fn accumulate<
    S: Simd,
    D: BlockDot<S>,
    const BITS: usize,
    const ROWS: usize,
    const VECTORS: usize,
    const ZERO_POINTS: bool,
>(
    s: S,
    call: &BlockCall<'_>,
    first_row: usize,
    sums: *mut S::Vector,
) {
    let (format, rows) = (*call.format, call.rows - first_row);
    let chunks_per_block = format.chunks_per_block();
    let chunk_words = CHUNK_BYTES / size_of::<D::Input>() * BITS / 32 * PANEL_VECTORS * S::LANES;
    let (mut packed, mut inputs) = (call.weights, call.inputs.wrapping_add(first_row));
    // SAFETY: the caller vouches for the processor and the addresses, and each tile lies within the rows.
    unsafe {
        for _ in 0..format.blocks {
            let header = packed;
            prefetch(s, header, format.header_vectors() * S::LANES);
            packed = packed.add(format.header_vectors() * S::LANES);
            for _ in 0..chunks_per_block {
                prefetch(s, packed, chunk_words);
                for first in (0..PANEL_VECTORS).step_by(VECTORS) {
                    let columns = load_columns::<S, D, BITS, VECTORS, ZERO_POINTS>(s, &format, header, packed, first);
                    let (mut inputs, mut sums) = (inputs, sums.add(first));
                    for _ in 0..rows / ROWS {
                        tile::<S, D, ROWS, VECTORS, ZERO_POINTS>(s, &columns, inputs, sums);
                        inputs = opaque_add(inputs, ROWS);
                        sums = sums.add(ROWS * PANEL_VECTORS);
                    }
                    for _ in 0..rows % ROWS {
                        tile::<S, D, 1, VECTORS, ZERO_POINTS>(s, &columns, inputs, sums);
                        inputs = opaque_add(inputs, 1);
                        sums = sums.add(PANEL_VECTORS);
                    }
                }
                packed = packed.add(chunk_words);
                inputs = inputs.wrapping_add(call.rows);
            }
        }
    }
}

/// Asks for what lies [`STREAM_PREFETCH_BYTES`] after some words.
#[inline(always)]
fn prefetch<S: Simd>(s: S, start: *const i32, words: usize) {
    for line in 0..(4 * words).div_ceil(CACHE_LINE) {
        s.prefetch(start.cast::<u8>().wrapping_add(STREAM_PREFETCH_BYTES + line * CACHE_LINE));
    }
}

/// Unpacks a chunk's `words`, and reads the `header` of its block, from the vector `first` of the panel on.
#[inline(always)]
#[allow(unconditional_panic, reason = "the rounds beyond the end are never compiled")]
pub(super) unsafe fn load_columns<
    S: Simd,
    D: BlockDot<S>,
    const BITS: usize,
    const VECTORS: usize,
    const ZERO_POINTS: bool,
>(
    s: S,
    format: &BlockFormat,
    header: *const i32,
    words: *const i32,
    first: usize,
) -> Columns<S, VECTORS> {
    let vectors_per_word = 32 / BITS / D::WEIGHTS_PER_LANE;
    let lowest_bits = if D::WEIGHTS_PER_LANE == 4 { 0x0101_0101u32 } else { 0x0001_0001 };
    let mask = (lowest_bits * ((1 << BITS) - 1)) as i32;
    let zeros = s.splat(0.0);
    let mut columns =
        Columns { weights: [[s.round(zeros); 8]; VECTORS], scales: [zeros; VECTORS], zero_points: [zeros; VECTORS] };
    // SAFETY: the caller vouches for the header and the chunk.
    unsafe {
        unrolled!(vector < VECTORS => {
            unrolled!(step < CHUNK_BYTES / size_of::<D::Input>() / D::WEIGHTS_PER_LANE => {
                let word = s.load_i32(words.add((step / vectors_per_word * PANEL_VECTORS + first + vector) * S::LANES));
                columns.weights[vector][step] = s.bit_fields(word, (step % vectors_per_word * BITS) as i32, mask);
            });
            columns.scales[vector] = load_header(s, format, header, first + vector);
            if ZERO_POINTS {
                columns.zero_points[vector] = load_header(s, format, header, PANEL_VECTORS + first + vector);
            }
        });
    }
    columns
}

#[inline(always)]
pub(super) unsafe fn load_header<S: Simd>(s: S, format: &BlockFormat, header: *const i32, vector: usize) -> S::Vector {
    // SAFETY: the caller vouches for that many vectors.
    unsafe {
        if format.has_half_header {
            s.load_f16(header.cast::<f16>().add(vector * S::LANES))
        } else {
            s.load(header.cast::<f32>().add(vector * S::LANES))
        }
    }
}

/// Adds the products of one chunk of `ROWS` rows to their accumulators.
#[inline(always)]
unsafe fn tile<S: Simd, D: BlockDot<S>, const ROWS: usize, const VECTORS: usize, const ZERO_POINTS: bool>(
    s: S,
    columns: &Columns<S, VECTORS>,
    inputs: *const QuantizedChunk,
    sums: *mut S::Vector,
) {
    // SAFETY: the caller vouches for the processor, and for the inputs and the accumulators of these rows.
    unsafe {
        let mut rows = [std::ptr::null(); ROWS];
        for row in 0..ROWS {
            rows[row] = (&raw const (*inputs.add(row)).values).cast();
        }
        let products = D::dot::<ROWS, VECTORS>(s, &columns.weights, rows);
        unrolled!(row < ROWS => {
            let chunk = &*inputs.add(row);
            let (scale, offset) = (s.splat(chunk.scale), s.splat(chunk.offset));
            for vector in 0..VECTORS {
                let offset = if ZERO_POINTS { s.mul(columns.zero_points[vector], offset) } else { offset };
                let product = s.to_f32(products[row][vector]);
                let centred =
                    if D::CENTRES_FIRST { s.mul(s.add(product, offset), scale) } else { s.mul_add(product, scale, offset) };
                let sum = sums.add(row * PANEL_VECTORS + vector);
                *sum = s.mul_add(centred, columns.scales[vector], *sum);
            }
        });
    }
}
