//! Attention for a *band* of queries, each of which has a lane of its own.
//!
//! The queries, their scores and their results are all held transposed, with a column for each query. So keys and values
//! are broadcast from their rows and need no packing, and the softmax never adds or compares across lanes.

use super::Gemm;
use crate::Simd;
use crate::kernels::{math, read, write};

/// The most vectors in a row of a band.
pub const BAND_VECTORS: usize = 3;
/// A multiple of the rows of every tile. Operands and results have room for whole tiles.
pub const TILE_ROWS: usize = 8;

/// A band's softmax so far. Each row has a number for each query.
pub struct OnlineSoftmax<'a> {
    /// One row: the greatest score.
    pub greatest: &'a mut [f32],
    /// One row: the sum of the weights, `exp(score - greatest)`.
    pub totals: &'a mut [f32],
    /// A row for each element of a value: the sum of the weighted values.
    pub sums: &'a mut [f32],
}

/// Scores `count` keys that lie `stride` apart. The queries and the scores have rows of `width`.
#[inline(always)]
pub fn score<S: Simd>(s: S, [keys, queries]: [&[f32]; 2], [count, stride, width]: [usize; 3], scores: &mut [f32]) {
    let gemm = Gemm {
        lhs: keys,
        lhs_strides: [stride, 1],
        rhs: queries,
        rhs_stride: width,
        k: queries.len() / width,
        output_stride: width,
        accumulates: false,
    };
    multiply(s, &gemm, count, scores);
}

/// Adds the weighted values, which lie `stride` apart, to the sums. The weights and the sums have rows of `width`.
#[inline(always)]
pub fn weigh<S: Simd>(s: S, [values, weights]: [&[f32]; 2], [stride, width]: [usize; 2], sums: &mut [f32]) {
    let gemm = Gemm {
        lhs: values,
        lhs_strides: [1, stride],
        rhs: weights,
        rhs_stride: width,
        k: weights.len() / width,
        output_stride: width,
        accumulates: true,
    };
    multiply(s, &gemm, sums.len() / width, sums);
}

#[inline(always)]
fn multiply<S: Simd>(s: S, gemm: &Gemm<'_, f32>, rows: usize, output: &mut [f32]) {
    match (gemm.rhs_stride / S::LANES, S::REGISTERS) {
        (1, _) => in_tiles::<S, 8, 1>(s, gemm, rows, output),
        (2, 32..) => in_tiles::<S, 8, 2>(s, gemm, rows, output),
        (2, _) => in_tiles::<S, 4, 2>(s, gemm, rows, output),
        (_, 32..) => in_tiles::<S, 8, BAND_VECTORS>(s, gemm, rows, output),
        _ => in_tiles::<S, 4, BAND_VECTORS>(s, gemm, rows, output),
    }
}

#[inline(always)]
fn in_tiles<S: Simd, const ROWS: usize, const VECTORS: usize>(
    s: S,
    gemm: &Gemm<'_, f32>,
    rows: usize,
    output: &mut [f32],
) {
    // The strides are now constants.
    let gemm = Gemm { rhs_stride: VECTORS * S::LANES, output_stride: VECTORS * S::LANES, ..*gemm };
    for tile in 0..rows.div_ceil(ROWS) {
        gemm.tile::<S, ROWS, VECTORS>(s, [tile * ROWS, 0], None, output);
    }
}

/// Adds one term to each row of `width` scores.
#[inline(always)]
pub fn add_to_rows<S: Simd>(s: S, terms: &[f32], width: usize, scores: &mut [f32]) {
    for (row, &term) in scores.chunks_exact_mut(width).zip(terms) {
        for vector in row.chunks_exact_mut(S::LANES) {
            write(s, vector, s.add(read(s, vector), s.splat(term)));
        }
    }
}

/// Sets the scores of each query to -∞, but for those from its first row to its last.
#[inline(always)]
pub fn hide<S: Simd>(s: S, [firsts, lasts]: [&[f32]; 2], scores: &mut [f32]) {
    let hidden = s.splat(f32::NEG_INFINITY);
    for vector in 0..firsts.len() / S::LANES {
        let column = vector * S::LANES;
        let (first, last) = (read(s, &firsts[column..]), read(s, &lasts[column..]));
        let mut key = s.splat(0.0);
        for row in scores.chunks_exact_mut(firsts.len()) {
            let margin = s.min(s.sub(key, first), s.sub(last, key));
            let masked = s.if_negative(margin, hidden, read(s, &row[column..]));
            write(s, &mut row[column..], masked);
            key = s.add(key, s.splat(1.0));
        }
    }
}

/// Turns the scores of a block into weights, and rescales what earlier blocks gave to the new greatest scores.
#[inline(always)]
pub fn exponentiate<S: Simd>(s: S, softmax: &mut OnlineSoftmax<'_>, scores: &mut [f32]) {
    match softmax.totals.len() / S::LANES {
        1 => exponentiate_vectors::<S, 1>(s, softmax, scores),
        2 => exponentiate_vectors::<S, 2>(s, softmax, scores),
        _ => exponentiate_vectors::<S, BAND_VECTORS>(s, softmax, scores),
    }
}

#[inline(always)]
fn exponentiate_vectors<S: Simd, const VECTORS: usize>(s: S, softmax: &mut OnlineSoftmax<'_>, scores: &mut [f32]) {
    let width = VECTORS * S::LANES;
    let earlier = read_row::<S, VECTORS>(s, softmax.greatest);
    let mut greatest = earlier;
    for row in scores.chunks_exact(width) {
        for vector in 0..VECTORS {
            greatest[vector] = s.max(read(s, &row[vector * S::LANES..]), greatest[vector]);
        }
    }
    let mut totals = [s.splat(0.0); VECTORS];
    for row in scores.chunks_exact_mut(width) {
        for vector in 0..VECTORS {
            let place = &mut row[vector * S::LANES..];
            let weights = math::exp(s, s.sub(read(s, place), greatest[vector]));
            write(s, place, weights);
            totals[vector] = s.add(totals[vector], weights);
        }
    }
    let mut factors = earlier;
    for vector in 0..VECTORS {
        factors[vector] = math::exp(s, s.sub(earlier[vector], greatest[vector]));
        let place = &mut softmax.totals[vector * S::LANES..];
        write(s, place, s.mul_add(read(s, place), factors[vector], totals[vector]));
        write(s, &mut softmax.greatest[vector * S::LANES..], greatest[vector]);
    }
    for row in softmax.sums.chunks_exact_mut(width) {
        for vector in 0..VECTORS {
            let place = &mut row[vector * S::LANES..];
            write(s, place, s.mul(read(s, place), factors[vector]));
        }
    }
}

#[inline(always)]
fn read_row<S: Simd, const VECTORS: usize>(s: S, row: &[f32]) -> [S::Vector; VECTORS] {
    let mut vectors = [s.splat(0.0); VECTORS];
    for vector in 0..VECTORS {
        vectors[vector] = read(s, &row[vector * S::LANES..]);
    }
    vectors
}
