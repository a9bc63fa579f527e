use std::ops::Range;

use bytemuck::cast_slice_mut;
use ulna_core::layers::{Resize, ResizeMethod};
use ulna_core::semantics::Blend;
use ulna_core::{BackendError, QuantParams, Shape, TensorInfo};

use super::{Operation, Properties, Role};
use crate::element::Elements;
use crate::kernels::float::FloatKernels;
use crate::kernels::movement::copy_pieces;
use crate::task::{Scratch, Task};
use crate::{ElementType, Float, Kernels};

/// Bilinear resizing, which gives floats, or nearest-neighbour resizing of anything.
pub struct Resizing<T: 'static> {
    kernels: &'static dyn Kernels,
    blends: &'static dyn FloatKernels<T>,
    bilinear: bool,
    input: Shape,
    element_size: usize,
    rows: Vec<Blend>,
    columns: Vec<Blend>,
    /// If a pixel does not fill a vector: the weight of each element of a row.
    weights: Vec<T>,
    /// Then also the byte offsets of all first pixels of the blends, and of all second ones.
    offsets: Vec<usize>,
    params: QuantParams,
}

impl<T: Float> Resizing<T> {
    /// The input is held as `element_type`.
    pub fn new(
        (kernels, blends): (&'static dyn Kernels, &'static dyn FloatKernels<T>),
        layer: &Resize,
        info: &TensorInfo,
        element_type: ElementType,
    ) -> Self {
        let (input, element_size) = (info.shape(), element_type.size());
        let bilinear = layer.method == ResizeMethod::Bilinear;
        let [rows, columns] = Blend::exact(layer, info);
        let narrow = if bilinear && input[3] < blends.lanes() { columns.iter() } else { [].iter() };
        let pixels = narrow.clone().map(|column| column.first).chain(narrow.clone().map(|column| column.second));
        let offsets = pixels.map(|pixel| pixel * input[3] * element_size).collect();
        let weights = narrow.flat_map(|column| std::iter::repeat_n(T::nearest(column.weight), input[3])).collect();
        Self {
            kernels,
            blends,
            bilinear,
            input,
            element_size,
            rows,
            columns,
            weights,
            offsets,
            params: QuantParams::UNIT,
        }
    }

    /// Integers are dequantized as they are needed, which for a smaller image is few of them.
    pub fn dequantizing(self, params: QuantParams) -> Self {
        Self { params, ..self }
    }

    fn floats<'a>(&self, stored: Elements<'a>, room: &'a mut [T]) -> &'a [T] {
        match stored.element_type() {
            ElementType::I8 => self.kernels.dequantize_i8(self.params, stored.values(), cast_slice_mut(room)),
            ElementType::I16 => self.kernels.dequantize_i16(self.params, stored.values(), cast_slice_mut(room)),
            _ => return stored.values(),
        }
        room
    }

    /// Resizes an input row along its length. Narrow pixels are first laid side by side with their partners.
    fn resize_row(&self, row: Elements<'_>, (picked, floats): (&mut [u8], &mut [T]), output: &mut [T]) {
        if self.weights.is_empty() {
            return self.blends.blend_pixels(&self.columns, self.floats(row, floats), output);
        }
        let pixel = self.input[3] * self.element_size;
        copy_pieces(row.bytes(), self.offsets.iter().copied(), pixel, picked, pixel);
        let (firsts, seconds) = self.floats(Elements::new(row.element_type(), picked), floats).split_at(output.len());
        self.blends.blend_each(&self.weights, firsts, seconds, output);
    }

    /// The bytes of two resized rows, of the picked pixels and of the dequantized ones.
    fn scratch(&self) -> [usize; 4] {
        let (row, picked) = (size_of::<T>() * self.output_row() * usize::from(self.bilinear), 2 * self.weights.len());
        let read = if picked > 0 { picked } else { self.input[2] * self.input[3] };
        [
            row,
            row,
            picked * self.element_size,
            if self.bilinear && self.element_size < size_of::<T>() { 4 * read } else { 0 },
        ]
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
        let (picked, floats) = (task.scratch.take(self.scratch()[2]), task.scratch.take(self.scratch()[3] / 4));
        let mut held = [None; 2];
        let source = (task.inputs)(0);
        let first = task.range.start / self.output_row();
        for (row, output) in (first..).zip(task.target.into_slice().chunks_exact_mut(self.output_row())) {
            let blend = self.row(row);
            for input in [blend.first, blend.second] {
                if held[input % 2].replace(input) != Some(input) {
                    self.resize_row(source.elements(self.elements(input, input)), (picked, floats), wide[input % 2]);
                }
            }
            self.blends.blend_rows(blend.weight, wide[blend.first % 2], wide[blend.second % 2], output);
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

impl<T: Float> Operation for Resizing<T> {
    fn name(&self) -> String {
        format!("resize {} to {}x{}", self.input, self.rows.len(), self.columns.len())
    }

    fn properties(&self) -> Properties {
        Properties {
            least_band: 4 * self.output_row(),
            scratch_bytes: Scratch::bytes_for(self.scratch()),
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
