//! One session's arena and workers. Its partitions run one at a time, so they all use the same.

use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use ulna_core::{Budget, Error};

use crate::chain::LONGEST_CHAIN;
use crate::memory::{Allocator, Block};
use crate::workers::{Helpers, Workers};

/// The most that an arena gets to spare, unless a quarter of it is more. Address space may be scarce.
const AMPLE_HEADROOM: usize = 64 << 20;

/// What a program needs of a workspace.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Footprint {
    pub arena_bytes: usize,
    /// For each worker.
    pub scratch_bytes: usize,
    pub workers: usize,
}

impl Footprint {
    /// What serves both.
    pub fn union(self, other: Self) -> Self {
        Self {
            arena_bytes: self.arena_bytes.max(other.arena_bytes),
            scratch_bytes: self.scratch_bytes.max(other.scratch_bytes),
            workers: self.workers.max(other.workers),
        }
    }

    /// With room to spare in what has grown since `before`. That costs address space and at most a huge page, whereas
    /// a new workspace has all its pages faulted in again.
    pub fn with_headroom(self, before: Self) -> Self {
        let grown = |now: usize, before: usize, spare| if now > before { now.saturating_add(spare) } else { now };
        let Self { arena_bytes, scratch_bytes, .. } = self;
        // The arena follows the inputs' sizes, whereas scratch memory stops growing once blocks fill the cache.
        let spare = arena_bytes.saturating_mul(3).min(AMPLE_HEADROOM).max(arena_bytes / 4);
        Self {
            arena_bytes: grown(arena_bytes, before.arena_bytes, spare),
            scratch_bytes: grown(scratch_bytes, before.scratch_bytes, scratch_bytes / 2),
            workers: self.workers,
        }
    }

    pub fn bytes(self) -> usize {
        self.arena_bytes + self.workers * self.scratch_bytes
    }
}

/// What belongs to one worker.
#[repr(align(128))]
pub struct WorkerScratch {
    /// The bands of the current chain, and after them the operations' scratch memory.
    pub memory: Block,
    /// The elements that each band holds. Neighbouring tasks overlap, so the next one may find some of its own there.
    pub held: [Range<usize>; LONGEST_CHAIN],
    /// The [`Workspace::epoch`] for which that is true.
    pub epoch: u64,
    /// The time spent in each operation, while profiling.
    pub times: Vec<Duration>,
}

pub struct Workspace {
    pub footprint: Footprint,
    pub arena: Block,
    pub scratch: Vec<Mutex<WorkerScratch>>,
    pub workers: Workers,
    /// Counts the chains that have been started.
    pub epoch: u64,
}

impl Workspace {
    pub fn new(footprint: Footprint, helpers: Helpers) -> Result<Self, Error> {
        let mut allocator = allocator_for(footprint.bytes());
        Ok(Self {
            scratch: take_scratch(&mut allocator, footprint)?,
            arena: allocator.take(footprint.arena_bytes)?,
            workers: Workers::new(footprint.workers, helpers),
            footprint,
            epoch: 0,
        })
    }

    /// Makes room for a program. A part that is large enough stays, as its pages have been faulted in.
    pub fn grow(&mut self, needs: Footprint, helpers: &Helpers) -> Result<(), Error> {
        let has = self.footprint;
        let needs = has.union(needs);
        if needs == has {
            return Ok(());
        }
        // While a session is being made, nothing has been touched, and one mapping for all makes the most of huge pages.
        if self.epoch == 0 {
            *self = Self::new(needs, helpers.clone())?;
            return Ok(());
        }
        // A session that grows after it has run is likely to grow again.
        let needs = needs.with_headroom(has);
        if needs.arena_bytes > has.arena_bytes {
            self.arena = allocator_for(needs.arena_bytes).take(needs.arena_bytes)?;
        }
        if needs.scratch_bytes > has.scratch_bytes || needs.workers > has.workers {
            self.scratch = take_scratch(&mut allocator_for(needs.workers * needs.scratch_bytes), needs)?;
        }
        if needs.workers > has.workers {
            self.workers = Workers::new(needs.workers, helpers.clone());
        }
        self.footprint = needs;
        Ok(())
    }
}

fn allocator_for(bytes: usize) -> Allocator {
    let mut allocator = Allocator::default();
    // The programs have counted this memory already.
    allocator.expect(bytes, &Budget::default());
    allocator
}

fn take_scratch(allocator: &mut Allocator, footprint: Footprint) -> Result<Vec<Mutex<WorkerScratch>>, Error> {
    let mut all = Vec::new();
    for _ in 0..footprint.workers {
        let memory = allocator.take(footprint.scratch_bytes)?;
        all.push(Mutex::new(WorkerScratch { memory, held: Default::default(), epoch: 0, times: Vec::new() }));
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_has_grown_gets_headroom_and_a_large_arena_gets_less() {
        let footprint = |arena: usize, scratch_bytes| Footprint { arena_bytes: arena << 20, scratch_bytes, workers: 2 };
        for (needed, taken) in [(1, 1), (2, 8), (100, 164), (400, 500)] {
            assert!(footprint(needed, 64).with_headroom(footprint(1, 64)) == footprint(taken, 64), "{needed} MiB");
        }
        assert!(footprint(1, 128).with_headroom(footprint(1, 64)) == footprint(1, 192));
    }
}
