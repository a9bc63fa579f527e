//! Loops over bools and plain integers, which the compiler vectorizes by itself. A bool is true unless it is zero.

use std::num::Wrapping;
use std::ops::{Add, Mul, Sub};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use ulna_core::layers::{BinaryOperation, ComparisonOperation};

use super::elementwise::{each, each_pair};

#[inline(always)]
pub fn compare<T: Copy + PartialOrd>(operation: ComparisonOperation, a: &[T], b: &[T], output: &mut [u8]) {
    use ComparisonOperation::*;
    let (a, b) = if matches!(operation, Greater | GreaterOrEqual) { (b, a) } else { (a, b) };
    match operation {
        Equal | NotEqual => each_pair(a, b, output, |a, b| u8::from(a == b) ^ u8::from(operation == NotEqual)),
        Less | Greater => each_pair(a, b, output, |a, b| u8::from(a < b)),
        _ => each_pair(a, b, output, |a, b| u8::from(a <= b)),
    }
}

/// Whether at least so many of two bools are true.
#[inline(always)]
pub fn at_least(count: u8, a: &[u8], b: &[u8], output: &mut [u8]) {
    each_pair(a, b, output, |a, b| u8::from(a.min(1) + b.min(1) >= count));
}

/// The operands are the conditions, and the bytes of the two alternatives.
#[inline(always)]
pub fn select(operands: [&[u8]; 3], output: &mut [u8]) {
    #[inline(always)]
    fn select_as<T: Pod>([conditions, then, otherwise]: [&[u8]; 3], output: &mut [u8]) {
        let alternatives = cast_slice::<u8, T>(then).iter().zip(cast_slice(otherwise));
        for (result, (&condition, (&then, &otherwise))) in
            cast_slice_mut(output).iter_mut().zip(conditions.iter().zip(alternatives))
        {
            *result = std::hint::select_unpredictable(condition != 0, then, otherwise);
        }
    }
    match output.len() / operands[0].len() {
        1 => select_as::<u8>(operands, output),
        2 => select_as::<u16>(operands, output),
        4 => select_as::<u32>(operands, output),
        _ => select_as::<u64>(operands, output),
    }
}

/// The operations of [`integers`]. Those of [`wide_integers`] are rarer, and exist only in 64 bits.
pub const INTEGER_OPERATIONS: [BinaryOperation; 5] = {
    use BinaryOperation::*;
    [Add, Sub, Mul, Maximum, Minimum]
};

pub fn is_division(operation: BinaryOperation) -> bool {
    use BinaryOperation::*;
    matches!(operation, Div | FloorDiv | FloorMod | TruncatedMod)
}

/// Any operation but a power. No divisor may be zero.
#[inline(always)]
pub fn wide_integers(operation: BinaryOperation, a: &[i64], b: &[i64], output: &mut [i64]) {
    match operation {
        _ if is_division(operation) => divide(operation, a, b, output),
        BinaryOperation::SqDiff => each_pair(a, b, output, |a, b| a.wrapping_sub(b).wrapping_mul(a.wrapping_sub(b))),
        BinaryOperation::BitwiseAnd => each_pair(a, b, output, |a, b| a & b),
        BinaryOperation::BitwiseOr => each_pair(a, b, output, |a, b| a | b),
        BinaryOperation::BitwiseXor => each_pair(a, b, output, |a, b| a ^ b),
        BinaryOperation::LeftShift => each_pair(a, b, output, |a, b| if b < 64 { a << b.max(0) } else { 0 }),
        BinaryOperation::RightShift => each_pair(a, b, output, |a, b| a >> b.clamp(0, 63)),
        _ => integers(operation, a, b, output),
    }
}

/// No vector unit divides integers, but those of 32 bits are divided exactly in `f64`.
#[inline(always)]
fn divide(operation: BinaryOperation, a: &[i64], b: &[i64], output: &mut [i64]) {
    // Adding this leaves the nearest whole number in the lowest bits.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let floors = matches!(operation, BinaryOperation::FloorDiv | BinaryOperation::FloorMod);
    let gives_remainder = matches!(operation, BinaryOperation::FloorMod | BinaryOperation::TruncatedMod);
    let mut high_bits = 0;
    for (result, (&a, &b)) in output.iter_mut().zip(a.iter().zip(b)) {
        high_bits |= (a.wrapping_add(1 << 31) | b.wrapping_add(1 << 31)) as u64 >> 32;
        let (a, b) = (f64::from(a as i32), f64::from(b as i32));
        let nearest = a / b + ROUNDER - ROUNDER;
        // The remainder must have the sign of this. If it does not, the quotient is one too far.
        let sign = if floors { b } else { a };
        let is_too_far = (a - nearest * b) * sign < 0.0;
        let quotient = if is_too_far { nearest - 1f64.copysign(b * sign) } else { nearest };
        let chosen = if gives_remainder { a - quotient * b } else { quotient };
        *result = (chosen + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i64;
    }
    if high_bits == 0 {
        return;
    }
    for (result, (&a, &b)) in output.iter_mut().zip(a.iter().zip(b)) {
        let (mut quotient, mut remainder) = (a.wrapping_div(b), a.wrapping_rem(b));
        if floors && remainder != 0 && (a < 0) != (b < 0) {
            (quotient, remainder) = (quotient - 1, remainder + b);
        }
        *result = if gives_remainder { remainder } else { quotient };
    }
}

#[inline(always)]
pub fn integers<T: Copy + Ord>(operation: BinaryOperation, a: &[T], b: &[T], output: &mut [T])
where
    Wrapping<T>: Add<Output = Wrapping<T>> + Sub<Output = Wrapping<T>> + Mul<Output = Wrapping<T>>,
{
    match operation {
        BinaryOperation::Add => each_pair_or_single(a, b, output, |a, b| (Wrapping(a) + Wrapping(b)).0),
        BinaryOperation::Sub => each_pair_or_single(a, b, output, |a, b| (Wrapping(a) - Wrapping(b)).0),
        BinaryOperation::Mul => each_pair_or_single(a, b, output, |a, b| (Wrapping(a) * Wrapping(b)).0),
        BinaryOperation::Maximum => each_pair_or_single(a, b, output, T::max),
        _ => each_pair_or_single(a, b, output, T::min),
    }
}

/// As [`each_pair`], but an operand may be a single value that stands for all.
#[inline(always)]
fn each_pair_or_single<T: Copy>(a: &[T], b: &[T], output: &mut [T], function: impl Fn(T, T) -> T) {
    match (a, b) {
        (&[a], _) => each(b, output, |b| function(a, b)),
        (_, &[b]) => each(a, output, |a| function(a, b)),
        _ => each_pair(a, b, output, function),
    }
}
