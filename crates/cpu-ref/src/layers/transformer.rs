use ndarray::{Array4, ArrayViewMut1, s};
use ulna_core::layers::{Attention, LayerNormalization, RotaryEmbedding};
use ulna_core::{Tensor, TensorInfo};

use crate::Result;
use crate::positions::stretched;
use crate::values::from_floats;

pub fn attention(layer: &Attention, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let [queries, keys, values] = [0, 1, 2].map(|operand| {
        let array = four_axes(inputs[operand]).mapv(f64::from);
        if layer.by_position()[operand] { array.permuted_axes([0, 2, 1, 3]) } else { array }
    });
    let (batches, heads, length) = (output.shape()[0], output.shape()[1], output.shape()[2]);
    let (bias, starts) = layer.bias_and_starts(inputs);
    let starts = starts.map(Tensor::to_i64);
    let bias = bias.map_or_else(|| Array4::zeros([1; 4]), four_axes);
    let hidden_bias = layer.bias_of_hidden_keys(inputs).map(four_axes);
    let [bias, hidden_bias] = [&bias, hidden_bias.as_ref().unwrap_or(&bias)]
        .map(|terms| terms.broadcast([batches, heads, length, keys.dim().2]).expect("the shape rule has checked it"));
    // The scores of so many queries take no more memory than the keys do.
    let band = keys.dim().3.max(1);

    let mut results = Vec::with_capacity(output.elements());
    for (batch, head) in ndarray::indices((batches, heads)) {
        let [queries, keys, values] = [&queries, &keys, &values]
            .map(|all| all.slice(s![batch % all.dim().0, head / (heads / all.dim().1), .., ..]));
        for first in (0..length).step_by(band) {
            let rows = first..length.min(first + band);
            let mut weights = queries.slice(s![rows.clone(), ..]).dot(&keys.t());
            for (query, mut scores) in rows.zip(weights.outer_iter_mut()) {
                let visible = match &starts {
                    Some(starts) => layer.visible_keys(starts[batch % starts.len()] as i32, query, scores.len()),
                    None => 0..scores.len(),
                };
                for (key, score) in scores.iter_mut().enumerate() {
                    // In `f32`, a mask of the least number swallows the product.
                    let capped = soft_capped(*score as f32 * layer.scale, layer.soft_cap);
                    *score = f64::from(if visible.contains(&key) {
                        capped + bias[[batch, head, query, key]]
                    } else if layer.hidden_bias {
                        capped + hidden_bias[[batch, head, query, key]]
                    } else {
                        f32::NEG_INFINITY
                    });
                }
            }
            let are_numbers = Vec::from_iter(weights.outer_iter_mut().map(softmax));
            for (row, are_numbers) in weights.dot(&values).outer_iter().zip(are_numbers) {
                results.extend(row.iter().map(|&sum| if !are_numbers && layer.nan_as_zero { 0.0 } else { sum as f32 }));
            }
        }
    }
    from_floats(output, results)
}

fn soft_capped(score: f32, cap: f32) -> f32 {
    if cap == 0.0 { score } else { cap * (score / cap).tanh() }
}

fn four_axes(tensor: &Tensor) -> Array4<f32> {
    let shape = tensor.shape();
    Array4::from_shape_vec([shape[0], shape[1], shape[2], shape[3]], tensor.to_f32()).expect("it is the tensor's shape")
}

/// Turns scores into weights, and tells whether those are numbers.
fn softmax(mut scores: ArrayViewMut1<'_, f64>) -> bool {
    let greatest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    scores.mapv_inplace(|score| (score - greatest).exp());
    let total = scores.sum();
    scores /= total;
    !total.is_nan()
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

pub fn rotary_embedding(layer: &RotaryEmbedding, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let (shape, [values, cosines, sines]) = (output.shape(), [0, 1, 2].map(|at| inputs[at].to_f32()));
    let (angles, last) = (inputs[1].shape(), shape.rank() - 1);
    let (&count, angle_rows) = angles.split_last().expect("they have rows");
    let turned = layer.turned(shape[last]);
    let half = turned / 2;
    let places = stretched(&inputs[0].shape(), &shape).into_iter().zip(stretched(&[angle_rows, &[1]].concat(), &shape));
    let results = places.map(|(at, row)| {
        let column = at % shape[last];
        if column >= turned {
            return values[at];
        }
        let (pair, is_first, distance) = if layer.interleaved {
            (column / 2, column.is_multiple_of(2), 1)
        } else {
            (column % half, column < half, half)
        };
        let angle = row * count + if count == turned { column } else { pair };
        let partner = if is_first { -values[at + distance] } else { values[at - distance] };
        values[at] * cosines[angle] + partner * sines[angle]
    });
    from_floats(output, results)
}
