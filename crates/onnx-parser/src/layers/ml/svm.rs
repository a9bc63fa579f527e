//! Support vector machines, in the form that LIBSVM gives them.

use std::ops::Range;

use ulna_core::DataType;
use ulna_core::layers::{ActivationFunction, BinaryOperation};
use ulna_import::Result;

use super::attributes::{check_length, constant, feature_count, filled, floats, integers, rows};
use super::coupling::{class_probabilities, pairs};
use super::labels::Labels;
use super::transform::{FirstClass, Transform};
use super::{distances, linear};
use crate::operator::Op;
use crate::tensors;
use crate::value::Value;

#[derive(Clone, Copy)]
enum Kernel {
    Linear,
    Polynomial,
    RadialBasis,
    Sigmoid,
}

const KERNELS: [(&str, Kernel); 4] = [
    ("LINEAR", Kernel::Linear),
    ("POLY", Kernel::Polynomial),
    ("RBF", Kernel::RadialBasis),
    ("SIGMOID", Kernel::Sigmoid),
];

/// Those that a model without support vectors does not use.
const KERNEL_ATTRIBUTES: [&str; 3] = ["kernel_type", "kernel_params", "support_vectors"];

/// Sums of the kernels of each row with the support vectors. `weights` is `[sums, vectors]`.
fn kernel_sums<'b>(op: &Op<'b>, weights: Value<'b>, biases: &[f32]) -> Result<Value<'b>> {
    let (input, vectors) = (rows(op)?.to_f32()?, floats(op, "support_vectors")?);
    let count = op.builder.fixed(weights.shape()[1])?;
    let features = feature_count(input, "support_vectors", vectors, count)?;
    let biases = Some(constant(op.builder, &[biases.len()], biases)?);
    let [gamma, offset, degree] = match *floats(op, "kernel_params")? {
        [] => [0.0; 3],
        [gamma, offset, degree] => [gamma, offset, degree],
        _ => return Err("attribute \"kernel_params\" must have three numbers".into()),
    };
    let kernels = match op.choice("kernel_type", &KERNELS)? {
        Kernel::Linear => {
            // The two GEMMs become one. Their terms are large and cancel, so it is worked out in `f64`.
            let vectors = constant(op.builder, &[count, features], vectors)?;
            let planes = op
                .builder
                .eagerly(|| weights.cast(DataType::F64)?.dense(vectors.cast(DataType::F64)?, false, None)?.to_f32())?;
            return input.dense(planes, true, biases);
        }
        Kernel::RadialBasis => distances::radial_basis(input, vectors, features, gamma.into())?,
        Kernel::Sigmoid => products(input, vectors, count, gamma, offset)?.activate(ActivationFunction::TanH)?,
        Kernel::Polynomial => products(input, vectors, count, gamma, offset)?.binary(BinaryOperation::Power, degree)?,
    };
    kernels.dense(weights, true, biases)
}

/// `gamma * row · vector + offset`
fn products<'b>(input: Value<'b>, vectors: &[f32], count: usize, gamma: f32, offset: f32) -> Result<Value<'b>> {
    let scaled = Vec::from_iter(vectors.iter().map(|value| gamma * value));
    let weights = constant(input.builder, &[count, vectors.len() / count], &scaled)?;
    input.dense(weights, true, Some(constant(input.builder, &[count], &vec![offset; count])?))
}

fn first_rho(op: &Op<'_>) -> Result<f32> {
    Ok(*floats(op, "rho")?.first().ok_or("it has no rho")?)
}

pub fn regressor<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    // ONNX Runtime does not apply it.
    Transform::named(op)?;
    let (count, rho) = (tensors::size(op.integer("n_supports", 0)?)?, [first_rho(op)?]);
    let scores = if count == 0 {
        op.ignore(&KERNEL_ATTRIBUTES);
        linear::scores(op, 1, &rho)?
    } else {
        let coefficients = floats(op, "coefficients")?;
        check_length("coefficients", coefficients.len(), count)?;
        let weights = constant(op.builder, &[1, count], coefficients)?;
        kernel_sums(op, weights, &rho)?
    };
    if op.flag("one_class", false)? {
        return op.builder.scalar(1.0, DataType::F32)?.keep_if(scores.greater(0.0)?, -1.0);
    }
    Ok(scores)
}

pub fn classifier<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    let (labels, transform) = (Labels::read(op, "classlabels_ints")?, Transform::named(op)?);
    let (slopes, offsets) = (floats(op, "prob_a")?, floats(op, "prob_b")?);
    check_length("prob_b", offsets.len(), slopes.len())?;
    let vectors = vectors_of_classes(op)?;
    if vectors.iter().all(Range::is_empty) {
        return linear_classifier(op, &labels, transform, !slopes.is_empty());
    }
    let classes = labels.count;
    require!(classes > 1, "it has only one class");
    check_length("vectors_per_class", vectors.len(), classes)?;

    let decisions = decisions(op, &vectors)?;
    let label = labels.at(winners(decisions, classes)?)?;
    let scores = if !slopes.is_empty() {
        check_length("prob_a", slopes.len(), floats(op, "rho")?.len())?;
        let [slopes, offsets] = [slopes, offsets].map(|list| constant(op.builder, &[list.len()], list));
        let exponents = decisions.mul(slopes?.neg()?)?.sub(offsets?)?;
        transform.apply(class_probabilities(exponents.activate(ActivationFunction::Sigmoid)?, classes)?)?
    } else if classes == 2 {
        let first = if transform == Transform::None { FirstClass::Negated } else { FirstClass::Complement };
        transform.apply_to_pair(decisions, first)?
    } else {
        transform.apply(decisions)?
    };
    Ok(vec![label, scores])
}

/// Which of the support vectors are each class's.
fn vectors_of_classes(op: &Op<'_>) -> Result<Vec<Range<usize>>> {
    let (mut ranges, mut start) = (Vec::new(), 0);
    for &count in integers(op, "vectors_per_class")? {
        let end = tensors::size((start + tensors::size(count)?) as i64)?;
        ranges.push(start..end);
        start = end;
    }
    Ok(ranges)
}

/// For each pair of classes, a number that is positive if the first wins.
fn decisions<'b>(op: &Op<'b>, vectors: &[Range<usize>]) -> Result<Value<'b>> {
    let (coefficients, rho) = (floats(op, "coefficients")?, floats(op, "rho")?);
    let (classes, count) = (vectors.len(), vectors[vectors.len() - 1].end);
    check_length("rho", rho.len(), classes.saturating_mul(classes - 1) / 2)?;
    check_length("coefficients", coefficients.len(), (classes - 1).saturating_mul(count))?;
    // A support vector has one coefficient for each class but its own.
    let weights = filled(op.builder, &[rho.len(), count], DataType::F32, &|weights| {
        for (weights, [first, second]) in weights.chunks_mut(count).zip(pairs(classes)) {
            for (own, row) in [(first, second - 1), (second, first)] {
                for vector in vectors[own].clone() {
                    weights[vector] = coefficients[row * count + vector].into();
                }
            }
        }
    })?;
    kernel_sums(op, weights, rho)
}

/// The position of the class that wins the most pairs.
fn winners(decisions: Value<'_>, classes: usize) -> Result<Value<'_>> {
    let first_wins = decisions.greater(0.0)?;
    if classes == 2 {
        return first_wins.not()?.flatten()?.cast(DataType::I64);
    }
    // Each class starts with the pairs in which it is the second, and a win of the first takes that vote over.
    let pair_count = classes * (classes - 1) / 2;
    let start = Vec::from_iter((0..classes).map(|class| class as f32));
    let moves = filled(decisions.builder, &[pair_count, classes], DataType::F32, &|moves| {
        for (moves, [first, second]) in moves.chunks_mut(classes).zip(pairs(classes)) {
            moves[first] = 1.0;
            moves[second] = -1.0;
        }
    })?;
    first_wins.to_f32()?.dense(moves, false, Some(constant(decisions.builder, &[classes], &start)?))?.arg_max(1)
}

/// A model without support vectors has a row of coefficients for each class.
fn linear_classifier<'b>(
    op: &Op<'b>,
    labels: &Labels<'b>,
    transform: Transform,
    has_probabilities: bool,
) -> Result<Vec<Value<'b>>> {
    op.ignore(&KERNEL_ATTRIBUTES);
    let scores = linear::scores(op, labels.count, &vec![first_rho(op)?; labels.count])?;
    let mut positions = scores.arg_max(1)?;
    if labels.count == 2 && !has_probabilities {
        // The second class also wins wherever either score is high.
        let [first, second] = scores.chunks(1)?;
        let greatest = first.max(second)?.flatten()?;
        let has_negatives = floats(op, "coefficients")?.iter().any(|&coefficient| coefficient < 0.0);
        let is_high = if has_negatives { greatest.greater(0.0)? } else { greatest.at_least(0.5)? };
        positions = positions.replace_if(is_high, 1)?;
    }
    Ok(vec![labels.at(positions)?, transform.apply(scores)?])
}
