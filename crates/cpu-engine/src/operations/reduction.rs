//! Reductions of the middle axis of `[outer, length, inner]`.

use ulna_core::QuantParams;

use super::Operation;
use super::elementwise::Map;
use crate::kernels::reduction::{LONGEST_ARG_MAX, Reducer};
use crate::{Kernels, Scalar};

fn reduce<I: Scalar, O: Scalar>(
    name: &'static str,
    [length, inner]: [usize; 2],
    one: impl Fn(&[I], &mut [O]) + Send + Sync,
) -> impl Operation {
    Map::rows(name, 0.15, [length * inner, inner], move |input: &[I], output: &mut [O]| {
        input
            .chunks_exact(length * inner)
            .zip(output.chunks_exact_mut(inner))
            .for_each(|(rows, totals)| one(rows, totals));
    })
}

/// Reduces floats, and multiplies the result by `factor`.
pub fn reduce_f32(kernels: &'static dyn Kernels, shape: [usize; 2], reducer: Reducer, factor: f32) -> impl Operation {
    Map::rows("reduction f32", 0.15, [shape[0] * shape[1], shape[1]], move |rows: &[f32], totals: &mut [f32]| {
        kernels.reduce_f32(reducer, shape, rows, totals);
        totals.iter_mut().for_each(|total| *total *= factor);
    })
}

/// The sum of the dequantized values of bytes.
pub fn sum_quantized(kernels: &'static dyn Kernels, shape: [usize; 2], params: QuantParams) -> impl Operation {
    let zero = shape[0] as f32 * params.zero_point as f32;
    reduce("reduction i8", shape, move |rows: &[i8], totals: &mut [f32]| {
        kernels.sum_i8(rows, totals);
        totals.iter_mut().for_each(|total| *total = (*total - zero) * params.scale);
    })
}

/// The first position of the maximum or the minimum.
pub fn position<T: Scalar + PartialOrd>([length, inner]: [usize; 2], greatest: bool) -> impl Operation {
    reduce("arg-min-max", [length, inner], move |rows: &[T], positions: &mut [i32]| {
        for (column, position) in positions.iter_mut().enumerate() {
            // No number compares as better than a NaN, so the search starts at the first that is none.
            let is_number = |value: &T| value.partial_cmp(value).is_some();
            let first = (0..length).find(|at| is_number(&rows[column + at * inner])).unwrap_or(0);
            let values = rows[column + first * inner..].iter().step_by(inner).zip(first as i32..);
            let better = |value: &T, best: &T| if greatest { value > best } else { value < best };
            *position =
                values.reduce(|best, next| if better(next.0, best.0) { next } else { best }).map_or(0, |best| best.1);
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
