//! Operations that put their result together from pieces of their inputs.

use std::ops::Range;

use ulna_core::semantics::{CacheRows, update_runs};
use ulna_core::{BackendError, Shape};

use super::{Operation, Properties, Role, same_rows};
use crate::element::ElementType;
use crate::kernels::movement::copy_evenly;
use crate::task::Task;

/// A stretch of each row of a [`Join`].
pub enum Piece {
    /// A row of an input, with its length.
    Input(usize, usize),
    /// Copies of one element, and how many of them it takes.
    Filler(Vec<u8>, usize),
}

impl Piece {
    /// A longer stretch than this is filled in several goes.
    const MOST_COPIES: usize = 1024;

    pub fn filler(element: &[u8], length: usize) -> Self {
        Self::Filler(element.repeat(length.min(Self::MOST_COPIES)), length)
    }

    fn length(&self) -> usize {
        let (Self::Input(_, length) | Self::Filler(_, length)) = self;
        *length
    }
}

/// Makes each row of the result from pieces: concatenation, or padding, along one axis.
pub struct Join {
    pub element_size: usize,
    pub pieces: Vec<Piece>,
}

impl Join {
    fn row(&self) -> usize {
        self.pieces.iter().map(Piece::length).sum()
    }
}

impl Operation for Join {
    fn name(&self) -> String {
        "join".into()
    }

    fn properties(&self) -> Properties {
        Properties::new(Role::Movement, self.row(), 0.08 * self.element_size as f32)
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        let piece = self.pieces.iter().find(|piece| matches!(piece, Piece::Input(index, _) if *index == input))?;
        Some(same_rows(results, self.row(), piece.length()))
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let rows = same_rows(task.range, self.row(), 1);
        let row_bytes = self.row() * self.element_size;
        let (output, mut at) = (task.target.into_bytes(), 0);
        for piece in &self.pieces {
            let bytes = piece.length() * self.element_size;
            let (from, stride): (&[u8], _) = match piece {
                Piece::Input(input, length) => {
                    ((task.inputs)(*input).bytes(same_rows(rows.clone(), 1, *length)), bytes)
                }
                Piece::Filler(filler, _) => (filler, 0),
            };
            let end = at + bytes;
            while at < end {
                let bytes = from.len().min(end - at);
                copy_evenly(from, 0, (rows.len(), stride as isize), bytes, &mut output[at..], row_bytes);
                at += bytes;
            }
        }
        Ok(())
    }
}

/// Indices that are evenly spaced.
#[derive(Clone, Copy)]
pub struct StridedRange {
    pub start: usize,
    pub step: isize,
    pub count: usize,
}

/// A gather along the middle axis of `[outer, length, inner]` whose indices are a few ranges, as when an axis is
/// padded with its own elements.
pub struct GatherRanges {
    pub element_size: usize,
    pub length: usize,
    pub inner: usize,
    pub ranges: Vec<StridedRange>,
}

impl GatherRanges {
    pub fn row(&self) -> usize {
        self.inner * self.ranges.iter().map(|range| range.count).sum::<usize>()
    }

    fn copy_rows(&self, input: &[u8], output: &mut [u8]) {
        let piece = self.inner * self.element_size;
        let (from_row, to_row) = (self.length * piece, self.row() * self.element_size);
        let rows = output.len() / to_row;
        let (down, mut to) = ((rows, from_row as isize), 0);
        for &StridedRange { start, step, count } in &self.ranges {
            let (start, distance) = (start * piece, step * piece as isize);
            if step == 1 {
                copy_evenly(input, start, down, count * piece, &mut output[to..], to_row);
            } else if count < rows {
                for at in 0..count {
                    let from = start.wrapping_add_signed(at as isize * distance);
                    copy_evenly(input, from, down, piece, &mut output[to + at * piece..], to_row);
                }
            } else {
                for row in 0..rows {
                    let output = &mut output[row * to_row + to..];
                    copy_evenly(input, row * from_row + start, (count, distance), piece, output, piece);
                }
            }
            to += count * piece;
        }
    }
}

impl Operation for GatherRanges {
    fn name(&self) -> String {
        "gather of ranges".into()
    }

    fn properties(&self) -> Properties {
        Properties::new(Role::Movement, self.row(), 0.08 * self.element_size as f32)
    }

    fn needs(&self, _: usize, results: Range<usize>) -> Option<Range<usize>> {
        Some(same_rows(results, self.row(), self.length * self.inner))
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        // Each range passes over the rows, so only as many go together as stay in the first-level cache.
        const BLOCK_BYTES: usize = 8 << 10;
        let (from_row, to_row) = (self.length * self.inner * self.element_size, self.row() * self.element_size);
        let rows = BLOCK_BYTES.div_ceil(to_row.max(from_row));
        let input = (task.inputs)(0).bytes(same_rows(task.range, self.row(), self.length * self.inner));
        for (input, output) in input.chunks(rows * from_row).zip(task.target.into_bytes().chunks_mut(rows * to_row)) {
            self.copy_rows(input, output);
        }
        Ok(())
    }
}

/// Inputs: a tensor, what replaces a box of it, and where that begins.
pub struct UpdateSlice {
    pub element_size: usize,
    pub whole: Shape,
    pub part: Shape,
}

impl Operation for UpdateSlice {
    fn name(&self) -> String {
        "copy and update".into()
    }

    fn properties(&self) -> Properties {
        Properties::new(Role::Movement, 1, 0.08 * self.element_size as f32)
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let (size, range, output) = (self.element_size, task.range, task.target.into_bytes());
        output.copy_from_slice((task.inputs)(0).bytes(range.clone()));
        let begin = (task.inputs)(2).elements(0..self.whole.rank());
        let (run, starts) = update_runs(self.whole, self.part, |axis| match begin.element_type() {
            ElementType::I64 => begin.values::<i64>()[axis],
            _ => begin.values::<i32>()[axis].into(),
        });
        for (number, start) in starts.enumerate() {
            let (first, end) = (start.max(range.start), range.end.min(start + run));
            if first < end {
                let source = (task.inputs)(1).bytes(number * run + first - start..number * run + end - start);
                output[(first - range.start) * size..][..source.len()].copy_from_slice(source);
            }
        }
        Ok(())
    }
}

/// Inputs: the cache, the new rows, and perhaps their starts.
pub struct UpdateCache {
    pub element_size: usize,
    pub axis: usize,
    pub rows: Shape,
    /// The positions of the cache before and after.
    pub past: usize,
    pub length: usize,
    /// How many starts there are.
    pub starts: Option<usize>,
}

impl Operation for UpdateCache {
    fn name(&self) -> String {
        "copy and update a cache".into()
    }

    fn properties(&self) -> Properties {
        let block = self.length * self.rows.around(self.axis)[2];
        Properties { fallible: true, ..Properties::new(Role::Movement, block, 0.08 * self.element_size as f32) }
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let at_end = [self.past as i64];
        let starts = self.starts.map_or(&at_end[..], |count| task.input(2, 0..count));
        let rows = (task.inputs)(1).bytes(0..self.rows.elements());
        let rows = CacheRows::new(rows, self.rows, self.axis, starts, self.length).map_err(BackendError::new)?;
        let row = self.rows.around(self.axis)[2];
        let results = task.target.into_bytes().chunks_exact_mut(self.length * row * self.element_size);
        for (block, result) in same_rows(task.range, self.length * row, 1).zip(results) {
            let old = (task.inputs)(0).bytes(same_rows(block..block + 1, 1, self.past * row));
            let (kept, added) = result.split_at_mut(old.len());
            kept.copy_from_slice(old);
            added.fill(0);
            rows.write(block, result);
        }
        Ok(())
    }
}

/// A copy, for an output that is not the whole result of another operation.
pub struct Duplicate;

impl Operation for Duplicate {
    fn name(&self) -> String {
        "copy".into()
    }

    fn properties(&self) -> Properties {
        Properties::new(Role::Conversion, 1, 0.2)
    }

    fn needs(&self, _: usize, results: Range<usize>) -> Option<Range<usize>> {
        Some(results)
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        task.target.into_bytes().copy_from_slice((task.inputs)(0).bytes(task.range));
        Ok(())
    }
}
