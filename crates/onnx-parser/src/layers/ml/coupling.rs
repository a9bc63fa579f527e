//! Probabilities of classes from those of pairs of classes, by the second method of Wu, Lin and Weng.
//!
//! It looks for the `p` with a sum of 1 that makes `pᵀQp` least, one class at a time. LIBSVM and ONNX Runtime stop long before
//! that has converged, so their answer takes the same steps and the same rule for stopping. Rows lie along the last axis
//! here, so that each step is a few element-wise layers for all of them.

use ulna_core::DataType;
use ulna_core::layers::ReduceOperation;
use ulna_import::Result;

use super::attributes::{constant, filled};
use crate::loops::{Loop, Outcome};
use crate::value::{Value, concat};

const MOST_ROUNDS: i32 = 100;
/// A row is done when no element of `Qp` is further from `pᵀQp` than this, divided by the number of classes.
const TOLERANCE: f32 = 0.005;
const LEAST_PROBABILITY: f32 = 1e-7;

/// All pairs of classes, in the order of their decisions.
pub fn pairs(classes: usize) -> impl Iterator<Item = [usize; 2]> {
    (0..classes).flat_map(move |first| (first + 1..classes).map(move |second| [first, second]))
}

/// `first_wins` is `[rows, pairs]`, and the result `[rows, classes]`.
pub fn class_probabilities(first_wins: Value<'_>, classes: usize) -> Result<Value<'_>> {
    let builder = first_wins.builder;
    let first_wins = first_wins.clamp(LEAST_PROBABILITY, 1.0 - LEAST_PROBABILITY)?.transpose([1, 0])?;
    let (directions, diagonal) = directions(first_wins, classes)?;
    let state = directions.reduce(ReduceOperation::Mean, [0], false)?;
    let is_open = is_open(state, classes)?;
    let rounds = Loop {
        count: builder.number(MOST_ROUNDS, DataType::I64)?,
        condition: Some(any(is_open)?),
        carried: vec![state, is_open],
        shared: vec![directions, diagonal],
    };
    let results = rounds.add(|round| {
        let (mut state, directions) = (round.carried[0], round.shared[0]);
        // A row that is done takes steps of zero.
        let rates = round.carried[1].to_f32()?.div(round.shared[1])?;
        for class in 0..classes {
            let slope = objective(state)?.sub(state.slice(0, classes + class, 1)?)?;
            let step = slope.mul(rates.slice(0, class, 1)?)?;
            state = directions.index(0, class)?.mul(step)?.add(state)?.div(step.add(1.0)?)?;
        }
        let is_open = self::is_open(state, classes)?;
        Ok(Outcome { condition: Some(any(is_open)?), carried: vec![state, is_open], scanned: Vec::new() })
    })?;
    results[0].slice(0, 0, classes)?.transpose([1, 0])
}

/// A *state* is `p` above `Qp`. This gives the state of each class's unit vector as `[classes, 2 * classes, rows]`, and
/// the diagonal of `Q`.
fn directions(first_wins: Value<'_>, classes: usize) -> Result<(Value<'_>, Value<'_>)> {
    let (builder, pair_count) = (first_wins.builder, classes * (classes - 1) / 2);
    let second_wins = first_wins.sub_from(1.0)?;
    let off_diagonal = first_wins.mul(second_wins)?.neg()?;

    // The diagonal has the sum of the squares of the probabilities that a class loses.
    let losers = filled(builder, &[classes, 2 * pair_count], DataType::F32, &|losers| {
        for (pair, [first, second]) in pairs(classes).enumerate() {
            losers[second * 2 * pair_count + pair] = 1.0;
            losers[first * 2 * pair_count + pair_count + pair] = 1.0;
        }
    })?;
    let squares = concat(&[first_wins, second_wins], 0)?.square()?;
    let diagonal = squares.transpose([1, 0])?.dense(losers, true, None)?.transpose([1, 0])?;

    let zero_and_one = constant(builder, &[2, 1], &[0f32, 1.0])?.broadcast(dims![2, first_wins.size(1)?])?;
    builder.budget.references(classes * classes)?;
    let mut sources = vec![0; classes * 2 * classes];
    for class in 0..classes {
        sources[class * 2 * classes + class] = 1;
        sources[class * 2 * classes + classes + class] = (2 + class) as i32;
    }
    for (pair, [first, second]) in pairs(classes).enumerate() {
        sources[first * 2 * classes + classes + second] = (2 + classes + pair) as i32;
        sources[second * 2 * classes + classes + first] = (2 + classes + pair) as i32;
    }
    let sources = constant(builder, &[classes, 2 * classes], &sources)?;
    Ok((concat(&[zero_and_one, diagonal, off_diagonal], 0)?.gather(0, sources)?, diagonal))
}

/// `pᵀQp`, as `[1, rows]`.
fn objective(state: Value<'_>) -> Result<Value<'_>> {
    let [probabilities, gradient] = state.chunks(0)?;
    probabilities.mul(gradient)?.reduce(ReduceOperation::Sum, [0], true)
}

/// Whether each row needs another round, as `[1, rows]`.
fn is_open(state: Value<'_>, classes: usize) -> Result<Value<'_>> {
    let errors = state.slice(0, classes, classes)?.sub(objective(state)?)?.abs()?;
    errors.reduce(ReduceOperation::Max, [0], true)?.at_least(TOLERANCE / classes as f32)
}

fn any(flags: Value<'_>) -> Result<Value<'_>> {
    flags.reduce(ReduceOperation::Any, [0, 1], false)
}
