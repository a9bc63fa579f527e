//! Depthwise convolutions with one result for each channel, and at least one group of channels.

use std::ops::Range;
use std::sync::Arc;

use ulna_core::BackendError;
use ulna_core::layers::Clamp;

use super::geometry::Geometry;
use super::{Operation, Properties, Role};
use crate::kernels::depthwise::{DepthwiseRows, MOST_ROWS};
use crate::task::Task;
use crate::weights::PackedTaps;
use crate::{ElementType, Kernels, Requantization};

/// What a slice of the channels should keep in use: a first-level cache.
const SLICE_BYTES: usize = 32 << 10;
/// A slice takes a multiple of so many bytes of each pixel, which are whole groups of channels.
const SLICE_GRAIN: usize = 128;
/// Short rows go to the kernel together, up to this size, so that they share its setup.
const BATCH_BYTES: usize = 4 << 10;

pub struct Depthwise {
    kernels: &'static dyn Kernels,
    /// With the channels of `taps`.
    geometry: Geometry,
    taps: Arc<PackedTaps>,
    element_type: ElementType,
    /// A row of the input's zero point.
    padding: Vec<u8>,
    clamp: Clamp,
    requantization: Requantization,
}

impl Depthwise {
    pub fn float(kernels: &'static dyn Kernels, geometry: Geometry, taps: Arc<PackedTaps>, clamp: Clamp) -> Self {
        let element_type = taps.kernel.element_type;
        assert!(element_type != ElementType::I8);
        let padding = vec![0; geometry.input_row() * element_type.size()];
        let requantization = Requantization::default();
        Self { kernels, geometry, taps, element_type, padding, clamp, requantization }
    }

    pub fn integer(
        kernels: &'static dyn Kernels,
        geometry: Geometry,
        taps: Arc<PackedTaps>,
        input_zero_point: i8,
        requantization: Requantization,
    ) -> Self {
        assert!(taps.kernel.element_type == ElementType::I8);
        let padding = vec![input_zero_point as u8; geometry.input_row()];
        Self { kernels, geometry, taps, element_type: ElementType::I8, padding, clamp: Clamp::NONE, requantization }
    }
}

/// The channels, of `size` bytes each, that go through so many rows of results together. An input row is read for several
/// of those, and should stay in the first-level cache meanwhile.
fn slices(geometry: &Geometry, size: usize, rows: usize) -> impl Iterator<Item = Range<usize>> + use<> {
    let (Geometry { y, x, channels, .. }, grain) = (*geometry, SLICE_GRAIN / size);
    let in_use = (y.size * x.input + x.output + y.size * x.size) * channels * size;
    let is_reused = rows >= 3 && y.size > y.stride && y.dilation == 1;
    let grains = channels / grain;
    let count = if is_reused { in_use.div_ceil(SLICE_BYTES).min(grains).max(1) } else { 1 };
    let cut = move |index: usize| if index == count { channels } else { grains * index / count * grain };
    (0..count).map(move |index| cut(index)..cut(index + 1))
}

impl Operation for Depthwise {
    fn name(&self) -> String {
        format!("depthwise {} {}", self.element_type, self.geometry)
    }

    fn properties(&self) -> Properties {
        let geometry = &self.geometry;
        let cycles = (geometry.y.size * geometry.x.size + 6) as f32 / (2 * self.kernels.lanes()) as f32;
        let role = Role::multiply_adds(self.element_type == ElementType::I8);
        Properties { weight_bytes: self.taps.packed.len(), ..Properties::new(role, geometry.output_row(), cycles) }
    }

    fn needs(&self, _: usize, results: Range<usize>) -> Option<Range<usize>> {
        Some(self.geometry.needs(results))
    }

    fn ring_row(&self) -> Option<usize> {
        Some(self.geometry.input_row())
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let (geometry, format) = (&self.geometry, self.taps.kernel.format);
        let input = (task.inputs)(0);
        assert!(input.present.element_type() == self.element_type);
        let (length, row_bytes) = (geometry.input_row(), geometry.output_row() * self.element_type.size());
        let outputs = task.target.into_bytes();
        let group_bytes = format.group_bytes(geometry.y.size, geometry.x.size);
        let mut rows = [&self.padding[..]; MOST_ROWS + 3];
        let height = geometry.y.size.next_multiple_of(format.rows);
        let batch = (BATCH_BYTES / row_bytes).clamp(1, rows.len() / height);
        for slice in slices(geometry, self.element_type.size(), outputs.len() / row_bytes) {
            let groups = slice.start / format.channels..slice.end.div_ceil(format.channels);
            let weights = &self.taps.packed[groups.start * group_bytes..groups.end * group_bytes];
            let mut positions = geometry.rows(task.range.clone());
            for output in outputs.chunks_mut(batch * row_bytes) {
                let mut filled = 0;
                for (image, y) in positions.by_ref().take(batch) {
                    for (tap, row) in rows[filled..][..geometry.y.size].iter_mut().enumerate() {
                        let start = geometry.y.tap_inside(y, tap).map(|row| (image * geometry.y.input + row) * length);
                        *row = start.map_or(&self.padding, |start| input.row(start, length));
                    }
                    filled += height;
                }
                let mut row = DepthwiseRows {
                    rows: &rows[..filled],
                    height,
                    width: geometry.x.output,
                    padding: &self.padding,
                    weights,
                    output,
                    channels: geometry.channels,
                    slice: slice.clone(),
                    columns: geometry.x.size,
                    stride: geometry.x.stride,
                    dilation: geometry.x.dilation,
                    left_padding: geometry.x.padding,
                    clamp: self.clamp,
                    requantization: self.requantization,
                };
                (self.taps.kernel.row)(&mut row);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operations::geometry::Axis;

    #[test]
    fn channels_are_sliced_only_if_rows_are_read_again_and_overflow_the_cache() {
        let ends = |channels, stride, rows| {
            let axis = Axis { input: 14, output: 14 / stride, size: 3, stride, dilation: 1, padding: 1 };
            let geometry = Geometry { y: axis, x: axis, channels, output_channels: channels };
            slices(&geometry, 4, rows).map(|slice| slice.end).collect::<Vec<_>>()
        };
        assert_eq!(ends(370, 1, 14), [96, 224, 370]);
        assert_eq!(ends(120, 1, 14), [120]);
        assert_eq!(ends(370, 1, 2), [370]);
        assert_eq!(ends(370, 3, 4), [370]);
    }
}
