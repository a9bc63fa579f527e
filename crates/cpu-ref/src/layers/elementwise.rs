//! Functions of several operands that broadcast.

use ulna_core::layers::{BinaryOperation, Clamp, Comparison, ElementwiseBinary, LogicalBinary, LogicalBinaryOperation};
use ulna_core::semantics::fixed_point::{Multiplier, Word32, shift_right};
use ulna_core::semantics::in_256ths;
use ulna_core::{BackendError, DataType, Tensor, TensorInfo};

use super::movement::broadcast_to;
use crate::Result;
use crate::positions::{OUTSIDE, broadcast, stretched, take_into};
use crate::values::{
    centered, from_centered, from_doubles, from_floats, from_integers, is_float_or_quantized, scale, wrap,
};

/// The pair of operands for each element of the result, as `read` gives them.
pub fn pairs<'a, T: Copy>(
    read: fn(&'a Tensor) -> Vec<T>,
    a: &'a Tensor,
    b: &'a Tensor,
    output: &TensorInfo,
) -> impl Iterator<Item = (T, T)> {
    let [a, b] = [a, b].map(|operand| broadcast(read(operand), operand.shape(), output.shape()));
    a.into_iter().zip(b)
}

pub fn binary(layer: &ElementwiseBinary, a: &Tensor, b: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    if !is_float_or_quantized(output) {
        let (least, greatest) = layer.clamp.stored(output);
        let results = pairs(Tensor::to_i64, a, b, output).map(|(a, b)| {
            Ok(wrap(integer(layer.operation, a, b, output.data_type())?, output.data_type()).clamp(least, greatest))
        });
        return from_integers(output, results.collect::<Result<Vec<_>>>()?);
    }
    if output.is_quantized()
        && let Some(function) = quantized(layer.operation, a.info(), b.info(), output)
    {
        return from_centered(output, layer.clamp, pairs(centered, a, b, output).map(|(a, b)| function(a, b)));
    }
    if output.data_type() == DataType::F64 {
        let results = pairs(Tensor::to_f64, a, b, output).map(|(a, b)| layer.operation.evaluate_f64(a, b));
        return from_doubles(output, results.map(|value| layer.clamp.apply_f64(value)));
    }
    let results = pairs(Tensor::to_f32, a, b, output).map(|(a, b)| layer.operation.evaluate(a, b));
    from_floats(output, results.map(|value| layer.clamp.apply(value)))
}

pub fn integer(operation: BinaryOperation, a: i64, b: i64, data_type: DataType) -> Result<i64> {
    use BinaryOperation::*;
    let rounds_up = || a.wrapping_rem(b) != 0 && (a < 0) != (b < 0);
    Ok(match operation {
        Add => a.wrapping_add(b),
        Sub => a.wrapping_sub(b),
        Mul => a.wrapping_mul(b),
        Maximum => a.max(b),
        Minimum => a.min(b),
        SqDiff => a.wrapping_sub(b).wrapping_pow(2),
        Power => a.wrapping_pow(
            b.try_into().map_err(|_| BackendError::new(format!("integer exponent {b} is out of range")))?,
        ),
        Div | FloorDiv | FloorMod | TruncatedMod if b == 0 => {
            return Err(BackendError::new("an integer is divided by zero"));
        }
        Div => a.wrapping_div(b),
        FloorDiv => a.wrapping_div(b) - i64::from(rounds_up()),
        FloorMod => a.wrapping_rem(b) + if rounds_up() { b } else { 0 },
        BitwiseAnd => a & b,
        TruncatedMod => a.wrapping_rem(b),
        BitwiseOr => a | b,
        BitwiseXor => a ^ b,
        LeftShift => a.unbounded_shl(b.clamp(0, 64) as u32),
        RightShift => a >> b.clamp(0, 8 * data_type.size() as i64 - 1),
        _ => return Err(super::no_kernel()),
    })
}

type OnCentered = Box<dyn Fn(i64, i64) -> i64>;

/// The operation on centered operands, if it has a form in integers.
fn quantized(operation: BinaryOperation, a: &TensorInfo, b: &TensorInfo, output: &TensorInfo) -> Option<OnCentered> {
    use BinaryOperation::*;
    let [a, b, to] = [a, b, output].map(scale);
    let eight_bit = output.data_type().size() == 1;
    // Sums and differences are taken at a common scale that is `bits` finer than twice the coarser operand's.
    let common = |bits: i32| {
        let coarse = 2.0 * a.max(b);
        let [a, b] = [a, b].map(|scale| Multiplier::new(scale / coarse));
        (move |x: i64, y: i64| (a.apply(x << bits), b.apply(y << bits)), coarse / f64::from(1 << bits))
    };
    Some(match operation {
        Add | Sub => {
            let (align, scale) = common(if eight_bit { 20 } else { 15 });
            let rescale = Multiplier::new(scale / to);
            let sign = if operation == Add { 1 } else { -1 };
            Box::new(move |x, y| {
                let (x, y) = align(x, y);
                rescale.apply(x + sign * y)
            })
        }
        SqDiff if eight_bit => {
            let (align, scale) = common(7);
            let rescale = Multiplier::new(scale * scale / to);
            Box::new(move |x, y| {
                let (x, y) = align(x, y);
                rescale.apply((x - y).pow(2))
            })
        }
        Mul => {
            let rescale = Multiplier::new(a * b / to);
            Box::new(move |x, y| rescale.apply(x * y))
        }
        Div if eight_bit => {
            let rescale = Multiplier::new(a / (b * to));
            Box::new(move |x, y| quotient(x, y, rescale))
        }
        _ => return None,
    })
}

/// Multiplies by the divisor's reciprocal, with the dividend raised as far as 32 bits allow.
fn quotient(dividend: i64, divisor: i64, rescale: Multiplier) -> i64 {
    if divisor == 0 {
        return dividend.saturating_mul(i64::MAX);
    }
    let dividend = dividend * divisor.signum();
    let reciprocal = Multiplier::reciprocal(divisor.abs());
    let headroom = ((dividend ^ dividend >> 63) as u32).leading_zeros() as i32 - 1;
    let raised = Word32::multiply(dividend << headroom, reciprocal.fraction);
    match rescale.shifted(reciprocal.exponent - headroom) {
        Multiplier { fraction, exponent: exponent @ ..=0 } => {
            shift_right(Word32::multiply(raised, fraction), -exponent)
        }
        large => large.apply(raised),
    }
}

pub fn prelu(input: &Tensor, alpha: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    if !output.is_quantized() {
        return from_doubles(
            output,
            pairs(Tensor::to_f64, input, alpha, output).map(|(x, a)| if x < 0.0 { x * a } else { x }),
        );
    }
    let [from, slope, to] = [input.info(), alpha.info(), output].map(scale);
    let positive = Multiplier::new(from / to);
    let negative = Multiplier::new(from * slope / to);
    let rectify = |(x, a): (i64, i64)| if x < 0 { negative.apply(x * a) } else { positive.apply(x) };
    from_centered(output, Clamp::NONE, pairs(centered, input, alpha, output).map(rectify))
}

pub fn compare(layer: &Comparison, a: &Tensor, b: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let read = match a.data_type().size() {
        _ if !is_float_or_quantized(a.info()) => Tensor::to_i64,
        1 => |bytes: &Tensor| centered(bytes).into_iter().map(in_256ths(bytes.info().quant_params().scale)).collect(),
        _ => {
            let results = pairs(Tensor::to_f64, a, b, output).map(|(a, b)| layer.operation.evaluate(a, b).into());
            return from_integers(output, results);
        }
    };
    from_integers(output, pairs(read, a, b, output).map(|(a, b)| layer.operation.evaluate(a, b).into()))
}

pub fn logical(layer: &LogicalBinary, a: &Tensor, b: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let both = layer.operation == LogicalBinaryOperation::LogicalAnd;
    from_integers(output, pairs(Tensor::to_i64, a, b, output).map(|(a, b)| if both { a & b } else { a | b }))
}

pub fn select(inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let (condition, then, otherwise) = (inputs[0], inputs[1], inputs[2]);
    let flags = broadcast(condition.to_i64(), condition.shape(), output.shape());
    let positions = stretched(&then.shape(), &output.shape()).into_iter().zip(flags);
    let positions: Vec<_> = positions.map(|(at, flag)| if flag == 0 { OUTSIDE } else { at }).collect();
    take_into(broadcast_to(otherwise, output)?, then, &positions)
}
