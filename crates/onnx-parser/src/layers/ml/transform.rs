//! What the attribute `post_transform` does to `[rows, scores]`.

use std::f32::consts::{PI, SQRT_2};

use ulna_core::layers::{ActivationFunction, ReduceOperation, Softmax};
use ulna_import::Result;

use super::attributes::constant;
use crate::operator::Op;
use crate::value::Value;

#[derive(Clone, Copy, PartialEq)]
pub enum Transform {
    None,
    Softmax,
    Logistic,
    SoftmaxZero,
    Probit,
}

/// In the order of ONNX Runtime's numbers. The standard has the logistic function and the softmax the other way round.
const TRANSFORMS: [(&str, Transform); 5] = [
    ("NONE", Transform::None),
    ("LOGISTIC", Transform::Logistic),
    ("SOFTMAX", Transform::Softmax),
    ("SOFTMAX_ZERO", Transform::SoftmaxZero),
    ("PROBIT", Transform::Probit),
];

/// How the first of two classes gets its score from the second's.
#[derive(Clone, Copy, PartialEq)]
pub enum FirstClass {
    /// `-score`
    Negated,
    /// `1 - score`
    Complement,
}

impl Transform {
    pub fn named(op: &Op<'_>) -> Result<Self> {
        op.choice("post_transform", &TRANSFORMS)
    }

    pub fn numbered(op: &Op<'_>) -> Result<Self> {
        let number = op.integer("post_transform", 0)?;
        require!((0..TRANSFORMS.len() as i64).contains(&number), "attribute \"post_transform\" cannot be {number}");
        Ok(TRANSFORMS[number as usize].1)
    }

    /// Of a single score, only the probit is taken.
    pub fn apply(self, scores: Value<'_>) -> Result<Value<'_>> {
        match self {
            Self::Probit => probit(scores),
            _ if scores.shape()[1] == 1 => Ok(scores),
            Self::None => Ok(scores),
            Self::Softmax => scores.apply(Softmax::new().axis(1)),
            Self::Logistic => scores.activate(ActivationFunction::Sigmoid),
            Self::SoftmaxZero => softmax_zero(scores),
        }
    }

    /// The scores of two classes from the second's. No softmax is taken of them.
    pub fn apply_to_pair(self, second: Value<'_>, first: FirstClass) -> Result<Value<'_>> {
        let pair = second.mul(constant(second.builder, &[2], &[-1f32, 1.0])?)?;
        if self == Self::Logistic {
            return self.apply(pair);
        }
        let pair = match first {
            FirstClass::Negated => pair,
            FirstClass::Complement => pair.add(constant(second.builder, &[2], &[1f32, 0.0])?)?,
        };
        if self == Self::Probit { probit(pair) } else { Ok(pair) }
    }
}

/// A softmax in which scores next to zero take no part.
fn softmax_zero(scores: Value<'_>) -> Result<Value<'_>> {
    let takes_part = scores.abs()?.greater(1e-7)?;
    let greatest = scores.reduce(ReduceOperation::Max, [1], true)?;
    let powers = scores.sub(greatest)?.exp()?.keep_if(takes_part, 0.0)?;
    powers.div(powers.reduce(ReduceOperation::Sum, [1], true)?)
}

/// The quantile of the normal distribution, by Winitzki's approximation of the inverse error function. It is off by up to
/// 0.2%, so a better one would not give ONNX Runtime's answers.
fn probit(probabilities: Value<'_>) -> Result<Value<'_>> {
    const A: f32 = 0.147;
    let centered = probabilities.mul(2.0)?.sub(1.0)?;
    let log = centered.sub_from(1.0)?.mul(centered.add(1.0)?)?.log()?;
    let shift = log.mul(0.5)?.add(2.0 / (PI * A))?;
    let square = shift.square()?.sub(log.mul(1.0 / A)?)?.sqrt()?.sub(shift)?;
    let size = square.sqrt()?.mul(SQRT_2)?;
    size.replace_if(centered.less(0.0)?, size.neg()?)
}
