//! The preparation of features.

use ulna_core::layers::{ReduceOperation, Softmax};
use ulna_core::{DataType, Dim, Layer};
use ulna_import::Result;

use super::attributes::{check_length, constant, floats, integers, rows};
use crate::operator::Op;
use crate::value::{Value, concat};

pub fn binarize<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let input = op.input(0)?;
    input.to_float()?.greater(op.float("threshold", 0.0)?)?.cast(input.data_type())
}

pub fn extract<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let [input, positions] = op.inputs()?;
    let input = if input.rank() == 1 { input.unsqueeze(0)? } else { input };
    input.gather(input.axis(-1)?, positions.flatten()?)
}

/// Cuts or pads the rows of each operand to a length, and joins them.
pub fn vectorize<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let inputs = op.inputs_from(0)?;
    let lengths = op.sizes("inputdimensions", inputs.len())?.ok_or("it needs operands and their lengths")?;
    let mut parts = Vec::new();
    for (input, length) in inputs.into_iter().zip(lengths) {
        require!(input.rank() > 0, "an operand is a scalar");
        let matrix = if input.rank() == 1 { input.unsqueeze(0)? } else { input.merge_axes(1..input.rank())? };
        parts.push(matrix.to_f32()?.fit(1, length.into(), 0.0)?);
    }
    concat(&parts, 1)
}

pub fn scale<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let (input, offsets, scales) = (op.input(0)?.to_float()?, floats(op, "offset")?, floats(op, "scale")?);
    require!(!scales.is_empty(), "it has no scale");
    check_length("offset", offsets.len(), scales.len())?;
    let offsets = constant(op.builder, &[scales.len()], offsets)?.cast(input.data_type())?;
    let factors = constant(op.builder, &[scales.len()], scales)?.cast(input.data_type())?;
    in_rows_of(input, scales.len())?.sub(offsets)?.mul(factors)?.reshape(input.dims())?.to_f32()
}

pub fn impute<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let input = op.input(0)?;
    let (floats, integers) = (floats(op, "imputed_value_floats")?, integers(op, "imputed_value_int64s")?);
    let (missing_float, missing_integer) =
        (op.float("replaced_value_float", 0.0)?, op.integer("replaced_value_int64", 0)?);
    let is_float = input.data_type().is_float();
    let mut count = if is_float { floats.len() } else { integers.len() };
    require!(count > 0, "it has no imputed values for {}", input.info());
    // A list that does not fit counts as its first value.
    if input.shape()[feature_axis(input)?].fixed().is_some_and(|features| features != count) {
        count = 1;
    }
    let rows = in_rows_of(input, count)?;
    let (imputed, is_missing) = if !is_float {
        (constant(op.builder, &[count], &integers[..count])?, rows.equal(missing_integer)?)
    } else if missing_float.is_nan() {
        (constant(op.builder, &[count], &floats[..count])?, rows.differs_from(rows)?)
    } else {
        (constant(op.builder, &[count], &floats[..count])?, rows.equal(missing_float)?)
    };
    rows.replace_if(is_missing, imputed.cast(input.data_type())?)?.reshape(input.dims())
}

fn feature_axis(input: Value<'_>) -> Result<usize> {
    input.axis(if input.rank() == 1 { 0 } else { 1 })
}

/// Shapes an input so that a list of one number, or of one for each feature, broadcasts over it. At any rank, such a
/// list repeats along the elements in their order.
fn in_rows_of(input: Value<'_>, length: usize) -> Result<Value<'_>> {
    let features = input.shape()[feature_axis(input)?];
    if length == 1 {
        return Ok(input);
    }
    let fits = features.fixed().is_none_or(|features| features == length);
    require!(fits, "its {length} numbers do not fit the features of {}", input.info());
    let others = input.dims().into_iter().enumerate().filter(|&(axis, _)| axis != 1 && input.rank() > 1);
    let rows = others.fold(Dim::from(1), |product, (_, size)| product * size);
    input.reshape(dims![rows, length])
}

#[derive(Clone, Copy, PartialEq)]
enum Norm {
    Max,
    L1,
    L2,
}

/// A row whose norm is zero stays as it is.
pub fn normalize<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let norm = op.choice("norm", &[("MAX", Norm::Max), ("L1", Norm::L1), ("L2", Norm::L2)])?;
    let input = rows(op)?.cast(DataType::F32)?;
    let normalized = match norm {
        // Converters write this after each logistic regression.
        Norm::L1 if is_softmax_of_rows(input) => input,
        Norm::L1 => divide_unless_zero(input, input.abs()?.reduce(ReduceOperation::Sum, [1], true)?)?,
        Norm::L2 => divide_unless_zero(input, input.square()?.reduce(ReduceOperation::Sum, [1], true)?.sqrt()?)?,
        Norm::Max => {
            let numbers = input.keep_if(input.equal(input)?, f32::MIN)?;
            divide_unless_zero(input, numbers.reduce(ReduceOperation::Max, [1], true)?)?
        }
    };
    normalized.reshape(op.input(0)?.dims())
}

fn divide_unless_zero<'b>(rows: Value<'b>, norms: Value<'b>) -> Result<Value<'b>> {
    rows.div(norms.replace_if(norms.equal(0.0)?, 1.0)?)
}

fn is_softmax_of_rows(matrix: Value<'_>) -> bool {
    matches!(matrix.source(), Some((Layer::Softmax(Softmax { axis: 1 | -1, .. }), _)))
}
