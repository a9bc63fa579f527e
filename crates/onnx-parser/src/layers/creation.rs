//! Operators that create tensors: constants, ranges and random numbers.

use ulna_core::layers::{Distribution, Random};
use ulna_core::{DataType, Dim, Size, Tensor};
use ulna_import::Result;

use super::generator::draw;
use crate::item::Item;
use crate::operator::{Op, missing};
use crate::schema::attribute::Kind;
use crate::tensors;
use crate::value::Value;

pub fn constant<'b>(op: &Op<'b>) -> Result<Item<'b>> {
    let sparse = op.attribute("sparse_value", Kind::SparseTensor)?.and_then(|found| found.sparse_tensor.as_deref());
    if let Some(sparse) = sparse {
        return Item::of(tensors::read_sparse(sparse, op.context.model, op.builder.budget)?, op.builder);
    }
    let tensor = if let Some(number) = op.optional_float("value_float")? {
        Tensor::from_values([], &[number])
    } else if let Some(numbers) = op.floats("value_floats")? {
        Tensor::from_values([numbers.len()], numbers)
    } else if let Some(number) = op.optional_integer("value_int")? {
        Tensor::from_values([], &[number])
    } else if let Some(numbers) = op.integers("value_ints")? {
        Tensor::from_values([numbers.len()], numbers)
    } else if let Some(strings) = op.string("value_string")?.or(op.strings("value_strings")?) {
        Ok(strings)
    } else {
        return Ok(op.tensor("value")?.ok_or("it has no value")?);
    };
    op.builder.constant(tensor?).map(Item::from)
}

pub fn constant_of_shape<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let value = match op.tensor("value")? {
        Some(item) => item.tensor()?,
        None => op.builder.scalar(0.0, DataType::F32)?,
    };
    value.scalar()?.broadcast(op.input(0)?.numbers()?)
}

pub fn eye_like<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let like = op.input(0)?;
    let offsets = super::indexing::diagonal_offsets(op, like.sizes::<2>()?.map(Dim::from))?;
    offsets.cast(DataType::I64)?.equal(op.integer("k", 0)?)?.cast(op.data_type("dtype")?.unwrap_or(like.data_type()))
}

pub fn range<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    op.ignore(&["stash_type"]);
    let [start, limit, delta] = op.inputs::<3>()?.map(Value::scalar);
    let (start, limit, delta) = (start?, limit?, delta?);
    let stored = start.data_type();
    require!(limit.data_type() == stored && delta.data_type() == stored, "its operands differ in type");
    if !stored.is_float() {
        return op.builder.progression([start, delta], op.builder.range_count([start, limit, delta])?);
    }
    // ONNX Runtime counts in float64, where 1 / 0.04f32 is more than 25.
    let [first, end, step] = [start, limit, delta].map(|bound| bound.cast(DataType::F64));
    let count = op.builder.range_count([first?, end?, step?])?;
    op.builder.progression([start.to_float()?, delta.to_float()?], count)?.cast(stored)
}

pub fn random<'b>(op: &Op<'b>, distribution: Distribution) -> Result<Value<'b>> {
    let (shape, own_type) = if op.node.operator.ends_with("Like") {
        (op.input(0)?.shape().to_vec(), op.input(0)?.data_type())
    } else {
        let listed = op.integers("shape")?.ok_or_else(|| missing("shape"))?;
        (listed.iter().map(|&size| tensors::size(size).map(Size::from)).collect::<Result<_>>()?, DataType::F32)
    };
    let (spread, offset) = match distribution {
        Distribution::Normal => (op.float("scale", 1.0)?, op.float("mean", 0.0)?),
        _ => (op.float("high", 1.0)? - op.float("low", 0.0)?, op.float("low", 0.0)?),
    };
    let drawn = draw(op, Random::sized(distribution, shape), None)?.scale(spread)?;
    (if offset == 0.0 { drawn } else { drawn.add(offset)? }).cast(op.data_type("dtype")?.unwrap_or(own_type))
}

pub fn bernoulli<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let chances = op.input(0)?;
    let drawn = draw(op, Random::sized(Distribution::Uniform, chances.shape().to_vec()), None)?;
    drawn
        .cast(chances.float_type())?
        .less(chances.to_float()?)?
        .cast(op.data_type("dtype")?.unwrap_or(chances.data_type()))
}

pub fn multinomial<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let logits = op.input(0)?.to_f32()?;
    let layer = Random::sized(
        Distribution::Categorical,
        vec![logits.sizes::<2>()?[0], op.count("sample_size", Some(1))?.into()],
    );
    draw(op, layer, Some(logits))?.cast(op.data_type("dtype")?.unwrap_or(DataType::I32))
}
