//! Finds layer and RMS normalization in what exporters spell out.

use ulna_core::layers::BinaryOperation::{Add, Div, Mul, SqDiff, Sub};
use ulna_core::layers::{ActivationFunction, Clamp, LayerNormalization, ReduceOperation, UnaryOperation};
use ulna_core::{Layer, Node, Size, ValueId};

use super::formulas::{Term, is_near};
use super::normalization::vector;
use super::{Replacement, Rewriter, only_if};

/// A normalization that has been found.
struct Found {
    layer: LayerNormalization,
    input: ValueId,
    scale: Vec<f32>,
    bias: Option<Vec<f32>>,
}

pub(super) fn fuse(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let Layer::ElementwiseBinary(_) = node.layer else { return None };
    let result = Term { graph: rewriter, value: node.outputs[0] };
    let length = *result.dims().last()?;
    let found = standardized(result, length)
        .or_else(|| rescaled(rewriter, result))
        .or_else(|| multiplied_out(result, length))?;
    let mut operands = vec![found.input, vector(rewriter, &found.scale)?];
    if let Some(bias) = &found.bias {
        operands.push(vector(rewriter, bias)?);
    }
    rewriter.add_like(node, found.layer, &operands)
}

/// The deviations over their root mean square. Keras multiplies that by the scale first.
fn standardized(result: Term<'_>, length: Size) -> Option<Found> {
    let (deviations, found) = match result.binary(Div) {
        Some([deviations, root]) => (deviations, of_variance(square_of(root)?, length)?),
        None => result
            .either_way(Mul)
            .find_map(|[deviations, factor]| Some((deviations, scaled_inverse(factor, length)?)))?,
    };
    let x = if found.layer.centered { centered(deviations)? } else { deviations };
    (x.value == found.input).then_some(found)
}

/// A normalization, and then a product or a sum with a constant.
fn rescaled(rewriter: &Rewriter, result: Term<'_>) -> Option<Found> {
    [Mul, Add].into_iter().find_map(|operation| {
        let [normalized, constant] = result
            .either_way(operation)
            .find(|[first, _]| matches!(first.layer(), Some(Layer::LayerNormalization(_))))?;
        let node = rewriter.sole_producer(normalized.value).filter(|node| node.inputs.len() == 2)?;
        let Layer::LayerNormalization(layer) = node.layer().clone() else { return None };
        let mut scale = node.constant(1)?.to_f32();
        let terms = row(constant, scale.len())?;
        if operation == Mul {
            scale.iter_mut().zip(&terms).for_each(|(scale, factor)| *scale *= factor);
        }
        Some(Found { layer, input: node.inputs[0], scale, bias: (operation == Add).then_some(terms) })
    })
}

/// TensorFlow's `x factor + (bias - mean factor)`.
fn multiplied_out(result: Term<'_>, length: Size) -> Option<Found> {
    result.either_way(Add).find_map(|[product, rest]| {
        let [bias, shift] = rest.binary(Sub)?;
        product.either_way(Mul).find_map(|[x, factor]| {
            let found =
                scaled_inverse(factor, length).filter(|found| found.layer.centered && found.input == x.value)?;
            shift.either_way(Mul).find(|&[mean, same]| same == factor && mean_of(mean) == Some(x))?;
            Some(Found { bias: Some(row(bias, length.fixed()?)?), ..found })
        })
    })
}

/// A constant that has one number, or one for each element of a row.
fn row(constant: Term<'_>, length: usize) -> Option<Vec<f32>> {
    let tensor = constant.graph.constant_value(constant.value)?;
    let count = tensor.elements();
    only_if(count == 1 || count == length && tensor.shape().last() == Some(&length))?;
    Some(tensor.to_f32().repeat(length / count))
}

fn square_of(root: Term<'_>) -> Option<Term<'_>> {
    root.unary(UnaryOperation::Sqrt).or_else(|| root.activation(ActivationFunction::Sqrt))
}

/// The inverse of a deviation, perhaps times a constant row.
fn scaled_inverse(factor: Term<'_>, length: Size) -> Option<Found> {
    if let Some(sum) = under_inverse_root(factor) {
        return of_variance(sum, length);
    }
    factor.either_way(Mul).find_map(|[inverse, scale]| {
        let found = of_variance(under_inverse_root(inverse)?, length)?;
        Some(Found { scale: row(scale, length.fixed()?)?, ..found })
    })
}

/// `x`, of `1 / √x` in any spelling.
fn under_inverse_root(term: Term<'_>) -> Option<Term<'_>> {
    if let Some([one, root]) = term.binary(Div) {
        only_if(one.number()? == 1.0)?;
        return square_of(root);
    }
    if let Some((base, exponent)) = term.power() {
        return (exponent == -0.5).then_some(base);
    }
    term.unary(UnaryOperation::Rsqrt)
}

/// From the sum of a variance and an epsilon.
fn of_variance(sum: Term<'_>, length: Size) -> Option<Found> {
    let (variance, epsilon) = sum.with_number(Add)?;
    let (x, centered) = match mean_square(variance) {
        Some(found) => found,
        None => (variance_by_moments(variance)?, true),
    };
    sum.graph.on_failure("LayerNormalization: the length of a row is dynamic, or 1");
    let count = length.fixed().filter(|&count| count > 1)?;
    sum.graph
        .on_failure("LayerNormalization: the deviation divides something else than the rows that it is taken from");
    only_if(x.dims().last() == Some(&length))?;
    let layer = LayerNormalization::new().epsilon(epsilon).centered(centered);
    Some(Found { layer, input: x.value, scale: vec![1.0; count], bias: None })
}

/// `x`, of `E[x²] - E[x]²`, which may be kept from falling below zero.
fn variance_by_moments(variance: Term<'_>) -> Option<Term<'_>> {
    let ([squares, square], clamp) = variance.clamped(Sub)?;
    only_if(clamp == Clamp::NONE || clamp == Clamp::RELU)?;
    let (x, is_shifted) = mean_square(squares)?;
    let averaged = mean_of(square.root()?)?;
    let source = if is_shifted { centered(averaged)? } else { averaged };
    (source == x).then_some(x)
}

/// The value whose rows it is the mean square of, and whether their mean is taken off first.
fn mean_square(statistic: Term<'_>) -> Option<(Term<'_>, bool)> {
    let squares = mean_of(statistic)?;
    match squares.root() {
        Some(root) => Some(centered(root).map_or((root, false), |x| (x, true))),
        None => squares.either_way(SqDiff).find_map(|[x, mean]| (mean_of(mean)? == x).then_some((x, true))),
    }
}

/// `x`, of `x - mean(x)`.
fn centered(deviations: Term<'_>) -> Option<Term<'_>> {
    deviations.binary(Sub).and_then(|[x, mean]| (mean_of(mean)? == x).then_some(x))
}

/// The value whose rows it is the mean of, in a shape that broadcasts along them.
fn mean_of(statistic: Term<'_>) -> Option<Term<'_>> {
    let plain = statistic.without_reshapes();
    let (reduced, factor) = plain.multiple().map_or((plain, 1.0), |(sum, factor)| (sum.without_reshapes(), factor));
    let Layer::Reduce(layer) = reduced.layer()? else { return None };
    let (x, shape) = (reduced.operand(0), reduced.operand(0).dims());
    let (&length, outer) = shape.split_last()?;
    let is_mean = match layer.operation {
        ReduceOperation::Mean => factor == 1.0,
        operation => operation == ReduceOperation::Sum && is_near(factor * length.fixed()? as f32, 1.0),
    };
    let is_of_rows = layer.reduced(shape).into_iter().eq((0..shape.rank()).map(|axis| axis == outer.len()));
    only_if(is_mean)?;
    x.graph.on_failure("LayerNormalization: a mean is not one number for each row along the last axis");
    only_if(is_of_rows)?;
    x.graph.likely_equal(&statistic.dims(), &[outer, &[1.into()]].concat()).then_some(x)
}
