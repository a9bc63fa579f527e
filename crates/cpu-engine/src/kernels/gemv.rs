//! Products of a vector with a matrix that is not packed. Its rows lie `stride` apart.

use super::{for_vectors, read};
use crate::Simd;
use crate::memory::CACHE_LINE;

/// How many bytes ahead long rows are fetched. The processor's own prefetching stops at the end of a page.
const PREFETCH_DISTANCE: usize = 4096;

/// The dot product of a vector with each row.
#[inline(always)]
pub fn dot_rows<S: Simd>(s: S, vector: &[f32], rows: &[f32], stride: usize, products: &mut [f32]) {
    let (blocks, whole) = (vector.len() / (4 * S::LANES) * 4 * S::LANES, vector.len() / S::LANES * S::LANES);
    for (at, product) in products.iter_mut().enumerate() {
        let (row, mut sums) = (&rows[at * stride..][..vector.len()], [s.splat(0.0); 4]);
        for (a, b) in vector.chunks_exact(4 * S::LANES).zip(row.chunks_exact(4 * S::LANES)) {
            for part in 0..4 {
                if (part * S::LANES).is_multiple_of(CACHE_LINE / size_of::<f32>()) {
                    s.prefetch(b[part * S::LANES..].as_ptr().wrapping_byte_add(PREFETCH_DISTANCE).cast());
                }
                sums[part] = s.mul_add(read(s, &a[part * S::LANES..]), read(s, &b[part * S::LANES..]), sums[part]);
            }
        }
        let mut sum = s.add(s.add(sums[0], sums[1]), s.add(sums[2], sums[3]));
        for (a, b) in vector[blocks..].chunks_exact(S::LANES).zip(row[blocks..].chunks_exact(S::LANES)) {
            sum = s.mul_add(read(s, a), read(s, b), sum);
        }
        *product = vector[whole..]
            .iter()
            .zip(&row[whole..])
            .fold(s.sum_lanes(sum), |sum, (a, b)| s.scalar_mul_add(*a, *b, sum));
    }
}

/// The sum of the rows, each times its weight.
#[inline(always)]
pub fn weigh_rows<S: Simd>(s: S, weights: &[f32], rows: &[f32], stride: usize, sum: &mut [f32]) {
    match sum.len() {
        64.. => weigh_columns::<S, 64>(s, weights, rows, stride, sum),
        16.. => weigh_columns::<S, 16>(s, weights, rows, stride, sum),
        4.. => weigh_columns::<S, 4>(s, weights, rows, stride, sum),
        _ => weigh_columns::<S, 1>(s, weights, rows, stride, sum),
    }
}

#[inline(always)]
fn weigh_columns<S: Simd, const WIDTH: usize>(s: S, weights: &[f32], rows: &[f32], stride: usize, sum: &mut [f32]) {
    for_vectors!(column in sum.len(), WIDTH => {
        let mut totals = [0.0; WIDTH];
        for (at, weight) in weights.iter().enumerate() {
            let row = &rows[at * stride + column..][..WIDTH];
            for lane in 0..WIDTH {
                totals[lane] = s.scalar_mul_add(*weight, row[lane], totals[lane]);
            }
        }
        sum[column..][..WIDTH].copy_from_slice(&totals);
    });
}
