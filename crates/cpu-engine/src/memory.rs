//! Aligned memory for packed weights and for a session's arena.

use std::ops::{Deref, DerefMut};
use std::slice;
use std::sync::Arc;

use memmap2::{MmapMut, MmapRaw};
use ulna_core::{Budget, Error};

/// The alignment of everything that the engine allocates: a cache line.
pub const ALIGNMENT: usize = 64;
const HUGE_PAGE: usize = 2 << 20;
/// A model may have thousands of partitions that need less than this, and so they get little room to spare.
const SMALL: usize = 64 << 10;

pub fn aligned(bytes: usize) -> usize {
    bytes.next_multiple_of(ALIGNMENT)
}

/// Hands out pieces of a few large mappings. These can be backed by huge pages, which saves page faults at load time
/// and TLB misses ever after.
pub struct Allocator {
    mapping: Option<Arc<MmapRaw>>,
    used: usize,
    expected: usize,
    budget: Budget,
}

impl Allocator {
    /// An allocator from which about `expected` bytes will be taken, each counted in the budget.
    pub fn new(expected: usize, budget: Budget) -> Self {
        Self { mapping: None, used: 0, expected, budget }
    }

    /// Zeroed bytes.
    pub fn take(&mut self, len: usize) -> Result<Block, Error> {
        self.budget.hold(len as u64, "packed weights")?;
        #[cfg(feature = "checks")]
        if crate::checks::fence::is_fenced() {
            return Ok(Block(Place::Fenced(vec![0; len])));
        }
        let mapping = match &self.mapping {
            Some(mapping) if len <= mapping.len() - self.used => Arc::clone(mapping),
            _ => self.map(len)?,
        };
        let start = self.used;
        self.used = aligned(start + len);
        self.expected = self.expected.saturating_sub(len);
        Ok(Block(Place::Piece { mapping, start, len }))
    }

    pub fn copy(&mut self, bytes: &[u8]) -> Result<Block, Error> {
        let mut block = self.take(bytes.len())?;
        block.copy_from_slice(bytes);
        Ok(block)
    }

    fn map(&mut self, least: usize) -> Result<Arc<MmapRaw>, Error> {
        let wanted = least.max(self.expected);
        // Pages that are never touched cost nothing, so there is room to spare for an alignment and for a low estimate.
        let small = wanted < SMALL && self.mapping.is_none();
        let size = aligned(wanted.saturating_add(if small { wanted + 4096 } else { 2 * HUGE_PAGE }));
        let mapping = MmapMut::map_anon(size).map_err(|_| Error::OutOfMemory(wanted))?;
        self.used = if small { 0 } else { mapping.as_ptr().align_offset(HUGE_PAGE) };
        #[cfg(target_os = "linux")]
        if wanted >= HUGE_PAGE {
            // Only a hint: without huge pages all is merely slower.
            let _ = mapping.advise_range(memmap2::Advice::HugePage, self.used, wanted / HUGE_PAGE * HUGE_PAGE);
        }
        Ok(Arc::clone(self.mapping.insert(Arc::new(mapping.into()))))
    }
}

/// Bytes that have one owner.
pub struct Block(Place);

enum Place {
    Piece {
        mapping: Arc<MmapRaw>,
        start: usize,
        len: usize,
    },
    #[cfg(feature = "checks")]
    Fenced(Vec<u8>),
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            // SAFETY: the piece lies within the mapping, which `self` keeps alive, and no other block overlaps it.
            Place::Piece { mapping, start, len } => unsafe {
                slice::from_raw_parts(mapping.as_ptr().add(*start), *len)
            },
            #[cfg(feature = "checks")]
            Place::Fenced(bytes) => bytes,
        }
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            // SAFETY: as for `deref`, and `self` is borrowed mutably.
            Place::Piece { mapping, start, len } => unsafe {
                slice::from_raw_parts_mut(mapping.as_mut_ptr().add(*start), *len)
            },
            #[cfg(feature = "checks")]
            Place::Fenced(bytes) => bytes,
        }
    }
}
