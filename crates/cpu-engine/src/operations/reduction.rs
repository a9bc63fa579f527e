//! Minima, maxima and their positions, along the middle axis of `[outer, length, inner]`.

use super::Operation;
use super::elementwise::Map;
use crate::kernels::reduction::{LONGEST_ARG_MAX, Reducer};
use crate::{Kernels, Scalar};

/// The minimum or the maximum of floats.
pub fn min_or_max(kernels: &'static dyn Kernels, shape: [usize; 2], reducer: Reducer) -> impl Operation {
    Map::rows("reduction f32", 0.15, [shape[0] * shape[1], shape[1]], move |rows: &[f32], results: &mut [f32]| {
        kernels.reduce_f32(reducer, shape, rows, results);
    })
}

/// The first position of the maximum or the minimum.
pub fn position<T: Scalar + PartialOrd>([length, inner]: [usize; 2], greatest: bool) -> impl Operation {
    let search = move |rows: &[T], column: usize| {
        // No number compares as better than a NaN, so the search starts at the first that is none.
        let is_number = |value: &T| value.partial_cmp(value).is_some();
        let first = (0..length).find(|at| is_number(&rows[column + at * inner])).unwrap_or(0);
        let values = rows[column + first * inner..].iter().step_by(inner).zip(first as i32..);
        let better = |value: &T, best: &T| if greatest { value > best } else { value < best };
        values.reduce(|best, next| if better(next.0, best.0) { next } else { best }).map_or(0, |best| best.1)
    };
    Map::rows("arg-min-max", 0.15, [length * inner, inner], move |input: &[T], output: &mut [i32]| {
        for (rows, positions) in input.chunks_exact(length * inner).zip(output.chunks_exact_mut(inner)) {
            positions.iter_mut().enumerate().for_each(|(column, position)| *position = search(rows, column));
        }
    })
}

/// Whether rows of this length suit the vector kernels of [`arg_max`].
pub fn suits_arg_max(kernels: &dyn Kernels, length: usize) -> bool {
    (kernels.lanes()..=LONGEST_ARG_MAX).contains(&length)
}

/// The first position of the greatest value in each row.
pub fn arg_max<T: Scalar>(
    kernels: &'static dyn Kernels,
    kernel: fn(&'static dyn Kernels, usize, &[T], &mut [i32]),
    length: usize,
) -> impl Operation {
    Map::rows("arg-max", 0.4, [length, 1], move |rows, positions| kernel(kernels, length, rows, positions))
}
