//! Scan: a loop over the slices of some tensors.

use ulna_import::Result;

use super::control::{call, shared, shared_in_round, tensors};
use crate::item::Item;
use crate::loops::{Loop, Outcome};
use crate::operator::Op;
use crate::value::{Value, resolve};

pub fn scan<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    if !op.since(9) {
        return scan_batch(op);
    }
    op.ignore(&["scan_output_axes", "scan_output_directions"]);
    let mut states = op.inputs_from(0)?;
    let count = state_count(op, states.len())?;
    let mut sequences = states.split_off(count);
    for (at, x) in sequences.iter_mut().enumerate() {
        *x = x.move_axis(x.axis(listed(op, "scan_input_axes", at)?)?, 0)?;
        if listed(op, "scan_input_directions", at)? != 0 {
            *x = x.reverse(0)?;
        }
    }
    let mut results = along_first_axis(op, states, &sequences, &shared(op)?)?;
    for (at, x) in results[count..].iter_mut().enumerate() {
        let axis = resolve(listed(op, "scan_output_axes", at)?, x.rank())?;
        if listed(op, "scan_output_directions", at)? != 0 {
            *x = x.reverse(0)?;
        }
        *x = x.move_axis(0, axis)?;
    }
    Ok(results)
}

/// How many of the operands are not scanned.
fn state_count(op: &Op<'_>, operands: usize) -> Result<usize> {
    Ok(operands.checked_sub(op.count("num_scan_inputs", None)?).ok_or("it has too few operands")?)
}

/// An entry of an attribute that lists a number for each scanned value, or else 0.
fn listed(op: &Op<'_>, name: &'static str, position: usize) -> Result<i64> {
    Ok(op.integers(name)?.and_then(|list| list.get(position).copied()).unwrap_or(0))
}

/// The last states, and then the scanned results.
fn along_first_axis<'b>(
    op: &Op<'b>,
    states: Vec<Value<'b>>,
    sequences: &[Value<'b>],
    shared: &[Value<'b>],
) -> Result<Vec<Value<'b>>> {
    let (body, rounds) = (op.graph("body")?, sequences[0].size(0)?);
    let mut read = sequences.iter().map(|x| x.split_axis(0, vec![rounds.clone()])).collect::<Result<Vec<_>>>()?;
    read.extend(shared);
    Loop::counted(rounds, states, read, sequences[0].builder)?.add(|round| {
        let (sequences, shared) = round.shared.split_at(sequences.len());
        let mut arguments: Vec<_> = round.carried.iter().copied().map(Item::from).collect();
        for sequence in sequences {
            arguments.push(sequence.gather(0, round.index)?.into());
        }
        let results = call(op, body, round.index.builder, &shared_in_round(op, shared, round.index)?, arguments)?;
        let (carried, scanned) =
            results.split_at_checked(round.carried.len()).ok_or("its body gives too few values")?;
        Ok(Outcome { condition: None, carried: tensors(carried)?, scanned: tensors(scanned)? })
    })
}

/// In opset 8, each operand has a batch axis first, and each entry of the batch may have a length of its own.
fn scan_batch<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    let (lengths, operands) = (op.optional(0)?, op.inputs_from(1)?);
    let (states, count) = (state_count(op, operands.len())?, operands.len());
    let batch = operands[states].size(0)?;
    let mut read = operands.iter().map(|x| x.split_axis(0, vec![batch.clone()])).collect::<Result<Vec<_>>>()?;
    read.extend(lengths);
    read.extend(shared(op)?);
    Loop::counted(batch, Vec::new(), read, op.builder)?.add(|round| {
        let (batched, shared) = round.shared.split_at(count + usize::from(lengths.is_some()));
        let mut own = batched.iter().map(|x| x.gather(0, round.index)).collect::<Result<Vec<_>>>()?;
        let longest = own[states].size(0)?;
        let length = own.drain(count..).next().map(Value::number).transpose()?;
        let mut sequences = own.split_off(states);
        for (at, x) in sequences.iter_mut().enumerate() {
            if let Some(length) = &length {
                *x = x.slice(0, 0, length)?;
            }
            if listed(op, "directions", at)? != 0 {
                *x = x.reverse(0)?;
            }
        }
        // With this index, no two rounds of the inner loop have the same random counter.
        let shared = shared_in_round(op, shared, round.index.mul(&longest)?)?;
        let mut scanned = along_first_axis(op, own, &sequences, &shared)?;
        for x in &mut scanned[states..] {
            *x = x.fit(0, longest.clone(), 0.0)?;
        }
        Ok(Outcome { condition: None, carried: Vec::new(), scanned })
    })
}
