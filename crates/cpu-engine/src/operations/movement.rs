//! Operations that put their result together from pieces of their inputs.

use std::ops::Range;

use bytemuck::cast_slice;
use ulna_core::BackendError;

use super::{Operation, Plan, Task, same_rows};
use crate::kernels::movement::copy_pieces;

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
    fn plan(&self) -> Plan {
        Plan::new("join", self.row(), 0.08 * self.element_size as f32)
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        let piece = self.pieces.iter().find(|piece| matches!(piece, Piece::Input(index, _) if *index == input))?;
        Some(same_rows(results, self.row(), piece.length()))
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let rows = same_rows(task.range, self.row(), 1);
        let row_bytes = self.row() * self.element_size;
        let (output, mut at) = (task.target.into_slice::<u8>(), 0);
        for piece in &self.pieces {
            let bytes = piece.length() * self.element_size;
            let (from, step): (&[u8], _) = match piece {
                Piece::Input(input, _) => ((task.inputs)(*input).get(same_rows(rows.clone(), 1, bytes)), bytes),
                Piece::Filler(filler, _) => (filler, 0),
            };
            let end = at + bytes;
            while at < end {
                let bytes = from.len().min(end - at);
                copy_pieces(from, (0..rows.len()).map(|row| row * step), bytes, &mut output[at..], row_bytes);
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
    pub wide_indices: bool,
    /// The layer's name in messages.
    pub layer: String,
}

impl Operation for Gather {
    fn plan(&self) -> Plan {
        Plan { fallible: true, ..Plan::new("gather", self.table[2], 0.2 * self.element_size as f32) }
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let [outer, length, inner] = self.table;
        let bytes = inner * self.element_size;
        let indices = (task.inputs)(1).bytes;
        let table = task.input::<u8>(0, 0..outer * length * bytes);
        let index = |at: usize| match self.wide_indices {
            true => cast_slice::<u8, i64>(indices)[at],
            false => cast_slice::<u8, i32>(indices)[at].into(),
        };
        let (mut output, pieces) = (task.target.into_slice::<u8>(), same_rows(task.range, inner, 1));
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
