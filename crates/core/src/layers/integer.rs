//! Layers on plain bytes, whose zero points and scales are operands and so may be computed.

use super::convolution::filter_per_result;
use super::operands::{counts, dims, info, is_single, of_type};
use super::window::Window;
use super::{Infer, Inferred, Operands};
use crate::dynamic::{agree, may_divide};
use crate::{DataType, NodeView, QuantParams, Size, TensorInfo};

descriptor! {
    /// Quantizes `f32` numbers over their own range, widened to hold zero. Results: the `U8` numbers, their `F32` scale
    /// and their `U8` zero point. The last two have no dimensions. Ties go to the even integer.
    DynamicQuantize {;
        /// Whether the optimizer may make a dynamic-range layer of it and a product with constant weights. That layer
        /// quantizes each row or image by itself.
        1 => fusible: bool = false,
    }
}

impl DynamicQuantize {
    /// The scale and the zero point for numbers in `min..=max`.
    pub fn params(min: f32, max: f32) -> QuantParams {
        let (min, max) = (min.min(0.0), max.max(0.0));
        let scale = if min == max { 1.0 } else { (max - min) / 255.0 };
        QuantParams { scale, zero_point: (-min / scale).clamp(0.0, 255.0).round_ties_even() as i32 }
    }
}

impl Infer for DynamicQuantize {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        of_type("input", input, DataType::F32)?;
        Ok(vec![info(input.dims(), DataType::U8)?, info([], DataType::F32)?, info([], DataType::U8)?])
    }
}

descriptor! {
    /// Multiplies the matrices of bytes in the last two dimensions of `x` and `y`, less their zero points. The other
    /// dimensions broadcast. The result is `I32`, and wraps round.
    ///
    /// Operands: `x`, `y`, the zero points of `x`, those of `y`, \[scales\]. Zero points have the type of their operand.
    /// They broadcast to `[batch of x, rows, 1]` and to `[batch of y, 1, columns]`. With `F32` scales, one or one for each
    /// column, the result is the sums times those, in `F32`.
    IntegerMatMul {;
        /// Whether the matrices of `y` are transposed first.
        1 => transpose_y: bool = false,
    }
}

impl Infer for IntegerMatMul {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let ([x, y, x_zero_points, y_zero_points], scales) = operands.with_optional()?;
        bytes(x, x_zero_points)?;
        bytes(y, y_zero_points)?;
        let (x_batch, [rows, k]) = matrices(x)?;
        let (y_batch, mut y_size) = matrices(y)?;
        if self.transpose_y {
            y_size.reverse();
        }
        let [y_k, columns] = y_size;
        require!(operands.equal(k, y_k), "the inner dimensions differ: {k} of {x} and {y_k} of {y}");
        let of_rows = [&x_batch[..], &[rows, 1.into()]].concat();
        require!(stretches_to(x_zero_points, &of_rows), "zero points {x_zero_points} do not fit the rows of {x}");
        let of_columns = [&y_batch[..], &[1.into(), columns]].concat();
        require!(stretches_to(y_zero_points, &of_columns), "zero points {y_zero_points} do not fit the columns of {y}");
        let dims = [&operands.broadcast(&x_batch, &y_batch)?[..], &[rows, columns]].concat();
        let Some(scales) = scales else { return Ok(vec![info(dims, DataType::I32)?]) };
        of_type("scales", scales, DataType::F32)?;
        require!(stretches_to(scales, &[columns]), "scales {scales} do not fit {columns} columns");
        Ok(vec![info(dims, DataType::F32)?])
    }

    #[expect(clippy::disallowed_methods, reason = "only fixed layers are counted")]
    fn multiply_adds(&self, node: NodeView<'_>) -> u64 {
        let x = node.input(0).shape();
        x[x.rank() - 1] as u64 * node.output(0).elements() as u64
    }
}

descriptor! {
    /// A convolution of NHWC bytes with an OHWI filter of bytes, less their zero points. The result is `I32`, and wraps
    /// round. A filter with fewer input channels than the input makes a grouped convolution.
    ///
    /// Operands: input, filter, the input's zero point, and the filter's: one, or one for each output channel. Zero
    /// points have the type of their operand.
    IntegerConvolution2d {;
        /// The pixels before and after each axis that hold the zero point: `[[top, bottom], [left, right]]`.
        1 => padding: [[Size; 2]; 2] as [[impl Into<Size>; 2]; 2] = [[0.into(); 2]; 2],
        /// The stride.
        2 => stride: [usize; 2] = [1; 2],
        /// The dilation: the distance between the kernel's taps.
        3 => dilation: [usize; 2] = [1; 2],
    }
}

impl Infer for IntegerConvolution2d {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input, filter, zero_point, filter_zero_points] = operands.exactly()?;
        bytes(input, zero_point)?;
        bytes(filter, filter_zero_points)?;
        let [batch, height, width, channels] = dims("input", input)?;
        let [outputs, rows, columns, filter_channels] = counts("filter", filter, dims("filter", filter)?)?;
        require!(!filter.dims().has_empty_axis(), "filter {filter} is empty");
        require!(is_single(zero_point), "the input must have one zero point, but has {zero_point}");
        require!(
            stretches_to(filter_zero_points, &[outputs.into()]),
            "zero points {filter_zero_points} do not fit {outputs} output channels"
        );
        require!(
            channels != 0 && may_divide(filter_channels, channels),
            "filter has {filter_channels} input channels, input has {channels}"
        );
        let groups = channels.fixed().map_or(1, |channels| channels / filter_channels);
        require!(outputs % groups == 0, "{outputs} output channels do not divide into {groups} groups");
        let window =
            Window { size: [rows, columns], stride: self.stride, dilation: self.dilation, padding: self.padding };
        let places = window.positions([height, width], operands)?;
        Ok(vec![info([batch, places[0], places[1], outputs.into()], DataType::I32)?])
    }

    fn multiply_adds(&self, node: NodeView<'_>) -> u64 {
        filter_per_result(node.input(1), 0, node.output(0))
    }
}

/// Requires plain bytes, with zero points of their type.
fn bytes(tensor: &TensorInfo, zero_points: &TensorInfo) -> Result<(), String> {
    let is_plain = matches!(tensor.data_type(), DataType::I8 | DataType::U8) && tensor.quantization().is_none();
    require!(is_plain, "{tensor} does not hold plain bytes");
    require!(zero_points.encoding() == tensor.encoding(), "zero points {zero_points} differ in type from {tensor}");
    Ok(())
}

/// The dimensions of the batch, and those of each matrix.
fn matrices(tensor: &TensorInfo) -> Result<(Vec<Size>, [Size; 2]), String> {
    match *tensor.dims() {
        [ref batch @ .., rows, columns] => Ok((batch.to_vec(), [rows, columns])),
        _ => Err(format!("{tensor} holds no matrices")),
    }
}

/// Whether a tensor may broadcast to a shape.
fn stretches_to(tensor: &TensorInfo, shape: &[Size]) -> bool {
    let own = tensor.dims();
    let mut pairs = own.iter().rev().zip(shape.iter().rev());
    own.rank() <= shape.len() && pairs.all(|(&own, &wanted)| agree(own, 1) || agree(own, wanted))
}
