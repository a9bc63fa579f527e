//! Weighted sums of slices that lie at given positions.

use super::{for_vectors, read, write};
use crate::{Simd, unrolled};

/// The taps of some results. Those of one result lie `stride` apart.
#[derive(Clone, Copy)]
pub struct TapTable<'a> {
    pub positions: &'a [i32],
    pub weights: &'a [f32],
    pub taps: usize,
    pub stride: usize,
}

impl TapTable<'_> {
    #[inline(always)]
    fn get(&self, result: usize, tap: usize) -> (usize, f32) {
        let entry = tap * self.stride + result;
        (self.positions[entry] as usize, self.weights[entry])
    }
}

/// Makes a slice of `inner` floats for each result of the table.
#[inline(always)]
pub fn slices<S: Simd>(s: S, table: TapTable<'_>, inner: usize, input: &[f32], output: &mut [f32]) {
    for (result, sums) in output.chunks_exact_mut(inner).enumerate() {
        if inner >= 4 * S::LANES {
            in_vectors::<S, 4>(s, table, result, input, sums);
        } else if inner >= S::LANES {
            in_vectors::<S, 1>(s, table, result, input, sums);
        } else {
            for (column, sum) in sums.iter_mut().enumerate() {
                let mut total = 0.0;
                for tap in 0..table.taps {
                    let (position, weight) = table.get(result, tap);
                    total = s.scalar_mul_add(input[position * inner + column], weight, total);
                }
                *sum = total;
            }
        }
    }
}

#[inline(always)]
fn in_vectors<S: Simd, const VECTORS: usize>(
    s: S,
    table: TapTable<'_>,
    result: usize,
    input: &[f32],
    sums: &mut [f32],
) {
    for_vectors!(column in sums.len(), VECTORS * S::LANES => {
        let mut totals = [s.splat(0.0); VECTORS];
        for tap in 0..table.taps {
            let (position, weight) = table.get(result, tap);
            let values = &input[position * sums.len() + column..][..VECTORS * S::LANES];
            unrolled!(vector < VECTORS => {
                totals[vector] = s.mul_add(read(s, &values[vector * S::LANES..]), s.splat(weight), totals[vector]);
            });
        }
        unrolled!(vector < VECTORS => { write(s, &mut sums[column + vector * S::LANES..], totals[vector]) });
    });
}

/// The rows that [`rows`] takes together, so that a tap is loaded once for all of them.
pub const ROWS_TOGETHER: usize = 8;

/// Resamples whole rows of `length`, whose slices are single floats.
#[inline(always)]
pub fn rows<S: Simd>(s: S, table: TapTable<'_>, length: usize, mut input: &[f32], mut output: &mut [f32]) {
    while !input.is_empty() {
        let count = match input.len() / length {
            ROWS_TOGETHER.. => together::<S, ROWS_TOGETHER>(s, table, length, input, output),
            3.. => together::<S, 3>(s, table, length, input, output),
            _ => together::<S, 1>(s, table, length, input, output),
        };
        input = &input[count * length..];
        output = &mut output[count * table.stride..];
    }
}

/// Resamples the first `ROWS` rows, and gives that number.
#[inline(always)]
fn together<S: Simd, const ROWS: usize>(
    s: S,
    table: TapTable<'_>,
    length: usize,
    input: &[f32],
    output: &mut [f32],
) -> usize {
    let mut sources = [&input[..length]; ROWS];
    unrolled!(row < ROWS => { sources[row] = &input[row * length..][..length] });
    for result in 0..table.stride {
        let mut totals = [0.0; ROWS];
        for tap in 0..table.taps {
            let (position, weight) = table.get(result, tap);
            unrolled!(row < ROWS => { totals[row] = s.scalar_mul_add(sources[row][position], weight, totals[row]) });
        }
        unrolled!(row < ROWS => { output[row * table.stride + result] = totals[row] });
    }
    ROWS
}
