use ulna_core::layers::{BatchMatMul, BlockDequantize, BlockFullyConnected, Clamp, FullyConnected};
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
    let (input, blocks) = (inputs[0].to_f32(), Blocks::new(layer.bits, layer.signed, &inputs[1..]));
    let outputs = inputs[1].shape()[0];
    let k = input.len() / (output.elements() / outputs);
    let mut results = vec![0.0; output.elements()];
    for column in 0..outputs {
        let weights = blocks.column(column);
        for (row, values) in input.chunks(k).enumerate() {
            let sum: f64 = values.iter().zip(&weights).map(|(&x, &weight)| f64::from(x) * f64::from(weight)).sum();
            results[row * outputs + column] = sum as f32;
        }
    }
    from_floats(output, results)
}

pub fn block_dequantize(layer: &BlockDequantize, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let (blocks, outputs) = (Blocks::new(layer.bits, false, inputs), inputs[0].shape()[0]);
    let mut results = vec![0.0; output.elements()];
    for column in 0..outputs {
        for (row, weight) in blocks.column(column).into_iter().take(layer.inputs).enumerate() {
            results[row * outputs + column] = weight;
        }
    }
    from_floats(output, results)
}

/// Weights that are quantized in blocks.
struct Blocks<'a> {
    bits: usize,
    signed: bool,
    weights: &'a Tensor,
    scales: Vec<f32>,
    zero_points: Option<Vec<f32>>,
}

impl<'a> Blocks<'a> {
    /// The operands are the weights, their scales and perhaps their zero points.
    fn new(bits: usize, signed: bool, operands: &[&'a Tensor]) -> Self {
        let zero_points = operands.get(2).map(|all| all.to_f32());
        Self { bits, signed, weights: operands[0], scales: operands[1].to_f32(), zero_points }
    }

    /// The dequantized weights of one output.
    fn column(&self, column: usize) -> Vec<f32> {
        let ([_, blocks, bytes], bits) = (self.weights.shape().around(1), self.bits);
        let middle = 1u8 << (bits - 1);
        let flip = if self.signed { middle } else { 0 };
        let mut weights = Vec::with_capacity(blocks * bytes * (8 / bits));
        for block in column * blocks..(column + 1) * blocks {
            let zero_point = self.zero_points.as_ref().map_or(f32::from(middle - flip), |all| all[block]);
            let packed = &self.weights.bytes()[block * bytes..][..bytes];
            let stored =
                packed.iter().flat_map(|byte| (0..8).step_by(bits).map(move |at| byte >> at & 0xff >> (8 - bits)));
            let numbers = stored.map(|bits| f32::from(bits ^ flip) - f32::from(flip));
            weights.extend(numbers.map(|number| (number - zero_point) * self.scales[block]));
        }
        weights
    }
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
pub fn split(info: &TensorInfo) -> (Vec<usize>, [usize; 2]) {
    let shape = info.shape();
    let (batch, &size) = shape.split_last_chunk().expect("operands hold matrices");
    (batch.to_vec(), size)
}

pub fn upright(operand: &Tensor, transpose: bool) -> Result<Tensor> {
    if !transpose {
        return Ok(operand.clone());
    }
    let (batch, [rows, columns]) = split(operand.info());
    let positions = transposed(&[batch.iter().product(), rows, columns], &[0, 2, 1]);
    take(operand, &positions, &operand.info().with_shape([&batch[..], &[columns, rows]].concat())?)
}
