//! Loops that scale each row by something that its own values decide.

use super::elementwise::{each, exp_in_place};
use super::reduction::{FLOAT_BLOCK, MOST_ROWS_AT_ONCE, Reducer, reduce_row, rows_at_once, sum_row};
use super::{for_vectors, math, read, write};
use crate::Simd;

#[derive(Clone, Copy, Debug)]
pub enum RowFunction {
    /// `beta` is positive.
    Softmax {
        beta: f32,
    },
    LogSoftmax {
        beta: f32,
    },
    L2 {
        epsilon: f32,
    },
    /// `x / (k + alpha Σ neighbours²)^beta`, where `k` is positive and `alpha` is not negative.
    LocalResponse {
        radius: usize,
        k: f32,
        alpha: f32,
        beta: f32,
    },
}

/// Applies a function to each row of `length` values.
#[inline(always)]
pub fn rows<S: Simd>(s: S, function: RowFunction, length: usize, input: &[f32], output: &mut [f32]) {
    match function {
        RowFunction::Softmax { beta } | RowFunction::LogSoftmax { beta } => {
            let (logarithm, block) =
                (matches!(function, RowFunction::LogSoftmax { .. }), rows_at_once(length) * length);
            for (rows, results) in input.chunks(block).zip(output.chunks_mut(block)) {
                softmax(s, beta, logarithm, length, rows, results);
            }
        }
        RowFunction::L2 { epsilon } => {
            for (row, results) in input.chunks_exact(length).zip(output.chunks_exact_mut(length)) {
                each(row, results, |x| x * x);
                let squares = sum_row(s, results);
                let scale = 1.0 / if squares < epsilon { epsilon } else { squares }.sqrt();
                each(row, results, |x| x * scale);
            }
        }
        RowFunction::LocalResponse { radius, k, alpha, beta } => {
            for (row, results) in input.chunks_exact(length).zip(output.chunks_exact_mut(length)) {
                each(row, results, |x| x * x);
                for distance in 1..=radius.min(length - 1) {
                    for [to, from] in [[0, distance], [distance, 0]] {
                        results[to..].iter_mut().zip(&row[from..]).for_each(|(sum, x)| *sum += x * x);
                    }
                }
            }
            for sum in &mut *output {
                *sum = -beta * math::ln(s, s.scalar_mul_add(*sum, alpha, k));
            }
            exp_in_place(s, output);
            output.iter_mut().zip(input).for_each(|(scale, x)| *scale *= x);
        }
    }
}

/// Takes at most [`MOST_ROWS_AT_ONCE`] rows.
#[inline(always)]
fn softmax<S: Simd>(s: S, beta: f32, logarithm: bool, length: usize, input: &[f32], output: &mut [f32]) {
    let (mut greatest, mut sums) = ([0.0; MOST_ROWS_AT_ONCE], [0.0; MOST_ROWS_AT_ONCE]);
    for (row, greatest) in input.chunks_exact(length).zip(&mut greatest) {
        *greatest = reduce_row(s, Reducer::Max, row);
    }
    let rows = || input.chunks_exact(length).zip(&greatest);
    for ((row, &greatest), results) in rows().zip(output.chunks_exact_mut(length)) {
        if length < S::LANES {
            each(row, results, |x| (x - greatest) * beta);
        } else {
            for_vectors!(at in length, S::LANES => {
                let below = s.mul(s.sub(read(s, &row[at..]), s.splat(greatest)), s.splat(beta));
                write(s, &mut results[at..], math::exp(s, below));
            });
        }
    }
    // Rows that are shorter than a vector have their powers taken together.
    if length < S::LANES {
        exp_in_place(s, output);
    }
    for (powers, sum) in output.chunks_exact(length).zip(&mut sums) {
        *sum = sum_row(s, powers);
    }
    for (((row, &greatest), results), &sum) in rows().zip(output.chunks_exact_mut(length)).zip(&sums) {
        if logarithm {
            let log = math::ln(s, sum);
            each(row, results, |x| (x - greatest) * beta - log);
        } else {
            let scale = 1.0 / sum;
            results.iter_mut().for_each(|result| *result *= scale);
        }
    }
}

/// Normalizes one group, which has as many channels as there are scales.
#[inline(always)]
pub fn group<S: Simd>(s: S, epsilon: f32, [input, scales, biases]: [&[f32]; 3], output: &mut [f32]) {
    let (count, plane) = (input.len() as f32, input.len() / scales.len());
    let mean = sum_row(s, input) / count;
    let mut squares = 0.0;
    for block in input.chunks(FLOAT_BLOCK) {
        squares += f64::from(squared_deviations(s, block, mean));
    }
    let inverse_deviation = 1.0 / (squares as f32 / count + epsilon).sqrt();
    for (channel, (values, results)) in input.chunks_exact(plane).zip(output.chunks_exact_mut(plane)).enumerate() {
        let (factor, bias) = (inverse_deviation * scales[channel], biases[channel]);
        for (result, x) in results.iter_mut().zip(values) {
            *result = s.scalar_mul_add(x - mean, factor, bias);
        }
    }
}

#[inline(always)]
fn squared_deviations<S: Simd>(s: S, values: &[f32], mean: f32) -> f32 {
    let mut sums = [s.splat(0.0); 4];
    let blocks = values.chunks_exact(4 * S::LANES);
    let mut rest = 0.0;
    for x in blocks.remainder() {
        rest += (x - mean) * (x - mean);
    }
    for block in blocks {
        for (part, sum) in sums.iter_mut().enumerate() {
            let deviation = s.sub(read(s, &block[part * S::LANES..]), s.splat(mean));
            *sum = s.mul_add(deviation, deviation, *sum);
        }
    }
    rest + s.sum_lanes(s.add(s.add(sums[0], sums[1]), s.add(sums[2], sums[3])))
}
