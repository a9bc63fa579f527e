use super::convolution::filter_per_result;
use super::operands::{counts, dims, float_or_quantized, numbers, of_type, weighted};
use super::{Clamp, Infer, Inferred, Operands};
use crate::dynamic::may_divide;
use crate::error::RuleError;
use crate::{DataType, NodeView, TensorInfo};

descriptor! {
    /// Operands: input, weights, \[bias\]. The weights are `[outputs, inputs]`, and the input is read as rows of that
    /// many values.
    ///
    /// 8-bit weights with a float input are dynamic-range quantization: each row is quantized as it is met.
    FullyConnected {;
        /// Whether the weights are `[inputs, outputs]`.
        1 => inputs_first: bool = false,
        /// Whether the result keeps the input's leading dimensions. If not, it has two.
        2 => keep_dims: bool = false,
        /// Whether dynamic-range quantization gives each row a zero point.
        3 => asymmetric_inputs: bool = true,
        /// The range of the result.
        4 => clamp: Clamp = Clamp::NONE,
    }
}

impl Infer for FullyConnected {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let ([input, weights], bias) = operands.with_optional()?;
        let output_axis = usize::from(self.inputs_first);
        let size = dims::<2>("weights", weights)?;
        let (outputs, k) = (size[output_axis], size[1 - output_axis]);
        weighted(input, weights, output_axis, bias)?;
        self.clamp.check()?;
        let mut dims = input.dims().to_vec();
        let fits = if self.keep_dims {
            dims.pop().is_some_and(|last| operands.equal(last, k))
        } else {
            input.fixed_elements().is_none_or(|elements| may_divide(k, elements))
        };
        require!(fits, "input {input} is not made of rows of {k} values");
        if !self.keep_dims {
            dims = vec![match (input.fixed_elements(), k.fixed()) {
                (Some(elements), Some(k)) => (elements / k).into(),
                _ => {
                    let rows = operands.dimensions.borrow_mut().quotient(&dims, &[k]);
                    operands.size(rows)?
                }
            }];
        }
        dims.push(outputs);
        operands.float_or_quantized(dims, input)
    }

    fn multiply_adds(&self, node: NodeView<'_>) -> u64 {
        filter_per_result(node.input(1), usize::from(self.inputs_first), node.output(0))
    }
}

descriptor! {
    /// A dense layer of the input's last axis, with weights that are quantized in blocks along it.
    ///
    /// Operands: float input, weights `U8 [outputs, blocks, bytes]`, float scales `[outputs, blocks]`, \[zero points\] of
    /// that shape. A byte holds its first weight in its lowest bits. The zero point is by default in the
    /// middle of the weights' range. The last block may be longer than the input needs.
    BlockFullyConnected {
        /// The bits of a weight: 2, 4 or 8.
        1 => bits: usize;
        /// Whether a backend may quantize each block of the input to 8 bits.
        2 => quantize_inputs: bool = false,
        /// Whether the weights are in two's complement.
        3 => signed: bool = false,
    }
}

impl Infer for BlockFullyConnected {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let ([input, weights, scales], zero_points) = operands.with_optional()?;
        require!(input.data_type().is_float(), "{input} is not float");
        let [outputs, blocks, block_size] = check_blocks(self.bits, weights, scales, zero_points)?;
        let mut dims = input.dims().to_vec();
        let fits = dims.pop().is_some_and(|k| k.fixed().is_none_or(|k| k.div_ceil(block_size) == blocks));
        require!(fits, "the rows of {input} are not {blocks} blocks of {block_size}");
        dims.push(outputs.into());
        operands.computed(dims, input)
    }

    #[expect(clippy::disallowed_methods, reason = "only fixed layers are counted")]
    fn multiply_adds(&self, node: NodeView<'_>) -> u64 {
        node.input(0).elements() as u64 * node.input(1).shape()[0] as u64
    }
}

descriptor! {
    /// The matrix `[inputs, outputs]` that weights in blocks stand for, in the type of their scales.
    ///
    /// Operands: weights, scales, \[zero points\], as for [`BlockFullyConnected`]. The optimizer makes that layer of this
    /// one and a dense layer that reads it.
    BlockDequantize {
        /// The bits of a weight: 2, 4 or 8.
        1 => bits: usize,
        /// The rows of the result.
        2 => inputs: usize;
    }
}

impl Infer for BlockDequantize {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let ([weights, scales], zero_points) = operands.with_optional()?;
        let [outputs, blocks, block_size] = check_blocks(self.bits, weights, scales, zero_points)?;
        let inputs = self.inputs;
        require!(inputs.div_ceil(block_size) == blocks, "{inputs} inputs are not {blocks} blocks of {block_size}");
        Ok(vec![TensorInfo::new([inputs, outputs], scales.data_type())?])
    }
}

/// Checks weights in blocks. Gives the number of outputs, the blocks of each, and the weights in a block.
fn check_blocks(
    bits: usize,
    weights: &TensorInfo,
    scales: &TensorInfo,
    zero_points: Option<&TensorInfo>,
) -> Result<[usize; 3], RuleError> {
    require!(matches!(bits, 2 | 4 | 8), "weights cannot have {bits} bits");
    require!(scales.data_type().is_float(), "{scales} is not float");
    of_type("weights", weights, DataType::U8)?;
    let [outputs, blocks, bytes] = counts("weights", weights, dims("weights", weights)?)?;
    require!(!weights.dims().has_empty_axis(), "weights {weights} are empty");
    for each_block in [scales].into_iter().chain(zero_points) {
        numbers(each_block)?;
        require!(each_block.dims() == [outputs, blocks], "{each_block} does not fit weights {weights}");
    }
    Ok([outputs, blocks, bytes.saturating_mul(8 / bits)])
}

descriptor! {
    /// Multiplies the matrices in the last two dimensions of `x` and `y`; the other dimensions broadcast.
    /// An 8-bit `y` with a float `x` is dynamic-range quantization. Two int8 operands may give raw int32 accumulators.
    BatchMatMul {;
        /// Whether the matrices of `x` are transposed first.
        1 => transpose_x: bool = false,
        /// Whether the matrices of `y` are transposed first.
        2 => transpose_y: bool = false,
        /// Whether dynamic-range quantization gives each row a zero point.
        3 => asymmetric_inputs: bool = true,
    }
}

impl Infer for BatchMatMul {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [x, y] = operands.exactly()?;
        float_or_quantized(y)?;
        let narrow_y = y.data_type() == DataType::I8 && matches!(x.data_type(), DataType::F32 | DataType::I16);
        require!(x.data_type() == y.data_type() || narrow_y, "operands differ in type: {x} and {y}");
        let split = |tensor: &TensorInfo, transposed: bool| match *tensor.dims() {
            [ref batch @ .., rows, columns] if transposed => Ok((batch.to_vec(), columns, rows)),
            [ref batch @ .., rows, columns] => Ok((batch.to_vec(), rows, columns)),
            _ => Err(format!("{tensor} holds no matrices")),
        };
        let (x_batch, rows, k) = split(x, self.transpose_x)?;
        let (y_batch, y_k, columns) = split(y, self.transpose_y)?;
        require!(operands.equal(k, y_k), "the inner dimensions differ: {k} of {x} and {y_k} of {y}");
        let dims = [&operands.broadcast(&x_batch, &y_batch)?[..], &[rows, columns]].concat();
        if x.data_type() == DataType::I8 && operands.encoding(0, x.encoding()).data_type == DataType::I32 {
            float_or_quantized(x)?;
            return Ok(vec![super::operands::info(dims, DataType::I32)?]);
        }
        operands.float_or_quantized(dims, x)
    }

    #[expect(clippy::disallowed_methods, reason = "only fixed layers are counted")]
    fn multiply_adds(&self, node: NodeView<'_>) -> u64 {
        let x = node.input(0).shape();
        x[x.rank() - 1 - usize::from(self.transpose_x)] as u64 * node.output(0).elements() as u64
    }
}
