use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{Error, Limit, Limits};

/// Counts memory against [`Limits::memory_bytes`]. Its clones share one count, and the default has no limit.
#[derive(Clone, Debug, Default)]
pub struct Budget(Option<Arc<Mutex<Account>>>);

#[derive(Clone, Debug)]
struct Account {
    limits: Limits,
    held: u64,
    /// The largest scratch memory.
    scratch: u64,
    /// What each pool has of `held`.
    pools: Vec<(&'static str, u64)>,
}

impl Budget {
    /// A budget of which nothing is taken yet.
    pub fn new(limits: &Limits) -> Self {
        Self(Some(Arc::new(Mutex::new(Account { limits: *limits, held: 0, scratch: 0, pools: Vec::new() }))))
    }

    /// Counts bytes that stay for as long as the model or a session does. Call it before allocating them.
    pub fn hold(&self, bytes: u64, what: impl fmt::Display) -> Result<(), Error> {
        self.change(what, |account| account.take(bytes, 0))
    }

    /// Counts bytes that are freed before any other scratch memory is taken, so that only the largest amount counts.
    pub fn hold_scratch(&self, bytes: u64, what: impl fmt::Display) -> Result<(), Error> {
        self.change(what, |account| account.take(0, bytes))
    }

    /// Counts what a pool that several partitions share, such as an arena, has grown to. Only its largest size counts.
    pub fn hold_pool(&self, pool: &'static str, bytes: u64) -> Result<(), Error> {
        self.change(pool, |account| account.grow_pool(pool, bytes))
    }

    /// Counts the pools and the scratch memory of another budget as this one's.
    pub fn hold_pools_of(&self, other: &Self, what: impl fmt::Display) -> Result<(), Error> {
        let Some(other) = other.0.as_deref().map(|account| lock(account).clone()) else { return Ok(()) };
        self.change(what, |account| {
            account.take(0, other.scratch)?;
            other.pools.iter().try_for_each(|&(pool, bytes)| account.grow_pool(pool, bytes))
        })
    }

    /// Counts what something has grown to that keeps its memory when it shrinks. `counted` is its largest size so far.
    pub fn hold_growth(&self, counted: &mut u64, bytes: u64, what: impl fmt::Display) -> Result<(), Error> {
        if bytes > *counted {
            self.hold(bytes - *counted, what)?;
            *counted = bytes;
        }
        Ok(())
    }

    /// A budget that begins with the same count, and goes on by itself.
    #[must_use]
    pub fn fork(&self) -> Self {
        Self(self.0.as_deref().map(|account| Arc::new(Mutex::new(lock(account).clone()))))
    }

    /// Refuses what [`Self::hold`] would refuse, but counts nothing.
    pub fn check(&self, bytes: u64, what: impl fmt::Display) -> Result<(), Error> {
        self.change(what, |account| account.total_with(bytes, 0).map(drop))
    }

    /// The limits that it was made with, if any.
    pub fn limits(&self) -> Option<Limits> {
        self.0.as_deref().map(|account| lock(account).limits)
    }

    /// The bytes that are counted.
    pub fn total(&self) -> u64 {
        self.0.as_deref().map(lock).map_or(0, |account| account.held.saturating_add(account.scratch))
    }

    /// The counted bytes that are neither in a pool nor scratch memory, and so are not shared with other partitions.
    pub fn unpooled(&self) -> u64 {
        let Some(account) = self.0.as_deref().map(lock) else { return 0 };
        account.held - account.pools.iter().map(|&(_, bytes)| bytes).sum::<u64>()
    }

    fn change(
        &self,
        what: impl fmt::Display,
        change: impl FnOnce(&mut Account) -> Result<(), u64>,
    ) -> Result<(), Error> {
        let Some(mut account) = self.0.as_deref().map(lock) else { return Ok(()) };
        let Err(total) = change(&mut account) else { return Ok(()) };
        account.limits.check(Limit::MemoryBytes, total, format_args!("with {what}, a total of {total} bytes"))
    }
}

impl Account {
    /// The total that there would be, as an error if it is past the limit.
    fn total_with(&self, held: u64, scratch: u64) -> Result<u64, u64> {
        let total = self.held.saturating_add(held).saturating_add(self.scratch.max(scratch));
        if total > self.limits.memory_bytes { Err(total) } else { Ok(total) }
    }

    fn grow_pool(&mut self, pool: &'static str, bytes: u64) -> Result<(), u64> {
        let known = self.pools.iter().position(|&(name, _)| name == pool).unwrap_or_else(|| {
            self.pools.push((pool, 0));
            self.pools.len() - 1
        });
        let growth = bytes.saturating_sub(self.pools[known].1);
        self.take(growth, 0)?;
        self.pools[known].1 += growth;
        Ok(())
    }

    /// Refuses with the total that there would be.
    fn take(&mut self, held: u64, scratch: u64) -> Result<(), u64> {
        self.total_with(held, scratch)?;
        self.held = self.held.saturating_add(held);
        self.scratch = self.scratch.max(scratch);
        Ok(())
    }
}

fn lock(account: &Mutex<Account>) -> MutexGuard<'_, Account> {
    account.lock().unwrap_or_else(PoisonError::into_inner)
}
