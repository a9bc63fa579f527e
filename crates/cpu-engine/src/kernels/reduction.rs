//! Loops that combine many values: sums, minima, maxima and their positions.

use std::num::Wrapping;
use std::ops::Add;

use super::{for_vectors, read, read_i8, write};
use crate::{MAX_LANES, Simd, unrolled};

/// The most that [`rows_at_once`] gives.
pub const MOST_ROWS_AT_ONCE: usize = 16;

/// How many floats may be added in `f32` before their sum goes to an `f64`, for an error below 1e-4 of it.
pub const FLOAT_BLOCK: usize = 4096;

/// How many rows of floats should go through each of several passes together. One row alone would wait for its own
/// reducer, and too many would leave the first-level cache.
pub fn rows_at_once(length: usize) -> usize {
    (2048 / length).clamp(1, MOST_ROWS_AT_ONCE)
}

const IN_ORDER: &str = "factors are taken in their order, as in any other their product may overflow";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reducer {
    Sum,
    Max,
    Min,
    Product,
}

impl Reducer {
    pub fn identity(self) -> f32 {
        match self {
            Self::Sum => 0.0,
            Self::Max => f32::NEG_INFINITY,
            Self::Min => f32::INFINITY,
            Self::Product => 1.0,
        }
    }

    #[inline(always)]
    fn scalars(self, total: f32, value: f32) -> f32 {
        match self {
            Self::Sum => total + value,
            Self::Max => total.max(value),
            Self::Min => total.min(value),
            Self::Product => total * value,
        }
    }

    #[inline(always)]
    fn fold(self, total: f32, values: &[f32]) -> f32 {
        values.iter().fold(total, |total, &value| self.scalars(total, value))
    }

    #[inline(always)]
    fn vectors<S: Simd>(self, s: S, total: S::Vector, value: S::Vector) -> S::Vector {
        match self {
            Self::Sum => s.add(value, total),
            Self::Max => s.max(value, total),
            Self::Min => s.min(value, total),
            Self::Product => unreachable!("{IN_ORDER}"),
        }
    }
}

/// Combines the middle axis of `[outer, length, inner]`.
#[inline(always)]
pub fn reduce_f32<S: Simd>(s: S, reducer: Reducer, [length, inner]: [usize; 2], input: &[f32], output: &mut [f32]) {
    macro_rules! reduce_as {
        ($reducer:expr) => {
            if inner == 1 {
                for (row, total) in input.chunks_exact(length).zip(output) {
                    *total = reduce_row(s, $reducer, row);
                }
            } else {
                for (rows, totals) in input.chunks_exact(length * inner).zip(output.chunks_exact_mut(inner)) {
                    reduce_floats(s, $reducer, rows, totals);
                }
            }
        };
    }
    match reducer {
        Reducer::Sum => reduce_as!(Reducer::Sum),
        Reducer::Max => reduce_as!(Reducer::Max),
        Reducer::Min => reduce_as!(Reducer::Min),
        Reducer::Product => {
            for (rows, totals) in input.chunks_exact(length * inner).zip(output.chunks_exact_mut(inner)) {
                combine(rows, inner, totals, |a, b| a * b);
            }
        }
    }
}

/// The sum or the maximum of all stretches of the input that are as long as the output, and start `stride` apart.
#[inline(always)]
pub fn combine_f32(reducer: Reducer, input: &[f32], stride: usize, output: &mut [f32]) {
    match reducer {
        Reducer::Sum => combine(input, stride, output, |a, b| a + b),
        Reducer::Max => combine(input, stride, output, f32::max),
        other => unreachable!("no pool takes the {other:?}"),
    }
}

/// Their minimum or maximum.
#[inline(always)]
pub fn combine_i8(reducer: Reducer, input: &[i8], stride: usize, output: &mut [i8]) {
    match reducer {
        Reducer::Min => combine(input, stride, output, i8::min),
        Reducer::Max => combine(input, stride, output, i8::max),
        other => unreachable!("the {other:?} of bytes is no byte"),
    }
}

/// Their sum, which wraps round, or their minimum or maximum.
#[inline(always)]
pub fn combine_integers<T: Copy + Ord>(reducer: Reducer, input: &[T], stride: usize, output: &mut [T])
where
    Wrapping<T>: Add<Output = Wrapping<T>>,
{
    match reducer {
        Reducer::Sum => combine(input, stride, output, |a, b| (Wrapping(a) + Wrapping(b)).0),
        Reducer::Min => combine(input, stride, output, T::min),
        Reducer::Max => combine(input, stride, output, T::max),
        Reducer::Product => unreachable!("no method multiplies integers along an axis"),
    }
}

#[inline(always)]
fn combine<T: Copy>(input: &[T], stride: usize, output: &mut [T], function: impl Fn(T, T) -> T) {
    if let ([total], 1) = (&mut *output, stride) {
        *total = input[1..].iter().fold(input[0], |total, &value| function(total, value));
        return;
    }
    output.copy_from_slice(&input[..output.len()]);
    for start in (stride..=input.len() - output.len()).step_by(stride) {
        output.iter_mut().zip(&input[start..]).for_each(|(total, &value)| *total = function(*total, value));
    }
}

#[inline(always)]
fn reduce_floats<S: Simd>(s: S, reducer: Reducer, input: &[f32], output: &mut [f32]) {
    reduce_rows(
        s,
        reducer,
        input,
        output,
        #[inline(always)]
        |from| {
            // SAFETY: `reduce_rows` gives pointers to whole vectors.
            unsafe { s.load(from) }
        },
    );
}

/// The sum of so many bytes cannot overflow 16 bits.
const BYTES_IN_16_BITS: usize = 256;
/// The columns of bytes whose sums stay in registers.
const BYTE_COLUMNS: usize = 32;

/// [`sum_i8`] for long rows, which are converted to float only after they have been added in 16 bits.
#[inline(always)]
fn sum_byte_columns(input: &[i8], output: &mut [f32]) {
    let length = output.len();
    output.fill(0.0);
    for rows in input.chunks(BYTES_IN_16_BITS * length) {
        for first in (0..length).step_by(BYTE_COLUMNS) {
            // The last columns overlap those before them.
            let start = first.min(length - BYTE_COLUMNS);
            let (mut sums, mut at) = ([0i16; BYTE_COLUMNS], start);
            while let Some(values) = rows.get(at..at + BYTE_COLUMNS) {
                for column in 0..BYTE_COLUMNS {
                    sums[column] += i16::from(values[column]);
                }
                at += length;
            }
            let finished = sums;
            for (total, &sum) in output[first..].iter_mut().zip(&finished[first - start..]) {
                *total += f32::from(sum);
            }
        }
    }
}

/// Adds up the rows of the input, which are as long as the output.
#[inline(always)]
pub fn sum_i8<S: Simd>(s: S, input: &[i8], output: &mut [f32]) {
    match output {
        [total] => {
            let mut sum = 0;
            for part in input.chunks(BYTES_IN_16_BITS) {
                sum += i64::from(part.iter().fold(0, |sum, &value| sum + i16::from(value)));
            }
            *total = sum as f32;
        }
        _ if output.len() >= BYTE_COLUMNS => sum_byte_columns(input, output),
        // SAFETY: `reduce_rows` gives pointers to whole vectors.
        _ => reduce_rows(
            s,
            Reducer::Sum,
            input,
            output,
            #[inline(always)]
            |from| s.to_f32(unsafe { s.load_i8(from) }),
        ),
    }
}

#[inline(always)]
pub fn reduce_row<S: Simd>(s: S, reducer: Reducer, row: &[f32]) -> f32 {
    reduce_row_by(s, [reducer], row)[0]
}

/// Applies several reducers in one pass.
#[inline(always)]
fn reduce_row_by<S: Simd, const N: usize>(s: S, reducers: [Reducer; N], row: &[f32]) -> [f32; N] {
    let (mut totals, mut results) = ([[s.splat(0.0); 4]; N], [0.0; N]);
    if row.len() < S::LANES {
        unrolled!(which < N => { results[which] = reducers[which].fold(reducers[which].identity(), row) });
        return results;
    }
    for which in 0..N {
        totals[which] = [s.splat(reducers[which].identity()); 4];
    }
    let blocks = row.chunks_exact(4 * S::LANES);
    let vectors = blocks.remainder().chunks_exact(S::LANES);
    for block in blocks {
        for vector in 0..4 {
            let values = read(s, &block[vector * S::LANES..]);
            for which in 0..N {
                totals[which][vector] = reducers[which].vectors(s, totals[which][vector], values);
            }
        }
    }
    unrolled!(which < N => {
        let (reducer, [a, b, c, d]) = (reducers[which], totals[which]);
        let mut total = reducer.vectors(s, reducer.vectors(s, a, b), reducer.vectors(s, c, d));
        for vector in vectors.clone() {
            total = reducer.vectors(s, total, read(s, vector));
        }
        let mut rest = vectors.remainder();
        // A minimum or a maximum may meet a value twice.
        if reducer != Reducer::Sum {
            total = reducer.vectors(s, total, read(s, &row[row.len() - S::LANES..]));
            rest = &[];
        }
        let total = match reducer {
            Reducer::Sum => s.sum_lanes(total),
            Reducer::Max => s.max_lane(total),
            Reducer::Min => -s.max_lane(s.sub(s.splat(0.0), total)),
            Reducer::Product => unreachable!("{IN_ORDER}"),
        };
        results[which] = reducer.fold(total, rest);
    });
    results
}

/// The sum of a row of any length.
#[inline(always)]
pub fn sum_row<S: Simd>(s: S, row: &[f32]) -> f32 {
    let mut total = 0.0;
    for block in row.chunks(FLOAT_BLOCK) {
        total += f64::from(reduce_row(s, Reducer::Sum, block));
    }
    total as f32
}

/// The minimum and the maximum of each row of `length` values.
#[inline(always)]
pub fn min_max<S: Simd>(s: S, length: usize, input: &[f32], output: &mut [[f32; 2]]) {
    for (row, pair) in input.chunks_exact(length).zip(output) {
        *pair = reduce_row_by(s, [Reducer::Min, Reducer::Max], row);
    }
}

#[inline(always)]
fn reduce_rows<S: Simd, T: Copy + Into<f32>>(
    s: S,
    reducer: Reducer,
    input: &[T],
    output: &mut [f32],
    load: impl Fn(*const T) -> S::Vector,
) {
    // Enough rows to make up for reading and writing the totals, and few enough to read the input almost in order.
    const ROWS: usize = 8;
    // Rows that are shorter than a vector are taken a vector's worth at a time, as one row.
    let mut side_by_side = [0.0; MAX_LANES * MAX_LANES];
    let (is_narrow, results) = (output.len() < S::LANES && input.len() >= ROWS * S::LANES * output.len(), output);
    let output = if is_narrow { &mut side_by_side[..results.len() * S::LANES] } else { &mut *results };
    let length = output.len();
    let whole = length / S::LANES * S::LANES;
    output.fill(reducer.identity());
    let blocks = input.chunks_exact(ROWS * length);
    for row in blocks.remainder().chunks(length) {
        for (total, &value) in output.iter_mut().zip(row) {
            *total = reducer.scalars(*total, value.into());
        }
    }
    for block in blocks {
        for (index, totals) in output.chunks_exact_mut(S::LANES).enumerate() {
            let first = block.as_ptr().wrapping_add(index * S::LANES);
            let mut total = load(first);
            for row in 1..ROWS {
                total = reducer.vectors(s, total, load(first.wrapping_add(row * length)));
            }
            write(s, totals, reducer.vectors(s, read(s, totals), total));
        }
        for at in whole..length {
            output[at] =
                (0..ROWS).fold(output[at], |total, row| reducer.scalars(total, block[row * length + at].into()));
        }
    }
    if is_narrow {
        for (at, result) in results.iter_mut().enumerate() {
            let totals = side_by_side[at..length].iter().step_by(length / S::LANES);
            *result = totals.fold(reducer.identity(), |total, &value| reducer.scalars(total, value));
        }
    }
}

/// For each column, the first row that has its greatest product with `sign`. NaN is passed over.
#[inline(always)]
pub fn arg_max_columns(sign: f32, input: &[f32], output: &mut [i32]) {
    const COLUMNS: usize = 256;
    let width = output.len();
    for (block, positions) in output.chunks_mut(COLUMNS).enumerate() {
        let mut best = [f32::NAN; COLUMNS];
        positions.fill(0);
        for (row, values) in input.chunks_exact(width).enumerate() {
            for ((position, best), value) in positions.iter_mut().zip(&mut best).zip(&values[block * COLUMNS..]) {
                let value = sign * value;
                let is_better = (value > *best) | (best.is_nan() & !value.is_nan());
                *best = if is_better { value } else { *best };
                // Without a branch, the compiler vectorizes this.
                *position = (*position).max(i32::from(is_better) * row as i32);
            }
        }
    }
}

/// The longest row of an arg-max: a byte and a position must fit the 24 bits of a float.
pub const LONGEST_ARG_MAX: usize = 1 << 16;
const LANE_NUMBERS: [f32; MAX_LANES] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];

/// As [`arg_max_i8`]. NaN is passed over.
#[inline(always)]
pub fn arg_max_f32<S: Simd>(s: S, length: usize, input: &[f32], output: &mut [i32]) {
    let (zero, lanes) = (s.splat(0.0), read(s, &LANE_NUMBERS));
    for (row, result) in input.chunks_exact(length).zip(output) {
        let (mut best, mut sum) = (read(s, row), zero);
        for_vectors!(at in length, S::LANES => {
            (best, sum) = (s.max(best, read(s, &row[at..])), s.add(sum, read(s, &row[at..])));
        });
        if !s.sum_lanes(sum).is_finite() {
            let greatest = row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            *result = row.iter().position(|&value| value == greatest).unwrap_or(0) as i32;
            continue;
        }
        // Positions are negated, so that the first is the greatest. Adding zero keeps a difference from being -0.
        let (greatest, mut first) = (s.splat(s.max_lane(best)), s.splat(f32::MIN));
        for_vectors!(at in length, S::LANES => {
            let below = s.add(s.sub(read(s, &row[at..]), greatest), zero);
            first = s.max(first, s.if_negative(below, first, s.sub(s.splat(-(at as i32) as f32), lanes)));
        });
        *result = -s.max_lane(first) as i32;
    }
}

/// The first position of the greatest value in each row of `length` values, which is at least one vector.
#[inline(always)]
pub fn arg_max_i8<S: Simd>(s: S, length: usize, input: &[i8], output: &mut [i32]) {
    if length >= 8 * SEARCHED_BYTES {
        for (row, result) in input.chunks_exact(length).zip(output) {
            *result = first_greatest_byte(row) as i32;
        }
        return;
    }
    let lanes = read(s, &LANE_NUMBERS);
    let weight = s.splat(LONGEST_ARG_MAX as f32);
    let advance = s.splat(S::LANES as f32);
    let last = s.sub(s.splat(S::LANES as f32 - length as f32), lanes);
    for (row, result) in input.chunks_exact(length).zip(output) {
        // The key is the value, less a fraction that grows with the position.
        let mut greatest = s.mul_add(read_i8(s, &row[length - S::LANES..]), weight, last);
        let mut penalty = s.sub(s.splat(0.0), lanes);
        for vector in row.chunks_exact(S::LANES) {
            greatest = s.max(s.mul_add(read_i8(s, vector), weight, penalty), greatest);
            penalty = s.sub(penalty, advance);
        }
        *result = (s.max_lane(greatest) as i32).wrapping_neg() & (LONGEST_ARG_MAX as i32 - 1);
    }
}

/// A long row is compared in bytes, in pieces of this size.
const SEARCHED_BYTES: usize = 512;

/// Finds the first piece that has the greatest value, and searches only that for its position.
#[inline(always)]
fn first_greatest_byte(row: &[i8]) -> usize {
    let (mut greatest, mut start) = (i8::MIN, 0);
    for (index, piece) in row.chunks(SEARCHED_BYTES).enumerate() {
        let mut of_piece = i8::MIN;
        for &value in piece {
            of_piece = of_piece.max(value);
        }
        if of_piece > greatest {
            (greatest, start) = (of_piece, index * SEARCHED_BYTES);
        }
    }
    start + row[start..].iter().take_while(|&&value| value != greatest).count()
}
