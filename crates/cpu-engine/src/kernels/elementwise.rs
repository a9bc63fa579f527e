//! Loops over slices of equal length.

use ulna_core::QuantParams;
use ulna_core::layers::{Activation, ActivationFunction, BinaryOperation, Clamp, UnaryOperation};

use super::gemm;
use super::{math, read, write};
use crate::{Float, Floats, MAX_LANES, Requantization, Simd};

/// A function of one float.
#[derive(Clone, Debug, PartialEq)]
pub enum Function {
    Activation(Activation),
    Unary(UnaryOperation),
    /// `x sigmoid(x)`
    Silu,
    /// A power whose exponent is finite and not whole.
    Power(f32),
    /// A power that takes a multiplication or a division for each unit of its exponent.
    WholePower(i32),
}

impl Function {
    /// The power with a constant exponent, if there is a vector loop for it.
    pub fn power(exponent: f32) -> Option<Self> {
        if exponent.fract().abs() > 0.0 {
            return Some(Self::Power(exponent));
        }
        (exponent.abs() <= 8.0).then_some(Self::WholePower(exponent as i32))
    }

    pub fn evaluate(&self, x: f32) -> f32 {
        match self {
            Self::Power(exponent) => x.powf(*exponent),
            Self::WholePower(exponent) => x.powf(*exponent as f32),
            Self::Activation(activation) => activation.evaluate(x),
            Self::Unary(operation) => operation.evaluate(x),
            Self::Silu => x / (1.0 + (-x).exp()),
        }
    }
}

/// Four vectors of the widest kind.
const LARGEST_BLOCK: usize = 4 * MAX_LANES;

/// Calls `block` with pointers that are valid for four vectors, until the slices are covered. Slices that are
/// shorter than that go through the stack.
#[inline(always)]
fn blocks<S: Floats, I: Copy + Default, O: Copy + Default, const N: usize>(
    inputs: [&[I]; N],
    output: &mut [O],
    block: impl Fn([*const I; N], *mut O),
) {
    let (length, width) = (output.len(), 4 * S::LANES);
    let (mut short_inputs, mut short_output);
    let (mut from, mut to) = ([std::ptr::null(); N], output.as_mut_ptr());
    for operand in 0..N {
        from[operand] = inputs[operand][..length].as_ptr();
    }
    if length < width {
        (short_inputs, short_output) = ([[I::default(); LARGEST_BLOCK]; N], [O::default(); LARGEST_BLOCK]);
        for operand in 0..N {
            short_inputs[operand][..length].copy_from_slice(&inputs[operand][..length]);
        }
        for operand in 0..N {
            from[operand] = short_inputs[operand].as_ptr();
        }
        to = short_output.as_mut_ptr();
    }
    // The whole blocks, and then one that ends with the slices.
    let (mut start, mut end) = (0, length.max(width) / width * width);
    loop {
        let (mut from, mut next) = (from.map(|from| from.wrapping_add(start)), to.wrapping_add(start));
        loop {
            block(from, next);
            (from, next) = (from.map(|from| from.wrapping_add(width)), next.wrapping_add(width));
            if next == to.wrapping_add(end) {
                break;
            }
        }
        if end >= length {
            break;
        }
        (start, end) = (length - width, length);
    }
    if length < width {
        // SAFETY: `to` points into `short_output`, which is longer than `length`.
        output.copy_from_slice(unsafe { std::slice::from_raw_parts(to, length) });
    }
}

#[inline(always)]
pub fn floats<S: Floats, const N: usize>(
    s: S,
    inputs: [&[S::Element]; N],
    output: &mut [S::Element],
    function: impl Fn([S::Vector; N]) -> S::Vector,
) {
    blocks::<S, _, _, N>(
        inputs,
        output,
        #[inline(always)]
        |from, to| {
            let mut operands = [[s.splat(0.0); N]; 4];
            for vector in 0..4 {
                for operand in 0..N {
                    // SAFETY: `blocks` gives pointers to four vectors.
                    operands[vector][operand] = unsafe { s.load(from[operand].add(vector * S::LANES)) };
                }
            }
            for vector in 0..4 {
                // SAFETY: likewise.
                unsafe { s.store(to.add(vector * S::LANES), function(operands[vector])) };
            }
        },
    );
}

/// Computes an expression of the inputs' vectors for each vector of the output.
macro_rules! apply {
    ($s:ident, [$($vector:ident = $input:expr),*] to $output:ident => $result:expr) => {
        $crate::kernels::elementwise::floats($s, [$($input),*], $output, #[inline(always)] |[$($vector),*]| $result)
    };
}
pub(super) use apply;

/// A plain loop, for what the compiler vectorizes by itself.
#[inline(always)]
pub fn each<I: Copy, O>(input: &[I], output: &mut [O], function: impl Fn(I) -> O) {
    for (result, &value) in output.iter_mut().zip(input) {
        *result = function(value);
    }
}

/// The same for two operands.
#[inline(always)]
pub fn each_pair<I: Copy, O>(a: &[I], b: &[I], output: &mut [O], function: impl Fn(I, I) -> O) {
    for (result, (&a, &b)) in output.iter_mut().zip(a.iter().zip(b)) {
        *result = function(a, b);
    }
}

/// Replaces each value by its exponential.
#[inline(always)]
pub fn exp_in_place<S: Simd>(s: S, values: &mut [f32]) {
    let mut vectors = values.chunks_exact_mut(S::LANES);
    for vector in &mut vectors {
        write(s, vector, math::exp_of_any(s, read(s, vector)));
    }
    let (rest, mut last) = (vectors.into_remainder(), [0.0; MAX_LANES]);
    last[..rest.len()].copy_from_slice(rest);
    let powers = math::exp_of_any(s, read(s, &last));
    write(s, &mut last, powers);
    rest.copy_from_slice(&last[..rest.len()]);
}

/// Applies any function, but in vectors only those that are not [derived](super::derived) from others.
#[inline(always)]
pub fn map<S: Simd>(s: S, function: &Function, input: &[f32], output: &mut [f32]) {
    use {ActivationFunction as A, UnaryOperation as U};
    macro_rules! apply_vectors {
        ($x:ident => $result:expr) => {
            apply!(s, [$x = input] to output => $result)
        };
    }
    macro_rules! apply_singly {
        ($x:ident => $result:expr) => {
            for (result, &$x) in output.iter_mut().zip(input) {
                *result = $result;
            }
        };
    }
    let one = s.splat(1.0);
    match *function {
        Function::WholePower(2) => apply_vectors!(x => s.mul(x, x)),
        Function::WholePower(3) => apply_vectors!(x => s.mul(s.mul(x, x), x)),
        Function::WholePower(_) => each(input, output, |x| function.evaluate(x)),
        Function::Power(exponent) => {
            apply_singly!(x => exponent * math::ln(s, x));
            exp_in_place(s, output);
        }
        Function::Silu => apply_vectors!(x => math::times_sigmoid(s, x, x)),
        Function::Activation(ref activation @ Activation { function, a, b, .. }) => match function {
            A::ReLu => apply_vectors!(x => s.max(s.splat(0.0), x)),
            A::BoundedReLu => apply_vectors!(x => s.clamp(x, b, a)),
            A::Sigmoid => apply_vectors!(x => math::times_sigmoid(s, one, x)),
            A::TanH => apply_vectors!(x => s.mul(s.splat(a), math::tanh(s, s.mul(s.splat(b), x)))),
            A::Linear => apply_vectors!(x => s.mul_add(x, s.splat(a), s.splat(b))),
            A::Elu => apply_vectors!(x => math::elu(s, x, s.splat(a))),
            A::Square => apply_vectors!(x => s.mul(x, x)),
            A::Gelu => apply_vectors!(x => math::gelu(s, x)),
            A::GeluTanH => apply_vectors!(x => math::gelu_tanh(s, x)),
            _ => each(input, output, |x| activation.evaluate(x)),
        },
        Function::Unary(U::Abs) => apply_vectors!(x => s.abs(x)),
        Function::Unary(U::Neg) => each(input, output, |x| -x),
        Function::Unary(U::Sqrt) => apply_vectors!(x => s.sqrt(x)),
        Function::Unary(U::Rsqrt) => apply_vectors!(x => s.div(one, s.sqrt(x))),
        Function::Unary(U::Exp) => apply_vectors!(x => math::exp_of_any(s, x)),
        Function::Unary(U::Erf) => apply_vectors!(x => math::erf(s, x)),
        Function::Unary(U::Log) => apply_singly!(x => math::ln(s, x)),
        Function::Unary(U::Log1p) => apply_singly!(x => math::ln_1p(s, x)),
        Function::Unary(U::Expm1) => apply_vectors!(x => math::exp_less_one_of_any(s, x)),
        Function::Unary(U::Floor) => apply_singly!(x => x.floor()),
        Function::Unary(U::Ceil) => apply_singly!(x => x.ceil()),
        Function::Unary(U::Round) => apply_singly!(x => x.round_ties_even()),
        Function::Unary(operation @ (U::Sin | U::Cos)) => {
            let half_turns = if operation == U::Cos { 0.5 } else { 0.0 };
            let (too_great, mut any) = (|x: f32| x.abs() > math::GREATEST_ANGLE, false);
            apply_singly!(x => {
                any |= too_great(x);
                math::sin(s, x, half_turns)
            });
            if any {
                for (result, &x) in output.iter_mut().zip(input).filter(|&(_, &x)| too_great(x)) {
                    *result = operation.evaluate(x);
                }
            }
        }
        Function::Unary(operation) => each(input, output, |x| operation.evaluate(x)),
    }
}

/// Whether [`binary_f32`] has a loop for an operation.
pub fn is_f32_only(operation: BinaryOperation) -> bool {
    use BinaryOperation::{Atan2, FloorDiv, FloorMod, TruncatedMod};
    matches!(operation, Atan2 | FloorDiv | FloorMod | TruncatedMod)
}

#[inline(always)]
pub fn binary_f32<S: Simd>(s: S, operation: BinaryOperation, a: &[f32], b: &[f32], output: &mut [f32]) {
    // Up to here, a whole quotient times a float is exact in `f64`.
    const GREATEST_QUOTIENT: f64 = (1 << 28) as f64;
    if operation == BinaryOperation::Atan2 {
        for (result, (&a, &b)) in output.iter_mut().zip(a.iter().zip(b)) {
            *result = math::atan2(s, a, b);
        }
        return;
    }
    let mut any_left = false;
    for (result, (&a, &b)) in output.iter_mut().zip(a.iter().zip(b)) {
        let (a, b) = (f64::from(a), f64::from(b));
        let whole = if operation == BinaryOperation::TruncatedMod { (a / b).trunc() } else { (a / b).floor() };
        let remainder = if whole.abs() < GREATEST_QUOTIENT { a - whole * b } else { f64::NAN };
        *result = if operation == BinaryOperation::FloorDiv { whole } else { remainder } as f32;
        any_left |= result.is_nan();
    }
    if any_left {
        for (result, (&a, &b)) in output.iter_mut().zip(a.iter().zip(b)) {
            if result.is_nan() {
                *result = operation.evaluate(a, b);
            }
        }
    }
}

/// The activations that an epilogue has, by themselves.
#[inline(always)]
pub fn activate<S: Floats>(s: S, activation: gemm::Activation<f32>, input: &[S::Element], output: &mut [S::Element]) {
    match activation {
        gemm::Activation::None => output.copy_from_slice(input),
        gemm::Activation::Clamp(Clamp { min, max }) => apply!(s, [x = input] to output => s.clamp(x, min, max)),
        gemm::Activation::Leaky(slope) => apply!(s, [x = input] to output => math::leaky(s, x, s.splat(slope))),
        gemm::Activation::HardSwish => apply!(s, [x = input] to output => math::hard_swish(s, x)),
    }
}

#[inline(always)]
pub fn binary<S: Floats>(
    s: S,
    operation: BinaryOperation,
    clamp: Clamp,
    a: &[S::Element],
    b: &[S::Element],
    output: &mut [S::Element],
) {
    macro_rules! clamped {
        ($x:ident, $y:ident => $result:expr) => {
            if clamp == Clamp::NONE {
                apply!(s, [$x = a, $y = b] to output => $result)
            } else {
                apply!(s, [$x = a, $y = b] to output => s.clamp($result, clamp.min, clamp.max))
            }
        };
    }
    macro_rules! singly {
        ($function:expr) => {
            each_pair(a, b, output, |x, y| S::Element::nearest($function(x.into(), y.into())))
        };
    }
    // So few elements are not worth the way through the stack.
    let is_short = size_of::<S::Element>() == 4 && output.len() < 4 * S::LANES && clamp == Clamp::NONE;
    match operation {
        BinaryOperation::Add if is_short => singly!(|x: f32, y: f32| x + y),
        BinaryOperation::Sub if is_short => singly!(|x: f32, y: f32| x - y),
        BinaryOperation::Mul if is_short => singly!(|x: f32, y: f32| x * y),
        BinaryOperation::Add => clamped!(x, y => s.add(x, y)),
        BinaryOperation::Sub => clamped!(x, y => s.sub(x, y)),
        BinaryOperation::Mul => clamped!(x, y => s.mul(x, y)),
        BinaryOperation::Div => clamped!(x, y => s.div(x, y)),
        BinaryOperation::Maximum => clamped!(x, y => s.max(x, y)),
        BinaryOperation::Minimum => clamped!(x, y => s.min(x, y)),
        BinaryOperation::SqDiff => clamped!(x, y => s.mul(s.sub(x, y), s.sub(x, y))),
        _ => singly!(|x, y| clamp.apply(operation.evaluate(x, y))),
    }
}

#[inline(always)]
pub fn prelu<S: Floats>(s: S, input: &[S::Element], alpha: &[S::Element], output: &mut [S::Element]) {
    apply!(s, [x = input, slope = alpha] to output => math::leaky(s, x, slope));
}

/// A sum or a product of 8-bit numbers, each less its zero point and times its scale. The result stays below 2³¹.
#[derive(Clone, Copy, Debug)]
pub struct QuantizedBinary {
    pub product: bool,
    pub zero_points: [i8; 2],
    /// In LSBs of the result. The first of a product is 1.
    pub scales: [f32; 2],
    pub requantization: Requantization,
}

impl QuantizedBinary {
    /// For `(a + f[0]) (b f[1] + f[2])` or for `a f[0] + b f[1] + f[2]`, where `a` and `b` are the stored numbers.
    fn factors(&self) -> [f32; 3] {
        let ([a_zero, b_zero], [a, b]) = (self.zero_points.map(f32::from), self.scales);
        if self.product { [-a_zero, b, -b * b_zero] } else { [a, b, -a * a_zero - b * b_zero] }
    }

    /// The scales of a sum as multiples of `2^-shift` that fit 16 bits, if that costs a result less than 0.04 LSB.
    pub fn fixed_point(&self) -> Option<([i16; 2], i32)> {
        // Rounded away from zero, so that a result halfway between two integers usually is too, as in the reference.
        let weight = |scale: f32, shift: i32| ((scale * (1 << shift) as f32).abs().floor() + 1.0).copysign(scale);
        let greatest = self.scales[0].abs().max(self.scales[1].abs());
        let shift = [15, 14].into_iter().find(|&shift| weight(greatest, shift) <= i16::MAX.into())?;
        Some((self.scales.map(|scale| weight(scale, shift) as i16), shift))
    }
}

#[inline(always)]
pub fn binary_i8<S: Simd>(s: S, operation: &QuantizedBinary, a: &[i8], b: &[i8], output: &mut [i8]) {
    let QuantizedBinary { product, zero_points, scales, requantization } = *operation;
    macro_rules! stored {
        ($from:ident => $values:expr) => {
            blocks::<S, _, _, 2>(
                [a, b],
                output,
                #[inline(always)]
                // SAFETY: `blocks` gives pointers to four vectors.
                |$from, to| unsafe { s.store_i8x4::<4>([to; 4], $values, requantization) },
            )
        };
    }
    if S::HAS_WIDENING_PRODUCTS {
        if product && (0.0..1.0).contains(&scales[1]) {
            let scale = S::encode_scale(scales[1].into());
            return stored!(from => s.scaled_products(from, zero_points, scale));
        }
        if !product && let Some((weights, shift)) = operation.fixed_point() {
            return stored!(from => s.weighted_sums(from, zero_points, weights, shift));
        }
    }
    let f = operation.factors();
    let f = [s.splat(f[0]), s.splat(f[1]), s.splat(f[2])];
    macro_rules! requantized {
        ($x:ident, $y:ident => $result:expr) => {
            stored!(from => {
                let (mut a, b) = (s.load_i8x4(from[0]), s.load_i8x4(from[1]));
                for vector in 0..4 {
                    let ($x, $y) = (s.to_f32(a[vector]), s.mul_add(s.to_f32(b[vector]), f[1], f[2]));
                    a[vector] = s.round($result);
                }
                a
            })
        };
    }
    if product { requantized!(x, y => s.mul(s.add(x, f[0]), y)) } else { requantized!(x, y => s.mul_add(x, f[0], y)) }
}

#[inline(always)]
pub fn dequantize<T: Copy + Into<i32>>(params: QuantParams, input: &[T], output: &mut [f32]) {
    each(
        input,
        output,
        #[inline(always)]
        |stored| (stored.into() - params.zero_point) as f32 * params.scale,
    );
}

/// How a float is brought to a quantization's scale. Either way a half then goes to the even integer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scaling {
    /// By the inverse of the scale. That is faster, but may tip a value that is near a half.
    Multiply,
    Divide,
}

#[inline(always)]
pub fn quantize_i8<S: Simd>(
    s: S,
    scale: f32,
    scaling: Scaling,
    requantization: Requantization,
    input: &[f32],
    output: &mut [i8],
) {
    let (divisor, inverse) = (s.splat(scale), s.splat(1.0 / scale));
    blocks::<S, _, _, 1>(
        [input],
        output,
        #[inline(always)]
        |[from], to| {
            let mut values = [s.round(inverse); 4];
            for vector in 0..4 {
                // SAFETY: `blocks` gives pointers to four vectors.
                let value = unsafe { s.load(from.add(vector * S::LANES)) };
                let scaled = if scaling == Scaling::Divide { s.div(value, divisor) } else { s.mul(value, inverse) };
                values[vector] = s.round(s.min(s.splat(512.0), scaled));
            }
            // SAFETY: likewise.
            unsafe { s.store_i8x4::<4>([to; 4], values, requantization) };
        },
    );
}

#[inline(always)]
pub fn quantize_i16(params: QuantParams, scaling: Scaling, input: &[f32], output: &mut [i16]) {
    let (inverse, zero) = (1.0 / params.scale, params.zero_point as f32);
    let centred = Clamp { min: f32::from(i16::MIN) - zero, max: f32::from(i16::MAX) - zero };
    each(
        input,
        output,
        #[inline(always)]
        |value| {
            let scaled = if scaling == Scaling::Divide { value / params.scale } else { value * inverse };
            (centred.apply(scaled) + math::ROUNDER + zero).to_bits() as i16
        },
    );
}
