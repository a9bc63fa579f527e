use ulna_core::layers::WeightedGather;
use ulna_core::{Tensor, TensorInfo};

use super::indexing::checked;
use crate::Result;
use crate::values::{axis, from_doubles};

pub fn weighted_gather(layer: &WeightedGather, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let shape = inputs[0].shape();
    let [outer, length, inner] = shape.around(axis(shape, layer.axis));
    let [batch, taps, size] = inputs[1].shape().around(1);
    let (values, positions, weights) = (inputs[0].to_f64(), inputs[1].to_i64(), inputs[2].to_f64());
    let mut sums = vec![0.0; output.elements()];
    for (block, tap, at) in ndarray::indices((outer, taps, size)) {
        let entry = (block / (outer / batch) * taps + tap) * size + at;
        let source = block * length + checked("position", positions[entry], length)?;
        for (sum, value) in sums[(block * size + at) * inner..][..inner].iter_mut().zip(&values[source * inner..]) {
            *sum += weights[entry] * value;
        }
    }
    from_doubles(output, sums)
}
