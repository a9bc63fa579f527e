//! Finds GELU and hard-swish, which are each the product of a value and a gate, in what exporters spell out.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use ulna_core::layers::BinaryOperation::Add;
use ulna_core::layers::{Activation, ActivationFunction, UnaryOperation};
use ulna_core::{Layer, Node};

use super::formulas::{Term, is_near};
use super::{Replacement, Rewriter, only_if};

struct Gate<'a> {
    input: Term<'a>,
    /// What the product of the input and the gate is.
    function: ActivationFunction,
    /// The constant factor that this product must have.
    factor: f32,
}

pub(super) fn fuse(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let Layer::ElementwiseBinary(_) = node.layer else { return None };
    let product = Term { graph: rewriter, value: node.outputs[0] };
    let Gate { input, function, factor } = product.factors(None)?.0.into_iter().find_map(gate)?;
    rewriter.on_failure("GELU or hard-swish: the gate is not multiplied by just its input and the usual constant");
    let (factors, found) = product.factors(Some(input))?;
    only_if(factors.len() == 2 && factors.contains(&input) && is_near(found, factor))?;
    rewriter.add_like(node, Activation::new(function), &[input.value])
}

fn gate(term: Term<'_>) -> Option<Gate<'_>> {
    error_function(term).or_else(|| hyperbolic_tangent(term)).or_else(|| ramp(term))
}

/// `1 + erf(x / √2)`
fn error_function(gate: Term<'_>) -> Option<Gate<'_>> {
    let (erf, one) = gate.with_number(Add)?;
    let (x, factor) = erf.unary(UnaryOperation::Erf)?.multiple()?;
    only_if(one == 1.0 && is_near(factor, FRAC_1_SQRT_2))?;
    Some(Gate { input: x, function: ActivationFunction::Gelu, factor: 0.5 })
}

/// `1 + tanh(√(2 / π) (x + 0.044715 x³))`
fn hyperbolic_tangent(gate: Term<'_>) -> Option<Gate<'_>> {
    let (tanh, one) = gate.with_number(Add)?;
    let (sum, slope) = tanh.activation(ActivationFunction::TanH)?.multiple()?;
    let [x, _] = sum.either_way(Add).find(|&[x, cube]| {
        cube.factors(Some(x)).is_some_and(|(factors, number)| factors == [x; 3] && is_near(number, 0.044_715))
    })?;
    only_if(one == 1.0 && is_near(slope, FRAC_2_SQRT_PI * FRAC_1_SQRT_2))?;
    Some(Gate { input: x, function: ActivationFunction::GeluTanH, factor: 0.5 })
}

/// `clamp(x + 3, 0, 6)`, or a sixth of it.
fn ramp(gate: Term<'_>) -> Option<Gate<'_>> {
    let ([a, b], clamp) = gate.clamped(Add)?;
    let (scaled, offset) = [[a, b], [b, a]].into_iter().find_map(|[other, number]| Some((other, number.number()?)))?;
    let (x, slope) = if clamp.max == 6.0 { (scaled, 1.0) } else { scaled.multiple()? };
    let fits = clamp.min == 0.0 && is_near(clamp.max, 6.0 * slope) && is_near(offset, 3.0 * slope);
    fits.then_some(Gate { input: x, function: ActivationFunction::HardSwish, factor: clamp.max.recip() })
}
