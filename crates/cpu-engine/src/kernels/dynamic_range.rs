//! Quantizes rows of floats, each with parameters of its own.

use ulna_core::QuantParams;
use ulna_core::semantics::dynamic_quant_params;

use super::reduction::{MOST_ROWS_AT_ONCE, min_max};
use super::{for_vectors, read, write};
use crate::Simd;

/// The parameters that LiteRT would choose for at most [`MOST_ROWS_AT_ONCE`] rows.
#[inline(always)]
pub fn choose_params<S: Simd>(s: S, asymmetric: bool, rows: &[f32], params: &mut [QuantParams]) {
    let mut ranges = [[0.0; 2]; MOST_ROWS_AT_ONCE];
    min_max(s, rows.len() / params.len(), rows, &mut ranges);
    for (params, &[min, max]) in params.iter_mut().zip(&ranges) {
        *params = dynamic_quant_params(min, max, asymmetric);
    }
}

/// Quantizes each row, but leaves the integers as floats that are not yet clamped.
#[inline(always)]
pub fn round_rows<S: Simd>(s: S, params: &[QuantParams], rows: &[f32], rounded: &mut [f32]) {
    let length = rows.len() / params.len();
    for ((row, rounded), params) in rows.chunks_exact(length).zip(rounded.chunks_exact_mut(length)).zip(params) {
        let (inverse, zero_point) = (1.0 / params.scale, params.zero_point as f32);
        if length < S::LANES {
            for (result, value) in rounded.iter_mut().zip(row) {
                *result = (value * inverse).round_ties_even() + zero_point;
            }
            continue;
        }
        for_vectors!(at in length, S::LANES => {
            let scaled = s.min(s.splat(512.0), s.mul(read(s, &row[at..]), s.splat(inverse)));
            write(s, &mut rounded[at..], s.add(s.to_f32(s.round(scaled)), s.splat(zero_point)));
        });
    }
}
