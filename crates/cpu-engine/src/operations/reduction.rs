//! Minima, maxima, their positions, products and running sums, along the middle axis of `[outer, length, inner]`.

use super::Operation;
use super::elementwise::Map;
use crate::kernels::reduction::{LONGEST_ARG_MAX, Reducer};
use crate::{ElementType, Kernels, Scalar};

/// The minimum, the maximum or the product of floats.
pub fn of_floats(kernels: &'static dyn Kernels, shape: [usize; 2], reducer: Reducer) -> impl Operation {
    Map::rows("reduction f32", 0.15, [shape[0] * shape[1], shape[1]], move |rows: &[f32], results: &mut [f32]| {
        kernels.reduce_f32(reducer, shape, rows, results);
    })
}

/// A reduction of integers, by one of the kernels that combine rows.
pub fn of_integers<T: Scalar>(
    kernels: &'static dyn Kernels,
    kernel: fn(&'static dyn Kernels, Reducer, &[T], usize, &mut [T]),
    [length, inner]: [usize; 2],
    reducer: Reducer,
) -> impl Operation {
    let name = match T::TYPE {
        ElementType::I8 => "reduction i8",
        ElementType::I32 => "reduction i32",
        _ => "reduction i64",
    };
    Map::rows(name, 0.04 * size_of::<T>() as f32, [length * inner, inner], move |input: &[T], output: &mut [T]| {
        for (rows, results) in input.chunks_exact(length * inner).zip(output.chunks_exact_mut(inner)) {
            kernel(kernels, reducer, rows, inner, results);
        }
    })
}

/// Running sums, which `add` keeps in a type `A` and `finish` gives as results.
pub fn running_sums<T: Scalar, A: Copy + Default + From<T>>(
    [exclusive, reverse]: [bool; 2],
    [length, inner]: [usize; 2],
    add: impl Fn(A, A) -> A + Send + Sync,
    finish: impl Fn(A) -> T + Send + Sync,
) -> impl Operation {
    Map::rows("running sum", 3.0, [length * inner; 2], move |input: &[T], output: &mut [T]| {
        let rows = || (0..length).map(|row| if reverse { length - 1 - row } else { row });
        let advance = |sum: &mut A, term: T| {
            let before = std::mem::replace(sum, add(*sum, term.into()));
            finish(if exclusive { before } else { *sum })
        };
        for (terms, results) in input.chunks_exact(length * inner).zip(output.chunks_exact_mut(length * inner)) {
            if inner == 1 {
                let (mut sum, mut done) = (A::default(), 0);
                // Of four terms, only their total has to wait for the sum before.
                if !exclusive && !reverse {
                    for (terms, results) in terms.as_chunks::<4>().0.iter().zip(results.as_chunks_mut().0) {
                        let [a, b, c, d] = terms.map(A::from);
                        let sums =
                            [a, add(a, b), add(add(a, b), c), add(add(a, b), add(c, d))].map(|part| add(sum, part));
                        (*results, sum, done) = (sums.map(&finish), sums[3], done + 4);
                    }
                }
                rows().skip(done).for_each(|row| results[row] = advance(&mut sum, terms[row]));
                continue;
            }
            if inner > 16 {
                wide_running_sums(terms, results, inner, rows(), advance);
                continue;
            }
            let mut done = 0;
            while done < inner {
                // The last group of columns may overlap the one before.
                let width = (inner - done).next_power_of_two().clamp(2, 8).min(1 << inner.ilog2());
                let column = done.min(inner - width);
                let starts = rows().map(|row| row * inner + column);
                match width {
                    2 => narrow_running_sums::<T, A, 2>(terms, results, starts, advance),
                    4 => narrow_running_sums::<T, A, 4>(terms, results, starts, advance),
                    _ => narrow_running_sums::<T, A, 8>(terms, results, starts, advance),
                }
                done += width;
            }
        }
    })
}

/// Keeps the sums of `COLUMNS` in registers.
#[inline(never)]
fn narrow_running_sums<T: Copy, A: Copy + Default, const COLUMNS: usize>(
    terms: &[T],
    results: &mut [T],
    starts: impl Iterator<Item = usize>,
    advance: impl Fn(&mut A, T) -> T,
) {
    let mut sums = [A::default(); COLUMNS];
    for at in starts {
        let mut values: [T; COLUMNS] = *terms[at..].first_chunk().expect("the group lies within the row");
        for (value, sum) in values.iter_mut().zip(&mut sums) {
            *value = advance(sum, *value);
        }
        results[at..][..COLUMNS].copy_from_slice(&values);
    }
}

fn wide_running_sums<T: Copy, A: Copy + Default>(
    terms: &[T],
    results: &mut [T],
    inner: usize,
    rows: impl Iterator<Item = usize> + Clone,
    advance: impl Fn(&mut A, T) -> T,
) {
    const COLUMNS: usize = 64;
    for column in (0..inner).step_by(COLUMNS) {
        let sums = &mut [A::default(); COLUMNS][..COLUMNS.min(inner - column)];
        for at in rows.clone().map(|row| row * inner + column) {
            let each = results[at..].iter_mut().zip(&terms[at..]).zip(&mut *sums);
            each.for_each(|((result, &term), sum)| *result = advance(sum, term));
        }
    }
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

/// The same for floats, with vectors across the columns.
pub fn position_in_columns(
    kernels: &'static dyn Kernels,
    [length, inner]: [usize; 2],
    greatest: bool,
) -> impl Operation {
    let sign = if greatest { 1.0 } else { -1.0 };
    Map::rows("arg-min-max", 0.3, [length * inner, inner], move |input: &[f32], output: &mut [i32]| {
        for (rows, positions) in input.chunks_exact(length * inner).zip(output.chunks_exact_mut(inner)) {
            kernels.arg_max_columns(sign, rows, positions);
        }
    })
}

/// The first position of the greatest value in each row, which is at least one vector long.
pub fn arg_max<T: Scalar + PartialOrd>(
    kernels: &'static dyn Kernels,
    kernel: fn(&'static dyn Kernels, usize, &[T], &mut [i32]),
    length: usize,
) -> impl Operation {
    // The last piece of a long row overlaps the one before it.
    let in_piece = move |row: &[T], start: usize| {
        let (start, mut found) = (start.min(length - LONGEST_ARG_MAX), [0]);
        kernel(kernels, LONGEST_ARG_MAX, &row[start..][..LONGEST_ARG_MAX], &mut found);
        start + found[0] as usize
    };
    Map::rows("arg-max", 0.4, [length, 1], move |rows: &[T], positions: &mut [i32]| {
        if length <= LONGEST_ARG_MAX {
            return kernel(kernels, length, rows, positions);
        }
        for (row, position) in rows.chunks_exact(length).zip(positions) {
            let found = (0..length).step_by(LONGEST_ARG_MAX).map(|start| in_piece(row, start));
            let numbers = found.filter(|&at| row[at].partial_cmp(&row[at]).is_some());
            *position = numbers.reduce(|best, at| if row[at] > row[best] { at } else { best }).unwrap_or(0) as i32;
        }
    })
}
