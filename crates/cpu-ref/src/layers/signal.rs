use std::f64::consts::TAU;

use ulna_core::layers::Rfft2d;
use ulna_core::{Complex, Shape, Tensor, TensorInfo};

use crate::Result;
use crate::positions::by_axis;
use crate::values::map_lanes;

pub fn rfft_2d(layer: &Rfft2d, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let shape = input.shape();
    let floats = input.to_f32();
    let rank = input.shape().rank();
    let padded = Shape::new([&shape[..rank - 2], &layer.size].concat())?;
    let positions = by_axis(shape, &padded, |axis, at| (at < shape[axis]).then_some(at));
    let signal = positions.into_iter().map(|at| (floats.get(at).map_or(0.0, |&value| f64::from(value)), 0.0)).collect();
    let spectrum = [rank - 1, rank - 2].into_iter().fold(signal, |values, axis| {
        let length = padded[axis];
        let turns: Vec<_> = (0..length / 2).map(|at| (-TAU * at as f64 / length as f64).sin_cos()).collect();
        if length == 1 { values } else { map_lanes(values, padded, axis, |lane| fourier(lane, &turns)) }
    });
    let halves = spectrum.chunks(layer.size[1]).flat_map(|row| &row[..=row.len() / 2]);
    let values: Vec<_> = halves.map(|&(re, im)| Complex { re: re as f32, im: im as f32 }).collect();
    Ok(Tensor::new(output.clone(), &values)?)
}

/// The transform of two, four, eight... complex numbers, given the sine and cosine of the twiddle factors.
fn fourier(values: &mut [(f64, f64)], turns: &[(f64, f64)]) {
    let bits = values.len().ilog2();
    for at in 0..values.len() {
        let mirrored = at.reverse_bits() >> (usize::BITS - bits);
        values.swap(at, at.max(mirrored));
    }
    // In that order, the transforms of the even and of the odd numbers of each part lie side by side.
    for half in (0..bits).map(|bit| 1 << bit) {
        for (evens, odds) in values.chunks_exact_mut(2 * half).map(|part| part.split_at_mut(half)) {
            for ((even, odd), (sin, cos)) in evens.iter_mut().zip(odds).zip(turns.iter().step_by(turns.len() / half)) {
                let turned = (odd.0 * cos - odd.1 * sin, odd.0 * sin + odd.1 * cos);
                *odd = (even.0 - turned.0, even.1 - turned.1);
                *even = (even.0 + turned.0, even.1 + turned.1);
            }
        }
    }
}
