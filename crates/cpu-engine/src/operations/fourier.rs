//! The Fourier transform of real planes. A row is transformed as half as many complex numbers, in place, and the
//! spectra of its even and odd samples are then told apart. The columns follow, a whole row at a time.

use std::f64::consts::PI;

use super::Operation;
use super::elementwise::Map;

type Complex = [f32; 2];

/// Transforms each plane, cut or padded to `rows` by `length`. Both are powers of two, and `length` is at least 2.
pub fn real_fourier([height, width]: [usize; 2], [rows, length]: [usize; 2]) -> impl Operation {
    let twiddles = Vec::from_iter((0..rows.max(length)).map(twiddle));
    let bins = length / 2 + 1;
    Map::rows("Fourier transform", 10.0, [height * width, rows * bins], move |input: &[f32], output: &mut [i64]| {
        for (plane, spectrum) in input.chunks_exact(height * width).zip(output.chunks_exact_mut(rows * bins)) {
            let spectrum: &mut [Complex] = bytemuck::cast_slice_mut(spectrum);
            for (at, row) in spectrum.chunks_exact_mut(bins).enumerate() {
                let samples = plane.chunks_exact(width).nth(bit_reversed(at, rows));
                transform_row(&twiddles, samples.unwrap_or_default(), row);
            }
            transform_columns(&twiddles, bins, spectrum);
        }
    })
}

/// An entry of the table of twiddle factors. For each power of two `n`, entry `n + k` is `exp(-πi k / n)`.
fn twiddle(entry: usize) -> Complex {
    let count = 1 << entry.max(1).ilog2();
    let (sine, cosine) = (-PI * (entry % count) as f64 / count as f64).sin_cos();
    [cosine as f32, sine as f32]
}

/// `count` is a power of two.
fn bit_reversed(at: usize, count: usize) -> usize {
    at.reverse_bits().unbounded_shr(usize::BITS - count.ilog2())
}

fn butterfly(even: &mut Complex, odd: &mut Complex, twiddle: Complex) {
    let ([a, b], [c, d]) = (*even, times(*odd, twiddle));
    (*even, *odd) = ([a + c, b + d], [a - c, b - d]);
}

/// The rows are in bit-reversed order.
fn transform_columns(twiddles: &[Complex], bins: usize, spectrum: &mut [Complex]) {
    for size in (0..(spectrum.len() / bins).ilog2()).map(|stage| 1 << stage) {
        for block in spectrum.chunks_exact_mut(2 * size * bins) {
            let (evens, odds) = block.split_at_mut(size * bins);
            let pairs = evens.chunks_exact_mut(bins).zip(odds.chunks_exact_mut(bins));
            for ((even_row, odd_row), &twiddle) in pairs.zip(&twiddles[size..]) {
                for (even, odd) in even_row.iter_mut().zip(odd_row) {
                    butterfly(even, odd, twiddle);
                }
            }
        }
    }
}

fn times([a, b]: Complex, [c, d]: Complex) -> Complex {
    [a * c - b * d, a * d + b * c]
}

fn transform_row(twiddles: &[Complex], row: &[f32], spectrum: &mut [Complex]) {
    let half = spectrum.len() - 1;
    let sample = |at: usize| row.get(at).copied().unwrap_or(0.0);
    for (at, pair) in spectrum[..half].iter_mut().enumerate() {
        let source = bit_reversed(at, half);
        *pair = [sample(2 * source), sample(2 * source + 1)];
    }
    for size in (0..half.ilog2()).map(|stage| 1 << stage) {
        for (evens, odds) in spectrum[..half].chunks_exact_mut(2 * size).map(|block| block.split_at_mut(size)) {
            for ((even, odd), &twiddle) in evens.iter_mut().zip(odds).zip(&twiddles[size..]) {
                butterfly(even, odd, twiddle);
            }
        }
    }
    let [evens, odds] = spectrum[0];
    (spectrum[0], spectrum[half]) = ([evens + odds, 0.0], [evens - odds, 0.0]);
    for at in 1..=half / 2 {
        let ([a, b], [c, d]) = (spectrum[at], spectrum[half - at]);
        let (even, odd) = ([0.5 * (a + c), 0.5 * (b - d)], times([0.5 * (b + d), 0.5 * (c - a)], twiddles[half + at]));
        (spectrum[at], spectrum[half - at]) =
            ([even[0] + odd[0], even[1] + odd[1]], [even[0] - odd[0], odd[1] - even[1]]);
    }
}
