use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use crate::{Error, Limit, Limits};

/// Counts memory against [`Limits::memory_bytes`]. Its clones share one count, and the default has no limit.
#[derive(Clone, Debug, Default)]
pub struct Budget(Option<Arc<Mutex<Account>>>);

#[derive(Clone, Copy, Debug)]
struct Account {
    limits: Limits,
    held: u64,
    /// The largest scratch memory.
    scratch: u64,
}

impl Budget {
    /// A budget of which nothing is taken yet.
    pub fn new(limits: &Limits) -> Self {
        Self(Some(Arc::new(Mutex::new(Account { limits: *limits, held: 0, scratch: 0 }))))
    }

    /// Counts bytes that stay for as long as the model or a session does. Call it before allocating them.
    pub fn hold(&self, bytes: u64, what: impl fmt::Display) -> Result<(), Error> {
        self.change(what, |account| account.held = account.held.saturating_add(bytes))
    }

    /// Counts bytes that are freed before any other scratch memory is taken, so that only the largest amount counts.
    pub fn hold_scratch(&self, bytes: u64, what: impl fmt::Display) -> Result<(), Error> {
        self.change(what, |account| account.scratch = account.scratch.max(bytes))
    }

    fn change(&self, what: impl fmt::Display, change: impl FnOnce(&mut Account)) -> Result<(), Error> {
        let Some(shared) = &self.0 else { return Ok(()) };
        let mut account = shared.lock().unwrap_or_else(PoisonError::into_inner);
        let mut changed = *account;
        change(&mut changed);
        let total = changed.held.saturating_add(changed.scratch);
        changed.limits.check(Limit::MemoryBytes, total, format_args!("with {what}, a total of {total} bytes"))?;
        *account = changed;
        Ok(())
    }
}
