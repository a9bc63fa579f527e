//! Arithmetic in `u64`, the one integer type that `i64` does not hold.

use ulna_core::layers::{BinaryOperation, Comparison, ElementwiseBinary, ElementwiseUnary, UnaryOperation};
use ulna_core::{DataType, Tensor, TensorInfo};

use super::elementwise::{integer, pairs};
use crate::Result;
use crate::values::from_integers;

fn values(tensor: &Tensor) -> Vec<u64> {
    tensor.values().unwrap_or_default().to_vec()
}

pub fn compare(layer: &Comparison, a: &Tensor, b: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    from_integers(output, pairs(values, a, b, output).map(|(a, b)| layer.operation.evaluate(a, b).into()))
}

pub fn binary(layer: &ElementwiseBinary, a: &Tensor, b: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    use BinaryOperation::*;
    let mut results = Vec::new();
    for (a, b) in pairs(values, a, b, output) {
        let result = match layer.operation {
            Maximum => a.max(b),
            Minimum => a.min(b),
            Div | FloorDiv if b != 0 => a / b,
            FloorMod | TruncatedMod if b != 0 => a % b,
            LeftShift => a.unbounded_shl(b.min(64) as u32),
            RightShift => a.unbounded_shr(b.min(64) as u32),
            // The sign makes no difference to the others.
            other => integer(other, a as i64, b as i64, DataType::I64)? as u64,
        };
        results.push(result.max(layer.clamp.min as u64).min(layer.clamp.max as u64));
    }
    Ok(Tensor::new(output.clone(), &results)?)
}

pub fn unary(layer: &ElementwiseUnary, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let function = match layer.operation {
        UnaryOperation::Neg => u64::wrapping_neg,
        UnaryOperation::Sign => |value: u64| value.min(1),
        _ => |value| value,
    };
    Ok(Tensor::new(output.clone(), &Vec::from_iter(values(input).into_iter().map(function)))?)
}
