//! Loop.

use std::cell::RefCell;

use ulna_core::DataType;
use ulna_import::Result;

use super::control::{call, captured, shared, shared_in_round, tensors};
use super::ranks;
use crate::item::{Item, pack_all, unpack_all};
use crate::loops::{Loop, Outcome};
use crate::operator::Op;
use crate::schema::Graph;
use crate::types::Type;
use crate::value::{Value, stack};

const MOST_UNROLLED_ROUNDS: f32 = 256.0;

pub fn repeat<'b>(op: &Op<'b>) -> Result<Vec<Item<'b>>> {
    let body = op.graph("body")?;
    let count = op.optional(0)?.map(Value::scalar).transpose()?;
    let condition = op.optional(1)?.map(Value::scalar).transpose()?.and_then(unless_true);
    let first = (2..op.input_count()).map(|position| op.item(position).cloned()).collect::<Result<Vec<_>>>()?;
    if tensors(&first).is_err()
        && let Some(results) = unroll(op, body, count, condition, first.clone())?
    {
        return Ok(results);
    }
    let (carried, first_kinds): (Vec<_>, Vec<_>) = pack_all(&first)?.into_iter().unzip();
    let kinds_in_a_round =
        Vec::from_iter(first_kinds.iter().enumerate().map(|(at, kind)| in_any_round(body, at, kind)));
    let last_kinds = RefCell::new(first_kinds);
    let is_endless = count.is_none() && condition.is_none();
    let count = count.map_or_else(|| op.builder.number(i64::MAX, DataType::I64), Ok)?;
    let may_start_in_other_rank = |carried: usize| {
        let input = body.inputs.get(carried + 2).map(|port| &port.name);
        ranks::may_change_leading_axes(op, input.into_iter().chain(op.node.outputs.get(carried)))
    };
    let results =
        Loop { count, condition, carried, shared: shared(op)? }.add_reshaping(&may_start_in_other_rank, |round| {
            let carried = unpack_all(&round.carried, &kinds_in_a_round);
            let (condition, carried, scanned) = call_round(op, body, round.index, &round.shared, carried)?;
            // In a round that is peeled off, the condition may be constant only because the index is.
            let is_peeled = round.index.constant().is_some();
            supported_if!(condition.is_some() || !is_endless || is_peeled, "it never ends");
            let (carried, kinds): (Vec<_>, Vec<_>) = pack_all(&carried)?.into_iter().unzip();
            for (so_far, kind) in last_kinds.borrow_mut().iter_mut().zip(&kinds) {
                *so_far = so_far.join(kind)?;
            }
            Ok(Outcome { condition, carried, scanned })
        })?;
    let (carried, scanned) = results.split_at(first.len());
    Ok(unpack_all(carried, &last_kinds.borrow()).into_iter().chain(scanned.iter().copied().map(Item::from)).collect())
}

/// The type of a carried value in the body. A later round may find other sizes in a sequence than the first does, and only
/// the body's declaration can tell the rank of what an empty one will hold.
fn in_any_round(body: &Graph, carried: usize, first: &Type) -> Type {
    let declared = body.inputs.get(carried + 2).and_then(|port| Type::read(port.declared.as_ref()?).ok()?);
    let joined = declared.and_then(|declared| first.join(&declared.when_empty()).ok());
    joined.as_ref().unwrap_or(first).with_any_sizes()
}

fn unless_true(condition: Value<'_>) -> Option<Value<'_>> {
    (condition.as_float() != Some(1.0)).then_some(condition)
}

/// One round of a Loop: whether another may follow, what it carries on, and what it adds to the results.
fn call_round<'i>(
    op: &Op<'i>,
    body: &'i Graph,
    index: Value<'i>,
    shared: &[Value<'i>],
    carried: Vec<Item<'i>>,
) -> Result<(Option<Value<'i>>, Vec<Item<'i>>, Vec<Value<'i>>)> {
    let (count, goes_on) = (carried.len(), index.builder.number(1, DataType::Bool)?);
    let leading = vec![as_declared(body, 0, index)?.into(), as_declared(body, 1, goes_on)?.into()];
    let results = call(op, body, index.builder, &shared_in_round(op, shared, index)?, [leading, carried].concat())?;
    require!(results.len() > count, "its body gives too few values");
    Ok((unless_true(results[0].tensor()?.scalar()?), results[1..=count].to_vec(), tensors(&results[count + 1..])?))
}

/// The counter or the flag of a Loop, which is a vector of one if its body declares it with any axis.
fn as_declared<'i>(body: &Graph, position: usize, scalar: Value<'i>) -> Result<Value<'i>> {
    let shape = body.inputs.get(position).and_then(|port| port.declared.as_ref()?.tensor.as_ref()?.shape.as_ref());
    if shape.is_some_and(|shape| !shape.dimensions.is_empty()) { scalar.unsqueeze(0) } else { Ok(scalar) }
}

/// Keeps the sequences of a short loop as lists of tensors. `None` if its rounds are too many, or are not known.
fn unroll<'b>(
    op: &Op<'b>,
    body: &'b Graph,
    count: Option<Value<'b>>,
    mut condition: Option<Value<'b>>,
    mut carried: Vec<Item<'b>>,
) -> Result<Option<Vec<Item<'b>>>> {
    let count = count.and_then(Value::as_float).unwrap_or(f32::INFINITY);
    if count > MOST_UNROLLED_ROUNDS {
        return Ok(None);
    }
    let mut rounds = Vec::new();
    for index in 0..count as i64 {
        match condition.map(Value::as_float) {
            Some(Some(0.0)) => break,
            Some(None) => return Ok(None),
            _ => {}
        }
        let scanned;
        (condition, carried, scanned) =
            call_round(op, body, op.builder.number(index, DataType::I64)?, &captured(op), carried)?;
        rounds.push(scanned);
    }
    // Without a round, only the body's translation can tell the scanned values.
    let Some(first) = rounds.first() else { return Ok(None) };
    for position in 0..first.len() {
        carried.push(stack(&Vec::from_iter(rounds.iter().map(|scanned| scanned[position])), 0)?.into());
    }
    Ok(Some(carried))
}
