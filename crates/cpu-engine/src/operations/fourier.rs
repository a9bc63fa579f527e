//! The Fourier transform of real rows: one of half as many complex numbers, in place, whose two halves are then told apart.

use std::f64::consts::PI;

use super::Operation;
use super::elementwise::Map;

type Complex = [f32; 2];

/// Transforms the first row of each plane, cut or padded to `length`, which is a power of two and at least 2.
pub fn real_fourier([height, width]: [usize; 2], length: usize) -> impl Operation {
    // From each power of two on, that many turns that make up half a circle.
    let turn = |at: usize| {
        let count = 1 << at.max(1).ilog2();
        let (sine, cosine) = (-PI * (at % count) as f64 / count as f64).sin_cos();
        [cosine as f32, sine as f32]
    };
    let (turns, bins) = (Vec::from_iter((0..length).map(turn)), length / 2 + 1);
    Map::rows("Fourier transform", 10.0, [height * width, bins], move |input: &[f32], output: &mut [i64]| {
        for (plane, spectrum) in input.chunks_exact(height * width).zip(output.chunks_exact_mut(bins)) {
            transform(&turns, &plane[..width], bytemuck::cast_slice_mut(spectrum));
        }
    })
}

fn times([a, b]: Complex, [c, d]: Complex) -> Complex {
    [a * c - b * d, a * d + b * c]
}

fn transform(turns: &[Complex], row: &[f32], spectrum: &mut [Complex]) {
    let half = spectrum.len() - 1;
    let sample = |at: usize| row.get(at).copied().unwrap_or(0.0);
    for (at, pair) in spectrum[..half].iter_mut().enumerate() {
        let source = at.reverse_bits().unbounded_shr(usize::BITS - half.ilog2());
        *pair = [sample(2 * source), sample(2 * source + 1)];
    }
    for size in (0..half.ilog2()).map(|stage| 1 << stage) {
        for (evens, odds) in spectrum[..half].chunks_exact_mut(2 * size).map(|block| block.split_at_mut(size)) {
            for ((even, odd), &turn) in evens.iter_mut().zip(odds).zip(&turns[size..]) {
                let ([a, b], [c, d]) = (*even, times(*odd, turn));
                (*even, *odd) = ([a + c, b + d], [a - c, b - d]);
            }
        }
    }
    let [evens, odds] = spectrum[0];
    (spectrum[0], spectrum[half]) = ([evens + odds, 0.0], [evens - odds, 0.0]);
    for at in 1..=half / 2 {
        let ([a, b], [c, d]) = (spectrum[at], spectrum[half - at]);
        let (even, odd) = ([0.5 * (a + c), 0.5 * (b - d)], times([0.5 * (b + d), 0.5 * (c - a)], turns[half + at]));
        (spectrum[at], spectrum[half - at]) =
            ([even[0] + odd[0], even[1] + odd[1]], [even[0] - odd[0], odd[1] - even[1]]);
    }
}
