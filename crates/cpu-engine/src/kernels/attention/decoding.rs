//! Attention for a few queries, with vectors along the rows of the keys and values.
//!
//! These loops wait for memory. So they take a few rows at a time, and prefetch later ones at an even pace and in the
//! order of their addresses. Bursts or strides halve the bandwidth.

use ulna_core::f16;

use super::prefetch::Prefetcher;
use super::{Gemm, KvBlock, Stored};
use crate::Simd;
use crate::element::ElementType;
use crate::kernels::{math, read, write};

/// The keys of a block, and the length of a query's row of scores.
pub const BLOCK_KEYS: usize = 64;
/// The keys that are scored together, and the values that are weighed together.
const TILE_KEYS: usize = 4;
const TILE_VALUES: usize = 16;

/// A query's softmax so far.
#[derive(Clone, Copy)]
pub struct OnlineSoftmax {
    pub greatest: f32,
    /// The sum of the weights, `exp(score - greatest)`.
    pub total: f32,
}

/// Scores a block of keys, whose rows are whole vectors. Up to three further scores get any numbers.
#[inline(always)]
pub fn score<S: Simd>(s: S, queries: &[f32], keys: KvBlock<'_>, scores: &mut [f32]) {
    match keys.elements.element_type() {
        ElementType::F16 => score_stored::<S, f16>(s, queries, keys, scores),
        _ => score_stored::<S, f32>(s, queries, keys, scores),
    }
}

#[inline(always)]
fn score_stored<S: Simd, T: Stored>(s: S, queries: &[f32], keys: KvBlock<'_>, scores: &mut [f32]) {
    let count = queries.len() / keys.size;
    let most_queries = if S::REGISTERS >= 32 { 4 } else { 3 };
    for first in (0..keys.rows).step_by(TILE_KEYS) {
        for query in (0..count).step_by(most_queries) {
            let (queries, scores) = (&queries[query * keys.size..], &mut scores[query * BLOCK_KEYS + first..]);
            match most_queries.min(count - query) {
                1 => score_tile::<S, T, 1>(s, queries, keys, first, scores),
                2 => score_tile::<S, T, 2>(s, queries, keys, first, scores),
                3 => score_tile::<S, T, 3>(s, queries, keys, first, scores),
                _ => score_tile::<S, T, 4>(s, queries, keys, first, scores),
            }
        }
    }
}

/// Scores [`TILE_KEYS`] keys from `first` on. The last key stands in for those that the block lacks.
#[inline(always)]
fn score_tile<S: Simd, T: Stored, const QUERIES: usize>(
    s: S,
    queries: &[f32],
    keys: KvBlock<'_>,
    first: usize,
    scores: &mut [f32],
) {
    let last = keys.rows.checked_sub(1).expect("the block is not empty");
    let queries = queries[..QUERIES * keys.size].as_ptr();
    let mut rows = [keys.elements.values::<T>()[..last * keys.stride + keys.size].as_ptr(); TILE_KEYS];
    for key in 0..TILE_KEYS {
        rows[key] = rows[key].wrapping_add(last.min(first + key) * keys.stride);
    }
    let mut prefetcher = Prefetcher::ahead_of::<T>(keys, first);
    let mut acc = [[s.splat(0.0); TILE_KEYS]; QUERIES];
    for vector in 0..keys.size / S::LANES {
        prefetcher.advance::<S, T>(s, TILE_KEYS);
        let at = vector * S::LANES;
        // SAFETY: the queries and the last key were checked to be whole, and no row lies after the last.
        unsafe {
            let mut parts = [s.splat(0.0); QUERIES];
            for query in 0..QUERIES {
                parts[query] = s.load(queries.add(query * keys.size + at));
            }
            for key in 0..TILE_KEYS {
                let of_key = T::load(s, rows[key].add(at));
                for query in 0..QUERIES {
                    acc[query][key] = s.accumulate(acc[query][key], parts[query], of_key);
                }
            }
        }
    }
    for query in 0..QUERIES {
        scores[query * BLOCK_KEYS..][..TILE_KEYS].copy_from_slice(&s.sum_lanes_x4(acc[query]));
    }
}

/// Turns a query's scores into weights, and rescales the `sums` of earlier blocks. Both are whole vectors.
#[inline(always)]
pub fn exponentiate<S: Simd>(s: S, softmax: &mut OnlineSoftmax, scores: &mut [f32], sums: &mut [f32]) {
    let mut greatest = s.splat(softmax.greatest);
    for vector in scores.chunks_exact(S::LANES) {
        greatest = s.max(read(s, vector), greatest);
    }
    let greatest = s.max_lane(greatest);
    let mut totals = s.splat(0.0);
    for vector in scores.chunks_exact_mut(S::LANES) {
        let weights = math::exp(s, s.sub(read(s, vector), s.splat(greatest)));
        write(s, vector, weights);
        totals = s.add(totals, weights);
    }
    if greatest != softmax.greatest {
        let factor = math::exp(s, s.splat(softmax.greatest - greatest));
        for vector in sums.chunks_exact_mut(S::LANES) {
            write(s, vector, s.mul(read(s, vector), factor));
        }
        *softmax = OnlineSoftmax { greatest, total: softmax.total * s.max_lane(factor) };
    }
    softmax.total += s.sum_lanes(totals);
}

/// Adds a block of weighted values, whose rows are whole vectors, to each query's row of sums.
#[inline(always)]
pub fn weigh<S: Simd>(s: S, weights: &[f32], values: KvBlock<'_>, sums: &mut [f32]) {
    match values.elements.element_type() {
        ElementType::F16 => weigh_stored::<S, f16>(s, weights, values, sums),
        _ => weigh_stored::<S, f32>(s, weights, values, sums),
    }
}

#[inline(always)]
fn weigh_stored<S: Simd, T: Stored>(s: S, weights: &[f32], values: KvBlock<'_>, sums: &mut [f32]) {
    let queries = sums.len() / values.size;
    for first in (0..values.rows).step_by(TILE_VALUES) {
        let gemm = Gemm {
            lhs: &weights[first..],
            lhs_strides: [BLOCK_KEYS, 1],
            rhs: &values.elements.values::<T>()[first * values.stride..],
            rhs_stride: values.stride,
            k: TILE_VALUES.min(values.rows - first),
            output_stride: values.size,
            accumulates: true,
        };
        for row in (0..queries).step_by(4) {
            let prefetcher = Prefetcher::ahead_of::<T>(values, first);
            match queries - row {
                1 => across_columns::<S, T, 1>(s, &gemm, row, prefetcher, sums),
                2 => across_columns::<S, T, 2>(s, &gemm, row, prefetcher, sums),
                3 => across_columns::<S, T, 3>(s, &gemm, row, prefetcher, sums),
                _ => across_columns::<S, T, 4>(s, &gemm, row, prefetcher, sums),
            }
        }
    }
}

/// Computes some whole rows of the results, in the widest tiles that the registers hold.
#[inline(always)]
fn across_columns<S: Simd, T: Stored, const ROWS: usize>(
    s: S,
    gemm: &Gemm<'_, T>,
    row: usize,
    mut prefetcher: Prefetcher,
    output: &mut [f32],
) {
    let mut column = 0;
    while column < gemm.output_stride {
        let vectors = (gemm.output_stride - column) / S::LANES;
        if vectors >= 4 && 4 * (ROWS + 1) < S::REGISTERS {
            gemm.tile::<S, ROWS, 4>(s, [row, column], Some(&mut prefetcher), output);
            column += 4 * S::LANES;
        } else if vectors >= 2 {
            gemm.tile::<S, ROWS, 2>(s, [row, column], Some(&mut prefetcher), output);
            column += 2 * S::LANES;
        } else {
            gemm.tile::<S, ROWS, 1>(s, [row, column], Some(&mut prefetcher), output);
            column += S::LANES;
        }
    }
}
