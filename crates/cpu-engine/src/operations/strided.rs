//! Any transposition, slice, repetition or reversal, as copies of planes.

use std::ops::Range;

use ulna_core::BackendError;
use ulna_core::semantics::Rearrangement;

use super::{Grain, Operation, Properties, Role};
use crate::Kernels;
use crate::kernels::movement::{SHORT_PIECE_BYTES, TILE_BYTES, Transposition, copy_evenly, has_steps};
use crate::task::Task;

/// A size, and the input's stride in elements.
type Axis = (usize, isize);

/// A dense copy of elements that lie at strides.
///
/// Elements that are neighbours on both sides move as one *piece*. Two of the other axes span a *plane* of pieces.
pub struct Strided {
    kernels: &'static dyn Kernels,
    element_size: usize,
    input_len: usize,
    start: usize,
    /// The elements of a piece.
    piece: usize,
    /// Innermost first; at least two. The first runs along a plane's rows.
    axes: Vec<Axis>,
    /// The axis that runs down a plane. If pieces are short, it is the one along which the input is dense.
    down: usize,
}

impl Strided {
    /// The axes are given outermost first.
    pub fn new(
        kernels: &'static dyn Kernels,
        element_size: usize,
        input_len: usize,
        start: usize,
        all_axes: &[Axis],
    ) -> Self {
        let mut axes = Rearrangement::merged(all_axes);
        let piece = axes.pop_if(|axis| axis.1 == 1).map_or(1, |axis| axis.0);
        // With one piece in a row, the work can be cut after any.
        if piece * element_size > SHORT_PIECE_BYTES || axes.len() < 2 {
            axes.push((1, 0));
        }
        axes.reverse();
        axes.resize(axes.len().max(2), (1, 0));
        let down = axes.iter().position(|axis| axis.1 == piece as isize);
        let down = down.filter(|&down| down > 0 && piece * element_size <= 4 || piece == 1).unwrap_or(1);
        Self { kernels, element_size, input_len, start, piece, axes, down }
    }

    /// The elements, if they already lie side by side.
    pub fn as_view(&self) -> Option<Range<usize>> {
        self.axes.iter().all(|axis| axis.0 == 1).then(|| self.start..self.start + self.piece)
    }

    /// The results from one row of a plane to the next.
    fn row_stride(&self) -> usize {
        self.piece * self.axes[..self.down].iter().map(|axis| axis.0).product::<usize>()
    }

    /// Whether so many rows of a plane are transposed in vectors.
    fn is_tiled(&self, rows: usize) -> bool {
        let ((length, along), (_, down)) = (self.axes[0], self.axes[self.down]);
        let bytes = self.piece * self.element_size;
        bytes <= 4 && down == self.piece as isize && along > 0 && length.min(rows) * bytes >= TILE_BYTES
    }

    /// Computes a task's results, of which the very first is the input's element `first`.
    fn copy_from(&self, first: usize, task: Task<'_>) {
        let input = (task.inputs)(0).bytes(0..self.input_len);
        let output = task.target.into_bytes();
        let (height, row_stride) = (self.axes[self.down].0, self.row_stride());
        let row_length = self.piece * self.axes[0].0;
        let Range { start, end } = super::same_rows(task.range, row_stride, 1);
        let mut row = start;
        while row < end {
            let rows = (height - row % height).min(end - row);
            let corner = walk(first, &self.axes[self.down..], row);
            // The axes between a plane's two lay several planes side by side.
            for plane in 0..row_stride / row_length {
                let output = &mut output[((row - start) * row_stride + plane * row_length) * self.element_size..];
                let from = walk(corner, &self.axes[1..self.down], plane);
                self.copy_plane(input, from, rows, output, row_stride * self.element_size);
            }
            row += rows;
        }
    }

    /// Copies rows of a plane that begins at the element `from`. They lie `row_stride` bytes apart in the output.
    fn copy_plane(&self, input: &[u8], from: usize, rows: usize, output: &mut [u8], row_stride: usize) {
        // Short rows are copied column by column, as many at a time as stay in the cache.
        const BLOCK_ROWS: usize = 256;
        const BLOCK_COLUMNS: usize = 256;
        let ((length, along), (_, down)) = (self.axes[0], self.axes[self.down]);
        let (element_size, bytes) = (self.element_size, self.piece * self.element_size);
        if self.is_tiled(rows) {
            return self.kernels.transpose(Transposition {
                element_size: bytes,
                rows: length,
                columns: rows,
                input: &input[from * element_size..],
                input_stride: along as usize * element_size,
                output,
                output_stride: row_stride,
            });
        }
        let copy_line = |row: usize, column: usize, (count, stride): Axis, output: &mut [u8], to_stride: usize| {
            let first = from.wrapping_add_signed(row as isize * down + column as isize * along) * element_size;
            let (distance, output) = (stride * element_size as isize, &mut output[row * row_stride + column * bytes..]);
            if to_stride == bytes && has_steps(bytes, distance) {
                let step = distance as usize / bytes;
                return self.kernels.take_every(bytes, step, &input[first..], &mut output[..count * bytes]);
            }
            copy_evenly(input, first, (count, distance), bytes, output, to_stride);
        };
        if length >= rows.min(16) {
            // Where rows share their input's cache lines, those must stay from one row to the next.
            let width = if down.abs() < along.abs() { BLOCK_COLUMNS } else { length };
            for column in (0..length).step_by(width) {
                (0..rows).for_each(|row| copy_line(row, column, (width.min(length - column), along), output, bytes));
            }
            return;
        }
        for row in (0..rows).step_by(BLOCK_ROWS) {
            (0..length)
                .for_each(|column| copy_line(row, column, (BLOCK_ROWS.min(rows - row), down), output, row_stride));
        }
    }
}

/// The element that lies so many places from `start`, on a walk along axes that are given innermost first.
fn walk(start: usize, axes: &[Axis], index: usize) -> usize {
    let along = |(at, index): (usize, usize), &(size, stride): &Axis| {
        (at.wrapping_add_signed((index % size) as isize * stride), index / size)
    };
    axes.iter().fold((start, index), along).0
}

impl Operation for Strided {
    fn name(&self) -> String {
        if self.is_tiled(self.axes[self.down].0) { "transposition" } else { "strided copy" }.into()
    }

    fn properties(&self) -> Properties {
        let height = self.axes[self.down].0;
        let (rows, cycles) = if self.is_tiled(height) {
            (4 * TILE_BYTES / (self.piece * self.element_size).next_power_of_two(), 0.2 * self.element_size as f32)
        } else {
            (1, 0.08 * self.element_size as f32 + 1.5 / self.piece as f32)
        };
        let grain = Grain { size: rows.min(height) * self.row_stride(), period: height * self.row_stride() };
        Properties { grain, ..Properties::new(Role::Movement, 1, cycles) }
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        self.copy_from(self.start, task);
        Ok(())
    }
}

/// A box whose first corner is data. Inputs: the tensor, and that corner's checked position among all that it may have.
pub struct DynamicSlice {
    pub at_origin: Strided,
    /// For each axis, innermost first, the number of starts that it allows and the input's stride.
    pub starts: Vec<Axis>,
}

impl Operation for DynamicSlice {
    fn name(&self) -> String {
        "dynamic slice".into()
    }

    fn properties(&self) -> Properties {
        self.at_origin.properties()
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let corner = task.input::<i32>(1, 0..1)[0] as usize;
        self.at_origin.copy_from(walk(0, &self.starts, corner), task);
        Ok(())
    }
}
