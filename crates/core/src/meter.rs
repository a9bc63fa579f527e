use std::fmt;

use crate::{Error, Limit, Limits};

/// Counts layers, loop iterations and work against their [`Limits`]. A [`Budget`](crate::Budget) counts memory.
#[derive(Clone, Debug)]
pub struct Meter {
    limits: Limits,
    /// For each of [`Limit::ALL`].
    spent: [u64; Limit::ALL.len()],
}

impl Meter {
    /// A meter that has counted nothing yet.
    pub fn new(limits: &Limits) -> Self {
        Self { limits: *limits, spent: [0; Limit::ALL.len()] }
    }

    /// What has been counted.
    pub fn spent(&self, limit: Limit) -> u64 {
        self.spent[limit as usize]
    }

    /// Counts an amount, and leaves the check for later.
    #[inline]
    pub fn add(&mut self, limit: Limit, amount: u64) {
        self.spent[limit as usize] = self.spent(limit).saturating_add(amount);
    }

    /// Refuses `what` if a further amount would not fit, and counts nothing.
    pub fn check(&self, limit: Limit, further: u64, what: impl fmt::Display) -> Result<(), Error> {
        self.limits.check(limit, self.spent(limit).saturating_add(further), what)
    }

    /// Counts an amount, and refuses `what` if it does not fit.
    pub fn spend(&mut self, limit: Limit, amount: u64, what: impl fmt::Display) -> Result<(), Error> {
        self.add(limit, amount);
        self.check(limit, 0, what)
    }
}
