//! What an operation is given when it runs.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, cast_slice_mut};

use crate::element::{ElementType, Elements, Scalar};
use crate::memory::aligned;

pub struct Task<'a> {
    /// The elements of the result to compute.
    pub range: Range<usize>,
    pub inputs: &'a dyn Fn(usize) -> Source<'a>,
    /// The memory of `range`.
    pub target: Target<'a>,
    pub scratch: Scratch<'a>,
}

impl<'a> Task<'a> {
    /// Some elements of an input.
    pub fn input<T: Scalar>(&self, input: usize, range: Range<usize>) -> &'a [T] {
        (self.inputs)(input).get(range)
    }
}

/// The part of a tensor that is in memory: all of it, or the band that the operation said it needs.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub present: Elements<'a>,
    /// The position of the first of those in the tensor.
    pub start: usize,
    /// Whether the elements after those start at the front again. See [`Chain::rings`](crate::chain::Chain::rings).
    pub is_ring: bool,
}

impl<'a> Source<'a> {
    #[inline]
    pub fn new(present: Elements<'a>, start: usize) -> Self {
        Self { present, start, is_ring: false }
    }

    #[inline]
    pub fn elements(self, range: Range<usize>) -> Elements<'a> {
        self.present.slice(if range.is_empty() { 0..0 } else { range.start - self.start..range.end - self.start })
    }

    #[inline]
    pub fn get<T: Scalar>(self, range: Range<usize>) -> &'a [T] {
        self.elements(range).values()
    }

    /// For operations that move elements of any type.
    #[inline]
    pub fn bytes(self, range: Range<usize>) -> &'a [u8] {
        self.elements(range).bytes()
    }

    /// The same for one row of a band that may be a ring.
    #[inline]
    pub fn row(self, start: usize, length: usize) -> &'a [u8] {
        let (bytes, size) = (self.present.bytes(), self.present.element_type().size());
        let from_front = (start - self.start) * size;
        let at = if self.is_ring && from_front >= bytes.len() { from_front - bytes.len() } else { from_front };
        &bytes[at..at + length * size]
    }
}

/// One of `count` shares of a GEMM's columns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Part {
    pub index: usize,
    pub count: usize,
}

impl Part {
    pub const WHOLE: Self = Self { index: 0, count: 1 };
}

/// Memory for results. Other threads may be writing the columns of other [`Part`]s in it.
pub struct Target<'a> {
    element_type: ElementType,
    start: *mut u8,
    len: usize,
    part: Part,
    memory: PhantomData<&'a mut [u8]>,
}

impl<'a> Target<'a> {
    /// # Safety
    /// For `'a`, `len` elements are valid and are used by nothing but the other parts of the same operation and range.
    pub unsafe fn shared(element_type: ElementType, start: *mut u8, len: usize, part: Part) -> Self {
        assert!(len == 0 || start.addr() & (element_type.size() - 1) == 0, "misaligned results");
        Self { element_type, start, len, part, memory: PhantomData }
    }

    pub fn new(element_type: ElementType, bytes: &'a mut [u8]) -> Self {
        // SAFETY: the bytes are borrowed mutably.
        unsafe { Self::shared(element_type, bytes.as_mut_ptr(), bytes.len() / element_type.size(), Part::WHOLE) }
    }

    pub fn of<T: Scalar>(results: &'a mut [T]) -> Self {
        Self::new(T::TYPE, cast_slice_mut(results))
    }

    pub fn part(&self) -> Part {
        self.part
    }

    /// The memory after the first `count` elements.
    pub fn skip(&mut self, count: usize) -> Target<'_> {
        assert!(count <= self.len);
        Target { start: self.start.wrapping_add(count * self.element_type.size()), len: self.len - count, ..*self }
    }

    /// The start of the memory, which is checked to hold `len` elements of a type.
    pub fn pointer(&mut self, element_type: ElementType, len: usize) -> *mut u8 {
        assert!(element_type == self.element_type && len <= self.len);
        self.start
    }

    /// All the memory, for an operation that is not cut into parts.
    pub fn into_slice<T: Scalar>(self) -> &'a mut [T] {
        assert!(self.element_type == T::TYPE, "a buffer is written as another type");
        cast_slice_mut(self.into_bytes())
    }

    /// The same, for an operation that moves elements of any type.
    pub fn into_bytes(self) -> &'a mut [u8] {
        assert!(self.part == Part::WHOLE);
        // SAFETY: there are no other parts, so the memory is ours alone.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len * self.element_type.size()) }
    }
}

/// One worker's scratch memory, with whatever the last task left in it.
pub struct Scratch<'a>(pub &'a mut [u8]);

impl<'a> Scratch<'a> {
    /// The bytes from which pieces of these sizes can be taken.
    pub fn bytes_for(pieces: impl IntoIterator<Item = usize>) -> usize {
        pieces.into_iter().map(aligned).sum()
    }

    pub fn take<T: Pod>(&mut self, count: usize) -> &'a mut [T] {
        #[cfg(feature = "checks")]
        if crate::checks::guard_pages::is_guarded() {
            // SAFETY: checks run a whole task within one call of `guarded`.
            return unsafe { crate::checks::guard_pages::lend(count) };
        }
        let bytes = count * size_of::<T>();
        let (piece, rest) = std::mem::take(&mut self.0).split_at_mut(aligned(bytes));
        self.0 = rest;
        cast_slice_mut(&mut piece[..bytes])
    }
}
