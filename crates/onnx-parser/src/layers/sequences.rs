//! Sequences of tensors, whose lengths and positions are known before the model runs.

use ulna_core::{DataType, Dim};
use ulna_import::Result;

use crate::operator::Op;
use crate::scope::Item;
use crate::value::{Value, concat, resolve, stack};

fn sequence<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    let Item::Sequence(values) = op.item(0)? else { return Err("expected a sequence, found a tensor".into()) };
    op.builder.budget.references(values.len())?;
    Ok(values.to_vec())
}

/// The position that an operand gives among `places`, or else the last.
fn position(op: &Op<'_>, operand: usize, length: usize, places: usize) -> Result<usize> {
    let given = op.optional(operand)?.map_or(Ok(places as i64 - 1), |given| given.integer("the position"))?;
    let position = if given < 0 { given + length as i64 } else { given };
    require!((0..places as i64).contains(&position), "position {given} is outside a sequence of {length}");
    Ok(position as usize)
}

pub fn construct<'b>(op: &Op<'b>) -> Result<Item<'b>> {
    op.ignore(&["dtype"]);
    Ok(Item::Sequence(op.inputs_from(0)?.into()))
}

pub fn length<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    op.builder.number(sequence(op)?.len(), DataType::I64)
}

pub fn at<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let values = sequence(op)?;
    Ok(values[position(op, 1, values.len(), values.len())?])
}

pub fn erase<'b>(op: &Op<'b>) -> Result<Item<'b>> {
    let mut values = sequence(op)?;
    values.remove(position(op, 1, values.len(), values.len())?);
    Ok(Item::Sequence(values.into()))
}

pub fn insert<'b>(op: &Op<'b>) -> Result<Item<'b>> {
    let mut values = sequence(op)?;
    values.insert(position(op, 2, values.len(), values.len() + 1)?, op.input(1)?);
    Ok(Item::Sequence(values.into()))
}

pub fn join<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let (values, is_new) = (sequence(op)?, op.flag("new_axis", false)?);
    let rank = values.first().ok_or("it has nothing to join")?.rank();
    let axis = resolve(op.required("axis")?, rank + usize::from(is_new))?;
    if is_new { stack(&values, axis) } else { concat(&values, axis) }
}

pub fn split<'b>(op: &Op<'b>) -> Result<Item<'b>> {
    let (x, given, keeps_axis) = (op.input(0)?, op.optional(1)?, op.flag("keepdims", true)?);
    let axis = op.axis(x, 0)?;
    let sizes = match given {
        Some(sizes) if sizes.rank() > 0 => sizes.numbers()?,
        _ => {
            let part = crate::tensors::size(given.map_or(Ok(1), |part| part.integer("the size of a part"))?)?;
            let total = op.builder.fixed(x.size(axis as i64)?)?;
            require!(part > 0, "its parts are empty");
            op.builder.budget.values(total / part)?;
            (0..total).step_by(part).map(|start| Dim::from(part.min(total - start))).collect()
        }
    };
    let mut parts = x.split(axis, sizes)?;
    if given.is_none() && !keeps_axis {
        for part in &mut parts {
            *part = part.squeeze(axis)?;
        }
    }
    Ok(Item::Sequence(parts.into()))
}
