//! Several element-wise operations on floats in one pass. What lies between them stays in registers.

use std::mem::MaybeUninit;

use ulna_core::layers::Clamp;

use super::elementwise::each;
use super::for_vectors;
use crate::Simd;

/// Enough for a normalization: the input, its mean and deviation, a scale and a bias.
pub const MOST_OPERANDS: usize = 5;

/// What becomes of the value so far, `x`, given an operand `y`.
#[derive(Clone, Copy, Debug)]
pub enum Operator {
    Add,
    Sub,
    /// `y - x`
    SubFrom,
    Mul,
    Div,
    /// `y / x`
    DivInto,
    Max,
    Min,
    /// The order of the operands decides whether a NaN is kept.
    SwappedMax,
    SwappedMin,
    /// This and the next have no use for `y`.
    Square,
    Clamp(Clamp),
}

#[derive(Clone, Copy, Debug)]
pub struct Term {
    pub operator: Operator,
    pub operand: usize,
}

/// So many vectors go through each term together, which makes up for choosing its operation.
const VECTORS: usize = 8;

/// Starts from the first operand, and applies each term. An operand may be a single value that stands for all.
#[inline(always)]
pub fn evaluate<S: Simd>(s: S, terms: &[Term], operands: [&[f32]; MOST_OPERANDS], output: &mut [f32]) {
    if let Some((input, scale, shift)) = as_affine(terms, operands) {
        return each(&input[..output.len()], output, |value: f32| value * scale + shift);
    }
    let (length, width) = (output.len(), VECTORS * S::LANES);
    // Single values, and slices that are shorter than a block, go through the stack.
    let mut copies = [[MaybeUninit::<S::Vector>::uninit(); VECTORS]; MOST_OPERANDS + 1];
    let copies = copies.each_mut().map(|copy| copy.as_mut_ptr().cast::<f32>());
    // Each operand's start, and a mask for the offset into it: all ones for a slice, and zero for a copy of one block.
    let mut sources = [(std::ptr::null(), 0); MOST_OPERANDS];
    for (at, operand) in operands.into_iter().enumerate() {
        if operand.len() > 1 && length >= width {
            sources[at] = (operand[..length].as_ptr(), usize::MAX);
            continue;
        }
        sources[at] = (copies[at].cast_const(), 0);
        // SAFETY: each copy has room for a block, which is longer than any slice that is copied.
        unsafe {
            for vector in 0..VECTORS {
                s.store(copies[at].add(vector * S::LANES), s.splat(operand[0]));
            }
            if operand.len() > 1 {
                copies[at].copy_from_nonoverlapping(operand[..length].as_ptr(), length);
            }
        }
    }
    let to = if length < width { copies[MOST_OPERANDS] } else { output.as_mut_ptr() };
    for_vectors!(at in length.max(width), width => {
        // SAFETY: the sources and the output all go on for a block.
        unsafe {
            let (start, mask) = sources[0];
            let mut values = [s.splat(0.0); VECTORS];
            for vector in 0..VECTORS {
                values[vector] = s.load(start.add((at & mask) + vector * S::LANES));
            }
            for term in terms {
                let (start, mask) = sources[term.operand];
                values = apply(s, term, values, start.add(at & mask));
            }
            for vector in 0..VECTORS {
                s.store(to.add(at + vector * S::LANES), values[vector]);
            }
        }
    });
    if length < width {
        // SAFETY: a whole block has been written there.
        output.copy_from_slice(unsafe { std::slice::from_raw_parts(to, length) });
    }
}

/// The slice, the factor and the term of a scaling by single values. Those are so common, and so little work, that
/// choosing their operations would take a third of the time.
#[inline(always)]
fn as_affine<'a>(terms: &[Term], operands: [&'a [f32]; MOST_OPERANDS]) -> Option<(&'a [f32], f32, f32)> {
    let &[Term { operator: Operator::Mul, operand: factor }, Term { operator: Operator::Add, operand: term }] = terms
    else {
        return None;
    };
    match (operands[0], operands[factor], operands[term]) {
        (input @ [_, _, ..], &[scale], &[shift]) | (&[scale], input @ [_, _, ..], &[shift]) => {
            Some((input, scale, shift))
        }
        _ => None,
    }
}

/// `operand` must be valid for a block.
#[inline(always)]
unsafe fn apply<S: Simd>(
    s: S,
    term: &Term,
    mut values: [S::Vector; VECTORS],
    operand: *const f32,
) -> [S::Vector; VECTORS] {
    macro_rules! each {
        ($value:ident, $other:pat => $result:expr) => {
            for vector in 0..VECTORS {
                // SAFETY: the caller vouches for the operand.
                let ($value, $other) = (values[vector], unsafe { s.load(operand.add(vector * S::LANES)) });
                values[vector] = $result;
            }
        };
    }
    match term.operator {
        Operator::Add => each!(x, y => s.add(x, y)),
        Operator::Sub => each!(x, y => s.sub(x, y)),
        Operator::SubFrom => each!(x, y => s.sub(y, x)),
        Operator::Mul => each!(x, y => s.mul(x, y)),
        Operator::Div => each!(x, y => s.div(x, y)),
        Operator::DivInto => each!(x, y => s.div(y, x)),
        Operator::Max => each!(x, y => s.max(x, y)),
        Operator::Min => each!(x, y => s.min(x, y)),
        Operator::SwappedMax => each!(x, y => s.max(y, x)),
        Operator::SwappedMin => each!(x, y => s.min(y, x)),
        Operator::Square => each!(x, _ => s.mul(x, x)),
        Operator::Clamp(Clamp { min, max }) => each!(x, _ => s.clamp(x, min, max)),
    }
    values
}
