//! What an operation is given when it runs.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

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
    pub fn input<T: Pod>(&self, input: usize, elements: Range<usize>) -> &'a [T] {
        (self.inputs)(input).get(elements)
    }
}

/// The part of a tensor that is in memory: all of it, or the band that the operation said it needs.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub bytes: &'a [u8],
    /// The position of `bytes` in the tensor.
    pub start: usize,
}

impl<'a> Source<'a> {
    pub fn get<T: Pod>(self, elements: Range<usize>) -> &'a [T] {
        if elements.is_empty() {
            return &[];
        }
        cast_slice(&self.bytes[elements.start * size_of::<T>() - self.start..][..elements.len() * size_of::<T>()])
    }
}

/// One of `count` shares of a matrix product's columns.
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
    start: *mut u8,
    len: usize,
    part: Part,
    memory: PhantomData<&'a mut [u8]>,
}

impl<'a> Target<'a> {
    /// # Safety
    /// For `'a`, the memory is valid and is used by nothing but the other parts of the same operation and range.
    pub unsafe fn shared(start: *mut u8, len: usize, part: Part) -> Self {
        Self { start, len, part, memory: PhantomData }
    }

    pub fn of<T: Pod>(results: &'a mut [T]) -> Self {
        Self { start: results.as_mut_ptr().cast(), len: size_of_val(results), part: Part::WHOLE, memory: PhantomData }
    }

    pub fn part(&self) -> Part {
        self.part
    }

    /// The memory from a byte offset on.
    pub fn after(&mut self, offset: usize) -> Target<'_> {
        assert!(offset <= self.len);
        Target { start: self.start.wrapping_add(offset), len: self.len - offset, ..*self }
    }

    /// The start of the memory, which is checked to have `len` bytes.
    pub fn pointer(&mut self, len: usize) -> *mut u8 {
        assert!(len <= self.len);
        self.start
    }

    /// All the memory, for an operation that is not cut into parts.
    pub fn into_slice<T: Pod>(self) -> &'a mut [T] {
        assert_eq!(self.part, Part::WHOLE);
        // SAFETY: there are no other parts, so the memory is ours alone.
        cast_slice_mut(unsafe { std::slice::from_raw_parts_mut(self.start, self.len) })
    }
}

/// One thread's working memory, with whatever the last task left in it.
pub struct Scratch<'a>(pub &'a mut [u8]);

impl<'a> Scratch<'a> {
    /// The bytes from which pieces of these sizes can be taken.
    pub fn bytes_for(pieces: impl IntoIterator<Item = usize>) -> usize {
        pieces.into_iter().map(aligned).sum()
    }

    pub fn take<T: Pod>(&mut self, count: usize) -> &'a mut [T] {
        #[cfg(feature = "checks")]
        if crate::checks::fence::is_fenced() {
            // SAFETY: a check keeps its fence up until the task is done.
            return unsafe { crate::checks::fence::lend(count) };
        }
        let bytes = count * size_of::<T>();
        let (piece, rest) = std::mem::take(&mut self.0).split_at_mut(aligned(bytes));
        self.0 = rest;
        cast_slice_mut(&mut piece[..bytes])
    }
}
