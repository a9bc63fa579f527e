//! Operations that move elements without looking at them.

use std::ops::Range;

use bytemuck::{Pod, cast_slice};
use ulna_core::{BackendError, Rearrangement};

use super::{Operation, Plan, Task, same_rows};

/// A dense copy of elements that lie at strides: any transposition, slice, repetition or reversal.
pub struct Strided {
    element_size: usize,
    input_len: usize,
    start: usize,
    /// The size and the input's stride of each axis, innermost first; at least one.
    axes: Vec<(usize, isize)>,
}

impl Strided {
    /// The axes are given outermost first.
    pub fn new(element_size: usize, input_len: usize, start: usize, all_axes: &[(usize, isize)]) -> Self {
        let mut axes = Rearrangement::merged(all_axes);
        axes.reverse();
        axes.resize(axes.len().max(1), (1, 1));
        Self { element_size, input_len, start, axes }
    }

    /// The elements, if they already lie side by side.
    pub fn as_view(&self) -> Option<Range<usize>> {
        matches!(self.axes[..], [(_, 1)]).then(|| self.start..self.start + self.axes[0].0)
    }

    fn copy<T: Pod>(&self, task: Task<'_>) {
        let input = task.input::<T>(0, 0..self.input_len);
        let (length, stride) = self.axes[0];
        let (middle, middle_stride) = self.axes.get(1).copied().unwrap_or((1, 0));
        let (mut from, mut left) = (0, 0);
        for (row, output) in (task.range.start / length..).zip(task.target.into_slice::<T>().chunks_exact_mut(length)) {
            if left == 0 {
                let locate = |(from, row): (usize, usize), &(size, stride): &(usize, isize)| {
                    (from.wrapping_add_signed((row % size) as isize * stride), row / size)
                };
                (from, left) = (self.axes[1..].iter().fold((self.start, row), locate).0, middle - row % middle);
            }
            if stride == 1 {
                output.copy_from_slice(&input[from..][..length]);
            } else {
                (0..).zip(output).for_each(|(at, result)| *result = input[from.wrapping_add_signed(at * stride)]);
            }
            (from, left) = (from.wrapping_add_signed(middle_stride), left - 1);
        }
    }
}

impl Operation for Strided {
    fn plan(&self) -> Plan {
        let (length, stride) = self.axes[0];
        Plan::new("strided copy", length, if stride == 1 { 0.08 * self.element_size as f32 } else { 1.5 })
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        match self.element_size {
            1 => self.copy::<u8>(task),
            2 => self.copy::<u16>(task),
            4 => self.copy::<u32>(task),
            _ => self.copy::<u64>(task),
        }
        Ok(())
    }
}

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
                for (row, result) in output.chunks_exact_mut(row_bytes).enumerate() {
                    result[at..][..bytes].copy_from_slice(&from[row * step..][..bytes]);
                }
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
        let output = task.target.into_slice::<u8>();
        for (row, result) in (task.range.start / inner..).zip(output.chunks_exact_mut(bytes)) {
            let at = row % self.indices;
            let index = if self.wide_indices {
                cast_slice::<u8, i64>(indices)[at]
            } else {
                cast_slice::<u8, i32>(indices)[at].into()
            };
            if !(0..length as i64).contains(&index) {
                return Err(BackendError::new(format!("{}: index {index} is not in 0..{length}", self.layer)));
            }
            result.copy_from_slice(&table[(row / self.indices * length + index as usize) * bytes..][..bytes]);
        }
        Ok(())
    }
}
