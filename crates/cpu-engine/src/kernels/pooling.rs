//! One output row of a pooling layer. Its pixels have at least one vector of floats, or [`LEAST_BYTES`].

use std::ops::Range;

use super::for_vectors;
use crate::Floats;

pub const LEAST_BYTES: usize = 16;

pub struct PoolingRow<'a, T> {
    /// The whole image rows under the windows.
    pub input: &'a [T],
    pub row_length: usize,
    pub channels: usize,
    /// The pixels under each window; none is empty.
    pub columns: &'a [Range<usize>],
}

/// Reduces `width` channels of a window, from `channel` on. `add` is given a pointer that is valid for that many.
#[inline(always)]
fn reduce_window<T, A>(
    row: &PoolingRow<'_, T>,
    reach: &Range<usize>,
    channel: usize,
    width: usize,
    mut total: A,
    add: impl Fn(A, *const T) -> A,
) -> A {
    assert!(channel + width <= row.channels && reach.end * row.channels <= row.row_length);
    let mut start = 0;
    while start + row.row_length <= row.input.len() {
        for pixel in reach.clone() {
            total = add(total, row.input.as_ptr().wrapping_add(start + pixel * row.channels + channel));
        }
        start += row.row_length;
    }
    total
}

#[inline(always)]
pub fn float<S: Floats, const MAX: bool>(s: S, row: &PoolingRow<'_, S::Element>, output: &mut [S::Element]) {
    let height = (row.input.len() / row.row_length) as f32;
    for (reach, pixel) in row.columns.iter().zip(output.chunks_exact_mut(row.channels)) {
        let (start, weight) = if MAX { (f32::NEG_INFINITY, 1.0) } else { (0.0, 1.0 / (reach.len() as f32 * height)) };
        if row.channels >= 4 * S::LANES {
            float_pixel::<S, MAX, 4>(s, row, reach, start, weight, pixel);
        } else {
            float_pixel::<S, MAX, 1>(s, row, reach, start, weight, pixel);
        }
    }
}

#[inline(always)]
fn float_pixel<S: Floats, const MAX: bool, const VECTORS: usize>(
    s: S,
    row: &PoolingRow<'_, S::Element>,
    reach: &Range<usize>,
    start: f32,
    weight: f32,
    pixel: &mut [S::Element],
) {
    for_vectors!(channel in pixel.len(), VECTORS * S::LANES => {
        let starts = [s.splat(start); VECTORS];
        let totals = reduce_window(row, reach, channel, VECTORS * S::LANES, starts, #[inline(always)] |mut totals, from| {
            for vector in 0..VECTORS {
                // SAFETY: `reduce_window` gives valid pointers.
                let value = unsafe { s.load(from.add(vector * S::LANES)) };
                totals[vector] = if MAX { s.max(value, totals[vector]) } else { s.add(value, totals[vector]) };
            }
            totals
        });
        for vector in 0..VECTORS {
            let result = if MAX { totals[vector] } else { s.mul(totals[vector], s.splat(weight)) };
            super::write(s, &mut pixel[channel + vector * S::LANES..], result);
        }
    });
}

#[inline(always)]
pub fn max_i8(row: &PoolingRow<'_, i8>, output: &mut [i8]) {
    if row.channels >= 32 { max_bytes::<32>(row, output) } else { max_bytes::<LEAST_BYTES>(row, output) }
}

#[inline(always)]
fn max_bytes<const WIDTH: usize>(row: &PoolingRow<'_, i8>, output: &mut [i8]) {
    for (reach, pixel) in row.columns.iter().zip(output.chunks_exact_mut(row.channels)) {
        for_vectors!(channel in row.channels, WIDTH => {
            let greatest = reduce_window(row, reach, channel, WIDTH, [i8::MIN; WIDTH], #[inline(always)] |mut greatest, from| {
                // SAFETY: `reduce_window` gives valid pointers.
                let values = unsafe { from.cast::<[i8; WIDTH]>().read() };
                for lane in 0..WIDTH {
                    greatest[lane] = greatest[lane].max(values[lane]);
                }
                greatest
            });
            pixel[channel..][..WIDTH].copy_from_slice(&greatest);
        });
    }
}
