use ulna_core::layers::{BatchMatMul, Clamp, FullyConnected};
use ulna_core::{DataType, Tensor, TensorInfo};

use super::products::{DynamicRange, Products, Rescaling, matrix};
use crate::Result;
use crate::positions::{stretched, take, transposed};
use crate::values::from_integers;

pub fn fully_connected(layer: &FullyConnected, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let (products, size) = (Products::new(inputs), inputs[1].shape());
    let depth = size[usize::from(!layer.inputs_first)];
    let [input, weights] = products.factors(DynamicRange { run: depth, asymmetric: layer.asymmetric_inputs });
    let weights = matrix(size[0], size[1], &weights);
    let weights = if layer.inputs_first { weights } else { weights.reversed_axes() };
    let sums = matrix(input.len() / depth, depth, &input).dot(&weights);
    products.finish(sums.into_iter().collect(), Rescaling::Double, layer.clamp, output)
}

pub fn batch_mat_mul(layer: &BatchMatMul, x: &Tensor, y: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let x = &upright(x, layer.transpose_x)?;
    let y = &upright(y, layer.transpose_y)?;
    let (x_batch, [rows, depth]) = split(x.info());
    let (y_batch, [_, columns]) = split(y.info());
    let (products, batch) = (Products::new(&[x, y]), split(output).0);
    let [x, y] = products.factors(DynamicRange { run: depth, asymmetric: layer.asymmetric_inputs });
    let mut sums = Vec::with_capacity(output.elements());
    for (x_at, y_at) in stretched(&x_batch, &batch).into_iter().zip(stretched(&y_batch, &batch)) {
        let x = matrix(rows, depth, &x[x_at * rows * depth..][..rows * depth]);
        sums.extend(x.dot(&matrix(depth, columns, &y[y_at * depth * columns..][..depth * columns])));
    }
    if output.data_type() == DataType::I32 {
        return from_integers(output, sums.into_iter().map(|sum| sum as i64));
    }
    products.finish(sums, Rescaling::FixedPoint, Clamp::NONE, output)
}

/// The dimensions of the batch, and those of each matrix.
fn split(info: &TensorInfo) -> (Vec<usize>, [usize; 2]) {
    let shape = info.shape();
    let (batch, &size) = shape.split_last_chunk().expect("operands hold matrices");
    (batch.to_vec(), size)
}

fn upright(operand: &Tensor, transpose: bool) -> Result<Tensor> {
    if !transpose {
        return Ok(operand.clone());
    }
    let (batch, [rows, columns]) = split(operand.info());
    let positions = transposed(&[batch.iter().product(), rows, columns], &[0, 2, 1]);
    take(operand, &positions, &operand.info().with_shape([&batch[..], &[columns, rows]].concat())?)
}
