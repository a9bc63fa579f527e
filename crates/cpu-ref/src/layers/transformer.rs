use ulna_core::layers::{Attention, LayerNormalization};
use ulna_core::{Tensor, TensorInfo};

use crate::Result;
use crate::positions::stretched;
use crate::values::from_floats;

pub fn attention(layer: &Attention, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let floats = Vec::from_iter(inputs.iter().map(|input| input.to_f32()));
    let (shape, count) = (output.shape(), layer.sizes(1, &inputs[1].shape())[2]);
    let row = |operand: usize, [batch, head, position]: [usize; 3]| {
        let [batches, heads, positions, size] = layer.sizes(operand, &inputs[operand].shape());
        let head = head / (shape[1] / heads);
        let within = if layer.by_position()[operand] { position * heads + head } else { head * positions + position };
        &floats[operand][(batch % batches * heads * positions + within) * size..][..size]
    };
    let bias = |place: [usize; 4]| {
        let flat =
            |bias: &&Tensor| bias.shape().iter().zip(place).fold(0, |outer, (size, at)| outer * size + at % size);
        inputs.get(3).map_or(0.0, |bias| floats[3][flat(bias)])
    };
    let mut results = Vec::with_capacity(output.elements());
    for (batch, head, query) in ndarray::indices((shape[0], shape[1], shape[2])) {
        let score = |key: usize| {
            let terms = row(0, [batch, head, query]).iter().zip(row(1, [batch, head, key]));
            let product: f64 = terms.map(|(&a, &b)| f64::from(a) * f64::from(b)).sum();
            // In `f32`, a mask of the least number swallows the product.
            f64::from(product as f32 * layer.scale + bias([batch, head, query, key]))
        };
        let scores = Vec::from_iter((0..count).map(score));
        let greatest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let powers = Vec::from_iter(scores.iter().map(|score| (score - greatest).exp()));
        let total: f64 = powers.iter().sum();
        results.extend((0..shape[3]).map(|at| {
            let terms =
                powers.iter().enumerate().map(|(key, power)| power / total * f64::from(row(2, [batch, head, key])[at]));
            if total.is_nan() && layer.nan_as_zero { 0.0 } else { terms.sum::<f64>() as f32 }
        }));
    }
    from_floats(output, results)
}

pub fn layer_normalization(layer: &LayerNormalization, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let (mut values, scales) = (inputs[0].to_f32(), inputs[1].to_f32());
    let biases = inputs.get(2).map_or_else(|| vec![0.0; scales.len()], |biases| biases.to_f32());
    for row in values.chunks_mut(scales.len()) {
        let mean_of = |term: &dyn Fn(f64) -> f64| row.iter().map(|&x| term(x.into())).sum::<f64>() / row.len() as f64;
        let mean = if layer.centered { mean_of(&|x| x) } else { 0.0 };
        let deviation = (mean_of(&|x| (x - mean).powi(2)) + f64::from(layer.epsilon)).sqrt();
        for ((x, scale), bias) in row.iter_mut().zip(&scales).zip(&biases) {
            *x = ((f64::from(*x) - mean) / deviation) as f32 * scale + bias;
        }
    }
    from_floats(output, values)
}

pub fn rotary_embedding(inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let (shape, [values, cosines, sines]) = (output.shape(), [0, 1, 2].map(|at| inputs[at].to_f32()));
    let (angles, last) = (inputs[1].shape(), shape.rank() - 1);
    let ((&count, angle_rows), half) = (angles.split_last().expect("they have rows"), shape[last] / 2);
    let turn = |(at, row): (usize, usize)| {
        let angle = row * count + at % count;
        let partner = if (at / half).is_multiple_of(2) { -values[at + half] } else { values[at - half] };
        values[at] * cosines[angle] + partner * sines[angle]
    };
    let places = stretched(&inputs[0].shape(), &shape).into_iter().zip(stretched(&[angle_rows, &[1]].concat(), &shape));
    from_floats(output, places.map(turn))
}
