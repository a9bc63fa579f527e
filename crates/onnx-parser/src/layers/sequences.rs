//! Sequences and optionals.

use std::cell::RefCell;

use ulna_core::layers::{ConcatFromSequence, ItemShapes, SplitToSequence};
use ulna_core::{DataType, Dim, Tensor};
use ulna_import::Result;

use super::control;
use crate::item::{Container, Item, first_shape, only_item, ranked, sequence_of, type_of, unpack_all};
use crate::loops::{Loop, Outcome};
use crate::operator::{Op, missing};
use crate::schema::attribute::Kind;
use crate::types::{ItemSizes, Type};
use crate::value::{Value, concat, resolve, stack};

/// A tensor that is split into more parts is split when the model runs.
const MOST_LISTED_PARTS: usize = 256;

/// A sequence that the run fills.
struct Sequence<'b> {
    items: Value<'b>,
    item_type: Type,
}

impl<'b> Sequence<'b> {
    fn of(item: &Item<'b>) -> Result<Self> {
        match item.packed()? {
            (items, Type::Sequence(item_type)) => Ok(Self { items, item_type: Type::clone(&item_type) }),
            (_, other) => Err(format!("expected a sequence, found {other}").into()),
        }
    }

    fn into_item(self) -> Item<'b> {
        Item::Container(Container { value: self.items, kind: Type::Sequence(self.item_type.into()) })
    }

    /// The item at a position, which is a scalar that counts from the start.
    fn at(&self, position: Value<'b>) -> Result<Item<'b>> {
        let chosen = self.items.gather(0, position.unsqueeze(0)?)?;
        match self.item_type {
            Type::Map(..) => Ok(Item::unpacked(chosen.scalar()?, &self.item_type)),
            _ => only_item(chosen, &self.item_type),
        }
    }

    fn length(&self) -> Result<Dim> {
        self.items.size(0)
    }

    /// The position that an operand gives, counted from the start.
    fn position(&self, given: Value<'b>) -> Result<Value<'b>> {
        given.scalar()?.counted_from_start(self.length()?)
    }

    /// The items before a position, and those from `skipped` places after it.
    fn around(&self, position: Dim, skipped: usize) -> Result<[Value<'b>; 2]> {
        let resumed = position.clone() + skipped;
        Ok([self.items.slice(0, 0, position)?, self.items.slice(0, resumed.clone(), self.length()? - resumed)?])
    }
}

/// The tensors of a sequence and a position among them, if both are known. Without an operand the position is the last
/// of `extra_places` more than there are tensors.
fn listed<'b>(op: &Op<'b>, operand: usize, extra_places: usize) -> Result<Option<(Vec<Value<'b>>, usize)>> {
    let values = match op.item(0)? {
        Item::Sequence(values) => values.to_vec(),
        Item::Container(Container { value, kind: Type::Sequence(_) }) if value.shape()[0] == 0 && extra_places > 0 => {
            Vec::new()
        }
        _ => return Ok(None),
    };
    op.builder.budget.references(values.len())?;
    let (length, places) = (values.len() as i64, (values.len() + extra_places) as i64);
    let given = match op.optional(operand)? {
        Some(given) if given.constant().is_none() => return Ok(None),
        Some(given) => given.integer("the position")?,
        None => places - 1,
    };
    let position = if given < 0 { given + length } else { given };
    require!((0..places).contains(&position), "position {given} is outside a sequence of {length}");
    Ok(Some((values, position as usize)))
}

fn list<'b>(op: &Op<'b>, values: Vec<Value<'b>>, data_type: DataType) -> Result<Item<'b>> {
    if values.is_empty() {
        return Item::empty(Type::Sequence(Type::Tensor(data_type, ItemSizes::NoneYet).into()), op.builder);
    }
    Ok(Item::Sequence(values.into()))
}

pub fn construct<'b>(op: &Op<'b>) -> Result<Item<'b>> {
    list(op, op.inputs_from(0)?, op.data_type("dtype")?.unwrap_or(DataType::F32))
}

pub fn length<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    match op.item(0)? {
        Item::Sequence(values) => op.builder.number(values.len(), DataType::I64),
        other => op.builder.number(Sequence::of(other)?.length()?, DataType::I64),
    }
}

pub fn at<'b>(op: &Op<'b>) -> Result<Item<'b>> {
    let position = op.input(1)?;
    if let Some((values, position)) = listed(op, 1, 0)? {
        return Ok(values[position].into());
    }
    // Tensors of one shape keep their sizes, and stay on the fast backends.
    if let Item::Sequence(values) = op.item(0)?
        && values.iter().all(|value| value.shape() == values[0].shape())
    {
        return stack(values, 0)?
            .gather(0, position.scalar()?.counted_from_start(values.len().into())?)
            .map(Item::from);
    }
    let sequence = Sequence::of(op.item(0)?)?;
    sequence.at(sequence.position(position)?)
}

pub fn erase<'b>(op: &Op<'b>) -> Result<Item<'b>> {
    if let Some((mut values, position)) = listed(op, 1, 0)? {
        let erased = values.remove(position);
        return list(op, values, erased.data_type());
    }
    let sequence = Sequence::of(op.item(0)?)?;
    let position = match op.optional(1)? {
        Some(given) => sequence.position(given)?.number()?,
        None => sequence.length()? - 1,
    };
    Ok(Sequence { items: concat(&sequence.around(position, 1)?, 0)?, ..sequence }.into_item())
}

pub fn insert<'b>(op: &Op<'b>) -> Result<Item<'b>> {
    let new = op.input(1)?;
    if let Some((mut values, position)) = listed(op, 2, 1)? {
        values.insert(position, new);
        return list(op, values, new.data_type());
    }
    let sequence = Sequence::of(op.item(0)?)?;
    let parts = match op.optional(2)? {
        Some(given) => {
            let [before, after] = sequence.around(sequence.position(given)?.number()?, 0)?;
            vec![before, sequence_of(new)?, after]
        }
        None => vec![sequence.items, sequence_of(new)?],
    };
    Ok(Sequence { items: concat(&parts, 0)?, item_type: sequence.item_type.join(&type_of(new))? }.into_item())
}

pub fn join<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let (axis, is_new) = (op.required("axis")?, op.flag("new_axis", false)?);
    if let Item::Sequence(values) = op.item(0)? {
        let axis = resolve(axis, values[0].rank() + usize::from(is_new))?;
        return if is_new { stack(values, axis) } else { concat(values, axis) };
    }
    let sequence = Sequence::of(op.item(0)?)?;
    let Type::Tensor(data_type, sizes) = &sequence.item_type else { return Err("its items are no tensors".into()) };
    let sizes = ranked(sizes)?;
    let (axis, mut dims) = (resolve(axis, sizes.len() + usize::from(is_new))?, first_shape(sequence.items, sizes)?);
    if is_new {
        dims.insert(axis, sequence.length()?);
    } else if let Some(size) = sizes[axis] {
        dims[axis] = sequence.length()? * size;
    } else {
        dims[axis] = sequence.items.apply(ItemShapes::new(sizes.len()))?.index(1, axis)?.sum(0)?.number()?;
    }
    let layer = ConcatFromSequence::sized(axis as i32, op.builder.sizes(dims)?).new_axis(is_new);
    sequence.items.apply_as(layer, *data_type)
}

pub fn split<'b>(op: &Op<'b>) -> Result<Item<'b>> {
    let (x, given) = (op.input(0)?, op.optional(1)?);
    let (axis, keeps_axis) = (op.axis(x, 0)?, op.flag("keepdims", true)? || given.is_some());
    let sizes = match given {
        Some(sizes) if sizes.rank() > 0 => sizes,
        Some(part) => even_sizes(op, x.size(axis as i64)?, part.number()?)?,
        None => even_sizes(op, x.size(axis as i64)?, 1.into())?,
    };
    if sizes.info().fixed_elements().is_some_and(|count| (1..=MOST_LISTED_PARTS).contains(&count)) {
        let mut parts = x.split(axis, sizes.numbers()?)?;
        if !keeps_axis {
            parts = parts.into_iter().map(|part| part.squeeze(axis)).collect::<Result<_>>()?;
        }
        return list(op, parts, x.data_type());
    }
    let mut known = Vec::from_iter(x.shape().iter().map(|size| size.fixed()));
    known[axis] = if given.is_some() { None } else { Some(1) };
    if !keeps_axis {
        known.remove(axis);
    }
    let items = op.builder.layer(SplitToSequence::new(axis as i32).keep_axis(keeps_axis), &[x, sizes])?;
    Ok(Sequence { items, item_type: Type::Tensor(x.data_type(), ItemSizes::Ranked(known)) }.into_item())
}

/// The sizes of the parts of a total, all of which are `part` but for a shorter last one.
fn even_sizes<'b>(op: &Op<'b>, total: Dim, part: Dim) -> Result<Value<'b>> {
    require!(part.fixed().is_none_or(|part| part > 0), "its parts are empty");
    let count = op.builder.settled((total.clone() + &part - 1) / &part)?;
    let left = op.builder.eagerly(|| op.builder.iota(count, DataType::I64)?.mul(&part)?.sub_from(total))?;
    op.builder.eagerly(|| left.min(part))
}

/// A loop over the items of the operands that are sequences, which appends to one sequence for each result.
pub fn map<'b>(op: &Op<'b>) -> Result<Vec<Item<'b>>> {
    let (body, count) = (op.graph("body")?, Sequence::of(op.item(0)?)?.length()?);
    let operands = (0..op.input_count()).map(|position| op.item(position)?.packed()).collect::<Result<Vec<_>>>()?;
    let (operands, kinds): (Vec<_>, Vec<_>) = operands.into_iter().unzip();
    let empty = op.builder.constant(Tensor::from_sequence([])?)?;
    let result_kinds = RefCell::new(Vec::new());
    let shared = [operands, control::shared(op)?].concat();
    let results = Loop::counted(count, vec![empty; body.outputs.len()], shared, op.builder)?.add(|round| {
        let (operands, captured) = round.shared.split_at(kinds.len());
        let mut arguments = Vec::new();
        for (operand, kind) in unpack_all(operands, &kinds).into_iter().zip(&kinds) {
            arguments.push(if matches!(kind, Type::Sequence(_)) {
                Sequence::of(&operand)?.at(round.index)?
            } else {
                operand
            });
        }
        let captured = control::shared_in_round(op, captured, round.index)?;
        let items = control::tensors(&control::call(op, body, round.index.builder, &captured, arguments)?)?;
        result_kinds.replace(items.iter().map(|&item| Type::Sequence(type_of(item).into())).collect());
        let longer = round.carried.iter().zip(items).map(|(&so_far, item)| concat(&[so_far, sequence_of(item)?], 0));
        Ok(Outcome { condition: None, carried: longer.collect::<Result<_>>()?, scanned: Vec::new() })
    })?;
    Ok(unpack_all(&results, &result_kinds.borrow()))
}

pub fn optional<'b>(op: &Op<'b>) -> Result<Item<'b>> {
    let declared = op.attribute("type", Kind::Type)?.and_then(|attribute| attribute.declared.as_ref());
    if let Some(item) = op.optional_item(0) {
        return Ok(Item::Present(item.clone().into()));
    }
    let kind = declared.map(Type::read).transpose()?.flatten().ok_or_else(|| missing("type"))?;
    Item::empty(Type::Optional(kind.when_empty().into()), op.builder)
}

pub fn has_element<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    match op.optional_item(0) {
        Some(Item::Container(Container { value, kind: Type::Optional(_) })) => match value.constant() {
            Some(constant) => op.builder.number(constant.tensors()?.len(), DataType::Bool),
            None => value.cast(DataType::Bool),
        },
        other => op.builder.number(i32::from(other.is_some()), DataType::Bool),
    }
}

/// A tensor or a sequence counts as an optional that has it.
pub fn element<'b>(op: &Op<'b>) -> Result<Item<'b>> {
    match op.item(0)? {
        Item::Present(item) => Ok(Item::clone(item)),
        Item::Container(Container { value, kind: Type::Optional(kind) }) => only_item(value.unsqueeze(0)?, kind),
        other => Ok(other.clone()),
    }
}
