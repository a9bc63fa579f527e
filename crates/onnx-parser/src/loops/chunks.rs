//! Scanned values of a loop whose number of rounds is not known before it ends.
//!
//! Appending in each round would copy all earlier rounds. So the loop runs in chunks, each as long as all before it. An inner
//! loop writes a chunk's values in place, and an outer one appends the chunks.

use std::marker::PhantomData;

use ulna_core::{DataType, Dim, TensorInfo};
use ulna_import::Result;

use super::{Body, Count, Loop, Outcome, Round, Translated};
use crate::value::{Value, concat};

/// The first chunk has at most so many rounds, and unless it has only one, at most so many bytes.
const FIRST_ROUNDS: usize = 256;
const FIRST_BYTES: usize = 256 << 10;

const CARRIED: &str = "a loop gives back all that it carries";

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
        let chunks = Self {
            count: builder.number(i64::MAX, DataType::I64)?,
            condition: Some(self.starts()?),
            carried,
            shared: [vec![self.count], self.shared.clone()].concat(),
        };
        let results = chunks.add(|round| next_chunk(round, body, self.carried.len(), first_rounds))?;
        let (_rounds, own) = results.split_first().expect(CARRIED);
        Ok(own.to_vec())
    }
}

/// What the inner loop carries.
struct Progress<'i> {
    /// The number of rounds so far, of all chunks.
    rounds: Value<'i>,
    /// Whether the body wants another.
    goes_on: Value<'i>,
    /// The body's own values.
    values: Vec<Value<'i>>,
}

impl<'i> Progress<'i> {
    fn from_list(list: &[Value<'i>]) -> Self {
        let (&[rounds, goes_on], values) = list.split_first_chunk().expect(CARRIED);
        Self { rounds, goes_on, values: values.to_vec() }
    }

    fn into_list(self) -> Vec<Value<'i>> {
        [vec![self.rounds, self.goes_on], self.values].concat()
    }
}

/// A round of the outer loop. `states` is the number of values that `body` carries.
fn next_chunk<'i, 'b>(
    round: Round<'i, 'b>,
    body: Body<'_, 'b>,
    states: usize,
    first_rounds: usize,
) -> Result<Outcome<'i>> {
    let (&rounds, own) = round.carried.split_first().expect(CARRIED);
    let (values, lists) = own.split_at(states);
    let (&most_rounds, shared) = round.shared.split_first().expect("the count comes first");
    let before = Progress { rounds, goes_on: rounds.builder.number(1, DataType::Bool)?, values: values.to_vec() };
    let chunk = Loop {
        count: rounds.max(first_rounds)?.min(most_rounds.sub(rounds)?)?,
        condition: None,
        carried: before.into_list(),
        shared: shared.to_vec(),
    };
    let Translated::Results(results) = chunk.translate(&|inner| next_round(inner, body), Count::OfChunk)? else {
        return Err(unsupported!("the rank of a carried value depends on its sizes"));
    };
    let (carried, parts) = results.split_at(chunk.carried.len());
    let after = Progress::from_list(carried);

    let condition = after.goes_on.and(after.rounds.less(most_rounds)?)?;
    let mut next = [vec![after.rounds], after.values].concat();
    for (&list, &part) in lists.iter().zip(parts) {
        next.push(concat(&[list, part], 0)?);
    }
    Ok(Outcome { condition: Some(condition), carried: next, scanned: Vec::new() })
}

/// A round of the inner loop.
fn next_round<'j, 'b: 'j>(round: Round<'j, '_>, body: Body<'_, 'b>) -> Result<Outcome<'j>> {
    let before = Progress::from_list(&round.carried);
    let own = Round { index: before.rounds, carried: before.values, shared: round.shared, outer: PhantomData };
    let Outcome { condition, carried, scanned } = body(own)?;
    let after =
        Progress { rounds: before.rounds.add(1)?, goes_on: condition.unwrap_or(before.goes_on), values: carried };
    Ok(Outcome { condition, carried: after.into_list(), scanned })
}
