//! Products of vectors with a matrix that is not packed.

use super::{for_vectors, read};
use crate::Simd;

/// So many rows that lie far apart are read side by side. The processor prefetches each such stream by itself, and one
/// goes on while another waits at the end of a page.
const STREAMS: usize = 4;

/// The dot product of a vector with each row. The rows lie `stride` apart.
#[inline(always)]
pub fn dot_rows<S: Simd>(s: S, vector: &[f32], rows: &[f32], stride: usize, products: &mut [f32]) {
    let apart = products.len() / STREAMS;
    for first in 0..apart {
        let found = dot::<S, STREAMS>(s, vector, &rows[first * stride..], apart * stride);
        for (stream, product) in found.into_iter().enumerate() {
            products[first + stream * apart] = product;
        }
    }
    for (at, product) in products.iter_mut().enumerate().skip(STREAMS * apart) {
        [*product] = dot(s, vector, &rows[at * stride..], 0);
    }
}

#[inline(always)]
fn dot<S: Simd, const ROWS: usize>(s: S, vector: &[f32], rows: &[f32], stride: usize) -> [f32; ROWS] {
    let rows: [_; ROWS] = std::array::from_fn(|row| &rows[row * stride..][..vector.len()]);
    let (mut sums, mut done) = ([[s.splat(0.0); 2]; ROWS], 0);
    for pair in vector.chunks_exact(2 * S::LANES) {
        for (row, sums) in rows.iter().zip(&mut sums) {
            let row = &row[done..][..pair.len()];
            for (at, sum) in [0, S::LANES].into_iter().zip(sums) {
                *sum = s.mul_add(read(s, &pair[at..]), read(s, &row[at..]), *sum);
            }
        }
        done += pair.len();
    }
    let whole = vector.len() / S::LANES * S::LANES;
    let mut products = [0.0; ROWS];
    for ((product, row), [even, odd]) in products.iter_mut().zip(rows).zip(sums) {
        let mut sum = s.add(even, odd);
        if done < whole {
            sum = s.mul_add(read(s, &vector[done..]), read(s, &row[done..]), sum);
        }
        let rest = vector[whole..].iter().zip(&row[whole..]);
        *product = rest.fold(s.sum_lanes(sum), |sum, (a, b)| s.scalar_mul_add(*a, *b, sum));
    }
    products
}

/// Multiplies rows of `k` values by a matrix of `k` rows and `n` columns.
#[inline(always)]
pub fn multiply_rows<S: Simd>(s: S, [k, n]: [usize; 2], rows: &[f32], matrix: &[f32], products: &mut [f32]) {
    match n {
        64.. => multiply_columns::<S, 64>(s, [k, n], rows, matrix, products),
        16.. => multiply_columns::<S, 16>(s, [k, n], rows, matrix, products),
        4.. => multiply_columns::<S, 4>(s, [k, n], rows, matrix, products),
        _ => multiply_columns::<S, 1>(s, [k, n], rows, matrix, products),
    }
}

#[inline(always)]
fn multiply_columns<S: Simd, const WIDTH: usize>(
    s: S,
    [k, n]: [usize; 2],
    mut rows: &[f32],
    matrix: &[f32],
    mut products: &mut [f32],
) {
    // Not `chunks_exact`, whose division takes as long as a small matrix.
    while !products.is_empty() {
        let (row, results);
        ((row, rows), (results, products)) = (rows.split_at(k), products.split_at_mut(n));
        for_vectors!(column in n, WIDTH => {
            let mut totals = [0.0; WIDTH];
            for (at, value) in row.iter().enumerate() {
                let weights = &matrix[at * n + column..][..WIDTH];
                for lane in 0..WIDTH {
                    totals[lane] = s.scalar_mul_add(*value, weights[lane], totals[lane]);
                }
            }
            results[column..][..WIDTH].copy_from_slice(&totals);
        });
    }
}
