//! Loops over bools and plain integers, which the compiler vectorizes by itself. A bool is true unless it is zero.

use std::num::Wrapping;
use std::ops::{Add, Mul, Sub};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use ulna_core::layers::{BinaryOperation, ComparisonOperation};

use super::elementwise::each_pair;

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

/// The operations of [`integers`]: those that cannot fail.
pub const INTEGER_OPERATIONS: [BinaryOperation; 5] = {
    use BinaryOperation::*;
    [Add, Sub, Mul, Maximum, Minimum]
};

#[inline(always)]
pub fn integers<T: Copy + Ord>(operation: BinaryOperation, a: &[T], b: &[T], output: &mut [T])
where
    Wrapping<T>: Add<Output = Wrapping<T>> + Sub<Output = Wrapping<T>> + Mul<Output = Wrapping<T>>,
{
    match operation {
        BinaryOperation::Add => each_pair(a, b, output, |a, b| (Wrapping(a) + Wrapping(b)).0),
        BinaryOperation::Sub => each_pair(a, b, output, |a, b| (Wrapping(a) - Wrapping(b)).0),
        BinaryOperation::Mul => each_pair(a, b, output, |a, b| (Wrapping(a) * Wrapping(b)).0),
        BinaryOperation::Maximum => each_pair(a, b, output, T::max),
        _ => each_pair(a, b, output, T::min),
    }
}
