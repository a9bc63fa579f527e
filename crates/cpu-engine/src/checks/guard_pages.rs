//! An allocator that puts each block against a page which cannot be touched, so that one byte too far is a crash.

use std::alloc::{GlobalAlloc, Layout, System};
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::sync::{Mutex, OnceLock, PoisonError};

use bytemuck::Pod;
use memmap2::{MmapOptions, MmapRaw};

/// A multiple of every usual page size.
const PAGE: usize = 1 << 16;
const MOST_PAGES: usize = 1 << 10;
const REGION_BYTES: usize = if usize::BITS > 32 { 1 << 31 } else { 1 << 30 };

/// The end of a block that touches the guard page.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    /// The page lies before the first byte.
    Front,
    /// It lies after the last.
    Back,
}

impl Side {
    /// A block can touch a guard page only at one end, so a check runs once for each.
    pub const BOTH: [Self; 2] = [Self::Front, Self::Back];
}

thread_local! {
    static SIDE: Cell<Option<Side>> = const { Cell::new(None) };
    static LENT: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
}

/// All guarded blocks lie in here, which tells them from the system's.
static REGION: OnceLock<MmapRaw> = OnceLock::new();

/// Without a reservation, which a board with less memory than this would refuse.
fn map_region() -> MmapRaw {
    MmapOptions::new().len(REGION_BYTES).no_reserve_swap().map_anon().expect("there is address space").into()
}

struct Slots {
    used: usize,
    /// For each number of pages, the offset of a free slot, which holds that of the next. Zero is none.
    free: [usize; MOST_PAGES],
}

static SLOTS: Mutex<Slots> = Mutex::new(Slots { used: 0, free: [0; MOST_PAGES] });

/// The global allocator of a test that calls [`guarded`]. Outside that call it is the system's.
pub struct GuardedAllocator;

/// Runs code whose every allocation on this thread has a guard page on one side.
pub fn guarded<R>(side: Side, code: impl FnOnce() -> R) -> R {
    // Not in the allocator, where a failure could not be reported.
    REGION.get_or_init(map_region);
    let outer = SIDE.replace(Some(side));
    assert!(
        offset_of(&raw const *std::hint::black_box(Box::new(0u8))).is_some(),
        "`GuardedAllocator` is not the allocator"
    );
    let result = code();
    LENT.take();
    SIDE.set(outer);
    result
}

pub(crate) fn is_guarded() -> bool {
    SIDE.get().is_some()
}

/// A block of its own in the place of a piece of scratch memory, full of NaNs.
///
/// # Safety
/// It must not be used after the innermost [`guarded`] has returned.
pub(crate) unsafe fn lend<'a, T: Pod>(count: usize) -> &'a mut [T] {
    let mut block = vec![T::zeroed(); count];
    bytemuck::cast_slice_mut::<T, u8>(&mut block).fill(0xff);
    let start = block.as_mut_ptr();
    LENT.with_borrow_mut(|lent| lent.push(Box::new(block)));
    // SAFETY: the block stays where it is until `guarded` drops it.
    unsafe { std::slice::from_raw_parts_mut(start, count) }
}

fn offset_of(pointer: *const u8) -> Option<usize> {
    pointer.addr().checked_sub(REGION.get()?.as_ptr().addr()).filter(|&offset| offset < REGION_BYTES)
}

fn at(offset: usize) -> *mut u8 {
    REGION.wait().as_mut_ptr().wrapping_add(offset)
}

/// Whether the page at an offset could be made a guard page.
fn guard(offset: usize) -> bool {
    #[cfg(unix)]
    // SAFETY: the page is within the region, and no block lies in it.
    return unsafe { libc::mprotect(at(offset).cast(), PAGE, libc::PROT_NONE) } == 0;
    #[cfg(not(unix))]
    true
}

// SAFETY: a slot is handed out once until it is given back, and has room for its layout at that alignment.
unsafe impl GlobalAlloc for GuardedAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let pages = layout.size().div_ceil(PAGE);
        // SAFETY: the caller's promises are those that the system's allocator needs.
        let Some(side) = SIDE.get() else { return unsafe { System.alloc(layout) } };
        let mut slots = SLOTS.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(&(mut slot)) = slots.free.get(pages) else { return std::ptr::null_mut() };
        if slot == 0 {
            slot = slots.used + PAGE;
            slots.used = slot + pages * PAGE;
            if slots.used + PAGE > REGION_BYTES || !guard(slot - PAGE) || !guard(slots.used) {
                return std::ptr::null_mut();
            }
        } else {
            // SAFETY: `dealloc` wrote it there.
            slots.free[pages] = unsafe { at(slot).cast::<usize>().read() };
        }
        let spare = (pages * PAGE - layout.size()) / layout.align() * layout.align();
        at(if side == Side::Back { slot + spare } else { slot })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: what is not in the region came from the system's allocator.
        let Some(offset) = offset_of(pointer) else { return unsafe { System.dealloc(pointer, layout) } };
        let slot = offset / PAGE * PAGE;
        let mut slots = SLOTS.lock().unwrap_or_else(PoisonError::into_inner);
        let next = std::mem::replace(&mut slots.free[layout.size().div_ceil(PAGE)], slot);
        // SAFETY: the slot is free, and begins on a page.
        unsafe { at(slot).cast::<usize>().write(next) };
    }
}

/// The byte beyond a guarded block cannot be read, and the one within can.
#[cfg(unix)]
pub fn guard_pages_fault() {
    use std::os::fd::AsRawFd;
    let (_reader, writer) = std::io::pipe().expect("there is a pipe");
    // SAFETY: the system reads the byte, and gives an error where it cannot.
    let readable = |byte: *const u8| unsafe { libc::write(writer.as_raw_fd(), byte.cast(), 1) } == 1;
    for length in [1, 100, PAGE, PAGE + 3] {
        let [front, back] = Side::BOTH.map(|side| guarded(side, || vec![7u8; length]));
        assert!(readable(&front[0]) && !readable(front.as_ptr().wrapping_sub(1)));
        assert!(readable(&back[length - 1]) && !readable(back.as_ptr_range().end));
    }
}
