//! Scanned values of a loop whose number of rounds is not known before it ends.
//!
//! Appending in each round would copy all earlier rounds. So the loop runs in chunks, each as long as all before it. An inner
//! loop writes a chunk's values in place, and an outer one appends the chunks.

use std::marker::PhantomData;

use ulna_core::{DataType, Dim, TensorInfo};
use ulna_import::Result;

use super::{Body, Count, Loop, Outcome, Round};
use crate::value::{Value, concat};

/// The first chunk has at most so many rounds, and unless it has only one, at most so many bytes.
const FIRST_ROUNDS: usize = 256;
const FIRST_BYTES: usize = 256 << 10;

impl<'b> Loop<'b> {
    /// Like [`Self::add`], for a body whose scanned values are `scanned`.
    pub(super) fn in_chunks(&self, body: Body<'_, 'b>, scanned: &[TensorInfo]) -> Result<Vec<Value<'b>>> {
        let builder = self.count.builder;
        let bytes = scanned.iter().map(|info| info.fixed_bytes().unwrap_or(FIRST_BYTES)).fold(1, usize::saturating_add);
        let first_rounds = (FIRST_BYTES / bytes).clamp(1, FIRST_ROUNDS);

        // It carries the number of rounds so far, the loop's own values, and the scanned ones so far.
        let mut carried = [vec![builder.number(0, DataType::I64)?], self.carried.clone()].concat();
        for info in scanned {
            let sizes = info.dims().iter().map(|&size| Dim::from(size)).collect();
            carried.push(builder.zeros([dims![0], sizes].concat(), info.data_type())?);
        }
        let mut starts = self.count.greater(0)?;
        if let Some(condition) = self.condition {
            starts = starts.and(condition)?;
        }
        let chunks = Self {
            count: builder.number(i64::MAX, DataType::I64)?,
            condition: Some(starts),
            carried,
            shared: [vec![self.count], self.shared.clone()].concat(),
        };
        let mut results = chunks.add(|round| next_chunk(round, body, self.carried.len(), first_rounds))?;
        results.remove(0);
        Ok(results)
    }
}

/// A round of the outer loop. `states` is the number of values that `body` carries.
fn next_chunk<'i, 'b>(
    round: Round<'i, 'b>,
    body: Body<'_, 'b>,
    states: usize,
    first_rounds: usize,
) -> Result<Outcome<'i>> {
    let (done, most) = (round.carried[0], round.shared[0]);
    let (carried, lists) = round.carried[1..].split_at(states);
    // It carries the number of rounds so far, whether the body wants another, and the body's own values.
    let chunk = Loop {
        count: done.max(first_rounds)?.min(most.sub(done)?)?,
        condition: None,
        carried: [&[done, done.builder.number(1, DataType::Bool)?], carried].concat(),
        shared: round.shared[1..].to_vec(),
    };
    let results = chunk.translate(&|inner| next_round(inner, body), Count::OfChunk)?;
    let (done, goes_on) = (results[0], results[1]);
    let (carried, parts) = results[2..].split_at(states);

    let mut next = [&[done], carried].concat();
    for (&list, &part) in lists.iter().zip(parts) {
        next.push(concat(&[list, part], 0)?);
    }
    Ok(Outcome { condition: Some(goes_on.and(done.less(most)?)?), carried: next, scanned: Vec::new() })
}

/// A round of the inner loop.
fn next_round<'j, 'b: 'j>(round: Round<'j, '_>, body: Body<'_, 'b>) -> Result<Outcome<'j>> {
    let index = round.carried[0];
    let own = Round { index, carried: round.carried[2..].to_vec(), shared: round.shared, outer: PhantomData };
    let Outcome { condition, carried, scanned } = body(own)?;
    let goes_on = condition.unwrap_or(round.carried[1]);
    Ok(Outcome { condition, carried: [vec![index.add(1)?, goes_on], carried].concat(), scanned })
}
