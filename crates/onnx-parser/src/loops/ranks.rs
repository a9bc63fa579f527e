//! Loops whose body gives a carried value another rank than it starts with, as when a sum starts as the scalar 0.
//!
//! A `While` layer keeps all ranks. So the first round is peeled off, and the layer starts with what that round gives.

use std::marker::PhantomData;

use ulna_core::{DataType, MAX_RANK};
use ulna_import::Result;

use super::{Body, Count, Loop, MayReshape, Outcome, Round, Translated};
use crate::value::{Value, concat};

/// In so many rounds, the ranks of one loop may change.
pub const MOST_CHANGES: usize = MAX_RANK;

impl<'b> Loop<'b> {
    pub(super) fn with_steady_ranks(
        &self,
        body: Body<'_, 'b>,
        may_reshape: MayReshape<'_>,
        changes_left: usize,
    ) -> Result<Vec<Value<'b>>> {
        let ranks = match self.translate(body, Count::MayBeHuge)? {
            Translated::Results(results) => return Ok(results),
            Translated::OtherRanks(ranks) => ranks,
        };
        supported_if!(changes_left > 0, "each round changes the rank of a carried value");
        let starts = self.starts()?;
        match starts.as_float() {
            Some(0.0) => return self.without_rounds(body),
            Some(_) => {}
            None => {
                // There may be no round to peel off.
                if let Some(carried) = self.first_values_with(&ranks, may_reshape)? {
                    return Self { carried, ..self.clone() }.with_steady_ranks(body, may_reshape, changes_left - 1);
                }
                starts.builder.assume_flag(starts, true, "it runs the round that changes a rank")?;
            }
        }
        self.peel(body, may_reshape, changes_left - 1)
    }

    /// The first carried values in other ranks, if all that must change have one element and may be reshaped.
    fn first_values_with(&self, ranks: &[usize], may_reshape: MayReshape<'_>) -> Result<Option<Vec<Value<'b>>>> {
        let mut values = Vec::new();
        for (position, (&value, &rank)) in self.carried.iter().zip(ranks).enumerate() {
            if value.rank() == rank {
                values.push(value);
            } else if value.is_single() && may_reshape(position)? {
                values.push(value.reshape(vec![1.into(); rank])?);
            } else {
                return Ok(None);
            }
        }
        Ok(Some(values))
    }

    /// Adds the layers of the first round to the outer graph.
    fn first_round(&self, body: Body<'_, 'b>) -> Result<Outcome<'b>> {
        let index = self.count.builder.number(0, DataType::I64)?;
        body(Round { index, carried: self.carried.clone(), shared: self.shared.clone(), outer: PhantomData })
    }

    fn without_rounds(&self, body: Body<'_, 'b>) -> Result<Vec<Value<'b>>> {
        let mut results = self.carried.clone();
        for value in self.first_round(body)?.scanned {
            results.push(value.builder.zeros([dims![0], value.dims()].concat(), value.data_type())?);
        }
        Ok(results)
    }

    fn peel(&self, body: Body<'_, 'b>, may_reshape: MayReshape<'_>, changes_left: usize) -> Result<Vec<Value<'b>>> {
        let Outcome { condition, carried, scanned } = self.first_round(body)?;
        let rest = Self { count: self.count.sub(1)?, condition, carried, shared: self.shared.clone() };
        let later_body: Body<'_, 'b> = &|round| body(Round { index: round.index.add(1)?, ..round });
        let mut results = rest.with_steady_ranks(later_body, may_reshape, changes_left)?;
        for (later, first) in results.iter_mut().skip(self.carried.len()).zip(scanned) {
            // Without a further round, the later sizes may be unknown.
            let shaped = later.reshape([vec![later.size(0)?], first.dims()].concat())?;
            *later = concat(&[first.unsqueeze(0)?, shaped], 0)?;
        }
        Ok(results)
    }
}
