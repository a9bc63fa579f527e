use ulna_core::layers::{BatchMatMul, BlockFullyConnected, Clamp, FullyConnected};
use ulna_core::{DataType, Tensor, TensorInfo};

use super::gemm::{DynamicRange, Gemm, Requantization, matrix};
use crate::Result;
use crate::positions::{stretched, take, transposed};
use crate::values::{from_floats, from_integers};

pub fn fully_connected(layer: &FullyConnected, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let (gemm, size) = (Gemm::new(inputs), inputs[1].shape());
    let k = size[usize::from(!layer.inputs_first)];
    let [input, weights] = gemm.widened(DynamicRange { run: k, asymmetric: layer.asymmetric_inputs });
    let weights = matrix(size[0], size[1], &weights);
    let weights = if layer.inputs_first { weights } else { weights.reversed_axes() };
    let accumulators = matrix(input.len() / k, k, &input).dot(&weights);
    gemm.epilogue(accumulators.into_iter().collect(), Requantization::Double, layer.clamp, output)
}

pub fn block_fully_connected(layer: &BlockFullyConnected, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let (input, scales, zero_points) = (inputs[0].to_f32(), inputs[2].to_f32(), inputs.get(3).map(|all| all.to_f32()));
    let ([outputs, blocks, bytes], bits) = (inputs[1].shape().around(1), layer.bits);
    let k = input.len() / (output.elements() / outputs);
    let middle = 1u8 << (bits - 1);
    let flip = if layer.signed { middle } else { 0 };
    let (mut results, mut weights) = (vec![0.0; output.elements()], Vec::new());
    for (column, packed) in inputs[1].bytes().chunks(blocks * bytes).enumerate() {
        weights.clear();
        for (block, packed) in (column * blocks..).zip(packed.chunks(bytes)) {
            let zero_point = zero_points.as_ref().map_or(f32::from(middle - flip), |all| all[block]);
            let stored =
                packed.iter().flat_map(|byte| (0..8).step_by(bits).map(move |at| byte >> at & 0xff >> (8 - bits)));
            let numbers = stored.map(|bits| f32::from(bits ^ flip) - f32::from(flip));
            weights.extend(numbers.map(|number| f64::from((number - zero_point) * scales[block])));
        }
        for (row, values) in input.chunks(k).enumerate() {
            let sum: f64 = values.iter().zip(&weights).map(|(&x, weight)| f64::from(x) * weight).sum();
            results[row * outputs + column] = sum as f32;
        }
    }
    from_floats(output, results)
}

pub fn batch_mat_mul(layer: &BatchMatMul, x: &Tensor, y: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let x = &upright(x, layer.transpose_x)?;
    let y = &upright(y, layer.transpose_y)?;
    let (x_batch, [rows, k]) = split(x.info());
    let (y_batch, [_, columns]) = split(y.info());
    let (gemm, batch) = (Gemm::new(&[x, y]), split(output).0);
    let [x, y] = gemm.widened(DynamicRange { run: k, asymmetric: layer.asymmetric_inputs });
    let mut accumulators = Vec::with_capacity(output.elements());
    for (x_at, y_at) in stretched(&x_batch, &batch).into_iter().zip(stretched(&y_batch, &batch)) {
        let x = matrix(rows, k, &x[x_at * rows * k..][..rows * k]);
        accumulators.extend(x.dot(&matrix(k, columns, &y[y_at * k * columns..][..k * columns])));
    }
    if output.data_type() == DataType::I32 {
        return from_integers(output, accumulators.into_iter().map(|sum| sum as i64));
    }
    gemm.epilogue(accumulators, Requantization::FixedPoint, Clamp::NONE, output)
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
