//! Linear models.

use ulna_import::Result;

use super::attributes::{check_length, constant, feature_count, floats, rows};
use super::labels::Labels;
use super::transform::{FirstClass, Transform};
use crate::operator::Op;
use crate::value::Value;

/// The input times the attribute `coefficients`, which has a row for each result, plus intercepts unless there are none.
pub fn scores<'b>(op: &Op<'b>, results: usize, intercepts: &[f32]) -> Result<Value<'b>> {
    let (input, coefficients) = (rows(op)?.to_f32()?, floats(op, "coefficients")?);
    let features = feature_count(input, "coefficients", coefficients, results)?;
    let weights = constant(op.builder, &[results, features], coefficients)?;
    let bias = if intercepts.is_empty() { None } else { Some(constant(op.builder, &[results], intercepts)?) };
    input.dense(weights, true, bias)
}

pub fn regressor<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let (targets, intercepts) = (op.count("targets", Some(1))?, floats(op, "intercepts")?);
    // ONNX Runtime passes over intercepts that do not fit.
    let intercepts = if intercepts.len() == targets { intercepts } else { &[] };
    Transform::named(op)?.apply(scores(op, targets, intercepts)?)
}

pub fn classifier<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    op.ignore(&["multi_class"]);
    let (labels, transform) = (Labels::read(op, "classlabels_ints")?, Transform::named(op)?);
    let intercepts = floats(op, "intercepts")?;
    require!(!intercepts.is_empty(), "it has no intercepts");
    let scores = scores(op, intercepts.len(), intercepts)?;
    match (intercepts.len(), labels.count) {
        (1, 1) => Ok(vec![labels.without_integers().second_if(scores.greater(0.0)?)?, transform.apply(scores)?]),
        (1, 2) => {
            Ok(vec![labels.second_if(scores.greater(0.0)?)?, transform.apply_to_pair(scores, FirstClass::Complement)?])
        }
        _ => {
            check_length("intercepts", intercepts.len(), labels.count)?;
            Ok(vec![labels.of_greatest(scores)?, transform.apply(scores)?])
        }
    }
}
