//! Functions of one element.

use ulna_core::layers::{Activation, ActivationFunction, Clamp, UnaryOperation};
use ulna_core::semantics::fixed_point::{Multiplier, Word16, shift_right};
use ulna_core::{Complex, DataType, Tensor, TensorInfo};

use crate::Result;
use crate::values::{centered, from_centered, from_doubles, from_floats, from_integers, is_float_or_quantized, scale};

pub fn activation(layer: &Activation, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let (from, to) = (scale(input.info()), scale(output));
    let rescale = Multiplier::new(from / to);
    match (layer.function, layer.as_clamp()) {
        _ if output.data_type() == DataType::F64 => {
            from_doubles(output, input.to_f64().into_iter().map(|x| layer.evaluate_f64(x)))
        }
        _ if output.data_type().is_float() => map_floats(input, output, |x| layer.evaluate(x)),
        (_, Some(clamp)) if output.is_quantized() => map_centered(input, output, clamp, |x| rescale.apply(x)),
        (_, Some(clamp)) => {
            let (least, greatest) = clamp.stored(output);
            from_integers(output, input.to_i64().into_iter().map(|x| x.clamp(least, greatest)))
        }
        (ActivationFunction::Abs, _) => unary(UnaryOperation::Abs, input, output),
        (ActivationFunction::Square, _) if !is_float_or_quantized(output) => {
            from_integers(output, input.to_i64().into_iter().map(|x| x.wrapping_mul(x)))
        }
        (ActivationFunction::LeakyReLu, _) => {
            let slope = Multiplier::new(from * f64::from(layer.a.abs()) / to);
            let sign = layer.a.signum() as i64;
            map_centered(input, output, Clamp::NONE, |x| if x < 0 { sign * slope.apply(x) } else { rescale.apply(x) })
        }
        (ActivationFunction::HardSwish, _) if output.data_type().size() == 1 && from < 128.0 * to => {
            map_centered(input, output, Clamp::NONE, hard_swish(from, to))
        }
        _ => map_floats(input, output, |x| layer.evaluate(x)),
    }
}

/// Hard swish in 16 bits: the input times a gate that rises from 0 at -3 to 1 at 3.
fn hard_swish(from: f64, to: f64) -> impl Fn(i64) -> i64 {
    let rescale = Multiplier::new(from / 128.0 / to);
    let to_gate = Multiplier::new(from / 128.0 / (3.0 / 32768.0));
    move |x| {
        let x = x * 128;
        // The last doubling comes after the fraction, so that only a value outside -3 to 3 saturates.
        let thirds = Word16::multiply(Word16::shift_left(x, (to_gate.exponent - 1).max(0)), to_gate.short_fraction());
        let thirds =
            if to_gate.exponent > 0 { Word16::shift_left(thirds, 1) } else { shift_right(thirds, -to_gate.exponent) };
        let gate = (thirds + (1 << 15)) >> 1;
        shift_right(gate * Word16::multiply(x, rescale.short_fraction()) / (1 << 15), (-rescale.exponent).max(0))
    }
}

pub fn unary(operation: UnaryOperation, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    use UnaryOperation::*;
    if input.data_type() == DataType::Complex64 {
        let part = |z: &Complex| match operation {
            Real => z.re,
            Imaginary => z.im,
            _ => libm::hypotf(z.re, z.im),
        };
        return from_floats(output, input.values()?.iter().map(part));
    }
    if input.data_type() == DataType::F64 {
        return from_doubles(output, input.to_f64().into_iter().map(|x| operation.evaluate_f64(x)));
    }
    if !is_float_or_quantized(output) {
        let function = match operation {
            Abs => i64::wrapping_abs,
            Neg => i64::wrapping_neg,
            Sign => i64::signum,
            _ => |flag| i64::from(flag == 0),
        };
        return from_integers(output, input.to_i64().into_iter().map(function));
    }
    let (from, to) = (scale(input.info()), scale(output));
    match operation {
        Abs if output.is_quantized() => {
            let rescale = Multiplier::new(from / to);
            map_centered(input, output, Clamp::NONE, |x| rescale.apply(x.abs()))
        }
        Rsqrt if output.data_type().size() == 1 => {
            const PRECISION: i32 = 20;
            let rescale = Multiplier::new(1.0 / (from.sqrt() * to)).shifted(-PRECISION);
            let root = |x| rescale.apply(Multiplier::inverse_root(x).shifted(PRECISION).apply(1));
            map_centered(input, output, Clamp::NONE, |x| if x > 0 { root(x) } else { i64::MAX })
        }
        // LiteRT truncates this one result.
        Sqrt if output.is_quantized() => {
            map_centered(input, output, Clamp::NONE, |x| ((from as f32 * x as f32).sqrt() / to as f32) as i64)
        }
        Log if output.is_quantized() => map_floats(input, output, |x| x.max(0.0).ln()),
        _ => map_floats(input, output, |x| operation.evaluate(x)),
    }
}

fn map_centered(input: &Tensor, output: &TensorInfo, clamp: Clamp, function: impl Fn(i64) -> i64) -> Result<Tensor> {
    from_centered(output, clamp, centered(input).into_iter().map(function))
}

/// A quantized result is multiplied by the inverse of its scale, not divided by it, as in LiteRT's tables.
fn map_floats(input: &Tensor, output: &TensorInfo, function: impl Fn(f32) -> f32) -> Result<Tensor> {
    let results = input.to_f32().into_iter().map(function);
    let inverse = 1.0 / output.quant_params().scale;
    if output.is_quantized() {
        from_centered(output, Clamp::NONE, results.map(|value| (value * inverse).round() as i64))
    } else {
        from_floats(output, results)
    }
}
