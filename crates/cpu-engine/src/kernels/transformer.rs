//! The loops of layer normalization and rotary embedding, and two on plain rows.

use ulna_core::layers::LayerNormalization;

use super::reduction::{MOST_ROWS_AT_ONCE, rows_at_once, sum_row};
use super::{for_vectors, read, write};
use crate::Simd;

#[inline(always)]
pub fn add_to(terms: &[f32], sums: &mut [f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
}

#[inline(always)]
pub fn scale<S: Simd>(s: S, factor: f32, input: &[f32], output: &mut [f32]) {
    if output.len() < S::LANES {
        return output.iter_mut().zip(input).for_each(|(result, x)| *result = factor * x);
    }
    for_vectors!(at in output.len(), S::LANES => { write(s, &mut output[at..], s.mul(s.splat(factor), read(s, &input[at..]))) });
}

/// The rows are as long as the scales. The biases may be empty.
#[inline(always)]
pub fn normalize<S: Simd>(s: S, layer: &LayerNormalization, [input, scales, biases]: [&[f32]; 3], output: &mut [f32]) {
    let (length, block) = (scales.len(), rows_at_once(scales.len()) * scales.len());
    for (rows, results) in input.chunks(block).zip(output.chunks_mut(block)) {
        let (mut means, mut factors) = ([0.0; MOST_ROWS_AT_ONCE], [0.0; MOST_ROWS_AT_ONCE]);
        if layer.centered {
            for (row, mean) in rows.chunks_exact(length).zip(&mut means) {
                *mean = sum_row(s, row) / length as f32;
            }
        }
        for ((row, squares), &mean) in rows.chunks_exact(length).zip(results.chunks_exact_mut(length)).zip(&means) {
            squares.iter_mut().zip(row).for_each(|(square, x)| *square = (x - mean) * (x - mean));
        }
        for (squares, factor) in results.chunks_exact(length).zip(&mut factors) {
            *factor = 1.0 / (sum_row(s, squares) / length as f32 + layer.epsilon).sqrt();
        }
        for (at, (row, results)) in rows.chunks_exact(length).zip(results.chunks_exact_mut(length)).enumerate() {
            let (mean, factor, terms) = (means[at], factors[at], results.iter_mut().zip(row).zip(scales));
            if biases.is_empty() {
                terms.for_each(|((result, x), scale)| *result = (x - mean) * factor * scale);
            } else {
                terms.zip(biases).for_each(|(((result, x), scale), bias)| {
                    *result = s.scalar_mul_add((x - mean) * factor, *scale, *bias)
                });
            }
        }
    }
}

/// Turns the pairs that the two halves of a row make.
#[inline(always)]
pub fn rotate_halves<S: Simd>(s: S, [row, cosines, sines]: [&[f32]; 3], output: &mut [f32]) {
    let half = row.len() / 2;
    let [late_cosines, late_sines] = [cosines, sines].map(|angles| &angles[angles.len() - half..]);
    if half < S::LANES {
        for (first, second) in (0..half).zip(half..) {
            output[first] = row[first] * cosines[first] - row[second] * sines[first];
            output[second] = row[second] * late_cosines[first] + row[first] * late_sines[first];
        }
        return;
    }
    for_vectors!(first in half, S::LANES => {
        let second = first + half;
        let (a, b) = (read(s, &row[first..]), read(s, &row[second..]));
        write(s, &mut output[first..], s.sub(s.mul(a, read(s, &cosines[first..])), s.mul(b, read(s, &sines[first..]))));
        write(s, &mut output[second..], s.add(s.mul(b, read(s, &late_cosines[first..])), s.mul(a, read(s, &late_sines[first..]))));
    });
}

/// Turns the pairs of neighbours in a row.
#[inline(always)]
pub fn rotate_neighbours([row, cosines, sines]: [&[f32]; 3], output: &mut [f32]) {
    let pairs = output.as_chunks_mut::<2>().0.iter_mut().zip(row.as_chunks::<2>().0);
    if cosines.len() < row.len() {
        for ((results, [a, b]), (cosine, sine)) in pairs.zip(cosines.iter().zip(sines)) {
            *results = [a * cosine - b * sine, b * cosine + a * sine];
        }
        return;
    }
    let angles = cosines.as_chunks::<2>().0.iter().zip(sines.as_chunks::<2>().0);
    for ((results, [a, b]), (cosines, sines)) in pairs.zip(angles) {
        *results = [a * cosines[0] - b * sines[0], b * cosines[1] + a * sines[1]];
    }
}
