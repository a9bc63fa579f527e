//! Operations that put their result together from pieces of their inputs.

use std::ops::Range;

use ulna_core::semantics::update_runs;
use ulna_core::{BackendError, Shape};

use super::{Operation, Properties, Role, same_rows};
use crate::element::ElementType;
use crate::kernels::movement::copy_pieces;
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
                copy_pieces(from, (0..rows.len()).map(|row| row * stride), bytes, &mut output[at..], row_bytes);
                at += bytes;
            }
        }
        Ok(())
    }
}

/// Inputs: a table `[outer, length, inner]` and indices along its middle axis.
pub struct Gather {
    pub element_size: usize,
    pub table: [usize; 3],
    pub indices: usize,
    /// The layer's name in messages.
    pub layer: String,
}

impl Operation for Gather {
    fn name(&self) -> String {
        "gather".into()
    }

    fn properties(&self) -> Properties {
        Properties { fallible: true, ..Properties::new(Role::Movement, self.table[2], 0.2 * self.element_size as f32) }
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let [outer, length, inner] = self.table;
        let bytes = inner * self.element_size;
        let indices = (task.inputs)(1).elements(0..self.indices);
        let table = (task.inputs)(0).bytes(0..outer * length * inner);
        let (wide, narrow) = match indices.element_type() {
            ElementType::I64 => (indices.values::<i64>(), &[][..]),
            _ => (&[][..], indices.values::<i32>()),
        };
        let index = |at: usize| if wide.is_empty() { narrow[at].into() } else { wide[at] };
        let (mut output, pieces) = (task.target.into_bytes(), same_rows(task.range, inner, 1));
        for block in same_rows(pieces.clone(), self.indices, 1) {
            let first = block * self.indices;
            let ours = pieces.start.saturating_sub(first)..self.indices.min(pieces.end - first);
            // Once the task has been through a whole block, it has seen every index.
            if first < pieces.start + self.indices
                && let Some(index) = ours.clone().map(index).find(|index| !(0..length as i64).contains(index))
            {
                return Err(BackendError::new(format!("{}: index {index} is not in 0..{length}", self.layer)));
            }
            let results = output.split_off_mut(..ours.len() * bytes).expect("the blocks add up to the range");
            copy_pieces(table, ours.map(|at| (block * length + index(at) as usize) * bytes), bytes, results, bytes);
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
