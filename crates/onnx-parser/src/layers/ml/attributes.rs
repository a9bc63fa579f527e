//! These operators keep their weights in attributes. This reads those, and makes constants of them.

use bytes::Bytes;
use ulna_core::{DataType, Element, Tensor, TensorInfo};
use ulna_import::Result;

use crate::builder::Builder;
use crate::operator::Op;
use crate::schema::attribute::Kind;
use crate::value::Value;

/// A list that is empty if it is absent, as are the next three.
pub fn floats<'b>(op: &Op<'b>, name: &str) -> Result<&'b [f32]> {
    Ok(op.floats(name)?.unwrap_or_default())
}

pub fn integers<'b>(op: &Op<'b>, name: &str) -> Result<&'b [i64]> {
    Ok(op.integers(name)?.unwrap_or_default())
}

pub fn texts<'b>(op: &Op<'b>, name: &str) -> Result<&'b [Bytes]> {
    let texts = op.attribute(name, Kind::Texts)?.map_or(&[][..], |attribute| &attribute.texts);
    op.builder.budget.references(texts.len())?;
    Ok(texts)
}

pub fn tensor(op: &Op<'_>, name: &str) -> Result<Option<Tensor>> {
    let Some(item) = op.tensor(name)? else { return Ok(None) };
    Ok(Some(item.tensor()?.constant().expect("an attribute is a constant")))
}

pub fn tensor_numbers(op: &Op<'_>, name: &str) -> Result<Vec<f64>> {
    let Some(tensor) = tensor(op, name)? else { return Ok(Vec::new()) };
    let is_numeric = tensor.data_type().is_float() || tensor.data_type().is_integer();
    require!(is_numeric, "attribute {name:?} must hold numbers, but is {}", tensor.info());
    op.builder.budget.references(tensor.elements())?;
    Ok(tensor.to_f64())
}

/// Numbers that are a list of `f32`, or a tensor of any precision in the attribute `{name}_as_tensor`.
pub fn precise_numbers(op: &Op<'_>, name: &str) -> Result<Vec<f64>> {
    let (list, tensor) = (floats(op, name)?, tensor_numbers(op, &format!("{name}_as_tensor"))?);
    require!(list.is_empty() || tensor.is_empty(), "attribute {name:?} is given both as a list and as a tensor");
    Ok(if list.is_empty() { tensor } else { list.iter().map(|&number| number.into()).collect() })
}

/// Requires a list to have a length.
pub fn check_length(name: &str, found: usize, expected: usize) -> Result<()> {
    require!(found == expected, "attribute {name:?} must have {expected} entries, but has {found}");
    Ok(())
}

pub fn constant<'b, T: Element>(builder: &'b Builder<'b>, shape: &[usize], values: &[T]) -> Result<Value<'b>> {
    let info = TensorInfo::new(shape, T::TYPE)?;
    builder.budget.tensor(&info, 0)?;
    builder.constant(Tensor::new(info, values)?)
}

/// A constant of a float type, which `fill` writes over zeros. It is counted before it is allocated.
pub fn filled<'b>(
    builder: &'b Builder<'b>,
    shape: &[usize],
    data_type: DataType,
    fill: &dyn Fn(&mut [f64]),
) -> Result<Value<'b>> {
    let info = TensorInfo::new(shape, data_type)?;
    builder.budget.tensor(&info, 12)?;
    let mut tensor = Tensor::zeros(info)?;
    let mut numbers = vec![0.0; tensor.elements()];
    fill(&mut numbers);
    tensor.set_f64(&numbers)?;
    builder.constant(tensor)
}

/// The input as `[rows, features]`. A list is one row.
pub fn rows<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let input = op.input(0)?;
    require!(matches!(input.rank(), 1 | 2), "its input must have one or two dimensions, but is {}", input.info());
    if input.rank() == 1 { input.unsqueeze(0) } else { Ok(input) }
}

/// The number of features in a matrix of so many rows, which must be that of the input.
pub fn feature_count(input: Value<'_>, name: &str, matrix: &[f32], rows: usize) -> Result<usize> {
    let features = matrix.len() / rows;
    let fits = input.shape()[1].fixed().is_none_or(|found| found == features);
    require!(
        fits && features > 0 && matrix.len().is_multiple_of(rows),
        "attribute {name:?} has {} numbers, which are not {rows} rows for the input {}",
        matrix.len(),
        input.info()
    );
    Ok(features)
}
