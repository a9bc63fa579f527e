//! Holds a session to the limit on memory while its shapes change.

use std::fmt::Display;

use ulna_core::{Budget, Error, Limit, Limits, Tensor};

use crate::compile::{Plan, Stage};

/// What one compilation has counted.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// For its own tensors.
    pub own: u64,
    /// For what all parts of a model share, such as the arena and the packed weights.
    pub pooled: u64,
}

impl From<&Budget> for Usage {
    fn from(budget: &Budget) -> Self {
        Self { own: budget.total() - budget.pooled(), pooled: budget.pooled() }
    }
}

/// Adds up the parts of one signature. Tensors keep their memory when they shrink, so each part counts at its largest.
pub struct MemoryBudget {
    limits: Limits,
    total: Usage,
}

impl MemoryBudget {
    pub fn new(limits: Limits, model: Usage) -> Self {
        Self { limits, total: model }
    }

    /// [`Self::admit`] for the operands and results of a stage of `outer`, whose segment is about to run as `inner`.
    /// `counted` has an entry for each of the outer plan's slots and buffers.
    pub fn admit_edges(&mut self, counted: &mut [u64], outer: &Plan, stage: &Stage, inner: &Plan) -> Result<(), Error> {
        for (slot, own) in stage.slots().zip(inner.lent_bytes()) {
            let counted = &mut counted[outer.memory_of(slot)];
            if own > *counted {
                self.admit(counted, Usage { own, pooled: 0 }, "the tensors of these shapes")?;
            }
        }
        Ok(())
    }

    /// [`Self::admit`] for copies of some tensors.
    pub fn admit_copies<'a>(
        &mut self,
        counted: &mut u64,
        sources: impl Iterator<Item = &'a Tensor>,
        what: &str,
    ) -> Result<(), Error> {
        let own = sources.map(|source| source.info().bytes() as u64).sum();
        self.admit(counted, Usage { own, pooled: 0 }, what)
    }

    /// Counts what a part is about to take. `counted` is the most that it has taken so far.
    pub fn admit(&mut self, counted: &mut u64, usage: Usage, what: impl Display) -> Result<(), Error> {
        let own = self.total.own.saturating_add(usage.own.saturating_sub(*counted));
        let pooled = self.total.pooled.max(usage.pooled);
        let bytes = own.saturating_add(pooled);
        self.limits.check(Limit::MemoryBytes, bytes, format_args!("with {what}, a total of {bytes} bytes"))?;
        (self.total, *counted) = (Usage { own, pooled }, usage.own.max(*counted));
        Ok(())
    }
}
