//! The rarer functions of one float, made of those that have a vector loop.
//!
//! The steps before and after that loop are cheap, so they are compiled only once, for the target's least vectors.

use std::f32::consts::LN_2;

use ulna_core::layers::{ActivationFunction, BinaryOperation, UnaryOperation};

use super::Kernels;
use super::elementwise::{Function, each};

/// So many values go through all steps together, within the first-level cache.
const BLOCK: usize = 512;
/// Beyond this, 1 is lost beside a number, whose square may overflow.
const HUGE: f32 = 1e9;

/// Applies any function.
pub fn map(kernels: &dyn Kernels, function: &Function, input: &[f32], output: &mut [f32]) {
    use {ActivationFunction as A, UnaryOperation as U};
    let derived = match *function {
        Function::Activation(ref layer) => match layer.function {
            A::Abs => return kernels.map_primitive(&Function::Unary(U::Abs), input, output),
            A::Sqrt => return kernels.map_primitive(&Function::Unary(U::Sqrt), input, output),
            A::SoftReLu => softplus,
            _ => return kernels.map_primitive(function, input, output),
        },
        Function::WholePower(exponent) if !matches!(exponent, 2 | 3) => return whole_power(exponent, input, output),
        Function::Unary(U::Sign) => return each(input, output, |x| if x == 0.0 { 0.0 } else { x.signum() }),
        Function::Unary(U::Tan) => tan,
        Function::Unary(U::Asin) => asin,
        Function::Unary(U::Acos) => acos,
        Function::Unary(U::Sinh) => sinh,
        Function::Unary(U::Cosh) => cosh,
        Function::Unary(U::Asinh) => asinh,
        Function::Unary(U::Acosh) => acosh,
        Function::Unary(U::Atanh) => atanh,
        _ => return kernels.map_primitive(function, input, output),
    };
    let mut spare = [0.0; BLOCK];
    for (input, output) in input.chunks(BLOCK).zip(output.chunks_mut(BLOCK)) {
        derived(Block { kernels, input, spare: &mut spare[..input.len()], output });
    }
}

/// Slices of equal length.
struct Block<'a> {
    kernels: &'a dyn Kernels,
    input: &'a [f32],
    spare: &'a mut [f32],
    output: &'a mut [f32],
}

impl Block<'_> {
    /// Leaves an operation's result for a function of each input in the output.
    #[inline(always)]
    fn apply(&mut self, operation: UnaryOperation, argument: impl Fn(f32) -> f32) {
        each(self.input, self.spare, argument);
        self.kernels.map_primitive(&Function::Unary(operation), self.spare, self.output);
    }

    /// Replaces each output by a function of its input and itself.
    #[inline(always)]
    fn combine(self, function: impl Fn(f32, f32) -> f32) {
        for (result, &x) in self.output.iter_mut().zip(self.input) {
            *result = function(x, *result);
        }
    }
}

fn softplus(mut block: Block<'_>) {
    block.apply(UnaryOperation::Exp, |x| -x.abs());
    block.spare.copy_from_slice(block.output);
    block.kernels.map_primitive(&Function::Unary(UnaryOperation::Log1p), block.spare, block.output);
    block.combine(|x, log| if x > 0.0 { x + log } else { log });
}

fn tan(block: Block<'_>) {
    block.kernels.map_primitive(&Function::Unary(UnaryOperation::Sin), block.input, block.output);
    block.kernels.map_primitive(&Function::Unary(UnaryOperation::Cos), block.input, block.spare);
    for (sine, cosine) in block.output.iter_mut().zip(block.spare) {
        *sine /= *cosine;
    }
}

/// The other side of a right triangle whose hypotenuse is 1.
#[inline(never)]
fn other_sides(input: &[f32], output: &mut [f32]) {
    each(input, output, |x| ((1.0 - x) * (1.0 + x)).sqrt());
}

fn asin(block: Block<'_>) {
    other_sides(block.input, block.spare);
    block.kernels.binary_f32(BinaryOperation::Atan2, block.input, block.spare, block.output);
}

fn acos(block: Block<'_>) {
    other_sides(block.input, block.spare);
    block.kernels.binary_f32(BinaryOperation::Atan2, block.spare, block.input, block.output);
}

// These two start from half the argument, as the exponential of all of it overflows before they do.

fn sinh(mut block: Block<'_>) {
    block.apply(UnaryOperation::Expm1, |x| 0.5 * x.abs());
    block.combine(|x, less_one| {
        let root = less_one + 1.0;
        (0.5 * less_one * (less_one + 2.0) * (1.0 + 1.0 / (root * root))).copysign(x)
    });
}

fn cosh(mut block: Block<'_>) {
    block.apply(UnaryOperation::Exp, |x| 0.5 * x.abs());
    block.combine(|_, root| 0.5 * root * root + 0.5 / (root * root));
}

fn asinh(mut block: Block<'_>) {
    block.apply(UnaryOperation::Log1p, |x| {
        x.abs() + if x.abs() > HUGE { 0.0 } else { x * x / (1.0 + (1.0 + x * x).sqrt()) }
    });
    block.combine(|x, log| if x.abs() > HUGE { log + LN_2 } else { log }.copysign(x));
}

fn acosh(mut block: Block<'_>) {
    block.apply(UnaryOperation::Log1p, |x| x - 1.0 + if x > HUGE { 0.0 } else { ((x - 1.0) * (x + 1.0)).sqrt() });
    block.combine(|x, log| {
        let result = if x > HUGE { log + LN_2 } else { log };
        if x < 1.0 { f32::NAN } else { result }
    });
}

fn atanh(mut block: Block<'_>) {
    block.apply(UnaryOperation::Log1p, |x| 2.0 * x.abs() / (1.0 - x.abs()));
    block.combine(|x, log| (0.5 * log).copysign(x));
}

fn whole_power(exponent: i32, input: &[f32], output: &mut [f32]) {
    for (input, output) in input.chunks(BLOCK).zip(output.chunks_mut(BLOCK)) {
        output.fill(1.0);
        for _ in 0..exponent.abs() {
            for (power, &x) in output.iter_mut().zip(input) {
                *power = if exponent < 0 { *power / x } else { *power * x };
            }
        }
    }
}
