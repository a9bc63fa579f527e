use std::ops::Range;

use ulna_core::layers::{Resize, ResizeMethod};
use ulna_core::semantics::Blend;
use ulna_core::{BackendError, Shape, TensorInfo};

use super::{Operation, Properties, Role};
use crate::Kernels;
use crate::kernels::movement::copy_pieces;
use crate::task::{Scratch, Task};

/// Bilinear resizing of floats, or nearest-neighbour resizing of anything.
pub struct Resizing {
    kernels: &'static dyn Kernels,
    bilinear: bool,
    input: Shape,
    element_size: usize,
    rows: Vec<Blend>,
    columns: Vec<Blend>,
}

impl Resizing {
    pub fn new(kernels: &'static dyn Kernels, layer: &Resize, info: &TensorInfo) -> Self {
        let (input, element_size) = (info.shape(), info.data_type().size());
        let bilinear = layer.method == ResizeMethod::Bilinear;
        let [rows, columns] = Blend::exact(layer, info);
        Self { kernels, bilinear, input, element_size, rows, columns }
    }

    fn output_row(&self) -> usize {
        self.columns.len() * self.input[3]
    }

    /// The blend of a row of results, with its input rows counted across the batch.
    fn row(&self, row: usize) -> Blend {
        let blend = self.rows[row % self.rows.len()];
        let above = row / self.rows.len() * self.input[1];
        Blend { first: above + blend.first, second: above + blend.second, ..blend }
    }

    fn elements(&self, first: usize, last: usize) -> Range<usize> {
        super::same_rows(first..last + 1, 1, self.input[2] * self.input[3])
    }

    fn bilinear(&self, mut task: Task<'_>) {
        // Two input rows, already resized along their length; each goes to the slot of its parity.
        let wide = [task.scratch.take(self.output_row()), task.scratch.take(self.output_row())];
        let mut held = [None; 2];
        let source = (task.inputs)(0);
        let first = task.range.start / self.output_row();
        for (row, output) in (first..).zip(task.target.into_slice().chunks_exact_mut(self.output_row())) {
            let blend = self.row(row);
            for input in [blend.first, blend.second] {
                if held[input % 2].replace(input) != Some(input) {
                    self.kernels.blend_pixels(&self.columns, source.get(self.elements(input, input)), wide[input % 2]);
                }
            }
            self.kernels.blend_rows(blend.weight, wide[blend.first % 2], wide[blend.second % 2], output);
        }
    }

    fn nearest(&self, task: Task<'_>) {
        let size = self.element_size;
        let pixel = self.input[3] * self.element_size;
        let source = (task.inputs)(0);
        let first = task.range.start / self.output_row();
        for (row, output) in (first..).zip(task.target.into_bytes().chunks_exact_mut(self.output_row() * size)) {
            let under = self.elements(self.row(row).first, self.row(row).first);
            let input = source.bytes(under);
            copy_pieces(input, self.columns.iter().map(|column| column.first * pixel), pixel, output, pixel);
        }
    }
}

impl Operation for Resizing {
    fn name(&self) -> String {
        format!("resize {} to {}x{}", self.input, self.rows.len(), self.columns.len())
    }

    fn properties(&self) -> Properties {
        Properties {
            least_band: 4 * self.output_row(),
            scratch_bytes: Scratch::bytes_for([if self.bilinear { 4 * self.output_row() } else { 0 }; 2]),
            ..Properties::new(Role::Arithmetic, self.output_row(), 0.4)
        }
    }

    fn needs(&self, _: usize, results: Range<usize>) -> Option<Range<usize>> {
        Some(self.elements(
            self.row(results.start / self.output_row()).first,
            self.row(results.end / self.output_row() - 1).second,
        ))
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        if self.bilinear {
            self.bilinear(task)
        } else {
            self.nearest(task)
        }
        Ok(())
    }
}
