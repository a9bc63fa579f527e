use std::f64::consts::TAU;

use ulna_core::layers::Rfft2d;
use ulna_core::{Complex, Shape, Tensor, TensorInfo};

use crate::Result;
use crate::positions::by_axis;
use crate::values::map_lanes;

pub fn rfft_2d(layer: &Rfft2d, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let shape = input.shape();
    let reals = input.to_f32();
    let rank = input.shape().rank();
    let padded = Shape::new([&shape[..rank - 2], &layer.size].concat())?;
    let positions = by_axis(shape, &padded, |axis, at| (at < shape[axis]).then_some(at));
    let signal = positions.into_iter().map(|at| (reals.get(at).map_or(0.0, |&real| f64::from(real)), 0.0)).collect();
    let spectrum = map_lanes(map_lanes(signal, padded, rank - 1, fourier), padded, rank - 2, fourier);
    let halves = spectrum.chunks(layer.size[1]).flat_map(|row| &row[..=row.len() / 2]);
    let values: Vec<_> = halves.map(|&(re, im)| Complex { re: re as f32, im: im as f32 }).collect();
    Ok(Tensor::new(output.clone(), &values)?)
}

/// The transform of a power of two of complex numbers, from those of the even and the odd ones.
fn fourier(values: &mut [(f64, f64)]) {
    let half = values.len() / 2;
    if half == 0 {
        return;
    }
    let [even, odd] = [0, 1].map(|first| {
        let mut part: Vec<_> = values[first..].iter().step_by(2).copied().collect();
        fourier(&mut part);
        part
    });
    for (at, (even, odd)) in even.into_iter().zip(odd).enumerate() {
        let (sin, cos) = (-TAU * at as f64 / values.len() as f64).sin_cos();
        let turned = (odd.0 * cos - odd.1 * sin, odd.0 * sin + odd.1 * cos);
        values[at] = (even.0 + turned.0, even.1 + turned.1);
        values[at + half] = (even.0 - turned.0, even.1 - turned.1);
    }
}
