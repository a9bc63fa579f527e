//! Aligned memory for packed weights and for a session's arena.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::slice;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, cast_slice};
use memmap2::{MmapMut, MmapRaw};
use ulna_core::{Budget, Error};

pub const CACHE_LINE: usize = 64;
/// That of everything that the engine allocates.
pub const ALIGNMENT: usize = CACHE_LINE;
/// How far ahead a GEMV asks for weights. One core's hardware prefetcher reaches only about 60% of its bandwidth. Layers
/// are packed in the order in which they run, so the end of one fetches the start of the next.
pub const STREAM_PREFETCH_BYTES: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;
/// A first mapping below this size gets little room to spare, so that a tiny model stays tiny.
const SMALL: usize = 64 << 10;

pub fn aligned(bytes: usize) -> usize {
    bytes.next_multiple_of(ALIGNMENT)
}

/// Hands out pieces of a few large mappings. These can be backed by huge pages, which saves page faults at load time
/// and TLB misses ever after.
#[derive(Default)]
pub struct Allocator {
    mapping: Option<Arc<MmapRaw>>,
    used: usize,
    /// The bytes of all blocks that are alive.
    taken: Arc<AtomicU64>,
    expected: usize,
    expects_more_partitions: bool,
    budget: Budget,
}

impl Allocator {
    /// Says that about so many bytes will be taken next, and where to count them.
    pub fn expect(&mut self, bytes: usize, budget: &Budget) {
        // A model may come in many partitions, each of which is too small to fill huge pages by itself.
        let taken = usize::try_from(self.taken.load(Relaxed)).unwrap_or(0);
        self.expects_more_partitions = taken >= HUGE_PAGE;
        self.expected = if self.expects_more_partitions { bytes.max(taken) } else { bytes };
        self.budget = budget.clone();
    }

    /// Takes further blocks from a new mapping. One is unmapped only when all its blocks are gone, so blocks that come
    /// and go must not work their way through a large one.
    pub fn close_mapping(&mut self) {
        self.mapping = None;
        self.expected = 0;
    }

    /// Counts all blocks that are alive, and so many further bytes.
    pub fn count(&self, more: usize) -> Result<(), Error> {
        self.budget.hold_pool("packed weights", self.taken.load(Relaxed).saturating_add(more as u64))
    }

    /// Zeroed bytes.
    pub fn take(&mut self, len: usize) -> Result<Block, Error> {
        self.count(len)?;
        let place = self.place(len)?;
        self.taken.fetch_add(len as u64, Relaxed);
        Ok(Block { place, taken: Arc::clone(&self.taken) })
    }

    fn place(&mut self, len: usize) -> Result<Place, Error> {
        #[cfg(feature = "checks")]
        if crate::checks::guard_pages::is_guarded() {
            return Ok(Place::Guarded(vec![0; len]));
        }
        let mapping = match &self.mapping {
            Some(mapping) if len <= mapping.len() - self.used => Arc::clone(mapping),
            // What is expected may be far too much, as for weights that are in the cache already.
            _ => self.map(len.max(self.expected)).or_else(|_| self.map(len))?,
        };
        let start = self.used;
        self.used = aligned(start + len);
        self.expected = self.expected.saturating_sub(len);
        Ok(Place::Piece { mapping, start, len })
    }

    pub fn vector<T: Pod>(&mut self, values: &[T]) -> Result<Vector<T>, Error> {
        let mut block = self.take(size_of_val(values))?;
        block.copy_from_slice(cast_slice(values));
        Ok(Vector { block: Arc::new(block), values: PhantomData })
    }

    fn map(&mut self, wanted: usize) -> Result<Arc<MmapRaw>, Error> {
        // Pages that are never touched cost nothing, so there is room to spare for an alignment and for a low estimate.
        let small = wanted < SMALL && self.mapping.is_none();
        let size = aligned(wanted.saturating_add(if small { wanted + 4096 } else { 2 * HUGE_PAGE }));
        let mapping = MmapMut::map_anon(size).map_err(|_| Error::OutOfMemory(wanted))?;
        self.used = if small { 0 } else { mapping.as_ptr().align_offset(HUGE_PAGE) };
        #[cfg(target_os = "linux")]
        if wanted >= HUGE_PAGE {
            // Only a hint: without huge pages all is merely slower.
            let likely_used = if self.expects_more_partitions { size - self.used } else { wanted };
            let _ = mapping.advise_range(memmap2::Advice::HugePage, self.used, likely_used / HUGE_PAGE * HUGE_PAGE);
        }
        Ok(Arc::clone(self.mapping.insert(Arc::new(mapping.into()))))
    }
}

/// Immutable values that start on a cache line: a vector that straddles two costs two loads.
#[derive(Clone)]
pub struct Vector<T> {
    block: Arc<Block>,
    values: PhantomData<T>,
}

impl<T> Vector<T> {
    /// Whether it has a clone.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.block) > 1
    }

    /// The same bytes as values of another type.
    pub fn cast<U>(&self) -> Vector<U> {
        Vector { block: Arc::clone(&self.block), values: PhantomData }
    }
}

impl<T: Pod> Deref for Vector<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        cast_slice(&self.block)
    }
}

/// Bytes that have one owner.
pub struct Block {
    place: Place,
    /// Its allocator's count.
    taken: Arc<AtomicU64>,
}

impl Drop for Block {
    fn drop(&mut self) {
        self.taken.fetch_sub(self.len() as u64, Relaxed);
    }
}

enum Place {
    Piece {
        mapping: Arc<MmapRaw>,
        start: usize,
        len: usize,
    },
    #[cfg(feature = "checks")]
    Guarded(Vec<u8>),
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.place {
            // SAFETY: the piece lies within the mapping, which `self` keeps alive, and no other block overlaps it.
            Place::Piece { mapping, start, len } => unsafe {
                slice::from_raw_parts(mapping.as_ptr().add(*start), *len)
            },
            #[cfg(feature = "checks")]
            Place::Guarded(bytes) => bytes,
        }
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.place {
            // SAFETY: as for `deref`, and `self` is borrowed mutably.
            Place::Piece { mapping, start, len } => unsafe {
                slice::from_raw_parts_mut(mapping.as_mut_ptr().add(*start), *len)
            },
            #[cfg(feature = "checks")]
            Place::Guarded(bytes) => bytes,
        }
    }
}
