//! Attention for a few queries, with vectors along the rows of the keys and values.
//!
//! These loops wait for memory. So they prefetch the next block, a line at a time: a burst of requests would be dropped.

use std::mem::transmute_copy;
use std::ops::Range;

use ulna_core::f16;

use super::{Block, Gemm, Stored, prefetch};
use crate::element::ElementType;
use crate::kernels::{math, read, write};
use crate::{MAX_LANES, Simd, unrolled};

/// The keys of a block, and the length of a query's row of scores.
pub const BLOCK_KEYS: usize = 64;

/// A query's softmax so far.
#[derive(Clone, Copy)]
pub struct Softmax {
    pub greatest: f32,
    /// The sum of the weights, `exp(score - greatest)`.
    pub total: f32,
}

/// Scores a block of keys, whose rows are whole vectors. A last vector of scores is filled up with any numbers.
#[inline(always)]
pub fn score<S: Simd>(s: S, queries: &[f32], keys: Block<'_>, scores: &mut [f32]) {
    match keys.elements.element_type() {
        ElementType::F16 => score_stored::<S, f16>(s, queries, keys, scores),
        _ => score_stored::<S, f32>(s, queries, keys, scores),
    }
}

#[inline(always)]
fn score_stored<S: Simd, T: Stored>(s: S, queries: &[f32], keys: Block<'_>, scores: &mut [f32]) {
    let count = queries.len() / keys.size;
    for group in 0..keys.rows.div_ceil(S::LANES) {
        let first = group * S::LANES;
        for query in 0..count {
            // The queries take turns to prefetch, and the last one does what is left.
            let prefetched = query..if query + 1 < count { query + 1 } else { usize::MAX };
            let products = dot_products::<S, T>(s, &queries[query * keys.size..][..keys.size], keys, first, prefetched);
            write(s, &mut scores[query * BLOCK_KEYS + first..], products);
        }
    }
}

/// The products of a query with a vector's worth of keys, from `first` on. The last key stands in for those that the
/// block lacks. The keys are taken in fours, and those of some fours are `prefetched` for the next block.
#[inline(always)]
fn dot_products<S: Simd, T: Stored>(
    s: S,
    query: &[f32],
    keys: Block<'_>,
    first: usize,
    prefetched: Range<usize>,
) -> S::Vector {
    let last = keys.rows.checked_sub(1).expect("the block is not empty");
    let start = keys.elements.values::<T>()[..last * keys.stride + query.len()].as_ptr();
    let mut sums = [s.splat(0.0); MAX_LANES];
    unrolled!(four < S::LANES / 4 => {
        let mut rows = [start; 4];
        for key in 0..4 {
            rows[key] = start.wrapping_add(last.min(first + 4 * four + key) * keys.stride);
        }
        for (at, part) in query.chunks_exact(S::LANES).enumerate() {
            let part = read(s, part);
            for key in 0..4 {
                // SAFETY: no row lies after the last, which was checked to be as long as the query.
                let of_key = unsafe { T::load(s, rows[key].add(at * S::LANES)) };
                let sum = &mut sums[(4 * four + key) % MAX_LANES];
                *sum = s.mul_add(part, of_key, *sum);
            }
            if prefetched.contains(&four) {
                for row in rows {
                    prefetch(s, row, at, keys.lookahead);
                }
            }
        }
    });
    // A transposition that adds as it goes: each round leaves half the vectors, and half the lanes for each key.
    unrolled!(round < S::LANES.ilog2() => {
        let half = S::LANES >> (round + 1);
        for key in 0..half {
            let [low, high] = zip(s, sums[key], sums[half + key]);
            sums[key] = s.add(low, high);
        }
    });
    sums[0]
}

/// The lanes of two vectors by turns.
#[inline(always)]
fn zip<S: Simd>(s: S, a: S::Vector, b: S::Vector) -> [S::Vector; 2] {
    if size_of::<S::Vector>() != 16 {
        return s.zip_vectors(a, b);
    }
    // SAFETY: a vector is 16 bytes, and any bits are floats.
    unsafe { transmute_copy(&s.zip::<4>(transmute_copy(&a), transmute_copy(&b))) }
}

/// Turns a query's scores into weights, and rescales the `sums` of earlier blocks. Both are whole vectors.
#[inline(always)]
pub fn exponentiate<S: Simd>(s: S, softmax: &mut Softmax, scores: &mut [f32], sums: &mut [f32]) {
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
        *softmax = Softmax { greatest, total: softmax.total * s.max_lane(factor) };
    }
    softmax.total += s.sum_lanes(totals);
}

/// Adds a block of weighted values, whose rows are whole vectors, to each query's row of sums.
#[inline(always)]
pub fn weigh<S: Simd>(s: S, weights: &[f32], values: Block<'_>, sums: &mut [f32]) {
    match values.elements.element_type() {
        ElementType::F16 => weigh_stored::<S, f16>(s, weights, values, sums),
        _ => weigh_stored::<S, f32>(s, weights, values, sums),
    }
}

#[inline(always)]
fn weigh_stored<S: Simd, T: Stored>(s: S, weights: &[f32], values: Block<'_>, sums: &mut [f32]) {
    let gemm = Gemm {
        lhs: weights,
        lhs_strides: [BLOCK_KEYS, 1],
        rhs: values.elements.values::<T>(),
        rhs_stride: values.stride,
        rhs_lookahead: Some(values.lookahead),
        k: values.rows,
        output_stride: values.size,
        accumulates: true,
    };
    let queries = sums.len() / values.size;
    for row in (0..queries).step_by(4) {
        match queries - row {
            1 => across_columns::<S, T, 1>(s, &gemm, row, sums),
            2 => across_columns::<S, T, 2>(s, &gemm, row, sums),
            3 => across_columns::<S, T, 3>(s, &gemm, row, sums),
            _ => across_columns::<S, T, 4>(s, &gemm, row, sums),
        }
    }
}

/// Computes some whole rows of the results, in the widest tiles that the registers hold.
#[inline(always)]
fn across_columns<S: Simd, T: Stored, const ROWS: usize>(s: S, gemm: &Gemm<'_, T>, row: usize, output: &mut [f32]) {
    let mut column = 0;
    while column < gemm.output_stride {
        let vectors = (gemm.output_stride - column) / S::LANES;
        if vectors >= 4 && 4 * (ROWS + 1) < S::REGISTERS {
            gemm.tile::<S, ROWS, 4>(s, [row, column], output);
            column += 4 * S::LANES;
        } else if vectors >= 2 {
            gemm.tile::<S, ROWS, 2>(s, [row, column], output);
            column += 2 * S::LANES;
        } else {
            gemm.tile::<S, ROWS, 1>(s, [row, column], output);
            column += S::LANES;
        }
    }
}
